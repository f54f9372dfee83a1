"""The client of every HTTP provider: a wire over a transport.

Invariants:

1. Each event loop has its own connections, opened at its first call and closed with the loop or the client.
2. Every exchange runs under its own `asyncio.timeout`, which its loop lists while the exchange lasts.
3. A timeout is scheduled late, because a timer for each call adds up to a tenth to its CPU. One timer fires when the
   first unscheduled exchange would be due, and schedules those in flight. All have the same limit, so none is overdue.
4. Closing the client expires the timeouts, each on its own loop, so a call in flight returns `Disposed`. A caller's
   own cancellation passes through.
"""

import asyncio
import contextvars
from collections.abc import Iterable, Iterator
from functools import partial
from math import isfinite
from typing import Any, TypeVar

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
from ..wires.base import EXTRA_BODY
from ..wires.errors import member, request_id
from .presets import Preset
from .transport import Connections, HttpResponse, NoResponse, Transport, UnreadableBody

S = TypeVar("S")

_HEADERS = {
    "Content-Type": "application/json",
    "Accept": "application/json",
    "Accept-Encoding": "gzip",
    "User-Agent": f"minos-bridge/{__version__}",
}
_KEPT_TARGETS = 64


class LoopState:
    """A client's connections and exchanges on one event loop."""

    def __init__(self, connections: Connections) -> None:
        self.connections = connections
        self.loop = asyncio.get_running_loop()
        self.in_flight: dict[asyncio.Timeout, tuple[float, object]] = {}
        """The timeout of each exchange, with when it is due and its task."""
        self.timer: asyncio.TimerHandle | None = None

    async def send(self, target: Any, body: Any, seconds: float) -> Any:
        """What the connections give. After so many seconds, or once they are closed, it raises `TimeoutError`."""
        due = self.loop.time() + seconds
        if self.timer is None and isfinite(due):
            self.timer = self.loop.call_at(due, self.schedule_timeouts, context=contextvars.Context())
        async with asyncio.Timeout(None) as timeout:
            self.in_flight[timeout] = due, asyncio.current_task(self.loop)
            try:
                return await self.connections.send(target, body)
            finally:
                del self.in_flight[timeout]

    def schedule_timeouts(self) -> None:
        self.timer = None
        for timeout, (due, _) in self.in_flight.items():
            if timeout.when() is None:
                timeout.reschedule(due)

    async def aclose(self) -> None:
        if self.timer is not None:
            self.timer.cancel()
        for timeout, (_, task) in self.in_flight.items():
            if not timeout.expired() and task is not asyncio.current_task():  # a hook may close the client mid-call
                timeout.reschedule(0)
        await self.connections.aclose()


