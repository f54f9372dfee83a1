"""`/metrics`, as Prometheus's own parser reads it."""

import asyncio
import os
import signal
import sys
from math import inf, nan

import httpx
import psutil
import pytest

from minos_bridge.minos import DecisionClientMetadata, DecisionError, DecisionUsage
from minos_bridge.server import Caller, create_app
from minos_bridge.stages import DecisionClientBuilder, FallbackStep, RetryingDecisionClient
from minos_bridge.testing import ScriptedClient, respond
from tests.support.gateway import Held, body, eventually, send, serve_command, serving, total, write_settings


def using(*usage):
    return ScriptedClient(lambda request: respond(request, model="jev-1", usage=DecisionUsage(*usage)))


async def scrape(app, key=None):
    return (await send(app, key, "/metrics", method="GET")).raise_for_status().text


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [200, 200, 200]),
        ({"owner_keys": ["owner"]}, [401, 401, 200]),
        ({"keys": ["a"]}, [403, 403, 403]),
        ({"allow_anyone": True}, [403, 403, 403]),
        ({"callers": [Caller("ann", ["a"])], "owner_keys": ["owner"]}, [401, 401, 200]),
    ],
)
async def test_only_the_owner_reads_it(options, expected):
    app = create_app(ScriptedClient(), **options)
    assert [(await send(app, key, "/metrics", method="GET")).status_code for key in (None, "a", "owner")] == expected


async def test_the_owners_key_spends_nothing_and_no_foreign_page_reads_a_local_gateway():
    assert (await send(create_app(ScriptedClient(), keys=["a"], owner_keys=["owner"]), "owner")).status_code == 401
    assert (await send(create_app(ScriptedClient()), None, "/metrics", method="GET", host="a.test")).status_code == 403


async def test_calls_are_counted_by_caller_and_pipeline():
    name = 'ann "the\\one"'
    app = create_app(
        DecisionClientBuilder(using(1000, 10)).use_caching().build(),
        pipelines={"down": ScriptedClient(DecisionError("server", "Down.")), "dear": using(5, 0, 0.5)},
        callers=[Caller(name, ["a"]), Caller("bob", ["b"], spend_limit={"max_calls": 1})],
        owner_keys=["owner"],
        prices={"jev": (1000, 0)},
    )
    for key, model in [("a", None)] * 3 + [("a", "down")] * 5 + [("b", "dear")] * 2 + [("a", "no"), ("wrong", None)]:
        await send(app, key, content=body(model=model))
    page = await scrape(app, "owner")
    ann, bob = {"caller": name, "pipeline": "default"}, {"caller": "bob", "pipeline": "dear"}
    expected = [
        ("minos_requests_total", {}, 12),
        *[("minos_requests_total", {"caller": name, "status": s}, n) for s, n in (("200", 3), ("502", 5), ("404", 1))],
        ("minos_requests_total", {"caller": "", "status": "401"}, 1),
        ("minos_requests_total", {"caller": "bob", "status": "402"}, 1),
        ("minos_calls_total", {**ann, "result": "answered"}, 3),
        ("minos_calls_total", {"pipeline": "down", "result": "server"}, 5),
        ("minos_cache_hits_total", ann, 2),
        ("minos_tokens_total", {**ann, "type": "input"}, 1000),
        ("minos_tokens_total", {**ann, "type": "output"}, 10),
        ("minos_cost_dollars_total", ann, 1),
        ("minos_cost_dollars_total", bob, 0.5),
        ("minos_not_sent_total", {**bob, "limit": "spend"}, 1),
        ("minos_caller_spend_ratio", {"caller": "bob"}, 1),
        ("minos_call_duration_seconds_count", {}, 9),
        ("minos_call_duration_seconds_bucket", {"le": "+Inf"}, 9),
        ("minos_pipeline_healthy", {"pipeline": "down"}, 0),
        ("minos_pipeline_healthy", {}, 2),
    ]
    assert [(metric, labels, total(page, metric, **labels)) for metric, labels, _ in expected] == expected


