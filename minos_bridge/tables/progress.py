"""The progress file: a SQLite database that holds each answer from the moment it arrives.

    job(part, digest)              what the answers depend on: the questions, the providers and the state's columns
    answers(row, digest, response) each answered row's position and digest, and its response in the Minos JSON form
    outputs(digest)                each output file written, which alone may be replaced

Temporary tables hold one run's failures, and the first row that made each request. The file is also the lock between
runs, which the system lifts however the process ends. A run that has no progress file keeps the same in memory.
"""

import asyncio
import hashlib
import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from .._core.jsons import dumps, loads
from ..minos import DecisionClient, DecisionClientMetadata, DecisionErrorKind, QuestionSet
from ..minos.json_form import present, questions_to_bytes, response_from_json, response_to_json
from ..providers.settings import RequestSettings
from ..stages import DelegatingDecisionClient, EscalatingDecisionClient, FallbackDecisionClient
from .columns import Failure, Outcome
from .source import folded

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
_TEMPORARY = (
    "CREATE TEMP TABLE failures (row INTEGER PRIMARY KEY, digest BLOB, message TEXT, kind TEXT, latency REAL)",
    "CREATE TEMP TABLE requests (key BLOB PRIMARY KEY, row INTEGER) WITHOUT ROWID",
)
# The nth answer of a digest goes to its nth row. The one that was paid for comes before its copies.
_MOVE_ANSWERS = (
    """CREATE TEMP TABLE moved AS
       SELECT old.row AS old_row, coalesce(new.row, -row_number() OVER ()) AS row, digest, response
       FROM (SELECT *, row_number() OVER (PARTITION BY digest ORDER BY instr(response, '"cached":true') > 0, row) AS nth
             FROM answers) AS old
       LEFT JOIN (SELECT *, row_number() OVER (PARTITION BY digest ORDER BY row) AS nth FROM new_rows) AS new
       USING (digest, nth)""",
    "DELETE FROM answers WHERE row IN (SELECT old_row FROM moved WHERE old_row != row)",
    "INSERT INTO answers SELECT row, digest, response FROM moved WHERE old_row != row",
)

# The names of a job's parts. They are stored, and they are shown in messages.
_PROVIDERS = "provider, address, model or routing"
_SETTINGS = "extra_body, chat settings or own code"
_WORDING = "local model's wording"


def job_parts(
    questions: QuestionSet | None,
    client: DecisionClient | None,
    columns: Sequence[str],
    json_state: bool,
    code_version: str | None = None,
) -> dict[str, bytes | None]:
    """What a run's answers depend on besides its rows. A part that is None must be absent from the progress file.

    Their form is part of that file's version. It is not the cache's description of a client: a cache may forget when
    a key is replaced or the program updated, and a run must not.
    """
    parts: dict[str, bytes | None] = {
        "questions": b"" if questions is None else questions_to_bytes(questions),
        "--column or --json-state": dumps([[*map(folded, columns)], json_state]),
    }
    if client is not None:
        settings: dict[str, list[str | None]] = {_WORDING: [], _SETTINGS: [code_version] if code_version else []}
        parts[_PROVIDERS] = dumps(_describe(client, settings))
        parts.update((part, dumps(digests) if any(digests) else None) for part, digests in settings.items())
    return parts


def job_digest(job: Mapping[str, bytes | None]) -> str:
    """A short name for a job, for a folder that keeps a progress file for each."""
    return hashlib.sha256(dumps({part: data.hex() for part, data in job.items() if data is not None})).hexdigest()[:16]


def _describe(client: DecisionClient, settings: dict[str, list[str | None]]) -> list[Any]:
    """The routing and each provider. Each provider's digest of its settings is added to `settings`."""
    if isinstance(client, EscalatingDecisionClient):
        rule = sorted(client.thresholds.items()) if client.fitted is None else client.fitted.to_json()
        thresholds = client.default_threshold, rule
        return ["escalation", *thresholds, _describe(client.inner, settings), _describe(client.target, settings)]
    if isinstance(client, DelegatingDecisionClient):
        inner, *others = (_describe(asked, settings) for asked in (client.inner, *client.clients().values()))
        return (
            ["fallback" if isinstance(client, FallbackDecisionClient) else "other", inner, *others] if others else inner
        )
    metadata = client.get_service(DecisionClientMetadata) or DecisionClientMetadata("")
    is_local, request_settings = metadata.provider_name == "local", client.get_service(RequestSettings)
    settings[_WORDING if is_local else _SETTINGS].append(request_settings.digest if request_settings else None)
    # The address of a local model from the Hub changes once it is downloaded, and adds nothing to its name.
    from_hub = is_local and not (metadata.endpoint or "").startswith("file:")
    return [metadata.provider_name, None if from_hub else metadata.endpoint, metadata.default_model]


