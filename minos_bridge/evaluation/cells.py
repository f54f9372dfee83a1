"""Reads a row's result back from the cells that a table run added: the inverse of `tables.columns.Layout`.

Only the answers' columns are required, and a Choice or a Score may lack its probabilities.
"""

import ast
import re
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from math import nan
from typing import Any, TypeAlias

from .._core.checks import check_probability
from .._core.jsons import loads
from ..minos import (
    Choice,
    DecisionErrorKind,
    DecisionUsage,
    Noul,
    NoulAnswer,
    ProbabilitySource,
    Question,
    QuestionSet,
    RouteReason,
    Score,
)
from ..minos.content import content_text
from ..minos.json_form import path_from_json
from ..stages.costs import Prices
from ..tables.columns import FoundColumns
from ..tables.meter import routed_spending
from ..tables.source import cell_text, folded, is_blank
from .builder import Origin, PartialResult, Pick, origins_of
from .labels import YES, BadLabel, plain_label, read_labels
from .runs import NOT_ASKED

Cells: TypeAlias = Mapping[Any, Any]
"""A row's cells, by their columns' keys."""

NO_COLUMN = object()
"""The key of a column that the table lacks. No row has a cell for it."""

_ReadAnswer: TypeAlias = Callable[[Cells], NoulAnswer | Pick | None]

_ERROR_KINDS = {kind.label for kind in DecisionErrorKind}
_ESCALATION_FAILED = RouteReason.TARGET_FAILED, RouteReason.NO_TIME_LEFT
_MODEL = ProbabilitySource.MODEL
_WITH_THOUSANDS_MARKS = re.compile(
    r"(?P<whole>[1-9][0-9]{0,2}(?P<mark>[,.\s'])[0-9]{3}(?:(?P=mark)[0-9]{3})*)"
    r"(?:(?!(?P=mark))[,.](?P<decimals>[0-9]+))?"
)
_LONGEST_PYTHON_VALUE = 2**18


