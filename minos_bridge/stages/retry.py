"""Tries a failed call again, and queues calls while the provider throttles them."""

import math
import random
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from .._core.checks import check_flag, check_integer, wrong_type
from ..minos import DecisionClient, DecisionError, DecisionErrorKind, DecisionRequest, ModelInfo
from ..minos.calls import Result
from . import events
from .base import DelegatingDecisionClient, check_seconds
from .context import OuterRetry, alternatives, outer_retry, retry_gates
from .pacing import Attempt, Pacer
from .waiting import MAX_QUEUE_WAIT, Busy, NotSent, end_of_wait, not_sent

S = TypeVar("S")

MAX_RETRIES = 10
"""The most retries that a policy may ask for."""

_POLL_SECONDS = 0.02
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
        return self.backoff(retry)

    def backoff(self, retry: int) -> float:
        """The seconds to wait before a retry, counted from 1, when the provider does not say."""
        backoff = math.ldexp(self.initial_backoff, retry - 1)
        if self.jitter:
            backoff += _jitter.random() * backoff / 2
        return min(backoff, self.max_retry_delay)


class RetryingDecisionClient(DelegatingDecisionClient):
    """Retries transient failures with exponential backoff, and holds the whole call to the request's deadline.

    An option left out comes from the nearest retry stage inside, else from `DecisionRetryOptions`. Retry stages
    inside this one try once, so attempts never multiply.

    It also paces calls to a provider that answers some and refuses others with 429. They queue in order, and such a
    refusal uses up no retry. `max_retries=0` turns both off: exactly one request is sent, at once.
    """

    options: DecisionRetryOptions
    """The policy in force."""
    pacer: Pacer
    """What has been learned of the provider's limit: `rate`, `waiting` and `in_flight`."""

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
        self.pacer = Pacer()
        # A limit is the provider's, so the retry stage nearest to it learns it for every pipeline around.
        self._is_innermost = inner.get_service(RetryingDecisionClient) is None

    def cache_identity(self) -> Sequence[object]:
        """Nothing: this stage changes no answer."""
        return ()

    async def evaluate(self, request: DecisionRequest) -> Result:
        """The first answer, or the last attempt's error."""
        self.check_open()
        with _Call(self, request.deadline) as call:
            pacer, first_attempt = self.pacer, request.retry_attempt
            paced = self._is_innermost and call.policy.max_retries > 0
            while True:
                if not paced:
                    result = await self.call(self.inner, request)
                elif not pacer.try_acquire(call) and (refusal := await call.queue()) is not None:
                    return refusal
                else:
                    try:
                        result = await self.call(self.inner, request)
                    except BaseException:
                        pacer.release(call)
                        raise
                    call.report(result)
                if not isinstance(result, DecisionError):
                    return result
                if (final := await call.wait_to_repeat(result)) is not None:
                    return final
                request = request.replace(retry_attempt=first_attempt + call.repeats)

    async def list_models(self) -> tuple[ModelInfo, ...]:
        """The inner client's models, retried by the same policy."""
        with _Call(self, None) as call:
            while True:
                try:
                    return await super().list_models()
                except DecisionError as error:
                    failure = error
                if (final := await call.wait_to_repeat(failure)) is not None:
                    raise final

    def get_service(self, service_type: type[S], key: object = None) -> S | None:
        """As any stage, and the policy for `DecisionRetryOptions`."""
        if key is None and not isinstance(self, service_type) and isinstance(self.options, service_type):
            return self.options
        return super().get_service(service_type, key)

    async def _release(self) -> None:
        self.pacer.close()
        await super()._release()


_DEFAULT_POLICY = DecisionRetryOptions()


