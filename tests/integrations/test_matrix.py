"""Every caller against every wrapped client, with the real packages. Only the far end is scripted."""

import inspect
from typing import NamedTuple

import openai
import pytest
import typesafe_sdk
from pydantic_ai import Agent, exceptions

from minos_bridge import MinosDecisionException, OverMinos, upstream, wrap
from minos_bridge.integrations import (
    PipelineModel,
    async_openai_client,
    async_typesafe_client,
    openai_client,
    typesafe_client,
)
from minos_bridge.minos import DecisionError
from minos_bridge.minos import DecisionErrorKind as Kind
from minos_bridge.testing import ScriptedUpstreamClient
from tests.support import sdks
from tests.support.http_stub import HttpStub

STATE = "I was charged twice."


async def settled(result):
    return await result if inspect.isawaitable(result) else result


# A caller gives the probability of yes, the chosen team, the teams' probabilities, the score and the levels'.


async def minos_code(pipeline):
    response = await pipeline.ask(STATE, sdks.QUESTIONS)
    team, mood = response["team"], response["mood"]
    return response["urgent"].probability, team.choice, team.probabilities, mood.expected, [*mood.probabilities]


async def upstream_code(pipeline):
    teams = [upstream.DecisionCandidate(name, name) for name in sdks.TEAM]
    levels = [upstream.DecisionScoreLevel(name, name) for name in ("calm", "annoyed", "furious")]
    questions = [
        upstream.BinaryDecisionQuestion("urgent", "Is this urgent?"),
        upstream.ChoiceDecisionQuestion("team", "Which team?", teams),
        upstream.ScoreDecisionQuestion("mood", "How upset?", levels),
    ]
    urgent, team, mood = (await OverMinos(pipeline).ask(STATE, questions)).answers
    return (
        urgent.true_probability,
        team.selected_candidate_id,
        dict(team.distribution),
        mood.expected_score,
        [*mood.distribution.values()],
    )


def typesafe_code(build):
    async def call(pipeline):
        answers = (await settled(build(pipeline).system_one(STATE, sdks.SYSTEM_ONE_QUESTIONS))).answers
        team, mood = answers["team"], answers["mood"]
        return answers["urgent"].noul, team.choice, team.probabilities, mood.score, [*mood.probabilities.values()]

    return call


class OpenAIRefusal(Exception):
    """The openai SDK gives a refusal as an answer."""


def openai_code(build):
    async def call(pipeline):
        create = build(pipeline).decisions.create
        urgent, team, mood = (
            await settled(create(model="default", input=STATE, questions=sdks.OPENAI_QUESTIONS))
        ).answers
        if urgent.type == "refusal":
            raise OpenAIRefusal
        teams = {each.value: each.probability for each in team.probabilities}
        return urgent.probability, team.choice, teams, mood.score, [each.probability for each in mood.probabilities]

    return call


async def agent_code(pipeline):
    result = await Agent(PipelineModel(pipeline), output_type=sdks.Triage).run(STATE)
    assert result.output == sdks.TRIAGE
    details = result.response.provider_details
    spread, urgent = details["probabilities"], (1 + details["confidence"]["urgent"]) / 2
    return urgent, result.output.team, spread["team"], details["scores"]["mood"], [*spread["mood"].values()]


CALLERS = {
    "minos": minos_code,
    "upstream": upstream_code,
    "typesafe": typesafe_code(typesafe_client),
    "async typesafe": typesafe_code(async_typesafe_client),
    "openai": openai_code(openai_client),
    "async openai": openai_code(async_openai_client),
    "agent": agent_code,
}


class Fault(NamedTuple):
    """What the far end does, the error that it is, and what each library's caller must catch."""

    step: object
    kind: Kind
    status: int | None
    typesafe: type
    openai: type
    agent: type
    delay: float | None = None
    request_id: str | None = "req_far"


