"""The path of a routed decision: who answered each question, why, and every call made on the way."""

from collections.abc import Iterable
from enum import StrEnum
from typing import final

from .._core.checks import check_flag, check_optional_text, check_probability, check_sequence_of, check_text
from .._core.value import Value, value
from .errors import DecisionErrorKind
from .usage import DecisionUsage, reported


class RouteReason(StrEnum):
    """Why a question's answer came from the client that it did."""

    CONFIDENT = "confident"
    ESCALATED = "escalated"
    NO_TIME_LEFT = "noTimeLeft"
    TARGET_FAILED = "targetFailed"
    FELL_BACK = "fellBack"
    HEDGED = "hedged"


class CallStatus(StrEnum):
    """How a routing stage's call ended."""

    ANSWERED = "answered"
    FAILED = "failed"
    NOT_CALLED_NO_TIME_LEFT = "notCalledNoTimeLeft"
    SKIPPED = "skipped"
    """Not called, because the client keeps failing or is at a limit. `error_kind` says which."""
    OVERTAKEN = "overtaken"
    """Sent, but another call answered first. It may have been paid for."""


@final
@value
class QuestionRoute(Value):
    """Which client answered one question. `target_certainty` is set only when it was escalated."""

    key: str
    answered_by: str
    reason: RouteReason
    primary_certainty: float
    target_certainty: float | None

    def __init__(
        self,
        key: str,
        answered_by: str,
        reason: RouteReason,
        primary_certainty: float,
        target_certainty: float | None = None,
    ) -> None:
        self._key = check_text(key, "key")
        self._answered_by = check_text(answered_by, "answered_by")
        self._reason = reason if type(reason) is RouteReason else RouteReason(reason)
        self._primary_certainty = check_probability(primary_certainty, "primary_certainty")
        self._target_certainty = (
            None if target_certainty is None else check_probability(target_certainty, "target_certainty")
        )


@final
@value
class DecisionCall(Value):
    """One call that a routing stage made or skipped. `error_kind` says why it failed or was skipped."""

    client_name: str
    status: CallStatus
    model: str | None
    usage: DecisionUsage | None
    is_cached: bool
    error_kind: DecisionErrorKind | None

    def __init__(
        self,
        client_name: str,
        status: CallStatus,
        *,
        model: str | None = None,
        usage: DecisionUsage | None = None,
        is_cached: bool = False,
        error_kind: DecisionErrorKind | None = None,
    ) -> None:
        self._client_name = check_text(client_name, "client_name")
        self._status = status if type(status) is CallStatus else CallStatus(status)
        self._model = check_optional_text(model, "model")
        self._usage = None if usage is None else reported(usage)
        self._is_cached = check_flag(is_cached, "is_cached")
        self._error_kind = None if error_kind is None else DecisionErrorKind(error_kind)


@final
@value
class DecisionPath(Value):
    """One route for each question, in question order, and the calls in the order they were made."""

    routes: tuple[QuestionRoute, ...]
    calls: tuple[DecisionCall, ...]

    def __init__(self, routes: Iterable[QuestionRoute], calls: Iterable[DecisionCall]) -> None:
        self._routes = check_sequence_of(QuestionRoute, routes, "routes")
        self._calls = check_sequence_of(DecisionCall, calls, "calls")
        if not self.calls:
            raise ValueError("A path needs at least one call.")
