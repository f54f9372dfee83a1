"""The gateway's Prometheus metrics.

Every label is a name from the owner's settings or a member of a closed list, so all the series are known at the
start, and each is one number in an array. prometheus-client only writes them out: its own counters take ten times as
long across processes, are switched to that mode by a process-wide variable, and crash a worker when the disk is full.

Invariants:

- With a folder, each worker's array is a file there, mapped into memory, that only this worker writes. A scrape adds
  up the files. A dead worker's file stays, so no count is lost and no counter goes down.
- Counters are written by the event loop. Gauges are sampled by a scrape and, with a folder, each second by a thread.
- The array's first number is the time of the last sample. Gauges count only from files where that is recent.
"""

import logging
import mmap
import os
import threading
import time
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from hashlib import sha256
from itertools import accumulate
from math import inf
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from .._core import loops
from .._core.imports import needs_extra
from ..minos import DecisionClient, DecisionError, DecisionErrorKind, DecisionRequest
from ..minos.calls import RejectedResponse, Result
from ..stages import FallbackDecisionClient, Prices, RetryingDecisionClient, events, paid_calls, reachable_clients
from ..stages.health import Health
from ..stages.waiting import NotSent
from .models import provider_name
from .reply import Reply

METRICS_PATH = "/metrics"

_SAMPLE_SECONDS, _STALE_SECONDS = 1.0, 5.0
_log = logging.getLogger("minos_bridge.server")

_COUNTERS = {
    "minos_requests": "HTTP requests, but for health checks and scrapes.",
    "minos_calls": "Calls that reached the caller's limits and the pipeline, by how they ended.",
    "minos_cache_hits": "Calls that were answered from the cache.",
    "minos_tokens": "Tokens that providers counted. A cache hit has none.",
    "minos_cost_dollars": "What providers charged, or else their tokens at the owner's prices.",
    "minos_queued_seconds": "Time that calls waited for a rate limit or for a throttled provider.",
    "minos_not_sent": "Calls that a limit kept from a provider.",
    "minos_events": "What the stages did besides one plain attempt.",
}
_LATENCY = "minos_call_duration_seconds", "Time in the caller's limits and the pipeline, of calls that were sent."
# Each gauge's help, and how the workers' values are combined.
_GAUGES: dict[str, tuple[str, Callable[[Sequence[float]], float]]] = {
    "minos_workers": ("Worker processes that are alive.", sum),
    "minos_requests_in_flight": ("Requests that are being read or answered.", sum),
    "minos_caller_waiting_calls": ("Calls that wait for the caller's rate limit.", sum),
    "minos_caller_spend_ratio": ("The share of the caller's spend limit that is used in this period.", max),
    "minos_pipeline_healthy": ("The share of workers on which the pipeline does not keep failing.", fmean),
    "minos_provider_healthy": ("The share of workers on which fallback is not skipping the client.", fmean),
    "minos_provider_pace_per_second": ("The rate learned from the provider's 429s, or +Inf.", sum),
    "minos_provider_waiting_calls": ("Calls that wait for the provider's learned limit.", sum),
    "minos_provider_calls_in_flight": ("Paced calls that the provider has not yet answered.", sum),
}
_PACER_GAUGES = {
    "minos_provider_pace_per_second": "rate",
    "minos_provider_waiting_calls": "waiting",
    "minos_provider_calls_in_flight": "in_flight",
}

Column = tuple[str, Mapping[str, str]]
"""A metric's name, and the labels that tell this number from the others of its block."""

_STATUSES = (200, 400, 401, 402, 403, 404, 405, 408, 413, 415, 422, 424, 429, 499, 500, 502, 503, 504, 524, 529)
_STATUS_COLUMNS = {status: position for position, status in enumerate(_STATUSES)}
_REQUEST_COLUMNS: list[Column] = [("minos_requests", {"status": str(status)}) for status in (*_STATUSES, "other")]

_BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, inf)
_EVENTS = {
    events.ATTEMPT_RETRYING: "retried",
    events.THROTTLED: "throttled",
    events.FELL_BACK: "fell_back",
    events.ESCALATED: "escalated",
    events.HEDGED: "hedged",
}
# A call's block starts with a count for each latency bucket, and goes on with these.
_CALL_COLUMNS: dict[str, Column] = {
    "seconds": (_LATENCY[0], {}),
    **{str(end): ("minos_calls", {"result": str(end)}) for end in ("answered", *DecisionErrorKind, "unfinished")},
    "cached": ("minos_cache_hits", {}),
    **{kind: ("minos_tokens", {"type": kind}) for kind in ("input", "output")},
    "cost": ("minos_cost_dollars", {}),
    "queued": ("minos_queued_seconds", {}),
    **{limit: ("minos_not_sent", {"limit": limit}) for limit in ("rate", "spend", "provider")},
    **{name: ("minos_events", {"event": name}) for name in _EVENTS.values()},
}
_AT = {key: position for position, key in enumerate(_CALL_COLUMNS, len(_BUCKETS))}
_LARGEST_COUNT = 2.0**63


