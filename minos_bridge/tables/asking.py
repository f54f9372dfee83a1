"""Asks many requests at once, waits out rate limits and outages, and stops when nothing can be answered.

An error's kind does not say whose fault it is: an unknown model and an overlong row are both HTTP 400, and an outage
and a row that crashes the server are both 500. So after several failures with no answer between them, a trial call
with a text of our own decides. The invariants:

- Everything runs on one event loop. While a trial holds `_trial`, no other call starts.
- A transient failure is reported at once, and stays in `_awaiting_retry` until a trial, or a call that began after
  it, is answered. The request is then asked again, at most twice, and its new result is reported too.
- `_failing_since` is when the failures since the last answer began. All waiting ends `_wait_limit` after it.
- Once `stopped` is set no call starts. Calls in flight finish, so that no paid answer is lost.
"""

import asyncio
import random
import secrets
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from typing import NamedTuple

from ..minos import DecisionClient, DecisionError, DecisionErrorKind, DecisionRequest, DecisionResponse, calls
from ..stages import DecisionScope, is_over_spend_limit
from .meter import Meter

FAILURES_BEFORE_TRIAL = 8
"""After this many failed calls with no answer between them, a trial call decides whether the run goes on."""

TRANSIENT_FAILURES_BEFORE_TRIAL = 3
"""The same for transient failures of a provider that has answered before."""

_FIRST_PAUSE = 0.5
_LONGEST_PAUSE = 15.0
_LONGEST_FIRST_WAIT = 90.0  # a rate limit that lets nothing through for longer is more likely a key with no quota
_SECONDS_BETWEEN_NOTICES = 30.0


@dataclass(slots=True)
class Call:
    """One row's request. `failed_at` is when it last failed, and `tries_left` how often it may yet be asked again."""

    number: int
    digest: bytes
    request: DecisionRequest
    scope: DecisionScope | None
    failed_at: float | None = None
    tries_left: int = 2


class Stop(NamedTuple):
    """Why a run stopped before its last row: a clause, and the error behind it."""

    reason: str
    error: DecisionError

    def __str__(self) -> str:
        return f"{self.reason}: {self.error}"


OnResult = Callable[[Call, DecisionResponse | DecisionError, float], Awaitable[None]]
"""Takes a call, its result and the seconds that it took."""


