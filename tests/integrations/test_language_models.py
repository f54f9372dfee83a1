"""`wrap` of pydantic-ai's language models, each on its vendor's real SDK, against a server on loopback."""

import asyncio
import json
from math import log

import pytest
from pydantic_ai.exceptions import ModelHTTPError
from pydantic_ai.messages import ModelResponse, TextPart
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.instrumented import InstrumentedModel
from pytest import approx

from minos_bridge import wrap
from minos_bridge.minos import DecisionImage, DecisionRequest, DecisionUsage
from minos_bridge.providers import RequestSettings
from tests.support import chat
from tests.support.chat import EXPECTED, KEY, QUESTIONS, URGENT, beliefs, numbers, stated_text
from tests.support.http_stub import HttpStub, reply
from tests.support.providers import plain_environment  # noqa: F401 (a fixture)

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("error::UserWarning")]

REQUEST = DecisionRequest("A ticket.", QUESTIONS)


def prompt_in(item):
    """The user's text, wherever the vendor's body has it."""
    if isinstance(item, str):
        return item if "<state>\n" in item or item.startswith("Question") else ""
    children = item.values() if isinstance(item, dict) else item if isinstance(item, list) else ()
    return "".join(map(prompt_in, children))


def said(body):
    """The reply's text, and its letters' probabilities if it is a letter."""
    if "JSON object" in (text := prompt_in(body)):
        return stated_text(text), {}
    return max(letters := beliefs(text)[0], key=letters.get), letters


def openai_chat(url, name="gpt-4o", **options):
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    return OpenAIChatModel(name, provider=OpenAIProvider(base_url=url, api_key=KEY), **options)


def openai_responses(url):
    from pydantic_ai.models.openai import OpenAIResponsesModel
    from pydantic_ai.providers.openai import OpenAIProvider

    return OpenAIResponsesModel("gpt-4o", provider=OpenAIProvider(base_url=url, api_key=KEY))


def responses_reply(body):
    text, letters = said(body)
    part = {
        "type": "output_text",
        "text": text,
        "annotations": [],
        "logprobs": [chat.token(letters)] if letters else [],
    }
    message = {"type": "message", "id": "m1", "role": "assistant", "status": "completed", "content": [part]}
    usage = {"input_tokens": 100, "output_tokens": 2, "total_tokens": 102}
    return {"id": "r1", "created_at": 1, "model": "served", "status": "completed", "output": [message], "usage": usage}


def google(url):
    from pydantic_ai.models.google import GoogleModel
    from pydantic_ai.providers.google import GoogleProvider

    return GoogleModel("gemini-3.5-flash-lite", provider=GoogleProvider(base_url=url, api_key=KEY))


def google_reply(body):
    text, letters = said(body)
    listed = [{"token": letter, "logProbability": log(p)} for letter, p in letters.items()]
    candidate = {"content": {"role": "model", "parts": [{"text": text}]}, "finishReason": "STOP"}
    if body["generationConfig"].get("responseLogprobs"):
        candidate["logprobsResult"] = {"chosenCandidates": [{"token": text}], "topCandidates": [{"candidates": listed}]}
    usage = {"promptTokenCount": 100, "candidatesTokenCount": 2}
    return {"candidates": [candidate], "modelVersion": "served", "usageMetadata": usage}


def anthropic(url):
    from pydantic_ai.models.anthropic import AnthropicModel
    from pydantic_ai.providers.anthropic import AnthropicProvider

    return AnthropicModel("claude-haiku-5-5", provider=AnthropicProvider(base_url=url, api_key=KEY))


def anthropic_reply(body):
    """Server-sent events: pydantic-ai streams when the output limit is large."""
    usage = {"input_tokens": 100, "output_tokens": 2}
    message = {"id": "m1", "type": "message", "role": "assistant", "model": "served", "content": [], "usage": usage}
    events = {
        "message_start": {"message": message},
        "content_block_start": {"index": 0, "content_block": {"type": "text", "text": ""}},
        "content_block_delta": {"index": 0, "delta": {"type": "text_delta", "text": said(body)[0]}},
        "content_block_stop": {"index": 0},
        "message_delta": {"delta": {"stop_reason": "end_turn"}, "usage": usage},
        "message_stop": {},
    }
    return "".join(f"event: {name}\ndata: {json.dumps({'type': name, **data})}\n\n" for name, data in events.items())


def bedrock(url):
    import boto3
    from botocore.config import Config
    from pydantic_ai.models.bedrock import BedrockConverseModel
    from pydantic_ai.providers.bedrock import BedrockProvider

    # With keys and a region given, boto3 looks for neither elsewhere.
    session = boto3.Session(aws_access_key_id="test", aws_secret_access_key=KEY, region_name="us-east-1")
    config = Config(retries={"total_max_attempts": 1}, defaults_mode="legacy")
    client = session.client("bedrock-runtime", endpoint_url=url, config=config)
    return BedrockConverseModel("amazon.nova-micro-v1:0", provider=BedrockProvider(bedrock_client=client))


def bedrock_reply(body):
    message = {"role": "assistant", "content": [{"text": said(body)[0]}]}
    usage = {"inputTokens": 100, "outputTokens": 2, "totalTokens": 102}
    return {"output": {"message": message}, "stopReason": "end_turn", "usage": usage}


VENDORS = {
    "openai chat": (openai_chat, chat.answer, "logprobs"),
    "openai responses": (openai_responses, responses_reply, "logprobs"),
    "instrumented": (lambda url: InstrumentedModel(openai_chat(url)), chat.answer, "logprobs"),
    "google": (google, google_reply, "logprobs"),
    "anthropic": (anthropic, anthropic_reply, "verbalized"),
    "bedrock": (bedrock, bedrock_reply, "verbalized"),
}


