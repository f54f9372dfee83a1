"""The lines of a decision log, to and from bytes. They are Minos.NET's, with further members that it skips."""

import contextlib
import inspect
import re
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from functools import lru_cache
from hashlib import sha256
from typing import Any, NamedTuple, TypeAlias

from pydantic_core import from_json

from .._core.checks import (
    check_flag,
    check_integer,
    check_json_object,
    check_number,
    check_sequence_of,
    check_text,
    wrong_type,
)
from .._core.jsons import EncodedJson, dumps, loads
from ..minos import (
    CallStatus,
    DecisionCall,
    DecisionClientMetadata,
    DecisionError,
    DecisionErrorKind,
    DecisionPath,
    DecisionRequest,
    DecisionResponse,
    QuestionRoute,
    QuestionSet,
    RouteReason,
)
from ..minos.extensions import extensions_of, not_json, stored_response
from ..minos.fingerprint import fingerprint
from ..minos.json_form import present, questions_from_json, questions_to_bytes, response_to_json, usage_from_json
from ..wires.answers import refused
from ..wires.served import raw
from .records import ConfirmedOutcome, DecisionRecord, Outcome, ShadowRecord, SignalOutcome, check_name

VERSIONS = (1, 2, 3, 4)
"""The versions that are read. A line is written as 1, or as 2 when an answer has a `probabilitySource`.

Minos.NET writes 3 for a response with a path, and 4 when a call on that path did not answer.
"""

UNKNOWN = DecisionClientMetadata("unknown")
"""What is recorded for a client that has no metadata."""

Redact: TypeAlias = Callable[[Any], object]
"""From a copy of a state to the state to record, or to None to record nothing of the call."""

_KINDS = {kind.label: kind for kind in DecisionErrorKind}
_REASONS = {reason[0].upper() + reason[1:]: reason for reason in RouteReason}
_STATUSES = {None: CallStatus.ANSWERED, 1: CallStatus.FAILED, 2: CallStatus.NOT_CALLED_NO_TIME_LEFT}
_NOT_IN_SHADOW = ("version", "extensions", "omittedExtensions")
_ID_AT_START = re.compile(rb'\{"kind":"\w+","version":\d,"decisionId":"([^"\\]*)"').match
_QUESTIONS, _STATE, _AFTER_STATE = b',"questions":', b',"state":', b',"imageCount":'


# Writing


def check_redact(redact: Redact | None) -> Redact | None:
    """The `redact` argument, checked."""
    if redact is not None and (not callable(redact) or inspect.iscoroutinefunction(redact)):
        raise wrong_type(redact, "redact", "a plain function")
    return redact


def redacted(request: DecisionRequest, redact: Redact) -> DecisionRequest | None:
    """The request to record: `request` itself if the hook changes nothing, None if the hook drops it.

    A changed request loses its extensions. They may repeat the state, and their fingerprint would confirm a guess.
    """
    state = redact(request.state)
    if state is None:
        return None
    changed = request.replace(state=state, extensions=None)
    return request if changed.encoded_state == request.encoded_state else changed


class PendingLine(NamedTuple):
    """A line that is not yet in the file. `began` is the `time.time()` at which its call or outcome began."""

    data: bytes
    began: float
    decision_id: str
    erasure_key: str | None
    caller: str | None
    is_outcome: bool


class RecordedCall(NamedTuple):
    """A call as it is to be recorded. `started` is a `time.time()` value, and `request` is after redaction."""

    decision_id: str
    erasure_key: str | None
    caller: str | None
    started: float
    latency: float
    metadata: DecisionClientMetadata
    provider_unnamed: bool
    redacted: bool
    fingerprint: bytes | None
    request: DecisionRequest
    result: DecisionResponse | DecisionError