class RequestMeter:
    """One caller's HTTP requests. `values` is its block of the array, once the metrics have started."""

    size = len(_REQUEST_COLUMNS)
    values: Any

    def __init__(self, labels: Mapping[str, str]) -> None:
        self.labels = labels

    def count(self, status: int) -> None:
        """Count a reply."""
        self.values[_STATUS_COLUMNS.get(status, -1)] += 1

    def samples(self, totals: Sequence[float]) -> Iterator[tuple[str, str, Mapping[str, str], float]]:
        """The metric, the suffix, the further labels and the value of each series."""
        for (name, labels), total in zip(_REQUEST_COLUMNS, totals, strict=True):
            yield name, "_total", labels, total


class CallMeter:
    """One caller's calls to one pipeline. `values` is its block of the array, once the metrics have started."""

    size = len(_BUCKETS) + len(_CALL_COLUMNS)
    values: Any

    def __init__(self, labels: Mapping[str, str], health: Health, prices: Prices) -> None:
        self.labels, self._health, self._prices = labels, health, prices

    def count(self, request: DecisionRequest, result: Result | None, began: float) -> None:
        """Count a call that began at this `time.monotonic()`. One that was cancelled or raised has no result."""
        values, now = self.values, time.monotonic()
        paid = None
        if result is None:
            values[_AT["unfinished"]] += 1
        elif isinstance(result, DecisionError):
            values[_AT[result.kind]] += 1
            if isinstance(result.exception, NotSent):
                return
            self._health.failed(result, request, began, now)
            if isinstance(result.exception, RejectedResponse):
                paid = result.exception.response
        else:
            paid = result
            values[_AT["answered"]] += 1
            if result.is_cached:
                values[_AT["cached"]] += 1
            else:
                self._health.answered(began, now)
        values[bisect_left(_BUCKETS, now - began)] += 1
        values[_AT["seconds"]] += now - began
        for call in () if paid is None else paid_calls(paid):
            if (usage := call.usage) is not None:
                self._add("input", usage.input_tokens)
                self._add("output", usage.output_tokens)
                self._add("cost", self._prices.cost(call.model, usage))

    def _add(self, column: str, amount: float | None) -> None:
        if amount is not None and 0 < amount < _LARGEST_COUNT:  # one NaN from a provider would spoil a counter for good
            self.values[_AT[column]] += amount

    def on_event(self, event: events.Event, fields: Mapping[str, Any]) -> None:
        """Count what a stage reports."""
        if event is events.QUEUED:
            self._add("queued", fields["duration_ms"] / 1000)
        elif (column := fields["limit"] if event is events.NOT_SENT else _EVENTS.get(event)) in _AT:
            self._add(column, 1)

    def samples(self, totals: Sequence[float]) -> Iterator[tuple[str, str, Mapping[str, str], float]]:
        """The metric, the suffix, the further labels and the value of each series."""
        for bound, total in zip(_BUCKETS, accumulate(totals), strict=False):
            yield _LATENCY[0], "_bucket", {"le": "+Inf" if bound == inf else str(bound)}, total
        yield _LATENCY[0], "_count", {}, sum(totals[: len(_BUCKETS)])
        for (name, labels), total in zip(_CALL_COLUMNS.values(), totals[len(_BUCKETS) :], strict=True):
            yield name, "_sum" if name == _LATENCY[0] else "_total", labels, total


class _Gauge(NamedTuple):
    name: str
    labels: Mapping[str, str]
    read: Callable[[], float]


def _is_healthy(stage: FallbackDecisionClient, step: str) -> bool:
    return stage.healthy[step]


