"""`score`: a report on stored answers, from whichever files and data frames hold them."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ..minos.typed.classes import Askable, questions_of
from ..stages.costs import PriceList, Prices
from ..tables.columns import answer_stem
from ..tables.files import input_format, open_source
from ..tables.source import Selection, folded
from .fitting import check_target
from .labelled import EXPECTED_COLUMN, Reading, Table
from .labels import Levels
from .logs import kind_of_file, read_log, read_minos_run
from .report import Report, build_report
from .runs import Run


def score(
    labelled: Any,
    questions: Askable | None = None,
    *,
    accuracy: float = 0.95,
    confidence: float = 0.9,
    id_column: str | None = None,
    column: str | Sequence[str] = (),
    levels: Levels = "auto",
    model: str | None = None,
    prices: "PriceList | None" = None,
    show_states: bool = False,
    encoding: str | None = None,
    sheet: str | None = None,
) -> Report:
    """The report on stored answers, as `minos-bridge report` makes it. It calls nobody.

    Args:
        labelled: A table from `tables.label`, or the path of a labelled output, a decision log or a run of
            Minos.NET's; or several in a list, or in a mapping by name, of which the first is the baseline. A table
            with no answers is a data set: it gives the others their true labels, by id.
        questions: What was asked. Without them, a table has its own in `questions`, or else they are inferred.
        accuracy: The target that thresholds are fitted for.
        confidence: The confidence with which they meet it.
        id_column: The column of row ids. By default `id`, else a pandas index, else the row's place.
        column: The state's column or columns, for `show_states`. By default `text` or `state`.
        levels: Whether a Score's label `3` is one of its `names`, or one of its `numbers` from 0.
        model: The served model of answers that name none.
        prices: For calls that report tokens but no cost.
        show_states: Show the states of the surest wrong answers.
        encoding: That of text files, if it is not UTF-8.
        sheet: That of workbooks.
    """
    check_target(accuracy, confidence)
    reading = Reading(
        questions=None if questions is None else questions_of(questions),
        id_column=id_column,
        columns=[column] if isinstance(column, str) else column,
        levels=levels,
        model=model,
        prices=Prices(prices),
        show_states=show_states,
        encoding=encoding,
        sheet=sheet,
    )
    if isinstance(labelled, Mapping):
        named = [(str(name), source) for name, source in labelled.items()]
    else:
        named = with_names(labelled if isinstance(labelled, list | tuple) else [labelled])
    return build_report(read_runs(named, reading), accuracy=accuracy, confidence=confidence, show_states=show_states)


def with_names(sources: Sequence[Any]) -> list[tuple[str, Any]]:
    """Names each file's run after the file: by its stem, or by as much of its path as sets it apart."""
    paths = {Path(source) for source in sources if _is_path(source)}

    def name(path: Path) -> str:
        others = [other for other in paths - {path} if other.stem == path.stem]
        tails = (path.parts[-size:] for size in range(1, len(path.parts) + 1))
        own = next((tail for tail in tails if all(other.parts[-len(tail) :] != tail for other in others)), path.parts)
        return Path(*own).as_posix() if others else path.stem

    return [(name(Path(source)) if _is_path(source) else "run", source) for source in sources]


def _is_path(source: object) -> bool:
    return isinstance(source, str | os.PathLike)


def read_runs(named: Sequence[tuple[str, Any]], reading: Reading, *, has_baseline: bool = False) -> list[Run]:
    """The runs in these files and frames, in order. With `has_baseline`, the first is only there to compare with."""
    if len(named) > 1 and reading.states_by_place is None:
        reading.states_by_place = {}
    kinds = [kind_of_file(Path(source)) if _is_path(source) else "table" for _, source in named]
    tables = {at: _open_table(named[at][1], reading) for at, kind in enumerate(kinds) if kind == "table"}
    data_sets = {at: table for at, table in tables.items() if not table.answered_keys}
    for at, table in data_sets.items():
        if len(data_sets) == len(named) or (has_baseline and not at) or not table.read_labels(as_data_set=True):
            of = "" if reading.questions is None else " to these questions"
            raise ValueError(
                f"{table.source.name} has no answers{of}. Get them with `minos-bridge eval` or `tables.label`. To use "
                "it as a data set, give it beside the answers, with true labels in `expected` or in columns named "
                "after the --questions."
            )
    runs: list[Run] = []
    for at, (name, source) in enumerate(named):
        is_baseline = has_baseline and not at
        if kinds[at] == "log":
            runs += read_log(Path(source), name, reading)[: 1 if is_baseline else None]
        elif kinds[at] == "run":
            runs.append(read_minos_run(Path(source), name, reading))
        elif at not in data_sets:
            runs.append(tables[at].read_answers(name, is_baseline=is_baseline))
    if has_baseline:
        runs[0].exports_thresholds = False
    for run in runs if data_sets else ():
        if not any(str(row_id) in reading.items for row_id in run.ids):
            run.notes.append("None of its rows has an id of the data set, so it takes no labels from there.")
    return runs


def _open_table(source: Any, reading: Reading) -> Table:
    labels = {EXPECTED_COLUMN, *map(folded, reading.questions or ())}
    selection = Selection(is_heading=lambda name: answer_stem(name) is not None or folded(name) in labels)
    if _is_path(source):
        form = input_format(Path(source))  # the options apply to those of a report's files that they can
        encoding = None if form in ("xlsx", "parquet") else reading.encoding
        sheet = reading.sheet if form == "xlsx" else None
        return Table(open_source(Path(source), selection, encoding=encoding, sheet=sheet), reading)
    from ..tables.frames import FrameSource

    frame = FrameSource(source, selection)
    return Table(frame, reading, frame.index())
