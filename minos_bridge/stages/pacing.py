"""Learns a provider's limit from its refusals (HTTP 429), and keeps to it.

A provider does not say whether its limit is a token bucket, a window or a cap on calls in flight. So a cap and a rate
are learned side by side, much as TCP learns a congestion window. A refusal lowers one of them to a little below what
was measured, which is called a cut. From there the limit rises, slowly and then ever faster, until the next refusal.
A limit that rises far enough without one is dropped.

- The cap is cut if the refused call was sent with more calls in flight than answered calls usually have.
- Otherwise the rate is cut, to the rate at which calls were accepted since earlier refusals. Several refusals in a row,
  called a run, mean that a window is used up. Sending then also pauses, for `Retry-After` or else for a growing time.

Invariants:

1. Everything here changes under the queue's lock.
2. A cut assumes that every call in flight will be accepted. The refusal of one only corrects that cut.
3. No call is held back before the first refusal, or while the provider is not answering. Such calls were not paced, so
   all their refusals together make one cut.
4. Time in which there was no call to send is left out of a measured rate.
5. Refusals that go on however slowly calls are sent are noise, and make no cut.
"""

import time
from collections import deque
from math import exp, inf
from typing import NamedTuple

from ..minos.calls import CLOCK_TICK
from . import events
from .waiting import Ticket, WaitQueue

_MEMORY_SECONDS = 75.0  # a provider that answered this recently may just be waiting out a window of a minute
_START_SHARE = 0.92  # a cut allows this share of what was measured, and all of it about 20 calls later
_DROP_AT = 500.0  # a limit that has grown this many times without a refusal is gone
_FIRST_GUESS_SPEED = 8  # a first guess may be far too low, so it grows this much faster
_LEAST_FIRST_GUESS = 10.0  # calls a second
_CATCH_UP_SECONDS = 0.01 + CLOCK_TICK  # timers are late, which must not add up
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.03, 5.0
_BACKLOG_SECONDS = 20.0  # after a longer pause than this, the calls that waited are sent within this time
_SPAN_SECONDS, _SPAN_CALLS = 1.0, 8  # a rate is measured over at least this much
_FALLS_THAT_ARE_NOISE = 4  # successive falls of the accepted rate
_NOISE_SECONDS = 300.0  # how long refusals are then ignored


class Attempt(Ticket):
    """One request. `number` is its position among all that were sent.

    `level` counts the calls that were in flight when it was sent, itself included, less those that were then refused.
    """

    number = level = 0
    sent_at = 0.0


class _Limit:
    """A learned limit, which grows with the time and the calls since it was cut."""

    def __init__(self, measured: float, now: float, sent: int, speed: float = 1) -> None:
        self.measured = measured
        self._since, self._sent, self._speed = now, sent, speed

    def factor(self, now: float, sent: int) -> float:
        """The multiple of `measured` that is allowed. It grows a step for each call and second, 25 a second at most."""
        elapsed = max(now - self._since, 0.0)
        steps = min(self._speed * min(25 * elapsed, sent - self._sent + elapsed), 1000)
        return _START_SHARE * exp(0.003 * steps + 0.00005 * steps * steps)


class _Mark(NamedTuple):
    """A moment, with the calls that the provider had accepted and the seconds that sending had been idle by then."""

    time: float
    accepted: int
    idle: float = 0.0


