"""Reads decision logs and Minos.NET's runs."""

import re
import stat
from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any, Literal

from .._core.checks import check_flag, check_json_object, check_number, check_optional_text, check_text
from .._core.jsons import loads
from ..decision_log import ConfirmedOutcome, DecisionRecord, LogProblem, read_decisions
from ..decision_log.lines import readable_members
from ..minos import Choice, Noul, NoulAnswer, ProbabilitySource, Question
from ..minos.json_form import usage_from_json
from ..tables.text import TextFile, filled_lines
from .builder import PartialResult, Pick, RunBuilder
from .figures import STATE_CHARACTERS
from .labelled import Item, Reading
from .labels import stored_labels
from .runs import Run, distinct_namer
from .wording import count

_RUN_KIND = "minos-run"
_LOG_KINDS = "record", "outcome", "erasure"
_REPORT_START = re.compile(rb'\s*\{\s*"kind":\s*"minos(-bridge)?-(report|thresholds)"')
_COMPRESSED_SUFFIXES = ".gz", ".bz2", ".xz", ".zst"
_FIRST_LINES = 20
_FIRST_BYTES = 2**16


def kind_of_file(path: Path) -> Literal["log", "run", "table"]:
    """What a file holds, by its first lines: a rotated log has any name, and may start with a line cut short."""
    if path.is_dir():
        raise ValueError(f"{path} is a folder. Name the file in it that holds the answers.")
    if not stat.S_ISREG(path.stat().st_mode):
        raise ValueError(f"{path} must be a regular file, since it is read more than once.")
    if not path.stat().st_size:
        raise ValueError(f"{path} is empty.")
    if path.suffix.lower() in _COMPRESSED_SUFFIXES:
        raise ValueError(f"{path} is compressed. Decompress it first.")
    with path.open("rb") as file:
        if _REPORT_START.match(file.read(100)):
            raise ValueError(f"{path} holds a report's results, not answers. Name a labelled file or a decision log.")
        file.seek(0)
        for line in islice(iter(lambda: file.readline(_FIRST_BYTES), b""), _FIRST_LINES):
            members = readable_members(line.removeprefix(b"\xef\xbb\xbf"))
            if members.get("kind") == _RUN_KIND:
                return "run"
            if members.get("kind") in _LOG_KINDS and members.keys() & {"decisionId", "erasureKey"}:
                return "log"
    return "table"


class LogReader:
    """A log's decisions, each under an id of its own. After `decisions`, `notes` says what was skipped."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._first_problem: LogProblem | None = None
        self._problems = 0

    def decisions(self) -> Iterator[tuple[str, DecisionRecord]]:
        """Each decision. One whose id an earlier one has gets a number after it."""
        distinct = distinct_namer()
        for record in read_decisions(self._path, on_problem=self._note):
            yield distinct(record.decision_id), record

    def _note(self, problem: LogProblem) -> None:
        self._first_problem = min(problem, self._first_problem or problem)
        self._problems += 1

    @property
    def notes(self) -> list[str]:
        """A sentence on the lines that were skipped, if there are any."""
        if (first := self._first_problem) is None:
            return []
        return [
            f"{count(self._problems, 'line')} of the log did not count, from line {first.line_number:,}. {first.reason}"
        ]


def confirmed_answers(record: DecisionRecord) -> dict[str, bool | str | int]:
    """The latest confirmed answer to each question. Of two at the same moment, the later line wins."""
    confirmations = [outcome for outcome in record.outcomes if isinstance(outcome, ConfirmedOutcome)]
    if len(confirmations) > 1:
        confirmations.sort(key=lambda outcome: outcome.at.timestamp())
    return {key: label for outcome in confirmations for key, label in outcome.answers.items()}


def read_log(path: Path, name: str, reading: Reading) -> list[Run]:
    """The log's own run, and then a run for each candidate that shadowed it."""
    log, primary = LogReader(path), reading.builder(name)
    shadows: dict[tuple[str | None, ...], RunBuilder] = {}
    for row_id, record in log.decisions():
        own = stored_labels(record.questions, confirmed_answers(record)) if record.outcomes else {}
        questions, labels, state = reading.with_data_set(row_id, Item(record.questions, own, None))
        if labels and reading.show_states:
            whole = record.state
            state = (whole if isinstance(whole, str) else record.encoded_state.data.decode())[: STATE_CHARACTERS + 1]
        primary.add(row_id, questions, record.result, labels=labels, latency=record.latency, state=state)
        if shadow := record.shadow:
            candidate = shadow.provider, shadow.endpoint, (model := shadow.requested_model or shadow.default_model)
            if candidate not in shadows:
                shadows[candidate] = reading.builder(f"shadow {model or shadow.provider}")
            shadows[candidate].add(row_id, questions, shadow.result, labels=labels, latency=shadow.latency, state=state)
    runs = [builder.build() for builder in (primary, *shadows.values())]
    runs[0].notes += log.notes
    return runs


