"""Runs a sync client's calls on threads, so that they block no event loop and a caller can stop waiting.

Unlike those of `_core.loops.ThreadPool`, the threads belong to one client and end with it. A call that hangs gives up
its slot when its caller leaves, so it holds up neither that client's later calls nor a fallback's.

Invariants:

1. A `Workers` belongs to one event loop. Only that loop's thread calls `run` and completes a call's future.
2. A thread has one inbox, which is in `_idle` exactly while the thread has no call. Whoever pops it owns the thread.
3. A call cannot be interrupted. If its caller is cancelled, it runs to its end and the outcome is dropped.
4. The threads are daemons, unlike an executor's, so an abandoned call does not hold up the exit.
"""

import asyncio
import contextlib
import contextvars
from collections.abc import Callable
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar

from .._core.loops import start_thread, thread_queue

T = TypeVar("T")

MAX_THREADS = 256
"""The most calls that a plain function, sync SDK or `http_client` has in flight on one event loop. Others wait."""

_Job = tuple[contextvars.Context, Callable[[], Any], "asyncio.Future[Any]"]


class Workers:
    """Reusable threads for one event loop."""

    def __init__(self) -> None:
        self._idle: list[SimpleQueue[_Job | None]] = []
        self._slots = asyncio.Semaphore(MAX_THREADS)
        self._closed = False

    async def run(self, call: Callable[[], T]) -> T:
        """What the call returns or raises on a thread, in a copy of the caller's context."""
        async with self._slots:
            try:
                inbox = self._idle.pop()
            except IndexError:
                inbox = thread_queue()
                start_thread("minos-bridge-sdk", partial(self._serve, inbox))
            outcome: asyncio.Future[T] = asyncio.get_running_loop().create_future()
            inbox.put((contextvars.copy_context(), call, outcome))
            return await outcome

    def close(self) -> None:
        """End the idle threads now, and each of the others after its call."""
        self._closed = True
        with contextlib.suppress(IndexError):
            while True:
                self._idle.pop().put(None)

    def _serve(self, inbox: "SimpleQueue[_Job | None]") -> None:
        while self._work(inbox, inbox.get()):
            if self._closed:  # read after joining `_idle`, so a close on the loop's thread is never missed
                self.close()

    def _work(self, inbox: "SimpleQueue[_Job | None]", job: _Job | None) -> bool:
        if job is None:
            return False
        context, call, outcome = job
        result: Any
        try:
            settle, result = outcome.set_result, context.run(call)
        except StopIteration as error:  # a future refuses to hold one
            settle, result = outcome.set_exception, RuntimeError("The call raised StopIteration.")
            result.__cause__ = error
        except BaseException as error:
            settle, result = outcome.set_exception, error
        self._idle.append(inbox)
        with contextlib.suppress(RuntimeError):  # its loop is closed
            outcome.get_loop().call_soon_threadsafe(lambda: outcome.done() or settle(result))
        return True
