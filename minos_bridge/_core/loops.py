"""Event loops, threads and `fork`: how blocking code runs coroutines, and what belongs to one loop or process.

Invariants:

1. Each loop has a daemon thread of its own for the life of the process, so tasks, timers and idle connections are
   served between blocking calls. It is an operating system thread even under gevent, because asyncio allows one
   running loop for each such thread.
2. A blocking call has a loop to itself, so its slow hook stalls no other call. Only beyond `MAX_LOOPS` calls at once,
   or with a task that an earlier call left running, is a loop shared. Then a call that has not begun goes to another
   loop than a stalled one, and a call that has begun logs where its loop is stalled.
3. The calling thread borrows the loop and runs it, since two thread switches would nearly double a call's CPU. Only
   the holder of a loop's `_turn` runs it. Its own thread takes it back at once if there is work for it, and otherwise
   within `_TICK_SECONDS`.
4. No signal handler raises inside asyncio or a stage. The main thread borrows only if the default one for Ctrl-C is
   its only handler, and defers that. A thread that cannot borrow offers the call to the loop's own thread and waits.
5. A signal handler may raise between any two bytecodes of a waiting thread. So that thread runs no asyncio callback,
   frees no task, and changes shared state only in single operations of built-in types. (`concurrent.futures.Future`
   and `threading.Event` can be left locked by such an exception.)
6. Whoever takes a call's coroutine from its one-item list owns it: a loop runs it, or the cancelling caller closes it.
7. A forked child never runs, closes or finalises a loop or a resource of its parent's. It starts its own.
8. While the interpreter exits there may be no thread to be had. A call then runs a new loop on the calling thread.
"""

import _signal  # type: ignore[import-not-found]  # `signal` makes an enum of each handler, at ten times the cost
import _thread
import asyncio
import atexit
import contextlib
import contextvars
import logging
import os
import queue
import signal
import sys
import threading
import time
import traceback
import weakref
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine
from concurrent.futures import Executor, Future
from functools import partial
from typing import Any, Generic, Protocol, TypeVar

T = TypeVar("T")

MAX_LOOPS = 64
"""How many blocking calls at once have an event loop each. Further calls share those loops."""

MAX_POOL_THREADS = 256
"""How many threads serve `asyncio.to_thread` and look-ups of hosts for all of these loops. Further work waits."""

CLEAN_UP_SECONDS = 1.0
"""How long a close, or the exit, waits for the clean-up on another thread's loop."""

_LOGGER = logging.getLogger("Minos.Blocking")
_STALLED_SECONDS = 0.2  # a loop that has not polled for this long is given no call
_WARNING_SECONDS = 1.0  # and after this long, a call that it holds up says so
_POLL_SECONDS = 0.001  # how long a loop that has callbacks to run may go without polling
_TICK_SECONDS = 0.1  # how often a loop's thread looks at the loop while it is lent
_SIGNALS = range(1, signal.NSIG)


# Fork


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


# Threads


def _gevent_is_active() -> bool:
    monkey = sys.modules.get("gevent.monkey")
    return monkey is not None and bool(monkey.is_module_patched("socket"))


def _unpatched(module: Any, name: str) -> Any:
    """A name of the standard library as it is without gevent's monkey patch."""
    monkey = sys.modules.get("gevent.monkey")
    return getattr(module, name) if monkey is None else monkey.get_original(module.__name__, name)


def start_thread(name: str, work: Callable[[], object]) -> None:
    """Run `work` on a new daemon thread, which under gevent is a real thread and not a greenlet."""
    if "gevent.monkey" in sys.modules:
        _start_raw_thread(name, work)
    else:
        threading.Thread(target=work, name=name, daemon=True).start()


