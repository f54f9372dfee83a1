"""The stated limits: rate and spend, in one process and through a real Redis."""

import asyncio
import bisect
import gc
import json
import subprocess
import sys
import time
import weakref
from contextlib import AsyncExitStack

import pytest

from benchmarks import throttling
from minos_bridge import OverMinos, OverUpstream
from minos_bridge.config import Config
from minos_bridge.minos import DecisionError, DecisionResponse, DecisionUsage
from minos_bridge.stages import (
    DecisionClientBuilder,
    HedgingDecisionClient,
    Prices,
    RateLimitingDecisionClient,
    RetryingDecisionClient,
    SpendLimitingDecisionClient,
    is_over_spend_limit,
    redis,
)
from minos_bridge.testing import ScriptedClient, respond
from minos_bridge.wires.answers import state_cut
from tests.support.clock import virtual_clock
from tests.support.routing import BUSY, SURE, UNSURE, after, request
from tests.support.valkey import free_port, running_valkey


class Provider(ScriptedClient):
    def __init__(self, *, latency=0.05, model="jev-1.13.0", **usage):
        super().__init__(self.answer)
        self.latency, self.members = latency, {"model": model, "usage": DecisionUsage(**usage)}
        self.times, self.running, self.most = [], 0, 0

    async def answer(self, sent):
        self.times.append(time.monotonic())
        self.running += 1
        self.most = max(self.most, self.running)
        await asyncio.sleep(self.latency)
        self.running -= 1
        return respond(sent, SURE, **self.members)


def most_in_a_window(times, seconds):
    times = sorted(times)
    return max(bisect.bisect_right(times, start + seconds) - position for position, start in enumerate(times))


async def burst(client, count, **members):
    return await asyncio.gather(*(client.evaluate(request(**members)) for _ in range(count)))


def answered(results):
    return sum(isinstance(result, DecisionResponse) for result in results)


@pytest.mark.parametrize(("options", "window", "limit"), [({"per_second": 7}, 1, 7), ({"per_minute": 120}, 60, 120)])
async def test_no_window_sees_more_than_the_rate(options, window, limit):
    with virtual_clock() as clock:
        assert answered(await burst(RateLimitingDecisionClient(provider := Provider(), **options), 150)) == 150
        assert clock.elapsed < 1.06 * 150 * window / limit
    assert 0.9 * limit <= most_in_a_window(provider.times, window) <= limit


@pytest.mark.parametrize(("options", "at_once"), [({}, 29), ({"per_second": 12}, 3)])
async def test_a_burst_goes_at_once_and_still_no_window_sees_more_than_the_rate(options, at_once):
    client = RateLimitingDecisionClient(provider := Provider(), per_minute=600, allow_bursts=True, **options)
    with virtual_clock():
        assert answered(await burst(client, 700)) == 700
    assert most_in_a_window(provider.times, 0.001) == at_once
    assert 570 <= most_in_a_window(provider.times, 59.999) <= 600
    assert most_in_a_window(provider.times, 0.999) <= options.get("per_second", 600)


async def test_retries_count_against_the_rate():
    times = []
    inner = RetryingDecisionClient(ScriptedClient(lambda sent: times.append(time.monotonic()) or BUSY))
    with virtual_clock():
        await burst(RateLimitingDecisionClient(inner, per_second=5, concurrency=3), 20)
    assert (len(times), most_in_a_window(times, 1)) == (60, 5)


@pytest.mark.parametrize("tokens", [30, 1000, 4000])
async def test_no_minute_sees_more_than_the_tokens(tokens):
    provider = Provider(input_tokens=tokens - 1, output_tokens=1)
    client = RateLimitingDecisionClient(provider, tokens_per_minute=10_000, max_wait=9999)
    with virtual_clock():
        assert answered(await burst(client, 400 if tokens == 30 else 30)) == len(provider.times)
    assert 0.75 * 10_000 <= tokens * most_in_a_window(provider.times, 60) <= 10_000


async def test_calls_in_flight_are_bounded():
    with virtual_clock() as clock:
        await burst(RateLimitingDecisionClient(provider := Provider(latency=1), concurrency=4), 20)
        assert (provider.most, clock.elapsed) == (4, 5)


@pytest.mark.parametrize(("options", "members"), [({"max_wait": 3}, {}), ({}, {"within": 3})])
async def test_a_call_with_no_turn_in_time_is_refused_at_once_and_not_retried(options, members):
    builder = DecisionClientBuilder(provider := Provider()).use_retries().use_rate_limiting(per_second=1, **options)
    with virtual_clock():
        *_, refusal = await burst(builder.build(), 10, **members)
    assert (len(provider.times), refusal.kind, refusal.status_code) == (3, "rateLimited", None)
    assert 3 < refusal.retry_after < 4