class HttpDecisionClient(DecisionClient):
    """Makes one attempt at each call. `connect` builds it under the retry stage, which also keeps the deadline.

    `get_service` gives its `Wire`, its provider's `Preset`, and its other `services`. A subclass that answers in
    another way overrides `_answer`, and makes its exchange with `_send`.
    """

    metadata: DecisionClientMetadata
    capabilities: DecisionCapabilities
    sends_extra_body: bool
    """Whether the client obeys a request's `minos.extraBody` extension."""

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
        services: Iterable[object] = (),
    ) -> None:
        self.metadata = metadata
        self.capabilities = capabilities
        self.sends_extra_body = preset.takes_request_members
        self._preset = preset
        self._wire = wire
        self._transport = transport
        self._models_url = models_url
        self._timeout = timeout
        self._services = (wire, preset, *services)
        self._model = metadata.default_model or ""
        self._targets: dict[str, Any] = {}
        # Neither refers to the client, so a question set or a loop does not keep a dropped client's pool open.
        self._question_failures = partial(_question_failures, metadata.provider_name, capabilities, wire)
        self._per_loop = PerLoop(lambda: LoopState(transport.open()), LoopState.aclose)

    async def evaluate(self, request: DecisionRequest) -> DecisionResponse | DecisionError:
        """Send the request, unless the provider cannot take it."""
        self.check_open()
        over_limits, not_expressible = request.questions.derived(self._question_failures)
        if request.images:
            over_limits += tuple(self._image_failures(request))
        if over_limits or not_expressible:
            return DecisionError.unsupported(over_limits + not_expressible)
        return await self._answer(request, request.model or self._model)

    async def _answer(self, request: DecisionRequest, model: str) -> DecisionResponse | DecisionError:
        """The outcome of a request that has passed the checks."""
        wire = self._wire
        if request.extensions and (added := member(request.extensions.get(EXTRA_BODY), self.metadata.provider_name)):
            try:
                wire = wire.with_extra_body(added)
            except (TypeError, ValueError) as error:
                return DecisionError.unsupported([QuestionFailure("extraBody", None, str(error))])
        target = self._target(model, wire.request_headers(request))
        if isinstance(target, DecisionError):
            return target
        response = await self._send(target, wire.encode(request, model), request)
        if isinstance(response, DecisionError):
            return response
        status, headers, body = response
        result = wire.decode(body, headers, request, status)
        # A server that has the route names the model that it lacks.
        hint = self._preset.no_route_hint if status == 404 and b"model" not in body.lower() else None
        if hint and isinstance(result, DecisionError):
            return result.replace(message=f"{result.message.rstrip('.')}. {hint}")
        return result

    async def list_models(self) -> tuple[ModelInfo, ...]:
        """The provider's models. A failure, or a provider that lists none, raises a `DecisionError`."""
        self.check_open()
        if self._models_url is None or not self.capabilities.supports_model_listing:
            return await super().list_models()
        target = self._transport.target(self._models_url, _with_defaults(self._wire.headers(self._model)))
        response = await self._send(target, None, None)
        if isinstance(response, DecisionError):
            raise response
        status, headers, body = response
        models = self._wire.decode_models(body) if 200 <= status < 300 else self._wire.error(status, headers, body)
        if isinstance(models, DecisionError):
            raise models
        return models

    def _target(self, model: str, added_headers: dict[str, str]) -> Any:
        """The transport's target for the model, or the error for a name that cannot be sent."""
        if not added_headers and (target := self._targets.get(model)) is not None:
            return target
        try:
            url, headers = self._wire.url(model), self._wire.headers(model) | added_headers
            target = self._transport.target(url, _with_defaults(headers))
        except ValueError as error:
            return DecisionError.unsupported([QuestionFailure("modelName", None, str(error))])
        if not added_headers:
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

    async def _send(self, target: Any, body: Any, request: DecisionRequest | None) -> HttpResponse | DecisionError:
        """One exchange, from connecting to the last byte, within the timeout. An error quotes neither key nor state."""
        if self.closed:
            return DecisionError.disposed()
        state = self._per_loop.get()
        try:
            return await state.send(target, body, self._timeout)  # type: ignore[no-any-return]
        except (TimeoutError, NoResponse, UnreadableBody) as failure:
            return DecisionError.disposed() if self.closed else self._error(failure, request)
        except RuntimeError:  # from aiohttp, if closing came between two pieces of the body
            if not self.closed:
                raise
            return DecisionError.disposed()

    def _error(self, failure: Exception, request: DecisionRequest | None) -> DecisionError:
        wire = self._wire
        if isinstance(failure, UnreadableBody):
            if not 200 <= failure.status < 300:
                return wire.error(failure.status, failure.headers, b"", request)
            found = wire.secrets.mask(request_id(failure.headers, wire.id_headers))
            kind = DecisionErrorKind.INVALID_RESPONSE
            return DecisionError(kind, str(failure), status_code=failure.status, request_id=found)
        if isinstance(failure, NoResponse):
            reason = wire.secrets.message(str(failure), request).rstrip(".")
            return DecisionError(
                DecisionErrorKind.NETWORK,
                f"No response from {self.metadata.endpoint}: {reason}.",
                retry_after=0 if failure.was_stale else None,
                exception=ConnectionError(reason),
            )
        return timed_out(self._timeout)

    def get_service(self, service_type: type[S], key: object = None) -> S | None:
        """As any client, and its wire, its preset and its other services."""
        service = super().get_service(service_type, key)
        if service is None and key is None:
            return next((service for service in self._services if isinstance(service, service_type)), None)
        return service

    async def _release(self) -> None:
        await self._per_loop.aclose()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.metadata.provider_name} at {self.metadata.endpoint}>"


def timed_out(seconds: float) -> DecisionError:
    """The error for an attempt that outlasted its timeout."""
    limit = f"; the timeout is {seconds:g} s" if isfinite(seconds) else ""
    return DecisionError(DecisionErrorKind.TIMEOUT, f"The request timed out{limit}.")


def _question_failures(
    provider: str, capabilities: DecisionCapabilities, wire: Wire, questions: QuestionSet
) -> tuple[tuple[QuestionFailure, ...], tuple[QuestionFailure, ...]]:
    return capabilities.question_failures(provider, questions), wire.question_failures(provider, questions)


def _with_defaults(headers: dict[str, str]) -> dict[str, str]:
    names = {name.lower() for name in headers}
    return {name: value for name, value in _HEADERS.items() if name.lower() not in names} | headers
