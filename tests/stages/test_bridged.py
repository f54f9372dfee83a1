"""The stages together with the adapters."""

import asyncio

import pytest
from hypothesis import given
from hypothesis import strategies as st

from minos_bridge import OverMinos, OverUpstream, minos, upstream
from minos_bridge.stages import (
    DecisionClientBuilder,
    DecisionRetryOptions,
    DelegatingDecisionClient,
    EscalatingDecisionClient,
    FallbackDecisionClient,
    LoggingDecisionClient,
    OpenTelemetryDecisionClient,
    RetryingDecisionClient,
)
from minos_bridge.testing import (
    ScriptedClient,
    ScriptedUpstreamClient,
    check_minos_round_trip,
    check_upstream_round_trip,
    strategies,
    upstream_strategies,
)
from tests.support.clock import virtual_clock
from tests.support.routing import BUSY, SURE, UNSURE, after, calls, request, routes
from tests.support.telemetry import Telemetry

PROVIDERS = Telemetry().providers
TRANSPARENT = [
    DelegatingDecisionClient,
    LoggingDecisionClient,
    lambda inner: OpenTelemetryDecisionClient(inner, **PROVIDERS),
    lambda inner: RetryingDecisionClient(inner, max_retries=0),
    lambda inner: FallbackDecisionClient(inner, ScriptedClient(), should_fall_back=lambda error: False),
]
stacks = st.lists(st.sampled_from(TRANSPARENT), min_size=1, max_size=5)
depths = st.integers(1, 2)


def stacked(stack, client):
    for stage in stack:
        client = stage(client)
    return client


@pytest.mark.slow
@given(st.data(), stacks, depths, strategies.requests(), strategies.metadata(), strategies.capabilities())
def test_the_first_law_holds_through_transparent_stages(data, stack, depth, sent, metadata, capabilities):
    result = data.draw(strategies.responses(sent.questions) | strategies.errors())
    capabilities = capabilities.replace(question_kinds=minos.QuestionKind, supports_images=True)
    client = ScriptedClient(result, metadata=metadata, capabilities=capabilities)

    def between(exposed):
        return OverMinos(stacked(stack, OverUpstream(exposed)))

    assert asyncio.run(check_minos_round_trip(client, sent, depth=depth, between=between, allow_failure=True)) == result


@pytest.mark.slow
@given(st.data(), stacks, depths, upstream_strategies.requests(), upstream_strategies.options())
def test_the_second_law_holds_through_transparent_stages(data, stack, depth, sent, options):
    result = data.draw(upstream_strategies.responses(sent) | upstream_strategies.exceptions())
    client = ScriptedUpstreamClient(result, metadata=data.draw(upstream_strategies.metadata()))
    check = check_upstream_round_trip(
        client, sent, options, depth=depth, between=lambda inner: stacked(stack, inner), allow_failure=True
    )
    assert asyncio.run(check) == result


def test_get_service_reaches_through_stages_and_adapters():
    centre = ScriptedUpstreamClient(metadata=upstream.DecisionClientMetadata("p", None, "m"))
    retry = RetryingDecisionClient(OverUpstream(centre), max_retries=7)
    exposed = OverMinos(LoggingDecisionClient(retry))
    outer = DecisionClientBuilder(OverUpstream(exposed)).use_logging().use_fallback(ScriptedClient()).build()
    for client in (exposed, outer, OverMinos(outer)):
        assert client.get_service(ScriptedUpstreamClient) is centre
        assert client.get_service(RetryingDecisionClient) is retry
        assert client.get_service(DecisionRetryOptions).max_retries == 7
        assert client.get_service(minos.DecisionClientMetadata) == minos.DecisionClientMetadata("p", None, "m")
        assert client.get_service(upstream.DecisionClientMetadata).default_model_id == "m"
        assert client.get_service(EscalatingDecisionClient) is None
        assert client.get_service(RetryingDecisionClient, "key") is None
    assert OverMinos(outer).get_service(LoggingDecisionClient) is outer
    outer.close()
    assert centre.closed


async def upstream_request():
    await OverUpstream(witness := ScriptedUpstreamClient()).evaluate(request())
    return witness.calls[0][0]


