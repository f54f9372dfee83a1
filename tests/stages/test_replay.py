import re

import pytest

from minos_bridge.minos import DecisionError, DecisionErrorKind, DecisionImage, Noul
from minos_bridge.stages import RecordingDecisionClient, ReplayDecisionClient, read_decisions
from minos_bridge.testing import ScriptedClient, respond
from tests.support.storage import QUESTIONS, ask, numbered


@pytest.fixture
def recorded(tmp_path):
    def recorded(inner, *requests, **options):
        with RecordingDecisionClient(inner, tmp_path / "log", **options) as client:
            for request in requests:
                client.evaluate_sync(request)
        return tmp_path / "log"

    return recorded


def miss(client, request):
    error = client.evaluate_sync(request)
    assert error.kind is DecisionErrorKind.UNSUPPORTED
    assert [failure.rule for failure in error.failures] == ["notRecorded"]
    assert "MARKER" not in error.message
    return error.message


def hide_digits(state):
    return re.sub(r"\d", "#", state)


def test_a_repeated_request_gets_its_results_in_order_and_then_the_last(recorded):
    client = ReplayDecisionClient(recorded(numbered(), *map(ask, "abaa")))
    assert [client.evaluate_sync(ask(state)).id for state in "aabaab"] == ["1", "3", "2", "4", "4", "2"]


@pytest.mark.parametrize("kind", DecisionErrorKind)
def test_an_error_comes_back_with_its_kind_and_status(recorded, kind):
    inner = ScriptedClient(DecisionError(kind, "text", status_code=408, retry_after=1.5), {})
    client = ReplayDecisionClient(recorded(inner, ask(), ask()))
    error = client.evaluate_sync(ask())
    assert (error.kind, error.status_code, error.retry_after) == (kind, 408, 1.5)
    assert client.evaluate_sync(ask()) == respond(ask())


def test_a_miss_says_what_differs(recorded):
    assert "no decisions" in miss(ReplayDecisionClient([]), ask())
    client = ReplayDecisionClient(recorded(numbered(), ask()))
    assert "none of its 1 decisions has these questions" in miss(client, ask(questions={"q": Noul("MARKER")}))
    assert "not JSON" in miss(client, ask(extensions={"a": object()}))
    image = DecisionImage("image/png", b"x")
    for request in (ask("MARKER"), ask(model="m"), ask(images=[image]), ask(extensions={"a": "MARKER"})):
        assert "not with this state" in miss(client, request)
    with pytest.raises(DecisionError, match="no decision for this request"):
        client.ask_sync("other", QUESTIONS)


def test_a_missing_log_is_an_error_at_once(tmp_path):
    with pytest.raises(FileNotFoundError):
        ReplayDecisionClient(tmp_path / "missing")


def test_a_request_that_had_no_fingerprint_answers_no_other(recorded):
    client = ReplayDecisionClient(recorded(numbered(), ask(extensions={"a": object()})))
    miss(client, ask())


def test_a_response_that_was_not_recorded_whole_is_refused(recorded):
    log = recorded(ScriptedClient(respond(ask(), extensions={"raw": object(), "fine": 1})), ask())
    (record,) = read_decisions(log)
    assert (record.result.extensions, record.omitted_extensions) == ({"fine": 1}, ("raw",))
    assert "'raw'" in miss(ReplayDecisionClient(log), ask())


def test_no_caller_can_change_what_the_next_gets(recorded):
    client = ReplayDecisionClient(recorded(ScriptedClient(respond(ask(), extensions={"a": [1]})), ask()))
    with pytest.raises(TypeError, match="read-only"):
        client.evaluate_sync(ask()).extensions["a"].append(2)


def test_redacted_records_match_only_with_the_hook(recorded):
    log = recorded(numbered(), ask("card 1234"), ask("no digits"), redact=hide_digits)
    plain = ReplayDecisionClient(log)
    assert plain.evaluate_sync(ask("no digits")).id == "2"
    for state in ("card 1234", "card ####"):
        assert "redacted" in miss(plain, ask(state))
    hooked = ReplayDecisionClient(log, redact=hide_digits)
    assert [hooked.evaluate_sync(ask(state)).id for state in ("card 1234", "no digits")] == ["1", "2"]
    miss(hooked, ask("card 12"))


def test_some_of_a_logs_records_can_be_replayed(recorded):
    log = recorded(numbered(), ask(), ask())
    client = ReplayDecisionClient(each for each in read_decisions(log) if each.result.id == "2")
    assert client.evaluate_sync(ask()).id == "2"
