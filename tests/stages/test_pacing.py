import asyncio
import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from benchmarks.throttling import QUESTIONS, Bucket, Cap, Noise, ThrottlingClient, Window, keep_busy, serving
from minos_bridge import connect
from minos_bridge.minos import DecisionError, DecisionRequest, DecisionResponse
from minos_bridge.stages import DecisionClientBuilder, FallbackDecisionClient, RetryingDecisionClient
from minos_bridge.stages.pacing import Attempt, Pacer
from minos_bridge.testing import ScriptedClient
from tests.support.clock import virtual_clock
from tests.support.routing import BUSY, SURE, calls, request

LIMITS = {
    "bucket": lambda: Bucket(45, 20),
    "sliding window": lambda: Window(70, 2),
    "fixed window": lambda: Window(40, 1, sliding=False),
    "cap": lambda: Cap(4),
}
each_limit = pytest.mark.parametrize("limit", LIMITS.values(), ids=LIMITS)
with_and_without = pytest.mark.parametrize("retry_after", [False, True])


def ask(state="A ticket.", **members):
    return DecisionRequest(state, QUESTIONS, **members)


def slow_down(retry_after=None):
    return DecisionError("rateLimited", "Slow down.", status_code=429, retry_after=retry_after)


@each_limit
@with_and_without
async def test_no_call_is_lost_and_few_requests_are_refused(limit, retry_after):
    provider = ThrottlingClient(limit(), latency=0.08, spread=0.25, retry_after=retry_after)
    with virtual_clock() as clock:
        assert await keep_busy(RetryingDecisionClient(provider), 20) == []
    assert provider.rate_between(clock.start, clock.start + 20) >= 0.8 * provider.allowed_rate
    assert provider.refused <= 0.15 * len(provider.sent)


@pytest.mark.slow
@each_limit
async def test_it_follows_a_limit_that_falls_to_a_quarter_and_returns(limit):
    provider, loop = ThrottlingClient(limit(), retry_after=True), asyncio.get_running_loop()
    with virtual_clock() as clock:
        loop.call_later(5, provider.limit.scale, 0.25)
        loop.call_later(15, provider.limit.scale, 4)
        assert await keep_busy(RetryingDecisionClient(provider), 45) == []
    assert provider.rate_between(clock.start + 39, clock.start + 45) >= 0.8 * provider.allowed_rate


@with_and_without
@pytest.mark.parametrize("sliding", [False, True])
async def test_a_window_of_a_minute_is_waited_out(sliding, retry_after):
    provider = ThrottlingClient(Window(100, 60, sliding), retry_after=retry_after)
    with virtual_clock():
        assert await keep_busy(RetryingDecisionClient(provider), 200) == []
    assert len(provider.accepted) >= 350


@pytest.mark.slow
@pytest.mark.parametrize("share", [0.05, 0.3])
async def test_refusals_at_random_do_not_throttle_a_client_for_good(share):
    provider = ThrottlingClient(Noise(share), latency=0.5)
    with virtual_clock() as clock:
        assert await keep_busy(RetryingDecisionClient(provider), 50) == []
    unpaced = 64 / (0.5 + 0.625 * share / (1 - share))
    assert provider.rate_between(clock.start + 35, clock.start + 50) >= 0.8 * unpaced


async def test_a_slow_provider_that_refuses_before_its_first_answer_loses_no_call():
    client = RetryingDecisionClient(ThrottlingClient(Cap(4), latency=8))
    with virtual_clock():
        results = await asyncio.gather(*(client.evaluate(ask()) for _ in range(16)))
    assert all(isinstance(result, DecisionResponse) for result in results)


class Hinting(ThrottlingClient):
    """Refuses after `delay` seconds, with this `Retry-After`."""

    def __init__(self, limit, hint=None, delay=0.0, **options):
        super().__init__(limit, **options)
        self.hint, self.delay = hint, delay

    async def evaluate(self, request):
        if isinstance(result := await super().evaluate(request), DecisionError):
            await asyncio.sleep(self.delay)
            return slow_down(self.hint)
        return result


