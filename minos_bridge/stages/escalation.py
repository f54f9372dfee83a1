"""Asks a stronger model the questions that the first one is unsure of."""

import logging
import os
import time
from collections.abc import Callable, Mapping, Sequence
from difflib import get_close_matches
from functools import lru_cache, partial

from .._core.checks import check_probability, check_text, wrong_type
from .._core.frozen import FrozenDict
from ..minos import (
    CallStatus,
    DecisionClient,
    DecisionError,
    DecisionRequest,
    DecisionResponse,
    QuestionRoute,
    QuestionSet,
    RouteReason,
)
from ..minos.calls import Result
from . import events
from .base import check_seconds, minos_client
from .costs import PRIMARY
from .routing import PathBuilder, RoutingDecisionClient, for_another_provider, logged_kind
from .thresholds import NoThreshold, Thresholds

LOGGER = logging.getLogger("Minos.Escalation")

_KEPT_SUBSETS = 32
_KEPT_WARNINGS = 1024


class EscalatingDecisionClient(RoutingDecisionClient):
    """Sends `target` the questions whose certainty is below their threshold, and merges its answers in.

    `thresholds` overrides `default_threshold` by question key. It may also be the `thresholds.json` of an evaluation,
    and a question that this gives no threshold for is then always escalated. The target is skipped when less than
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
        thresholds: Mapping[str, float] | Thresholds | str | os.PathLike[str] | None = None,
        expected_latency: float = 0.0,
        budget: float | None = None,
        primary_name: str = PRIMARY,
        target_name: str | None = None,
        close_target: bool = False,
    ) -> None:
        self.target = minos_client(target, "target")
        others = [(target_name, target)]
        super().__init__(
            inner, others, role="target", primary_name=primary_name, budget=budget, close_others=close_target
        )
        (self.target_name,) = self.clients()
        self.default_threshold = check_probability(default_threshold, "default_threshold")
        if isinstance(thresholds, str | os.PathLike):
            thresholds = Thresholds.read(thresholds)
        self.fitted = None
        if isinstance(thresholds, Thresholds):
            self.fitted, thresholds = thresholds, None
        elif thresholds is not None and not isinstance(thresholds, Mapping):
            raise wrong_type(thresholds, "thresholds", "a mapping from question key to threshold, or a file's path")
        self.thresholds: Mapping[str, float] = FrozenDict(
            {
                check_text(key, "Each key of thresholds"): check_probability(threshold, f"The threshold of {key!r}")
                for key, threshold in (thresholds or {}).items()
            }
        )
        self.expected_latency = check_seconds(expected_latency, "expected_latency", allow_zero=True)
        self._unasked_keys = set(self.thresholds)
        self._near_misses = partial(_near_misses, tuple(self.thresholds))
        self._warned: set[NoThreshold] = set()

    def cache_identity(self) -> Sequence[object]:
        """The thresholds and the names of the clients."""
        rule = sorted(self.thresholds.items()) if self.fitted is None else self.fitted.to_json()
        return "escalation", self.default_threshold, rule, self.primary_name, self.target_name

    async def evaluate(self, request: DecisionRequest) -> Result:
        """The merged response with its path, or the inner client's error. A failing target fails nothing."""
        self.check_open()
        if self._unasked_keys:
            self._check_keys(request.questions)
        request = self.within_budget(request)
        first = await self.call(self.inner, request)
        if isinstance(first, DecisionError):
            return first
        path = PathBuilder()
        path.add_response(self.primary_name, first, RouteReason.CONFIDENT)
        if first.path is not None:
            for route in first.path.routes:
                if route.reason in (RouteReason.FELL_BACK, RouteReason.HEDGED):
                    path.routes[route.key] = path.routes[route.key].replace(reason=RouteReason.CONFIDENT)
        if not (unsure := self._unsure_keys(first, path)):
            return path.attach(first)
        if self.closed:
            return DecisionError.disposed()
        merged = await self._escalate(request, first, path, unsure)
        return DecisionError.disposed() if self.closed else merged

    def _check_keys(self, questions: QuestionSet) -> None:
        """Warn of a threshold whose key looks misspelt. It is no error, since it may belong to another question set."""
        self._unasked_keys.difference_update(questions)
        for key, meant in questions.derived(self._near_misses):
            if key in self._unasked_keys:
                self._unasked_keys.discard(key)
                message = "The threshold for %r is not used. Did you mean %r? The questions are %s."
                LOGGER.warning(message, key, meant, ", ".join(map(repr, questions)))

    def _warn_once(self, reason: NoThreshold) -> None:
        if reason not in self._warned and len(self._warned) < _KEPT_WARNINGS:
            self._warned.add(reason)
            LOGGER.warning("%s", reason.message)

    def _unsure_keys(self, response: DecisionResponse, path: PathBuilder) -> tuple[str, ...]:
        if self.fitted is None:
            default, own = self.default_threshold, self.thresholds
            return tuple([key for key, answer in response.answers.items() if answer.certainty < own.get(key, default)])
        models = {call.client_name: call.model for call in path.calls if call.status is CallStatus.ANSWERED}
        unsure = []
        for key, answer in response.answers.items():
            model = models.get(path.routes[key].answered_by)
            threshold = self.fitted.lookup(key, response.questions[key], model, answer.source)
            if isinstance(threshold, NoThreshold):
                self._warn_once(threshold)
            if isinstance(threshold, NoThreshold) or answer.certainty < threshold:
                unsure.append(key)
        return tuple(unsure)

    async def _escalate(
        self, request: DecisionRequest, first: DecisionResponse, path: PathBuilder, unsure: tuple[str, ...]
    ) -> DecisionResponse:
        name, deadline = self.target_name, request.deadline
        if deadline is not None and ((left := deadline - time.monotonic()) <= 0 or left < self.expected_latency):
            events.ESCALATION_SKIPPED_FOR_TIME.log(question_count=len(unsure), target=name)
            path.add_call(name, CallStatus.NOT_CALLED_NO_TIME_LEFT)
            return _first_answers(first, path, unsure, RouteReason.NO_TIME_LEFT)
        questions = request.questions.derived(_subsets)(unsure)
        second = await self.side_call(self.target, for_another_provider(request, questions))
        if isinstance(second, DecisionError):
            events.ESCALATION_TARGET_FAILED.log(target=name, error_kind=logged_kind(second))
            path.add_error(name, second)
            return _first_answers(first, path, unsure, RouteReason.TARGET_FAILED)
        events.ESCALATED.log(question_count=len(unsure), target=name)
        path.add_response(name, second, RouteReason.ESCALATED)
        for key, answer in second.answers.items():
            certainties = first.answers[key].certainty, answer.certainty
            path.routes[key] = QuestionRoute(key, path.routes[key].answered_by, RouteReason.ESCALATED, *certainties)
        # The target's `upstream.` keys describe its own response, and would pass its provenance off as this one's.
        own = {key: item for key, item in second.extensions.items() if not key.startswith("upstream.")}
        return path.attach(
            first,
            answers={**first.answers, **second.answers},
            is_cached=first.is_cached and second.is_cached,
            extensions={**own, **first.extensions},
        )


def _near_misses(keys: tuple[str, ...], questions: QuestionSet) -> list[tuple[str, str]]:
    """Each threshold key that is not asked, paired with a similar question key that has no threshold."""
    candidates = {key.casefold(): key for key in questions if key not in keys}
    return [
        (key, candidates[near])
        for key in keys
        if key not in questions
        for near in get_close_matches(key.casefold(), candidates, 1, 0.75)
        if [*filter(str.isdigit, key)] == [*filter(str.isdigit, near)]  # step1 and step2 are two questions
    ]


def _subsets(questions: QuestionSet) -> Callable[[tuple[str, ...]], QuestionSet]:
    """Makes subsets by key and keeps the recent ones, so that their encodings are worked out once too."""
    whole = dict(questions.items())
    return lru_cache(_KEPT_SUBSETS)(lambda keys: QuestionSet({key: whole[key] for key in keys}))


def _first_answers(
    first: DecisionResponse, path: PathBuilder, unsure: tuple[str, ...], reason: RouteReason
) -> DecisionResponse:
    for key in unsure:
        path.routes[key] = QuestionRoute(key, path.routes[key].answered_by, reason, first.answers[key].certainty)
    return path.attach(first)