def _start_raw_thread(name: str, work: Callable[[], object]) -> None:
    """Unlike `Thread.start`, this is safe from Ctrl-C. But `threading` may list the thread after it has ended."""

    def main() -> None:
        threading.current_thread().name = name
        sys.settrace(threading.gettrace())  # as `threading` does, for debuggers and coverage
        work()

    _unpatched(_thread, "start_new_thread")(main, ())


def thread_queue() -> "queue.SimpleQueue[Any]":
    """A queue between real threads. Its `get` blocks the whole thread, even under gevent."""
    return _unpatched(queue, "SimpleQueue")()  # type: ignore[no-any-return]


class Inbox:
    """A queue that any thread puts to. Under gevent, only greenlets of the thread that built it may get from it."""

    get: Callable[..., Any]
    """As `queue.Queue.get`. Under gevent, other greenlets run meanwhile."""
    put: Callable[[Any], object]

    def __init__(self) -> None:
        if _gevent_is_active():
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
                    _start_raw_thread(self._name, self._work)
            except RuntimeError:
                self._unstarted.append(None)
                return False
        return True

    def _work(self) -> None:
        while True:
            self._jobs.get()()
            self._idle.append(None)


# Loops

if sys.platform == "win32":
    from asyncio import IocpProactor as _SystemSelector
    from asyncio import ProactorEventLoop as _SystemLoop
else:
    # Not epoll: a forked child shares that object, and its clean-up would unregister the parent's sockets.
    from asyncio import SelectorEventLoop as _SystemLoop
    from selectors import PollSelector as _SystemSelector


class _Selector(_SystemSelector):
    """Notes when its loop last polled, which tells other threads whether the loop is stalled."""

    busy_since: float | None = None
    is_lent = False
    _polled_at = 0.0

    def select(self, timeout: Any = None) -> Any:  # seconds or None; the stubs for Windows say int
        # Each poll hands the GIL to another thread, and a call takes several turns that need none.
        if timeout == 0 and time.perf_counter() - self._polled_at < _POLL_SECONDS:
            self.busy_since = self._polled_at
            return []
        if self.is_lent and (timeout is None or timeout > _STALLED_SECONDS):
            timeout = _STALLED_SECONDS  # a signal that another thread receives does not end this thread's poll
        self.busy_since = None
        events = super().select(timeout)
        self.busy_since = self._polled_at = time.perf_counter()
        return events


