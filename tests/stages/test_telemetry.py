import asyncio

import pytest
from opentelemetry.trace import SpanKind, StatusCode, get_current_span

from minos_bridge import OverMinos, OverUpstream
from minos_bridge.minos import DecisionClientMetadata, DecisionImage, DecisionUsage
from minos_bridge.stages import (
    CachingDecisionClient,
    EscalatingDecisionClient,
    FallbackDecisionClient,
    OpenTelemetryDecisionClient,
    RetryingDecisionClient,
)
from minos_bridge.testing import ScriptedClient
from tests.support.clock import virtual_clock
from tests.support.routing import BUSY, SURE, UNSURE, after, answering, request
from tests.support.telemetry import Telemetry

METADATA = DecisionClientMetadata("p", "https://localhost/v1", "d")
TAGS = {"gen_ai.operation.name": "evaluate", "gen_ai.provider.name": "p", "gen_ai.request.model": "d"}
SERVER = {"server.address": "localhost", "server.port": 443}
START = {**TAGS, **SERVER, "minos.operation": "evaluate-set", "minos.request.question_count": 3}
INPUT_TOKENS = "gen_ai.client.inference.usage.input_tokens"


async def observe(client, *deadlines):
    seen = Telemetry()
    stage = OpenTelemetryDecisionClient(client, **seen.providers)
    with virtual_clock():
        for within in deadlines or [None]:
            await stage.evaluate(request(within))
    return seen


def starting(prefix, attributes):
    return {name.removeprefix(prefix): item for name, item in attributes.items() if name.startswith(prefix)}


async def test_one_span_and_the_metrics_of_a_retried_success():
    client = ScriptedClient(
        BUSY, answering(UNSURE, model="m", id="r", usage=DecisionUsage(9, 2, 0.5)), metadata=METADATA
    )
    seen = await observe(RetryingDecisionClient(client, jitter=False))
    (span,) = seen.spans()
    assert (span.name, span.kind, span.instrumentation_scope.name) == ("evaluate d", SpanKind.CLIENT, "Minos")
    assert span.status.status_code is StatusCode.UNSET
    served = {"gen_ai.response.model": "m"}
    usage = {"gen_ai.usage.input_tokens": 9, "gen_ai.usage.output_tokens": 2, "minos.usage.cost": 0.5}
    assert dict(span.attributes) == {**START, **served, **usage, "gen_ai.response.id": "r"}
    histograms = {
        "gen_ai.client.operation.duration": ("s", 0.5, 1, (0.01, 81.92), {**SERVER, **served}),
        "gen_ai.client.inference.operation.input_tokens": ("{token}", 9, 1, (1, 67_108_864), served),
        "gen_ai.client.inference.operation.output_tokens": ("{token}", 2, 1, (1, 67_108_864), served),
        "minos.answer.confidence": ("1", 1.5, 2, (0.1, 0.99), {"minos.operation": "evaluate-set"}),
    }
    for name, (*expected, tags) in histograms.items():
        (point,) = seen.points(name)
        bounds = point.explicit_bounds[0], point.explicit_bounds[-1]
        assert [seen.metrics()[name].unit, point.sum, point.count, bounds] == expected
        assert point.attributes == {**TAGS, **tags}
    for side, count in (("input", 9), ("output", 2)):
        (point,) = seen.points(f"gen_ai.client.inference.usage.{side}_tokens")
        assert (point.value, point.attributes) == (count, {**TAGS, "gen_ai.token.modality": "text"})


async def test_a_failure():
    seen = await observe(ScriptedClient(BUSY.replace(request_id="r"), metadata=METADATA))
    (span,) = seen.spans()
    assert (span.status.status_code, span.status.description) == (StatusCode.ERROR, None)
    assert dict(span.attributes) == {**START, "error.type": "Overloaded", "minos.request_id": "r"}
    assert seen.points("gen_ai.client.operation.duration")[0].attributes == {
        **TAGS,
        **SERVER,
        "error.type": "Overloaded",
    }


async def test_an_exception_and_a_cancellation_end_their_spans():
    seen = Telemetry()
    stage = OpenTelemetryDecisionClient(ScriptedClient(KeyError(), after(9)), **seen.providers)
    with pytest.raises(KeyError):
        await stage.evaluate(request())
    with virtual_clock(), pytest.raises(TimeoutError):
        await asyncio.wait_for(stage.evaluate(request(model="m")), 1)
    assert [(span.name, span.attributes["error.type"]) for span in seen.spans()] == [
        ("evaluate unknown", "KeyError"),
        ("evaluate m", "CancelledError"),
    ]


async def test_the_span_is_current_during_the_call():
    current = []
    seen = await observe(ScriptedClient(lambda request: current.append(get_current_span()) or SURE))
    assert current[0].get_span_context() == seen.spans()[0].context


@pytest.mark.parametrize(
    ("endpoint", "server"),
    [("http://[::1]:81/x", {"address": "::1", "port": 81}), ("in process", {}), ("http://[", {}), (None, {})],
)
async def test_the_server_comes_from_the_endpoint(endpoint, server):
    seen = await observe(ScriptedClient(metadata=DecisionClientMetadata("p", endpoint)))
    assert starting("server.", seen.spans()[0].attributes) == server


