"""A user's function as a Minos client."""

import inspect
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, TypeVar

from .._core.checks import check_optional_text, type_name, wrong_type
from .._core.loops import PerLoop
from ..minos import (
    Answer,
    DecisionCapabilities,
    DecisionClient,
    DecisionClientMetadata,
    DecisionError,
    DecisionErrorKind,
    DecisionRequest,
    DecisionResponse,
    Question,
)
from ..minos.answers import answer_from_probabilities
from ..providers import RequestSettings
from ..providers.client import LoopState, timed_out
from ..providers.factory import check_model, check_timeout
from ..providers.threads import Workers

S = TypeVar("S")

PROVIDER = "function"


class FunctionDecisionClient(DecisionClient):
    """Makes one attempt at each call, by calling `function(state, questions)`. `wrap` builds it."""

    metadata: DecisionClientMetadata
    capabilities: DecisionCapabilities

    def __init__(
        self,
        function: Callable[..., Any],
        *,
        model: str | None = None,
        timeout: float | None = None,
        capabilities: DecisionCapabilities | None = None,
        cache_scope: str | None = None,
    ) -> None:
        try:
            with suppress(ValueError):  # a compiled function may have no signature
                inspect.signature(function, follow_wrapped=False).bind("state", "questions")
        except TypeError as error:
            raise TypeError(
                f"A wrapped function must take (state, questions), and this one does not: {error}."
            ) from None
        if not isinstance(capabilities, DecisionCapabilities | None):
            raise wrong_type(capabilities, "capabilities", "a DecisionCapabilities")
        if capabilities and (capabilities.supports_images or capabilities.supports_model_listing):
            raise ValueError(
                "A wrapped function gets no images and lists no models. Subclass DecisionClient for those."
            )
        self.function = function
        self._model = check_model(_name_of(function) if model is None else model)
        self._timeout = check_timeout(timeout)
        version = check_optional_text(cache_scope, "cache_scope")
        self._settings = RequestSettings.of({"version": version}) if version else None
        self.metadata = DecisionClientMetadata(PROVIDER, None, self._model, cache_scope)
        self.capabilities = capabilities or DecisionCapabilities()
        self._question_failures = partial(self.capabilities.question_failures, self._model)
        self._per_loop = PerLoop(lambda: LoopState(_Calls(function)), LoopState.aclose)

    async def evaluate(self, request: DecisionRequest) -> DecisionResponse | DecisionError:
        """The function's answers, checked. An exception other than a `DecisionError` is raised."""
        self.check_open()
        if not request.questions:
            return DecisionError(DecisionErrorKind.VALIDATION, "The request has no questions.")
        failures = request.questions.derived(self._question_failures)
        if request.images:
            failures = (*failures, *self.capabilities.image_failures(self._model))
        if failures:
            return DecisionError.unsupported(failures)
        try:
            result = await self._per_loop.get().send(None, request, self._timeout)
        except TimeoutError:
            return DecisionError.disposed() if self.closed else timed_out(self._timeout)
        if isinstance(result, _Raised) and not isinstance(result := result.exception, DecisionError):
            raise result
        return result if isinstance(result, DecisionError) else self._response(request, result)

    def _response(self, request: DecisionRequest, returned: object) -> DecisionResponse | DecisionError:
        if not isinstance(returned, Mapping):
            return _invalid(f"{self._model} must return a mapping by question key, not {type_name(returned)}.")
        answers = {}
        for key, question in request.questions.items():
            if key not in returned:
                return _invalid(f"{self._model} gave no answer to {key!r}.")
            try:
                answers[key] = _answer(question, returned[key])
            except (TypeError, ValueError) as error:
                return _invalid(f"The answer of {self._model} to {key!r} cannot be used. {error}")
        return DecisionResponse(request.questions, answers, model=self._model)

    def get_service(self, service_type: type[S], key: object = None) -> S | None:
        """As any client, and `RequestSettings` for its `cache_scope`."""
        service = super().get_service(service_type, key)
        return self._settings if service is key is None and isinstance(self._settings, service_type) else service

    async def _release(self) -> None:
        await self._per_loop.aclose()

    def __repr__(self) -> str:
        return f"<FunctionDecisionClient {self._model}>"


def _name_of(function: Any) -> str:
    while isinstance(function, partial):
        function = function.func
    return str(getattr(function, "__name__", type(function).__name__))


def _answer(question: Question, returned: Any) -> Answer:
    is_numpy_label = getattr(returned, "ndim", None) == 0 and getattr(returned.dtype, "kind", "f") in "biu"
    if isinstance(returned, str | int) or is_numpy_label:
        raise ValueError(
            "It is a label, which would pose as certainty and never escalate. Give probabilities, as floats."
        )
    return answer_from_probabilities(question, returned)


def _invalid(message: str) -> DecisionError:
    return DecisionError(DecisionErrorKind.INVALID_RESPONSE, message)


class _Raised(NamedTuple):
    """The function's exception, as a value. Its own `TimeoutError` must not be taken for ours."""

    exception: Exception


class _Calls:
    """Calls the function from one event loop: on that loop if it is async, and else on a thread."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        is_async = inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)
        self._workers = None if is_async else Workers()

    async def send(self, target: None, request: Any) -> Any:
        call = partial(self._function, request.state, request.questions)
        try:
            result = call() if self._workers is None else await self._workers.run(call)
            return await result if inspect.isawaitable(result) else result
        except Exception as error:
            return _Raised(error)

    async def aclose(self) -> None:
        if self._workers is not None:
            self._workers.close()
