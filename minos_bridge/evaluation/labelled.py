"""Reads a table of answers, as `ask --input` and `tables.label` write it, and a table of true labels."""

from array import array
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..minos import QuestionSet
from ..stages.costs import Prices
from ..tables.columns import FoundColumns
from ..tables.delimited import DelimitedSource, unescape_formula
from ..tables.requests import identifier, own_questions
from ..tables.source import DEFAULT_COLUMN, QUESTIONS_COLUMN, Source, cell_text, folded, listed, only_match
from .builder import PartialResult, RunBuilder
from .cells import NO_COLUMN, Cells, ResultReader, nested_value
from .figures import STATE_CHARACTERS
from .labels import BadLabel, Levels, plain_label, stored_labels
from .runs import MISSING, Run

ID_COLUMN = "id"
EXPECTED_COLUMN = "expected"

_NO_QUESTIONS = QuestionSet({})


class Item(NamedTuple):
    """A row of a data set. `state` is the start of it, and only if states are to be shown."""

    questions: QuestionSet
    labels: Mapping[str, object]
    state: str | None


@dataclass(slots=True, kw_only=True)
class Reading:
    """How the sources of one report are read, and what they share. `score` describes the options."""

    questions: QuestionSet | None = None
    id_column: str | None = None
    columns: Sequence[str] = ()
    model: str | None = None
    levels: Levels = "auto"
    prices: Prices = field(default_factory=Prices)
    show_states: bool = False
    encoding: str | None = None
    sheet: str | None = None
    items: dict[str, Item] = field(default_factory=dict)
    """The rows of the data sets, by id. Their labels replace a run's own."""
    states_by_place: dict[str, int] | None = None
    """A hash of each row's state, to check that tables without ids line up. None if there is only one table."""

    def builder(self, name: str) -> RunBuilder:
        """A builder with these prices and levels."""
        return RunBuilder(name, prices=self.prices, levels=self.levels)

    def with_data_set(self, row_id: str, own: Item) -> Item:
        """A run's row, with the labels and the state that a data set has for its id."""
        if (item := self.items.get(row_id)) is None:
            return own
        known = {key: label for key, label in item.labels.items() if key in own.questions}
        return Item(own.questions, {**own.labels, **known}, own.state or item.state)


