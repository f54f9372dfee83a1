"""Stops calls once they have cost, in dollars, tokens or calls, as much as the user allows.

A call books what it is expected to cost before it is sent, so calls in flight count, and books the difference when it
ends. So does a hedge. An escalation books one call and no cost, which the expected cost already allows for. An attempt
that failed but may have been charged for keeps its booking, and its retry books again. Until a first call has shown
what one costs, calls go one at a time.
"""

import threading
import time
from collections.abc import Sequence
from math import inf
from typing import NamedTuple

from .._core.checks import check_integer, check_number
from .._core.loops import reset_now_and_after_fork
from ..minos import (
    CallStatus,
    DecisionCall,
    DecisionClient,
    DecisionError,
    DecisionErrorKind,
    DecisionRequest,
    DecisionUsage,
    QuestionFailure,
)
from ..minos.calls import RejectedResponse, Result
from . import events
from .base import DelegatingDecisionClient, check_seconds
from .context import before_each_retry, before_each_side_call
from .costs import BILLED_FAILURES, PriceList, Prices, paid_calls
from .redis import PAUSE, RedisServer
from .shared_limit import LOGGER, SharedLimit
from .waiting import NotSent, WaitQueue, end_of_wait, not_sent

_RULE = "spendLimit"
_KEPT_MODELS = 1024
_SLACK = 1 + 1e-9  # ten calls of 0.1 fit a limit of 1

# ARGV: the period or 0; then four amounts of three numbers: the unreported one, the one to book, the limits (-1 for
# none) and the total last seen; then the seconds left in its period. The last two restore an emptied server.
_BOOK = """
local names, period = {'cost', 'tokens', 'calls'}, tonumber(ARGV[1])
local stored = redis.call('HMGET', KEYS[1], 'cost', 'tokens', 'calls')
local spent, fits, used = {}, 1, false
for i = 1, 3 do
  spent[i] = math.max(0, tonumber(stored[i] or ARGV[10 + i]) + ARGV[1 + i])
  local limit = tonumber(ARGV[7 + i])
  if limit >= 0 and (spent[i] * SLACK >= limit or spent[i] + ARGV[4 + i] > limit * SLACK) then fits = 0 end
end
for i = 1, 3 do
  spent[i] = spent[i] + fits * ARGV[4 + i]
  used = used or stored[i] or spent[i] > 0
end
if used then
  for i = 1, 3 do redis.call('HSET', KEYS[1], names[i], string.format('%.17g', spent[i])) end
  if period > 0 and not stored[1] then redis.call('PEXPIRE', KEYS[1], math.ceil(1000 * ARGV[14])) end
end
return reply(fits, spent[1], spent[2], spent[3], redis.call('PTTL', KEYS[1]) / 1000)
""".replace("SLACK", repr(_SLACK))


class Spend(NamedTuple):
    """An amount in each of the three measures. The cost is in US dollars."""

    cost: float = 0.0
    tokens: float = 0.0
    calls: float = 0.0

    def plus(self, other: "Spend", times: float = 1) -> "Spend":
        """This amount plus `times` the other."""
        return Spend(self[0] + times * other[0], self[1] + times * other[1], self[2] + times * other[2])


_NOTHING = Spend()
_ONE_CALL = Spend(calls=1)


def is_over_spend_limit(error: DecisionError) -> bool:
    """Whether a spend limit refused the call, here or behind a gateway, because it is used up or cannot be measured."""
    return any(failure.rule == _RULE for failure in error.failures)


