"""Excel workbooks. openpyxl reads them, since it streams a sheet and keeps a long integer; XlsxWriter writes them."""

import pickle
import re
import tempfile
import warnings
import weakref
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from itertools import islice
from math import isfinite
from pathlib import Path
from typing import Any

from .._core.imports import needs_extra
from .header import Header, TextRow, filled_width, find_header
from .source import MAX_COLUMNS, ColumnType, MissingColumn, Row, Selection, Source, Writer, WriteRow, cell_text, folded

with needs_extra("tables", "An Excel workbook"):
    import openpyxl
    import xlsxwriter  # type: ignore[import-untyped]
    from openpyxl.styles.numbers import is_datetime
    from openpyxl.utils import get_column_letter

MAX_WORKBOOK_BYTES = 2**30
"""The most that a workbook may expand to: unzipped, and again with its shared texts written out in each cell."""

MAX_EXPANSION = 100
"""How many times its zipped size a part of a workbook may be, once it is over 16 MiB."""

MAX_SHEET_ROWS = 2**20
"""Excel's own limit on the rows of a sheet, the header included."""

MAX_CELL_CHARACTERS = 32_767
"""Excel's own limit on the text in a cell, in UTF-16 units."""

_SMALL_PART_BYTES = 16 * 2**20
_EXCEL_DIGITS = 15
_FIRST_DAY = date(1900, 3, 1)  # earlier days are negative, or off by one for Excel's leap day in 1900
_FORMATS = {date: "yyyy-mm-dd", datetime: "yyyy-mm-dd hh:mm:ss", time: "hh:mm:ss", timedelta: "[h]:mm:ss", int: "0"}
_PADDED = re.compile(r"0[0\\ -]*0")  # the format that gives a postal code or an id its leading zeros
# How a workbook spells what XML cannot hold, such as the carriage return of a line break. openpyxl leaves it so.
_ESCAPE = re.compile("_x(00[01][0-9A-F]|005F|FFF[EF])_|_x(D[89AB][0-9A-F]{2})__x(D[C-F][0-9A-F]{2})_")


class _UnsavedFormula(str):
    """The text of a formula that no spreadsheet has worked out, as programs write them."""


class _Workbook:
    """An open workbook. openpyxl gives formulas or their values, so one that has formulas is opened twice."""

    def __init__(self, path: Path, files: ExitStack) -> None:
        self._path = path
        self._files = files
        self._books: dict[bool, Any] = {}
        with self._errors_explained(), zipfile.ZipFile(files.enter_context(path.open("rb"))) as archive:
            parts = archive.infolist()
        # `zipfile` never gives more than a part's declared size.
        if sum(part.file_size for part in parts) > MAX_WORKBOOK_BYTES or any(
            part.file_size > max(_SMALL_PART_BYTES, MAX_EXPANSION * part.compress_size) for part in parts
        ):
            raise _expands_too_far(path)
        with self._errors_explained():
            self.sheets: dict[str, bool] = {
                sheet.title: sheet.sheet_state == "visible" for sheet in self._book(False).worksheets
            }

    @contextmanager
    def _errors_explained(self) -> Iterator[None]:
        try:
            yield
        except PermissionError:
            raise
        except Exception as error:  # a damaged part raises whatever its parser meets
            raise ValueError(
                f"{self._path} cannot be read as an .xlsx workbook ({type(error).__name__}). It may be damaged, have a "
                "password, or be in another format. Open it in a spreadsheet and save it as .xlsx or CSV."
            ) from error

    def _book(self, values: bool) -> Any:
        if values not in self._books:
            file = self._files.enter_context(self._path.open("rb"))
            self._books[values] = openpyxl.load_workbook(file, read_only=True, data_only=values, keep_links=False)
        return self._books[values]

    def _cells(self, title: str, values: bool) -> Iterator[Any]:
        sheet = self._book(values)[title]
        sheet.reset_dimensions()  # some programs declare a wrong size, which would cut the sheet short
        return sheet.iter_rows()  # type: ignore[no-any-return]

    def rows(self, title: str) -> Iterator[dict[int, Any]]:
        """Each row of a sheet, empty ones too, as its values by column from 0."""
        saved_rows, saved_number = None, 0
        with self._errors_explained():
            for number, cells in enumerate(islice(self._cells(title, False), MAX_SHEET_ROWS + 1), 1):
                row, saved = {}, None
                for at, cell in enumerate(cells):
                    if (value := cell.value) is None:
                        continue
                    if cell.data_type == "f":
                        if saved is None:
                            saved_rows = saved_rows or self._cells(title, True)
                            saved, saved_number = next(islice(saved_rows, number - saved_number - 1, None)), number
                        cell = saved[at]
                        if cell.value is None and cell.data_type == "n":
                            row[at] = _UnsavedFormula(getattr(value, "text", value))
                            continue
                    if (value := _value_of(cell)) not in (None, ""):
                        row[at] = value
                yield row