class _Loop(_SystemLoop):
    """An event loop for blocking calls or background work."""

    thread: int | None = None
    """The thread that runs the loop, or last did. None if the loop has no thread of its own."""

    def __init__(self) -> None:
        self.selector = _Selector()
        self.calls: set[BlockingCall[Any]] = set()
        self.process = os.getpid()
        # Threads that a loop starts under gevent are greenlets, which run only if its selector is gevent's too.
        self.under_gevent = _gevent_is_active()
        self._turn = _unpatched(_thread, "allocate_lock")()
        self.borrower: BlockingCall[Any] | None = None
        self._wake_ups = thread_queue()
        self._tasks: weakref.WeakSet[asyncio.Task[Any]] = weakref.WeakSet()
        super().__init__(self.selector)

    def serve(self) -> None:
        """Run the loop whenever it is not lent. This is the whole life of the loop's own thread."""
        while True:
            if self.borrower is None and self._turn.acquire(False):
                self._run_while(lambda: self.borrower is None)
            with contextlib.suppress(queue.Empty):
                self._wake_ups.get(timeout=_TICK_SECONDS)
            self._watch_borrower()

    def _watch_borrower(self) -> None:
        if (call := self.borrower) is not None and self.selector.is_lent and self.is_stalled():
            call.on_stall(self)

    def lend(self, call: "BlockingCall[Any]") -> bool:
        """Begin the call on this thread, and run it until its end or Ctrl-C. False if the loop is stalled."""
        has_tasks = True
        try:
            self.borrower = call
            if not self._turn.acquire(False):
                self.call_soon_threadsafe(self.stop)
                if not self._turn.acquire(timeout=_STALLED_SECONDS):
                    return False
            self.selector.is_lent = True
            self.call_soon(call.create_task, self)  # a turn later, so that closed connections are noticed first
            self._run_while(lambda: not call.done and call.ctrl_c_at is None)
            has_tasks = not all(task.done() for task in self._tasks)
            return True
        finally:
            self.borrower = None
            self.calls.discard(call)
            if has_tasks or self.calls:
                self._wake_ups.put(None)

    def _run_while(self, condition: Callable[[], bool]) -> None:
        """Run the loop, asking `condition` each time that it stops, and then give up the turn."""
        try:
            self.thread = _unpatched(_thread, "get_ident")()
            while condition():
                try:
                    self.run_forever()
                except (SystemExit, KeyboardInterrupt):
                    # asyncio lets these two stop the loop, after it has given them to the task that raised them.
                    if self.selector.busy_since is None:  # no task did: the thread is being stopped while it polls
                        raise
        finally:
            self.selector.busy_since, self.selector.is_lent = None, False
            self._turn.release()

    def call_soon_threadsafe(self, callback: Callable[..., object], *args: Any, context: Any = None) -> asyncio.Handle:  # type: ignore[override]
        """As asyncio's, and it wakes the loop's thread if nobody is running the loop."""
        handle = super().call_soon_threadsafe(callback, *args, context=context)
        if self.borrower is None and not self.is_running():
            self._wake_ups.put(None)
        return handle

    def create_task(self, coro: Any, **options: Any) -> asyncio.Task[Any]:
        """As asyncio's, and it notes the task. `asyncio.all_tasks` would go through those of every loop."""
        self._tasks.add(task := super().create_task(coro, **options))
        return task

    def busy_seconds(self) -> float:
        """How long the loop has been running callbacks without polling."""
        since = self.selector.busy_since
        return 0.0 if since is None else time.perf_counter() - since

    def is_stalled(self) -> bool:
        return self.busy_seconds() >= _STALLED_SECONDS

    def warn_if_stalled(self) -> None:
        """Log the code that has long kept the loop from polling, once for each such line."""
        seconds = self.busy_seconds()
        frame = sys._current_frames().get(self.thread or 0) if seconds >= _WARNING_SECONDS else None
        stack = traceback.extract_stack(frame) if frame is not None else []
        if any(entry.filename.startswith("<frozen importlib") for entry in stack):  # a first import ends by itself
            return
        if stack and (place := (stack[-1].filename, stack[-1].lineno)) not in _warned_of:
            _warned_of.add(place)
            _LOGGER.warning(
                "Synchronous code has blocked an event loop for %.1f s, and other calls wait for it. "
                "Make it async, or run it with asyncio.to_thread. It is at:\n%s",
                seconds,
                "".join(traceback.format_list(stack)).rstrip(),
            )

    def _read_from_self(self) -> None:
        """Read the wake-up socket once, where asyncio reads until it fails. This override only saves time."""
        with contextlib.suppress(BlockingIOError):
            self._ssock.recv(4096)  # type: ignore[attr-defined]

    def run_in_executor(self, executor: Any, func: Callable[..., T], *args: Any) -> asyncio.Future[T]:  # type: ignore[override]
        """Look-ups of hosts and `asyncio.to_thread` use one `ThreadPool` for all of these loops."""
        return super().run_in_executor(executor or _default_pool, func, *args)


_default_pool = ThreadPool(MAX_POOL_THREADS, "minos-bridge-pool")
_lock = _thread.RLock()  # held to start a loop; reentrant, as a signal handler may make a call
_loops: list[_Loop] = []
_background: list[_Loop] = []
_warned_of: set[tuple[str, int | None]] = set()
_exiting = False