class _Ledger:
    """The total of the current period, kept in this process. All of it changes under `_lock`.

    `_seen` is the last total that Redis gave, and `_unreported` is what Redis has yet to be told.
    """

    is_total_known = True
    period = 0  # how many have ended
    period_end = inf
    _processes = 1

    def __init__(self, limits: Spend, per: float | None) -> None:
        self._limits, self._per = limits, per
        self._spent = self._seen = _NOTHING
        reset_now_and_after_fork(self)

    def _reset(self) -> None:
        self._lock = threading.RLock()
        self._unreported = _NOTHING  # after a fork, it is the parent's to report

    def spent(self) -> Spend:
        """The total so far."""
        with self._lock:
            self._end_period_if_due()
            return self._spent

    def exceeded_by(self, amount: Spend) -> str | None:
        """The measure whose limit the amount does not fit."""
        for name, spent, more, limit in zip(Spend._fields, self.spent(), amount, self._limits, strict=True):
            if spent * _SLACK >= limit or spent + more > limit * _SLACK:
                return name
        return None

    async def book(self, amount: Spend, deadline: float | None) -> bool:
        """Add the amount to the total, if it fits."""
        with self._lock:
            if self.exceeded_by(_NOTHING.plus(amount, self._processes)):
                return False
            if self._per is not None and self.period_end == inf:
                self.period_end = time.monotonic() + self._per
            self._add(amount)
            return True

    async def correct(self, difference: Spend, period: int, deadline: float | None) -> None:
        """Change an amount that was booked in this period, unless the period has ended."""
        with self._lock:
            self._end_period_if_due()
            if period == self.period:
                self._add(difference)

    async def aclose(self) -> None:
        """Nothing is held."""

    def _add(self, amount: Spend) -> None:
        self._spent = self._spent.plus(amount, self._processes)
        self._unreported = self._unreported.plus(amount)

    def _end_period_if_due(self) -> None:
        if time.monotonic() >= self.period_end:
            self._spent = self._seen = self._unreported = _NOTHING
            self.period_end, self.period = inf, self.period + 1


class _SharedLedger(_Ledger):
    """The total that Redis keeps for all processes.

    While Redis is down, each amount counts here once for every process, so this one spends only its share of the rest.
    """

    is_total_known = False

    def __init__(
        self,
        stage: DelegatingDecisionClient,
        limits: Spend,
        per: float | None,
        server: str | RedisServer,
        name: str | None,
    ) -> None:
        super().__init__(limits, per)
        self._limit = SharedLimit(stage, server, name, ["spend", per, [limit < inf for limit in limits]], self._report)
        self._limit.join()

    async def book(self, amount: Spend, deadline: float | None) -> bool:
        fits = await self._report(amount, deadline)
        return self.is_total_known and await super().book(amount, deadline) if fits is None else fits

    async def correct(self, difference: Spend, period: int, deadline: float | None) -> None:
        await super().correct(difference, period, deadline)
        await self._report(deadline=deadline)

    async def aclose(self) -> None:
        if any(self._unreported):
            await self._report()
        await self._limit.aclose()

    async def _report(self, amount: Spend = _NOTHING, deadline: float | None = None) -> bool | None:
        """Send what is unreported, and book the amount. Returns whether it fits, or None if the server is down."""
        per = self._per or 0
        with self._lock:
            self._end_period_if_due()
            unreported, self._unreported, period = self._unreported, _NOTHING, self.period
            # A period that is about to end is not restored, or its end on the server would start it again.
            left = self.period_end - time.monotonic()
            seen, left = (self._seen, min(left, per)) if left > 1 else (_NOTHING, per)
        limits = [limit if limit < inf else -1 for limit in self._limits]
        reply = await self._limit.run(_BOOK, per, *unreported, *amount, *limits, *seen, left, deadline=deadline)
        with self._lock:
            self._processes = self._limit.processes
            if reply is None:
                if period == self.period:
                    self._unreported = self._unreported.plus(unreported)
                return None
            fits, *total, left = reply
            self.is_total_known, self._seen = True, Spend(*total)
            self._spent = self._seen.plus(self._unreported)
            self._end_period_if_due()
            self.period_end = time.monotonic() + left if left >= 0 else inf
        return bool(fits)


