"""The endpoint's replies, and what a caller who is not the gateway's owner may learn from an error."""

import logging
import re
from math import ceil
from os import urandom
from typing import Any, NamedTuple

import orjson

from .._core.jsons import dumps
from .._core.text import printable
from ..minos import DecisionError, DecisionErrorKind
from ..wires.served.errors import FAILED_DEPENDENCY, error_body

_LONGEST_MESSAGE = 2000
_HEADER_VALUE = re.compile("(?! )[ -~]{1,200}(?<! )")
_LONGEST_DELAY = 2**31  # HTTP reads any longer delay as this one; the body has the exact value

_log = logging.getLogger("minos_bridge.server")

# OpenRouter names the account in `user_id`, and OpenAI the organisation and the project in its messages.
_ACCOUNT_MEMBERS = frozenset({"user_id", "account_id", "organization", "organization_id", "project_id"})
_PRIVATE = re.compile(r"\b(?:org-|proj_)[A-Za-z0-9]{12,}|(?<=/accounts/)[^/\s]+|(?<=://)[^/\s@]+(?=@)")


class Reply(NamedTuple):
    """An HTTP response. Header names are in lower case."""

    status: int
    headers: dict[str, str]
    body: bytes


class Rejection(Exception):
    """A request that the gateway itself turns down, with the reply that says why."""

    def __init__(self, status: int, message: str, *, retry_after: float | None = None, **headers: str) -> None:
        super().__init__(message)
        self.reply = failure(status, error_body(status, message[:_LONGEST_MESSAGE]), new_id(), retry_after)
        self.reply.headers.update({name.replace("_", "-"): value for name, value in headers.items()})


def new_id() -> str:
    """A request id of the gateway's own."""
    return "req_" + urandom(16).hex()


def header_safe(request_id: str | None) -> str | None:
    """A provider's request id, if a header can hold it unchanged."""
    return request_id if request_id and _HEADER_VALUE.fullmatch(request_id) else None


def json_reply(status: int, body: dict[str, Any], request_id: str | None) -> Reply:
    """A JSON reply, with the request id under both names that clients read."""
    headers = {"content-type": "application/json"}
    if request_id is not None:
        headers["x-request-id"] = headers["x-typesafe-request-id"] = request_id
    try:
        return Reply(status, headers, orjson.dumps(body))  # in a third of the time of `dumps`
    except orjson.JSONEncodeError:  # an integer beyond 64 bits
        return Reply(status, headers, dumps(body))


def failure(status: int, body: dict[str, Any], request_id: str | None, retry_after: float | None) -> Reply:
    """An error reply, with the headers that tell a client whether and when to try again."""
    reply = json_reply(status, body, request_id)
    if retry_after is not None:
        retry_after = min(retry_after, _LONGEST_DELAY)
        reply.headers["retry-after"] = str(ceil(retry_after))
        reply.headers["retry-after-ms"] = f"{retry_after * 1000:.3f}".removesuffix(".000")
    if status < 500 and status not in (408, 429):
        reply.headers["x-should-retry"] = "false"
    return reply


def shareable(error: DecisionError) -> DecisionError:
    """The error without the owner's secrets. What a provider says about the owner's key is left out entirely."""
    if error.kind is DecisionErrorKind.UNAUTHORIZED:
        _log.error("The provider refused the gateway's own credentials (HTTP %s).", error.status_code)
        message = "The gateway's provider refused the gateway's own credentials. Your key is not at fault."
        return DecisionError(
            DecisionErrorKind.HTTP, message, status_code=FAILED_DEPENDENCY, request_id=error.request_id
        )
    if error.kind is DecisionErrorKind.NETWORK:  # its message may name the owner's hosts and paths
        _log.warning("%s", printable(_masked(error.message)))
        error = error.replace(message="The gateway could not reach its provider.", detail=None)
    return error.replace(message=_masked(error.message), detail=_masked(error.detail))


def _masked(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _masked(item) for name, item in value.items() if name not in _ACCOUNT_MEMBERS}
    if isinstance(value, list):
        return [*map(_masked, value)]
    return _PRIVATE.sub("***", value) if isinstance(value, str) else value