def _start_loop(registry: list[_Loop]) -> _Loop:
    """Add a loop on a new thread. That thread builds it, because gevent ties a socket to the thread that opens it."""
    started = thread_queue()

    def serve() -> None:
        try:
            loop = _Loop()
        except Exception as error:  # too many open files
            return started.put(error)
        loop.thread = _unpatched(_thread, "get_ident")()
        registry.append(loop)
        loop.call_soon(started.put, loop)
        return loop.serve()

    _start_raw_thread("minos-bridge-loop", serve)
    outcome: _Loop | Exception = started.get()
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


def background_loop() -> asyncio.AbstractEventLoop:
    """The process's loop for work that outlives a call. No blocking call runs on it, and the exit cancels its tasks."""
    with _lock:
        if not _background or _background[-1].under_gevent != _gevent_is_active():
            _start_loop(_background)
        loop = _background[-1]
    loop.warn_if_stalled()
    return loop


def _choose_loop() -> _Loop:
    """The first free loop, so that one thread's calls all use the same connections; else a new or a shared one."""
    caller = asyncio._get_running_loop()
    if isinstance(caller, _Loop):  # a call from inside a stage stalls that stage's loop from now on
        caller.selector.busy_since = time.perf_counter() - max(caller.busy_seconds(), 1.1 * _STALLED_SECONDS)
    elif caller is None and (_exiting or sys.is_finalizing()):
        return _Loop()
    under_gevent = _gevent_is_active()
    for loop in _loops:
        if not loop.calls and loop.under_gevent == under_gevent and not loop.is_stalled():
            return loop
    if len(_loops) >= MAX_LOOPS:
        usable = [loop for loop in _loops if loop.under_gevent == under_gevent and not loop.is_stalled()]
        if usable:
            return min(usable, key=lambda loop: len(loop.calls))
    known = len(_loops)
    try:
        with _lock:
            if len(_loops) == known:
                return _start_loop(_loops)
    except RuntimeError:  # Python 3.12 starts no thread once the main thread has ended
        if caller is not None:
            raise
        return _Loop()
    return _choose_loop()  # another thread has started one meanwhile


# Blocking calls


