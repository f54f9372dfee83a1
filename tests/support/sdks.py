"""The real SDKs on a loopback stub that answers as their vendors do."""

import ssl
from enum import IntEnum
from typing import Literal

import httpx2
import openai
import typesafe_sdk
from pydantic import BaseModel, Field
from pydantic_ai import UseAsRubric, UseEnumMemberDocstrings
from pydantic_ai.models.openai_decisions import OpenAIDecisionsModel
from pydantic_ai.models.system_one import SystemOneModel
from pydantic_ai.models.typesafe import TypeSafeModel
from pydantic_ai.providers.openai import OpenAIProvider
from pydantic_ai.providers.system_one import SystemOneProvider
from pydantic_ai.providers.typesafe import TypeSafeProvider

from minos_bridge.minos import Choice, Noul, QuestionSet, Score
from tests.support.http_stub import reply

KEY = "sk-live-0123456789abcdef"
PNG = b"\x89PNG\r\n\x1a\n" + b"pixels"
IDS = {"x-request-id": "req_far", "x-typesafe-request-id": "req_far"}

QUESTIONS = QuestionSet(
    {
        "urgent": Noul("Is this urgent?"),
        "team": Choice("Which team?", {"billing": "payments", "technical": None}),
        "mood": Score("How upset?", ["calm", "annoyed", "furious"]),
    }
)
TEAM, MOOD = {"billing": 0.3, "technical": 0.7}, [0.1, 0.2, 0.7]
SCRIPT = {"urgent": 0.8, "team": TEAM, "mood": MOOD}


class Mood(UseAsRubric, UseEnumMemberDocstrings, IntEnum):
    CALM = 0
    """calm"""
    ANNOYED = 1
    """annoyed"""
    FURIOUS = 2
    """furious"""


class Triage(BaseModel):
    urgent: bool = Field(description="Is this urgent?")
    team: Literal["billing", "technical"] = Field(description="Which team?")
    mood: Mood = Field(description="How upset?")


TRIAGE = Triage(urgent=True, team="technical", mood=Mood.FURIOUS)


def state_of(received):
    return received.json["input" if received.path.startswith("/v1/decisions") else "state"]


def vendor_body(path, urgent=0.8, model="far-model"):
    """The answers to `QUESTIONS` in the path's dialect. `urgent` may also be "refusal" or "missing"."""
    team = {"type": "choice", "choice": "technical", "confidence": 0.7}
    mood = {"type": "score", "score": 1.6, "confidence": 0.7}
    usage = {"input_tokens": 12, "output_tokens": 3}
    is_openai = path.startswith("/v1/decisions")
    if is_openai:
        team["probabilities"] = [{"value": key, "probability": p} for key, p in TEAM.items()]
        mood["probabilities"] = [{"value": at, "label": str(at), "probability": p} for at, p in enumerate(MOOD)]
        noul = {"type": "predicate", "probability": urgent}
        usage["total_tokens"] = 15
        usage["input_tokens_details"] = {"cached_tokens": 0, "cache_write_tokens": 0}
        usage["output_tokens_details"] = {"reasoning_tokens": 0}
    else:
        team["probabilities"] = TEAM
        mood.update(probabilities=dict(enumerate(MOOD)), legend=dict(enumerate(["calm", "annoyed", "furious"])))
        noul = {"type": "noul", "noul": urgent}
    answers = {"urgent": {"type": "refusal"} if urgent == "refusal" else noul, "team": team, "mood": mood}
    if urgent == "missing":
        del answers["urgent"]
    listed = [{"name": name, **answer} for name, answer in answers.items()]
    return {"model": model, "answers": listed if is_openai else answers, "usage": usage}


def vendor(urgent=0.8):
    """A step of `HttpStub` that answers `QUESTIONS`."""
    return lambda received: reply(vendor_body(received.path, urgent), headers=IDS)


def echo(received):
    """A step whose model is the state, which shows whose answer a caller got."""
    return reply(vendor_body(received.path, model=state_of(received)))


def failing(status, message="It went wrong.", **headers):
    return reply({"error": {"message": message}}, status, IDS | {k.replace("_", "-"): v for k, v in headers.items()})


# Loading the system's certificates for each client would take most of the tests' time.
_TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def _http(is_async=True, **options):
    return (httpx2.AsyncClient if is_async else httpx2.Client)(verify=_TLS, trust_env=False, **options)


def _typesafe(url, is_async=True, **options):
    kind = typesafe_sdk.AsyncTypeSafeClient if is_async else typesafe_sdk.TypeSafeClient
    return kind(api_key=KEY, base_url=url, compression=False, http_client=_http(is_async, **options))


def _openai(url, is_async=True, **options):
    kind = openai.AsyncOpenAI if is_async else openai.OpenAI
    return kind(api_key=KEY, base_url=f"{url}/v1", http_client=_http(is_async, **options))


# Each takes the stub's URL, and options for its httpx2 client.
CLIENTS = {
    "typesafe": lambda url, **options: _typesafe(url, False, **options),
    "async typesafe": _typesafe,
    "openai": lambda url, **options: _openai(url, False, **options),
    "async openai": _openai,
}
MODELS = {
    "TypeSafeModel": lambda url, **options: TypeSafeModel(
        "jev-latest", provider=TypeSafeProvider(typesafe_client=_typesafe(url, **options))
    ),
    "OpenAIDecisionsModel": lambda url, **options: OpenAIDecisionsModel(
        "gpt-6-luna", provider=OpenAIProvider(openai_client=_openai(url, **options))
    ),
    "SystemOneModel": lambda url, **options: SystemOneModel(
        "clm", provider=SystemOneProvider(base_url=url, api_key=KEY, http_client=_http(**options))
    ),
}
SDKS = CLIENTS | MODELS

SYSTEM_ONE_QUESTIONS = {
    "urgent": {"type": "noul", "instructions": "Is this urgent?"},
    "team": {"type": "choice", "instructions": "Which team?", "criteria": {"billing": "payments", "technical": None}},
    "mood": {"type": "score", "instructions": "How upset?", "criteria": ["calm", "annoyed", "furious"]},
}
OPENAI_QUESTIONS = [
    {"type": "predicate", "name": "urgent", "instructions": "Is this urgent?"},
    {
        "type": "choice",
        "name": "team",
        "instructions": "Which team?",
        "choices": [{"value": "billing", "description": "payments"}, {"value": "technical"}],
    },
    {
        "type": "score",
        "name": "mood",
        "instructions": "How upset?",
        "levels": [{"label": "calm"}, {"label": "annoyed"}, {"label": "furious"}],
    },
]
