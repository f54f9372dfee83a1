# ruff: noqa: F811 (a fixture is imported, and then named as an argument)
"""Vendors' own options and variables, and what self-hosted servers do differently."""

import json

import pytest

from minos_bridge import connect, wrap
from minos_bridge.config import Config
from minos_bridge.minos import Choice, Criterion, DecisionImage, DecisionRequest, Noul, Score
from minos_bridge.providers import PRESETS, DataPolicy, RequestSettings
from tests.support import sdks
from tests.support.http_stub import reply
from tests.support.providers import KEY, mocked, plain_environment, stub  # noqa: F401 (fixtures)
from tests.support.wire_cases import QUESTIONS, REQUEST

PNG = DecisionImage("image/png", b"png")


async def request_sent(provider, request=REQUEST, **options):
    client, sent = mocked(provider, **options)
    await client.evaluate(request)
    return sent[0]


async def body_sent(provider, request=REQUEST, **options):
    return json.loads((await request_sent(provider, request, **options)).content)


@pytest.mark.parametrize("provider", PRESETS)
async def test_extra_body_is_added_to_every_wires_body(provider):
    extra = {"user": "triage", "trace": {"tags": ["a", None]}}
    assert await body_sent(provider, extra_body=extra) == await body_sent(provider) | extra


async def test_extra_body_goes_with_images_too():
    sent = await request_sent("typesafe", REQUEST.replace(images=[PNG]), extra_body={"user": "triage"})
    assert b',"user":"triage"}\r\n--' in sent.content


@pytest.mark.parametrize(
    ("options", "error", "cause"),
    [
        *(
            ({"extra_body": {name: "x"}}, ValueError, f"cannot set '{name}'")
            for name in ("state", "STATE", "questions", "model", "input", "stateParts", "images", "assets")
        ),
        ({"extra_body": {"n": float("nan")}}, ValueError, "extra_body holds NaN"),
        ({"extra_body": ["user"]}, TypeError, "extra_body must be an object"),
        ({"extra_body": {"provider": {"zdr": False}}, "zero_data_retention": True}, ValueError, "contradicts"),
        ({"extra_body": {"provider": None}, "deny_data_collection": True}, ValueError, "contradicts"),
    ],
)
def test_extra_body_cannot_replace_the_request_or_undo_a_data_policy(options, error, cause):
    with pytest.raises(error, match=cause):
        mocked("openrouter", **options)


async def test_a_data_policy_joins_extra_body_and_can_be_read_back():
    both = {"zero_data_retention": True, "deny_data_collection": True}
    body = await body_sent("vercel", extra_body={"providerOptions": {"gateway": {"only": ["a"]}}}, **both)
    gateway = {"only": ["a"], "zeroDataRetention": True, "disallowPromptTraining": True}
    assert body["providerOptions"] == {"gateway": gateway}

    def policy(provider, **options):
        return mocked(provider, **options)[0].get_service(DataPolicy)

    assert policy("vercel", **both) == DataPolicy(True, True)
    assert policy("openrouter", deny_data_collection=True) == DataPolicy(deny_data_collection=True)
    assert policy("openrouter", extra_body={"provider": {"zdr": True}}) == DataPolicy(zero_data_retention=True)
    assert policy("openrouter", extra_body={"provider": {"zdr": 1}}) is None
    assert policy("typesafe", extra_body={"provider": {"zdr": True}}) is None


def test_extra_body_sets_a_client_apart_whatever_its_key_and_order():
    def described(**options):
        client = mocked("openrouter", **options)[0]
        return client.get_service(RequestSettings), client.metadata.cache_scope

    plain, first = described(), described(extra_body={"a": 1, "b": 2})
    assert plain == described(extra_body={}) == (None, plain[1])
    assert described(zero_data_retention=True)[0] is None
    assert described(extra_body={"b": 2, "a": 1}) == first
    assert described(extra_body={"a": 1, "b": 2}, api_key="another")[0] == first[0]
    other = described(extra_body={"a": 1, "b": 3})
    assert other[0] != first[0]
    assert len({plain[1], first[1], other[1], described(allow_truncation=True)[1]}) == 4


