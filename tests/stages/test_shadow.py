import asyncio
import json
import threading
import time

import pytest

from minos_bridge import evaluation
from minos_bridge.minos import DecisionClientMetadata, DecisionError, DecisionErrorKind, DecisionUsage, NoulAnswer
from minos_bridge.stages import (
    DecisionClientBuilder,
    DecisionScope,
    RecordingDecisionClient,
    ReplayDecisionClient,
    ShadowOptions,
    read_decisions,
)
from minos_bridge.stages import shadow as shadow_module
from minos_bridge.stages.base import reachable_clients
from minos_bridge.testing import ScriptedClient, respond
from tests.support.decision_log import record
from tests.support.storage import ask, numbered, start_python


@pytest.fixture
def log(tmp_path):
    return tmp_path / "decisions.jsonl"


def shadowed(log, candidate, inner=None, *, redact=None, daily_cap=1000, **options):
    shadow = ShadowOptions(candidate, daily_cap, **options)
    return DecisionClientBuilder(inner or numbered()).use_recording(log, redact=redact, shadow=shadow).build()


def shadows(log):
    return [record.shadow for record in read_decisions(log, on_problem=pytest.fail)]


def held_candidate():
    """A candidate, and the event that lets it answer."""

    async def step(request):
        while not release.is_set():
            await asyncio.sleep(0.002)
        return respond(request)

    release = threading.Event()
    return ScriptedClient(step), release


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


def test_both_answers_are_one_decision_in_minos_nets_form(log):
    answer = respond(ask(), {"urgent": NoulAnswer(0.25, source="logprobs")}, model="big-1", usage=DecisionUsage(1, 2))
    candidate = ScriptedClient(answer, metadata=DecisionClientMetadata("other", "http://127.0.0.1/", "small"))
    with shadowed(log, candidate, model="big") as client:
        response = record(client, "state", "d", model="asked", retry_attempt=1, deadline=time.monotonic() + 1000)
        client.recorder.confirm_sync("d", {"urgent": True}, source="desk")
    (request,) = candidate.requests
    assert (request.state, request.model, request.retry_attempt) == ("state", "big", 0)
    assert request.deadline < time.monotonic() + 30
    (decision,) = read_decisions(log, on_problem=pytest.fail)
    assert (decision.result, decision.shadow.result, len(decision.outcomes)) == (response, answer, 1)
    assert (decision.shadow.provider, decision.shadow.default_model) == ("other", "small")
    first, second = (line for line in map(json.loads, log.read_bytes().splitlines()) if line["kind"] == "record")
    names = {"provider", "endpoint", "defaultModel", "requestedModel", "servedModel", "latencyMs", "usage", "answers"}
    assert second.pop("shadow").keys() == {*names, "cached"}
    assert (first["version"], second) == (1, {**first, "version": 2})
    assert ReplayDecisionClient(log).evaluate_sync(ask("state", model="asked")) == response
    assert not candidate.closed


def test_a_routed_candidate_is_priced_and_scored_by_the_models_that_answered(log):
    def model(name, probability):
        usage = DecisionUsage(1_000_000, 0)
        return ScriptedClient(respond(ask(), {"urgent": NoulAnswer(probability)}, model=name, usage=usage))

    candidate = DecisionClientBuilder(model("small", 0.5)).use_escalation(model("big", 1)).build()
    with shadowed(log, candidate, close_candidate=True) as client:
        record(client, "state", "d")
        client.recorder.confirm_sync("d", {"urgent": True}, source="desk")
    run = evaluation.score(log, prices={"small": (1, 0), "big": (100, 0)}).runs[1]
    assert (run.calls.cost, [each.model for each in run["urgent"].models]) == (101, ["big"])


def test_the_candidate_is_not_asked_for_the_callers_model(log):
    with shadowed(log, candidate := numbered(), close_candidate=True) as client:
        client.evaluate_sync(ask(model="the primary's"))
        assert candidate in reachable_clients(client)
    assert (candidate.requests[0].model, candidate.closed) == (None, True)


@pytest.mark.parametrize("blocking", [True, False])
def test_the_caller_does_not_wait_and_the_shadow_outlives_its_call(log, blocking):
    candidate, release = held_candidate()
    with shadowed(log, candidate) as client:
        assert (client.evaluate_sync(ask()) if blocking else asyncio.run(client.evaluate(ask()))).id == "1"
        assert shadows(log) == [None]
        release.set()
        until(lambda: log.read_bytes().count(b"\n") == 2)
    assert shadows(log)[0].result == respond(ask())


@pytest.mark.parametrize(
    ("failure", "kind"),
    [
        (DecisionError(DecisionErrorKind.RATE_LIMITED, "MARKER"), "rateLimited"),
        (TimeoutError("MARKER"), "timeout"),
        (ConnectionError("MARKER"), "network"),
        (KeyError("MARKER"), "server"),
    ],
)
def test_a_candidates_failure_is_recorded_by_kind_and_fails_no_call(log, failure, kind, caplog):
    def fail(request):
        raise failure

    with shadowed(log, ScriptedClient(fail)) as client:
        assert client.evaluate_sync(ask()).id == "1"
    assert shadows(log)[0].result.kind == kind
    assert "MARKER" not in log.read_text() + caplog.text


