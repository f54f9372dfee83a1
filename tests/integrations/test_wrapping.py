"""`wrap`: what it takes, what it sends, and what it says about the client."""

import asyncio
import gc
import json
import logging
import threading

import httpx
import httpx2
import openai
import pytest
import typesafe_sdk
from pydantic_ai import Agent
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.wrapper import WrapperModel

from minos_bridge import OverUpstream, wrap
from minos_bridge._core.jsons import EncodedJson
from minos_bridge.integrations import PipelineModel, async_openai_client, typesafe_client
from minos_bridge.minos import (
    DecisionCapabilities,
    DecisionError,
    DecisionImage,
    DecisionRequest,
    DecisionUsage,
    ModelInfo,
    Noul,
    Score,
)
from minos_bridge.minos import DecisionErrorKind as Kind
from minos_bridge.stages import RetryingDecisionClient
from minos_bridge.stages.caching.identity import identity
from minos_bridge.testing import ScriptedClient, ScriptedUpstreamClient
from tests.support import sdks
from tests.support.http_stub import HttpStub, reply

REQUEST = DecisionRequest("I was charged twice.", sdks.QUESTIONS)
UNUSED = "http://127.0.0.1:9"

every_sdk = pytest.mark.parametrize("name", sdks.SDKS)
every_client = pytest.mark.parametrize("name", sdks.CLIENTS)


@pytest.fixture
def stub():
    with HttpStub(sdks.vendor()) as running:
        yield running


@pytest.mark.parametrize(
    ("build", "hint"),
    [
        (object, "upstream.DecisionClient."),
        (lambda: "typesafe", "call `connect`."),
        (lambda: openai.OpenAI, "not the class."),
        (ScriptedClient, "a Minos client already."),
        (lambda: FallbackModel(PipelineModel(ScriptedClient())), "with `use_fallback`."),
        (lambda: WrapperModel(PipelineModel(ScriptedClient())), "its `wrapped`."),
        (lambda: Agent(PipelineModel(ScriptedClient())), "its `model`."),
    ],
)
def test_anything_else_is_told_what_can_be_wrapped(build, hint):
    with pytest.raises(TypeError, match=r"TypeSafeClient.*AsyncOpenAI.*DecisionModel.*upstream") as caught:
        wrap(build())
    assert str(caught.value).endswith(hint)


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"model": " "}, ValueError),
        ({"model": 3}, TypeError),
        ({"timeout": 0}, ValueError),
        ({"timeout": float("nan")}, ValueError),
        ({"timeout": "3"}, TypeError),
        ({"capabilities": {}}, TypeError),
        ({"cache_scope": 1}, TypeError),
        ({"max_retries": -1}, ValueError),
    ],
)
def test_a_bad_option_is_named(options, error):
    with pytest.raises(error, match=next(iter(options))):
        wrap(sdks.SDKS["openai"](UNUSED), **options)


async def test_an_upstream_client_gets_retries_and_is_closed():
    far = ScriptedUpstreamClient()
    with pytest.raises(ValueError, match="timeout does not apply"):
        wrap(far, timeout=1)
    async with wrap(far, max_retries=4) as client:
        assert (type(client), type(client.inner), client.options.max_retries) == (
            RetryingDecisionClient,
            OverUpstream,
            4,
        )
    assert far.closed


@every_sdk
async def test_a_response_keeps_what_the_server_said(name, stub):
    sdk = sdks.SDKS[name](stub.url)
    async with wrap(sdk) as client:
        response = await client.evaluate(REQUEST)
        assert client.get_service(type(sdk)) is sdk
    assert (response.model, response.id, response.usage) == ("far-model", "req_far", DecisionUsage(12, 3))
    assert stub.requests[0].headers["authorization"] == f"Bearer {sdks.KEY}"
    assert "minos-bridge" not in stub.requests[0].headers["user-agent"]


@every_sdk
async def test_only_our_retries_run(name, stub):
    stub.default = sdks.failing(500)
    async with wrap(sdks.SDKS[name](stub.url), initial_backoff=0.001) as client:
        assert (await client.evaluate(REQUEST)).kind is Kind.SERVER
    assert len(stub.requests) == 3


