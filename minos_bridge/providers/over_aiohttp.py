"""The default transport. Everything that aiohttp would work out on each call is settled beforehand."""

import asyncio
import ssl
from collections.abc import Mapping
from time import monotonic
from typing import Any
from weakref import WeakKeyDictionary

import aiohttp
from aiohttp.abc import AbstractStreamWriter
from aiohttp.http import HttpProcessingError
from multidict import CIMultiDict, istr
from yarl import URL

from .transport import Body, NoResponse, Reply, died_at_once

_WRITE_BYTES = 2**18  # the event loop copies whatever the socket does not take at once


def target(url: str, headers: Mapping[str, str]) -> tuple[URL, CIMultiDict[str]]:
    """The URL and the headers, parsed. They are not the session's own, which aiohttp would also show to a proxy."""
    return URL(url), CIMultiDict((istr(name), value) for name, value in headers.items())


class _Bytes(aiohttp.Payload):
    """A body written in views. Above 1 MiB aiohttp's own warns, and the `BytesIO` it advises copies every piece."""

    _autoclose = True

    @property
    def size(self) -> int:
        return len(self._value)

    def decode(self, encoding: str = "utf-8", errors: str = "strict") -> str:
        return str(self._value, encoding, errors)

    async def write(self, writer: AbstractStreamWriter) -> None:
        whole = memoryview(self._value)
        for start in range(0, len(whole), _WRITE_BYTES):
            await writer.write(whole[start : start + _WRITE_BYTES])


class _Connector(aiohttp.TCPConnector):
    """Notes when each task last opened a connection, which tells a new one from a reused one at no cost a call.

    The hook is private to aiohttp. Under a release that does not call it, no connection counts as reused.
    """

    def __init__(self, context: ssl.SSLContext | None, *, force_close: bool) -> None:
        super().__init__(limit=0, ssl=context or True, force_close=force_close)
        self._opened_at: WeakKeyDictionary[Any, float] = WeakKeyDictionary()
        self._is_hooked = False

    async def _create_connection(self, *args: Any, **kwargs: Any) -> Any:
        self._opened_at[asyncio.current_task()], self._is_hooked = monotonic(), True
        return await super()._create_connection(*args, **kwargs)

    def was_stale(self, started: float) -> bool:
        """Whether the current task's request, which has just failed, went to a reused connection that was closing."""
        return self._is_hooked and self._opened_at.get(asyncio.current_task(), -1.0) < started and died_at_once(started)


class AiohttpConnections:
    """A session on the running loop, with no limit on connections and no timeout of its own."""

    def __init__(self, proxy: str | None, context: ssl.SSLContext | None, *, keep_alive: bool = True) -> None:
        self._settings = proxy, context
        self._connector = _Connector(context, force_close=not keep_alive)
        self._session = aiohttp.ClientSession(
            connector=self._connector,
            proxy=proxy,
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(total=None),
            auto_decompress=False,
        )

    async def send(self, target: tuple[URL, CIMultiDict[str]], body: bytes | None, resend: bool = True) -> Reply:
        """POST the body, or GET without one."""
        started, response = monotonic(), None
        try:
            response = await self._session.request(
                "GET" if body is None else "POST",
                target[0],
                headers=target[1],
                data=None if body is None else _Bytes(body),
                allow_redirects=False,
            )
            if not (resend and _is_farewell(response) and self._connector.was_stale(started)):
                content, received = response.content, Body(response.status, response.headers)
                while not content.at_eof():
                    received.add(await content.readany())
                return received.reply()
        except (aiohttp.ClientError, HttpProcessingError, OSError, ValueError) as error:
            dropped = response is None and isinstance(error, aiohttp.ClientConnectionError)
            if not (dropped and resend and self._connector.was_stale(started)):
                raise NoResponse(_describe(error)) from None
        finally:
            if response is not None and not response.closed:
                response.close()
        # The rest of the pool may be as stale, so the second try has a connection of its own.
        fresh = AiohttpConnections(*self._settings, keep_alive=False)
        try:
            return await fresh.send(target, body, resend=False)
        finally:
            await fresh.aclose()

    async def aclose(self) -> None:
        """Close the session and its connections."""
        await self._session.close()


def _is_farewell(response: aiohttp.ClientResponse) -> bool:
    """Some servers write a 408 as they close an idle connection, and a paused loop reads it as the next answer."""
    return response.status == 408 and response.headers.get("connection", "").lower() == "close"


def _describe(error: Exception) -> str:
    if isinstance(error, aiohttp.ClientHttpProxyError):  # its own text has the proxy's URL, with the password
        return f"the proxy answered HTTP {error.status}"
    if isinstance(error, aiohttp.ClientResponseError | HttpProcessingError):
        return "the server's answer is not valid HTTP"
    if isinstance(error, aiohttp.ServerDisconnectedError):
        return "the server closed the connection without an answer"
    if isinstance(error, aiohttp.InvalidURL):
        return "the URL or the proxy's URL is not valid"
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return str(error.certificate_error)
    if isinstance(error, aiohttp.ClientConnectorError):
        through = "the proxy cannot be reached: " if isinstance(error, aiohttp.ClientProxyConnectionError) else ""
        cause = error.os_error
        return through + ("the connection was refused" if isinstance(cause, ConnectionRefusedError) else str(cause))
    return str(error) or type(error).__name__
