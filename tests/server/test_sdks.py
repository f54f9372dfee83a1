"""The real SDKs, unmodified, against the gateway on a loopback socket."""

import random
from typing import Literal

import httpx
import openai
import openrouter
import pytest
import typesafe_sdk as ts
from openrouter import errors as router_errors
from openrouter.utils import RetryConfig
from pydantic import BaseModel, Field
from pydantic_ai import Agent, BinaryContent
from pydantic_ai import exceptions as ai
from pydantic_ai.models import decision
from pydantic_ai.models.openai_decisions import OpenAIDecisionsModel
from pydantic_ai.models.openrouter_decisions import OpenRouterDecisionsModel
from pydantic_ai.models.system_one import SystemOneModel
from pydantic_ai.models.typesafe import TypeSafeModel
from pydantic_ai.providers.openai import OpenAIProvider
from pydantic_ai.providers.openrouter import OpenRouterProvider
from pydantic_ai.providers.system_one import SystemOneProvider
from pydantic_ai.providers.typesafe import TypeSafeProvider

from minos_bridge import connect
from minos_bridge.minos import DecisionError, DecisionErrorKind, DecisionImage, DecisionRequest, DecisionUsage, Noul
from minos_bridge.server import create_app
from minos_bridge.stages import RetryingDecisionClient
from minos_bridge.testing import ScriptedClient, respond
from tests.support.gateway import body, serving

KEY = "gateway-key"
PNG = DecisionImage("image/png", b"\x89PNG\r\n\x1a\n" + bytes(range(256)) * 8)
QUESTIONS = {
    "urgent": {"type": "noul", "instructions": "Urgent?"},
    "team": {"type": "choice", "instructions": "Team?", "criteria": {"billing": "Refunds", "other": None}},
    "mood": {"type": "score", "instructions": "Mood?", "criteria": ["calm", {"description": "angry"}]},
}
REWORDED = {"unauthorized": "own credentials", "network": "could not reach its provider"}
ANSWERS = {"urgent": 0.9, "team": {"billing": 0.75, "other": 0.25}, "mood": [0.4, 0.6]}


@pytest.fixture(scope="module")
def served():
    pipeline = ScriptedClient(lambda request: pipeline.step(request) if callable(pipeline.step) else pipeline.step)
    with serving(create_app(pipeline, keys=[KEY])) as pipeline.url:
        yield pipeline


@pytest.fixture
def gateway(served):
    served.step = ANSWERS
    served.requests.clear()
    return served


def typesafe(url, key=KEY, state="Late.", questions=QUESTIONS):
    with ts.TypeSafeClient(api_key=key, base_url=url, retry=ts.RetryPolicy(max_retries=0)) as client:
        return client.system_one(state, questions)


def open_ai(url, key=KEY):
    questions = [{"type": "predicate", "name": "urgent", "instructions": "Urgent?"}]
    with openai.OpenAI(api_key=key, base_url=url + "/v1", max_retries=0) as client:
        return client.decisions.create(model="gpt-6-luna", input="Late.", questions=questions)


def router(url, key=KEY, alpha=False):
    once = RetryConfig("none", None, False)
    with openrouter.OpenRouter(api_key=key, server_url=url + "/api/v1", retry_config=once) as client:
        call = {"model": "~typesafe/jev-latest", "state": "Late.", "questions": QUESTIONS}
        return client.alpha.decisions.create(**call, server_url=url) if alpha else client.system_one.create(**call)


MODELS = {
    "typesafe": lambda url: TypeSafeModel("jev-latest", provider=TypeSafeProvider(api_key=KEY, base_url=url)),
    "system one": lambda url: SystemOneModel("default", provider=SystemOneProvider(api_key=KEY, base_url=url)),
    "openai": lambda url: OpenAIDecisionsModel(
        "gpt-6-luna", provider=OpenAIProvider(api_key=KEY, base_url=url + "/v1")
    ),
    "openrouter": lambda url: OpenRouterDecisionsModel(
        "~typesafe/jev-latest", provider=OpenRouterProvider(api_key=KEY, base_url=url + "/api/v1")
    ),
}


def test_typesafe_sdk_reads_every_member(gateway):
    gateway.step = lambda request: respond(request, ANSWERS, model="m-1", id="r1", usage=DecisionUsage(40, None, 0.5))
    got = typesafe(gateway.url)
    assert (got.model, got.request_id, got.usage.input_tokens) == ("m-1", "r1", 40)
    assert (got.nouls["urgent"].noul, got.choices["team"].choice, got.scores["mood"].score) == (0.9, "billing", 0.6)
    assert got.scores["mood"].legend == {0: "calm", 1: {"description": "angry"}}


