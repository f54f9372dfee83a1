"""The decision log: `python -m benchmarks.decision_log [RECORDS]`.

Reading is timed in CPU against `json.loads` of the same lines, in alternating rounds. Recording is the CPU, over all
threads, that the stage adds to a call of a client that answers at once.
"""

import asyncio
import json
import statistics
import sys
import tempfile
import time
import tracemalloc
from collections import deque
from collections.abc import Callable
from pathlib import Path

from minos_bridge.minos import DecisionClient, DecisionRequest, DecisionUsage, QuestionSet
from minos_bridge.stages import DecisionRecorder, DecisionScope, RecordingDecisionClient, ShadowOptions, read_decisions
from minos_bridge.testing import respond

from . import cases
from .timing import Timer

ROUNDS = 7
TEMPLATE_ID = b"00000000-0000-7000-8000-000000000000"


class Instant(DecisionClient):
    """Gives one response, after a turn of the event loop."""

    def __init__(self, questions: QuestionSet) -> None:
        usage = DecisionUsage(120, 3, 0.00003)
        self.response = respond(DecisionRequest("", questions), model="jev-1.13.0", id="response-1", usage=usage)

    async def evaluate(self, request):
        await asyncio.sleep(0)
        return self.response


def write_log(path: Path, count: int, questions: QuestionSet, state: object, labels: dict | None = None) -> Path:
    """`count` copies of a recorded call, each with its own id, and then as many confirmations if there are labels."""
    path.unlink(missing_ok=True)
    with RecordingDecisionClient(Instant(questions), path) as client:
        with DecisionScope(TEMPLATE_ID.decode()) as scope:
            client.ask_sync(state, questions)
        if labels:
            client.recorder.confirm_sync(scope.decision_id, labels, source="desk")
    templates = path.read_bytes().splitlines(keepends=True)
    with path.open("wb") as file:
        for line in templates:
            file.writelines(line.replace(TEMPLATE_ID, b"%036d" % number) for number in range(count))
    return path


def cpu(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def parse(path: Path) -> None:
    with path.open("rb") as file:
        deque(map(json.loads, file), 0)


def read(path: Path) -> None:
    deque(read_decisions(path, on_problem=sys.exit), 0)


def compare(name: str, path: Path, records: int) -> None:
    rounds = [(cpu(lambda: read(path)), cpu(lambda: parse(path))) for _ in range(ROUNDS)]
    ours, plain = (statistics.median(times) / records * 1e6 for times in zip(*rounds, strict=True))
    print(f"| {name} | {ours:.1f} µs | {plain:.1f} µs | {statistics.median(a / b for a, b in rounds):.2f} |")


def reading(path: Path, count: int) -> None:
    triage, ticket = cases.triage(), cases.ticket(1)
    labels = {"urgent": True, "team": "billing", "mood": 1}
    print("| Log | `read_decisions`, a record | `json.loads` | Ratio (goal: 3 at most) |\n|---|---:|---:|---:|")
    for name, share, *shape in (
        ("Three questions", 1, triage, ticket),
        ("Three questions, each decision confirmed", 1, triage, ticket, labels),
        ("One question", 1, cases.many_questions(1), ticket),
        ("30 questions", 10, cases.many_questions(30), ticket),
        ("A Choice of 77 options", 5, cases.many_options(77), ticket),
        ("A JSON state of 4 kB", 5, triage, cases.json_state(4000)(1)),
        ("A text state of 40 kB", 10, triage, cases.text_state(40_000)(1)),
    ):
        write_log(path, records := count // share, *shape)
        compare(name, path, records)
    path.unlink()
    shadow = ShadowOptions(Instant(triage), records := count // 5, max_concurrent=count)
    with RecordingDecisionClient(Instant(triage), path, shadow=shadow) as client:
        deque(client.evaluate_many_sync(DecisionRequest(ticket, triage) for _ in range(records)), 0)
    compare("Three questions, each decision shadowed", path, records)
    write_log(path, count, triage, ticket, labels)
    tracemalloc.start()
    read(path)
    print(f"\nPeak memory while reading: {tracemalloc.get_traced_memory()[1] / count:.0f} bytes a confirmed decision\n")
    tracemalloc.stop()
    with DecisionRecorder(path) as recorder:
        seconds = cpu(lambda: recorder.erase_sync(decision_id=f"{0:036}"))
    print(f"Erasing one decision: {seconds / count * 1e6:.1f} µs of CPU for each confirmed decision in the log\n")


def recording(path: Path) -> None:
    questions = cases.triage()
    print("| Calls in flight | CPU that recording adds to a call |\n|---:|---:|")
    with asyncio.Runner() as runner, RecordingDecisionClient(Instant(questions), path) as recorded:
        contenders = {
            name: lambda number, client=client: client.ask(cases.ticket(number), questions)
            for name, client in (("plain", Instant(questions)), ("recorded", recorded))
        }
        for in_flight in (1, 64):
            timings = Timer(runner, ROUNDS, 0.2).compare(contenders, in_flight)
            print(f"| {in_flight} | {(timings['recorded'].cpu - timings['plain'].cpu) * 1e6:.0f} µs |")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        reading(Path(folder, "read.jsonl"), int(sys.argv[1]) if len(sys.argv) > 1 else 20_000)
        recording(Path(folder, "recorded.jsonl"))
