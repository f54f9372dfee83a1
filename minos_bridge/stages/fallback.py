"""Asks other providers, in order, when the first one fails, hangs or is known to be down.

One request's walk along the chain is a `_Walk`. Its invariants:

1. Each client is taken from the chain once, in order, by the walk's own task or by the task that overtakes it.
2. The first answer wins, and every other call of the walk is then cancelled. The exception is an overtaken call of a
   client that has never answered or is being probed. It has a task of its own, and runs on until its attempt ends or
   the stage is closed, so that the client's usual time is learned.
3. After an error that `should_fall_back` rejects, no further client is asked, and the calls that overtook that one are
   cancelled. Unless a call that was asked earlier still answers, that error is the result.
4. Clients that were passed over, as throttled or down, get a turn only after all the others have failed.
"""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import NamedTuple

from .._core.checks import check_flag, wrong_type
from ..minos import (
    CallStatus,
    DecisionClient,
    DecisionError,
    DecisionErrorKind,
    DecisionRequest,
    DecisionResponse,
    RouteReason,
)
from ..minos.calls import DeadlineExceeded, Result
from . import events
from .base import check_seconds, minos_client
from .context import before_each_retry, single_attempt, unless_busy
from .costs import PRIMARY
from .health import Health
from .routing import PathBuilder, Race, RoutingDecisionClient, for_another_provider, logged_kind
from .waiting import Busy, NotSent

_FINAL = frozenset(DecisionErrorKind[name] for name in ("VALIDATION", "INVALID_QUESTIONS", "DISPOSED", "REFUSED"))


def is_provider_failure(error: DecisionError) -> bool:
    """The default `should_fall_back`: any failure except a bad request, a refusal or a closed client."""
    return error.kind not in _FINAL


@dataclass(frozen=True, slots=True)
class FallbackStep:
    """A client to fall back to, its name in the path, and the seconds to keep for it before a deadline."""

    client: DecisionClient
    _: KW_ONLY
    name: str | None = None
    expected_latency: float = 0.0

    def __post_init__(self) -> None:
        minos_client(self.client, "A fallback step")
        check_seconds(self.expected_latency, "expected_latency", allow_zero=True)


class _Link(NamedTuple):
    """One client of the chain. `reserve` is the least time that a later one needs."""

    position: int
    name: str
    client: DecisionClient
    expected_latency: float
    reserve: float
    health: Health


class FallbackDecisionClient(RoutingDecisionClient):
    """Asks each step in turn after the inner client fails, until one answers.

    A client that keeps failing is skipped until it answers a probe. One that is far slower than usual is
    overtaken, unless `overtake` is False: the next is asked too, and the first answer wins.

    A step is a client or a `FallbackStep`. `budget` is the seconds allowed to a request that has no deadline.
    Closing the stage closes the steps only with `close_steps`.
    """

    steps: tuple[FallbackStep, ...]
    """The steps after the inner client, each with its name."""

    def __init__(
        self,
        inner: DecisionClient,
        *steps: DecisionClient | FallbackStep,
        should_fall_back: Callable[[DecisionError], bool] = is_provider_failure,
        overtake: bool = True,
        budget: float | None = None,
        primary_name: str = PRIMARY,
        close_steps: bool = False,
    ) -> None:
        if not steps:
            raise ValueError("Fallback needs at least one client to fall back to.")
        if not callable(should_fall_back):
            raise wrong_type(should_fall_back, "should_fall_back", "a function")
        unnamed = [step if isinstance(step, FallbackStep) else FallbackStep(step) for step in steps]
        others = [(step.name, step.client) for step in unnamed]
        super().__init__(
            inner, others, role="fallback", primary_name=primary_name, budget=budget, close_others=close_steps
        )
        self.steps = tuple(replace(step, name=name) for step, name in zip(unnamed, self.clients(), strict=True))
        self.should_fall_back = should_fall_back
        self.overtake = check_flag(overtake, "overtake")
        needs = [0.0, *(step.expected_latency for step in self.steps)]
        self._chain = [
            _Link(position, name, client, needs[position], min(needs[position + 1 :], default=0.0), Health(name))
            for position, (name, client) in enumerate({self.primary_name: inner, **self.clients()}.items())
        ]
        self._running_on: set[asyncio.Task[Result]] = set()

    @property
    def healthy(self) -> Mapping[str, bool]:
        """By name, whether each client is being asked. False means that it gets only probes."""
        return {link.name: link.health.error is None for link in self._chain}

    def cache_identity(self) -> Sequence[object]:
        """The names and the order of the clients."""
        return "fallback", self.primary_name, self.inner, list(self.clients().items())

    async def evaluate(self, request: DecisionRequest) -> Result:
        """The first answer, or the error of the last client called. The inner client's own answer gets no path."""
        self.check_open()
        walk = _Walk(self, self.within_budget(request))
        response = await walk.ask_the_rest()
        if response is not None and len(walk.turns) == 1:
            return response
        if response is None:
            response = await walk.return_to_those_passed_over()
        return DecisionError.disposed() if self.closed and len(walk.turns) > 1 else walk.result(response)

    def _moves_on(self, error: DecisionError) -> bool:
        return error.kind is not DecisionErrorKind.DISPOSED and self.should_fall_back(error)

    async def _release(self) -> None:
        for task in self._running_on.copy():
            with contextlib.suppress(RuntimeError):  # its loop is closed
                task.get_loop().call_soon_threadsafe(task.cancel)
        await super()._release()


