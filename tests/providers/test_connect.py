import json
import math

import pytest

from minos_bridge.minos import (
    Choice,
    Criterion,
    DecisionCapabilities,
    DecisionError,
    DecisionImage,
    DecisionRequest,
    Noul,
    Score,
)
from minos_bridge.providers import PRESETS, Preset
from minos_bridge.stages.retry import DecisionRetryOptions
from minos_bridge.wires import FIXTURE_WIRES, Wire
from tests.support.providers import KEY, mocked, plain_environment  # noqa: F401 (fixtures)
from tests.support.wire_cases import QUESTIONS, REQUEST

ENDPOINTS = {
    "typesafe": "https://api.typesafe.ai/v1/systemone",
    "openrouter": "https://openrouter.ai/api/v1/systemone",
    "openai": "https://api.openai.com/v1/decisions",
    "vercel": "https://ai-gateway.vercel.sh/v4/ai/decision-model",
    "cloudflare": "https://api.cloudflare.com/client/v4/accounts/acct/ai/run/@cf/cloudflare/clef",
    "google": "https://generativelanguage.googleapis.com/v1beta/decisions",
    "ollama": "http://localhost:11434/v1/systemone",
    "llama.cpp": "http://localhost:8080/v1/systemone",
    "vllm": "http://localhost:8000/v1/systemone",
    "systemone": "http://localhost:9/v1/systemone",
}
PNG = DecisionImage("image/png", b"png")


@pytest.mark.parametrize("provider", PRESETS)
async def test_one_request_runs_on_every_provider(provider):
    client, sent = mocked(provider)
    response = await client.evaluate(REQUEST)
    assert (response["owed"].probability, response["desk"].choice, response["harm"].expected) == (
        0.81,
        "timetable",
        1.5,
    )
    assert str(sent[0].url) == client.metadata.endpoint == ENDPOINTS[provider]
    assert (client.metadata.provider_name, client.get_service(Preset)) == (provider, PRESETS[provider])
    assert type(client.get_service(Wire)) in {type(build()) for build in FIXTURE_WIRES.values()}
    assert KEY not in repr(client) + repr(client.inner) + repr(client.metadata)


@pytest.mark.parametrize(
    ("provider", "options", "endpoint"),
    [
        *(
            ("typesafe", {"base_url": f"https://h.test{end}"}, "https://h.test/v1/systemone")
            for end in ("", "/", "/v1/")
        ),
        ("typesafe", {"base_url": " HTTPS://h.test/a/v1/systemone "}, "https://h.test/a/v1/systemone"),
        ("typesafe", {"base_url": "https://v1"}, "https://v1/v1/systemone"),
        ("openai", {"base_url": "https://h.test/av1"}, "https://h.test/av1/v1/decisions"),
        ("openai", {"base_url": "http://[::1]:8/v1"}, "http://[::1]:8/v1/decisions"),
        *(
            ("openrouter", {"base_url": f"https://openrouter.ai{end}"}, ENDPOINTS["openrouter"])
            for end in ("", "/api/v1")
        ),
        ("vercel", {"base_url": "https://ai-gateway.vercel.sh/v4/ai"}, ENDPOINTS["vercel"]),
        *(("google", {"base_url": f"https://h.test/{v}"}, "https://h.test/v1beta/decisions") for v in ("v1", "v1beta")),
        ("systemone", {"base_url": "https://h.test/a/", "path": "v1/decisions"}, "https://h.test/a/v1/decisions"),
        (
            "cloudflare",
            {"base_url": "https://h.test/accounts/x", "account_id": None, "model": "clef-flash"},
            "https://h.test/accounts/x/ai/run/@cf/cloudflare/clef-flash",
        ),
    ],
)
def test_a_base_url_is_taken_as_people_write_it(provider, options, endpoint):
    assert mocked(provider, **options)[0].metadata.endpoint == endpoint


