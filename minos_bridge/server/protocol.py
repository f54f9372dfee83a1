"""Uvicorn's HTTP protocol, with the limits on a request's head that it lacks."""

import asyncio
from http import HTTPStatus
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from .reply import Rejection

MAX_HEAD_BYTES = 64 << 10
"""The most bytes that are kept of a request's unfinished head, or of the trailers after its body."""


class GuardedProtocol(HttpToolsProtocol):
    """Ends a connection that sends a head too slowly or without end. No ASGI app can: it is called after the head."""

    __slots__ = ("_overdue", "_read_timeout", "_unfinished")

    def __init__(self, *args: Any, read_timeout: float, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._read_timeout = read_timeout
        self._overdue: asyncio.TimerHandle | None = None
        self._unfinished = 0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        """Start the clock on the first head."""
        super().connection_made(transport)
        self._start_clock()

    def connection_lost(self, exc: Exception | None) -> None:
        """Stop the clock."""
        self._stop_clock()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        """Parse, and then judge what is left unfinished."""
        self._unfinished += len(data)
        super().data_received(data)
        if self._unfinished > MAX_HEAD_BYTES:
            self._end(431, f"The request's headers are larger than {MAX_HEAD_BYTES >> 10} KiB.")
        elif self._overdue is None and (self.cycle is None or self.cycle.response_complete):
            self._start_clock()  # on a new head, or on the rest of a body that has been refused

    def on_headers_complete(self) -> None:
        """Hand over to the app, which has its own clock for the body."""
        self._unfinished = 0
        self._stop_clock()
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        """A body's bytes are the app's to count."""
        self._unfinished = 0
        super().on_body(body)

    def _start_clock(self) -> None:
        self._overdue = self.loop.call_later(self._read_timeout, self._end, 408, "The request came too slowly.")

    def _stop_clock(self) -> None:
        if self._overdue is not None:
            self._overdue.cancel()
            self._overdue = None

    def _end(self, status: int, message: str) -> None:
        cycle = self.cycle
        answered = cycle is not None and cycle.scope is self.scope and cycle.response_started
        if not (answered or self.transport.is_closing()):
            reply = Rejection(status, message, connection="close").reply
            lines = [f"HTTP/1.1 {status} {HTTPStatus(status).phrase}", f"content-length: {len(reply.body)}"]
            lines += [f"{name}: {value}" for name, value in reply.headers.items()]
            self.transport.write("\r\n".join([*lines, "", ""]).encode() + reply.body)
        self.transport.close()
