"""The base class of the dialects, and the readers and rules that they share."""

import copy
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from sys import float_info
from typing import Any, ClassVar, Self

from .._core.checks import check_json_object, check_text
from .._core.jsons import dumps, freeze
from ..minos import (
    DecisionError,
    DecisionErrorKind,
    DecisionRequest,
    DecisionResponse,
    DecisionUsage,
    ModelInfo,
    QuestionFailure,
    QuestionSet,
    json_form,
)
from . import errors
from .answers import check_response, invalid, truncation_error
from .masking import Secrets, credentials, nested_credentials

EXTRA_BODY = "minos.extraBody"
"""The request extension that holds, by provider name, members to add to the body of that one request."""

IMAGE_MARKS = "minos.imageMarks"
"""The request extension that lists the images' marks when they are not `<image 1>`, `<image 2>` and so on."""

REQUEST_MEMBERS = frozenset({"model", "state", "stateParts", "input", "questions", "images", "assets", "files"})
"""The members of a body that hold the request itself, in any dialect."""

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_TRANSPORT_HEADERS = frozenset({"content-length", "transfer-encoding", "content-encoding", "accept-encoding"})


class Wire(ABC):
    """One vendor dialect, as pure functions between Minos values and the parts of an HTTP exchange.

    `headers` are sent on every call, and `extra_body` is added to every body: `encode` ends with `_ending`. Response
    headers are given as a mapping by lower-case name.
    """

    id_headers: ClassVar[tuple[str, ...]] = errors.REQUEST_ID_HEADERS
    """Where the request id is looked for, in order."""
    key_header: ClassVar[tuple[str, str]] = ("Authorization", "Bearer ")
    """The header that carries the key, and what comes before the key in it."""
    transient_statuses: ClassVar[tuple[int, ...]] = ()
    """Statuses beyond the usual ones that the vendor's SDK retries."""

    def __init__(
        self,
        url: str = "",
        api_key: str | None = None,
        *,
        headers: Mapping[str, str] | None = None,
        extra_body: Mapping[str, Any] | None = None,
        allow_truncation: bool = False,
    ) -> None:
        self._url = url
        self._headers = {_header_name(name): header_value(text, name) for name, text in (headers or {}).items()}
        if api_key:
            name, scheme = self.key_header
            if name.lower() in map(str.lower, self._headers):
                raise ValueError(f"Give either a key or an {name} header, not both.")
            self._headers[name] = scheme + header_value(api_key, "The key")
        self.allow_truncation = allow_truncation
        self._set_extra_body(check_extra_body(extra_body or {}))
        found = credentials(self._headers)
        self.has_credentials = bool(found)
        self.secrets = Secrets([api_key, *found, *nested_credentials(self.extra_body)])

    def _set_extra_body(self, members: Mapping[str, Any]) -> None:
        self.extra_body = members
        self._ending = b"," + dumps(members)[1:] if members else b"}"

    def with_extra_body(self, members: object) -> Self:
        """A copy that also adds these members to a body. The wire's own `extra_body` wins."""
        wire, added = copy.copy(self), check_extra_body(members)
        wire._set_extra_body(merged(added, self.extra_body))
        wire.secrets = self.secrets.plus(nested_credentials(added))
        return wire

    def url(self, model: str) -> str:
        """Where a call is posted. A model name that cannot be sent is a `ValueError`, here or in `headers`."""
        return self._url

    def headers(self, model: str) -> dict[str, str]:
        """The dialect's headers. The transport adds the media type, the encodings and the user agent."""
        return dict(self._headers)

    def request_headers(self, request: DecisionRequest) -> dict[str, str]:
        """What a retry or a request with images adds to `headers`."""
        return {}

    def question_failures(self, provider: str, questions: QuestionSet) -> tuple[QuestionFailure, ...]:
        """Whatever in the questions the dialect cannot express. `encode` is only for a set with none."""
        return ()

    @abstractmethod
    def encode(self, request: DecisionRequest, model: str) -> bytes:
        """The body: JSON, unless `request_headers` gives another media type."""

    @abstractmethod
    def read(
        self, members: dict[str, Any], request: DecisionRequest, request_id: str | None
    ) -> DecisionResponse | DecisionError:
        """The dialect's part of `decode`: the response in a parsed body."""

    def decode(
        self, body: bytes, headers: Mapping[str, str], request: DecisionRequest, status: int = 200
    ) -> DecisionResponse | DecisionError:
        """The outcome of a call, whatever its status and its bytes. This never raises."""
        if not 200 <= status < 300:
            return self.error(status, headers, body, request)
        members, request_id = errors.parse_body(body), errors.request_id(headers, self.id_headers)
        result: DecisionResponse | DecisionError
        if type(members) is not dict:
            result = invalid("The response is not a JSON object; check the base URL.")
        elif "minos" not in members:
            result = self.read(members, request, request_id)
        else:
            try:
                if (relayed := errors.relayed_error(members, len(body), self.secrets)) is not None:
                    return relayed
                exact = errors.member(members, "minos", "response")
                result = check_response(json_form.response_from_json(exact, request.questions))
            except ValueError as error:
                result = invalid(f"The response's 'minos' member is malformed: {error}")
        if isinstance(result, DecisionResponse):
            if self.allow_truncation or (cut := truncation_error(members)) is None:
                return result
            result = cut
        reason = ""
        if result.kind is DecisionErrorKind.INVALID_RESPONSE and type(members) is dict:
            # OpenRouter has sent its 200 by the time that a model fails, so the real status is in the body, or for a
            # chat completion in its choice.
            for holder in (members, *errors.objects(members.get("choices"))[:1]):
                if type(code := errors.member(holder, "error", "code")) is int and 400 <= code < 600:
                    return self.error(code, headers, body if holder is members else dumps(holder), request)
            reason = errors.reason({name: members.get(name) for name in ("error", "errors", "detail", "message")})
        return result.replace(
            message=self.secrets.message(result.message + (reason and f" The server said: {reason}"), request),
            status_code=status,
            detail=errors.detail(members, self.secrets) if reason and len(body) <= errors.MAX_DETAIL_BYTES else None,
            request_id=self.secrets.mask(request_id),
        )

    def error(
        self, status: int, headers: Mapping[str, str], body: bytes, request: DecisionRequest | None = None
    ) -> DecisionError:
        """The error for a status that is not a success."""
        return errors.status_error(
            status,
            headers,
            body,
            request,
            secrets=self.secrets,
            id_headers=self.id_headers,
            transient_statuses=self.transient_statuses,
        )

    def decode_models(self, body: bytes) -> tuple[ModelInfo, ...] | DecisionError:
        """The models in a listing of any vendor's shape. An entry that says it is of another kind is left out."""
        parsed = errors.parse_body(body)
        entries = errors.member(parsed, "models")
        if entries is None and type(parsed) is dict and "data" in parsed:
            entries = [] if parsed["data"] is None else parsed["data"]  # an Ollama with no model lists null
        if type(entries) is not list or not all(type(entry) is dict for entry in entries):
            return invalid("The response is not a list of models.")
        models = []
        for entry in entries:
            if not (name := read_text(entry.get("id")) or read_text(entry.get("name"))):
                return invalid("A listed model has no name.")
            if entry.get("modelType") in (None, "decision", "evaluation"):
                models.append(
                    ModelInfo(name, read_text(entry.get("description")), read_text(entry.get("release_date")))
                )
        return tuple(models)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._url}>"