@pytest.mark.parametrize(
    ("provider", "options", "cause"),
    [
        ("typesave", {}, "Unknown provider 'typesave'; choose one of typesafe, openrouter"),
        ("typesafe", {"api_key": " "}, "set TYPESAFE_API_KEY"),
        ("typesafe", {"api_key": "sk-hunter2\nX: 1"}, "printable ASCII"),
        ("typesafe", {"model": " "}, "model must not be blank"),
        ("vllm", {"model": None}, "no default model"),
        ("vercel", {"model": "a\r\nX: 1"}, "printable ASCII"),
        ("systemone", {"base_url": None}, "needs a base_url"),
        *(
            ("openai", {"base_url": bad}, "absolute http")
            for bad in ("", "h.test:80", "ftp://h", "http://h:x", "http://a..b")
        ),
        *(
            ("openai", {"base_url": bad}, "no query")
            for bad in ("https://h/?key=hunter2", "https://h/#", "https://h/a\nb")
        ),
        ("openai", {"base_url": "https://me:hunter2@h.test"}, "no user name or password"),
        ("openai", {"base_url": "http://localhost.h.test"}, "not sent over plain HTTP to localhost.h.test"),
        ("vllm", {"base_url": "http://h.test", "api_key": None, "headers": {"X-Api-Key": "hunter2"}}, "plain HTTP"),
        *(("systemone", {"path": bad}, "path must be relative") for bad in ("/a", "a/../b", "a?b", "")),
        *(("typesafe", {"timeout": bad}, "timeout must be more") for bad in (0, -1, math.nan)),
        ("typesafe", {"max_retries": -1}, "max_retries"),
        ("typesafe", {"headers": {"a b": "c"}}, "header name"),
        ("typesafe", {"headers": {"a": "hunter2\r\nb: c"}}, "printable ASCII"),
        ("typesafe", {"headers": {"Content-Length": "1"}}, "transport's to set"),
        ("typesafe", {"headers": {"authorization": "hunter2"}}, "not both"),
        ("typesafe", {"capabilities": {"max_question": 1}}, "no capability 'max_question'"),
        ("typesafe", {"capabilities": {"question_kinds": []}}, "at least one kind"),
        ("google", {"capabilities": {"supports_model_listing": True}}, "no list of models"),
        ("systemone", {"image_form": "files"}, "image_form must be one of"),
        *(("cloudflare", {"account_id": bad}, "CLOUDFLARE_ACCOUNT_ID") for bad in (None, "../x")),
        ("typesafe", {"zero_data_retention": True}, "zero_data_retention does not apply to the provider typesafe"),
        ("openai", {"path": "a"}, "path does not apply"),
        ("google", {"account_id": "a"}, "account_id does not apply"),
        ("local", {}, "api_key does not apply to the provider local"),
    ],
)
def test_a_bad_option_is_one_line_that_names_the_cause(provider, options, cause):
    with pytest.raises(ValueError, match=cause) as caught:
        mocked(provider, **options)
    assert "\n" not in str(caught.value)
    assert "hunter2" not in str(caught.value)


def test_another_kind_of_http_client_is_refused():
    with pytest.raises(TypeError, match="http_client must be an httpx or httpx2"):
        mocked("typesafe", http_client=object())


async def test_the_environment_fills_in_only_for_its_own_provider(monkeypatch):
    variables = {"TYPESAFE_API_KEY": "env-key\n", "TYPESAFE_BASE_URL": "https://h.test", "TYPESAFE_DEFAULT_MODEL": "j"}
    for name, value in {**variables, "OPENAI_ORG_ID": "org", "GOOGLE_API_KEY": "g"}.items():
        monkeypatch.setenv(name, value)
    sent = {}
    for provider in ("typesafe", "systemone", "google", "openai"):
        client, requests = mocked(provider, api_key=KEY if provider == "openai" else None)
        await client.evaluate(REQUEST)
        sent[provider] = requests[0]
    typesafe = sent["typesafe"]
    assert (typesafe.url.host, typesafe.headers["authorization"]) == ("h.test", "Bearer env-key")
    assert json.loads(typesafe.content)["model"] == "j"
    assert (sent["systemone"].url.host, "authorization" in sent["systemone"].headers) == ("localhost", False)
    assert (sent["google"].headers["x-goog-api-key"], sent["openai"].headers["openai-organization"]) == ("g", "org")


async def test_options_reach_the_request():
    options = {"zero_data_retention": True, "deny_data_collection": True, "headers": {"user-agent": "mine"}}
    client, sent = mocked("openrouter", base_url="http://h.test", allow_insecure_http=True, jitter=False, **options)
    await client.ask("x", QUESTIONS, model="other/model")
    await client.list_models()
    body = json.loads(sent[0].content)
    assert (body["model"], body["provider"]) == ("other/model", {"zdr": True, "data_collection": "deny"})
    assert sent[0].headers.get_list("user-agent") == ["mine"]
    assert str(sent[1].url) == "http://h.test/v1/models?output_modalities=decisions"
    assert client.get_service(DecisionRetryOptions) == DecisionRetryOptions(jitter=False)


