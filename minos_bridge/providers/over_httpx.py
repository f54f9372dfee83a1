"""The transport for a caller's own client: httpx or httpx2, async or sync."""

import os
import threading
from contextlib import aclosing, closing
from functools import partial
from math import isfinite
from time import monotonic
from types import ModuleType
from typing import Any

from .._core.checks import wrong_type
from .lending import Pools, first_values, library_of, reply_of
from .threads import Workers
from .transport import Body, NoResponse, Reply, died_at_once


class HttpxTransport:
    """Sends through a lent client, with its settings, hooks and transports. The client is never changed or closed."""

    def __init__(self, client: object, timeout: float) -> None:
        if (library := library_of(client)) is None:
            raise wrong_type(client, "http_client", "an httpx or httpx2 AsyncClient or Client")
        self._client, self._library, self._timeout = client, library, timeout
        self._process = os.getpid()

    def target(self, url: str, headers: dict[str, str]) -> tuple[str, dict[str, str]]:
        """The URL and the headers."""
        return url, headers

    def open(self) -> "_Connections":
        """The client's stand-in on the running loop."""
        return _Connections(self._client, self._library, self._timeout, os.getpid() != self._process)


class _Connections:
    """Sends each request through a new copy of the lent client, so that a hook or a patch counts from the next call.

    What cannot be given a pool of its own is asked to keep no connection for another loop or process to find.
    """

    def __init__(self, lent: Any, library: ModuleType, timeout: float, is_forked: bool) -> None:
        self._lent, self._library, self._is_forked = lent, library, is_forked
        self._timeout = timeout if isfinite(timeout) else None
        self._pools = Pools(lent)
        self._workers = None if isinstance(lent, library.AsyncClient) else Workers()
        # A subclass with its own `send` may keep a token or a count on the instance, which a copy would lose.
        classes = [each for each in type(lent).__mro__ if each not in (library.AsyncClient, library.Client)]
        self._is_copied = not any("send" in vars(each) for each in classes)

    def _client(self) -> tuple[Any, bool]:
        """The client for one request, and whether its connections are shared with the caller's."""
        if not self._is_copied:
            return self._lent, True
        client, shared = self._pools.lend()
        return client, bool(shared)

    async def send(self, target: tuple[str, dict[str, str]], body: bytes | None, resend: bool = True) -> Reply:
        """POST the body, or GET without one."""
        if self._lent.is_closed:
            raise NoResponse("the http_client is closed")
        client, is_shared = self._client()
        library, started, steps = self._library, monotonic(), _Steps(may_reuse=not (is_shared and self._is_forked))
        try:
            request = client.build_request(
                "GET" if body is None else "POST",
                target[0],
                headers=target[1],
                content=body,
                timeout=self._timeout,
                extensions={"trace": steps.anote if self._workers is None else steps.note},
            )
            if is_shared:
                request.headers["Connection"] = "close"
            if self._workers is None:
                return await _exchange(client, request)
            abandoned = threading.Event()
            try:
                reply: Reply = await self._workers.run(partial(_exchange_blocking, client, request, abandoned))
                return reply
            finally:
                abandoned.set()
        except library.TimeoutException:
            raise TimeoutError from None
        except library.HTTPStatusError as error:  # from a hook that calls `raise_for_status`
            return reply_of(error.response)
        except (library.HTTPError, library.InvalidURL, library.StreamError, OSError, UnicodeError) as error:
            dropped = isinstance(error, library.NetworkError) or "disconnected" in str(error)
            if not (resend and dropped and steps.reused_and_unanswered() and died_at_once(started)):
                raise NoResponse(str(error) or type(error).__name__) from None
        return await self.send(target, body, resend=False)

    async def aclose(self) -> None:
        """Free the threads and the connections."""
        if self._workers is not None:
            self._workers.close()
        await self._pools.aclose()


async def _exchange(client: Any, request: Any) -> Reply:
    async with aclosing(await client.send(request, stream=True, follow_redirects=False)) as response:
        if response.is_stream_consumed:
            return _already_read(response)
        received = _body(response)
        async with aclosing(response.aiter_raw()) as chunks:
            async for chunk in chunks:
                received.add(chunk)
        return received.reply()


def _exchange_blocking(client: Any, request: Any, abandoned: threading.Event) -> Reply:
    with closing(client.send(request, stream=True, follow_redirects=False)) as response:
        if response.is_stream_consumed:
            return _already_read(response)
        received = _body(response)
        for chunk in response.iter_raw():
            if abandoned.is_set():
                break
            received.add(chunk)
        return received.reply()


class _Steps(set[str]):
    """The steps of one exchange that httpcore reports."""

    def __init__(self, may_reuse: bool) -> None:
        self._may_reuse = may_reuse

    def note(self, step: str, _: object) -> None:
        self.add(step.partition(".")[2])
        if not self._may_reuse and self.reused_and_unanswered():  # nothing has been written yet
            raise RuntimeError(
                "The http_client holds a connection that may be the parent process's, which would mix up their "
                "answers. Build the http_client after the fork."
            )

    async def anote(self, step: str, _: object) -> None:
        self.note(step, _)

    def reused_and_unanswered(self) -> bool:
        opened_or_answered = {"connect_tcp.started", "connect_unix_socket.started", "receive_response_headers.complete"}
        return "send_request_headers.started" in self and self.isdisjoint(opened_or_answered)


def _body(response: Any) -> Body:
    return Body(response.status_code, first_values(response.headers))


def _already_read(response: Any) -> Reply:
    """The response of a mock, or one that an event hook has read."""
    received = _body(response)
    received.add(response.content)
    return received.reply(decompressed=True)
