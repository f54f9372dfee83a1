"""Cuts calls that run too long, or whose client is closed, with one timer for all the calls on a loop."""

import asyncio
import contextvars
from math import isfinite
from typing import Any


class Watchdog:
    """Watches the calls of one client on one loop. They share a timeout, so the oldest is always due first.

    `asyncio.timeout` and aiohttp's timeout set and cancel a timer for every call; this sets one each `timeout`.
    """

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._loop = asyncio.get_running_loop()
        self._due: dict[asyncio.Task[Any], float] = {}
        self._timer: asyncio.TimerHandle | None = None

    def watch(self) -> asyncio.Task[Any]:
        """Start on the current task's call. `release` must follow."""
        task = asyncio.current_task(self._loop)
        if task is None:
            raise RuntimeError("A call must run in an asyncio task.")
        self._due[task] = due = self._loop.time() + self._timeout
        if self._timer is None and isfinite(due):
            self._set_timer(due)
        return task

    def release(self, task: asyncio.Task[Any]) -> bool:
        """Stop watching, and say whether the call was cut. If so, that cancellation is taken back."""
        if self._due.pop(task, None) is not None:
            return False
        task.uncancel()
        return True

    def cut_all(self) -> None:
        """Cut every call now, and stop."""
        if self._timer is not None:
            self._timer.cancel()
        self._cut(float("inf"))

    def _set_timer(self, due: float) -> None:
        self._timer = self._loop.call_at(due, self._ring, context=contextvars.Context())

    def _ring(self) -> None:
        self._cut(self._loop.time())

    def _cut(self, now: float) -> None:
        self._timer = None
        late = []
        for task, due in self._due.items():
            if due > now:
                self._set_timer(due)
                break
            late.append(task)
        for task in late:
            if task is not asyncio.current_task():  # a hook may close the client from inside a call
                del self._due[task]
                task.cancel()
