"""Event loops, threads and `fork`."""

import asyncio
import atexit
import contextlib
import contextvars
import os
import selectors
import sys
import threading
import weakref
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine
from concurrent.futures import Executor, Future
from typing import Any, Generic, Protocol, TypeVar

T = TypeVar("T")

# A blocking call borrows an idle loop and runs it on the calling thread. The loops outlive the calls, and so do
# the connections opened on them; and since no loop belongs to a thread, a thread that ends leaves nothing behind.
_idle: list[asyncio.AbstractEventLoop] = []
_background: dict[int, asyncio.AbstractEventLoop] = {}
_starting = threading.Lock()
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


def background_loop() -> asyncio.AbstractEventLoop:
    """The process's event loop that always runs, on a thread of its own. It is started at first use."""
    with _starting:
        if os.getpid() not in _background:
            loop = _background[os.getpid()] = _Loop()
            threading.Thread(target=loop.run_forever, name="minos-bridge", daemon=True).start()
        return _background[os.getpid()]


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


class PerLoop(Generic[T]):
    """Opens a resource at its first use on a loop, and closes it with that loop or in `aclose`.

    A forked child starts with none, so it never shares a socket with its parent.
    """

    def __init__(self, open_one: Callable[[], T], close_one: Callable[[T], Awaitable[object]]) -> None:
        self._open_one = open_one
        self._close_one = close_one
        self._open: dict[asyncio.AbstractEventLoop, tuple[T, AsyncGenerator[None, None]]] = {}
        reset_now_and_after_fork(self)

    def _reset(self) -> None:
        if self._open:
            abandon(self._open)
            self._open = {}

    def get(self) -> T:
        """The running loop's resource."""
        loop = asyncio.get_running_loop()
        entry = self._open.get(loop)
        if entry is None:
            for other in list(self._open):
                if other.is_closed():  # closed by hand, without `shutdown_asyncgens`
                    self._open.pop(other, None)
            resource = self._open_one()
            keeper = _keep(weakref.ref(self), loop, resource, self._close_one)
            with contextlib.suppress(StopIteration):
                keeper.asend(None).send(None)
            entry = self._open[loop] = resource, keeper
        return entry[0]

    async def aclose(self) -> None:
        """Close every resource, each on its own loop. A loop that is busy elsewhere does so at its next turn."""
        here = asyncio.get_running_loop()
        for loop in list(self._open):
            entry = self._open.pop(loop, None)
            if entry is None:
                continue
            closing = _finish(entry[1])
            if loop is here:
                await closing
            elif not run_if_idle(loop, closing):
                try:
                    asyncio.run_coroutine_threadsafe(closing, loop)
                except RuntimeError:  # that loop is closed
                    closing.close()


async def _keep(
    owner: "weakref.ref[PerLoop[T]]",
    loop: asyncio.AbstractEventLoop,
    resource: T,
    close_one: Callable[[T], Awaitable[object]],
) -> AsyncGenerator[None, None]:
    """A loop has no close hook, but it finishes its async generators when it shuts down or they are dropped."""
    try:
        yield
    finally:
        if (per_loop := owner()) is not None and per_loop._open.get(loop, (None,))[0] is resource:
            del per_loop._open[loop]
        await close_one(resource)


async def _finish(keeper: AsyncGenerator[None, None]) -> None:
    await keeper.aclose()
