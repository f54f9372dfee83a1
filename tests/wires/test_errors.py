import json
import time
from email.utils import formatdate

import pytest

from minos_bridge.minos import DecisionError, DecisionRequest, DecisionUsage, QuestionFailure, json_form
from minos_bridge.wires import Secrets, SystemOneWire
from minos_bridge.wires.errors import MAX_DETAIL_BYTES, MAX_RELAYED_BYTES
from minos_bridge.wires.masking import MAX_MESSAGE_CHARS
from tests.support.platforms import posix_only
from tests.support.wire_cases import CASES, QUESTIONS, REQUEST, decode, valid_body

KINDS = {
    "validation": [400, 422],
    "unauthorized": [401, 403],
    "rateLimited": [429],
    "overloaded": [503, 529],
    "server": [500, 502, 504, 524],
    "http": [101, 402, 404, 408, 413, 501],
}


@pytest.mark.parametrize("wire", CASES)
def test_the_status_decides_the_kind(wire):
    for kind, statuses in KINDS.items():
        for status in statuses:
            expected = DecisionError(kind, f"The API returned HTTP {status}.", status_code=status)
            assert decode(wire, b"<html>Blocked</html>", status) == expected


@pytest.mark.parametrize(
    ("status", "headers", "body", "kind"),
    [
        (429, {}, {"success": False, "errors": [{"code": 4006, "message": "Daily allocation used."}]}, "http"),
        (429, {}, {"success": False, "errors": [{"code": 3040, "message": "No capacity."}]}, "rateLimited"),
        (429, {}, {"error": {"type": "insufficient_quota", "code": None}}, "http"),
        (429, {}, {"code": "project_spend_limit_exceeded"}, "http"),
        (429, {}, {"error": {"type": "requests", "code": "rate_limit_exceeded"}}, "rateLimited"),
        *((status, {"x-should-retry": "false"}, {}, "http") for status in (429, 500, 503)),
        (401, {"x-should-retry": "false"}, {}, "unauthorized"),
        (503, {"x-should-retry": "true"}, {}, "overloaded"),
        *((status, {"x-should-retry": "true"}, {}, "server") for status in (400, 404, 501)),
        (429, {"x-should-retry": "true"}, {"error": {"type": "insufficient_quota"}}, "rateLimited"),
        (409, {}, {}, "server"),
        (409, {"x-should-retry": "false"}, {}, "http"),
    ],
)
def test_the_server_may_say_whether_a_retry_can_help(status, headers, body, kind):
    error = decode("openai", body, status, headers)
    assert (error.kind, error.status_code) == (kind, status)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ({"error": "no such model"}, "no such model"),
        ({"error": {"message": "No credit.", "code": 402}}, "No credit."),
        ({"error": {"message": None, "code": "quota"}}, "quota"),
        ({"message": "Forbidden"}, "Forbidden"),
        ({"detail": "Slow down."}, "Slow down."),
        ({"detail": {"error_type": "auth", "message": "No key."}}, "No key."),
        ({"detail": {"error_type": "max_tokens_exceeded"}}, "max_tokens_exceeded"),
        ({"detail": [{"loc": ["body", "state"], "msg": "Too long", "input": "private"}]}, "body.state: Too long"),
        ({"success": False, "errors": [{"code": 5006, "message": "Bad"}, {"code": 7000}]}, "Bad; 7000"),
        ({"error": {"message": '{"detail": {"error_type": "too_big"}}', "type": "Relay"}}, "too_big"),
        ({"error": {"message": '[{"path": ["questions"], "message": "Empty"}]'}}, "questions: Empty"),
        ({"error": {"message": "Provider error", "metadata": {"raw": '{"detail":"Busy"}'}}}, "Provider error: Busy"),
        ([{"error": {"message": "In a list"}}], "In a list"),
        ({"error": "one\r\n\x1b[2Jtwo"}, r"one \x1b[2Jtwo"),
        ({"error": "1 error: {'msg': 'Bad', 'input': {'pin': 1234}}"}, "1 error: {'msg': 'Bad', ..."),
        ({"other": 1}, "The API returned HTTP 400."),
    ],
)
def test_the_message_is_the_servers_reason(body, message):
    error = decode("systemone", body, 400)
    assert (error.message, error.detail) == (message, body)


def test_a_plain_text_body_is_the_reason():
    assert (
        decode("openai", b"no healthy upstream\n", 503, {"content-type": "text/plain"}).message == "no healthy upstream"
    )


def test_a_huge_body_gives_a_bounded_message_and_no_detail():
    error = decode("systemone", {"detail": "Too much. " * MAX_DETAIL_BYTES}, 400)
    assert (error.message[:9], len(error.message), error.detail) == ("Too much.", MAX_MESSAGE_CHARS, None)


@pytest.mark.parametrize("body", [b'{"error":"x","n":1e999}', b'{"error":"x","n":%b}' % (b"[" * 150 + b"]" * 150)])
def test_a_body_that_cannot_be_kept_still_gives_its_reason(body):
    assert decode("systemone", body, 500) == DecisionError("server", "x", status_code=500)


