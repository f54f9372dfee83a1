"""The cache on a real server: who shares an entry, and what a bad server costs."""

import asyncio
import logging
import socket
import sys
import time

import httpx
import pytest
import redis

from minos_bridge import OverMinos, OverUpstream, connect, upstream
from minos_bridge.minos import DecisionClientMetadata, Noul
from minos_bridge.stages import (
    CachingDecisionClient,
    DecisionClientBuilder,
    DelegatingDecisionClient,
    EscalatingDecisionClient,
    FallbackDecisionClient,
    ReplayDecisionClient,
)
from minos_bridge.stages import redis as redis_server
from minos_bridge.stages.caching import entry as stored_form
from minos_bridge.stages.caching import shared
from minos_bridge.stages.caching.identity import identity
from minos_bridge.testing import ScriptedClient, ScriptedUpstreamClient, respond
from tests.support.clock import virtual_clock
from tests.support.platforms import posix_only
from tests.support.storage import ask, numbered, start_python, succeeds_in_fork
from tests.support.valkey import delayed, free_port, running_valkey, valkey_url  # noqa: F401

pytestmark = pytest.mark.slow

PATIENT = 60  # so that a loaded machine does not look like a failed server


@pytest.fixture
def url(valkey_url):  # noqa: F811
    return valkey_url


@pytest.fixture(autouse=True)
def server(url):
    with redis.Redis.from_url(url) as connection:
        connection.flushall()
        yield connection


def named(name="provider", endpoint="http://127.0.0.1/a", model="m", scope=None):
    return numbered(metadata=DecisionClientMetadata(name, endpoint, model, scope))


def cached(inner, url, **options):
    return CachingDecisionClient(inner, redis_url=url, **{"redis_timeout": PATIENT, **options})


async def once(inner, url, request=None, **options):
    async with cached(inner, url, **options) as client:
        return await client.evaluate(request or ask())


class Custom(DelegatingDecisionClient):
    def __init__(self, inner, scope=None):
        super().__init__(inner)
        self.metadata = self.metadata.replace(cache_scope=scope)


class UpstreamMiddleware(upstream.DecisionClient):
    def __init__(self, inner):
        self.get_service = inner.get_service
        self._inner = inner

    async def get_response(self, request, options=None):
        return await self._inner.get_response(request, options)


KNOWN = [
    named,
    lambda: named(name="other"),
    lambda: named(endpoint="http://127.0.0.1/b"),
    lambda: named(model="other"),
    lambda: named(scope="tenant"),
    lambda: named(endpoint=None, scope="tenant"),
    lambda: Custom(named(), scope="version 2"),
    lambda: CachingDecisionClient(named(), scope="tenant"),
    lambda: OverUpstream(ScriptedUpstreamClient(metadata=upstream.DecisionClientMetadata(None, "http://127.0.0.1/a"))),
    lambda: EscalatingDecisionClient(named(), named("big")),
    lambda: EscalatingDecisionClient(named(), named("big", "http://127.0.0.1/b")),
    lambda: EscalatingDecisionClient(named(), named("big"), default_threshold=0.9),
    lambda: EscalatingDecisionClient(named(), named("big"), thresholds={"team": 0.1}),
    lambda: EscalatingDecisionClient(named(), named("big"), target_name="expert"),
    lambda: OverUpstream(OverMinos(EscalatingDecisionClient(named(), named("bigger")))),
    lambda: FallbackDecisionClient(named(), named("big")),
    lambda: FallbackDecisionClient(named(), named("big"), named("third")),
]
STRANGERS = [
    numbered,
    lambda: named(endpoint=None),
    lambda: OverUpstream(ScriptedUpstreamClient()),
    lambda: Custom(named()),
    lambda: OverUpstream(UpstreamMiddleware(OverMinos(named()))),
    lambda: EscalatingDecisionClient(named(), numbered()),
    lambda: FallbackDecisionClient(named(), numbered()),
]


async def test_only_clients_that_are_built_alike_share_an_entry(url):
    assert [(await once(make(), url)).is_cached for make in KNOWN] == [False] * len(KNOWN)
    assert [(await once(make(), url)).is_cached for make in KNOWN] == [True] * len(KNOWN)


@pytest.mark.parametrize("make", STRANGERS)
async def test_a_client_that_does_not_say_who_it_is_shares_only_under_a_scope(make, url, caplog):
    await once(named(), url)
    assert [(await once(make(), url)).is_cached for _ in range(2)] == [False, False]
    assert "give the cache a scope" in caplog.text
    assert [(await once(make(), url, scope=scope)).is_cached for scope in "aab"] == [False, True, False]


async def test_stages_that_change_no_answer_keep_the_entries(url, tmp_path):
    await once(named(), url)
    builder = DecisionClientBuilder(OverUpstream(OverMinos(named()))).use_recording(tmp_path / "log")
    assert (await once(builder.use_open_telemetry().use_logging().use_caching().use_retries().build(), url)).is_cached