def test_a_candidate_that_hangs_is_a_timeout(log):
    with shadowed(log, held_candidate()[0], timeout=0.02) as client:
        client.evaluate_sync(ask())
    assert shadows(log)[0].result.kind is DecisionErrorKind.TIMEOUT


def test_errors_and_cache_hits_are_not_shadowed(log):
    inner = ScriptedClient(DecisionError(DecisionErrorKind.SERVER, "down"), respond(ask(), is_cached=True), {})
    with shadowed(log, numbered(), inner) as client:
        for _ in range(3):
            client.evaluate_sync(ask())
    assert [shadow is not None for shadow in shadows(log)] == [False, False, True]


@pytest.mark.parametrize(("include", "sent"), [(False, ["plain"]), (True, ["pin 1234", "plain"])])
def test_a_redacted_call_is_shadowed_only_on_request(log, include, sent):
    def redact(state):
        return None if state == "dropped" else state.replace("1234", "####")

    candidate = ScriptedClient(lambda request: {"urgent": NoulAnswer(0.5, extensions={"why": request.state})})
    with shadowed(log, candidate, redact=redact, include_redacted=include) as client:
        for state in ("pin 1234", "plain", "dropped"):
            client.evaluate_sync(ask(state))
    assert sorted(request.state for request in candidate.requests) == sent
    assert b"pin 1234" not in log.read_bytes()


def test_calls_beyond_max_concurrent_are_skipped_and_not_counted(log):
    candidate, release = held_candidate()
    with shadowed(log, candidate, max_concurrent=2) as client:
        for _ in range(5):
            client.evaluate_sync(ask())
        release.set()
    assert [shadow is not None for shadow in shadows(log)] == [True, True, False, False, False]
    assert log.with_name(log.name + ".shadow").read_text().endswith(" 2\n")


@pytest.mark.parametrize(("rate", "least", "most"), [(0, 0, 0), (0.25, 15, 90)])
async def test_the_sample_rate_is_the_share_shadowed(log, rate, least, most):
    async with shadowed(log, candidate := numbered(), sample_rate=rate, max_concurrent=200) as client:
        await asyncio.gather(*(client.evaluate(ask()) for _ in range(200)))
    assert least <= len(candidate.requests) <= most


def test_the_cap_outlives_a_restart_and_ends_with_the_day(log, monkeypatch):
    class Clock:
        now = 20_000 * 86_400 - 10
        monotonic, perf_counter = time.monotonic, time.perf_counter

        def time():
            return Clock.now

    monkeypatch.setattr(shadow_module, "time", Clock)
    candidate = numbered()
    with shadowed(log, candidate, daily_cap=2) as client:
        for _ in range(3):
            client.evaluate_sync(ask())
    with shadowed(log, candidate, daily_cap=2) as client:
        client.evaluate_sync(ask())
        until(lambda: client._shadow._paused_until)
        assert len(candidate.requests) == 2
        Clock.now += 10
        client.evaluate_sync(ask())
    assert len(candidate.requests) == 3


@pytest.mark.slow
def test_the_workers_of_one_log_share_the_cap(log):
    source = """
        shadow = ShadowOptions(candidate := numbered(), daily_cap=25, max_concurrent=40)
        with RecordingDecisionClient(numbered(), sys.argv[1], shadow=shadow) as client:
            for _ in range(40):
                client.evaluate_sync(ask())
        print(len(candidate.requests))
        """
    children = [start_python(source, log) for _ in range(3)]
    assert sum(int(child.communicate(timeout=120)[0]) for child in children) == 25
    assert (len(shadows(log)), sum(shadow is not None for shadow in shadows(log))) == (120, 25)


def test_nothing_is_sent_when_the_calls_cannot_be_counted(log, caplog):
    log.with_name(log.name + ".shadow").mkdir()
    with shadowed(log, candidate := numbered()) as client:
        assert client.evaluate_sync(ask()).id == "1"
    assert (candidate.requests, "cannot be counted" in caplog.text) == ([], True)


def test_an_erasure_drops_the_shadow_that_is_in_flight(log):
    candidate, release = held_candidate()
    with shadowed(log, candidate) as client:
        with DecisionScope(erasure_key="k"):
            client.evaluate_sync(ask("SECRET"))
        assert client.recorder.erase_sync(erasure_key="k") == 1
        release.set()
    assert (len(candidate.requests), log.read_bytes()) == (1, b"")


def test_a_candidate_that_records_is_refused(log):
    with RecordingDecisionClient(numbered(), log) as recording:
        for candidate in (recording, DecisionClientBuilder(numbered()).use_fallback(recording).build()):
            with pytest.raises(ValueError, match="must not record"):
                ShadowOptions(candidate, 1)


@pytest.mark.parametrize(
    "bad",
    [
        {"daily_cap": -1},
        {"daily_cap": 1.5},
        {"sample_rate": 10},
        {"timeout": 0},
        {"max_concurrent": 0},
        {"candidate": 1},
    ],
)
def test_a_bad_option_is_refused_by_name(bad):
    with pytest.raises((TypeError, ValueError), match=next(iter(bad))):
        ShadowOptions(**{"candidate": numbered(), "daily_cap": 1, **bad})