class _Call(Attempt):
    """One call's attempts and waits. Inside its `with` block, retry stages further in try once."""

    retries = 0
    repeats = 0  # retries, and the attempts after a refusal that used up none
    _give_up_at: float | None = None
    _is_refused = _is_slowed = False

    def __init__(self, stage: RetryingDecisionClient, deadline: float | None) -> None:
        self._stage = stage
        self._deadline = deadline
        outer = outer_retry.get()
        self._own = OuterRetry(stage.options) if outer is None or not outer.active else None
        self.policy = stage.options if outer is None or self._own is not None else outer.policy or stage.options

    def __enter__(self) -> "_Call":
        if self._own is not None:
            self._own.__enter__()
        return self

    def __exit__(self, *exception: object) -> None:
        if self._own is not None:
            self._own.__exit__()

    @property
    def give_up_at(self) -> float:
        """When this call stops waiting for the provider's limit, counted from its first wait."""
        if self._give_up_at is None:
            self._give_up_at = end_of_wait(self._deadline)
        return self._give_up_at

    async def queue(self) -> DecisionError | None:
        """None once the pacer has admitted the call, or else the error that ends it."""
        pacer, began = self._stage.pacer, time.monotonic()
        pause = pacer.seconds_to_next_send()
        if _has_alternative():
            return not_sent("The provider is at its limit, and another client can answer.", pause, Busy())
        if began + (pause or 0.0) < self.give_up_at and await pacer.acquire(self.give_up_at, self):
            events.QUEUED.log(duration_ms=round((time.monotonic() - began) * 1000, 3))
            return None
        if pacer.closed:
            return DecisionError.disposed()
        events.NOT_SENT.log(limit="provider")
        message = "The call was not sent: the provider's limit left no turn for it in the time that it may wait."
        return not_sent(message, pacer.seconds_to_next_send())

    def report(self, result: Result) -> None:
        """End the pacer's attempt."""
        pacer = self._stage.pacer
        if not isinstance(result, DecisionError):
            return pacer.release(self, answered=True)
        self._is_refused = (
            result.kind is DecisionErrorKind.RATE_LIMITED
            and not isinstance(result.exception, NotSent)
            and (result.retry_after or 0.0) <= self._longest_wait()
        )
        if self._is_refused:
            self._is_slowed = pacer.refused(self, result.retry_after)
        else:
            pacer.release(self)
        return None

    def _longest_wait(self) -> float:
        # A window of a minute is worth waiting for, unless the user has asked for shorter waits than the default.
        longest = self.policy.max_retry_delay
        return (
            MAX_QUEUE_WAIT
            if longest >= _DEFAULT_POLICY.max_retry_delay and self._stage.pacer.is_answering
            else min(longest, MAX_QUEUE_WAIT)
        )

    async def wait_to_repeat(self, error: DecisionError) -> DecisionError | None:
        """None once it is time for the next attempt, or else the error that ends the call."""
        stage, refused, self._is_refused = self._stage, self._is_refused, False
        if isinstance(error.exception, NotSent):
            return error
        refused = refused and self.policy.should_retry(error)
        if refused and _has_alternative():
            return error.replace(exception=Busy())
        wait = None if self._own is None else self.policy.wait_before(self.retries + 1, error)
        if refused and wait is None:  # the first answers of a slow provider may yet show that it only throttles
            while not stage.pacer.is_answering and stage.pacer.has_earlier_in_flight(self) and not stage.closed:
                if time.monotonic() >= self.give_up_at:
                    break
                await stage.pacer.sleep(min(time.monotonic() + _POLL_SECONDS, self.give_up_at))
        if refused and stage.pacer.is_answering:
            wait = error.retry_after or (0.0 if self._is_slowed else self.policy.backoff(1))
            if time.monotonic() + wait >= self.give_up_at:
                return error
        elif wait is None or (self._deadline is not None and wait >= self._deadline - time.monotonic()):
            return error
        else:
            self.retries += 1
        self.repeats += 1
        events.ATTEMPT_RETRYING.log(
            attempt=self.repeats,
            error_kind=error.kind.label,
            status_code=error.status_code,
            retry_after=error.retry_after,
        )
        await stage.pacer.sleep(time.monotonic() + wait)
        if stage.closed or stage.inner.closed:
            return DecisionError.disposed()
        for gate in retry_gates.get():
            if await gate() is not None:
                return error
        return None


def _has_alternative() -> bool:
    return any(has_alternative() for has_alternative in alternatives.get())
