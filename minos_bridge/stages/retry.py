"""Tries a failed call again, and queues calls while the provider throttles them.

Invariants:

1. Of nested retry stages, the outermost makes the retries, by its policy, and the innermost paces.
2. A 429 from a provider that is answering other calls uses up no retry. The pacing stage repeats that call until its
   deadline or `MAX_QUEUE_WAIT`. From a provider that answers nothing, a 429 is a failure like any other.
3. A paced attempt holds a slot of the pacer from its admission to its result, and none while it waits.
4. A call that a stage refused, or that left a queue for another client, is never repeated.
"""

import math
import random
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

from .._core.checks import check_flag, check_integer, wrong_type
from ..minos import DecisionClient, DecisionError, DecisionErrorKind, DecisionRequest, ModelInfo
from ..minos.calls import Result
from . import events
from .base import DelegatingDecisionClient, check_seconds
from .context import has_alternative, may_retry, outer_retry, single_attempt
from .pacing import Attempt, Pacer
from .waiting import MAX_QUEUE_WAIT, Busy, NotSent, end_of_wait, not_sent

S = TypeVar("S")

MAX_RETRIES = 10
"""The most retries that a policy may ask for."""

_POLL_SECONDS = 0.02
_DEFAULT_LONGEST_DELAY = 30.0
_jitter = random.SystemRandom()  # forked or seeded workers must not all wait alike


def is_transient(error: DecisionError) -> bool:
    """The default `should_retry`."""
    return error.is_transient