async def test_a_cancelled_waiter_frees_its_place():
    client = RateLimitingDecisionClient(provider := Provider(), per_second=1)
    with virtual_clock() as clock:
        tasks = [asyncio.create_task(client.evaluate(request())) for _ in range(5)]
        await asyncio.sleep(0.5)
        for task in tasks[1:4]:
            task.cancel()
        await tasks[4]
    assert [round(moment - clock.start, 2) for moment in provider.times] == [0, 1.05]


@pytest.mark.parametrize(
    ("options", "usage", "sent"),
    [
        ({"max_cost": 1}, {"cost": 0.1}, 10),
        ({"max_cost": 1.05}, {"cost": 0.1}, 10),
        ({"max_cost": 0.01}, {"cost": 0.1}, 1),
        ({"max_cost": 0}, {"cost": 0.1}, 0),
        ({"max_cost": 1, "prices": {"jev": (50_000, 0)}}, {"input_tokens": 4}, 5),
        ({"max_tokens": 700}, {"input_tokens": 90, "output_tokens": 10}, 7),
        ({"max_calls": 3, "max_cost": 9}, {"cost": 0.1}, 3),
        ({"max_calls": 3}, {}, 3),
    ],
)
async def test_calls_in_flight_count_against_a_spend_limit(options, usage, sent):
    with virtual_clock():
        results = await burst(SpendLimitingDecisionClient(provider := Provider(**usage), **options), 64)
    assert (answered(results), len(provider.times)) == (sent, sent)
    assert (results[-1].kind, results[-1].status_code, is_over_spend_limit(results[-1])) == ("http", None, True)


async def test_a_refusal_is_not_retried_and_falls_back_and_crosses_the_bridge():
    limited = SpendLimitingDecisionClient(Provider(), max_calls=0)
    with virtual_clock() as clock:
        assert is_over_spend_limit(await RetryingDecisionClient(OverUpstream(OverMinos(limited))).evaluate(request()))
        response = await DecisionClientBuilder(limited).use_fallback(ScriptedClient()).build().evaluate(request())
        assert (response.path.calls[0].status, clock.elapsed) == ("skipped", 0)
    assert not is_over_spend_limit(BUSY)


async def test_each_period_starts_afresh():
    client = SpendLimitingDecisionClient(Provider(cost=1), max_cost=2, per=60)
    with virtual_clock():
        for _ in range(3):
            results = await burst(client, 5)
            assert (answered(results), client.spent.cost) == (2, 2)
            await asyncio.sleep(results[-1].retry_after)


async def test_cache_hits_and_plain_failures_are_free_and_a_timeout_is_not():
    answer = respond(request(), SURE, usage=DecisionUsage(cost=1))
    script = answer, answer.replace(is_cached=True), BUSY, DecisionError("timeout", ""), after(9)
    client, spent = SpendLimitingDecisionClient(ScriptedClient(*script), max_cost=9), []
    with virtual_clock():
        for _ in script:
            await client.evaluate(request(within=1))
            spent.append(client.spent.cost)
    assert spent == [1, 1, 1, 2, 3]


@pytest.mark.parametrize(
    ("options", "usage", "message"),
    [
        ({"max_cost": 9}, {"input_tokens": 5}, "'jev-1.13.0' reports no cost, and prices"),
        ({"max_cost": 9, "prices": {"je": (1, 1)}}, {"input_tokens": 5, "output_tokens": 5}, "no price"),
        ({"max_cost": 9}, {"cost": float("nan")}, "no cost"),
        ({"max_cost": 9}, {"cost": -1}, "no cost"),
        ({"max_tokens": 9}, {"cost": 1}, "no tokens"),
    ],
)
async def test_a_limit_that_cannot_be_measured_is_an_error(options, usage, message):
    with virtual_clock():
        results = await burst(SpendLimitingDecisionClient(provider := Provider(**usage), **options), 64)
    assert (len(provider.times), is_over_spend_limit(results[1])) == (1, True)
    assert message in results[1].message