def _expands_too_far(path: Path) -> ValueError:
    return ValueError(
        f"{path} expands to more than {MAX_WORKBOOK_BYTES // 2**30} GiB, or to more than {MAX_EXPANSION} times its "
        "size. If it really holds that much, save it as CSV."
    )


def _value_of(cell: Any) -> Any:
    value = cell.value
    if type(value) is str and "_x" in value:
        return _ESCAPE.sub(lambda found: bytes.fromhex(found[1] or found[2] + found[3]).decode("utf-16-be"), value)
    if type(value) is float and value.is_integer() and abs(value) < 1e30:
        return int(Decimal(repr(value)))  # a long integer is saved as 1.23456789012345E+18
    if type(value) is int and value >= 0 and _PADDED.fullmatch(cell.number_format):
        return str(value).zfill(cell.number_format.count("0"))
    if type(value) is datetime and value.time() == time() and is_datetime(cell.number_format.lower()) == "date":
        return value.date()
    return value


class WorkbookSource(Source):
    """One sheet: the one named, or the only visible one that has the selected columns.

    Parsing is slow, so the rows are parsed once and kept in a temporary file that has no name.
    """

    sheet: str

    def __init__(self, path: Path, selection: Selection, sheet: str | None) -> None:
        super().__init__(str(path), selection)
        self._path = path
        self._spool = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as the source)
        weakref.finalize(self, self._spool.close)
        with ExitStack() as files, warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")  # about styles and extensions that it skips
            book = _Workbook(path, files)
            self.sheet = self._choose_sheet(book, sheet)
            self._survey(book, self._find_header(book, self.sheet))

    def _choose_sheet(self, book: _Workbook, wanted: str | None) -> str:
        listed = ", ".join(map(repr, book.sheets)) or "none"
        if wanted is not None:
            for title in book.sheets:
                if folded(title) == folded(wanted):
                    return title
            raise ValueError(f"{self._path} has no sheet {wanted!r}; it has {listed}.")
        visible = [title for title, is_visible in book.sheets.items() if is_visible]
        if len(visible) == 1:
            return visible[0]
        fitting: list[str] = []
        missing = self.missing_column([])
        for title in reversed(visible):
            try:
                self._find_header(book, title)
            except MissingColumn as error:
                missing = error
                continue
            except ValueError:  # it has the columns, in a place that leaves doubt
                pass
            fitting.insert(0, title)
        if not fitting:
            raise MissingColumn(missing.name, f"{missing} No other sheet has it; the sheets are {listed}.")
        if len(fitting) > 1:
            raise ValueError(f"{self._path} has such rows in {', '.join(map(repr, fitting))}. Choose with --sheet.")
        self.notes = [f"Reading the sheet {fitting[0]!r} of {self._path}: no other has the columns."]
        return fitting[0]

    def _find_header(self, book: _Workbook, title: str) -> Header:
        self.name = f"{self._path}, sheet {title!r}" if len(book.sheets) > 1 else str(self._path)

        def as_text() -> Iterator[TextRow]:
            width = 0  # a sheet has no short rows
            for number, row in enumerate(book.rows(title), 1):
                width = max(width, max(row, default=-1) + 1)
                yield TextRow(number, number, [cell_text(row.get(at)) or "" for at in range(width)])

        return find_header(self, {"": as_text()})

    def _survey(self, book: _Workbook, header: Header) -> None:
        names = header.names[: filled_width(header.names)]
        wanted = self._positions(names)
        used = {at for at, name in enumerate(names) if name.strip()}
        self.count, last, unsaved = 0, header.first_line, None
        for number, cells in islice(enumerate(book.rows(self.sheet), 1), header.first_line, None):
            if number > MAX_SHEET_ROWS or max(cells, default=0) >= MAX_COLUMNS:
                raise ValueError(f"{self.name} has more than {MAX_SHEET_ROWS:,} rows or {MAX_COLUMNS:,} columns.")
            if all(type(cell) is str and not cell.strip() for cell in cells.values()):
                continue
            for at in [at for at, cell in cells.items() if type(cell) is _UnsavedFormula]:
                unsaved = f"{self.name}: the formula in {get_column_letter(at + 1)}{number} has no saved value"
                if at in wanted.values():
                    raise ValueError(
                        f"{unsaved}. Open the workbook in a spreadsheet and save it, or write that cell as text."
                    )
                cells[at] = str(cells[at])
            selected = {name: cells.get(at) for name, at in wanted.items()}
            pickle.dump((number, number - last - 1, cells, selected), self._spool)
            if self._spool.tell() > MAX_WORKBOOK_BYTES:
                raise _expands_too_far(self._path)
            used.update(cells)
            self.count, last = self.count + 1, number
        if unsaved:
            self.notes.append(f"{unsaved}, so its text is kept. The same goes for any other such formula.")
        for at in sorted(used):
            is_named = at < len(names) and names[at].strip()
            self.columns[at] = names[at] if is_named else f"column {get_column_letter(at + 1)}"

    def rows(self, all_cells: bool = False) -> Iterator[Row]:
        position = 0
        for _ in range(self.count):
            self._spool.seek(position)  # another pass may be under way
            row = Row(*pickle.load(self._spool))
            position = self._spool.tell()
            yield row


