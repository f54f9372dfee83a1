"""What the HTTP client needs of a transport, and the rules that both transports follow."""

from collections.abc import Mapping
from math import inf
from time import monotonic
from typing import Any, Protocol, TypeAlias

from ..minos import DecisionError
from .compression import BodyTooLarge, CorruptBody, decompress

MAX_RESPONSE_BYTES = 32 * 1024 * 1024
"""The largest response body, before and after decompression. A thousand answers of 255 options take about 10 MiB."""

STALE_SECONDS = 0.5
"""A reused connection that dies unanswered within this time, a slow round trip, was already closing.

One that dies later had a server working on the request, and only the retry policy may repeat that.
"""

Reply: TypeAlias = tuple[int, Mapping[str, str], bytes]
"""The status, the headers, which answer to lower-case names, and the body."""


def died_at_once(started: float) -> bool:
    """Whether a connection that has just died did so too soon for a server to have worked on the request."""
    return monotonic() - started < STALE_SECONDS


class NoResponse(Exception):
    """The exchange failed. Only the library's words are kept: its own exception holds the request, key and all."""


class Failed(NoResponse):
    """A failure that the transport has judged itself, with the error to report once it is masked."""

    def __init__(self, error: DecisionError) -> None:
        super().__init__(error.message)
        self.error = error


class UnreadableBody(Exception):
    """A response came, but its body is too large or cannot be decompressed."""

    def __init__(self, message: str, status: int, headers: Mapping[str, str]) -> None:
        super().__init__(message)
        self.status = status
        self.headers = headers


class Connections(Protocol):
    """A transport's pool on one event loop."""

    async def send(self, target: Any, body: bytes | None, resend: bool = True) -> Reply:
        """POST the body, or GET without one. No redirect is followed and no cookie kept.

        With `resend`, a request that meets a connection which the server had closed is sent once more.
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
        from .network import DefaultTransport

        return DefaultTransport(url)
    from .over_httpx import HttpxTransport

    return HttpxTransport(http_client, timeout)


class Body:
    """Collects a response's chunks, and stops at the limit."""

    __slots__ = ("_chunks", "_headers", "_size", "_status")

    def __init__(self, status: int, headers: Mapping[str, str]) -> None:
        self._status = status
        self._headers = headers
        self._chunks: list[bytes] = []
        self._size = 0

    def add(self, chunk: bytes) -> None:
        """Take the next chunk as it was sent."""
        self._size += len(chunk)
        self._check(self._size)
        self._chunks.append(chunk)

    def reply(self, decompressed: bool = False) -> Reply:
        """The whole response. It is decompressed here because httpx puts no bound on that."""
        data = b"".join(self._chunks)
        encoding = self._headers.get("content-encoding", "").strip().lower()
        if data and not decompressed and encoding not in ("", "identity"):
            try:
                data = decompress(data, "deflate" if encoding == "deflate" else "gzip", MAX_RESPONSE_BYTES)
            except (BodyTooLarge, CorruptBody) as error:
                raise UnreadableBody(str(error), self._status, self._headers) from None
        return self._status, self._headers, data

    def _check(self, size: int) -> None:
        if size > MAX_RESPONSE_BYTES:
            message = f"The response is larger than {MAX_RESPONSE_BYTES // 2**20} MiB."
            raise UnreadableBody(message, self._status, self._headers)
