"""Text files: their lines, and the formats that are plain text, JSON Lines or a JSON array."""

import codecs
import hashlib
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, Self

from .._core.jsons import dumps, loads
from .source import (
    DEFAULT_COLUMN,
    MAX_COLUMNS,
    ColumnType,
    Row,
    Selection,
    Source,
    SpelledNumber,
    Writer,
    WriteRow,
    cell_json,
    matching,
    only_match,
)

MAX_ROW_CHARACTERS = 16 * 2**20
"""The longest row of a text file, all its cells and line ends together."""

_NOT_TEXT = re.compile("[\0\ud800-\udfff]")  # a byte that cannot be decoded is read as a surrogate
_NOT_SPACE = re.compile(r"[^ \t\r\n]")
_LINE_BREAK = re.compile(r"[\r\n][ \t\r\n]*")
_MAYBE_FLOAT = re.compile(r"[0-9][.eE]")
_NOT_FINITE = re.compile(r"[:,\[]\s*+(NaN|-?Infinity)\b")
_CHUNK_CHARACTERS = 2**16

_SPELLING_DECODER = json.JSONDecoder(parse_float=SpelledNumber.parse)
_SKIPPING_DECODER = json.JSONDecoder(parse_float=len, parse_int=len)


class TextFile(NamedTuple):
    """A path, and its encoding if that is not UTF-8."""

    path: Path
    encoding: str | None = None

    def needs_bom(self) -> bool:
        """Whether a UTF-8 copy needs a byte-order mark, without which Excel assumes the system's own encoding."""
        with self.path.open("rb") as file:
            return self.encoding is not None or file.read(3) == codecs.BOM_UTF8


class Lines:
    """Iterates over a file's lines, each with its own line end. `start_row` begins a row, which may take several."""

    def __init__(self, file: TextFile, newline: str | None = "") -> None:
        self._path, self._encoding = file
        self._file = file.path.open(encoding=file.encoding or "utf-8-sig", errors="surrogateescape", newline=newline)
        self.number = 0
        self.start_row()

    def start_row(self) -> None:
        """Take the next line as the first of a row."""
        self.row_start = self.number + 1
        self._room = MAX_ROW_CHARACTERS

    def problem(self, message: str) -> ValueError:
        """The error for something wrong with the current row."""
        return ValueError(f"{self._path}, line {self.row_start}: {message}")

    def read(self, size: int, *, one_line: bool = False) -> str:
        """Up to `size` characters, checked to be text. `number` counts the line ends read so far."""
        try:
            text = self._file.readline(size) if one_line else self._file.read(size)
        except UnicodeError:
            raise self._not_text(self.number + 1, "") from None
        if ("\0" in text or not text.isascii()) and (found := _NOT_TEXT.search(text)):
            raise self._not_text(self.number + 1 + text.count("\n", 0, found.start()), found[0])
        self.number += bool(text) if one_line else text.count("\n")
        return text

    def _not_text(self, line: int, character: str) -> ValueError:
        sign = " (it holds a NUL character)" if character == "\0" else ""
        return ValueError(
            f"{self._path}, line {line}: this is not {self._encoding or 'UTF-8'} text{sign}. Name the file's encoding, "
            'such as --encoding cp1252 or --encoding utf-16, or save it as UTF-8 (in a spreadsheet, as "CSV UTF-8").'
        )

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> str:
        line = self.read(self._room + 1, one_line=True)
        if not line:
            raise StopIteration
        self._room -= len(line)
        if self._room < 0:
            raise self.problem(f"the row is longer than {MAX_ROW_CHARACTERS:,} characters, or a quote is left open.")
        # Files that were joined keep each one's byte-order mark.
        return line.removeprefix("\ufeff") if self.number == self.row_start else line

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._file.close()


def filled_lines(file: TextFile) -> Iterator[tuple[int, int, str]]:
    """Each line that is not blank: its number, the blank lines just above it, and its text."""
    last = 0
    with Lines(file) as lines:
        for line in lines:
            if (text := line.rstrip("\r\n")).strip():
                yield lines.number, lines.number - last - 1, text
                last = lines.number
            lines.start_row()


