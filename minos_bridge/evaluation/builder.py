"""Fills a `Run` row by row from results, which may each have asked different questions."""

from array import array
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from math import nan
from typing import Any, NamedTuple

import numpy as np

from .._core.checks import wrong_type
from ..minos import (
    Answer,
    CallStatus,
    Choice,
    ChoiceAnswer,
    DecisionError,
    DecisionResponse,
    DecisionUsage,
    Noul,
    NoulAnswer,
    ProbabilitySource,
    Question,
    QuestionSet,
    RouteReason,
)
from ..minos.json_form import questions_to_bytes
from ..minos.questions import QuestionBase
from ..stages.costs import PriceList, Prices, paid_calls, total_usage
from .labels import Levels, read_labels
from .runs import MISSING, Answers, Run, outcome_names

# With more outcomes than this, distributions are kept in single precision, which only the Brier score reads.
_DOUBLE_PRECISION_OUTCOMES = 32
_NO_USAGE = DecisionUsage()


class Pick(NamedTuple):
    """The answer to a Choice or a Score whose distribution was not kept: its outcome's position, and its confidence."""

    position: int
    confidence: float
    source: ProbabilitySource = ProbabilitySource.MODEL


@dataclass(frozen=True, slots=True)
class PartialResult:
    """A stored result that lacks what a `DecisionResponse` needs. A question with no answer counts as failed."""

    answers: Mapping[str, Answer | Pick] = field(default_factory=dict)
    error: str | None = None
    model: str | None = None
    usage: DecisionUsage | None = None
    is_cached: bool = False


class _Origin(NamedTuple):
    """Where an answer came from."""

    model: str | None
    client: str | None = None
    escalated_from: float = nan


class _Column:
    """One question's entries so far, in arrays that NumPy takes over without a copy."""

    def __init__(self, key: str, question: Question) -> None:
        self.key, self.question = key, question
        self.positions = {name: position for position, name in enumerate(outcome_names(question))}
        self.width = 1 if isinstance(question, Noul) else len(self.positions)
        self.probabilities = array("d" if self.width <= _DOUBLE_PRECISION_OUTCOMES else "f")
        self.rows, self.picks = array("q"), array("q")
        self.certainty, self.expected, self.escalated_from = array("d"), array("d"), array("d")
        self.labels: list[object] = []
        self.names: list[str | None] = []  # the source, the model and the client of each entry, end to end

    def add(self, row: int, answer: Answer | Pick | None, label: object, origin: _Origin) -> None:
        pick, certainty, expected, probabilities = MISSING, nan, nan, None
        if answer is None:
            pass
        elif isinstance(answer, NoulAnswer):
            probabilities = [answer.probability]
        elif isinstance(answer, ChoiceAnswer):
            pick, certainty = self.positions[answer.choice], answer.certainty
            probabilities = [*answer.probabilities.values()]
        elif isinstance(answer, Pick):
            pick, certainty = answer.position, answer.confidence
        else:
            pick, certainty, expected = answer.level, answer.certainty, answer.expected
            probabilities = [*answer.probabilities]
        if probabilities is not None:
            self._pad()
            self.probabilities.fromlist(probabilities)
        self.rows.append(row)
        self.picks.append(pick)
        self.certainty.append(certainty)
        self.expected.append(expected)
        self.labels.append(label)
        self.escalated_from.append(origin.escalated_from)
        self.names += None if answer is None else answer.source, origin.model, origin.client

    def _pad(self) -> None:
        """Mark the last entries' distributions as unknown. It waits for a known one, as many runs have none."""
        if missing := len(self.rows) * self.width - len(self.probabilities):
            self.probabilities += array(self.probabilities.typecode, [nan]) * missing

    def build(self, ids: list[object], levels: Levels) -> Answers:
        columns: dict[str, Any] = {"escalated_from": self.escalated_from}
        if isinstance(self.question, Noul):
            self._pad()
            columns.update(probabilities=self.probabilities)
        else:
            columns.update(picks=self.picks, certainty=self.certainty, expected=self.expected)
            if self.probabilities:
                self._pad()
                columns.update(probabilities=np.asarray(self.probabilities).reshape(-1, self.width))
        labels = read_labels(self.key, self.question, self.labels, [ids[row] for row in self.rows], levels=levels)
        columns.update(sources=self.names[0::3], models=self.names[1::3], answered_by=self.names[2::3])
        return Answers(self.key, self.question, labels=labels, rows=self.rows, **columns)


