"""Calls any client under the rules that every client is held to: its capabilities, a valid result, and the deadline.

Deadlines nest, and the invariants are:

- A call is ended by cancelling its task through `asyncio.timeout`, so the caller's own cancellation passes through.
- Nothing is sent once the time is up, and an answer that arrives in spite of the cancellation stands.
- When nested calls are due together, the innermost is cancelled first and the others get `_GRACE` more. An escalation
  whose target is cancelled still has its first answers to give, which a cancellation from further out would lose.
"""

import asyncio
import time
from collections.abc import Coroutine
from contextvars import ContextVar
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any, TypeAlias

from .answers import Answer, ChoiceAnswer, ScoreAnswer, check_total
from .errors import DecisionError, DecisionErrorKind
from .request import DecisionRequest
from .response import DecisionResponse

if TYPE_CHECKING:
    from .client import DecisionClient

Result: TypeAlias = DecisionResponse | DecisionError

MAX_SECONDS = (2**31 - 1) / 1000
"""The longest backoff, budget or expected latency: about 24 days."""

CLOCK_TICK = time.get_clock_info("monotonic").resolution
"""asyncio may run a timer this many seconds early. It is 16 ms on Windows before Python 3.13."""

_GRACE = 0.005 + 2 * CLOCK_TICK


class DeadlineExceeded(TimeoutError):
    """The `exception` of a `Timeout` that a deadline caused, and not the provider."""


class RejectedResponse(ValueError):
    """The `exception` of an `InvalidResponse` for a response that failed the checks. It has still been paid for."""

    def __init__(self, message: str, response: DecisionResponse, *, other_questions: bool = False) -> None:
        super().__init__(message)
        self.response = response
        self.other_questions = other_questions


def call(client: "DecisionClient", request: DecisionRequest, until: float | None = None) -> Coroutine[Any, Any, Result]:
    """The client's checked result, or `Timeout` at the request's deadline or at the earlier moment `until`."""
    if until is None and (request.deadline is None or client._keeps_deadlines):
        return client.evaluate(request) if client._checks_itself else _checked(client, request)
    return _until(request.deadline if until is None else until, client, request)  # type: ignore[arg-type]


def checked_call(client: "DecisionClient", request: DecisionRequest) -> Coroutine[Any, Any, Result]:
    """The client's checked result. The deadline is left to the client."""
    return client.evaluate(request) if client._checks_itself else _checked(client, request)


async def _checked(client: "DecisionClient", request: DecisionRequest) -> Result:
    name = type(client).__name__ if client.metadata is None else client.metadata.provider_name
    if (capabilities := client._declared_capabilities()) is not None:
        failures = request.questions.derived(_question_check(capabilities, name))
        if failures := (*failures, *capabilities.image_failures(name)) if request.images else failures:
            return DecisionError.unsupported(failures)
    try:
        result = await client.evaluate(request)
    except DecisionError as error:
        return error
    return check_result(result, request, name)


@lru_cache(maxsize=64)
def _question_check(capabilities: Any, name: str) -> Any:
    """One function object for each client, so that `QuestionSet.derived` caches its result."""
    return partial(capabilities.question_failures, name)


def check_result(result: object, request: DecisionRequest, name: str) -> Result:
    """The result of the client called `name`, or `InvalidResponse` if it is not one that a provider may give."""
    if isinstance(result, DecisionError):
        return result
    if not isinstance(result, DecisionResponse):
        found = "None" if result is None else f"a {type(result).__name__}"
        message = f"{name} returned {found}, not a DecisionResponse or a DecisionError."
        return DecisionError(DecisionErrorKind.INVALID_RESPONSE, message)
    if result.questions is not request.questions and result.questions != request.questions:
        return _rejected("The response answers other questions than the ones asked.", result, other_questions=True)
    for key, answer in result.answers.items():
        try:
            check_answer(answer)
        except ValueError as problem:
            return _rejected(f"The answer of {name} to {key!r} cannot be trusted: {problem}", result)
    return result


def check_answer(answer: Answer) -> None:
    """Raise a `ValueError` that says why, if the answer's numbers are not those of a distribution."""
    if isinstance(answer, ChoiceAnswer):
        check_total(sum(answer.probabilities.values()), len(answer.probabilities))
    elif isinstance(answer, ScoreAnswer):
        check_total(sum(answer.probabilities), len(answer.probabilities))
        if not 0 <= answer.expected <= len(answer.probabilities) - 1:
            raise ValueError(f"its score is outside the levels, 0 to {len(answer.probabilities) - 1}.")


def _rejected(message: str, response: DecisionResponse, *, other_questions: bool = False) -> DecisionError:
    cause = RejectedResponse(message, response, other_questions=other_questions)
    return DecisionError(DecisionErrorKind.INVALID_RESPONSE, message, exception=cause)


class _Timer:
    """Expires one call's `asyncio.timeout`, after the calls inside it that are due no later."""

    __slots__ = ("calls_inside", "handle", "moment", "timeout")

    def __init__(self, timeout: asyncio.Timeout, moment: float) -> None:
        self.timeout = timeout
        self.moment = moment
        self.calls_inside = 0
        self.handle = asyncio.get_running_loop().call_later(min(moment - time.monotonic(), MAX_SECONDS), self._due)

    def _due(self) -> None:
        self.timeout.reschedule(asyncio.get_running_loop().time() + _GRACE if self.calls_inside else 0)


_enclosing: ContextVar[_Timer | None] = ContextVar("minos_enclosing_timer", default=None)


async def _until(moment: float, client: "DecisionClient", request: DecisionRequest) -> Result:
    if moment <= time.monotonic():
        return _deadline_exceeded()
    outer = _enclosing.get()
    if outer is not None and outer.moment < moment:
        outer = None
    timeout = asyncio.timeout(None)
    try:
        async with timeout:
            token = _enclosing.set(timer := _Timer(timeout, moment))
            if outer is not None:
                outer.calls_inside += 1
            try:
                result = await checked_call(client, request)
            finally:
                timer.handle.cancel()
                _enclosing.reset(token)
                if outer is not None and not timeout.expired():
                    outer.calls_inside -= 1
    except TimeoutError:
        if not timeout.expired():  # the client's own
            raise
        return _deadline_exceeded()
    return _deadline_exceeded() if timeout.expired() and isinstance(result, DecisionError) else result


def _deadline_exceeded() -> DecisionError:
    message = "The call was cut to meet the request's deadline."
    return DecisionError(DecisionErrorKind.TIMEOUT, message, exception=DeadlineExceeded())