def test_provider_options_that_change_answers_set_clients_apart():
    def who(**options):
        return identity(connect("openrouter", base_url="http://127.0.0.1:9", **{"api_key": "key", **options}), None)

    assert who() == who(timeout=5, max_retries=0)
    others = [{"model": "m"}, {"zero_data_retention": True}, {"api_key": "other"}]
    others += [{"headers": {name: each}} for name in ("x-route", "x-tenant-token") for each in ("first", "second")]
    assert len({who(), *(who(**options) for options in others)}) == 1 + len(others)


async def test_clients_behind_lent_http_clients_share_only_under_a_scope(url, caplog):
    async def answer(probability, **options):
        reply = httpx.Response(200, json={"answers": {"q": {"type": "noul", "noul": probability}}})
        lent = httpx.AsyncClient(transport=httpx.MockTransport(lambda _: reply))
        client = connect("systemone", base_url="http://127.0.0.1:9", model="m", http_client=lent)
        return (await once(client, url, ask(questions={"q": Noul("Is it?")}), **options))["q"].probability

    assert [await answer(0.25), await answer(0.75)] == [0.25, 0.75]
    assert "give the cache a scope" in caplog.text
    assert [await answer(0.25, scope="a"), await answer(0.75, scope="a")] == [0.25, 0.25]


def test_two_replays_are_two_clients():
    first, second = ReplayDecisionClient([]), ReplayDecisionClient([])
    first.metadata = second.metadata = named().metadata
    assert identity(first, None) != identity(second, None)


async def test_a_replica_in_another_process_shares_entries(url):
    replica = start_python(
        """
        from minos_bridge.minos import DecisionClientMetadata
        small, big = (numbered(metadata=DecisionClientMetadata(n, "http://127.0.0.1/a", "m")) for n in ("a", "b"))
        builder = DecisionClientBuilder(small).use_caching(redis_url=sys.argv[1], redis_timeout=60)
        print(builder.use_escalation(big, thresholds={"team": 0.1, "mood": 0.2}).build().evaluate_sync(ask()).is_cached)
        """,
        url,
    )
    assert replica.communicate()[0] == "False\n"
    pipeline = EscalatingDecisionClient(named("a"), named("b"), thresholds={"mood": 0.2, "team": 0.1})
    assert (await once(pipeline, url)).is_cached


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@posix_only("fork")
def test_one_client_serves_blocking_calls_new_loops_and_a_forked_child(url):
    def in_child():
        assert client.evaluate_sync(ask()).is_cached
        client.evaluate_sync(ask("child"))

    with cached(named(), url.replace("redis", "valkey"), max_entries=0) as client:
        assert not client.evaluate_sync(ask()).is_cached
        assert asyncio.run(client.evaluate(ask())).is_cached
        assert succeeds_in_fork(in_child)
        assert client.evaluate_sync(ask("child")).is_cached


async def test_many_calls_at_once_all_reach_the_server_and_closing_leaves_no_connection(url, server):
    async with cached(named(), url, key_prefix="app:") as client:
        await asyncio.gather(*(client.evaluate(ask(str(n))) for n in range(150)))
    assert len(server.keys("app:*")) == 150
    async with asyncio.timeout(PATIENT):
        while len(server.client_list()) > 1:
            await asyncio.sleep(0.01)


async def test_a_copy_in_the_process_expires_with_the_entry(url, server):
    await once(named(), url, expiration=1000)
    (key,) = server.keys()
    assert 900 < server.ttl(key) <= 1000
    server.expire(key, 200)
    async with cached(named(), url, expiration=1000) as client:
        assert (await client.evaluate(ask())).is_cached
        server.flushall()
        await client._shared.aclose()
        with virtual_clock() as clock:
            clock.advance(100)
            assert (await client.evaluate(ask())).is_cached
            clock.advance(100)
            assert not (await client.evaluate(ask())).is_cached


async def test_an_entry_older_than_the_readers_expiration_is_a_miss(url, server):
    await once(named(), url, expiration=1000)
    server.expire(server.keys()[0], 200)
    assert (await once(named(), url, expiration=900)).is_cached
    assert not (await once(named(), url, expiration=700)).is_cached


def signed(key, entry, in_place_of_cached):
    body = entry.partition(b"\n")[2].replace(b'"cached"', in_place_of_cached)
    return stored_form._digest(key.removeprefix(b"minos:") + body) + b"\n" + body


@pytest.mark.parametrize(
    "damage",
    [
        lambda server, key, entry: server.set(key, entry[:-1], ex=99),
        lambda server, key, entry: server.set(key, entry.replace(b"0.5", b"0.7", 1), ex=99),
        lambda server, key, entry: server.set(key, b"\xff\x00", ex=99),
        lambda server, key, entry: server.set(key, b"[" * (shared.MAX_SHARED_ENTRY_BYTES + 9), ex=99),
        lambda server, key, entry: server.copy(server.keys("elsewhere:*")[0], key, replace=True),
        lambda server, key, entry: server.delete(key) and server.lpush(key, entry),
        lambda server, key, entry: server.set(key, signed(key, entry, b'"extensions":{"a":1e999},"cached"'), ex=99),
    ],
    ids=["cut", "digit", "binary", "huge", "another request's", "a list", "infinity"],
)
async def test_a_corrupt_entry_is_a_miss_and_is_replaced(damage, url, server):
    await once(named(), url)
    (key,) = server.keys()
    await once(named(), url, ask("other"), key_prefix="elsewhere:")
    damage(server, key, server.get(key))
    assert await once(named(), url) == respond(ask(), id="1")
    assert (await once(named(), url)).is_cached


