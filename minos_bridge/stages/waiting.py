"""Waiting for a slot, or for another call, from any thread or event loop.

asyncio's own primitives belong to one loop, and a pipeline is used from many. The invariants of `WaitQueue`:

- All its state, and its subclasses', changes under `lock`, which is never held across an `await`.
- Slots are handed out in order, by whoever frees one or by a timer. Each loop that has waiters has a timer of its own,
  so a loop that has stopped holds only the slots of its own waiters.
- A waiter that leaves, by cancellation or at its deadline, gives back the slot that it was handed meanwhile.
- A forked child starts with no waiters and no slots taken.
"""

import asyncio
import contextlib
import contextvars
import heapq
import itertools
import threading
import time
from collections import Counter
from math import inf

from .._core.loops import reset_now_and_after_fork
from ..minos import DecisionError, DecisionErrorKind
from ..minos.calls import CLOCK_TICK, MAX_SECONDS
from . import context

MAX_QUEUE_WAIT = 90.0
"""The seconds that a call may wait for a provider's limit or a stated one. It outlasts a window of a minute."""

_TIME_TO_REFUSE = 0.002


class NotSent(Exception):
    """The `exception` of an error for a call that a stage refused, and that no provider saw."""


class Busy(Exception):
    """The `exception` of an error for a call that did not wait for a limit, because another client could answer it."""

    def __init__(self, is_answering: bool = True) -> None:
        self.is_answering = is_answering
        """False if the provider refuses every call, which counts against its health."""


class _BusyNotSent(Busy, NotSent):
    """`Busy`, for a call that would have had to queue."""


def not_sent(message: str, retry_after: float | None = None, *, busy: bool = False) -> DecisionError:
    """The `RateLimited` error of a call that a stage refused. It has no status code, and is not retried.

    `busy` says that the call could have waited, but `has_alternative()`. Fallback sends it again if no other answers.
    """
    cause = _BusyNotSent() if busy else NotSent()
    return DecisionError(DecisionErrorKind.RATE_LIMITED, message, retry_after=retry_after, exception=cause)


def end_of_wait(deadline: float | None, longest: float = MAX_QUEUE_WAIT) -> float:
    """When to stop waiting: a moment before the deadline, so that the refusal is what the caller gets."""
    end = time.monotonic() + longest
    return end if deadline is None else min(end, deadline - _TIME_TO_REFUSE)


async def _wait(waiter: asyncio.Future[None], until: float | None) -> None:
    """Return when the waiter is woken, or at that `time.monotonic()` value."""
    if until is None:
        return await waiter
    timer = waiter.get_loop().call_later(min(until - time.monotonic(), MAX_SECONDS), _finish, waiter)
    try:
        await waiter
    finally:
        timer.cancel()


def _wake(waiter: asyncio.Future[None]) -> None:
    """End a `_wait`, from any thread."""
    with contextlib.suppress(RuntimeError):  # a closed loop has nobody left to wake
        waiter.get_loop().call_soon_threadsafe(_finish, waiter)


def _finish(waiter: asyncio.Future[None]) -> None:
    if not waiter.done():
        waiter.set_result(None)


class Ticket:
    """One call's place in a `WaitQueue`. A call that queues again with the same ticket keeps that place."""

    place: tuple[int, int] | None = None
    waiter: asyncio.Future[None] | None = None
    admitted = False


