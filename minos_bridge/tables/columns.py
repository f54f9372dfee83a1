"""The columns that a run adds to a table: their names, types and values, and how to read them back.

Columns come in groups that share a stem: one for each question, `model`, `call` and `error`. A stem that would clash
with an earlier column gets `answer.` in front until it does not, so a column of true labels keeps its name.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from math import isfinite
from typing import Any, NamedTuple

from .._core.jsons import dumps, loads
from ..minos import (
    Answer,
    CallStatus,
    Choice,
    ChoiceAnswer,
    DecisionErrorKind,
    DecisionResponse,
    DecisionUsage,
    Noul,
    NoulAnswer,
    ProbabilitySource,
    Question,
    QuestionSet,
    Score,
    ScoreAnswer,
)
from ..minos.content import content_text
from ..minos.json_form import path_from_json, path_to_json
from ..stages.costs import PRIMARY, Prices, paid_calls, total_usage
from .delimited import DelimitedSource, unescape_formula
from .requests import own_questions
from .source import (
    MAX_COLUMNS,
    QUESTIONS_COLUMN,
    ColumnType,
    Row,
    Selection,
    Source,
    cell_text,
    folded,
    is_blank,
    matching,
)

PREFIX = "answer."

FIRST_CHOICE = "firstChoice"
"""The `reason` of an answer that has no route, because the client that a routing stage asks first gave it."""

LABELLED = Selection(("error",))
"""Opens a labelled table for `read_back`: every one has a column of this name."""

_ROUTE: dict[str, ColumnType] = {".answered_by": str, ".reason": str}
_TOKENS = (".input_tokens", ".output_tokens")
_CALL: dict[str, ColumnType] = {
    ".latency_ms": float,
    ".input_tokens": int,
    ".output_tokens": int,
    ".cost": float,
    ".cached": bool,
    ".error_kind": str,
    ".path": str,
}


class Failure(NamedTuple):
    """Why a row has no answers. `kind` is None if it was not asked."""

    message: str
    kind: DecisionErrorKind | None = None


class Outcome(NamedTuple):
    """A row's result, and the seconds that its call took. `answered_by` is for a response that has no path."""

    result: DecisionResponse | Failure
    latency: float | None = None
    answered_by: str | None = None


def _answer_types(question: Question) -> dict[str, ColumnType]:
    """The suffix and type of each column of a question's answers."""
    if isinstance(question, Noul):
        return {"": bool, ".probability": float}
    if isinstance(question, Choice):
        return {"": str, ".confidence": float, ".probabilities": tuple(question.options)}
    return {"": str, ".expected": float, ".confidence": float, ".probabilities": list}


def _answer_values(question: Question, answer: Answer) -> dict[str, Any]:
    if isinstance(answer, NoulAnswer):
        return {"": answer.value, ".probability": answer.probability}
    if isinstance(answer, ChoiceAnswer):
        return {"": answer.choice, ".confidence": answer.confidence, ".probabilities": dict(answer.probabilities)}
    assert isinstance(question, Score)
    return {
        "": content_text(question.levels[answer.level].description),
        ".expected": answer.expected,
        ".confidence": answer.confidence,
        ".probabilities": [*answer.probabilities],
    }


def answer_types(question_sets: Iterable[QuestionSet]) -> dict[str, dict[str, ColumnType]]:
    """The columns for each key of these sets. One whose type differs between rows holds text."""
    types: dict[str, dict[str, ColumnType]] = {}
    for questions in question_sets:
        for key, question in questions.items():
            known = types.setdefault(key, {})
            for suffix, kind in _answer_types(question).items():
                known[suffix] = kind if known.get(suffix, kind) == kind else str
        if len(types) > MAX_COLUMNS:
            raise ValueError(f"The rows' questions have more than {MAX_COLUMNS:,} keys, and each needs columns.")
    return types


