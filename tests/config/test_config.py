"""From `minos.json` and the environment to clients."""

import json
import logging
import math
import pickle
import traceback

import httpx
import pytest

from minos_bridge import stages
from minos_bridge._core.settings import duration
from minos_bridge.config import Config, settings
from minos_bridge.minos import DecisionCapabilities, DecisionClientMetadata, Noul, RouteReason
from tests.support.command import clean_environment  # noqa: F401
from tests.support.http_stub import HttpStub, reply
from tests.support.valkey import running_valkey

pytestmark = pytest.mark.usefixtures("clean_environment")

KEY = "sk-a-secret-that-must-not-show"
QUESTIONS = {"a": Noul("One?"), "b": Noul("Two?")}
OWN = {"Provider": "Custom", "BaseAddress": "http://127.0.0.1:1"}


def config(environ=None, **minos):
    return Config({"Minos": minos}, environ=environ or {})


def model_of(client):
    with client:
        return client.get_service(DecisionClientMetadata).default_model


def test_a_section_becomes_the_arguments_of_connect():
    section = {
        "provider": "OPENROUTER",
        "Model": " jev-latest ",
        "ApiKey": KEY,
        "BaseAddress": "http://127.0.0.1:1/",
        "Path": " ",
        "Timeout": "00:00:01.5",
        "MaxRetries": "4",
        "InitialBackoff": "250ms",
        "MaxRetryDelay": None,
        "Jitter": "False",
        "Capabilities": {"QuestionKinds": "noul, Choice", "MaxQuestions": 3},
        "ProviderPreferences": {"ZeroDataRetention": True},
    }
    read = config(Active="main", Providers={"Main": section})
    assert read.connect_options()["timeout"] == 1.5 and read.connect_options()["zero_data_retention"] is True
    with read.connect() as client:
        assert client.get_service(stages.DecisionRetryOptions) == stages.DecisionRetryOptions(4, 0.25, jitter=False)
        capabilities = client.get_service(DecisionCapabilities)
    assert (capabilities.question_kinds, capabilities.max_questions) == ({"noul", "choice"}, 3)
    assert capabilities.max_choice_options == 255
    assert KEY not in repr(read)
    assert pickle.loads(pickle.dumps(read)).connect_options() == read.connect_options()


def test_the_names_and_defaults_of_minos_net():
    read = config(
        Providers={"a": {}, "b": {"Provider": "VllmSemanticRouter", "UseStandardPipeline": False, "MaxRetries": 3}}
    )
    assert read.connect_options("A") == {"provider": "typesafe"}
    assert read.connect_options("b") == {"provider": "systemone", "max_retries": 0}


@pytest.mark.parametrize(
    ("given", "seconds"),
    [("01:02:03", 3723), ("1.00:00:00", 86400), ("0:0:0.25", 0.25), ("5m", 300), ("-00:00:00.0010000", math.inf)],
)
def test_durations(given, seconds):
    assert duration(given, "") == seconds


@pytest.mark.parametrize("given", [30, "30", "01:30", "24:00:00", "00:00:60", "-00:00:05", True, ""])
def test_a_duration_that_could_be_read_two_ways_is_refused(given):
    with pytest.raises(ValueError, match="must be a duration"):
        duration(given, "Timeout")


def test_the_environment_beats_the_file_and_an_argument_beats_both():
    environ = {
        "MINOS__ACTIVE": "second",
        "Minos__Providers__SECOND__model": "from-env",
        "Minos__Providers__third__Provider": "llama.cpp",
        "Minos__Pipelines__p__Fallback__Steps__1": "third",
        "MINOS_GATEWAY_KEYS": "not ours",
    }
    pipeline = {"Client": "first", "Fallback": {"Steps": ["second"]}}
    providers = {"First": OWN, "Second": {**OWN, "Model": "from-file"}}
    read = config(environ, Active="First", Providers=providers, Pipelines={"P": pipeline})
    assert (read.active, read.providers, read.pipelines) == ("Second", ("First", "Second", "third"), ("P",))
    assert model_of(read.connect()) == "from-env"
    assert model_of(read.connect(model="given")) == "given"
    with read.connect("p", model="given") as client:
        assert client.metadata.default_model == "given"
        assert [(s.name, s.client.metadata.default_model) for s in client.steps] == [
            ("Second", "from-env"),
            ("third", None),
        ]


