import asyncio
import contextvars
import statistics
import time

import pytest

from benchmarks import throttling
from minos_bridge import connect
from minos_bridge.minos import DecisionError, DecisionResponse
from minos_bridge.stages import CachingDecisionClient, FallbackDecisionClient, RetryingDecisionClient, paid_calls
from minos_bridge.testing import ScriptedClient
from tests.support.clock import virtual_clock
from tests.support.routing import BUSY, SURE, after, calls, request, routes


class Provider(ScriptedClient):
    """Plays `step` until it is given another, and counts the calls that were cancelled."""

    def __init__(self, step):
        super().__init__(self.play)
        self.step, self.cancelled = step, 0

    async def play(self, sent):
        try:
            return await self.step(sent)
        except asyncio.CancelledError:
            self.cancelled += 1
            raise


def chain(primary, spare=None, **options):
    primary, spare = Provider(primary), Provider(spare or after(0.05))
    return FallbackDecisionClient(RetryingDecisionClient(primary), spare, **options), primary, spare


async def timed(client, **members):
    began = time.monotonic()
    return await client.evaluate(request(**members)), round(time.monotonic() - began, 6)


async def test_a_dead_primary_is_skipped_and_gets_its_traffic_back():
    client, primary, _ = chain(after(0.001, BUSY))

    async def caller():
        return [await timed(client) for _ in range(25)]

    with virtual_clock() as clock:
        results = [result for each in await asyncio.gather(*(caller() for _ in range(16))) for result in each]
        assert all(isinstance(response, DecisionResponse) for response, _ in results)
        assert len(primary.requests) <= 80
        assert statistics.median(seconds for _, seconds in results) == 0.05
        assert calls(results[-1][0]) == [("primary", "skipped", "overloaded"), ("fallback", "answered", None)]
        assert client.healthy == {"primary": False, "fallback": True}
        before = len(primary.requests)
        while clock.elapsed < 100:
            assert (await timed(client))[1] <= 0.051  # a probe is one attempt
        assert 15 <= len(primary.requests) - before <= 25
        primary.step = after(0.05)
        while (await client.evaluate(request())).path is not None:
            pass
        assert clock.elapsed < 106
        assert (await client.evaluate(request())).path is None


async def test_when_all_are_down_one_is_still_tried():
    first, second = ScriptedClient(BUSY), ScriptedClient(BUSY)
    client = FallbackDecisionClient(first, second)
    with virtual_clock():
        assert [await client.evaluate(request()) for _ in range(15)] == [BUSY] * 15
    assert (len(first.requests), len(second.requests)) == (15, 5)


async def test_a_client_that_is_down_is_tried_when_the_spare_cannot_take_the_request():
    client = FallbackDecisionClient(ScriptedClient(*[BUSY] * 5, SURE), ScriptedClient(DecisionError("unsupported", "")))
    with virtual_clock():
        *_, response = [await client.evaluate(request()) for _ in range(6)]
    assert routes(response)[0] == ("primary", "confident")


@pytest.mark.parametrize(
    ("error", "members"),
    [
        (DecisionError("unsupported", ""), {}),
        (DecisionError("validation", ""), {}),
        (DecisionError("network", "An idle connection was closed.", retry_after=0), {}),
        (DecisionError("http", "", status_code=413), {}),
        (DecisionError("http", "", status_code=404), {"model": "misspelt"}),
    ],
)
async def test_bad_requests_do_not_take_a_client_from_others(error, members):
    client = FallbackDecisionClient(ScriptedClient(error), ScriptedClient())
    for _ in range(9):
        await client.evaluate(request(**members))
    assert client.healthy["primary"]


async def test_nor_do_hurried_ones():
    client, _, _ = chain(after(1), after(1))
    with virtual_clock():
        await client.evaluate(request())
        assert {(await client.evaluate(request(within=0.1))).kind for _ in range(9)} == {"timeout"}
    assert client.healthy["primary"]


async def test_a_primary_that_hangs_from_the_start_is_overtaken_after_five_seconds():
    client, primary, _ = chain(after(999))
    with virtual_clock():
        response, seconds = await timed(client)
        assert (seconds, primary.cancelled) == (5.05, 0)
        assert calls(response) == [("primary", "overtaken", None), ("fallback", "answered", None)]
        assert [call.client_name for call in paid_calls(response)] == ["primary", "fallback"]
        assert [(await timed(client))[1] for _ in range(6)] == [5.05] * 4 + [0.05] * 2
        await client.aclose()
        await asyncio.sleep(0.001)
    assert primary.cancelled == 5


