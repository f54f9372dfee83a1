"""The event loops that this package keeps for blocking calls and background work.

Invariants:

1. Each loop has a daemon thread of its own for the life of the process, so tasks, timers and idle connections are
   served between blocking calls. It is an operating system thread even under gevent, because asyncio allows one
   running loop for each such thread.
2. A blocking call has a loop to itself, so its slow hook stalls no other call. A loop is shared only beyond
   `MAX_LOOPS` calls at once, or with a task that an earlier call left running.
3. A calling thread may borrow a loop and run it, since two thread switches would nearly double a call's CPU. Only
   the holder of a loop's `_turn` runs it. Its own thread takes it back at once if there is work for it, and otherwise
   within `_TICK_SECONDS`.
4. A forked child never runs, closes or finalises a loop of its parent's. It starts its own.
5. While the interpreter exits there may be no thread to be had. A call then runs a new loop on the calling thread.
"""

import _thread
import asyncio
import atexit
import contextlib
import logging
import os
import queue
import sys
import threading
import time
import traceback
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from .threads import ThreadPool, abandon, gevent_is_active, start_raw_thread, thread_queue, unpatched

if TYPE_CHECKING:
    from .blocking import BlockingCall

T = TypeVar("T")

MAX_LOOPS = 64
"""How many blocking calls at once have an event loop each. Further calls share those loops."""

MAX_POOL_THREADS = 256
"""How many threads serve `asyncio.to_thread` and look-ups of hosts for all of these loops. Further work waits."""

CLEAN_UP_SECONDS = 1.0
"""How long a close, or the exit, waits for the clean-up on another thread's loop."""

_LOGGER = logging.getLogger("Minos.Blocking")
STALLED_SECONDS = 0.2  # a loop that has not polled for this long is given no call
_WARNING_SECONDS = 1.0  # and after this long, a call that it holds up says so
_POLL_SECONDS = 0.001  # how long a loop that has callbacks to run may go without polling
_TICK_SECONDS = 0.1  # how often a loop's thread looks at the loop while it is lent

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
    polled_at = 0.0

    def has_just_polled(self) -> bool:
        return time.perf_counter() - self.polled_at < _POLL_SECONDS

    def select(self, timeout: Any = None) -> Any:  # seconds or None; the stubs for Windows say int
        # Each poll hands the GIL to another thread, and a call takes several turns that need none.
        if timeout == 0 and self.has_just_polled():
            self.busy_since = self.polled_at
            return []
        if self.is_lent and (timeout is None or timeout > STALLED_SECONDS):
            timeout = STALLED_SECONDS  # a signal that another thread receives does not end this thread's poll
        self.busy_since = None
        events = super().select(timeout)
        self.busy_since = self.polled_at = time.perf_counter()
        return events


class Loop(_SystemLoop):
    """An event loop for blocking calls or background work."""

    thread: int | None = None
    """The thread that runs the loop, or last did. None if the loop has no thread of its own."""

    def __init__(self) -> None:
        self.selector = _Selector()
        self.calls: set[BlockingCall[Any]] = set()
        self.process = os.getpid()
        # Threads that a loop starts under gevent are greenlets, which run only if its selector is gevent's too.
        self.under_gevent = gevent_is_active()
        self._turn = unpatched(_thread, "allocate_lock")()
        self._get_thread = unpatched(_thread, "get_ident")
        self.borrower: BlockingCall[Any] | None = None
        self._wake_ups = thread_queue()
        self._tasks: weakref.WeakSet[asyncio.Task[Any]] = weakref.WeakSet()
        self._logged_stalls: dict[float, object] = {}  # by the time of the poll before each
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
                if not self._turn.acquire(timeout=STALLED_SECONDS):
                    return False
            self.selector.is_lent = True
            if self.selector.has_just_polled():
                call.create_task(self)
            else:
                self.call_soon(call.create_task, self)  # a turn later, so that closed connections are noticed first
            self._run_while(lambda: not call.done and call.ctrl_c_at is None)
            has_tasks = bool(self._tasks) and not all(task.done() for task in self._tasks)
            return True
        finally:
            self.borrower = None
            self.calls.discard(call)
            if has_tasks or self.calls:
                self._wake_ups.put(None)

    def _run_while(self, condition: Callable[[], bool]) -> None:
        """Run the loop, asking `condition` each time that it stops, and then give up the turn."""
        try:
            self.thread = self._get_thread()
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
        return self.busy_seconds() >= STALLED_SECONDS

    def warn_if_stalled(self) -> None:
        """Log the code that has long kept the loop from polling: once for a stall, and once for a line."""
        stall, seconds = self.selector.polled_at, self.busy_seconds()
        if seconds < _WARNING_SECONDS or stall in self._logged_stalls:
            return
        frame = sys._current_frames().get(self.thread or 0)
        stack = traceback.extract_stack(frame) if frame is not None else []
        if not stack or any(entry.filename.startswith("<frozen importlib") for entry in stack):
            return  # a first import ends by itself
        place = stack[-1].filename, stack[-1].lineno
        # Several waiting threads may get here at once, and `setdefault` lets one of them through.
        if place not in _logged_places and self._logged_stalls.setdefault(stall, place) is place:
            _logged_places.add(place)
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
_loops: list[Loop] = []
_background: list[Loop] = []
_logged_places: set[tuple[str, int | None]] = set()
_exiting = False


def _start_loop(registry: list[Loop]) -> Loop:
    """Add a loop on a new thread. That thread builds it, because gevent ties a socket to the thread that opens it."""
    started = thread_queue()

    def serve() -> None:
        try:
            loop = Loop()
        except Exception as error:  # too many open files
            return started.put(error)
        loop.thread = unpatched(_thread, "get_ident")()
        registry.append(loop)
        loop.call_soon(started.put, loop)
        return loop.serve()

    start_raw_thread("minos-bridge-loop", serve)
    outcome: Loop | Exception = started.get()
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


def background_loop() -> asyncio.AbstractEventLoop:
    """The process's loop for work that outlives a call. No blocking call runs on it, and the exit cancels its tasks."""
    with _lock:
        if not _background or _background[-1].under_gevent != gevent_is_active():
            _start_loop(_background)
        loop = _background[-1]
    loop.warn_if_stalled()
    return loop


def choose_loop() -> Loop:
    """The first free loop, so that one thread's calls all use the same connections; else a new or a shared one."""
    caller = asyncio._get_running_loop()
    if isinstance(caller, Loop):  # a call from inside a stage stalls that stage's loop from now on
        caller.selector.busy_since = time.perf_counter() - max(caller.busy_seconds(), 1.1 * STALLED_SECONDS)
    elif caller is None and (_exiting or sys.is_finalizing()):
        return Loop()
    under_gevent = gevent_is_active()
    for loop in _loops:
        if not loop.calls and loop.under_gevent == under_gevent and not loop.is_stalled():
            return loop
    if must_share_loops():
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
        return Loop()
    return choose_loop()  # another thread has started one meanwhile


def must_share_loops() -> bool:
    """Whether as many loops have been started as are allowed."""
    return len(_loops) >= MAX_LOOPS


async def clean_up() -> None:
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
        loop.call_soon_threadsafe(lambda: asyncio.create_task(clean_up()).add_done_callback(finished.put))
    with contextlib.suppress(queue.Empty):
        for _ in idle:
            finished.get(timeout=max(0, until - time.perf_counter()))


def abandon_loops() -> None:
    """Forget the parent's loops without closing them. A forked child calls this."""
    global _lock
    _lock = _thread.RLock()
    if inherited := _loops + _background:
        abandon(inherited)
        _loops.clear()
        _background.clear()
