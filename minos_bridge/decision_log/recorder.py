"""A decision log that is open for writing.

Invariants:

1. No event loop touches the file or its lock. One thread appends all the lines that are queued, in order and in one
   write, and then wakes everyone who was waiting when it took them. The thread ends on close or when it has been idle.
2. A line stays queued until it is in the file or erased, whatever becomes of its caller. After a failed write the
   thread tries again until the recorder is closed, and the interpreter's exit tries once more.
3. So while the last write failed, a line is queued, and `is_writable` turns true again with no call to prompt it.
4. `_lock` guards the queue, the waiters and `_is_running`, and is never held during I/O. `_write_lock` admits one
   writer, since the exit and a process that can start no thread write on their own thread.
5. The lines that a forked child finds queued are the parent's to write.
"""

import _thread
import asyncio
import atexit
import contextlib
import errno
import os
import queue
import time
import weakref
from collections import OrderedDict
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime

from .._core import loops
from .._core.checks import check_integer
from .._core.closing import Closeable
from ..minos import DecisionError, DecisionErrorKind
from . import erasure, log_file
from .lines import PendingLine, outcome_line
from .log_file import LOGGER
from .records import ConfirmedOutcome, Outcome, SignalOutcome, check_name, check_optional_name

MAX_QUEUED_BYTES = 64 * 2**20
"""The most bytes that wait to be written before new calls wait too."""
RETRY_SECONDS = 0.25
"""The time between two attempts to write a file that has failed."""
STALLED_SECONDS = 10.0
"""How long a write may take before the log counts as not writable."""

_IDLE_SECONDS = 1.0
_DEADLINE_MARGIN = 0.005  # a stage further out may cancel the call at its deadline, and with it a paid answer
_REMEMBERED_KEYS = 10_000

_Failure = OSError | MemoryError
_Waiter = asyncio.Future[_Failure | None]


