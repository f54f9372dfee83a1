"""What the endpoint answers with, and the replies that are the same on every wire."""

from math import ceil
from os import urandom
from typing import Any, NamedTuple

from .._core.jsons import dumps
from ..wires.served.errors import error_body

_LONGEST_MESSAGE = 2000
_LONGEST_ID = 200
_LONGEST_DELAY = 2**31  # what HTTP has a reader take any larger one for; the body has the exact one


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


def header_safe(given: str | None) -> str | None:
    """A provider's id, if a header can hold it as it is."""
    fits = given and len(given) <= _LONGEST_ID and given.isascii() and given.isprintable() and given == given.strip()
    return given if fits else None


def json_reply(status: int, body: dict[str, Any], request_id: str | None) -> Reply:
    """A JSON reply, with the request id under both names that clients read."""
    headers = {"content-type": "application/json"}
    if request_id is not None:
        headers["x-request-id"] = headers["x-typesafe-request-id"] = request_id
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
