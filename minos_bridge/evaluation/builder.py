"""Fills a `Run` row by row from results, which may each have asked different questions."""

from array import array
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from math import hypot, nan
from typing import Any, NamedTuple

import numpy as np

from .._core.checks import wrong_type
from .._core.frozen import EMPTY
from ..minos import (
    Answer,
    CallStatus,
    Choice,
    ChoiceAnswer,
    DecisionError,
    DecisionPath,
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
from ..stages.costs import PriceList, Prices
from ..tables.meter import Spending, spending
from .labels import BadLabel, Level, Levels, plain_label, read_labels
from .runs import MISSING, Answers, Run, outcome_names

# Of a Choice with more options, only each distribution's squared error is kept: all that the Brier score reads.
_OPTIONS_KEPT = 32
_NO_USAGE = DecisionUsage()


class Pick(NamedTuple):
    """A stored answer to a Choice or a Score: its outcome's position, its confidence, and what else was kept."""

    position: int
    confidence: float
    source: ProbabilitySource = ProbabilitySource.MODEL
    probabilities: list[float] | None = None
    expected: float | None = None


class Origin(NamedTuple):
    """Where an answer came from. `escalated_from` is the certainty of the first answer, if escalation replaced it."""

    model: str | None
    client: str | None = None
    escalated_from: float = nan


@dataclass(slots=True)
class PartialResult:
    """A stored result that lacks what a `DecisionResponse` needs. A question with no answer counts as failed.

    `origins` is for a routed call, by question key.
    """

    answers: Mapping[str, Answer | Pick] = field(default_factory=dict)
    error: str | None = None
    model: str | None = None
    usage: DecisionUsage | None = None
    is_cached: bool = False
    origins: Mapping[str, Origin] = field(default_factory=dict)


def origins_of(path: DecisionPath | None, model: str | None) -> Mapping[str, Origin]:
    """The origin of each answer of a routed response, whose own `model` stands in where a call names none."""
    if path is None:
        return EMPTY
    models = {call.client_name: call.model for call in path.calls if call.status is CallStatus.ANSWERED}
    return {
        route.key: Origin(
            models.get(route.answered_by, model),
            route.answered_by,
            route.primary_certainty if route.reason is RouteReason.ESCALATED else nan,
        )
        for route in path.routes
    }


class _Column:
    """One question's entries so far, in arrays that NumPy takes over without a copy."""

    def __init__(self, key: str, question: Question, interned: dict[Any, Any]) -> None:
        self.key, self.question = key, question
        self.positions = {name: position for position, name in enumerate(outcome_names(question))}
        self.is_wide = isinstance(question, Choice) and len(self.positions) > _OPTIONS_KEPT
        self.width = 1 if self.is_wide or isinstance(question, Noul) else len(self.positions)
        self.probabilities = array("d")  # for a wide Choice, the squared errors
        self.rows, self.picks = array("q"), array("q")
        self.certainty, self.expected, self.escalated_from = array("d"), array("d"), array("d")
        self.labels: list[str | Level] = []
        self.names: list[str | None] = []  # the source, the model and the client of each entry, end to end
        self._interned = interned.setdefault
        self._label_positions: dict[str | Level, int] = {}

    def add(self, row: int, answer: Answer | Pick | None, typed_label: object, origin: Origin) -> None:
        interned, label = self._interned, typed_label if type(typed_label) is str else plain_label(typed_label)
        pick, certainty, expected, probabilities = MISSING, nan, None, None
        if isinstance(answer, Pick):
            pick, certainty, _, probabilities, expected = answer
        elif isinstance(answer, NoulAnswer):
            probabilities = [answer.probability]
        elif isinstance(answer, ChoiceAnswer):
            pick, certainty = self.positions[answer.choice], answer.certainty
            probabilities = [*answer.probabilities.values()]
        elif answer is not None:
            pick, certainty, expected = answer.level, answer.certainty, answer.expected
            probabilities = [*answer.probabilities]
        if probabilities is not None:
            self._pad()
            self.probabilities.fromlist([self._squared_error(probabilities, label)] if self.is_wide else probabilities)
        self.rows.append(row)
        self.picks.append(pick)
        self.certainty.append(certainty)
        self.expected.append(nan if expected is None else expected)
        self.labels.append(interned(label, label))
        model, client, escalated_from = origin
        self.escalated_from.append(escalated_from)
        self.names += None if answer is None else answer.source, interned(model, model), interned(client, client)

    def _squared_error(self, probabilities: list[float], label: str | Level) -> float:
        if label not in self._label_positions:
            self._label_positions[label] = MISSING
            with suppress(BadLabel):  # `build` names its row
                self._label_positions[label] = int(read_labels(self.key, self.question, [label])[0])
        position = self._label_positions[label]
        return nan if position == MISSING else hypot(*probabilities) ** 2 - 2 * probabilities[position] + 1

    def _pad(self) -> None:
        """Mark the last entries' distributions as unknown. It waits for a known one, as many runs have none."""
        if missing := len(self.rows) * self.width - len(self.probabilities):
            self.probabilities += array("d", [nan]) * missing

    def build(self, ids: list[object], levels: Levels) -> Answers:
        columns: dict[str, Any] = {"escalated_from": self.escalated_from}
        is_noul = isinstance(self.question, Noul)
        if self.probabilities or is_noul:
            self._pad()
            table = np.asarray(self.probabilities)
            if self.is_wide:
                columns.update(squared_errors=table)
            else:
                columns.update(probabilities=table if is_noul else table.reshape(-1, self.width))
        if not is_noul:
            columns.update(picks=self.picks, certainty=self.certainty, expected=self.expected)
        try:
            labels = read_labels(self.key, self.question, self.labels, levels=levels)
        except BadLabel as error:
            raise BadLabel(row := self.rows[error.row], ids[row], error.problem) from None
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
        self._interned: dict[Any, Any] = {}  # one copy of each label, and of each model's and client's name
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
        numbers = latency, *self._spending(result), result.is_cached
        self._numbers.fromlist([nan if number is None else number for number in numbers])
        row, model = len(self._ids), self._interned.setdefault(result.model, result.model)
        self._ids.append(row_id)
        self._errors.append(result.error if isinstance(result, PartialResult) else None)
        self._models.append(model)
        self._states.append(state)
        origins = result.origins if isinstance(result, PartialResult) else origins_of(result.path, model)
        answers, unrouted = result.answers, Origin(model)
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

    def _columns_of(self, questions: QuestionSet) -> dict[str, _Column]:
        encoded = questions.derived(questions_to_bytes)
        if (columns := self._columns_by_set.get(encoded)) is None:
            for pair in questions.items():
                if pair not in self._columns:
                    self._columns[pair] = _Column(*pair, self._interned)
            columns = self._columns_by_set[encoded] = {pair[0]: self._columns[pair] for pair in questions.items()}
        return columns

    def _spending(self, result: DecisionResponse | PartialResult) -> Spending:
        if isinstance(result, DecisionResponse):
            return spending(result, self._prices)
        usage = result.usage or _NO_USAGE
        return Spending(usage.input_tokens, usage.output_tokens, self._prices.cost(result.model, result.usage))


def _fits(result: DecisionResponse | PartialResult, questions: QuestionSet) -> bool:
    if isinstance(result, DecisionResponse):
        return result.questions is questions or result.questions == questions
    return all(key in questions and _answer_fits(answer, questions[key]) for key, answer in result.answers.items())


def _answer_fits(answer: Answer | Pick, question: Question) -> bool:
    if isinstance(question, Noul) or isinstance(answer, NoulAnswer):
        return isinstance(question, Noul) and isinstance(answer, NoulAnswer)
    outcomes = question.options if isinstance(question, Choice) else question.levels
    if isinstance(answer, Pick):
        position, confidence, _, probabilities, _ = answer
        is_whole = probabilities is None or len(probabilities) == len(outcomes)
        return is_whole and type(position) is int and 0 <= position < len(outcomes) and 0 <= confidence <= 1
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
