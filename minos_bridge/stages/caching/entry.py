"""A kept answer, and the form in which Redis holds it."""

from base64 import urlsafe_b64encode
from hashlib import sha256

from ..._core.jsons import dumps, loads
from ...minos import CallStatus, Choice, DecisionResponse, QuestionSet, Score
from ...minos.extensions import extensions_of, not_json, sealed, stored_response
from ...minos.json_form import response_to_json

VERSION = 1
"""The version of the key and of the entry. The key covers it, so releases that differ never read each other."""

# CPython's memory, rounded up, for an entry; an answer, route or call; a probability; and a byte of JSON.
_ENTRY_BYTES, _PART_BYTES, _PROBABILITY_BYTES, _JSON_BYTES = 700, 400, 130, 24


class Entry:
    """A response without its questions, which may be large and which the next request supplies."""

    __slots__ = ("answers", "expires", "extensions", "id", "model", "path", "size", "upstream_provider", "usage")

    def __init__(self, response: DecisionResponse, expires: float) -> None:
        self.expires = expires
        self.size = response.questions.derived(_answers_size)
        if extensions := extensions_of(response):
            response = sealed(response)
            self.size += _JSON_BYTES * len(dumps(extensions))
        self.answers = response.answers
        self.model = response.model
        self.id = response.id
        self.usage = response.usage
        self.upstream_provider = response.upstream_provider
        self.path = path = response.path
        self.extensions = response.extensions
        self.size += len(self.model or "") + len(self.id or "") + len(self.upstream_provider or "")
        if path is not None:
            self.size += _PART_BYTES * (len(path.routes) + len(path.calls))

    def response(self, questions: QuestionSet) -> DecisionResponse:
        """The response again, marked as cached."""
        return DecisionResponse(
            questions,
            self.answers,
            model=self.model,
            id=self.id,
            usage=self.usage,
            upstream_provider=self.upstream_provider,
            is_cached=True,
            path=self.path,
            extensions=self.extensions,
        )


def _answers_size(questions: QuestionSet) -> int:
    size = _ENTRY_BYTES
    for key, question in questions.items():
        size += _PART_BYTES + len(key)
        if type(question) is Choice:
            size += _PROBABILITY_BYTES * len(question.options) + sum(map(len, question.options))
        elif type(question) is Score:
            size += _PROBABILITY_BYTES * len(question.levels)
    return size


def can_be_copied(response: DecisionResponse) -> bool:
    """Whether another caller can be given an equal response that shares nothing changeable with this one."""
    extensions = extensions_of(response)
    return not (extensions and not_json(extensions))


def is_degraded(response: DecisionResponse) -> bool:
    """Whether a client on the response's path failed or was skipped, so that asking again may do better."""
    if response.path is None:
        return False
    calls = response.path.calls
    # A call that was overtaken by its own repeat, or by the client that is asked before it, left nothing better.
    answered = {call.client_name for call in calls if call.status is CallStatus.ANSWERED}
    return any(
        call.status is not CallStatus.ANSWERED
        and not (call.status is CallStatus.OVERTAKEN and (call is calls[-1] or call.client_name in answered))
        for call in calls
    )


def key_for(identity: bytes, fingerprint: bytes) -> bytes:
    """The key, without its prefix, of one client's answer to one request."""
    return _digest(b"%d\n%b\n%b" % (VERSION, identity, fingerprint))


def encode(key: bytes, response: DecisionResponse, lifetime: float) -> bytes:
    """A checksum, a line feed and a JSON object. The checksum ties the object to its key."""
    body = dumps({"version": VERSION, "lifetime": lifetime, "response": response_to_json(response)})
    return b"%b\n%b" % (_digest(key + body), body)


def decode(key: bytes, stored: bytes, questions: QuestionSet) -> tuple[DecisionResponse, float]:
    """The response and the seconds that it was stored for. Anything but a whole entry is a `ValueError`."""
    checksum, _, body = stored.partition(b"\n")
    if checksum != _digest(key + body):
        raise ValueError("The entry does not match its checksum.")
    match loads(body):
        case {"version": version, "lifetime": float(lifetime), "response": response} if version == VERSION:
            return stored_response(response, questions), lifetime
    raise ValueError("The entry is not of this version.")


def _digest(data: bytes) -> bytes:
    return urlsafe_b64encode(sha256(data).digest()).rstrip(b"=")
