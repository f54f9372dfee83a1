"""Answers a request that was asked before without asking the provider again.

Identical calls in flight share one provider call, across threads and event loops. The invariants:

- The first caller, the leader, puts a `Flight` in `_flights` and makes the call in its own task. However that ends,
  it removes the flight and then wakes the followers.
- A follower never cancels the leader. It asks for itself when the leader leaves no outcome that it can use, or when
  the leader's loop has stopped running.
"""

import asyncio
import contextlib
import threading
import time
from collections.abc import Sequence
from hashlib import sha256

from ..._core.checks import check_flag, check_integer, check_optional_text, check_text
from ..._core.loops import reset_now_and_after_fork
from ...minos import DecisionClient, DecisionError, DecisionErrorKind, DecisionRequest, DecisionResponse
from ...minos.fingerprint import fingerprint
from ..base import DelegatingDecisionClient, check_seconds
from ..context import current_caller
from ..waiting import WaitQueue
from .entry import Entry, can_be_copied, is_degraded
from .identity import identity
from .memory import MemoryCache
from .shared import SharedCache

MAX_EXPIRATION = 365 * 24 * 3600
"""The longest expiration, in seconds."""

STALLED_LOOP_SECONDS = 0.5
"""The seconds for which a call waits on one whose event loop has stopped running, before it asks for itself."""

_MAX_UNUSABLE_RESULTS = 2


class Flight:
    """One call in flight. `degraded` marks an outcome that is an error, or an answer that is not kept."""

    __slots__ = ("deadline", "degraded", "finished", "followers", "loop", "outcome")

    def __init__(self, deadline: float | None) -> None:
        self.loop = asyncio.get_running_loop()
        self.deadline = deadline
        self.finished = False
        self.outcome: Entry | DecisionError | None = None
        self.degraded = False
        self.followers: list[WaitQueue] = []

    def finish(self) -> None:
        """Wake the followers. If there is no outcome, they make the call themselves."""
        self.finished = True
        for queue in self.followers.copy():
            queue.close()

    def outcome_for(self, deadline: float | None) -> Entry | DecisionError | None:
        """The outcome, but not a failure or a degraded answer for a caller who has more time to do better."""
        had_less_time = self.deadline is not None and (deadline is None or deadline > self.deadline)
        return None if self.degraded and had_less_time else self.outcome

    async def follow(self, deadline: float | None) -> None:
        """Return when the call has finished, the deadline has come, or the call's loop has stopped running."""
        if self.loop is asyncio.get_running_loop():
            return await self._wait(deadline)
        # That loop may be paused, closed, or blocked by the very call that waits here.
        while not self.finished and (deadline is None or time.monotonic() < deadline) and self.loop.is_running():
            ran = threading.Event()
            with contextlib.suppress(RuntimeError):
                self.loop.call_soon_threadsafe(ran.set)
            until = time.monotonic() + STALLED_LOOP_SECONDS
            await self._wait(until if deadline is None else min(until, deadline))
            if not ran.is_set():
                break
        return None

    async def _wait(self, until: float | None) -> None:
        if not self.followers:  # two threads may each add a queue, and `finish` closes both
            self.followers.append(WaitQueue())
        if not self.finished:  # read after adding the queue: another thread may finish the call at any moment
            await self.followers[0].sleep(until)