class _Rate:
    """Spaces calls, and measures the rate that the provider accepts from one run of refusals to a later one."""

    limit: _Limit

    def __init__(self, start: _Mark) -> None:
        self.next_send = -inf
        self.cut_after = 0  # the number of the last call that was sent before the latest cut
        self.marks = deque([start], maxlen=32)  # when sending began, and when it went on after each earlier run
        self._resumed = start  # when it goes on after the latest run
        self._run_began = self._longest_run = self._rate_before_run = self._probe_gap = self._idle = 0.0
        self._speed = 1.0
        self._retry_afters: set[float | None] = set()  # the first two different values of `Retry-After`
        self._send_times = deque[float](maxlen=_SPAN_CALLS + 1)

    def send(self, now: float, sent: int, backlog: int) -> None:
        """Note a call that goes now, and set when the next may."""
        if now - self.next_send > _SPAN_SECONDS:
            self._idle += now - self.next_send
        if sent == self.cut_after and self._resumed.time - self._run_began > _BACKLOG_SECONDS:
            # A long window has just reopened, and the calls that waited for it have little time left.
            self.limit.measured = max(self.limit.measured, backlog / _BACKLOG_SECONDS)
        self._send_times.append(now)
        gap, self._probe_gap = max(1 / self.allowed(now, sent), self._probe_gap), 0.0
        self.next_send = max(self.next_send, now - _CATCH_UP_SECONDS) + gap

    def allowed(self, now: float, sent: int) -> float:
        return self.limit.measured * self.limit.factor(now, sent)

    def cut(self, attempt: Attempt, retry_after: float | None, now: float, sent: int, accepted: int) -> bool:
        """Slow down for a refusal. Says whether it begins a run of them."""
        accepted_since = attempt.number - 1 - self.cut_after
        in_a_row = self.cut_after > 0 and not accepted_since
        if not in_a_row:
            self._run_began, self._rate_before_run = now, 0.0
            self._longest_run *= 0.9
            if self.cut_after:
                self.marks.append(self._resumed)
            if accepted_since > _SPAN_CALLS < len(self._send_times):
                sending = _SPAN_CALLS / (self._send_times[-1] - self._send_times[0] + 1e-6)
                self._rate_before_run = min(self.allowed(now, sent), sending)
        pause = self._pause(retry_after, now - self._run_began, in_a_row)
        self._longest_run = max(self._longest_run, now + pause - self._run_began)
        self._resumed, self.cut_after = _Mark(now + pause, accepted, self._idle), sent
        self._speed = 1 / max(1, now - attempt.sent_at)  # growth must not outrun refusals that are slow to come
        self.correct(0)
        self.next_send = now + max(pause, min(1 / self.limit.measured, _LONGEST_PAUSE))
        # While the window seems spent, one call goes ahead, and the rest wait as long as its refusal would take.
        self._probe_gap = min(1.5 * (now - attempt.sent_at), 1.0) if in_a_row else 0.0
        return not in_a_row

    def _pause(self, retry_after: float | None, run_seconds: float, in_a_row: bool) -> float:
        # A `Retry-After` of 1 may be a millisecond rounded up, and a short one that never changes is a constant. Those
        # hold up the other calls only once refusals have gone on for a second.
        is_vague = retry_after == 1 or (retry_after in (2, 3, 4, 5) and self._retry_afters == {retry_after})
        if len(self._retry_afters) < 2:
            self._retry_afters.add(retry_after)
        if retry_after and (not is_vague or run_seconds > 1):
            return retry_after
        return min(0.25 * run_seconds + _SHORTEST_PAUSE, _LONGEST_PAUSE) if in_a_row else 0.0

    def correct(self, accepted: int) -> None:
        """Work out the limit again, after adding `accepted` to the calls accepted before the latest cut."""
        start, end = self.marks[0], self._resumed._replace(accepted=self._resumed.accepted + accepted)
        self._resumed = end
        if len(self.marks) == 1:  # nothing to measure between yet, so guess from the rate before the refusal
            before = (end.accepted - start.accepted) / max(self._run_began - start.time, _SPAN_SECONDS)
            rate, is_guess = max(before, _LEAST_FIRST_GUESS), True
        else:
            # After long growth the average is too low, so use the latest rate, discounted for the run's length.
            latest = 0.95 * self._rate_before_run / (1 + 2 * (end.time - self._run_began))
            rate, start = self.measure()
            rate, is_guess = max(rate, latest), end.accepted - start.accepted < _SPAN_CALLS
        self.limit = _Limit(rate, end.time, self.cut_after, self._speed * (_FIRST_GUESS_SPEED if is_guess else 1))

    def measure(self) -> tuple[float, _Mark]:
        """The calls a second that were accepted over the latest long enough span, and where that span began."""
        # A long run shows a long window, within which calls come in bunches.
        end, least = self._resumed, max(_SPAN_SECONDS, 3 * self._longest_run)
        for start in reversed(self.marks):
            seconds, calls = end.time - start.time - (end.idle - start.idle), end.accepted - start.accepted
            if seconds >= least and calls >= _SPAN_CALLS:
                break
        return max(calls, 1) / max(seconds, _SPAN_SECONDS), start


