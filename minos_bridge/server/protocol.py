"""Uvicorn's HTTP protocol, with limits on slow and endless peers. It relies on Uvicorn's internals: see `running`.

Invariants, for one connection, whose methods all run on its event loop:

- The head timer runs from the connection's start, or from the first byte after a complete reply, until a head is
  complete. It never runs while the app has a request: the app times the body.
- The write timer runs while bytes wait in the transport, and aborts the connection if none of them leaves.
- Connections never use more than `max_connections` file descriptors, but for one being refused. Only half of them
  are kept alive, so idle connections never lock a new caller out.
- `_reparse` is set only inside `data_received`, between a head that offers an upgrade and its second parse.
"""

import asyncio
import sys
from http import HTTPStatus
from typing import Any, cast

from httptools import HttpRequestParser
from typing_extensions import override
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from .reply import Rejection

MAX_HEAD_BYTES = 64 << 10
"""The most bytes that are kept of a request's unfinished head, or of the trailers after its body."""


class BufferedTransport:
    """Batches a connection's writes, and drops a caller that stops reading.

    Uvicorn writes each reply's head and body apart, and at once. Each write is a packet, and may hand the core to the
    caller in the middle of a run of replies.
    """

    __slots__ = ("_loop", "_pending", "_stall_seconds", "_transport", "_write_timer", "is_closing")

    def __init__(self, transport: asyncio.Transport, stall_seconds: float) -> None:
        self._transport, self._stall_seconds, self.is_closing = transport, stall_seconds, transport.is_closing
        self._loop = asyncio.get_running_loop()
        self._pending: list[bytes] = []
        self._write_timer: asyncio.TimerHandle | None = None
        transport.set_write_buffer_limits(0)  # so that the protocol hears of any byte that has to wait

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def write(self, data: bytes) -> None:
        """Write once the loop has run what is ready."""
        if not self._pending:
            self._loop.call_soon(self._flush)
        self._pending.append(data)

    def _flush(self) -> None:
        pending, self._pending = self._pending, []
        if pending and not self.is_closing():
            self._transport.writelines(pending)

    def close(self) -> None:
        """Close once everything is sent."""
        self._flush()
        self._transport.close()

    def start_write_timer(self, before: int | None = None) -> None:
        """Abort if no waiting byte has left since the last check. Closing would wait for them for ever."""
        waiting = self._transport.get_write_buffer_size()
        if waiting == before:
            self._transport.abort()
        else:
            self._write_timer = self._loop.call_later(self._stall_seconds, self.start_write_timer, waiting)

    def stop_write_timer(self) -> None:
        """Stop checking: the bytes have left, or the connection is lost."""
        if self._write_timer is not None:
            self._write_timer.cancel()


class GuardedProtocol(HttpToolsProtocol):
    """Ends a connection that sends a head too slowly or without end. No ASGI app can: it is called after the head."""

    __slots__ = (
        "_buffered",
        "_head_end",
        "_head_timer",
        "_max_connections",
        "_read_timeout",
        "_reparse",
        "_unfinished",
    )

    def __init__(self, *args: Any, read_timeout: float, max_connections: int = sys.maxsize, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._read_timeout, self._max_connections = read_timeout, max_connections
        self._head_timer: asyncio.TimerHandle | None = None
        self._unfinished = 0
        self._reparse = b""

    @override
    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        """Start timing the first head, or refuse a connection too many."""
        self._buffered = BufferedTransport(transport, self._read_timeout)
        super().connection_made(cast(asyncio.Transport, self._buffered))
        if len(self.connections) > self._max_connections:
            self._reject(429, "The gateway has too many connections. Try again shortly.", retry_after=1)
        else:
            self._start_head_timer()

    @override
    def connection_lost(self, exc: Exception | None) -> None:
        """Stop the timers."""
        self._stop_head_timer()
        self._buffered.stop_write_timer()
        super().connection_lost(exc)

    @override
    def data_received(self, data: bytes) -> None:
        """Parse, and then apply the limits to a head that is still incomplete."""
        self._unfinished += len(data)
        super().data_received(data)
        while self._reparse:
            data, self._reparse = self._reparse + data[self._head_end :], b""
            self.parser = HttpRequestParser(self)
            self.parser.set_dangerous_leniencies(lenient_data_after_close=True)  # as Uvicorn sets up its own
            super().data_received(data)
        if self._unfinished > MAX_HEAD_BYTES:
            self._reject(431, f"The request's headers are larger than {MAX_HEAD_BYTES >> 10} KiB.")
        elif self._head_timer is None and (self.cycle is None or self.cycle.response_complete):
            self._start_head_timer()  # on a new head, or on the rest of a body that has been refused

    @override
    def on_headers_complete(self) -> None:
        """Hand over to the app, which times the body."""
        if self.parser.should_upgrade() and any(name == b"upgrade" for name, _ in self.headers):
            # Java's client and `curl --http2` offer HTTP/2 this way, and the parser would skip their body.
            start = b"%b %b HTTP/%b" % (self.parser.get_method(), self.url, self.parser.get_http_version().encode())
            kept = [b"%b: %b" % header for header in self.headers if header[0] != b"upgrade"]
            self._reparse = b"\r\n".join([start, *kept, b"", b""])
            return
        self._unfinished = 0
        self._stop_head_timer()
        super().on_headers_complete()
        if 2 * len(self.connections) > self._max_connections:
            self.cycle.keep_alive = False

    @override
    def _unsupported_upgrade_warning(self) -> None:
        """Uvicorn calls this as it handles the parser's exception, which says where the head ended."""
        self._head_end: int = cast(Exception, sys.exception()).args[0]

    @override
    def on_body(self, body: bytes) -> None:
        """The app limits a body's size, so its bytes do not count as a head's."""
        self._unfinished = 0
        super().on_body(body)

    @override
    def on_message_complete(self) -> None:
        """A request that will be read again, without its offer to upgrade, has not ended."""
        if not self._reparse:
            super().on_message_complete()

    @override
    def pause_writing(self) -> None:
        """The caller takes the reply more slowly than it is written."""
        self._buffered.start_write_timer()
        super().pause_writing()

    @override
    def resume_writing(self) -> None:
        """The caller has caught up."""
        self._buffered.stop_write_timer()
        super().resume_writing()

    def _start_head_timer(self) -> None:
        self._head_timer = self.loop.call_later(self._read_timeout, self._reject, 408, "The request came too slowly.")

    def _stop_head_timer(self) -> None:
        if self._head_timer is not None:
            self._head_timer.cancel()
            self._head_timer = None

    def _reject(self, status: int, message: str, retry_after: float | None = None) -> None:
        cycle = self.cycle
        answered = cycle is not None and cycle.scope is self.scope and cycle.response_started
        if not (answered or self.transport.is_closing()):
            reply = Rejection(status, message, retry_after=retry_after, connection="close").reply
            lines = [f"HTTP/1.1 {status} {HTTPStatus(status).phrase}", f"content-length: {len(reply.body)}"]
            lines += [f"{name}: {value}" for name, value in reply.headers.items()]
            self.transport.write("\r\n".join([*lines, "", ""]).encode() + reply.body)
        self.transport.close()
