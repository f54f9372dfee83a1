"""Takes decisions out of a log's file, with every byte that belongs to them, and keeps those on their way out of it.

A line may still be in another process's queue, or its call in flight. So an erasure leaves a note in the lock file,
of its time and a hash of what it erased, and every writer drops the older lines that match.
"""

import contextlib
import os
import re
import time
from collections.abc import Iterable, Iterator
from hashlib import sha256
from typing import Any, BinaryIO, TypeAlias

from pydantic_core import from_json

from .._core.jsons import dumps
from . import log_file

NOTE_SECONDS = 3600.0
"""The age past which an erasure's note is removed by the next erasure."""

_NOTE = re.compile(rb"^([0-9a-f]{16}) ([0-9]+\.[0-9]+)", re.MULTILINE)
_FILE_TIME_STEP = 2.0  # the coarsest that a file system keeps

Pending: TypeAlias = tuple[bytes, float, str, str | None]
"""A line not yet in the file, the `time.time()` at which its call began, its decision's id and its erasure key."""


def still_wanted(lock: BinaryIO, lines: list[Pending]) -> list[bytes]:
    """The lines that no erasure has overtaken."""
    status = os.fstat(lock.fileno())
    if not status.st_size or status.st_mtime + _FILE_TIME_STEP < min(began for _, began, _, _ in lines):
        return [line for line, _, _, _ in lines]
    notes = _notes(lock)
    by_key = {
        _mark("decisionId", decision): erased
        for _, began, decision, key in lines
        if key and began <= (erased := notes.get(_mark("erasureKey", key), 0))
    }
    if by_key:  # their outcomes know them only by id
        _keep(lock, notes := notes | by_key)
    return [line for line, began, decision, _ in lines if began > notes.get(_mark("decisionId", decision), 0)]


def _mark(member: str, value: str) -> bytes:
    return sha256(f"{member} {value}".encode()).hexdigest()[:16].encode()


def _notes(lock: BinaryIO) -> dict[bytes, float]:
    lock.seek(0)
    return {mark: float(moment) for mark, moment in _NOTE.findall(lock.read())}


def _keep(lock: BinaryIO, notes: dict[bytes, float]) -> None:
    lock.seek(0)
    lock.write(b"".join(b"%b %.6f\n" % note for note in notes.items()))
    lock.truncate()


def _note(lock: BinaryIO, marks: Iterable[bytes]) -> None:
    now = time.time()
    recent = {mark: moment for mark, moment in _notes(lock).items() if moment > now - NOTE_SECONDS}
    _keep(lock, recent | dict.fromkeys(marks, now))


def erase(path: str, member: str, value: str) -> int:
    """Remove the records whose `member` has this value, and their outcomes. The result counts the decisions."""
    with log_file.locked(path) as lock:
        with contextlib.suppress(FileNotFoundError):  # an erasure that was killed left a copy of the data there
            os.remove(log_file.draft_of(path))
        _note(lock, [_mark(member, value)])
        if not os.path.exists(path):
            return 0
        decisions: set[str] = set()
        found = False
        for _, line, matches in _marked(path, member, value):
            found |= matches
            if line.get("kind") == "record" and isinstance(decision := line.get("decisionId"), str):
                # A later record under the same id replaces the earlier one, and the outcomes are then its own.
                (decisions.add if matches else decisions.discard)(decision)
        if found:
            _note(lock, (_mark("decisionId", decision) for decision in decisions))
            kept = (
                piece
                for piece, line, matches in _marked(path, member, value)
                if not (matches or (isinstance(decision := line.get("decisionId"), str) and decision in decisions))
            )
            log_file.replace(path, kept)
    return len(decisions)


def _marked(path: str, member: str, value: str) -> Iterator[tuple[bytes, dict[str, Any], bool]]:
    """Each piece of the file, what can be read of its line, and whether that line has the value."""
    spelled = dumps({member: value})[1:-1]
    last, line, matches = 0, {}, False
    with open(path, "rb") as file:
        for number, _, piece in log_file.pieces(file):
            if number != last:
                last, line = number, _readable_part(piece)
                matches = line.get(member) == value if line else spelled in piece
            yield piece, line, matches


def _readable_part(piece: bytes) -> dict[str, Any]:
    """A line that was cut short or damaged still holds someone's data."""
    try:
        parsed = from_json(piece.rstrip(), allow_partial=True, cache_strings="keys")
    except ValueError:
        return {}
    return parsed if isinstance(parsed, dict) else {}
