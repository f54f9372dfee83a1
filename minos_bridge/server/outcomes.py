"""Gives each recorded decision an id, and takes the true answers that its caller posts later.

No table of ids is kept, so any worker or replica can take an outcome, after a restart too. An id holds its time,
64 random bits, a digest of the questions, and a checksum over those, the caller's name and the pipeline's. The
checksum needs no secret: whatever id a caller makes up for itself, it is not one that the log has under another.
"""

import re
import time
from collections.abc import Mapping
from datetime import UTC, datetime
from hashlib import sha256
from os import urandom

from ..decision_log import ConfirmedOutcome, DecisionRecorder
from ..decision_log.records import misfit
from ..minos import DecisionClient, QuestionSet
from ..minos.json_form import questions_to_bytes
from ..stages import reachable_clients
from ..wires.served import raw
from ..wires.served.call import required, shaped
from . import bodies
from .reply import Rejection, Reply, json_reply, new_id

OUTCOMES_PATH = "/v1/outcomes"

MAX_OUTCOME_BYTES = 64 << 10
"""The largest body of a posted outcome."""

MAX_OUTCOMES_PER_SECOND = 200
"""The outcomes that one caller may post to one worker. One of more than 256 bytes counts by its size."""

_USUAL_BYTES = 256
_BURST_SECONDS = 10.0
_REMEMBERED_SETS, _LARGEST_REMEMBERED_SET = 32, 8 << 10
_MEMBERS = ("decisionId", "answers", "source")
_ID = re.compile("(dec_[0-9a-f]{28}([0-9a-f]{12}))([0-9a-f]{12})")


class Outcomes:
    """One caller's ids and outcomes, for the pipelines that it may use."""

    def __init__(self, pipelines: Mapping[str, DecisionClient]) -> None:
        self._logs = {name: logs for name, pipeline in pipelines.items() if (logs := _logs_of(pipeline))}
        self._questions: dict[tuple[str | None, str], QuestionSet] = {}
        self._busy_until = 0.0

    def new_id(self, caller: str | None, pipeline: str, questions: QuestionSet) -> str | None:
        """An id for a call that is about to be made, or None if the pipeline keeps no log."""
        if pipeline not in self._logs:
            return None
        digest = questions.derived(_digest)
        if (caller, digest) not in self._questions:
            self._remember(caller, digest, questions)
        start = f"dec_{time.time_ns() // 1_000_000:012x}{urandom(8).hex()}{digest}"
        return start + _checksum(start, caller, pipeline)

    def _remember(self, caller: str | None, digest: str, questions: QuestionSet) -> None:
        if len(questions.derived(questions_to_bytes)) <= _LARGEST_REMEMBERED_SET:
            self._questions[caller, digest] = questions
            if len(self._questions) > _REMEMBERED_SETS:
                del self._questions[next(iter(self._questions))]

    async def post(self, caller: str | None, headers: Mapping[str, str], body: bytes) -> Reply:
        """Check an outcome and append it to its decision's logs.

        Its answers are checked against the questions here if this worker has lately seen the caller ask them, and in
        any case when the log is read.
        """
        if len(body) > MAX_OUTCOME_BYTES:
            raise Rejection(413, f"An outcome is larger than {MAX_OUTCOME_BYTES >> 10} KiB.")
        body = bodies.decompressed(body, headers.get("content-encoding", ""), MAX_OUTCOME_BYTES)
        self._take_turn(len(body))
        decision_id, outcome = _read(body, caller)
        found = _ID.fullmatch(decision_id)
        pipeline = found and next((name for name in self._logs if _checksum(found[1], caller, name) == found[3]), None)
        if found is None or pipeline is None:
            raise Rejection(404, "No decision of yours has this id. Use the X-Decision-Id of a reply to your key.")
        questions = self._questions.get((caller, found[2]))
        if questions is not None and (reason := misfit(outcome, caller, questions)):
            raise Rejection(400, f"The outcome does not fit its decision: {reason}.")
        for recorder in self._logs[pipeline]:
            if (refusal := await recorder.admit()) is not None:
                raise Rejection(503, refusal.message)
        for recorder in self._logs[pipeline]:
            await recorder.confirm(decision_id, outcome.answers, source=outcome.source, caller=caller)
            if not recorder.is_writable:
                raise Rejection(503, "The decision log cannot be written. Post the outcome again later.")
        return json_reply(200, {"decisionId": decision_id, "checked": questions is not None}, new_id())

    def _take_turn(self, size: int) -> None:
        """Outcomes cost no provider call, so no limit of the caller's would keep them from filling the disk."""
        now = time.monotonic()
        if self._busy_until - now > _BURST_SECONDS:
            wait = self._busy_until - now - _BURST_SECONDS
            raise Rejection(429, "Too many outcomes were posted. Try again shortly.", retry_after=wait)
        self._busy_until = max(self._busy_until, now) + max(1, size / _USUAL_BYTES) / MAX_OUTCOMES_PER_SECOND


def _logs_of(pipeline: DecisionClient) -> list[DecisionRecorder]:
    recorders = (client.get_service(DecisionRecorder) for client in reachable_clients(pipeline))
    return [*{recorder.path: recorder for recorder in recorders if recorder is not None}.values()]


def _digest(questions: QuestionSet) -> str:
    return sha256(questions.derived(questions_to_bytes)).hexdigest()[:12]


def _checksum(start: str, caller: str | None, pipeline: str) -> str:
    return sha256(f"{start}\n{caller or ''}\n{pipeline}".encode()).hexdigest()[:12]


def _read(body: bytes, caller: str | None) -> tuple[str, ConfirmedOutcome]:
    try:
        members, _ = bodies.unpack(body, "application/json")
        if unknown := sorted(members.keys() - _MEMBERS):
            raise ValueError(f"An outcome has no member {unknown[0][:100]!r}. Its members are {', '.join(_MEMBERS)}.")
        decision_id = shaped(raw.parsed(required(members, "decisionId"), "'decisionId'"), str, "'decisionId'")
        answers = shaped(raw.parsed(required(members, "answers"), "'answers'"), dict, "'answers'")
        raw.check_distinct(members["answers"], "'answers'")
        for key, answer in answers.items():
            if type(answer) not in (bool, str, int):
                raise ValueError(f"The answer to {key[:100]!r} must be true, false, an option or a level from 0.")
        source = shaped(raw.parsed(members.get("source"), "'source'") or "gateway", str, "'source'")
        return decision_id, ConfirmedOutcome(source, datetime.now(UTC), answers, caller)
    except (TypeError, ValueError) as error:
        raise Rejection(400, str(error)) from None
    except RecursionError:
        raise Rejection(400, "The request is nested too deeply.") from None
