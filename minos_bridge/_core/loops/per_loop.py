"""A resource, such as a connection pool, of which each event loop needs its own.

Invariants:

1. A resource is opened and closed on its own loop.
2. A forked child never uses, closes or finalises a resource of its parent's.
"""

import asyncio
import contextlib
import weakref
from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import Any, Generic, TypeVar

from .event_loops import CLEAN_UP_SECONDS, Loop
from .threads import abandon, reset_now_and_after_fork

T = TypeVar("T")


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
                closing = _finish_unless_shutting_down(entry[1])
                try:
                    closed = asyncio.run_coroutine_threadsafe(closing, loop)
                except RuntimeError:  # that loop is closed
                    closing.close()
                    continue
                if isinstance(loop, Loop) and not loop.is_stalled():
                    awaited.append(asyncio.wrap_future(closed))
        if entry := self._open.pop(here, None):
            await entry[1].aclose()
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


async def _finish_unless_shutting_down(keeper: Any) -> None:
    """A paused loop may next run only to shut down. It then closes the generator itself, and must get there first."""
    await asyncio.sleep(0)
    if not keeper.ag_running:
        await keeper.aclose()
