"""The default transport, on aiohttp."""

import ssl
from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any
from weakref import WeakKeyDictionary

import aiohttp
from aiohttp.abc import AbstractStreamWriter
from aiohttp.connector import Connection
from aiohttp.http import HttpProcessingError
from multidict import CIMultiDict, istr
from yarl import URL

from .transport import HttpResponse, NoResponse, ResponseBuffer

_WRITE_BYTES = 2**18  # the event loop copies whatever the socket does not take at once

# asyncio reads a socket into a new 256 KiB buffer, which glibc maps and unmaps each time, for a sixth of a call's CPU.
# It stops once the process has freed a larger block: see M_MMAP_THRESHOLD in mallopt(3).
bytes(2**19)

_reused: ContextVar[int | None] = ContextVar("minos_reused_connection", default=None)
"""The generation of the connection that this task's request took from the pool, or None if it opened one."""


def parse_target(url: str, headers: Mapping[str, str]) -> tuple[URL, CIMultiDict[str]]:
    """The URL and the headers, parsed. aiohttp would show a session's default headers to a proxy too."""
    return URL(url), CIMultiDict((istr(name), value) for name, value in headers.items())


class _Payload(aiohttp.Payload):
    """A body written in views. Above 1 MiB aiohttp's own warns, and the `BytesIO` it advises copies every piece."""

    autoclose = True

    def __init__(self, body: bytes) -> None:
        super().__init__(body)
        self._data = body

    @property
    def size(self) -> int:
        return len(self._data)

    def decode(self, encoding: str = "utf-8", errors: str = "strict") -> str:
        return self._data.decode(encoding, errors)

    async def write(self, writer: AbstractStreamWriter) -> None:
        view = memoryview(self._data)
        for start in range(0, len(view), _WRITE_BYTES):
            await writer.write(view[start : start + _WRITE_BYTES])


class _Connector(aiohttp.TCPConnector):
    """Tells a reused connection from a new one, and stops reusing those that may be stale.

    A connection belongs to the generation in which it was opened. When a reused one fails, its generation ends: a
    server or a router that dropped one idle connection has most likely dropped the others.
    """

    def __init__(self, context: ssl.SSLContext | None) -> None:
        super().__init__(limit=0, ssl=context or True)
        self.generation = 0
        self._generations: WeakKeyDictionary[Any, int] = WeakKeyDictionary()

    async def connect(self, req: aiohttp.ClientRequest, traces: Any, timeout: aiohttp.ClientTimeout) -> Connection:
        reused = None
        try:
            while True:
                connection = await super().connect(req, traces, timeout)
                generation = self._generations.get(connection.protocol)
                if generation is None:
                    self._generations[connection.protocol] = self.generation
                    return connection
                if generation == self.generation:
                    reused = generation
                    return connection
                connection.close()
        finally:
            if _reused.get() != reused:
                _reused.set(reused)


class AiohttpConnections:
    """A session on the running loop, with no limit on connections and no timeout of its own."""

    def __init__(self, proxy: str | None, context: ssl.SSLContext | None) -> None:
        self._connector = _Connector(context)
        self._session = aiohttp.ClientSession(
            connector=self._connector,
            proxy=proxy,
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(total=None),
            auto_decompress=False,
        )

    async def send(self, target: tuple[URL, CIMultiDict[str]], body: bytes | None) -> HttpResponse:
        """POST the body, or GET without one."""
        url, headers = target
        response = None
        try:
            if body is None:
                response = await self._session.get(
                    url, headers=headers, allow_redirects=False, middlewares=[self._once]
                )
            else:
                response = await self._session.post(url, headers=headers, allow_redirects=False, data=_Payload(body))
            content, buffer = response.content, ResponseBuffer(response.status, response.headers)
            while not content.at_eof():
                buffer.add(await content.readany())
            return buffer.finish()
        except (aiohttp.ClientError, HttpProcessingError, OSError, ValueError) as error:
            raise (self._unanswered(error) if response is None else NoResponse(_describe(error))) from None
        finally:
            if response is not None and not response.closed:
                response.close()

    async def _once(self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
        """Hides a dropped connection from aiohttp, which would send a GET again by itself."""
        try:
            return await send(request)
        except aiohttp.ClientConnectionError as error:
            raise self._unanswered(error) from None

    def _unanswered(self, error: Exception) -> NoResponse:
        generation = _reused.get() if isinstance(error, aiohttp.ClientConnectionError) else None
        if generation == self._connector.generation:
            self._connector.generation += 1
        return NoResponse(_describe(error), was_stale=generation is not None)

    async def aclose(self) -> None:
        """Close the session and its connections."""
        await self._session.close()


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
