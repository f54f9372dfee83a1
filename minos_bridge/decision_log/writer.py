"""The queue between callers and a log's file, and the thread that empties it."""

import asyncio
import contextlib
import logging
import sys
import threading
import time
from collections import deque

from .._core.loops import reset_now_and_after_fork
from . import log_file
from .erasure import Pending, still_wanted

LOGGER = logging.getLogger("Minos.Recording")

MAX_QUEUED_BYTES = 64 * 2**20
"""The most bytes that wait to be written before callers wait too."""
BATCH_INTERVAL = 0.05
"""The seconds between two writes, unless the queue is filling or someone waits."""
RETRY_INTERVAL = 1.0
"""The seconds between two attempts to write a file that has failed."""


def _will_be_killed() -> bool:
    """Whether this is a daemon process, as a pool's workers are. Its parent ends it with no chance to flush."""
    multiprocessing = sys.modules.get("multiprocessing")
    return multiprocessing is not None and bool(multiprocessing.current_process().daemon)


class Writer:
    """Lines in, in order, from any thread or loop. A line counts against the bounds until it is in the file.

    The thread runs only while there is work and is no daemon, so the interpreter waits for it at exit. That
    also holds in a `multiprocessing` child, which runs no `atexit` handler.
    """

    def __init__(self, path: str, capacity: int) -> None:
        self._path = path
        self._capacity = capacity
        self._closed = False
        reset_now_and_after_fork(self)

    def _reset(self) -> None:
        """The lines that a forked child finds here are the parent's to write."""
        self._lock = threading.Lock()
        self._lines: deque[Pending] = deque()
        self._bytes = 0
        self._written = 0
        self._waiters: list[asyncio.Future[None]] = []
        self._hurry = threading.Event()
        self._thread: threading.Thread | None = None
        self._failure: Exception | None = None
        self._attempts = 0

    @property
    def is_full(self) -> bool:
        """Whether more waits to be written than the bounds allow."""
        return len(self._lines) > self._capacity or self._bytes > MAX_QUEUED_BYTES

    @property
    def _gives_up(self) -> bool:
        """A file that cannot be written is waited for, but that must not keep a process from closing or ending."""
        return self._failure is not None and (self._closed or not threading.main_thread().is_alive())

    def add(self, line: Pending) -> None:
        """Queue the line, full or not, so that it is kept even if its caller is then cancelled."""
        with self._lock:
            self._lines.append(line)
            self._bytes += len(line[0])
            if len(self._lines) == self._capacity // 2:
                self._hurry.set()
        if self._thread is None:
            self._start()

    def _start(self) -> None:
        with self._lock:
            if self._thread is not None:
                return None
            if _will_be_killed():
                self._capacity = 0
            self._thread = thread = threading.Thread(target=self._run, name="minos-recording", daemon=False)
        if threading.main_thread().is_alive():
            try:
                return thread.start()
            except RuntimeError:  # the process may have no more threads
                pass
        return self._run(pause=False)  # at exit, nobody would wait for a new thread

    def _run(self, *, pause: bool = True) -> None:
        stuck = False
        while True:
            self._hurry.clear()
            with self._lock:
                batch = [*self._lines]
                if not batch or (stuck and not self._waiters):
                    self._thread = None
                    break
            written = self._write(batch)
            stuck = self._gives_up
            if not stuck and not self._closed and (pause or not written):
                self._hurry.wait(BATCH_INTERVAL if written else RETRY_INTERVAL)
        if batch:
            LOGGER.error("%d lines could not be written to the decision log %s.", len(batch), self._path)

    def _write(self, batch: list[Pending]) -> bool:
        failure = None
        try:
            with log_file.locked(self._path) as lock:
                log_file.append(self._path, b"".join(still_wanted(lock, batch)))
        except (OSError, MemoryError) as error:
            failure = error
            if self._failure is None:
                LOGGER.error("The decision log cannot be written, so its lines are held back: %s", error)
        with self._lock:
            self._failure = failure
            self._attempts += 1
            if failure is None:
                for _ in batch:
                    self._bytes -= len(self._lines.popleft()[0])
                self._written += len(batch)
            waiters, self._waiters = self._waiters, []
        for waiter in waiters:
            with contextlib.suppress(RuntimeError):  # its loop is closed
                waiter.get_loop().call_soon_threadsafe(_wake, waiter)
        return failure is None

    async def room(self, deadline: float | None) -> bool:
        """Wait until the queue is not full, or all that it now holds is written. False if the deadline comes first."""
        with self._lock:
            end = self._written + len(self._lines)
        while self.is_full and self._written < end and not self._gives_up:
            if deadline is not None and time.monotonic() >= deadline:
                return False
            await self._next_attempt(deadline, hurry=self._failure is None)
        return True

    async def flush(self) -> None:
        """Wait until all that is now queued is in the file, or raise the `OSError` that prevents it."""
        with self._lock:
            end, attempts = self._written + len(self._lines), self._attempts
        while self._written < end:
            await self._next_attempt(None, hurry=True)
            if (failure := self._failure) is not None and self._attempts > attempts:
                raise failure

    async def aclose(self) -> None:
        """Flush. A call that was in flight may still add its line, and then waits until it is written."""
        self._closed, self._capacity = True, 0
        self._hurry.set()
        await self.flush()

    async def _next_attempt(self, deadline: float | None, *, hurry: bool) -> None:
        waiter = asyncio.get_running_loop().create_future()
        with self._lock:
            if not self._lines:
                return
            self._waiters.append(waiter)
        if hurry:
            self._hurry.set()
        self._start()
        await asyncio.wait([waiter], timeout=None if deadline is None else deadline - time.monotonic())


def _wake(waiter: asyncio.Future[None]) -> None:
    waiter.set_result(None)