_TOO_SLOW = DecisionError(DecisionErrorKind.TIMEOUT, "The client is slower than usual.", exception=DeadlineExceeded())
_THROTTLED = DecisionError(DecisionErrorKind.RATE_LIMITED, "The client is at its provider's limit.")


class _Turn:
    """One client's part in a walk. Every call has the status `OVERTAKEN`, which stands only if it gets no `result`."""

    __slots__ = ("link", "result", "status")

    def __init__(self, link: _Link, status: CallStatus, result: Result | None = None) -> None:
        self.link = link
        self.status = status
        self.result = result

    @property
    def was_called(self) -> bool:
        return self.status is CallStatus.OVERTAKEN

    @property
    def error(self) -> DecisionError | None:
        return self.result if isinstance(self.result, DecisionError) else None


class _Walk:
    """One request's progress along the chain."""

    next = 0
    """The position of the first client that has not had its turn."""
    final: _Turn | None = None
    """The turn whose error ended the walk."""
    unlogged: _Turn | None = None
    """The latest failure. It is logged when another client is asked, or else as the end of the chain."""
    cutoff: float | None = None
    """When the latest call is ended, to keep time for the steps after it."""

    def __init__(self, stage: FallbackDecisionClient, request: DecisionRequest) -> None:
        self.stage = stage
        self.request = request
        self.turns: list[_Turn] = []

    async def ask_the_rest(self) -> DecisionResponse | None:
        """Ask the clients that have not had their turn, until one answers."""
        stage = self.stage
        while self.next < len(stage._chain) and self.final is None and not stage.closed:
            link = stage._chain[self.next]
            self.next += 1
            error = link.health.error
            if link.position and not self._has_time_for(link):
                events.FALLBACK_STEP_SKIPPED_FOR_TIME.log(step=link.name)
                self.turns.append(_Turn(link, CallStatus.NOT_CALLED_NO_TIME_LEFT))
            elif error is not None and not link.health.take_probe(time.monotonic()) and stage._moves_on(error):
                events.FALLBACK_STEP_SKIPPED.log(step=link.name, error_kind=error.kind.label)
                self.turns.append(_Turn(link, CallStatus.SKIPPED, error))
            elif (response := await self._ask(link)) is not None:
                return response
        return None

    async def return_to_those_passed_over(self) -> DecisionResponse | None:
        """Wait for the clients that were throttled. Then try one that is down, unless a probe just has."""
        links = [turn.link for turn in self.turns if turn.was_called and turn.error and _is_busy(turn.error)]
        if not any(turn.was_called and turn.link.health.error is not None for turn in self.turns):
            links += [turn.link for turn in self.turns if turn.status is CallStatus.SKIPPED][:1]
        for link in links:
            if self.final is None and not self.stage.closed and (response := await self._ask(link)) is not None:
                return response
        return None

    def result(self, response: DecisionResponse | None) -> Result:
        """The response with its path, or the error that ends the call."""
        called = [turn for turn in self.turns if turn.was_called]
        if response is None:
            last = self.final or (called or self.turns)[-1]
            if last.error is not None and len(self.turns) > 1:
                kind, position = logged_kind(last.error), self.turns[-1].link.position
                events.FALLBACK_EXHAUSTED.log(
                    steps_tried=len(called), error_kind=kind, step=last.link.name, position=position
                )
            return last.error or DecisionError.disposed()
        path = PathBuilder()
        for turn in self.turns:
            name, position = turn.link.name, turn.link.position
            if turn.result is response:
                path.add_response(name, response, RouteReason.FELL_BACK if position else RouteReason.CONFIDENT)
                if position:
                    events.FELL_BACK.log(step=name, steps_tried=len(called), position=position)
            elif turn.was_called and turn.error is not None:
                path.add_error(name, turn.error)
            else:
                path.add_call(name, turn.status, turn.error and turn.error.kind)
        return path.attach(response)

    def _has_time_for(self, link: _Link) -> bool:
        if (deadline := self.request.deadline) is None:
            return True
        now = time.monotonic()
        # A busy loop may end the previous call late. That must not take away the time that was kept for this step.
        return now < deadline and min(now, self.cutoff or now) <= deadline - link.expected_latency

    async def _ask(self, link: _Link) -> DecisionResponse | None:
        """The answer of this client, or of one that overtook it."""
        stage, health, started = self.stage, link.health, time.monotonic()
        if self.unlogged is not None:
            _log_failure(self.unlogged)
            self.unlogged = None
        self.turns.append(turn := _Turn(link, CallStatus.OVERTAKEN))
        is_last = self.next == len(stage._chain)
        if is_last or not stage.overtake:
            return self._settle(turn, await self._call(link, started, is_last))
        own_task, call = None, self._call(link, started, is_last)
        if health.usual is None or health.error is not None:  # its time is worth learning
            with before_each_retry(self._unless_answered):
                own_task = asyncio.ensure_future(call)
        race = Race(partial(self._overtake, link))
        try:
            first: Awaitable[Result] = call if own_task is None else asyncio.shield(own_task)
            result = await race.run(first, self._overtake_after(link, started))
            if result is None:
                health.failed(_TOO_SLOW, self.request, started, time.monotonic())
                if own_task is not None:
                    stage._running_on.add(own_task)
                    own_task.add_done_callback(stage._running_on.discard)
                    own_task = None
            elif (response := self._settle(turn, result)) is not None or self.final is turn:
                return response
            overtaking: DecisionResponse | None = None if race.second is None else await race.second
            return overtaking
        finally:
            race.cancel()
            if own_task is not None:
                own_task.cancel()

    async def _call(self, link: _Link, started: float, is_last: bool) -> Result:
        """One client's result, which is also noted in its health."""
        request = for_another_provider(self.request, self.request.questions) if link.position else self.request
        self.cutoff = None
        if link.reserve and not is_last and request.deadline is not None and request.deadline - link.reserve > started:
            self.cutoff = request.deadline - link.reserve
        if is_last:
            result = await self.stage.call(link.client, request)
        elif link.health.error is not None and self._has_healthy_step():
            with single_attempt(), unless_busy(self._has_alternative):  # a probe should not keep its caller waiting
                result = await self.stage.call(link.client, request, self.cutoff)
        else:
            with unless_busy(self._has_alternative):
                result = await self.stage.call(link.client, request, self.cutoff)
        if isinstance(result, DecisionError):
            link.health.failed(result, request, started, time.monotonic())
        elif not result.is_cached:
            link.health.answered(started, time.monotonic())
        return result

    def _settle(self, turn: _Turn, result: Result) -> DecisionResponse | None:
        turn.result = result
        if not isinstance(result, DecisionError):
            return result
        self.unlogged = turn
        if not self.stage._moves_on(result):
            self.final = turn
        return None

    def _overtake_after(self, link: _Link, now: float) -> float:
        delay = link.health.too_slow
        if self.request.deadline is None or link.reserve:
            return delay
        # With no stated latency to keep time for, the next client gets half, unless this one usually needs more.
        left, needs = self.request.deadline - now, 1.25 * (link.health.usual or 0.0)
        return min(delay, max(left / 2, needs if needs < left else 0.0))

    async def _overtake(self, link: _Link) -> DecisionResponse | None:
        if not self.stage._moves_on(_TOO_SLOW):
            return None
        events.FALLBACK_STEP_OVERTAKEN.log(step=link.name)
        return await self.ask_the_rest()

    async def _unless_answered(self, failure: DecisionError | None) -> DecisionError | None:
        """Once the caller has its answer, a retry would only send the state again."""
        return _TOO_SLOW if any(isinstance(turn.result, DecisionResponse) for turn in self.turns) else None

    def _has_healthy_step(self) -> bool:
        return any(link.health.error is None for link in self.stage._chain[self.next :])

    def _has_alternative(self) -> bool:
        return self._has_healthy_step() and self.stage._moves_on(_THROTTLED)


def _is_busy(error: DecisionError) -> bool:
    return isinstance(error.exception, Busy)


def _log_failure(turn: _Turn) -> None:
    assert turn.error is not None
    was_sent = not isinstance(turn.error.exception, NotSent)
    event = events.FALLBACK_STEP_FAILED if was_sent else events.FALLBACK_STEP_SKIPPED
    event.log(step=turn.link.name, error_kind=logged_kind(turn.error))
