"""Parquet files, read and written a batch at a time."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import date, datetime, time, timedelta
from pathlib import Path
from typing import Any

from .._core.imports import needs_extra
from .frames import check_questions_column, narwhals_type
from .source import QUESTIONS_COLUMN, ColumnType, Row, Selection, Source, SpelledNumber, Writer, WriteRow, cell_text

with needs_extra("tables", "A Parquet file"):
    import narwhals.stable.v2 as nw
    import pyarrow as pa  # type: ignore[import-untyped]
    import pyarrow.parquet as pq  # type: ignore[import-untyped]

_BATCH_ROWS = 16_384
_SURVEY_ROWS = 128
_BATCH_BYTES = 16 * 2**20
_LONG_INTEGER = "an integer that 64 bits hold and a float does not"
_ARROW_TYPES: dict[object, Any] = {
    bool: pa.bool_(),
    int: pa.int64(),
    _LONG_INTEGER: pa.int64(),
    float: pa.float64(),
    date: pa.date32(),
    datetime: pa.timestamp("us"),
    time: pa.time64("us"),
    timedelta: pa.duration("us"),
}


class ParquetSource(Source):
    """Every row counts, even one of nulls. Only the selected columns are read until the output is written."""

    schema: Any

    def __init__(self, path: Path, selection: Selection) -> None:
        super().__init__(str(path), selection)
        self._path = path
        with self._opened() as file:
            self.schema = file.schema_arrow
        self.columns = dict(enumerate(self.schema.names))
        self._wanted = {name: self.columns[at] for name, at in self._positions(self.schema.names).items()}
        if selection.own_questions:
            check_questions_column(self, pa.types.is_nested(self.schema.field(self._wanted[QUESTIONS_COLUMN]).type))
        # The file's own sizes cannot say how large a batch is: a long text that many rows share is stored once.
        # Categorical columns are left out, because every batch of one comes with its whole dictionary.
        plain = [field.name for field in self.schema if not pa.types.is_dictionary(field.type)]
        self._batch_rows = _SURVEY_ROWS
        row_bytes = max((batch.nbytes // max(batch.num_rows, 1) for batch in self.batches(plain)), default=0)
        self._batch_rows = max(1, min(_BATCH_ROWS, _BATCH_BYTES // max(row_bytes, 1)))
        self.count = sum(batch.num_rows for batch in self.batches())

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        # An open file, since PyArrow would take a name such as s3://a for an address.
        with self._path.open("rb") as data:
            try:
                with pq.ParquetFile(data, buffer_size=2**16, pre_buffer=False) as file:
                    yield file
            except (pa.ArrowException, OSError) as error:
                raise ValueError(f"{self.name} cannot be read as Parquet: {error}") from None

    def batches(self, names: Sequence[str] | None = None) -> Iterator[Any]:
        """The file's record batches, with these columns or all."""
        with self._opened() as file:
            yield from file.iter_batches(self._batch_rows, columns=names, use_threads=False)

    def rows(self, all_cells: bool = False) -> Iterator[Row]:
        line = 0
        for batch in self.batches(None if all_cells else [*{*self._wanted.values()}]):
            selected = {wanted: _values(batch.column(name)) for wanted, name in self._wanted.items()}
            columns = [*map(_values, batch.columns)] if all_cells else []
            for number in range(batch.num_rows):
                cells = {at: column[number] for at, column in enumerate(columns)}
                yield Row(line := line + 1, 0, cells, {name: column[number] for name, column in selected.items()})


def _values(column: Any) -> list[Any]:
    if pa.types.is_dictionary(column.type):  # rows share each value, where `to_pylist` would copy it for every row
        used = column.indices.dictionary_encode()
        values = _values(column.dictionary.take(used.dictionary))
        return [None if at is None else values[at] for at in used.indices.to_pylist()]
    try:
        return column.to_pylist()  # type: ignore[no-any-return]
    except (ValueError, OverflowError):  # nanoseconds with no pandas to hold them, or a year past 9999
        return column.cast(pa.string()).to_pylist()  # type: ignore[no-any-return]


class ParquetWriter(Writer):
    """A Parquet input's columns pass through as they are. Any other column gets its cells' type, or else is text."""

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self._check_distinct_names("Parquet")
        self.needs_cells = not isinstance(source, ParquetSource)
        self._schema = source.schema if isinstance(source, ParquetSource) else _schema_of(source)

    @contextmanager
    def open(self, path: Path, added: Mapping[str, ColumnType]) -> Iterator[WriteRow]:
        added_schema = nw.Schema({name: narwhals_type(kind) for name, kind in added.items()}).to_arrow()
        schema = pa.schema([*self._schema, *added_schema], self._schema.metadata)
        batches = self.source.batches() if isinstance(self.source, ParquetSource) else iter(())
        batch = next(batches, None)
        waiting: list[tuple[Row, list[object]]] = []
        characters = 0

        def flush() -> None:
            nonlocal batch, characters
            rows, values = zip(*waiting, strict=True)
            own = self._own_columns(rows) if batch is None else batch.slice(0, len(rows)).columns
            answers = map(pa.array, zip(*values, strict=True), added_schema.types)
            writer.write_batch(pa.record_batch([*own, *answers], schema=schema))
            batch, characters = next(batches, None), 0
            waiting.clear()

        def write(row: Row, values: list[object]) -> None:
            nonlocal characters
            waiting.append((row, values))
            characters += len(row.json or "") + sum([len(cell) for cell in row.cells.values() if type(cell) is str])
            if len(waiting) == (_BATCH_ROWS if batch is None else batch.num_rows) or characters > _BATCH_BYTES:
                flush()

        with path.open("wb") as file, pq.ParquetWriter(file, schema) as writer:
            yield write
            if waiting:
                flush()

    def _own_columns(self, rows: Sequence[Row]) -> Iterator[Any]:
        for key, kind in zip(self.source.columns, self._schema.types, strict=True):
            cells = [row.cells.get(key) for row in rows]
            if kind == _ARROW_TYPES[datetime]:
                cells = [datetime.combine(cell, time()) if type(cell) is date else cell for cell in cells]
            yield pa.array(map(cell_text, cells) if kind == pa.string() else cells, kind)


def _schema_of(source: Source) -> Any:
    kinds: dict[Any, set[object]] = {key: set() for key in source.columns}
    for row in source.rows(all_cells=True):
        for key, cell in row.cells.items():
            if cell is not None and key in kinds:
                kinds[key].add(_kind(cell))
    return pa.schema([(name, _arrow_type(kinds[key])) for key, name in source.columns.items()])


def _kind(cell: object) -> object:
    if type(cell) is SpelledNumber:
        return float if cell.is_exact else str
    if type(cell) is int and abs(cell) > 2**53:
        return _LONG_INTEGER if -(2**63) <= cell < 2**63 else str
    return type(cell)


def _arrow_type(kinds: set[object]) -> Any:
    """The type that holds cells of all these kinds exactly."""
    for widest, narrower in ((_LONG_INTEGER, int), (float, int), (datetime, date)):
        if widest in kinds:
            kinds = kinds - {narrower}
    return _ARROW_TYPES.get(kinds.pop() if len(kinds) == 1 else str, pa.string())