def opening(file: TextFile) -> str:
    """The start of a file, from its first character that is not a space. A file with none is refused."""
    with Lines(file, newline=None) as lines:
        while chunk := lines.read(_CHUNK_CHARACTERS):
            if start := chunk.replace("\ufeff", "").lstrip():
                return start
    raise ValueError(f"{file.path} is empty.")


class TextSource(Source):
    """A text file of any format. Empty lines, and lines of empty cells, are not rows."""

    line_word = "line"

    def __init__(self, file: TextFile, selection: Selection) -> None:
        super().__init__(str(file.path), selection)
        self.file = file

    def digest(self, row: Row) -> bytes:
        filled = {key: cell for key, cell in row.cells.items() if cell != ""}
        # The state counts on its own, since a changed header makes it of other cells.
        state = [row.selected[name] for name in dict.fromkeys(self.selection.state)]
        return hashlib.sha256(dumps([state, filled])).digest()[:16]

    def _advice(self) -> str:
        return f"{super()._advice()} A file without a header needs one, or --format text to take whole lines."


class PlainTextSource(TextSource):
    """One state on each line."""

    def __init__(self, file: TextFile, selection: Selection) -> None:
        super().__init__(file, selection)
        self.columns = {0: DEFAULT_COLUMN}
        self._wanted = self._positions([DEFAULT_COLUMN])
        self.count = sum(1 for _ in self.rows())

    def rows(self, all_cells: bool = False) -> Iterator[Row]:
        for line, gap, text in filled_lines(self.file):
            yield Row(line, gap, {0: text}, dict.fromkeys(self._wanted, text))


class JsonSource(TextSource):
    """Objects or strings: one on each line, or all in one array."""

    def __init__(self, file: TextFile, selection: Selection) -> None:
        super().__init__(file, selection)
        self._is_array = opening(file).startswith("[")
        self.count = 0
        for row in self._rows(keep_spelling=False):
            self.count += 1
            self.columns.update(zip(row.cells, row.cells, strict=True))
            if len(self.columns) > MAX_COLUMNS:
                raise ValueError(f"{self.place(row)}: the objects have over {MAX_COLUMNS:,} member names.")
        if not self.count:
            raise ValueError(f"{self.name} is empty.")
        if not all(matching(self.columns, name) for name in selection.names):
            raise self.missing_column([*self.columns])
        if self.count == 1 and not self._is_array and _holds_columns([*row.cells.values()]):
            raise ValueError(
                f"{self.name} seems to hold a whole table in one object, column by column. Save one object for each "
                'row, as to_json(orient="records") does in pandas. If it is a single row, put it in an array.'
            )

    def _advice(self) -> str:
        return Source._advice(self)

    def rows(self, all_cells: bool = False) -> Iterator[Row]:
        return self._rows(keep_spelling=self.selection.is_heading is None)

    def _rows(self, keep_spelling: bool) -> Iterator[Row]:
        wanted = self.selection.names
        for line, gap, text in _array_items(self.file) if self._is_array else filled_lines(self.file):
            yield self._row(line, gap, text.strip(), wanted, keep_spelling)

    def _row(self, line: int, gap: int, text: str, wanted: list[str], keep_spelling: bool) -> Row:
        place = f"{self.name}, line {line}"
        expected = "The file must be one array of objects or strings, or have one whole object or string on each line."
        try:
            members = _SPELLING_DECODER.decode(text) if keep_spelling and _MAYBE_FLOAT.search(text) else loads(text)
        except ValueError as error:
            if _NOT_FINITE.search(text):
                expected = "Python writes a missing number as NaN, and JSON has no NaN or Infinity: write null."
            reason = str(error).replace(" at line 1 ", " at ") + (" of this record" if self._is_array else "")
            raise ValueError(f"{place}: not JSON ({reason}). {expected}") from None
        if isinstance(members, str):
            members, text = {DEFAULT_COLUMN: members}, f'{{"{DEFAULT_COLUMN}":{text}}}'
        elif not isinstance(members, dict):
            raise ValueError(f"{place}: not an object. {expected}")
        selected = {
            name: members[name] if name in members else members.get(only_match(members, name, place)) for name in wanted
        }
        return Row(line, gap, members, selected, _LINE_BREAK.sub("", text) if self._is_array else text)