@pytest.mark.parametrize(("build", "answer", "source"), VENDORS.values(), ids=VENDORS)
def test_a_vendors_model_answers_on_any_loop_and_is_not_retried_behind_our_back(build, answer, source):
    with HttpStub(lambda received: reply(answer(received.json))) as stub:
        client = wrap(model := build(stub.url), max_retries=0)
        for response in (client.evaluate_sync(REQUEST), asyncio.run(client.evaluate(REQUEST))):
            assert (numbers(response), response.source) == (approx(EXPECTED), source)
            assert response.usage.input_tokens == (300 if source == "logprobs" else 100)
        assert len(stub.requests) == (6 if source == "logprobs" else 2)

        stated = wrap(model, chat={"probabilities": "verbalized"}).evaluate_sync(REQUEST)
        assert (numbers(stated), stated.source) == (approx(EXPECTED), "verbalized")

        stub.requests.clear()
        stub.default = reply({"error": {"message": "Slow down."}}, 429, {"retry-after": "7"})
        error = wrap(model, max_retries=0).evaluate_sync(REQUEST)
        assert (error.kind, len(stub.requests)) == ("rateLimited", 1)


@pytest.mark.parametrize("build", [openai_chat, google, anthropic])
def test_a_key_is_masked_and_no_redirect_is_followed(build):
    with HttpStub(reply({"error": {"message": f"Bad key {KEY}"}}, 401)) as stub, HttpStub() as elsewhere:
        client = wrap(build(stub.url))
        error = client.evaluate_sync(REQUEST)
        assert error.kind == "unauthorized" and KEY not in f"{error} {error.detail}"
        stub.default = reply(b"", 307, {"location": elsewhere.url})
        assert client.evaluate_sync(REQUEST).kind in ("http", "invalidResponse")
        assert not elsewhere.requests


def test_both_ways_of_asking_send_the_same_messages_and_learn_the_same_cap():
    def capped(received):
        if received.json["top_logprobs"] > 5:
            return reply({"error": {"message": "'top_logprobs' must be less than or equal to 5."}}, 400)
        return reply(chat.answer(received.json))

    request = DecisionRequest("See <image 1>", URGENT, images=[DecisionImage("image/png", b"png")])
    with HttpStub(capped) as stub:
        assert wrap(openai_chat(stub.url), chat={"orders": 2}).evaluate_sync(request).usage == DecisionUsage(200, 4)
    (server := chat.Server()).client().evaluate_sync(request)
    assert [received.json["top_logprobs"] for received in stub.requests] == [20, 5, 5]
    assert [received.json["messages"] for received in stub.requests[1:]] == [body["messages"] for body in server.bodies]


@pytest.mark.parametrize(
    ("body", "kind"),
    [
        (chat.completion(None, refusal="No."), "refused"),
        (chat.completion("", finish="content_filter"), "refused"),
        (chat.completion('{"q1": {"A": 1, "B": 0}}', finish="length"), "invalidResponse"),
        ({"choices": []}, "invalidResponse"),
    ],
)
def test_a_refusal_or_a_cut_reply_is_an_error(body, kind):
    with HttpStub(reply(body)) as stub:
        assert wrap(openai_chat(stub.url)).evaluate_sync(DecisionRequest("Hi", URGENT)).kind == kind


def fallback_to_ollama(url):
    from pydantic_ai.models.ollama import OllamaModel
    from pydantic_ai.providers.ollama import OllamaProvider

    return FallbackModel(OllamaModel("m", provider=OllamaProvider(base_url=url)))


@pytest.mark.parametrize("build", [openai_chat, fallback_to_ollama])
def test_a_state_that_ollama_cut_is_refused_whatever_provider_reaches_it(build):
    usage = {"prompt_tokens": 4096, "completion_tokens": 1, "total_tokens": 4097}
    cut = {"system_fingerprint": "fp_ollama", "usage": usage}
    with HttpStub(lambda received: reply(chat.answer(received.json) | cut)) as stub:
        assert wrap(build(stub.url)).evaluate_sync(REQUEST).failures[0].rule == "stateCut"


def test_the_models_own_settings_win_and_are_part_of_its_identity():
    with HttpStub(lambda received: reply(chat.answer(received.json))) as stub:
        warm = wrap(openai_chat(stub.url, settings={"temperature": 0.5}))
        warm.ask_sync("Hi", URGENT)
        clients = [warm, wrap(openai_chat(stub.url)), wrap(openai_chat(stub.url), chat={"orders": 2})]
    assert stub.requests[0].json["temperature"] == 0.5
    assert len({client.metadata.cache_scope for client in clients}) == 3
    assert len({client.get_service(RequestSettings) for client in clients}) == 3


async def test_a_function_model_and_a_fallback_model():
    def state_numbers(messages, info):
        return ModelResponse([TextPart(stated_text(messages[-1].parts[-1].content))])

    def fail(messages, info):
        raise ModelHTTPError(503, "down", json.dumps({"error": "Busy"}))

    for model in (FunctionModel(state_numbers), FallbackModel(FunctionModel(fail), FunctionModel(state_numbers))):
        assert numbers(await wrap(model).evaluate(REQUEST)) == approx(EXPECTED)
    down = FallbackModel(FunctionModel(fail), FunctionModel(fail))
    assert (await wrap(down, max_retries=0).evaluate(REQUEST)).kind == "overloaded"
