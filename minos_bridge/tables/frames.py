"""Labels a pandas, Polars or Arrow table, through Narwhals."""

import os
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any, TypedDict, TypeVar, Unpack

from .._core import loops
from .._core.checks import check_flag, check_number, type_name
from .._core.imports import needs_extra
from ..minos import DecisionClient
from ..minos.batches import DEFAULT_CONCURRENCY, checked_concurrency
from ..minos.typed.classes import Askable, questions_of
from ..stages.base import minos_client
from ..stages.costs import PriceList, Prices
from .progress import Progress, open_progress
from .run import DEFAULT_MAX_WAIT, RunOptions, Summary, TableRun
from .source import QUESTIONS_COLUMN, ColumnType, Row, Selection, Source

with needs_extra("tables", "A data frame or a Parquet file"):
    import narwhals.stable.v2 as nw

Frame = TypeVar("Frame")

_CHUNK_ROWS = 4096
_NARWHALS_TYPES: dict[ColumnType, Any] = {
    bool: nw.Boolean(),
    int: nw.Int64(),
    float: nw.Float64(),
    str: nw.String(),
    list: nw.List(nw.Float64()),
}
# NumPy's own booleans and integers have no missing value: None would become False.
_PANDAS_TYPES: dict[ColumnType, str] = {bool: "boolean", int: "Int64", float: "float64", str: "string"}


class LabelOptions(TypedDict, total=False):
    """The keywords of `label` and `label_sync`."""

    column: str | Sequence[str]
    id_column: str | None
    erasure_key_column: str | None
    json_state: bool
    concurrency: int
    details: bool
    prices: "PriceList | None"
    progress_bar: bool | None
    progress_file: str | os.PathLike[str] | None
    retry_degraded: bool
    saved_only: bool
    max_wait: float


async def label(
    client: DecisionClient | None, table: Frame, questions: Askable | None = None, **options: Unpack[LabelOptions]
) -> Frame:
    """A copy of a pandas, Polars or Arrow table, with the answers to the questions about each row in new columns.

    `column` names the state's column, `text` by default, or several that are sent as one object. With no `questions`,
    each row has its own in the column `questions`. A row that fails or is empty has its error in the column `error`.
    If every call fails or a spend limit is reached, the rest are not asked: they say so there, and a warning is given.

    `id_column` and `erasure_key_column` give each row's `DecisionScope`. `details` adds latency, tokens and cost.
    `progress_file` saves each answer as it arrives, so that the same call resumes.
    """
    labelled, warning = await _label(client, table, questions, **options)
    if warning:
        warnings.warn(warning, RuntimeWarning, stacklevel=2)
    return labelled


def label_sync(
    client: DecisionClient | None, table: Frame, questions: Askable | None = None, **options: Unpack[LabelOptions]
) -> Frame:
    """`label`, for blocking code and notebooks."""
    labelled, warning = loops.run(_label(client, table, questions, **options))
    if warning:
        warnings.warn(warning, RuntimeWarning, stacklevel=2)
    return labelled


async def _label(
    client: DecisionClient | None, table: Frame, questions: Askable | None, **options: Unpack[LabelOptions]
) -> tuple[Frame, str | None]:
    if unknown := options.keys() - LabelOptions.__annotations__.keys():
        raise TypeError(f"label() takes no {min(unknown)!r}; it takes {', '.join(LabelOptions.__annotations__)}.")
    path = None if (progress_file := options.get("progress_file")) is None else Path(progress_file)
    if options.get("saved_only"):
        if path is None or not path.exists():
            raise ValueError("saved_only needs the progress_file of an earlier run.")
        client = None
    else:
        minos_client(client, "client").check_open()
    asked = None if questions is None else questions_of(questions)
    if asked is not None and not asked:
        raise ValueError("There is no question.")
    source = _selection(asked is None, options).open(lambda selection: FrameSource(table, selection))
    summary = Summary()
    with nullcontext(Progress()) if path is None else open_progress(path, "progress_file") as progress:
        run = TableRun(client, source, asked, progress, _run_options(options), summary)
        await run.resume()
        await run.ask()
        layout = run.layout()
        cells: list[Any] = []  # row after row: a list for each would be more for the garbage collector to walk
        async for _, outcome in run.outcomes():
            cells += layout.values(outcome)
    warning = summary.degraded("retry_degraded=True and a progress_file")
    if summary.stopped:
        warning = (
            f"{summary.failed:,} of {summary.rows:,} rows have no answer. The run stopped, because {summary.stopped}"
        )
    return source.with_columns(layout.types, cells), warning