@pytest.mark.parametrize(("hint", "delay"), [(0, 0), (0.02, 0), (None, 0.12), (0.02, 0.12)])
async def test_short_hints_and_slow_refusals_before_the_first_answer_teach_no_false_limit(hint, delay):
    provider = Hinting(Bucket(37, 3), hint, delay, latency=0.12, spread=0.4, travel=0.008)
    with virtual_clock() as clock:
        assert await keep_busy(RetryingDecisionClient(provider), 20) == []
    assert provider.rate_between(clock.start, clock.start + 20) >= 0.8 * provider.allowed_rate
    assert provider.refused <= (0.2 if delay else 0.15) * len(provider.sent)  # more are sent while a refusal travels


async def test_a_retry_after_that_never_changes_holds_up_only_the_refused_call():
    provider = Hinting(Window(90, 3), 2)
    with virtual_clock() as clock:
        assert await keep_busy(RetryingDecisionClient(provider), 30, in_flight=32) == []
    assert provider.rate_between(clock.start, clock.start + 30) >= 0.8 * provider.allowed_rate


@pytest.mark.parametrize("limit", [lambda: Cap(6), lambda: Bucket(4, 8)], ids=["cap", "bucket"])
async def test_refusals_that_take_as_long_as_slow_answers_lose_no_call(limit):
    provider = Hinting(limit(), delay=5, latency=5, spread=0.4)
    with virtual_clock():
        assert await keep_busy(RetryingDecisionClient(provider), 200, in_flight=32) == []
    assert provider.refused <= 0.4 * len(provider.sent)


@pytest.mark.parametrize("hint", [None, 0, 0.05])
@pytest.mark.parametrize(("count", "idle"), [(12, 10), (60, 60), (12, 300), (60, 300)])
async def test_idle_time_between_bursts_is_not_taken_for_a_low_limit(count, idle, hint):
    client = RetryingDecisionClient(Hinting(Bucket(20, 5), hint, latency=0.12, spread=0.4))
    with virtual_clock() as clock:
        for _ in range(5):
            began = clock.now
            results = await asyncio.gather(*(client.evaluate(ask()) for _ in range(count)))
            assert all(isinstance(result, DecisionResponse) for result in results)
            assert clock.now - began < 2 * count / 20 + 0.5
            await asyncio.sleep(idle)


async def test_a_call_that_was_refused_without_having_queued_goes_before_those_who_came_later():
    provider = Hinting(Cap(1), 0.5, latency=0.2)
    client = RetryingDecisionClient(provider)
    with virtual_clock():
        await client.evaluate(ask())
        early = asyncio.gather(client.evaluate(ask("early")), client.evaluate(ask("early")))
        await asyncio.sleep(0.1)
        await asyncio.gather(early, *(client.evaluate(ask("late")) for _ in range(9)))
    assert "early" not in [sent.state for _, sent in provider.sent[5:]]


async def test_waiting_calls_go_in_order():
    provider = ThrottlingClient(Bucket(2, 1))
    client = RetryingDecisionClient(provider)
    with virtual_clock():
        await keep_busy(client, 10, in_flight=4)
        finished = []

        async def call(n):
            await client.evaluate(ask(str(n)))
            finished.append(n)

        await asyncio.gather(*map(call, range(40)))
    assert finished == sorted(finished)


@with_and_without
@pytest.mark.parametrize("count", [1, 200])
async def test_a_provider_that_never_answers_fails_after_the_usual_retries(count, retry_after):
    provider = ThrottlingClient(Noise(1), retry_after=retry_after)
    client = RetryingDecisionClient(provider, jitter=False)
    with virtual_clock() as clock:
        results = await asyncio.gather(*(client.evaluate(ask()) for _ in range(count)))
        assert clock.elapsed < (2.1 if retry_after else 1.6)
    assert ({result.status_code for result in results}, len(provider.sent)) == ({429}, 3 * count)


