"""An input file as columns and rows. Opening one reads it through, so a bad file is refused before any call."""

import codecs
import csv
import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from ..._core.jsons import dumps, loads
from .header import find_header, matching, no_column
from .lines import Lines

MAX_COLUMNS = 16_384
"""The most columns in an input file, or member names in all the objects of a JSON Lines file together."""

DEFAULT_COLUMN = "text"

FORMATS = {".csv": "csv", ".tsv": "tsv", ".tab": "tsv", ".jsonl": "jsonl", ".ndjson": "jsonl"}


class Row(NamedTuple):
    """One row: its cells by their columns' keys, the state's cells by name, and for JSON Lines the object's text."""

    line: int
    cells: dict[Any, Any]
    state: dict[str, Any]
    json: str | None = None

    def digest(self) -> bytes:
        """What tells this row from another, however its file was saved."""
        return hashlib.sha256(dumps({key: cell for key, cell in self.cells.items() if cell != ""})).digest()[:16]


class Source(ABC):
    """A file of rows. `columns` maps the key of each cell to its column's name; `notes` are for the user."""

    def __init__(self, path: Path, wanted: Sequence[str]) -> None:
        self.path = path
        self.wanted = wanted
        self.columns: dict[Any, str] = {}
        self.notes: list[str] = []
        with path.open("rb") as file:
            self.has_bom = file.read(3) == codecs.BOM_UTF8
        self.count = self._survey()

    @abstractmethod
    def rows(self) -> Iterator[Row]:
        """The rows, read anew. Empty lines, and lines of empty cells, are not rows."""

    @abstractmethod
    def _survey(self) -> int:
        """Set the columns, check every row, and count them."""


def open_source(path: Path, form: str | None, columns: Sequence[str] | None) -> Source:
    """The file at `path`, in the given format or that of its extension."""
    with Lines(path) as lines:
        first = next(filter(str.strip, lines), None)
    if first is None:
        raise ValueError(f"{path} is empty.")
    wanted = columns or [DEFAULT_COLUMN]
    if form is None:
        # Spreadsheets give a tab-separated file the extension .txt.
        tabbed = columns or ("\t" in first and matching(first.split("\t"), DEFAULT_COLUMN))
        form = {**FORMATS, ".json": "jsonl"}.get(path.suffix.lower(), "tsv" if tabbed else "text")
    if form == "text":
        if columns:
            raise ValueError("A plain text file has no columns, so --format text takes no --column.")
        return _Text(path, wanted)
    return _JsonLines(path, wanted) if form == "jsonl" else _Table(path, wanted, "," if form == "csv" else "\t")


def _one_of(names: Sequence[str], wanted: str, place: str) -> str | None:
    found = matching(names, wanted)
    if len(found) > 1:
        raise ValueError(f"{place}: {len(found)} columns are called {wanted!r}. Rename all but one.")
    return found[0] if found else None


class _Text(Source):
    def _survey(self) -> int:
        self.columns = {0: DEFAULT_COLUMN}
        return sum(1 for _ in self.rows())

    def rows(self) -> Iterator[Row]:
        with Lines(self.path) as lines:
            for line in lines:
                if (text := line.rstrip("\r\n")).strip():
                    yield Row(lines.number, {0: text}, {DEFAULT_COLUMN: text})
                lines.start_row()


class _JsonLines(Source):
    def _survey(self) -> int:
        count = 0
        for row in self.rows():
            count += 1
            self.columns.update(zip(row.cells, row.cells, strict=True))
            if len(self.columns) > MAX_COLUMNS:
                raise ValueError(f"{self.path}, line {row.line}: the objects have over {MAX_COLUMNS:,} member names.")
        if not all(matching(self.columns, name) for name in self.wanted):
            raise no_column(self.path, self.wanted, [*self.columns])
        return count

    def rows(self) -> Iterator[Row]:
        with Lines(self.path) as lines:
            for line in lines:
                # Files that were joined keep each one's byte-order mark.
                if text := line.removeprefix("\ufeff").strip():
                    yield self._row(text, lines)
                lines.start_row()

    def _row(self, text: str, lines: Lines) -> Row:
        expected = "JSON Lines has one whole object, or one string, on each line."
        try:
            members = loads(text)
        except ValueError as error:
            raise lines.problem(f"not JSON ({str(error).replace('at line 1 ', 'at ')}). {expected}") from None
        if isinstance(members, str):
            members, text = {DEFAULT_COLUMN: members}, f'{{"{DEFAULT_COLUMN}":{text}}}'
        if not isinstance(members, dict):
            raise lines.problem(f"not an object. {expected}")
        state = {
            name: members[name]
            if name in members
            else members.get(_one_of([*members], name, f"{self.path}, line {lines.number}"))
            for name in self.wanted
        }
        return Row(lines.number, members, state, text)


class _BadQuotes(ValueError):
    pass


class _Table(Source):
    def __init__(self, path: Path, wanted: Sequence[str], usual_separator: str) -> None:
        self._header = header = find_header(path, wanted, usual_separator)
        if len(header.names) > MAX_COLUMNS:
            raise ValueError(f"{path} has more than {MAX_COLUMNS:,} columns.")
        self._positions = {name: header.names.index(_one_of(header.names, name, str(path)) or "") for name in wanted}
        self._quoting: Any = csv.QUOTE_MINIMAL
        super().__init__(path, wanted)
        if header.titles:
            self.notes.append(f"The header of {path} is on line {header.first_line}; what is above it is left out.")

    def _survey(self) -> int:
        try:
            return self._measure()
        except _BadQuotes:
            if self._header.separator != "\t":
                raise
        # Spreadsheets quote a TSV file's cells as in CSV. Most programs do not, and then a quote is a character.
        self._quoting = csv.QUOTE_NONE
        self.notes.append(f"{self.path} does not quote its cells as CSV does, so quotes are read as text.")
        return self._measure()

    def _measure(self) -> int:
        names = self._header.names
        count, width = 0, _width(names)
        for row in self.rows():
            count, width = count + 1, max(width, _width([*row.cells.values()]))
        self.columns = dict(enumerate(names[:width]))
        return count

    def rows(self) -> Iterator[Row]:
        header = self._header
        with Lines(self.path) as lines:
            for _ in islice(lines, header.last_line):
                lines.start_row()
            reader = csv.reader(
                lines, delimiter=header.separator, skipinitialspace=header.padded, quoting=self._quoting, strict=True
            )
            try:
                for record in reader:
                    width = _width(record)
                    if width > len(header.names):
                        raise lines.problem(
                            f"the row has {width} cells and the header {len(header.names)}. "
                            f"Put quotes around a cell that holds {header.separator!r}."
                        )
                    if width:
                        cells = dict(enumerate(record[: len(header.names)]))
                        yield Row(lines.row_start, cells, {name: cells.get(at) for name, at in self._positions.items()})
                    lines.start_row()
            except csv.Error:
                problem = "a quoted cell does not end where its quote closes. Inside one, write a quote twice."
                raise _BadQuotes(lines.problem(problem)) from None


def _width(cells: Sequence[str]) -> int:
    """How many cells there are up to the last that is not blank."""
    width = len(cells)
    while width and not cells[width - 1].strip():
        width -= 1
    return width