@dataclass(frozen=True, slots=True)
class DecisionRetryOptions:
    """A retry policy. `client.get_service(DecisionRetryOptions)` gives the one in force."""

    max_retries: int = 2
    initial_backoff: float = 0.5
    max_retry_delay: float = _DEFAULT_LONGEST_DELAY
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
        arguments: dict[str, Any] = {
            "max_retries": max_retries,
            "initial_backoff": initial_backoff,
            "max_retry_delay": max_retry_delay,
            "jitter": jitter,
            "should_retry": should_retry,
        }
        start = inner.get_service(DecisionRetryOptions) or DecisionRetryOptions()
        self.options = replace(start, **{name: item for name, item in arguments.items() if item is not None})
        self.pacer = Pacer()
        # A limit is the provider's, so the retry stage nearest to it learns it for every pipeline around.
        self._is_innermost = inner.get_service(RetryingDecisionClient) is None

    def cache_identity(self) -> Sequence[object]:
        """Nothing: this stage changes no answer."""
        return ()

    async def evaluate(self, request: DecisionRequest) -> Result:
        """The first answer, or the last attempt's error."""
        self.check_open()
        with _Call(self.options, request.deadline) as call:
            pacer, first_attempt = self.pacer, request.retry_attempt
            is_paced = self._is_innermost and call.policy.max_retries > 0
            while True:
                if is_paced and not pacer.try_acquire(call) and (refusal := await self._queue(call)) is not None:
                    return refusal
                result = None
                try:
                    result = await self.call(self.inner, request)
                finally:
                    if is_paced and isinstance(result, DecisionError):
                        self._end_failed_attempt(call, result)
                    elif is_paced:
                        pacer.release(call, result is not None)
                if not isinstance(result, DecisionError):
                    return result
                if (final := await self._wait_to_repeat(call, result)) is not None:
                    return final
                request = request.replace(retry_attempt=first_attempt + call.repeats)

    async def list_models(self) -> tuple[ModelInfo, ...]:
        """The inner client's models, retried by the same policy."""
        with _Call(self.options, None) as call:
            while True:
                try:
                    return await super().list_models()
                except DecisionError as error:
                    failure = error
                if (final := await self._wait_to_repeat(call, failure)) is not None:
                    raise final

    def get_service(self, service_type: type[S], key: object = None) -> S | None:
        """As any stage, and the policy for `DecisionRetryOptions`."""
        if key is None and not isinstance(self, service_type) and isinstance(self.options, service_type):
            return self.options
        return super().get_service(service_type, key)

    async def _queue(self, call: "_Call") -> DecisionError | None:
        """None once the pacer has admitted the call, or else the error that ends it."""
        pacer, began = self.pacer, time.monotonic()
        pause = pacer.seconds_to_next_send()
        if has_alternative():
            return not_sent("The provider is at its limit, and another client can answer.", pause, busy=True)
        if began + (pause or 0.0) < call.give_up_at and await pacer.acquire(call.give_up_at, call):
            events.QUEUED.log(duration_ms=events.milliseconds_since(began))
            return None
        if pacer.closed:
            return DecisionError.disposed()
        events.NOT_SENT.log(limit="provider")
        message = "The call was not sent: the provider's limit left no turn for it in the time that it may wait."
        return not_sent(message, pacer.seconds_to_next_send())

    def _end_failed_attempt(self, call: "_Call", error: DecisionError) -> None:
        call.was_refused = self._is_refusal(error, call.policy)
        if call.was_refused:
            call.is_slowed = self.pacer.refused(call, error.retry_after)
        else:
            self.pacer.release(call)

    def _is_refusal(self, error: DecisionError, policy: DecisionRetryOptions) -> bool:
        """Whether this is the provider's 429, with a wait that is not too long."""
        if error.kind is not DecisionErrorKind.RATE_LIMITED or isinstance(error.exception, NotSent):
            return False
        # A window of a minute is worth waiting for, unless the user has asked for shorter waits than the default.
        is_patient = policy.max_retry_delay >= _DEFAULT_LONGEST_DELAY and self.pacer.is_answering
        return (error.retry_after or 0.0) <= min(math.inf if is_patient else policy.max_retry_delay, MAX_QUEUE_WAIT)

    async def _wait_to_repeat(self, call: "_Call", error: DecisionError) -> DecisionError | None:
        """None once it is time for the next attempt, or else the error that ends the call."""
        if isinstance(error.exception, NotSent | Busy):
            return error
        failed_at, pacer = time.monotonic(), self.pacer
        is_refused = call.was_refused and call.policy.should_retry(error)
        if is_refused and has_alternative():
            return error.replace(exception=Busy(is_answering=pacer.may_be_throttling(call)))
        wait = call.policy.wait_before(call.retries + 1, error) if call.is_outermost else None
        if is_refused:
            # Before the provider's first answer, wait for the calls in flight to show whether it only throttles.
            until = call.give_up_at if wait is None else min(failed_at + call.policy.initial_backoff, call.give_up_at)
            while (
                not (pacer.is_answering or self.closed) and pacer.may_be_throttling(call) and time.monotonic() < until
            ):
                await pacer.sleep(min(time.monotonic() + _POLL_SECONDS, until))
        if is_refused and pacer.is_answering:
            wait = error.retry_after or (0.0 if call.is_slowed else call.policy.backoff(1))
            if failed_at + wait >= call.give_up_at:
                return error
        elif wait is None or (call.deadline is not None and failed_at + wait >= call.deadline):
            return error
        else:
            call.retries += 1
        call.repeats += 1
        events.ATTEMPT_RETRYING.log(
            attempt=call.repeats,
            error_kind=error.kind.label,
            status_code=error.status_code,
            retry_after=error.retry_after,
        )
        await pacer.sleep(failed_at + wait)
        if self.closed or self.inner.closed:
            return DecisionError.disposed()
        return None if await may_retry(error) else error

    async def _release(self) -> None:
        self.pacer.close()
        await super()._release()


class _Call(single_attempt, Attempt):
    """One call's attempts. Inside its `with` block, retry stages further in try once."""

    policy: DecisionRetryOptions
    retries = 0
    repeats = 0  # retries, and the attempts after a refusal that used up none
    was_refused = False  # whether the latest attempt got a 429 that is worth waiting out
    is_slowed = False  # whether the pacer will space the next attempt, which then needs no backoff

    def __init__(self, options: DecisionRetryOptions, deadline: float | None) -> None:
        self.deadline = deadline
        outer = outer_retry()
        self.is_outermost = outer is None
        self.policy = options if outer is None else outer.policy or options

    @cached_property
    def give_up_at(self) -> float:
        """When this call stops waiting for the provider's limit, counted from its first wait."""
        return end_of_wait(self.deadline)