def test_a_late_call_may_be_refused_first_by_a_provider_that_has_answered_nothing():
    pacer, attempts = Pacer(), [Attempt() for _ in range(21)]
    for attempt in attempts:
        assert pacer.admit(attempt, time.monotonic()) == 0
        pacer.in_flight += 1
        if attempt in (attempts[0], attempts[-1]):
            assert pacer.refused(attempt, None)


@pytest.mark.parametrize(
    ("retry_after", "options", "waits"), [(55, {}, True), (91, {}, False), (10, {"max_retry_delay": 5}, False)]
)
async def test_a_retry_after_beyond_the_longest_wait_ends_the_call_at_once(retry_after, options, waits):
    client = RetryingDecisionClient(ScriptedClient(SURE, slow_down(retry_after), SURE), **options)
    with virtual_clock() as clock:
        await client.evaluate(request())
        assert isinstance(await client.evaluate(request()), DecisionResponse) == waits
        assert isinstance(await client.evaluate(request()), DecisionResponse)
        assert retry_after <= clock.elapsed < retry_after + 6 if waits else clock.elapsed == 0


@pytest.mark.parametrize(("within", "longest"), [(None, 90), (7, 7)])
async def test_a_call_that_gets_no_turn_is_rate_limited_and_unsent(within, longest):
    provider = ThrottlingClient(Bucket(1, 1))
    client = DecisionClientBuilder(RetryingDecisionClient(provider)).use_retries().build()
    with virtual_clock() as clock:
        await keep_busy(client, 20, in_flight=2)
        began, deadline = clock.now, within and clock.now + within
        results = await asyncio.gather(*(client.evaluate(ask(str(n), deadline=deadline)) for n in range(200)))
        assert longest - 1 < clock.now - began <= longest + 0.1
    assert (results[-1].kind, results[-1].status_code) == ("rateLimited", None)
    assert "199" not in {sent.state for _, sent in provider.sent}


@pytest.mark.parametrize("outer", [False, True])
async def test_no_retries_means_one_request_at_once(outer):
    provider = ThrottlingClient(Bucket(5, 5))
    client = RetryingDecisionClient(RetryingDecisionClient(provider) if outer else provider, max_retries=0)
    with virtual_clock() as clock:
        for _ in range(3):
            await asyncio.gather(*(client.evaluate(ask()) for _ in range(20)))
        assert (len(provider.sent), clock.elapsed < 0.2) == (60, True)


async def test_an_outer_retry_stage_leaves_the_pacing_to_the_providers_own():
    provider = ThrottlingClient(Bucket(40, 10))
    with virtual_clock():
        assert (
            await keep_busy(RetryingDecisionClient(RetryingDecisionClient(provider, max_retries=0), max_retries=2), 10)
            == []
        )
    assert provider.refused < 0.25 * len(provider.sent)


async def test_should_retry_can_rule_out_waiting():
    client = RetryingDecisionClient(ScriptedClient(SURE, slow_down()), should_retry=lambda error: False)
    await client.evaluate(request())
    assert (await client.evaluate(request())).status_code == 429


async def test_nobody_queues_while_a_healthy_step_could_answer():
    provider, spare = ThrottlingClient(Bucket(20, 5)), ThrottlingClient(Noise(0))
    client = FallbackDecisionClient(RetryingDecisionClient(provider), spare)
    with virtual_clock() as clock:
        await keep_busy(client, 10, in_flight=8)
        began = clock.now
        responses = await asyncio.gather(*(client.evaluate(ask()) for _ in range(30)))
        assert clock.now - began < 0.12
    assert calls(responses[-1]) == [("primary", "skipped", "rateLimited"), ("fallback", "answered", None)]
    assert len(provider.accepted) > 100
    assert provider.refused < 0.25 * len(provider.sent)


