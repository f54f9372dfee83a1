"""Finds the header of a CSV or TSV file, and with it the separator: it is the row that names the state's column.

A cell of data may be spelled like that name too, so a row below the first is the header only when its
surroundings leave no other reading.
"""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from .lines import MAX_ROW_CHARACTERS, Lines

MAX_COLUMNS = 16_384
"""The most columns in an input file, or member names in all the objects of a JSON Lines file together."""

MAX_TITLE_ROWS = 50
"""The most rows, empty ones included, that may stand above the header."""

NO_SEPARATOR = "\0"
"""The separator of a file with one column. No line holds it, so a comma in a cell needs no quotes."""

_SEPARATORS = ",;\t|"
_DECLARED = re.compile(r'"?sep=([^"\r\n])"?[,;\t]*[\r\n]*', re.IGNORECASE)
_ROWS_BELOW = 10


class Header(NamedTuple):
    """A row that may be the header. `declared` is for a line `sep=X`, and `title` is how the file starts above it."""

    names: list[str]
    separator: str
    declared: bool
    padded: bool
    first_line: int
    last_line: int
    title: str | None


class _Shape(NamedTuple):
    """What is kept of a row near the top: `marks` are the separators inside its cells, `starts` how those begin."""

    line: int
    after_gap: bool
    cells: int
    width: int
    padded: bool
    marks: frozenset[str]
    starts: list[str]


def matching(names: Iterable[str], wanted: str) -> list[str]:
    """The names that are spelled as `wanted`, or else those that are but for letter case and spaces around them."""
    alike = [name for name in names if name.strip().casefold() == wanted.strip().casefold()]
    return [name for name in alike if name == wanted] or alike


def width(cells: Sequence[str]) -> int:
    """How many cells there are up to the last that is not blank."""
    count = len(cells)
    while count and not cells[count - 1].strip():
        count -= 1
    return count


def no_column(path: Path, wanted: Sequence[str], names: Sequence[str]) -> ValueError:
    """The error for a file without the state's column."""
    missing = next((name for name in wanted if not matching(names, name)), wanted[0])
    shown = ", ".join(repr(name[:40]) for name in names[:12]) + (", ..." if len(names) > 12 else "")
    return ValueError(
        f"{path} has no column {missing!r}; it has {shown or 'none'}. Name the state's column with --column. "
        "A file without a header needs one, or --format text to take whole lines."
    )


def find_header(path: Path, wanted: Sequence[str], usual: str) -> Header:
    """The header that has the wanted columns. Of two separators that would do, the `usual` one is taken."""
    csv.field_size_limit(MAX_ROW_CHARACTERS)
    with Lines(path) as lines:
        declared = _DECLARED.fullmatch(next(lines, ""))
    shapes: dict[str, list[_Shape]] = {}
    found = []
    for separator in declared[1] if declared else dict.fromkeys(usual + _SEPARATORS):
        rows = shapes[separator] = []
        for shape, names, last_line in _first_rows(path, separator, bool(declared)):
            if names and all(matching(names, name) for name in wanted):
                title = rows[0].starts[0] if rows else None
                found.append(Header(names, separator, bool(declared), shape.padded, shape.line, last_line, title))
            rows.append(shape)
    if not found:
        likeliest = min(
            (row for rows in shapes.values() for row in rows),
            key=lambda row: (row.width < 2, row.line, -row.width),
            default=None,
        )
        raise no_column(path, wanted, likeliest.starts if likeliest else [])

    found.sort(key=lambda each: (each.first_line, -len(each.names)))
    header = next((each for each in found if _displaces(each, found[0], shapes[each.separator])), found[0])
    # Under another separator, the line may be inside a quoted cell.
    starts_a_row = all(any(row.line == header.first_line for row in rows) for rows in shapes.values())
    if header.title is not None and not (starts_a_row and _is_under_a_title(header, shapes[header.separator])):
        raise ValueError(
            f"{path}: {wanted[0]!r} is on line {header.first_line}, below lines that could be a title or the table "
            "itself. If that line is the header, delete those above it; if not, name the state's column with --column."
        )
    return header._replace(separator=NO_SEPARATOR) if len(header.names) == 1 and not declared else header


def _displaces(later: Header, first: Header, rows: Sequence[_Shape]) -> bool:
    """Whether the first row with the column's name may be only a title, such as "Feedback" or "Feedback, March"."""
    is_prose = first.padded and not later.padded and first.separator == later.separator
    may_be_title = is_prose or width(first.names) == 1 < width(later.names)
    return may_be_title and later.first_line > first.first_line and _heads_a_table(later, rows)


def _heads_a_table(header: Header, rows: Sequence[_Shape]) -> bool:
    """Whether most rows below have its columns. Empty cells at the end may be left out."""
    fit = [row.cells >= width(header.names) for row in rows if row.line > header.first_line]
    return 2 * sum(fit) > len(fit)


def _is_under_a_title(header: Header, rows: Sequence[_Shape]) -> bool:
    """Whether no row above could head a table in which this row is data."""
    *above, own = (row for row in rows if row.line <= header.first_line)
    if own.width == 1:  # every line has the shape of a header, so only one phrase and an empty row will do
        return len(above) == 1 == above[0].width and own.after_gap and len(above[0].starts[0].split()) > 1
    return (
        not own.padded  # or it may be a sentence with commas
        and _heads_a_table(header, rows)
        and all(row.width < own.width or (row.padded and row.starts[0].startswith("# ")) for row in above)
        and not any(row.marks & own.marks for row in above)
    )


def _first_rows(path: Path, separator: str, skip: bool) -> Iterator[tuple[_Shape, list[str] | None, int]]:
    """Each row with something in it: its shape, its names unless it is too far down for a header, and its last line."""
    after_gap = False
    # Under the wrong separator a quote may never close.
    with Lines(path) as lines, suppress(csv.Error):
        if skip:
            next(lines)
            lines.start_row()
        for number, cells in enumerate(islice(csv.reader(lines, delimiter=separator), MAX_TITLE_ROWS + _ROWS_BELOW)):
            del cells[MAX_COLUMNS + 1 :]  # enough to refuse it as a header
            if filled := width(cells):
                padded = filled > 1 and all(cell[:1] == " " for cell in cells[1:filled])
                names = [cell.strip().strip('"') for cell in cells] if padded else cells
                other_separators = frozenset(filter("".join(cells).__contains__, _SEPARATORS))
                starts = [name[:40] for name in names[:13]]
                shape = _Shape(lines.row_start, after_gap, len(cells), filled, padded, other_separators, starts)
                yield shape, names if number <= MAX_TITLE_ROWS else None, lines.number
            after_gap = not filled
            lines.start_row()
