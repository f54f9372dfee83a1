"""Keeps calls within a stated rate, token rate and number in flight.

A call first takes its turn in this process's `_Queue`, which keeps the order and by itself holds the whole limit.
With Redis it then books a slot and a moment to be sent in the `_SharedRate` of all processes. While Redis is
down there is no booking, and the queue holds this process's share of the limit instead.
"""

import asyncio
import itertools
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from math import ceil, inf

from .._core.checks import check_flag, check_integer, check_number
from ..minos import DecisionClient, DecisionError, DecisionRequest, DecisionResponse
from ..minos.calls import Result
from ..minos.json_form import questions_to_bytes
from . import events
from .base import DelegatingDecisionClient, check_seconds
from .context import before_each_retry, has_alternative
from .costs import paid_calls, total_usage
from .redis import RedisServer
from .shared_limit import SharedLimit
from .waiting import MAX_QUEUE_WAIT, Ticket, WaitQueue, end_of_wait, not_sent

_MARGIN = 1.05  # calls do not all take as long to arrive, and a provider counts arrivals
_CATCH_UP_SECONDS = 0.01  # timers are late, which must not add up
_LATE_SECONDS = 0.03  # a call that wakes later than this has missed the moment that it booked
_FIRST_ANSWER_SECONDS = 10.0  # how long the second call waits for the first one's count of tokens
_POLL_SECONDS = 0.01
_SHORT_WAIT_SECONDS = 1.0  # worth waiting even if another client could answer
_BYTES_PER_TOKEN = 4  # a guess, until the provider has counted a call's tokens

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
# Replies with the call's position among all processes' calls, by arrival. The first `concurrency` are in flight.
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
    """One request's turn. `size` is its bytes, if tokens are limited. A retry uses the slot that its call holds."""

    token_seconds = 0.0  # the gap that was booked for its tokens

    def __init__(self, size: int, deadline: float | None, *, is_retry: bool = False) -> None:
        self.size, self.deadline, self.is_retry = size, deadline, is_retry
        self.place = (0, 0) if is_retry else None


class _Queue(WaitQueue):
    """Spaces this process's requests by `gap` seconds and by their tokens. Calls may run `burst_seconds` early."""

    def __init__(self, slots: float, gap: float, tokens_per_minute: float, burst_seconds: float) -> None:
        super().__init__(slots)
        self.gap, self.tokens_per_minute, self.burst_seconds = gap, tokens_per_minute, burst_seconds
        self.shared_by = 1  # while Redis is down, the number of processes that divide the limit
        self._tokens_per_byte = 1 / _BYTES_PER_TOKEN
        self._awaits_first_answer = tokens_per_minute < inf  # until then a call's tokens are a guess
        self._calls_free_at = self._tokens_free_at = -inf

    def admit(self, ticket: _Turn, now: float) -> float:  # type: ignore[override]
        free_at = self._free_at()
        if self.in_flight and not ticket.is_retry:
            if (self.in_flight + 1) * self.shared_by > self.slots:
                return inf
            if self._awaits_first_answer:
                free_at += _FIRST_ANSWER_SECONDS
        if now < free_at:
            return free_at - now
        start = free_at if now - free_at < _CATCH_UP_SECONDS else now - (_CATCH_UP_SECONDS if self._heap else 0)
        self._calls_free_at = max(start, self._calls_free_at) + self.gap * self.shared_by
        ticket.token_seconds = self._token_seconds(ticket.size * self._tokens_per_byte)
        self._tokens_free_at = start + ticket.token_seconds * self.shared_by
        return 0.0

    def _free_at(self) -> float:
        return max(self._calls_free_at - self.burst_seconds, self._tokens_free_at)

    def _token_seconds(self, tokens: float) -> float:
        """The gap after a call. A window can hold one call more than it holds gaps, so this leaves room for one."""
        limit = self.tokens_per_minute
        return _MARGIN * 60 * (tokens / (limit - tokens) if 2 * tokens <= limit else max(1, tokens / limit))

    def count_tokens(self, turn: _Turn, response: DecisionResponse) -> float:
        """Replace the guess at a call's tokens with the provider's count. Returns the seconds that this adds."""
        usage = total_usage(paid := paid_calls(response))
        tokens = max(0, (usage.input_tokens or 0) + (usage.output_tokens or 0))
        correction = self._token_seconds(tokens) - turn.token_seconds if tokens or not paid else 0.0
        with self.lock:
            if tokens:
                weight = 1 if self._awaits_first_answer else 0.2
                self._tokens_per_byte += weight * (tokens / turn.size - self._tokens_per_byte)
            self._awaits_first_answer = self._awaits_first_answer and not paid
            self._tokens_free_at += correction * self.shared_by
        return correction

    def expected_wait(self) -> float:
        """The least time that a new call would wait."""
        return max(self._free_at() - time.monotonic(), 0.0) + self.turns_ahead() * self.gap * self.shared_by

    def restart_spacing(self) -> None:
        with self.lock:
            self._calls_free_at = max(self._calls_free_at, time.monotonic() + self.gap)

    def refusal(self, wait: float | None = None) -> DecisionError:
        if self.closed:
            return DecisionError.disposed()
        events.NOT_SENT.log(limit="rate")
        message = "The call was not sent: the rate limit left no turn for it in the time that it may wait."
        return not_sent(message, ceil(1000 * wait) / 1000 if wait else None)


