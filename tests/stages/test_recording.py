import asyncio
import contextlib
import hashlib
import json
import logging
import time
import uuid
from datetime import UTC, datetime

import pytest

from minos_bridge._core.jsons import EncodedJson
from minos_bridge.decision_log import log_file
from minos_bridge.minos import (
    DecisionClientMetadata,
    DecisionError,
    DecisionErrorKind,
    DecisionImage,
    DecisionUsage,
    Noul,
    NoulAnswer,
    QuestionFailure,
)
from minos_bridge.stages import (
    DecisionClientBuilder,
    DecisionRecorder,
    DecisionScope,
    RecordingDecisionClient,
    ReplayDecisionClient,
    ShadowOptions,
    read_decisions,
)
from minos_bridge.stages import recording as stage
from minos_bridge.testing import ScriptedClient, respond
from tests.support.storage import QUESTIONS, ask, numbered

BUSY = DecisionError(DecisionErrorKind.RATE_LIMITED, "MARKER", status_code=429, retry_after=0, detail={"a": "MARKER"})


@pytest.fixture
def log(tmp_path):
    return tmp_path / "decisions.jsonl"


def lines(log):
    return [json.loads(line) for line in log.read_bytes().splitlines()]


async def test_a_record_holds_the_call(log):
    request = ask({"text": "é\n\u2028"}, model="asked", images=[DecisionImage("image/png", b"picture")])
    response = respond(request, model="served", id="r-1", usage=DecisionUsage(1, 2, 0.5))
    inner = ScriptedClient(response, metadata=DecisionClientMetadata("provider", "http://127.0.0.1/", "default"))
    before = datetime.now(UTC)
    async with DecisionClientBuilder(inner).use_recording(log).build() as client:
        assert await client.evaluate(request) is response
    (record,) = read_decisions(log)
    assert (record.state, record.questions, record.result) == (request.state, QUESTIONS, response)
    assert (record.provider, record.endpoint) == ("provider", "http://127.0.0.1/")
    assert (record.default_model, record.requested_model) == ("default", "asked")
    assert record.image_hashes == (hashlib.sha256(b"picture").hexdigest(),)
    assert before <= record.started <= datetime.now(UTC)
    assert 0 <= record.latency <= (datetime.now(UTC) - before).total_seconds()
    assert uuid.UUID(record.decision_id).version == 7
    assert abs(int(record.decision_id[:13].replace("-", ""), 16) / 1000 - time.time()) < 60


async def test_json_text_with_line_breaks_stays_on_one_line(log):
    async with RecordingDecisionClient(numbered(), log) as client:
        await client.evaluate(ask(EncodedJson.parse(b'{\r\n "a": 1.10,\n "b": "x\\ny"\n}')))
    assert [line["state"] for line in lines(log)] == [{"a": 1.1, "b": "x\ny"}]
    assert b"1.10" in log.read_bytes()


async def test_the_version_is_2_only_with_a_probability_source(log):
    inner = ScriptedClient({}, {"urgent": NoulAnswer(0.5, source="logprobs")})
    async with RecordingDecisionClient(inner, log) as client:
        await client.evaluate(ask())
        await client.evaluate(ask())
    assert [line["version"] for line in lines(log)] == [1, 2]


async def test_an_error_is_recorded_without_its_text(log):
    refusal = DecisionError(DecisionErrorKind.REFUSED, "MARKER", failures=[QuestionFailure("r", "team", "MARKER")])
    async with RecordingDecisionClient(ScriptedClient(BUSY, refusal), log) as client:
        assert await client.evaluate(ask(extensions={"token": "MARKER"})) is BUSY
        await client.evaluate(ask())
    assert [(line["errorKind"], line.get("refusedKeys")) for line in lines(log)] == [
        ("RateLimited", None),
        ("Refused", ["team"]),
    ]
    assert b"MARKER" not in log.read_bytes()


async def test_a_decision_that_took_a_retry_is_recorded_under_the_retry_stage_too(log):
    async with DecisionClientBuilder(ScriptedClient(BUSY, {})).use_retries().use_recording(log).build() as client:
        response = await client.evaluate(ask())
    first, second = read_decisions(log)
    assert (first.retry_attempt, first.result.kind) == (0, DecisionErrorKind.RATE_LIMITED)
    assert (second.retry_attempt, second.result) == (1, response)


