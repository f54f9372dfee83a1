"""Asks other providers, in order, when the first one fails."""

import time
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace

from .._core.checks import wrong_type
from ..minos import (
    CallStatus,
    DecisionCall,
    DecisionClient,
    DecisionError,
    DecisionErrorKind,
    DecisionPath,
    DecisionRequest,
    DecisionResponse,
    QuestionRoute,
    RouteReason,
)
from . import events
from .costs import answered_call, total_usage
from .deadlines import evaluate_by, seconds
from .delegating import minos_client
from .routing import (
    Fallback,
    RoutingDecisionClient,
    checked,
    failed_call,
    handed_on,
    logged_kind,
    report,
)

_FINAL = frozenset(DecisionErrorKind[name] for name in ("VALIDATION", "INVALID_QUESTIONS", "DISPOSED", "REFUSED"))


def is_provider_failure(error: DecisionError) -> bool:
    """The default `should_fall_back`: any failure but a bad request, a refusal or a closed client."""
    return error.kind not in _FINAL


@dataclass(frozen=True, slots=True)
class FallbackStep:
    """A client to fall back to, its name in the path, and the seconds to keep for it before a deadline."""

    client: DecisionClient
    _: KW_ONLY
    name: str | None = None
    expected_latency: float = 0.0

    def __post_init__(self) -> None:
        minos_client(self.client, "A fallback step")
        seconds(self.expected_latency, "expected_latency", allow_zero=True)


class FallbackDecisionClient(RoutingDecisionClient):
    """Asks each step in turn after the inner client fails, until one answers.

    A step is a client or a `FallbackStep`. `budget` is the seconds allowed to a request that has no deadline.
    Closing the stage closes the steps only with `close_steps`.
    """

    steps: tuple[FallbackStep, ...]
    """The steps after the inner client, each with its name."""

    def __init__(
        self,
        inner: DecisionClient,
        *steps: DecisionClient | FallbackStep,
        should_fall_back: Callable[[DecisionError], bool] = is_provider_failure,
        budget: float | None = None,
        primary_name: str = "primary",
        close_steps: bool = False,
    ) -> None:
        if not steps:
            raise ValueError("Fallback needs at least one client to fall back to.")
        if not callable(should_fall_back):
            raise wrong_type(should_fall_back, "should_fall_back", "a function")
        given = [step if isinstance(step, FallbackStep) else FallbackStep(step) for step in steps]
        others = [(step.name, step.client) for step in given]
        super().__init__(
            inner, others, role="fallback", primary_name=primary_name, budget=budget, close_others=close_steps
        )
        self.steps = tuple(replace(step, name=name) for step, name in zip(given, self._names, strict=True))
        self.should_fall_back = should_fall_back
        # For the inner client and then each step: the least time that a later step needs.
        self._reserves = [
            min((step.expected_latency for step in given[after:]), default=0.0) for after in range(len(given) + 1)
        ]

    async def evaluate(self, request: DecisionRequest) -> DecisionResponse | DecisionError:
        """The first answer, or the error of the last client called. The inner client's answer gets no path."""
        self.check_open()
        request = self._within_budget(request)
        cut = None if request.deadline is None else self._cut(0, request.deadline)
        result = await (self.inner.evaluate(request) if cut is None else evaluate_by(cut, self.inner, request))
        outcome = checked(result, request.questions)
        if not isinstance(outcome, DecisionError) or not self._moves_on(outcome):
            return outcome
        return await self._fall_back(request, outcome, failed_call(self.primary_name, outcome, result), cut)

    def _cut(self, position: int, deadline: float) -> float:
        moment = deadline - self._reserves[position]
        return moment if moment > time.monotonic() else deadline

    def _moves_on(self, error: DecisionError) -> bool:
        return error.kind is not DecisionErrorKind.DISPOSED and self.should_fall_back(error)

    async def _fall_back(
        self, request: DecisionRequest, error: DecisionError, failed: DecisionCall, cut: float | None
    ) -> DecisionResponse | DecisionError:
        request, deadline = handed_on(request, request.questions), request.deadline
        calls, tried = [failed], 1
        for position, (step, name) in enumerate(zip(self.steps, self._names, strict=True), 1):
            if self.closed:
                return DecisionError.disposed()
            if deadline is not None:
                now = time.monotonic()
                # A busy loop ends a call after its cut was due, which must not cost a step the time kept for it.
                since = now if cut is None else min(now, cut)
                if now >= deadline or since > deadline - step.expected_latency:
                    events.FALLBACK_STEP_SKIPPED_FOR_TIME.log(step=name)
                    calls.append(DecisionCall(name, CallStatus.NOT_CALLED_NO_TIME_LEFT))
                    continue
                cut = self._cut(position, deadline)
            events.FALLBACK_STEP_FAILED.log(step=failed.client_name, error_kind=logged_kind(error))
            tried += 1
            result = await (step.client.evaluate(request) if cut is None else evaluate_by(cut, step.client, request))
            if self.closed:
                return DecisionError.disposed()
            outcome = checked(result, request.questions)
            if not isinstance(outcome, DecisionError):
                events.FELL_BACK.log(step=name, steps_tried=tried)
                report(Fallback(name, True, position))
                return _with_path(outcome, name, calls)
            error, failed = outcome, failed_call(name, outcome, result)
            calls.append(failed)
            if position < len(self.steps) and not self._moves_on(error):
                break
        events.FALLBACK_EXHAUSTED.log(steps_tried=tried, error_kind=logged_kind(error))
        report(Fallback(failed.client_name, False, len(calls) - 1))
        return error


def _with_path(response: DecisionResponse, name: str, before: list[DecisionCall]) -> DecisionResponse:
    if response.path is None:
        routes = [
            QuestionRoute(key, name, RouteReason.FELL_BACK, answer.certainty)
            for key, answer in response.answers.items()
        ]
        path = DecisionPath(routes, [*before, answered_call(name, response)])
    else:
        path = DecisionPath(response.path.routes, [*before, *response.path.calls])
    return response.replace(path=path, usage=total_usage(path.calls))
