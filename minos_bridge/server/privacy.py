"""What a caller who is not the gateway's owner may learn from a failure."""

import logging
import re
from typing import Any

from .._core.text import printable
from ..minos import DecisionError, DecisionErrorKind
from ..wires.served.errors import FAILED_DEPENDENCY

_log = logging.getLogger("minos_bridge.server")

# OpenRouter names the account in `user_id`, and OpenAI the organisation and the project in its messages.
_ACCOUNT_MEMBERS = frozenset({"user_id", "account_id", "organization", "organization_id", "project_id"})
_PRIVATE = re.compile(r"\b(?:org-|proj_)[A-Za-z0-9]{12,}|(?<=/accounts/)[^/\s]+|(?<=://)[^/\s@]+(?=@)")


def shareable(error: DecisionError) -> DecisionError:
    """The error without the owner's secrets. A provider's word on the owner's key is not passed on at all."""
    if error.kind is DecisionErrorKind.UNAUTHORIZED:
        _log.error("The provider refused the gateway's own credentials (HTTP %s).", error.status_code)
        message = "The gateway's provider refused the gateway's own credentials. Your key is not at fault."
        return DecisionError(
            DecisionErrorKind.HTTP, message, status_code=FAILED_DEPENDENCY, request_id=error.request_id
        )
    if error.kind is DecisionErrorKind.NETWORK and "://" in error.message:  # it names the owner's hosts and paths
        _log.warning("%s", printable(_masked(error.message)))
        error = error.replace(message="The gateway could not reach its provider.")
    return error.replace(message=_masked(error.message), detail=_masked(error.detail))


def _masked(given: Any) -> Any:
    if isinstance(given, dict):
        return {name: _masked(each) for name, each in given.items() if name not in _ACCOUNT_MEMBERS}
    if isinstance(given, list):
        return [*map(_masked, given)]
    return _PRIVATE.sub("***", given) if isinstance(given, str) else given
