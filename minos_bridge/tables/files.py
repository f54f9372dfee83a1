"""Labels a file: the formats, and an output that never replaces what something else wrote."""

import codecs
import os
import re
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

from ..minos import DecisionClient, QuestionSet
from .delimited import DelimitedSource, DelimitedWriter
from .header import MAX_TITLE_ROWS
from .progress import ProgressFile, open_progress
from .run import RunOptions, Summary, TableRun
from .source import DEFAULT_COLUMN, Selection, Source, Writer, matching
from .text import JsonSource, JsonWriter, PlainTextSource, TextFile, filled_lines, opening

FORMATS = {
    ".csv": "csv",
    ".tsv": "tsv",
    ".tab": "tsv",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "json",
    ".parquet": "parquet",
    ".pq": "parquet",
    ".xlsx": "xlsx",
}

_UNREAD_SUFFIXES = re.compile(r"\.(ya?ml|xml|x?html?|toml|rtf|pdf|docx?|xls|xlsb|ods|numbers|feather|arrow|gz|zip|zst)")
_STRUCTURED = re.compile(
    r"""<[?!] | <[\w:.-]+ (\ [^>\n]*)? > \s* <   # XML or HTML
    | [\[{] [ \t]* \n                           # indented JSON
    | %YAML | --- [ \t]* \n                     # YAML with a marker
    | [\w-]+: [ \t]* \n \ * (-\  | \ [\w-]+:)   # a key above a list or a mapping
    | -\ [\w-]+: [^\n]* \n \ \ + [\w-]+:        # a list of mappings""",
    re.VERBOSE,
)


def input_format(path: Path) -> str | None:
    """The format that a file's extension stands for, if any."""
    return {**FORMATS, ".xlsm": "xlsx"}.get(path.suffix.lower())


def open_source(
    path: Path, selection: Selection, *, form: str | None = None, encoding: str | None = None, sheet: str | None = None
) -> Source:
    """The file at `path`, in the format `form` or that of its extension."""
    if not stat.S_ISREG(path.stat().st_mode):
        raise ValueError("--input must be a regular file, since it is checked to its end before the first call.")
    form = form or input_format(path)
    if sheet is not None and form != "xlsx":
        raise ValueError(f"--sheet is for an .xlsx workbook, which {path} is not.")
    if encoding is not None and form in ("xlsx", "parquet"):
        raise ValueError(f"--encoding is for a text file, which {path} is not.")
    if form == "xlsx":
        from .excel import WorkbookSource

        return selection.open(lambda columns: WorkbookSource(path, columns, sheet))
    if form == "parquet":
        from .parquet import ParquetSource

        return selection.open(lambda columns: ParquetSource(path, columns))

    file = TextFile(path, _other_encoding(encoding))
    if form is None and (_UNREAD_SUFFIXES.fullmatch(path.suffix.lower()) or _STRUCTURED.match(opening(file))):
        raise ValueError(
            f"{path} seems to be a structured file, whose lines are not rows. Save it as CSV, JSON, Parquet or .xlsx, "
            "or name its format with --format. With --format text, each line is asked about."
        )
    opening(file)  # refuses an empty file
    if form == "text" and selection.state:
        raise ValueError("A plain text file has no columns, so --format text takes no --column.")
    if form is None:
        # Spreadsheets give a tab-separated file the extension .txt.
        top = (text.split("\t") for _, _, text in islice(filled_lines(file), MAX_TITLE_ROWS + 1) if "\t" in text)
        is_table = selection.names or selection.is_heading or any(matching(cells, DEFAULT_COLUMN) for cells in top)
        form = "tsv" if is_table else "text"
    if form in ("csv", "tsv"):
        return selection.open(lambda columns: DelimitedSource(file, columns, "," if form == "csv" else "\t"))
    return selection.open(lambda columns: (PlainTextSource if form == "text" else JsonSource)(file, columns))


def _other_encoding(encoding: str | None) -> str | None:
    """The encoding, unless it is UTF-8."""
    try:
        "".encode(encoding or "utf-8")  # a codec that is not for text, such as base64, fails here
        return None if codecs.lookup(encoding or "utf-8").name in ("utf-8", "utf-8-sig") else encoding
    except (LookupError, UnicodeError):
        raise ValueError(
            f"{encoding!r} is not a text encoding. Some are utf-8, utf-16, cp1252 and shift_jis."
        ) from None


