"""Sends through a caller's httpx or httpx2 client, async or sync, from any event loop and after a fork.

An httpx connection pool belongs to one event loop and one process, and httpx has no public way to copy a client. So
`PoolCopies` reads private attributes of httpx and httpcore, and no other code does. Invariants:

1. The caller's client is never changed or closed.
2. A pool is copied only if its layout is the known one. Any other transport is shared with the caller as it is.
3. A request on a shared transport asks for `Connection: close`, so it leaves no connection for another loop to find.
   In a forked child it refuses to write to a connection that is already open.
"""

import copy
import os
import sys
import threading
from collections.abc import Callable, Collection
from contextlib import aclosing, closing
from functools import partial
from http.cookiejar import CookieJar, DefaultCookiePolicy
from math import isfinite
from typing import Any, TypeVar

from .._core.checks import wrong_type
from .threads import Workers
from .transport import HttpResponse, NoResponse, ResponseBuffer

T = TypeVar("T")

_POOL_STATE = ("_connections", "_requests", "_optional_thread_lock")
_POOL_SETTINGS = ("_proxy_headers", "_proxy_auth", "_socket_options")
_CONTAINERS: Any = (Collection, Callable)


def library_of(item: object, *classes: str) -> Any:
    """The module, httpx or httpx2, in which the object is an instance of one of these classes. Neither is imported."""
    for library in filter(None, map(sys.modules.get, ("httpx", "httpx2"))):
        if any(isinstance(item, getattr(library, name)) for name in classes):
            return library
    return None


def copy_without_closing(original: T) -> T:
    """A shallow copy that leaves open what it shares. The classes of openai and Google close as they are dropped."""
    duplicate = copy.copy(original)
    vars(duplicate).update(close=_do_nothing, aclose=_do_nothing_async)
    return duplicate


def _do_nothing() -> None:
    pass


async def _do_nothing_async() -> None:
    pass


class PoolCopies:
    """Empty copies of an httpx client's connection pools, with the same settings, for one event loop."""

    def __init__(self, client: Any) -> None:
        self._client = client
        self._library = library_of(client, "Client", "AsyncClient")
        self._copies: dict[Any, Any] = {}

    def copy_client(self) -> tuple[Any, list[Any]]:
        """A copy of the client as it is now, on these pools; and the parts that it still shares with the client."""
        original = self._client
        client, jar = copy_without_closing(original), CookieJar(_NoNewCookies())
        for cookie in original.cookies.jar:
            jar.set_cookie(cookie)
        client.cookies = jar
        if "send" in vars(original) or not vars(original).keys() >= {"_transport", "_mounts"}:
            return client, [original]
        client._transport = self._copy(original._transport)
        client._mounts = {pattern: self._copy(transport) for pattern, transport in original._mounts.items()}
        transports = filter(None, (client._transport, *client._mounts.values()))
        return client, [transport for transport in transports if transport not in self._copies.values()]

    def _copy(self, transport: Any) -> Any:
        is_stock = type(transport) in (self._library.AsyncHTTPTransport, self._library.HTTPTransport)
        if not is_stock or vars(transport).keys() != {"_pool"}:
            return transport
        if transport not in self._copies:
            if not _has_known_layout(transport._pool):
                return transport
            self._copies[transport] = duplicate = copy.copy(transport)
            duplicate._pool = pool = copy.copy(transport._pool)
            vars(pool).update({name: type(getattr(pool, name))() for name in _POOL_STATE})
        return self._copies[transport]

    async def close_idle(self) -> None:
        """Close the connections that are not in use. A server that dropped one has most likely dropped the others."""
        for transport in list(self._copies.values()):
            for connection in transport._pool.connections:
                if connection.is_idle():
                    await _close(connection)

    async def aclose(self) -> None:
        """Close every connection."""
        for transport in list(self._copies.values()):
            await _close(transport)


async def _close(resource: Any) -> None:
    if hasattr(resource, "aclose"):
        await resource.aclose()
    else:
        resource.close()


class _NoNewCookies(DefaultCookiePolicy):
    """Sends the cookies that the caller set, and keeps none of a server's."""

    def set_ok(self, cookie: object, request: object) -> bool:
        return False


def _has_known_layout(pool: object) -> bool:
    """Whether the pool keeps its connections where they are expected, and has no other place to keep any."""
    members = vars(pool)
    containers = {name for name, item in members.items() if isinstance(item, _CONTAINERS) and not isinstance(item, str)}
    return members.keys() >= {*_POOL_STATE} and containers <= {*_POOL_STATE, *_POOL_SETTINGS}


def socket_path(client: Any) -> str | None:
    """The Unix socket that the client connects to, whatever the URL. `AttributeError` if httpcore has renamed it."""
    pool = getattr(getattr(client, "_transport", None), "_pool", None)
    return None if pool is None or not type(pool).__module__.startswith("httpcore") else pool._uds


def first_values(headers: Any) -> dict[str, str]:
    """httpx headers by lower-case name. Of a repeated one the first counts, as with aiohttp; httpx would join them."""
    return dict(reversed(headers.multi_items()))


