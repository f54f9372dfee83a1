"""OpenTelemetry spans and metrics for each call."""

import time
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from .._core.imports import needs_extra
from .._version import __version__
from ..minos import DecisionClient, DecisionError, DecisionRequest, DecisionResponse, NoulAnswer
from .costs import total_usage
from .logs import OPERATION, ObservingDecisionClient
from .routing import Escalation, Fallback, routed

if TYPE_CHECKING:
    from opentelemetry.metrics import MeterProvider
    from opentelemetry.trace import Span, TracerProvider

_SCOPE = "Minos"
_SECONDS = [0.01 * 2**power for power in range(14)]
_TOKENS = [float(4**power) for power in range(14)]
_CONFIDENCES = [*(tenths / 10 for tenths in range(1, 10)), 0.95, 0.99]
_PORTS = {"http": 80, "https": 443}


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
            from opentelemetry import metrics, trace
        self._client_kind, self._error_status = trace.SpanKind.CLIENT, trace.StatusCode.ERROR
        self._tracer = trace.get_tracer(_SCOPE, __version__, tracer_provider)
        self._server = _server(None if self.metadata is None else self.metadata.endpoint)
        meter = metrics.get_meter(_SCOPE, __version__, meter_provider)
        self._duration = meter.create_histogram(
            "gen_ai.client.operation.duration", "s", "Duration of a call", explicit_bucket_boundaries_advisory=_SECONDS
        )
        self._tokens = [
            (
                meter.create_histogram(
                    f"gen_ai.client.inference.operation.{side}_tokens",
                    "{token}",
                    f"The {side} tokens of a call",
                    explicit_bucket_boundaries_advisory=_TOKENS,
                ),
                meter.create_counter(f"gen_ai.client.inference.usage.{side}_tokens", "{token}", f"All {side} tokens"),
            )
            for side in ("input", "output")
        ]
        self._confidence = meter.create_histogram(
            "minos.answer.confidence",
            "1",
            "Confidence of a Choice or Score answer",
            explicit_bucket_boundaries_advisory=_CONFIDENCES,
        )
        self._escalations = meter.create_counter("minos.escalations", "{escalation}", "Calls with an unsure question")
        self._fallbacks = meter.create_counter("minos.fallbacks", "{fallback}", "Calls that went past the first client")

    async def evaluate(self, request: DecisionRequest) -> DecisionResponse | DecisionError:
        """The inner client's result, unchanged."""
        self.check_open()
        model = request.model or self._default_model
        tags = {
            "gen_ai.operation.name": "evaluate",
            "gen_ai.provider.name": self._provider,
            "gen_ai.request.model": model,
        }
        about: dict[str, Any] = {"minos.operation": OPERATION, "minos.request.question_count": len(request.questions)}
        # Left to itself the SDK would put an exception's text, which may quote content, on the span.
        with self._tracer.start_as_current_span(
            f"evaluate {model}",
            kind=self._client_kind,
            attributes={**tags, **self._server, **about},
            record_exception=False,
            set_status_on_exception=False,
        ) as span:
            outcomes: list[Escalation | Fallback] = []
            token = routed.set(outcomes)
            started = time.monotonic()
            try:
                result = await self.inner.evaluate(request)
            except BaseException as error:
                self._failed(span, tags, started, type(error).__name__, None)
                raise
            finally:
                routed.reset(token)
                self._routed(span, tags, outcomes)
            if isinstance(result, DecisionError):
                self._failed(span, tags, started, result.kind.label, result.request_id)
            else:
                self._answered(span, tags, started, result)
            return result

    def _failed(self, span: "Span", tags: dict[str, str], started: float, kind: str, request_id: str | None) -> None:
        span.set_status(self._error_status)
        span.set_attributes(_present({"error.type": kind, "minos.request_id": request_id}))
        self._duration.record(time.monotonic() - started, {**tags, **self._server, "error.type": kind})

    def _answered(self, span: "Span", tags: dict[str, str], started: float, response: DecisionResponse) -> None:
        served = _present({"gen_ai.response.model": response.model})
        self._duration.record(time.monotonic() - started, {**tags, **self._server, **served})
        attributes = {**served, "gen_ai.response.id": response.id, "minos.cache.hit": response.is_cached or None}
        if (usage := response.usage) is not None:
            attributes["gen_ai.usage.input_tokens"] = _count(usage.input_tokens)
            attributes["gen_ai.usage.output_tokens"] = _count(usage.output_tokens)
            attributes["minos.usage.cost"] = usage.cost
        span.set_attributes(_present(attributes))
        if usage is not None and not response.is_cached:  # the token metrics count what was spent
            if response.path is not None:
                usage = total_usage(call for call in response.path.calls if not call.is_cached)
            counts = _count(usage.input_tokens), _count(usage.output_tokens)
            for (histogram, counter), count in zip(self._tokens, counts, strict=True):
                if count is not None:
                    histogram.record(count, {**tags, **served})
                    counter.add(count, {**tags, "gen_ai.token.modality": "text"})
        for answer in response.answers.values():
            if not isinstance(answer, NoulAnswer):
                self._confidence.record(answer.confidence, {**tags, "minos.operation": OPERATION})

    def _routed(self, span: "Span", tags: dict[str, str], outcomes: list[Escalation | Fallback]) -> None:
        for outcome in outcomes:
            match outcome:
                case Escalation(target, reason, questions):
                    if reason == "escalated":
                        span.set_attribute("minos.escalation.escalated", questions)
                    else:
                        span.set_attribute("minos.escalation.skipped", reason)
                    own = {"minos.escalation.target": target, "minos.escalation.reason": reason}
                    self._escalations.add(1, {**tags, **own})
                case Fallback(client, answered, steps):
                    span.set_attribute("minos.fallback.steps", steps)
                    if answered:
                        span.set_attribute("minos.fallback.answered_by", client)
                    own = {"minos.fallback.outcome": "answered" if answered else "exhausted"}
                    self._fallbacks.add(1, {**tags, **own, "minos.fallback.client": client})


def _count(reported: int | None) -> int | None:
    """OpenTelemetry's integers have 64 bits, and its SDK raises on one that is past a float. A server may send any."""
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