def test_a_file_as_dot_net_users_save_it(tmp_path):
    text = '// note\r\n{"Logging": {}, "minos": {/* "Active": "b", */ "Providers": {"a": {"Model": "x//y,}",},},}}'
    for encoding in ("utf-8-sig", "utf-16"):
        (tmp_path / "minos.json").write_bytes(text.encode(encoding))
        assert Config.find().connect_options("a") == {"provider": "typesafe", "model": "x//y,}"}


def chain(depth):
    return {f"p{n}": {"Client": f"p{n - 1}" if n else "a"} for n in range(depth)}


@pytest.mark.parametrize(
    ("minos", "words"),
    [
        ({"Provider": {}}, "Minos has no setting 'Provider'. Did you mean Providers?"),
        ({"Providers": []}, "Minos.Providers must be an object"),
        (
            {"Providers": {"a": {"MaxRetry": 1}}},
            "Minos.Providers.a has no setting 'MaxRetry'. Did you mean MaxRetries?",
        ),
        ({"Providers": {"a": {"Model": "x", "model": "y"}}}, "Minos.Providers.a.Model is given twice"),
        ({"Providers": {"a": {"Provider": "OpenRuter"}}}, "Did you mean openrouter?"),
        ({"Providers": {"a": {"Provider": KEY}}}, "Provider has an unknown name"),
        ({"Providers": {"a": {"MaxRetries": KEY}}}, "MaxRetries must be a whole number"),
        ({"Providers": {"a": {"MaxRetries": True}}}, "MaxRetries must be a whole number"),
        ({"Providers": {"a": {"ApiKey": [KEY]}}}, "ApiKey must be text"),
        ({"Providers": {"a": {"ProviderPreferences": {"ZeroDataRetention": ""}}}}, "must be true or false"),
        ({"Providers": {"OpenAI": {"ApiKey": KEY}}}, "Minos.Providers.OpenAI needs Provider"),
        ({"Providers": {"a": OWN, "A": OWN}}, "Two providers or pipelines have the name 'A'"),
        ({"Providers": {"main": OWN}, "Active": "mian"}, "named 'mian' (Minos.Active). Did you mean main?"),
        ({"Pipelines": {"p": {}}}, "Minos.Pipelines.p needs Client"),
        ({"Pipelines": {"p": {"Client": "local"}}}, "Declare it under Providers"),
        ({"Pipelines": {"p": {"Client": "p", "Recording": True}}}, "Recording needs Path"),
        ({"Pipelines": {"p": {"Client": "p", "Cache": "redis://x"}}}, "Cache must be an object of settings"),
        ({"Pipelines": {"p": {"Client": "p", "Fallback": {"Steps": "a"}}}}, "Steps must be an array"),
        ({"Pipelines": {"p": {"Client": "P"}}}, "cycle: p > p"),
        (
            {
                "Providers": {"a": OWN},
                "Pipelines": {"p": {"Client": "a", "Escalation": {"Target": "q"}}, "q": {"Client": "p"}},
            },
            "cycle: p > q > p",
        ),
        ({"Providers": {"a": OWN}, "Pipelines": chain(17)}, "p16 is nested more than 16 deep"),
    ],
)
def test_a_fault_is_named_with_its_place_and_no_key(minos, words):
    with pytest.raises(ValueError) as caught:
        config(**minos)
    assert words in str(caught.value)
    assert KEY not in str(caught.value)


def test_a_misspelt_section_in_a_variable_is_an_error():
    with pytest.raises(ValueError, match=r"Minos__ variables: Minos.Providers.clf needs Provider.*Did you mean Clef"):
        config({"Minos__Providers__clf__ApiKey": KEY}, Providers={"Clef": OWN})


@pytest.mark.parametrize(
    ("pipeline", "words"),
    [
        (
            {"Fallback": {"Steps": ["b", "keyless"]}},
            "Providers.keyless: The provider openai needs a key: set OPENAI_API_KEY",
        ),
        ({"Escalation": {"Target": "b", "DefaultThreshold": 2}}, "Pipelines.p.Escalation: DefaultThreshold"),
        ({"Cache": {"RedisUrl": f"http://:{KEY}@127.0.0.1"}}, "Pipelines.p.Cache: RedisUrl must be"),
    ],
)
def test_a_pipeline_that_cannot_be_built_closes_what_it_has_built(pipeline, words, monkeypatch):
    built, connect = [], settings.connect
    monkeypatch.setattr(settings, "connect", lambda **options: built.append(connect(**options)) or built[-1])
    providers = {"a": OWN, "b": OWN, "keyless": {"Provider": "OpenAI"}}
    with pytest.raises(ValueError, match=words) as caught:
        config(Providers=providers, Pipelines={"p": {"Client": "a", **pipeline}}).connect("p")
    assert built and all(client.closed for client in built)
    assert KEY not in "".join(traceback.format_exception(caught.value))