FAULTS = [
    Fault(
        sdks.failing(429, retry_after="1.5"),
        Kind.RATE_LIMITED,
        429,
        typesafe_sdk.TypeSafeRateLimitError,
        openai.RateLimitError,
        exceptions.ModelRateLimitError,
        delay=1.5,
    ),
    Fault(
        sdks.failing(401),
        Kind.UNAUTHORIZED,
        401,
        typesafe_sdk.TypeSafeAuthenticationError,
        openai.AuthenticationError,
        exceptions.ModelAuthenticationError,
    ),
    Fault(
        sdks.failing(422),
        Kind.VALIDATION,
        422,
        typesafe_sdk.TypeSafeUnprocessableEntityError,
        openai.UnprocessableEntityError,
        exceptions.ModelRequestRejectedError,
    ),
    Fault(
        sdks.failing(529, retry_after_ms="250"),
        Kind.OVERLOADED,
        529,
        typesafe_sdk.TypeSafeInternalServerError,
        openai.InternalServerError,
        exceptions.ModelOverloadedError,
        delay=0.25,
    ),
    Fault(
        None,
        Kind.NETWORK,
        None,
        typesafe_sdk.TypeSafeInternalServerError,
        openai.InternalServerError,
        exceptions.ModelConnectionError,
        request_id=None,
    ),
    Fault(
        sdks.vendor(urgent=1.7),
        Kind.INVALID_RESPONSE,
        200,
        typesafe_sdk.TypeSafeAPIError,
        openai.APIStatusError,
        exceptions.ModelInvalidResponseError,
    ),
]
REFUSAL = Fault(
    sdks.vendor(urgent="refusal"),
    Kind.REFUSED,
    200,
    typesafe_sdk.TypeSafeBadRequestError,
    OpenAIRefusal,
    exceptions.ContentFilterError,
)


@pytest.fixture(params=[*sdks.SDKS, "upstream"])
def backend(request):
    return request.param


@pytest.fixture(params=CALLERS)
def caller(request):
    return request.param


@pytest.fixture
def stub():
    with HttpStub(sdks.vendor()) as running:
        yield running


def upstream_failure(fault):
    error = DecisionError(
        fault.kind, "It went wrong.", status_code=fault.status, retry_after=fault.delay, request_id=fault.request_id
    )
    if fault.kind is Kind.INVALID_RESPONSE:
        return upstream.DecisionProtocolException(error.message, MinosDecisionException(error))
    return upstream.DecisionClientException(error.message, error.is_transient, MinosDecisionException(error))


async def test_answers(caller, backend, stub):
    far = ScriptedUpstreamClient(sdks.SCRIPT) if backend == "upstream" else sdks.SDKS[backend](stub.url)
    async with wrap(far) as pipeline:
        urgent, team, teams, score, levels = await CALLERS[caller](pipeline)
    assert (urgent, team, teams, score, levels) == (
        pytest.approx(0.8),
        "technical",
        sdks.TEAM,
        pytest.approx(1.6),
        sdks.MOOD,
    )
    states = [call[0].state for call in far.calls] if backend == "upstream" else [*map(sdks.state_of, stub.requests)]
    assert states == [STATE]


async def test_errors(caller, backend, stub):
    # typesafe-sdk drops a refusal before TypeSafeModel sees it, which leaves a missing answer.
    faults = FAULTS if backend == "TypeSafeModel" else [*FAULTS, REFUSAL]
    stub.script(*(fault.step for fault in faults))
    far = (
        ScriptedUpstreamClient(*map(upstream_failure, faults))
        if backend == "upstream"
        else sdks.SDKS[backend](stub.url)
    )
    async with wrap(far, max_retries=0) as pipeline:
        for number, fault in enumerate(faults, 1):
            with pytest.raises(Exception) as caught:
                await CALLERS[caller](pipeline)
            check(caller.removeprefix("async "), caught.value, fault)
            assert len(far.calls if backend == "upstream" else stub.requests) == number, "Somebody retried."


def check(caller, raised, fault):
    if caller in ("minos", "upstream"):
        error = raised if caller == "minos" else raised.__cause__.error
        assert (error.kind, error.status_code, error.retry_after, error.request_id) == (
            fault.kind,
            fault.status,
            fault.delay,
            fault.request_id,
        )
        if caller == "upstream" and fault.kind is Kind.INVALID_RESPONSE:
            assert isinstance(raised, upstream.DecisionProtocolException)
        elif caller == "upstream":
            assert raised.is_transient == error.is_transient
        return
    assert isinstance(raised, getattr(fault, caller)), repr(raised)
    if caller == "agent":
        assert raised.__cause__.kind is fault.kind
    if fault.status in (None, 200):
        return
    if caller == "agent":
        found = raised.status_code, raised.retry_after, raised.headers["x-request-id"]
    else:
        status, headers = (
            (raised.status, raised.headers) if caller == "typesafe" else (raised.status_code, raised.response.headers)
        )
        found = status, fault.delay and float(headers["retry-after-ms"]) / 1000, raised.request_id
    assert found == (fault.status, fault.delay, fault.request_id)
    assert "It went wrong." in str(raised)
