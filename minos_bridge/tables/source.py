"""What every kind of table has in common: rows, the columns that a run reads, and a cell's JSON form."""

import asyncio
import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, replace
from decimal import Decimal, InvalidOperation
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias, TypeVar

import orjson
import pybase64

from .._core.conversion import cell_to_json
from .._core.jsons import dumps, is_safe_for_orjson

T = TypeVar("T")

MAX_COLUMNS = 16_384
"""The most columns of a file, or member names in all the objects of a JSON file together."""

DEFAULT_COLUMN = "text"
QUESTIONS_COLUMN = "questions"

_JSON_PARSER_DEPTH = 201
_ONLY_PLAIN_TYPES = orjson.OPT_PASSTHROUGH_DATACLASS | orjson.OPT_PASSTHROUGH_DATETIME | orjson.OPT_PASSTHROUGH_SUBCLASS
ROWS_BETWEEN_PAUSES = 256

ColumnType: TypeAlias = type | tuple[str, ...]
"""`bool`, `int`, `float` or `str`; `list` for probabilities by level; a Choice's options for those by option."""


class Row(NamedTuple):
    """One row of a table."""

    line: int
    """Its line in a text file, or else its row number, for messages."""
    gap: int
    """How many empty rows stand just above it."""
    cells: dict[Any, Any]
    """Its cells, by the keys of `Source.columns`."""
    selected: dict[str, Any]
    """The cells that the run reads, by the names in the `Selection`."""
    json: str | None = None
    """The object's own text, in a JSON file."""


class MissingColumn(ValueError):
    """A table has no column of this name."""

    def __init__(self, name: str, message: str) -> None:
        super().__init__(message)
        self.name = name


@dataclass(frozen=True, slots=True)
class Selection:
    """The columns that a run reads. With `own_questions`, each row has its questions in the column `questions`.

    A reader that finds its columns later, as a report does, names none. It gives `is_heading` instead, a test that at
    least one of the header's names must pass.
    """

    state: tuple[str, ...] = ()
    own_questions: bool = False
    decision_id: str | None = None
    erasure_key: str | None = None
    is_heading: Callable[[str], bool] | None = None

    def is_header(self, names: Sequence[str]) -> bool:
        """Whether a row of these names has the columns."""
        return all(matching(names, name) for name in self.names) and any(map(self.is_heading or bool, names))

    @property
    def asked(self) -> tuple[str, ...]:
        """The columns that an answer depends on."""
        return (QUESTIONS_COLUMN, *self.state) if self.own_questions else self.state

    @property
    def names(self) -> list[str]:
        """All the columns, once each."""
        return [*dict.fromkeys(name for name in (*self.asked, self.decision_id, self.erasure_key) if name is not None)]

    def open(self, open_source: Callable[["Selection"], T]) -> T:
        """Open a table. Where no column was named for the state, it is `text`, or `state` beside rows' questions."""
        if self.state or self.is_heading:
            return open_source(self)
        if self.own_questions:
            with suppress(MissingColumn):
                return open_source(replace(self, state=("state",)))
        return open_source(replace(self, state=(DEFAULT_COLUMN,)))


class Source(ABC):
    """A table that has been checked to its end, so that a bad one is refused before any call."""

    name: str
    """What messages call the table."""
    selection: Selection
    columns: dict[Any, str]
    """Each column's name, by the key that its cells have in a row."""
    count: int
    """The number of rows."""
    notes: list[str]
    """What the user should know about how the table was read."""
    line_word = "row"
    """What `Row.line` counts."""

    def __init__(self, name: str, selection: Selection) -> None:
        self.name = name
        self.selection = selection
        self.columns = {}
        self.notes = []

    @abstractmethod
    def rows(self, all_cells: bool = False) -> Iterator[Row]:
        """The rows, read anew. `Row.cells` may be left empty unless `all_cells` is set."""

    def digest(self, row: Row) -> bytes:
        """Identifies a row in the progress file, so its form is part of that file's version."""
        return self.state_digest(row)

    def state_digest(self, row: Row) -> bytes:
        """The same for only the cells that an answer depends on."""
        try:
            data = b",".join([cell_json(row.selected[name]) for name in self.selection.asked])
        except (ValueError, TypeError):  # such a row is never answered
            data = b""
        return hashlib.sha256(data).digest()[:16]

    def place(self, row: Row) -> str:
        """The table and the row, for a message."""
        return f"{self.name}, {self.line_word} {row.line}"

    def missing_column(self, names: Sequence[str]) -> MissingColumn:
        """The error for a table whose columns, `names`, lack one that is selected."""
        if not (wanted := self.selection.names):
            lacks = "no column of answers, and none named after one of the --questions"
            return MissingColumn("", f"{self.name} has {lacks}; it has {listed(names)}.")
        missing = next((name for name in wanted if not matching(names, name)), wanted[0])
        advice = self._advice() if missing in self.selection.state else ""
        return MissingColumn(missing, f"{self.name} has no column {missing!r}; it has {listed(names)}.{advice}")

    def _advice(self) -> str:
        return " Name the state's column with --column."

    def _positions(self, names: Sequence[str]) -> dict[str, int]:
        """Where each selected column is among `names`."""
        if len(names) > MAX_COLUMNS:
            raise ValueError(f"{self.name} has more than {MAX_COLUMNS:,} columns.")
        found = {wanted: only_match(names, wanted, self.name) for wanted in self.selection.names}
        if None in found.values():
            raise self.missing_column(names)
        return {wanted: names.index(name or "") for wanted, name in found.items()}


