"""Uvicorn's HTTP protocol, with the limits on slow and endless peers that it lacks."""

import asyncio
import sys
from http import HTTPStatus
from typing import Any, cast

from httptools import HttpRequestParser
from typing_extensions import override
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from .outgoing import Outgoing
from .reply import Rejection

MAX_HEAD_BYTES = 64 << 10
"""The most bytes that are kept of a request's unfinished head, or of the trailers after its body."""


class GuardedProtocol(HttpToolsProtocol):
    """Ends a connection that sends a head too slowly or without end. No ASGI app can: it is called after the head."""

    __slots__ = ("_again", "_head_end", "_out", "_overdue", "_read_timeout", "_unfinished")

    def __init__(self, *args: Any, read_timeout: float, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._read_timeout = read_timeout
        self._overdue: asyncio.TimerHandle | None = None
        self._unfinished = 0
        self._again = b""

    @override
    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        """Start the clock on the first head."""
        self._out = Outgoing(transport, self._read_timeout)
        super().connection_made(cast(asyncio.Transport, self._out))
        self._start_clock()

    @override
    def connection_lost(self, exc: Exception | None) -> None:
        """Stop the clocks."""
        self._stop_clock()
        self._out.stop_watching()
        super().connection_lost(exc)

    @override
    def data_received(self, data: bytes) -> None:
        """Parse, and then judge what is left unfinished."""
        self._unfinished += len(data)
        super().data_received(data)
        while self._again:
            data, self._again = self._again + data[self._head_end :], b""
            self.parser = HttpRequestParser(self)
            super().data_received(data)
        if self._unfinished > MAX_HEAD_BYTES:
            self._end(431, f"The request's headers are larger than {MAX_HEAD_BYTES >> 10} KiB.")
        elif self._overdue is None and (self.cycle is None or self.cycle.response_complete):
            self._start_clock()  # on a new head, or on the rest of a body that has been refused

    @override
    def on_headers_complete(self) -> None:
        """Hand over to the app, which has its own clock for the body."""
        if self.parser.should_upgrade() and any(name == b"upgrade" for name, _ in self.headers):
            # Java's client and `curl --http2` offer HTTP/2 this way, and the parser would skip their body.
            start = b"%b %b HTTP/%b" % (self.parser.get_method(), self.url, self.parser.get_http_version().encode())
            kept = [b"%b: %b" % header for header in self.headers if header[0] != b"upgrade"]
            self._again = b"\r\n".join([start, *kept, b"", b""])
            return
        self._unfinished = 0
        self._stop_clock()
        super().on_headers_complete()

    @override
    def _unsupported_upgrade_warning(self) -> None:
        """Uvicorn calls this as it handles the parser's exception, which says where the head ended."""
        self._head_end: int = cast(Exception, sys.exception()).args[0]

    @override
    def on_body(self, body: bytes) -> None:
        """A body's bytes are the app's to count."""
        self._unfinished = 0
        super().on_body(body)

    @override
    def on_message_complete(self) -> None:
        """A request that will be read again, without its offer to upgrade, has not ended."""
        if not self._again:
            super().on_message_complete()

    @override
    def pause_writing(self) -> None:
        """The caller takes the reply more slowly than it is written."""
        self._out.watch()
        super().pause_writing()

    @override
    def resume_writing(self) -> None:
        """The caller has caught up."""
        self._out.stop_watching()
        super().resume_writing()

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
