# ruff: noqa: F811 (a fixture is imported, and then named as an argument)
"""What `http_client=` keeps of the caller's client."""

import asyncio
import gc
import os

import httpx
import httpx2
import pytest

from minos_bridge import connect
from minos_bridge.providers.httpx_transport import PoolCopies
from tests.support.http_stub import reply
from tests.support.platforms import posix_only
from tests.support.providers import plain_environment, stub  # noqa: F401 (fixtures)
from tests.support.wire_cases import QUESTIONS, REQUEST, valid_body

pytestmark = pytest.mark.parametrize("library", [httpx, httpx2])


async def test_its_settings_and_hooks_apply_and_it_stays_open(library, stub):
    seen = []

    async def record(response):
        seen.append(await response.aread())

    settings = {"headers": {"x-team": "a"}, "cookies": {"own": "1"}, "timeout": 1e-9, "follow_redirects": True}
    async with library.AsyncClient(event_hooks={"response": [record]}, **settings) as lent:
        stub.script(reply(b"", 307, {"location": "/elsewhere", "set-cookie": "new=2"}))
        async with connect("systemone", base_url=stub.url, http_client=lent) as client:
            assert (await client.evaluate(REQUEST)).status_code == 307
            assert (await client.ask("hooked", QUESTIONS)).id == "hooked"
        assert (stub.requests[1].headers["x-team"], stub.requests[1].headers["cookie"]) == ("a", "own=1")
        assert (b"hooked" in seen[1], dict(lent.cookies), lent.is_closed) == (True, {"own": "1"}, False)
    async with connect("systemone", base_url=stub.url, http_client=lent, max_retries=0) as client:
        assert "the http_client is closed" in (await client.evaluate(REQUEST)).message


@pytest.mark.parametrize("kind", ["AsyncClient", "Client"])
def test_a_mock_transport_answers_and_its_own_failure_is_not_hidden(library, kind):
    bodies = [valid_body("systemone")]
    lent = getattr(library, kind)(transport=library.MockTransport(lambda _: library.Response(200, json=bodies.pop())))
    with connect("typesafe", api_key="k", http_client=lent) as client:
        assert client.evaluate_sync(REQUEST)["owed"].probability == 0.81
        with pytest.raises(IndexError):
            client.evaluate_sync(REQUEST)


def test_a_transport_of_the_callers_own_making_works_from_any_loop(library, stub):
    class Counting(library.AsyncHTTPTransport):
        calls = 0

        async def handle_async_request(self, request):
            self.calls += 1
            return await super().handle_async_request(request)

    lent = library.AsyncClient(transport=(counting := Counting()))
    with connect("systemone", base_url=stub.url, http_client=lent, max_retries=0) as client:
        ids = [asyncio.run(client.ask(state, QUESTIONS)).id for state in "ab"]
        assert ([*ids, client.ask_sync("c", QUESTIONS).id], counting.calls) == (["a", "b", "c"], 3)


async def test_closing_from_inside_a_call_leaves_no_stray_cancellation(library):
    async def close_and_answer(_):
        await client.aclose()
        return library.Response(200, json=valid_body("systemone"))

    lent = library.AsyncClient(transport=library.MockTransport(close_and_answer))
    client = connect("typesafe", api_key="k", http_client=lent)
    assert (await client.evaluate(REQUEST))["owed"].probability == 0.81
    await asyncio.sleep(0)


async def test_a_call_from_inside_a_call_leaves_the_outer_timeout_in_force(library):
    async def answer(request):
        if b"outer" in request.content:
            await client.ask("inner", QUESTIONS)
            await asyncio.sleep(20)
        return library.Response(200, json=valid_body("systemone"))

    lent = library.AsyncClient(transport=library.MockTransport(answer))
    client = connect("typesafe", api_key="k", http_client=lent, timeout=0.1, max_retries=0)
    assert (await client.evaluate(REQUEST.replace(state="outer"))).kind == "timeout"


def lent_to(lent, stub, **options):
    return connect("systemone", base_url=stub.url, http_client=lent, **options)


def test_a_hook_that_raises_for_the_status_leaves_the_error_its_kind(library, stub):
    stub.script(reply({}, 401, {"x-request-id": "r"}))
    with lent_to(library.Client(event_hooks={"response": [library.Response.raise_for_status]}), stub) as client:
        error = client.evaluate_sync(REQUEST)
    assert (error.kind, error.status_code, error.request_id, len(stub.requests)) == ("unauthorized", 401, "r", 1)


