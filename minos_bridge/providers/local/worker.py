"""Loads and runs models off the event loop, for callers on any thread or loop.

Invariants:

1. One thread computes for the whole process, because one batch already uses the cores, and memory stays bounded.
2. It finishes a call before it begins the next, and takes calls in the order they came. Interleaved calls would all
   finish late together.
3. A call that has too little time left before its deadline lets the others go first. Otherwise, under steady overload,
   every call would begin just before its deadline and be cut. It is never refused here: the estimate may be wrong.
4. A cancelled call does not begin, and one that has begun stops when its batch ends. So does a closed client's.
5. `_computing` is held for each load and batch, and by `fork`: a child must not inherit BLAS in the middle of a
   product, or held to one thread. A child keeps the loaded models, and none of the waiting calls or unfinished loads.
6. A load is shared by every caller of that model and outlives their cancellation. After a failure, the next call
   loads again.
"""

import _thread
import asyncio
import atexit
import os
import time
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from math import inf
from typing import NamedTuple

from ..._core.loops import ThreadPool, reset_now_and_after_fork, settle, start_thread
from ...bridge.errors import error_to_upstream
from ...minos import DecisionError
from ...upstream import DecisionClientException
from .model import EntailmentModel, batches
from .source import Source, fetch, invalid

_MARGIN = 1.5  # a call is in time if this multiple of its estimate fits before its deadline
_OVERDUE_SECONDS = 1.0  # a call that is still wanted this long after its deadline is not being held to it

_computing = _thread.RLock()  # unlike `threading.Lock`, gevent leaves this one a lock between real threads


class Strengths(NamedTuple):
    """The strength of each statement, and the number of tokens read."""

    by_statement: dict[str, float]
    tokens: int


class SharedModel:
    """One model, loaded at its first use and shared by the open clients of that model."""

    seconds_per_character = 0.0
    """How fast the model has lately run on this machine."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._model: EntailmentModel | None = None
        reset_now_and_after_fork(self)

    def _reset(self) -> None:
        self._loading: Future[EntailmentModel] | None = None

    @classmethod
    def of(cls, source: Source) -> "SharedModel":
        """The instance that this model already has, or a new one."""
        with _worker.lock:
            return _models.setdefault(source.uri, cls(source))

    async def strengths(
        self, state: str, statements: dict[str, str], deadline: float | None, is_closed: Callable[[], bool]
    ) -> Strengths:
        """Test the statements against the state when this call's turn comes. Each maps to its question's id."""
        call = _Call(self, await self.loaded(), state, statements, inf if deadline is None else deadline, is_closed)
        try:
            _worker.add(call)
            return await asyncio.wrap_future(call.outcome)
        finally:
            call.is_wanted = False
            _worker.discard(call)

    async def loaded(self) -> EntailmentModel:
        """The model, once it is in memory."""
        if self._model is not None:
            return self._model
        with _worker.lock:
            loading = self._loading
            if loading is None:
                loading = self._loading = Future()
                loading.set_running_or_notify_cancel()
                start_thread("minos-bridge-load", lambda: self._load(loading))
        return await asyncio.wrap_future(loading)

    def _load(self, loading: Future[EntailmentModel]) -> None:
        try:
            folder = fetch(self._source)
            with _computing:
                self._model = EntailmentModel(folder)
            loading.set_result(self._model)
        except Exception as error:
            self._loading = None
            message = f"The local model {self._source.name!r} cannot be used: {' '.join(str(error).split())}."
            loading.set_exception(error if isinstance(error, DecisionClientException) else invalid(message, error))


@dataclass(eq=False, repr=False)
class _Call:
    shared: SharedModel
    model: EntailmentModel
    state: str
    statements: dict[str, str]
    deadline: float
    is_closed: Callable[[], bool]
    is_wanted: bool = True
    outcome: Future[Strengths] = field(default_factory=Future)

    def __post_init__(self) -> None:
        self.characters = len(self.state) * len(self.statements) + sum(map(len, self.statements))

    def is_in_time(self, now: float) -> bool:
        left = self.deadline - now
        return left >= _MARGIN * self.characters * self.shared.seconds_per_character or left < -_OVERDUE_SECONDS

    def compute(self) -> Strengths:
        with _computing:
            began = time.monotonic()
            premise, hypotheses = self.model.encode(self.state, self.statements)
        strengths: list[float] = []
        for batch in batches(premise, hypotheses):
            if self.is_closed() or not self.is_wanted:
                raise error_to_upstream(DecisionError.disposed())
            with _computing:
                strengths += self.model.strengths(premise, batch)
        pace = (time.monotonic() - began) / self.characters
        self.shared.seconds_per_character = (pace + (self.shared.seconds_per_character or pace)) / 2
        tokens = len(premise) * len(hypotheses) + sum(map(len, hypotheses))
        return Strengths(dict(zip(self.statements, strengths, strict=True)), tokens)


class _Worker:
    """The waiting calls, and the thread that computes them."""

    def __init__(self) -> None:
        self._thread = ThreadPool(1, "minos-bridge-local")
        reset_now_and_after_fork(self)

    def _reset(self) -> None:
        self.lock = _thread.RLock()
        self._waiting: dict[_Call, None] = {}  # an ordered set

    def add(self, call: _Call) -> None:
        with self.lock:
            self._waiting[call] = None
        self._thread.submit(self._compute_next)

    def discard(self, call: _Call) -> None:
        with self.lock:
            self._waiting.pop(call, None)

    def _compute_next(self) -> None:
        with self.lock:
            if not self._waiting:
                return
            now = time.monotonic()
            in_time = (call for call in self._waiting if call.is_in_time(now))
            call = next(in_time, None) or max(self._waiting, key=lambda call: call.deadline)
            del self._waiting[call]
        settle(call.outcome, call.compute)


_worker = _Worker()
_models: "weakref.WeakValueDictionary[str, SharedModel]" = weakref.WeakValueDictionary()


@atexit.register
def _wait_for_batch() -> None:
    """The threads are daemons, and BLAS must not be unloaded while one of them is inside it."""
    with _computing:
        pass


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_computing.acquire, after_in_parent=_computing.release, after_in_child=_computing.release
    )
