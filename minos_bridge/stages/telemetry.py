"""OpenTelemetry spans and metrics for each call."""

import time
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from .._core.imports import needs_extra
from .._version import __version__
from ..minos import (
    DecisionCall,
    DecisionClient,
    DecisionClientMetadata,
    DecisionError,
    DecisionRequest,
    DecisionResponse,
    NoulAnswer,
)
from . import events
from .base import DelegatingDecisionClient, reachable_clients
from .costs import paid_calls, total_usage
from .logs import OPERATION, UNKNOWN, ObservingDecisionClient

if TYPE_CHECKING:
    from opentelemetry.context import Context
    from opentelemetry.metrics import Meter, MeterProvider
    from opentelemetry.trace import Span, TracerProvider

_SCOPE = "Minos"
_SECONDS = [0.01 * 2**power for power in range(14)]
_TOKENS = [float(4**power) for power in range(14)]
_CONFIDENCES = [*(tenths / 10 for tenths in range(1, 10)), 0.95, 0.99]
_PROVIDER_NAMES = {"google": "gcp.gemini"}  # where the semantic conventions have a name of their own
_ESCALATION_REASONS = {
    events.ESCALATED: "escalated",
    events.ESCALATION_SKIPPED_FOR_TIME: "no_time_left",
    events.ESCALATION_TARGET_FAILED: "target_failed",
}
_COUNTED = (
    events.FALLBACK_STEP_SKIPPED,
    events.FALLBACK_STEP_OVERTAKEN,
    events.CLIENT_DOWN,
    events.CLIENT_RECOVERED,
    events.THROTTLED,
    events.QUEUED,
    events.NOT_SENT,
    events.HEDGED,
)
_PORTS = {"http": 80, "https": 443}
_MODALITY = "gen_ai.token.modality"
_KEPT_MODELS = 64


class _Tags:
    """The attributes for one requested model and one served model, for the span and for each kind of metric."""

    def __init__(self, metadata: DecisionClientMetadata | None, model: str | None, served: str | None = None) -> None:
        provider = UNKNOWN if metadata is None else metadata.provider_name
        self.client = {
            "gen_ai.operation.name": "evaluate",
            "gen_ai.provider.name": _PROVIDER_NAMES.get(provider, provider),
            "gen_ai.request.model": model or (None if metadata is None else metadata.default_model) or UNKNOWN,
        }
        self.tokens = _present({**self.client, "gen_ai.response.model": served})
        self.text_tokens = {**self.client, _MODALITY: "text"}
        self.mixed_tokens = {**self.client, _MODALITY: "unknown"}  # an image's tokens are not reported separately
        self.duration = {**self.tokens, **_server(None if metadata is None else metadata.endpoint)}
        self.confidence = {**self.client, "minos.operation": OPERATION}
        self.span = {**self.duration, **self.confidence}


class _Tokens:
    """The histogram and the counter of the input or the output tokens."""

    def __init__(self, meter: "Meter", side: str) -> None:
        self._histogram = meter.create_histogram(
            f"gen_ai.client.inference.operation.{side}_tokens",
            "{token}",
            f"The {side} tokens of a call",
            explicit_bucket_boundaries_advisory=_TOKENS,
        )
        self._counter = meter.create_counter(
            f"gen_ai.client.inference.usage.{side}_tokens", "{token}", f"All {side} tokens"
        )

    def add(
        self, reported: int | None, histogram_tags: dict[str, str], counter_tags: dict[str, str], context: "Context"
    ) -> None:
        if (count := _count(reported)) is not None:
            self._histogram.record(count, histogram_tags, context)
        if count:
            self._counter.add(count, counter_tags, context)