class DecisionRecorder(Closeable):
    """Appends to the log at `path`, beside any other thread or process that does. The file's mode is 0600.

    Each call waits for its own line. When more than `capacity` lines wait, because the disk or the lock is slow, new
    calls wait before they are sent. The methods that end in `_sync` are for blocking code.
    """

    path: str
    """The log's file, with links resolved."""

    def __init__(self, path: str | os.PathLike[str], *, capacity: int = 1024) -> None:
        if check_integer(capacity, "capacity") < 1:
            raise ValueError("capacity must be at least 1.")
        self.path = log_file.prepare(path)
        self._capacity = capacity
        # By decision id, the erasure key and the caller. The key is None if the id has had several of either.
        self._recent_keys: OrderedDict[str, tuple[str | None, str | None]] = OrderedDict()
        loops.reset_now_and_after_fork(self)
        _recorders.add(self)

    def _reset(self) -> None:
        self._lock, self._write_lock = _thread.RLock(), _thread.RLock()  # the class that gevent leaves alone
        self._lines: list[PendingLine] = []
        self._bytes = 0
        self._waiters: dict[asyncio.AbstractEventLoop, dict[_Waiter, None]] = {}
        self._wake_ups = loops.thread_queue()
        self._is_running = False
        self._failure: _Failure | None = None
        self._writing_since: float | None = None

    @property
    def is_writable(self) -> bool:
        """False while the last write failed, or the current one has stalled for ten seconds. It does no I/O."""
        since = self._writing_since
        return self._failure is None and (since is None or time.monotonic() - since < STALLED_SECONDS)

    async def confirm(
        self,
        decision_id: str,
        answers: Mapping[str, bool | str | int],
        *,
        source: str,
        caller: str | None = None,
        erasure_key: str | None = None,
    ) -> None:
        """Add the right answers to a decision: by question key, a boolean, an option key or a level from 0.

        With `caller`, they count only for a decision of that caller. With the decision's `erasure_key`, an erasure
        finds them even when the record is gone.
        """
        await self._add_outcome(decision_id, erasure_key, ConfirmedOutcome(source, datetime.now(UTC), answers, caller))

    async def signal(
        self,
        decision_id: str,
        name: str,
        *,
        source: str,
        value: float | None = None,
        note: str | None = None,
        caller: str | None = None,
        erasure_key: str | None = None,
    ) -> None:
        """Add something that happened after a decision, such as a complaint. The rest is as for `confirm`."""
        outcome = SignalOutcome(source, datetime.now(UTC), name, value, note, caller)
        await self._add_outcome(decision_id, erasure_key, outcome)

    async def _add_outcome(self, decision_id: str, erasure_key: str | None, outcome: Outcome) -> None:
        self.check_open()
        decision_id = check_name(decision_id, "decision_id")
        key = check_optional_name(erasure_key, "erasure_key")
        recent_key, recent_caller = self._recent_keys.get(decision_id, (None, None))
        if key is None and outcome.caller in (None, recent_caller):  # another caller may use the same id
            key = recent_key
        if self._is_full():
            await self.flush()
        await self.append(outcome_line(decision_id, key, outcome))

    async def erase(self, *, erasure_key: str | None = None, decision_id: str | None = None) -> int:
        """Remove one decision, or all that have the key, and their outcomes. Returns the number that were in the file.

        Those that any process has yet to write, or that are in flight, never reach it.
        """
        self.check_open()
        if (erasure_key is None) == (decision_id is None):
            raise TypeError("erase takes either erasure_key or decision_id.")
        if erasure_key is None:
            member, value = "decisionId", check_name(decision_id, "decision_id")
        else:
            member, value = "erasureKey", check_name(erasure_key, "erasure_key")
        await self.flush()
        return await asyncio.to_thread(erasure.erase, self.path, member, value)

    async def flush(self) -> None:
        """Return when all that was recorded so far is in the file. If it cannot be written, raise that `OSError`."""
        if self._lines and (failure := await self._next_write(None)):
            raise failure.with_traceback(None)

    def confirm_sync(
        self,
        decision_id: str,
        answers: Mapping[str, bool | str | int],
        *,
        source: str,
        caller: str | None = None,
        erasure_key: str | None = None,
    ) -> None:
        """`confirm`, for blocking code."""
        loops.run(self.confirm(decision_id, answers, source=source, caller=caller, erasure_key=erasure_key))

    def signal_sync(
        self,
        decision_id: str,
        name: str,
        *,
        source: str,
        value: float | None = None,
        note: str | None = None,
        caller: str | None = None,
        erasure_key: str | None = None,
    ) -> None:
        """`signal`, for blocking code."""
        loops.run(
            self.signal(
                decision_id, name, source=source, value=value, note=note, caller=caller, erasure_key=erasure_key
            )
        )

    def erase_sync(self, *, erasure_key: str | None = None, decision_id: str | None = None) -> int:
        """`erase`, for blocking code."""
        return loops.run(self.erase(erasure_key=erasure_key, decision_id=decision_id))

    def flush_sync(self) -> None:
        """`flush`, for blocking code."""
        loops.run(self.flush())

    async def _release(self) -> None:
        self._wake_ups.put(None)  # so that an idle thread ends now
        await self.flush()

    # For stages

    async def admit(self, deadline: float | None = None) -> DecisionError | None:
        """Wait until there is room to record a new call. The result is the error to refuse the call with, if any."""
        self.check_open()
        if self._is_full() and self.is_writable:
            try:
                await self._next_write(deadline)
            except TimeoutError:
                return DecisionError(DecisionErrorKind.TIMEOUT, "The deadline passed while the log's queue was full.")
        if self.is_writable:
            return None
        failure = self._failure or TimeoutError(errno.ETIMEDOUT, f"a write has taken over {STALLED_SECONDS:g} s")
        cause = getattr(failure, "strerror", None) or type(failure).__name__  # not its message, which has the path
        message = f"The decision log cannot be written ({cause}), so the call was not sent."
        return DecisionError(DecisionErrorKind.OVERLOADED, message, exception=failure)

    async def append(self, line: PendingLine | None, deadline: float | None = None) -> None:
        """Queue the line, and return when the queue is in the file, the write has failed or the deadline is near."""
        if line is not None:
            with self._lock:
                self._lines.append(line)
                self._bytes += len(line.data)
                if line.erasure_key is not None and not line.is_outcome:
                    self._remember_key(line)
        try:  # noqa: SIM105 (`suppress` costs a microsecond of every call)
            await self._next_write(deadline)
        except TimeoutError:
            pass

    def _remember_key(self, line: PendingLine) -> None:
        """An outcome that is given its decision's key can be erased wherever rotation takes the record."""
        owner = line.erasure_key, line.caller
        if self._recent_keys.setdefault(line.decision_id, owner) != owner:
            self._recent_keys[line.decision_id] = None, None
        if len(self._recent_keys) > _REMEMBERED_KEYS:
            self._recent_keys.popitem(last=False)

    def _is_full(self) -> bool:
        return len(self._lines) > self._capacity or self._bytes > MAX_QUEUED_BYTES

    async def _next_write(self, deadline: float | None) -> _Failure | None:
        """Wait for an attempt to write all that is queued, and return its failure. The deadline is a `TimeoutError`."""
        loop = asyncio.get_running_loop()
        waiter: _Waiter = loop.create_future()
        with self._lock:
            if loop not in self._waiters:
                self._waiters[loop] = {}
                loop.call_soon(self._wake_ups.put, None)  # after the other calls that are ready, for one batch
            self._waiters[loop][waiter] = None
            was_running, self._is_running = self._is_running, True
        if not was_running:
            self._start()
        try:
            if deadline is None:
                return await waiter
            async with asyncio.timeout(deadline - time.monotonic() - _DEADLINE_MARGIN):
                return await waiter
        except BaseException:
            with self._lock:  # or a stalled disk would collect the waiters of every caller that gave up
                self._waiters.get(loop, {}).pop(waiter, None)
            raise

    # The writing thread

    def _start(self) -> None:
        try:
            loops.start_thread("minos-recording", self._run)
        except RuntimeError:  # the interpreter is exiting, or the process may have no more threads
            self._is_running = False
            self._write()

    def _run(self) -> None:
        while True:
            try:
                self._wake_ups.get(timeout=_IDLE_SECONDS if self._failure is None else RETRY_SECONDS)
                is_idle = False
            except queue.Empty:
                is_idle = True
            self._write()
            with self._lock:
                if not self._waiters and (self.closed or (is_idle and not self._lines)):
                    self._is_running = False
                    return

    def _write(self) -> None:
        with self._write_lock:
            with self._lock:
                batch, waiters, self._waiters = self._lines.copy(), self._waiters, {}
            self._writing_since = time.monotonic()
            failure = self._append_to_file(batch) if batch else None
            with self._lock:
                earlier_failure, self._failure, self._writing_since = self._failure, failure, None
                if failure is None:
                    del self._lines[: len(batch)]
                    self._bytes -= sum([len(line.data) for line in batch])
        if failure is not None and earlier_failure is None:
            LOGGER.error("The decision log cannot be written, so calls are refused until it can be: %s", failure)
        elif failure is None and earlier_failure is not None:
            LOGGER.warning("The decision log %s can be written again.", self.path)
        for loop, own_waiters in waiters.items():
            with contextlib.suppress(RuntimeError):  # a closed loop has nobody left to wake
                loop.call_soon_threadsafe(_wake, own_waiters, failure)

    def _append_to_file(self, batch: list[PendingLine]) -> _Failure | None:
        try:
            with log_file.locked(self.path) as lock:
                log_file.append(self.path, b"".join([line.data for line in erasure.not_erased(lock, batch)]))
        except (OSError, MemoryError) as error:
            return error
        return None


def _wake(waiters: Iterable[_Waiter], failure: _Failure | None) -> None:
    for waiter in waiters:
        if not waiter.done():
            waiter.set_result(failure)


_recorders: "weakref.WeakSet[DecisionRecorder]" = weakref.WeakSet()


@atexit.register
def _write_at_exit() -> None:
    """Write the lines that no caller waits for: those of calls that met their deadline, a cancellation or a failure."""
    for recorder in list(_recorders):
        if recorder._lines:
            recorder._write()
        if recorder._lines:
            LOGGER.error("%d lines could not be written to the decision log %s.", len(recorder._lines), recorder.path)