async def test_in_a_scope_the_last_attempt_is_the_decision(log):
    async with DecisionClientBuilder(ScriptedClient(BUSY, {})).use_retries().use_recording(log).build() as client:
        with DecisionScope("d"):
            response = await client.evaluate(ask())
    assert [(record.decision_id, record.result) for record in read_decisions(log)] == [("d", response)]


def test_a_scope_names_one_decision_and_outcomes_join_it(log):
    with DecisionClientBuilder(inner := numbered()).use_logging().use_recording(log).build() as client:
        with DecisionScope(erasure_key="customer") as scope:
            client.evaluate_sync(ask())
            with pytest.raises(RuntimeError, match="nest"), DecisionScope():
                pass
        client.evaluate_sync(ask())
        recorder = client.get_service(DecisionRecorder)
        recorder.confirm_sync(scope.decision_id, {"urgent": True, "team": "billing", "mood": 2}, source="agent")
        recorder.signal_sync(scope.decision_id, "complained", source="mail", value=1, note="Twice.")
    assert len(inner.requests) == 2
    first, second = read_decisions(log)
    assert (first.decision_id, first.erasure_key) == (scope.decision_id, "customer")
    confirmed, signal = first.outcomes
    assert (confirmed.source, confirmed.answers) == ("agent", {"urgent": True, "team": "billing", "mood": 2})
    assert (signal.source, signal.name, signal.value, signal.note) == ("mail", "complained", 1.0, "Twice.")
    assert (second.erasure_key, second.outcomes) == (None, ())


async def test_a_primary_and_its_fallback_record_one_decision(log):
    primary, spare = (RecordingDecisionClient(inner, log) for inner in (ScriptedClient(BUSY), numbered()))
    async with DecisionClientBuilder(primary).use_fallback(spare).build() as client, spare:
        with DecisionScope("d"):
            assert (await client.evaluate(ask())).id == "1"
    assert [(record.decision_id, record.result.id) for record in read_decisions(log)] == [("d", "1")]


@pytest.mark.parametrize("late", [BUSY, respond(ask(), id="late")])
async def test_of_two_calls_at_once_the_first_answer_is_the_decision(log, late):
    async def held(request):
        await release.wait()
        return late

    release = asyncio.Event()
    async with RecordingDecisionClient(ScriptedClient(held), log) as slow:
        with DecisionScope("d"):
            slow_call = asyncio.create_task(slow.evaluate(ask()))
            await asyncio.sleep(0)
            async with RecordingDecisionClient(numbered(), log) as quick:
                first = await quick.evaluate(ask())
        release.set()
        assert await slow_call is late
    assert [record.result for record in read_decisions(log)] == [first]


async def test_a_stage_around_another_on_one_log_records_what_the_caller_got(log):
    async def rename(request, inner):
        return (await inner.evaluate(request)).replace(id="outer")

    async with DecisionRecorder(log) as recorder:
        client = DecisionClientBuilder(numbered()).use_recording(recorder).use(rename).use_recording(recorder).build()
        with DecisionScope("d"):
            await client.evaluate(ask())
    assert [record.result.id for record in read_decisions(log)] == ["outer"]


@pytest.mark.parametrize("scope", [contextlib.nullcontext, DecisionScope])
async def test_an_escalation_to_a_pipeline_of_the_same_log_is_one_decision(log, scope):
    questions = {"sure": Noul("Sure?"), "unsure": Noul("Unsure?")}
    first = ScriptedClient(lambda request: respond(request, {"sure": NoulAnswer(1), "unsure": NoulAnswer(0.5)}))
    async with RecordingDecisionClient(numbered(), log) as target:
        async with DecisionClientBuilder(first).use_recording(log).use_escalation(target).build() as client:
            with scope():
                response = await client.ask("state", questions)
        assert [[*request.questions] for request in target.inner.requests] == [["unsure"]]
        await target.recorder.confirm(lines(log)[-1]["decisionId"], {"unsure": True}, source="desk")
        direct = await target.ask("state", questions)
    records = read_decisions(log, on_problem=pytest.fail)
    assert [(record.result, len(record.outcomes)) for record in records] == [(response, 1), (direct, 0)]


