"""Times `wrap` and the in-process clients beside the bare SDKs: `python -m benchmarks.sdks`."""

import argparse
import asyncio
import json
from collections.abc import Iterator
from contextlib import AsyncExitStack

import httpx2
import openai
from pydantic_ai.models import decision
from pydantic_ai.models.system_one import SystemOneModel
from pydantic_ai.providers.system_one import SystemOneProvider

from minos_bridge import integrations, wrap
from minos_bridge.wires.openai import questions_to_json

from . import cases, report, stub
from .contenders import KEY, Bench, State, asking, decisions, system_one
from .goals import QUESTIONS, Instant
from .timing import Blocking, Call, Timer

STATES = {
    "100 B of text": cases.ticket,
    "100 kB of text": cases.text_state(100_000),
    "100 kB of JSON": cases.json_state(100_000),
}


def openai_call(client: openai.AsyncOpenAI, state: State) -> Call:
    """The usual call with this state. OpenAI takes JSON as text, so its caller writes it."""
    questions = questions_to_json(QUESTIONS)

    def call(number: int):
        text = value if isinstance(value := state(number), str) else json.dumps(value)
        return client.decisions.create(model="gpt-6-luna", input=text, questions=questions)

    return call


def pydantic_ai_call(model: SystemOneModel, state: State) -> Call:
    """The usual call on a pydantic-ai model, with no agent."""
    questions = {
        "urgent": decision.NoulQuestion(instructions="Is this urgent?"),
        "team": decision.ChoiceQuestion(instructions="Which team?", criteria=cases.TEAMS),
        "mood": decision.ScoreQuestion(instructions="How upset?", criteria=cases.MOODS),
    }
    return lambda number: model.decide(decision.DecisionRequest(state=state(number), questions=questions), {})


def pairs(bench: Bench) -> Iterator[tuple[str, Call | Blocking, str, Call | Blocking]]:
    """What is timed and its call, then what stands beside it and its call."""
    url = bench.url(QUESTIONS)
    typesafe, blocking = bench.typesafe_client(url), bench.typesafe_client(url, blocking=True)
    gpt = bench.openai_client(bench.url(QUESTIONS, "openai"))
    provider = SystemOneProvider(base_url=url, api_key=KEY, http_client=bench.own(httpx2.AsyncClient()))
    model = SystemOneModel("jev-latest", provider=provider)
    for name, sdk, bare in (
        ("typesafe-sdk", typesafe, lambda state: system_one(typesafe, QUESTIONS, state)),
        ("openai", gpt, lambda state: openai_call(gpt, state)),
        ("pydantic-ai", model, lambda state: pydantic_ai_call(model, state)),
    ):
        wrapped = wrap(sdk)
        for size, state in STATES.items():
            yield f"`wrap` of {name}, {size}", asking(wrapped, QUESTIONS, state), "alone", bare(state)
    wrapped = wrap(blocking)
    ours = Blocking(lambda number: wrapped.ask_sync(cases.ticket(number), QUESTIONS))
    yield "`wrap` of the sync typesafe-sdk, blocking", ours, "alone", Blocking(system_one(blocking, QUESTIONS))

    pipeline = Instant(wrapped.ask_sync(cases.ticket(0), QUESTIONS))
    ours = system_one(integrations.async_typesafe_client(pipeline), QUESTIONS)
    yield "typesafe-sdk in process", ours, "over a socket", system_one(typesafe, QUESTIONS)
    body = cases.reply(QUESTIONS, "openai")
    canned = httpx2.MockTransport(
        lambda _: httpx2.Response(200, content=body, headers={"content-type": "application/json"})
    )
    mocked = gpt.with_options(http_client=httpx2.AsyncClient(transport=canned))
    ours = decisions(integrations.async_openai_client(pipeline))
    yield "openai in process", ours, "over a socket", decisions(gpt)
    yield "openai in process", ours, "on a mock with a ready reply", decisions(mocked)


def main() -> None:
    """Print the table."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sdks", description=__doc__)
    parser.add_argument("--rounds", type=int, default=15, help="turns for each contender (default: %(default)s)")
    with stub.running() as provider, asyncio.Runner() as runner:
        bench = Bench(provider, Timer(runner, parser.parse_args().rounds, 0.1), AsyncExitStack())
        rows = []
        for measure, call, beside, other in list(pairs(bench)):
            ours, theirs = (timing.cpu for timing in bench.timer.compare({"ours": call, "theirs": other}).values())
            rows.append((measure, report.micro(ours), f"{beside} {report.micro(theirs)}", f"{ours / theirs:.2f}x"))
        runner.run(bench.stack.aclose())
    report.table(("Measure", "CPU a call", "The SDK", "Ratio"), rows)


if __name__ == "__main__":
    main()
