"""The lines of an input file: UTF-8, counted, and of bounded size."""

import re
from pathlib import Path
from typing import Self

MAX_ROW_CHARACTERS = 16 * 2**20
"""The longest row of an input file, all its cells and line ends together."""

_NOT_TEXT = re.compile("[\0\udc80-\udcff]")  # a byte that is not UTF-8 is read as one of these surrogates


class Lines:
    """Iterates over a file's lines, each with its own line end. `start_row` begins a row, which may take several."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._file = path.open(encoding="utf-8-sig", errors="surrogateescape", newline="")
        self.number = 0
        self.start_row()

    def start_row(self) -> None:
        """Take the next line as the first of a row."""
        self.row_start = self.number + 1
        self._room = MAX_ROW_CHARACTERS

    def problem(self, message: str) -> ValueError:
        """The error for something wrong with the current row."""
        return ValueError(f"{self._path}, line {self.row_start}: {message}")

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> str:
        line = self._file.readline(self._room + 1)
        if not line:
            raise StopIteration
        self.number += 1
        self._room -= len(line)
        if ("\0" in line or not line.isascii()) and (found := _NOT_TEXT.search(line)):
            sign = " (it holds a NUL character)" if found[0] == "\0" else ""
            raise ValueError(
                f"{self._path}, line {self.number}: this is not UTF-8 text{sign}. "
                'Save the file as UTF-8 (in a spreadsheet, as "CSV UTF-8").'
            )
        if self._room < 0:
            raise self.problem(f"the row is longer than {MAX_ROW_CHARACTERS:,} characters, or a quote is left open.")
        # Files that were joined keep each one's byte-order mark.
        return line.removeprefix("\ufeff") if self.number == self.row_start else line

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._file.close()