async def test_a_call_inside_a_recorded_one_is_kept_if_it_has_its_own_log_state_questions_or_scope(log):
    async def step(request):
        await same_log.evaluate(request.replace(state="other"))
        await same_log.evaluate(request.replace(questions={"safe": Noul("Is it safe?")}))
        with DecisionScope("own"):
            await same_log.evaluate(request)
        return await other_log.evaluate(request)

    same_log, other_log = (RecordingDecisionClient(numbered(), path) for path in (log, log.with_name("other.jsonl")))
    async with same_log, other_log, RecordingDecisionClient(ScriptedClient(step), log) as client:
        await client.evaluate(ask("state"))
    assert [record.state for record in read_decisions(log)] == ["other", "state", "state", "state"]
    assert [record.state for record in read_decisions(other_log.recorder.path)] == ["state"]


async def test_two_requests_in_one_scope_are_both_read_and_replayed(log):
    async with RecordingDecisionClient(numbered(), log) as client:
        with DecisionScope("d"):
            for state in "aba":
                await client.evaluate(ask(state))
    assert [(record.state, record.result.id) for record in read_decisions(log)] == [("b", "2"), ("a", "3")]
    replay = ReplayDecisionClient(log)
    assert [(await replay.evaluate(ask(state))).id for state in "ab"] == ["3", "2"]


async def test_the_caller_is_recorded_and_only_its_own_confirmation_counts(log):
    async with RecordingDecisionClient(numbered(), log) as client:
        with DecisionScope("d", caller="ann"):
            await client.evaluate(ask())
        for caller in ("ann", "eve", None):
            await client.recorder.confirm("d", {"urgent": True}, source="app", caller=caller)
    problems = []
    (record,) = read_decisions(log, on_problem=problems.append)
    assert (record.caller, [outcome.caller for outcome in record.outcomes]) == ("ann", ["ann", None])
    assert [problem.line_number for problem in problems] == [3]


async def test_a_known_result_is_recorded_with_no_call(log):
    response = respond(ask(), is_cached=True)
    async with RecordingDecisionClient(inner := numbered(), log, shadow=ShadowOptions(inner, 10)) as client:
        with DecisionScope("d", erasure_key="k"):
            assert await client.record(ask(), response) is response
        with pytest.raises(ValueError, match="other questions"):
            await client.record(ask(questions={"other": QUESTIONS["urgent"]}), response)
    (record,) = read_decisions(log)
    assert (record.decision_id, record.erasure_key, record.result, inner.requests) == ("d", "k", response, [])


@pytest.mark.parametrize("blocking", [True, False])
async def test_each_request_of_a_batch_has_its_own_id_and_erasure_key(log, blocking):
    def requests():
        for number in range(40):
            with DecisionScope(erasure_key=f"customer-{number % 2}") as scope:
                ids[scope.decision_id] = str(number)
                yield ask(str(number))

    ids = {}
    async with RecordingDecisionClient(numbered(0.001), log) as client:
        if blocking:
            results = list(client.evaluate_many_sync(requests(), concurrency=8))
        else:
            results = [result async for result in client.evaluate_many(requests(), concurrency=8)]
        assert (len(results), {record.decision_id: record.state for record in read_decisions(log)}) == (40, ids)
        assert await client.recorder.erase(erasure_key="customer-0") == 20
    assert sorted(int(record.state) for record in read_decisions(log)) == [*range(1, 40, 2)]


async def test_a_batch_that_is_left_early_leaves_no_scope_behind(log):
    def requests():
        while True:
            with DecisionScope(erasure_key="batch"):
                yield ask()

    async with RecordingDecisionClient(numbered(), log) as client:
        for _ in client.evaluate_many_sync(requests()):
            break
        async with contextlib.aclosing(client.evaluate_many(requests())) as results:
            await anext(results)
        await client.evaluate(ask("after"))
    assert [record.erasure_key for record in read_decisions(log) if record.state == "after"] == [None]


