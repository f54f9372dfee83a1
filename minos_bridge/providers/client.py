"""The client of every HTTP provider: a wire over a transport."""

from asyncio import CancelledError
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple, TypeVar

from .._core.loops import PerLoop
from .._version import __version__
from ..minos import (
    DecisionCapabilities,
    DecisionClient,
    DecisionClientMetadata,
    DecisionError,
    DecisionErrorKind,
    DecisionRequest,
    DecisionResponse,
    ModelInfo,
    QuestionFailure,
    QuestionSet,
)
from ..wires import Wire
from ..wires.errors import request_id
from .presets import Preset
from .transport import Connections, Failed, NoResponse, Reply, Transport, UnreadableBody
from .watchdog import Watchdog

S = TypeVar("S")

_HEADERS = {
    "Content-Type": "application/json",
    "Accept": "application/json",
    "Accept-Encoding": "gzip",
    "User-Agent": f"minos-bridge/{__version__}",
}
_KEPT_TARGETS = 64


class _Link(NamedTuple):
    """What a client holds on each event loop."""

    connections: Connections
    watchdog: Watchdog


def _open(transport: Transport, timeout: float) -> _Link:
    return _Link(transport.open(), Watchdog(timeout))


async def _close(link: _Link) -> None:
    link.watchdog.cut_all()
    await link.connections.aclose()


