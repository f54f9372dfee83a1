"""A pipeline as an agent's model, and models of other makes under `wrap`."""

import asyncio
import json
from decimal import Decimal
from typing import Literal

import httpx2
import numpy
import pytest
from pydantic import BaseModel, Field
from pydantic_ai import Agent, BinaryContent, exceptions, models
from pydantic_ai.models import decision
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.google_decisions import GoogleDecisionsModel
from pydantic_ai.providers.google import GoogleProvider

from minos_bridge import minos, wrap
from minos_bridge.integrations import PipelineModel
from minos_bridge.minos import DecisionCapabilities, DecisionError, DecisionRequest, Noul
from minos_bridge.minos import DecisionErrorKind as Kind
from minos_bridge.stages import DecisionClientBuilder
from minos_bridge.testing import ScriptedClient, respond
from tests.support import sdks
from tests.support.http_stub import HttpStub, reply
from tests.support.providers import mocked

URGENT = DecisionRequest("Late.", {"urgent": Noul("Is this urgent?")})


def agent(*pipelines, **options):
    chain = [PipelineModel(each, **options) for each in pipelines]
    return Agent(FallbackModel(*chain) if chain[1:] else chain[0], output_type=sdks.Triage)


@pytest.mark.parametrize("kind", sorted(set(Kind) - {Kind.REFUSED}))
async def test_a_fallback_model_moves_on_after_any_failure(kind):
    failing = ScriptedClient(DecisionError(kind, "No."))
    assert (await agent(failing, ScriptedClient(sdks.SCRIPT)).run("Late.")).output == sdks.TRIAGE
    assert len(failing.requests) == 1


async def test_a_refusal_ends_the_run():
    spare = ScriptedClient(sdks.SCRIPT)
    with pytest.raises(exceptions.ContentFilterError):
        await agent(ScriptedClient(DecisionError(Kind.REFUSED, "No.")), spare).run("Late.")
    assert spare.requests == []


@pytest.mark.parametrize(
    ("status", "category"),
    [(402, exceptions.ModelQuotaExceededError), (404, exceptions.ModelNotFoundError), (418, exceptions.ModelHTTPError)],
)
async def test_other_statuses_have_their_category(status, category):
    with pytest.raises(category) as caught:
        await agent(ScriptedClient(DecisionError(Kind.HTTP, "No.", status_code=status))).run("Late.")
    assert caught.value.status_code == status


async def test_a_score_off_its_scale_is_not_clamped():
    with pytest.raises(exceptions.ModelInvalidResponseError):
        await agent(ScriptedClient({"mood": minos.ScoreAnswer(7, sdks.MOOD)})).run("Late.")


async def test_the_timeout_setting_is_the_deadline():
    pipeline = ScriptedClient(lambda request: asyncio.Event().wait())
    with pytest.raises(exceptions.ModelTimeoutError):
        await agent(pipeline, settings={"timeout": 0.3}).run("Late.")
    assert pipeline.requests[0].deadline is not None


def test_the_model_usage_and_cost_are_reported():
    usage = minos.DecisionUsage(12, 3, 0.0021)
    pipeline = ScriptedClient(lambda request: respond(request, sdks.SCRIPT, model="jev-1.13", usage=usage))
    response = asyncio.run(agent(pipeline, model="mine").run("Late.")).response
    assert (pipeline.requests[0].model, response.model_name) == ("mine", "jev-1.13")
    assert (response.usage.input_tokens, response.usage.output_tokens, response.usage.cost) == (
        12,
        3,
        Decimal("0.0021"),
    )


async def test_limits_come_from_the_pipeline():
    few = ScriptedClient(capabilities=DecisionCapabilities(max_questions=2))
    assert (await agent(few, ScriptedClient(sdks.SCRIPT)).run("Late.")).output == sdks.TRIAGE

    class Routed(BaseModel):
        team: Literal["a", "b", "c"] = Field(description="Which team?")

    narrow = ScriptedClient(capabilities=DecisionCapabilities(max_choice_options=2, max_score_levels=4))
    with pytest.raises(exceptions.UserError):
        await Agent(PipelineModel(narrow), output_type=Routed).run("Late.")
    assert (few.requests, narrow.requests, PipelineModel(narrow).max_score_levels) == ([], [], 4)
    assert PipelineModel(narrow) != PipelineModel(few)


async def test_images_reach_a_pipeline_that_takes_them():
    image = BinaryContent(sdks.PNG, media_type="image/png")
    seeing, blind = ScriptedClient(capabilities=DecisionCapabilities(supports_images=True)), ScriptedClient()
    await agent(seeing).run(["A receipt.", image])
    assert seeing.requests[0].images == (minos.DecisionImage("image/png", sdks.PNG),)
    assert "<image 1>" in seeing.requests[0].encoded_state.text
    request = decision.DecisionRequest(state="s", questions={"q": decision.NoulQuestion()}, images=(image,))
    with pytest.raises(exceptions.ModelFeatureUnsupportedError):
        await PipelineModel(blind).decide(request, {})
    assert blind.requests == []