async def test_a_primary_that_refuses_every_call_is_skipped_and_a_throttled_one_is_not(caplog):
    exhausted, throttled = ThrottlingClient(Noise(1)), ThrottlingClient(Bucket(20, 5))
    for provider, is_healthy in ((throttled, True), (exhausted, False)):
        client = FallbackDecisionClient(RetryingDecisionClient(provider), ThrottlingClient(Noise(0)))
        with virtual_clock():
            assert await keep_busy(client, 2, in_flight=16) == []
        assert ("ClientDown" not in caplog.text, client.healthy["primary"]) == (is_healthy, is_healthy)
    assert len(exhausted.sent) <= 80
    # Only a request that was sent has failed, and is worth a warning.
    assert caplog.text.count("FallbackStepFailed") == throttled.refused + exhausted.refused


@pytest.mark.parametrize("options", [{}, {"should_fall_back": lambda error: error.kind != "rateLimited"}])
async def test_calls_wait_for_a_throttled_client_when_the_steps_cannot_answer(options):
    client = FallbackDecisionClient(
        RetryingDecisionClient(ThrottlingClient(Bucket(20, 5))), ScriptedClient(BUSY), **options
    )
    with virtual_clock():
        assert await keep_busy(client, 5, in_flight=16) == []


async def test_closing_ends_the_waits():
    client = RetryingDecisionClient(ThrottlingClient(Bucket(1, 1)))
    with virtual_clock():
        waiting = asyncio.gather(*(client.evaluate(ask()) for _ in range(50)))
        await asyncio.sleep(5)
        await client.aclose()
        assert sum(getattr(result, "kind", None) == "disposed" for result in await waiting) >= 40


@pytest.mark.parametrize("seed", range(25))
async def test_every_call_ends_and_none_is_sent_late_or_keeps_a_place(seed):
    dice = random.Random(seed)
    limit = dice.choice(
        [Bucket(dice.uniform(1, 30), dice.randint(1, 9)), Window(20, dice.uniform(1, 60)), Cap(2), Noise(0.5)]
    )
    provider = ThrottlingClient(limit, latency=dice.uniform(0.01, 3), spread=0.9, retry_after=dice.random() < 0.5)
    builder = DecisionClientBuilder(paced := RetryingDecisionClient(provider))
    stages = [
        lambda: builder.use_fallback(ScriptedClient(dice.choice([BUSY, {}]))),
        lambda: builder.use_spend_limit(max_calls=70),
        builder.use_hedging,
        lambda: builder.use_rate_limiting(per_second=15, concurrency=9),
    ]
    for add in stages:
        if dice.random() < 0.5:
            add()
    client, loop = builder.build(), asyncio.get_running_loop()

    async def call():
        await asyncio.sleep(dice.uniform(0, 10))
        deadline = dice.choice([None, time.monotonic() + dice.uniform(0, 8)])
        if dice.random() < 0.3:
            loop.call_later(dice.uniform(0, 5), asyncio.current_task().cancel)
        assert isinstance(await client.evaluate(ask(deadline=deadline)), DecisionResponse | DecisionError)
        assert deadline is None or time.monotonic() <= deadline + 0.02

    with virtual_clock():
        tasks = [asyncio.create_task(call()) for _ in range(80)]
        assert not (await asyncio.wait(tasks, timeout=400))[1]
        assert not [task.exception() for task in tasks if not task.cancelled() and task.exception()]
        await asyncio.sleep(200)  # for overtaken calls that run on
        assert asyncio.all_tasks() == {asyncio.current_task()}
    assert all(sent.deadline is None or moment < sent.deadline for moment, sent in provider.sent)
    assert (paced.pacer.in_flight, paced.pacer.waiting, provider.in_flight) == (0, 0, 0)


@pytest.mark.slow
def test_threads_and_loops_share_what_is_learned_over_real_sockets():
    provider = ThrottlingClient(Bucket(60, 10), latency=0.01, retry_after=True)
    with serving(provider) as url, connect("systemone", base_url=url) as client, ThreadPoolExecutor(9) as threads:
        in_a_loop = threads.submit(asyncio.run, keep_busy(client, 4, in_flight=8))
        assert all(threads.map(lambda n: client.ask_sync(str(n), QUESTIONS)["urgent"].value, range(120)))
        assert in_a_loop.result() == []
    assert 0 < provider.refused < 0.25 * len(provider.sent)
