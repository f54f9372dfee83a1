"""One call in flight, which identical calls wait for."""

import asyncio
import contextlib
import threading
import time

from ...minos import DecisionError
from ..waiting import wait, wake
from .entry import Entry

PATIENCE = 0.5
"""The seconds for which a call waits on one whose event loop has stopped turning, before it asks for itself."""


class Flight:
    """The first caller makes the call in its own task, so a call that nobody joins costs no task and no future."""

    __slots__ = ("deadline", "landed", "loop", "outcome", "provisional", "waiters")

    def __init__(self, deadline: float | None) -> None:
        self.loop = asyncio.get_running_loop()
        self.deadline = deadline
        self.landed = False
        self.outcome: Entry | DecisionError | None = None
        self.provisional = False
        self.waiters: list[asyncio.Future[None]] = []

    def land(self) -> None:
        """Wake those who wait. With no outcome, they go on by themselves."""
        self.landed = True
        for waiter in self.waiters.copy():
            wake(waiter)

    def outcome_for(self, deadline: float | None) -> Entry | DecisionError | None:
        """The outcome, but not a failure or a degraded answer for a caller who has more time to do better."""
        had_less_time = self.deadline is not None and (deadline is None or deadline > self.deadline)
        return None if self.provisional and had_less_time else self.outcome

    async def follow(self, deadline: float | None) -> None:
        """Return when the call has landed, the deadline has come, or the call's loop has stopped turning."""
        if self.loop is asyncio.get_running_loop():
            return await self._wait(deadline)
        # That loop may be paused, closed, or blocked by the very call that waits here.
        while not self.landed and (deadline is None or time.monotonic() < deadline) and self.loop.is_running():
            turned = threading.Event()
            with contextlib.suppress(RuntimeError):
                self.loop.call_soon_threadsafe(turned.set)
            until = time.monotonic() + PATIENCE
            await self._wait(until if deadline is None else min(until, deadline))
            if not turned.is_set():
                break
        return None

    async def _wait(self, until: float | None) -> None:
        waiter = asyncio.get_running_loop().create_future()
        self.waiters.append(waiter)  # before the check: another thread may land the call at any moment
        if not self.landed:
            await wait(waiter, until)
