"""Each client as a function of one call. All have their defaults, unless a comment says otherwise."""

import json
from collections.abc import Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass

import aiohttp
import openai
import typesafe_sdk

from minos_bridge import connect
from minos_bridge.minos import DecisionClient, QuestionSet
from minos_bridge.minos.json_form import questions_to_json

from . import cases
from .stub import Stub
from .timing import Blocking, Call, Timer

KEY = "benchmark-key"
State = Callable[[int], object]


@dataclass
class Bench:
    """Builds contenders against the stub, and closes them at the end."""

    stub: Stub
    timer: Timer
    stack: AsyncExitStack

    def own(self, resource):
        """Close an async resource at the end."""
        return self.timer.runner.run(self.stack.enter_async_context(resource))

    def url(self, questions: QuestionSet, provider: str = "typesafe", latency: float = 0) -> str:
        """Where the stub answers these questions."""
        return self.stub.serve(cases.reply(questions, provider), latency)

    def client(
        self, questions: QuestionSet, provider: str = "systemone", latency: float = 0, **options
    ) -> DecisionClient:
        """One of our clients."""
        if provider in ("systemone", "ollama"):
            options["model"] = "jev-latest"
        if provider == "cloudflare":
            options["account_id"] = "account"
        return self.own(connect(provider, base_url=self.url(questions, provider, latency), api_key=KEY, **options))

    def typesafe_client(self, url: str, *, blocking: bool = False):
        """typesafe-sdk. It compresses large bodies only where zstd happens to be installed, and is faster without."""
        options = {"api_key": KEY, "base_url": url, "compression": False}
        if blocking:
            return self.stack.enter_context(typesafe_sdk.TypeSafeClient(**options))
        return self.own(typesafe_sdk.AsyncTypeSafeClient(**options))

    def typesafe(self, questions: QuestionSet, state: State = cases.ticket, latency: float = 0) -> Call:
        """A call of the async typesafe-sdk."""
        return system_one(self.typesafe_client(self.url(questions, latency=latency)), questions, state)

    def typesafe_blocking(self, questions: QuestionSet) -> Blocking:
        """A call of the sync typesafe-sdk."""
        return Blocking(system_one(self.typesafe_client(self.url(questions), blocking=True), questions))

    def openai_client(self, url: str):
        """openai on aiohttp, its faster transport."""
        return self.own(
            openai.AsyncOpenAI(api_key=KEY, base_url=f"{url}/v1", http_client=openai.DefaultAioHttpClient())
        )

    def openai(self, latency: float = 0) -> Call:
        """The usual call of openai."""
        return decisions(self.openai_client(self.url(cases.triage(), "openai", latency)))

    def floor(self, latency: float = 0) -> Call:
        """Bare aiohttp, posting ready-made bytes and reading the reply without parsing it."""

        async def open_session() -> aiohttp.ClientSession:
            return aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))

        session, url = self.own(self.timer.runner.run(open_session())), self.url(cases.triage(), latency=latency)
        body, headers = request_body(), {"Authorization": f"Bearer {KEY}", "Content-Type": "application/json"}

        async def call(number: int) -> bytes:
            async with session.post(f"{url}/v1/systemone", data=body, headers=headers) as response:
                return await response.read()

        return call


def request_body(number: int = 0) -> bytes:
    """The usual call in System One form."""
    questions = questions_to_json(cases.triage())
    return json.dumps({"model": "jev-latest", "state": cases.ticket(number), "questions": questions}).encode()


def asking(client: DecisionClient, questions: object, state: State = cases.ticket) -> Call:
    """A call of ours. It raises if the call fails."""
    return lambda number: client.ask(state(number), questions)


def system_one(client, questions: QuestionSet, state: State = cases.ticket) -> Call:
    """A call of a typesafe-sdk client."""
    plain = json.loads(json.dumps(questions_to_json(questions)))
    return lambda number: client.system_one(state(number), plain)


def decisions(client) -> Call:
    """The usual call of an openai client."""
    choices = [{"value": key} | ({"description": text} if text else {}) for key, text in cases.TEAMS.items()]
    questions = [
        {"type": "predicate", "name": "urgent", "instructions": "Is this urgent?"},
        {"type": "choice", "name": "team", "instructions": "Which team?", "choices": choices},
        {"type": "score", "name": "mood", "instructions": "How upset?", "levels": [{"label": m} for m in cases.MOODS]},
    ]
    return lambda number: client.decisions.create(model="gpt-6-luna", input=cases.ticket(number), questions=questions)