def test_a_connection_that_the_server_closed_while_idle_costs_no_hit(url, server, caplog):
    with cached(named(), url, max_entries=0) as client:
        client.evaluate_sync(ask())
        assert server.client_kill_filter(_type="normal", skipme=True)
        assert client.evaluate_sync(ask()).is_cached
    assert not caplog.records


async def test_a_url_that_asks_for_text_replies_works(url):
    assert [(await once(named(), url + "?decode_responses=True")).is_cached for _ in range(2)] == [False, True]


def test_a_bad_tls_option_is_a_bad_url():
    with pytest.raises(ValueError, match="redis_url"):
        cached(named(), "rediss://127.0.0.1:9?ssl_cert_reqs=maybe")


async def test_a_cold_burst_does_not_bypass_a_healthy_server(url, caplog):
    requests = [ask(str(n)) for n in range(2000)]
    async with cached(named(), url) as filler:
        await asyncio.gather(*map(filler.evaluate, requests))
    async with CachingDecisionClient(named(), redis_url=url) as replica:
        asyncio.get_running_loop().call_later(0.001, time.sleep, 0.3)  # a loop that is busier than the timeout allows
        assert all(response.is_cached for response in await asyncio.gather(*map(replica.evaluate, requests)))
    assert not caplog.records


async def test_a_distant_server_is_used_from_the_first_call():
    with running_valkey("--requirepass", "secret") as url:
        async with delayed(url, 0.15) as far:  # the handshake alone takes longer than the timeout
            far = far.replace("//", "//:secret@") + "/1"
            hits = [(await once(named(), far, redis_timeout=0.45)).is_cached for _ in range(2)]
    assert hits == [False, True]


async def test_a_server_that_comes_back_is_used_again(monkeypatch, caplog):
    monkeypatch.setattr(redis_server, "PAUSE", 0)
    port = free_port()
    async with cached(named(), f"redis://127.0.0.1:{port}", max_entries=0) as client:
        assert (await client.evaluate(ask())).id == "1"
        assert "ConnectionError" in caplog.text
        for _ in range(2):
            with running_valkey(port=port):
                assert [(await client.evaluate(ask())).is_cached for _ in range(3)][::2] == [False, True]


@pytest.mark.parametrize("options", [("--requirepass", "right"), ("--maxmemory", "1")])
async def test_a_server_that_refuses_fails_no_call_and_no_secret_is_logged(options, caplog):
    caplog.set_level(logging.DEBUG, "Minos")
    with running_valkey(*options) as url:
        url = url.replace("//", "//:MARKER@") if "right" in options else url
        inner = ScriptedClient(lambda request: respond(request, id="MARKER"))
        assert (await once(inner, url, ask("MARKER"), scope="MARKER")).id == "MARKER"
    assert "The shared cache" in caplog.text
    assert "MARKER" not in caplog.text


@pytest.fixture
def black_hole():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield f"redis://127.0.0.1:{listener.getsockname()[1]}"


async def test_a_silent_server_costs_one_timeout_in_each_pause(black_hole):
    async with CachingDecisionClient(named(), redis_url=black_hole) as client:
        with virtual_clock() as clock:
            assert [(await client.evaluate(ask(str(n)))).id for n in range(3)] == ["1", "2", "3"]
            assert clock.elapsed == 0.25
            clock.advance(redis_server.PAUSE)
            finished = []

            async def call(state):
                await client.evaluate(ask(state))
                finished.append(clock.elapsed - redis_server.PAUSE)

            await asyncio.gather(*map(call, "abc"))
    assert finished == [0.25, 0.25, 0.5]


async def test_a_silent_server_leaves_a_hurried_call_most_of_its_time(black_hole):
    async with CachingDecisionClient(named(), redis_url=black_hole) as client:
        with virtual_clock() as clock:
            waits = []
            for n in range(9):
                before = clock.now
                assert (await client.evaluate(ask(str(n), deadline=time.monotonic() + 0.1))).id == str(n + 1)
                waits.append(clock.now - before)
    assert max(waits) < 0.05
    assert waits[-1] == 0


def test_a_missing_library_names_the_extra(monkeypatch, url):
    monkeypatch.setitem(sys.modules, "redis.asyncio", None)
    with pytest.raises(ImportError, match=r"\[redis\]"):
        cached(named(), url)


def test_a_client_that_many_routes_reach_is_described_once():
    top = named()
    for _ in range(16):
        top = FallbackDecisionClient(top, top)
    assert len(identity(top, None)) < 1000
