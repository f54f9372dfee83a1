"""Learns a provider's limit from its refusals (HTTP 429), and keeps to it.

A provider does not say whether its limit is a token bucket, a window or a cap on calls in flight. So two limits are
learned side by side, and each refusal is put down to one of them:

- To the cap, if the call went out with more calls in flight than answered calls usually have.
- Else to the rate, which is set from how many calls the provider accepted between this refusal and earlier ones.
  Refusals in a row mean a spent window, so sending also pauses, for `Retry-After` or else for a growing time.

After a cut, a limit starts a little below what was measured, and rises slowly and then ever faster until it meets
the next refusal or is dropped. Refusals that slowing down does not stop are noise, and are tolerated.

Everything here changes under the queue's lock. Calls that were sent before a cut and are refused after it only
correct that cut.
"""

import time
from collections import deque
from math import exp, inf
from typing import NamedTuple

from ..minos.calls import CLOCK_TICK
from . import events
from .waiting import Ticket, WaitQueue

_MEMORY_SECONDS = 75.0  # a provider that answered this recently may just be waiting out a window of a minute
_START_SHARE = 0.92  # of what was measured; about 20 calls later a limit is back at it
_DROP_AT = 500.0  # a limit that has grown this many times without a refusal is gone
_FIRST_GUESS_SPEED = 8  # a first guess may be far too low, so it grows this much faster
_LEAST_FIRST_GUESS = 10.0
_CATCH_UP_SECONDS = 0.01 + CLOCK_TICK  # timers are late, which must not add up
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.03, 5.0
_BACKLOG_SECONDS = 20.0
_SPAN_SECONDS, _SPAN_CALLS = 1.0, 8  # the least over which a rate is measured
_FALLS_THAT_ARE_NOISE = 4
_NOISE_SECONDS = 300.0


class Attempt(Ticket):
    """One call's turn. `level` counts the calls in flight when it was sent that were not refused, itself included."""

    number = level = 0
    sent_at = 0.0


class _Mark(NamedTuple):
    """A moment, and how many calls the provider had accepted by then."""

    time: float
    accepted: int