@pytest.mark.parametrize(
    ("provider", "options", "scope"),
    [
        *((name, {}, "edbf9435d6c5e1aa752f32e536642789") for name in ("typesafe", "openrouter", "vercel", "ollama")),
        ("openai", {}, "bed29d0d4bab57394c898d131fbb40d3"),
        ("systemone", {"image_form": "parts"}, "f30101b682cfe3bccbd6ec45dd1befa6"),
        (
            "openrouter",
            {"zero_data_retention": True, "deny_data_collection": True, "headers": {"X-B": "1", "X-A": "2"}},
            "f8cf51124ac3c5d680e4695cd72cdd26",
        ),
    ],
)
def test_cache_scopes_are_those_that_version_0_1_stored(provider, options, scope, monkeypatch):
    monkeypatch.setenv("OPENROUTER_HTTP_REFERER", "https://app.test")
    key = None if provider == "systemone" else "k"
    client = connect(provider, api_key=key, base_url="http://127.0.0.1:9", model="m", **options)
    assert client.metadata.cache_scope == scope


async def test_a_credential_inside_extra_body_is_masked(stub):
    stub.script(reply({"error": "Bad key sk-own-0123456789"}, 401))
    byok = {"providerOptions": {"gateway": {"byok": {"openai": [{"apiKey": "sk-own-0123456789"}]}}}}
    async with connect("vercel", base_url=stub.url, api_key=KEY, extra_body=byok) as client:
        assert (await client.evaluate(REQUEST)).message == "Bad key ***"


async def test_one_request_may_add_members_but_the_clients_own_win():
    added = {"openrouter": {"user": "caller", "provider": {"zdr": False, "only": ["a"]}}, "vercel": {"other": 1}}
    client, sent = mocked("openrouter", zero_data_retention=True)
    await client.evaluate(REQUEST.replace(extensions={"minos.extraBody": added}))
    await client.evaluate(REQUEST)
    first, second = (json.loads(request.content) for request in sent)
    assert first == second | {"user": "caller", "provider": {"zdr": True, "only": ["a"]}}
    assert (second["provider"], "user" in second) == ({"zdr": True}, False)
    error = await client.evaluate(REQUEST.replace(extensions={"minos.extraBody": {"openrouter": {"state": "x"}}}))
    assert (error.kind, len(sent)) == ("unsupported", 2)


async def test_the_settings_file_takes_the_same_options(stub):
    section = {"Provider": "systemone", "BaseAddress": stub.url, "AllowTruncation": True}
    extra = {"keep_alive": 5, "Nested": {"onOff": False, "none": None}}
    async with Config({"Minos": {"Providers": {"a": section | {"ExtraBody": extra}}}}, environ={}).connect(
        "a"
    ) as client:
        await client.ask("x", QUESTIONS)
    assert stub.requests[0].json.items() >= extra.items()
    with pytest.raises(ValueError, match=r"Providers\.a\.ExtraBody must be an object"):
        Config({"Minos": {"Providers": {"a": section | {"ExtraBody": "x"}}}}, environ={})


@pytest.mark.slow
async def test_google_reads_the_variables_that_its_sdk_reads(monkeypatch):
    from google import genai

    variables = {"GEMINI_API_KEY": "gemini", "GOOGLE_API_KEY": "google", "GOOGLE_GEMINI_BASE_URL": "http://127.0.0.1:9"}
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    sent, theirs = await request_sent("google", api_key=None), genai.Client()._api_client
    assert (sent.headers["x-goog-api-key"], theirs.api_key) == ("google", "google")
    assert str(sent.url) == f"{theirs._http_options.base_url.rstrip('/')}/v1beta/decisions"


async def test_header_variables_fill_in_below_the_arguments(monkeypatch):
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Route: a:b\n\nX-Team: env\nAuthorization: Bearer from-the-list")
    monkeypatch.setenv("OPENROUTER_X_OPEN_ROUTER_TITLE", "ferries")
    headers = (await request_sent("openai", headers={"x-team": "mine"})).headers
    assert (headers["x-route"], headers["x-team"], headers["authorization"]) == ("a:b", "mine", f"Bearer {KEY}")
    assert (await request_sent("openai", api_key=None)).headers["authorization"] == "Bearer from-the-list"
    headers = (await request_sent("openrouter")).headers
    assert (headers["x-openrouter-title"], "x-route" in headers) == ("ferries", False)


@pytest.mark.parametrize(
    ("host", "base", "sends_key"),
    [
        ("0.0.0.0", "http://localhost:11434", True),
        ("[::]:9", "http://localhost:9", True),
        (":9", "http://localhost:9", True),
        ("[::1]", "http://[::1]:11434", True),
        ("gpu.test", "http://gpu.test:11434", False),
        ("gpu.test:9/ollama/", "http://gpu.test:9/ollama", False),
        ("http://gpu.test", "http://gpu.test", False),
        ("https://ollama.test", "https://ollama.test", True),
    ],
)
async def test_ollamas_variables(host, base, sends_key, monkeypatch):
    monkeypatch.setenv("OLLAMA_HOST", host)
    monkeypatch.setenv("OLLAMA_API_KEY", KEY)
    sent = await request_sent("ollama", api_key=None)
    assert (str(sent.url), "authorization" in sent.headers) == (f"{base}/v1/systemone", sends_key)