@contextmanager
def open_progress(path: Path, option: str) -> Iterator["ProgressFile"]:
    """The progress file at `path`, made if there is none, and locked. `option` is how the user chose it."""
    try:
        with closing(sqlite3.connect(path, timeout=1, isolation_level=None)) as database:
            yield ProgressFile(path, option, database)
    except sqlite3.DatabaseError as error:
        if getattr(error, "sqlite_errorname", "").startswith("SQLITE_BUSY"):
            raise ValueError(f"Another run is writing to this {option}: it holds {path}.") from None
        if isinstance(error, sqlite3.OperationalError):
            raise OSError(f"{path}: {error}.") from None
        raise _unusable(path, option, f"it is damaged or is not a progress file ({error})") from None


def _unusable(path: Path, option: str, reason: str) -> ValueError:
    return ValueError(f"{path} cannot be used: {reason}. Choose another {option}.")


class Progress:
    """A run's outcomes, in memory. Rows are known by their position, from 0."""

    def __init__(self) -> None:
        self._outcomes: dict[int, Outcome] = {}
        self._requests: dict[bytes, int] = {}

    def save(self, number: int, digest: bytes, outcome: Outcome) -> None:
        """Keep a row's outcome. Only a file keeps its digest."""
        self._outcomes[number] = outcome

    async def commit(self) -> None:
        """Make what was saved outlive the process, where there is a file."""

    def answer(self, number: int, questions: QuestionSet) -> tuple[bytes, Outcome] | None:
        """What was saved for a row that has an answer."""
        return b"", self._outcomes[number]

    def failure(self, number: int) -> tuple[bytes, Outcome] | None:
        """What this run saved for a row that has no answer."""
        return (b"", self._outcomes[number]) if number in self._outcomes else None

    def is_routed(self) -> bool:
        """Whether any saved answer says who gave it."""
        return any(getattr(outcome.result, "path", None) for outcome in self._outcomes.values())

    def add_request(self, key: bytes, number: int) -> bool:
        """Note that a row makes this request. False if another row already does."""
        return self._requests.setdefault(key, number) == number

    def first_row(self, key: bytes) -> int | None:
        """The row that was asked for all that make this request."""
        return self._requests.get(key)


