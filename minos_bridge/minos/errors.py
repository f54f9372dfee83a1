"""Why a call failed.

`evaluate` returns a `DecisionError` and `ask` raises it. There is one class, and `kind` tells the causes apart:

    kind               cause                                        transient
    unauthorized       HTTP 401, 403
    validation         HTTP 400, 422
    rateLimited        HTTP 429                                     yes
    overloaded         HTTP 503, 529                                yes
    server             any other 5xx                                yes
    http               any other failing status, a spent quota      for 408
    network            no response: DNS, connection, TLS            yes
    timeout            an attempt's timeout, or the deadline        yes
    invalidResponse    a success whose answers cannot be trusted
    unsupported        the client cannot send this request
    invalidQuestions   a typed question set breaks a rule
    disposed           the client was closed during the call
    refused            the model declined to answer

A mistake in the program is a plain `ValueError` or `TypeError`, and a call on a closed client a `RuntimeError`.
"""

from collections.abc import Iterable, Sequence
from dataclasses import FrozenInstanceError
from enum import StrEnum
from functools import partial
from math import inf
from typing import Any, Self, final

from .._core.checks import check_integer, check_number, check_optional_text, check_sequence_of, check_text, wrong_type
from .._core.frozen import same
from .._core.jsons import freeze
from .._core.value import Value, value


class DecisionErrorKind(StrEnum):
    """The thirteen causes of a failed call."""

    UNAUTHORIZED = "unauthorized"
    VALIDATION = "validation"
    RATE_LIMITED = "rateLimited"
    OVERLOADED = "overloaded"
    SERVER = "server"
    HTTP = "http"
    NETWORK = "network"
    TIMEOUT = "timeout"
    INVALID_RESPONSE = "invalidResponse"
    UNSUPPORTED = "unsupported"
    INVALID_QUESTIONS = "invalidQuestions"
    DISPOSED = "disposed"
    REFUSED = "refused"

    @property
    def label(self) -> str:
        """The name as logs, spans and recordings spell it, such as `RateLimited`."""
        return self[0].upper() + self[1:]


_TRANSIENT = frozenset(
    DecisionErrorKind[name] for name in ("RATE_LIMITED", "OVERLOADED", "SERVER", "NETWORK", "TIMEOUT")
)
_COMPARED = ("kind", "message", "status_code", "retry_after", "detail", "request_id", "failures")


@final
@value
class QuestionFailure(Value):
    """One broken rule. `question_key` is None when the rule is about the whole request."""

    rule: str
    question_key: str | None
    message: str

    def __init__(self, rule: str, question_key: str | None, message: str) -> None:
        self._rule = check_text(rule, "rule")
        self._question_key = check_optional_text(question_key, "question_key")
        self._message = check_text(message, "message")


@final
class DecisionError(Exception):
    """A failed call: a value that `evaluate` returns, and an exception that `ask` raises.

    `retry_after` is in seconds, `detail` is the provider's JSON error body, and `failures` lists each question
    that broke a rule or was refused. `exception` is what caused it; it is outside equality and is not pickled.
    """

    kind: DecisionErrorKind
    message: str
    status_code: int | None
    retry_after: float | None
    detail: Any
    request_id: str | None
    failures: tuple[QuestionFailure, ...]
    exception: BaseException | None
    # The exception that an upstream client raised, for OverMinos to raise again. A copy does not keep it.
    _upstream_exception: BaseException | None = None

    def __init__(
        self,
        kind: DecisionErrorKind,
        message: str,
        *,
        status_code: int | None = None,
        retry_after: float | None = None,
        detail: Any = None,
        request_id: str | None = None,
        failures: Iterable[QuestionFailure] = (),
        exception: BaseException | None = None,
    ) -> None:
        if not isinstance(message, str):
            raise wrong_type(message, "message", "a str")
        if retry_after is not None and not 0 <= (retry_after := check_number(retry_after, "retry_after")) < inf:
            raise ValueError("retry_after must be a finite number of seconds, not negative.")
        super().__init__(message)
        vars(self).update(
            kind=DecisionErrorKind(kind),
            # Messages come from any exception, and one that UTF-8 cannot hold would fail whoever prints it.
            message=message.encode(errors="backslashreplace").decode(),
            status_code=None if status_code is None else check_integer(status_code, "status_code"),
            retry_after=retry_after,
            detail=freeze(detail, "detail"),
            request_id=check_optional_text(request_id, "request_id"),
            failures=check_sequence_of(QuestionFailure, failures, "failures"),
            exception=exception,
        )
        if exception is not None:
            self.__cause__ = exception

    @classmethod
    def unsupported(cls, failures: Sequence[QuestionFailure]) -> Self:
        """The error for a request that breaks these rules and so is not sent. It has the first one's message."""
        return cls(DecisionErrorKind.UNSUPPORTED, failures[0].message, failures=failures)

    @classmethod
    def disposed(cls, exception: BaseException | None = None) -> Self:
        """The error for a call that was in flight when its client was closed."""
        message = "The client was closed while the request was in flight."
        return cls(DecisionErrorKind.DISPOSED, message, exception=exception)

    @property
    def is_transient(self) -> bool:
        """Whether the same call may succeed later: rate limits, overload, server and network faults, timeouts, 408."""
        return self.kind in _TRANSIENT or self.status_code == 408

    def _fields(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _COMPARED}

    def replace(self, **changes: Any) -> "DecisionError":
        """A copy with some constructor arguments changed."""
        return DecisionError(**{**self._fields(), "exception": self.exception, **changes})

    __replace__ = replace

    def __setattr__(self, name: str, item: object) -> None:
        super().__setattr__(_not_a_field(name), item)

    def __delattr__(self, name: str) -> None:
        super().__delattr__(_not_a_field(name))

    def __eq__(self, other: object) -> bool:
        return same(self._fields(), other._fields()) if isinstance(other, DecisionError) else NotImplemented

    def __hash__(self) -> int:
        return hash((self.kind, self.message, self.status_code))

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(DecisionError, **self._fields()), ()

    def __str__(self) -> str:
        status = "" if self.status_code is None else f" ({self.status_code})"
        return f"{self.kind.label}{status}: {self.message}"

    def __repr__(self) -> str:
        return f"<DecisionError {str(self)[:200]}>"


def _not_a_field(name: str) -> str:
    """The name of an attribute that may change, such as the traceback and the notes that every exception takes."""
    if name in _COMPARED or name == "exception":
        raise FrozenInstanceError(f"DecisionError is immutable; use replace({name}=...).")
    return name
