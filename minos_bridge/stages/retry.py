"""Tries a failed call again."""

import math
import random
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from .._core.checks import check_flag, check_integer, wrong_type
from ..minos import DecisionClient, DecisionError, DecisionErrorKind, DecisionRequest, ModelInfo
from ..minos.calls import Result
from . import events
from .base import DelegatingDecisionClient, check_seconds
from .context import OuterRetry, outer_retry
from .waiting import WaitQueue

S = TypeVar("S")

MAX_RETRIES = 10
"""The most retries that a policy may ask for."""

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
        if check_seconds(self.initial_backoff, "initial_backoff") > check_seconds(
            self.max_retry_delay, "max_retry_delay"
        ):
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
        self._queue = WaitQueue()

    def cache_identity(self) -> Sequence[object]:
        """Nothing: this stage changes no answer."""
        return ()

    async def evaluate(self, request: DecisionRequest) -> Result:
        """The first answer, or the last attempt's error."""
        self.check_open()

        def attempt(retry: int) -> Awaitable[Result]:
            return self.call(
                self.inner, request.replace(retry_attempt=request.retry_attempt + retry) if retry else request
            )

        return await self._repeat(attempt, request.deadline)

    async def list_models(self) -> tuple[ModelInfo, ...]:
        """The inner client's models, retried by the same policy."""
        self.check_open()

        async def attempt(retry: int) -> tuple[ModelInfo, ...] | DecisionError:
            try:
                return await self.inner.list_models()
            except DecisionError as error:
                return error

        if isinstance(result := await self._repeat(attempt, None), DecisionError):
            raise result
        return result

    async def _repeat(
        self, attempt: Callable[[int], Awaitable[S | DecisionError]], deadline: float | None
    ) -> S | DecisionError:
        if (outer := outer_retry.get()) is not None and outer.active:
            return await attempt(0)
        token = outer_retry.set(own := OuterRetry(self.options))
        try:
            retry = 0
            while isinstance(result := await attempt(retry), DecisionError):
                retry += 1
                if (final := await self._wait_or_give_up(retry, result, deadline)) is not None:
                    return final
            return result
        finally:
            own.active = False
            outer_retry.reset(token)

    async def _wait_or_give_up(self, retry: int, error: DecisionError, deadline: float | None) -> DecisionError | None:
        """None once it is time for the retry, or else the error that ends the call."""
        wait = self.options.wait_before(retry, error)
        if wait is None or (deadline is not None and wait >= deadline - time.monotonic()):
            return error
        events.ATTEMPT_RETRYING.log(
            attempt=retry,
            error_kind=error.kind.label,
            status_code=error.status_code,
            retry_after=error.retry_after,
        )
        await self._queue.sleep(time.monotonic() + wait)
        return DecisionError.disposed() if self.closed or self.inner.closed else None

    def get_service(self, service_type: type[S], key: object = None) -> S | None:
        """As any stage, and the policy for `DecisionRetryOptions`."""
        if key is None and not isinstance(self, service_type) and isinstance(self.options, service_type):
            return self.options
        return super().get_service(service_type, key)

    async def _release(self) -> None:
        self._queue.close()
        await super()._release()