@pytest.mark.parametrize("place", ["hooks", "client", "client's class", "transport", "transport's class"])
def test_a_hook_or_a_patch_sees_the_calls_from_when_it_is_set_until_it_is_removed(library, stub, monkeypatch, place):
    lent, seen = library.Client(), []
    holder, name = {
        "hooks": (lent, "event_hooks"),
        "client": (lent, "send"),
        "client's class": (library.Client, "send"),
        "transport": (lent._transport, "handle_request"),  # as OpenTelemetry's `instrument_client`
        "transport's class": (library.HTTPTransport, "handle_request"),  # as its `instrument`, and pytest-httpx
    }[place]
    real = getattr(holder, name)

    def spy(*arguments, **options):
        seen.append(arguments[-1])
        return real(*arguments, **options)

    with lent_to(lent, stub) as client:
        client.ask_sync("before", QUESTIONS)
        with monkeypatch.context() as patch:
            patch.setattr(holder, name, {"request": [seen.append]} if place == "hooks" else spy)
            client.ask_sync("during", QUESTIONS)
        client.ask_sync("after", QUESTIONS)
    assert [b"during" in request.content for request in seen] == [True]


def test_a_subclass_that_sends_in_its_own_way_keeps_its_state(library, stub):
    class Counting(library.Client):
        calls = 0

        def send(self, *arguments, **options):
            self.calls += 1
            return super().send(*arguments, **options)

    with lent_to(lent := Counting(), stub) as client:
        assert ([client.ask_sync(state, QUESTIONS).id for state in "ab"], lent.calls) == (["a", "b"], 2)


@pytest.mark.slow
def test_a_client_that_closes_itself_when_dropped_loses_no_connection_with_our_copies(library, stub):
    class Tidy(library.Client):  # as openai's and Google's
        def __del__(self):
            self.close()

    with lent_to(Tidy(), stub) as client:
        for state in "ab":
            client.ask_sync(state, QUESTIONS)
            gc.collect()
    assert stub.connections == 1


def test_stock_transports_get_pools_of_their_own(library):
    own = library.HTTPTransport(socket_options=[(1, 9, 1)], uds="nowhere")
    mounts = {"https://": library.HTTPTransport(proxy="http://me:pass@127.0.0.1:9"), "all://direct.test": None}
    assert PoolCopies(library.Client(transport=own, mounts=mounts)).copy_client()[1] == []


def test_a_release_that_keeps_connections_elsewhere_shares_none_between_loops(library, stub):
    lent = library.AsyncClient()
    lent._transport._pool._idle_by_origin = {}
    with lent_to(lent, stub, max_retries=0) as client:
        assert [asyncio.run(client.ask(state, QUESTIONS)).id for state in "ab"] == ["a", "b"]
    assert [each.headers["connection"] for each in stub.requests] == ["close", "close"]


@pytest.mark.parametrize("name", ["_transport", "_mounts", "_pool", "_connections", "_optional_thread_lock"])
def test_a_release_that_renames_a_private_part_is_shared_and_not_copied(library, name):
    lent = library.Client(trust_env=False)
    holder = next(each for each in (lent, lent._transport, lent._transport._pool) if name in vars(each))
    vars(holder)["_renamed"] = vars(holder).pop(name)
    assert len(PoolCopies(lent).copy_client()[1]) == 1


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@posix_only("fork")
def test_a_forked_child_never_writes_to_a_connection_in_a_shared_transport(library, stub):
    lent = library.Client(transport=type("Own", (library.HTTPTransport,), {})())
    lent.post(stub.url, json={"state": "the caller's own", "questions": {}})
    with lent_to(lent, stub) as client:
        if (child := os.fork()) == 0:
            try:
                with pytest.raises(RuntimeError, match="Build the http_client after the fork"):
                    client.evaluate_sync(REQUEST)
                os._exit(client.ask_sync("child", QUESTIONS).id != "child")
            finally:
                os._exit(2)
        assert os.waitpid(child, 0)[1] == 0
        assert client.ask_sync("parent", QUESTIONS).id == "parent"
    assert [each.connection for each in stub.requests] == [0, 1, 0]
