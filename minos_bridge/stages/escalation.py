"""Asks a stronger model the questions that the first one is unsure of."""

import time
from collections.abc import Callable, Mapping
from functools import lru_cache

from .._core.checks import check_probability, check_text, wrong_type
from .._core.frozen import FrozenDict
from ..minos import (
    CallStatus,
    DecisionCall,
    DecisionClient,
    DecisionError,
    DecisionPath,
    DecisionRequest,
    DecisionResponse,
    QuestionRoute,
    QuestionSet,
    RouteReason,
)
from . import events
from .costs import answered_call, total_usage
from .deadlines import evaluate_by, seconds
from .delegating import minos_client
from .retry import outer_retry
from .routing import (
    Escalation,
    RoutingDecisionClient,
    checked,
    failed_call,
    handed_on,
    logged_kind,
    report,
)

_CONFIDENT = RouteReason.CONFIDENT
_KEPT_SUBSETS = 32


class EscalatingDecisionClient(RoutingDecisionClient):
    """Sends `target` the questions whose certainty is below their threshold, and merges its answers in.

    `thresholds` overrides `default_threshold` by question key. The target is skipped when less than
    `expected_latency` seconds are left, and `budget` is the seconds allowed to a request that has no deadline.
    Closing the stage closes the target only with `close_target`.
    """

    target: DecisionClient
    """The client that unsure questions go to."""
    target_name: str
    """What a path calls the target."""

    def __init__(
        self,
        inner: DecisionClient,
        target: DecisionClient,
        *,
        default_threshold: float = 0.6,
        thresholds: Mapping[str, float] | None = None,
        expected_latency: float = 0.0,
        budget: float | None = None,
        primary_name: str = "primary",
        target_name: str | None = None,
        close_target: bool = False,
    ) -> None:
        self.target = minos_client(target, "target")
        others = [(target_name, target)]
        super().__init__(
            inner, others, role="target", primary_name=primary_name, budget=budget, close_others=close_target
        )
        (self.target_name,) = self._names
        self.default_threshold = check_probability(default_threshold, "default_threshold")
        if thresholds is not None and not isinstance(thresholds, Mapping):
            raise wrong_type(thresholds, "thresholds", "a mapping from question key to threshold")
        self.thresholds: Mapping[str, float] = FrozenDict(
            {
                check_text(key, "Each key of thresholds"): check_probability(threshold, f"The threshold of {key!r}")
                for key, threshold in (thresholds or {}).items()
            }
        )
        self.expected_latency = seconds(expected_latency, "expected_latency", allow_zero=True)

    async def evaluate(self, request: DecisionRequest) -> DecisionResponse | DecisionError:
        """The merged response with its path, or the inner client's error. A failing target fails nothing."""
        self.check_open()
        request = self._within_budget(request)
        inner, deadline = self.inner, request.deadline
        result = await (inner.evaluate(request) if deadline is None else evaluate_by(deadline, inner, request))
        first = checked(result, request.questions)
        if isinstance(first, DecisionError):
            return first
        routes, unsure = [], []
        for key, answer in first.answers.items():
            certainty = answer.certainty
            routes.append(QuestionRoute(key, self.primary_name, _CONFIDENT, certainty))
            if certainty < self.thresholds.get(key, self.default_threshold):
                unsure.append(key)
        if first.path is None:
            path = DecisionPath(routes, (answered_call(self.primary_name, first),))
        else:
            path = DecisionPath(map(_carried_over, first.path.routes), first.path.calls)
        if not unsure:
            return first.replace(path=path)
        if self.closed:
            return DecisionError.disposed()
        merged = await self._escalate(request, first, path, tuple(unsure))
        return DecisionError.disposed() if self.closed else merged

    async def _escalate(
        self, request: DecisionRequest, first: DecisionResponse, path: DecisionPath, unsure: tuple[str, ...]
    ) -> DecisionResponse:
        name, deadline = self.target_name, request.deadline
        questions = request.questions.derived(_subsets)(unsure)
        if deadline is not None and ((left := deadline - time.monotonic()) <= 0 or left < self.expected_latency):
            events.ESCALATION_SKIPPED_FOR_TIME.log(question_count=len(unsure), target=name)
            report(Escalation(name, "no_time_left", len(unsure)))
            call = DecisionCall(name, CallStatus.NOT_CALLED_NO_TIME_LEFT)
            return _unchanged(first, path, questions, RouteReason.NO_TIME_LEFT, call)
        request, target = handed_on(request, questions), self.target
        # A target's failure never reaches a retry stage further out, so its own retries are the only ones it gets.
        token = outer_retry.set(None)
        try:
            result = await (target.evaluate(request) if deadline is None else evaluate_by(deadline, target, request))
        finally:
            outer_retry.reset(token)
        second = checked(result, questions)
        if isinstance(second, DecisionError):
            events.ESCALATION_TARGET_FAILED.log(target=name, error_kind=logged_kind(second))
            report(Escalation(name, "target_failed", len(unsure)))
            return _unchanged(first, path, questions, RouteReason.TARGET_FAILED, failed_call(name, second, result))
        events.ESCALATED.log(question_count=len(unsure), target=name)
        report(Escalation(name, "escalated", len(unsure)))
        return _merged(first, path, second, name)


def _subsets(questions: QuestionSet) -> Callable[[tuple[str, ...]], QuestionSet]:
    """Makes subsets by key and keeps the recent ones, so that their encodings are worked out once too."""
    whole = dict(questions.items())
    return lru_cache(_KEPT_SUBSETS)(lambda keys: QuestionSet({key: whole[key] for key in keys}))


def _carried_over(route: QuestionRoute) -> QuestionRoute:
    return route.replace(reason=_CONFIDENT) if route.reason is RouteReason.FELL_BACK else route


def _unchanged(
    first: DecisionResponse, path: DecisionPath, unsure: QuestionSet, reason: RouteReason, call: DecisionCall
) -> DecisionResponse:
    routes = [
        QuestionRoute(route.key, route.answered_by, reason, first.answers[route.key].certainty)
        if route.key in unsure
        else route
        for route in path.routes
    ]
    calls = [*path.calls, call]
    return first.replace(path=DecisionPath(routes, calls), usage=total_usage(calls))


def _merged(first: DecisionResponse, path: DecisionPath, second: DecisionResponse, name: str) -> DecisionResponse:
    before, after = first.answers, second.answers
    routes = [
        QuestionRoute(route.key, name, RouteReason.ESCALATED, before[route.key].certainty, after[route.key].certainty)
        if route.key in after
        else route
        for route in path.routes
    ]
    calls = [*path.calls, answered_call(name, second)]
    # The target's `upstream.` keys describe its own response, and would pass its provenance off as this one's.
    own = {key: item for key, item in second.extensions.items() if not key.startswith("upstream.")}
    return first.replace(
        answers={**before, **after},
        path=DecisionPath(routes, calls),
        usage=total_usage(calls),
        is_cached=first.is_cached and second.is_cached,
        extensions={**own, **first.extensions},
    )