async def test_the_path_crosses_under_minos_path():
    builder = DecisionClientBuilder(ScriptedClient(BUSY)).use_escalation(ScriptedClient(SURE))
    pipeline = builder.use_fallback(ScriptedClient(UNSURE)).build()
    path = (await OverMinos(pipeline).get_response(await upstream_request())).additional_properties["minos.path"]
    assert path["routes"][:2] == [
        {"key": "urgent", "answeredBy": "target", "reason": "escalated", "primaryCertainty": 0.5, "targetCertainty": 1},
        {"key": "team", "answeredBy": "fallback", "reason": "confident", "primaryCertainty": 1},
    ]
    assert path["calls"][0] == {
        "clientName": "primary",
        "isCached": False,
        "status": "failed",
        "errorKind": "overloaded",
    }
    assert await OverUpstream(OverMinos(pipeline)).evaluate(request()) == await pipeline.evaluate(request())


@pytest.mark.parametrize(
    ("exception", "attempts", "kind"),
    [
        (upstream.DecisionClientException("", True), 3, "server"),
        (upstream.DecisionClientException("", False), 1, "http"),
        (upstream.DecisionProtocolException(""), 1, "invalidResponse"),
    ],
)
async def test_over_upstream_what_is_transient_is_retried_and_every_failure_falls_back(exception, attempts, kind):
    client = ScriptedUpstreamClient(exception)
    pipeline = DecisionClientBuilder(OverUpstream(client)).use_fallback(ScriptedClient()).use_retries().build()
    with virtual_clock():
        assert calls(await pipeline.evaluate(request()))[0] == ("primary", "failed", kind)
    assert len(client.calls) == attempts


async def test_the_last_upstream_exception_itself_comes_back():
    last = upstream.DecisionClientException("last", True)
    first = OverUpstream(ScriptedUpstreamClient(upstream.DecisionClientException("first", True)))
    pipeline = DecisionClientBuilder(first).use_retries().use_fallback(OverUpstream(ScriptedUpstreamClient(last)))
    with virtual_clock(), pytest.raises(upstream.DecisionClientException) as raised:
        await OverMinos(pipeline.build()).get_response(await upstream_request())
    assert raised.value is last


async def test_over_upstream_escalation_reads_assumed_certainty_and_cancels_at_the_deadline():
    slow = after(99)
    target = ScriptedUpstreamClient(SURE, lambda sent, options: slow(sent))
    stage = EscalatingDecisionClient(OverUpstream(ScriptedUpstreamClient(UNSURE)), OverUpstream(target), budget=3)
    with virtual_clock() as clock:
        assert [reason for _, reason in routes(await stage.evaluate(request()))] == [
            "escalated",
            "confident",
            "escalated",
        ]
        assert calls(await stage.evaluate(request()))[1] == ("upstream", "failed", "timeout")
        assert clock.elapsed == 3
    assert [question.id for question in target.calls[0][0].questions] == ["urgent", "mood"]


async def test_upstream_values_pass_through_an_escalation():
    levels = [upstream.DecisionScoreLevel("lo", "calm"), upstream.DecisionScoreLevel("hi", "furious")]
    questions = [
        upstream.BinaryDecisionQuestion("urgent", "Urgent?"),
        upstream.ScoreDecisionQuestion("mood", "?", levels),
    ]
    sent = upstream.DecisionRequest("A ticket.", questions)
    kept = upstream.BinaryDecisionAnswer("urgent", 1.0, additional_properties={"from": "first"})
    unsure = upstream.ScoreDecisionAnswer("mood", 0.5, {"lo": 0.5, "hi": 0.5})
    sure = upstream.ScoreDecisionAnswer("mood", None, {"lo": 0.0, "hi": 1.0}, additional_properties={"from": "target"})
    first = upstream.DecisionResponse(sent, [kept, unsure], additional_properties={"trace": "t"})
    target = ScriptedUpstreamClient([sure])
    stage = EscalatingDecisionClient(OverUpstream(ScriptedUpstreamClient(first)), OverUpstream(target))
    response = await OverMinos(stage).get_response(sent, upstream.DecisionOptions("m", {"tenant": "a"}))
    assert target.calls == [(sent.replace(questions=questions[1:]), upstream.DecisionOptions(None, {"tenant": "a"}))]
    assert response.answers == (kept, sure)
    assert response.additional_properties["trace"] == "t"