def test_settings_that_could_change_an_answer_set_the_cache_scope():
    choices = [{}, {"zero_data_retention": True}, {"headers": {"X-Route": "a"}}, {"headers": {"X-Route": "b"}}]
    scopes = [mocked("openrouter", **options)[0].metadata.cache_scope for options in choices]
    assert len(set(scopes)) == 4


async def test_llama_cpp_needs_no_model():
    client, sent = mocked("llama.cpp")
    await client.evaluate(REQUEST)
    assert ("model" in json.loads(sent[0].content), client.metadata.default_model) == (False, None)


@pytest.mark.parametrize(
    ("provider", "question", "rule"),
    [
        ("typesafe", Choice("?", [*map(str, range(256))]), "MIN203"),
        ("typesafe", Score("?", [*"abcdefghijk"]), "levelLimit"),
        ("ollama", Choice("?", [*map(str, range(27))]), "MIN203"),
        ("openai", Choice("?", ["only"]), "MIN203"),
        ("openai", Noul("?", when_false="no"), "MIN204"),
        ("openai", Choice("?", {"a": Criterion("A", examples=["x"]), "b": None}), "MIN205"),
        ("openai", Score("?", ["low", Criterion("high", not_for=["x"])]), "MIN205"),
        ("cloudflare", Noul(" ", "yes", "no"), "blankText"),
        ("google", Score("?", ["low", ""]), "blankText"),
    ],
)
async def test_what_a_provider_cannot_take_is_refused_unsent(provider, question, rule):
    client, sent = mocked(provider)
    error = await client.evaluate(DecisionRequest("x", {"fine": Noul("?"), "bad": question}))
    assert [(failure.rule, failure.question_key) for failure in error.failures] == [(rule, "bad")]
    assert (error.kind, "'bad'" in error.message, sent) == ("unsupported", True, [])


async def test_every_broken_rule_is_listed_in_order():
    client, _ = mocked(
        "openai", capabilities={"max_questions": 1, "question_kinds": ["noul"], "supports_images": False}
    )
    questions = {"a": Noul("?", "yes"), "b": Choice("?", ["x", "y"])}
    error = await client.evaluate(DecisionRequest("x", questions, images=[PNG]))
    assert [failure.rule for failure in error.failures] == ["MIN202", "MIN201", "MIN206", "MIN204"]
    assert mocked("openai", capabilities=DecisionCapabilities())[0].capabilities.max_questions is None


@pytest.mark.parametrize(
    ("provider", "images", "message"),
    [
        ("systemone", [PNG], "systemone does not support images."),
        ("typesafe", [DecisionImage("image/webp", b"webp")], "typesafe does not support image/webp images."),
        ("cloudflare", [PNG] * 5, "cloudflare accepts at most 4 images; the request has 5."),
    ],
)
async def test_image_limits(provider, images, message):
    assert (await mocked(provider)[0].evaluate(REQUEST.replace(images=images))).message == message


async def test_the_image_switch_goes_only_with_images():
    client, sent = mocked("systemone", image_form="assets")
    for images in ([], [PNG], []):
        await client.ask("x", QUESTIONS, images=images)
    assert [each.headers.get("typesafe-danger-zone-images") for each in sent] == [None, "true", None]


@pytest.mark.parametrize(
    ("provider", "model"),
    [
        ("vercel", "a\r\nX-Evil: 1"),
        ("vercel", "é"),
        *(("cloudflare", bad) for bad in ("../../tokens", "..", "//h.test")),
    ],
)
async def test_a_model_name_that_would_break_out_is_refused(provider, model):
    client, sent = mocked(provider)
    error = await client.evaluate(REQUEST.replace(model=model))
    assert (error.kind, error.failures[0].rule, sent) == ("unsupported", "modelName", [])


async def test_a_model_name_in_a_url_is_escaped():
    client, sent = mocked("cloudflare")
    await client.ask("x", QUESTIONS, model="a/%2e%2e/b?c#d e")
    assert sent[0].url.raw_path.endswith(b"/ai/run/a/%252e%252e/b%3Fc%23d%20e")


async def test_a_provider_with_no_listing_says_so():
    with pytest.raises(DecisionError, match="openai does not list its models"):
        await mocked("openai")[0].list_models()
