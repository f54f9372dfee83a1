"""What fallback remembers of one client: whether it keeps failing, and how long it usually takes.

Calls on many threads share it without a lock. The worst that a lost update costs is one probe too many.
"""

from math import inf

from ..minos import DecisionError, DecisionErrorKind, DecisionRequest
from ..minos.calls import DeadlineExceeded
from . import events
from .waiting import Busy, NotSent

_FAILURES_TO_SKIP = 5
_FIRST_PROBE_SECONDS, _LONGEST_PROBE_SECONDS = 1.0, 5.0
_SLOW_BEFORE_ANY_ANSWER, _NEVER_SLOW_SECONDS, _TIMES_USUAL = 5.0, 1.0, 4

# A wrong key, a spent quota or a wrong address fails every call, though no retry would help.
_LASTING = frozenset(DecisionErrorKind[name] for name in ("UNAUTHORIZED", "HTTP", "INVALID_RESPONSE"))


class Health:
    """A circuit breaker. After five failures in a row the client is skipped, except for a probe every 1 to 5 s."""

    usual: float | None = None
    """The seconds that an answer takes, once there has been one. It rises quickly and falls slowly."""
    error: DecisionError | None = None
    """The latest failure, while the client is being skipped."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._failures = 0
        self._last_good_start = -inf
        self._next_probe = self._probe_interval = 0.0

    @property
    def too_slow(self) -> float:
        """The seconds after which a call is far slower than usual."""
        if self.usual is None:
            return _SLOW_BEFORE_ANY_ANSWER
        return max(_NEVER_SLOW_SECONDS, _TIMES_USUAL * self.usual)

    def take_probe(self, now: float) -> bool:
        """Whether this call is the one that finds out if a skipped client is back."""
        if now < self._next_probe:
            return False
        self._probe_interval = min(2 * self._probe_interval, _LONGEST_PROBE_SECONDS)
        self._next_probe = now + self._probe_interval
        return True

    def answered(self, started: float, now: float) -> None:
        """Note an answer that came from the provider."""
        took, usual = now - started, self.usual
        self.usual = took if usual is None else usual + (took - usual) * (0.5 if took > usual else 0.05)
        self._failures = 0
        if started > self._last_good_start:
            self._last_good_start = started
        if self.error is not None:
            self.error = None
            events.CLIENT_RECOVERED.log(step=self.name)

    def failed(self, error: DecisionError, request: DecisionRequest, started: float, now: float) -> None:
        """Note a failure, unless it says more about the request than about the client."""
        if started < self._last_good_start or not self._is_clients_fault(error, request, now - started):
            return
        self._failures += 1
        if self._failures >= _FAILURES_TO_SKIP:
            if self.error is None:
                self._probe_interval = _FIRST_PROBE_SECONDS
                self._next_probe = now + _FIRST_PROBE_SECONDS
                events.CLIENT_DOWN.log(step=self.name, error_kind=error.kind.label)
            self.error = error

    def _is_clients_fault(self, error: DecisionError, request: DecisionRequest, took: float) -> bool:
        if isinstance(error.exception, Busy):
            return not error.exception.is_answering
        if isinstance(error.exception, NotSent):
            return False
        if error.kind is DecisionErrorKind.NETWORK and error.retry_after == 0:  # an idle connection had been closed
            return False
        if isinstance(error.exception, DeadlineExceeded):  # one caller's short deadline must not affect the others
            return self.usual is None or took > 2 * self.usual
        return error.is_transient or (error.kind in _LASTING and request.model is None and error.status_code != 413)