def run(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine to its end in a copy of the caller's context, from any thread or greenlet.

    An exception in the waiting thread, such as Ctrl-C's, cancels the coroutine.
    """
    call = BlockingCall(coroutine)
    try:
        call.start_here_if_safe()
        while not call.done:
            call.wait()
    except BaseException:
        call.cancel()
        raise
    return call.result()


class BlockingCall(Generic[T]):
    """A coroutine on one of the loops, for a thread that waits for it.

    `run` shows the order. Building one starts nothing, so that `start` can be inside the `try` that cancels.
    """

    done = False
    _result: T
    _error: BaseException | None = None
    _task: asyncio.Task[Any] | None = None
    ctrl_c_at: float | None = None
    _was_signalled_again = False

    def __init__(self, coroutine: Coroutine[Any, Any, T]) -> None:
        self.caller = threading.get_ident()
        self._unclaimed = [coroutine]
        self._context = contextvars.copy_context()
        self._offered_to: list[_Loop] = []
        self._wake_ups = Inbox()

    def start(self) -> None:
        """Offer the call to a loop's own thread."""
        loop = self._join_a_loop()
        loop.call_soon_threadsafe(self.create_task, loop)

    def start_here_if_safe(self) -> None:
        """Run the call on this thread, or else `start` it."""
        # Trio sets these hooks too, and a library under our loop would take the thread for Trio's.
        if asyncio._get_running_loop() or sys.get_asyncgen_hooks().firstiter or "gevent.monkey" in sys.modules:
            self.start()
        elif self.caller != threading.main_thread().ident or not (handlers := _signal_handlers()):
            self._borrow()
        elif handlers == [_signal.getsignal(signal.SIGINT)] == [signal.default_int_handler] and os.name == "posix":
            try:
                with contextlib.suppress(ValueError):  # a subinterpreter, which gets no signals
                    _signal.signal(signal.SIGINT, self._on_ctrl_c)
                self._borrow()
            finally:
                _restore_ctrl_c()
            if self.ctrl_c_at is not None:
                raise KeyboardInterrupt
        else:
            self.start()

    def _join_a_loop(self) -> _Loop:
        while True:
            self._offered_to.append(loop := _choose_loop())
            loop.calls.add(self)
            if len(loop.calls) == 1 or len(_loops) >= MAX_LOOPS:
                return loop
            loop.calls.discard(self)  # another thread chose it too; a lock here would cost each call a thread switch
            self._offered_to.pop()

    def _borrow(self) -> None:
        loop = self._join_a_loop()
        if loop.thread is None or len(loop.calls) > 1:
            loop.call_soon_threadsafe(self.create_task, loop)
        elif not loop.lend(self):
            self.start()

    def _on_ctrl_c(self, *_: object) -> None:
        """Stop the borrowed loop. If it has not stopped since an earlier signal, interrupt the hook that blocks it."""
        if self.ctrl_c_at is None:
            self.ctrl_c_at = time.perf_counter()
            for loop in self._offered_to:
                loop.call_soon_threadsafe(loop.stop)
        elif self._is_ctrl_c_overdue() and getattr(asyncio._get_running_loop(), "calls", None) == {self}:
            raise KeyboardInterrupt

    def _is_ctrl_c_overdue(self) -> bool:
        return self.ctrl_c_at is not None and time.perf_counter() - self.ctrl_c_at >= _STALLED_SECONDS

    def on_stall(self, loop: _Loop) -> None:
        """Do what the caller cannot, being stuck in the loop that it has borrowed. That loop's thread calls this."""
        if self._is_ctrl_c_overdue() and not self._was_signalled_again:
            self._was_signalled_again = True
            if sys.platform != "win32" and loop.borrower is self:  # Windows lends the main thread no loop
                signal.pthread_kill(self.caller, signal.SIGINT)
        elif asyncio.current_task(loop) is not self._task:
            loop.warn_if_stalled()

    def wait(self, *, warn: bool = True) -> None:
        """Return when the call is done or calls `wake`, and at times sooner.

        It logs a stall that another task causes. Without `warn`, it does so only if the loop has another call.
        """
        loop = self._offered_to[-1]
        if loop.thread is None:
            return self._run_here(loop)
        try:
            # With a timeout, because a signal does not end the wait on Windows, or if another thread received it.
            self._wake_ups.get(timeout=_STALLED_SECONDS)
            return None
        except queue.Empty:
            pass
        if loop.process != os.getpid():
            raise RuntimeError("This call began before the process forked, and goes on only in the parent.")
        if self._unclaimed and loop.is_stalled():
            self.start()
        elif (task := self._task) is not None:
            loop = task.get_loop()  # type: ignore[assignment]
            if (warn or len(loop.calls) > 1) and asyncio.current_task(loop) is not task:
                loop.warn_if_stalled()
        return None

    def wake(self) -> None:
        """End the caller's `wait`. Only the coroutine calls this, on its loop."""
        loop = self._offered_to[-1]
        if loop.thread is None or loop.borrower is self:
            loop.stop()
        self._wake_ups.put(None)

    def result(self) -> T:
        """What the finished coroutine returned or raised."""
        if self._error is None:
            return self._result
        try:
            raise self._error
        finally:
            self._error = None  # its traceback holds this object

    def cancel(self, seconds: float = _STALLED_SECONDS) -> None:
        """Cancel the coroutine, and wait at most this long for it to clean up."""
        # Once the interpreter is finalising no other thread runs, and a task that its loop let go of would be reported.
        loops = [loop for loop in self._offered_to if loop.process == os.getpid() and not sys.is_finalizing()]
        try:
            self._unclaimed.pop().close()
        except IndexError:
            if loops and not self.done:
                for loop in loops:
                    loop.call_soon_threadsafe(self._cancel_task, loop)
                until = time.perf_counter() + seconds
                while not self.done and time.perf_counter() < until:
                    self.wait(warn=False)
        finally:
            for loop in loops:
                loop.calls.discard(self)

    def create_task(self, loop: _Loop) -> None:
        """Begin the call. Only a loop calls this."""
        loop.create_task(self._run(loop), context=self._context.copy())

    async def _run(self, loop: _Loop) -> None:
        try:
            coroutine = self._unclaimed.pop()
        except IndexError:  # cancelled, or begun on another loop
            return loop.calls.discard(self)
        self._task = asyncio.current_task()
        try:
            self._result = await coroutine
        except BaseException as error:
            self._error = error
        if loop.borrower is not self:  # a lent loop is free only once it is back
            loop.calls.discard(self)
        self._task, self.done = None, True
        return self.wake()

    def _cancel_task(self, loop: _Loop) -> None:
        if self._task is not None and self._task.get_loop() is loop:
            self._task.cancel()

    def _run_here(self, loop: _Loop) -> None:
        loop.run_forever()
        if self.done:
            loop.run_until_complete(_clean_up())
            loop.close()


def _signal_handlers() -> list[object]:
    """The handlers that run Python code, and so may raise in the main thread."""
    return list(filter(callable, map(_signal.getsignal, _SIGNALS)))


def _restore_ctrl_c() -> None:
    if getattr(_signal.getsignal(signal.SIGINT), "__func__", None) is BlockingCall._on_ctrl_c:
        _signal.signal(signal.SIGINT, signal.default_int_handler)


# The loops at exit and after a fork


async def _clean_up() -> None:
    """Cancel the running loop's other tasks, and close its `PerLoop` resources."""
    if tasks := asyncio.all_tasks() - {asyncio.current_task()}:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks, timeout=CLEAN_UP_SECONDS / 2)
    await asyncio.get_running_loop().shutdown_asyncgens()


