"""The base class of every upstream client, and what one says about itself."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, TypeVar, final, overload

from .._core import loops
from .._core.checks import check_optional_text
from .._core.closing import Closeable
from .._core.value import Value, value
from .definition import DecisionDefinition, TypedDecisionResponse
from .errors import DecisionProtocolException
from .options import DecisionOptions
from .questions import DecisionKind, DecisionQuestion, DecisionRequest
from .response import DecisionResponse

R = TypeVar("R")
S = TypeVar("S")


@final
@value
class DecisionClientMetadata(Value):
    """The provider behind a client. `supported_kinds` None means unknown; an empty one means none."""

    provider_name: str | None
    provider_uri: str | None
    default_model_id: str | None
    supported_kinds: tuple[DecisionKind, ...] | None

    def __init__(
        self,
        provider_name: str | None = None,
        provider_uri: str | None = None,
        default_model_id: str | None = None,
        supported_kinds: Iterable[DecisionKind] | None = None,
    ) -> None:
        self._provider_name = check_optional_text(provider_name, "provider_name")
        self._provider_uri = check_optional_text(provider_uri, "provider_uri")
        self._default_model_id = check_optional_text(default_model_id, "default_model_id")
        kinds = None if supported_kinds is None else tuple(dict.fromkeys(map(DecisionKind, supported_kinds)))
        self._supported_kinds = kinds


class DecisionClient(Closeable, ABC):
    """A client of the upstream API.

    A subclass writes `get_response`, may set `metadata`, and frees what it holds in an `aclose` that calls
    this one.
    """

    metadata: DecisionClientMetadata | None = None
    """The provider behind this client, if it says."""

    @abstractmethod
    async def get_response(self, request: DecisionRequest, options: DecisionOptions | None = None) -> DecisionResponse:
        """Answer the request. A failed call raises `DecisionClientException` or `DecisionProtocolException`."""

    def get_response_sync(self, request: DecisionRequest, options: DecisionOptions | None = None) -> DecisionResponse:
        """`get_response`, for blocking code."""
        return loops.run(self.get_response(request, options))

    @overload
    async def ask(
        self, state: object, questions: DecisionDefinition[R], options: DecisionOptions | None = None
    ) -> TypedDecisionResponse[R]: ...
    @overload
    async def ask(
        self, state: object, questions: Iterable[DecisionQuestion], options: DecisionOptions | None = None
    ) -> DecisionResponse: ...
    async def ask(self, state: object, questions: Any, options: DecisionOptions | None = None) -> Any:
        """Build the request, call once, and check that the response is to that request.

        Given a `DecisionDefinition`, it asks that definition's questions and binds the response.
        """
        typed = type(questions) is DecisionDefinition
        request = DecisionRequest(state, questions.questions if typed else questions)
        response = await self.get_response(request, options)
        if type(response) is not DecisionResponse:
            raise DecisionProtocolException(f"{type(self).__name__} gave no DecisionResponse.")
        response.validate_against(request)
        return questions.bind(response) if typed else response

    @overload
    def ask_sync(
        self, state: object, questions: DecisionDefinition[R], options: DecisionOptions | None = None
    ) -> TypedDecisionResponse[R]: ...
    @overload
    def ask_sync(
        self, state: object, questions: Iterable[DecisionQuestion], options: DecisionOptions | None = None
    ) -> DecisionResponse: ...
    def ask_sync(self, state: object, questions: Any, options: DecisionOptions | None = None) -> Any:
        """`ask`, for blocking code."""
        return loops.run(self.ask(state, questions, options))

    def get_service(self, service_type: type[S], key: object = None) -> S | None:
        """An object of exactly that type, for that key, or None."""
        if key is None:
            for service in (self, self.metadata):
                if type(service) is service_type:
                    return service
        return None
