import asyncio
from pathlib import Path

import pytest

from minos_bridge.config import Config
from minos_bridge.minos import (
    DecisionCall,
    DecisionError,
    DecisionImage,
    DecisionUsage,
    Noul,
    NoulAnswer,
    QuestionRoute,
)
from minos_bridge.stages import EscalatingDecisionClient, FallbackDecisionClient, Thresholds
from minos_bridge.testing import ScriptedClient, respond
from tests.support.clock import virtual_clock
from tests.support.routing import BUSY, QUESTIONS, SURE, UNSURE, after, answering, calls, foreign, request, routes


def escalating(first, target, **options):
    return EscalatingDecisionClient(ScriptedClient(first), ScriptedClient(target), **options)


async def test_a_confident_response_gains_only_a_path():
    first = respond(request(), SURE, model="a", usage=DecisionUsage(1), is_cached=True, extensions={"k": 1})
    stage = escalating(first, SURE)
    response = await stage.evaluate(request())
    assert response.replace(path=None) == first
    assert response.path.routes == tuple(QuestionRoute(key, "primary", "confident", 1) for key in QUESTIONS)
    assert response.path.calls == (DecisionCall("primary", "answered", model="a", usage=first.usage, is_cached=True),)
    assert stage.target.requests == []


async def test_the_target_gets_only_the_unsure_questions():
    stage = escalating(UNSURE, SURE)
    sent = request(99, model="m", retry_attempt=1, images=[DecisionImage("image/png", b"x")], extensions={"k": 1})
    await stage.evaluate(sent)
    await stage.evaluate(sent)
    once, again = stage.target.requests
    assert once == sent.replace(questions={k: QUESTIONS[k] for k in ("urgent", "mood")}, model=None, retry_attempt=0)
    assert once.questions is again.questions  # so it is encoded once


async def test_the_merge():
    less_sure = NoulAnswer(0.5, extensions={"upstream.precision": "x"})
    first = {"model": "a", "id": "1", "upstream_provider": "h", "extensions": {"upstream.usage": {}, "both": 1}}
    second = {"model": "b", "id": "2", "extensions": {"upstream.provenance": None, "both": 2, "own": 3}}
    stage = escalating(
        answering({**UNSURE, "urgent": 0.55}, usage=DecisionUsage(10, None, 0.25), **first),
        answering({"urgent": less_sure, "mood": 0}, usage=DecisionUsage(5, None, None), **second),
    )
    response = await stage.evaluate(request())
    assert response.replace(path=None) == respond(
        request(),
        {"urgent": less_sure, "team": "billing", "mood": 0},
        usage=DecisionUsage(15, None, 0.25),
        **{**first, "extensions": {"upstream.usage": {}, "both": 1, "own": 3}},
    )
    assert response.path.routes == (
        QuestionRoute("urgent", "target", "escalated", 0.55, 0.5),
        QuestionRoute("team", "primary", "confident", 1),
        QuestionRoute("mood", "target", "escalated", 0.5, 1),
    )
    assert [call.model for call in response.path.calls] == ["a", "b"]


@pytest.mark.parametrize(
    ("options", "asked"),
    [
        ({"default_threshold": 0.5}, []),
        ({"default_threshold": 1}, ["urgent", "mood"]),
        ({"thresholds": {"urgent": 0.5, "absent": 1}}, ["mood"]),
        ({"default_threshold": 0, "thresholds": {"urgent": 0.51}}, ["urgent"]),
    ],
)
async def test_unsure_means_below_the_threshold(options, asked):
    stage = escalating(UNSURE, SURE, **options)
    await stage.evaluate(request())
    assert [key for sent in stage.target.requests for key in sent.questions] == asked


async def test_a_sure_no_is_confident():
    assert routes(await escalating({**SURE, "urgent": 0.1}, SURE).evaluate(request()))[0] == ("primary", "confident")


@pytest.mark.parametrize("first", [False, True])
@pytest.mark.parametrize("second", [False, True])
async def test_a_merge_is_cached_only_when_both_were(first, second):
    stage = escalating(answering(UNSURE, is_cached=first), answering(SURE, is_cached=second))
    assert (await stage.evaluate(request())).is_cached == (first and second)


async def test_a_failure_of_the_first_client_is_the_result():
    stage = escalating(BUSY, SURE)
    assert await stage.evaluate(request()) is BUSY
    assert stage.target.requests == []
    assert (await escalating(foreign(), SURE).evaluate(request())).kind == "invalidResponse"


@pytest.mark.parametrize(
    ("target", "kind", "usage"),
    [
        (BUSY, "overloaded", None),
        (DecisionError.disposed(), "disposed", None),
        (foreign(usage=DecisionUsage(4)), "invalidResponse", DecisionUsage(4)),
        (after(99), "timeout", None),
    ],
)
async def test_a_failing_target_leaves_the_first_answers(target, kind, usage):
    with virtual_clock() as clock:
        response = await escalating(UNSURE, target, budget=5).evaluate(request())
        assert clock.elapsed == (5 if kind == "timeout" else 0)
    assert response.replace(path=None) == respond(request(), UNSURE, usage=usage)
    assert routes(response) == [("primary", "targetFailed"), ("primary", "confident"), ("primary", "targetFailed")]
    assert calls(response)[1] == ("target", "failed", kind)


