"""Removes decisions from a log with every byte that belongs to them, and stops their unwritten lines.

Invariants:

1. Before it reads the log, an erasure leaves a note in the lock file: its time, and a hash of the key or id. Every
   writer drops the lines that match a note and whose call began before it. So an older line is either in the file by
   then, where the erasure finds it, or is never written.
2. An outcome may know its decision only by id. So the ids that were found are noted too, before outcomes are sought.
3. Outcomes leave the other files of a rotated log before their records leave this one, so an interrupted erasure can
   be run again.
"""

import contextlib
import gzip
import os
import re
import time
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from hashlib import sha256
from typing import BinaryIO, NamedTuple, cast

from .._core.jsons import dumps
from ..minos import QuestionSet
from . import log_file
from .lines import OutcomeLine, PendingLine, decision_id_of, parse_line, readable_members
from .log_file import LOGGER
from .records import DecisionRecord, Outcome, identity, misfit

NOTE_SECONDS = 3600.0
"""The age past which an erasure's note is removed by the next erasure."""

_NOTE = re.compile(rb"^([0-9a-f]{16}) ([0-9]+\.[0-9]+)", re.MULTILINE)
_KIND = re.compile(rb'"kind": ?"(?:record|outcome)"')
_FILE_TIME_STEP = 2.0  # the coarsest resolution of a file system's modification times
_UNREADABLE = OSError, EOFError, zlib.error
# What rotation leaves of a file's name: the part before the first dot, less a number or a date at its end.
_LOG_NAME = re.compile(r"(.[^.]*?)(?:[-_][-_\dT:]+)?(?:\.|$)", re.DOTALL)


# Notes


def not_erased(lock: int, lines: list[PendingLine]) -> list[PendingLine]:
    """The lines that no erasure's note applies to. `lock` is the log's lock file, which the caller has locked."""
    status = os.fstat(lock)
    if not status.st_size or status.st_mtime + _FILE_TIME_STEP < min(line.began for line in lines):
        return lines
    notes = log_file.read_all(lock)

    def is_noted(line: PendingLine, member: str, value: str | None) -> bool:
        if value is None or (offset := notes.rfind(_digest(member, value))) < 0:
            return False
        return (note := _NOTE.match(notes, offset)) is not None and line.began <= float(note[2])

    erased_by_key = {line for line in lines if is_noted(line, "erasureKey", line.erasure_key)}
    if erased_by_key:
        _add_notes(lock, [_digest("outcomeOf", line.decision_id) for line in erased_by_key])
        notes = log_file.read_all(lock)
    return [
        line
        for line in lines
        if line not in erased_by_key
        and not is_noted(line, "decisionId", line.decision_id)
        and not (line.is_outcome and is_noted(line, "outcomeOf", line.decision_id))
    ]


def _digest(member: str, value: str) -> bytes:
    return sha256(f"{member} {value}".encode()).hexdigest()[:16].encode()


def _add_notes(lock: int, digests: Iterable[bytes]) -> None:
    now = time.time()
    notes = {digest: at for digest, at in _NOTE.findall(log_file.read_all(lock)) if float(at) > now - NOTE_SECONDS}
    notes.update(dict.fromkeys(digests, b"%.6f" % now))
    log_file.overwrite(lock, b"".join(b"%b %b\n" % note for note in notes.items()))


# Erasing


def erase(path: str, member: str, value: str) -> int:
    """Remove the records whose `member` has this value, and their outcomes. Returns the number of decisions."""
    with log_file.locked(path) as lock:
        _add_notes(lock, [_digest(member, value)])
    target, other_files = _Target(member, value), _other_files(path)
    ids = {value.encode()} if member == "decisionId" else set()
    with contextlib.suppress(FileNotFoundError), open(path, "rb") as file:
        ids.update(target.ids_in(file))
    for other in other_files:
        if not other.endswith(".gz") and _has_lines_to_remove(other, ids):
            _remove(other, ids, None)
    for other in other_files:
        try:
            with _open(other) as file:
                ids.update(target.ids_in(file))
        except _UNREADABLE as error:  # which must not keep this file from being erased
            LOGGER.warning("An erasure could not search all of %s for rotated records: %s", other, error)
    if digests := [_digest("outcomeOf", decision_id.decode(errors="replace")) for decision_id in ids]:
        with log_file.locked(path) as lock:
            _add_notes(lock, digests)
    return _remove(path, ids, target)


