"""The output's rows: the input's cells, then the answers and the error."""

import csv
import json
import re
from collections.abc import Callable, Collection, Iterator
from itertools import repeat
from pathlib import Path
from typing import Any, TextIO

from .._core.jsons import dumps
from ..minos import ChoiceAnswer, DecisionResponse, NoulAnswer, QuestionKind, QuestionSet, Score
from ..minos.content import content_text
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
    """Writes rows in one format. `added` names the columns after the input's; `notes` are for the user."""

    def __init__(self, form: str, source: Source, questions: QuestionSet) -> None:
        self._form = form
        self._source = source
        self.added = _added_columns(questions, source.columns.values())
        self._separator: str = "\t" if form == "tsv" else source.separator if source.separator in (";", "|") else ","
        # Spreadsheets use semicolons where the comma is the decimal mark. There they read 1.06 as the first of June.
        self._decimal_comma = form == "csv" and self._separator == ";"
        self.notes = ["The output has the input's semicolons, and so decimal commas."] * self._decimal_comma
        if form == "jsonl" and len({*source.columns.values()}) < len(source.columns):
            raise ValueError(f"Two columns of {source.path} have one name, which JSON cannot hold. Rename one.")

    def start(self, file: TextIO) -> Callable[[Row, DecisionResponse | str], object]:
        """Write the header, and give the function that writes a row with its response or its error."""
        if self._form == "jsonl":
            return lambda row, result: file.write(self._json_line(row, result))
        columns = self._source.columns
        if self._source.has_bom:  # Excel takes a file for UTF-8 only with one
            file.write("\ufeff")
        if self._source.declares_separator and self._source.separator == self._separator:
            file.write(f"sep={self._separator}\r\n")
        # A spreadsheet may split CSV on another separator too, and a formula could start after one that is not quoted.
        quoting: Any = csv.QUOTE_MINIMAL if self._form == "tsv" else csv.QUOTE_NONNUMERIC
        writer = csv.writer(file, delimiter=self._separator, quoting=quoting)
        writer.writerow(map(as_text, [*columns.values(), *self.added]))
        answer_cell = _with_decimal_comma if self._decimal_comma else _cell

        def write(row: Row, result: DecisionResponse | str) -> None:
            if row.gap:  # blank lines keep the rows level with the input's, and programs skip them
                file.writelines(repeat("\r\n", row.gap))
            writer.writerow([*map(_cell, map(_own_cells(row).get, columns)), *map(answer_cell, self._values(result))])

        return write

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


def _own_cells(row: Row) -> dict[Any, Any]:
    """The input's cells, with each JSON number as it was spelled: a float would round a long one."""
    if row.json is None or float not in map(type, row.cells.values()):
        return row.cells
    spelled = json.loads(row.json, parse_float=str)
    return {name: spelled[name] if type(cell) is float else cell for name, cell in row.cells.items()}


def _cell(value: object) -> object:
    if isinstance(value, str):
        return as_text(value)
    return value if value is None or type(value) in (int, float) else dumps(value).decode()


def _with_decimal_comma(value: object) -> object:
    return repr(value).replace(".", ",") if isinstance(value, float) else _cell(value)
