"""What we send means what each vendor's own SDK, or pydantic-ai, sends for the same questions."""

import email
import json

import httpx
import httpx2
import pytest

from minos_bridge import connect
from minos_bridge.minos import DecisionImage, DecisionRequest, json_form
from tests.support.providers import KEY, plain_environment  # noqa: F401 (fixtures)

PLAIN = {
    "owed": {"type": "noul", "instructions": "Is compensation due?"},
    "desk": {"type": "choice", "instructions": "Who takes it?", "criteria": {"times": "Departures", "other": None}},
    "harm": {"type": "score", "instructions": "How bad — really?", "criteria": ["Barely", "Ruined"]},
}
RICH = {
    "owed": {**PLAIN["owed"], "criteria": {"true": "At fault", "false": {"cause": "weather"}}},
    "which desk?": {
        "type": "choice",
        "instructions": {"question": "Who takes it?"},
        "criteria": {"times": {"description": "Departures", "examples": ["left early"]}, "fares": ["refunds"]},
    },
}
STATES = pytest.mark.parametrize("state", ["The ferry left early.", {"route": "Oban—Mull", "early": [12, None]}])
SETS = pytest.mark.parametrize("questions", [PLAIN, RICH])
PNG = DecisionImage("image/png", b"\x89PNG\r\n\x1a\n" + bytes(24))


class Sent(BaseException):
    """Stops a client at its first request, past any handler for `Exception`."""


def stop(request):
    request.read()
    raise Sent(request)


def lent(library=httpx2):
    return library.AsyncClient(transport=library.MockTransport(stop), timeout=60)


async def request_of(call):
    with pytest.raises(Sent) as caught:
        await call
    return caught.value.args[0]


async def ours(provider, model, state, questions, images=(), **options):
    request = DecisionRequest(state, json_form.questions_from_json(questions), images=images)
    return await request_of(
        connect(provider, model=model, api_key=KEY, http_client=lent(), **options).evaluate(request)
    )


async def by_pydantic_ai(model, state, questions):
    from pydantic_ai.models import decision

    def converted(members):
        members = dict(members)
        if members["type"] == "noul" and "criteria" in members:
            members["criteria"] = decision.NoulCriteria(**members["criteria"])
        return getattr(decision, f"{members['type'].title()}Question")(**members)

    request = decision.DecisionRequest(state=state, questions={k: converted(each) for k, each in questions.items()})
    return await request_of(model.decide(request, {}))


def meaning(request):
    """The address, the credentials and the body, with JSON inside a string free of its spacing."""

    def plain(item):
        if isinstance(item, dict):
            return {name: plain(member) for name, member in item.items()}
        if isinstance(item, list):
            return [*map(plain, item)]
        return ("JSON text", json.loads(item)) if isinstance(item, str) and item.startswith(("{", "[")) else item

    headers = {name: request.headers.get(name) for name in ("authorization", "x-goog-api-key", "content-type")}
    return {"to": (request.method, str(request.url)), "headers": headers, **plain(json.loads(request.content))}


@STATES
@SETS
async def test_typesafe_sdk(state, questions):
    from typesafe_sdk import AsyncTypeSafeClient

    theirs = await request_of(AsyncTypeSafeClient(api_key=KEY, http_client=lent()).system_one(state, questions))
    assert meaning(await ours("typesafe", None, state, questions)) == meaning(theirs)


async def test_typesafe_sdk_with_an_image():
    from typesafe_sdk import AsyncTypeSafeClient, Image

    sdk, state = AsyncTypeSafeClient(api_key=KEY, http_client=lent(), compression=False), "See <image 1>."
    theirs = await request_of(sdk.system_one(state, PLAIN, assets={"<image 1>": Image(PNG.data)}))
    assert parts_of(await ours("typesafe", None, state, PLAIN, [PNG])) == parts_of(theirs)


def parts_of(request):
    form = email.message_from_bytes(
        f"content-type: {request.headers['content-type']}\r\n\r\n".encode() + request.content
    )
    body, image = form.get_payload()
    return body.items(), json.loads(body.get_payload(decode=True)), image.items(), image.get_payload(decode=True)


@STATES
@SETS
async def test_openrouter_sdk(state, questions):
    from openrouter import OpenRouter

    preferences = {"zdr": True, "data_collection": "deny"}
    sdk = OpenRouter(api_key=KEY, async_client=lent(httpx), client=httpx.Client(transport=httpx.MockTransport(stop)))
    theirs = await request_of(
        sdk.system_one.create_async(model="m", state=state, questions=questions, provider=preferences)
    )
    mine = await ours("openrouter", "m", state, questions, zero_data_retention=True, deny_data_collection=True)
    assert meaning(mine) == meaning(theirs)


@STATES
async def test_openai_by_pydantic_ai(state):
    from pydantic_ai.models.openai_decisions import OpenAIDecisionsModel
    from pydantic_ai.providers.openai import OpenAIProvider

    model = OpenAIDecisionsModel("gpt-6-luna", provider=OpenAIProvider(api_key=KEY, http_client=lent()))
    assert meaning(await ours("openai", None, state, PLAIN)) == meaning(await by_pydantic_ai(model, state, PLAIN))


async def test_openai_sdk_with_an_image():
    from openai import AsyncOpenAI

    mine = await ours("openai", None, "See this.", {"owed": PLAIN["owed"]}, [PNG])
    parts = [{"type": "input_text", "text": "See this."}, {"type": "input_image", "image_url": PNG.data_url}]
    questions = [{"type": "predicate", "name": "owed", "instructions": "Is compensation due?"}]
    create = AsyncOpenAI(api_key=KEY, http_client=lent()).decisions.create
    theirs = await request_of(
        create(model="gpt-6-luna", input=[{"role": "user", "content": parts}], questions=questions)
    )
    assert meaning(mine) == meaning(theirs)


@STATES
@SETS
async def test_cloudflare_by_pydantic_ai(state, questions):
    from pydantic_ai.models.cloudflare_decisions import CloudflareDecisionsModel
    from pydantic_ai.providers.cloudflare import CloudflareProvider

    provider = CloudflareProvider(api_key=KEY, account_id="acct", http_client=lent())
    theirs = await by_pydantic_ai(CloudflareDecisionsModel("@cf/cloudflare/clef", provider=provider), state, questions)
    assert meaning(await ours("cloudflare", None, state, questions, account_id="acct")) == meaning(theirs)


@STATES
async def test_google_by_pydantic_ai(state):
    from pydantic_ai.models.google_decisions import GoogleDecisionsModel
    from pydantic_ai.providers.google import GoogleProvider

    model = GoogleDecisionsModel("gemini-decision-2", provider=GoogleProvider(api_key=KEY, http_client=lent()))
    assert meaning(await ours("google", None, state, RICH)) == meaning(await by_pydantic_ai(model, state, RICH))


@pytest.mark.slow
async def test_google_sdk_with_an_image():
    from google import genai

    sdk = genai.Client(api_key=KEY, http_options={"api_version": "v1beta", "httpx_async_client": lent(httpx)})
    blocks = [{"type": "text", "text": "See this."}, {"type": "image", "data": PNG.base64, "mime_type": "image/png"}]
    questions = {**PLAIN, "desk": {**PLAIN["desk"], "criteria": {"times": "Departures", "other": ""}}}
    theirs = await request_of(sdk.aio.decisions.create(model="gemini-decision-2", input=blocks, questions=questions))
    assert meaning(await ours("google", None, "See this.", PLAIN, [PNG])) == meaning(theirs)
