"""Counts the requests in flight, and cancels those whose body stalls or whose caller hangs up.

Invariants:

- A request holds one call and some bytes of its caller's `Share`, from its construction until `close`.
- A request is first reading its body, and then waiting for its answer. While it reads, a deadline applies. While it
  waits, a listener task reads the ASGI channel for a disconnect. The two never read the channel at once.
- A quick request costs neither a timer nor a task. One timer for each event loop calls `check_stalled` on every
  request, and the deadline or the listener starts only once a request has lasted from one call to the next.
- A request cancels its own task at most once, and `close` takes that one back, so a cancellation from outside passes
  through. This is what `asyncio.timeout` does, but entering one would cost every quick request.
"""

import asyncio
from collections.abc import Awaitable, Callable, MutableMapping
from dataclasses import dataclass
from typing import Any

from .bodies import LARGE_BODY_BYTES, MAX_BODY_BYTES, too_large
from .reply import Rejection

Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]

MAX_BYTES_IN_FLIGHT = 128 << 20
"""The bytes of request bodies, decompressed, and of their parsed questions past which a worker refuses large ones."""

MIN_BYTES_PER_SECOND = 16 << 10
"""The slowest that a body may arrive: one that falls behind this by the read timeout is refused."""

_CHECK_SECONDS = 0.1


@dataclass(slots=True)
class Capacity:
    """The calls and the bytes that are still free on this worker."""

    free_calls: int
    free_bytes: int


@dataclass(slots=True)
class Share:
    """What one caller holds of a worker's capacity. A request that does not fit is refused with a 429.

    Where there are other callers, a request must leave as much free as its caller's other requests hold. So one
    caller gets at most about half, a second flood half of the rest, and some is always left for a modest caller.
    """

    capacity: Capacity
    has_rivals: bool
    calls: int = 0
    bytes: int = 0

    def admit(self) -> None:
        """Take one call."""
        if self.capacity.free_calls <= (self.calls if self.has_rivals else 0):
            raise _busy("calls")
        self.capacity.free_calls -= 1
        self.calls += 1

    def grow(self, held: int, more: int) -> None:
        """Take `more` bytes for a request that holds `held` already.

        So that large requests never lock smaller ones out, each must also leave a quarter of its own size free. A
        small one always fits, since the limit on calls bounds what those hold together.
        """
        if (size := held + more) > LARGE_BODY_BYTES:
            must_stay_free = size // 4 + (self.bytes - held if self.has_rivals else 0)
            if self.capacity.free_bytes - more < must_stay_free:
                raise _busy("bytes")
        self.capacity.free_bytes -= more
        self.bytes += more

    def release(self, held: int) -> None:
        """Give back a request's call and its bytes."""
        self.capacity.free_calls += 1
        self.capacity.free_bytes += held
        self.calls -= 1
        self.bytes -= held


class StallMonitor:
    """The timer that checks the requests in flight. It runs only while there are some."""

    def __init__(self, read_timeout: float) -> None:
        self._read_timeout = read_timeout
        self._current: tuple[asyncio.AbstractEventLoop | None, set[InFlightRequest]] = None, set()

    def requests(self) -> "set[InFlightRequest]":
        """The set that the running loop's timer checks."""
        loop, current = asyncio.get_running_loop(), self._current
        if current[0] is not loop:
            self._current = current = loop, set()
            loop.call_later(_CHECK_SECONDS, self._check, loop, current[1])
        return current[1]

    def _check(self, loop: asyncio.AbstractEventLoop, requests: "set[InFlightRequest]") -> None:
        now = loop.time()
        for request in requests:
            request.check_stalled(now, self._read_timeout)
        if requests:
            loop.call_later(_CHECK_SECONDS, self._check, loop, requests)
        elif self._current[1] is requests:
            self._current = None, set()


class InFlightRequest:
    """One admitted request. The task that builds it serves it, and calls `close` in a `finally`."""

    __slots__ = (
        "_deadline",
        "_held",
        "_listener",
        "_monitored",
        "_reading",
        "_reason",
        "_receive",
        "_share",
        "_task",
    )

    def __init__(self, share: Share, monitor: StallMonitor, receive: Receive) -> None:
        share.admit()
        self._share, self._receive, self._held, self._reading = share, receive, 0, True
        self._task: Any = asyncio.current_task()
        # Not the exception itself: its traceback would close a cycle that keeps the body in memory.
        self._reason: Callable[[], Rejection] | None = None
        self._deadline: float | None = None
        self._listener: asyncio.Task[None] | None = None
        self._monitored = monitor.requests()
        self._monitored.add(self)

    async def body(self) -> bytes:
        """The whole body."""
        body = bytearray()
        while True:
            message = await self._receive()
            if message["type"] != "http.request":
                raise _hung_up()
            piece: bytes = message.get("body", b"")
            if len(body) + len(piece) > MAX_BODY_BYTES:
                raise too_large()
            self.reserve(len(piece))
            if not message.get("more_body"):
                self._reading = False
                return b"".join((body, piece)) if body else piece
            body += piece
            if self._deadline is not None:
                self._deadline += len(piece) / MIN_BYTES_PER_SECOND

    def reserve(self, more: int) -> None:
        """Count this many more bytes, or refuse the request."""
        self._share.grow(self._held, more)
        self._held += more

    def check_stalled(self, now: float, read_timeout: float) -> None:
        """Time out a slow body, or start listening for a disconnect."""
        if self._deadline is None:
            self._deadline = now + read_timeout
        elif not self._reading:
            self._listener = self._listener or asyncio.create_task(self._listen())
        elif now < self._deadline:
            self._deadline = min(self._deadline, now + read_timeout)  # a fast start does not earn a long stall
        else:
            self._cancel(_too_slow)

    async def _listen(self) -> None:
        if (await self._receive())["type"] == "http.disconnect":
            self._cancel(_hung_up)

    def _cancel(self, reason: Callable[[], Rejection]) -> None:
        if self._reason is None:
            self._reason = reason
            self._task.cancel()

    def close(self) -> None:
        """Give the capacity back. If the task was cancelled from here, and by nobody else, raise the reason."""
        self._monitored.remove(self)
        self._share.release(self._held)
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