@atexit.register
def _clean_up_at_exit() -> None:
    """Clean up the loops, but for those on which a daemon thread still has a call. An unfinished batch is cancelled."""
    global _exiting
    with _lock:
        _exiting = True
        here = threading.get_ident()
        idle = [loop for loop in _loops + _background if all(call.caller == here for call in loop.calls.copy())]
        _loops.clear()
        _background.clear()
    finished, until = thread_queue(), time.perf_counter() + CLEAN_UP_SECONDS
    for loop in idle:
        loop.call_soon_threadsafe(lambda: asyncio.create_task(_clean_up()).add_done_callback(finished.put))
    with contextlib.suppress(queue.Empty):
        for _ in idle:
            finished.get(timeout=max(0, until - time.perf_counter()))


def _reset_after_fork() -> None:
    global _lock
    _lock = _thread.RLock()
    _restore_ctrl_c()
    if inherited := _loops + _background:
        abandon(inherited)
        _loops.clear()
        _background.clear()
    for owner in list(_resettable):
        owner._reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_after_fork)


# Resources of one loop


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
        """Close every resource, each on its own loop.

        This does not wait for a stalled loop, or for an application's loop on another thread: either may be blocked by
        this very call. Such a loop closes its resource when it next runs.
        """
        here, awaited = asyncio.get_running_loop(), []
        for loop in list(self._open):
            if loop is not here and (entry := self._open.pop(loop, None)):
                closing = _finish(entry[1])
                try:
                    closed = asyncio.run_coroutine_threadsafe(closing, loop)
                except RuntimeError:  # that loop is closed
                    closing.close()
                    continue
                if isinstance(loop, _Loop) and not loop.is_stalled():
                    awaited.append(asyncio.wrap_future(closed))
        if entry := self._open.pop(here, None):
            await _finish(entry[1])
        if awaited:
            for finished in (await asyncio.wait(awaited, timeout=CLEAN_UP_SECONDS))[0]:
                finished.result()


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