async def test_tasks_have_scopes_of_their_own(log):
    async def call(name):
        with DecisionScope(name):
            await client.evaluate(ask(name))

    async with RecordingDecisionClient(numbered(0.001), log) as client:
        await asyncio.gather(*map(call, "abc"))
    assert {record.decision_id: record.state for record in read_decisions(log)} == {"a": "a", "b": "b", "c": "c"}


@pytest.mark.parametrize(
    "bad",
    [
        lambda recorder: recorder.confirm("d", {}, source="s"),
        lambda recorder: recorder.confirm("d", {"q": 0.5}, source="s"),
        lambda recorder: recorder.confirm("d", {"q": -1}, source="s"),
        lambda recorder: recorder.confirm("", {"q": 1}, source="s"),
        lambda recorder: recorder.signal("d", "n", source=""),
        lambda recorder: recorder.signal("d", "n", source="s", value=float("nan")),
        lambda recorder: recorder.confirm("d", {"q": 1}, source="s", caller=""),
        lambda recorder: recorder.erase(),
        lambda recorder: recorder.erase(erasure_key=""),
        lambda recorder: recorder.erase(erasure_key="k", decision_id="d"),
    ],
)
async def test_a_bad_outcome_or_erasure_is_refused(log, bad):
    async with DecisionRecorder(log) as recorder:
        with pytest.raises((TypeError, ValueError)):
            await bad(recorder)
    assert log.read_bytes() == b""


async def test_nothing_in_a_redacted_record_depends_on_what_was_taken_out(log):
    def echo(request):
        pin = request.state["pin"]
        return respond(request, {"urgent": NoulAnswer(0.5, extensions={"why": pin})}, extensions={"why": pin})

    def redact(state):
        del state["pin"]
        return state

    async with RecordingDecisionClient(inner := ScriptedClient(echo), log, redact=redact) as client:
        for pin in ("1234", "9876"):
            await client.evaluate(ask({"pin": pin, "text": "hello"}, extensions={"copy": pin}))
    assert inner.requests[0].state == {"pin": "1234", "text": "hello"}
    first, second = ({**line, "decisionId": 0, "started": 0, "latencyMs": 0} for line in lines(log))
    assert first == second
    assert (first["state"], first["redacted"]) == ({"text": "hello"}, True)


@pytest.mark.parametrize("redact", [lambda state: None, int, lambda state: {state: float("nan")}])
async def test_a_hook_that_drops_or_fails_records_nothing_and_fails_no_call(log, redact, caplog):
    caplog.set_level(logging.DEBUG)
    async with RecordingDecisionClient(numbered(), log, redact=redact) as client:
        assert (await client.evaluate(ask("MARKER"))).id == "1"
    assert log.read_bytes() == b""
    assert "MARKER" not in caplog.text


async def test_a_recorder_that_was_given_is_flushed_and_left_open(log):
    async with DecisionRecorder(log) as recorder:
        for count in (1, 2):
            async with RecordingDecisionClient(numbered(), recorder) as client:
                await client.evaluate(ask())
            assert len(lines(log)) == count
    with pytest.raises(RuntimeError, match="DecisionRecorder is closed"):
        await RecordingDecisionClient(numbered(), recorder).evaluate(ask())


async def test_a_call_that_ends_after_closing_is_recorded(log):
    client = RecordingDecisionClient(numbered(0.01), log)
    call = asyncio.create_task(client.evaluate(ask()))
    await asyncio.sleep(0)
    await client.aclose()
    with log_file.locked(client.recorder.path):
        assert not (await asyncio.wait([call], timeout=0.05))[0]
    await call
    assert len(lines(log)) == 1


async def test_a_state_too_large_to_read_back_is_refused_before_it_is_paid_for(log, monkeypatch):
    monkeypatch.setattr(stage, "MAX_LINE_BYTES", 100)
    async with RecordingDecisionClient(inner := numbered(), log) as client:
        assert (await client.evaluate(ask("x" * 51))).kind is DecisionErrorKind.UNSUPPORTED
    assert inner.requests == []


async def test_a_records_repr_shows_no_state(log):
    async with RecordingDecisionClient(numbered(), log) as client:
        with DecisionScope("d", erasure_key="MARKER"):
            await client.evaluate(ask("MARKER"))
        await client.recorder.signal("d", "complained", source="mail", note="MARKER")
    assert "MARKER" not in repr(*read_decisions(log))