@every_sdk
@pytest.mark.parametrize("step", [sdks.vendor("missing"), reply("<html>"), reply([]), reply(b"")])
async def test_a_bad_success_is_an_invalid_response(name, step, stub):
    stub.script(step)
    async with wrap(sdks.SDKS[name](stub.url)) as client:
        assert (await client.evaluate(REQUEST)).kind is Kind.INVALID_RESPONSE


@pytest.mark.parametrize("name", sorted(set(sdks.SDKS) - {"TypeSafeModel"}))
async def test_a_refusal_names_its_question(name, stub):
    stub.script(sdks.vendor("refusal"))
    async with wrap(sdks.SDKS[name](stub.url)) as client:
        assert [each.question_key for each in (await client.evaluate(REQUEST)).failures] == ["urgent"]


async def test_an_answer_that_only_the_sdk_would_reject_is_read(stub):
    body = sdks.vendor_body("/v1/systemone")
    del body["usage"], body["answers"]["mood"]["legend"], body["answers"]["team"]["confidence"]
    stub.script(reply(body))
    async with wrap(sdks.SDKS["typesafe"](stub.url)) as client:
        assert (await client.evaluate(REQUEST))["team"].confidence_assumed


@every_sdk
@pytest.mark.parametrize("status", [200, 401])
async def test_keys_and_state_are_masked(name, status, stub, caplog):
    caplog.set_level(logging.DEBUG, "minos_bridge")
    state = "The patient's file says something that is nobody else's business."
    said = f"{sdks.KEY} and proxy-secret-42 may not ask about {state}"
    stub.script(reply({"error": {"message": said}}, status, {"x-request-id": sdks.KEY}))
    async with wrap(sdks.SDKS[name](stub.url, headers={"X-Proxy-Token": "proxy-secret-42"})) as client:
        error = await client.evaluate(DecisionRequest(state, sdks.QUESTIONS))
        shown = f"{error} {error.request_id} {client.inner!r} {client.metadata} {caplog.text}"
    assert not [secret for secret in (sdks.KEY, "proxy-secret-42") if secret in f"{shown} {error.detail}"]
    assert "nobody else's business" not in shown
    assert (error.__cause__, error.__context__) == (None, None)
    assert status == 200 or error.message == "*** and *** may not ask about [state]"


async def test_a_key_from_a_function_is_masked(stub):
    stub.default = lambda received: sdks.failing(401, f"Bad key: {received.headers['authorization']}")
    keys = (f"rotating-key-{number}" for number in range(9))
    async with wrap(sdks.SDKS["openai"](stub.url).with_options(api_key=lambda: next(keys))) as client:
        assert [(await client.evaluate(REQUEST)).message for _ in range(2)] == ["Bad key: Bearer ***"] * 2
    assert len({each.headers["authorization"] for each in stub.requests}) == 2


@every_sdk
async def test_a_redirect_is_not_followed(name, stub):
    stub.script(reply(b"", 307, {"location": f"{stub.url}/elsewhere"}))
    async with wrap(sdks.SDKS[name](stub.url, follow_redirects=True)) as client:
        assert isinstance(await client.evaluate(REQUEST), DecisionError)
    assert len(stub.requests) == 1


async def test_a_patched_send_still_follows_no_redirect_and_has_its_keys_masked(stub):
    sdk = sdks.SDKS["async openai"](stub.url, follow_redirects=True)
    real = sdk._client.send

    async def send(request, **options):
        request.headers["x-proxy-token"] = "added-on-the-way"
        return await real(request, **options)

    sdk._client.send = send
    stub.script(reply({"error": "added-on-the-way"}, 307, {"location": f"{stub.url}/elsewhere"}))
    async with wrap(sdk) as client:
        error = await client.evaluate(REQUEST)
    assert (error.status_code, error.detail, len(stub.requests)) == (307, {"error": "***"}, 1)