def record_line(call: RecordedCall, shadow: ShadowRecord | None = None) -> PendingLine:
    """The line for one call. The ids come before the state, so that a line that was cut short can be erased."""
    request, result = call.request, call.result
    members = {
        "kind": "record",
        "version": 1,
        "decisionId": call.decision_id,
        "erasureKey": call.erasure_key,
        "caller": call.caller,
        "started": datetime.fromtimestamp(call.started, UTC),
        "latencyMs": round(call.latency * 1000, 3),
        "provider": call.metadata.provider_name,
        "providerUnnamed": call.provider_unnamed or None,
        "endpoint": call.metadata.endpoint,
        "defaultModel": call.metadata.default_model,
        "requestedModel": request.model,
        "retryAttempt": request.retry_attempt or None,
        "redacted": call.redacted or None,
        "fingerprint": "" if call.fingerprint is None else call.fingerprint.hex(),
        "imageCount": len(request.images),
        "imageHashes": [sha256(image.data).hexdigest() for image in request.images] or None,
        **_result_members(result, call.redacted),
    }
    if shadow is not None:
        shadow_result = _result_members(shadow.result, call.redacted)
        members["version"] = shadow_result.get("version", members["version"])
        members["shadow"] = present(
            provider=shadow.provider,
            endpoint=shadow.endpoint,
            defaultModel=shadow.default_model,
            requestedModel=shadow.requested_model,
            latencyMs=round(shadow.latency * 1000, 3),
            **{name: member for name, member in shadow_result.items() if name not in _NOT_IN_SHADOW},
        )
    head = dumps({name: member for name, member in members.items() if member is not None})
    questions = request.questions if isinstance(result, DecisionError) else result.questions
    state = request.encoded_state.data
    if b"\n" in state or b"\r" in state:  # white space between tokens: inside a JSON string, both are escaped
        state = state.translate(None, b"\r\n")
    data = b"".join((head[:-1], _QUESTIONS, questions.derived(questions_to_bytes), _STATE, state, b"}\n"))
    return PendingLine(data, call.started, call.decision_id, call.erasure_key, call.caller, False)


def _result_members(result: DecisionResponse | DecisionError, redacted: bool) -> dict[str, Any]:
    if isinstance(result, DecisionError):
        refused_keys = [failure.question_key for failure in result.failures if failure.question_key is not None]
        return {
            "cached": False,
            "errorKind": result.kind.label,
            "statusCode": result.status_code,
            "retryAfter": result.retry_after,
            "refusedKeys": refused_keys if result.kind is DecisionErrorKind.REFUSED else None,
        }
    members = response_to_json(result)
    for answer in members["answers"]:
        answer.setdefault("confidence", 0)  # Minos.NET writes one for a yes/no answer too
        if "probabilitySource" in answer:
            members["version"] = 2
    if redacted:  # a provider's extension, such as its reasoning, may quote the state
        for part in (members, *members["answers"]):
            part.pop("extensions", None)
    elif extensions := extensions_of(result):
        members["omittedExtensions"] = [ascii(key)[1:-1] for key in not_json(extensions)] or None
    return members


def outcome_line(decision_id: str, erasure_key: str | None, outcome: Outcome) -> PendingLine:
    """The line that adds an outcome to a decision."""
    if isinstance(outcome, ConfirmedOutcome):
        members = present(type="confirmed", confirmed=outcome.answers)
    else:
        members = present(type="signal", name=outcome.name, value=outcome.value, note=outcome.note)
    head = present(kind="outcome", version=1, decisionId=decision_id, erasureKey=erasure_key, caller=outcome.caller)
    data = dumps({**head, "source": outcome.source, "at": outcome.at, **members}) + b"\n"
    return PendingLine(data, outcome.at.timestamp(), decision_id, erasure_key, outcome.caller, True)


# Reading


class OutcomeLine(NamedTuple):
    """An outcome, and the id of the decision that it was added to."""

    decision_id: str
    outcome: Outcome


class ErasureLine(NamedTuple):
    """Minos.NET's way to erase: a line that hides the earlier decisions with an id, or else those with a key."""

    decision_id: str | None
    erasure_key: str | None