class SpendLimitingDecisionClient(DelegatingDecisionClient):
    """Refuses a call, unsent, that would take the cost, the tokens or the number of calls past a limit.

    The limits are for the life of the stage, or for each period of `per` seconds, which starts with its first call.
    The cost is the reported one, else the tokens times `prices` (see `Prices`). With `redis_url`, the total is kept
    there, and shared by every stage with the same `per`, kinds of limit and `name`, by default the provider's address.
    """

    def __init__(
        self,
        inner: DecisionClient,
        *,
        max_cost: float | None = None,
        max_tokens: int | None = None,
        max_calls: int | None = None,
        per: float | None = None,
        prices: "PriceList | None" = None,
        redis_url: str | RedisServer | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(inner)
        self.limits = Spend(
            inf if max_cost is None else check_number(max_cost, "max_cost"),
            inf if max_tokens is None else check_integer(max_tokens, "max_tokens"),
            inf if max_calls is None else check_integer(max_calls, "max_calls"),
        )
        if not all(limit >= 0 for limit in self.limits):
            raise ValueError("max_cost, max_tokens and max_calls must not be negative.")
        if min(self.limits) == inf:
            raise ValueError("A spend limit needs max_cost, max_tokens or max_calls.")
        self.per = None if per is None else check_seconds(per, "per", longest=366 * 86400)
        self._prices = Prices(prices)
        self._expected = _ONE_CALL  # a moving average of what calls cost
        self._is_measured = self.limits.cost == self.limits.tokens == inf
        self._measured_models: set[str | None] = set()
        self._unmeasurable: str | None = None
        self._queue = WaitQueue(inf if self._is_measured else 1)
        self._ledger = (
            _Ledger(self.limits, self.per)
            if redis_url is None
            else _SharedLedger(self, self.limits, self.per, redis_url, name)
        )

    @property
    def is_shared(self) -> bool:
        """Whether other processes share the limit through Redis."""
        return isinstance(self._ledger, _SharedLedger)

    @property
    def spent(self) -> Spend:
        """What has been spent in this period, calls in flight included."""
        return self._ledger.spent()

    def cache_identity(self) -> Sequence[object]:
        """Nothing: this stage changes no answer."""
        return ()

    async def evaluate(self, request: DecisionRequest) -> Result:
        """The inner client's result, or an `Http` error with no status code that `is_over_spend_limit` knows."""
        self.check_open()
        queue = self._queue
        if not (queue.try_acquire() or await queue.acquire(end_of_wait(request.deadline))):
            message = "The call was not sent: the spend limit is still waiting to learn what a first call costs."
            return DecisionError.disposed() if self.closed else not_sent(message)
        try:
            booked = usual = self._expected
            ledger = self._ledger
            if self._unmeasurable is not None:
                return _refusal(self._unmeasurable)
            if not await ledger.book(booked, request.deadline):
                return self._used_up(booked)
            period, is_too_late = ledger.period, request.deadline is not None and time.monotonic() >= request.deadline

            async def book_again(failure: DecisionError | None, amount: Spend = usual) -> DecisionError | None:
                nonlocal booked
                if failure is not None and failure.kind not in BILLED_FAILURES:
                    return None
                if not await ledger.book(amount, request.deadline):
                    return self._used_up(amount)
                if failure is None:  # the result accounts for a hedge or an escalation, but not for an earlier attempt
                    booked = booked.plus(amount)
                return None

            async def book_side_call(_: object) -> DecisionError | None:
                return await book_again(None, _ONE_CALL) if self.limits.calls < inf else None

            with before_each_retry(book_again), before_each_side_call(book_side_call):
                result = await self.call(self.inner, request)  # if it is cancelled, the booking stands
            cost = _NOTHING if is_too_late and isinstance(result, DecisionError) else self._price(result, booked)
            if cost != booked:
                await ledger.correct(cost.plus(booked, -1), period, request.deadline)
            return result
        finally:
            queue.release()

    def _price(self, result: Result, expected: Spend) -> Spend:
        """What the call cost. One that may have been charged for, but did not say, counts as a usual one."""
        if isinstance(result, DecisionError):
            if isinstance(result.exception, RejectedResponse):
                return self._price(result.exception.response, expected)
            if not self._is_measured and result.is_transient:
                self._queue.slots *= 2  # or a provider that is down would fail its calls one at a time
            was_run = result.status_code == 200  # as for an answer about a state that the server cut
            return expected if was_run or result.kind in BILLED_FAILURES else _NOTHING
        total, unreported = _NOTHING, 0
        for call in paid_calls(result):
            if (amount := self._measure(call)) is None:
                unreported += 1
            else:
                total = total.plus(amount)
        if unreported:
            total = total.plus(total if total.calls else expected, unreported / (total.calls or expected.calls))
        if total.calls:
            with self._queue.lock:
                (cost, tokens, _), weight = self._expected, 0.2 if self._is_measured else 1
                cost, tokens = cost + weight * (total.cost - cost), tokens + weight * (total.tokens - tokens)
                # At most the whole limit, or after one huge call no other would fit any later period.
                self._expected = Spend(min(cost, self.limits.cost), min(tokens, self.limits.tokens), 1)
                self._is_measured, self._queue.slots = True, inf
        return total

    def _measure(self, call: DecisionCall) -> Spend | None:
        """What one provider call cost, or None if it does not report a measure that is limited."""
        usage = call.usage or DecisionUsage()
        cost = self._prices.cost(call.model, usage)
        counts = [count for count in (usage.input_tokens, usage.output_tokens) if count is not None]
        cost = cost if cost is not None and 0 <= cost < inf else None
        tokens = sum(counts) if counts and 0 <= min(counts) <= max(counts) < 2**63 else None
        if cost is None and self.limits.cost < inf:
            reason = "prices has no price for it that its token counts fit"
            missing = f"cost, and {'no model to look up in prices' if call.model is None else reason}"
        elif tokens is None and self.limits.tokens < inf:
            missing = "tokens"
        else:
            if len(self._measured_models) < _KEPT_MODELS:
                self._measured_models.add(call.model)
            return Spend(cost or 0.0, tokens or 0, 1)
        if call.status is CallStatus.ANSWERED and call.model not in self._measured_models:
            source = "The provider" if call.model is None else f"The model {call.model[:80]!r}"
            self._unmeasurable = (
                f"The call was not sent: the spend limit cannot be measured. {source} reports no {missing}."
            )
            LOGGER.error("%s reports no %s, so the spend limit refuses every later call.", source, missing)
        return None

    def _used_up(self, amount: Spend) -> DecisionError:
        ledger = self._ledger
        if not ledger.is_total_known:  # an outage, which is worth a retry, and not a spent budget
            events.NOT_SENT.log(limit="spend")
            message = "The call was not sent: Redis, which holds the spend limit's total, has not been reached."
            return DecisionError(DecisionErrorKind.OVERLOADED, message, retry_after=PAUSE, exception=NotSent())
        limits = self.limits._asdict()
        measure = ledger.exceeded_by(amount) or next(name for name, limit in limits.items() if limit < inf)
        shown = f"${limits[measure]:,.12g}" if measure == "cost" else f"{limits[measure]:,} {measure}"
        period = "" if self.per is None else f" in {self.per:,.12g} s"
        left = None if ledger.period_end == inf else max(ledger.period_end - time.monotonic(), 0.0)
        return _refusal(f"The call was not sent: it would exceed the spend limit of {shown}{period}.", left)

    async def _release(self) -> None:
        self._queue.close()
        try:
            await super()._release()
        finally:
            await self._ledger.aclose()


def _refusal(message: str, retry_after: float | None = None) -> DecisionError:
    events.NOT_SENT.log(limit="spend")
    failures = [QuestionFailure(_RULE, None, message)]
    return DecisionError(
        DecisionErrorKind.HTTP, message, retry_after=retry_after, failures=failures, exception=NotSent()
    )