@pytest.mark.slow
@pytest.mark.parametrize("has_own_client", [False, True])
async def test_a_google_model_follows_no_redirect_and_stays_open(has_own_client, stub):
    from google import genai
    from pydantic_ai.models.google_decisions import GoogleDecisionsModel
    from pydantic_ai.providers.google import GoogleProvider

    google = genai.Client(api_key=sdks.KEY, http_options={"base_url": stub.url})
    provider = GoogleProvider(client=google) if has_own_client else GoogleProvider(api_key=sdks.KEY, base_url=stub.url)
    answer = {"answers": {"q0": {"type": "noul", "noul": 0.8}}, "usage": {"total_input_tokens": 4}}
    stub.default = reply(answer)
    stub.script(reply({"error": {"message": sdks.KEY}}, 307, {"location": f"{stub.url}/elsewhere"}))
    request = DecisionRequest("Late.", {"urgent": Noul("Urgent?")})
    async with wrap(GoogleDecisionsModel("gemini-decision-2", provider=provider)) as client:
        error = await client.evaluate(request)
        assert (error.kind, sdks.KEY in error.message, len(stub.requests)) == (Kind.HTTP, False, 1)
        assert (await client.evaluate(request))["urgent"].probability == 0.8
    del client
    gc.collect()
    assert not provider.client._api_client._httpx_client.is_closed
    assert not provider.client._api_client._async_httpx_client.is_closed


@pytest.mark.parametrize(
    ("name", "attribute", "library"),
    [
        ("typesafe", "_config", "typesafe-sdk"),
        ("typesafe", "_http_client", "typesafe-sdk"),
        ("openai", "_client", "openai"),
        ("openai", "_custom_headers", "openai"),
        ("TypeSafeModel", "_provider", "pydantic-ai-slim"),
    ],
)
def test_a_release_that_renames_a_private_part_is_refused_with_the_versions_that_work(name, attribute, library):
    sdk = sdks.SDKS[name](UNUSED)
    vars(sdk)["_renamed"] = vars(sdk).pop(attribute)
    with pytest.raises(RuntimeError, match=f"It works with {library}>="):
        wrap(sdk)


@every_sdk
async def test_many_connections_that_were_dropped_unseen_cost_one_retry(name, stub):
    together = threading.Barrier(4)
    stub.script(*[lambda received: (together.wait(20), sdks.vendor()(received))[1]] * 4)
    stub.default = lambda received: None if received.connection < 4 else sdks.vendor()(received)
    async with wrap(sdks.SDKS[name](stub.url), max_retries=1, initial_backoff=0.001) as client:
        await asyncio.gather(*(client.ask("fill the pool", sdks.QUESTIONS) for _ in range(4)))
        assert (await client.evaluate(REQUEST)).model == "far-model"
    assert len(stub.requests) == 6


@pytest.mark.parametrize("name", ["async typesafe", "async openai", *sdks.MODELS])
async def test_a_status_that_a_hook_raises_is_still_that_status(name, stub):
    async def strict(response):
        response.raise_for_status()

    stub.script(sdks.failing(429, retry_after="7"))
    async with wrap(sdks.SDKS[name](stub.url, event_hooks={"response": [strict]}), max_retries=0) as client:
        error = await client.evaluate(REQUEST)
    assert (error.kind, error.retry_after, error.request_id) == (Kind.RATE_LIMITED, 7, "req_far")


@pytest.mark.parametrize(
    ("name", "provider", "path", "model"),
    [
        ("typesafe", "typesafe", "/v1/systemone", "jev-latest"),
        ("async openai", "openai", "/v1/decisions", "gpt-6-luna"),
        ("SystemOneModel", "system-one", "", "clm"),
    ],
)
def test_metadata(name, provider, path, model):
    said = wrap(sdks.SDKS[name]("http://user:hunter2@127.0.0.1:9")).metadata
    assert (said.provider_name, said.endpoint, said.default_model) == (provider, UNUSED + path, model)


@every_sdk
def test_clients_built_alike_share_a_cache(name):
    assert identity(wrap(sdks.SDKS[name](UNUSED)), None) == identity(wrap(sdks.SDKS[name](UNUSED)), None)