class BadLine(NamedTuple):
    """A line that cannot be read. The reason never quotes it."""

    reason: str


def parse_line(line: bytes) -> DecisionRecord | OutcomeLine | ErasureLine | BadLine:
    """What one line holds. A record comes without its outcomes."""
    try:
        members, questions, state = _split(line)
    except ValueError:
        return BadLine("It is not JSON, or was cut short.")
    if not isinstance(members, dict) or (kind := members.get("kind")) not in ("record", "outcome", "erasure"):
        return BadLine("It is not a record, an outcome or an erasure.")
    if type(version := members.get("version")) is not int or version not in VERSIONS:
        return BadLine("It has no version that this release reads.")
    try:
        if kind == "record":
            if questions is None or state is None:
                questions, state = _parse_questions(dumps(members["questions"])), _state_from(members, line)
            return _record_from(members, questions, state)
        if kind == "outcome":
            return OutcomeLine(check_text(members["decisionId"], "decisionId"), _outcome_from(members))
        return _erasure_from(members)
    except (KeyError, TypeError, ValueError):
        return BadLine(f"It is not a valid {kind}.")


def decision_id_of(line: bytes) -> bytes | None:
    """A line's decision id in UTF-8, found without parsing a line that starts as ours and Minos.NET's do."""
    if found := _ID_AT_START(line):
        return found[1]
    decision_id = readable_members(line).get("decisionId")
    return decision_id.encode() if isinstance(decision_id, str) else None


def readable_members(line: bytes) -> dict[str, Any]:
    """The members of a line as far as they can be read. One that was cut short still holds someone's data."""
    with contextlib.suppress(ValueError):
        if isinstance(members := from_json(line.rstrip(), allow_partial=True, cache_strings="keys"), dict):
            return members
    return {}


def _split(line: bytes) -> tuple[Any, QuestionSet | None, EncodedJson | None]:
    """The parsed line. Its questions and state are parsed separately if they are where we or Minos.NET put them.

    The questions are then parsed once for all the lines that repeat them. If a member's name is found inside a nested
    value instead, one of the parts is not JSON, and the line is parsed whole.
    """
    questions_at = line.find(_QUESTIONS)
    if questions_at > 0 and (state_at := line.find(_STATE, questions_at)) > 0:
        try:
            members = loads(line[:questions_at] + b"}")
            if "imageCount" not in members and (state_end := line.rfind(_AFTER_STATE, state_at)) > 0:
                members.update(loads(b"{" + line[state_end + 1 :]))
            elif line[(state_end := line.rfind(b"}")) :].strip() != b"}":
                raise ValueError("The line has more after its last brace.")
            questions = _parse_questions(line[questions_at + len(_QUESTIONS) : state_at])
            return members, questions, EncodedJson.parse(line[state_at + len(_STATE) : state_end])
        except ValueError:
            pass
    return loads(line), None, None


@lru_cache(64)
def _parse_questions(encoded: bytes) -> QuestionSet:
    """Most lines of a log repeat the same few sets, and building one costs more than the rest of the line."""
    return questions_from_json(loads(encoded))


def _state_from(members: Mapping[str, Any], line: bytes) -> EncodedJson:
    """Parsing rounds long numbers and drops repeated names, so any state but text is taken from the line's bytes."""
    state = members["state"]
    return EncodedJson(state) if type(state) is str else EncodedJson.parse(raw.members(line, "The line")["state"])


