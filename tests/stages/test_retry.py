import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import pytest

from minos_bridge import OverMinos, OverUpstream
from minos_bridge.minos import DecisionError, DecisionErrorKind, ModelInfo
from minos_bridge.stages import DecisionClientBuilder, DecisionRetryOptions, RetryingDecisionClient
from minos_bridge.testing import ScriptedClient
from tests.support.clock import virtual_clock
from tests.support.routing import BUSY, SURE, UNSURE, after, calls, request


async def waits(error, within=None, **options):
    times = []
    client = ScriptedClient(lambda request: times.append(time.monotonic()) or error)
    with virtual_clock() as clock:
        assert await RetryingDecisionClient(client, **options).evaluate(request(within)) is error
        assert clock.now == times[-1]  # no wait follows the last attempt
    return [round(later - earlier, 6) for earlier, later in pairwise(times)]


async def test_a_retry_is_the_same_request_with_its_number():
    client, sent = ScriptedClient(BUSY, BUSY, SURE), request(model="m", extensions={"a": 1})
    with virtual_clock():
        assert (await RetryingDecisionClient(client).evaluate(sent))["urgent"].value
    assert client.requests == [sent.replace(retry_attempt=n) for n in range(3)]


async def test_backoff_doubles_up_to_the_longest_wait():
    assert await waits(BUSY, jitter=False) == [0.5, 1]
    assert await waits(BUSY, jitter=False, max_retries=5, max_retry_delay=3) == [0.5, 1, 2, 3, 3]
    assert await waits(BUSY, max_retries=0) == []


async def test_jitter_adds_up_to_half_and_stays_under_the_cap():
    runs = [await waits(BUSY, max_retries=3, max_retry_delay=2) for _ in range(30)]
    assert all(0.5 <= first <= 0.75 and 1 <= second <= 1.5 and third == 2 for first, second, third in runs)
    assert len({run[0] for run in runs}) > 20


@pytest.mark.parametrize(
    ("asked", "expected"), [(0, [0, 0]), (1.1, [1.1, 1.1]), (0.0004, [0.001, 0.001]), (30, [30, 30]), (30.5, [])]
)
async def test_retry_after_replaces_the_backoff_or_ends_the_retries(asked, expected):
    assert await waits(BUSY.replace(retry_after=asked)) == expected


async def test_a_wait_that_would_reach_the_deadline_is_not_started():
    assert await waits(BUSY, within=1.5, jitter=False) == [0.5]
    assert await waits(BUSY.replace(retry_after=5), within=4) == []


@pytest.mark.parametrize("kind", DecisionErrorKind)
async def test_only_transient_kinds_are_retried(kind):
    transient = kind in ("rateLimited", "overloaded", "server", "network", "timeout")
    assert len(await waits(DecisionError(kind, ""))) == (2 if transient else 0)


async def test_should_retry_is_asked_only_when_it_can_matter():
    asked = []

    def always(error):
        asked.append(error.kind)
        return True

    await waits(DecisionError("refused", ""), should_retry=always)
    await waits(DecisionError.disposed(), should_retry=always)
    assert asked == ["refused", "refused"]


async def test_an_exception_is_not_retried():
    client = ScriptedClient(TimeoutError("its own"))
    with pytest.raises(TimeoutError, match="its own"):
        await RetryingDecisionClient(client).evaluate(request(within=60))
    assert len(client.requests) == 1


@pytest.mark.parametrize(
    "between",
    [
        lambda client: client,
        lambda client: OverUpstream(OverMinos(client)),
        lambda client: DecisionClientBuilder(client).use_logging().use_escalation(ScriptedClient()).build(),
    ],
)
async def test_attempts_never_multiply(between):
    client = ScriptedClient(BUSY)
    inner = RetryingDecisionClient(client, max_retries=4, initial_backoff=1, jitter=False)
    outer = RetryingDecisionClient(between(inner), max_retries=3)
    assert outer.get_service(DecisionRetryOptions) == DecisionRetryOptions(3, 1, jitter=False)
    with virtual_clock() as clock:
        assert await outer.evaluate(request()) == BUSY
        assert [sent.retry_attempt for sent in client.requests] == [0, 1, 2, 3]
        assert clock.elapsed == 7
        await asyncio.gather(outer.evaluate(request()), inner.evaluate(request()))
    assert len(client.requests) == 4 + 4 + 5  # asked directly, the inner stage still retries