def _selection(own_questions: bool, options: LabelOptions) -> Selection:
    column = options.get("column")
    is_several = isinstance(column, Iterable) and not isinstance(column, str)  # such as a frame's `columns`
    names: list[Any] = [] if column is None else [*column] if is_several else [column]
    if column is not None and not names:
        raise ValueError("column names no column.")
    ids, keys = (None if name is None else str(name) for name in map(options.get, ("id_column", "erasure_key_column")))
    return Selection(tuple(map(str, names)), own_questions, ids, keys)


def _run_options(options: LabelOptions) -> RunOptions:
    if not (max_wait := check_number(options.get("max_wait", DEFAULT_MAX_WAIT), "max_wait")) >= 0:
        raise ValueError("max_wait must be 0 or more seconds.")
    return RunOptions(
        concurrency=checked_concurrency(options.get("concurrency", DEFAULT_CONCURRENCY)),
        json_state=check_flag(options.get("json_state", False), "json_state"),
        details=check_flag(options.get("details", False), "details"),
        prices=Prices(options.get("prices")),
        retry_degraded=check_flag(options.get("retry_degraded", False), "retry_degraded"),
        max_wait=max_wait,
        progress_bar=options.get("progress_bar"),
    )


def narwhals_type(kind: ColumnType) -> Any:
    """The type of an added column, for Polars, Arrow and Parquet."""
    return nw.Struct(dict.fromkeys(kind, nw.Float64())) if isinstance(kind, tuple) else _NARWHALS_TYPES[kind]


def check_questions_column(source: Source, is_nested: bool) -> None:
    """Refuse questions in a struct, which gives each row the fields of all rows and so mixes up their options."""
    if is_nested:
        raise ValueError(f"{source.name} must hold each row's {QUESTIONS_COLUMN} as JSON text, not as a struct.")


class FrameSource(Source):
    """A table in memory. Every row counts, and rows are numbered from 0."""

    def __init__(self, table: Any, selection: Selection) -> None:
        super().__init__("The table", selection)
        self._frame: Any = nw.from_native(table, pass_through=True)
        if not isinstance(self._frame, nw.DataFrame):
            message = f"table must be a pandas or Polars DataFrame or a PyArrow Table, not {type_name(table)}."
            if isinstance(self._frame, nw.LazyFrame):
                message += " Collect a lazy frame first, or label each of its partitions."
            raise TypeError(message)
        self.columns = {key: str(key) for key in self._frame.columns}
        keys = [*self.columns]
        self._wanted = {name: keys[at] for name, at in self._positions([*self.columns.values()]).items()}
        if selection.own_questions:
            check_questions_column(self, self._frame.get_column(self._wanted[QUESTIONS_COLUMN]).dtype.is_nested())
        self.count = len(self._frame)

    def _advice(self) -> str:
        return " Name the state's column with column=."

    def rows(self, all_cells: bool = False) -> Iterator[Row]:
        columns = {key: self._frame.get_column(key) for key in (self.columns if all_cells else self._wanted.values())}
        for start in range(0, self.count, _CHUNK_ROWS):
            chunk = [column[start : start + _CHUNK_ROWS].to_list() for column in columns.values()]
            for number, values in enumerate(zip(*chunk, strict=True), start):
                cells = dict(zip(columns, values, strict=True))
                yield Row(number, 0, cells, {name: cells[key] for name, key in self._wanted.items()})

    def index(self) -> Sequence[object]:
        """What the table's library calls each row: the index in pandas, and elsewhere its position."""
        index = nw.maybe_get_index(self._frame)
        return range(self.count) if index is None else [*index]

    def with_columns(self, types: Mapping[str, ColumnType], cells: list[Any]) -> Any:
        """A table of the same kind, with these columns after its own. `cells` has their values, row after row."""
        frame = self._frame
        columns = [(name, kind, cells[at :: len(types)]) for at, (name, kind) in enumerate(types.items())]
        if not frame.implementation.is_pandas_like():
            backend = frame.implementation
            added = [
                nw.new_series(name, values, narwhals_type(kind), backend=backend) for name, kind, values in columns
            ]
            return frame.with_columns(added).to_native()
        pandas, table = nw.get_native_namespace(frame), frame.to_native()
        for at, (name, kind, values) in enumerate(columns):
            if not at % 64:  # a copy also joins the columns' blocks, of which pandas wants fewer than 100
                table = table.copy()
            table[name] = pandas.Series(values, dtype=_PANDAS_TYPES.get(kind, object)).array
        return table