def _record_from(members: Mapping[str, Any], questions: QuestionSet, state: EncodedJson) -> DecisionRecord:
    if not state.is_content:
        raise ValueError("A state must be text, an object or an array.")
    get = members.get
    model, image_hashes = _optional_text(get("requestedModel")), _texts(get("imageHashes"))
    if "fingerprint" in members:
        key = bytes.fromhex(members["fingerprint"]) or None
    else:  # from Minos.NET, whose requests have no extensions, and which does not record an image's media type
        key = None if image_hashes or get("imageCount") else fingerprint(DecisionRequest(state, questions, model=model))
    return DecisionRecord(  # by position, which takes half the time of twenty keywords
        check_name(members["decisionId"], "decisionId"),
        _optional_text(get("erasureKey")),
        _optional_text(get("caller")),
        datetime.fromisoformat(members["started"]),
        check_number(get("latencyMs", 0), "latencyMs") / 1000,
        check_text(members["provider"], "provider"),
        check_flag(get("providerUnnamed", False), "providerUnnamed"),
        _optional_text(get("endpoint")),
        _optional_text(get("defaultModel")),
        model,
        check_integer(get("retryAttempt", 0), "retryAttempt"),
        questions,
        state,
        check_flag(get("redacted", False), "redacted"),
        image_hashes,
        key,
        _result_from(members, questions),
        _texts(get("omittedExtensions")),
        None if get("shadow") is None else _shadow_from(check_json_object(members["shadow"], "shadow"), questions),
    )


def _optional_text(member: object) -> str | None:
    """As `check_optional_text`, for parsed JSON, which holds no lone surrogates."""
    if member is None or type(member) is str:
        return member
    raise wrong_type(member, "A member", "text")


def _texts(member: Any) -> tuple[str, ...]:
    return () if member is None else check_sequence_of(str, member, "A member")


def _shadow_from(members: Mapping[str, Any], questions: QuestionSet) -> ShadowRecord:
    return ShadowRecord(
        check_text(members["provider"], "provider"),
        _optional_text(members.get("endpoint")),
        _optional_text(members.get("defaultModel")),
        _optional_text(members.get("requestedModel")),
        check_number(members.get("latencyMs", 0), "latencyMs") / 1000,
        _result_from(members, questions),
    )


def _result_from(members: Mapping[str, Any], questions: QuestionSet) -> DecisionResponse | DecisionError:
    if members.get("errorKind") is not None:
        return DecisionError(
            _KINDS[members["errorKind"]],
            "The recorded call failed. A decision log keeps an error's kind, but not its message.",
            status_code=members.get("statusCode"),
            retry_after=members.get("retryAfter"),
            failures=refused(_texts(members.get("refusedKeys"))).failures,
        )
    response = stored_response(members, questions)
    if members.get("calls") is None:
        return response
    # Minos.NET's form of a path.
    routes = [
        QuestionRoute(a["key"], a["answeredBy"], _REASONS[a["reason"]], a["primaryCertainty"], a.get("targetCertainty"))
        for a in members["answers"]
    ]
    return response.replace(
        path=DecisionPath(routes, map(_call_from, check_sequence_of(dict, members["calls"], "calls")))
    )


def _call_from(call: Mapping[str, Any]) -> DecisionCall:
    return DecisionCall(
        call["client"],
        _STATUSES[call.get("status")],
        model=call.get("model"),
        usage=usage_from_json(call.get("usage") or {}),
        is_cached=call["cached"],
        error_kind=None if call.get("errorKind") is None else _KINDS[call["errorKind"]],
    )


def _outcome_from(members: Mapping[str, Any]) -> Outcome:
    source, at, caller = members["source"], datetime.fromisoformat(members["at"]), members.get("caller")
    match members["type"]:
        case "confirmed":
            return ConfirmedOutcome(source, at, members["confirmed"], caller)
        case "signal":
            return SignalOutcome(source, at, members["name"], members.get("value"), members.get("note"), caller)
    raise ValueError("An outcome's type must be 'confirmed' or 'signal'.")


def _erasure_from(members: Mapping[str, Any]) -> ErasureLine:
    erasure = ErasureLine(_optional_text(members.get("decisionId")), _optional_text(members.get("erasureKey")))
    if erasure.count(None) != 1:
        raise ValueError("An erasure has either a decisionId or an erasureKey.")
    return erasure
