"""Tries a failed call again."""

import asyncio
import math
import random
import time
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from .._core.checks import check_flag, check_integer, wrong_type
from ..minos import DecisionClient, DecisionError, DecisionErrorKind, DecisionRequest, DecisionResponse, ModelInfo
from . import events, waiting
from .deadlines import evaluate_by, seconds
from .delegating import DelegatingDecisionClient

S = TypeVar("S")

MAX_RETRIES = 10
"""The most retries that a policy may ask for."""

# The context, unlike the request, reaches through adapters and foreign middleware unchanged. The list is
# emptied when the outer call ends, so a task that was started during it and lives on gets its retries back.
outer_retry: ContextVar[list[bool] | None] = ContextVar("minos_outer_retry", default=None)

_jitter = random.SystemRandom()  # forked or seeded workers must not all wait alike


def is_transient(error: DecisionError) -> bool:
    """The default `should_retry`."""
    return error.is_transient


@dataclass(frozen=True, slots=True)
class DecisionRetryOptions:
    """A retry policy. `client.get_service(DecisionRetryOptions)` gives the one in force."""

    max_retries: int = 2
    initial_backoff: float = 0.5
    max_retry_delay: float = 30.0
    jitter: bool = True
    should_retry: Callable[[DecisionError], bool] = is_transient

    def __post_init__(self) -> None:
        if not 0 <= check_integer(self.max_retries, "max_retries") <= MAX_RETRIES:
            raise ValueError(f"max_retries must be from 0 to {MAX_RETRIES}.")
        if seconds(self.initial_backoff, "initial_backoff") > seconds(self.max_retry_delay, "max_retry_delay"):
            raise ValueError(f"max_retry_delay must be at least initial_backoff, which is {self.initial_backoff}.")
        check_flag(self.jitter, "jitter")
        if not callable(self.should_retry):
            raise wrong_type(self.should_retry, "should_retry", "a function")

    def wait_before(self, retry: int, error: DecisionError) -> float | None:
        """The seconds to wait before a retry, counted from 1, or None if the error is not to be retried."""
        if retry > self.max_retries or error.kind is DecisionErrorKind.DISPOSED or not self.should_retry(error):
            return None
        if error.retry_after is not None:
            if error.retry_after > self.max_retry_delay:
                return None
            return min(math.ceil(round(error.retry_after * 1000, 6)) / 1000, self.max_retry_delay)
        backoff = math.ldexp(self.initial_backoff, retry - 1)
        if self.jitter:
            backoff += _jitter.random() * backoff / 2
        return min(backoff, self.max_retry_delay)


class RetryingDecisionClient(DelegatingDecisionClient):
    """Retries transient failures with exponential backoff, and holds the whole call to the request's deadline.

    An option left out comes from the nearest retry stage inside, else from `DecisionRetryOptions`. Retry stages
    inside this one try once, so attempts never multiply.
    """

    options: DecisionRetryOptions
    """The policy in force."""

    def __init__(
        self,
        inner: DecisionClient,
        *,
        max_retries: int | None = None,
        initial_backoff: float | None = None,
        max_retry_delay: float | None = None,
        jitter: bool | None = None,
        should_retry: Callable[[DecisionError], bool] | None = None,
    ) -> None:
        super().__init__(inner)
        given: dict[str, Any] = {
            "max_retries": max_retries,
            "initial_backoff": initial_backoff,
            "max_retry_delay": max_retry_delay,
            "jitter": jitter,
            "should_retry": should_retry,
        }
        start = inner.get_service(DecisionRetryOptions) or DecisionRetryOptions()
        self.options = replace(start, **{name: item for name, item in given.items() if item is not None})
        self._waiting: set[asyncio.Future[None]] = set()

    async def evaluate(self, request: DecisionRequest) -> DecisionResponse | DecisionError:
        """The first answer, or the last attempt's error."""
        self.check_open()
        inner, deadline = self.inner, request.deadline
        if outer_retry.get():
            return await (inner.evaluate(request) if deadline is None else evaluate_by(deadline, inner, request))
        token = outer_retry.set(running := [True])
        try:
            retry = 0
            while True:
                result = await (inner.evaluate(request) if deadline is None else evaluate_by(deadline, inner, request))
                if not isinstance(result, DecisionError):
                    return result
                retry += 1
                if (final := await self._wait_or_give_up(retry, result, deadline)) is not None:
                    return final
                request = request.replace(retry_attempt=retry)
        finally:
            running.clear()
            outer_retry.reset(token)

    async def list_models(self) -> tuple[ModelInfo, ...]:
        """The inner client's models, retried by the same policy."""
        if outer_retry.get():
            return await super().list_models()
        token = outer_retry.set(running := [True])
        try:
            retry = 0
            while True:
                try:
                    return await super().list_models()
                except DecisionError as error:
                    failure = error
                retry += 1
                if (final := await self._wait_or_give_up(retry, failure, None)) is not None:
                    raise final
        finally:
            running.clear()
            outer_retry.reset(token)

    async def _wait_or_give_up(self, retry: int, error: DecisionError, deadline: float | None) -> DecisionError | None:
        """None once it is time for the retry, or else the error that ends the call."""
        wait = self.options.wait_before(retry, error)
        if wait is None:
            return error
        if deadline is not None and wait >= deadline - time.monotonic():
            return error
        events.ATTEMPT_RETRYING.log(
            attempt=retry,
            error_kind=error.kind.label,
            status_code=error.status_code,
            retry_after=error.retry_after,
        )
        over: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._waiting.add(over)
        try:
            if not self.closed:  # read after joining `_waiting`, so a close on another thread is never missed
                await waiting.wait(over, time.monotonic() + wait)
        finally:
            self._waiting.discard(over)
        return DecisionError.disposed() if self.closed or self.inner.closed else None

    def get_service(self, service_type: type[S], key: object = None) -> S | None:
        """As any stage, and the policy for `DecisionRetryOptions`."""
        if key is None and not isinstance(self, service_type) and isinstance(self.options, service_type):
            return self.options
        return super().get_service(service_type, key)

    async def _release(self) -> None:
        for over in self._waiting.copy():
            waiting.wake(over)
        await super()._release()
