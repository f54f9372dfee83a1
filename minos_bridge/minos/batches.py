"""Many calls at once: a bounded number in flight, and the results in the order of the input."""

import asyncio
import contextvars
import sys
import threading
import time
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Coroutine, Generator, Iterable
from concurrent.futures import Future
from contextlib import aclosing
from queue import SimpleQueue
from typing import Any, Generic, TypeVar

from .._core import loops
from .._core.checks import check_integer

T = TypeVar("T")
R = TypeVar("R")

DEFAULT_CONCURRENCY = 16
"""How many calls of a batch are in flight at once, unless the caller says."""

MAX_BACKLOG = 64
"""How many results, for each call in flight, may wait behind a slow call before the batch waits for it."""

_SLOW_READ = 0.001
_END: Any = object()


def checked_concurrency(given: int) -> int:
    """The number of calls in flight, which is at least one."""
    if check_integer(given, "concurrency") < 1:
        raise ValueError("concurrency must be at least 1.")
    return int(given)


class _Batch(Generic[T, R]):
    """The calls whose results the consumer has yet to take, and the task that starts more."""

    def __init__(self, call: Callable[[T], Coroutine[Any, Any, R]], concurrency: int) -> None:
        self.call = call
        self.concurrency = concurrency
        self.tasks: deque[asyncio.Task[R]] = deque()
        self.running = 0
        self.room = asyncio.Event()
        self.news = asyncio.Event()

    def has_room(self) -> bool:
        if self.running >= self.concurrency:
            return False
        # Running far ahead makes up for a slow call. Ahead of a slow consumer, it would only spend money early.
        depth = 2 if self.tasks and self.tasks[0].done() else MAX_BACKLOG
        return len(self.tasks) < self.concurrency * depth

    def finished(self, _: object) -> None:
        self.running -= 1
        self.room.set()
        self.news.set()

    async def feed(self, items: AsyncIterable[T]) -> None:
        # Room is found before the next item is read, so that a deadline set by the input starts when its call does.
        async for item in items:
            task = asyncio.create_task(self.call(item))
            task.add_done_callback(self.finished)
            self.tasks.append(task)
            self.running += 1
            while not self.has_room():
                self.room.clear()
                await self.room.wait()


async def _read_here(items: Iterable[T]) -> AsyncGenerator[T, None]:
    since = time.monotonic()
    for item in items:
        slow = time.monotonic() - since > _SLOW_READ
        yield item
        if slow:  # the loop stood still meanwhile, so let the calls and the consumer catch up
            await asyncio.sleep(_SLOW_READ)
        since = time.monotonic()


async def in_order(
    call: Callable[[T], Coroutine[Any, Any, R]], items: Iterable[T] | AsyncIterable[T], concurrency: int
) -> AsyncGenerator[R, None]:
    """`await call(item)` for each item, in order. What the input or a call raises is raised in its place."""
    batch = _Batch(call, concurrency)
    tasks = batch.tasks

    async def feed() -> None:
        if isinstance(items, AsyncIterable):
            await batch.feed(items)
        else:
            async with aclosing(_read_here(items)) as read:
                await batch.feed(read)

    feeder = asyncio.create_task(feed())
    feeder.add_done_callback(lambda _: batch.news.set())
    try:
        while tasks or not feeder.done():
            if tasks and tasks[0].done():
                batch.room.set()
                yield tasks.popleft().result()
            else:
                batch.news.clear()
                await batch.news.wait()
        feeder.result()
    finally:
        left: list[asyncio.Task[Any]] = [feeder, *tasks]
        for task in left:
            task.cancel()
        await asyncio.gather(*left, return_exceptions=True)


def in_order_sync(
    call: Callable[[T], Coroutine[Any, Any, R]], items: Iterable[T] | AsyncIterable[T], concurrency: int
) -> Generator[R, None, None]:
    """`in_order`, for blocking code.

    The calls run on a thread of their own, or they would time out while the consumer works. A plain iterable is
    still read on the consumer's thread, since a database cursor allows no other.
    """
    inbox: SimpleQueue[Any] = SimpleQueue()  # for the consumer: a `Future` asks for an item, a tuple holds a result
    started: Future[tuple[asyncio.Task[Any], asyncio.Semaphore]] = Future()
    ended: Future[None] = Future()
    source = None if isinstance(items, AsyncIterable) else iter(items)

    async def from_consumer() -> AsyncGenerator[T, None]:
        while True:
            inbox.put(wanted := Future[T]())
            if (item := await asyncio.wrap_future(wanted)) is _END:
                return
            yield item

    async def pump() -> None:
        room = asyncio.Semaphore(concurrency)
        started.set_result((asyncio.current_task(), room))  # type: ignore[arg-type]
        async with (
            aclosing(from_consumer()) as read,
            aclosing(in_order(call, items if source is None else read, concurrency)) as results,
        ):
            async for result in results:
                inbox.put((result,))
                await room.acquire()

    def work() -> None:
        loops.settle(ended, lambda: loops.run(pump()))
        inbox.put(_END)

    thread = threading.Thread(target=contextvars.copy_context().run, args=(work,), daemon=True)
    thread.start()
    task, room = started.result()
    try:
        while (message := inbox.get()) is not _END:
            if isinstance(message, Future):
                loops.settle(message, lambda: next(source, _END), Exception)  # type: ignore[arg-type]
            else:
                task.get_loop().call_soon_threadsafe(room.release)
                yield message[0]
        ended.result()
    finally:
        if not ended.done() and not sys.is_finalizing():  # by then a daemon thread no longer runs
            task.get_loop().call_soon_threadsafe(task.cancel)
            thread.join()


async def read_in_thread(items: Iterable[T]) -> AsyncGenerator[T, None]:
    """The items of an iterable that waits, such as a pipe or a queue, read without holding up a batch."""
    wanted: SimpleQueue[Future[T] | None] = SimpleQueue()
    source = iter(items)

    def read() -> None:
        while future := wanted.get():
            loops.settle(future, lambda: next(source, _END))

    # Not an executor's thread: the program could not exit while that waits for input.
    threading.Thread(target=contextvars.copy_context().run, args=(read,), daemon=True).start()
    try:
        while True:
            wanted.put(future := Future[T]())
            if (item := await asyncio.wrap_future(future)) is _END:
                return
            yield item
    finally:
        wanted.put(None)
