"""Turns a decision log's confirmed decisions into a data set: Minos.NET's JSON Lines, or a table."""

import os
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from .._core.jsons import dumps
from ..decision_log import DecisionRecord
from ..minos import Choice, Noul, QuestionSet, Score
from ..minos.content import content_text
from ..minos.json_form import questions_to_json
from ..tables.delimited import escape_formula
from ..tables.files import create_writer, output_format
from ..tables.source import DEFAULT_COLUMN, QUESTIONS_COLUMN, ColumnType, Row, Selection, Source, folded
from .labelled import ID_COLUMN
from .labels import BadLabel, read_labels
from .logs import LogReader, confirmed_answers, kind_of_file
from .wording import count

_JSON_STATE_COLUMN = "json_state"
_NOTES = {
    "images": "Left out: {} with images, which a log does not keep.",
    "redacted": "In {}, the state is the redacted one, and not the one that was asked about.",
    "formulas": "In {}, the state has an apostrophe in front, so that no spreadsheet runs it. Other formats do not.",
}


def export(log: Path, out: Path) -> tuple[int, list[str]]:
    """Write a new file, as private as the log. Returns the number of items, and what the user should know."""
    form = output_format(out)
    if kind_of_file(log) != "log":
        raise ValueError(f"{log} is not a decision log.")
    if out.exists():
        raise ValueError(f"{out} exists, and will not be overwritten. Choose another --out.")
    source = _ConfirmedDecisions(log, form)
    if not source.count:
        raise ValueError(" ".join([f"{log} has no decision with a confirmed answer.", *source.notes]))
    descriptor, name = tempfile.mkstemp(".partial", f"{out.name}.", out.parent)  # which only its owner can read
    os.close(descriptor)
    partial = Path(name)
    try:
        (source.write_items if form == "jsonl" else source.write_table)(partial)
        partial.replace(out)
    finally:
        partial.unlink(missing_ok=True)
    return source.count, source.notes


class _ConfirmedDecisions(Source):
    """The decisions that have a confirmed answer, as a table of ids, states and questions."""

    def __init__(self, log: Path, form: str) -> None:
        super().__init__(str(log), Selection())
        self._log, self._form = log, form
        self._label_types: dict[str, ColumnType] = {}
        self._counts = counts = Counter[str]()
        reader = LogReader(log)
        for _, record, labels in self._decisions(reader):
            state = record.state
            counts["nul"] += isinstance(state, str) and "\0" in state
            counts.update(items=1, redacted=record.redacted, json=not isinstance(state, str))
            counts["formulas"] += form in ("csv", "tsv") and isinstance(state, str) and escape_formula(state) != state
            for key in labels:
                kind = bool if isinstance(record.questions[key], Noul) else str
                self._label_types[key] = kind if self._label_types.get(key, kind) is kind else str
        # A cell of text cannot tell a JSON state from a text, so then every state is written as JSON.
        self._state = _JSON_STATE_COLUMN if counts["json"] and form != "jsonl" else DEFAULT_COLUMN
        if self._state == _JSON_STATE_COLUMN:
            self.notes.append(f"Some states are JSON. To ask them, add --column {self._state} --json-state.")
            counts["formulas"] = 0
        self.count = counts["items"]
        self.columns = {name: name for name in (ID_COLUMN, self._state, QUESTIONS_COLUMN)}
        self.notes += [note.format(count(counts[name], "decision")) for name, note in _NOTES.items() if counts[name]]
        self.notes += reader.notes

    def _decisions(self, reader: LogReader | None = None) -> Iterator[tuple[str, DecisionRecord, dict[str, Any]]]:
        for row_id, record in (reader or LogReader(self._log)).decisions():
            if labels := confirmed_answers(record):
                if record.image_hashes:
                    self._counts["images"] += 1
                else:
                    yield row_id, record, labels

    def _row(self, number: int, row_id: str, record: DecisionRecord) -> Row:
        state = record.encoded_state.data.decode() if self._state == _JSON_STATE_COLUMN else record.state
        questions = record.questions.derived(_data_set_questions).decode()
        return Row(number, 0, {ID_COLUMN: row_id, self._state: state, QUESTIONS_COLUMN: questions}, {})

    def rows(self, all_cells: bool = False) -> Iterator[Row]:
        return (self._row(number, *decision[:2]) for number, decision in enumerate(self._decisions(), 1))

    def write_items(self, path: Path) -> None:
        """Write Minos.NET's form."""
        with path.open("wb") as file:
            self.count = 0
            for row_id, record, labels in self._decisions():
                questions = record.questions.derived(_data_set_questions)
                members = dumps(row_id), record.encoded_state.data, questions, dumps(labels)
                file.write(b'{"id":%b,"state":%b,"questions":%b,"expected":%b,"version":1}\n' % members)
                self.count += 1

    def write_table(self, path: Path) -> None:
        """Write a table, with a column of true labels for each question."""
        names = Counter(map(folded, [*self.columns, *self._label_types]))
        if clashing := [name for name, uses in names.items() if uses > 1]:
            raise ValueError(f"A question's key would give two columns the name {clashing[0]!r}. Export as .jsonl.")
        if self._counts["nul"] and self._form in ("csv", "tsv") and self._state == DEFAULT_COLUMN:
            raise ValueError("A state holds a NUL character, so `eval` could not read this format. Export as .jsonl.")
        level_labels = cache(_level_labels)
        with create_writer(self._form, self).open(path, self._label_types) as write:
            self.count = 0
            for row_id, record, labels in self._decisions():
                self.count += 1
                for key, label in labels.items():
                    if isinstance(question := record.questions[key], Score):
                        labels[key] = level_labels(question)[label]
                    elif type(label) is bool and self._label_types.get(key) is str:
                        labels[key] = str(label).lower()
                write(self._row(self.count, row_id, record), [*map(labels.get, self._label_types)])


def _level_labels(question: Score) -> list[str]:
    """A spelling for each level that reads back as that level, whichever others the column has."""
    numbers = [f"level {position}" for position in range(len(question.levels))]
    names = [content_text(level.description) for level in question.levels]
    with suppress(BadLabel):
        if all(read_labels("", question, [name])[0] == position for position, name in enumerate(names)):
            return names
    return numbers


def _data_set_questions(questions: QuestionSet) -> bytes:
    """System One form, but for a JSON description, which a data set wraps in `json`."""
    members = questions_to_json(questions)
    for key, question in questions.items():
        if isinstance(question, Noul):
            continue
        criteria = members[key]["criteria"]
        for place, criterion in (
            question.options.items() if isinstance(question, Choice) else enumerate(question.levels)
        ):
            if criterion and not isinstance(criterion.description, str):
                criteria[place] = {"json": criterion.description}
    return dumps(members)
