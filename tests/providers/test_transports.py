# ruff: noqa: F811 (a fixture is imported, and then named as an argument)
"""What holds over aiohttp and over every kind of lent httpx client."""

import asyncio
import gc
import gzip
import os
import socket
import threading
import time
import traceback
import tracemalloc
import zlib
from concurrent.futures import ThreadPoolExecutor

import pytest

from minos_bridge.minos import DecisionError, ModelInfo
from minos_bridge.providers import transport
from tests.support.http_stub import answer_system_one, reply
from tests.support.platforms import posix_only
from tests.support.providers import KEY, client_for, plain_environment, stub  # noqa: F401 (fixtures)
from tests.support.wire_cases import QUESTIONS, REQUEST


async def until(condition):
    async with asyncio.timeout(20):
        while not condition():
            await asyncio.sleep(0.005)


def hang(received):
    received.wait_for_close()


def drip(received):
    received.socket.sendall(b"HTTP/1.1 200 OK\r\ncontent-length: 100000\r\n\r\n")
    while True:
        received.socket.sendall(b" ")
        time.sleep(0.02)


def compressed(compress, name):
    return lambda got: reply(
        compress(answer_system_one(got).partition(b"\r\n\r\n")[2]), 200, {"content-encoding": name}
    )


async def test_calls_share_a_connection_and_no_cookie(client_for, stub):
    client = client_for(base_url=stub.url.replace("127.0.0.1", "localhost"), headers={"X-Title": "ferries"})
    stub.script(reply({}, 500, {"set-cookie": "session=1; Path=/"}))
    await client.evaluate(REQUEST)
    assert (await client.ask("second", QUESTIONS)).id == "second"
    sent = stub.requests[1]
    assert (sent.method, sent.path, stub.connections) == ("POST", "/v1/systemone", 1)
    assert (sent.headers["authorization"], sent.headers["x-title"]) == (f"Bearer {KEY}", "ferries")
    assert sent.headers["content-type"] == "application/json"
    assert sent.headers["user-agent"].startswith("minos-bridge/")
    assert "cookie" not in sent.headers


async def test_a_retry_says_that_it_is_one(client_for, stub):
    stub.script(reply({}, 529, {"retry-after-ms": "1"}), None)
    client = client_for(max_retries=2, initial_backoff=0.001)
    await client.ask("x", QUESTIONS)
    await client.ask("x", QUESTIONS)
    assert [each.headers.get("x-typesafe-retry-count") for each in stub.requests] == [None, "1", "2", None]


@pytest.mark.filterwarnings("error")
async def test_a_large_state_arrives_whole(client_for, stub):
    await client_for().ask("é" * 2**20, QUESTIONS)
    assert stub.requests[0].json["state"] == "é" * 2**20


@pytest.mark.parametrize("status", [301, 302, 307, 308])
async def test_a_redirect_is_not_followed(client_for, stub, status):
    stub.script(reply(b"", status, {"location": f"{stub.url}/elsewhere"}))
    error = await client_for().evaluate(REQUEST)
    assert (error.kind, error.status_code, len(stub.requests)) == ("http", status, 1)
    assert "Redirects are not followed" in error.message


async def test_the_first_of_a_repeated_header_counts(client_for, stub):
    stub.script(reply(b"", 429, {"Retry-After": "2", "retry-after": "9", "X-Request-Id": "a", "x-request-id": "b"}))
    error = await client_for().evaluate(REQUEST)
    assert (error.retry_after, error.request_id) == (2, "a")


@pytest.mark.parametrize("step", [hang, drip])
@pytest.mark.slow
async def test_the_timeout_bounds_the_whole_attempt_and_frees_the_connection(client_for, stub, step):
    stub.script(step)
    error = await client_for(timeout=0.3).evaluate(REQUEST)
    assert (error.kind, asyncio.current_task().cancelling()) == ("timeout", 0)
    await until(lambda: not stub.open_connections)


@pytest.mark.slow
async def test_each_call_has_its_own_timeout(client_for, stub):
    stub.default = hang
    client = client_for(timeout=0.3)

    async def timed(delay):
        await asyncio.sleep(delay)
        started = time.monotonic()
        assert (await client.evaluate(REQUEST)).kind == "timeout"
        return time.monotonic() - started

    assert min(await asyncio.gather(timed(0), timed(0.15))) >= 0.29