class HttpDecisionClient(DecisionClient):
    """Makes one attempt at each call. `connect` builds it under the retry stage, which also keeps the deadline.

    `get_service(Wire)` gives its wire, and `get_service(Preset)` its provider's row.
    """

    metadata: DecisionClientMetadata
    capabilities: DecisionCapabilities

    def __init__(
        self,
        preset: Preset,
        wire: Wire,
        transport: Transport,
        *,
        metadata: DecisionClientMetadata,
        capabilities: DecisionCapabilities,
        models_url: str | None,
        timeout: float,
    ) -> None:
        self.metadata = metadata
        self.capabilities = capabilities
        self._preset = preset
        self._wire = wire
        self._transport = transport
        self._models_url = models_url
        self._timeout = timeout
        self._model = metadata.default_model or ""
        self._targets: dict[str, Any] = {}
        # Neither refers to the client, so a question set or a loop does not keep a dropped client's pool open.
        self._question_failures = partial(_question_failures, metadata.provider_name, capabilities, wire)
        self._links = PerLoop(partial(_open, transport, timeout), _close)

    async def evaluate(self, request: DecisionRequest) -> DecisionResponse | DecisionError:
        """Send the request, unless the provider cannot take it."""
        self.check_open()
        limits, unspoken = request.questions.derived(self._question_failures)
        if failures := (*limits, *self._image_failures(request), *unspoken) if request.images else limits + unspoken:
            return DecisionError.unsupported(failures)
        wire, model = self._wire, request.model or self._model
        if request.images or request.retry_attempt or (target := self._targets.get(model)) is None:
            target = self._target(model, wire.request_headers(request))
            if isinstance(target, DecisionError):
                return target
        reply = await self._send(target, wire.encode(request, model), request)
        if isinstance(reply, DecisionError):
            return reply
        return wire.decode(reply[2], reply[1], request, reply[0])

    async def list_models(self) -> tuple[ModelInfo, ...]:
        """The provider's models. A failure, or a provider that lists none, raises a `DecisionError`."""
        self.check_open()
        if self._models_url is None or not self.capabilities.supports_model_listing:
            return await super().list_models()
        target = self._transport.target(self._models_url, _with_defaults(self._wire.headers(self._model)))
        reply = await self._send(target, None, None)
        if isinstance(reply, DecisionError):
            raise reply
        status, headers, body = reply
        models = self._wire.decode_models(body) if 200 <= status < 300 else self._wire.error(status, headers, body)
        if isinstance(models, DecisionError):
            raise models
        return models

    def _target(self, model: str, added: dict[str, str]) -> Any:
        try:
            target = self._transport.target(self._wire.url(model), _with_defaults(self._wire.headers(model) | added))
        except ValueError as error:
            return DecisionError.unsupported([QuestionFailure("modelName", None, str(error))])
        if not added:
            if len(self._targets) >= _KEPT_TARGETS:
                self._targets.clear()
            self._targets[model] = target
        return target

    def _image_failures(self, request: DecisionRequest) -> Iterator[QuestionFailure]:
        name, most = self.metadata.provider_name, self._preset.max_images
        if not self.capabilities.supports_images:
            yield from self.capabilities.image_failures(name)
            return
        if most is not None and len(request.images) > most:
            message = f"{name} accepts at most {most} images; the request has {len(request.images)}."
            yield QuestionFailure("MIN206", None, message)
        for media_type in sorted({image.media_type for image in request.images}.difference(self._preset.image_types)):
            yield QuestionFailure("MIN206", None, f"{name} does not support {media_type} images.")

    async def _send(self, target: Any, body: bytes | None, request: DecisionRequest | None) -> Reply | DecisionError:
        """One exchange, from connecting to the last byte, within the timeout."""
        connections, watchdog = self._links.get()
        task = watchdog.watch()
        cancellations = task.cancelling()
        failure: BaseException
        try:
            # One resend for a whole call: by a retry, the pool has seen which of its connections are closed.
            return await connections.send(target, body, request is None or not request.retry_attempt)
        except (CancelledError, TimeoutError, NoResponse, UnreadableBody) as error:
            failure = error
        finally:
            was_cut = watchdog.release(task)
        try:
            if isinstance(failure, CancelledError) and (not was_cut or task.cancelling() > cancellations):
                raise failure
            return DecisionError.disposed() if self.closed else self._error(failure, request)
        finally:
            del failure  # its traceback holds this frame

    def _error(self, failure: BaseException, request: DecisionRequest | None) -> DecisionError:
        wire = self._wire
        if isinstance(failure, UnreadableBody):
            if not 200 <= failure.status < 300:
                return wire.error(failure.status, failure.headers, b"", request)
            found = wire.secrets.mask(request_id(failure.headers, wire.id_headers))
            kind = DecisionErrorKind.INVALID_RESPONSE
            return DecisionError(kind, str(failure), status_code=failure.status, request_id=found)
        if isinstance(failure, Failed):
            error = failure.error
            return error.replace(
                message=wire.secrets.message(error.message, request),
                detail=wire.secrets.mask(error.detail),
                request_id=wire.secrets.mask(error.request_id),
            )
        if isinstance(failure, NoResponse):
            said = wire.secrets.message(str(failure), request).rstrip(".")
            message = f"No response from {self.metadata.endpoint}: {said}."
            return DecisionError(DecisionErrorKind.NETWORK, message, exception=ConnectionError(said))
        return DecisionError(DecisionErrorKind.TIMEOUT, f"The request timed out; the timeout is {self._timeout:g} s.")

    def get_service(self, service_type: type[S], key: object = None) -> S | None:
        """As any client, and its `Wire` and its `Preset`."""
        service = super().get_service(service_type, key)
        if service is None and key is None:
            return next((each for each in (self._wire, self._preset) if isinstance(each, service_type)), None)
        return service

    async def _release(self) -> None:
        await self._links.aclose()

    def __repr__(self) -> str:
        return f"<HttpDecisionClient {self.metadata.provider_name} at {self.metadata.endpoint}>"


def _question_failures(
    provider: str, capabilities: DecisionCapabilities, wire: Wire, questions: QuestionSet
) -> tuple[tuple[QuestionFailure, ...], tuple[QuestionFailure, ...]]:
    return capabilities.question_failures(provider, questions), wire.question_failures(provider, questions)


def _with_defaults(headers: dict[str, str]) -> dict[str, str]:
    given = {name.lower() for name in headers}
    return {name: value for name, value in _HEADERS.items() if name.lower() not in given} | headers