async def test_a_quick_primary_that_starts_to_hang_is_overtaken_sooner_and_cancelled():
    client, primary, _ = chain(after(0.05))
    with virtual_clock():
        await client.evaluate(request())
        primary.step = after(999)
        assert ((await timed(client))[1], primary.cancelled) == (1.05, 1)
        assert asyncio.current_task().cancelling() == 0


@pytest.mark.parametrize("quick_at_first", [False, True])
async def test_a_primary_that_is_always_slow_keeps_its_traffic(quick_at_first):
    client, primary, spare = chain(after(0.05))
    with virtual_clock() as clock:
        if quick_at_first:
            await client.evaluate(request())
        primary.step = after(8)
        while clock.elapsed < 30:
            await client.evaluate(request())
        asked = len(spare.requests)
        assert [(await timed(client))[1] for _ in range(5)] == [8] * 5
    assert len(spare.requests) == asked


async def test_an_overtaken_call_that_answers_first_wins_and_is_cached():
    client, _, spare = chain(after(6), after(3))
    with virtual_clock():
        response, seconds = await timed(cache := CachingDecisionClient(client))
        await asyncio.sleep(0.001)
        assert (seconds, spare.cancelled, routes(response)[0]) == (6, 1, ("primary", "confident"))
        assert calls(response) == [("primary", "answered", None), ("fallback", "overtaken", None)]
        assert (await cache.evaluate(request())).is_cached


@pytest.mark.parametrize("error", [BUSY, DecisionError("refused", "")])
async def test_a_spare_that_fails_does_not_end_the_overtaken_call(error):
    client, _, _ = chain(after(7), after(0.05, error))
    with virtual_clock():
        response, seconds = await timed(client)
    assert (seconds, calls(response)[1]) == (7, ("fallback", "failed", error.kind))


@pytest.mark.parametrize("kind", ["refused", "validation"])
async def test_a_final_error_of_an_overtaken_call_is_the_result(kind):
    client, _, spare = chain(after(6, DecisionError(kind, "")), after(3))
    with virtual_clock():
        error, seconds = await timed(client)
        await asyncio.sleep(0.001)
    assert (error.kind, seconds, spare.cancelled) == (kind, 6, 1)


async def test_an_overtaken_call_that_runs_on_is_not_retried():
    client, primary, _ = chain(after(7, BUSY))
    with virtual_clock():
        await client.evaluate(request())
        await asyncio.sleep(60)
    assert len(primary.requests) == 1


async def test_calls_that_overlap_are_each_overtaken_on_time_and_in_their_own_context():
    name, seen = contextvars.ContextVar("name"), []

    async def spare(sent):
        seen.append(name.get())
        return SURE

    async def call(start, within):
        name.set(start)
        await asyncio.sleep(start)
        return (await timed(client, within=within))[1]

    client, _, _ = chain(after(999), spare)
    with virtual_clock():
        async with client:
            assert await asyncio.gather(call(0, None), call(1, 4), call(2, None), call(6, 1)) == [5, 2, 5, 0.5]
    assert seen == [1, 0, 6, 2]


async def test_a_hung_spare_is_overtaken_in_its_turn():
    client = FallbackDecisionClient(ScriptedClient(after(999)), ScriptedClient(after(999)), ScriptedClient(SURE))
    with virtual_clock():
        async with client:
            response, seconds = await timed(client)
    assert (seconds, [status for _, status, _ in calls(response)]) == (10, ["overtaken", "overtaken", "answered"])


@pytest.mark.parametrize("options", [{"overtake": False}, {"should_fall_back": lambda error: error.kind != "timeout"}])
async def test_overtaking_can_be_ruled_out(options):
    client, _, spare = chain(after(50), **options)
    with virtual_clock():
        assert ((await timed(client))[1], spare.requests) == (50, [])


async def test_a_budget_leaves_time_for_the_spare():
    client, _, _ = chain(after(999), budget=3)
    with virtual_clock():
        async with client:
            response, seconds = await timed(client)
    assert (seconds, routes(response)[0]) == (1.55, ("fallback", "fellBack"))


async def test_a_cancelled_caller_cancels_both_calls():
    client, primary, spare = chain(after(999), after(999))
    with virtual_clock():
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(client.evaluate(request()), 7)
        await asyncio.sleep(0.001)
    assert (primary.cancelled, spare.cancelled) == (1, 1)


@pytest.mark.slow
def test_a_blocking_call_reaches_the_spare_over_real_sockets():
    with throttling.serving(ScriptedClient(after(999))) as hung, throttling.serving(ScriptedClient()) as healthy:
        first, second = (connect("systemone", base_url=url) for url in (hung, healthy))
        with FallbackDecisionClient(first, second, budget=3, close_steps=True) as client:
            assert calls(client.ask_sync("A ticket.", throttling.QUESTIONS))[0] == ("primary", "overtaken", None)