WriteRow: TypeAlias = Callable[[Row, list[Any]], object]
"""Writes a row of the input, followed by the values of the added columns."""


class Writer(ABC):
    """Writes one format. Building it refuses a source that the format cannot hold, before any call."""

    needs_cells = True
    """Whether it must be given rows with all their cells."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.notes: list[str] = []

    @abstractmethod
    def open(self, path: Path, added: Mapping[str, ColumnType]) -> AbstractContextManager[WriteRow]:
        """Start the file. It is complete when the block ends."""

    def _check_distinct_names(self, format_name: str) -> None:
        if len({*self.source.columns.values()}) < len(self.source.columns):
            raise ValueError(
                f"Two columns of {self.source.name} have one name, which {format_name} cannot hold. Rename one."
            )


async def with_pauses(items: Iterable[T]) -> AsyncIterator[T]:
    """The items, with a turn for the event loop now and then, so that a long pass can be cancelled."""
    for number, item in enumerate(items, 1):
        yield item
        if not number % ROWS_BETWEEN_PAUSES:
            await asyncio.sleep(0)


def listed(names: Sequence[str]) -> str:
    """The first of some names, for a message."""
    return ", ".join(repr(name[:40]) for name in names[:12]) + (", ..." if len(names) > 12 else "") or "none"


def folded(name: str) -> str:
    """The name without its letter case and the spaces around it."""
    return name.strip().casefold()


def matching(names: Iterable[str], wanted: str) -> list[str]:
    """The names that are spelled as `wanted`, or else those that differ only in letter case and spaces around them."""
    alike = [name for name in names if folded(name) == folded(wanted)]
    return [name for name in alike if name == wanted] or alike


def only_match(names: Iterable[str], wanted: str, place: str) -> str | None:
    """The one name that matches, or None. Several are an error."""
    found = matching(names, wanted)
    if len(found) > 1:
        raise ValueError(f"{place}: {len(found)} columns are called {wanted!r}. Rename all but one.")
    return found[0] if found else None


class SpelledNumber(float):
    """A JSON number with its text, which may have more digits than the float."""

    __slots__ = ("text",)
    text: str

    @classmethod
    def parse(cls, text: str) -> float:
        """A plain float where that would be written as this text, and otherwise an instance."""
        if repr(plain := float(text)) == text and "e" not in text:
            return plain
        self = cls(plain)
        self.text = text
        return self

    @property
    def is_exact(self) -> bool:
        """Whether the float's shortest spelling has the value of the text."""
        try:
            return Decimal(self.text) == Decimal(repr(self))
        except InvalidOperation:  # an exponent of some twenty digits
            return False


def is_blank(cell: object) -> bool:
    """Whether a cell is missing, or is text with nothing but spaces."""
    if isinstance(cell, str):
        return not cell.strip()
    return cell is None or (not isinstance(cell, dict | list | int) and cell_json(cell) == b"null")


def cell_json(cell: object, *, for_output: bool = False, depth_left: int = _JSON_PARSER_DEPTH) -> bytes:
    """A cell as JSON, with every digit of its numbers. A missing value is null.

    An output also keeps how a number was spelled, and has text for the bytes and infinities that a state refuses.
    """
    if type(cell) is str or (type(cell) in (dict, list) and is_safe_for_orjson(cell)):
        try:
            if b"null" not in (data := orjson.dumps(cell, option=_ONLY_PLAIN_TYPES)):  # as infinity would be written
                return bytes(memoryview(data))  # without the spare capacity that orjson reserves
        except orjson.JSONEncodeError:
            pass  # something in it needs the steps below
    if type(cell) is SpelledNumber:
        return cell.text.encode() if for_output or not cell.is_exact else dumps(float(cell))
    if isinstance(cell, Decimal) and cell.is_finite():
        return f"{cell:f}".encode()
    if depth_left and (type(cell) is list or type(cell) is tuple):  # an entry of an Arrow map is a tuple
        return b"[%b]" % b",".join([cell_json(item, for_output=for_output, depth_left=depth_left - 1) for item in cell])
    if depth_left and type(cell) is dict and all(type(name) is str for name in cell):
        members = [
            b"%b:%b" % (dumps(name), cell_json(member, for_output=for_output, depth_left=depth_left - 1))
            for name, member in cell.items()
        ]
        return b"{%b}" % b",".join(members)
    if for_output and isinstance(cell, bytes):
        return dumps(pybase64.b64encode_as_string(cell))
    if for_output and isinstance(cell, float) and abs(cell) == float("inf"):
        return dumps(json.dumps(cell))
    return dumps(cell_to_json(cell, "The row"))


def cell_text(cell: object) -> str | None:
    """A cell as text: a date in ISO 8601, and a number or a nested value as JSON. None if it is missing."""
    if cell is None or type(cell) is str:
        return cell
    if type(cell) is bool:
        return "true" if cell else "false"
    text = cell_json(cell, for_output=True).decode()
    return None if text == "null" else json.loads(text) if text[0] == '"' else text
