"""An endpoint that conforms, in each vendor's dialect, and that a test can break in one way."""

import json
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from tests.support.http_stub import HttpStub, reply

KEY = "sk-real/key+0123456789"
WEIGHTS = {2: [0.8, 0.2], 3: [0.1, 0.7, 0.2]}


@dataclass
class Sent:
    """A response before it goes out. `probe` is the probe that it answers."""

    probe: str
    body: Any
    status: int = 200
    headers: dict = field(default_factory=dict)


def _answer(kind, names):
    if kind not in ("choice", "score"):
        return {"type": kind, "noul" if kind == "noul" else "probability": 0.9}
    own = {"choice": names[0]} if kind == "choice" else {"score": 1.1}
    probabilities = dict(zip(names, WEIGHTS[len(names)], strict=True))
    return {"type": kind, **own, "confidence": 0.6, "probabilities": probabilities}


def _by_key(questions):
    return {
        key: _answer(q["type"], [*q.get("criteria", ())] if q["type"] != "score" else ["0", "1", "2"])
        for key, q in reversed(questions.items())
    }


def _system_one(sent):
    model = sent.get("model", "").replace("latest", "1.2.0") or "served"
    return {"model": model, "answers": _by_key(sent["questions"]), "usage": {"input_tokens": 9, "output_tokens": 0}}


def _open_router(sent):
    return {**_system_one(sent), "model": "typesafe/jev-1.2-20260101", "user_id": "user_private"}


def _open_ai(sent):
    answers = []
    for q in reversed(sent["questions"]):
        answer = _answer(q["type"], [each["value"] for each in q["choices"]] if "choices" in q else [0, 1, 2])
        if "probabilities" in answer:
            answer["probabilities"] = [{"value": v, "probability": p} for v, p in answer["probabilities"].items()]
        answers.append({"name": q["name"], **answer})
    return {"model": sent["model"], "answers": answers, "usage": {"input_tokens": 9, "output_tokens": 0}}


def _vercel(sent):
    answers = _by_key(sent["questions"])
    confidence = {key: each.pop("confidence") for key, each in answers.items() if "confidence" in each}
    metadata = {"typesafe": {"confidence": confidence}}
    return {"answers": answers, "usage": {"inputTokens": 9, "outputTokens": 0}, "providerMetadata": metadata}


def _cloudflare(sent):
    return {"result": _system_one(sent), "success": True, "errors": []}


def _google(sent):
    return {"answers": _by_key(sent["questions"]), "usage": {"total_input_tokens": 9, "total_output_tokens": 0}}


BODIES = {
    "openrouter": _open_router,
    "openai": _open_ai,
    "vercel": _vercel,
    "cloudflare": _cloudflare,
    "google": _google,
}
ID_HEADERS = {"vercel": "x-vercel-id", "cloudflare": "cf-ai-req-id", "typesafe": "x-typesafe-request-id"}
PROBE_BY_KEYS = {"is_urgent": "noul", "department": "choice", "frustration": "score", "product": "keyed"}


@contextmanager
def endpoint(provider="typesafe", fault=None, key=KEY):
    """A stub of the provider. `fault` is called with each `Sent`, and may change it."""

    def respond(received):
        sent = received.json
        keys = [each if isinstance(each, str) else each["name"] for each in sent["questions"]]
        given = received.headers.get("x-goog-api-key" if provider == "google" else "authorization", "")
        if key and given.removeprefix("Bearer ") != key:
            response = Sent("bad-key", {"error": {"message": "Unknown key."}}, 401)
        elif not keys:
            response = Sent("invalid", {"error": {"message": "Ask something."}}, 400)
        else:
            probe = "mixed" if len(keys) == 3 else PROBE_BY_KEYS[keys[0]]
            response = Sent(probe, BODIES.get(provider, _system_one)(sent))
        response.headers[ID_HEADERS.get(provider, "x-request-id")] = f"id-{response.probe}"
        if fault:
            fault(response)
        body = response.body if isinstance(response.body, str | bytes) else json.dumps(response.body)
        return reply(body, response.status, {"content-type": "application/json", **response.headers})

    with HttpStub(respond) as stub:
        yield stub


def on(probe, *path, to):
    """A fault that sets one member of one probe's body. `...` removes it."""

    def fault(response):
        if response.probe == probe:
            *outer, last = path
            holder = response.body
            for step in outer:
                holder = holder[step]
            if to is ...:
                del holder[last]
            else:
                holder[last] = to

    return fault


def instead(probe, **members):
    """A fault that replaces one probe's `status`, `headers` or `body`."""
    return lambda response: response.probe == probe and vars(response).update(members)