@pytest.mark.parametrize("status", [200, 401])
def test_an_echoed_key_is_masked_wherever_it_is(status):
    key = "sk/9f8e+7d6c5b4a"
    wire = SystemOneWire("", key, headers={"X-Proxy-Token": "hunter2hunter2"})
    body = {
        "error": "." * (MAX_MESSAGE_CHARS - 10) + key,
        key: [f"Bearer {key}", "sk%2F9f8e%2B7d6c5b4a", '"sk\\/9f8e+7d6c5b4a"', "hunter2hunter2"],
    }
    error = wire.decode(json.dumps(body).encode(), {"x-request-id": key}, REQUEST, status)
    assert error.detail["***"] == ["Bearer ***", "***", '"***"', "***"]
    assert "9f8" not in json.dumps(json_form.error_to_json(error)) + repr(wire) + repr(wire.secrets)


def test_a_short_key_is_masked_only_as_a_whole_word():
    assert Secrets(["ok"]).mask("The token ok is broken.") == "The token *** is broken."


@pytest.mark.parametrize(
    ("state", "said", "message"),
    [
        ("pin is 4921", "Cannot read 'pin is 4921'.", "Cannot read '[state]'."),
        ("Dear Sir, my card 4111 1111 1111 1111 was stolen", "At «my card 4111 1111 1111 1111 was st»", "At «[state]»"),
        (
            {"note": "my card 4111 1111 1111 1111 was stolen"},
            "Bad: my card 4111 1111 1111 1111 was stolen",
            "Bad: [state]",
        ),
        ('line one\nline "two"', 'Bad "line one\\nline \\"two\\""', 'Bad "[state]"'),
        ("мой пин 4921", f"Bad {json.dumps('мой пин 4921')}", 'Bad "[state]"'),
        ({"pin": "4921"}, "Bad " + json.dumps('{"pin":"4921"}'), 'Bad "[state]"'),
        ("<b>4921</b>", 'Bad <state>\n"\\u003cb>4921\\u003c/b>"\n</state>', "Bad ..."),
        ("pin\n4921", r'Bad "\u003cstate\u003e\n\"pin\\n4921\""', 'Bad "...'),
        ("model", "The model is busy.", "The model is busy."),
    ],
)
def test_an_echoed_state_stays_out_of_the_message(state, said, message):
    assert decode("systemone", {"error": said}, 400, request=DecisionRequest(state, QUESTIONS)).message == message


@pytest.mark.parametrize(
    ("headers", "wait"),
    [
        ({"retry-after": " 86400 "}, 86400),
        ({"retry-after": "1.5"}, 1.5),
        ({"retry-after": "0"}, 0),
        ({"retry-after-ms": "250", "retry-after": "3"}, 0.25),
        *(({"retry-after-ms": bad, "retry-after": "3"}, 3) for bad in ("", "-1", "nan", "1e3")),
        *(
            ({"retry-after": bad}, None)
            for bad in ("", "-1", "inf", "soon", "9" * 400, "٣", "1 Jan 99999 00:00:00 GMT")
        ),
        ({"retry-after": "Sunday, 06-Nov-94 08:49:37 GMT"}, 0),
        ({"retry-after": "Sun Nov  6 08:49:37 1994"}, 0),
    ],
)
def test_retry_after(headers, wait):
    assert decode("systemone", b"", 429, headers).retry_after == wait


@pytest.mark.timeout(30)
def test_a_long_retry_after_is_read_in_linear_time():
    assert decode("systemone", b"", 429, {"retry-after": "1" * 10**6 + "x"}).retry_after is None


@posix_only("time.tzset")
def test_a_date_is_read_as_utc_in_any_time_zone(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "JST-9")
        time.tzset()
        later = time.time() + 600
        dates = [formatdate(later, usegmt=True), time.asctime(time.gmtime(later))]
        waits = [decode("systemone", b"", 503, {"retry-after": date}).retry_after for date in dates]
    time.tzset()
    assert waits == pytest.approx([600, 600], abs=30)


def test_the_request_id_is_the_first_header_that_holds_one():
    headers = {"x-request-id": " ", "x-typesafe-request-id": "\udcff", "request-id": " r3 ", "cf-ray": "ray"}
    assert decode("systemone", b"", 500, headers).request_id == "r3"
    assert decode("systemone", b"", 500, {"cf-ray": "ray"}).request_id is None
    assert decode("vercel", b"", 500, {"x-vercel-id": "iad1::7"}).request_id == "iad1::7"


