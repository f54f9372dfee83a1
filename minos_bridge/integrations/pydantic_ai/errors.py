"""Errors between Minos and pydantic-ai, each way."""

from typing import Any

from pydantic_ai import exceptions

from ...minos import DecisionError, DecisionErrorKind
from ...providers.transport import Reply
from ...wires.answers import invalid, refused
from ...wires.errors import member, parse_body
from ...wires.served.errors import error_body, status_of
from ..sdk import body_of

_Kind = DecisionErrorKind

# Read in both directions, and from the top: a subclass comes before its base, and a class's first kind is its own.
_CATEGORIES: dict[_Kind, Any] = {
    _Kind.RATE_LIMITED: exceptions.ModelRateLimitError,
    _Kind.OVERLOADED: exceptions.ModelOverloadedError,
    _Kind.SERVER: exceptions.ModelServerError,
    _Kind.TIMEOUT: exceptions.ModelTimeoutError,
    _Kind.NETWORK: exceptions.ModelConnectionError,
    _Kind.INVALID_RESPONSE: exceptions.ModelInvalidResponseError,
    _Kind.UNAUTHORIZED: exceptions.ModelAuthenticationError,
    _Kind.VALIDATION: exceptions.ModelRequestRejectedError,
    _Kind.UNSUPPORTED: exceptions.ModelRequestRejectedError,
    _Kind.INVALID_QUESTIONS: exceptions.ModelRequestRejectedError,
    _Kind.DISPOSED: exceptions.ModelUnavailableError,
}
_OTHER_STATUSES: dict[int | None, Any] = {
    402: exceptions.ModelQuotaExceededError,
    404: exceptions.ModelNotFoundError,
    408: exceptions.ModelTimeoutError,
    413: exceptions.ModelRequestRejectedError,
    429: exceptions.ModelQuotaExceededError,
}
_WITH_STATUS = (_Kind.UNAUTHORIZED, _Kind.VALIDATION, _Kind.RATE_LIMITED, _Kind.OVERLOADED, _Kind.SERVER, _Kind.HTTP)


def exception_for(error: DecisionError, model_name: str) -> Exception:
    """A `ModelAPIError`, on which `FallbackModel` moves on; but for a refusal, which ends a run as on any model."""
    if error.kind is _Kind.REFUSED:
        return exceptions.ContentFilterError(error.message)
    category = _CATEGORIES.get(error.kind) or _OTHER_STATUSES.get(error.status_code)
    if error.kind not in _WITH_STATUS:
        return category(model_name, error.message)  # type: ignore[misc,no-any-return]
    status = error.status_code or status_of(error)
    return exceptions.ModelHTTPError.for_category(
        category,
        status_code=status,
        model_name=model_name,
        body=error_body(status, error.message),  # not `detail`: the body is printed, and a server may echo the state
        headers={"x-request-id": error.request_id} if error.request_id else None,
        retry_after=error.retry_after,
    )


def failure_of(error: Exception) -> Reply | DecisionError | None:
    """The response behind a model's exception, or else its error. None for an exception that is not pydantic-ai's."""
    if isinstance(error, DecisionError):
        return error
    if not isinstance(error, exceptions.AgentRunError | exceptions.UserError):
        return None
    if isinstance(error.__cause__, DecisionError):
        return error.__cause__
    if isinstance(error, exceptions.ModelHTTPError):
        headers = dict(error.headers or {})
        if error.retry_after is not None and headers.keys().isdisjoint({"retry-after", "retry-after-ms"}):
            headers["retry-after"] = f"{error.retry_after:f}"
        if isinstance(error.body, str):
            headers.setdefault("content-type", "text/plain")
        return error.status_code, headers, body_of(error.body)
    if isinstance(error, exceptions.UserError):
        return DecisionError(_Kind.UNSUPPORTED, str(error))
    kind = next((kind for kind, category in _CATEGORIES.items() if isinstance(error, category)), _Kind.HTTP)
    if isinstance(error, exceptions.ModelUnavailableError):
        kind = _Kind.OVERLOADED
    return DecisionError(kind, str(error), retry_after=getattr(error, "retry_after", None))


def bad_answer(error: exceptions.UnexpectedModelBehavior) -> DecisionError:
    """The error for a success that the model rejected: a refusal, or an invalid response."""
    if isinstance(error.__cause__, DecisionError):
        return error.__cause__
    if keys := _refused_keys(error.body):
        return refused(keys)
    if isinstance(error, exceptions.ContentFilterError):
        return DecisionError(_Kind.REFUSED, error.message, status_code=200)
    return invalid(error.message)


def _refused_keys(body: object) -> list[str]:
    """The questions that a System One or OpenAI body declines. Some models call such a body invalid."""
    answers = member(parse_body(body_of(body)), "answers")
    if isinstance(answers, list):
        answers = {str(member(each, "name")): each for each in answers}
    return [key for key in answers if member(answers, key, "type") == "refusal"] if isinstance(answers, dict) else []