def header_value(value: object, name: str) -> str:
    """Text that can go in a header as it is. The error does not quote it."""
    value = check_text(value, name).strip(" ")
    if not (value.isascii() and value.isprintable()):
        raise ValueError(f"{name} goes in an HTTP header, so it must be printable ASCII.")
    return value


def _header_name(value: object) -> str:
    name = check_text(value, "A header name")
    if not _HEADER_NAME.fullmatch(name):
        raise ValueError("A header name may hold only letters, digits and marks such as '-'.")
    if name.lower() in _TRANSPORT_HEADERS:
        raise ValueError(f"The {name} header is the transport's to set.")
    return name


def check_extra_body(members: object) -> Mapping[str, Any]:
    """A read-only JSON copy of a vendor's own options, which may not stand in for any part of the request."""
    checked = check_json_object(freeze(members, "extra_body"), "extra_body")
    refuse_members(checked, REQUEST_MEMBERS, "comes from the request")
    return checked


def refuse_members(extra_body: Mapping[str, Any], reserved: Iterable[str], reason: str) -> None:
    """Raise if a member has a reserved name in any letter case, since servers in Go and .NET ignore the case."""
    folded = {name.casefold() for name in reserved}
    for name in extra_body:
        if name.casefold() in folded:
            raise ValueError(f"extra_body cannot set {name!r}, which {reason}.")


