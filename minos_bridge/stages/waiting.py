"""Waiting for other threads and event loops, and starting afresh in a forked child."""

import asyncio
import contextlib
import os
import time
import weakref
from typing import Protocol

from .deadlines import MAX_SECONDS


async def wait(waiter: asyncio.Future[None], until: float | None) -> None:
    """Return when the waiter is woken, or at that `time.monotonic()` value."""
    if until is None:
        return await waiter
    timer = waiter.get_loop().call_later(min(until - time.monotonic(), MAX_SECONDS), _finish, waiter)
    try:
        await waiter
    finally:
        timer.cancel()


def wake(waiter: asyncio.Future[None]) -> None:
    """End a `wait`, from any thread."""
    loop = waiter.get_loop()
    with contextlib.suppress(RuntimeError):  # a closed loop has nobody left to wake
        if loop is asyncio._get_running_loop():
            _finish(waiter)
        else:
            loop.call_soon_threadsafe(_finish, waiter)


def _finish(waiter: asyncio.Future[None]) -> None:
    if not waiter.done():
        waiter.set_result(None)


class Resettable(Protocol):
    """What holds locks or work that belong to the threads of one process."""

    def _reset(self) -> None:
        """Start as if new."""


_resettable: "weakref.WeakSet[Resettable]" = weakref.WeakSet()


def reset_now_and_after_fork(owner: Resettable) -> None:
    """A forked child has none of its parent's other threads, so what they held would be held for ever."""
    owner._reset()
    _resettable.add(owner)


def _reset_all() -> None:
    for owner in list(_resettable):
        owner._reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_all)
