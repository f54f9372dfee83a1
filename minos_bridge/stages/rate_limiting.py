"""Keeps calls within a stated rate, token rate and number in flight.

A call first takes its turn in this process's `_Queue`, which keeps the order and by itself holds the whole limit.
With Redis it then books a moment, and a place among the calls in flight, from what all processes share. While Redis
is down there is no booking, and the queue holds this process's share of the limit instead.
"""

import asyncio
import itertools
import time
from collections.abc import Sequence
from math import ceil, inf

from .._core.checks import check_flag, check_integer, check_number
from ..minos import DecisionClient, DecisionError, DecisionRequest
from ..minos.calls import Result
from ..minos.json_form import questions_to_bytes
from . import events
from .base import DelegatingDecisionClient, check_seconds
from .context import before_each_retry, has_alternative
from .costs import paid_calls, total_usage
from .redis import RedisServer
from .shared_limit import SharedLimit
from .waiting import MAX_QUEUE_WAIT, BusyNotSent, Ticket, WaitQueue, end_of_wait, not_sent

_MARGIN = 1.05  # calls do not all take as long to arrive, and a provider counts arrivals
_CATCH_UP_SECONDS = 0.01  # timers are late, which must not add up
_LATE_SECONDS = 0.03
_FIRST_ANSWER_SECONDS = 10.0
_POLL_SECONDS = 0.01
_SHORT_WAIT_SECONDS = 1.0  # worth waiting even if another client could answer
_BYTES_A_TOKEN = 4

# ARGV: the seconds that this call adds to the calls' and to the tokens' schedule, the longest wait, and the
# seconds by which calls may run ahead of theirs.
_BOOK = """
local booked = redis.call('HMGET', KEYS[1], 'calls', 'tokens')
local calls = tonumber(booked[1]) or 0
local start = math.max(now, calls - ARGV[4], tonumber(booked[2]) or 0)
if start - now <= tonumber(ARGV[3]) then
  redis.call('HSET', KEYS[1], 'calls', math.max(start, calls) + ARGV[1], 'tokens', start + ARGV[2])
  redis.call('EXPIRE', KEYS[1], math.ceil(start - now + ARGV[1] + ARGV[2]) + 120)
end
return reply(start - now)
"""
_CORRECT_TOKENS = """
if redis.call('EXISTS', KEYS[1]) == 1 then redis.call('HINCRBYFLOAT', KEYS[1], 'tokens', ARGV[1]) end
return reply()
"""
# Calls line up by arrival, and the first so many are in flight.
_LINE_UP = """
redis.call('ZADD', KEYS[3], 'NX', now, ARGV[1])
redis.call('EXPIRE', KEYS[3], 60)
return reply(redis.call('ZRANK', KEYS[3], ARGV[1]))
"""
_LEAVE = """
redis.call('ZREM', KEYS[3], ARGV[1])
return reply()
"""
# Drops the calls of dead processes, and those of this one (ARGV[1]) that ended before number ARGV[2] began.
_SWEEP = """
local live = {}
for i = 3, #ARGV do live[ARGV[i]] = true end
for _, call in ipairs(redis.call('ZRANGE', KEYS[3], 0, -1)) do
  local process, number = string.match(call, '(%x+):(%d+)')
  local ended = process == ARGV[1] and tonumber(number) < tonumber(ARGV[2]) and not live[call]
  if ended or not redis.call('ZSCORE', KEYS[2], process) then redis.call('ZREM', KEYS[3], call) end
end
redis.call('EXPIRE', KEYS[3], 60)
return reply()
"""


class _Turn(Ticket):
    size = 0  # in bytes, where tokens are limited
    token_seconds = 0.0
    holds_slot = False
    deadline: float | None = None


