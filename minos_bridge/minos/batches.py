"""Many calls at once: a bounded number in flight, and the results in the order of the input.

Invariants:

1. Each item that has been read has a slot, and slots leave in order. What the input or a call raises takes the place
   of a result, and ends the reading.
2. An item is read only when its call can start, so that a deadline which the input sets starts with the call.
3. The input is read in a context of its own, and each call runs in a copy taken when its item was yielded. So a
   generator's `with DecisionScope(...)` reaches that one call, and not the consumer.
4. In a blocking batch, the consumer's thread shares the batch with a loop's thread, without a lock. The reader alone
   adds slots, the loop alone finishes them, and the consumer alone removes them. A side that is about to wait says so
   and then looks again, so that no wake-up is lost.
5. However the consumer leaves, the calls in flight are cancelled.
"""

import asyncio
import contextlib
import time
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Awaitable, Callable, Generator, Iterable
from contextvars import Context, copy_context
from typing import Any, Generic, TypeVar

from .._core import loops
from .._core.checks import check_integer

T = TypeVar("T")
R = TypeVar("R")

DEFAULT_CONCURRENCY = 16
"""How many calls of a batch are in flight at once, unless the caller says."""

MAX_BACKLOG = 64
"""How many results, for each call in flight, may wait behind a slow call before the batch waits for it."""

_SLOW_READ_SECONDS = 0.001
_END: Any = object()


def checked_concurrency(concurrency: int) -> int:
    """The number of calls in flight, which is at least one."""
    if check_integer(concurrency, "concurrency") < 1:
        raise ValueError("concurrency must be at least 1.")
    return int(concurrency)


def in_order(
    call: Callable[[T], Awaitable[R]], items: Iterable[T] | AsyncIterable[T], concurrency: int
) -> AsyncGenerator[R, None]:
    """`await call(item)` for each item, in order. What the input or a call raises is raised in its place."""
    return _Batch(call, items, concurrency).results()


def in_order_sync(
    call: Callable[[T], Awaitable[R]], items: Iterable[T] | AsyncIterable[T], concurrency: int
) -> Generator[R, None, None]:
    """`in_order`, for blocking code. The calls go on while the consumer works.

    A plain iterable is read on the consumer's thread, since a database cursor allows no other.
    """
    return _BlockingBatch(call, items, concurrency).blocking_results()


def _close_if_in_scope(source: object, initial: Context) -> None:
    """Close a generator that stopped with a context variable set, which it can reset only in the current context.

    The caller then drops its reference, which does the same for a generator inside `islice`, `map` and the like.
    """
    if isinstance(source, Generator) and copy_context() != initial:
        source.close()


class _Slot(Generic[R]):
    """The place of one item in the results."""

    done = False
    result: R
    error: BaseException | None = None
    task: asyncio.Task[None] | None = None


class _Batch(Generic[T, R]):
    """A batch whose consumer is on the same event loop as its calls."""

    def __init__(
        self, call: Callable[[T], Awaitable[R]], items: Iterable[T] | AsyncIterable[T], concurrency: int
    ) -> None:
        self.call = call
        self.source: Any = aiter(items) if isinstance(items, AsyncIterable) else iter(items)
        self.source_is_async = isinstance(self.source, AsyncIterator)
        self.concurrency = concurrency
        self.slots: deque[_Slot[R]] = deque()
        self.added = self.finished = 0
        self.input_ended = self.call_raised = False
        self.room = asyncio.Event()  # set when the reader should look again
        self.progress = asyncio.Event()  # set when the consumer should

    async def results(self) -> AsyncGenerator[R, None]:
        slots, reader = self.slots, asyncio.create_task(self.read_all())
        try:
            while slots or not self.input_ended:
                if slots and slots[0].done:
                    self.room.set()
                    yield self.take()
                else:
                    self.progress.clear()
                    await self.progress.wait()
        finally:
            await self.cancel(reader)

    def notify_consumer(self) -> None:
        self.progress.set()

    def has_room(self) -> bool:
        if self.added - self.finished >= self.concurrency or self.call_raised:
            return False
        if (waiting := len(self.slots)) < 2 * self.concurrency:
            return True
        # Running far ahead makes up for a slow call. Ahead of a slow consumer, it would only spend money early.
        try:
            return waiting < MAX_BACKLOG * self.concurrency and not self.slots[0].done
        except IndexError:  # a blocking consumer has taken them all meanwhile
            return True

    def add_slot(self) -> _Slot[R]:
        slot: _Slot[R] = _Slot()
        self.slots.append(slot)
        self.added += 1
        return slot

    def end_input(self, error: BaseException | None = None) -> None:
        if error is not None:
            slot = self.add_slot()
            slot.error, slot.done = error, True
        self.input_ended = True

    def take(self) -> R:
        if (error := self.slots[0].error) is not None:
            raise error
        return self.slots.popleft().result

    async def read_all(self) -> None:
        """Read the input on the loop, and start a call for each item."""
        create_task, initial = asyncio.get_running_loop().create_task, copy_context()
        try:
            while True:
                if self.source_is_async:
                    item, seconds = await anext(self.source, _END), 0.0
                else:
                    before = time.monotonic()
                    item, seconds = next(self.source, _END), time.monotonic() - before
                if item is _END:
                    return self.end_input()
                slot = self.add_slot()
                slot.task = create_task(self.fill(slot, item))
                if seconds > _SLOW_READ_SECONDS:  # the loop stood still, so let the calls and the consumer catch up
                    await asyncio.sleep(_SLOW_READ_SECONDS)
                while not self.has_room():
                    self.room.clear()
                    await self.room.wait()
        except BaseException as error:
            self.end_input(error)
            if not isinstance(error, Exception):
                raise
        finally:
            self.notify_consumer()
            if isinstance(self.source, AsyncGenerator) and copy_context() != initial:
                await self.source.aclose()
            self.release_source(initial)

    def release_source(self, initial: Context) -> None:
        _close_if_in_scope(self.source, initial)
        self.source = None

    async def fill(self, slot: _Slot[R], item: T) -> None:
        if self.call_raised:  # the consumer will never get this far
            return
        try:
            slot.result = await self.call(item)
            slot.task = None
        except BaseException as error:
            slot.error, self.call_raised = error, True
            if not isinstance(error, Exception):
                raise
        finally:
            slot.done = True
            self.finished += 1
            self.room.set()
            self.notify_consumer()

    async def cancel(self, *readers: asyncio.Task[None]) -> None:
        tasks = [*readers, *(slot.task for slot in self.slots.copy() if slot.task is not None)]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


