import asyncio
import contextlib

import pytest

from minos_bridge import OverMinos, OverUpstream
from minos_bridge.minos.calls import CLOCK_TICK
from minos_bridge.stages import DecisionClientBuilder
from minos_bridge.testing import ScriptedClient
from tests.support.clock import virtual_clock
from tests.support.routing import BUSY, SURE, UNSURE, after, calls, request

STAGES = {
    "retry": lambda client: DecisionClientBuilder(client).use_retries().build(),
    "fallback": lambda client: DecisionClientBuilder(client).use_fallback(ScriptedClient(after(99))).build(),
    "escalation": lambda client: DecisionClientBuilder(client).use_escalation(ScriptedClient()).build(),
    "adapters": lambda client: STAGES["retry"](OverUpstream(OverMinos(client))),
    "all": lambda client: STAGES["escalation"](STAGES["fallback"](STAGES["retry"](client))),
}
each_stage = pytest.mark.parametrize("around", STAGES.values(), ids=STAGES)


def surviving(step):
    async def survive(request):
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.sleep(99)
        return step

    return survive


@each_stage
async def test_a_client_that_ignores_the_deadline_is_cut(around):
    with virtual_clock() as clock:
        assert (await around(ScriptedClient(after(99))).evaluate(request(within=2))).kind == "timeout"
        assert clock.elapsed == 2
        assert asyncio.current_task().cancelling() == 0
        await asyncio.sleep(200)  # a timer left behind would cancel this


@each_stage
async def test_an_answer_in_time_leaves_no_timer(around):
    with virtual_clock():
        for within in (2, float("inf")):
            assert (await around(ScriptedClient(after(1))).evaluate(request(within)))["urgent"].value
        await asyncio.sleep(1e7)


@each_stage
async def test_nothing_is_sent_after_the_deadline(around):
    client = ScriptedClient()
    assert (await around(client).evaluate(request(within=-1))).kind == "timeout"
    assert client.requests == []


@each_stage
async def test_after_the_cut_an_answer_stands_and_any_failure_is_a_timeout(around):
    with virtual_clock():
        assert (await around(ScriptedClient(surviving(SURE))).evaluate(request(within=2)))["urgent"].value
        assert (await around(ScriptedClient(surviving(BUSY))).evaluate(request(within=2))).kind == "timeout"
    assert asyncio.current_task().cancelling() == 0


@each_stage
@pytest.mark.parametrize("when", [1, 2])
async def test_the_callers_cancellation_passes_through_even_at_the_deadline(around, when):
    with virtual_clock():
        call = asyncio.create_task(around(ScriptedClient(after(99))).evaluate(request(within=2)))
        asyncio.get_running_loop().call_later(when, call.cancel)
        with pytest.raises(asyncio.CancelledError):
            await call


@each_stage
@pytest.mark.parametrize("late", [0, 1])
async def test_an_outer_stage_does_not_cost_an_escalation_its_first_answers(around, late):
    escalation = DecisionClientBuilder(ScriptedClient(UNSURE)).use_escalation(
        ScriptedClient(after(99)), target_name="big"
    )
    with virtual_clock() as clock:
        asyncio.get_running_loop().call_later(1.5, clock.advance, late)  # a busy loop finds every timer due at once
        response = await around(escalation.build()).evaluate(request(within=2))
    assert calls(response)[:2] == [("primary", "answered", None), ("big", "failed", "timeout")]


async def test_an_outer_stage_still_cuts_what_stalls_after_an_inner_cut():
    async def stalling(request, inner):
        await inner.evaluate(request)
        await asyncio.sleep(99)

    pipeline = DecisionClientBuilder(ScriptedClient(after(99))).use_retries().use(stalling).use_retries().build()
    with virtual_clock() as clock:
        assert (await pipeline.evaluate(request(within=2))).kind == "timeout"
        assert 2 <= clock.elapsed < 2.01 + 2 * CLOCK_TICK
