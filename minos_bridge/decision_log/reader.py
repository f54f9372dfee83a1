"""Reads a decision log in two passes, since any later line may replace, erase or add to a record.

The first pass notes where each line starts and links the lines that share a decision id, in about 35 bytes a line.
The second reads all the lines of an id when it comes to the first of them.
"""

import os
from array import array
from bisect import bisect
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import BinaryIO, NamedTuple

from ..minos import QuestionSet
from . import log_file
from .lines import BadLine, ErasureLine, OutcomeLine, decision_id_of, parse_line
from .log_file import LOGGER
from .records import ConfirmedOutcome, DecisionRecord, Outcome, identity, misfit

_PARTITIONS = 256
_BUFFER_BYTES = 2**16
_NEARBY_BYTES = 2**20  # a record that is due within this much of the file is kept parsed until then


class LogProblem(NamedTuple):
    """A line that was skipped, counted from 1. The reason never quotes it."""

    line_number: int
    reason: str


def read_decisions(
    path: str | os.PathLike[str], *, on_problem: Callable[[LogProblem], object] | None = None
) -> Iterator[DecisionRecord]:
    """Each decision in the log, in the order recorded and with its outcomes.

    A record replaces an earlier one with the same id, caller and request. A line that is bad or cut short, an outcome
    that fits no decision of its id, and a confirmation that fits several are skipped. They are passed to `on_problem`,
    or else logged as warnings.
    """

    def warn(problem: LogProblem) -> None:
        LOGGER.warning("Line %d of %s is skipped. %s", problem.line_number, os.fspath(path), problem.reason)

    while True:
        # Two buffers, so that a jump to an outcome does not discard what was read ahead.
        with open(path, "rb", _BUFFER_BYTES) as file, open(path, "rb") as second_file:
            if os.path.sameopenfile(file.fileno(), second_file.fileno()):  # or it was replaced in between
                log_file.check_encoding(file, path)
                yield from _Reader(file, second_file, on_problem or warn).records()
                return


@dataclass(slots=True)
class _Decision:
    """A decision among the lines of one id. It is yielded at the line `position`, and read from the line `source`."""

    position: int
    source: int
    decision_id: str
    erasure_key: str | None
    caller: str | None
    started: datetime
    questions: QuestionSet
    record: DecisionRecord | None
    outcomes: list[Outcome]


