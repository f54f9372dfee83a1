"""A report as plain text: a short table, and the verdict."""

from collections import Counter
from collections.abc import Iterator, Sequence
from io import StringIO

from rich.console import Console
from rich.table import Table
from rich.text import Text

from .figures import QuestionFigures, RunFigures, excerpt
from .wording import Verdict, certainty, count, dollars, duration, joined, percent, quoted

_QUESTIONS = 15
_NAME_CHARACTERS = 28
_HEADINGS = ("Labels", "Accuracy", "95% range", "Guess", "ECE", "Threshold", "Automates")
_MARKS = {"bad": "!!", "warning": "!", "good": "+", "note": "-"}


def summary(verdict: Verdict, runs: Sequence[RunFigures]) -> str:
    """The headline and the comparisons, then each run's calls, questions and findings. Our own text is ASCII."""
    blocks = [[verdict.headline, *_findings(verdict, None)]]
    for run in runs:
        head = f"{quoted(run.name)}: {', '.join(_calls(run))}"
        blocks.append([head, *_who_answered(run), *_table(run.labelled)])
        blocks.append(_findings(verdict, run.name))
    return "\n\n".join("\n".join(block) for block in blocks if block)


def _findings(verdict: Verdict, run: str | None) -> list[str]:
    return [f"{_MARKS[finding.tone]:>2} {finding.text}" for finding in verdict.findings if finding.run == run]


def _calls(run: RunFigures) -> Iterator[str]:
    calls = run.calls
    yield count(calls.rows, "row")
    yield f"{calls.failed:,} failed"
    if calls.cache_hits:
        yield count(calls.cache_hits, "cache hit")
    if len(calls.models) == 1:
        yield f"served by {joined(map(quoted, run.served_models))}"
    if calls.latency_median is not None and calls.latency_p95 is not None:
        load = f" at concurrency {run.concurrency}" if run.concurrency else ""
        yield f"median {duration(calls.latency_median)}, p95 {duration(calls.latency_p95)}{load}"
    if calls.cost is not None:
        yield f"{dollars(calls.cost)} spent" + (
            f" and {count(calls.unpriced, 'call')} unpriced" if calls.unpriced else ""
        )
    elif calls.input_tokens is not None:
        yield count(calls.input_tokens + (calls.output_tokens or 0), "token")


def _who_answered(run: RunFigures) -> Iterator[str]:
    if len(models := run.calls.models) > 1:
        yield f"Calls by served model: {joined(f'{calls:,} {quoted(name)}' for name, calls in models.items())}"
    clients = sum((Counter(question.answered_by) for question in run.questions.values()), Counter[str]())
    if clients:
        yield f"Routed answers: {joined(f'{answers:,} {quoted(name)}' for name, answers in clients.most_common())}"


def _table(questions: list[QuestionFigures]) -> list[str]:
    if not questions:
        return []
    table, more = Table("Question", box=None, pad_edge=False), len(questions) - _QUESTIONS
    for heading in _HEADINGS:
        table.add_column(heading, justify="right")
    if more > 0:
        questions = sorted(questions, key=lambda question: question.right / question.answered)[:_QUESTIONS]
    for question in questions:
        table.add_row(*map(Text, _cells(question)))  # rich does not read a Text as markup
    Console(file=(file := StringIO()), width=300, color_system=None, force_jupyter=False).print(table)
    lines = file.getvalue().splitlines()
    return [*lines, f"These are the least accurate; the report has {more:,} more."] if more > 0 else lines


def _cells(question: QuestionFigures) -> list[str]:
    assert question.accuracy_interval is not None and question.base_rate is not None
    low, high = question.accuracy_interval
    threshold = question.threshold
    fitted = [certainty(threshold.value), percent(threshold.coverage, 0)] if threshold else ["none", "0%"]
    return [
        excerpt(question.name, _NAME_CHARACTERS),
        f"{question.answered:,}",
        percent(question.right / question.answered),
        f"{percent(low)[:-1]}-{percent(high)}",
        percent(question.base_rate),
        f"{question.ece:.3f}",
        *(fitted if len(question.models) == 1 else ["by model", ""]),
    ]
