"""The progress file: a SQLite database beside the output that holds each answer from the moment it arrives.

    job(part, digest)              what the answers are to: the questions, the model and the column
    answers(row, digest, response) each answered row's position and digest, and its response in the Minos JSON form
    outputs(digest)                each output file written, which alone may be replaced

It is also the lock between runs, which the system lifts however the process ends.
"""

import asyncio
import hashlib
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path

from .._core.jsons import dumps, loads
from ..minos import DecisionResponse, QuestionSet
from ..minos.json_form import response_from_json, response_to_json
from .sources import Source

FORMAT_VERSION = 1
"""The progress file's version, kept as SQLite's `user_version`."""

_APPLICATION_ID = int.from_bytes(b"MnBr")
_SCHEMA = (
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT_VERSION}",
    "CREATE TABLE job (part TEXT PRIMARY KEY, digest BLOB NOT NULL)",
    "CREATE TABLE answers (row INTEGER PRIMARY KEY, digest BLOB NOT NULL, response TEXT NOT NULL)",
    "CREATE TABLE outputs (digest BLOB PRIMARY KEY)",
)


@contextmanager
def open_store(path: Path) -> Iterator["Store"]:
    """The progress file at `path`, made if there is none, and locked."""
    try:
        with closing(sqlite3.connect(path, timeout=1, isolation_level=None)) as database:
            yield Store(path, database)
    except sqlite3.DatabaseError as error:
        if getattr(error, "sqlite_errorname", "").startswith("SQLITE_BUSY"):
            raise ValueError(f"Another run is writing to this --out: it holds {path}.") from None
        if isinstance(error, sqlite3.OperationalError):
            raise OSError(f"{path}: {error}.") from None
        raise _unusable(path, f"it is damaged or is not a progress file ({error})") from None


def _unusable(path: Path, reason: str) -> ValueError:
    return ValueError(f"{path} cannot be used: {reason}. Choose another --out.")


class Store:
    """An open progress file."""

    def __init__(self, path: Path, database: sqlite3.Connection) -> None:
        self.path = path
        self._database = database
        self._run = run = database.execute
        run("PRAGMA locking_mode = EXCLUSIVE")
        run("BEGIN EXCLUSIVE")
        if not run("SELECT 1 FROM sqlite_master").fetchall():
            for statement in _SCHEMA:
                run(statement)
        if run("PRAGMA application_id").fetchone() != (_APPLICATION_ID,):
            raise _unusable(path, "it is not a progress file")
        if (version := run("PRAGMA user_version").fetchone()[0]) != FORMAT_VERSION:
            raise _unusable(path, f"it has format version {version}, and this program reads {FORMAT_VERSION}")
        run("COMMIT")
        # Each answer then reaches the system at once, and outlives the process, without waiting for the disk.
        run("PRAGMA journal_mode = WAL").fetchall()
        run("PRAGMA synchronous = NORMAL")

    def claim(self, job: Mapping[str, bytes], source: Source) -> int:
        """Take the file for this job and input, and count the rows already answered. Other results are refused.

        An input counts as the same while every answered row is in its place, so failed rows may be mended and
        new ones added at the end.
        """
        digests = {part: hashlib.sha256(given).digest() for part, given in job.items()}
        answered: int = self._run("SELECT count(*) FROM answers").fetchone()[0]
        if not answered:
            for pair in digests.items():
                self._run("INSERT OR REPLACE INTO job VALUES (?, ?)", pair)
            return 0
        stored = dict(self._run("SELECT part, digest FROM job"))
        for part, digest in digests.items():
            if stored.get(part) != digest:
                raise self._other_results(f"this run differs in its {part}")
        rows = enumerate(source.rows())
        for number, digest in self._run("SELECT row, digest FROM answers ORDER BY row"):
            row = next((row for position, row in rows if position == number), None)
            if row is None or row.digest() != digest:
                differs = "has fewer rows" if row is None else f"has another row on line {row.line}"
                raise self._other_results(f"{source.path} {differs}")
        return answered

    def _other_results(self, difference: str) -> ValueError:
        return ValueError(
            f"This --out belongs to other results: {difference}. "
            f"Choose another --out, or delete the old one and {self.path} to start again."
        )

    def answer(self, number: int, digest: bytes, questions: QuestionSet) -> DecisionResponse | None:
        """The response that was kept for a row, if any."""
        found = self._run("SELECT response FROM answers WHERE row = ? AND digest = ?", (number, digest)).fetchone()
        try:
            return None if found is None else response_from_json(loads(found[0]), questions)
        except ValueError as error:
            raise _unusable(self.path, f"an answer in it is damaged ({error})") from None

    async def keep(self, number: int, digest: bytes, response: DecisionResponse) -> None:
        """Keep a row's response. Those that arrive in one turn of the event loop share the first one's commit."""
        encoded = dumps(response_to_json(response)).decode()
        if is_first := not self._database.in_transaction:
            self._run("BEGIN")
        self._run("INSERT OR REPLACE INTO answers VALUES (?, ?, ?)", (number, digest, encoded))
        if is_first:
            try:
                await asyncio.sleep(0)
            finally:
                self._database.commit()

    def wrote(self, path: Path) -> bool:
        """Whether the file is, byte for byte, an output of this progress file's runs."""
        return bool(self._run("SELECT 1 FROM outputs WHERE digest = ?", (_file_digest(path),)).fetchall())

    def note_output(self, path: Path) -> None:
        """Remember the file as an output, on the disk itself, before it takes the output's name."""
        self._run("PRAGMA synchronous = FULL")
        self._run("INSERT OR REPLACE INTO outputs VALUES (?)", (_file_digest(path),))


def _file_digest(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()
