"""What a stage tells the stages inside it about the current call.

It travels in context variables, which unlike a request pass through adapters and foreign middleware unchanged.
"""

from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import TYPE_CHECKING, Self, TypeAlias, TypeVar

from .._core.checks import check_optional_text
from ..minos import DecisionError

if TYPE_CHECKING:
    from .retry import DecisionRetryOptions

T = TypeVar("T")

Gate: TypeAlias = Callable[[DecisionError | None], Awaitable[DecisionError | None]]


class single_attempt:
    """A `with` block in which every retry stage tries once, because the caller retries. Clients still pace.

    `policy` is the caller's, if it has one, and tells the stages inside which waits for a limit it accepts.
    """

    def __init__(self, policy: "DecisionRetryOptions | None" = None) -> None:
        self.policy = policy

    def __enter__(self) -> Self:
        self._is_active, self._token = True, single_attempts.set(self)
        return self

    def __exit__(self, *exception: object) -> None:
        self._is_active = False  # so that a task that was started in the block and lives on gets its retries back
        single_attempts.reset(self._token)


single_attempts: ContextVar[single_attempt | None] = ContextVar("minos_single_attempt", default=None)
alternatives: ContextVar[tuple[Callable[[], bool], ...]] = ContextVar("minos_alternatives", default=())
retry_gates: ContextVar[tuple[Gate, ...]] = ContextVar("minos_retry_gates", default=())
side_call_gates: ContextVar[tuple[Gate, ...]] = ContextVar("minos_side_call_gates", default=())
caller: ContextVar[str | None] = ContextVar("minos_caller", default=None)


class setting:
    """A `with` block in which a context variable has a value. It costs a third of a `contextmanager`."""

    __slots__ = ("_token", "_value", "_variable")

    def __init__(self, variable: ContextVar[T], value: T) -> None:
        self._variable = variable
        self._value = value

    def __enter__(self) -> None:
        self._token = self._variable.set(self._value)

    def __exit__(self, *exception: object) -> None:
        self._variable.reset(self._token)


def outer_retry() -> single_attempt | None:
    """The `single_attempt` block that the current call is in, if a stage further out makes the retries."""
    block = single_attempts.get()
    return block if block is not None and block._is_active else None


def unless_busy(check: Callable[[], bool]) -> setting:
    """In this block a throttled client does not queue the call while `check()` is true: it returns `RateLimited`."""
    return setting(alternatives, (check, *alternatives.get()))


def has_alternative() -> bool:
    """Whether a stage further out could have the current call answered elsewhere, so that it should not queue."""
    return any(check() for check in alternatives.get())


def before_each_retry(gate: Gate) -> setting:
    """In this block a retry or a hedge first awaits `gate(failure)`, and is not sent if that returns an error.

    `failure` is the error that is being retried, or None for a hedge. The innermost gate is asked first.
    """
    return setting(retry_gates, (gate, *retry_gates.get()))


async def may_retry(failure: DecisionError | None) -> bool:
    """Await the gates that `before_each_retry` set for the current call. False if one of them forbids the retry."""
    return await first_refusal(retry_gates.get(), failure) is None


async def first_refusal(gates: tuple[Gate, ...], failure: DecisionError | None) -> DecisionError | None:
    """Await each gate in turn, until one returns an error."""
    for gate in gates:
        if (refusal := await gate(failure)) is not None:
            return refusal
    return None


def before_each_side_call(gate: Gate) -> setting:
    """In this block a side call, such as an escalation, first awaits `gate(None)`. An error from it is the result."""
    return setting(side_call_gates, (gate, *side_call_gates.get()))


def on_behalf_of(name: str | None) -> setting:
    """Calls in this block are this caller's: they take turns with other callers' in queues, and are cached apart."""
    return setting(caller, check_optional_text(name, "name"))


def current_caller() -> str | None:
    """The name that `on_behalf_of` gave for the current call."""
    return caller.get()
