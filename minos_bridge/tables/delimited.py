"""CSV and TSV files, as programs write them and as spreadsheets save them."""

import csv
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import islice, repeat
from math import isfinite
from pathlib import Path
from typing import Any

from .header import SEPARATORS, TextRow, filled_width, find_header
from .source import ColumnType, Row, Selection, Source, Writer, WriteRow, cell_text
from .text import MAX_ROW_CHARACTERS, Lines, TextFile, TextSource

_NO_SEPARATOR = "\0"  # for a file of one column: no line holds it, so a comma in a cell needs no quotes
_DECLARED = re.compile(r'"?sep=([^"\r\n])"?[,;\t]*[\r\n]*', re.IGNORECASE)
_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")
_SIGNED_NUMBER = re.compile(r" *[+-](?:[$€£]?[.,]?[0-9][0-9., \xa0]*+(?:[eE][+-]?[0-9]+)?[%$€£]? *)?")


def escape_formula(cell: str) -> str:
    """The cell, behind an apostrophe if a spreadsheet would run it as a formula."""
    return f"'{cell}" if _FORMULA.match(cell) and not _SIGNED_NUMBER.fullmatch(cell) else cell


def unescape_formula(cell: str) -> str:
    """The inverse of `escape_formula`."""
    return cell[1:] if cell[:1] == "'" and escape_formula(cell[1:]) == cell else cell


class _BadQuotes(ValueError):
    pass


class DelimitedSource(TextSource):
    """Records below a header. Of two separators that would do, `usual_separator` is taken."""

    separator: str
    declares_separator: bool
    """Whether the first line is `sep=X`."""

    def __init__(self, file: TextFile, selection: Selection, usual_separator: str) -> None:
        super().__init__(file, selection)
        csv.field_size_limit(MAX_ROW_CHARACTERS)
        with Lines(file) as lines:
            declared = _DECLARED.fullmatch(next(lines, ""))
        self.declares_separator = bool(declared)
        separators = declared[1] if declared else dict.fromkeys(usual_separator + SEPARATORS)
        self._header = header = find_header(self, {separator: self._split(separator) for separator in separators})
        self.separator = _NO_SEPARATOR if len(header.names) == 1 and not declared else header.separator
        self._wanted = self._positions(header.names)
        self._quoting: Any = csv.QUOTE_MINIMAL
        try:
            self._survey()
        except _BadQuotes as error:
            if (usual_separator if self.separator == _NO_SEPARATOR else self.separator) != "\t":
                raise
            # Spreadsheets quote a TSV file's cells as in CSV. Most programs do not, and then a quote is a character.
            self._quoting = csv.QUOTE_NONE
            if any(len(row.cells) < filled_width(header.names) for row in self.rows()):
                raise error from None  # a short row may be a piece of a quoted cell
            self.notes.append(f"{self.name} does not quote its cells as CSV does, so quotes are read as text.")
            self._survey()

    def _split(self, separator: str) -> Iterator[TextRow]:
        # Under the wrong separator a quote may never close.
        with Lines(self.file) as lines, suppress(csv.Error):
            if self.declares_separator:
                next(lines)
                lines.start_row()
            for cells in csv.reader(lines, delimiter=separator):
                yield TextRow(lines.row_start, lines.number, cells)
                lines.start_row()

    def _survey(self) -> None:
        names = self._header.names
        self.count, widest = 0, filled_width(names)
        for row in self.rows():
            cells = [*row.cells.values()]
            self.count, widest = self.count + 1, max(widest, filled_width(cells))
            if self.separator == "\t" and _is_whole_rows("\t".join(cells), len(names)):
                raise ValueError(
                    f"{self.place(row)}: a quote opens here and closes on a later line, and each of those "
                    "lines would also do as a row. Save the file as CSV or JSON Lines, where that is not in doubt."
                )
        self.columns = dict(enumerate(names[:widest]))

    def rows(self, all_cells: bool = False) -> Iterator[Row]:
        header, gap = self._header, 0
        with Lines(self.file) as lines:
            for _ in islice(lines, header.last_line):
                lines.start_row()
            reader = csv.reader(
                lines, delimiter=self.separator, skipinitialspace=header.padded, quoting=self._quoting, strict=True
            )
            try:
                for record in reader:
                    filled = filled_width(record)
                    if filled > len(header.names):
                        raise lines.problem(
                            f"the row has {filled} cells and the header {len(header.names)}. "
                            f"Put quotes around a cell that holds {self.separator!r}."
                        )
                    if filled:
                        cells = dict(enumerate(record[: len(header.names)]))
                        selected = {name: cells.get(at, "") for name, at in self._wanted.items()}
                        yield Row(lines.row_start, gap, cells, selected)
                    gap = 0 if filled else gap + 1
                    lines.start_row()
            except csv.Error:
                problem = "a quoted cell does not end where its quote closes. Inside one, write a quote twice."
                raise _BadQuotes(lines.problem(problem)) from None


def _is_whole_rows(text: str, columns: int) -> bool:
    """Whether the text has several lines, and each has the tabs of a whole row."""
    lines = [*filter(None, text.splitlines())]
    return len(lines) > 1 and all(line.count("\t") == columns - 1 for line in lines)


class DelimitedWriter(Writer):
    """TSV, or CSV that opens in the spreadsheet that saved the input."""

    def __init__(self, source: Source, separator: str) -> None:
        super().__init__(source)
        self._separator, self._first_line = separator, ""
        if isinstance(source, DelimitedSource):
            if separator == "," and source.separator in (";", "|"):
                self._separator = source.separator
            if source.declares_separator and source.separator == self._separator:
                self._first_line = f"sep={self._separator}\r\n"
        if isinstance(source, TextSource) and source.file.needs_bom():
            self._first_line = f"\ufeff{self._first_line}"
        # Spreadsheets use semicolons where the comma is the decimal mark. There they read 1.06 as the first of June.
        self._answer_cell = _with_decimal_comma if self._separator == ";" else _cell
        if self._separator == ";":
            self.notes.append("The output has the input's semicolons, and so decimal commas.")

    @contextmanager
    def open(self, path: Path, added: Mapping[str, ColumnType]) -> Iterator[WriteRow]:
        columns = self.source.columns

        def write(row: Row, values: list[object]) -> None:
            if row.gap:  # blank lines keep the rows level with the input's, and programs skip them
                file.writelines(repeat("\r\n", row.gap))
            writer.writerow([*map(_cell, map(row.cells.get, columns)), *map(self._answer_cell, values)])

        with path.open("w", encoding="utf-8", newline="") as file:
            file.write(self._first_line)
            # A spreadsheet may split CSV on another separator too, and a formula could start after an unquoted one.
            quoting: Any = csv.QUOTE_MINIMAL if self._separator == "\t" else csv.QUOTE_NONNUMERIC
            writer = csv.writer(file, delimiter=self._separator, quoting=quoting)
            writer.writerow(map(escape_formula, [*columns.values(), *added]))
            yield write


def _cell(value: object) -> object:
    if type(value) is str:
        return escape_formula(value)
    if value is None or type(value) is int or (type(value) is float and isfinite(value)):
        return value
    text = cell_text(value)
    return text and escape_formula(text)


def _with_decimal_comma(value: object) -> object:
    return repr(value).replace(".", ",") if isinstance(value, float) else _cell(value)
