"""Keeps loading and running models off the event loop, and safe across threads, loops and `fork`."""

import asyncio
import os
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from ..._core.loops import submit
from ...upstream import DecisionClientException
from .errors import invalid
from .model import EntailmentModel
from .source import Source, fetch

T = TypeVar("T")

# One step runs at a time in the whole process: a step already uses the cores, and memory stays bounded.
_steps = ThreadPoolExecutor(1, "minos-bridge-local")
# Held during a step, and by `fork`: a child must not inherit BLAS in the middle of a product, or held to one thread.
_computing = threading.Lock()
_slots_lock = threading.Lock()
_slots: "weakref.WeakValueDictionary[str, Slot]" = weakref.WeakValueDictionary()


def _queue(step: Callable[..., T], *arguments: Any) -> Future[T]:
    def compute() -> T:
        with _computing:
            return step(*arguments)

    return submit(_steps, compute)


async def run(step: Callable[..., T], *arguments: Any) -> T:
    """Run one step when its turn comes. A step that is cancelled before then never runs."""
    return await asyncio.wrap_future(_queue(step, *arguments))


class Slot:
    """One model, loaded at its first use and shared by the open clients of that model."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self.loading: Future[EntailmentModel] | None = None

    @classmethod
    def of(cls, source: Source) -> "Slot":
        """The slot that this model already has, or a new one."""
        with _slots_lock:
            return _slots.setdefault(source.uri, cls(source))

    async def model(self) -> EntailmentModel:
        """The loaded model. A load outlives a caller that is cancelled, and one that failed is tried anew."""
        with _slots_lock:
            loading = self.loading
            if loading is None:
                loading = self.loading = Future()
                loading.set_running_or_notify_cancel()
                # A daemon, so that Ctrl-C need not wait for the download.
                threading.Thread(target=self._load, args=(loading,), name="minos-bridge-load", daemon=True).start()
        return loading.result() if loading.done() else await asyncio.wrap_future(loading)

    def _load(self, loading: Future[EntailmentModel]) -> None:
        try:
            folder = fetch(self._source)
            loading.set_result(_queue(EntailmentModel, folder).result())
        except Exception as error:
            self.loading = None
            message = f"The local model {self._source.name!r} cannot be used: {' '.join(str(error).split())}."
            loading.set_exception(error if isinstance(error, DecisionClientException) else invalid(message, error))


def _start_over() -> None:
    """A forked child has none of its parent's threads, but keeps the models that they had finished loading."""
    global _steps, _slots_lock
    _computing.release()
    _steps, _slots_lock = ThreadPoolExecutor(1, "minos-bridge-local"), threading.Lock()
    for slot in list(_slots.values()):
        if slot.loading is not None and not slot.loading.done():
            slot.loading = None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_computing.acquire, after_in_parent=_computing.release, after_in_child=_start_over)