class Layout:
    """The added columns of one output. `routed` adds who answered, and `details` what evaluation needs besides."""

    types: dict[str, ColumnType]
    """Each column's type, by name and in order."""

    def __init__(
        self,
        input_names: Iterable[str],
        answers: Mapping[str, Mapping[str, ColumnType]],
        *,
        routed: bool = False,
        details: bool = False,
        prices: Prices | None = None,
    ) -> None:
        self.types = {}
        self._taken = {*map(folded, input_names)}
        self._routed, self._details, self._prices = routed, details, prices or Prices()
        extras: dict[str, ColumnType] = {**(_ROUTE if routed else {}), **({".source": str} if details else {})}
        self._stems = {key: self._add(key, {**types, **extras}) for key, types in answers.items()}
        self._model = self._add("model", {"": str})
        call = {suffix: kind for suffix, kind in _CALL.items() if routed or suffix != ".path"}
        self._call = self._add("call", call if details else {})
        self.error_column = self._add("error", {"": str})
        self._texts = [at for at, kind in enumerate(self.types.values()) if kind is str]

    def _add(self, stem: str, types: Mapping[str, ColumnType]) -> str:
        while any(folded(stem + suffix) in self._taken for suffix in types):
            stem = PREFIX + stem
        self._taken.update(folded(stem + suffix) for suffix in types)
        self.types.update((stem + suffix, kind) for suffix, kind in types.items())
        return stem

    def values(self, outcome: Outcome) -> list[Any]:
        """A row's value in each column, None where it has none."""
        result = outcome.result
        cells: dict[str, Any] = {}
        if isinstance(result, Failure):
            cells[self.error_column] = result.message
        else:
            cells[self._model] = result.model
            for at, (key, answer) in enumerate(result.answers.items()):
                group = _answer_values(result.questions[key], answer)
                if self._routed:
                    route = result.path and result.path.routes[at]
                    group[".answered_by"] = route.answered_by if route else outcome.answered_by or PRIMARY
                    group[".reason"] = route.reason.value if route else FIRST_CHOICE
                if self._details:
                    group[".source"] = answer.source.value
                stem = self._stems[key]
                for suffix, value in group.items():
                    cells[stem + suffix] = value
        if self._details:
            cells.update((self._call + suffix, value) for suffix, value in self._call_values(outcome).items())
        values = [*map(cells.get, self.types)]
        for at in self._texts:
            values[at] = cell_text(values[at])
        return values

    def _call_values(self, outcome: Outcome) -> dict[str, Any]:
        result = outcome.result
        group: dict[str, Any] = {".latency_ms": outcome.latency and round(outcome.latency * 1000, 3)}
        if isinstance(result, Failure):
            return {**group, ".error_kind": result.kind and result.kind.label}
        calls = paid_calls(result)
        usage = total_usage(calls) if calls else DecisionUsage(0, 0)
        priced = [call for call in calls if call.usage is not None or call.status is CallStatus.ANSWERED]
        costs = [self._prices.cost(call.model, call.usage) for call in priced]
        cost = None if None in costs else sum(filter(None, costs), 0.0)
        group.update({".input_tokens": usage.input_tokens, ".output_tokens": usage.output_tokens})
        group.update({".cost": cost if cost is not None and isfinite(cost) else None, ".cached": result.is_cached})
        if self._routed and result.path:
            group[".path"] = dumps(path_to_json(result.path)).decode()
        return group


class LabelledRow(NamedTuple):
    """One row of a labelled table, read back."""

    line: int
    cells: dict[str, Any]
    """Every cell, by its column's name."""
    questions: QuestionSet
    result: DecisionResponse | Failure
    """A response's `usage` is what was paid. That, `is_cached`, `path` and `source` need the columns of `details`."""
    latency: float | None
    answered_by: dict[str, str]
    """Who answered each question, if the run was routed."""
    labels: dict[str, Any]
    """True labels as they were typed: the cell in the column named after a question, or a member of `expected`."""


def read_back(source: Source, questions: QuestionSet | None = None) -> Iterator[LabelledRow]:
    """The inverse of `Layout`, for a table that was opened with `LABELLED`.

    With no `questions`, they are the rows' own, or else are inferred from the columns: instructions are then keys,
    a Score's level is its most probable one, and a level that no row has is called by its number.
    """
    plain: Callable[[Any], Any] = unescape_formula if isinstance(source, DelimitedSource) else lambda cell: cell
    names = [*map(plain, source.columns.values())]

    def rows() -> Iterator[tuple[Row, dict[str, Any]]]:
        for row in source.rows(all_cells=True):
            cells = (row.cells.get(key, "" if isinstance(source, DelimitedSource) else None) for key in source.columns)
            yield row, dict(zip(names, map(plain, cells), strict=True))

    own_column = None if questions is not None else next(iter(matching(names, QUESTIONS_COLUMN)), None)
    if own_column is None:
        fixed = _infer_questions(source.name, names, (cells for _, cells in rows())) if questions is None else questions
        reader = _Reader(source.name, names, answer_types([fixed]))
    else:
        fixed = QuestionSet({})
        sets = (own_questions(cells[own_column]) or fixed for _, cells in rows())
        reader = _Reader(source.name, names, answer_types(sets))
    for row, cells in rows():
        try:
            yield reader.read(row.line, cells, (own_column and own_questions(cells[own_column])) or fixed)
        except (ValueError, TypeError) as error:
            raise ValueError(f"{source.place(row)}: the answers do not fit the questions. {error}") from None


def _stems(stem: str, names: Sequence[str]) -> list[str]:
    """The stem with each number of prefixes that one of the names could have, the most first."""
    return [PREFIX * count + stem for count in range(max(name.count(PREFIX) for name in names), -1, -1)]


