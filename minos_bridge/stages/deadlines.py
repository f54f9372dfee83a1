"""Holds any client to a deadline, by cancelling its call."""

import asyncio
import time
from contextvars import ContextVar

from .._core.checks import check_number
from ..minos import DecisionClient, DecisionError, DecisionErrorKind, DecisionRequest, DecisionResponse

MAX_SECONDS = (2**31 - 1) / 1000
"""The longest backoff, budget or expected latency: about 24 days."""

_GRACE = 0.005
_MESSAGE = "The call was cut to meet the request's deadline."


def seconds(given: object, name: str, *, allow_zero: bool = False) -> float:
    """A duration, checked."""
    result = check_number(given, name)
    if 0 < result <= MAX_SECONDS or (allow_zero and result == 0):
        return result
    raise ValueError(f"{name} must be {'from 0' if allow_zero else 'above 0 and up'} to {MAX_SECONDS} seconds.")


def was_cut(error: DecisionError) -> bool:
    """Whether a stage's timer made this error, and not the provider."""
    return error.message == _MESSAGE


class _Cut:
    """The timer of one call."""

    __slots__ = ("fired", "inside", "moment", "task", "timer")

    def __init__(self, task: "asyncio.Task[object]", moment: float, left: float) -> None:
        self.task = task
        self.moment = moment
        self.fired = False
        self.inside = 0
        self.timer = task.get_loop().call_later(left, self._due)

    def _due(self) -> None:
        # Stages share one deadline, and the innermost must act first: an escalation whose target is cut
        # still has the primary's answers to give, which a cut from further out would throw away.
        if self.inside:
            self.timer = self.task.get_loop().call_later(_GRACE, self._fire)
        else:
            self._fire()

    def _fire(self) -> None:
        self.fired = True
        self.task.cancel()


_enclosing: ContextVar[_Cut | None] = ContextVar("minos_enclosing_cut", default=None)


async def evaluate_by(
    moment: float, client: DecisionClient, request: DecisionRequest
) -> DecisionResponse | DecisionError:
    """The client's result, or `Timeout` at the moment. Nothing is sent after it; an answer that arrives stands."""
    left = moment - time.monotonic()
    if left <= 0:
        return DecisionError(DecisionErrorKind.TIMEOUT, _MESSAGE)
    task = asyncio.current_task()
    if task is None:
        raise RuntimeError("A call with a deadline must run in an asyncio task.")
    cancellations = task.cancelling()
    outer = _enclosing.get()
    if outer is not None and outer.moment < moment:
        outer = None
    if outer is not None:
        outer.inside += 1
    cut = _Cut(task, moment, min(left, MAX_SECONDS))
    token = _enclosing.set(cut)
    try:
        result = await client.evaluate(request)
        if not (cut.fired and isinstance(result, DecisionError)):
            return result
    except asyncio.CancelledError:
        if not cut.fired or task.cancelling() > cancellations + 1:
            raise
    finally:
        cut.timer.cancel()
        if cut.fired:
            task.uncancel()
        elif outer is not None:
            outer.inside -= 1
        _enclosing.reset(token)
    return DecisionError(DecisionErrorKind.TIMEOUT, _MESSAGE)
