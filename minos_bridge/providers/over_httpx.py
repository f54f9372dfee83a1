"""The transport for a caller's own client: httpx or httpx2, async or sync."""

import asyncio
import contextvars
import copy
import sys
import threading
from concurrent.futures import Future
from contextlib import aclosing, closing
from http.cookiejar import CookieJar, DefaultCookiePolicy
from math import isfinite
from time import monotonic
from types import ModuleType
from typing import Any

from .._core.checks import wrong_type
from .transport import STALE_SECONDS, Body, NoResponse, Reply


class HttpxTransport:
    """Sends through a lent client, with its settings, hooks and transports. The client is never changed or closed."""

    def __init__(self, client: object, timeout: float) -> None:
        for library in filter(None, map(sys.modules.get, ("httpx", "httpx2"))):
            if isinstance(client, library.AsyncClient | library.Client):
                self._client, self._library, self._timeout = client, library, timeout
                return
        raise wrong_type(client, "http_client", "an httpx or httpx2 AsyncClient or Client")

    def target(self, url: str, headers: dict[str, str]) -> tuple[str, dict[str, str]]:
        """The URL and the headers."""
        return url, headers

    def open(self) -> "_Connections":
        """The client's stand-in on the running loop."""
        return _Connections(self._client, self._library, self._timeout)


class _Connections:
    """A shallow copy of the lent client with empty pools of its own.

    An httpx pool belongs to one event loop and one process, and a client of ours is used from many. A transport
    of the caller's own making is shared as it is, and asked to keep no connection for another loop to find.
    """

    def __init__(self, lent: Any, library: ModuleType, timeout: float) -> None:
        self._lent, self._library = lent, library
        self._timeout = timeout if isfinite(timeout) else None
        self._is_async = isinstance(lent, library.AsyncClient)
        self._own: list[Any] = []
        self._client = client = copy.copy(lent)
        client._transport = self._with_own_pool(lent._transport)
        client._mounts = {pattern: self._with_own_pool(each) for pattern, each in lent._mounts.items()}
        jar = CookieJar(_NoNewCookies())
        for cookie in lent.cookies.jar:
            jar.set_cookie(cookie)
        client.cookies = jar

    def _with_own_pool(self, transport: Any) -> Any:
        stock = type(transport) in (self._library.AsyncHTTPTransport, self._library.HTTPTransport)
        if not stock or vars(transport).keys() != {"_pool"}:
            return transport
        twin = copy.copy(transport)
        twin._pool = pool = copy.copy(transport._pool)
        pool._connections, pool._requests = [], []
        pool._optional_thread_lock = type(pool._optional_thread_lock)()
        self._own.append(twin)
        return twin

    async def send(self, target: tuple[str, dict[str, str]], body: bytes | None, *, again: bool = True) -> Reply:
        """POST the body, or GET without one."""
        if self._lent.is_closed:
            raise NoResponse("the http_client is closed")
        library, started, steps = self._library, monotonic(), _Steps()
        try:
            request = self._client.build_request(
                "GET" if body is None else "POST",
                target[0],
                headers=target[1],
                content=body,
                timeout=self._timeout,
                extensions={"trace": steps.anote if self._is_async else steps.note},
            )
            if self._client._transport_for_url(request.url) not in self._own:
                request.headers["Connection"] = "close"
            return await (self._exchange(request) if self._is_async else self._exchange_in_thread(request))
        except library.TimeoutException:
            raise TimeoutError from None
        except (library.HTTPError, library.InvalidURL, library.StreamError, OSError, UnicodeError) as error:
            dropped = isinstance(error, library.NetworkError) or "disconnected" in str(error)
            if not (again and dropped and steps.reused_and_unanswered() and monotonic() - started < STALE_SECONDS):
                raise NoResponse(str(error) or type(error).__name__) from None
        return await self.send(target, body, again=False)

    async def _exchange(self, request: Any) -> Reply:
        async with aclosing(await self._client.send(request, stream=True, follow_redirects=False)) as response:
            if response.is_stream_consumed:
                return _already_read(response)
            received = _body(response)
            async with aclosing(response.aiter_raw()) as chunks:
                async for chunk in chunks:
                    received.add(chunk)
            return received.reply()

    async def _exchange_in_thread(self, request: Any) -> Reply:
        """A thread for each call: a pool would cap the calls in flight, and hold up the exit for an abandoned one."""
        outcome: Future[Reply] = Future()
        outcome.set_running_or_notify_cancel()
        abandoned = threading.Event()

        def exchange() -> Reply:
            with closing(self._client.send(request, stream=True, follow_redirects=False)) as response:
                if response.is_stream_consumed:
                    return _already_read(response)
                received = _body(response)
                for chunk in response.iter_raw():
                    if abandoned.is_set():
                        break
                    received.add(chunk)
                return received.reply()

        def run() -> None:
            try:
                outcome.set_result(exchange())
            except BaseException as error:
                outcome.set_exception(error)

        threading.Thread(target=contextvars.copy_context().run, args=(run,), daemon=True).start()
        try:
            return await asyncio.wrap_future(outcome)
        finally:
            abandoned.set()

    async def aclose(self) -> None:
        """Close the copy's pools."""
        for transport in self._own:
            if self._is_async:
                await transport.aclose()
            else:
                transport.close()


class _NoNewCookies(DefaultCookiePolicy):
    """Sends the cookies that the caller set, and keeps none of a server's."""

    def set_ok(self, cookie: object, request: object) -> bool:
        return False


class _Steps(set[str]):
    """The steps of one exchange that httpcore reports."""

    def note(self, step: str, _: object) -> None:
        self.add(step.partition(".")[2])

    async def anote(self, step: str, _: object) -> None:
        self.note(step, _)

    def reused_and_unanswered(self) -> bool:
        opened_or_answered = {"connect_tcp.started", "connect_unix_socket.started", "receive_response_headers.complete"}
        return "send_request_headers.started" in self and self.isdisjoint(opened_or_answered)


def _body(response: Any) -> Body:
    # Of a repeated header the first counts, as with aiohttp; httpx would join them.
    return Body(response.status_code, dict(reversed(response.headers.multi_items())))


def _already_read(response: Any) -> Reply:
    """The response of a mock, or one that an event hook has read."""
    received = _body(response)
    received.add(response.content)
    return received.reply(decompressed=True)
