"""The real OpenTelemetry SDK, exporting to memory."""

from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter


class Telemetry:
    def __init__(self):
        self._exporter, self._reader = InMemorySpanExporter(), InMemoryMetricReader()
        traces = TracerProvider(shutdown_on_exit=False)
        traces.add_span_processor(SimpleSpanProcessor(self._exporter))
        meters = MeterProvider([self._reader], shutdown_on_exit=False)
        self.providers = {"tracer_provider": traces, "meter_provider": meters}

    def spans(self):
        return self._exporter.get_finished_spans()

    def metrics(self):
        (resource,) = self._reader.get_metrics_data().resource_metrics
        return {
            each.name: each for scope in resource.scope_metrics if scope.scope.name == "Minos" for each in scope.metrics
        }

    def points(self, name):
        return self.metrics()[name].data.data_points
