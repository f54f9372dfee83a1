"""What escalation and fallback share: names, budgets, the calls of a path, and who is told of them."""

import contextlib
import time
from collections.abc import Sequence
from contextvars import ContextVar
from typing import NamedTuple

from .._core.checks import check_flag, check_text, is_blank
from ..minos import (
    CallStatus,
    DecisionCall,
    DecisionClient,
    DecisionClientMetadata,
    DecisionError,
    DecisionErrorKind,
    DecisionRequest,
    DecisionResponse,
    QuestionSet,
)
from .costs import answered_call
from .deadlines import seconds, was_cut
from .delegating import DelegatingDecisionClient

_FOREIGN = "The response answers other questions than the ones asked."


class Escalation(NamedTuple):
    """A call had unsure questions. `reason` is `escalated`, `no_time_left` or `target_failed`."""

    target: str
    reason: str
    questions: int


class Fallback(NamedTuple):
    """A call went past its first client. `client` answered, or was the last one called."""

    client: str
    answered: bool
    steps: int


routed: ContextVar[list[Escalation | Fallback] | None] = ContextVar("minos_routed", default=None)
"""Set by the telemetry stage. A path cannot serve: a failure has none, and a cached copy repeats an old one."""


def report(outcome: Escalation | Fallback) -> None:
    """Tell the telemetry stage around this call, if there is one."""
    if (outcomes := routed.get()) is not None:
        outcomes.append(outcome)


class RoutingDecisionClient(DelegatingDecisionClient):
    """A stage that may ask other clients than its inner one."""

    primary_name: str
    """What a path calls the inner client."""
    budget: float | None
    """The seconds allowed to a request that has no deadline."""

    def __init__(
        self,
        inner: DecisionClient,
        others: Sequence[tuple[str | None, DecisionClient]],
        *,
        role: str,
        primary_name: str,
        budget: float | None,
        close_others: bool,
    ) -> None:
        super().__init__(inner)
        self.primary_name = _name(primary_name)
        self.budget = None if budget is None else seconds(budget, "budget")
        self._owned = [client for _, client in others] if check_flag(close_others, "The option to close") else []
        given = [self.primary_name, *(_name(name) for name, _ in others if name is not None)]
        if len(set(given)) != len(given):
            raise ValueError(f"The clients of a stage need distinct names, not {given}.")
        # The names of the routing stages inside end up in the same path.
        nested = inner.get_service(RoutingDecisionClient)
        self._taken: set[str] = {*given, *(() if nested is None else nested._taken)}
        self._names = [self._new_name(client, role) if name is None else name for name, client in others]

    def _new_name(self, client: DecisionClient, role: str) -> str:
        metadata = client.get_service(DecisionClientMetadata)
        parts = () if metadata is None else (metadata.provider_name, metadata.default_model)
        name = stem = "/".join(filter(None, parts)) or role
        count = 1
        while name in self._taken:
            count += 1
            name = f"{stem}-{count}"
        self._taken.add(name)
        return name

    def _within_budget(self, request: DecisionRequest) -> DecisionRequest:
        if self.budget is None or request.deadline is not None:
            return request
        return request.replace(deadline=time.monotonic() + self.budget)

    async def _release(self) -> None:
        async with contextlib.AsyncExitStack() as closing:  # one that fails to close does not leave the rest open
            for client in self._owned:
                closing.push_async_callback(client.aclose)
            await super()._release()


def _name(given: object) -> str:
    if is_blank(name := check_text(given, "A client's name")):
        raise ValueError("A client's name must not be blank.")
    return name


def handed_on(request: DecisionRequest, questions: QuestionSet) -> DecisionRequest:
    """The request for another provider, to whom the first one's model name and attempts mean nothing."""
    return request.replace(questions=questions, model=None, retry_attempt=0)


def checked(result: DecisionResponse | DecisionError, asked: QuestionSet) -> DecisionResponse | DecisionError:
    """The result, or `InvalidResponse` in place of a response to other questions."""
    if isinstance(result, DecisionError) or result.questions is asked or result.questions == asked:
        return result
    return DecisionError(DecisionErrorKind.INVALID_RESPONSE, _FOREIGN)


def failed_call(name: str, error: DecisionError, result: DecisionResponse | DecisionError) -> DecisionCall:
    """The path's entry for a call that failed. A response that was rejected has still been paid for."""
    if isinstance(result, DecisionError):
        return DecisionCall(name, CallStatus.FAILED, error_kind=error.kind)
    return answered_call(name, result).replace(status=CallStatus.FAILED, error_kind=error.kind)


def logged_kind(error: DecisionError) -> str:
    """The error's kind for a routing stage's log, which tells the stage's own verdicts from a provider's."""
    if was_cut(error):
        return "DeadlineExceeded"
    return "DefinitionMismatch" if error.message == _FOREIGN else error.kind.label