async def test_escalation_is_seen_through_the_adapters():
    stage = EscalatingDecisionClient(ScriptedClient(SURE, UNSURE), ScriptedClient(SURE, BUSY), expected_latency=2)
    seen = await observe(OverUpstream(OverMinos(stage)), 5, 5, 5, 1)
    assert [starting("minos.escalation.", span.attributes) for span in seen.spans()] == [
        {},
        {"escalated": 2},
        {"skipped": "target_failed"},
        {"skipped": "no_time_left"},
    ]
    assert [(starting("minos.escalation.", p.attributes), p.value) for p in seen.points("minos.escalations")] == [
        ({"target": "target", "reason": reason}, 1) for reason in ("escalated", "target_failed", "no_time_left")
    ]


async def test_fallback():
    stage = FallbackDecisionClient(ScriptedClient(SURE, BUSY), ScriptedClient(SURE, BUSY), ScriptedClient(BUSY))
    seen = await observe(stage, None, None, None)
    assert [starting("minos.fallback.", span.attributes) for span in seen.spans()] == [
        {},
        {"steps": 1, "answered_by": "fallback"},
        {"steps": 2},
    ]
    assert [(starting("minos.fallback.", p.attributes), p.value) for p in seen.points("minos.fallbacks")] == [
        ({"outcome": "answered", "client": "fallback"}, 1),
        ({"outcome": "exhausted", "client": "fallback-2"}, 1),
    ]


async def test_a_cached_copy_reports_no_routing_and_no_tokens():
    first = ScriptedClient(answering(UNSURE, usage=DecisionUsage(9)))
    routed = await EscalatingDecisionClient(first, ScriptedClient(SURE)).evaluate(request())
    seen = await observe(ScriptedClient(routed.replace(is_cached=True)))
    assert seen.spans()[0].attributes["minos.cache.hit"] is True
    assert starting("minos.escalation.", seen.spans()[0].attributes) == {}
    assert set(seen.metrics()) == {"gen_ai.client.operation.duration", "minos.answer.confidence"}


async def test_a_half_cached_merge_counts_only_the_tokens_spent():
    first = ScriptedClient(answering(UNSURE, usage=DecisionUsage(9), is_cached=True))
    seen = await observe(EscalatingDecisionClient(first, ScriptedClient(answering(SURE, usage=DecisionUsage(4)))))
    assert seen.points(INPUT_TOKENS)[0].value == 4


@pytest.mark.parametrize("count", [-1, 2**63, 10**400])
async def test_a_token_count_that_no_exporter_can_carry_is_left_out(count):
    seen = await observe(ScriptedClient(answering(SURE, usage=DecisionUsage(count, 2))))
    assert starting("gen_ai.usage.", seen.spans()[0].attributes) == {"output_tokens": 2}
    assert INPUT_TOKENS not in seen.metrics()


async def test_tokens_are_booked_to_whoever_was_paid_and_a_hit_has_no_cost():
    cheap = ScriptedClient(answering(UNSURE, model="d-1", usage=DecisionUsage(10, 0, 0.25)), metadata=METADATA)
    strong = ScriptedClient(
        answering(SURE, model="g-1", usage=DecisionUsage(7, 0, 1.0)),
        metadata=DecisionClientMetadata("google", None, "g"),
    )
    seen = await observe(CachingDecisionClient(EscalatingDecisionClient(cheap, strong)), None, None)
    booked = {
        (point.attributes["gen_ai.provider.name"], point.attributes["gen_ai.request.model"]): point.value
        for point in seen.points(INPUT_TOKENS)
    }
    assert booked == {("p", "d"): 10, ("gcp.gemini", "g"): 7}
    assert [span.attributes.get("minos.usage.cost") for span in seen.spans()] == [1.25, None]
    assert [span.attributes.get("gen_ai.usage.input_tokens") for span in seen.spans()] == [17, None]
    assert "gen_ai.client.inference.usage.output_tokens" not in seen.metrics()  # the conventions allow no zeros


async def test_the_tokens_of_a_request_with_images_have_no_known_modality():
    seen = Telemetry()
    stage = OpenTelemetryDecisionClient(ScriptedClient(answering(SURE, usage=DecisionUsage(9))), **seen.providers)
    await stage.evaluate(request(images=[DecisionImage("image/png", b"x")]))
    assert [point.attributes["gen_ai.token.modality"] for point in seen.points(INPUT_TOKENS)] == ["unknown"]


async def test_overtaking_and_skipping_are_counted():
    seen = await observe(FallbackDecisionClient(ScriptedClient(after(50)), ScriptedClient()), *[30] * 6)
    counts = {point.attributes["minos.event"]: point.value for point in seen.points("minos.events")}
    assert counts == {"FallbackStepOvertaken": 5, "ClientDown": 1, "FallbackStepSkipped": 1}
    assert [event.name for event in seen.spans()[0].events] == ["minos.FallbackStepOvertaken"]
