"""Stops calls once they have cost, in dollars, tokens or calls, as much as the user allows.

A call books what it is expected to cost before it is sent, so calls in flight count, and books the difference when it
ends. Until a first call has shown what one costs, calls go one at a time.

With Redis, the server's total decides, and `_spent` is the last that was seen of it. While Redis is down this process
books each amount once for every process, so it spends only its share of what was left. `_owed` holds what the server
has yet to be told. All of it changes under the queue's lock.
"""

import time
from collections.abc import Sequence
from math import inf, isfinite
from typing import NamedTuple

from .._core.checks import check_integer, check_number
from ..minos import (
    CallStatus,
    DecisionClient,
    DecisionError,
    DecisionErrorKind,
    DecisionRequest,
    QuestionFailure,
)
from ..minos.calls import RejectedResponse, Result
from . import events
from .base import DelegatingDecisionClient, check_seconds
from .costs import BILLED_FAILURES, PriceList, Prices, paid_calls
from .redis import PAUSE, RedisServer
from .shared_limit import LOGGER, SharedLimit
from .waiting import NotSent, WaitQueue, end_of_wait, not_sent

_RULE = "spendLimit"
_SLACK = 1 + 1e-9  # ten calls of 0.1 fit a limit of 1

# ARGV: the period or 0; then three amounts each of: owed, to book, the limits, and the total last seen, with its
# seconds left. That last restores a server that has restarted empty.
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
        """This amount and so many times the other."""
        return Spend(self[0] + times * other[0], self[1] + times * other[1], self[2] + times * other[2])


_NOTHING = Spend()