class Metrics:
    """All of a gateway's metrics. Add the meters and the gauges, and then call `start`."""

    def __init__(self, pipelines: Mapping[str, DecisionClient], prices: Prices) -> None:
        self._prices = prices
        self._meters: list[RequestMeter | CallMeter] = []
        self._gauges = [_Gauge("minos_workers", {}, lambda: 1)]
        self._health = {name: Health(name) for name in pipelines}
        self._own_file: Path | None = None
        self._stopped = threading.Event()
        for name, pipeline in pipelines.items():
            self._add_pipeline(name, pipeline)

    def _add_pipeline(self, pipeline: str, outermost: DecisionClient) -> None:
        health, taken = self._health[pipeline], Counter[tuple[str, str]]()

        def add(gauge: str, provider: str, read: Callable[[], float]) -> None:
            taken[gauge, provider] += 1
            number = taken[gauge, provider]
            self.add_gauge(gauge, read, pipeline=pipeline, provider=provider + (f"-{number}" if number > 1 else ""))

        self.add_gauge("minos_pipeline_healthy", lambda: health.error is None, pipeline=pipeline)
        for client in reachable_clients(outermost):
            if isinstance(client, FallbackDecisionClient):
                for step in client.healthy:
                    add("minos_provider_healthy", step, partial(_is_healthy, client, step))
            elif isinstance(client, RetryingDecisionClient) and not client.inner.get_service(RetryingDecisionClient):
                for gauge, attribute in _PACER_GAUGES.items():
                    add(gauge, provider_name(client), partial(getattr, client.pacer, attribute))

    def add_gauge(self, name: str, read: Callable[[], float], **labels: str) -> None:
        """Add one series of a gauge. `read` may be called on any thread."""
        self._gauges.append(_Gauge(name, labels, read))

    def request_meter(self, caller: str | None) -> RequestMeter:
        """A new meter of the caller's requests."""
        self._meters.append(meter := RequestMeter({"caller": caller or ""}))
        return meter

    def call_meter(self, caller: str | None, pipeline: str) -> CallMeter:
        """A new meter of the caller's calls to the pipeline."""
        meter = CallMeter({"caller": caller or "", "pipeline": pipeline}, self._health[pipeline], self._prices)
        self._meters.append(meter)
        return meter

    def start(self, folder: str | os.PathLike[str] | None) -> None:
        """Lay the array out. Processes that have the same series and the same folder are added up."""
        size = 1 + len(self._gauges) + sum(meter.size for meter in self._meters)
        memory: Any = bytearray(8 * size)
        if folder is not None:
            series = [meter.labels for meter in self._meters], [gauge[:2] for gauge in self._gauges], size
            path = Path(folder, f"{os.getpid()}-{os.urandom(4).hex()}.{sha256(repr(series).encode()).hexdigest()[:16]}")
            try:
                with open(path, "x+b") as file:
                    file.write(memory)  # so that the disk has room for every page before one is touched
                    file.flush()
                    memory, self._own_file = mmap.mmap(file.fileno(), 0), path
            except OSError as error:
                _log.error("This worker cannot share its metrics, so /metrics will be wrong: %s", error)
        self._values: Any = memoryview(memory).cast("d")
        position = 1 + len(self._gauges)
        for meter in self._meters:
            meter.values = self._values[position : (position := position + meter.size)]
        if self._own_file is not None:
            self._sample()
            loops.start_thread("minos-bridge-metrics", self._keep_sampling)

    def stop(self) -> None:
        """Stop sampling the gauges."""
        self._stopped.set()

    def _keep_sampling(self) -> None:
        while not self._stopped.wait(_SAMPLE_SECONDS):
            self._sample()
        self._values[0] = 0.0

    def _sample(self) -> None:
        for position, gauge in enumerate(self._gauges, 1):
            self._values[position] = float(gauge.read())
        self._values[0] = time.time()

    def _arrays(self) -> Iterator[Sequence[float]]:
        """This worker's array, and those of the others, alive or dead."""
        yield self._values.tolist()
        if (own := self._own_file) is not None:
            for path in own.parent.glob(f"*{own.suffix}"):
                if path != own and len(data := path.read_bytes()) == self._values.nbytes:  # or it is being created
                    yield memoryview(data).cast("d")

    def collect(self) -> list[Any]:
        """The metric families, as a prometheus-client collector gives them. A meter shows once it has counted."""
        from prometheus_client import Metric

        self._sample()
        arrays = [*self._arrays()]
        families = {name: Metric(name, about, "counter") for name, about in _COUNTERS.items()}
        families[_LATENCY[0]] = Metric(*_LATENCY, "histogram")
        families |= {name: Metric(name, about, "gauge") for name, (about, _) in _GAUGES.items()}
        alive = [array for array in arrays if array[0] > arrays[0][0] - _STALE_SECONDS]
        for position, (name, labels, _) in enumerate(self._gauges, 1):
            families[name].add_sample(name, dict(labels), _GAUGES[name][1]([array[position] for array in alive]))
        totals, position = [*map(sum, zip(*arrays, strict=True))], 1 + len(self._gauges)
        for meter in self._meters:
            if any(block := totals[position : (position := position + meter.size)]):
                for name, suffix, labels, value in meter.samples(block):
                    families[name].add_sample(name + suffix, {**meter.labels, **labels}, value)
        return [*families.values()]

    def reply(self) -> Reply:
        """The page. It reads files, so it is not for an event loop's thread."""
        with needs_extra("server", METRICS_PATH):
            from prometheus_client import generate_latest
        return Reply(200, {"content-type": "text/plain; version=0.0.4; charset=utf-8"}, generate_latest(self))