async def test_the_meanings_of_yes_and_no_reach_openai_in_the_instructions():
    question = decision.NoulQuestion(
        instructions="Urgent?", criteria=decision.NoulCriteria(true="Now", false=["Later"])
    )
    openai, sent = mocked("openai")
    pipeline = DecisionClientBuilder(ScriptedClient(DecisionError(Kind.SERVER, "Down."))).use_fallback(openai).build()
    response = await PipelineModel(pipeline).decide(
        decision.DecisionRequest(state="s", questions={"owed": question}), {}
    )
    assert json.loads(sent[0].content)["questions"][0]["instructions"] == 'Urgent?\nIf yes: Now\nIf no: ["Later"]'
    assert (response.answers["owed"].noul, PipelineModel(openai).max_images) == (0.81, 128)


async def test_questions_cross_both_ways_unchanged():
    questions = {
        "a.b": Noul({"field": "urgent"}, when_true="It cannot wait."),
        "pick": minos.Choice("", {"x": None, "y": minos.Criterion("why", examples=["e"])}),
        "rate": minos.Score("How?", ["low", {"json": [1]}]),
    }
    pipeline = ScriptedClient()
    request = DecisionRequest({"k": [1]}, questions)
    assert await wrap(PipelineModel(pipeline)).evaluate(request) == respond(request, model="pipeline")
    assert pipeline.requests[0].replace(deadline=None) == request


async def test_a_request_that_minos_cannot_hold_is_the_users_error():
    with pytest.raises(exceptions.UserError, match="NaN"):
        await PipelineModel(ScriptedClient()).decide(decision.DecisionRequest(state=[float("nan")], questions={}), {})


class Homemade(decision.DecisionModel):
    model_name, system = "homemade", "home"

    def __init__(self, outcome, **options):
        super().__init__(**options)
        self.outcome, self.seen = outcome, []

    async def decide(self, request, model_settings):
        self.seen.append(model_settings)
        if isinstance(self.outcome, Exception):
            raise self.outcome
        return decision.DecisionResponse(answers={"urgent": decision.NoulAnswer(noul=self.outcome)}, model_name="h")


async def test_a_homemade_model_runs_under_its_own_settings():
    model = Homemade(numpy.float32(0.75), settings={"temperature": 0.5, "max_retries": 5, "timeout": 3})
    response = await wrap(model).evaluate(URGENT)
    assert (response["urgent"].probability, response.usage) == (0.75, None)
    assert model.seen == [{"temperature": 0.5, "max_retries": 0, "timeout": 3}]


def test_a_homemade_model_takes_blocking_calls_or_one_loop():
    client = wrap(Homemade(0.75))
    assert [client.evaluate_sync(URGENT)["urgent"].probability for _ in range(3)] == [0.75] * 3
    with pytest.raises(RuntimeError, match="This Homemade was first used on another event loop"):
        asyncio.run(client.evaluate(URGENT))


@pytest.mark.parametrize(
    ("outcome", "kind", "delay"),
    [
        (1.7, Kind.INVALID_RESPONSE, None),
        (float("nan"), Kind.INVALID_RESPONSE, None),
        (object(), Kind.INVALID_RESPONSE, None),
        (exceptions.ContentFilterError("No."), Kind.REFUSED, None),
        (exceptions.UserError("No."), Kind.UNSUPPORTED, None),
        (exceptions.ModelRateLimitError("h", "No.", retry_after=3), Kind.RATE_LIMITED, 3),
        (exceptions.ModelHTTPError(503, "h", "No.", retry_after=0.5), Kind.OVERLOADED, 0.5),
        (exceptions.ModelUnavailableError("h", "No."), Kind.OVERLOADED, None),
        (exceptions.ModelTimeoutError("h", "No."), Kind.TIMEOUT, None),
        (exceptions.ModelAPIError("h", "No."), Kind.HTTP, None),
        (TimeoutError(), Kind.TIMEOUT, None),
        (ConnectionResetError("No."), Kind.NETWORK, None),
    ],
)
async def test_a_homemade_models_failures(outcome, kind, delay):
    error = await wrap(Homemade(outcome), max_retries=0).evaluate(URGENT)
    assert (error.kind, error.retry_after) == (kind, delay)


async def test_a_models_bug_and_the_guard_against_requests_are_raised():
    with pytest.raises(KeyError):
        await wrap(Homemade(KeyError("bug"))).evaluate(URGENT)
    with models.override_allow_model_requests(False), pytest.raises(RuntimeError, match="ALLOW_MODEL_REQUESTS"):
        await wrap(Homemade(0.5)).evaluate(URGENT)


async def test_googles_model_is_tried_once_and_its_key_is_masked():
    with HttpStub(reply({"error": {"code": 503, "message": f"Busy, {sdks.KEY}."}}, 503)) as stub:
        http = httpx2.AsyncClient(trust_env=False, timeout=60)
        provider = GoogleProvider(api_key=sdks.KEY, base_url=stub.url, http_client=http)
        async with http, wrap(GoogleDecisionsModel("gemini-decision-2", provider=provider), max_retries=0) as client:
            error = await client.evaluate(URGENT)
    assert (error.kind, error.message, len(stub.requests)) == (Kind.OVERLOADED, "Busy, ***.", 1)
