"""The base class of every Minos client."""

import time
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, AsyncIterable, Coroutine, Generator, Iterable, Mapping
from typing import Any, TypeAlias, TypedDict, TypeVar, Unpack, overload

from .._core import loops
from .._core.checks import check_number, wrong_type
from .._core.closing import Closeable
from .batches import DEFAULT_CONCURRENCY, checked_concurrency, in_order, in_order_sync
from .calls import call
from .content import DecisionImage
from .errors import DecisionError, DecisionErrorKind
from .metadata import DecisionCapabilities, DecisionClientMetadata, ModelInfo
from .questions import QuestionSet
from .request import DecisionRequest
from .response import DecisionResponse
from .typed.classes import QuestionMapping, Typed, bind, questions_of

S = TypeVar("S")

Requests: TypeAlias = Iterable[DecisionRequest] | AsyncIterable[DecisionRequest]


class AskOptions(TypedDict, total=False):
    """The keywords of `ask`. All but `timeout` go to its `DecisionRequest` as they are."""

    timeout: float | None
    model: str | None
    images: Iterable[DecisionImage]
    deadline: float | None
    extensions: Mapping[str, Any] | None


class DecisionClient(Closeable, ABC):
    """Answers questions about a state.

    A subclass writes `evaluate`, may set `metadata` and `capabilities`, and frees what it holds in an
    `aclose` that calls this one. `ask`, the batches and every stage hold it to the rules of a provider: it gets no
    request that its capabilities rule out, a `DecisionError` that it raises counts as returned, a result that is
    not a valid response to the request becomes `InvalidResponse`, and it is cancelled at the request's deadline.
    """

    metadata: DecisionClientMetadata | None = None
    """The provider behind this client, if it says."""
    capabilities: DecisionCapabilities | None = None
    """What this client can be asked, if it says."""

    _checks_itself: bool = False  # whether `call` may skip its checks of the request and the result
    _keeps_deadlines: bool = False  # whether `call` may leave the deadline to this client

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        # This package's clients make the same checks while they work, so `call` need not repeat them at every stage.
        package = cls.__module__.split(".")[:2]
        cls._checks_itself = package[0] == "minos_bridge" and package[-1] != "testing"

    def _declared_capabilities(self) -> DecisionCapabilities | None:
        """The capabilities to check a request against before this client is called."""
        return self.capabilities

    @abstractmethod
    async def evaluate(self, request: DecisionRequest) -> DecisionResponse | DecisionError:
        """Answer the request. A failed call is returned, not raised; cancellation passes through."""

    def evaluate_sync(self, request: DecisionRequest) -> DecisionResponse | DecisionError:
        """`evaluate`, for blocking code."""
        return loops.run(self._evaluate_one(request))

    @overload
    async def ask(self, state: object, questions: type[Typed], **options: Unpack[AskOptions]) -> Typed: ...
    @overload
    async def ask(
        self, state: object, questions: QuestionMapping, **options: Unpack[AskOptions]
    ) -> DecisionResponse: ...
    async def ask(self, state: object, questions: Any, **options: Unpack[AskOptions]) -> Any:
        """Ask the questions about the state. A failed call raises its `DecisionError`.

        A `QuestionSet` or any mapping of questions or System One dicts gives the `DecisionResponse`. A
        `TypedQuestions` class or a pydantic model gives an instance of it. `timeout` is the seconds allowed to the
        whole call, retries and waits included. The other options are a `DecisionRequest`'s: `model`, `images`,
        `deadline` and `extensions`.
        """
        self.check_open()
        asked = questions if type(questions) is QuestionSet else questions_of(questions)
        arguments: Any = options
        if (timeout := arguments.pop("timeout", None)) is not None:
            arguments["deadline"] = _deadline_in(timeout, options.get("deadline"))
        result = await call(self, DecisionRequest(state, asked, **arguments))
        if isinstance(result, DecisionError):
            raise result.with_traceback(None)
        return bind(result, questions) if isinstance(questions, type) else result

    @overload
    def ask_sync(self, state: object, questions: type[Typed], **options: Unpack[AskOptions]) -> Typed: ...
    @overload
    def ask_sync(
        self, state: object, questions: QuestionMapping, **options: Unpack[AskOptions]
    ) -> DecisionResponse: ...
    def ask_sync(self, state: object, questions: Any, **options: Unpack[AskOptions]) -> Any:
        """`ask`, for blocking code."""
        return loops.run(self.ask(state, questions, **options))

    def evaluate_many(
        self, requests: Requests, *, concurrency: int = DEFAULT_CONCURRENCY
    ) -> AsyncGenerator[DecisionResponse | DecisionError, None]:
        """Evaluate requests, `concurrency` at a time, and yield each result in order as soon as it is ready.

        The input is read as calls start, so it may be endless. Wrap a plain iterable that waits for its items in
        `read_in_thread`. Closing the generator, or cancelling its consumer, cancels the calls in flight.
        """
        return in_order(self._evaluate_one, requests, checked_concurrency(concurrency))

    def evaluate_many_sync(
        self, requests: Requests, *, concurrency: int = DEFAULT_CONCURRENCY
    ) -> Generator[DecisionResponse | DecisionError, None, None]:
        """`evaluate_many`, for blocking code. Calls in flight go on while the caller works on a result."""
        return in_order_sync(self._evaluate_one, requests, checked_concurrency(concurrency))

    def _evaluate_one(self, request: DecisionRequest) -> Coroutine[Any, Any, DecisionResponse | DecisionError]:
        if type(request) is not DecisionRequest:
            raise wrong_type(request, "A request", "a DecisionRequest")
        return call(self, request)

    async def list_models(self) -> tuple[ModelInfo, ...]:
        """The provider's models. A failure, or a provider that lists none, raises a `DecisionError`."""
        name = type(self).__name__ if self.metadata is None else self.metadata.provider_name
        raise DecisionError(DecisionErrorKind.UNSUPPORTED, f"{name} does not list its models.")

    def get_service(self, service_type: type[S], key: object = None) -> S | None:
        """An instance of the type from this client or one that it wraps, outermost first; None if there is none."""
        if key is None:
            for service in (self, self.metadata, self.capabilities):
                if isinstance(service, service_type):
                    return service
        return None

    def get_required_service(self, service_type: type[S], key: object = None) -> S:
        """`get_service`, but a missing service is a `LookupError`."""
        service = self.get_service(service_type, key)
        if service is None:
            raise LookupError(f"This {type(self).__name__} has no service of type {service_type.__name__}.")
        return service


def _deadline_in(timeout: float, deadline: float | None) -> float:
    if not check_number(timeout, "timeout") > 0:
        raise ValueError("timeout must be more than 0 seconds.")
    if deadline is not None:
        raise TypeError("Give either timeout or deadline, not both.")
    return time.monotonic() + timeout
