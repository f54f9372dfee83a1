"""The lines of a decision log, each writer beside its reader. They are Minos.NET's, with members that it skips."""

import inspect
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from functools import lru_cache
from hashlib import sha256
from typing import Any, NamedTuple, TypeAlias

from .._core.checks import (
    check_flag,
    check_integer,
    check_number,
    check_optional_text,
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
from .records import ConfirmedOutcome, DecisionRecord, Outcome, SignalOutcome, check_name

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


class CallDetails(NamedTuple):
    """What a record holds besides the request and the result. `started` is a `time.time()` value."""

    decision_id: str
    erasure_key: str | None
    started: float
    latency: float
    metadata: DecisionClientMetadata
    provider_unnamed: bool
    redacted: bool
    fingerprint: bytes | None


def record_line(call: CallDetails, request: DecisionRequest, result: DecisionResponse | DecisionError) -> bytes:
    """The line for one call. The ids come before the state, so that a line that was cut short can be erased."""
    members = {
        "kind": "record",
        "version": 1,
        "decisionId": call.decision_id,
        "erasureKey": call.erasure_key,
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
    }
    if isinstance(result, DecisionError):
        members.update(_error_members(result))
        questions = request.questions
    else:
        members.update(_response_members(result, call.redacted))
        questions = result.questions
    head = dumps({member: item for member, item in members.items() if item is not None})
    state = request.encoded_state.data
    if b"\n" in state or b"\r" in state:  # white space between tokens: inside a JSON string, both are escaped
        state = state.translate(None, b"\r\n")
    return b'%b,"questions":%b,"state":%b}\n' % (head[:-1], questions.derived(questions_to_bytes), state)


def _error_members(error: DecisionError) -> dict[str, Any]:
    declined = [each.question_key for each in error.failures if each.question_key is not None]
    return {
        "cached": False,
        "errorKind": error.kind.label,
        "statusCode": error.status_code,
        "retryAfter": error.retry_after,
        "refusedKeys": declined if error.kind is DecisionErrorKind.REFUSED else None,
    }


def _response_members(response: DecisionResponse, redacted: bool) -> dict[str, Any]:
    members = response_to_json(response)
    for answer in members["answers"]:
        answer.setdefault("confidence", 0)  # Minos.NET writes one for a yes/no answer too
        if "probabilitySource" in answer:
            members["version"] = 2
    if redacted:  # a provider's extension, such as its reasoning, may quote the state
        for part in (members, *members["answers"]):
            part.pop("extensions", None)
    elif extensions := extensions_of(response):
        members["omittedExtensions"] = [ascii(key)[1:-1] for key in not_json(extensions)] or None
    return members


def record_from(line: bytes, members: Mapping[str, Any]) -> DecisionRecord:
    """The record in a line and its parsed members. A malformed one is a `KeyError`, `TypeError` or `ValueError`."""
    questions = _questions(dumps(members["questions"]))
    model = check_optional_text(members.get("requestedModel"), "requestedModel")
    request = DecisionRequest(members["state"], questions, model=model)
    image_hashes = check_sequence_of(str, members.get("imageHashes") or (), "imageHashes")
    if "fingerprint" in members:
        key = bytes.fromhex(members["fingerprint"]) or None
    else:  # from Minos.NET, whose requests have no extensions, and which does not record an image's media type
        key = None if image_hashes or members.get("imageCount") else fingerprint(request)
    return DecisionRecord(
        decision_id=check_name(members["decisionId"], "decisionId"),
        erasure_key=check_optional_text(members.get("erasureKey"), "erasureKey"),
        started=datetime.fromisoformat(members["started"]),
        latency=check_number(members.get("latencyMs", 0), "latencyMs") / 1000,
        provider=check_text(members["provider"], "provider"),
        provider_unnamed=check_flag(members.get("providerUnnamed", False), "providerUnnamed"),
        endpoint=check_optional_text(members.get("endpoint"), "endpoint"),
        default_model=check_optional_text(members.get("defaultModel"), "defaultModel"),
        requested_model=model,
        retry_attempt=check_integer(members.get("retryAttempt", 0), "retryAttempt"),
        questions=questions,
        encoded_state=_as_written(request.encoded_state, line),
        redacted=check_flag(members.get("redacted", False), "redacted"),
        image_hashes=image_hashes,
        fingerprint=key,
        result=_response_from(members, questions) if members.get("errorKind") is None else _error_from(members),
        omitted_extensions=check_sequence_of(str, members.get("omittedExtensions", ()), "omittedExtensions"),
    )


def _as_written(state: EncodedJson, line: bytes) -> EncodedJson:
    """Parsing rounds long numbers and drops repeated names, so a state that it respelled is taken from the line."""
    if state.is_text or line.endswith(b'"state":%b}\n' % state.data):
        return state
    return EncodedJson.parse(raw.members(line, "The line")["state"])


@lru_cache(8)
def _questions(encoded: bytes) -> QuestionSet:
    """Most lines of a log repeat the same few sets, and building one costs more than the rest of the line."""
    return questions_from_json(loads(encoded))


def _response_from(members: Mapping[str, Any], questions: QuestionSet) -> DecisionResponse:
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


def _error_from(members: Mapping[str, Any]) -> DecisionError:
    return DecisionError(
        _KINDS[members["errorKind"]],
        "The recorded call failed. A decision log keeps an error's kind, but not its message.",
        status_code=members.get("statusCode"),
        retry_after=members.get("retryAfter"),
        failures=refused(check_sequence_of(str, members.get("refusedKeys") or (), "refusedKeys")).failures,
    )


def outcome_line(decision_id: str, outcome: Outcome) -> bytes:
    """The line that adds an outcome to a decision."""
    if isinstance(outcome, ConfirmedOutcome):
        own = present(type="confirmed", confirmed=outcome.answers)
    else:
        own = present(type="signal", name=outcome.name, value=outcome.value, note=outcome.note)
    head = {"kind": "outcome", "version": 1, "decisionId": check_name(decision_id, "decision_id")}
    return dumps({**head, "source": outcome.source, "at": outcome.at, **own}) + b"\n"


def outcome_from(members: Mapping[str, Any]) -> Outcome:
    """The outcome in a parsed line. A malformed one is a `KeyError`, `TypeError` or `ValueError`."""
    source, at = members["source"], datetime.fromisoformat(members["at"])
    match members["type"]:
        case "confirmed":
            return ConfirmedOutcome(source, at, members["confirmed"])
        case "signal":
            return SignalOutcome(source, at, members["name"], members.get("value"), members.get("note"))
    raise ValueError("An outcome's type must be 'confirmed' or 'signal'.")
