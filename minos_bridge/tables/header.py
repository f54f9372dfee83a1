"""Finds a table's header, and with it a text file's separator: it is the row that names the selected columns.

A cell of data may be spelled like such a name too, so a row below the first is the header only when its
surroundings leave no other reading.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

from .source import MAX_COLUMNS, Source

MAX_TITLE_ROWS = 50
"""The most rows, empty ones included, that may stand above the header."""

SEPARATORS = ",;\t|"

_ROWS_BELOW = 10


class TextRow(NamedTuple):
    """A row's cells as text, and the lines on which it starts and ends."""

    first_line: int
    last_line: int
    cells: list[str]


class Header(NamedTuple):
    """A row that may be the header. It is `padded` if a space follows each separator.

    `title` is the start of the first row above it, if there is one.
    """

    names: list[str]
    separator: str
    padded: bool
    first_line: int
    last_line: int
    title: str | None


class _Shape(NamedTuple):
    """What is kept of a row near the top. `separators` are those inside its cells, and `starts` how the cells begin."""

    line: int
    after_gap: bool
    cells: int
    width: int
    padded: bool
    separators: frozenset[str]
    starts: list[str]


def filled_width(cells: Sequence[str]) -> int:
    """How many cells there are up to the last that is not blank."""
    count = len(cells)
    while count and not cells[count - 1].strip():
        count -= 1
    return count


def find_header(source: Source, readings: Mapping[str, Iterable[TextRow]]) -> Header:
    """The header that has the selected columns. A title above it is mentioned in the source's notes.

    `readings` has the rows as each separator would split them, the likeliest first. A sheet's separator is "".
    """
    shapes: dict[str, list[_Shape]] = {}
    found = []
    for separator, reading in readings.items():
        rows = shapes[separator] = []
        for shape, names, last_line in _top_rows(reading, is_text=bool(separator)):
            if names and source.selection.is_header(names):
                title = next(filter(str.strip, rows[0].starts), "") if rows else None
                found.append(Header(names, separator, shape.padded, shape.line, last_line, title))
            rows.append(shape)
    if not found:
        likeliest = min(
            (row for rows in shapes.values() for row in rows),
            key=lambda row: (row.width < 2, row.line, -row.width),
            default=None,
        )
        raise source.missing_column(likeliest.starts if likeliest else [])

    found.sort(key=lambda header: (header.first_line, -len(header.names)))
    header = next((later for later in found if _displaces(later, found[0], shapes[later.separator])), found[0])
    if header.title is not None:
        # Under another separator, the line may be inside a quoted cell.
        starts_a_row = all(any(row.line == header.first_line for row in rows) for rows in shapes.values())
        line = source.line_word
        if not (starts_a_row and _is_under_a_title(header, shapes[header.separator])):
            name = (source.selection.names or header.names)[0]
            raise ValueError(
                f"{source.name}: {name[:40]!r} is on {line} {header.first_line}, below {line}s that could be a title "
                f"or the table itself. If that {line} is the header, delete those above it; if not, name the state's "
                "column with --column."
            )
        above = f"what is above it, from {header.title!r} on, is left out"
        source.notes.append(f"The header of {source.name} is on {line} {header.first_line}; {above}.")
    return header


def _displaces(later: Header, first: Header, rows: Sequence[_Shape]) -> bool:
    """Whether the first row with the column's name may be only a title, such as "Feedback" or "Feedback, March"."""
    is_prose = first.padded and not later.padded and first.separator == later.separator
    may_be_title = is_prose or filled_width(first.names) == 1 < filled_width(later.names)
    return may_be_title and later.first_line > first.first_line and _heads_a_table(later, rows)


def _heads_a_table(header: Header, rows: Sequence[_Shape]) -> bool:
    """Whether most rows below have its columns. Empty cells at the end may be left out."""
    fit = [row.cells >= filled_width(header.names) for row in rows if row.line > header.first_line]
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
        and not any(row.separators & own.separators for row in above)
    )


def _top_rows(rows: Iterable[TextRow], is_text: bool) -> Iterator[tuple[_Shape, list[str] | None, int]]:
    """Each row with something in it: its shape, its names unless it is too far down for a header, and its last line."""
    after_gap = False
    for number, (first_line, last_line, cells) in enumerate(islice(rows, MAX_TITLE_ROWS + _ROWS_BELOW)):
        cells = cells[: MAX_COLUMNS + 1]  # enough to refuse it as a header
        if filled := filled_width(cells):
            padded = is_text and filled > 1 and all(cell[:1] == " " for cell in cells[1:filled])
            names = [cell.strip().strip('"') for cell in cells] if padded else cells
            separators = frozenset(filter("".join(cells).__contains__, SEPARATORS if is_text else ""))
            starts = [name[:40] for name in names[:13]]
            shape = _Shape(first_line, after_gap, len(cells), filled, padded, separators, starts)
            yield shape, names if number <= MAX_TITLE_ROWS else None, last_line
        after_gap = not filled
