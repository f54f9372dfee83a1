"""Any bytes as `minos.json` and as variables: a `ValueError` that quotes no key, or clients. None is ever called."""

import json
import pickle
from pathlib import Path

from minos_bridge.config import Config
from tests.support.scratch import file_with

KEY = "sk-planted-4f1c"
PROVIDER = {
    "Provider": "Custom",
    "Model": "m",
    "ApiKey": KEY,
    "BaseAddress": "http://127.0.0.1:9/",
    "Path": "v1/decide",
    "Timeout": "1.00:00:00.5",
    "MaxRetries": "2",
    "Jitter": "false",
    "Capabilities": {"QuestionKinds": "Noul, Choice", "MaxQuestions": 3, "MinChoiceOptions": 2, "SupportsImages": True},
    "Headers": {"X-Tenant": "a"},
    "ImageForm": "parts",
}
PIPELINE = {
    "Client": "a",
    "Logging": {"Logger": "x"},
    "Cache": {"Expiration": "5m", "MaxEntries": 5, "Scope": "s", "KeyPrefix": "p", "RedisTimeout": "Infinite"},
    "Escalation": {"Target": "b", "DefaultThreshold": 0.5, "Thresholds": {"q": "0.9"}, "Budget": "500ms"},
    "Fallback": {"Steps": [{"Client": "b", "ExpectedLatency": "1s"}]},
    "Retries": {"MaxRetries": 1, "InitialBackoff": "1s", "MaxRetryDelay": "00:00:02"},
}


def corpus():
    other = {"Provider": "OpenRouter", "ApiKey": KEY, "ProviderPreferences": {"ZeroDataRetention": True}}
    pipelines = {"p": PIPELINE, "q": {**PIPELINE, "Client": "p", "Cache": True}}
    whole = json.dumps({"Minos": {"Active": "q", "Providers": {"a": PROVIDER, "b": other}, "Pipelines": pipelines}})
    variables = b"\0Minos__Pipelines__p__Fallback__Steps__0=b\0minos__providers__A__model=n"
    return [
        whole.encode(),
        whole.encode() + variables,
        (Path(__file__).parents[2] / "examples/minos.json").read_bytes(),
    ]


def check(data):
    document, *variables = data.split(b"\0")
    environ = dict(each.decode(errors="surrogateescape").partition("=")[::2] for each in variables)
    try:
        config = Config.load(file_with(document, "minos.json"), environ=environ)
        assert repr(pickle.loads(pickle.dumps(config))) == repr(config)
        # Nothing that would load a model or make a file is built.
        if not any(word in data.lower() for word in (b"local", b"recording", b"\\u")):
            for name in (*config.providers, *config.pipelines):
                config.connect(name).close()
    except ValueError as error:
        assert KEY not in str(error) or data.count(KEY.encode()) != data.count(f'"ApiKey": "{KEY}"'.encode())