@pytest.mark.parametrize(
    ("failure", "limit", "sent", "spent", "is_answered"),
    [("timeout", 9, 4, 4, True), ("timeout", 3, 3, 3, False), ("server", 2, 4, 2, True)],
)
async def test_each_retried_attempt_that_may_have_been_paid_for_counts(failure, limit, sent, spent, is_answered):
    answer, error = respond(request(), SURE, usage=DecisionUsage(cost=1)), DecisionError(failure, "")
    provider = ScriptedClient(answer, error, error, answer)
    client = DecisionClientBuilder(provider).use_spend_limit(max_cost=limit).use_retries().build()
    with virtual_clock():
        results = await burst(client, 1) + await burst(client, 1)
    assert (len(provider.requests), client.spent.cost, results[1] != error) == (sent, spent, is_answered)


async def test_an_answer_about_a_cut_state_was_paid_for():
    provider = ScriptedClient(respond(request(), SURE, usage=DecisionUsage(cost=1)), state_cut("Shorten it."))
    client = SpendLimitingDecisionClient(provider, max_cost=3)
    results = [await client.evaluate(request()) for _ in range(4)]
    assert (len(provider.requests), client.spent.cost, is_over_spend_limit(results[3])) == (3, 3, True)


async def test_a_retry_that_a_stage_inside_forbids_is_not_counted():
    provider = ScriptedClient(after(6, DecisionError("timeout", "")))
    builder = DecisionClientBuilder(provider).use_spend_limit(max_calls=9).use_fallback(ScriptedClient()).use_retries()
    client = builder.build()
    with virtual_clock():
        await client.evaluate(request())
        await asyncio.sleep(10)
    assert (len(provider.requests), client.spent.calls) == (1, 2)


@pytest.mark.parametrize(("limit", "sent"), [(20, 20), (25, 25), (99, 40)])
async def test_hedges_in_flight_count_against_a_spend_limit(limit, sent):
    builder = DecisionClientBuilder(provider := Provider(latency=1)).use_spend_limit(max_calls=limit)
    client = builder.use_hedging(delay=0.1, max_extra=1).build()
    with virtual_clock():
        assert answered(await burst(client, 20)) == 20
    assert (len(provider.times), client.spent.calls) == (sent, sent)


@pytest.mark.parametrize(("limit", "escalated"), [(64, 0), (100, 36), (128, 64), (200, 64)])
async def test_escalations_in_flight_count_against_a_limit_on_calls(limit, escalated):
    builder = DecisionClientBuilder(cheap := ScriptedClient(after(1, UNSURE))).use_spend_limit(max_calls=limit)
    client = builder.use_escalation(strong := ScriptedClient(after(1, {}))).build()
    with virtual_clock():
        results = await burst(client, 64)
    assert (len(cheap.requests), len(strong.requests), client.spent.calls) == (64, escalated, 64 + escalated)
    assert sum(result.path.calls[1].status == "skipped" for result in results) == 64 - escalated


async def test_hedges_count_against_a_rate_limit_further_out():
    builder = DecisionClientBuilder(provider := Provider(latency=1)).use_rate_limiting(per_second=10)
    with virtual_clock():
        await burst(builder.use_hedging(delay=0.1, max_extra=1).build(), 50)
    assert (len(provider.times), most_in_a_window(provider.times, 1)) == (100, 10)


async def test_bad_requests_before_the_first_answer_do_not_let_a_burst_overspend():
    bad, answer = DecisionError("validation", ""), after(1, respond(request(), SURE, usage=DecisionUsage(cost=1)))
    client = SpendLimitingDecisionClient(ScriptedClient(*[bad] * 6, answer), max_cost=10)
    with virtual_clock():
        assert (answered(await burst(client, 64)), client.spent.cost) == (10, 10)


@pytest.mark.parametrize("limit", [{"max_cost": 10}, {"max_tokens": 10}])
async def test_a_call_larger_than_the_whole_limit_does_not_shut_later_periods(limit):
    huge, small = (respond(request(), SURE, usage=DecisionUsage(size, 0, size)) for size in (500, 1))
    client = SpendLimitingDecisionClient(ScriptedClient(huge, small), per=60, **limit)
    with virtual_clock():
        _, refusal = await burst(client, 2)
        await asyncio.sleep(refusal.retry_after)
        assert await burst(client, 2) == [small, small]


async def test_a_dead_provider_does_not_fail_its_calls_one_at_a_time():
    with virtual_clock() as clock:
        await burst(SpendLimitingDecisionClient(ScriptedClient(after(2, BUSY)), max_cost=9), 64)
        assert clock.elapsed <= 8


