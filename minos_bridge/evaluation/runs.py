"""A run: one model's or one pipeline's answers to some rows, in columns. Every figure is computed from one.

An outcome is a position: no is 0 and yes is 1, an option counts in its question's order, and a level from the lowest.
A missing outcome is -1, a missing number NaN, and missing text None. One value may stand for a whole column.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._core.checks import check_optional_text, check_sequence_of, check_text, wrong_type
from .._core.text import printable
from ..minos import Choice, Noul, ProbabilitySource, Question, Score
from ..minos.content import content_text

Floats: TypeAlias = NDArray[np.float64]
Integers: TypeAlias = NDArray[np.intp]
Flags: TypeAlias = NDArray[np.bool_]
Texts: TypeAlias = NDArray[np.object_]
TextColumn: TypeAlias = Sequence[str | None] | Texts | str | None

MISSING = -1

NOT_ASKED = "NotAsked"
"""The kind of error of a row that was never sent, because it was empty or its run had stopped."""


def outcome_names(question: Question) -> list[str]:
    """A distinct name for each outcome, by position."""
    if isinstance(question, Score):
        names = [content_text(level.description) for level in question.levels]
        if all(names) and len(set(names)) == len(names):
            return names
        return [f"level {position} {name}".strip() for position, name in enumerate(names)]
    return list(question.options) if isinstance(question, Choice) else ["no", "yes"]


class Answers:
    """One question's columns, with an entry for each row that asked it.

    For a Noul, give only `probabilities`, the probability of yes. For a Choice or a Score, give `picks` and
    `certainty` (the confidence), and where they are known `probabilities`, a row of outcomes for each entry, and a
    Score's `expected`. An entry with no pick is a failure. `labels` are the true outcomes, as `read_labels` gives them.

    `squared_errors` may stand in for the distributions: each one's squared distance from its label.

    `rows` are the entries' positions in the run, rising; by default every row asked. `models` defaults to the row's
    served model. In a routed call, `answered_by` is the client's name, and `escalated_from` is the certainty of the
    first answer where escalation replaced it.
    """

    def __init__(
        self,
        key: str,
        question: Question,
        *,
        picks: ArrayLike | None = None,
        certainty: ArrayLike | None = None,
        probabilities: ArrayLike | None = None,
        squared_errors: ArrayLike | None = None,
        expected: ArrayLike | None = None,
        labels: ArrayLike | None = None,
        rows: ArrayLike | None = None,
        models: TextColumn = None,
        sources: TextColumn = ProbabilitySource.MODEL,
        answered_by: TextColumn = None,
        escalated_from: ArrayLike | None = None,
    ) -> None:
        self.key, self.question = check_text(key, "key"), question
        if not isinstance(question, Noul | Choice | Score):
            raise wrong_type(question, f"Question {key!r}", "a Noul, a Choice or a Score")
        of, outcomes = f" of {key!r}", len(outcome_names(question))
        if isinstance(question, Noul):
            if probabilities is None or picks is not None or certainty is not None:
                raise ValueError(f"For the Noul {key!r}, give probabilities. Its picks and certainty follow from them.")
            yes = _column(probabilities, np.size(probabilities), "probabilities" + of, np.float64)
            # The same arithmetic as NoulAnswer's, so that a threshold equals the certainty that escalation sees.
            picks, certainty = np.where(np.isnan(yes), MISSING, yes >= 0.5), np.maximum(yes, 1.0 - yes)
            probabilities = np.column_stack([1.0 - yes, yes])
        elif picks is None or certainty is None:
            raise ValueError(f"For {key!r}, give picks and certainty.")
        size = np.size(picks)
        self.probabilities = None if probabilities is None else _distributions(probabilities, (size, outcomes), of)
        self.picks = _outcomes(picks, size, outcomes, "picks" + of)
        self.labels = _outcomes(MISSING if labels is None else labels, size, outcomes, "labels" + of)
        self.certainty: Floats = _column(certainty, size, "certainty" + of, np.float64)
        if not ((self.certainty >= 0) & (self.certainty <= 1) | (self.picks == MISSING)).all():
            raise ValueError(f"The certainty{of} must be a number from 0 to 1 wherever there is a pick.")
        self.squared_errors: Floats = _column(squared_errors, size, "squared_errors" + of, np.float64)
        self.expected: Floats = _column(expected, size, "expected" + of, np.float64)
        self.rows: Integers = np.arange(size) if rows is None else _column(rows, size, "rows" + of, np.intp)
        if (np.diff(self.rows, prepend=-1) <= 0).any():
            raise ValueError(f"The rows{of} must be positions from 0, in rising order.")
        self.asked_by_all = rows is None
        self.models = None if models is None else _texts(models, size, "models" + of)
        self.sources = _texts(sources, size, "sources" + of)
        if not set(self.sources[self.picks != MISSING].tolist()) <= set(ProbabilitySource):
            raise ValueError(f"The sources{of} must each be one of {', '.join(ProbabilitySource)}.")
        self.answered_by = _texts(answered_by, size, "answered_by" + of)
        self.escalated_from: Floats = _column(escalated_from, size, "escalated_from" + of, np.float64)

    def __repr__(self) -> str:
        return f"<Answers to {self.key[:40]!r} of {len(self.picks):,} rows>"


class Run:
    """The `Answers` to each question, and for each row what its call did.

    Two runs are compared on the rows whose `ids` are equal as text. `errors` holds a failed row's kind of error,
    `models` the served model, `latency` seconds and `cost` US dollars. `states` are read only when a report is asked
    to show them. One key may come several times, with differently worded questions.

    A reader may add `notes`, sentences for the verdict; clear `exports_thresholds` for a run whose thresholds do not
    belong in `thresholds.json`; and set `concurrency`, the most calls that were in flight when latency was measured.
    """

    def __init__(
        self,
        name: str,
        ids: Iterable[object],
        answers: Iterable[Answers],
        *,
        errors: TextColumn = None,
        models: TextColumn = None,
        latency: ArrayLike | None = None,
        input_tokens: ArrayLike | None = None,
        output_tokens: ArrayLike | None = None,
        cost: ArrayLike | None = None,
        cached: ArrayLike = False,
        states: Sequence[object] | None = None,
    ) -> None:
        self.name = printable(name)
        self.ids: Sequence[object] = ids if isinstance(ids, range | list) else list(ids)
        self.answers = check_sequence_of(Answers, answers, "answers")
        size = len(self.ids)
        for column in self.answers:
            if len(column.rows) != size if column.asked_by_all else (column.rows >= size).any():
                raise ValueError(f"The answers to {column.key!r} do not fit the run's {size:,} rows.")
        if len({(column.key, column.question) for column in self.answers}) < len(self.answers):
            raise ValueError("A question has two sets of answers in one run.")
        self.errors, self.models = _texts(errors, size, "errors"), _texts(models, size, "models")
        self.latency, self.cost = _amounts(latency, size, "latency"), _amounts(cost, size, "cost")
        self.input_tokens = _amounts(input_tokens, size, "input_tokens")
        self.output_tokens = _amounts(output_tokens, size, "output_tokens")
        self.cached = check_flags(cached, size, "Each of cached must be true or false.")
        if states is not None and len(states) != size:
            raise ValueError(f"states must have one value for each of the {size:,} rows.")
        self.states = states
        self.notes: list[str] = []
        self.exports_thresholds = True
        self.concurrency: int | None = None

    def row_id(self, row: int) -> str:
        """The id of the row at a position, as text that is safe to print."""
        return printable(str(self.ids[row]))

    def __repr__(self) -> str:
        return f"<Run {self.name[:40]!r} of {len(self.ids):,} rows and {len(self.answers):,} questions>"


def distinct_namer(reserved: Iterable[str] = ()) -> Callable[[str], str]:
    """A function that numbers a name when it comes again: `a`, `a (2)`. It skips numbered names that are `reserved`."""
    skipped, uses = set(reserved), dict[str, int]()

    def distinct(name: str) -> str:
        numbered = name
        while numbered in uses or (numbered != name and numbered in skipped):
            uses[name] += 1
            numbered = f"{name} ({uses[name]})"
        uses[numbered] = 1
        return numbered

    return distinct


def count_texts(column: Texts) -> dict[str, int]:
    """How often each text occurs, commonest first. None is not counted."""
    return {str(text): count for text, count in Counter(column.tolist()).most_common() if text is not None}


def check_flags(values: ArrayLike, size: int, message: str) -> Flags:
    """Booleans, or ones and zeros. NumPy alone would take NaN and any text for true."""
    flags = np.asarray(values)
    if flags.dtype != np.bool_ and not set(flags.ravel().tolist()) <= {0, 1}:
        raise ValueError(message)
    return _column(flags, size, "Each column", np.bool_)


def _column(values: Any, size: int, name: str, dtype: type) -> NDArray[Any]:
    try:
        column: NDArray[Any] = np.asarray(values, dtype)
    except (TypeError, ValueError):
        raise TypeError(f"{name} must hold only numbers.") from None
    if column.shape not in ((), (size,)):
        raise ValueError(f"{name} must have one value for each of the {size:,} rows.")
    return np.broadcast_to(column, size)


def _texts(values: TextColumn, size: int, name: str) -> Texts:
    column = _column(values, size, name, object)
    for text in {values} if values is None or isinstance(values, str) else set(column.tolist()):
        check_optional_text(text, f"Each of {name}")
    return column


def _amounts(values: ArrayLike | None, size: int, name: str) -> Floats:
    """A provider may report a negative or infinite amount, which would spoil every sum. It counts as unknown."""
    column = _column(values, size, name, np.float64)
    impossible = (column < 0) | np.isinf(column)
    return np.where(impossible, np.nan, column) if impossible.any() else column


def _outcomes(values: ArrayLike, size: int, count: int, name: str) -> Integers:
    positions = np.asarray(values)
    if positions.size and (positions.dtype.kind not in "biu" or positions.min() < MISSING or positions.max() >= count):
        raise ValueError(f"The {name} must be positions from 0 to {count - 1}, or -1. read_labels makes them of text.")
    return _column(positions, size, name, np.intp)


def _distributions(values: ArrayLike, shape: tuple[int, int], of: str) -> NDArray[np.floating[Any]]:
    table = np.asarray(values)
    if table.dtype != np.float32:  # the largest array of a run by far, so single precision is kept as it is
        table = table.astype(np.float64, copy=False)
    if table.shape != shape and (table.size or shape[0]):
        raise ValueError(f"The probabilities{of} must have {shape[0]:,} rows of {shape[1]:,} outcomes.")
    if np.fmin.reduce(table, axis=None, initial=0) < 0 or np.fmax.reduce(table, axis=None, initial=0) > 1:
        raise ValueError(f"The probabilities{of} must be numbers from 0 to 1.")
    return table.reshape(shape)