class Asker:
    """One pass over some calls, which come in batches. A batch may be empty."""

    stopped: Stop | None

    def __init__(
        self,
        client: DecisionClient,
        batches: Iterator[list[Call]],
        on_result: OnResult,
        meter: Meter,
        max_wait: float,
        tell: Callable[[str], None],
    ) -> None:
        self.stopped = None
        self._client = client
        self._batches = batches
        self._on_result = on_result
        self._meter = meter
        self._max_wait = max_wait
        self._tell = tell
        self._queue: deque[Call] = deque()
        self._is_refilling = self._is_exhausted = False
        self._awaiting_retry: list[Call] = []
        self._trial = asyncio.Lock()
        self._failures, self._trial_at = 0, FAILURES_BEFORE_TRIAL
        self._failing_since: float | None = None
        self._wait_limit = 0.0  # a provider that has neither answered nor throttled is not waited for
        self._trial_answered_at = self._told_at = float("-inf")

    async def run(self, concurrency: int) -> None:
        """Ask every call, unless the run has to stop."""
        while True:
            workers = [asyncio.create_task(self._work()) for _ in range(concurrency)]
            try:
                await asyncio.gather(*workers)
            finally:
                for worker in workers:
                    worker.cancel()
                await asyncio.gather(*workers, return_exceptions=True)
            if self._awaiting_retry and self._wait_limit and not self.stopped:  # an outage may have met the last rows
                await self._make_trial(self._awaiting_retry[0].request)
                self.stopped = None  # every row has been tried, whatever the trial says
            if self.stopped or not self._queue:
                return

    async def _may_call(self) -> bool:
        while self._trial.locked():
            async with self._trial:
                pass
        return self.stopped is None

    async def _work(self) -> None:
        while await self._may_call():
            if self._queue:
                await self._ask(self._queue.popleft())
            elif self._is_exhausted:
                return
            elif self._is_refilling:
                await asyncio.sleep(0)
            else:
                await self._refill()

    async def _refill(self) -> None:
        """Queue the next batch, after a turn of the loop, which a client that answers at once would never allow."""
        self._is_refilling = True
        try:
            await asyncio.sleep(0)
        finally:
            self._is_refilling = False
        batch = next(self._batches, None)
        self._queue.extend(batch or ())
        self._is_exhausted = batch is None

    async def _ask(self, call: Call) -> None:
        pause = _FIRST_PAUSE
        while True:
            began, timer = time.monotonic(), time.perf_counter()  # monotonic may tick only every 16 ms
            with call.scope or nullcontext():
                result = await calls.call(self._client, call.request)
            latency = time.perf_counter() - timer
            if isinstance(result, DecisionResponse):
                self._note_answer(result, began)
                await self._on_result(call, result, latency)
                return
            if self._stop_if_over_limit(result):
                return
            if is_throttled := result.kind is DecisionErrorKind.RATE_LIMITED:
                self._wait_limit = self._wait_limit or min(self._max_wait, _LONGEST_FIRST_WAIT)
            if not (is_throttled and await self._wait(result, pause)):
                break
            if not await self._may_call():
                return
            pause *= 2
        await self._on_result(call, result, latency)
        call.failed_at = time.monotonic()
        if result.is_transient and call.tries_left:
            if began < self._trial_answered_at:  # it began in an outage that is over
                self._ask_again(call, call.tries_left - 1)
                return
            self._awaiting_retry.append(call)
        self._failures += 1
        is_outage = self._wait_limit and len(self._awaiting_retry) >= TRANSIENT_FAILURES_BEFORE_TRIAL
        if (is_outage or self._failures >= self._trial_at) and not (self._trial.locked() or self.stopped):
            await self._make_trial(call.request)

    def _stop_if_over_limit(self, error: DecisionError) -> bool:
        if is_over := is_over_spend_limit(error):
            self.stopped = Stop("a spend limit allows no more calls", error)
        return is_over

    def _note_answer(self, response: DecisionResponse, began: float) -> None:
        self._meter.add_usage(response)
        if response.is_cached:  # which says nothing about the provider
            return
        self._wait_limit, self._failing_since = self._max_wait, None
        self._failures, self._trial_at = 0, FAILURES_BEFORE_TRIAL
        if self._awaiting_retry and not self._trial.locked():
            failed, self._awaiting_retry = self._awaiting_retry, []
            for call in failed:
                if (call.failed_at or 0) > began:
                    self._awaiting_retry.append(call)
                elif self._max_wait:  # an outage may be too short for a trial
                    self._ask_again(call, 0)

    def _ask_again(self, call: Call, tries_left: int) -> None:
        call.tries_left = tries_left
        self._queue.appendleft(call)

    async def _wait(self, error: DecisionError, pause: float) -> bool:
        """Wait before another try. False, at once, if that try would come too late."""
        now = time.monotonic()
        if self._failing_since is None:
            self._failing_since = now
        left = self._failing_since + self._wait_limit - now
        if left <= (error.retry_after or 0):
            return False
        if now - self._told_at >= _SECONDS_BETWEEN_NOTICES:
            self._told_at = now
            self._tell(f"Waiting for the provider, for up to {left:,.0f} s with no answer: {error}")
        await asyncio.sleep(min(max(error.retry_after or 0, min(pause, _LONGEST_PAUSE) * random.uniform(0.5, 1)), left))
        return True

    async def _make_trial(self, request: DecisionRequest) -> None:
        """Try until the provider answers, and then queue the failed calls again; or else stop the run."""
        pause, has_waited = _FIRST_PAUSE, False
        async with self._trial:
            while True:
                uncached_text = f"Hello, this is a test ({secrets.token_hex(4)})."
                try:
                    result = await calls.call(self._client, DecisionRequest(uncached_text, request.questions))
                except Exception:  # a user's own code may take only states like those of its rows
                    break
                if isinstance(result, DecisionResponse):
                    self._meter.add_usage(result)
                    break
                if self._stop_if_over_limit(result):
                    return
                if result.is_transient and await self._wait(result, pause):
                    pause, has_waited = 2 * pause, True
                elif result.kind is DecisionErrorKind.REFUSED or not (
                    result.is_transient or self._failures >= self._trial_at
                ):
                    break  # the provider is there, and the trial's own text may be at fault
                else:
                    self.stopped = Stop("every call fails", result)
                    return
        if has_waited:
            self._tell("The provider answers again.")
            self._failures, self._told_at = 0, float("-inf")
        self._failing_since, self._trial_answered_at = None, time.monotonic()
        self._trial_at = max(2 * self._failures, FAILURES_BEFORE_TRIAL)
        for call in self._awaiting_retry:
            self._ask_again(call, call.tries_left - 1 if has_waited else 0)
        self._awaiting_retry = []