def test_prices_match_the_longest_name_and_read_minos_nets_file(tmp_path):
    listed = [{"model": "jev", "inputPerMillion": 1, "outputPerMillion": 0, "date": "2026-10-17"}]
    listed.append({"model": "jev-2", "inputPerMillion": 2, "outputPerMillion": 4})
    (path := tmp_path / "prices.json").write_text(json.dumps({"prices": listed}))
    costs = [
        Prices(path).cost(model, DecisionUsage(10**6, 10**6)) for model in ("jev", "jev-1.1", "jev-2-x", "jevx", None)
    ]
    assert costs == [1, 1, 6, None, None]
    assert [Prices(path).cost("jev-2", usage) for usage in (DecisionUsage(5), DecisionUsage(5, 5, 0.0))] == [None, 0]
    assert Prices({"free": (0, 0)}).cost("free", None) == 0


@pytest.mark.parametrize(
    ("stage", "options", "message"),
    [
        (RateLimitingDecisionClient, {}, "needs per_second"),
        (RateLimitingDecisionClient, {"per_minute": 0}, "per_minute"),
        (RateLimitingDecisionClient, {"concurrency": 1.5}, "concurrency"),
        (RateLimitingDecisionClient, {"per_second": 1, "redis_url": "localhost"}, "redis_url"),
        (SpendLimitingDecisionClient, {"per": 60}, "needs max_cost"),
        (SpendLimitingDecisionClient, {"max_cost": float("nan")}, "negative"),
        (SpendLimitingDecisionClient, {"max_cost": 1, "prices": {"m": 3}}, "price of 'm'"),
        (HedgingDecisionClient, {"max_extra": 2}, "max_extra"),
    ],
)
def test_bad_arguments_are_named(stage, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        stage(ScriptedClient(), **options)


def test_minos_json_declares_them_in_the_advised_order():
    provider = {"Provider": "systemone", "BaseAddress": "http://127.0.0.1:9"}
    pipeline = {
        "Client": "a",
        "RateLimiting": {"PerMinute": 600, "MaxWait": "5s"},
        "Hedging": {"Target": "B", "MaxExtra": 0.05},
        "SpendLimit": {"MaxCost": 20, "Per": "30d", "Prices": {"jev": {"InputPerMillion": 1, "OutputPerMillion": 0}}},
    }
    document = {"Minos": {"Providers": {"a": provider, "b": provider}, "Pipelines": {"p": pipeline}}}
    with Config(document, environ={}).connect("p") as spend:
        hedge = spend.inner
        assert (spend.limits.cost, spend.per, hedge.target_name, hedge.max_extra) == (20, 30 * 86400, "b", 0.05)
        assert type(hedge.inner) is RateLimitingDecisionClient
    assert hedge.target.closed


async def test_a_call_whose_deadline_has_passed_spends_nothing():
    client = SpendLimitingDecisionClient(provider := Provider(), max_calls=1)
    for _ in range(2):
        assert (await client.evaluate(request().replace(deadline=time.monotonic() - 0.001))).kind == "timeout"
    assert (answered(await burst(client, 2)), len(provider.times)) == (1, 1)


async def test_a_limit_is_named_in_full():
    client = SpendLimitingDecisionClient(Provider(cost=2e6), max_cost=1_500_000, per=30 * 86_400)
    assert "of $1,500,000 in 2,592,000 s." in (await burst(client, 2))[-1].message


@pytest.mark.slow
class TestThroughRedis:
    @pytest.fixture
    async def replicas(self):
        """Makes stages that each join a limit as another process would."""
        async with AsyncExitStack() as stack:

            async def make(stage, provider, url, count=2, **options):
                provider.aclose = lambda: asyncio.sleep(0)
                made = [
                    await stack.enter_async_context(stage(provider, redis_url=url, **options)) for _ in range(count)
                ]
                await asyncio.sleep(0.5)  # for their first heartbeats
                return made

            yield make

    @pytest.fixture
    def url(self):
        with running_valkey() as url:
            yield url

    async def test_replicas_share_a_rate(self, url, replicas):
        clients = await replicas(RateLimitingDecisionClient, provider := Provider(), url, per_second=20)
        assert sum(map(answered, await asyncio.gather(*(burst(client, 25) for client in clients)))) == 50
        assert 10 < most_in_a_window(provider.times, 1) <= 20

    async def test_replicas_share_a_burst(self, url, replicas):
        options = {"per_minute": 60, "max_wait": 0, "allow_bursts": True}
        clients = await replicas(RateLimitingDecisionClient, Provider(), url, **options)
        assert sum(map(answered, await asyncio.gather(*(burst(client, 10) for client in clients)))) in (3, 4)

    async def test_replicas_share_tokens(self, url, replicas):
        provider = Provider(input_tokens=1000)
        clients = await replicas(RateLimitingDecisionClient, provider, url, tokens_per_minute=1_200_000)
        await asyncio.gather(*(burst(client, 20) for client in clients))
        assert provider.times[-1] - provider.times[0] > 1.8

    async def test_replicas_share_the_calls_in_flight(self, url, replicas):
        clients = await replicas(RateLimitingDecisionClient, provider := Provider(latency=0.1), url, concurrency=3)
        assert sum(map(answered, await asyncio.gather(*(burst(client, 12) for client in clients)))) == 24
        assert provider.most == 3

    async def test_a_total_is_shared_and_outlives_the_stage(self, url, replicas):
        clients = await replicas(SpendLimitingDecisionClient, provider := Provider(cost=0.1), url, max_cost=2)
        await asyncio.gather(*(burst(client, 64) for client in clients))
        assert 20 <= len(provider.times) <= 21
        for options, sent in ({"max_cost": 2}, 0), ({"max_cost": 2, "name": "other"}, 5), ({"max_cost": 9}, 5):
            [later] = await replicas(SpendLimitingDecisionClient, provider, url, 1, **options)
            assert answered(await burst(later, 5)) == sent

    async def test_a_shared_period_ends(self, url, replicas):
        first, second = await replicas(SpendLimitingDecisionClient, Provider(), url, max_calls=3, per=1.5)
        for _ in range(2):
            results = await burst(first, 2) + await burst(second, 4)
            assert answered(results) == 3
            await asyncio.sleep(results[-1].retry_after + 0.05)

    async def test_without_redis_each_goes_on_with_its_share_and_then_reports(self, replicas, monkeypatch, caplog):
        monkeypatch.setattr(redis, "PAUSE", 0)
        port, spender, caller = free_port(), Provider(cost=1), Provider()
        with running_valkey(port=port) as url:
            spends = await replicas(SpendLimitingDecisionClient, spender, url, max_cost=20)
            rates = await replicas(RateLimitingDecisionClient, caller, url, per_second=20)
            for client in *spends, *rates:
                await burst(client, 2)
            await asyncio.sleep(2.5)  # a heartbeat tells each what the other has spent
        assert [answered(await burst(spends[0], 20)), answered(await burst(spends[1], 3))] == [8, 3]
        await asyncio.gather(*(burst(client, 20) for client in rates))
        assert most_in_a_window(caller.times[6:], 1) <= 21
        assert "its share of the rate and of what was left to spend" in caplog.text
        with running_valkey(port=port):  # empty again
            await asyncio.sleep(2.5)
            assert answered(await burst(spends[0], 20)) == 5

    @pytest.mark.parametrize(
        ("stage", "options"),
        [(SpendLimitingDecisionClient, {"max_calls": 9}), (RateLimitingDecisionClient, {"concurrency": 2})],
    )
    async def test_the_heartbeat_does_not_keep_a_stage_that_nobody_closed(self, url, stage, options):
        client = stage(Provider(), redis_url=url, **options)
        await client.evaluate(request())
        reference, heartbeats = weakref.ref(client), list(client._background)
        del client
        gc.collect()
        await asyncio.wait_for(asyncio.wrap_future(*heartbeats), 30)
        assert reference() is None

    async def test_a_total_that_was_never_read_is_not_taken_for_zero(self):
        url = f"redis://127.0.0.1:{free_port()}"
        async with SpendLimitingDecisionClient(Provider(), max_calls=9, redis_url=url) as client:
            assert "has not been reached" in (await client.evaluate(request())).message

    def test_two_processes_get_no_429_and_overspend_by_at_most_one_call(self, url):
        provider = throttling.ThrottlingClient(throttling.Window(30, 1), latency=0.02)
        with throttling.serving(provider) as address:
            children = [subprocess.Popen([sys.executable, "-c", CHILD, address, url]) for _ in range(2)]
            assert [child.wait() for child in children] == [0, 0]
        assert (provider.refused, len(provider.accepted) in (80, 81)) == (0, True)


CHILD = """
import sys
from minos_bridge import connect, minos, stages
builder = stages.DecisionClientBuilder(connect("systemone", base_url=sys.argv[1]))
builder.use_spend_limit(max_cost=0.8, redis_url=sys.argv[2]).use_rate_limiting(per_second=25, redis_url=sys.argv[2])
with builder.build() as client:
    requests = [minos.DecisionRequest("A ticket.", {"urgent": minos.Noul("Is this urgent?")})] * 100
    *_, last = client.evaluate_many_sync(requests, concurrency=64)
assert stages.is_over_spend_limit(last), last
"""