class ResultReader:
    """Reads one table. `columns` has each column's key by its folded name, and `text` gives a cell's text or None.

    `model` is for rows that name none. If the questions `may_differ`, a distribution over other options is skipped.
    """

    def __init__(
        self,
        found: FoundColumns,
        columns: Mapping[str, Any],
        text: Callable[[object], str | None],
        prices: Prices,
        model: str | None,
        may_differ: bool,
    ) -> None:
        self._stems, self._columns, self._text = found.answers, columns, text
        self._prices, self._default_model, self._may_differ = prices, model, may_differ
        self._error, self._model = self._column(found.error), self._column(found.model)
        self._latency, self._error_kind, self._cached, self._path = (
            self._column(found.call, suffix) for suffix in (".latency_ms", ".error_kind", ".cached", ".path")
        )
        self._usage = [self._column(found.call, suffix) for suffix in (".input_tokens", ".output_tokens", ".cost")]
        self._routes = {
            key: (client, self._column(stem, ".reason"))
            for key, stem in found.answers.items()
            if (client := self._column(stem, ".answered_by")) is not NO_COLUMN
        }
        reader = lru_cache(4096)(self._answer_reader)
        self._readers = lru_cache(64)(lambda questions: [(key, reader(key, questions[key])) for key in questions])

    def _column(self, stem: str | None, suffix: str = "") -> Any:
        return NO_COLUMN if stem is None else self._columns.get(stem + suffix, NO_COLUMN)

    def latency(self, cells: Cells) -> float | None:
        """The seconds that a row's call took."""
        return (milliseconds := _number(cells.get(self._latency))) and milliseconds / 1000

    def result(self, cells: Cells, questions: QuestionSet) -> PartialResult:
        """A row's answers, or its kind of error."""
        get, text = cells.get, self._text
        if message := text(get(self._error)):
            kind = text(get(self._error_kind)) or message.partition(":")[0].partition(" (")[0]
            return PartialResult(error=kind if kind in _ERROR_KINDS else NOT_ASKED)
        result = PartialResult(answers := {}, model=text(get(self._model)) or self._default_model)
        for key, read in self._readers(questions):
            try:
                if (answer := read(cells)) is not None:
                    answers[key] = answer
            except (ValueError, TypeError) as error:
                raise ValueError(f"the answer to {key!r} does not fit the question. {error}") from None
        if self._cached is not NO_COLUMN:
            tokens_in, tokens_out, cost = map(get, self._usage)
            result.usage = DecisionUsage(_count(tokens_in), _count(tokens_out), _number(cost))
            result.is_cached = folded(text(get(self._cached)) or "") in YES
        if self._routes:
            self._add_origins(result, cells)
        return result

    def _add_origins(self, result: PartialResult, cells: Cells) -> None:
        if path_text := self._text(cells.get(self._path)):
            path = path_from_json(loads(path_text))
            result.origins = origins_of(path, result.model)
            if result.usage and result.usage.cost is None:  # the tokens are of several models
                cost = routed_spending(path.calls, self._prices).cost
                result.usage = result.usage.replace(cost=nan if cost is None else cost)
            return
        origins = result.origins = {}
        for key, answer in result.answers.items():
            client, reason = [self._text(cells.get(column)) for column in self._routes.get(key, (NO_COLUMN,) * 2)]
            # With no path, neither the target's model nor the first certainty is known. Every answer that escalation
            # picked out is marked, so that only the others are fitted.
            if reason == RouteReason.ESCALATED:
                origins[key] = Origin(None, client, 0.0)
            else:
                certainty = answer.confidence if isinstance(answer, Pick) else answer.certainty
                origins[key] = Origin(result.model, client, certainty if reason in _ESCALATION_FAILED else nan)

    def _answer_reader(self, key: str, question: Question) -> _ReadAnswer:
        suffixes = "", ".probability", ".probabilities", ".confidence", ".expected", ".source"
        picked, yes, distribution, confidence, expected, source = (self._column(self._stems[key], s) for s in suffixes)
        if (yes is NO_COLUMN) == isinstance(question, Noul):
            raise ValueError(f"the answers to {key!r} are not those of a {question.kind} question.")
        text = self._text

        def source_of(cells: Cells) -> ProbabilitySource:
            return _MODEL if (name := text(cells.get(source)) or _MODEL) == _MODEL else ProbabilitySource(folded(name))

        def read_noul(cells: Cells) -> NoulAnswer | None:
            probability = _number(cells.get(yes))
            return None if probability is None else NoulAnswer(probability, source=source_of(cells))

        if isinstance(question, Noul):
            return read_noul
        positions_of = lru_cache(4096)(lambda name: _positions(key, question, name))

        def read_pick(cells: Cells) -> Pick | None:
            if (name := text(cells.get(picked))) is None:
                return None
            positions, probabilities = positions_of(name), self._distribution(question, cells.get(distribution))
            position = positions[0] if probabilities is None else max(positions, key=probabilities.__getitem__)
            if (certainty := _number(cells.get(confidence))) is None and probabilities is not None:
                certainty = probabilities[position]
            certainty = check_probability(certainty, "Its confidence")
            return Pick(position, certainty, source_of(cells), probabilities, _number(cells.get(expected)))

        return read_pick

    def _distribution(self, question: Choice | Score, cell: object) -> list[float] | None:
        if (values := nested_value(cell)) is None:
            return None
        if isinstance(question, Score):
            fits = isinstance(values, list) and len(values) == len(question.levels)
        elif fits := isinstance(values, dict) and values.keys() == question.options.keys():
            values = [*map(values.get, question.options)]
        if not fits:
            if self._may_differ and isinstance(question, Choice):
                return None
            raise ValueError("Its probabilities are of other options or levels.")
        if {*map(type, values)} != {float} or not 0 <= min(values) <= max(values) <= 1:
            return [check_probability(value, "Each of its probabilities") for value in values]
        return values  # type: ignore[no-any-return]

    def infer_questions(self, table: str, rows: Iterable[Cells], labels: Mapping[str, Any]) -> QuestionSet:
        """Questions that fit the answers. Their instructions are their keys, and a level nobody picked is its number.

        `labels` are the columns of true labels, which add to the options of a Choice that has no probabilities.
        """
        stems, text = self._stems, self._text
        questions: dict[str, Question] = {
            key: Noul(key) for key, stem in stems.items() if self._column(stem, ".probability") is not NO_COLUMN
        }
        waiting = {key: stem for key, stem in stems.items() if key not in questions}
        levels: dict[str, dict[int, str | None]] = {}
        options: dict[str, dict[str, str]] = {key: {} for key in stems}
        for cells in rows:
            for key, stem in [*waiting.items()]:
                if (name := text(cells.get(self._column(stem)))) is None:
                    continue
                match _nested_or_none(cells.get(self._column(stem, ".probabilities"))):
                    case dict(by_option) if all(type(option) is str for option in by_option):
                        questions[key] = Choice(key, dict.fromkeys(by_option))
                        del waiting[key]
                    case [*by_level] if by_level and all(isinstance(value, int | float) for value in by_level):
                        known = levels.setdefault(key, dict.fromkeys(range(len(by_level))))
                        if by_level.count(top := max(by_level)) == 1 and known.get(by_level.index(top), "") is None:
                            known[by_level.index(top)] = name
                        if all(known.values()):
                            del waiting[key]
                    case _:
                        options[key][folded(name)] = name
                        if label := str(plain_label(cells.get(labels.get(key, NO_COLUMN)))).strip():
                            options[key].setdefault(folded(label), label)
            if not waiting:
                break
        questions.update(
            (key, Score(key, [name or f"level {at}" for at, name in known.items()])) for key, known in levels.items()
        )
        for key in stems.keys() - questions.keys():
            if self._column(stems[key], ".expected") is not NO_COLUMN or not options[key]:
                raise ValueError(
                    f"{table} does not show what {key!r} can answer. Give the questions, with --questions."
                )
            questions[key] = Choice(key, [*options[key].values()])
        return QuestionSet({key: questions[key] for key in stems})