class _Target:
    """The erasure key or decision id to erase."""

    def __init__(self, member: str, value: str) -> None:
        self.member, self.value = member, value
        self._as_written = dumps({member: value})[1:-1]
        # However a JSON writer spells the value, it has these letters and digits in a row, or else a \u escape.
        self._fragment = max(re.findall("[0-9A-Za-z]*", value), key=len).encode()

    def matches(self, line: bytes) -> bool:
        if self._fragment not in line and b"\\u" not in line:
            return False
        members = readable_members(line)
        return members.get(self.member) == self.value if members else self._as_written in line

    def ids_in(self, file: BinaryIO) -> Iterator[bytes]:
        """The ids of the lines that have the erasure key."""
        if self.member == "erasureKey":
            for _, _, line in log_file.lines(file):
                if self.matches(line) and (decision_id := decision_id_of(line)) is not None:
                    yield decision_id


def _open(path: str) -> BinaryIO:
    return cast(BinaryIO, gzip.open(path) if path.endswith(".gz") else open(path, "rb"))


def _other_files(path: str) -> list[str]:
    """The decision logs in this one's folder whose names suggest that they are rotated files of the same log."""

    def log_name(file_name: str) -> str:
        found = _LOG_NAME.match(file_name)
        return found[1] if found else file_name

    def is_log(other: str) -> bool:
        with contextlib.suppress(*_UNREADABLE), _open(other) as file:
            start = file.read(2**16)
            return b'"decisionId"' in start and _KIND.search(start) is not None
        return False

    folder, name = os.path.split(path)
    with os.scandir(folder) as entries:
        return [
            entry.path
            for entry in entries
            if entry.name != name
            and log_name(entry.name) == log_name(name)
            and not entry.name.endswith(".erasing")
            and entry.is_file(follow_symlinks=False)
            and is_log(entry.path)
        ]


def _has_lines_to_remove(path: str, ids: set[bytes]) -> bool:
    """Whether a rotated file needs rewriting. It takes no lock, so a file that needs none gets no lock file."""
    with contextlib.suppress(FileNotFoundError), open(path, "rb") as file:
        return bool(ids and _select(file, os.fstat(file.fileno()).st_size, ids, None)[0])
    return False


def _remove(path: str, ids: set[bytes], target: _Target | None) -> int:
    """Rewrite one file without the lines that `_select` picks, and return the number of decisions among them."""
    while True:
        with contextlib.ExitStack() as stack:
            try:
                source = stack.enter_context(log_file.open_for_erasure(path))
            except FileNotFoundError:
                log_file.remove_draft(path)
                return 0
            if log_file.is_at(path, source):
                log_file.remove_draft(path)
                with log_file.locked(path):
                    size = os.fstat(source.fileno()).st_size
                ranges, count = _select(source, size, ids, target)
                if not ranges or log_file.rewrite(path, source, ranges):
                    return count


class _Decision(NamedTuple):
    identity: object
    caller: str | None
    questions: QuestionSet


class _Line(NamedTuple):
    """The parts of a line that decide whether it is removed. `content` is None for a damaged line."""

    range: tuple[int, int]
    matches: bool
    content: _Decision | Outcome | None


def _select(file: BinaryIO, size: int, ids: set[bytes], target: _Target | None) -> tuple[list[tuple[int, int]], int]:
    """The byte ranges to remove from a file's first `size` bytes, and the number of decisions in them.

    With no `target`, records stay. Only the outcomes of those `ids` that have no record in this file are removed.
    """
    ranges, count = [], 0
    lines_by_id: dict[bytes, list[_Line]] = defaultdict(list)
    for start, end, line in log_file.lines(file):
        if start >= size:
            break
        decision_id, matches = decision_id_of(line), target is not None and target.matches(line)
        if decision_id is not None and decision_id in ids:
            lines_by_id[decision_id].append(_Line((start, min(end, size)), matches, _content(line)))
        elif decision_id is None and matches:
            ranges.append((start, min(end, size)))
    for lines in lines_by_id.values():
        # A decision's last record counts. Several decisions may share the id, and only some of them match.
        is_erased = {line.content: line.matches for line in lines if isinstance(line.content, _Decision)}
        count += sum(is_erased.values())
        ranges += (line.range for line in _erased_lines(lines, is_erased))
    return sorted(ranges), count


def _content(line: bytes) -> _Decision | Outcome | None:
    parsed = parse_line(line)
    if isinstance(parsed, DecisionRecord):
        return _Decision(identity(parsed), parsed.caller, parsed.questions)
    return parsed.outcome if isinstance(parsed, OutcomeLine) else None


def _erased_lines(lines: list[_Line], is_erased: dict[_Decision, bool]) -> Iterator[_Line]:
    """Of the lines under one id, those to remove. An outcome stays only if it can belong to no erased decision."""
    erased = {(decision.caller, decision.questions) for decision in is_erased if is_erased[decision]}
    none_is_left = all(is_erased.values())
    for line in lines:
        if line.matches or none_is_left:
            yield line
        elif isinstance(line.content, _Decision):
            if is_erased[line.content]:
                yield line
        elif line.content is not None and any(misfit(line.content, *decision) is None for decision in erased):
            yield line