class _Noise:
    """Tells a limit from refusals at random.

    Under a limit, the accepted rate holds steady however fast calls are sent. Under noise it falls with every cut.
    """

    def __init__(self) -> None:
        self.share = 0.0  # of recent calls, refused
        self._tolerated = 0.0
        self._decided_at = self._fell_at = -inf
        self._falls = 0
        self._highest = self._lowest = 0.0

    def is_tolerated(self, now: float) -> bool:
        if self.share > self._tolerated or now > self._decided_at + _NOISE_SECONDS:
            self._tolerated = 0.0
        return bool(self._tolerated)

    def is_shown_by(self, rate: float, since: float, now: float) -> bool:
        """Note a rate that was measured from `since`, and say whether refusals are to be tolerated from now on."""
        if rate > 1.5 * self._lowest:
            self._falls, self._highest, self._lowest, self._fell_at = 0, rate, rate, now
        elif rate < 0.9 * self._lowest and since >= self._fell_at:  # one that overlaps the last says little more
            self._falls, self._lowest, self._fell_at = self._falls + 1, rate, now
        has_collapsed = self._falls >= _FALLS_THAT_ARE_NOISE or rate < self._highest / 8
        if not has_collapsed or now < self._decided_at + _MEMORY_SECONDS:
            return False
        self._tolerated, self._decided_at, self._lowest = min(1.5 * self.share + 0.15, 0.75), now, 0.0
        return True


