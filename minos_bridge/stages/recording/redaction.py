"""Applies the user's hook to a state, for recording and for replay alike."""

import inspect
from collections.abc import Callable
from typing import Any, TypeAlias

from ..._core.checks import wrong_type
from ...minos import DecisionRequest

Redact: TypeAlias = Callable[[Any], object]
"""From a copy of a state to the state to record, or to None to record nothing of the call."""


def hook(given: Redact | None) -> Redact | None:
    """The `redact` argument, checked."""
    if given is not None and (not callable(given) or inspect.iscoroutinefunction(given)):
        raise wrong_type(given, "redact", "a plain function")
    return given


def redacted(request: DecisionRequest, redact: Redact) -> DecisionRequest | None:
    """The request as the log may know it: itself if the hook changes nothing, None if the hook drops it.

    The extensions go with the state. They may repeat it, and a fingerprint of them would confirm a guess at it.
    """
    state = redact(request.state)
    if state is None:
        return None
    shown = request.replace(state=state, extensions=None)
    return request if shown.encoded_state == request.encoded_state else shown
