import asyncio
import random
import time

import pytest

from minos_bridge.minos import DecisionUsage
from minos_bridge.stages import DecisionClientBuilder, HedgingDecisionClient, SpendLimitingDecisionClient, paid_calls
from minos_bridge.testing import ScriptedClient, respond
from tests.support.clock import virtual_clock
from tests.support.routing import BUSY, SURE, after, calls, request, routes


async def durations(client, count, in_flight):
    async def caller():
        found = []
        for _ in range(count // in_flight):
            began = time.monotonic()
            await client.evaluate(request())
            found.append(time.monotonic() - began)
        return found

    return sorted(seconds for each in await asyncio.gather(*(caller() for _ in range(in_flight))) for seconds in each)


def lagging(share, seed=0):
    dice = random.Random(seed)
    return ScriptedClient(lambda sent: after(1.5 if dice.random() < share else dice.uniform(0.045, 0.055))(sent))


@pytest.mark.parametrize("in_flight", [1, 64])
async def test_the_tail_is_cut_for_few_more_calls(in_flight):
    with virtual_clock():
        seconds = await durations(HedgingDecisionClient(provider := lagging(0.04)), 640, in_flight)
    assert seconds[int(0.99 * 640)] < 1.5 / 5
    assert len(provider.requests) <= 1.06 * 640


async def test_the_extra_calls_are_bounded_when_every_call_is_slow():
    provider = ScriptedClient(after(1))
    with virtual_clock():
        await durations(HedgingDecisionClient(provider, delay=0.1), 200, 10)
    assert 210 < len(provider.requests) <= 220


async def test_a_call_that_is_on_time_is_untouched():
    response = respond(request())
    assert await HedgingDecisionClient(ScriptedClient(response)).evaluate(request()) is response


@pytest.mark.parametrize(
    ("first", "second", "statuses", "route", "seconds"),
    [
        (after(9), after(1), ["overtaken", "answered"], ("hedge", "hedged"), 2),
        (after(2), after(9), ["answered", "overtaken"], ("primary", "confident"), 2),
        (after(2, BUSY), after(3), ["failed", "answered"], ("hedge", "hedged"), 4),
        (after(5), after(1, BUSY), ["answered", "failed"], ("primary", "confident"), 5),
    ],
)
async def test_the_first_answer_wins_and_the_path_says_so(first, second, statuses, route, seconds):
    client = HedgingDecisionClient(ScriptedClient(first), target := ScriptedClient(second), delay=1, max_extra=1)
    with virtual_clock() as clock:
        response = await client.evaluate(request(model="own"))
        assert clock.elapsed == seconds
        await asyncio.sleep(0.001)
        assert asyncio.all_tasks() == {asyncio.current_task()}
    assert ([status for _, status, _ in calls(response)], routes(response)[0]) == (statuses, route)
    assert target.requests[0].model is None


async def test_two_failures_give_the_inner_clients():
    client = HedgingDecisionClient(
        ScriptedClient(after(2, BUSY)), ScriptedClient(BUSY.replace(message="")), delay=1, max_extra=1
    )
    with virtual_clock():
        assert await client.evaluate(request()) is BUSY


async def test_the_loser_counts_as_paid_and_only_the_inner_clients_answer_is_cached():
    answer = respond(request(), SURE, usage=DecisionUsage(cost=1.0))
    for target, kept in (None, True), (ScriptedClient(answer), False):
        builder = (
            DecisionClientBuilder(ScriptedClient(after(9, answer), answer)).use_caching().use_spend_limit(max_cost=9)
        )
        client = builder.use_hedging(target, delay=1, max_extra=1).build()
        with virtual_clock():
            assert len(paid_calls(await client.evaluate(request()))) == 2
            assert client.get_service(SpendLimitingDecisionClient).spent == (2, 0, 2)
            assert (await client.evaluate(request())).is_cached == kept
