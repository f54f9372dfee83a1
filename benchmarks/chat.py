"""Chat models as decision models, beside system-one-adapter: `python -m benchmarks.chat`.

Alone, it times a request on an instant stub. With `--base-url` and `--tasks` it measures the answers of a real
server on labelled files: each `NAME.csv` has a `text` column and one for each question of `NAME.questions.json`.
"""

import argparse
import asyncio
import csv
import dbm.dumb
import json
from collections.abc import Iterator
from contextlib import AsyncExitStack, nullcontext
from functools import partial
from hashlib import sha256
from pathlib import Path
from statistics import mean

import httpx
from system_one_adapter import AsyncSystemOneAdapterClient
from system_one_adapter.providers.openai import AsyncOpenAIProvider

from minos_bridge import connect, evaluation
from minos_bridge.minos import DecisionError, DecisionRequest, DecisionResponse, DecisionUsage, Noul, QuestionSet
from minos_bridge.minos.json_form import questions_from_json, questions_to_json
from minos_bridge.wires import prompts, read_answers

from . import cases, report, stub
from .contenders import KEY, Bench, asking
from .timing import Timer

STATES = {"100 B of text": cases.ticket, "100 kB of JSON": cases.json_state(100_000)}
SETTINGS = {
    "Log probabilities, 1 order": {"orders": 1},
    "Log probabilities, 2 orders": {"orders": 2},
    "Log probabilities, all orders": {"orders": 26},
    "Stated numbers": {"probabilities": "verbalized"},
}
PEER = "system-one-adapter"


def peer(url: str, model: str) -> AsyncSystemOneAdapterClient:
    """The peer at its best: with a schema, and with sums scaled to 1, as ours are. It would default to OpenAI's URL."""
    provider = AsyncOpenAIProvider(model, base_url=f"{url.removesuffix('/v1')}/v1", api_key=KEY)
    return AsyncSystemOneAdapterClient(
        structured_outputs=True, llm_answer_mode="probabilities", normalize_probabilities=True, model=provider
    )


def completion(content: object, tokens: list | None = None) -> bytes:
    """A chat completion's body."""
    message = {"role": "assistant", "content": content if isinstance(content, str) else json.dumps(content)}
    choice = {"index": 0, "finish_reason": "stop", "message": message, "logprobs": tokens and {"content": tokens}}
    usage = {"prompt_tokens": 120, "completion_tokens": 2, "total_tokens": 122}
    body = {"id": "c1", "object": "chat.completion", "created": 1, "model": "m", "choices": [choice], "usage": usage}
    return json.dumps(body).encode()


def cpu_rows(bench: Bench) -> Iterator[tuple[str, ...]]:
    """A request of three questions. A letter's reply has two tokens, each with 20 alternatives."""
    questions = cases.triage()
    listed = [
        {"token": letter, "logprob": -0.7 * rank, "bytes": [ord(letter)]}
        for rank, letter in enumerate(prompts.LETTERS[:20], 1)
    ]
    counts = [prompts.option_count(question) for question in questions.values()]
    ours = {f"q{number}": dict.fromkeys(prompts.LETTERS[:count], 1 / count) for number, count in enumerate(counts, 1)}
    theirs = {
        key: 0.5
        if isinstance(question, Noul)
        else dict.fromkeys(getattr(question, "options", None) or map(str, range(count)), 1 / count)
        for (key, question), count in zip(questions.items(), counts, strict=True)
    }
    letters = bench.stub.serve(completion("A", [{**listed[0], "top_logprobs": listed}] * 2))
    clients = {
        name: bench.own(connect("chat", base_url=url, model="m", chat=SETTINGS[name]))
        for name, url in zip(SETTINGS, (letters, letters, None, bench.stub.serve(completion(ours))), strict=True)
        if url
    }
    adapter, asked = peer(bench.stub.serve(completion({"answers": theirs})), "m"), questions_to_json(questions)
    for size, state in STATES.items():
        calls = {name: asking(client, questions, state) for name, client in clients.items()}
        calls[PEER] = lambda number, state=state: adapter.system_one(state(number), asked)
        timings = bench.timer.compare(calls)
        for name, timing in timings.items():
            yield size, name, report.micro(timing.cpu), f"{timings[PEER].cpu / timing.cpu:.1f}x"