class _BlockingBatch(_Batch[T, R]):
    """A batch whose calls run on the loop of one long blocking call, `serve`."""

    loop: asyncio.AbstractEventLoop | None = None
    consumer_waits = loop_was_notified = False

    def blocking_results(self) -> Generator[R, None, None]:
        self.unstarted: deque[tuple[_Slot[R], T, Context]] = deque()
        initial, reading = copy_context(), copy_context()
        self.server = server = loops.BlockingCall(self.serve())
        try:
            try:
                server.start()
                yield from self.consume(reading)
                server.cancel(loops.CLEAN_UP_SECONDS)
            except GeneratorExit:
                server.cancel(loops.CLEAN_UP_SECONDS)
                raise
        except BaseException:  # Ctrl-C, which may also come during the waits above
            server.cancel()
            raise
        finally:
            if not self.source_is_async:
                reading.run(self.release_source, initial)

    def consume(self, reading: Context) -> Generator[R, None, None]:
        slots, results_first_until = self.slots, 0.0
        while not self.input_ended or slots:
            is_ready = slots and slots[0].done
            may_read = not self.source_is_async and not self.input_ended and self.has_room()
            if may_read and not (is_ready and time.monotonic() < results_first_until):
                before = time.monotonic()
                self.read_one(reading)
                # Results get as long as the read took, so that a slow input holds none back.
                results_first_until = 2 * time.monotonic() - before
            elif is_ready:
                result = self.take()
                if self.source_is_async:
                    self.notify_loop()
                yield result
            elif self.server.done:  # something else has cancelled it
                self.server.result()
            elif self.consumer_waits:
                self.server.wait(warn=False)
            else:
                self.consumer_waits = True

    def read_one(self, reading: Context) -> None:
        try:
            item = reading.run(next, self.source, _END)
        except Exception as error:
            return self.end_input(error)
        if item is _END:
            return self.end_input()
        self.unstarted.append((self.add_slot(), item, reading.copy()))
        return self.notify_loop()

    def notify_loop(self) -> None:
        if not self.loop_was_notified and self.loop is not None:
            self.loop_was_notified = True
            self.loop.call_soon_threadsafe(self.start_calls, self.loop)

    def notify_consumer(self) -> None:
        if self.consumer_waits:
            self.consumer_waits = False
            asyncio.get_running_loop().call_soon(self.server.wake)  # once for all the calls that end in this turn

    async def serve(self) -> None:
        self.loop = loop = asyncio.get_running_loop()
        readers = [asyncio.create_task(self.read_all())] if self.source_is_async else []
        try:
            self.start_calls(loop)
            await loop.create_future()  # until the consumer cancels it
        finally:
            self.unstarted.clear()
            await self.cancel(*readers)

    def start_calls(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop_was_notified = False
        self.room.set()
        while self.unstarted:
            slot, item, context = self.unstarted.popleft()
            slot.task = loop.create_task(self.fill(slot, item), context=context)


def read_in_thread(items: Iterable[T]) -> AsyncGenerator[T, None]:
    """The items of an iterable that waits, such as a pipe or a queue, read without holding up a batch.

    The context variables that a generator has set when it yields an item are set here too, until the next item.
    """
    # The inbox is built here, so that under gevent the caller's thread reads what may be that thread's socket or queue.
    return _read_in_thread(items, loops.Inbox())


async def _read_in_thread(items: Iterable[T], requests: loops.Inbox) -> AsyncGenerator[T, None]:
    loop = asyncio.get_running_loop()
    source, initial, reading = iter(items), copy_context(), copy_context()
    del items

    def deliver(future: asyncio.Future[Any], outcome: object) -> None:
        if not future.done():
            future.set_result(outcome)

    def read() -> None:
        nonlocal source
        outcome: tuple[T, BaseException | None]
        while (future := requests.get()) is not None:
            try:
                outcome = next(source, _END), None
            except BaseException as error:
                outcome = _END, error
            with contextlib.suppress(RuntimeError):  # the loop is closed
                loop.call_soon_threadsafe(deliver, future, outcome)
        _close_if_in_scope(source, initial)
        del source

    # Not an executor's thread: the program could not exit while that waits for input.
    requests.start_reader("minos-bridge-input", lambda: reading.run(read))
    try:
        while True:
            requests.put(future := loop.create_future())
            item, error = await future
            if error is not None:
                raise error
            if item is _END:
                return
            tokens = [name.set(value) for name, value in reading.items() if initial.get(name, _END) is not value]
            try:
                yield item
            finally:
                for token in tokens:
                    with contextlib.suppress(ValueError):  # resumed by another task, in which it was never set
                        token.var.reset(token)
    finally:
        requests.put(None)