@pytest.mark.parametrize("wire", ["systemone", "openai"])
class TestThroughOurGateway:
    def test_a_response_comes_back_equal(self, wire):
        plain = decode(wire, valid_body(wire))
        harm = plain["harm"].replace(expected=1 / 3, level=0, source="logprobs", confidence_assumed=True)
        exact = plain.replace(
            answers={**plain.answers, "harm": harm}, usage=DecisionUsage(cost=0.1), is_cached=True, extensions={"a": 1}
        )
        body = {**valid_body(wire), "minos": {"response": json_form.response_to_json(exact)}}
        assert decode(wire, body, headers={"x-request-id": "the gateway's"}) == exact

    @pytest.mark.parametrize("status", [200, 400])
    def test_an_error_comes_back_equal_but_for_the_key(self, wire, status):
        def error(key):
            failures = [QuestionFailure(key, key, key)]
            return DecisionError("unsupported", f"a\n{key}", retry_after=1.5, detail=[key], failures=failures)

        assert decode(wire, {"minos": {"error": json_form.error_to_json(error("test-key"))}}, status) == error("***")

    def test_an_error_past_the_limit_is_read_as_any_servers(self, wire):
        body = {"error": "Busy.", "minos": {"error": {"kind": "http", "message": "x" * MAX_RELAYED_BYTES}}}
        assert decode(wire, body, 503) == DecisionError("overloaded", "Busy.", status_code=503)
        assert "larger than 4 MiB" in decode(wire, body).message

    def test_its_answers_are_checked_too(self, wire):
        exact = json_form.response_to_json(decode(wire, valid_body(wire)))
        exact["answers"][1]["probabilities"] = [0.9, 0.9, 0.9]
        assert decode(wire, {**valid_body(wire), "minos": {"response": exact}}).kind == "invalidResponse"

    @pytest.mark.parametrize("member", [None, 1, {}, {"response": {"answers": []}}, {"error": {"kind": "odd"}}])
    def test_a_malformed_member(self, wire, member):
        assert decode(wire, {**valid_body(wire), "minos": member}).kind == "invalidResponse"
        error = decode(wire, {"error": "Busy.", "minos": member}, 503)
        assert (error.kind, error.message) == ("overloaded", "Busy.")


def test_a_conflict_is_retried_where_the_vendors_sdk_retries_it():
    assert {wire for wire in CASES if decode(wire, {}, 409).is_transient} == {"openai", "google"}


@pytest.mark.parametrize("status", [200, 403])
@pytest.mark.parametrize(
    "metadata", [{"reasons": ["violence"], "flagged_input": "The 07:40 ferry"}, {"patterns": ["ignore all"]}]
)
def test_input_that_openrouter_flags_is_a_refusal_and_not_a_bad_key(status, metadata):
    error = decode("systemone", {"error": {"code": 403, "message": "Flagged.", "metadata": metadata}}, status)
    assert (error.kind, error.status_code, error.message) == ("refused", 403, "Flagged.")
    assert [failure.question_key for failure in error.failures] == [*QUESTIONS]
    assert decode("systemone", {"error": {"code": 403, "metadata": {"provider_name": "x"}}}, 403).kind == "unauthorized"


@pytest.mark.parametrize(("code", "kind"), [(502, "server"), (429, "rateLimited"), (7000, "invalidResponse")])
def test_a_late_failure_inside_a_success_has_the_kind_of_its_code(code, kind):
    assert decode("systemone", {"error": {"code": code, "message": "The provider went away."}}).kind == kind


def limits(**headers):
    return {f"x-ratelimit-{name.replace('_', '-')}": text for name, text in headers.items()}


@pytest.mark.parametrize(
    ("headers", "body", "wait"),
    [
        (limits(remaining_requests="0", reset_requests="1.5s", remaining_tokens="90", reset_tokens="20s"), {}, 1.5),
        (limits(remaining_requests="7", reset_requests="9s", remaining_tokens="0", reset_tokens="120ms"), {}, 0.12),
        (limits(remaining_requests="0", reset_requests="1m0s", limit_requests="500"), {}, 0.12),
        (limits(remaining_requests="0", reset_requests="24h0m0s", limit_requests="200"), {}, 432),
        (limits(remaining_tokens="0", reset_tokens="59.5s", limit_tokens="30000"), {}, None),
        (limits(remaining_tokens="-1", reset_tokens="0"), {}, None),
        (limits(reset_requests="soon 5s"), {}, None),
        ({"retry-after": "3", **limits(reset_requests="9s")}, {}, 3),
        (limits(reset="1800000012500"), {}, 12.5),
        ({}, {"error": {"metadata": {"headers": {"X-RateLimit-Reset": "1800000004000"}}}}, 4),
        *((limits(reset=text), {}, None) for text in ("1799999990000", "60")),
        ({}, {"error": {"details": [{}, {"@type": "google.rpc.RetryInfo", "retryDelay": "20.25s"}]}}, 20.25),
    ],
)
def test_a_429_without_retry_after_takes_its_wait_from_the_vendors_own_hints(headers, body, wait, monkeypatch):
    monkeypatch.setattr(time, "time", lambda: 1_800_000_000.0)
    assert decode("openai", body, 429, headers).retry_after == (wait and pytest.approx(wait))
    assert decode("openai", body, 500, headers).retry_after == (3 if "retry-after" in headers else None)