def _holds_columns(members: list[Any]) -> bool:
    """Whether an object's members are lists of one length, or objects with the same row labels as their keys."""
    if not members or not all(isinstance(member, dict | list) for member in members):
        return False
    first, *others = ([*member] if isinstance(member, dict) else range(len(member)) for member in members)
    is_numbered = isinstance(members[0], dict) and all(map(str.isdecimal, members[0]))
    return len(first) > 1 and all(labels == first for labels in others) and (bool(others) or is_numbered)


class _JsonReader:
    """Walks through a JSON file of any size, holding one value's text at a time."""

    def __init__(self, lines: Lines) -> None:
        self._lines = lines
        self._text = ""
        self._at = 0

    def _advance(self, to: int) -> None:
        self._lines.row_start += self._text.count("\n", self._at, to)
        self._at = to

    def _read_more(self) -> bool:
        """Double what is held, so that a long value is parsed only a few times."""
        more = self._lines.read(max(_CHUNK_CHARACTERS, len(self._text) - self._at))
        self._text, self._at = self._text[self._at :] + more, 0
        return bool(more)

    def peek(self) -> str:
        """The next character that is not a space, or "" at the end."""
        while not (found := _NOT_SPACE.search(self._text, self._at)):
            self._advance(len(self._text))
            if not self._read_more():
                return ""
        self._advance(found.start())
        return found[0]

    def take(self, character: str) -> bool:
        """Pass over the next character, if it is this one."""
        if is_next := self.peek() == character:
            self._at += 1
        return is_next

    def value(self) -> str:
        """The text of the value that starts at the next character."""
        while True:
            try:
                end = _SKIPPING_DECODER.raw_decode(self._text, self._at)[1]
            except RecursionError:
                raise self._lines.problem("the record is nested too deeply.") from None
            except json.JSONDecodeError as error:
                lines_in = self._text.count("\n", self._at, error.pos)
                is_long = len(self._text) - self._at > MAX_ROW_CHARACTERS
                if not is_long and self._read_more():
                    continue
                self._lines.row_start += lines_in
                too_long = f", or a record longer than {MAX_ROW_CHARACTERS:,} characters" if is_long else ""
                raise self._lines.problem(f"not JSON ({error.msg.removesuffix(' at')}){too_long}.") from None
            if end - self._at > MAX_ROW_CHARACTERS:
                raise self._lines.problem(f"the record is longer than {MAX_ROW_CHARACTERS:,} characters.")
            text = self._text[self._at : end]
            self._advance(end)
            return text


def _array_items(file: TextFile) -> Iterator[tuple[int, int, str]]:
    """Each item of a JSON array, in the form of `filled_lines`."""
    with Lines(file, newline=None) as lines:
        reader = _JsonReader(lines)
        reader.take("\ufeff")
        if not reader.take("["):
            raise lines.problem("not JSON.")
        while not reader.take("]"):
            yield lines.row_start, 0, reader.value()
            if not reader.take(",") and reader.peek() != "]":
                raise lines.problem(
                    "not JSON: a record must be followed by a comma, or by the array's closing bracket."
                )
        if reader.peek():
            raise lines.problem("there is more after the array's end. Each record must be an object or a string.")


class JsonWriter(Writer):
    """JSON Lines, or one array with an object on each line."""

    def __init__(self, source: Source, *, as_array: bool) -> None:
        super().__init__(source)
        self._as_array = as_array
        self._check_distinct_names("JSON")

    @contextmanager
    def open(self, path: Path, added: Mapping[str, ColumnType]) -> Iterator[WriteRow]:
        absent = "" if isinstance(self.source, TextSource) else None
        before, between, after = (b"\n", b",\n", b"") if self._as_array else (b"", b"", b"\n")

        def write(row: Row, values: list[object]) -> None:
            nonlocal before
            if row.json is None:
                cells = {name: row.cells.get(key, absent) for key, name in self.source.columns.items()}
                own = cell_json(cells, for_output=True) if absent is None else dumps(cells)
            else:
                own = row.json.encode()
            answers = dumps(dict(zip(added, values, strict=True)))
            file.write(b"".join((before, own[:-1], b"," if row.cells else b"", answers[1:], after)))
            before = between

        with path.open("wb") as file:
            file.write(b"[" if self._as_array else b"")
            yield write
            file.write(b"\n]\n" if self._as_array else b"")