async def test_an_outer_retry_repeats_a_fallback_chain_whose_steps_try_once():
    first, second = ScriptedClient(BUSY), ScriptedClient(BUSY)
    builder = DecisionClientBuilder(RetryingDecisionClient(first)).use_retries()
    with virtual_clock():
        await builder.use_fallback(RetryingDecisionClient(second)).build().evaluate(request())
    assert (len(first.requests), len(second.requests)) == (3, 3)


async def test_an_escalation_target_keeps_its_own_retries():
    first, target = ScriptedClient(BUSY, UNSURE), ScriptedClient(BUSY)
    pipeline = DecisionClientBuilder(first).use_retries().use_escalation(RetryingDecisionClient(target)).build()
    with virtual_clock():
        assert calls(await pipeline.evaluate(request()))[1] == ("target", "failed", "overloaded")
    assert (len(first.requests), len(target.requests)) == (2, 3)


async def test_a_task_that_outlives_the_outer_call_retries_again():
    side, tasks = ScriptedClient(BUSY), []

    def spawn(sent):
        tasks.append(asyncio.create_task(RetryingDecisionClient(side).evaluate(sent)))
        return SURE

    with virtual_clock():
        await RetryingDecisionClient(ScriptedClient(spawn)).evaluate(request())
        await tasks[0]
    assert len(side.requests) == 3


async def test_the_deadline_covers_every_attempt_and_wait():
    client = ScriptedClient(after(2, BUSY))
    with virtual_clock() as clock:
        result = await RetryingDecisionClient(client, jitter=False).evaluate(request(within=4))
        assert (result.kind, clock.elapsed, len(client.requests)) == ("timeout", 4, 2)


@pytest.mark.parametrize("outermost", [True, False])
async def test_closing_ends_a_wait_at_once(outermost):
    client = ScriptedClient(BUSY)
    stage = RetryingDecisionClient(client, initial_backoff=20)
    pipeline = stage if outermost else DecisionClientBuilder(stage).use_fallback(ScriptedClient()).build()
    with virtual_clock() as clock:
        call = asyncio.create_task(pipeline.evaluate(request()))
        await asyncio.sleep(1)
        await pipeline.aclose()
        assert ((await call).kind, clock.elapsed, len(client.requests)) == ("disposed", 1, 1)


async def test_an_inner_client_closed_during_a_wait_gives_disposed():
    client = ScriptedClient(BUSY)
    with virtual_clock():
        call = asyncio.create_task(RetryingDecisionClient(client).evaluate(request()))
        await asyncio.sleep(0.25)
        await client.aclose()
        assert (await call).kind == "disposed"


def test_closing_ends_the_waits_of_every_thread():
    failed = threading.Semaphore(0)
    client = ScriptedClient(lambda request: failed.release() or BUSY)
    stage = RetryingDecisionClient(client, initial_backoff=120, max_retry_delay=120)
    with ThreadPoolExecutor(4) as pool:
        results = [pool.submit(stage.evaluate_sync, request()) for _ in range(4)]
        for _ in results:
            failed.acquire()
        stage.close()
        assert [result.result(60).kind for result in results] == ["disposed"] * 4


async def test_cancelling_a_wait_passes_through():
    client = ScriptedClient(BUSY)
    with virtual_clock(), pytest.raises(TimeoutError):
        await asyncio.wait_for(RetryingDecisionClient(client).evaluate(request()), 0.25)
    assert len(client.requests) == 1


async def test_listing_models_is_retried_by_one_policy():
    class Listing(ScriptedClient):
        tries = 0

        async def list_models(self):
            self.tries += 1
            if self.tries < 5:
                raise BUSY.replace()
            return (ModelInfo("m"),)

    stage = RetryingDecisionClient(RetryingDecisionClient(client := Listing()))
    with virtual_clock():
        with pytest.raises(DecisionError, match="Busy"):
            await stage.list_models()
        assert client.tries == 3
        assert await stage.list_models() == (ModelInfo("m"),)


@pytest.mark.parametrize(
    "options",
    [
        {"max_retries": -1},
        {"max_retries": 11},
        {"max_retries": True},
        {"initial_backoff": 0},
        {"initial_backoff": float("nan")},
        {"max_retry_delay": 0.25},
        {"max_retry_delay": float("inf")},
        {"jitter": "no"},
        {"should_retry": True},
    ],
)
def test_a_bad_option_is_named(options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        RetryingDecisionClient(ScriptedClient(), **options)


async def test_attempts_count_on_from_the_one_that_arrived():
    with virtual_clock():
        await RetryingDecisionClient(client := ScriptedClient(BUSY)).evaluate(request(retry_attempt=2))
    assert [sent.retry_attempt for sent in client.requests] == [2, 3, 4]