class WaitQueue:
    """A semaphore for every thread and event loop: `async with queue:` holds one of `slots`.

    Calls are admitted in order, and those of different callers (see `on_behalf_of`) in turns. For another rule than a
    number of slots, override `admit`.
    """

    lock: threading.RLock
    """Guards the queue, and whatever `admit` reads."""
    in_flight: int
    """How many slots are held."""

    def __init__(self, slots: float = inf) -> None:
        self.slots = slots
        self.closed = False
        reset_now_and_after_fork(self)

    def _reset(self) -> None:
        self.lock = threading.RLock()
        self.in_flight = 0
        self._heap: list[tuple[tuple[int, int], int, Ticket, asyncio.Future[None]]] = []
        self._waiters_on: Counter[asyncio.AbstractEventLoop] = Counter()
        self._timers: dict[asyncio.AbstractEventLoop, float] = {}
        self._sleepers: dict[asyncio.Future[None], None] = {}  # in the order in which they wake
        self._serial = itertools.count()
        self._turn = 0
        self._last_turns: dict[str | None, int] = {}

    @property
    def waiting(self) -> int:
        """How many calls are in the queue."""
        return sum(self._waiters_on.copy().values())

    def turns_ahead(self) -> int:
        """How many waiting calls, at the least, a new call of the current caller would come after."""
        with self.lock:
            return min(self.waiting, max(0, self._last_turns.get(context.caller.get(), 0) - self._turn))

    def admit(self, ticket: Ticket, now: float) -> float:
        """Take a slot for the next call and return 0, or return the seconds until it is worth asking again.

        `math.inf` means after the next `release` or `notify`.
        """
        return 0.0 if self.in_flight < self.slots else inf

    def try_acquire(self, ticket: Ticket | None = None) -> bool:
        """Take a slot if one is free and nobody waits for it."""
        with self.lock:
            if self._waiters_on or self.closed or self.admit(ticket or Ticket(), time.monotonic()):
                return False
            self.in_flight += 1
            return True

    async def acquire(self, until: float | None = None, ticket: Ticket | None = None) -> bool:
        """Wait for a slot. False, with none taken, at the `time.monotonic()` value `until` or on `close`."""
        ticket = ticket or Ticket()
        if self.try_acquire(ticket):
            return True
        loop = asyncio.get_running_loop()
        with self.lock:
            if self.closed:
                return False
            ticket.admitted, ticket.waiter = False, (waiter := loop.create_future())
            ticket.place = ticket.place or self._new_place()
            heapq.heappush(self._heap, (ticket.place, next(self._serial), ticket, waiter))
            self._waiters_on[loop] += 1
            self.notify()
        try:
            await _wait(waiter, until)
        except BaseException:
            if self._leave(ticket):
                self.release(ticket)
            raise
        return self._leave(ticket)

    def release(self, ticket: Ticket | None = None) -> None:
        """Give a slot back."""
        with self.lock:
            self.in_flight -= 1
            if self._heap:
                self.notify()

    async def sleep(self, until: float | None = None) -> None:
        """Wait outside the queue until that `time.monotonic()` value, or until `close`."""
        self._sleepers[waiter := asyncio.get_running_loop().create_future()] = None
        try:
            if not self.closed:  # read after joining `_sleepers`, so that a close on another thread is never missed
                await _wait(waiter, until)
        finally:
            self._sleepers.pop(waiter, None)

    def notify(self) -> None:
        """Admit the waiters that can go now. Call it after a change to what `admit` reads."""
        with self.lock:
            while self._heap and not self.closed:
                place, _, ticket, waiter = self._heap[0]
                if ticket.waiter is waiter and not waiter.get_loop().is_closed():
                    if delay := self.admit(ticket, now := time.monotonic()):
                        self._set_timers(now + delay)
                        return
                    self.in_flight += 1
                    self._turn, ticket.admitted = max(self._turn, place[0]), True
                    _wake(waiter)
                if ticket.waiter is waiter:
                    self._remove(ticket)
                heapq.heappop(self._heap)
            self._last_turns.clear()

    def close(self) -> None:
        """End every wait, with no slot."""
        with self.lock:
            self.closed = True
            for waiter in [*(entry[3] for entry in self._heap), *self._sleepers.copy()]:
                _wake(waiter)

    async def __aenter__(self) -> None:
        if not await self.acquire():
            raise DecisionError.disposed()

    async def __aexit__(self, *exception: object) -> None:
        self.release()

    def _new_place(self) -> tuple[int, int]:
        """A caller's next call gets the turn after that caller's last one, so a flood delays only that caller."""
        name = context.caller.get()
        turn = self._last_turns[name] = max(self._turn, self._last_turns.get(name, 0)) + 1
        return turn, next(self._serial)

    def _leave(self, ticket: Ticket) -> bool:
        with self.lock:
            if ticket.waiter is not None:
                self._remove(ticket)
                if len(self._heap) > 2 * self.waiting + 64:  # behind a long wait, those who left would pile up
                    self._heap = sorted(entry for entry in self._heap if entry[2].waiter is entry[3])
                self.notify()
            return ticket.admitted

    def _remove(self, ticket: Ticket) -> None:
        assert ticket.waiter is not None
        loop, ticket.waiter = ticket.waiter.get_loop(), None
        self._waiters_on[loop] -= 1
        if not self._waiters_on[loop]:
            del self._waiters_on[loop]
            self._timers.pop(loop, None)

    def _set_timers(self, due: float) -> None:
        for loop in self._waiters_on:
            if due < self._timers.get(loop, inf):
                self._timers[loop] = due
                with contextlib.suppress(RuntimeError):  # the loop is closed
                    loop.call_soon_threadsafe(self._start_timer, loop, due, context=contextvars.Context())

    def _start_timer(self, loop: asyncio.AbstractEventLoop, due: float) -> None:
        # A timer within one tick would fire at once, again and again, until the clock moved.
        loop.call_later(min(max(due - time.monotonic(), 1e-6 + CLOCK_TICK), MAX_SECONDS), self._on_timer, loop, due)

    def _on_timer(self, loop: asyncio.AbstractEventLoop, due: float) -> None:
        with self.lock:
            if self._timers.get(loop) == due:
                del self._timers[loop]
                self.notify()
