"""A wrapped SDK client under deadlines, cancellation, closing, threads, several event loops and fork."""

import asyncio
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest

from minos_bridge import wrap
from minos_bridge.minos import DecisionErrorKind as Kind
from minos_bridge.minos import DecisionRequest
from minos_bridge.providers import threads
from tests.support import sdks
from tests.support.gateway import eventually
from tests.support.http_stub import HttpStub
from tests.support.platforms import posix_only

REQUEST = DecisionRequest("I was charged twice.", sdks.QUESTIONS)

every_sdk = pytest.mark.parametrize("name", sdks.SDKS)


@pytest.fixture
def stub():
    with HttpStub(sdks.echo) as running:
        yield running


def silent(received):
    received.wait_for_close()


def dripping(received):
    """Never idle for long enough to trip an SDK's read timeout."""
    received.socket.sendall(b"HTTP/1.1 200 OK\r\ncontent-length: 100000\r\n\r\n")
    for _ in range(100000):
        received.socket.sendall(b" ")
        time.sleep(0.02)


async def arrived(stub, count=1):
    await asyncio.to_thread(eventually, lambda: len(stub.requests) >= count)


def whose(client, state):
    return client.ask_sync(state, sdks.QUESTIONS).model


def in_child(action):
    """What the action gives or raises in a forked child, as text."""
    reader, writer = os.pipe()
    if (child := os.fork()) == 0:
        try:
            os.write(writer, str(action()).encode())
        except BaseException as error:
            os.write(writer, repr(error).encode())
        finally:
            os._exit(0)
    os.close(writer)
    with open(reader) as said:
        os.waitpid(child, 0)
        return said.read()


@every_sdk
@pytest.mark.slow
def test_the_timeout_and_the_deadline_cut_a_blocking_call(name, stub):
    stub.default = dripping
    with wrap(sdks.SDKS[name](stub.url), timeout=0.15, max_retries=0) as client:
        assert client.evaluate_sync(REQUEST).kind is Kind.TIMEOUT
    with wrap(sdks.SDKS[name](stub.url)) as client:
        error = client.evaluate_sync(REQUEST.replace(deadline=time.monotonic() + 0.1))
    assert (error.kind, "deadline" in error.message) == (Kind.TIMEOUT, True)


@every_sdk
@pytest.mark.slow
async def test_the_sdks_own_timeout_stands_until_it_is_replaced(name, stub):
    sdk = sdks.SDKS[name](stub.url, timeout=0.05)
    stub.script(silent)
    async with wrap(sdk, max_retries=0) as client:
        error = await client.evaluate(REQUEST)
    assert (error.kind, "60 s" in error.message) == (Kind.TIMEOUT, False)
    with HttpStub(lambda received: time.sleep(0.15) or sdks.echo(received)) as slow:
        for timeout in (50, *([] if name in sdks.MODELS else [float("inf")])):
            async with wrap(sdks.SDKS[name](slow.url, timeout=0.05), timeout=timeout, max_retries=0) as client:
                assert (await client.evaluate(REQUEST)).model == REQUEST.state


@every_sdk
async def test_cancellation_passes_through_and_the_next_answer_is_its_own(name, stub):
    release = threading.Event()
    stub.script(lambda received: release.wait(60) and sdks.echo(received))
    async with wrap(sdks.SDKS[name](stub.url)) as client:
        call = asyncio.create_task(client.evaluate(REQUEST))
        await arrived(stub)
        call.cancel()
        with pytest.raises(asyncio.CancelledError):
            await call
        release.set()
        assert (await client.ask("next", sdks.QUESTIONS)).model == "next"


@every_sdk
async def test_closing_ends_a_call_in_flight(name, stub):
    stub.script(silent)
    client = wrap(sdks.SDKS[name](stub.url))
    call = asyncio.create_task(client.evaluate(REQUEST))
    await arrived(stub)
    await client.aclose()
    assert (await call).kind is Kind.DISPOSED
    with pytest.raises(RuntimeError, match="closed"):
        await client.evaluate(REQUEST)


