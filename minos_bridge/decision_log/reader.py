"""Reads a decision log of any size in flat memory."""

import dataclasses
import os
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple

from .._core.checks import check_text
from .._core.jsons import loads
from . import log_file
from .lines import VERSIONS, outcome_from, record_from
from .records import DecisionRecord
from .writer import LOGGER

if TYPE_CHECKING:
    from sqlite3 import Connection

# Any later line may replace, erase or add to a record, so the whole file is indexed first, on disk.
_SCHEMA = """
    CREATE TABLE records (offset INTEGER PRIMARY KEY, id TEXT UNIQUE, erasure_key TEXT);
    CREATE INDEX by_erasure_key ON records (erasure_key) WHERE erasure_key IS NOT NULL;
    CREATE TABLE outcomes (id TEXT, offset INTEGER, number INTEGER, PRIMARY KEY (id, offset)) WITHOUT ROWID;
"""
_ORPHANS = "SELECT number FROM outcomes WHERE id NOT IN (SELECT id FROM records) ORDER BY number"
_ERASED_BY = {"erasureKey": "erasure_key", "decisionId": "id"}


class LogProblem(NamedTuple):
    """A line that was skipped, counted from 1. The reason never quotes it."""

    line_number: int
    reason: str


def read_decisions(
    path: str | os.PathLike[str], *, on_problem: Callable[[LogProblem], object] | None = None
) -> Iterator[DecisionRecord]:
    """Each decision in the log, in the order recorded and with its outcomes.

    A line that is bad, cut short or about no known decision is skipped, and passed to `on_problem` or else
    logged as a warning. When an id recurs, its last record counts, with all of that id's outcomes.
    """
    import sqlite3

    def warn(problem: LogProblem) -> None:
        LOGGER.warning("Line %d of %s is skipped. %s", problem.line_number, os.fspath(path), problem.reason)

    report = on_problem or warn
    with open(path, "rb") as file, closing(sqlite3.connect("", check_same_thread=False)) as index:
        index.executescript(_SCHEMA)
        last = 0
        for number, offset, line in log_file.pieces(file):
            if number != last and line.strip() and (reason := _index(index, number, offset, line)):
                report(LogProblem(number, reason))
            last = number
        # Only now, because one process may write an outcome before another has written its decision.
        for (number,) in index.execute(_ORPHANS):
            report(LogProblem(number, "It is an outcome of a decision that the log does not hold."))
        for offset, decision_id in index.execute("SELECT offset, id FROM records ORDER BY offset"):
            line = _line_at(file, offset)
            record = record_from(line, loads(line))
            later = index.execute("SELECT offset FROM outcomes WHERE id = ? ORDER BY offset", (decision_id,))
            outcomes = tuple(outcome_from(loads(_line_at(file, each))) for (each,) in later)
            yield dataclasses.replace(record, outcomes=outcomes) if outcomes else record


def _line_at(file: BinaryIO, offset: int) -> bytes:
    file.seek(offset)
    return file.readline(log_file.MAX_LINE_BYTES)


def _index(index: "Connection", number: int, offset: int, line: bytes) -> str | None:
    """Apply one line to the index, or say why not."""
    try:
        members = loads(line)
    except ValueError:
        if len(line) >= log_file.MAX_LINE_BYTES:
            return f"It is longer than {log_file.MAX_LINE_BYTES} bytes."
        return "It is not JSON, or was cut short."
    if not isinstance(members, dict) or members.get("kind") not in ("record", "outcome", "erasure"):
        return "It is not a record, an outcome or an erasure."
    if type(members.get("version")) is not int or members["version"] not in VERSIONS:
        return "It has no version that this release reads."
    try:
        _apply(index, number, offset, line, members)
    except (KeyError, TypeError, ValueError):
        return f"It is not a valid {members['kind']}."
    return None


def _apply(index: "Connection", number: int, offset: int, line: bytes, members: dict[str, Any]) -> None:
    if members["kind"] == "record":
        record = record_from(line, members)
        index.execute("REPLACE INTO records VALUES (?, ?, ?)", (offset, record.decision_id, record.erasure_key))
    elif members["kind"] == "outcome":
        outcome_from(members)
        decision_id = check_text(members["decisionId"], "decisionId")
        index.execute("INSERT INTO outcomes VALUES (?, ?, ?)", (decision_id, offset, number))
    else:
        (member,) = (each for each in _ERASED_BY if members.get(each) is not None)
        erased, value = f"FROM records WHERE {_ERASED_BY[member]} = ?", (check_text(members[member], member),)
        index.execute(f"DELETE FROM outcomes WHERE id IN (SELECT id {erased})", value)
        index.execute(f"DELETE {erased}", value)
