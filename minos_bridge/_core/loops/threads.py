"""Operating system threads and their queues, which work under gevent, after a fork and while the interpreter exits.

Invariants:

1. Every thread is a daemon, so none holds up the exit.
2. A forked child has none of its parent's threads. An object that depends on them starts anew through `_reset`.
"""

import _thread
import contextlib
import queue
import sys
import threading
import weakref
from collections import deque
from collections.abc import Callable
from concurrent.futures import Executor, Future
from functools import partial
from typing import Any, Protocol, TypeVar

T = TypeVar("T")


def abandon(inherited: object) -> None:
    """Keep a forked child from ever finalising what it inherited: closing it would disturb the parent's use of it."""
    import ctypes

    ctypes.pythonapi.Py_IncRef(ctypes.py_object(inherited))


class Resettable(Protocol):
    """An object whose locks or work belong to the threads of one process."""

    def _reset(self) -> None:
        """Start as if new."""


_resettable: "weakref.WeakSet[Resettable]" = weakref.WeakSet()


def reset_now_and_after_fork(owner: Resettable) -> None:
    """Call `owner._reset()` now and in each forked child, where a lock that another thread held is never released."""
    owner._reset()
    _resettable.add(owner)


def reset_owners() -> None:
    """Reset every registered object. A forked child calls this."""
    for owner in list(_resettable):
        owner._reset()


def gevent_is_active() -> bool:
    monkey = sys.modules.get("gevent.monkey")
    return monkey is not None and bool(monkey.is_module_patched("socket"))


def unpatched(module: Any, name: str) -> Any:
    """A name of the standard library as it is without gevent's monkey patch."""
    monkey = sys.modules.get("gevent.monkey")
    return getattr(module, name) if monkey is None else monkey.get_original(module.__name__, name)


def start_thread(name: str, work: Callable[[], object]) -> None:
    """Run `work` on a new daemon thread, which under gevent is a real thread and not a greenlet."""
    if "gevent.monkey" in sys.modules:
        start_raw_thread(name, work)
    else:
        threading.Thread(target=work, name=name, daemon=True).start()


def start_raw_thread(name: str, work: Callable[[], object]) -> None:
    """Unlike `Thread.start`, this is safe from Ctrl-C. But `threading` may list the thread after it has ended."""

    def main() -> None:
        threading.current_thread().name = name
        sys.settrace(threading.gettrace())  # as `threading` does, for debuggers and coverage
        work()

    unpatched(_thread, "start_new_thread")(main, ())


def thread_queue() -> "queue.SimpleQueue[Any]":
    """A queue between real threads. Its `get` blocks the whole thread, even under gevent."""
    return unpatched(queue, "SimpleQueue")()  # type: ignore[no-any-return]


class Inbox:
    """A queue that any thread puts to. Under gevent, only greenlets of the thread that built it may get from it."""

    get: Callable[..., Any]
    """As `queue.Queue.get`. Under gevent, other greenlets run meanwhile."""
    put: Callable[[Any], object]

    def __init__(self) -> None:
        if gevent_is_active():
            import gevent.queue  # type: ignore[import-untyped]

            items, call_in_hub = gevent.queue.Queue(), gevent.get_hub().loop.run_callback_threadsafe
            self.put = partial(call_in_hub, items.put)
            self._spawn: Callable[..., object] | None = partial(call_in_hub, gevent.spawn)
        else:
            items = thread_queue()
            self.put, self._spawn = items.put, None
        self.get = items.get

    def start_reader(self, name: str, work: Callable[[], object]) -> None:
        """Run `work`, which may call `get`, on a new thread; or under gevent, in a greenlet of the building thread."""
        if self._spawn is None:
            start_thread(name, work)
        else:
            self._spawn(work)


def settle(future: Future[T], work: Callable[[], T], caught: type[BaseException] = BaseException) -> None:
    """Give the future what `work` returns or raises, unless it was cancelled first."""
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(work())
        except caught as error:
            future.set_exception(error)


class ThreadPool(Executor):
    """Reusable daemon threads, which last as long as the process.

    A `ThreadPoolExecutor` stops with the main thread and is dead after a fork. Under gevent its threads are greenlets,
    which can hang when another thread gives them work or the exit joins them.
    """

    def __init__(self, max_threads: int, name: str) -> None:
        self._max_threads, self._name = max_threads, name
        reset_now_and_after_fork(self)

    def _reset(self) -> None:
        # Tokens and no lock, at which the threads of many loops would queue, each waiting for the GIL in its turn.
        self._unstarted = [None] * self._max_threads
        self._idle = deque[None](maxlen=self._max_threads)
        self._jobs = thread_queue()

    def submit(self, work: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        """Run `work` on one of the threads, or on this one if the interpreter's exit allows no other."""
        future = Future[T]()
        job = partial(settle, future, partial(work, *args, **kwargs))
        if self._find_a_thread():
            self._jobs.put(job)
        else:
            job()
        return future

    def _find_a_thread(self) -> bool:
        """Claim an idle thread or start one, unless all have been started. False if one is needed and cannot be had."""
        if sys.is_finalizing():
            return False
        try:
            self._idle.pop()
        except IndexError:
            try:
                with contextlib.suppress(IndexError):
                    self._unstarted.pop()
                    start_raw_thread(self._name, self._work)
            except RuntimeError:
                self._unstarted.append(None)
                return False
        return True

    def _work(self) -> None:
        while True:
            self._jobs.get()()
            self._idle.append(None)