async def test_ollama_gets_every_description_as_text():
    questions = {
        "a": Noul({"ask": "Late?"}, when_true={"minutes": 5}),
        "b": Choice("Which?", {"x": Criterion("X", examples=["e"]), "y": None, "z": "Z"}),
        "c": Score("How?", ["low", ["high"]]),
    }
    sent = (await body_sent("ollama", DecisionRequest("s", questions)))["questions"]
    assert [question["criteria"] for question in sent.values()] == [
        {"true": '{"minutes":5}'},
        {"x": '{"description":"X","examples":["e"]}', "y": None, "z": "Z"},
        ["low", '["high"]'],
    ]
    assert sent["a"]["instructions"] == {"ask": "Late?"}


@pytest.mark.parametrize(
    ("provider", "changes", "rule"),
    [
        ("ollama", {"questions": {str(number): Noul("So?") for number in range(65)}}, "MIN202"),
        ("ollama", {"questions": {"q": Noul(" ", "yes", "no")}}, "blankText"),
        ("ollama", {"images": [DecisionImage("image/gif", b"gif")]}, "MIN206"),
        ("llama.cpp", {"images": [PNG] * 9}, "MIN206"),
        ("vllm", {"images": [PNG]}, "MIN206"),
    ],
)
async def test_a_self_hosted_servers_limits(provider, changes, rule):
    assert (await mocked(provider)[0].evaluate(REQUEST.replace(**changes))).failures[0].rule == rule


async def test_vllm_takes_images_once_it_is_told_their_form():
    assert (await body_sent("vllm", REQUEST.replace(images=[PNG]), image_form="data_urls"))["images"] == [PNG.data_url]


async def test_an_ollama_with_no_model_lists_none(stub):
    stub.script(reply({"object": "list", "data": None}))
    async with connect("ollama", base_url=stub.url, model="m") as client:
        assert await client.list_models() == ()


@pytest.mark.parametrize(
    ("provider", "body", "has_hint"),
    [
        ("ollama", "404 page not found", True),
        ("llama.cpp", {"error": {"message": "File Not Found", "type": "not_found_error", "code": 404}}, True),
        ("ollama", {"error": "model 'm' not found"}, False),
        ("openrouter", {"error": "No endpoints match your data policy"}, False),
    ],
)
async def test_a_server_without_the_route_may_be_too_old(provider, body, has_hint, stub):
    stub.script(reply(body, 404, {"content-type": "text/plain"}))
    async with connect(provider, base_url=stub.url, model="m", api_key=KEY) as client:
        error = await client.evaluate(REQUEST)
    assert (error.status_code, "recent enough to serve decisions" in error.message) == (404, has_hint)


async def test_what_a_server_has_not_implemented_is_not_retried(stub):
    stub.default = reply({"error": {"code": 501, "message": "No projector is loaded."}}, 501)
    async with connect("llama.cpp", base_url=stub.url) as client:
        error = await client.evaluate(REQUEST.replace(images=[PNG]))
    assert (error.kind, error.message, len(stub.requests)) == ("http", "No projector is loaded.", 1)


@pytest.mark.parametrize("way", ["connect", "typesafe", "TypeSafeModel", "SystemOneModel"])
@pytest.mark.parametrize("usage", [{"truncated": True}, {"truncated": 2}, {"state_tokens_dropped": 430}])
async def test_answers_about_a_state_that_the_server_cut_are_an_error_unless_allowed(way, usage, stub):
    async def outcome(usage, **options):
        body = sdks.vendor_body("/v1/systemone")
        stub.script(reply(body | {"usage": body["usage"] | usage}, headers=sdks.IDS))
        if way == "connect":
            client = connect("systemone", base_url=stub.url, **options)
        else:
            client = wrap(sdks.SDKS[way](stub.url), **options)
        async with client:
            return await client.evaluate(DecisionRequest("A long history.", sdks.QUESTIONS))

    error = await outcome(usage)
    assert (error.kind, error.failures[0].rule, error.request_id) == ("unsupported", "stateCut", "req_far")
    assert await outcome(usage, allow_truncation=True) == await outcome({"truncated": False, "state_tokens_dropped": 0})