class CachingDecisionClient(DelegatingDecisionClient):
    """Keeps each answer for `expiration` seconds, and lets identical calls in flight share one provider call.

    The process keeps up to `max_entries` answers in about `max_bytes`. With `redis_url`, processes also share
    them through Redis or Valkey, which gets `redis_timeout` seconds to reply. Only the same client with the
    same `scope` reads an entry; a client that cannot be identified shares none until it is given a `scope`.
    Errors are not kept, nor is an answer on whose path a client failed or was skipped. Each caller of a gateway
    has entries of its own, unless `shared_by_callers` is set.
    """

    def __init__(
        self,
        inner: DecisionClient,
        *,
        expiration: float = 300.0,
        max_entries: int = 10_000,
        max_bytes: int = 64 * 2**20,
        redis_url: str | None = None,
        redis_timeout: float = 0.25,
        key_prefix: str = "minos:",
        scope: str | None = None,
        shared_by_callers: bool = False,
    ) -> None:
        super().__init__(inner)
        self._expiration = check_seconds(expiration, "expiration", longest=MAX_EXPIRATION)
        self._memory = MemoryCache(_check_bound(max_entries, "max_entries"), _check_bound(max_bytes, "max_bytes"))
        self._default_model = None if self.metadata is None else self.metadata.default_model
        timeout, prefix = check_seconds(redis_timeout, "redis_timeout"), check_text(key_prefix, "key_prefix")
        self.scope = check_optional_text(scope, "scope")
        if scope == "":
            raise ValueError("scope must not be empty.")
        self._shared_by_callers = check_flag(shared_by_callers, "shared_by_callers")
        self._shared = None
        if redis_url is not None:
            self._shared = SharedCache(redis_url, prefix, identity(inner, scope), self._expiration, timeout)
        reset_now_and_after_fork(self)

    def _reset(self) -> None:
        self._flights: dict[bytes, Flight] = {}

    def cache_identity(self) -> Sequence[object]:
        """The scope, if there is one."""
        return () if self.scope is None else (self.scope,)

    async def evaluate(self, request: DecisionRequest) -> DecisionResponse | DecisionError:
        """A kept response, with `is_cached` set, or else the inner client's result as it is."""
        self.check_open()
        key = fingerprint(request, self._default_model)
        if key is None:
            return await self.call(self.inner, request)
        if (name := current_caller()) is not None and not self._shared_by_callers:
            key = sha256(key + name.encode()).digest()
        deadline, unusable_results = request.deadline, 0
        while (entry := self._memory.get(key)) is None:
            new = Flight(deadline)
            # Callers whose results are no use to each other must not queue up one behind another.
            if unusable_results == _MAX_UNUSABLE_RESULTS or (flight := self._flights.setdefault(key, new)) is new:
                return await self._lead(new, key, request)
            await flight.follow(deadline)
            outcome = flight.outcome_for(deadline)
            if outcome is not None:
                return outcome.response(request.questions) if isinstance(outcome, Entry) else outcome
            if self.closed:
                return DecisionError.disposed()
            if deadline is not None and time.monotonic() >= deadline:
                return DecisionError(DecisionErrorKind.TIMEOUT, "The deadline passed while an identical call ran.")
            self._forget(key, flight)  # if its loop has stopped running, this call takes its place
            unusable_results += flight.degraded
        return entry.response(request.questions)

    async def _lead(self, flight: Flight, key: bytes, request: DecisionRequest) -> DecisionResponse | DecisionError:
        shared = self._shared
        try:
            # On another thread, a call may have finished since this one looked.
            entry = self._memory.get(key)
            if entry is None and shared is not None and (found := await shared.get(key, request)):
                entry = Entry(found[0], time.monotonic() + found[1])
                self._memory.put(key, entry)
            if entry is not None:
                flight.outcome = entry
                return entry.response(request.questions)
            if self.closed:
                return DecisionError.disposed()
            result = await self.call(self.inner, request)
            if isinstance(result, DecisionError):
                flight.degraded, flight.outcome = True, result
                return result
            if not can_be_copied(result):
                flight.degraded = True
                return result
            flight.degraded = is_degraded(result)
            flight.outcome = entry = Entry(result, time.monotonic() + self._expiration)
            if flight.degraded:
                return result
            self._memory.put(key, entry)
        finally:
            self._forget(key, flight)
            flight.finish()
        if shared is not None:
            await shared.put(key, result, request.deadline)
        return result

    def _forget(self, key: bytes, flight: Flight) -> None:
        if self._flights.get(key) is flight:
            self._flights.pop(key, None)

    async def _release(self) -> None:
        for flight in self._flights.copy().values():
            flight.finish()
        self._memory.clear()
        try:
            await super()._release()
        finally:
            if self._shared is not None:
                await self._shared.aclose()


def _check_bound(value: object, name: str) -> int:
    if (bound := check_integer(value, name)) < 0:
        raise ValueError(f"{name} must not be negative.")
    return bound