async def test_a_call_in_flight_a_wait_and_a_cancellation_show():
    caller = Caller("ann", ["a"], rate_limiting={"concurrency": 1, "max_wait": 60})
    app = create_app(provider := Held(), callers=[caller], owner_keys=["owner"])
    first, second = (asyncio.create_task(send(app, "a")) for _ in range(2))
    await asyncio.sleep(0.05)
    page = await scrape(app, "owner")
    assert (total(page, "minos_requests_in_flight"), total(page, "minos_caller_waiting_calls")) == (2, 1)
    first.cancel()
    provider.release.set()
    await second
    page = await scrape(app, "owner")
    assert (total(page, "minos_requests_in_flight"), total(page, "minos_calls_total", result="unfinished")) == (0, 1)
    assert total(page, "minos_call_duration_seconds_bucket", le="0.01") == 0
    assert total(page, "minos_call_duration_seconds_sum") > total(page, "minos_queued_seconds_total") > 0.01


async def test_pacing_and_a_provider_that_is_down_show():
    throttled = DecisionError("rateLimited", "Slow down.", status_code=429, retry_after=0.001)
    paced = RetryingDecisionClient(ScriptedClient({}, throttled, {}, metadata=DecisionClientMetadata("vendor")))
    down = ScriptedClient(DecisionError("server", "Down."))
    spare = DecisionClientBuilder(down).use_fallback(FallbackStep(ScriptedClient(), name="spare")).build()
    app = create_app(paced, pipelines={"spare": spare})
    assert total(await scrape(app), "minos_provider_pace_per_second", provider="vendor") == inf
    for model in [None] * 2 + ["spare"] * 5:
        await send(app, content=body(model=model))
    page = await scrape(app)
    assert 0 < total(page, "minos_provider_pace_per_second", provider="vendor") < inf
    assert [total(page, "minos_events_total", event=name) for name in ("throttled", "retried", "fell_back")] == [
        1,
        1,
        5,
    ]
    assert [total(page, "minos_provider_healthy", provider=name) for name in ("primary", "spare")] == [0, 1]


async def test_nothing_that_a_caller_or_a_provider_sends_adds_a_series_or_spoils_a_counter():
    app = create_app(using(10**400, -5, nan))

    async def series(number):
        for path, model in ("/v1/systemone", None), ("/v1/systemone", f"model-{number}"), (f"/{number}", None):
            await send(app, path=path, content=body(model=model))
        return [line.rpartition(" ")[0] for line in (await scrape(app)).splitlines()]

    assert await series(1) == await series(2)
    assert total(page := await scrape(app), "minos_tokens_total") == total(page, "minos_cost_dollars_total") == 0


async def test_a_folder_that_cannot_be_written_stops_no_call(tmp_path, caplog):
    async with create_app(ScriptedClient(), metrics_folder=tmp_path / "missing") as app:
        await send(app)
        assert total(await scrape(app), "minos_calls_total") == 1 and "cannot share its metrics" in caplog.text


async def test_apps_with_one_folder_are_added_up_unless_their_series_differ(tmp_path):
    async with (
        create_app(ScriptedClient(), metrics_folder=tmp_path) as first,
        create_app(ScriptedClient(), metrics_folder=tmp_path) as second,
        create_app(other := ScriptedClient(), pipelines={"other": other}, metrics_folder=tmp_path) as third,
    ):
        for app in first, second, second, third:
            await send(app)
        assert [total(await scrape(app), "minos_calls_total") for app in (first, second, third)] == [3, 3, 1]


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
def test_counts_are_exact_across_workers_and_outlive_them(tmp_path):
    with serving(create_app(using(7, 0))) as url:
        options = "--config", write_settings(tmp_path, url), "--workers", 2
        with serve_command(*options, env={"TMPDIR": str(tmp_path)}) as gateway:

            def figures(calls):
                for _ in range(calls):  # each on a new connection, which any worker may take
                    httpx.post(gateway.url + "/v1/systemone", content=body(), timeout=120).raise_for_status()
                page = httpx.get(gateway.url + "/metrics", timeout=120).text
                return total(page, "minos_calls_total"), total(page, "minos_tokens_total"), total(page, "minos_workers")

            assert figures(20)[:2] == (20, 140)
            for child in psutil.Process(gateway.pid).children():
                if "spawn_main" in " ".join(child.cmdline()):
                    os.kill(child.pid, signal.SIGKILL)
            assert figures(10)[:2] == (30, 210)
            eventually(lambda: len([*tmp_path.glob("minos-metrics-*/*")]) == 4 and figures(0) == (30, 210, 2))
    assert not [*tmp_path.glob("minos-metrics-*")]
