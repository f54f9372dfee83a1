import asyncio

import pytest

from minos_bridge.minos import (
    DecisionCall,
    DecisionClientMetadata,
    DecisionError,
    DecisionErrorKind,
    DecisionImage,
    DecisionUsage,
    QuestionRoute,
)
from minos_bridge.stages import EscalatingDecisionClient, FallbackDecisionClient, FallbackStep
from minos_bridge.testing import ScriptedClient, respond
from tests.support.clock import virtual_clock
from tests.support.routing import BUSY, SURE, UNSURE, after, answering, calls, foreign, request, routes


def step(name, latency, *script):
    return FallbackStep(ScriptedClient(*script), name=name, expected_latency=latency)


async def test_the_first_clients_answer_is_untouched():
    response, spare, sent = respond(request()), ScriptedClient(), request(model="m")
    assert await FallbackDecisionClient(first := ScriptedClient(response), spare).evaluate(sent) is response
    assert first.requests[0] is sent
    assert spare.requests == []


@pytest.mark.parametrize("kind", DecisionErrorKind)
async def test_which_kinds_fall_back(kind):
    error = DecisionError(kind, "")
    result = await FallbackDecisionClient(ScriptedClient(error), ScriptedClient()).evaluate(request())
    assert (result is error) == (kind in ("validation", "invalidQuestions", "disposed", "refused"))


async def test_the_answer_keeps_its_own_members_and_gains_a_path():
    usage = DecisionUsage(7, None, 0.5)
    members = {"model": "b", "id": "r", "upstream_provider": "h", "is_cached": True, "extensions": {"upstream.x": 1}}
    spare = ScriptedClient(answering(UNSURE, usage=usage, **members))
    rejected = ScriptedClient(foreign(model="a", usage=DecisionUsage(3)))
    sent = request(99, model="m", retry_attempt=2, images=[DecisionImage("image/png", b"x")], extensions={"k": 1})
    response = await FallbackDecisionClient(ScriptedClient(BUSY), rejected, spare, ScriptedClient()).evaluate(sent)
    assert spare.requests == [sent.replace(model=None, retry_attempt=0)]
    assert response.replace(path=None) == respond(sent, UNSURE, usage=DecisionUsage(10, None, 0.5), **members)
    assert response.path.routes[0] == QuestionRoute("urgent", "fallback-2", "fellBack", 0.5)
    assert response.path.calls == (
        DecisionCall("primary", "failed", error_kind="overloaded"),
        DecisionCall("fallback", "failed", model="a", usage=DecisionUsage(3), error_kind="invalidResponse"),
        DecisionCall("fallback-2", "answered", model="b", usage=usage, is_cached=True),
    )


async def test_a_foreign_response_from_the_first_client_falls_back():
    response = await FallbackDecisionClient(ScriptedClient(foreign()), ScriptedClient()).evaluate(request())
    assert calls(response)[0] == ("primary", "failed", "invalidResponse")


async def test_an_answer_with_a_path_keeps_its_routes():
    spare = EscalatingDecisionClient(ScriptedClient(UNSURE), ScriptedClient(SURE), primary_name="small")
    response = await FallbackDecisionClient(ScriptedClient(BUSY), spare).evaluate(request())
    assert routes(response) == [("target", "escalated"), ("small", "confident"), ("target", "escalated")]
    assert [name for name, *_ in calls(response)] == ["primary", "small", "target"]


async def test_the_error_is_that_of_the_last_client_called():
    last = DecisionError("network", "")
    stage = FallbackDecisionClient(ScriptedClient(BUSY), ScriptedClient(last), step("slow", 500))
    assert await stage.evaluate(request(within=100)) is last


async def test_should_fall_back_can_stop_the_chain_and_never_sees_disposed():
    seen, final, unused = [], DecisionError("http", ""), ScriptedClient()

    def only_busy(error):
        seen.append(error)
        return error is BUSY

    first = ScriptedClient(BUSY, DecisionError.disposed())
    stage = FallbackDecisionClient(first, ScriptedClient(final), unused, should_fall_back=only_busy)
    assert await stage.evaluate(request()) is final
    assert (await stage.evaluate(request())).kind == "disposed"
    assert (seen, unused.requests) == ([BUSY, final], [])


