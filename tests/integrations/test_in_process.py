"""Other libraries' clients on a pipeline, with no socket."""

import asyncio
import inspect
import socket

import httpx
import httpx2
import langchain_typesafe
import openai
import openrouter
import pytest
import typesafe_sdk

from minos_bridge.integrations import (
    Httpx2Transport,
    HttpxTransport,
    async_openai_client,
    async_typesafe_client,
    openai_client,
    typesafe_client,
)
from minos_bridge.minos import DecisionClientMetadata, DecisionError, DecisionImage, DecisionRequest
from minos_bridge.minos import DecisionErrorKind as Kind
from minos_bridge.testing import ScriptedClient
from tests.support import sdks

LOOPBACK = "http://127.0.0.1:9"
BODY = {"state": "Late.", "questions": sdks.SYSTEM_ONE_QUESTIONS}
RATE_LIMITED = DecisionError(Kind.RATE_LIMITED, "Slow down.", status_code=429, retry_after=2, request_id="r1")

ready_clients = pytest.mark.parametrize(
    "build", [typesafe_client, async_typesafe_client, openai_client, async_openai_client]
)
transports = pytest.mark.parametrize(("library", "transport"), [(httpx, HttpxTransport), (httpx2, Httpx2Transport)])


@pytest.fixture(autouse=True)
def no_connections(monkeypatch):
    if hasattr(socket, "AF_UNIX"):  # without it, as on Windows, every event loop connects to itself over loopback
        monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("A socket was opened."))


async def settled(result):
    return await result if inspect.isawaitable(result) else result


async def decide(client, state="Late.", **options):
    if hasattr(client, "system_one"):
        return (await settled(client.system_one(state, sdks.SYSTEM_ONE_QUESTIONS, **options))).nouls["urgent"].noul
    call = client.decisions.create(input=state, questions=sdks.OPENAI_QUESTIONS, **{"model": "default", **options})
    return (await settled(call)).answers[0].probability


class Stuck(ScriptedClient):
    cancelled = 0

    async def evaluate(self, request):
        try:
            await asyncio.Event().wait()
        finally:
            self.cancelled += 1


@transports
async def test_a_transport_serves_sync_and_async_clients(library, transport):
    pipeline, strict = ScriptedClient(sdks.SCRIPT), ScriptedClient({"urgent": 0.1})
    shared = transport(pipeline, pipelines={"strict": strict})
    with library.Client(transport=shared, base_url=LOOPBACK) as client:
        assert client.post("/v1/systemone", json=BODY).json()["answers"]["urgent"]["noul"] == 0.8
        assert client.post("/v1/systemone", content=iter([b"{", b"]"])).status_code == 400
        assert client.get("/v1/chat").status_code == 404
    async with library.AsyncClient(transport=shared, base_url=LOOPBACK) as client:
        response = await client.post("/v1/systemone", json=BODY | {"model": "strict"})
    assert response.json()["answers"]["urgent"]["noul"] == 0.1
    assert (pipeline.requests, pipeline.closed) == ([DecisionRequest("Late.", sdks.QUESTIONS)], False)


@transports
async def test_a_transport_enforces_the_callers_timeout(library, transport):
    pipeline = Stuck()
    options = {"transport": transport(pipeline), "base_url": LOOPBACK, "timeout": 0.02}
    for client in (library.Client(**options), library.AsyncClient(**options)):
        with pytest.raises(library.ReadTimeout, match=r"no answer in 0\.02 s"):
            await settled(client.post("/v1/systemone", json=BODY))
    assert pipeline.cancelled == 2


def test_a_pipelines_own_exception_is_not_taken_for_a_timeout():
    with pytest.raises(TimeoutError, match="mine"):
        typesafe_client(ScriptedClient(TimeoutError("mine"))).system_one("Late.", sdks.SYSTEM_ONE_QUESTIONS)


def test_the_other_librarys_transport_is_named():
    with pytest.raises(TypeError, match="built on httpx2, so it needs Httpx2Transport"):
        typesafe_sdk.TypeSafeClient(
            api_key="k", base_url=LOOPBACK, transport=HttpxTransport(ScriptedClient())
        ).models.list()


@pytest.mark.parametrize("build", [typesafe_client, async_openai_client, HttpxTransport])
def test_only_a_minos_client_is_a_pipeline(build):
    with pytest.raises(TypeError, match="pipeline must be a Minos DecisionClient"):
        build("typesafe")


@ready_clients
async def test_the_environment_changes_nothing(build, monkeypatch):
    for name in ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "TYPESAFE_BASE_URL", "OPENAI_BASE_URL"):
        monkeypatch.setenv(name, LOOPBACK)
    monkeypatch.setenv("TYPESAFE_DEFAULT_MODEL", "from-the-environment")
    pipeline = ScriptedClient(sdks.SCRIPT)
    assert await decide(build(pipeline)) == 0.8
    assert pipeline.requests[0].model is None