class _Limit:
    """A learned limit, which grows with the time and the calls since it was cut."""

    def __init__(self, measured: float, now: float, sent: int, speed: int = 1) -> None:
        self.measured = measured
        self._since, self._sent, self._speed = now, sent, speed

    def factor(self, now: float, sent: int) -> float:
        elapsed = max(now - self._since, 0.0)
        steps = min(self._speed * min(25 * elapsed, sent - self._sent + elapsed), 1000)
        return _START_SHARE * exp(0.003 * steps + 0.00005 * steps * steps)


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
        self._flying: dict[Attempt, None] = {}
        self._answered_at = -inf
        self._recent = deque([_Mark(-inf, 0)] * 2, maxlen=2)  # a second apart
        self._rate: _Limit | None = None
        self._cap: _Limit | None = None
        self._noise = _Noise()
        self._next_send = -inf
        self._probe_gap = 0.0
        self._send_times = deque[float](maxlen=_SPAN_CALLS + 1)
        self._last_cut = self._rate_cut = self._flying_at_cut = self._answers_since_cut = 0
        self._usual_level = 0.0
        self._resumptions = deque[_Mark](maxlen=32)  # the end of each earlier run of refusals
        self._resumption = _Mark(-inf, 0)
        self._refusing_since = self._rate_when_refused = self._long_pause = 0.0

    @property
    def is_answering(self) -> bool:
        """Whether the provider has answered lately, so that a refusal is its limit and not its last word."""
        return time.monotonic() - self._answered_at < _MEMORY_SECONDS

    @property
    def rate(self) -> float:
        """The calls a second that are being sent at most."""
        return inf if (rate := self._rate) is None else rate.measured * rate.factor(time.monotonic(), self._sent)

    def seconds_to_next_send(self) -> float | None:
        """How long the pause or the spacing lasts, if there is one."""
        return left if (left := self._next_send - time.monotonic()) > 0 else None

    def has_earlier_in_flight(self, attempt: Attempt) -> bool:
        """Whether a call that was sent before this one has yet to be answered or refused."""
        with self.lock:
            return any(other.number < attempt.number for other in self._flying)

    def admit(self, ticket: Attempt, now: float) -> float:  # type: ignore[override]
        """Send the call, unless a learned limit says to wait."""
        if (self._rate is not None or self._cap is not None) and (delay := self._delay(now)):
            return delay
        if now >= self._recent[1].time + _SPAN_SECONDS:
            self._recent.append(_Mark(now, self._sent - self._refused))
        self._sent += 1
        self._flying[ticket] = None
        ticket.number, ticket.level, ticket.sent_at = self._sent, len(self._flying), now
        return 0.0

    def _delay(self, now: float) -> float:
        if now - self._answered_at >= _MEMORY_SECONDS:
            return 0.0  # a provider that answers nothing is not waited for
        if (cap := self._cap) is not None:
            if (factor := cap.factor(now, self._sent)) > _DROP_AT:
                self._cap = None
            elif self.in_flight >= max(cap.measured, int(cap.measured * factor)):
                return inf
        if (rate := self._rate) is not None:
            if now < self._next_send:
                return self._next_send - now
            if (factor := rate.factor(now, self._sent)) > _DROP_AT:
                self._rate = None
            if self._sent == self._rate_cut and self._resumption.time - self._refusing_since > _BACKLOG_SECONDS:
                # A long window opens whole, and the calls that waited for it have little time left.
                rate.measured = max(rate.measured, (self.waiting + len(self._sleepers)) / _BACKLOG_SECONDS)
            self._send_times.append(now)
            gap, self._probe_gap = max(1 / (rate.measured * factor), self._probe_gap), 0.0
            self._next_send = max(self._next_send, now - _CATCH_UP_SECONDS) + gap
        return 0.0

    def release(self, ticket: Attempt, *, answered: bool = False) -> None:  # type: ignore[override]
        """End an attempt that was not refused."""
        with self.lock:
            self._flying.pop(ticket, None)
            if answered:
                self._answered_at = time.monotonic()
                self._noise.share *= 0.98
                if ticket.number > self._last_cut:
                    self._answers_since_cut += 1
                    self._usual_level += (ticket.level - self._usual_level) / min(self._answers_since_cut, 20)
            super().release()

    def refused(self, attempt: Attempt, retry_after: float | None) -> bool:
        """End an attempt that the provider refused, and learn from it. Says whether the queue now slows calls."""
        with self.lock:
            now = time.monotonic()
            self._refused += 1
            self._noise.share += 0.02 * (1 - self._noise.share)
            for other in reversed(self._flying):
                if other is attempt:
                    break
                other.level -= 1
            if attempt.number <= self._last_cut:
                self._correct_last_cut()
            elif not self._noise.is_tolerated(now):
                self._cut(attempt, retry_after, now)
            self.release(attempt)
            return self._rate is not None or self._cap is not None

    def _cut(self, attempt: Attempt, retry_after: float | None, now: float) -> None:
        cap, is_first = self._cap, self._rate is None and self._cap is None
        was_probing = cap is not None and attempt.level > cap.measured and self._answers_since_cut > 0
        self._flying_at_cut = len(self._flying) - 1
        if was_probing or (self._answers_since_cut >= 3 and attempt.level > self._usual_level + 0.99):
            is_confirmed = cap is not None and attempt.level - 1 <= 1.1 * cap.measured
            self._cap = _Limit(attempt.level - 1, now, self._sent, 1 if is_confirmed else _FIRST_GUESS_SPEED)
        else:
            self._cap = (
                _Limit(self._flying_at_cut, now, self._sent, _FIRST_GUESS_SPEED)
                if is_first and self._flying_at_cut
                else None
            )
            self._cut_rate(attempt, retry_after, now)
        self._last_cut, self._answers_since_cut = self._sent, 0
        events.THROTTLED.log(
            calls_per_second=None if self._rate is None else round(self._rate.measured, 3),
            in_flight=None if self._cap is None else self._cap.measured,
        )

    def _correct_last_cut(self) -> None:
        """The last cut took every call then in flight for accepted, and one more of them has been refused."""
        self._flying_at_cut -= 1
        if self._cap is not None:
            self._cap.measured = max(1, min(self._cap.measured, self._flying_at_cut))
        if self._rate is not None and self._rate_cut == self._last_cut:
            self._resumption = self._resumption._replace(accepted=self._resumption.accepted - 1)
            self._rate = self._new_rate()

    def _cut_rate(self, attempt: Attempt, retry_after: float | None, now: float) -> None:
        is_first, accepted_since = self._rate is None, attempt.number - 1 - self._rate_cut
        in_a_row = not is_first and not accepted_since
        if not in_a_row:
            self._refusing_since, self._rate_when_refused = now, 0.0
        if is_first:
            self._resumptions.clear()
            self._resumptions.append(self._recent[0 if now - self._recent[0].time < 3 * _SPAN_SECONDS else 1])
        elif not in_a_row:
            self._resumptions.append(self._resumption)
            if accepted_since > _SPAN_CALLS and self._send_times:  # none is spaced until the provider answers
                sending = _SPAN_CALLS / (self._send_times[-1] - self._send_times[0] + 1e-6)
                self._rate_when_refused = min(self.rate, sending)
        refusing = now - self._refusing_since
        # Retry-After counts in whole seconds, so "1" may mean a millisecond. It holds up others only if refusals go on.
        if retry_after and (retry_after != 1 or refusing > 1):
            pause = retry_after
        else:
            pause = min(0.25 * refusing + _SHORTEST_PAUSE, _LONGEST_PAUSE) if in_a_row else 0.0
        self._long_pause = max(refusing + pause, 0.0 if is_first else self._long_pause * (1.0 if in_a_row else 0.9))
        self._resumption, self._rate_cut = _Mark(now + pause, self._sent - self._refused), self._sent
        self._rate = self._new_rate()
        self._next_send = now + max(pause, min(1 / self._rate.measured, _LONGEST_PAUSE))
        # While the window seems spent, one call goes ahead, and the rest wait as long as its refusal would take.
        self._probe_gap = min(1.5 * (now - attempt.sent_at), 1.0) if in_a_row else 0.0
        accepted, since = self._accepted_rate()
        # The first span may hold a bucket's whole burst, which is no rate to fall from.
        if not in_a_row and since > self._resumptions[0].time and self._noise.is_shown_by(accepted, since, now):
            self._rate = self._cap = None

    def _accepted_rate(self) -> tuple[float, float]:
        """The calls a second that were accepted over the latest long enough span, and when that span began."""
        # A long pause shows a long window, within which calls come in bunches.
        end, least = self._resumption, max(_SPAN_SECONDS, 3 * self._long_pause)
        for start in reversed(self._resumptions):
            seconds, calls = end.time - start.time, end.accepted - start.accepted
            if seconds >= least and calls >= _SPAN_CALLS:
                break
        return max(calls, 1) / max(seconds, _SPAN_SECONDS), start.time

    def _new_rate(self) -> _Limit:
        end = self._resumption
        if len(self._resumptions) == 1:  # nothing to measure between yet, so guess from the rate before the refusal
            start = self._resumptions[0]
            guess = (end.accepted - start.accepted) / max(self._refusing_since - start.time, _SPAN_SECONDS)
            return _Limit(max(guess, _LEAST_FIRST_GUESS), end.time, self._rate_cut, _FIRST_GUESS_SPEED)
        # After a long run the average is too low: it includes the time spent speeding up. A pause says otherwise.
        lately = 0.95 * self._rate_when_refused / (1 + 2 * (end.time - self._refusing_since))
        return _Limit(max(self._accepted_rate()[0], lately), end.time, self._rate_cut)