class Pacer(WaitQueue):
    """The queue of one provider's calls. Until the first refusal it admits every call at once."""

    def _reset(self) -> None:
        super()._reset()
        self._sent = self._refused = 0
        self._attempts: dict[Attempt, None] = {}  # in flight, in the order sent
        self._answered_at = self._cut_at = -inf
        self._recent = deque([_Mark(-inf, 0)] * 2, maxlen=2)  # a second apart
        self._rate: _Rate | None = None
        self._cap: _Limit | None = None
        self._noise = _Noise()
        self._cut_after = self._in_flight_at_cut = self._answers_since_cut = 0
        self._usual_level = 0.0

    @property
    def is_answering(self) -> bool:
        """Whether the provider has answered lately, so that a refusal means throttling and not an exhausted quota."""
        return time.monotonic() - self._answered_at < _MEMORY_SECONDS

    @property
    def rate(self) -> float:
        """The calls a second that are being sent at most."""
        with self.lock:
            return inf if self._rate is None else self._rate.allowed(time.monotonic(), self._sent)

    def seconds_to_next_send(self) -> float | None:
        """How long the pause or the spacing lasts, if there is one."""
        left = 0.0 if (rate := self._rate) is None else rate.next_send - time.monotonic()
        return left if left > 0 else None

    def may_be_throttling(self, attempt: Attempt) -> bool:
        """Whether the provider is answering, or may yet answer a call that was sent before this one."""
        with self.lock:
            return self.is_answering or next(iter(self._attempts), attempt).number < attempt.number

    def admit(self, ticket: Attempt, now: float) -> float:  # type: ignore[override]
        """Send the call, unless a learned limit says to wait."""
        if self._rate is not None or self._cap is not None:
            if now - self._answered_at >= _MEMORY_SECONDS:
                self._send_unpaced()
            elif delay := self._delay(now):
                return delay
        if now >= self._recent[1].time + _SPAN_SECONDS:
            self._recent.append(_Mark(now, self._sent - self._refused))
        self._sent += 1
        self._attempts[ticket] = None
        ticket.number, ticket.level, ticket.sent_at = self._sent, len(self._attempts), now
        return 0.0

    def _send_unpaced(self) -> None:
        """Let a call through to a provider that is not answering, and keep its refusal from making a new cut."""
        if self._cut_at - self._answered_at < _MEMORY_SECONDS:  # learned before the silence, and so out of date
            self._rate = self._cap = None
        else:
            self._cut_after = self._sent + 1
            self._correct_last_cut(1)

    def _delay(self, now: float) -> float:
        if (cap := self._cap) is not None:
            if (factor := cap.factor(now, self._sent)) > _DROP_AT:
                self._cap = None
            elif self.in_flight >= max(cap.measured, int(cap.measured * factor)):
                return inf
        if (rate := self._rate) is not None:
            if now < rate.next_send:
                return rate.next_send - now
            rate.send(now, self._sent, self.waiting + len(self._sleepers))
            if rate.limit.factor(now, self._sent) > _DROP_AT:
                self._rate = None
        return 0.0

    def release(self, ticket: Attempt, answered: bool = False) -> None:  # type: ignore[override]
        """End an attempt that was not refused."""
        with self.lock:
            self._attempts.pop(ticket, None)
            if answered:
                self._answered_at = time.monotonic()
                self._noise.share *= 0.98
                if ticket.number > self._cut_after:
                    count = self._answers_since_cut = self._answers_since_cut + 1
                    self._usual_level += (ticket.level - self._usual_level) / (count if count < 20 else 20)
            self.in_flight -= 1  # not `super().release()`, which would take the lock again on every call
            if self._heap:
                self.notify()

    def refused(self, attempt: Attempt, retry_after: float | None) -> bool:
        """End an attempt that the provider refused, and learn from it. Says whether the queue now slows calls."""
        with self.lock:
            now = time.monotonic()
            self._refused += 1
            self._noise.share += 0.02 * (1 - self._noise.share)
            for other in reversed(self._attempts):
                if other is attempt:
                    break
                other.level -= 1
            if attempt.number <= self._cut_after:
                self._correct_last_cut(-1)
            elif not self._noise.is_tolerated(now):
                self._cut(attempt, retry_after, now)
            attempt.place = attempt.place or (0, attempt.number)  # it came before all who wait
            self.release(attempt)
            return self._rate is not None or self._cap is not None

    def _cut(self, attempt: Attempt, retry_after: float | None, now: float) -> None:
        cap, is_first = self._cap, self._rate is None and self._cap is None
        was_above_cap = cap is not None and attempt.level > cap.measured and self._answers_since_cut > 0
        self._in_flight_at_cut = len(self._attempts) - 1
        if was_above_cap or (self._answers_since_cut >= 3 and attempt.level > self._usual_level + 0.99):
            is_confirmed = cap is not None and attempt.level - 1 <= 1.1 * cap.measured
            self._cap = _Limit(attempt.level - 1, now, self._sent, 1 if is_confirmed else _FIRST_GUESS_SPEED)
        else:
            self._cap = None
            if is_first and self._in_flight_at_cut:  # nothing yet says which kind of limit it is
                self._cap = _Limit(self._in_flight_at_cut, now, self._sent, _FIRST_GUESS_SPEED)
            self._cut_rate(attempt, retry_after, now)
        self._cut_at, self._cut_after, self._answers_since_cut = now, self._sent, 0
        events.THROTTLED.log(
            calls_per_second=None if self._rate is None else round(self._rate.limit.measured, 3),
            in_flight=None if self._cap is None else self._cap.measured,
        )

    def _cut_rate(self, attempt: Attempt, retry_after: float | None, now: float) -> None:
        if self._rate is None:
            self._rate = _Rate(self._recent[0 if now - self._recent[0].time < 3 * _SPAN_SECONDS else 1])
        if self._rate.cut(attempt, retry_after, now, self._sent, self._sent - self._refused):
            accepted, start = self._rate.measure()
            # The first span may hold a bucket's whole burst, which is no rate to fall from.
            if start is not self._rate.marks[0] and self._noise.is_shown_by(accepted, start.time, now):
                self._rate = self._cap = None

    def _correct_last_cut(self, accepted: int) -> None:
        self._in_flight_at_cut += accepted
        if self._cap is not None:
            self._cap.measured = max(1, min(self._cap.measured, self._in_flight_at_cut))
        if self._rate is not None and self._rate.cut_after >= self._cut_after - max(accepted, 0):
            self._rate.cut_after = self._cut_after
            self._rate.correct(accepted)
