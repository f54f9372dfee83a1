"""An input file as columns and rows. Opening one reads it through, so a bad file is refused before any call."""

import codecs
import csv
import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from .._core.jsons import dumps, loads
from .header import MAX_COLUMNS, MAX_TITLE_ROWS, NO_SEPARATOR, find_header, matching, no_column, width
from .lines import Lines

DEFAULT_COLUMN = "text"

FORMATS = {".csv": "csv", ".tsv": "tsv", ".tab": "tsv", ".jsonl": "jsonl", ".ndjson": "jsonl"}


class Row(NamedTuple):
    """One row: its cells by their columns' keys, the state's cells by name, and for JSON Lines the object's text.

    `gap` counts the empty rows just above it.
    """

    line: int
    gap: int
    cells: dict[Any, Any]
    state: dict[str, Any]
    json: str | None = None

    def digest(self) -> bytes:
        """What tells this row from another, however its file was saved."""
        filled = {key: cell for key, cell in self.cells.items() if cell != ""}
        # The state counts on its own, since a changed header makes it of other cells.
        return hashlib.sha256(dumps([[*self.state.values()], filled])).digest()[:16]


class Source(ABC):
    """A file of rows. `columns` maps the key of each cell to its column's name; `notes` are for the user."""

    separator: str | None = None
    declares_separator = False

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
    if not any(_filled_lines(path)):
        raise ValueError(f"{path} is empty.")
    wanted = columns or [DEFAULT_COLUMN]
    form = form or {**FORMATS, ".json": "jsonl"}.get(path.suffix.lower())
    if form is None:
        # Spreadsheets give a tab-separated file the extension .txt.
        top = (text.split("\t") for _, _, text in islice(_filled_lines(path), MAX_TITLE_ROWS + 1) if "\t" in text)
        form = "tsv" if columns or any(matching(cells, DEFAULT_COLUMN) for cells in top) else "text"
    if form == "text":
        if columns:
            raise ValueError("A plain text file has no columns, so --format text takes no --column.")
        return _Text(path, wanted)
    return _JsonLines(path, wanted) if form == "jsonl" else _Table(path, wanted, "," if form == "csv" else "\t")


def _filled_lines(path: Path) -> Iterator[tuple[int, int, str]]:
    """Each line that is not blank: its number, the blank lines just above it, and its text."""
    last = 0
    with Lines(path) as lines:
        for line in lines:
            if (text := line.rstrip("\r\n")).strip():
                yield lines.number, lines.number - last - 1, text
                last = lines.number
            lines.start_row()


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
        return (Row(line, gap, {0: text}, {DEFAULT_COLUMN: text}) for line, gap, text in _filled_lines(self.path))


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
        return (self._row(line, gap, text.strip()) for line, gap, text in _filled_lines(self.path))

    def _row(self, line: int, gap: int, text: str) -> Row:
        place = f"{self.path}, line {line}"
        expected = "JSON Lines has one whole object, or one string, on each line."
        try:
            members = loads(text)
        except ValueError as error:
            raise ValueError(f"{place}: not JSON ({str(error).replace('at line 1 ', 'at ')}). {expected}") from None
        if isinstance(members, str):
            members, text = {DEFAULT_COLUMN: members}, f'{{"{DEFAULT_COLUMN}":{text}}}'
        if not isinstance(members, dict):
            raise ValueError(f"{place}: not an object. {expected}")
        state = {
            name: members[name] if name in members else members.get(_one_of([*members], name, place))
            for name in self.wanted
        }
        return Row(line, gap, members, state, text)


class _BadQuotes(ValueError):
    pass


class _Table(Source):
    def __init__(self, path: Path, wanted: Sequence[str], usual_separator: str) -> None:
        self._header = header = find_header(path, wanted, usual_separator)
        if len(header.names) > MAX_COLUMNS:
            raise ValueError(f"{path} has more than {MAX_COLUMNS:,} columns.")
        self._positions = {name: header.names.index(_one_of(header.names, name, str(path)) or "") for name in wanted}
        self._tabbed = (usual_separator if header.separator == NO_SEPARATOR else header.separator) == "\t"
        self._quoting: Any = csv.QUOTE_MINIMAL
        if header.separator != NO_SEPARATOR:
            self.separator, self.declares_separator = header.separator, header.declared
        super().__init__(path, wanted)
        if header.title is not None:
            above = f"what is above it, from {header.title!r} on, is left out"
            self.notes.append(f"The header of {path} is on line {header.first_line}; {above}.")

    def _survey(self) -> int:
        try:
            return self._measure()
        except _BadQuotes as error:
            if not self._tabbed:
                raise
            bad_quotes = error
        # Spreadsheets quote a TSV file's cells as in CSV. Most programs do not, and then a quote is a character.
        self._quoting = csv.QUOTE_NONE
        if any(len(row.cells) < width(self._header.names) for row in self.rows()):
            raise bad_quotes  # a short row may be a piece of a quoted cell
        self.notes.append(f"{self.path} does not quote its cells as CSV does, so quotes are read as text.")
        return self._measure()

    def _measure(self) -> int:
        names = self._header.names
        count, widest = 0, width(names)
        for row in self.rows():
            cells = [*row.cells.values()]
            count, widest = count + 1, max(widest, width(cells))
            if self.separator == "\t" and _is_whole_rows("\t".join(cells), len(names)):
                raise ValueError(
                    f"{self.path}, line {row.line}: a quote opens here and closes on a later line, and each of those "
                    "lines would also do as a row. Save the file as CSV or JSON Lines, where that is not in doubt."
                )
        self.columns = dict(enumerate(names[:widest]))
        return count

    def rows(self) -> Iterator[Row]:
        header, gap = self._header, 0
        with Lines(self.path) as lines:
            for _ in islice(lines, header.last_line):
                lines.start_row()
            reader = csv.reader(
                lines, delimiter=header.separator, skipinitialspace=header.padded, quoting=self._quoting, strict=True
            )
            try:
                for record in reader:
                    filled = width(record)
                    if filled > len(header.names):
                        raise lines.problem(
                            f"the row has {filled} cells and the header {len(header.names)}. "
                            f"Put quotes around a cell that holds {header.separator!r}."
                        )
                    if filled:
                        cells = dict(enumerate(record[: len(header.names)]))
                        state = {name: cells.get(at, "") for name, at in self._positions.items()}
                        yield Row(lines.row_start, gap, cells, state)
                    gap = 0 if filled else gap + 1
                    lines.start_row()
            except csv.Error:
                problem = "a quoted cell does not end where its quote closes. Inside one, write a quote twice."
                raise _BadQuotes(lines.problem(problem)) from None


def _is_whole_rows(text: str, columns: int) -> bool:
    """Whether the text has several lines, and each has the tabs of a whole row."""
    lines = [*filter(None, text.splitlines())]
    return len(lines) > 1 and all(line.count("\t") == columns - 1 for line in lines)
