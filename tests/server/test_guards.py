import asyncio
import gzip
import select
import socket
import threading
import time
from contextlib import ExitStack, suppress

import httpx
import pytest
from fastapi import FastAPI

from minos_bridge.server import bodies, create_app
from minos_bridge.server.bodies import MAX_BODY_BYTES
from minos_bridge.testing import ScriptedClient
from tests.support.gateway import Held, body, connection, eventually, head, serving, status


async def call(app, headers=None, peer="127.0.0.1", method="POST", path="/v1/systemone", content=None):
    """A request straight to the app. No socket opens, so `peer` and Host are only labels."""
    async with httpx.AsyncClient(transport=httpx.ASGITransport(app, client=(peer, 1))) as client:
        return await client.request(method, "http://localhost:8000" + path, content=content or body(), headers=headers)


@pytest.mark.parametrize(
    ("headers", "expected"),
    [
        *[({"host": host}, 200) for host in ("localhost", "LOCALHOST:80", "127.0.0.1:8000", "[::1]:8000")],
        *[({"host": host}, 403) for host in ("", "a.test", "localhost.a.test", "127.0.0.1.a.test", "localhost:1@a")],
        ({"origin": "http://localhost:8000"}, 200),
        *[({"origin": origin}, 403) for origin in ("https://a.test", "null", "http://localhost:3000", "")],
        *[({name: "192.0.2.1"}, 403) for name in ("forwarded", "x-forwarded-for", "x-real-ip")],
    ],
    ids=str,
)
async def test_without_keys_only_this_machine_and_no_foreign_page_is_answered(headers, expected):
    pipeline = ScriptedClient()
    assert (await call(create_app(pipeline), headers)).status_code == expected
    assert len(pipeline.requests) == (expected == 200)


async def test_without_keys_a_loopback_host_header_does_not_admit_another_machine():
    assert (await call(create_app(ScriptedClient()), peer="192.0.2.1")).status_code == 403
    assert (await call(create_app(ScriptedClient(), allow_anyone=True), peer="192.0.2.1")).status_code == 200


@pytest.mark.parametrize(
    ("headers", "expected"),
    [
        *[({"authorization": given}, 200) for given in ("Bearer one", "bearer  two")],
        ({"x-api-key": "two"}, 200),
        ({}, 401),
        *[({"authorization": given}, 401) for given in ("Bearer on", "Bearer", "one", "Basic one", b"Bearer \xff")],
    ],
    ids=str,
)
async def test_with_keys_a_caller_needs_one(headers, expected):
    app = create_app(ScriptedClient(), keys=["one", "two"])
    assert (await call(app, {"host": "a.test", **headers}, "192.0.2.1")).status_code == expected


async def test_only_the_health_check_needs_no_key():
    app = create_app(ScriptedClient(), keys=["one"])
    assert (await call(app, method="GET", path="/health")).status_code == 200
    assert (await call(app, method="GET", path="/v1/models")).status_code == 401


@pytest.mark.parametrize("keys", ["secret", [], [""], ["a b"], [None]])
def test_keys_that_would_leave_it_open_or_shut_are_refused(keys):
    with pytest.raises((TypeError, ValueError)):
        create_app(ScriptedClient(), keys=keys)


async def test_a_websocket_is_turned_away():
    sent = asyncio.Queue()
    await create_app(ScriptedClient())({"type": "websocket"}, None, sent.put)
    assert sent.get_nowait() == {"type": "websocket.close"}


async def test_it_mounts_in_fastapi_with_its_guards():
    site = FastAPI()
    site.mount("/v1", create_app(ScriptedClient({"q": 0.75})))
    assert (await call(site, path="/v1/v1/systemone")).json()["answers"]["q"]["noul"] == 0.75
    assert (await call(site, {"host": "a.test"}, path="/v1/v1/systemone")).status_code == 403


async def test_a_pipeline_that_raises_is_logged_by_type_and_place_without_the_state(caplog):
    def broken_stage(request):
        raise LookupError(request.state) from ValueError(request.state)

    response = await call(create_app(ScriptedClient(broken_stage)), content=body("Card 4242"))
    assert response.status_code == 500 and "LookupError" in caplog.text and "broken_stage" in caplog.text
    assert "Card" not in response.text + caplog.text