async def test_an_exception_from_the_target_propagates():
    with pytest.raises(KeyError):
        await escalating(UNSURE, KeyError()).evaluate(request())


@pytest.mark.parametrize(
    ("latency", "reason", "status"), [(2, "escalated", "answered"), (2.25, "noTimeLeft", "notCalledNoTimeLeft")]
)
async def test_the_target_is_skipped_when_it_cannot_finish(latency, reason, status):
    stage = escalating(after(3, UNSURE), SURE, expected_latency=latency)
    with virtual_clock():
        response = await stage.evaluate(request(within=5))
    assert (routes(response)[0][1], calls(response)[1][1]) == (reason, status)
    assert len(stage.target.requests) == (reason == "escalated")


async def test_over_a_fallback_the_inner_path_stands_in():
    spare = ScriptedClient(answering(UNSURE, usage=DecisionUsage(2)))
    inner = FallbackDecisionClient(ScriptedClient(BUSY), spare)
    target = ScriptedClient(answering(SURE, usage=DecisionUsage(3)), BUSY)
    stage = EscalatingDecisionClient(inner, target)
    response = await stage.evaluate(request())
    assert routes(response) == [("target", "escalated"), ("fallback", "confident"), ("target", "escalated")]
    assert [name for name, *_ in calls(response)] == ["primary", "fallback", "target"]
    assert response.usage == DecisionUsage(5)
    assert routes(await stage.evaluate(request()))[0] == ("fallback", "targetFailed")


async def test_three_tiers():
    inner = escalating(UNSURE, {"urgent": 1.0, "mood": [0.3, 0.4, 0.3]})
    response = await EscalatingDecisionClient(inner, ScriptedClient(SURE)).evaluate(request())
    assert response.path.routes == (
        QuestionRoute("urgent", "target", "escalated", 0.5, 1),
        QuestionRoute("team", "primary", "confident", 1),
        QuestionRoute("mood", "target-2", "escalated", 0.4, 1),
    )


@pytest.mark.parametrize("owns", [False, True])
async def test_the_target_is_closed_only_when_handed_over(owns):
    stage = escalating(UNSURE, after(2), close_target=owns)
    with virtual_clock():
        call = asyncio.create_task(stage.evaluate(request()))
        await asyncio.sleep(1)
        await stage.aclose()
        assert (await call).kind == "disposed"
    assert (stage.inner.closed, stage.target.closed) == (True, owns)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"default_threshold": 60}, "default_threshold"),
        ({"thresholds": {"a": float("nan")}}, "threshold of 'a'"),
        ({"thresholds": 0.5}, "thresholds"),
        ({"expected_latency": -1}, "expected_latency"),
        ({"target_name": "primary"}, "distinct"),
        ({"primary_name": ""}, "blank"),
    ],
)
def test_a_bad_option_is_named(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        escalating(SURE, SURE, **options)


async def test_a_misspelt_threshold_key_is_warned_of_once(caplog):
    stage = EscalatingDecisionClient(ScriptedClient(SURE), ScriptedClient(), thresholds={"Urgnt": 0.9, "language": 0.9})
    for _ in range(2):
        await stage.evaluate(request())
    assert caplog.messages == [
        "The threshold for 'Urgnt' is not used. Did you mean 'urgent'? The questions are 'urgent', 'team', 'mood'."
    ]


FITTED = Path(__file__).parent.parent / "fixtures/stored/thresholds-1.json"


@pytest.mark.parametrize(
    ("instructions", "model", "probability", "escalated", "warning"),
    [
        ("Is this urgent?", "small-1", 0.95, False, None),
        ("Is this urgent?", "small-1", 0.9, True, None),
        ("Is this urgent?", "small-2", 1.0, True, "small-2"),
        ("Is this pressing?", "small-1", 1.0, True, "'urgent'"),
    ],
)
async def test_fitted_thresholds_hold_only_for_their_question_and_model(
    instructions, model, probability, escalated, warning, caplog
):
    first = ScriptedClient(answering({"urgent": probability}, model=model))
    stage = EscalatingDecisionClient(first, target := ScriptedClient(), thresholds=FITTED)
    for _ in range(2):
        await stage.ask("A ticket.", {"urgent": Noul(instructions)})
    assert len(target.requests) == 2 * escalated
    assert [warning in message for message in caplog.messages] == [True] * bool(warning)


def test_minos_json_finds_fitted_thresholds_beside_itself():
    provider = {"Provider": "systemone", "BaseAddress": "http://127.0.0.1:9"}
    pipeline = {"Client": "a", "Escalation": {"Target": "b", "Thresholds": FITTED.name}}
    document = {"Minos": {"Providers": {"a": provider, "b": provider}, "Pipelines": {"p": pipeline}}}
    with Config(document, environ={}, path=FITTED.with_name("minos.json")).connect("p") as stage:
        assert stage.fitted.to_json() == Thresholds.read(FITTED).to_json()
