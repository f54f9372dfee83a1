"""One request's life on an ASGI server: its body arrives in time, and its caller stays for the answer."""

import asyncio
from collections.abc import Awaitable, Callable, MutableMapping
from typing import Any

from .bodies import MAX_BODY_BYTES, too_large
from .reply import Rejection

Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]

MIN_BYTES_PER_SECOND = 16 << 10
"""The slowest that a body may arrive, once it has fallen behind by the read timeout."""

_TICK = 0.1


def _hung_up() -> Rejection:
    """Nobody will read this reply, but middleware in front of a mounted app fails without one."""
    return Rejection(499, "The caller hung up.")


class Exchange:
    """Interrupts the task that serves a request when the body stalls or the caller hangs up.

    Listening for a hang-up takes a task of its own. Most calls end before the first tick, and never start one.
    """

    __slots__ = ("_deadline", "_loop", "_reason", "_receive", "_task", "_timeout", "_watch")

    def __init__(self, receive: Receive, read_timeout: float) -> None:
        self._receive, self._timeout = receive, read_timeout
        self._loop = loop = asyncio.get_running_loop()
        self._task: Any = asyncio.current_task(loop)
        self._deadline: float | None = loop.time() + read_timeout
        self._reason: Rejection | None = None
        self._watch: asyncio.TimerHandle | asyncio.Task[None] = loop.call_later(_TICK, self._tick)

    async def body(self, hold: Callable[[int], None]) -> bytes:
        """The whole body. `hold` is told the size of each piece, and may refuse it."""
        body = bytearray()
        while True:
            message = await self._receive()
            if message["type"] != "http.request":
                raise _hung_up()
            piece: bytes = message.get("body", b"")
            if len(body) + len(piece) > MAX_BODY_BYTES:
                raise too_large()
            hold(len(piece))
            if not message.get("more_body"):
                self._deadline = None
                return bytes(body) + piece if body else piece
            body += piece
            assert self._deadline is not None
            self._deadline = min(self._deadline + len(piece) / MIN_BYTES_PER_SECOND, self._loop.time() + self._timeout)

    def _tick(self) -> None:
        if self._deadline is None:
            self._watch = self._loop.create_task(self._listen())
        elif self._loop.time() < self._deadline:
            self._watch = self._loop.call_later(_TICK, self._tick)
        else:
            self._interrupt(Rejection(408, "The request body came too slowly.", connection="close"))

    async def _listen(self) -> None:
        if (await self._receive())["type"] == "http.disconnect":
            self._interrupt(_hung_up())

    def _interrupt(self, reason: Rejection) -> None:
        self._reason = reason
        self._task.cancel()

    def close(self) -> None:
        """Stop watching. If the task was interrupted from here, and by nobody else, raise the reason."""
        self._watch.cancel()
        if self._reason is not None and self._task.uncancel() == 0:
            raise self._reason from None