class _EveryDigit(float):
    """XlsxWriter formats a number with 16 digits, and some floats need 17."""

    def __format__(self, spec: str) -> str:
        return repr(self)


class WorkbookWriter(Writer):
    """One sheet, streamed. Text is never a formula, and what Excel would round or shift is written as text."""

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        lines = 1
        for row in source.rows(all_cells=True):
            lines += row.gap + 1
            for key, cell in row.cells.items():
                if isinstance(cell, str | bytes | dict | list) and _is_too_long(cell_text(cell) or ""):
                    raise self._too_long(row, source.columns[key])
            if lines > MAX_SHEET_ROWS:
                raise ValueError(f"{source.name} has more than the {MAX_SHEET_ROWS:,} rows that a sheet can hold.")

    def _too_long(self, row: Row, column: str) -> ValueError:
        return ValueError(
            f"{self.source.place(row)}: {column!r} is longer than the {MAX_CELL_CHARACTERS:,} characters that a "
            "workbook's cell can hold. Choose another format for --out."
        )

    @contextmanager
    def open(self, path: Path, added: Mapping[str, ColumnType]) -> Iterator[WriteRow]:
        names, line = [*self.source.columns.values(), *added], 0
        if len(names) > MAX_COLUMNS:
            raise ValueError(f"The output has more than the {MAX_COLUMNS:,} columns that a sheet can hold.")

        def write(row: Row, values: list[object]) -> None:
            nonlocal line
            line += row.gap + 1
            for at, cell in enumerate([*map(row.cells.get, self.source.columns), *values]):
                if type(cell) is bool:
                    sheet.write_boolean(line, at, cell)
                elif (number := _excel_number(cell)) is not None:
                    sheet.write_number(line, at, number, formats.get(type(cell)))
                elif (moment := _excel_time(cell)) is not None:
                    sheet.write_datetime(line, at, moment, formats[type(moment)])
                elif text := cell_text(cell):
                    if _is_too_long(text):
                        raise self._too_long(row, names[at])
                    sheet.write_string(line, at, text)

        with tempfile.TemporaryDirectory() as folder, path.open("wb") as file, _system_errors_unwrapped():
            options = {"constant_memory": True, "tmpdir": folder, "use_zip64": True}
            with xlsxwriter.Workbook(file, options) as book:
                sheet = book.add_worksheet(self.source.sheet if isinstance(self.source, WorkbookSource) else None)
                # With no format, a long integer shows as 1.23E+11.
                formats = {kind: book.add_format({"num_format": text}) for kind, text in _FORMATS.items()}
                sheet.set_column(0, len(names) - 1, 19)  # a date that does not fit shows as ####
                sheet.freeze_panes(1, 0)
                bold = book.add_format({"bold": True})
                for at, name in enumerate(names):
                    sheet.write_string(0, at, name, bold)
                yield write


@contextmanager
def _system_errors_unwrapped() -> Iterator[None]:
    try:
        yield
    except xlsxwriter.exceptions.FileCreateError as error:  # such as a full disk
        raise OSError(f"The workbook could not be written: {error}") from error


def _is_too_long(text: str) -> bool:
    return len(text) > MAX_CELL_CHARACTERS // 2 and len(text.encode("utf-16-le")) > 2 * MAX_CELL_CHARACTERS


def _excel_number(cell: object) -> float | None:
    """The cell as a number, if it is one that Excel holds with every digit."""
    if type(cell) is int:
        return cell if abs(cell) < 10**_EXCEL_DIGITS else None
    if isinstance(cell, Decimal):
        return _EveryDigit(cell) if cell.is_finite() and Decimal(f"{float(cell):.{_EXCEL_DIGITS}g}") == cell else None
    return _EveryDigit(cell) if isinstance(cell, float) and isfinite(cell) and getattr(cell, "is_exact", True) else None


def _excel_time(cell: object) -> date | time | timedelta | None:
    """The cell as a date, a time or a duration, if Excel holds it: with no time zone, and to the millisecond."""
    if getattr(cell, "tzinfo", None) or getattr(cell, "nanosecond", 0) or getattr(cell, "nanoseconds", 0):
        return None
    match cell:
        case datetime() if cell.date() >= _FIRST_DAY and not cell.microsecond % 1000:
            return datetime.combine(cell.date(), cell.time())  # a plain one, also for a pandas Timestamp
        case date() if not isinstance(cell, datetime) and cell >= _FIRST_DAY:
            return cell
        case time() if not cell.microsecond % 1000:
            return cell
        case timedelta() if cell.days >= 0 and not cell.microseconds % 1000:
            return timedelta(cell.days, cell.seconds, cell.microseconds)
    return None
