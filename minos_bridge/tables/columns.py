"""The columns that a run adds to a table: their names, types and values, and how to find them again.

Columns come in groups that share a stem: one for each question, `model`, `call` and `error`. A stem that would clash
with an earlier column gets `answer.` in front until it does not, so a column of true labels keeps its name.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from .._core.jsons import dumps
from ..minos import (
    Answer,
    Choice,
    ChoiceAnswer,
    DecisionErrorKind,
    DecisionResponse,
    Noul,
    NoulAnswer,
    Question,
    QuestionSet,
    Score,
)
from ..minos.content import content_text
from ..minos.json_form import path_to_json
from ..stages.costs import PRIMARY, Prices
from .meter import spending
from .source import MAX_COLUMNS, ColumnType, cell_text, folded

PREFIX = "answer."

FIRST_CHOICE = "firstChoice"
"""The `reason` of an answer that has no route, because the client that a routing stage asks first gave it."""

_ROUTE: dict[str, ColumnType] = {".answered_by": str, ".reason": str}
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


def _put_answer(values: list[Any], at: Mapping[str, int], question: Question, answer: Answer) -> None:
    """Put an answer in a row. `at` has the position of each of its columns, by suffix."""
    if isinstance(answer, NoulAnswer):
        values[at[""]], values[at[".probability"]] = answer.value, answer.probability
        return
    values[at[".confidence"]] = answer.confidence
    if isinstance(answer, ChoiceAnswer):
        values[at[""]], values[at[".probabilities"]] = answer.choice, {**answer.probabilities}
    else:
        assert isinstance(question, Score)
        values[at[""]] = content_text(question.levels[answer.level].description)
        values[at[".expected"]], values[at[".probabilities"]] = answer.expected, [*answer.probabilities]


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
        self._answers = {key: self._add(key, {**types, **extras}) for key, types in answers.items()}
        self._model = self._add("model", {"": str})[""]
        call = {suffix: kind for suffix, kind in _CALL.items() if routed or suffix != ".path"}
        self._call = self._add("call", call if details else {})
        self._error = self._add("error", {"": str})[""]
        self.error_column = [*self.types][self._error]
        self._texts = [at for at, kind in enumerate(self.types.values()) if kind is str]

    def _add(self, stem: str, types: Mapping[str, ColumnType]) -> dict[str, int]:
        """Add a group of columns, and return their positions by suffix."""
        while any(folded(stem + suffix) in self._taken for suffix in types):
            stem = PREFIX + stem
        positions = {suffix: at for at, suffix in enumerate(types, len(self.types))}
        self._taken.update(folded(stem + suffix) for suffix in types)
        self.types.update((stem + suffix, kind) for suffix, kind in types.items())
        return positions

    def values(self, outcome: Outcome) -> list[Any]:
        """A row's value in each column, None where it has none."""
        result = outcome.result
        values: list[Any] = [None] * len(self.types)
        if isinstance(result, Failure):
            values[self._error] = result.message
        else:
            values[self._model], questions = result.model, result.questions
            for number, (key, answer) in enumerate(result.answers.items()):
                _put_answer(values, at := self._answers[key], questions[key], answer)
                if self._routed:
                    route = result.path and result.path.routes[number]
                    values[at[".answered_by"]] = route.answered_by if route else outcome.answered_by or PRIMARY
                    values[at[".reason"]] = route.reason.value if route else FIRST_CHOICE
                if self._details:
                    values[at[".source"]] = str(answer.source)
        if self._details:
            self._put_call(values, outcome)
        for position in self._texts:  # a column whose type differs between rows holds text
            if type(values[position]) is not str:
                values[position] = cell_text(values[position])
        return values

    def _put_call(self, values: list[Any], outcome: Outcome) -> None:
        result, at = outcome.result, self._call
        values[at[".latency_ms"]] = outcome.latency and round(outcome.latency * 1000, 3)
        if isinstance(result, Failure):
            values[at[".error_kind"]] = result.kind and result.kind.label
            return
        values[at[".input_tokens"]], values[at[".output_tokens"]], values[at[".cost"]] = spending(result, self._prices)
        values[at[".cached"]] = result.is_cached
        if self._routed and result.path:
            values[at[".path"]] = dumps(path_to_json(result.path)).decode()


def answer_stem(name: str) -> str | None:
    """The stem, folded, if this is the name of a column of probabilities or confidences."""
    stem, dot, suffix = folded(name).rpartition(".")
    return stem if dot and suffix in ("probability", "probabilities", "confidence") else None


class FoundColumns:
    """The inverse of `Layout`: where the groups are among a table's names. Stems are folded.

    A later group, or a later run on the same table, has the longer stem. With no `keys`, every group of answers is
    found, and goes by its stem.
    """

    answers: dict[str, str]
    """The stem of each question that has answers."""
    model: str | None
    call: str | None
    error: str | None

    def __init__(self, names: Sequence[str], keys: Sequence[str] | None) -> None:
        self._names = [*map(folded, names)]
        self._most_prefixes = max((name.count(PREFIX) for name in self._names), default=0)
        spelled = {stem: name.strip().rpartition(".")[0] for name in names if (stem := answer_stem(name)) is not None}
        stems = set(spelled)
        if keys is None:
            taken = stems.union(self._names)
            keys = [*dict.fromkeys(_without_prefixes(stem, taken) for stem in spelled.values())]
        claimed = [(key, self._claim(key, stems)) for key in reversed(keys)]
        self.answers = {key: stem for key, stem in reversed(claimed) if stem is not None}
        own = set(self.answers.values())
        first = next((at for at, name in enumerate(self._names) if answer_stem(name) in own), len(names))
        self.call = self._claim("call", {name[: -len(".cached")] for name in self._names if name.endswith(".cached")})
        # A table with details has both of these, wherever they were moved. Another may have only the input's own.
        free = set(self._names[0 if self.call else first :]) - own
        self.error, self.model = self._claim("error", free), self._claim("model", free)
        # An earlier run's answers are not true labels, but a label may have a confidence beside it.
        earlier = {answer_stem(name) for name in self._names if not name.endswith(".confidence")}
        added = {*own, *earlier, self.error, self.model}
        self.input_names = [name for name in names if folded(name) not in added]

    def _claim(self, stem: str, free: set[str]) -> str | None:
        for count in range(self._most_prefixes, -1, -1):
            if (candidate := folded(PREFIX * count + stem)) in free:
                free.remove(candidate)
                return candidate
        return None


def _without_prefixes(stem: str, taken: set[str]) -> str:
    while folded(stem).startswith(PREFIX) and folded(stem[len(PREFIX) :]) in taken:
        stem = stem[len(PREFIX) :]
    return stem
