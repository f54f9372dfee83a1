"""Sends a slow call again, and takes whichever answer comes first."""

import asyncio
import time
from collections import deque
from collections.abc import Sequence

from .._core.checks import check_probability
from ..minos import CallStatus, DecisionClient, DecisionError, DecisionRequest, DecisionResponse, RouteReason
from ..minos.calls import Result
from . import events
from .base import check_seconds, minos_client
from .context import may_retry, single_attempt, unless_busy
from .costs import PRIMARY
from .routing import PathBuilder, Race, RoutingDecisionClient, for_another_provider

_RECENT_CALLS, _FEWEST_CALLS, _CALLS_BETWEEN_UPDATES = 256, 10, 10
_SAVED_HEDGES = 20.0
_SHORTEST_DELAY, _POLL_SECONDS = 0.005, 0.05


class HedgingDecisionClient(RoutingDecisionClient):
    """Sends a call again, to `target` or else to the inner client, when it is slower than nearly all recent ones.

    That is after 1.5 times the 90th percentile, or `delay` seconds if given. At most `max_extra` of the calls
    are sent twice. The first answer wins, and the other call is cancelled but may have been paid for. Closing the
    stage closes the target only with `close_target`.
    """

    def __init__(
        self,
        inner: DecisionClient,
        target: DecisionClient | None = None,
        *,
        max_extra: float = 0.1,
        delay: float | None = None,
        primary_name: str = PRIMARY,
        target_name: str | None = None,
        close_target: bool = False,
    ) -> None:
        others = [] if target is None else [(target_name, minos_client(target, "target"))]
        super().__init__(inner, others, role="hedge", primary_name=primary_name, budget=None, close_others=close_target)
        self.target_name, self.target = next(iter(self.clients().items()), (self.primary_name, inner))
        self.max_extra = check_probability(max_extra, "max_extra")
        self.delay = None if delay is None else check_seconds(delay, "delay")
        self._learns_delay = delay is None
        self._durations = deque[float](maxlen=_RECENT_CALLS)
        self._answers = 0
        self._hedges_left = 0.0  # shared by threads without a lock: a lost update costs one hedge

    def cache_identity(self) -> Sequence[object]:
        """Nothing, unless another client may answer."""
        return ("hedging", self.primary_name, self.target_name) if self.clients() else ()

    async def evaluate(self, request: DecisionRequest) -> Result:
        """The first answer, or the inner client's error. Only a call that was sent twice gets a path."""
        self.check_open()
        started, sent = time.monotonic(), list[bool]()
        self._hedges_left = min(self._hedges_left + self.max_extra, _SAVED_HEDGES)
        race = Race(lambda: self._hedge(request, started, sent))
        try:
            first = await race.run(self.call(self.inner, request), self.delay or _POLL_SECONDS)
            second = None
            if sent and race.second is not None and (race.second.done() or not isinstance(first, DecisionResponse)):
                second = await race.second
        finally:
            race.cancel()
        answer = first if isinstance(first, DecisionResponse) else second
        if not isinstance(answer, DecisionResponse):
            assert first is not None  # only an answer cancels the first call
            return first
        if self._learns_delay and not answer.is_cached:
            self._learn(time.monotonic() - started)
        if not sent:
            return answer
        path = PathBuilder()
        for name, result, reason in (
            (self.primary_name, first, RouteReason.CONFIDENT),
            (self.target_name, second, RouteReason.HEDGED),
        ):
            if result is answer and not path.routes:
                path.add_response(name, answer, reason)
            elif isinstance(result, DecisionError):
                path.add_error(name, result)
            else:
                path.add_call(name, CallStatus.OVERTAKEN)
        return path.attach(answer)

    async def _hedge(self, request: DecisionRequest, started: float, sent: list[bool]) -> Result | None:
        # Poll, because the delay may not be learned yet, and the allowance of hedges grows with other calls.
        while (
            self.delay is None
            or time.monotonic() + _SHORTEST_DELAY < started + self.delay
            or self._hedges_left < 1 - 1e-9
            or self.closed
        ):
            await asyncio.sleep(_POLL_SECONDS)
        self._hedges_left -= 1
        if not await may_retry(None):  # a limit further out counts this request too
            return None
        sent.append(True)
        events.HEDGED.log(step=self.target_name)
        # A hedge is worth having only at once: it is not retried, and does not queue for a throttled provider.
        with single_attempt(), unless_busy(lambda: True):
            if self.target is not self.inner:
                request = for_another_provider(request, request.questions)
            return await self.call(self.target, request)

    def _learn(self, seconds: float) -> None:
        self._durations.append(seconds)
        self._answers += 1
        if self._answers >= _FEWEST_CALLS and not self._answers % _CALLS_BETWEEN_UPDATES:
            recent = sorted(self._durations.copy())
            self.delay = max(1.5 * recent[int(0.9 * (len(recent) - 1))], _SHORTEST_DELAY)