async def test_calls_and_bytes_in_flight_are_bounded_and_given_back(monkeypatch):
    monkeypatch.setattr("minos_bridge.server.app.MAX_BYTES_IN_FLIGHT", 300_000)
    large = {"content": gzip.compress(body("x" * 200_000)), "headers": {"content-encoding": "gzip"}}
    dense = {"content": body(questions={"q": {"type": "noul", "instructions": [0] * 3000}})}  # 9 KB until parsed
    for limit, options in ((1, {}), (10, large), (10, dense)):
        app = create_app(pipeline := Held(), max_in_flight=limit)
        first = asyncio.create_task(call(app, **options))
        while not pipeline.requests:
            await asyncio.sleep(0)
        second = await asyncio.wait_for(call(app, **options), 30)
        assert (second.status_code, second.headers["retry-after"]) == (429, "1")
        pipeline.release.set()
        assert (await first).status_code == (await call(app, **options)).status_code == 200


async def test_large_requests_leave_room_for_smaller_ones(monkeypatch):
    monkeypatch.setattr("minos_bridge.server.app.MAX_BYTES_IN_FLIGHT", 4_000_000)
    app, calls = create_app(pipeline := Held()), []

    async def is_admitted(size):
        before = len(pipeline.requests)
        calls.append(asyncio.create_task(call(app, content=body("x" * size))))
        while len(pipeline.requests) == before and not calls[-1].done():
            await asyncio.sleep(0.001)
        return not calls[-1].done()

    sizes = [999_000] * 4 + [500_000] * 2 + [200_000, 150_000, 150_000] + [100_000] * 5
    assert [await is_admitted(size) for size in sizes] == [1, 1, 1, 0, 1, 0, 1, 1, 0, 1, 1, 1, 1, 1]
    pipeline.release.set()
    assert sorted(reply.status_code for reply in await asyncio.gather(*calls)) == [200] * 11 + [429] * 3


async def test_a_timeout_error_of_the_pipelines_own_is_not_a_slow_body():
    def times_out(request):
        raise TimeoutError

    assert (await call(create_app(ScriptedClient(times_out)))).status_code == 500


@pytest.mark.slow
def test_connections_past_the_limit_get_a_429_and_idle_ones_lock_nobody_out():
    with serving(create_app(ScriptedClient()), max_connections=4) as url, ExitStack() as stack:
        replies = []
        for _ in range(6):
            opened = stack.enter_context(connection(url))
            opened.sendall(head(len(body())) + body())
            replies.append(opened.recv(65536))
            assert b"connection: close" not in replies[-1] or not opened.recv(1)
        assert [b"connection: close" in reply for reply in replies] == [False] * 2 + [True] * 4
        assert all(reply.startswith(b"HTTP/1.1 200") for reply in replies)
        *_, surplus = (stack.enter_context(connection(url)) for _ in range(3))
        assert status(surplus) == 429


async def test_a_cancellation_from_outside_passes_through():
    task = asyncio.create_task(call(create_app(pipeline := Held())))
    while not pipeline.requests:
        await asyncio.sleep(0)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task


@pytest.mark.parametrize("mounted", [False, True])
@pytest.mark.slow
def test_a_caller_that_hangs_up_cancels_its_call(mounted, caplog):
    app = create_app(pipeline := Held(), max_in_flight=1)
    if mounted:
        site = FastAPI()
        site.middleware("http")(lambda request, call_next: call_next(request))
        site.mount("/", app)
    with serving(site if mounted else app) as url:
        with connection(url) as opened:
            opened.sendall(head(len(body())) + body())
            eventually(lambda: pipeline.requests)
        eventually(lambda: pipeline.cancelled)
        pipeline.release.set()
        assert httpx.post(url + "/v1/systemone", content=body()).status_code == 200
    assert "ERROR" not in caplog.text


@pytest.fixture(scope="module")
def impatient():
    with serving(create_app(ScriptedClient(), read_timeout=0.3), read_timeout=0.3) as url:
        yield url


def drip(opened, piece):
    """Send the piece again and again, never pausing for as long as the timeout, until the server speaks."""
    with suppress(ConnectionError):
        while not select.select([opened], [], [], 0.02)[0]:
            opened.sendall(piece)


@pytest.mark.parametrize(
    ("start", "piece"),
    [(b"", b""), (b"POST /v1/systemone HTTP/1.1\r\nX: ", b"a"), (head(9999), b""), (head(9999), b" ")],
    ids=["silence", "dripped head", "no body", "dripped body"],
)
@pytest.mark.slow
def test_a_slow_request_is_a_408(impatient, start, piece):
    with connection(impatient) as opened:
        opened.sendall(start)
        drip(opened, piece)
        assert status(opened) == 408