class _Queue(WaitQueue):
    def __init__(self, slots: float, gap: float, tokens_per_minute: float, burst_seconds: float) -> None:
        super().__init__(slots)
        self.gap, self.burst_seconds = gap, burst_seconds
        self.shared_by = 1
        self.tokens_per_minute = tokens_per_minute
        self.tokens_a_byte = 1 / _BYTES_A_TOKEN
        self.awaits_first_answer = tokens_per_minute < inf  # until then a call's tokens are a guess
        self.calls_free_at = self.tokens_free_at = -inf

    def admit(self, ticket: _Turn, now: float) -> float:  # type: ignore[override]
        if not ticket.holds_slot and self.in_flight >= max(1, self.slots / self.shared_by - 0.999):
            return inf
        free_at = max(self.calls_free_at - self.burst_seconds, self.tokens_free_at)
        if self.awaits_first_answer and self.in_flight and not ticket.holds_slot:
            free_at += _FIRST_ANSWER_SECONDS
        if now < free_at:
            return free_at - now
        start = free_at if now - free_at < _CATCH_UP_SECONDS else now - _CATCH_UP_SECONDS * bool(self._heap)
        self.calls_free_at = max(start, self.calls_free_at) + self.gap * self.shared_by
        ticket.token_seconds = self.token_seconds(ticket.size * self.tokens_a_byte)
        self.tokens_free_at = start + ticket.token_seconds * self.shared_by
        return 0.0

    def token_seconds(self, tokens: float) -> float:
        """The gap after a call. A window holds one call more than fits between its ends, so it leaves room for that."""
        limit = self.tokens_per_minute
        return _MARGIN * 60 * (tokens / (limit - tokens) if 2 * tokens <= limit else max(1, tokens / limit))

    def expected_wait(self) -> float:
        """The least time that a new call would wait."""
        left = max(self.calls_free_at - self.burst_seconds, self.tokens_free_at) - time.monotonic()
        return max(left, 0.0) + self.turns_ahead() * self.gap * self.shared_by

    def restart_spacing(self) -> None:
        with self.lock:
            self.calls_free_at = max(self.calls_free_at, time.monotonic() + self.gap)