class _Reader:
    """Finds each group's stem. A later group, or a later run on the same table, has the longer one."""

    def __init__(self, table: str, names: list[str], answers: Mapping[str, Mapping[str, ColumnType]]) -> None:
        free = set(names)

        def claim(stem: str, suffixes: Iterable[str], among: Sequence[str]) -> str | None:
            for candidate in _stems(stem, names):
                if (group := {candidate + suffix for suffix in suffixes}) <= free.intersection(among):
                    free.difference_update(group)
                    return candidate
            return None

        self._stems = {}
        for key in reversed([*answers]):
            if (stem := claim(key, answers[key], names)) is None:
                raise ValueError(f"{table} has no answers to the question {key!r}.")
            self._stems[key] = stem
        later = names[min((names.index(stem) for stem in self._stems.values()), default=0) :]
        self._error, self._model = claim("error", [""], later), claim("model", [""], later)
        self._call = claim("call", [".latency_ms", ".cached"], later)
        free.difference_update(_answer_stems(names))  # an earlier run's answers are not true labels
        self._labels = {key: found[0] for key in answers if (found := matching(sorted(free), key))}
        self._expected = next(iter(matching(free, "expected")), None)

    def read(self, line: int, cells: dict[str, Any], questions: QuestionSet) -> LabelledRow:
        def group(stem: str | None) -> Callable[[str], Any]:
            return lambda suffix: None if stem is None or is_blank(cell := cells.get(stem + suffix)) else cell

        call, groups = group(self._call), {key: group(self._stems[key]) for key in questions}
        result: DecisionResponse | Failure
        if (message := group(self._error)("")) is not None:
            label = call(".error_kind")
            result = Failure(message, label and DecisionErrorKind(label[0].lower() + label[1:]))
        else:
            tokens = [None if (count := _number(call(side))) is None else int(count) for side in _TOKENS]
            result = DecisionResponse(
                questions,
                {key: _read_answer(question, groups[key]) for key, question in questions.items()},
                model=cell_text(group(self._model)("")),
                usage=DecisionUsage(tokens[0], tokens[1], _number(call(".cost"))),
                is_cached=folded(cell_text(call(".cached")) or "") == "true",
                path=call(".path") and path_from_json(_json(call(".path"))),
            )
        latency = _number(call(".latency_ms"))
        answered_by = {key: name for key in questions if (name := groups[key](".answered_by")) is not None}
        return LabelledRow(
            line, cells, questions, result, latency and latency / 1000, answered_by, self._true_labels(cells, questions)
        )

    def _true_labels(self, cells: dict[str, Any], questions: QuestionSet) -> dict[str, Any]:
        labels = {key: cells[name] for key, name in self._labels.items()}
        if self._expected and (cell_text(cells[self._expected]) or "").startswith("{"):
            labels = {**_json(cells[self._expected]), **labels}
        return {key: labels[key] for key in questions if not is_blank(labels.get(key))}


def _number(cell: Any) -> float | None:
    return None if cell is None else float(cell.replace(",", ".") if isinstance(cell, str) else cell)


def _json(cell: Any) -> Any:
    return loads(cell_text(cell) or "null")


def _read_answer(question: Question, cell: Callable[[str], Any]) -> Answer:
    source = ProbabilitySource(cell(".source") or ProbabilitySource.MODEL)
    numbers: Any = {suffix: _number(cell(suffix)) for suffix in (".probability", ".confidence", ".expected")}
    if isinstance(question, Noul):
        return NoulAnswer(numbers[".probability"], source=source)
    chosen, probabilities = cell_text(cell("")) or "", _json(cell(".probabilities"))
    if isinstance(question, Choice):
        return ChoiceAnswer(chosen, probabilities, numbers[".confidence"], source=source)
    answer = ScoreAnswer(numbers[".expected"], probabilities, numbers[".confidence"], source=source)
    levels = [at for at, level in enumerate(question.levels) if content_text(level.description) == chosen]
    return answer if answer.level in levels or not levels else answer.replace(level=levels[0])


def _answer_stems(names: list[str]) -> list[str]:
    known = set(names)
    return [name for name in names if f"{name}.probability" in known or f"{name}.probabilities" in known]


def _infer_questions(table: str, names: list[str], rows: Iterable[dict[str, Any]]) -> QuestionSet:
    taken = {*map(folded, names)}
    by_key = {}
    for stem in _answer_stems(names):
        key = stem
        while key.startswith(PREFIX) and folded(key.removeprefix(PREFIX)) in taken:
            key = key.removeprefix(PREFIX)
        by_key[key] = stem
    if not by_key:
        raise ValueError(f"{table} has no answers: no column's name ends in .probability or .probabilities.")
    questions: dict[str, Question] = {key: Noul(key) for key, stem in by_key.items() if f"{stem}.probability" in names}
    levels: dict[str, list[str]] = {}
    for cells in rows:
        for key, stem in by_key.items():
            if key in questions or is_blank(cell := cells[f"{stem}.probabilities"]):
                continue
            if isinstance(probabilities := _json(cell), dict):
                questions[key] = Choice(key, dict.fromkeys(probabilities))
            elif isinstance(probabilities, list) and len(probabilities) == len(levels.get(key, probabilities)):
                known = levels.setdefault(key, [*map(str, range(len(probabilities)))])
                known[probabilities.index(max(probabilities))] = cell_text(cells[stem]) or ""
    questions.update((key, Score(key, known)) for key, known in levels.items())
    return QuestionSet({key: questions[key] for key in by_key if key in questions})
