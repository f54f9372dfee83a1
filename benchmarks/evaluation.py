"""The time and memory of a report on 100,000 answers and on a million.

    python -m benchmarks.evaluation

Each figure is from a new process: the CPU time to fill a run, build its report and write the three files, and the
process's peak memory. Imports, and making up the answers, are outside the time but inside the memory. POSIX only.
"""

import resource
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

import numpy as np

import minos_bridge.evaluation.page  # noqa: F401 (so that importing Matplotlib is not timed)
from minos_bridge.evaluation import Answers, Run, RunBuilder, build_report, read_labels
from minos_bridge.minos import Choice, DecisionRequest, DecisionUsage, Noul, Question, QuestionSet, Score
from minos_bridge.testing import respond

SIZES = 100_000, 1_000_000
FOUR = {
    "urgent": Noul("Is this urgent?"),
    "spam": Noul("Is this spam?"),
    "team": Choice("Which team?", [f"team {number}" for number in range(10)]),
    "mood": Score("How upset?", ["calm", "puzzled", "annoyed", "angry", "furious"]),
}


def outcomes(question: Question) -> list[str]:
    """The labels of a question, as a file would spell them."""
    if isinstance(question, Score):
        return [str(level.description) for level in question.levels]
    return list(question.options) if isinstance(question, Choice) else ["no", "yes"]


def made_up(question: Question, rows: int, seed: int) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """Distributions, picks, and labels as text. The labels are the same for every seed."""
    random, names = np.random.default_rng(seed), outcomes(question)
    truth = np.random.default_rng(0).integers(len(names), size=rows)
    table = random.standard_normal((rows, len(names)), np.float32)
    table[np.arange(rows), truth] += 3
    np.exp(np.multiply(table, 3, out=table), out=table)
    table /= table.sum(axis=1, keepdims=True)
    return table, table.argmax(axis=1), [names[label] for label in truth]


def from_columns(questions: dict[str, Question], runs: int, answers: int) -> Callable[[], list[Run]]:
    """Runs that are filled from arrays, with every answer labelled."""
    rows = answers // len(questions) // runs
    data = [{key: made_up(question, rows, seed + 1) for key, question in questions.items()} for seed in range(runs)]
    ids, latency = [f"row-{row}" for row in range(rows)], np.random.default_rng(0).gamma(3, 0.02, rows)

    def columns(key: str, table: np.ndarray, picks: np.ndarray, texts: list[str]) -> Answers:
        labels = read_labels(key, question := questions[key], texts)
        if isinstance(question, Noul):
            return Answers(key, question, probabilities=table[:, 1], labels=labels)
        return Answers(key, question, probabilities=table, picks=picks, certainty=table.max(axis=1), labels=labels)

    calls = {"models": ["model-1"] * rows, "latency": latency, "cost": latency / 1000}
    return lambda: [Run("run", ids, [columns(key, *made) for key, made in run.items()], **calls) for run in data]


def from_responses(answers: int) -> Callable[[], list[Run]]:
    """A run that is filled row by row, as from a log, out of 5,000 distinct responses."""
    request, data = DecisionRequest("state", FOUR), {key: made_up(each, 5000, 1) for key, each in FOUR.items()}
    questions: QuestionSet = request.questions
    rows = []
    for row in range(5000):
        tables = {key: made[0][row].tolist() for key, made in data.items()}
        team = dict(zip(outcomes(FOUR["team"]), tables["team"], strict=True))
        values = {**tables, "urgent": tables["urgent"][1], "spam": tables["spam"][1], "team": team}
        response = respond(request, values, model="model-1", usage=DecisionUsage(200, 10))
        rows.append((response, {key: made[2][row] for key, made in data.items()}))

    def fill() -> list[Run]:
        builder = RunBuilder(prices={"model": (0.04, 0)})
        for row in range(answers // len(FOUR)):
            response, labels = rows[row % len(rows)]
            builder.add(f"row-{row}", questions, response, labels=labels, latency=0.06)
        return [builder.build()]

    return fill


CASES = {
    "4 questions, from columns": partial(from_columns, FOUR, 1),
    "4 questions, from responses": from_responses,
    "4 questions, two runs compared": partial(from_columns, FOUR, 2),
    "1 question": partial(from_columns, {"urgent": FOUR["urgent"]}, 1),
    "1 question of 150 options": partial(from_columns, {"intent": Choice("Which?", [*map(str, range(150))])}, 1),
    "400 questions": partial(from_columns, {f"q{number}": FOUR["urgent"] for number in range(400)}, 1),
}


def measure(case: str, answers: int) -> tuple[float, float]:
    """CPU seconds, and the peak memory in MB."""
    fill = CASES[case](answers)
    with tempfile.TemporaryDirectory() as folder:
        start = time.process_time()
        build_report(fill()).write(folder)
        seconds = time.process_time() - start
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


def main() -> None:
    """Print the table."""
    print("| Report | 100,000 answers, s | A million, s | Ratio | Peak memory for a million, MB |")
    print("|---|---:|---:|---:|---:|")
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        for case in CASES:
            (small, _), (large, memory) = (pool.submit(measure, case, size).result() for size in SIZES)
            print(f"| {case} | {small:.2f} | {large:.2f} | {large / small:.1f}x | {memory:,.0f} |", flush=True)


if __name__ == "__main__":
    main()
