"""A failure as the status and the body that make each SDK raise its own right exception."""

from typing import Any

from ...minos import DecisionError, DecisionErrorKind

Kind = DecisionErrorKind

PAYMENT_REQUIRED = 402

FAILED_DEPENDENCY = 424
"""The status of a lasting fault behind the gateway. SDKs retry any 5xx, OpenRouter's for up to an hour."""

# The status of each kind, and the provider's own statuses that are passed on in its place.
_STATUSES: dict[Kind, tuple[int, tuple[int, ...] | range]] = {
    Kind.UNAUTHORIZED: (401, (403,)),
    Kind.VALIDATION: (400, (422,)),
    Kind.RATE_LIMITED: (429, ()),
    Kind.OVERLOADED: (503, (529,)),
    Kind.SERVER: (502, range(500, 600)),
    Kind.HTTP: (FAILED_DEPENDENCY, (402, 404, 408, 409, 410, 413, 415, 451)),
    Kind.NETWORK: (502, ()),
    Kind.TIMEOUT: (504, ()),
    Kind.INVALID_RESPONSE: (FAILED_DEPENDENCY, ()),
    Kind.UNSUPPORTED: (400, ()),
    Kind.INVALID_QUESTIONS: (400, ()),
    Kind.DISPOSED: (503, ()),  # this replica is stopping, and another can answer
    Kind.REFUSED: (400, ()),
}

# Only Vercel's SDK picks its exception by the type, so these are its words where it has one.
_TYPES = {
    401: "authentication_error",
    PAYMENT_REQUIRED: "insufficient_quota",
    403: "forbidden",
    404: "not_found",
    408: "timeout_error",
    FAILED_DEPENDENCY: "failed_dependency",
    429: "rate_limit_exceeded",
    503: "overloaded_error",
    504: "timeout_error",
    529: "overloaded_error",
}


def status_of(error: DecisionError) -> int:
    """The HTTP status that reports the error."""
    usual, passed_on = _STATUSES[error.kind]
    return error.status_code if error.status_code is not None and error.status_code in passed_on else usual


def error_body(status: int, message: str) -> dict[str, Any]:
    """The one error body that every client reads. OpenRouter's needs `code` to be the status."""
    kind = _TYPES.get(status, "invalid_request_error" if status < 500 else "server_error")
    return {"error": {"code": status, "message": message, "type": kind, "param": None}}