def merged(first: Mapping[str, Any], second: Mapping[str, Any]) -> dict[str, Any]:
    """The members of both JSON objects, and likewise of objects inside them. Otherwise the second's value wins."""
    result = dict(first)
    for name, item in second.items():
        both_objects = isinstance(item, Mapping) and isinstance(result.get(name), Mapping)
        result[name] = merged(result[name], item) if both_objects else item
    return result


def state_as_string(request: DecisionRequest) -> bytes:
    """The state as a JSON string, for a slot that holds only text."""
    state = request.encoded_state
    return state.data if state.is_text else dumps(state.text)


def image_marks(request: DecisionRequest) -> list[str]:
    """For each image, the text by which the state and the questions refer to it."""
    marks = request.extensions.get(IMAGE_MARKS)
    if isinstance(marks, list) and len(marks) == len(request.images) and all(type(mark) is str for mark in marks):
        return marks
    return [f"<image {number}>" for number in range(1, len(request.images) + 1)]


def refers_to(request: DecisionRequest, mark: str) -> bool:
    """Whether the state or a question holds an image's mark."""
    escaped = dumps(mark)[1:-1]
    return escaped in request.encoded_state.data or escaped in request.questions.derived(json_form.questions_to_bytes)


def with_labels(request: DecisionRequest, images: list[dict[str, str]], text_type: str) -> list[dict[str, str]]:
    """The images' parts. If the text refers to any of them, each follows a text part with its mark."""
    marks = image_marks(request)
    if not any(refers_to(request, mark) for mark in marks):
        return images
    labels = [{"type": text_type, "text": f"{mark}:"} for mark in marks]
    return [part for pair in zip(labels, images, strict=True) for part in pair]


def read_text(sent: object) -> str | None:
    """An optional member that holds text. Another type reads as absent: the answers do not depend on it."""
    return sent if type(sent) is str and sent else None


def read_amount(sent: Any) -> float | None:
    """An optional member that holds a cost."""
    return float(sent) if (type(sent) is float or type(sent) is int) and 0 <= sent <= float_info.max else None


def read_usage(sent: object, input_name: str, output_name: str, cost: float | None = None) -> DecisionUsage:
    """The token counts of an optional usage object, under the dialect's names."""
    if type(sent) is not dict:
        return DecisionUsage(cost=cost)
    return DecisionUsage(_count(sent.get(input_name)), _count(sent.get(output_name)), cost)


def _count(sent: object) -> int | None:
    if type(sent) is float and sent.is_integer():
        sent = int(sent)
    return sent if type(sent) is int and sent >= 0 else None


def question_ids(questions: QuestionSet, allowed: re.Pattern[str]) -> dict[str, str]:
    """The id that each key is sent as: itself, or `q0`, `q1` and so on if the vendor would refuse any of them."""
    if all(map(allowed.fullmatch, questions)):
        return {key: key for key in questions}
    return {key: f"q{position}" for position, key in enumerate(questions)}


def answers_by_key(sent: object, ids: dict[str, str]) -> dict[str, Any] | None:
    """The answers under the caller's own keys."""
    return {key: sent.get(name) for key, name in ids.items()} if type(sent) is dict else None


def blank_instructions(provider: str, questions: QuestionSet) -> Iterator[QuestionFailure]:
    """A failure for each question that has no instructions."""
    for key, question in questions.items():
        if isinstance(question.instructions, str) and not question.instructions.strip():
            yield QuestionFailure("blankText", key, f"{provider} needs instructions, and {key!r} has none.")