class _Reader:
    """One reading of one file. Lines are known by their index, from 0."""

    def __init__(self, file: BinaryIO, second_file: BinaryIO, report: Callable[[LogProblem], object]) -> None:
        self._file, self._second_file, self._report = file, second_file, report
        self._starts = array("q")
        self._erasures_by_key: dict[str | None, list[int]] = {}
        self._next_with_id = self._index()

    def _index(self) -> "array[int]":
        """Fill `_starts` and `_erasures_by_key`. Returns, for each line, the next one with its id's hash, or 0."""
        hashes = array("q")
        partitions = [array("q") for _ in range(_PARTITIONS)]  # one dict for all ids would take 100 bytes a line
        for index, (start, _, line) in enumerate(log_file.lines(self._file)):
            self._starts.append(start)
            hashes.append(id_hash := hash(decision_id := decision_id_of(line)))
            if decision_id is not None:
                partitions[id_hash % _PARTITIONS].append(index)
            elif isinstance(erasure := parse_line(line), ErasureLine):
                self._erasures_by_key.setdefault(erasure.erasure_key, []).append(index)
        next_with_id = array("q", [0]) * len(hashes)
        for partition in partitions:
            last: dict[int, int] = {}
            for index in partition:
                if (id_hash := hashes[index]) in last:
                    next_with_id[last[id_hash]] = index
                last[id_hash] = index
        return next_with_id

    def records(self) -> Iterator[DecisionRecord]:
        is_taken = bytearray(len(self._starts))
        due: dict[int, _Decision] = {}
        for index, following in enumerate(self._next_with_id):
            if not is_taken[index]:
                first = self._parse(self._file, index)
                if not following and type(first) is DecisionRecord and not self._erasures_by_key:
                    yield first
                    continue
                indexes = [index]
                while following:
                    indexes.append(following)
                    is_taken[following] = True
                    following = self._next_with_id[following]
                for decision in self._combine(indexes, first):
                    due[decision.position] = decision
            if index in due:
                decision = due.pop(index)
                record = decision.record or self._parse(self._file, decision.source)
                if type(record) is DecisionRecord:  # unless the file was emptied in place since
                    outcomes = tuple(decision.outcomes)
                    yield DecisionRecord._make((*record[:-1], outcomes)) if outcomes else record  # `_replace` is slow

    def _parse(self, file: BinaryIO, index: int) -> DecisionRecord | OutcomeLine | ErasureLine | BadLine | None:
        """What a line holds, or None for a blank one."""
        file.seek(self._starts[index])
        line = file.readline(log_file.MAX_LINE_BYTES)
        if type(parsed := parse_line(line)) is not BadLine:
            return parsed
        if len(line) >= log_file.MAX_LINE_BYTES:
            return BadLine(f"It is longer than {log_file.MAX_LINE_BYTES} bytes.")
        return parsed if line.strip() else None

    def _combine(self, indexes: list[int], first: object) -> list[_Decision]:
        """The decisions in the lines of one id, with their outcomes. `first` is the first of those lines, parsed."""
        decisions: dict[tuple[object, ...], _Decision] = {}
        outcomes: list[tuple[int, OutcomeLine]] = []
        nearby = self._starts[indexes[0]] + _NEARBY_BYTES
        for index in self._with_erasures(indexes) if self._erasures_by_key else indexes:
            line = first if index == indexes[0] else self._parse(self._second_file, index)
            if type(line) is DecisionRecord:
                position, key = index, identity(line)
                if line.shadow is not None and (earlier := decisions.get(key)) is not None:
                    # A shadowed call is written again when its shadow ends, by when a newer call may have replaced it.
                    if line.started == earlier.started:
                        position = earlier.position
                    elif line.started.timestamp() < earlier.started.timestamp():
                        continue
                kept = line if self._starts[position] < nearby else None
                decisions[key] = _Decision(position, index, *line[:4], line.questions, kept, [])
            elif type(line) is OutcomeLine:
                outcomes.append((index, line))
            elif type(line) is ErasureLine:
                erased_ids = {line.decision_id}
                for key, decision in list(decisions.items()):
                    if line in ((decision.decision_id, None), (None, decision.erasure_key)):
                        erased_ids.add(decisions.pop(key).decision_id)
                outcomes = [outcome for outcome in outcomes if outcome[1].decision_id not in erased_ids]
            elif type(line) is BadLine:
                self._report(LogProblem(index + 1, line.reason))
        # Only now, because one process may write an outcome before another has written its decision.
        found = list(decisions.values())
        for index, line in outcomes:
            if reason := _attach(line, found):
                self._report(LogProblem(index + 1, reason))
        return found

    def _with_erasures(self, indexes: list[int]) -> list[int]:
        """These lines and, for each record among them, the next line that erases its key."""
        merged = set(indexes)
        for index in indexes:
            if isinstance(record := self._parse(self._second_file, index), DecisionRecord):
                erasures = self._erasures_by_key.get(record.erasure_key, [])
                merged.update(erasures[(following := bisect(erasures, index)) : following + 1])
        return sorted(merged)


def _attach(line: OutcomeLine, decisions: list[_Decision]) -> str | None:
    """Add an outcome to the decisions that it fits, or say why it counts for none."""
    fitting, reason = [], None
    for decision in decisions:
        if decision.decision_id == line.decision_id:
            if not (reason := misfit(line.outcome, decision.caller, decision.questions)):
                fitting.append(decision)
            if len(fitting) > 1 and isinstance(line.outcome, ConfirmedOutcome):
                return "It is a confirmation that fits several decisions of its id."
    for decision in fitting:
        decision.outcomes.append(line.outcome)
    if fitting:
        return None
    if reason is None:
        return "It is an outcome of a decision that the log does not hold."
    return f"It is an outcome that fits no decision of its id: {reason}."