def _positions(key: str, question: Choice | Score, name: str) -> list[int]:
    """The outcomes that a pick may mean: levels can share a description."""
    if isinstance(question, Score):
        same = [at for at, level in enumerate(question.levels) if content_text(level.description) == name]
        if same:
            return same
    try:
        return read_labels(key, question, [name], levels="names").tolist()  # type: ignore[no-any-return]
    except BadLabel:
        raise ValueError(f"{name[:60]!r} is not one of its options or levels.") from None


def _number(cell: Any) -> float | None:
    """A cell's number, with a decimal point or a decimal comma. None if it is missing."""
    if cell is None or (type(cell) is str and not cell):
        return None
    try:
        number = float(cell.replace(",", ".") if type(cell) is str else cell)
    except (ValueError, TypeError, OverflowError):
        if is_blank(cell):
            return None
        if type(cell) is str and (grouped := _WITH_THOUSANDS_MARKS.fullmatch(cell.strip())):
            return float(f"{re.sub('[^0-9]', '', grouped['whole'])}.{grouped['decimals'] or 0}")
        raise ValueError(f"{str(cell)[:40]!r} is not a number.") from None
    return None if number != number else number


def _count(cell: object) -> int | None:
    """A whole number, in which a mark before three digits can only group thousands."""
    if type(cell) is str and not cell.isdecimal() and (grouped := _WITH_THOUSANDS_MARKS.fullmatch(cell.strip())):
        cell = re.sub("[^0-9]", "", grouped["whole"])
    number = _number(cell)
    return int(number) if number is not None and 0 <= number < 2**63 else None


def nested_value(cell: object) -> Any:
    """A cell's object or list, also from JSON text, or from the text that pandas saves for a dict. None if blank."""
    if cell is None or type(cell) in (dict, list):
        return cell
    if not (text := cell_text(cell)) or text.isspace():
        return None
    try:
        return loads(text)
    except ValueError:
        try:
            return ast.literal_eval(text if len(text) <= _LONGEST_PYTHON_VALUE else "")
        except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            raise ValueError(f"{text[:40]!r} is not JSON.") from None


def _nested_or_none(cell: object) -> Any:
    try:
        return nested_value(cell)
    except ValueError:  # reading the answers names the row
        return None