class Remembering(httpx.AsyncHTTPTransport):
    """Sends each different prompt once. Settings share calls, and a real model on a CPU is slow."""

    def __init__(self, replies) -> None:
        super().__init__()
        self.replies = replies

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        key = sha256(json.loads(request.content)["messages"][-1]["content"].encode()).hexdigest()
        if key not in self.replies:
            response = await super().handle_async_request(request)
            if (body := await response.aread()) and response.status_code != 200:
                return response
            self.replies[key] = body
        return httpx.Response(200, content=self.replies[key])


async def ask_peer(adapter: AsyncSystemOneAdapterClient, request: DecisionRequest) -> DecisionResponse | DecisionError:
    """The peer's answers as a Minos result. Whatever it raises is a failed row."""
    try:
        result = await adapter.system_one(request.state, questions_to_json(request.questions))
    except Exception as error:
        return DecisionError("invalidResponse", type(error).__name__)
    answers = read_answers(request.questions, result.model_dump(mode="json")["answers"])
    if isinstance(answers, DecisionError):
        return answers
    # Its confidence is on another scale, so the chosen option's probability stands in, as it does for us.
    answers = {
        key: answer if answer.kind == "noul" else answer.replace(confidence=None) for key, answer in answers.items()
    }
    usage = DecisionUsage(result.usage.input_tokens, result.usage.output_tokens)
    return DecisionResponse(request.questions, answers, usage=usage)


async def measure(name: str, task: Path, args: argparse.Namespace, replies) -> tuple[str, ...]:
    """One row of the table: a setting's figures on a task, averaged over its questions."""
    questions = QuestionSet(questions_from_json(json.loads(task.with_suffix(".questions.json").read_text("utf-8"))))
    with task.open(encoding="utf-8", newline="") as file:
        rows = [*csv.DictReader(file)][: args.rows]
    requests = [DecisionRequest(row["text"], questions) for row in rows]
    slots = asyncio.Semaphore(args.concurrency)

    async def in_turn(evaluate, request):
        async with slots:
            return await evaluate(request)

    if name == PEER:
        evaluate = partial(ask_peer, peer(args.base_url, args.model))
        results = await asyncio.gather(*(in_turn(evaluate, request) for request in requests))
    else:
        options = {"base_url": args.base_url, "model": args.model, "chat": SETTINGS[name], "timeout": 600}
        async with connect("chat", http_client=httpx.AsyncClient(transport=Remembering(replies)), **options) as client:
            results = await asyncio.gather(*(in_turn(client.evaluate, request) for request in requests))
    answered = [result for result in results if isinstance(result, DecisionResponse)]
    cells = task.stem, name, f"{len(results) - len(answered)} of {len(results)}"
    if not answered:
        return *cells, "", "", "", ""
    run = evaluation.run_from_results(questions, results, {key: [row[key] for row in rows] for key in questions})
    scored = evaluation.build_report(run)
    figures = [
        f"{mean(getattr(scored[key], figure) for key in questions):.2f}" for figure in ("accuracy", "ece", "brier")
    ]
    tokens = [mean(getattr(result.usage, side) for result in answered) for side in ("input_tokens", "output_tokens")]
    return *cells, *figures, f"{tokens[0]:,.0f} + {tokens[1]:,.0f}"


def main() -> None:
    """Print the tables."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.chat", description=__doc__)
    parser.add_argument("--base-url", help="a real chat server")
    parser.add_argument("--model", default="smollm2")
    parser.add_argument("--tasks", type=Path, nargs="+", default=[], metavar="CSV")
    parser.add_argument("--rows", type=int, help="take only the first rows of each task")
    parser.add_argument("--concurrency", type=int, default=1, help="rows in flight, for a server that batches them")
    parser.add_argument("--only", nargs="+", choices=[*SETTINGS, PEER], default=[*SETTINGS, PEER], metavar="SETTING")
    parser.add_argument("--replies", help="keep this server's replies in this file, for later runs")
    args = parser.parse_args()
    if bool(args.base_url) != bool(args.tasks):
        parser.error("--base-url and --tasks go together")
    with asyncio.Runner() as runner, dbm.dumb.open(args.replies) if args.replies else nullcontext({}) as replies:
        if args.tasks:
            rows = (runner.run(measure(name, task, args, replies)) for name in args.only for task in args.tasks)
            report.table(("Task", "Asked with", "Failed rows", "Accuracy", "ECE", "Brier", "Tokens a row"), rows)
            return
        with stub.running() as provider:
            bench = Bench(provider, Timer(runner, 15, 0.1), AsyncExitStack())
            report.table(("State", "Asked with", "CPU a request", "Less than the peer"), cpu_rows(bench))
            runner.run(bench.stack.aclose())


if __name__ == "__main__":
    main()
