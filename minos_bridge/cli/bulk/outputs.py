"""The output's rows: the input's cells, then the answers and the error."""

import csv
import re
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any, TextIO

from ..._core.jsons import dumps
from ...minos import ChoiceAnswer, DecisionResponse, NoulAnswer, QuestionKind, QuestionSet, Score
from ...minos.content import content_text
from .sources import FORMATS, Row, Source

_SUFFIXES = {
    QuestionKind.NOUL: ("", ".probability"),
    QuestionKind.CHOICE: ("", ".confidence", ".probabilities"),
    QuestionKind.SCORE: ("", ".expected", ".confidence", ".probabilities"),
}
_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")
_SIGNED_NUMBER = re.compile(r" *[+-](?:[$€£]?[.,]?[0-9][0-9., \xa0]*+(?:[eE][+-]?[0-9]+)?[%$€£]? *)?")


def output_format(path: Path) -> str:
    """`csv`, `tsv` or `jsonl`, by the extension."""
    if path.suffix.lower() not in FORMATS:
        raise ValueError(f"The name of --out must end in .csv, .tsv or .jsonl, which sets its format: {path}")
    return FORMATS[path.suffix.lower()]


def as_text(cell: str) -> str:
    """The cell, behind an apostrophe if a spreadsheet would run it as a formula."""
    return f"'{cell}" if _FORMULA.match(cell) and not _SIGNED_NUMBER.fullmatch(cell) else cell


class Output:
    """Writes rows in one format. `added` names the columns after the input's."""

    def __init__(self, form: str, source: Source, questions: QuestionSet) -> None:
        self._form = form
        self._source = source
        self.added = _added_columns(questions, source.columns.values())
        if form == "jsonl" and len({*source.columns.values()}) < len(source.columns):
            raise ValueError(f"Two columns of {source.path} have one name, which JSON cannot hold. Rename one.")

    def start(self, file: TextIO) -> Callable[[Row, DecisionResponse | str], object]:
        """Write the header, and give the function that writes a row with its response or its error."""
        if self._form == "jsonl":
            return lambda row, result: file.write(self._json_line(row, result))
        columns = self._source.columns
        if self._source.has_bom:  # Excel takes a file for UTF-8 only with one
            file.write("\ufeff")
        # A spreadsheet may split on semicolons and tabs too, and a formula could start after one that is not quoted.
        writer = (
            csv.writer(file, "excel-tab") if self._form == "tsv" else csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        )
        writer.writerow(map(as_text, [*columns.values(), *self.added]))
        return lambda row, result: writer.writerow(map(_cell, [*map(row.cells.get, columns), *self._values(result)]))

    def _values(self, result: DecisionResponse | str) -> list[Any]:
        if isinstance(result, str):
            return [*[None] * (len(self.added) - 1), result]
        return [*_answers(result), None]

    def _json_line(self, row: Row, result: DecisionResponse | str) -> str:
        # The input's own text keeps its numbers as they were spelled.
        own = row.json or dumps({name: row.cells.get(key, "") for key, name in self._source.columns.items()}).decode()
        added = dumps(dict(zip(self.added, self._values(result), strict=True))).decode()
        return f"{own[:-1]}{',' if row.cells else ''}{added[1:]}\n"


def _added_columns(questions: QuestionSet, columns: Collection[str]) -> list[str]:
    taken = {name.strip().casefold() for name in columns}
    added = []
    for stem, suffixes in [*((key, _SUFFIXES[each.kind]) for key, each in questions.items()), ("error", ("",))]:
        while any((stem + suffix).strip().casefold() in taken for suffix in suffixes):
            stem = f"answer.{stem}"
        added += [stem + suffix for suffix in suffixes]
        taken.update((stem + suffix).strip().casefold() for suffix in suffixes)
    return added


def _answers(response: DecisionResponse) -> Iterator[Any]:
    for question, answer in zip(response.questions.values(), response.answers.values(), strict=True):
        if isinstance(answer, NoulAnswer):
            yield from (answer.value, answer.probability)
        elif isinstance(answer, ChoiceAnswer):
            yield from (answer.choice, answer.confidence, answer.probabilities)
        else:
            assert isinstance(question, Score)
            level = content_text(question.levels[answer.level].description)
            yield from (level, answer.expected, answer.confidence, answer.probabilities)


def _cell(value: object) -> object:
    if isinstance(value, str):
        return as_text(value)
    return value if value is None or type(value) in (int, float) else dumps(value).decode()