def test_typesafe_sdk_sends_a_compressed_multipart_image(gateway):
    typesafe(gateway.url, state={"photo": ts.Image(PNG.data), "note": "Dented. " * 500})
    [asked] = gateway.requests
    assert (asked.state, asked.images) == ({"photo": "<image 1>", "note": "Dented. " * 500}, (PNG,))


@pytest.mark.slow
def test_typesafe_sdk_sends_megabytes_of_compressed_state(gateway):
    state = [{"order": number, "note": "Dented \N{PACKAGE}" * 5} for number in range(40_000)]
    sent = typesafe(gateway.url, state=state).raw_http_response.request
    assert sent.headers["content-encoding"] == "zstd" and gateway.requests[0].state == state


def test_openai_and_openrouter_get_answers(gateway):
    assert open_ai(gateway.url).answers[0].probability == 0.9
    for alpha in (False, True):
        answers = router(gateway.url, alpha=alpha).answers
        assert (answers["urgent"].noul, answers["team"].choice, answers["mood"].score) == (0.9, "billing", 0.6)


@pytest.mark.parametrize(
    ("provider", "options"), [("systemone", {"image_form": "assets"}), ("openai", {}), ("vercel", {})]
)
def test_a_minos_call_comes_back_equal_over_a_socket(gateway, provider, options):
    state = {"days": 3} if options else "Late."
    request = DecisionRequest(state, {"urgent": Noul("Urgent?")}, images=[PNG])
    with connect(provider, base_url=gateway.url, api_key=KEY, model="default", max_retries=0, **options) as client:
        for gateway.step in (
            respond(request, {"urgent": 1 / 3}, is_cached=True, extensions={"team": [1]}),
            *(DecisionError(kind, "No.", retry_after=0.5) for kind in DecisionErrorKind if kind not in REWORDED),
        ):
            assert client.evaluate_sync(request) == gateway.step
    assert gateway.requests == [request] * 12


def test_both_sdks_list_the_models(gateway):
    with ts.TypeSafeClient(api_key=KEY, base_url=gateway.url) as client:
        names = [each.name for each in client.models.list().models]
    with openai.OpenAI(api_key=KEY, base_url=gateway.url + "/v1") as client:
        assert [each.id for each in client.models.list()] == names
    assert "default" in names


class Ticket(BaseModel):
    urgent: bool = Field(description="Is it urgent?")
    team: Literal["billing", "other"] = Field(description="Which team?")


@pytest.mark.parametrize("name", MODELS)
async def test_an_agent_gets_its_typed_output(gateway, name):
    agent = Agent(MODELS[name](gateway.url), output_type=Ticket, instructions="Sort the ticket.")
    first = await agent.run("Charged twice.")
    second = await agent.run("And again.", message_history=first.all_messages())
    assert first.output == second.output == Ticket(urgent=True, team="billing")
    assert all(text in gateway.requests[1].encoded_state.text for text in ("Charged twice.", "And again."))


@pytest.mark.parametrize("name", ["typesafe", "openai"])
async def test_an_agents_image_arrives(gateway, name):
    agent = Agent(MODELS[name](gateway.url), output_type=Ticket)
    await agent.run(["Dented.", BinaryContent(PNG.data, media_type="image/png")])
    assert gateway.requests[0].images == (PNG,)


@pytest.mark.parametrize("name", ["system one", "openai"])
@pytest.mark.slow
async def test_pydantic_ai_takes_the_rounding_of_any_score(gateway, name):
    chance = random.Random(5)
    weights = {str(n): [chance.random() ** 6 for _ in range(chance.randint(2, 10))] for n in range(200)}
    gateway.step = {key: [weight / sum(each) for weight in each] for key, each in weights.items()}
    questions = {
        key: decision.ScoreQuestion(instructions="How?", criteria=["a"] * len(weights[key])) for key in weights
    }
    got = await MODELS[name](gateway.url).decide(decision.DecisionRequest(state="Late.", questions=questions), {})
    assert [*got.answers["7"].probabilities.values()] == pytest.approx(gateway.step["7"], abs=1e-6)