class RunBuilder:
    """Collects one run. `prices` are for calls that report tokens but no cost, and `levels` is for `read_labels`."""

    def __init__(self, name: str = "run", *, prices: "PriceList | None" = None, levels: Levels = "auto") -> None:
        self._name, self._prices, self._levels = name, Prices(prices), levels
        self._start()

    def _start(self) -> None:
        self._columns: dict[tuple[str, Question], _Column] = {}
        self._columns_by_set: dict[bytes, dict[str, _Column]] = {}
        self._names: dict[str | None, str | None] = {}  # one copy of each model's and client's name
        self._ids: list[object] = []
        self._errors: list[str | None] = []
        self._models: list[str | None] = []
        self._states: list[object] = []
        self._numbers = array("d")  # the latency, both token counts, the cost and the cache hit of each row

    def add(
        self,
        row_id: object,
        questions: Mapping[str, QuestionBase],
        result: DecisionResponse | DecisionError | PartialResult,
        *,
        labels: Mapping[str, object] | None = None,
        latency: float | None = None,
        state: object = None,
    ) -> None:
        """Add one row. `labels` are the true answers by question key, as people type them; `latency` is in seconds."""
        questions = questions if type(questions) is QuestionSet else QuestionSet(questions)
        if isinstance(result, DecisionError):
            result = PartialResult(error=result.kind.label)
        elif not isinstance(result, DecisionResponse | PartialResult):
            raise wrong_type(result, "result", "a DecisionResponse or a DecisionError")
        if not _fits(result, questions):
            raise ValueError(f"The result of row {row_id!r} does not answer that row's questions.")
        labels = labels or {}
        if not labels.keys() <= questions.keys():
            unknown = next(key for key in labels if key not in questions)
            raise ValueError(f"Row {row_id!r} has a label for {unknown!r}, which is not one of its questions.")
        usage, cost = self._spent(result)
        numbers = latency, usage.input_tokens, usage.output_tokens, cost, result.is_cached
        self._numbers.fromlist([nan if number is None else number for number in numbers])
        row, model = len(self._ids), self._shared(result.model)
        self._ids.append(row_id)
        self._errors.append(result.error if isinstance(result, PartialResult) else None)
        self._models.append(model)
        self._states.append(state)
        answers, origins, unrouted = result.answers, self._origins(result), _Origin(model)
        for key, column in self._columns_of(questions).items():
            column.add(row, answers.get(key), labels.get(key), origins.get(key, unrouted))

    def build(self) -> Run:
        """The run, after which the builder is empty. A label that cannot be read is a `ValueError` naming its row."""
        latency, input_tokens, output_tokens, cost, cached = np.asarray(self._numbers).reshape(-1, 5).T
        run = Run(
            self._name,
            self._ids,
            [column.build(self._ids, self._levels) for column in self._columns.values()],
            errors=self._errors,
            models=self._models,
            latency=latency,
            input_tokens=input_tokens,
            output_tokens=output_tokens,
            cost=cost,
            cached=cached,
            states=self._states,
        )
        self._start()
        return run

    def _shared(self, name: str | None) -> str | None:
        return self._names.setdefault(name, name)

    def _columns_of(self, questions: QuestionSet) -> dict[str, _Column]:
        encoded = questions.derived(questions_to_bytes)
        if (columns := self._columns_by_set.get(encoded)) is None:
            for pair in questions.items():
                if pair not in self._columns:
                    self._columns[pair] = _Column(*pair)
            columns = self._columns_by_set[encoded] = {pair[0]: self._columns[pair] for pair in questions.items()}
        return columns

    def _origins(self, result: DecisionResponse | PartialResult) -> dict[str, _Origin]:
        """The origin of each answer of a routed response."""
        if isinstance(result, PartialResult) or result.path is None:
            return {}
        models = {call.client_name: call.model for call in result.path.calls if call.status is CallStatus.ANSWERED}
        return {
            route.key: _Origin(
                self._shared(models.get(route.answered_by, result.model)),
                self._shared(route.answered_by),
                route.primary_certainty if route.reason is RouteReason.ESCALATED else nan,
            )
            for route in result.path.routes
        }

    def _spent(self, result: DecisionResponse | PartialResult) -> tuple[DecisionUsage, float | None]:
        """The tokens that were paid for, and the cost if that of every paid call is known."""
        if isinstance(result, PartialResult):
            return result.usage or _NO_USAGE, self._prices.cost(result.model, result.usage)
        calls = paid_calls(result)
        costs = [cost for call in calls if (cost := self._prices.cost(call.model, call.usage)) is not None]
        usage = calls[0].usage if len(calls) == 1 else total_usage(calls)
        return usage or _NO_USAGE, sum(costs) if len(costs) == len(calls) else None


def _fits(result: DecisionResponse | PartialResult, questions: QuestionSet) -> bool:
    if isinstance(result, DecisionResponse):
        return result.questions is questions or result.questions == questions
    return all(key in questions and _answers(answer, questions[key]) for key, answer in result.answers.items())


def _answers(answer: Answer | Pick, question: Question) -> bool:
    if isinstance(question, Noul) or isinstance(answer, NoulAnswer):
        return isinstance(question, Noul) and isinstance(answer, NoulAnswer)
    outcomes = question.options if isinstance(question, Choice) else question.levels
    if isinstance(answer, Pick):
        return type(answer.position) is int and 0 <= answer.position < len(outcomes) and 0 <= answer.confidence <= 1
    if isinstance(answer, ChoiceAnswer):
        return [*answer.probabilities] == [*outcomes]
    return answer.kind is question.kind and len(answer.probabilities) == len(outcomes)


def run_from_results(
    questions: Mapping[str, QuestionBase],
    results: Iterable[DecisionResponse | DecisionError],
    labels: Mapping[str, Iterable[object]] | None = None,
    *,
    ids: Iterable[object] | None = None,
    name: str = "run",
    prices: "PriceList | None" = None,
) -> Run:
    """A run of results that all asked `questions`. `labels` has a column for each labelled question.

    Without `ids`, the rows count from 1.
    """
    builder, asked, rows = RunBuilder(name, prices=prices), QuestionSet(questions), list(results)
    columns = {key: list(column) for key, column in (labels or {}).items()}
    row_ids: Sequence[object] = range(1, len(rows) + 1) if ids is None else list(ids)
    for what, column in [("ids", row_ids), *((f"labels of {key!r}", column) for key, column in columns.items())]:
        if len(column) != len(rows):
            raise ValueError(f"There are {len(rows):,} results, but {len(column):,} {what}.")
    for row, result in enumerate(rows):
        builder.add(row_ids[row], asked, result, labels={key: column[row] for key, column in columns.items()})
    return builder.build()