class Table:
    """A table's columns of ids, states, questions, true labels and answers, as far as it has them.

    `default_ids` are for a table that has no column of ids. Without them, its rows count from 1. In the input of
    `eval` (`is_input`), a column `team` beside `team.confidence` holds true labels; in any other table, answers.
    """

    def __init__(
        self, source: Source, reading: Reading, default_ids: Sequence[object] | None = None, *, is_input: bool = False
    ) -> None:
        self.source, self._reading, self._default_ids = source, reading, default_ids
        self._unescape: Callable[[str], str] = unescape_formula if isinstance(source, DelimitedSource) else str
        self._keys = {self._unescape(name): key for key, name in source.columns.items()}
        self._names = [*map(self._unescape, source.columns.values())]
        self._id = self._named(reading.id_column) if reading.id_column else self._find(ID_COLUMN)
        self._own_questions = self._find(QUESTIONS_COLUMN) if reading.questions is None else NO_COLUMN
        usual = ("state", DEFAULT_COLUMN) if self._own_questions is not NO_COLUMN else (DEFAULT_COLUMN, "state")
        found = [key for key in map(self._find, reading.columns or usual) if key is not NO_COLUMN]
        self._state = found if reading.columns else found[:1]
        self._expected = self._find(EXPECTED_COLUMN)
        self._questions = reading.questions
        keys = None if self._questions is None else [*self._questions]
        if self._own_questions is not NO_COLUMN:
            keys = [*{key: None for _, _, questions in self._with_questions() for key in questions}]
        self._found = FoundColumns(self._names, keys)
        self.question_keys = [*self._found.answers] if keys is None else keys
        input_names = (FoundColumns(self._names, []) if is_input else self._found).input_names
        labels = {key: self._find(key, input_names) for key in self.question_keys}
        self._labels = {key: column for key, column in labels.items() if column is not NO_COLUMN}

    @property
    def answered_keys(self) -> list[str]:
        """The questions that it has answers to."""
        return [*self._found.answers]

    @property
    def label_keys(self) -> list[str]:
        """The questions that it has a column of true labels for, filled in or not."""
        return [*self._labels]

    def _find(self, name: str, among: Sequence[str] | None = None) -> Any:
        found = only_match(self._names if among is None else among, name, self.source.name)
        return NO_COLUMN if found is None else self._keys[found]

    def _named(self, name: str) -> Any:
        if (key := self._find(name)) is NO_COLUMN:
            raise ValueError(f"{self.source.name} has no column {name!r}; it has {listed(self._names)}.")
        return key

    def _text(self, cell: object) -> str | None:
        text = cell if type(cell) is str else None if cell is None else cell_text(cell)
        return self._unescape(text) if text and not text.isspace() else None

    def _error_at(self, line: object, problem: object) -> ValueError:
        return ValueError(f"{self.source.name}, {self.source.line_word} {line}: {problem}")

    def _with_questions(self) -> Iterator[tuple[int, Cells, QuestionSet]]:
        questions = self._questions or _NO_QUESTIONS
        for line, _, cells, _, _ in self.source.rows(all_cells=True):
            if self._own_questions is not NO_COLUMN:
                try:
                    questions = own_questions(cells.get(self._own_questions)) or _NO_QUESTIONS
                except (ValueError, TypeError) as error:
                    raise self._error_at(line, f"its questions cannot be read. {error}") from None
            yield line, cells, questions

    def _row_id(self, position: int, cells: Cells) -> str:
        if self._id is not NO_COLUMN:
            cell = cells.get(self._id)
            return self._text(cell if type(cell) is str else identifier(cell)) or f"row {position + 1}"
        row_id = str(position + 1 if self._default_ids is None else self._default_ids[position])
        if (seen := self._reading.states_by_place) is not None and self._state:
            state = hash(self._state_text(cells))
            if seen.setdefault(row_id, state) != state:
                raise ValueError(
                    "another table has another state in this place. With no column of ids, rows are matched by place."
                )
        return row_id

    def _state_text(self, cells: Cells) -> str:
        return " | ".join([self._text(cells.get(key)) or "" for key in self._state])

    def _item(self, cells: Cells, questions: QuestionSet) -> Item:
        labels = {}
        if self._expected is not NO_COLUMN and (text := cell_text(cells.get(self._expected)) or "")[:1] == "{":
            expected = {key: label for key, label in nested_value(text).items() if label is not None}
            if self._own_questions is not NO_COLUMN and (unknown := expected.keys() - questions.keys()):
                raise ValueError(f"it expects an answer to {min(unknown)[:80]!r}, which is not one of its questions.")
            labels = stored_labels(questions, {key: label for key, label in expected.items() if key in questions})
        for key, column in self._labels.items():
            if key in questions and (label := plain_label(cells.get(column))) != "":
                labels[key] = label
        is_shown = self._reading.show_states and self._state and (labels or self._reading.items)
        shown = self._state_text(cells)[: STATE_CHARACTERS + 1] if is_shown else None
        return Item(questions, labels, shown)

    def _build_run(self, name: str, add: Callable[[RunBuilder, str, Item, Cells], None]) -> Run:
        builder, lines = self._reading.builder(name), array("q")
        for position, (line, cells, questions) in enumerate(self._with_questions()):
            try:
                add(builder, self._row_id(position, cells), self._item(cells, questions), cells)
            except (ValueError, TypeError) as error:
                raise self._error_at(line, error) from None
            lines.append(line)
        try:
            return builder.build()
        except BadLabel as error:
            row_id = "" if self._id is NO_COLUMN else f" (id {str(error.row_id)[:80]!r})"
            raise self._error_at(f"{lines[error.row]}{row_id}", error.problem) from None

    def read_labels(self, *, as_data_set: bool) -> list[str]:
        """Check every true label, and give the keys that have any. A data set's rows go to `Reading.items`."""
        items, unanswered = self._reading.items, PartialResult()
        distinct: dict[object, Item] = {}  # rows mostly repeat a few labels
        if shared := [key for key, column in self._labels.items() if column in self._state]:
            raise ValueError(f"The column {shared[0]!r} of {self.source.name} cannot be both state and true label.")

        def add(builder: RunBuilder, row_id: str, item: Item, cells: Cells) -> None:
            builder.add(row_id, item.questions, unanswered, labels=item.labels)
            if as_data_set:
                content = item.questions, *[(key, plain_label(label)) for key, label in item.labels.items()], item.state
                if items.setdefault(row_id, item := distinct.setdefault(content, item))[:2] != item[:2]:
                    raise ValueError(f"the id {row_id[:80]!r} is also that of an earlier row, with other labels.")

        answers = self._build_run("labels", add).answers
        return [*dict.fromkeys(column.key for column in answers if (column.labels != MISSING).any())]

    def read_answers(self, name: str, *, is_baseline: bool = False) -> Run:
        """The run. A baseline may be older than the questions: it can lack some, or some of their options."""
        found, reading = self._found, self._reading
        columns = {folded(name): key for name, key in self._keys.items()}
        reader = ResultReader(found, columns, self._text, reading.prices, reading.model, is_baseline)
        if is_inferred := self._questions is None and self._own_questions is NO_COLUMN:
            rows = (cells for _, cells, _ in self._with_questions())
            self._questions = reader.infer_questions(self.source.name, rows, self._labels)
        elif is_baseline and self._questions is not None:
            self._questions = QuestionSet({key: self._questions[key] for key in found.answers})
        elif missing := [key for key in self.question_keys if key not in found.answers]:
            raise ValueError(f"{self.source.name} has no answers to the question {missing[0]!r}.")

        def add(builder: RunBuilder, row_id: str, item: Item, cells: Cells) -> None:
            questions, labels, state = reading.with_data_set(row_id, item)
            result = reader.result(cells, questions)
            builder.add(row_id, questions, result, labels=labels, latency=reader.latency(cells), state=state)

        try:
            run = self._build_run(name, add)
        except ValueError as error:
            if not is_inferred:
                raise
            raise ValueError(
                f"{error} The questions were inferred from the columns; give them, with --questions."
            ) from None
        run.exports_thresholds = not (is_inferred or is_baseline)
        if reading.show_states and not (self._state or reading.items):
            run.notes.append("The table has no column of states to show. Name it with --column.")
        if is_inferred and not is_baseline:
            run.notes.append("The questions were not given, so thresholds.json leaves them out. Add --questions.")
        return run