async def test_an_exception_from_a_step_propagates():
    with pytest.raises(KeyError):
        await FallbackDecisionClient(ScriptedClient(BUSY), ScriptedClient(KeyError())).evaluate(request())


@pytest.mark.parametrize("late", [0, 0.25])
async def test_a_call_is_cut_to_leave_time_for_the_quickest_later_step(late):
    stage = FallbackDecisionClient(
        ScriptedClient(after(99)), step("slow", 5), step("quick", 2, after(1)), budget=10, overtake=False
    )
    with virtual_clock() as clock:
        asyncio.get_running_loop().call_later(8, clock.advance, late)  # real timers are never on time
        response = await stage.evaluate(request())
        assert clock.elapsed == 9 + late
    assert calls(response) == [
        ("primary", "failed", "timeout"),
        ("slow", "notCalledNoTimeLeft", None),
        ("quick", "answered", None),
    ]
    assert stage.inner.requests[0].deadline == stage.steps[1].client.requests[0].deadline == clock.start + 10


async def test_when_no_later_step_can_fit_the_call_gets_the_whole_deadline():
    stage = FallbackDecisionClient(ScriptedClient(after(2.5)), step("slow", 5), budget=1)
    with virtual_clock():
        assert (await stage.evaluate(request(within=3))).path is None  # the deadline also wins over the budget


async def test_the_last_step_is_cut_at_the_deadline():
    stage = FallbackDecisionClient(ScriptedClient(BUSY), step("spare", 1, after(99)))
    with virtual_clock() as clock:
        assert ((await stage.evaluate(request(within=3))).kind, clock.elapsed) == ("timeout", 3)


def test_names_come_from_metadata_and_stay_distinct():
    def named(*metadata):
        return ScriptedClient(metadata=DecisionClientMetadata(*metadata))

    steps = [named("p", None, "m"), named("p", None, "m"), named("q"), step("q", 0), named("primary")]
    stage = FallbackDecisionClient(ScriptedClient(), *steps)
    assert [each.name for each in stage.steps] == ["p/m", "p/m-2", "q-2", "q", "primary-2"]
    assert EscalatingDecisionClient(stage, named("p", None, "m")).target_name == "p/m-3"


@pytest.mark.parametrize(
    ("steps", "options", "message"),
    [
        ([], {}, "at least one"),
        ([[ScriptedClient()]], {}, "fallback step must be a Minos DecisionClient"),
        ([step("a", 0), step("a", 0)], {}, "distinct"),
        ([step("primary", 0)], {}, "distinct"),
        ([step(" ", 0)], {}, "blank"),
        ([ScriptedClient()], {"budget": 0}, "budget"),
        ([ScriptedClient()], {"should_fall_back": None}, "should_fall_back"),
    ],
)
def test_bad_arguments_are_named(steps, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        FallbackDecisionClient(ScriptedClient(), *steps, **options)


@pytest.mark.parametrize("owns", [False, True])
async def test_steps_are_closed_only_when_handed_over(owns):
    stage = FallbackDecisionClient(ScriptedClient(BUSY), spare := ScriptedClient(after(2)), close_steps=owns)
    with virtual_clock():
        call = asyncio.create_task(stage.evaluate(request()))
        await asyncio.sleep(1)
        await stage.aclose()
        assert (await call).kind == "disposed"
    assert (stage.inner.closed, spare.closed) == (True, owns)


async def test_a_client_that_fails_to_close_leaves_no_other_open():
    class Stuck(ScriptedClient):
        async def _release(self):
            raise OSError

    steps = ScriptedClient(), Stuck(), ScriptedClient()
    with pytest.raises(OSError):
        await FallbackDecisionClient(Stuck(), *steps, close_steps=True).aclose()
    assert all(each.closed for each in steps)


async def test_a_failure_that_beats_a_late_timer_does_not_cost_a_step_its_time():
    with virtual_clock() as clock:
        first = ScriptedClient(lambda sent: clock.advance(8.25) or BUSY)  # the loop was busy when the cut was due
        response = await FallbackDecisionClient(first, step("spare", 2), budget=10).evaluate(request())
    assert calls(response) == [("primary", "failed", "overloaded"), ("spare", "answered", None)]