@ready_clients
async def test_the_sdk_neither_retries_nor_compresses(build):
    pipeline, sent = ScriptedClient(DecisionError(Kind.SERVER, "Down.", status_code=500)), []
    client = build(pipeline)
    http = client._http_client if hasattr(client, "system_one") else client._client

    async def note(request):
        sent.append(request)

    http.event_hooks = {"request": [note if isinstance(http, httpx2.AsyncClient) else sent.append]}
    with pytest.raises((typesafe_sdk.TypeSafeInternalServerError, openai.InternalServerError)):
        await decide(client, "Late. " * 5000)
    assert [request.headers.get("content-encoding") for request in sent] == [None]
    assert sent[0].extensions["timeout"]["read"] is None


@ready_clients
async def test_each_sdk_raises_its_own_timeout_error(build):
    for call in (decide(build(Stuck(), timeout=0.02)), decide(build(Stuck()), timeout=0.02)):
        with pytest.raises(
            typesafe_sdk.TypeSafeAPITimeoutError if "typesafe" in build.__name__ else openai.APITimeoutError
        ):
            await call


@pytest.mark.slow
async def test_cancelling_the_caller_cancels_the_pipeline():
    pipeline = Stuck()
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(decide(async_typesafe_client(pipeline)), 0.5)
    assert pipeline.cancelled == 1


@pytest.mark.parametrize(
    ("build", "provider", "named", "asked"),
    [
        (typesafe_client, "local", "jev-latest", None),
        (typesafe_client, "typesafe", "jev-latest", "jev-latest"),
        (typesafe_client, "typesafe", "jev-preview", "jev-preview"),
        (openai_client, "typesafe", "gpt-6-luna", None),
        (openai_client, "openai", "gpt-6-luna", "gpt-6-luna"),
        (openai_client, "openai", "default", None),
    ],
)
async def test_a_named_model_is_passed_on_unless_it_is_another_vendors_default(build, provider, named, asked):
    pipeline = ScriptedClient(metadata=DecisionClientMetadata(provider, default_model="pinned"))
    await decide(build(pipeline), model=named)
    assert pipeline.requests[0].model == asked


async def test_a_ready_client_takes_a_model_and_images_and_leaves_the_pipeline_open():
    pipeline = ScriptedClient()
    with typesafe_client(pipeline, model="mine") as client:
        await decide(client, {"photo": typesafe_sdk.Image(sdks.PNG)})
    (request,) = pipeline.requests
    assert (request.model, request.state) == ("mine", {"photo": "<image 1>"})
    assert (request.images, pipeline.closed) == ((DecisionImage("image/png", sdks.PNG),), False)


async def test_langchain_typesafe():
    pipeline = ScriptedClient(sdks.SCRIPT, sdks.SCRIPT, RATE_LIMITED)
    transport = Httpx2Transport(pipeline)
    classifier = langchain_typesafe.TypeSafeClassifier(
        api_key="unused",
        base_url=LOOPBACK,
        client=httpx2.Client(transport=transport),
        async_client=httpx2.AsyncClient(transport=transport),
    )
    questions = {
        "urgent": langchain_typesafe.Noul(instructions="Is this urgent?"),
        "team": langchain_typesafe.Choice(
            instructions="Which team?", criteria={"billing": "payments", "technical": None}
        ),
        "mood": langchain_typesafe.Score(instructions="How upset?", criteria=["calm", "annoyed", "furious"]),
    }
    request = {"state": "Late.", "questions": questions}
    for response in (classifier.invoke(request), await classifier.ainvoke(request)):
        answers = response.answers
        assert (answers["urgent"].noul, answers["team"].choice, answers["mood"].score) == (0.8, "technical", 1.6)
    with pytest.raises(langchain_typesafe.client.TypeSafeRateLimitError) as caught:
        classifier.invoke(request)
    assert (caught.value.retry_after_ms, caught.value.request_id) == (2000, "r1")
    assert pipeline.requests == [DecisionRequest("Late.", sdks.QUESTIONS)] * 3


@pytest.mark.slow
async def test_openrouter():
    pipeline = ScriptedClient(sdks.SCRIPT, sdks.SCRIPT, RATE_LIMITED)
    transport = HttpxTransport(pipeline)
    client = openrouter.OpenRouter(
        api_key="unused",
        server_url=f"{LOOPBACK}/api/v1",
        client=httpx.Client(transport=transport),
        async_client=httpx.AsyncClient(transport=transport),
        retry_config=None,
    )
    call = {"model": "default", **BODY}
    alpha = client.alpha.decisions.create(**call, server_url=LOOPBACK)
    for answers in (alpha.answers, (await client.system_one.create_async(**call)).answers):
        assert (answers["urgent"].noul, answers["team"].choice, answers["mood"].score) == (0.8, "technical", 1.6)
    with pytest.raises(openrouter.errors.TooManyRequestsResponseError, match="Slow down"):
        client.system_one.create(**call)
    assert pipeline.requests == [DecisionRequest("Late.", sdks.QUESTIONS)] * 3