@pytest.mark.slow
def test_the_rest_of_a_refused_body_cannot_hold_the_connection(impatient):
    with connection(impatient) as opened, suppress(ConnectionResetError):
        opened.sendall(head(MAX_BODY_BYTES + 1))
        assert status(opened) in (413, 408)
        while True:
            drip(opened, b" ")
            if not opened.recv(65536):
                break


@pytest.mark.slow
def test_a_slow_call_and_an_idle_connection_are_not_slow_requests():
    async def slowly(request):
        await asyncio.sleep(1.2)
        return {}

    app = create_app(ScriptedClient(slowly, {}), read_timeout=1)
    with serving(app, read_timeout=1) as url, httpx.Client() as client:
        first = client.post(url + "/v1/systemone", content=body())
        opened = first.extensions["network_stream"].get_extra_info("socket")
        assert first.status_code == 200 and not select.select([opened], [], [], 1.2)[0]


@pytest.mark.slow
def test_endless_headers_trailers_and_bodies_are_cut_off():
    chunked = b"POST /v1/systemone HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\n"
    cases = [
        (b"POST /", b"a" * 30_000, 431),
        (chunked[:-2], b"X: y\r\n" * 5000, 431),
        (chunked + b"0\r\n", b"X: y\r\n" * 5000, 431),
        (chunked, b"400000\r\n" + b" " * 0x400000 + b"\r\n", 413),
    ]
    with serving(create_app(ScriptedClient())) as url, ExitStack() as stack:
        for start, piece, expected in cases:
            opened = stack.enter_context(connection(url))
            opened.sendall(start)
            drip(opened, piece)
            assert status(opened) == expected


@pytest.mark.slow
def test_a_caller_that_stops_reading_is_dropped():
    data = body(questions={"q": {"type": "score", "criteria": ["x" * (16 << 20), "y"]}})  # the reply repeats it
    with serving(create_app(ScriptedClient()), read_timeout=0.5) as url, connection(url) as opened:
        opened.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 64 << 10)
        opened.sendall(head(len(data)) + data)
        assert status(opened) == 200
        with pytest.raises(ConnectionError):
            for _ in range(600):
                opened.sendall(b"\r\n")
                time.sleep(0.05)


def test_a_reply_is_one_write_and_none_is_lost_at_a_close():
    with serving(create_app(ScriptedClient())) as url, connection(url) as opened:
        opened.sendall(head(len(body())) + body())
        assert opened.recv(65536).endswith(b"}")
        for ending in (b"", b"Connection: close\r\n"):
            opened.sendall(b"HEAD /health HTTP/1.1\r\nHost: localhost\r\n%b\r\n" % ending)
            assert status(opened) == 200


@pytest.mark.parametrize("cut", [0, 60, -len(body()) - 1, -len(body()), -5])
@pytest.mark.slow
def test_an_offer_of_http_2_is_declined_and_the_request_answered(cut, caplog):
    sent = head(len(body()), "Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AA\r\n") + body()
    with serving(create_app(pipeline := ScriptedClient())) as url, connection(url) as opened:
        for _ in range(2):
            opened.sendall(sent[:cut])
            time.sleep(0.02)
            opened.sendall(sent[cut:])
            assert status(opened) == 200
    assert [each.state for each in pipeline.requests] == ["Late."] * 2 and "WARNING" not in caplog.text


async def test_a_large_request_is_read_while_others_are_served(monkeypatch):
    reading, served = threading.Event(), threading.Event()

    def unpack(data, *rest, real=bodies.unpack):
        if len(data) > 1000:
            reading.set()
            assert served.wait(20)
        return real(data, *rest)

    monkeypatch.setattr(bodies, "unpack", unpack)
    app = create_app(ScriptedClient())
    large = asyncio.create_task(call(app, {"content-encoding": "gzip"}, content=gzip.compress(body("x" * 200_000))))
    await asyncio.to_thread(reading.wait, 20)
    assert (await call(app)).status_code == 200
    served.set()
    assert (await large).status_code == 200


@pytest.mark.slow
def test_clients_are_closed_with_the_server_only_if_asked():
    for close in (False, True):
        main, other = ScriptedClient(), ScriptedClient()
        with serving(create_app(main, pipelines={"other": other}, close_clients=close)):
            assert not main.closed
        assert main.closed == other.closed == close
