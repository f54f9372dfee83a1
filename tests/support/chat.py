"""A chat server on a mock transport, whose model has fixed beliefs about the options of `QUESTIONS`."""

import inspect
import json
import re
from math import log

import httpx

from minos_bridge import connect
from minos_bridge.minos import Choice, Noul, QuestionSet, Score

QUESTIONS = QuestionSet(
    {
        "urgent": Noul("Is this urgent?"),
        "team": Choice("Which team?", {"billing": "payments", "technical": None, "sales": None}),
        "mood": Score("How upset?", ["calm", "annoyed", "furious"]),
    }
)
URGENT = QuestionSet({"urgent": QUESTIONS["urgent"]})
BELIEFS = {"yes": 0.8, "no": 0.2, "billing": 0.7, "technical": 0.2, "sales": 0.1}
BELIEFS |= {"level 0": 0.1, "level 1": 0.3, "level 2": 0.6}
EXPECTED = [0.8, 0.7, 0.2, 0.1, 0.1, 0.3, 0.6]
KEY = "sk-live-0123456789abcdef"


def numbers(response):
    """Every probability of a response to `QUESTIONS`, as in `EXPECTED`."""
    return [response["urgent"].probability, *response["team"].probabilities.values(), *response["mood"].probabilities]


def completion(text, listed=None, finish="stop", tokens=None, usage=(100, 2), **message):
    """A body. `listed` maps the first token's alternatives to their probabilities."""
    if listed is not None:
        tokens = [token(listed)]
    choice = {"index": 0, "message": {"role": "assistant", "content": text, **message}, "finish_reason": finish}
    return {
        "id": "chat-1",
        "object": "chat.completion",
        "created": 1,
        "model": "served",
        "choices": [{**choice, "logprobs": tokens and {"content": tokens}}],
        "usage": {"prompt_tokens": usage[0], "completion_tokens": usage[1], "total_tokens": sum(usage)},
    }


def token(listed):
    top = [{"token": text, "logprob": log(p) if p else -9999.0, "bytes": None} for text, p in listed.items()]
    return {**max(top, key=lambda entry: entry["logprob"]), "top_logprobs": top}


def rejection(message, status=400, **members):
    return httpx.Response(status, json={"error": {"message": message, **members}})


def user_text(body):
    content = body["messages"][-1]["content"]
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)


def is_stated(body):
    return "JSON object" in user_text(body).rpartition("</state>")[2]


def beliefs(text, first_bias=1):
    """For each question in a prompt, its letters' probabilities."""
    found = []
    for block in text.rpartition("</state>")[2].split("Question")[1:]:
        options = re.findall(r"^([A-Z]+)\. ([^:\n]+)", block, re.MULTILINE)
        weights = {label: BELIEFS.get(name, 0.01) * (first_bias if label == "A" else 1) for label, name in options}
        found.append({label: weight / sum(weights.values()) for label, weight in weights.items()})
    return found


def stated_text(text, first_bias=1):
    return json.dumps({f"q{number}": found for number, found in enumerate(beliefs(text, first_bias), 1)})


def answer(body, *, logprobs=True, first_bias=1):
    """What the model says to a call."""
    if is_stated(body):
        return completion(stated_text(user_text(body), first_bias), usage=(200, 40))
    ranked = sorted(beliefs(user_text(body), first_bias)[0].items(), key=lambda pair: -pair[1])
    return completion(ranked[0][0], dict(ranked[: body["top_logprobs"]]) if logprobs and "logprobs" in body else None)


class Server:
    """`behave` takes a call's body and gives a body, an httpx response, or None for the model's own answer."""

    def __init__(self, behave=lambda body: None):
        self.behave, self.bodies, self.requests = behave, [], []
        self.http = httpx.AsyncClient(transport=httpx.MockTransport(self.handle))

    async def handle(self, request):
        self.requests.append(request)
        self.bodies.append(body := json.loads(request.content))
        result = self.behave(body)
        result = (await result if inspect.isawaitable(result) else result) or answer(body)
        return result if isinstance(result, httpx.Response) else httpx.Response(200, json=result)

    def client(self, provider="chat", **options):
        defaults = {"base_url": "http://127.0.0.1:9", "model": "m", "chat": {"orders": 2}, "api_key": KEY}
        return connect(provider, http_client=self.http, **defaults | options)

    @property
    def letter_calls(self):
        return [body for body in self.bodies if not is_stated(body)]

    @property
    def stated_calls(self):
        return [body for body in self.bodies if is_stated(body)]
