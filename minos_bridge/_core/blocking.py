"""Runs the async logic for callers that block."""

import asyncio
import atexit
import contextlib
import contextvars
import os
import selectors
import sys
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Executor, Future
from typing import Any, TypeVar

T = TypeVar("T")

# A blocking call borrows an idle loop and runs it on the calling thread. The loops outlive the calls, and so do
# the connections opened on them; and since no loop belongs to a thread, a thread that ends leaves nothing behind.
_idle: list[asyncio.AbstractEventLoop] = []
_exiting = False
_SECONDS_TO_CLEAN_UP = 1.0

if sys.platform == "win32":
    _SystemLoop = asyncio.ProactorEventLoop
else:

    class _SystemLoop(asyncio.SelectorEventLoop):
        def __init__(self) -> None:
            # An epoll object is shared with a forked child, whose clean-up would unregister the parent's sockets.
            super().__init__(selectors.PollSelector())


class _Loop(_SystemLoop):
    def run_in_executor(self, executor: Any, func: Callable[..., T], *args: Any) -> asyncio.Future[T]:  # type: ignore[override]
        """Thread pools stop when the main thread ends, but other threads and exit handlers still look up hosts."""
        try:
            return super().run_in_executor(executor, func, *args)
        except RuntimeError:
            if executor is not None:
                raise
        settle(outcome := Future[T](), lambda: func(*args))
        return asyncio.wrap_future(outcome, loop=self)


def settle(future: Future[T], work: Callable[[], T], caught: type[BaseException] = BaseException) -> None:
    """Give the future what `work` returns or raises, unless it was cancelled first."""
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(work())
        except caught as error:
            future.set_exception(error)


def submit(pool: Executor, work: Callable[[], T]) -> Future[T]:
    """Hand work to a thread pool; or, since pools stop when the main thread ends, from then on do it here."""
    try:
        return pool.submit(work)
    except RuntimeError:
        settle(outcome := Future[T](), work)
        return outcome


def run(call: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine to its end, from any thread, even one whose own event loop is running."""
    try:
        loop = _idle.pop()
    except IndexError:
        loop = _Loop()
    return _run_borrowed(loop, call)


def run_if_idle(loop: asyncio.AbstractEventLoop, call: Coroutine[Any, Any, object]) -> bool:
    """Run a coroutine on one of the blocking calls' loops. False, with nothing run, if that loop is not idle here."""
    try:
        _idle.remove(loop)
    except ValueError:
        return False
    _run_borrowed(loop, call)
    return True


def _run_borrowed(loop: asyncio.AbstractEventLoop, call: Coroutine[Any, Any, T]) -> T:
    task = loop.create_task(call)
    if asyncio._get_running_loop() is None:
        return _drive(loop, task)
    outcome: Future[T] = Future()
    beside = settle, outcome, lambda: _drive(loop, task)
    threading.Thread(target=contextvars.copy_context().run, args=beside, daemon=True).start()
    try:
        return outcome.result()
    finally:
        if not outcome.done():  # Ctrl-C reached the waiting thread
            loop.call_soon_threadsafe(task.cancel)


def _drive(loop: asyncio.AbstractEventLoop, task: asyncio.Task[T]) -> T:
    process = os.getpid()
    try:
        return loop.run_until_complete(task)
    finally:
        if not task.done():  # Ctrl-C: let the call give its connection back
            task.cancel()
            with contextlib.suppress(Exception, asyncio.CancelledError):
                loop.run_until_complete(task)
        if process == os.getpid():
            _idle.append(loop)
            if _exiting:  # a call from an exit handler that runs after ours
                _close_loops()


def abandon(inherited: object) -> None:
    """Keep a forked child from ever finalising what it inherited: closing it would disturb the parent's use of it."""
    import ctypes

    ctypes.pythonapi.Py_IncRef(ctypes.py_object(inherited))


def _abandon_loops() -> None:
    if _idle:
        abandon(_idle.copy())
        _idle.clear()


@atexit.register
def _close_loops() -> None:
    global _exiting
    _exiting = True
    while _idle:
        loop = _idle.pop()
        if tasks := asyncio.all_tasks(loop):
            for task in tasks:
                task.cancel()
            loop.run_until_complete(asyncio.wait(tasks, timeout=_SECONDS_TO_CLEAN_UP))
        loop.run_until_complete(loop.shutdown_asyncgens())
        loop.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_abandon_loops)