def test_clients_that_may_answer_differently_never_share_a_cache():
    def mocked():
        return sdks.SDKS["openai"](UNUSED, transport=httpx2.MockTransport(print))

    plain, model = sdks.SDKS["openai"](UNUSED), sdks.SDKS["SystemOneModel"](UNUSED)
    clients = [
        wrap(plain),
        wrap(plain, model="other"),
        wrap(plain.with_options(api_key="the-key-of-another-account")),
        wrap(plain.with_options(base_url="http://127.0.0.1:10/v1")),
        wrap(plain.with_options(default_headers={"x-route": "a"})),
        wrap(plain.with_options(default_query={"api-version": "2"})),
        wrap(sdks.SDKS["openai"](UNUSED, headers={"x-route": "b"})),
        wrap(sdks.SDKS["typesafe"](UNUSED)),
        wrap(model),
        wrap(type(model)("clm", provider=model.provider, settings={"temperature": 0.5})),
        *(wrap(sdks.SDKS["openai"](UNUSED, transport=httpx2.HTTPTransport(uds=path))) for path in "ab"),
        *(wrap(mocked()) for _ in "ab"),
        *(wrap(typesafe_client(ScriptedClient())) for _ in "ab"),
        *(wrap(PipelineModel(ScriptedClient())) for _ in "ab"),
    ]
    assert len({identity(each, None) for each in clients}) == len(clients)
    assert len({identity(wrap(mocked(), cache_scope="mine"), None) for _ in "ab"}) == 1


@every_client
async def test_the_model_comes_from_the_request_then_from_wrap(name, stub):
    async with wrap(sdks.SDKS[name](stub.url), model="mine") as client:
        await client.evaluate(REQUEST)
        await client.evaluate(REQUEST.replace(model="theirs"))
    assert [each.json["model"] for each in stub.requests] == ["mine", "theirs"]


@pytest.mark.parametrize("name", ["typesafe", "openai", "SystemOneModel"])
async def test_json_state_arrives_whole(name, stub):
    state = {"n": [1, 2.5, 10**30, None, True], "é": {"": "\u2028"}}
    async with wrap(sdks.SDKS[name](stub.url)) as client:
        await client.ask(state, sdks.QUESTIONS)
    sent = sdks.state_of(stub.requests[0])
    assert (json.loads(sent) if name == "openai" else sent) == state


@pytest.mark.parametrize("text", [b'{"a":1,"a":2}', b"[0.12345678901234567890123]"])
async def test_json_text_is_sent_as_it_is_or_refused(text, stub):
    request = DecisionRequest(EncodedJson.parse(text), sdks.QUESTIONS)
    for name in ("typesafe", "SystemOneModel"):
        async with wrap(sdks.SDKS[name](stub.url)) as client:
            assert (await client.evaluate(request)).failures[0].rule == "stateText"
            await client.ask(EncodedJson.parse(b'{ "a": 1.50 }'), sdks.QUESTIONS)
    async with wrap(sdks.SDKS["openai"](stub.url)) as client:
        await client.evaluate(request)
    assert [*map(sdks.state_of, stub.requests)] == [{"a": 1.5}, {"a": 1.5}, text.decode()]


@pytest.mark.parametrize("name", sorted(set(sdks.SDKS) - {"SystemOneModel"}))
async def test_images_are_sent(name, stub):
    image = DecisionImage("image/png", sdks.PNG)
    async with wrap(sdks.SDKS[name](stub.url)) as client:
        await client.ask("A receipt.", sdks.QUESTIONS, images=[image])
    (sent,) = stub.requests
    assert sdks.PNG in sent.body or image.base64.encode() in sent.body
    if "typesafe" in name.lower():
        assert sent.headers["typesafe-danger-zone-images"] == "true"
        assert sent.body.count(b"<image 1>") == 2  # its place in the state, and its name


@pytest.mark.parametrize(
    ("name", "changes", "rule"),
    [
        ("SystemOneModel", {"images": [DecisionImage("image/png", sdks.PNG)]}, "MIN206"),
        ("typesafe", {"images": [DecisionImage("image/gif", b"GIF89a")]}, "MIN206"),
        ("TypeSafeModel", {"images": [DecisionImage("image/gif", b"GIF89a")]}, "MIN206"),
        ("openai", {"questions": {"q": Noul("Urgent?", when_true="It cannot wait.")}}, "MIN204"),
        ("typesafe", {"questions": {"q": Score("How?", map(str, range(11)))}}, "levelLimit"),
        ("TypeSafeModel", {"questions": {"q": Score("How?", map(str, range(11)))}}, "levelLimit"),
        ("OpenAIDecisionsModel", {"questions": {str(at): Noul("So?") for at in range(201)}}, "MIN202"),
        ("SystemOneModel", {"model": "another"}, "modelName"),
    ],
)
async def test_what_cannot_be_sent_is_refused(name, changes, rule, stub):
    async with wrap(sdks.SDKS[name](stub.url)) as client:
        error = await client.evaluate(REQUEST.replace(**changes))
    assert (error.kind, error.failures[0].rule, stub.requests) == (Kind.UNSUPPORTED, rule, [])


