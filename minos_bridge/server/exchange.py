"""One request's life on an ASGI server: its body arrives in time and fits, and its caller stays for the answer."""

import asyncio
from collections.abc import Awaitable, Callable, MutableMapping
from typing import Any

from .bodies import MAX_BODY_BYTES, too_large
from .reply import Rejection

Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]

MAX_BYTES_IN_FLIGHT = 128 << 20
"""The most bytes of request bodies, decompressed, and of their parsed questions that one worker holds at once."""

MIN_BYTES_PER_SECOND = 16 << 10
"""The slowest that a body may arrive: one that falls behind this by the read timeout is refused."""

_TICK = 0.1


class Traffic:
    """The requests in flight. One timer looks them over, so a quick request costs neither a timer nor a task."""

    def __init__(self, max_calls: int, read_timeout: float) -> None:
        self.free_calls, self.free_bytes, self.read_timeout = max_calls, MAX_BYTES_IN_FLIGHT, read_timeout
        self._watched: tuple[asyncio.AbstractEventLoop | None, set[Exchange]] = None, set()

    def watched(self, loop: asyncio.AbstractEventLoop) -> "set[Exchange]":
        """The exchanges that this loop's timer looks over. The timer runs until there are none."""
        watched = self._watched
        if watched[0] is not loop:
            self._watched = watched = loop, set()
            loop.call_later(_TICK, self._tick, loop, watched[1])
        return watched[1]

    def _tick(self, loop: asyncio.AbstractEventLoop, exchanges: "set[Exchange]") -> None:
        now = loop.time()
        for exchange in exchanges:
            exchange.look(now)
        if exchanges:
            loop.call_later(_TICK, self._tick, loop, exchanges)
        elif self._watched[1] is exchanges:
            self._watched = None, set()


class Exchange:
    """One request's share of the traffic. It interrupts its task when the body stalls or the caller hangs up."""

    __slots__ = ("_deadline", "_held", "_listener", "_reading", "_reason", "_receive", "_task", "_traffic", "_watched")

    def __init__(self, traffic: Traffic, receive: Receive) -> None:
        if traffic.free_calls <= 0:
            raise _busy("calls")
        loop = asyncio.get_running_loop()
        self._traffic, self._receive, self._held, self._reading = traffic, receive, 0, True
        self._task: Any = asyncio.current_task(loop)
        self._deadline: float | None = None  # set at the first look
        self._listener: asyncio.Task[None] | None = None
        # Not the exception itself: its traceback would close a cycle that keeps the body in memory.
        self._reason: Callable[[], Rejection] | None = None
        self._watched = traffic.watched(loop)
        self._watched.add(self)
        traffic.free_calls -= 1

    async def body(self) -> bytes:
        """The whole body."""
        body = bytearray()
        while True:
            message = await self._receive()
            if message["type"] != "http.request":
                raise _hung_up()
            piece: bytes = message.get("body", b"")
            self.hold(len(body) + len(piece))
            if not message.get("more_body"):
                self._reading = False
                return b"".join((body, piece)) if body else piece
            body += piece
            if self._deadline is not None:
                self._deadline += len(piece) / MIN_BYTES_PER_SECOND

    def hold(self, size: int) -> None:
        """Count the body as this large from now on, or refuse it."""
        if size > MAX_BODY_BYTES:
            raise too_large()
        self.reserve(size - self._held)

    def reserve(self, more: int) -> None:
        """Count this many more bytes, or refuse the request."""
        if more > self._traffic.free_bytes:
            raise _busy("bytes")
        self._traffic.free_bytes -= more
        self._held += more

    def look(self, now: float) -> None:
        """Act on a request that has lasted since the look before."""
        latest = now + self._traffic.read_timeout
        if self._deadline is None:
            self._deadline = latest
        elif not self._reading:
            self._listener = self._listener or asyncio.create_task(self._listen())
        elif now < self._deadline:
            self._deadline = min(self._deadline, latest)  # a fast start buys no long stall
        else:
            self._interrupt(_too_slow)

    async def _listen(self) -> None:
        if (await self._receive())["type"] == "http.disconnect":
            self._interrupt(_hung_up)

    def _interrupt(self, reason: Callable[[], Rejection]) -> None:
        if self._reason is None:
            self._reason = reason
            self._task.cancel()

    def close(self) -> None:
        """Give the share back. If the task was interrupted from here, and by nobody else, raise the reason."""
        self._watched.remove(self)
        self._traffic.free_calls += 1
        self._traffic.free_bytes += self._held
        if self._listener is not None:
            self._listener.cancel()
        if self._reason is not None and self._task.uncancel() == 0:
            raise self._reason() from None


def _busy(what: str) -> Rejection:
    return Rejection(429, f"The gateway has too many {what} in flight. Try again shortly.", retry_after=1)


def _too_slow() -> Rejection:
    return Rejection(408, "The request body came too slowly.", connection="close")


def _hung_up() -> Rejection:
    """Nobody will read this reply, but middleware in front of a mounted app fails without one."""
    return Rejection(499, "The caller hung up.")