class RateLimitingDecisionClient(DelegatingDecisionClient):
    """Spaces calls evenly, retries included, so that no window of the provider's sees more than the limit.

    Give any of `per_second`, `per_minute`, `tokens_per_minute` and `concurrency`. A call waits its turn until its
    deadline or for `max_wait` seconds, and is then `RateLimited`, unsent. With `redis_url`, the limit is shared by
    every process whose stage has the same limits and the same `name`, which defaults to the provider's address.

    The spacing leaves 5% of each window free, because a provider counts calls as they arrive. For a limit that is
    only counted here, `allow_bursts` lets that many calls go at once instead.
    """

    def __init__(
        self,
        inner: DecisionClient,
        *,
        per_second: float | None = None,
        per_minute: float | None = None,
        tokens_per_minute: float | None = None,
        concurrency: int | None = None,
        max_wait: float = MAX_QUEUE_WAIT,
        redis_url: str | RedisServer | None = None,
        name: str | None = None,
        allow_bursts: bool = False,
    ) -> None:
        super().__init__(inner)
        limits = (
            _check_rate(per_second, "per_second"),
            _check_rate(per_minute, "per_minute"),
            _check_rate(tokens_per_minute, "tokens_per_minute"),
            inf if concurrency is None else _check_rate(check_integer(concurrency, "concurrency"), "concurrency"),
        )
        if min(limits) == inf:
            raise ValueError("A rate limit needs per_second, per_minute, tokens_per_minute or concurrency.")
        self._max_wait = check_seconds(max_wait, "max_wait", allow_zero=True)
        gap = _MARGIN * max(1 / limits[0], 60 / limits[1])
        spare_seconds = min(limits[0] * gap - 1, limits[1] * gap - 60) if gap else 0.0
        self._allows_bursts = check_flag(allow_bursts, "allow_bursts")
        self._queue = _Queue(limits[3], gap, limits[2], spare_seconds if allow_bursts else 0.0)
        self._is_first_call = True
        self._shared = None
        if redis_url is not None:
            self._numbers, self._lined_up = itertools.count(), set[str]()
            self._shared = SharedLimit(self, redis_url, name, ["rate", *map(str, limits)], self._sweep)
            self._shared.join()

    @property
    def is_shared(self) -> bool:
        """Whether other processes share the limit through Redis."""
        return self._shared is not None

    @property
    def waiting(self) -> int:
        """How many calls are waiting for their turn."""
        return self._queue.waiting

    def cache_identity(self) -> Sequence[object]:
        """Nothing: this stage changes no answer."""
        return ()

    async def evaluate(self, request: DecisionRequest) -> Result:
        """The inner client's result once it is the call's turn, or `RateLimited` with no status code."""
        self.check_open()
        turn, place = _Turn(), None
        turn.deadline = request.deadline
        if self._queue.tokens_per_minute < inf:
            turn.size = len(request.encoded_state.data) + len(request.questions.derived(questions_to_bytes))
        until = end_of_wait(request.deadline, self._max_wait)
        if not self._queue.try_acquire(turn) and (refusal := await self._wait(turn, until)) is not None:
            return refusal
        try:
            if (shared := self._shared) is not None:
                if self._queue.slots < inf:
                    shared.join()
                    self._lined_up.add(place := f"{shared.member}:{next(self._numbers)}")
                if (refusal := await self._wait_for_other_processes(shared, turn, place, until)) is not None:
                    return refusal
            if self._is_first_call:  # it imports the transport and so leaves late
                self._is_first_call = False
                asyncio.get_running_loop().call_soon(self._queue.restart_spacing)
            with before_each_retry(lambda: self._wait_again(turn, request.deadline)):
                result = await self.call(self.inner, request)
            if turn.size:
                await self._count_tokens(turn, result)
            return result
        finally:
            self._queue.release()
            if place is not None and shared is not None:
                self._lined_up.discard(place)
                await shared.run(_LEAVE, place, deadline=request.deadline)

    async def _wait(self, turn: _Turn, until: float) -> DecisionError | None:
        began = time.monotonic()
        if (wait := self._queue.expected_wait()) > _SHORT_WAIT_SECONDS and has_alternative():
            return not_sent("The rate limit has a queue, and another client can answer.", wait, BusyNotSent())
        if began + self._queue.expected_wait() <= until and await self._queue.acquire(until, turn):
            events.QUEUED.log(duration_ms=round((time.monotonic() - began) * 1000, 3))
            return None
        return self._refusal(self._queue.expected_wait())

    async def _wait_again(self, first: _Turn, deadline: float | None) -> DecisionError | None:
        """A retry is one more request to the provider. It keeps its call's slot, and goes before waiting calls."""
        turn, until = _Turn(), end_of_wait(deadline, max(self._max_wait, 2 * self._queue.gap))
        turn.place, turn.holds_slot, turn.size, turn.deadline = (0, 0), True, first.size, deadline
        if not await self._queue.acquire(until, turn):
            return self._refusal(None)
        self._queue.release()
        return None if self._shared is None else await self._wait_for_other_processes(self._shared, turn, None, until)

    async def _wait_for_other_processes(
        self, shared: SharedLimit, turn: _Turn, place: str | None, until: float
    ) -> DecisionError | None:
        queue = self._queue
        while (
            place is not None and (reply := await self._run(shared, turn, _LINE_UP, place)) and reply[0] >= queue.slots
        ):
            if time.monotonic() >= until or self.closed:
                return self._refusal(None)
            await queue.sleep(min(time.monotonic() + _POLL_SECONDS, until))
        while queue.gap or turn.token_seconds:
            longest = max(until - time.monotonic(), 0.0)
            reply = await self._run(shared, turn, _BOOK, queue.gap, turn.token_seconds, longest, queue.burst_seconds)
            if reply is None:
                break
            if reply[0] > longest:
                return self._refusal(reply[0])
            if reply[0]:
                await queue.sleep(start := time.monotonic() + reply[0])
            # A call that has missed its moment would crowd a later window, so it books another.
            if not reply[0] or self._allows_bursts or not start + _LATE_SECONDS <= time.monotonic() < until:
                break
        return DecisionError.disposed() if self.closed else None

    async def _run(self, shared: SharedLimit, turn: _Turn, script: str, *arguments: str | float) -> list[float] | None:
        reply = await shared.run(script, *arguments, deadline=turn.deadline)
        self._queue.shared_by = shared.processes if reply is None else 1
        return reply

    async def _sweep(self) -> None:
        if self._shared is not None and self._queue.slots < inf:
            await self._run(
                self._shared, _Turn(), _SWEEP, self._shared.member, next(self._numbers), *self._lined_up.copy()
            )

    async def _count_tokens(self, turn: _Turn, result: Result) -> None:
        """Replace the guess with what the provider counted."""
        queue = self._queue
        if isinstance(result, DecisionError):
            return
        paid = paid_calls(result)
        usage = total_usage(paid)
        tokens = max(0, (usage.input_tokens or 0) + (usage.output_tokens or 0))
        correction = queue.token_seconds(tokens) - turn.token_seconds if tokens or not paid else 0.0
        with queue.lock:
            if tokens:
                queue.tokens_a_byte += (tokens / turn.size - queue.tokens_a_byte) * (
                    1 if queue.awaits_first_answer else 0.2
                )
            queue.awaits_first_answer = queue.awaits_first_answer and not paid
            queue.tokens_free_at += correction * queue.shared_by
        if self._shared is not None and abs(correction) > 1e-6:
            await self._run(self._shared, turn, _CORRECT_TOKENS, correction)

    def _refusal(self, wait: float | None) -> DecisionError:
        if self.closed:
            return DecisionError.disposed()
        events.NOT_SENT.log(limit="rate")
        message = "The call was not sent: the rate limit left no turn for it in the time that it may wait."
        return not_sent(message, ceil(1000 * wait) / 1000 if wait else None)

    async def _release(self) -> None:
        self._queue.close()
        try:
            await super()._release()
        finally:
            if self._shared is not None:
                await self._shared.aclose()


def _check_rate(rate: object, name: str) -> float:
    if rate is None:
        return inf
    if not (number := check_number(rate, name)) > 0:
        raise ValueError(f"{name} must be above 0.")
    return number
