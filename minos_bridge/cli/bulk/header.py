"""Finds the header of a CSV or TSV file, and with it the separator: it is the row that names the state's column."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from .lines import MAX_ROW_CHARACTERS, Lines

MAX_TITLE_ROWS = 50
"""The most rows, empty ones included, that may stand above the header."""

_SEPARATORS = ",;\t|"
_DECLARED = re.compile(r'"?sep=(.)"?[,;\t]*[\r\n]*', re.IGNORECASE)


class Header(NamedTuple):
    """A row that may be the header. `titles` counts the rows with something in them above it."""

    names: list[str]
    separator: str
    padded: bool
    first_line: int
    last_line: int
    titles: int
    could_be_data: bool


def matching(names: Iterable[str], wanted: str) -> list[str]:
    """The names that are spelled as `wanted`, or else those that are but for letter case and spaces around them."""
    alike = [name for name in names if name.strip().casefold() == wanted.strip().casefold()]
    return [name for name in alike if name == wanted] or alike


def no_column(path: Path, wanted: Sequence[str], names: Sequence[str]) -> ValueError:
    """The error for a file without the state's column."""
    missing = next((name for name in wanted if not matching(names, name)), wanted[0])
    shown = ", ".join(repr(name[:40]) for name in names[:12]) + (", ..." if len(names) > 12 else "")
    return ValueError(
        f"{path} has no column {missing!r}; it has {shown or 'none'}. Name the state's column with --column. "
        "A file without a header needs one, or --format text to take whole lines."
    )


def find_header(path: Path, wanted: Sequence[str], usual: str) -> Header:
    """The header that has the wanted columns. A file with one column is taken to have the `usual` separator."""
    csv.field_size_limit(MAX_ROW_CHARACTERS)
    with Lines(path) as lines:
        declared = _DECLARED.fullmatch(next(lines, ""))
    found = []
    others = []
    for separator in declared[1] if declared else dict.fromkeys(usual + _SEPARATORS):
        for row in _first_rows(path, separator, skip=bool(declared)):
            if all(matching(row.names, name) for name in wanted):
                found.append(row)
            elif not row.could_be_data:
                others.append((_filled(row.names) < 2, row.first_line, -len(row.names), [n[:40] for n in row.names]))
    # A title may be the column's name alone, so the widest of the rows that cannot be data wins.
    header = max(found, key=lambda row: (not row.could_be_data, _filled(row.names)), default=None)
    if header is None:
        raise no_column(path, wanted, min(others)[-1] if others else [])  # the first row of several cells
    if header.could_be_data:
        raise ValueError(
            f"{path}: {wanted[0]!r} is on line {header.first_line}, below lines that do not look like a title. "
            "If that line is the header, delete those above it; if not, name the state's column with --column."
        )
    return header


def _filled(cells: Iterable[str]) -> int:
    return sum(1 for cell in cells if cell.strip())


def _first_rows(path: Path, separator: str, *, skip: bool) -> Iterator[Header]:
    titles = widest = 0
    after_gap = False
    # Under the wrong separator a quote may never close.
    with Lines(path) as lines, suppress(csv.Error):
        if skip:
            next(lines)
            lines.start_row()
        for cells in islice(csv.reader(lines, delimiter=separator), MAX_TITLE_ROWS + 1):
            if filled := _filled(cells):
                padded = len(cells) > 1 and all(cell[:1] == " " for cell in cells[1:])
                names = [cell.strip().strip('"') for cell in cells] if padded else cells
                is_apart = widest < max(filled, 2) or after_gap
                yield Header(names, separator, padded, lines.row_start, lines.number, titles, not is_apart)
                titles += 1
                widest = max(widest, 1 if cells[0].startswith("#") else filled)
            after_gap = not filled
            lines.start_row()