BAD = ts.TypeSafeBadRequestError, openai.BadRequestError, router_errors.BadRequestResponseError
LASTING = ts.TypeSafeAPIError, openai.APIStatusError, router_errors.OpenRouterDefaultError
DOWN = ts.TypeSafeInternalServerError, openai.InternalServerError
ERRORS = [
    ("validation", 400, *BAD, ai.ModelHTTPError),
    (
        "validation",
        422,
        ts.TypeSafeUnprocessableEntityError,
        openai.UnprocessableEntityError,
        BAD[2],
        ai.ModelHTTPError,
    ),
    ("unsupported", None, *BAD, ai.ModelHTTPError),
    ("invalidQuestions", None, *BAD, ai.ModelHTTPError),
    ("unauthorized", 401, *LASTING, ai.ModelHTTPError),
    ("invalidResponse", 200, *LASTING, ai.ModelHTTPError),
    (
        "http",
        404,
        ts.TypeSafeNotFoundError,
        openai.NotFoundError,
        router_errors.NotFoundResponseError,
        ai.ModelHTTPError,
    ),
    (
        *("rateLimited", 429, ts.TypeSafeRateLimitError, openai.RateLimitError),
        *(router_errors.TooManyRequestsResponseError, ai.ModelRateLimitError),
    ),
    ("overloaded", 529, *DOWN, router_errors.ProviderOverloadedResponseError, ai.ModelOverloadedError),
    ("disposed", None, *DOWN, router_errors.ServiceUnavailableResponseError, ai.ModelUnavailableError),
    ("server", 500, *DOWN, router_errors.InternalServerResponseError, ai.ModelServerError),
    ("network", None, *DOWN, router_errors.BadGatewayResponseError, ai.ModelServerError),
    ("timeout", None, *DOWN, router_errors.EdgeNetworkTimeoutResponseError, ai.ModelHTTPError),
]


@pytest.mark.parametrize("row", ERRORS, ids=lambda row: f"{row[0]}-{row[1]}")
@pytest.mark.slow
async def test_each_sdk_raises_its_own_exception(gateway, row):
    kind, status, *by_sdk, by_agent = row
    gateway.step = DecisionError(kind, "The reason.", status_code=status, request_id="r1")
    for call, expected in zip((typesafe, open_ai, router), by_sdk, strict=True):
        with pytest.raises(expected, match=REWORDED.get(kind, "The reason")) as caught:
            call(gateway.url)
        assert caught.type is expected
        assert call is router or caught.value.request_id == "r1"
    with pytest.raises(by_agent):
        await Agent(MODELS["system one"](gateway.url), output_type=Ticket).run("Late.")


def test_the_delay_reaches_the_sdk(gateway):
    gateway.step = DecisionError("rateLimited", "Slow down.", retry_after=1.25)
    with pytest.raises(ts.TypeSafeRateLimitError) as caught:
        typesafe(gateway.url)
    assert (caught.value.retry_after_ms, caught.value.headers["retry-after"]) == (1250, "2")


def test_a_wrong_client_key_is_each_sdks_authentication_error(gateway):
    expected = ts.TypeSafeAuthenticationError, openai.AuthenticationError, router_errors.UnauthorizedResponseError
    for call, error in zip((typesafe, open_ai, router), expected, strict=True):
        with pytest.raises(error):
            call(gateway.url, "wrong")
    assert not gateway.requests


async def test_no_sdk_misses_a_refusal(gateway):
    gateway.step = DecisionError("refused", "The model refused to answer.", status_code=200)
    assert open_ai(gateway.url).answers[0].type == router(gateway.url).answers["urgent"].type == "refusal"
    with pytest.raises(ts.TypeSafeBadRequestError, match="refused"):
        typesafe(gateway.url)
    for name in ("openai", "openrouter"):
        with pytest.raises(ai.ContentFilterError):
            await Agent(MODELS[name](gateway.url), output_type=Ticket).run("Late.")


def test_a_box_question_is_refused_by_name(gateway):
    with pytest.raises(ts.TypeSafeBadRequestError, match="'box' question"):
        typesafe(gateway.url, questions={"where": ts.Box(instructions="Where?")})


@pytest.mark.slow
def test_attempts_do_not_multiply_and_a_caller_that_never_retries_gets_the_pipelines():
    provider = ScriptedClient(DecisionError("overloaded", "Busy.", retry_after=0.001))
    predicate = [{"type": "predicate", "instructions": "Urgent?"}]

    def attempts(call, error):
        provider.requests.clear()
        with pytest.raises(error):
            call()
        return len(provider.requests)

    with serving(create_app(RetryingDecisionClient(provider), keys=[KEY])) as url:
        for name in ("systemone", "openai", "vercel"):
            with connect(name, base_url=url, api_key=KEY) as ours:
                assert attempts(lambda: ours.ask_sync("Late.", {"q": Noul("Urgent?")}), DecisionError) == 3
        with ts.TypeSafeClient(api_key=KEY, base_url=url) as sdk:
            assert attempts(lambda: sdk.system_one("Late.", QUESTIONS), ts.TypeSafeAPIError) == 3
        with openai.OpenAI(api_key=KEY, base_url=url + "/v1") as sdk:
            asking = {"model": "default", "input": "Late.", "questions": predicate}
            assert attempts(lambda: sdk.decisions.create(**asking), openai.APIStatusError) == 3
        assert attempts(lambda: router(url), router_errors.ServiceUnavailableResponseError) == 1
        plain = {"content": body(), "headers": {"x-api-key": KEY}}
        assert attempts(lambda: httpx.post(url + "/v1/systemone", **plain).raise_for_status(), httpx.HTTPError) == 3