class _SharedRate:
    """The schedule and the calls in flight that all processes share. Each wait returns None, or else a refusal."""

    def __init__(
        self,
        stage: DelegatingDecisionClient,
        queue: _Queue,
        server: str | RedisServer,
        name: str | None,
        kind: list[str],
    ) -> None:
        self._queue = queue
        self._numbers, self._in_line = itertools.count(), set[str]()
        self.limit = SharedLimit(stage, server, name, kind, self._sweep)
        self.limit.join()

    async def run(self, script: str, *arguments: str | float, deadline: float | None = None) -> list[float] | None:
        reply = await self.limit.run(script, *arguments, deadline=deadline)
        self._queue.shared_by = self.limit.processes if reply is None else 1
        return reply

    @asynccontextmanager
    async def slot(self, turn: _Turn, until: float) -> AsyncIterator[DecisionError | None]:
        """Wait to be one of the calls in flight, and be one until the block ends."""
        self.limit.join()  # a forked child gets its own `member`
        self._in_line.add(call := f"{self.limit.member}:{next(self._numbers)}")
        try:
            yield await self._wait_in_line(call, turn, until)
        finally:
            self._in_line.discard(call)
            await self.run(_LEAVE, call, deadline=turn.deadline)

    async def _wait_in_line(self, call: str, turn: _Turn, until: float) -> DecisionError | None:
        queue = self._queue
        while (reply := await self.run(_LINE_UP, call, deadline=turn.deadline)) and reply[0] >= queue.slots:
            if time.monotonic() >= until or queue.closed:
                return queue.refusal()
            await queue.sleep(min(time.monotonic() + _POLL_SECONDS, until))
        return None

    async def wait_for_moment(self, turn: _Turn, until: float) -> DecisionError | None:
        """Book the next free moment in the schedule, and wait for it."""
        queue = self._queue
        while queue.gap or turn.token_seconds:
            longest = max(until - time.monotonic(), 0.0)
            arguments = queue.gap, turn.token_seconds, longest, queue.burst_seconds
            reply = await self.run(_BOOK, *arguments, deadline=turn.deadline)
            if reply is None or not (wait := reply[0]):
                break
            if wait > longest:
                return queue.refusal(wait)
            await queue.sleep(moment := time.monotonic() + wait)
            # A call that has missed its moment would crowd a later window, so it books another.
            if queue.burst_seconds or not moment + _LATE_SECONDS <= time.monotonic() < until:
                break
        return DecisionError.disposed() if queue.closed else None

    async def _sweep(self) -> None:
        if self._queue.slots < inf:
            await self.run(_SWEEP, self.limit.member, next(self._numbers), *self._in_line.copy())