def test_a_whole_pipeline(tmp_path, caplog):
    with HttpStub(reply(status=503)) as down, HttpStub() as spare, HttpStub() as large, running_valkey() as redis_url:
        urls = {"down": down.url, "spare": spare.url, "large": large.url}
        pipeline = {
            "Retries": {"MaxRetries": 1, "InitialBackoff": "1ms"},
            "Client": "down",
            "Recording": {"Path": "log.jsonl"},
            "Telemetry": True,
            "Logging": {"Logger": "mine"},
            "Cache": {"Expiration": "00:01:00", "RedisTimeout": "30s"},
            "Escalation": {"Target": "LARGE", "Thresholds": {"b": 0.9}},
            "Fallback": {"Steps": [{"Client": "spare", "ExpectedLatency": "1s"}]},
        }
        providers = {name: {**OWN, "BaseAddress": url} for name, url in urls.items()}
        (folder := tmp_path / "elsewhere").mkdir()
        (folder / "m.json").write_text(json.dumps({"Minos": {"Providers": providers, "Pipelines": {"p": pipeline}}}))
        read = Config.load(folder / "m.json", environ={"Minos__Pipelines__p__Cache__RedisUrl": redis_url})
        with caplog.at_level(logging.DEBUG, "mine"), read.connect("p") as client, read.connect("p") as twin:
            first, second = client.ask_sync("Late.", QUESTIONS), twin.ask_sync("Late.", QUESTIONS)
            down.default = spare.default
            healthy, shared = client.ask_sync("Lost.", QUESTIONS), twin.ask_sync("Lost.", QUESTIONS)
    assert [(r.answered_by, r.reason) for r in first.path.routes] == [
        ("spare", RouteReason.CONFIDENT),
        ("large", RouteReason.ESCALATED),
    ]
    assert second.answers == first.answers and len(down.requests) == 2 + 2 + 1
    assert (healthy.is_cached, shared.is_cached) == (False, True)
    assert len((folder / "log.jsonl").read_text().splitlines()) == 4
    assert any(record.name == "mine" for record in caplog.records)
    layers = [client]
    while hasattr(layers[-1], "inner"):
        layers.append(layers[-1].inner)
    order = "Recording OpenTelemetry Logging Caching Escalating Fallback Retrying Retrying Http"
    assert [type(layer).__name__.removesuffix("DecisionClient") for layer in layers] == order.split()
    assert all(each.closed for each in (*layers, layers[4].target, layers[5].steps[0].client))


def test_a_lent_http_client_serves_every_provider_of_a_pipeline():
    ports = []
    http = httpx.AsyncClient(transport=httpx.MockTransport(lambda r: ports.append(r.url.port) or httpx.Response(404)))
    providers = {"a": OWN, "b": {**OWN, "BaseAddress": "http://127.0.0.1:2"}}
    read = config(Providers=providers, Pipelines={"p": {"Client": "a", "Cache": False, "Fallback": {"Steps": ["b"]}}})
    with read.connect("p", http_client=http) as client, pytest.raises(Exception, match="404"):
        client.ask_sync("Late.", QUESTIONS)
    assert ports == [1, 2]
    assert client.get_service(stages.CachingDecisionClient) is None


def test_a_client_that_is_named_many_times_is_built_once(monkeypatch):
    built, connect = [], settings.connect
    monkeypatch.setattr(settings, "connect", lambda **options: built.append(options) or connect(**options))
    pipelines = {
        "p": {"Client": "a", "Fallback": {"Steps": ["b"]}},
        "q": {"Client": "p", "Escalation": {"Target": "b"}},
    }
    config(Providers={"a": OWN, "b": OWN}, Pipelines=pipelines).connect("q").close()
    assert len(built) == 2


def test_a_variable_of_any_depth_is_an_unknown_setting():
    with pytest.raises(ValueError, match="no setting 'a'"):
        Config({"Minos": {}}, environ={"Minos" + "__a" * 3000: "x"})