async def test_the_deadline_bounds_the_call(client_for, stub):
    stub.default = hang
    error = await client_for(max_retries=5).evaluate(REQUEST.replace(deadline=time.monotonic() + 0.1))
    assert error.kind == "timeout"
    assert len(stub.requests) <= 1


async def test_cancellation_passes_through_and_frees_the_connection(client_for, stub):
    # A thread that is blocked in a sync client cannot be woken, so it lets go at the next byte or the timeout.
    stub.script(drip if client_for.transport.endswith("-sync") else hang)
    client = client_for()
    call = asyncio.create_task(client.evaluate(REQUEST))
    await until(lambda: stub.requests)
    call.cancel()
    with pytest.raises(asyncio.CancelledError):
        await call
    await until(lambda: not stub.open_connections)
    assert (await client.ask("next", QUESTIONS)).id == "next"


async def test_closing_ends_calls_in_flight_on_every_loop(client_for, stub):
    stub.default = drip
    client = client_for()
    calls = asyncio.gather(client.evaluate(REQUEST), asyncio.to_thread(client.evaluate_sync, REQUEST))
    await until(lambda: len(stub.requests) == 2)
    await client.aclose()
    assert [error.kind for error in await calls] == ["disposed", "disposed"]
    await until(lambda: not stub.open_connections)
    with pytest.raises(RuntimeError, match="closed"):
        await client.evaluate(REQUEST)


async def fill_the_pool(client, stub, connections):
    together = threading.Barrier(connections)
    stub.script(*[lambda received: (together.wait(20), answer_system_one(received))[1]] * connections)
    await asyncio.gather(*(client.ask("fill the pool", QUESTIONS) for _ in range(connections)))
    stub.requests.clear()


def test_connections_that_the_server_closed_between_blocking_calls_fail_no_call(client_for, stub):
    client = client_for(max_retries=1, initial_backoff=30)
    for state in "abc":
        assert client.ask_sync(state, QUESTIONS, deadline=time.monotonic() + 20).id == state
        stub.drop_connections()
    assert [each.json["state"] for each in stub.requests] == ["a", "b", "c"]


async def test_a_reused_connection_that_closes_unanswered_is_not_sent_to_again(client_for, stub):
    client = client_for()
    await client.evaluate(REQUEST)
    stub.script(None, reply({"models": []}), None)
    error = await client.evaluate(REQUEST)
    assert (error.kind, error.retry_after, len(stub.requests)) == ("network", 0, 2)
    await client.list_models()
    with pytest.raises(DecisionError) as caught:
        await client.list_models()
    assert (caught.value.kind, caught.value.retry_after, len(stub.requests)) == ("network", 0, 4)


async def test_many_connections_that_were_dropped_unseen_cost_one_retry_and_no_wait(client_for, stub):
    client = client_for(max_retries=1, initial_backoff=30)
    await fill_the_pool(client, stub, 8)
    stub.default = lambda received: None if received.connection < 8 else answer_system_one(received)
    for state in "ab":
        assert (await client.ask(state, QUESTIONS, deadline=time.monotonic() + 20)).id == state
    assert [each.connection for each in stub.requests[1:]] == [8, 8]
    await until(lambda: stub.open_connections == 1)


@pytest.mark.parametrize("retries", [0, 2])
async def test_a_request_that_kills_every_connection_is_sent_as_often_as_the_policy_says(client_for, stub, retries):
    client = client_for(max_retries=retries, initial_backoff=0.001)
    await fill_the_pool(client, stub, 4)
    stub.default = None
    assert ((await client.evaluate(REQUEST)).kind, len(stub.requests)) == ("network", retries + 1)


@pytest.mark.parametrize("case", ["new connection", "half answered"])
async def test_any_other_dropped_connection_gets_the_usual_backoff(client_for, stub, case):
    client = client_for()
    if case == "half answered":
        await client.evaluate(REQUEST)
    half = b"HTTP/1.1 200 OK\r\ncontent-length: 99\r\n\r\n{" if case == "half answered" else b""
    stub.script(lambda received: received.socket.sendall(half))
    error = await client.evaluate(REQUEST)
    assert (error.kind, error.retry_after) == ("network", None)


def in_two_members(body):
    return gzip.compress(body[:20]) + gzip.compress(body[20:])


