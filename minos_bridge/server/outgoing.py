"""A connection's way out."""

import asyncio
from typing import Any


class Outgoing:
    """A transport that sends a success's head with its body, and gives up on a caller who has stopped reading.

    Uvicorn writes the two apart, which costs a system call, a packet and a wake-up of the caller more.
    """

    __slots__ = ("_head", "_patience", "_transport", "_watch", "is_closing")

    def __init__(self, transport: asyncio.Transport, patience: float) -> None:
        self._transport, self._patience, self.is_closing = transport, patience, transport.is_closing
        self._head: bytes | None = None
        self._watch: asyncio.TimerHandle | None = None
        transport.set_write_buffer_limits(0)  # so that the protocol hears of any byte that has to wait

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def write(self, data: bytes) -> None:
        """Write, but keep the head of a success until the next write or `flush`."""
        if self._head is not None:
            head, self._head = self._head, None
            self._transport.writelines((head, data))
        elif data.startswith(b"HTTP/1.1 200 "):
            self._head = data
        else:
            self._transport.write(data)

    def flush(self) -> None:
        """Send a head that no body has followed."""
        if self._head is not None:
            head, self._head = self._head, None
            self._transport.write(head)

    def close(self) -> None:
        """Close once everything is sent."""
        self.flush()
        self._transport.close()

    def watch(self, before: int | None = None) -> None:
        """Look at the waiting bytes until `stop_watching`. Closing would wait for them, and hold them, for ever."""
        waiting = self._transport.get_write_buffer_size()
        if waiting == before:
            self._transport.abort()
        else:
            self._watch = asyncio.get_running_loop().call_later(self._patience, self.watch, waiting)

    def stop_watching(self) -> None:
        """The bytes have gone, or the connection has."""
        if self._watch is not None:
            self._watch.cancel()