class RateLimitingDecisionClient(DelegatingDecisionClient):
    """Spaces calls evenly, retries included, so that no window of the provider's sees more than the limit.

    Give any of `per_second`, `per_minute`, `tokens_per_minute` and `concurrency`. A call waits its turn until its
    deadline or for `max_wait` seconds, and is then `RateLimited`, unsent. With `redis_url`, the limit is shared by
    every process whose stage has the same limits and the same `name`, which defaults to the provider's address.

    The spacing leaves 5% of each window free, because a provider counts calls as they arrive. For a limit that is
    only counted here, `allow_bursts` uses that 5% to let a few calls go at once.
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
        limits = per_second, per_minute, tokens_per_minute, slots = (
            _check_rate(per_second, "per_second"),
            _check_rate(per_minute, "per_minute"),
            _check_rate(tokens_per_minute, "tokens_per_minute"),
            inf if concurrency is None else _check_rate(check_integer(concurrency, "concurrency"), "concurrency"),
        )
        if min(limits) == inf:
            raise ValueError("A rate limit needs per_second, per_minute, tokens_per_minute or concurrency.")
        self._max_wait = check_seconds(max_wait, "max_wait", allow_zero=True)
        gap, burst_seconds = _MARGIN * max(1 / per_second, 60 / per_minute), 0.0
        if check_flag(allow_bursts, "allow_bursts") and gap:
            burst_seconds = min(per_second * gap - 1, per_minute * gap - 60)
        self._queue = _Queue(slots, gap, tokens_per_minute, burst_seconds)
        self._is_first_call = True
        kind = ["rate", *map(str, limits)]
        self._shared = None if redis_url is None else _SharedRate(self, self._queue, redis_url, name, kind)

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
        queue, turn = self._queue, _Turn(0, request.deadline)
        if queue.tokens_per_minute < inf:
            turn.size = len(request.encoded_state.data) + len(request.questions.derived(questions_to_bytes))
        until = end_of_wait(request.deadline, self._max_wait)
        if not queue.try_acquire(turn) and (refusal := await self._wait(turn, until)) is not None:
            return refusal
        try:
            if self._shared is None or queue.slots == inf:
                return await self._send(request, turn, until)
            async with self._shared.slot(turn, until) as refusal:
                return refusal or await self._send(request, turn, until)
        finally:
            queue.release()

    async def _wait(self, turn: _Turn, until: float) -> DecisionError | None:
        queue, began = self._queue, time.monotonic()
        if (wait := queue.expected_wait()) > _SHORT_WAIT_SECONDS and has_alternative():
            return not_sent("The rate limit has a queue, and another client can answer.", wait, busy=True)
        if began + wait <= until and await queue.acquire(until, turn):
            events.QUEUED.log(duration_ms=events.milliseconds_since(began))
            return None
        return queue.refusal(queue.expected_wait())

    async def _send(self, request: DecisionRequest, turn: _Turn, until: float) -> Result:
        shared = self._shared
        if shared is not None and (refusal := await shared.wait_for_moment(turn, until)) is not None:
            return refusal
        if self._is_first_call:  # it imports the transport, so it leaves late and the next would follow too closely
            self._is_first_call = False
            asyncio.get_running_loop().call_soon(self._queue.restart_spacing)
        with before_each_retry(lambda _: self._wait_to_retry(turn)):
            result = await self.call(self.inner, request)
        if turn.size and isinstance(result, DecisionResponse):
            correction = self._queue.count_tokens(turn, result)
            if shared is not None and abs(correction) > 1e-6:
                await shared.run(_CORRECT_TOKENS, correction, deadline=turn.deadline)
        return result

    async def _wait_to_retry(self, first: _Turn) -> DecisionError | None:
        """A retry or a hedge is one more request. It uses its call's slot, and goes before waiting calls."""
        queue, turn = self._queue, _Turn(first.size, first.deadline, is_retry=True)
        until = end_of_wait(turn.deadline, max(self._max_wait, 2 * queue.gap))
        if not await queue.acquire(until, turn):
            return queue.refusal()
        queue.release()
        return None if self._shared is None else await self._shared.wait_for_moment(turn, until)

    async def _release(self) -> None:
        self._queue.close()
        try:
            await super()._release()
        finally:
            if self._shared is not None:
                await self._shared.limit.aclose()


def _check_rate(rate: object, name: str) -> float:
    if rate is None:
        return inf
    if not (number := check_number(rate, name)) > 0:
        raise ValueError(f"{name} must be above 0.")
    return number