def read_minos_run(path: Path, name: str, reading: Reading) -> Run:
    """A `results.jsonl`. Its questions and labels are those of the data set's item of the same id."""
    if not reading.items:
        raise ValueError(f"{path} is a run of Minos.NET's, which holds no labels or questions. Give its data set too.")
    builder, header, items = reading.builder(name), None, 0
    for line, _, text in filled_lines(TextFile(path)):
        try:
            members = check_json_object(loads(text), "A line")
            if header is not None:
                _add_item(builder, members, reading)
                items += 1
            elif (header := members).get("kind") != _RUN_KIND or header.get("version") != 1:
                raise ValueError("It is not the header of a run of version 1, the only one that this release reads.")
        except KeyError as error:
            raise ValueError(f"{path}, line {line}: The member {error} is missing.") from None
        except (ValueError, TypeError, OverflowError) as error:
            raise ValueError(f"{path}, line {line}: {error}") from None
    run = builder.build()
    if header and type(header.get("parallelism")) is int and header["parallelism"] > 0:
        run.concurrency = min(header["parallelism"], items)
    if header and (header.get("partial") or header.get("itemCount") != items):
        run.notes.append(f"The run was stopped or its file is incomplete: it has {count(items, 'item')}.")
    return run


def _add_item(builder: RunBuilder, members: Mapping[str, Any], reading: Reading) -> None:
    if (item := reading.items.get(row_id := check_text(members["id"], "id"))) is None:
        raise ValueError(f"The data set has no item {row_id[:80]!r}.")
    answers = {}
    for key, answer in check_json_object(members.get("answers") or {}, "answers").items():
        if key not in item.questions:
            raise ValueError(f"It answers {key[:80]!r}, which the data set's item does not ask.")
        answers[key] = _answer(key, item.questions[key], check_json_object(answer, "An answer"))
    error = members.get("error")
    result = PartialResult(
        answers,
        None if error is None else check_text(check_json_object(error, "error")["kind"], "An error's kind"),
        check_optional_text(members.get("model"), "model") or reading.model,
        usage_from_json(members),
        check_flag(members.get("cached", False), "cached"),
    )
    latency = None if members.get("latencyMs") is None else check_number(members["latencyMs"], "latencyMs") / 1000
    builder.add(row_id, item.questions, result, labels=item.labels, latency=latency, state=item.state)


def _answer(key: str, question: Question, members: Mapping[str, Any]) -> NoulAnswer | Pick:
    if members["kind"] != question.kind:
        raise ValueError(f"Its answer to {key!r} is not that of a {question.kind} question.")
    source = ProbabilitySource(check_text(members.get("probabilitySource") or "model", "probabilitySource").lower())
    if isinstance(question, Noul):
        return NoulAnswer(members["probability"], source=source)
    value = members["value"]
    if isinstance(question, Choice):
        if value not in question.options:
            raise ValueError(f"Its answer to {key!r} is not one of the options.")
        value = [*question.options].index(value)
    return Pick(value, check_number(members["confidence"], "confidence"), source)
