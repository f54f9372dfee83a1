"""Answers a request that was asked before without asking the provider again."""

import time
from collections.abc import Awaitable

from ..._core.checks import check_integer, check_number, check_optional_text, check_text
from ..._core.loops import reset_now_and_after_fork
from ...minos import DecisionClient, DecisionError, DecisionErrorKind, DecisionRequest, DecisionResponse
from ...minos.fingerprint import fingerprint
from ..deadlines import evaluate_by, seconds
from ..delegating import DelegatingDecisionClient
from .entry import Entry, can_be_copied, is_degraded
from .flight import Flight
from .identity import identity
from .memory import MemoryCache
from .shared import SharedCache

MAX_EXPIRATION = 365 * 24 * 3600
"""The longest expiration, in seconds."""

_MAX_LETDOWNS = 2


class CachingDecisionClient(DelegatingDecisionClient):
    """Keeps each answer for `expiration` seconds, and lets identical calls in flight share one provider call.

    The process keeps up to `max_entries` answers in about `max_bytes`. With `redis_url`, processes also share
    them through Redis or Valkey, which gets `redis_timeout` seconds to reply. Only the same client with the
    same `scope` reads an entry; a client that does not say who it is shares none until it is given a `scope`.
    Errors are not kept, nor is an answer on whose path a client failed or was skipped.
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
    ) -> None:
        super().__init__(inner)
        self._expiration = check_number(expiration, "expiration")
        if not 0 < self._expiration <= MAX_EXPIRATION:
            raise ValueError(f"expiration must be above 0 and up to {MAX_EXPIRATION} seconds.")
        self._memory = MemoryCache(_bound(max_entries, "max_entries"), _bound(max_bytes, "max_bytes"))
        self._default_model = None if self.metadata is None else self.metadata.default_model
        timeout, prefix = seconds(redis_timeout, "redis_timeout"), check_text(key_prefix, "key_prefix")
        self.scope = check_optional_text(scope, "scope")
        if scope == "":
            raise ValueError("scope must not be empty.")
        self._shared = None
        if redis_url is not None:
            url, who = check_text(redis_url, "redis_url"), identity(inner, scope)
            self._shared = SharedCache(url, prefix, who, self._expiration, timeout)
        reset_now_and_after_fork(self)

    def _reset(self) -> None:
        self._flights: dict[bytes, Flight] = {}

    async def evaluate(self, request: DecisionRequest) -> DecisionResponse | DecisionError:
        """A kept response, with `is_cached` set, or else the inner client's result as it is."""
        self.check_open()
        key = fingerprint(request, self._default_model)
        if key is None:
            return await self._ask_inner(request)
        deadline, letdowns = request.deadline, 0
        while (entry := self._memory.get(key)) is None:
            mine = Flight(deadline)
            # Callers whose results are no use to each other must not queue up one behind another.
            if letdowns == _MAX_LETDOWNS or (flight := self._flights.setdefault(key, mine)) is mine:
                return await self._lead(mine, key, request)
            await flight.follow(deadline)
            outcome = flight.outcome_for(deadline)
            if outcome is not None:
                return outcome.response(request.questions) if isinstance(outcome, Entry) else outcome
            if self.closed:
                return DecisionError.disposed()
            if deadline is not None and time.monotonic() >= deadline:
                return DecisionError(DecisionErrorKind.TIMEOUT, "The deadline passed while an identical call ran.")
            self._forget(key, flight)  # if its loop has stopped, this call takes its place
            letdowns += flight.provisional
        return entry.response(request.questions)

    async def _lead(self, flight: Flight, key: bytes, request: DecisionRequest) -> DecisionResponse | DecisionError:
        shared = self._shared
        try:
            # On another thread, a call may have landed since this one looked.
            entry = self._memory.get(key)
            if entry is None and shared is not None and (found := await shared.get(key, request)):
                entry = Entry(found[0], time.monotonic() + found[1])
                self._memory.put(key, entry)
            if entry is not None:
                flight.outcome = entry
                return entry.response(request.questions)
            if self.closed:
                return DecisionError.disposed()
            result = await self._ask_inner(request)
            if isinstance(result, DecisionError):
                flight.provisional, flight.outcome = True, result
                return result
            if not can_be_copied(result, request.questions):
                flight.provisional = True
                return result
            flight.provisional = is_degraded(result)
            flight.outcome = entry = Entry(result, time.monotonic() + self._expiration)
            if flight.provisional:
                return result
            self._memory.put(key, entry)
        finally:
            self._forget(key, flight)
            flight.land()
        if shared is not None:
            await shared.put(key, result, request.deadline)
        return result

    def _ask_inner(self, request: DecisionRequest) -> Awaitable[DecisionResponse | DecisionError]:
        """A deadline holds alike for the caller who happens to be first and for those who wait."""
        if request.deadline is None:
            return self.inner.evaluate(request)
        return evaluate_by(request.deadline, self.inner, request)

    def _forget(self, key: bytes, flight: Flight) -> None:
        if self._flights.get(key) is flight:
            self._flights.pop(key, None)

    async def _release(self) -> None:
        for flight in self._flights.copy().values():
            flight.land()
        self._memory.clear()
        try:
            await super()._release()
        finally:
            if self._shared is not None:
                await self._shared.aclose()


def _bound(given: object, name: str) -> int:
    if (bound := check_integer(given, name)) < 0:
        raise ValueError(f"{name} must not be negative.")
    return bound
