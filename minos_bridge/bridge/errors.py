"""Errors and exceptions, each way."""

from contextlib import suppress
from typing import Any

from .. import minos, upstream

_Kind = minos.DecisionErrorKind


class MinosDecisionException(Exception):
    """Carries a `DecisionError` to upstream code, as the `__cause__` of the exception that `OverMinos` raises.

    An upstream client can chain one the same way to give Minos callers a precise error.
    """

    def __init__(self, error: minos.DecisionError) -> None:
        super().__init__(error.message)
        self.error = error
        self.__cause__ = error.exception

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.error,)


def error_to_upstream(error: minos.DecisionError) -> BaseException:
    """The exception to raise: the very one that an upstream client raised, if that is where the error came from."""
    if error._upstream_exception is not None:
        return error._upstream_exception
    if error.kind is _Kind.INVALID_RESPONSE:
        return upstream.DecisionProtocolException(error.message, MinosDecisionException(error))
    return upstream.DecisionClientException(error.message, error.is_transient, MinosDecisionException(error))


def error_to_minos(exception: BaseException) -> minos.DecisionError:
    """The error in the exception's `__cause__` if its class and `is_transient` still match; else a new error."""
    carried = exception.__cause__.error if isinstance(exception.__cause__, MinosDecisionException) else None
    is_protocol = carried is not None and carried.kind is _Kind.INVALID_RESPONSE
    match exception:
        case upstream.DecisionProtocolException():
            kind, message, agrees = _Kind.INVALID_RESPONSE, exception.message, is_protocol
        case upstream.DecisionClientException():
            kind, message = _Kind.SERVER if exception.is_transient else _Kind.HTTP, exception.message
            agrees = carried is not None and not is_protocol and carried.is_transient == exception.is_transient
        case _:
            kind, message, agrees = _Kind.HTTP, _message(exception), False
    if carried is not None and agrees:
        error = carried.replace(message=str(message))
    else:
        error = minos.DecisionError(kind, str(message), exception=exception)
    error._upstream_exception = exception
    return error


def _message(exception: BaseException) -> str:
    with suppress(Exception):  # a broken `__str__` must not take the exception's place
        return str(exception) or type(exception).__name__
    return type(exception).__name__


def invalid_response(message: str, cause: BaseException | None = None) -> minos.DecisionError:
    """The error for a response that cannot cross."""
    return minos.DecisionError(_Kind.INVALID_RESPONSE, message, exception=cause)
