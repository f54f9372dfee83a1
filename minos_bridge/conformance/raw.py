"""A second reading of each response, as the server sent it.

Nothing here uses the wires or their JSON parser, so a fault in a decoder cannot hide itself. Nothing is checked
either: repeated names, `NaN` and values of the wrong type are kept for the checks to find.
"""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NamedTuple

from ..minos import Answer, ChoiceAnswer, NoulAnswer


class WireFormat(StrEnum):
    """How an endpoint spells its answers. `NO_HTTP` is any client that speaks none of the other formats."""

    SYSTEM_ONE = "SystemOne"
    DECISIONS = "Decisions"
    VERCEL = "Vercel"
    CLOUDFLARE = "Cloudflare"
    GOOGLE = "Google"
    NO_HTTP = "NoHttp"


class Exchange(NamedTuple):
    """One HTTP request's body and its response. Header names are in lower case, and `received` is Unix time."""

    request: bytes
    status: int
    headers: Mapping[str, str]
    body: bytes
    received: float


class Members(dict[str, Any]):
    """A JSON object that also keeps its members as they came, repeats included."""

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        super().__init__(pairs)
        self.pairs = pairs


NOT_JSON: Any = object()

RETRY_HEADERS = {"retry-after-ms": 1000, "retry-after": 1}
"""The headers that state a wait, the preferred one first, each with its units in a second."""


def parse(body: bytes) -> Any:
    """The JSON value of a body, or `NOT_JSON`."""
    try:
        return json.loads(body.decode("utf-8-sig"), object_pairs_hook=Members)
    except (ValueError, RecursionError):
        return NOT_JSON


@dataclass(frozen=True, slots=True)
class RawAnswer:
    """One answer's members, each None when it is absent. `probabilities` pairs a name with what was sent for it."""

    key: Any
    type: Any
    probability: Any = None
    choice: Any = None
    score: Any = None
    confidence: Any = None
    probabilities: tuple[tuple[Any, Any], ...] = ()


class RawResponse(NamedTuple):
    """A JSON object's answers in the order sent, None if it has no place for them; its model; its usage."""

    answers: list[RawAnswer] | None
    model: Any
    usage: Any


def _at(item: Any, *names: str) -> Any:
    for name in names:
        item = item.get(name) if isinstance(item, dict) else None
    return item


def is_stand_in(body: Any, part: str, name: str) -> bool:
    """Whether a minos-bridge gateway filled the member in: its exact copy, under `minos`, lacks it."""
    exact = _at(body, "minos", part)
    return isinstance(exact, dict) and name not in exact


def _answer(key: Any, sent: Any, noul_member: str, probabilities: Any, confidence: Any = None) -> RawAnswer:
    confidence = _at(sent, "confidence") if confidence is None else confidence
    members = [_at(sent, name) for name in ("type", noul_member, "choice", "score")]
    return RawAnswer(key, *members, confidence, tuple(probabilities))  # type: ignore[call-arg]


def _by_key(body: Members, noul_member: str = "noul", confidences: Any = None) -> RawResponse:
    answers = None
    if isinstance(body.get("answers"), Members):
        answers = [
            _answer(key, sent, noul_member, getattr(_at(sent, "probabilities"), "pairs", ()), _at(confidences, key))
            for key, sent in body["answers"].pairs
        ]
    return RawResponse(answers, body.get("model"), body.get("usage"))


def _in_array(body: Members) -> RawResponse:
    answers = None
    if isinstance(body.get("answers"), list):
        answers = [_answer(_at(sent, "name"), sent, "probability", _by_value(sent)) for sent in body["answers"]]
    return RawResponse(answers, body.get("model"), body.get("usage"))


def _by_value(sent: Any) -> list[tuple[Any, Any]]:
    entries = _at(sent, "probabilities")
    pairs = [(_at(entry, "value"), _at(entry, "probability")) for entry in entries] if isinstance(entries, list) else []
    if _at(sent, "type") != "score":
        return pairs
    # A level is the number 0 on this wire. Its JSON text is the name it has on the others, and the text "0" is not.
    return [(json.dumps(level), probability) for level, probability in pairs]


def _in_envelope(body: Members) -> RawResponse:
    return _by_key(body["result"] if isinstance(body.get("result"), Members) else Members([]))


def _with_metadata(body: Members) -> RawResponse:
    return _by_key(body, "probability", _at(body, "providerMetadata", "typesafe", "confidence"))


class Dialect(NamedTuple):
    """What the checks need to know of a wire format."""

    read: Callable[[Members], RawResponse]
    noul_type: str = "noul"
    id_headers: tuple[str, ...] = ("x-request-id", "x-typesafe-request-id", "request-id")
    token_suffix: str = "_tokens"


_PLAIN = Dialect(_by_key)

DIALECTS: Mapping[WireFormat, Dialect] = {
    WireFormat.SYSTEM_ONE: _PLAIN,
    WireFormat.DECISIONS: Dialect(_in_array, "predicate"),
    WireFormat.VERCEL: Dialect(_with_metadata, "boolean", ("x-vercel-id", *_PLAIN.id_headers), "Tokens"),
    WireFormat.CLOUDFLARE: Dialect(_in_envelope, id_headers=("cf-ai-req-id", *_PLAIN.id_headers)),
    WireFormat.GOOGLE: _PLAIN,
    WireFormat.NO_HTTP: _PLAIN,
}


def as_read(key: str, answer: Answer) -> RawAnswer:
    """An answer as Minos read it, in the form that the checks take."""
    if isinstance(answer, NoulAnswer):
        return RawAnswer(key, "noul", answer.probability)
    if isinstance(answer, ChoiceAnswer):
        pairs = (*answer.probabilities.items(),)
        return RawAnswer(key, "choice", choice=answer.choice, confidence=answer.confidence, probabilities=pairs)
    pairs = tuple((str(level), probability) for level, probability in enumerate(answer.probabilities))
    return RawAnswer(key, "score", score=answer.expected, confidence=answer.confidence, probabilities=pairs)
