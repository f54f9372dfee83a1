"""The base class of every Minos client."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

from .._core import blocking
from .._core.closing import Closeable
from .content import DecisionImage
from .errors import DecisionError, DecisionErrorKind
from .metadata import DecisionCapabilities, DecisionClientMetadata, ModelInfo
from .questions import Question
from .request import DecisionRequest
from .response import DecisionResponse

S = TypeVar("S")


class DecisionClient(Closeable, ABC):
    """Answers questions about a state.

    A subclass writes `evaluate`, may set `metadata` and `capabilities`, and frees what it holds in `aclose`.
    """

    metadata: DecisionClientMetadata | None = None
    """The provider behind this client, if it says."""
    capabilities: DecisionCapabilities | None = None
    """What this client can be asked, if it says."""

    @abstractmethod
    async def evaluate(self, request: DecisionRequest) -> DecisionResponse | DecisionError:
        """Answer the request. A failed call is returned, not raised; cancellation passes through."""

    def evaluate_sync(self, request: DecisionRequest) -> DecisionResponse | DecisionError:
        """`evaluate`, for blocking code."""
        return blocking.run(self.evaluate(request))

    async def ask(
        self,
        state: object,
        questions: Mapping[str, Question],
        *,
        model: str | None = None,
        images: Iterable[DecisionImage] = (),
        deadline: float | None = None,
        extensions: Mapping[str, Any] | None = None,
    ) -> DecisionResponse:
        """Build a `DecisionRequest` and evaluate it. A failed call raises its `DecisionError`."""
        if self.closed:
            raise self._closed_error()
        result = await self.evaluate(
            DecisionRequest(state, questions, model=model, images=images, deadline=deadline, extensions=extensions)
        )
        if isinstance(result, DecisionError):
            raise result.with_traceback(None)
        return result

    def ask_sync(
        self,
        state: object,
        questions: Mapping[str, Question],
        *,
        model: str | None = None,
        images: Iterable[DecisionImage] = (),
        deadline: float | None = None,
        extensions: Mapping[str, Any] | None = None,
    ) -> DecisionResponse:
        """`ask`, for blocking code."""
        return blocking.run(
            self.ask(state, questions, model=model, images=images, deadline=deadline, extensions=extensions)
        )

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
