"""The path of a routed decision: who answered each question, why, and every call made on the way."""

from collections.abc import Iterable
from enum import StrEnum
from typing import final

from .._core.checks import flag, optional_text, sequence_of, text, unit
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


class CallStatus(StrEnum):
    """How a routing stage's call ended."""

    ANSWERED = "answered"
    FAILED = "failed"
    NOT_CALLED_NO_TIME_LEFT = "notCalledNoTimeLeft"


@final
@value
class QuestionRoute(Value):
    """Which client answered one question. `target_certainty` is set only when it was escalated."""

    key: str
    answered_by: str
    reason: RouteReason
    primary_certainty: float
    target_certainty: float | None

    def __new__(
        cls,
        key: str,
        answered_by: str,
        reason: RouteReason,
        primary_certainty: float,
        target_certainty: float | None = None,
    ) -> "QuestionRoute":
        self = cls._draft()
        self.key = text(key, "key")
        self.answered_by = text(answered_by, "answered_by")
        self.reason = reason if type(reason) is RouteReason else RouteReason(reason)
        self.primary_certainty = unit(primary_certainty, "primary_certainty")
        self.target_certainty = None if target_certainty is None else unit(target_certainty, "target_certainty")
        self.__class__ = cls
        return self


@final
@value
class DecisionCall(Value):
    """One call that a routing stage made or skipped. `error_kind` is set only when it failed."""

    client_name: str
    status: CallStatus
    model: str | None
    usage: DecisionUsage | None
    is_cached: bool
    error_kind: DecisionErrorKind | None

    def __new__(
        cls,
        client_name: str,
        status: CallStatus,
        *,
        model: str | None = None,
        usage: DecisionUsage | None = None,
        is_cached: bool = False,
        error_kind: DecisionErrorKind | None = None,
    ) -> "DecisionCall":
        self = cls._draft()
        self.client_name = text(client_name, "client_name")
        self.status = status if type(status) is CallStatus else CallStatus(status)
        self.model = optional_text(model, "model")
        self.usage = None if usage is None else reported(usage)
        self.is_cached = flag(is_cached, "is_cached")
        self.error_kind = None if error_kind is None else DecisionErrorKind(error_kind)
        self.__class__ = cls
        return self


@final
@value
class DecisionPath(Value):
    """One route for each question, in question order, and the calls in the order they were made."""

    routes: tuple[QuestionRoute, ...]
    calls: tuple[DecisionCall, ...]

    def __new__(cls, routes: Iterable[QuestionRoute], calls: Iterable[DecisionCall]) -> "DecisionPath":
        self = cls._draft()
        self.routes = sequence_of(QuestionRoute, routes, "routes")
        self.calls = sequence_of(DecisionCall, calls, "calls")
        if not self.calls:
            raise ValueError("A path needs at least one call.")
        self.__class__ = cls
        return self