def test_capabilities_can_be_replaced():
    limits = DecisionCapabilities(max_questions=1)
    assert wrap(sdks.SDKS["typesafe"](UNUSED), capabilities=limits).capabilities == limits


@pytest.mark.parametrize("name", ["typesafe", "async typesafe"])
async def test_models_are_listed(name, stub):
    stub.script(reply({"models": [{"name": "jev-1", "description": "Jev", "release_date": "2026-01-01"}]}))
    stub.script(sdks.failing(401))
    async with wrap(sdks.SDKS[name](stub.url)) as client:
        assert await client.list_models() == (ModelInfo("jev-1", "Jev", "2026-01-01"),)
        with pytest.raises(DecisionError, match="Unauthorized"):
            await client.list_models()


@pytest.mark.slow
async def test_the_sdk_client_is_borrowed_as_it_was(stub):
    sdk = openai.AsyncOpenAI(api_key=sdks.KEY, base_url=f"{stub.url}/v1")

    async def own_call():
        await sdk.decisions.create(model="m", input="Hi.", questions=sdks.OPENAI_QUESTIONS)

    await own_call()
    async with wrap(sdk) as client:
        await client.evaluate(REQUEST)
    del client
    gc.collect()
    await own_call()
    assert [each.connection for each in stub.requests] == [0, 1, 0]
    assert (sdk.max_retries, sdk._client.follow_redirects, sdk._client.event_hooks["request"]) == (2, True, [])

    async with wrap(sdk) as client:
        sdk.base_url = UNUSED
        await sdk.close()
        assert (await client.evaluate(REQUEST)).model == "far-model"
    with pytest.raises(ValueError, match="This AsyncOpenAI is closed"):
        wrap(sdk)


async def test_a_subclass_with_default_settings_is_called_through_its_own_method(stub):
    seen = []

    class Audited(typesafe_sdk.TypeSafeClient):
        def system_one(self, state, questions, **options):
            seen.append(state)
            return super().system_one(state, questions, **options)

    async with wrap(Audited(api_key=sdks.KEY, base_url=stub.url, model="pinned")) as client:
        assert (await client.evaluate(REQUEST))["urgent"].probability == 0.8
    assert (seen, stub.requests[0].json["model"]) == ([REQUEST.state], "pinned")


async def test_an_openai_subclass_may_have_a_constructor_of_its_own(stub):
    class Pinned(openai.AsyncOpenAI):  # which `with_options` cannot copy
        def __init__(self):
            super().__init__(api_key=sdks.KEY, base_url=f"{stub.url}/v1")

    async with wrap(Pinned()) as client:
        assert (await client.evaluate(REQUEST))["urgent"].probability == 0.8


async def test_openai_on_plain_httpx(stub):
    sdk = openai.AsyncOpenAI(
        api_key=sdks.KEY, base_url=f"{stub.url}/v1", http_client=httpx.AsyncClient(trust_env=False)
    )
    async with wrap(sdk) as client:
        assert (await client.evaluate(REQUEST))["urgent"].probability == 0.8


@pytest.mark.parametrize("expose", [typesafe_client, async_openai_client, PipelineModel])
async def test_a_pipeline_comes_back_from_a_round_trip(expose):
    error = DecisionError(Kind.RATE_LIMITED, "Slow down.", status_code=429, retry_after=0.125, request_id="r1")
    far = ScriptedClient({"urgent": 1 / 3}, error)
    async with wrap(expose(far), max_retries=0) as client:
        assert (await client.evaluate(REQUEST))["urgent"].probability == 1 / 3
        assert await client.evaluate(REQUEST) == error
    assert far.requests == [REQUEST, REQUEST]
