"""What an HTTP client needs of a transport, and the rules that every transport follows.

A transport sends each request exactly once, follows no redirect and keeps no cookie. Only the retry stage sends again.
"""

from collections.abc import Mapping
from math import inf
from typing import Any, Protocol, TypeAlias
from urllib.parse import urlsplit

from .compression import BodyTooLarge, CorruptBody, decompress
from .network import proxy_for, ssl_context

MAX_RESPONSE_BYTES = 32 * 1024 * 1024
"""The largest response body, before and after decompression. A thousand answers of 255 options take about 10 MiB."""

HttpResponse: TypeAlias = tuple[int, Mapping[str, str], bytes]
"""The status, the headers by lower-case name, and the body."""


class NoResponse(Exception):
    """No whole response came. Only the library's message is kept, since its exception holds the key and the state.

    `was_stale` means that a reused connection closed before any reply, so a new connection is likely to work at once.
    """

    def __init__(self, message: str, *, was_stale: bool = False) -> None:
        super().__init__(message)
        self.was_stale = was_stale


class UnreadableBody(Exception):
    """A response came, but its body is too large or cannot be decompressed."""

    def __init__(self, message: str, status: int, headers: Mapping[str, str]) -> None:
        super().__init__(message)
        self.status = status
        self.headers = headers


class Connections(Protocol):
    """A transport's connection pool on one event loop."""

    async def send(self, target: Any, body: bytes | None) -> HttpResponse:
        """POST the body, or GET without one.

        A connection that turns out to be stale discredits the pool's other idle ones, so the next request avoids them.
        """

    async def aclose(self) -> None:
        """Close the pool's connections."""


class Transport(Protocol):
    """A way to send requests, from any event loop."""

    def target(self, url: str, headers: dict[str, str]) -> Any:
        """A URL and its headers in the form that `send` takes, to be built once and used for many calls."""

    def open(self) -> Connections:
        """A pool for the running loop."""


def create_transport(url: str, http_client: object = None, timeout: float = inf) -> Transport:
    """The transport to a server: aiohttp, or the caller's httpx client with `timeout` in place of its own."""
    if http_client is None:
        return _DefaultTransport(url)
    from .httpx_transport import HttpxClientTransport

    return HttpxClientTransport(http_client, timeout)


class _DefaultTransport:
    """Reads the environment's proxy and certificates now, and imports aiohttp only at the first call."""

    def __init__(self, url: str) -> None:
        self._proxy = proxy_for(url)
        self._context = ssl_context() if "https" in (urlsplit(url).scheme, urlsplit(self._proxy or "").scheme) else None

    def target(self, url: str, headers: dict[str, str]) -> object:
        from .aiohttp_transport import parse_target

        return parse_target(url, headers)

    def open(self) -> Connections:
        from .aiohttp_transport import AiohttpConnections

        return AiohttpConnections(self._proxy, self._context)


class ResponseBuffer:
    """Collects the chunks of a response's body, up to the limit."""

    __slots__ = ("_chunks", "_headers", "_size", "_status")

    def __init__(self, status: int, headers: Mapping[str, str]) -> None:
        self._status = status
        self._headers = headers
        self._chunks: list[bytes] = []
        self._size = 0

    def add(self, chunk: bytes) -> None:
        """Take the next chunk as it was sent."""
        self._size += len(chunk)
        if self._size > MAX_RESPONSE_BYTES:
            message = f"The response is larger than {MAX_RESPONSE_BYTES // 2**20} MiB."
            raise UnreadableBody(message, self._status, self._headers)
        self._chunks.append(chunk)

    def finish(self, *, is_decoded: bool = False) -> HttpResponse:
        """The whole response. It is decompressed here because httpx puts no bound on that."""
        data = b"".join(self._chunks)
        encoding = self._headers.get("content-encoding", "").strip().lower()
        if encoding and encoding != "identity" and data and not is_decoded:
            try:
                data = decompress(data, "deflate" if encoding == "deflate" else "gzip", MAX_RESPONSE_BYTES)
            except (BodyTooLarge, CorruptBody) as error:
                raise UnreadableBody(str(error), self._status, self._headers) from None
        return self._status, self._headers, data
