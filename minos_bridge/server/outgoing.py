"""A connection's way out."""

import asyncio
from typing import Any


class Outgoing:
    """A transport that gathers its writes, and gives up on a caller who has stopped reading.

    Uvicorn writes each reply's head and body apart, and at once. Each write is a packet, and may hand the core to the
    caller in the middle of a run of replies.
    """

    __slots__ = ("_loop", "_patience", "_pending", "_transport", "_watch", "is_closing")

    def __init__(self, transport: asyncio.Transport, patience: float) -> None:
        self._transport, self._patience, self.is_closing = transport, patience, transport.is_closing
        self._loop = asyncio.get_running_loop()
        self._pending: list[bytes] = []
        self._watch: asyncio.TimerHandle | None = None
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

    def watch(self, before: int | None = None) -> None:
        """Look at the waiting bytes until `stop_watching`. Closing would wait for them, and hold them, for ever."""
        waiting = self._transport.get_write_buffer_size()
        if waiting == before:
            self._transport.abort()
        else:
            self._watch = self._loop.call_later(self._patience, self.watch, waiting)

    def stop_watching(self) -> None:
        """The bytes have gone, or the connection has."""
        if self._watch is not None:
            self._watch.cancel()