@pytest.mark.parametrize("form", [(gzip.compress, "gzip"), (in_two_members, "GZIP"), (zlib.compress, "deflate")])
async def test_a_compressed_answer_is_read(client_for, stub, form):
    stub.script(compressed(*form))
    assert (await client_for().ask("zipped", QUESTIONS)).id == "zipped"


@pytest.mark.parametrize(
    ("compress", "cause"),
    [(lambda body: gzip.compress(body)[:-8], "cut short"), (lambda body: gzip.compress(body) + b"junk", "not valid")],
)
async def test_a_damaged_gzip_answer_is_refused(client_for, stub, compress, cause):
    stub.script(compressed(compress, "gzip"))
    error = await client_for().evaluate(REQUEST)
    assert (error.kind, cause in error.message) == ("invalidResponse", True)


@pytest.mark.parametrize(("status", "kind"), [(200, "invalidResponse"), (503, "overloaded")])
@pytest.mark.parametrize("zipped", [False, True])
async def test_a_response_past_the_limit_is_refused_in_bounded_memory(
    client_for, stub, monkeypatch, status, kind, zipped
):
    monkeypatch.setattr(transport, "MAX_RESPONSE_BYTES", 2**20)
    client, body = client_for(), b" " * 2**24
    await client.evaluate(REQUEST)
    stub.script(reply(gzip.compress(body, 1), status, {"content-encoding": "gzip"}) if zipped else reply(body, status))
    tracemalloc.start()
    error = await client.evaluate(REQUEST)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (error.kind, error.status_code, peak < 2**23) == (kind, status, True)
    assert status != 200 or "larger than 1 MiB" in error.message
    assert (await client.ask("next", QUESTIONS)).id == "next"


@pytest.mark.parametrize("fault", ["refused", "dropped", "not HTTP"])
async def test_a_network_error_holds_neither_the_key_nor_the_state(client_for, stub, fault):
    stub.script(None if fault == "dropped" else f"{KEY} {REQUEST.state}\r\n\r\n".encode())
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        port = unused.getsockname()[1] if fault == "refused" else stub.port
        error = await client_for(base_url=f"http://127.0.0.1:{port}").evaluate(REQUEST)
    cause = error.exception
    assert (error.kind, type(cause), vars(cause)) == ("network", ConnectionError, {})
    assert (error.__context__, cause.__cause__, cause.__context__, cause.__traceback__) == (None,) * 4
    shown = "".join(traceback.format_exception(error)) + repr(error) + repr(cause)
    assert (f"127.0.0.1:{port}" in shown, KEY in shown, "ferry" in shown) == (True, False, False)


async def test_models_are_listed(client_for, stub):
    client = client_for()
    stub.script(reply({"models": [{"name": "jev"}]}), reply({"error": f"Bad key {KEY}"}, 401))
    assert await client.list_models() == (ModelInfo("jev"),)
    assert (stub.requests[0].method, stub.requests[0].path) == ("GET", "/v1/models")
    with pytest.raises(DecisionError, match=r"Unauthorized \(401\): Bad key \*\*\*"):
        await client.list_models()


def test_one_client_serves_threads_and_loops(client_for):
    client = client_for()

    def ask(number):
        call = client.ask_sync if number % 3 else lambda *given: asyncio.run(client.ask(*given))
        return call(str(number), QUESTIONS).id

    with ThreadPoolExecutor(6) as threads:
        assert [*threads.map(ask, range(36))] == [*map(str, range(36))]


async def test_a_blocking_call_works_inside_a_running_loop(client_for):
    client = client_for()
    ids = [(await client.ask("a", QUESTIONS)).id, client.ask_sync("b", QUESTIONS).id]
    assert [*ids, (await client.ask("c", QUESTIONS)).id] == ["a", "b", "c"]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@posix_only("fork")
def test_a_forked_child_shares_no_connection_with_its_parent(client_for, stub):
    client = client_for(timeout=20)
    client.ask_sync("parent", QUESTIONS)
    if (child := os.fork()) == 0:
        try:
            answered = client.ask_sync("child", QUESTIONS).id
            client.close()
            os._exit(answered != "child")
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
    assert client.ask_sync("parent", QUESTIONS).id == "parent"
    assert [each.connection for each in stub.requests] == [0, 1, 0]


@pytest.mark.slow
async def test_a_dropped_client_closes_its_connections(stub):
    from minos_bridge import connect

    await connect("systemone", base_url=stub.url).ask("x", QUESTIONS)
    gc.collect()
    await until(lambda: not stub.open_connections)
