"""What escalation, fallback and hedging share: names, budgets, building a path, and racing two calls."""

import asyncio
import contextlib
import contextvars
import time
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from math import inf
from typing import Any
from weakref import WeakKeyDictionary

from .._core.checks import check_flag, check_text, is_blank
from ..minos import (
    CallStatus,
    DecisionCall,
    DecisionClient,
    DecisionClientMetadata,
    DecisionError,
    DecisionErrorKind,
    DecisionPath,
    DecisionRequest,
    DecisionResponse,
    QuestionRoute,
    QuestionSet,
    RouteReason,
)
from ..minos.calls import DeadlineExceeded, RejectedResponse, Result
from .base import DelegatingDecisionClient, check_seconds
from .costs import PRIMARY, answered_call, total_usage
from .waiting import NotSent


class PathBuilder:
    """Collects the calls that a stage makes for one request, and who answered each question.

    A response that has a path of its own, from a routing stage further in, is spliced in whole.
    """

    calls: list[DecisionCall]
    routes: dict[str, QuestionRoute]

    def __init__(self) -> None:
        self.calls = []
        self.routes = {}

    def add_response(self, name: str, response: DecisionResponse, reason: RouteReason) -> None:
        """The client called `name` answered, for this reason. Its answers replace any earlier ones."""
        if (path := response.path) is None:
            self.calls.append(answered_call(name, response))
            for key, answer in response.answers.items():
                self.routes[key] = QuestionRoute(key, name, reason, answer.certainty)
            return
        renamed = name != PRIMARY  # "primary" further in is the client that this stage knows as `name`
        for call in path.calls:
            if renamed and call.client_name == PRIMARY:
                call = call.replace(client_name=name)
            # A cached response repeats its first path, whose calls were not paid for again.
            self.calls.append(call.replace(is_cached=True) if response.is_cached and not call.is_cached else call)
        for route in path.routes:
            self.routes[route.key] = (
                route.replace(answered_by=name) if renamed and route.answered_by == PRIMARY else route
            )

    def add_error(self, name: str, error: DecisionError) -> None:
        """The client called `name` failed, or refused the call without sending it."""
        if isinstance(error.exception, RejectedResponse):
            call = answered_call(name, error.exception.response)
            self.calls.append(call.replace(status=CallStatus.FAILED, error_kind=error.kind))
        else:
            self.add_call(
                name, CallStatus.SKIPPED if isinstance(error.exception, NotSent) else CallStatus.FAILED, error.kind
            )

    def add_call(self, name: str, status: CallStatus, error_kind: DecisionErrorKind | None = None) -> None:
        """The client called `name` gave no result: it was not called, or was overtaken."""
        self.calls.append(DecisionCall(name, status, error_kind=error_kind))

    def attach(self, response: DecisionResponse, **changes: Any) -> DecisionResponse:
        """The response with this path, the usage of all its calls, and any other changes."""
        path = DecisionPath([self.routes[key] for key in response.answers], self.calls)
        usage = response.usage if len(self.calls) == 1 else total_usage(self.calls)
        return response.replace(path=path, usage=usage, **changes)


class RoutingDecisionClient(DelegatingDecisionClient):
    """A stage that may ask `others`, each with a name or None. `clients()` gives them, with names made distinct.

    `role` names a client that has no metadata. With `close_others`, closing the stage closes them too.
    """

    primary_name: str
    """What a path calls the inner client."""
    budget: float | None
    """The seconds allowed to a request that has no deadline."""

    def __init__(
        self,
        inner: DecisionClient,
        others: Sequence[tuple[str | None, DecisionClient]],
        *,
        role: str = "other",
        primary_name: str = PRIMARY,
        budget: float | None = None,
        close_others: bool = False,
    ) -> None:
        super().__init__(inner)
        self.primary_name = _check_name(primary_name)
        self.budget = None if budget is None else check_seconds(budget, "budget")
        self._close_others = check_flag(close_others, "The option to close")
        chosen = [self.primary_name, *(_check_name(name) for name, _ in others if name is not None)]
        if len(set(chosen)) != len(chosen):
            raise ValueError(f"The clients of a stage need distinct names, not {chosen}.")
        # The names of the routing stages inside end up in the same path.
        nested = inner.get_service(RoutingDecisionClient)
        self._taken: set[str] = {*chosen, *(() if nested is None else nested._taken)}
        self._others = {self._new_name(client, role) if name is None else name: client for name, client in others}

    def clients(self) -> Mapping[str, DecisionClient]:
        """The other clients, by their names in a path."""
        return self._others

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

    def within_budget(self, request: DecisionRequest) -> DecisionRequest:
        """The request, with the budget as its deadline if it has none."""
        if self.budget is None or request.deadline is not None:
            return request
        return request.replace(deadline=time.monotonic() + self.budget)

    async def _release(self) -> None:
        async with contextlib.AsyncExitStack() as closing:  # one that fails to close does not leave the rest open
            for client in self._others.values() if self._close_others else ():
                closing.push_async_callback(client.aclose)
            await super()._release()


