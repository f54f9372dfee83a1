"""Replicas on one Valkey."""

import asyncio
import time
from collections import Counter
from contextlib import ExitStack

import aiohttp
import httpx
import pytest

from minos_bridge import connect
from minos_bridge.minos import Noul
from minos_bridge.server import create_app
from minos_bridge.server.access import key_hash
from minos_bridge.testing import ScriptedClient
from tests.support.gateway import body, serve_command, serving, write_settings
from tests.support.valkey import free_port, running_valkey

QUESTIONS = {"q": Noul("Urgent?")}


@pytest.mark.slow
def test_replicas_share_answers_and_outlive_each_other_and_the_cache(tmp_path):
    provider = ScriptedClient({"q": 1 / 3})
    with ExitStack() as stack, ExitStack() as valkey:
        url = stack.enter_context(serving(create_app(provider)))
        cache = {"RedisUrl": valkey.enter_context(running_valkey()), "RedisTimeout": "5s"}
        config = write_settings(tmp_path, url, {"Cache": cache})
        replicas = [stack.enter_context(serve_command("--config", config)) for _ in range(2)]
        first, second = (
            stack.enter_context(connect("systemone", base_url=each.url, model="main", max_retries=0))
            for each in replicas
        )

        fresh, hit = first.ask_sync("One.", QUESTIONS), second.ask_sync("One.", QUESTIONS)
        assert (fresh.is_cached, hit.is_cached, hit.answers, len(provider.requests)) == (False, True, fresh.answers, 1)

        first.ask_sync("Two.", QUESTIONS)
        replicas[0].kill()
        replicas[0].wait()
        assert second.ask_sync("Two.", QUESTIONS).is_cached
        assert not second.ask_sync("Three.", QUESTIONS).is_cached

        valkey.close()
        for state in ("One.", *map(str, range(20))):
            assert second.ask_sync(state, QUESTIONS).answers == fresh.answers


RATE = 10
CALLERS = {
    "floods": {"KeyHash": key_hash("floods"), "RateLimiting": {"PerSecond": RATE, "MaxWait": "500ms"}},
    "modest": {"KeyHash": key_hash("modest"), "RateLimiting": {"PerSecond": RATE}},
    "spends": {"KeyHash": key_hash("spends"), "SpendLimit": {"MaxCalls": 20, "Per": "1h"}},
}


async def traffic(urls, seconds):
    """The flood's answers a second, its other statuses and waits, and the modest caller's statuses."""
    answered, refused, modest = [], set(), Counter()
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0, force_close=True)) as session:
        start = time.monotonic()

        async def keep_calling(key, url, pause):
            while time.monotonic() < start + seconds + 2:
                async with session.post(url + "/v1/systemone", data=body(), headers={"x-api-key": key}) as reply:
                    if key == "modest":
                        modest[reply.status] += 1
                    elif reply.status == 200:
                        answered.append(time.monotonic() - start)
                    else:
                        refused.add((reply.status, int(reply.headers["retry-after"]) > 0))
                await asyncio.sleep(pause)

        floods = [keep_calling("floods", url, 0.1) for url in urls for _ in range(12)]
        await asyncio.gather(*floods, *(keep_calling("modest", url, 0.5) for url in urls))
    return sum(2 <= moment < seconds + 2 for moment in answered) / seconds, refused, set(modest)


def spend(url, calls):
    with httpx.Client(base_url=url, headers={"x-api-key": "spends"}, timeout=60) as caller:
        return Counter(caller.post("/v1/systemone", content=body()).status_code for _ in range(calls))


@pytest.mark.slow
def test_replicas_hold_a_flood_to_its_limit_and_lose_no_other_call_with_redis_and_without(tmp_path):
    with ExitStack() as stack, ExitStack() as valkey:
        url = stack.enter_context(serving(create_app(ScriptedClient())))
        config = write_settings(tmp_path, url, Callers=CALLERS, RedisUrl=valkey.enter_context(running_valkey()))
        replicas = [stack.enter_context(serve_command("--config", config)) for _ in range(2)]
        urls = [replica.url for replica in replicas]
        assert spend(urls[0], 6) == {200: 6}
        assert asyncio.run(traffic(urls, 8)) == (pytest.approx(RATE, rel=0.1), {(429, True)}, {200})

        valkey.close()
        assert asyncio.run(traffic(urls, 8)) == (pytest.approx(RATE, rel=0.1), {(429, True)}, {200})
        assert [spend(url, 10) for url in urls] == [{200: 7, 402: 3}] * 2
        assert all("its share of the rate and of what was left to spend" in replica.output() for replica in replicas)


@pytest.mark.slow
def test_workers_that_never_reach_redis_take_their_share_of_the_rate_and_spend_nothing(tmp_path):
    with serving(create_app(ScriptedClient())) as url:
        config = write_settings(tmp_path, url, Callers=CALLERS, RedisUrl=f"redis://127.0.0.1:{free_port()}")
        with serve_command("--config", config, "--workers", 2) as gateway:
            assert 0.4 * RATE < asyncio.run(traffic([gateway.url] * 2, 4))[0] <= 1.1 * RATE
            assert spend(gateway.url, 2) == {503: 2}
