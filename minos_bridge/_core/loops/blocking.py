"""Runs a coroutine for blocking code, on one of the package's event loops.

Invariants:

1. No signal handler raises inside asyncio or a stage. The main thread borrows a loop only if the default handler for
   Ctrl-C is its only one, and defers that. A thread that cannot borrow offers the call to the loop's thread and waits.
2. A signal handler may raise between any two bytecodes of a waiting thread. So that thread runs no asyncio callback,
   frees no task, and changes shared state only in single operations of built-in types. (`concurrent.futures.Future`
   and `threading.Event` can be left locked by such an exception.)
3. Whoever takes a call's coroutine from its one-item list owns it: a loop runs it, or the cancelling caller closes it.
4. If a shared loop is stalled, a call that has not begun goes to another loop, and one that has begun logs the stall.
"""

import _signal  # type: ignore[import-not-found]  # `signal` makes an enum of each handler, at ten times the cost
import asyncio
import contextlib
import contextvars
import os
import queue
import signal
import sys
import threading
import time
from collections.abc import Coroutine
from typing import Any, Generic, TypeVar

from .event_loops import STALLED_SECONDS, Loop, choose_loop, clean_up, must_share_loops
from .threads import Inbox

T = TypeVar("T")

_SIGNALS = range(1, signal.NSIG)
_UNLESS_SUBINTERPRETER = contextlib.suppress(ValueError)  # which can set no handler, and gets no signals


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
        self._offered_to: list[Loop] = []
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
                with _UNLESS_SUBINTERPRETER:
                    _signal.signal(signal.SIGINT, self._on_ctrl_c)
                self._borrow()
            finally:
                restore_ctrl_c()
            if self.ctrl_c_at is not None:
                raise KeyboardInterrupt
        else:
            self.start()

    def _join_a_loop(self) -> Loop:
        while True:
            self._offered_to.append(loop := choose_loop())
            loop.calls.add(self)
            if len(loop.calls) == 1 or must_share_loops():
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
        return self.ctrl_c_at is not None and time.perf_counter() - self.ctrl_c_at >= STALLED_SECONDS

    def on_stall(self, loop: Loop) -> None:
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
            self._wake_ups.get(timeout=STALLED_SECONDS)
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

    def cancel(self, seconds: float = STALLED_SECONDS) -> None:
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

    def create_task(self, loop: Loop) -> None:
        """Begin the call. Only a loop calls this."""
        loop.create_task(self._run(loop), context=self._context.copy())

    async def _run(self, loop: Loop) -> None:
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

    def _cancel_task(self, loop: Loop) -> None:
        if self._task is not None and self._task.get_loop() is loop:
            self._task.cancel()

    def _run_here(self, loop: Loop) -> None:
        loop.run_forever()
        if self.done:
            loop.run_until_complete(clean_up())
            loop.close()


def _signal_handlers() -> list[object]:
    """The handlers that run Python code, and so may raise in the main thread."""
    return list(filter(callable, map(_signal.getsignal, _SIGNALS)))


def restore_ctrl_c() -> None:
    """Put back Python's handler for Ctrl-C, if a call has replaced it."""
    if getattr(_signal.getsignal(signal.SIGINT), "__func__", None) is BlockingCall._on_ctrl_c:
        _signal.signal(signal.SIGINT, signal.default_int_handler)