@pytest.mark.parametrize("name", ["typesafe", "openai"])
async def test_a_sync_client_runs_calls_side_by_side_and_leaves_no_thread(name, stub):
    before, all_here = set(threading.enumerate()), threading.Barrier(40, timeout=60)
    stub.default = lambda received: (all_here.wait(), sdks.echo(received))[1]
    states = [f"state {number}" for number in range(40)]
    async with wrap(sdks.SDKS[name](stub.url), timeout=100) as client:
        responses = await asyncio.gather(*(client.ask(state, sdks.QUESTIONS) for state in states))
    assert [each.model for each in responses] == states
    eventually(lambda: not [each for each in set(threading.enumerate()) - before if each.name == "minos-bridge-sdk"])


async def test_threads_are_reused_up_to_the_limit(monkeypatch):
    monkeypatch.setattr(threads, "MAX_THREADS", 3)
    workers = threads.Workers()
    used = await asyncio.gather(*(workers.run(threading.get_ident) for _ in range(50)))
    workers.close()
    assert len(set(used)) <= 3
    assert threading.get_ident() not in used


@pytest.mark.slow
def test_an_abandoned_call_does_not_hold_up_the_exit(stub):
    stub.default = dripping
    program = f"""
import time, typesafe_sdk
from minos_bridge import minos, wrap
client = wrap(typesafe_sdk.TypeSafeClient(api_key="k", base_url="{stub.url}"))
request = minos.DecisionRequest("s", {{"q": minos.Noul("So?")}}, deadline=time.monotonic() + 0.5)
print(client.evaluate_sync(request).kind)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=120)
    assert (done.stdout, done.stderr) == ("timeout\n", "")


@pytest.mark.slow
@every_sdk
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_one_client_serves_blocking_calls_threads_loops_and_children(name, stub):
    async def inside_a_loop(state):
        return (await client.ask(state, sdks.QUESTIONS)).model, whose(client, state)

    with wrap(sdks.SDKS[name](stub.url), max_retries=0) as client:
        assert [whose(client, state) for state in "ab"] == ["a", "b"]
        assert stub.connections == 1
        if hasattr(os, "fork"):
            assert in_child(lambda: whose(client, "child")) == "child"
            assert whose(client, "parent") == "parent"
            assert [each.connection for each in stub.requests] == [0, 0, 1, 0]
        assert [asyncio.run(inside_a_loop(state)) for state in "cd"] == [("c", "c"), ("d", "d")]
        with ThreadPoolExecutor(4) as pool:
            states = [str(number) for number in range(16)]
            assert list(pool.map(lambda state: whose(client, state), states)) == states
    eventually(lambda: stub.open_connections == 0)


class Traced(httpx2.AsyncHTTPTransport):
    """A transport of the user's own, whose pool cannot be made anew."""


class SyncTraced(httpx2.HTTPTransport):
    pass


@pytest.mark.parametrize("name", ["async typesafe", "async openai", "SystemOneModel"])
def test_a_custom_async_transport_is_kept_to_one_loop(name, stub):
    client = wrap(sdks.SDKS[name](stub.url, transport=Traced(verify=False)))
    with asyncio.Runner() as runner:
        assert [runner.run(client.ask(state, sdks.QUESTIONS)).model for state in "ab"] == ["a", "b"]
        with pytest.raises(RuntimeError, match="first used on another event loop"):
            whose(client, "blocking")
    with pytest.raises(RuntimeError, match="first used on another event loop"):
        asyncio.run(client.evaluate(REQUEST))
    assert len(stub.requests) == 2


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@posix_only("fork")
def test_a_custom_sync_transport_is_kept_to_one_process(stub):
    with wrap(sdks.SDKS["openai"](stub.url, transport=SyncTraced(verify=False))) as client:
        assert [whose(client, "a"), asyncio.run(client.ask("b", sdks.QUESTIONS)).model] == ["a", "b"]
        assert "Build and wrap another after the fork" in in_child(lambda: whose(client, "child"))
        assert whose(client, "c") == "c"


def test_a_mock_transport_serves_any_loop():
    mock = httpx2.MockTransport(lambda request: httpx2.Response(200, json=sdks.vendor_body(request.url.path)))
    with wrap(sdks.SDKS["async openai"]("http://127.0.0.1:9", transport=mock)) as client:
        assert [asyncio.run(client.evaluate(REQUEST)).model for _ in "ab"] == ["far-model"] * 2