def output_format(path: Path) -> str:
    """The format that the name of `--out` asks for. Its folder must exist."""
    if path.suffix.lower() not in FORMATS:
        raise ValueError(
            f"The name of --out must end in .csv, .tsv, .jsonl, .json, .parquet or .xlsx, which sets its format: {path}"
        )
    if not (folder := Path(os.path.realpath(path)).parent if path.is_symlink() else path.parent).is_dir():
        raise ValueError(f"There is no folder {folder} for --out.")
    return FORMATS[path.suffix.lower()]


def create_writer(form: str, source: Source) -> Writer:
    """The writer of a format."""
    if form == "xlsx":
        from .excel import WorkbookWriter

        return WorkbookWriter(source)
    if form == "parquet":
        from .parquet import ParquetWriter

        return ParquetWriter(source)
    if form in ("json", "jsonl"):
        return JsonWriter(source, as_array=form == "json")
    return DelimitedWriter(source, "," if form == "csv" else "\t")


class OutputFile:
    """An output and its two helper files. Rows are written to `partial`, which is then renamed to `path`.

    `progress` remembers each output that was written, so that no other file is ever replaced. By default it is beside
    the output, and holds the answers too.
    """

    def __init__(self, path: Path, input_path: Path, progress: Path | None = None) -> None:
        self.form = output_format(path)
        self.path = path = Path(os.path.realpath(path)) if path.is_symlink() else path
        self.partial = path.with_name(f"{path.name}.partial")
        self.progress = progress or path.with_name(f"{path.name}.progress")
        for file in (path, self.partial, self.progress):
            if file.exists() and file.samefile(input_path):
                raise ValueError(f"{file} is the input, which is never overwritten. Choose another --out.")
            if file.exists() and not file.is_file():
                raise ValueError(f"{file} is not a regular file. Choose another --out.")
        for file in (path, self.partial):
            if _has_content(file) and not self.progress.exists():
                raise ValueError(f"{file} exists, and there is no {self.progress} to resume. Choose another --out.")

    def check_unchanged(self, progress: ProgressFile) -> None:
        """Refuse an output that was edited or replaced since it was written."""
        if _has_content(self.path) and not progress.wrote(self.path):
            raise ValueError(
                f"{self.path} was changed by something else, and will not be overwritten. Rename it and run again: "
                "the finished rows are kept."
            )

    @contextmanager
    def replacing(self, progress: ProgressFile) -> Iterator[Path]:
        """The file for the rows. It takes the output's name if the block ends well, and is removed if not."""
        self.partial.unlink(missing_ok=True)
        try:
            with self.partial.open("xb") as file:
                if self.path.exists():  # as private as the old one from the start, but writable
                    self.partial.chmod(stat.S_IMODE(self.path.stat().st_mode) | stat.S_IWUSR)
                yield self.partial
                os.fsync(file.fileno())
            if self.path.exists():
                shutil.copymode(self.path, self.partial)
            progress.note_output(self.partial)
            self.check_unchanged(progress)
            self.partial.replace(self.path)
        finally:
            self.partial.unlink(missing_ok=True)


def _has_content(path: Path) -> bool:
    return path.exists() and path.stat().st_size > 0


async def label_file(
    client: DecisionClient | None,
    source: Source,
    output: OutputFile,
    questions: QuestionSet | None,
    options: RunOptions,
    summary: Summary,
) -> None:
    """Resume, ask and write. A run that stops writes nothing; with no client, the saved answers are written out.

    `summary` is filled in as the run goes, so it also holds after an interruption.
    """
    if client is None and not output.progress.exists():
        raise ValueError(f"There are no saved answers to write out: {output.progress} does not exist.")
    writer = create_writer(output.form, source)
    with open_progress(output.progress, "--out") as progress:
        await label_into(output, progress, writer, TableRun(client, source, questions, progress, options, summary))


async def label_into(output: OutputFile, outputs: ProgressFile, writer: Writer, run: TableRun) -> None:
    """Resume a run, ask, and write its output. `outputs` is the open progress file that remembers the outputs."""
    source, tell = writer.source, run.options.tell
    await run.resume()
    output.check_unchanged(outputs)
    for notes in (source.notes, writer.notes):
        while notes:  # once, though several runs share them
            tell(notes.pop(0))
    if resumed := run.summary.resumed:
        tell(f"Resuming: {resumed:,} of {source.count:,} rows are already answered.")
    await run.ask()
    if run.summary.stopped:
        return
    layout = run.layout()
    run.summary.error_column = layout.error_column
    with output.replacing(outputs) as path, writer.open(path, layout.types) as write:
        async for row, outcome in run.outcomes(writer.needs_cells):
            write(row, layout.values(outcome))