def response_parts(response: Any) -> HttpResponse:
    """An httpx response's parts. One that a hook raised before its body was read has an empty body."""
    try:
        content = response.content
    except RuntimeError:  # either library's ResponseNotRead
        content = b""
    return response.status_code, first_values(response.headers), content


class HttpxClientTransport:
    """The transport for `http_client=`, with that client's settings, hooks and transports."""

    def __init__(self, client: object, timeout: float) -> None:
        if library_of(client, "Client", "AsyncClient") is None:
            raise wrong_type(client, "http_client", "an httpx or httpx2 AsyncClient or Client")
        self._client, self._timeout, self._process = client, timeout, os.getpid()

    def target(self, url: str, headers: dict[str, str]) -> tuple[str, dict[str, str]]:
        """The URL and the headers."""
        return url, headers

    def open(self) -> "_Connections":
        """The client's pools on the running loop."""
        return _Connections(self._client, self._timeout, is_forked=os.getpid() != self._process)


class _Connections:
    """Sends each request through a new copy of the client, so that a hook or a patch counts from the next call."""

    def __init__(self, client: Any, timeout: float, *, is_forked: bool) -> None:
        self._client, self._is_forked = client, is_forked
        self._library = library = library_of(client, "Client", "AsyncClient")
        self._timeout = timeout if isfinite(timeout) else None
        self._pools = PoolCopies(client)
        self._workers = None if isinstance(client, library.AsyncClient) else Workers()
        # A subclass with its own `send` may keep a token or a count on the instance, which a copy would lose.
        classes = set(type(client).__mro__) - {library.AsyncClient, library.Client}
        self._has_own_send = any("send" in vars(base) for base in classes)

    async def send(self, target: tuple[str, dict[str, str]], body: bytes | None) -> HttpResponse:
        """POST the body, or GET without one."""
        if self._client.is_closed:
            raise NoResponse("the http_client is closed")
        client, shared = (self._client, [self._client]) if self._has_own_send else self._pools.copy_client()
        library, trace = self._library, _Trace(may_reuse=not (shared and self._is_forked))
        try:
            request = client.build_request(
                "GET" if body is None else "POST",
                target[0],
                headers=target[1],
                content=body,
                timeout=self._timeout,
                extensions={"trace": trace.note_async if self._workers is None else trace.note},
            )
            if shared:
                request.headers["Connection"] = "close"
            if self._workers is None:
                return await _exchange(client, request)
            abandoned = threading.Event()
            try:
                return await self._workers.run(partial(_exchange_blocking, client, request, abandoned))
            finally:
                abandoned.set()
        except library.TimeoutException:
            raise TimeoutError from None
        except library.HTTPStatusError as error:  # from a hook that calls `raise_for_status`
            return response_parts(error.response)
        except (library.HTTPError, library.InvalidURL, library.StreamError, OSError, UnicodeError) as error:
            was_dropped = isinstance(error, library.NetworkError | library.RemoteProtocolError)
            if was_stale := was_dropped and trace.reused_and_unanswered():
                await self._pools.close_idle()
            raise NoResponse(str(error) or type(error).__name__, was_stale=was_stale) from None

    async def aclose(self) -> None:
        """Free the threads and the connections."""
        if self._workers is not None:
            self._workers.close()
        await self._pools.aclose()


async def _exchange(client: Any, request: Any) -> HttpResponse:
    async with aclosing(await client.send(request, stream=True, follow_redirects=False)) as response:
        buffer = ResponseBuffer(response.status_code, first_values(response.headers))
        if is_decoded := response.is_stream_consumed:  # by a mock or an event hook
            buffer.add(response.content)
        else:
            async with aclosing(response.aiter_raw()) as chunks:
                async for chunk in chunks:
                    buffer.add(chunk)
        return buffer.finish(is_decoded=is_decoded)


def _exchange_blocking(client: Any, request: Any, abandoned: threading.Event) -> HttpResponse:
    with closing(client.send(request, stream=True, follow_redirects=False)) as response:
        buffer = ResponseBuffer(response.status_code, first_values(response.headers))
        is_decoded = response.is_stream_consumed
        for chunk in [response.content] if is_decoded else response.iter_raw():
            if abandoned.is_set():
                break
            buffer.add(chunk)
        return buffer.finish(is_decoded=is_decoded)


class _Trace:
    """The events of one request that httpcore reports through its `trace` extension."""

    def __init__(self, may_reuse: bool) -> None:
        self._may_reuse = may_reuse
        self._events: set[str] = set()

    def note(self, event: str, _: object) -> None:
        self._events.add(event.partition(".")[2])
        if not self._may_reuse and self.reused_and_unanswered():  # nothing has been written yet
            raise RuntimeError(
                "The http_client holds a connection that may be the parent process's, which would mix up their "
                "answers. Build the http_client after the fork."
            )

    async def note_async(self, event: str, _: object) -> None:
        self.note(event, _)

    def reused_and_unanswered(self) -> bool:
        opened_or_answered = {"connect_tcp.started", "connect_unix_socket.started", "receive_response_headers.complete"}
        return "send_request_headers.started" in self._events and self._events.isdisjoint(opened_or_answered)