class ProgressFile(Progress):
    """An open progress file."""

    def __init__(self, path: Path, option: str, database: sqlite3.Connection) -> None:
        self.path = path
        self._option = option
        self._database = database
        self._run = run = database.execute
        self._unwritten: list[tuple[int, bytes, Outcome]] = []
        run("PRAGMA locking_mode = EXCLUSIVE")
        run("BEGIN EXCLUSIVE")
        if not run("SELECT 1 FROM sqlite_master").fetchall():
            for statement in _SCHEMA:
                run(statement)
        if run("PRAGMA application_id").fetchone() != (_APPLICATION_ID,):
            raise _unusable(path, option, "it is not a progress file")
        if (version := run("PRAGMA user_version").fetchone()[0]) != FORMAT_VERSION:
            raise _unusable(path, option, f"it has format version {version}, and this program reads {FORMAT_VERSION}")
        run("COMMIT")
        # Each answer then reaches the system at once, and outlives the process, without waiting for the disk.
        run("PRAGMA journal_mode = WAL").fetchall()
        run("PRAGMA synchronous = NORMAL")
        for statement in _TEMPORARY:
            run(statement)
        database.isolation_level = "DEFERRED"  # from here on, a write begins a transaction if none is open

    def claim(self, job: Mapping[str, bytes | None]) -> None:
        """Take the file for this job. One that holds answers to another job is refused."""
        digests = {part: None if data is None else hashlib.sha256(data).digest() for part, data in job.items()}
        if not self._run("SELECT 1 FROM answers LIMIT 1").fetchall():
            self._run("DELETE FROM job")
            self._database.executemany("INSERT INTO job VALUES (?, ?)", present(**digests).items())
        stored = dict(self._run("SELECT part, digest FROM job"))
        for part, digest in digests.items():
            if stored.get(part) == digest:
                continue
            difference = f"this run differs in its {part}"
            if part == _WORDING:
                difference += ", which has changed since the run began, so new answers would not be comparable"
            if part in (_PROVIDERS, _SETTINGS, _WORDING):
                saved_only = "--saved-only" if self._option.startswith("--") else "saved_only=True"
                difference += f". The saved answers are intact, and {saved_only} writes them out"
            raise self.other_results(difference)

    def other_results(self, difference: str) -> ValueError:
        """The error for a run that this file does not belong to."""
        old = "the old one and " if self._option.startswith("--") else ""
        return ValueError(
            f"This {self._option} belongs to other results: {difference}. "
            f"Choose another {self._option}, or delete {old}{self.path} to start again."
        )

    def answered_rows(self) -> Iterator[tuple[int, bytes]]:
        """The position and digest of each answered row, in order."""
        # In pages, because a half-read cursor keeps the file open and locked after its connection is closed.
        query, start = "SELECT row, digest FROM answers WHERE row >= ? ORDER BY row LIMIT 1000", 0
        while page := self._run(query, (start,)).fetchall():
            yield from page
            start = page[-1][0] + 1

    def follow_rows(self, digests: Iterable[bytes]) -> None:
        """Move each answer to the row that now has its digest. One with no row is kept at a negative position."""
        if self._run("SELECT 1 FROM answers LIMIT 1").fetchall():
            self._run("CREATE TEMP TABLE new_rows (row INTEGER PRIMARY KEY, digest BLOB)")
            self._database.executemany("INSERT INTO new_rows VALUES (?, ?)", enumerate(digests))
            for statement in _MOVE_ANSWERS:
                self._run(statement)
            self._database.commit()

    def is_routed(self) -> bool:
        return bool(self._run("""SELECT 1 FROM answers WHERE instr(response, '"answeredBy":') LIMIT 1""").fetchall())

    def answer(self, number: int, questions: QuestionSet) -> tuple[bytes, Outcome] | None:
        self._write()
        if (found := self._run("SELECT digest, response FROM answers WHERE row = ?", (number,)).fetchone()) is None:
            return None
        try:
            members = loads(found[1])
            response = response_from_json(members, questions)
            latency = None if (milliseconds := members.get("latencyMs")) is None else milliseconds / 1000
        except (ValueError, TypeError) as error:
            raise _unusable(self.path, self._option, f"an answer in it is damaged ({error})") from None
        return found[0], Outcome(response, latency, members.get("answeredBy"))

    def failure(self, number: int) -> tuple[bytes, Outcome] | None:
        self._write()
        found = self._run("SELECT digest, message, kind, latency FROM failures WHERE row = ?", (number,)).fetchone()
        if found is None:
            return None
        digest, message, kind, latency = found
        return digest, Outcome(Failure(message, kind and DecisionErrorKind(kind)), latency)

    def save(self, number: int, digest: bytes, outcome: Outcome) -> None:
        self._unwritten.append((number, digest, outcome))

    def _write(self) -> None:
        while self._unwritten:
            self._insert(*self._unwritten.pop(0))

    def _insert(self, number: int, digest: bytes, outcome: Outcome) -> None:
        result, latency, answered_by = outcome
        if isinstance(result, Failure):
            row = number, digest, result.message, result.kind and result.kind.value, latency
            self._run("INSERT OR REPLACE INTO failures VALUES (?, ?, ?, ?, ?)", row)
            return
        members = response_to_json(result)
        if latency is not None:
            members["latencyMs"] = round(latency * 1000, 3)
        if answered_by is not None:
            members["answeredBy"] = answered_by
        self._run("INSERT OR REPLACE INTO answers VALUES (?, ?, ?)", (number, digest, dumps(members).decode()))

    async def commit(self) -> None:
        """Commit at the event loop's next turn, so that answers that arrive together share one write."""
        try:
            await asyncio.sleep(0)
        finally:
            self._write()
            self._database.commit()

    def add_request(self, key: bytes, number: int) -> bool:
        return bool(self._run("INSERT OR IGNORE INTO requests VALUES (?, ?)", (key, number)).rowcount)

    def first_row(self, key: bytes) -> int | None:
        found = self._run("SELECT row FROM requests WHERE key = ?", (key,)).fetchone()
        return found and found[0]  # type: ignore[no-any-return]

    def wrote(self, path: Path) -> bool:
        """Whether the file is, byte for byte, an output of this progress file's runs."""
        return bool(self._run("SELECT 1 FROM outputs WHERE digest = ?", (_file_digest(path),)).fetchall())

    def note_output(self, path: Path) -> None:
        """Remember the file as an output, on the disk itself, before it takes the output's name."""
        self._database.commit()
        self._run("PRAGMA synchronous = FULL")
        self._run("INSERT OR REPLACE INTO outputs VALUES (?)", (_file_digest(path),))
        self._database.commit()


def _file_digest(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()