def is_over_spend_limit(error: DecisionError) -> bool:
    """Whether a spend limit refused the call, here or behind a gateway, because it is used up or cannot be measured."""
    return any(failure.rule == _RULE for failure in error.failures)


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
        self._expected = Spend(calls=1)
        self._is_measured = self.limits.cost == self.limits.tokens == inf
        self._measured_models: set[str | None] = set()
        self._unmeasurable: str | None = None
        self._queue = WaitQueue(inf if self._is_measured else 1)
        self._spent = self._owed = self._seen = _NOTHING
        self._period_end = inf
        self._period = 0
        self._shared, self._knows_total = None, redis_url is None
        if redis_url is not None:
            kind = ["spend", self.per, [limit < inf for limit in self.limits]]
            self._shared = SharedLimit(self, redis_url, name, kind, self._tell_server)
            self._shared.join()

    @property
    def is_shared(self) -> bool:
        """Whether other processes share the limit through Redis."""
        return self._shared is not None

    @property
    def spent(self) -> Spend:
        """What has been spent in this period, calls in flight included."""
        with self._queue.lock:
            self._end_period_if_due()
            return self._spent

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
            booked = self._expected
            if self._unmeasurable is not None:
                return _refusal(self._unmeasurable)
            fits = None if self._shared is None else await self._tell_server(booked, request.deadline)
            if not (self._book_here(booked) if fits is None else fits):
                return self._used_up(booked)
            period = self._period
            result = await self.call(self.inner, request)  # if it is cancelled, the booking stands
            difference = self._price(result, booked).plus(booked, -1)
            if any(difference):
                with queue.lock:
                    self._end_period_if_due()
                    if period == self._period:
                        self._add_here(difference)
                if self._shared is not None:
                    await self._tell_server(deadline=request.deadline)
            return result
        finally:
            queue.release()

    def _price(self, result: Result, expected: Spend) -> Spend:
        """What the call cost. One that may have been charged for, but did not say, counts as a usual one."""
        if isinstance(result, DecisionError):
            if isinstance(result.exception, RejectedResponse):
                return self._price(result.exception.response, expected)
            if not self._is_measured:  # or a provider that is down would fail its calls one at a time
                self._queue.slots *= 2
            return expected if result.kind in BILLED_FAILURES else _NOTHING
        total, silent = _NOTHING, 0
        for call in paid_calls(result):
            usage = call.usage
            cost = self._prices.cost(call.model, usage)
            counts = () if usage is None else [n for n in (usage.input_tokens, usage.output_tokens) if n is not None]
            has_cost = cost is not None and isfinite(cost) and cost >= 0
            has_tokens = bool(counts) and 0 <= min(counts) <= max(counts) < 2**63
            if (has_cost or self.limits.cost == inf) and (has_tokens or self.limits.tokens == inf):
                total = total.plus(Spend(cost or 0.0 if has_cost else 0.0, sum(counts) if has_tokens else 0, 1))
                if len(self._measured_models) < 1024:
                    self._measured_models.add(call.model)
                continue
            silent += 1
            if call.status is CallStatus.ANSWERED and call.model not in self._measured_models:
                self._cannot_measure(call.model, "tokens" if has_cost or self.limits.cost == inf else "cost")
        if silent:
            total = total.plus(total if total.calls else expected, silent / (total.calls or expected.calls))
        if total.calls:
            with self._queue.lock:
                usual = self._expected.plus(total.plus(self._expected, -1), 0.2) if self._is_measured else total
                self._expected, self._is_measured, self._queue.slots = usual._replace(calls=1), True, inf
        return total

    def _cannot_measure(self, model: str | None, measure: str) -> None:
        source = "The provider" if model is None else f"The model {model[:80]!r}"
        hint = ", and prices has no price for it that its token counts fit" if measure == "cost" else ""
        self._unmeasurable = (
            f"The call was not sent: the spend limit cannot be measured. {source} reports no {measure}{hint}."
        )
        LOGGER.error("%s", self._unmeasurable)

    def _end_period_if_due(self) -> None:
        if time.monotonic() >= self._period_end:
            self._spent = self._owed = self._seen = _NOTHING
            self._period_end, self._period = inf, self._period + 1

    def _exceeded(self, amount: Spend) -> str | None:
        """The measure whose limit the amount does not fit."""
        for name, spent, more, limit in zip(Spend._fields, self._spent, amount, self.limits, strict=True):
            if spent * _SLACK >= limit or spent + more > limit * _SLACK:
                return name
        return None

    def _book_here(self, amount: Spend) -> bool:
        with self._queue.lock:
            self._end_period_if_due()
            processes = 1 if self._shared is None else self._shared.processes
            if not self._knows_total or self._exceeded(_NOTHING.plus(amount, processes) if processes > 1 else amount):
                return False
            if self.per is not None and self._period_end == inf:
                self._period_end = time.monotonic() + self.per
            self._add_here(amount)
            return True

    def _add_here(self, amount: Spend) -> None:
        if self._shared is None:
            self._spent = self._spent.plus(amount)
        else:
            self._spent, self._owed = self._spent.plus(amount, self._shared.processes), self._owed.plus(amount)

    async def _tell_server(self, amount: Spend = _NOTHING, deadline: float | None = None) -> bool | None:
        """Send what is owed, and book the amount. Gives whether it fits, or None if the server is down."""
        assert self._shared is not None
        with self._queue.lock:
            self._end_period_if_due()
            owed, self._owed, period = self._owed, _NOTHING, self._period
            # A period that is about to end is not restored, or its end on the server would start it again.
            left = self._period_end - time.monotonic()
            seen, left = (self._seen, min(left, self.per or 0)) if left > 1 else (_NOTHING, self.per or 0)
        limits = [limit if limit < inf else -1 for limit in self.limits]
        reply = await self._shared.run(_BOOK, self.per or 0, *owed, *amount, *limits, *seen, left, deadline=deadline)
        with self._queue.lock:
            if reply is None:
                if period == self._period:
                    self._owed = self._owed.plus(owed)
                return None
            self._knows_total, self._seen = True, Spend(*reply[1:4])
            self._spent = self._seen.plus(self._owed)
            self._end_period_if_due()
            self._period_end = time.monotonic() + reply[4] if reply[4] >= 0 else inf
        return bool(reply[0])

    def _used_up(self, amount: Spend) -> DecisionError:
        if not self._knows_total:  # an outage, which is worth a retry, and not a spent budget
            events.NOT_SENT.log(limit="spend")
            message = "The call was not sent: Redis, which holds the spend limit's total, has not been reached."
            return DecisionError(DecisionErrorKind.OVERLOADED, message, retry_after=PAUSE, exception=NotSent())
        measure = self._exceeded(amount) or next(name for name, limit in self.limits._asdict().items() if limit < inf)
        limit = getattr(self.limits, measure)
        shown = f"${limit:,g}" if measure == "cost" else f"{limit:,} {measure}"
        period = "" if self.per is None else f" in {self.per:,g} s"
        left = None if self._period_end == inf else max(self._period_end - time.monotonic(), 0.0)
        return _refusal(f"The call was not sent: it would exceed the spend limit of {shown}{period}.", left)

    async def _release(self) -> None:
        self._queue.close()
        try:
            await super()._release()
        finally:
            if self._shared is not None:
                if any(self._owed):
                    await self._tell_server()
                await self._shared.aclose()


def _refusal(message: str, retry_after: float | None = None) -> DecisionError:
    events.NOT_SENT.log(limit="spend")
    failures = [QuestionFailure(_RULE, None, message)]
    return DecisionError(
        DecisionErrorKind.HTTP, message, retry_after=retry_after, failures=failures, exception=NotSent()
    )