class OpenTelemetryDecisionClient(ObservingDecisionClient):
    """Makes one client span for each call and records its metrics, on the given providers or the global ones.

    No state, question, answer or error message is recorded. It needs the `otel` extra.
    """

    def __init__(
        self,
        inner: DecisionClient,
        *,
        tracer_provider: "TracerProvider | None" = None,
        meter_provider: "MeterProvider | None" = None,
    ) -> None:
        super().__init__(inner)
        with needs_extra("otel", "The OpenTelemetry stage"):
            from opentelemetry import context, metrics, trace
        self._context, self._with_span = context, trace.set_span_in_context
        self._client_kind, self._error_status = trace.SpanKind.CLIENT, trace.StatusCode.ERROR
        self._tracer = trace.get_tracer(_SCOPE, __version__, tracer_provider)
        meter = metrics.get_meter(_SCOPE, __version__, meter_provider)
        self._duration = meter.create_histogram(
            "gen_ai.client.operation.duration", "s", "Duration of a call", explicit_bucket_boundaries_advisory=_SECONDS
        )
        self._input_tokens, self._output_tokens = _Tokens(meter, "input"), _Tokens(meter, "output")
        self._confidence = meter.create_histogram(
            "minos.answer.confidence",
            "1",
            "Confidence of a Choice or Score answer",
            explicit_bucket_boundaries_advisory=_CONFIDENCES,
        )
        self._escalations = meter.create_counter("minos.escalations", "{escalation}", "Calls with an unsure question")
        self._fallbacks = meter.create_counter("minos.fallbacks", "{fallback}", "Calls that went past the first client")
        self._events = meter.create_counter("minos.events", "{event}", "Skips, overtakes, hedges and throttling")
        self._tags_for = lru_cache(_KEPT_MODELS)(partial(_Tags, self.metadata))
        # Tokens are booked to whoever was paid. A name that is not here is the inner client's.
        self._tags_by_client = {
            name: lru_cache(_KEPT_MODELS)(partial(_Tags, client.get_service(DecisionClientMetadata), None))
            for stage in reachable_clients(inner)
            if isinstance(stage, DelegatingDecisionClient)
            for name, client in stage.clients().items()
        }

    def cache_identity(self) -> Sequence[object]:
        """Nothing: this stage changes no answer."""
        return ()

    async def evaluate(self, request: DecisionRequest) -> DecisionResponse | DecisionError:
        """The inner client's result, unchanged."""
        self.check_open()
        model = request.model or self._default_model
        tags = self._tags_for(model)
        attributes = {**tags.span, "minos.request.question_count": len(request.questions)}
        # Not `start_as_current_span`, which costs more, and would put an exception's text on the span.
        span = self._tracer.start_span(f"evaluate {model}", kind=self._client_kind, attributes=attributes)
        token, started = self._context.attach(self._with_span(span)), time.monotonic()
        try:
            try:
                with events.listening(partial(self._on_event, span, tags.client)):
                    result = await self.call(self.inner, request)
            except BaseException as error:
                self._failed(span, tags, started, type(error).__name__, None)
                raise
            if isinstance(result, DecisionError):
                self._failed(span, tags, started, result.kind.label, result.request_id)
            else:
                self._answered(span, model, started, bool(request.images), result)
            return result
        finally:
            self._context.detach(token)
            span.end()

    def _failed(self, span: "Span", tags: _Tags, started: float, kind: str, request_id: str | None) -> None:
        span.set_status(self._error_status)
        span.set_attributes(_present({"error.type": kind, "minos.request_id": request_id}))
        self._duration.record(time.monotonic() - started, {**tags.duration, "error.type": kind})

    def _answered(self, span: "Span", model: str, started: float, has_images: bool, response: DecisionResponse) -> None:
        tags, paid = self._tags_for(model, response.model), paid_calls(response)
        context = self._context.get_current()  # or each measurement would look it up
        self._duration.record(time.monotonic() - started, tags.duration, context)
        if span.is_recording():
            span.set_attributes(_answer_attributes(response, paid))
        for call in paid:
            if (usage := call.usage) is not None:
                other = self._tags_by_client.get(call.client_name)
                payee = self._tags_for(model, call.model) if other is None else other(call.model)
                input_tags = payee.mixed_tokens if has_images else payee.text_tokens
                self._input_tokens.add(usage.input_tokens, payee.tokens, input_tags, context)
                self._output_tokens.add(usage.output_tokens, payee.tokens, payee.text_tokens, context)
        for answer in response.answers.values():
            if not isinstance(answer, NoulAnswer):
                self._confidence.record(answer.confidence, tags.confidence, context)

    def _on_event(self, span: "Span", tags: dict[str, str], event: events.Event, fields: Any) -> None:
        if (reason := _ESCALATION_REASONS.get(event)) is not None:
            if event is events.ESCALATED:
                span.set_attribute("minos.escalation.escalated", fields["question_count"])
            else:
                span.set_attribute("minos.escalation.skipped", reason)
            own = {"minos.escalation.target": fields["target"], "minos.escalation.reason": reason}
            self._escalations.add(1, {**tags, **own})
        elif event in (events.FELL_BACK, events.FALLBACK_EXHAUSTED):
            span.set_attribute("minos.fallback.steps", fields["position"])
            if event is events.FELL_BACK:
                span.set_attribute("minos.fallback.answered_by", fields["step"])
            outcome = "answered" if event is events.FELL_BACK else "exhausted"
            self._fallbacks.add(1, {**tags, "minos.fallback.outcome": outcome, "minos.fallback.client": fields["step"]})
        elif event in _COUNTED:
            if span.is_recording():  # an overtaken call may run on after its span has ended
                span.add_event(f"minos.{event.name}", _present(dict(fields)))
            self._events.add(1, {**tags, "minos.event": event.name, **_present({"minos.client": fields.get("step")})})


def _answer_attributes(response: DecisionResponse, paid: Sequence[DecisionCall]) -> dict[str, Any]:
    attributes: dict[str, Any] = {
        "gen_ai.response.model": response.model,
        "gen_ai.response.id": response.id,
        "minos.cache.hit": response.is_cached or None,
    }
    if (usage := response.usage if response.path is None and paid else total_usage(paid)) is not None:
        attributes["gen_ai.usage.input_tokens"] = _count(usage.input_tokens)
        attributes["gen_ai.usage.output_tokens"] = _count(usage.output_tokens)
        attributes["minos.usage.cost"] = usage.cost
    return _present(attributes)


def _count(reported: int | None) -> int | None:
    """The count, if it fits OpenTelemetry's 64 bits. A server may send any number, and the SDK raises on a huge one."""
    return reported if reported is not None and 0 <= reported < 2**63 else None


def _present(attributes: dict[str, Any]) -> dict[str, Any]:
    return {name: item for name, item in attributes.items() if item is not None}


def _server(endpoint: str | None) -> dict[str, Any]:
    """The endpoint's host and port. The rest of a URL may hold a credential."""
    try:
        url = urlsplit(endpoint or "")
        return _present({"server.address": url.hostname, "server.port": url.port or _PORTS.get(url.scheme)})
    except ValueError:  # a client may describe its endpoint in any text
        return {}
