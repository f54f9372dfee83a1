"""Waiting for other threads and event loops."""

import asyncio
import contextlib
import time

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