def _check_name(name: object) -> str:
    if is_blank(checked := check_text(name, "A client's name")):
        raise ValueError("A client's name must not be blank.")
    return checked


def for_another_provider(request: DecisionRequest, questions: QuestionSet) -> DecisionRequest:
    """The request without the first provider's model name and attempts, which mean nothing to another."""
    return request.replace(questions=questions, model=None, retry_attempt=0)


def logged_kind(error: DecisionError) -> str:
    """The error's kind for a routing stage's log, with names of their own for the errors that a stage makes."""
    match error.exception:
        case DeadlineExceeded():
            return "DeadlineExceeded"
        case RejectedResponse(other_questions=True):
            return "DefinitionMismatch"
    return error.kind.label


class _Timers:
    """Lets the races of one event loop share a timer, since a timer for each would add 3% to a call's CPU.

    The shared timer is due with the earliest race. When it fires, the races that are still running get their own.
    """

    def __init__(self) -> None:
        self.races: dict[Race, tuple[float, contextvars.Context]] = {}
        self.due = inf

    def set_all(self) -> None:
        races, self.races, self.due = self.races, {}, inf
        for race, (due, context) in races.items():
            race._timer = asyncio.get_running_loop().call_at(due, race._start_second, context=context)


_timers: "WeakKeyDictionary[asyncio.AbstractEventLoop, _Timers]" = WeakKeyDictionary()


class Race:
    """Awaits a call, and starts a second one if the first is still running after a delay.

    The first call runs in the caller's own task, so a call that is on time costs no task. An answer of the second
    cancels the first; a failure of the second does not. `cancel` must follow `run`, in a `finally`.
    """

    second: "asyncio.Task[Any] | None" = None
    """The second call, once it has been started."""
    _timeout: asyncio.Timeout | None = None
    _timer: asyncio.TimerHandle | None = None

    def __init__(self, start_second: Callable[[], Coroutine[Any, Any, object]]) -> None:
        self._start = start_second

    async def run(self, first: Awaitable[Result], delay: float) -> Result | None:
        """The first call's result, or None if the second answered before it."""
        loop = asyncio.get_running_loop()
        timers, due = _timers.get(loop) or _timers.setdefault(loop, _Timers()), loop.time() + delay
        timers.races[self] = due, contextvars.copy_context()
        if due < timers.due:
            timers.due = due
            loop.call_at(due, timers.set_all, context=contextvars.Context())
        timeout = self._timeout = asyncio.timeout(None)
        try:
            async with timeout:
                result = await first
        except TimeoutError:
            if not timeout.expired():  # the client's own
                raise
            return None
        finally:
            self._timeout = None
            timers.races.pop(self, None)
            if self._timer is not None:
                self._timer.cancel()
        return None if timeout.expired() else result

    def cancel(self) -> None:
        """Cancel the second call, if it is running."""
        if self.second is not None:
            self.second.cancel()

    def _start_second(self) -> None:
        self.second = asyncio.create_task(self._start())
        self.second.add_done_callback(self._second_ended)

    def _second_ended(self, task: "asyncio.Task[Any]") -> None:
        answered = not task.cancelled() and task.exception() is None and isinstance(task.result(), DecisionResponse)
        if answered and self._timeout is not None:
            self._timeout.reschedule(0)
