"""System One: TypeSafe's protocol, which OpenRouter and the self-hosted servers also speak."""

import os
from collections.abc import Callable, Iterable
from typing import Any

from .._core.jsons import dumps
from ..minos import DecisionError, DecisionImage, DecisionRequest, DecisionResponse, QuestionFailure, QuestionSet
from ..minos.content import content_text
from ..minos.json_form import questions_to_bytes, questions_to_json
from .answers import read_answers
from .base import Wire, blank_instructions, image_marks, read_amount, read_text, read_usage, refers_to, state_as_string
from .errors import member

_BOUNDARY = os.urandom(16).hex()  # random, so that no state or image can contain it


def _in_state(request: DecisionRequest, text: bytes) -> bytes:
    parts = [{"type": "image_url", "image_url": {"url": image.data_url}} for image in request.images]
    return b"[%b,%b" % (text, dumps(parts)[1:])


def _unplaced_marks(request: DecisionRequest) -> list[str]:
    """The marks of the images that neither the state nor a question refers to."""
    return [mark for mark in image_marks(request) if not refers_to(request, mark)]


def with_image_marks(state: Any, request: DecisionRequest) -> Any:
    """The parsed state, followed by any mark that it lacks: a server puts each image in the place of its mark."""
    return [state, *unplaced] if request.images and (unplaced := _unplaced_marks(request)) else state


def inline_assets(request: DecisionRequest) -> dict[str, Any]:
    """The `assets` member, with each image in base64 under its mark."""
    return {
        mark: {"type": "image", "format": image.media_type.removeprefix("image/"), "data_base64": image.base64}
        for mark, image in zip(image_marks(request), request.images, strict=True)
    }


def _attached_assets(request: DecisionRequest) -> dict[str, Any]:
    return {mark: {"type": "image", "part": f"asset-{number}"} for number, mark in enumerate(image_marks(request))}


def _with_assets(request: DecisionRequest, assets: dict[str, Any]) -> bytes:
    state = request.encoded_state.data
    if unplaced := _unplaced_marks(request):
        state = b"[%b,%b" % (state, dumps(unplaced)[1:])
    return b'%b,"assets":%b' % (state, dumps(assets))


def _as_form(body: bytes, images: Iterable[DecisionImage]) -> bytes:
    """The JSON and then each image as it is, which spares both ends the base64."""
    part = f"--{_BOUNDARY}\r\nContent-Disposition: form-data; name={{}}\r\nContent-Type: {{}}\r\n\r\n"
    pieces = [part.format('"request"', "application/json").encode(), body]
    for number, image in enumerate(images):
        name = f'"asset-{number}"; filename="asset-{number}"'
        pieces += b"\r\n", part.format(name, image.media_type).encode(), image.data
    return b"".join([*pieces, f"\r\n--{_BOUNDARY}--\r\n".encode()])


def _beside_state(request: DecisionRequest, images: list[str]) -> bytes:
    return b'%b,"images":%b' % (request.encoded_state.data, dumps(images))


IMAGE_FORMS: dict[str, Callable[[DecisionRequest], bytes]] = {
    "parts": lambda request: _in_state(request, b'{"type":"text","text":%b}' % state_as_string(request)),
    "items": lambda request: _in_state(request, state_as_string(request)),
    "assets": lambda request: _with_assets(request, inline_assets(request)),
    "multipart": lambda request: _with_assets(request, _attached_assets(request)),
    "data_urls": lambda request: _beside_state(request, [image.data_url for image in request.images]),
    "base64": lambda request: _beside_state(request, [image.base64 for image in request.images]),
}
"""How each server takes images. A form gives the value of `state`, and any member that goes after it."""


class SystemOneWire(Wire):
    """The System One dialect. `image_form` is a key of `IMAGE_FORMS`.

    `text_descriptions` is for Ollama, which takes only text as a description and needs instructions.
    """

    def __init__(
        self,
        url: str = "",
        api_key: str | None = None,
        *,
        image_form: str = "parts",
        text_descriptions: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(url, api_key, **options)
        if image_form not in IMAGE_FORMS:
            raise ValueError(f"image_form must be one of {', '.join(IMAGE_FORMS)}.")
        self._image_form = image_form
        self._text_descriptions = text_descriptions

    def question_failures(self, provider: str, questions: QuestionSet) -> tuple[QuestionFailure, ...]:
        """With `text_descriptions`, blank instructions."""
        return tuple(blank_instructions(provider, questions)) if self._text_descriptions else ()

    def request_headers(self, request: DecisionRequest) -> dict[str, str]:
        """The number of the retry, TypeSafe's switch for images, and the media type of a form."""
        headers = {"X-TypeSafe-Retry-Count": str(request.retry_attempt)} if request.retry_attempt else {}
        if request.images and self._image_form in ("assets", "multipart"):
            headers["TypeSafe-Danger-Zone-Images"] = "true"
            if self._image_form == "multipart":
                headers["Content-Type"] = f"multipart/form-data; boundary={_BOUNDARY}"
        return headers

    def encode(self, request: DecisionRequest, model: str) -> bytes:
        """The body. An empty model is left out, for a server that runs only one."""
        start = b'{"model":%b,"state":' % dumps(model) if model else b'{"state":'
        state = IMAGE_FORMS[self._image_form](request) if request.images else request.encoded_state.data
        questions = request.questions.derived(
            _with_text_descriptions if self._text_descriptions else questions_to_bytes
        )
        body = b"".join((start, state, b',"questions":', questions, self._ending))
        return _as_form(body, request.images) if request.images and self._image_form == "multipart" else body

    def read(
        self, members: dict[str, Any], request: DecisionRequest, request_id: str | None
    ) -> DecisionResponse | DecisionError:
        """The response in a parsed body."""
        return read_response(members, members.get("answers"), request, request_id)


def _with_text_descriptions(questions: QuestionSet) -> bytes:
    members = questions_to_json(questions)
    for question in members.values():
        criteria = question.get("criteria")
        if isinstance(criteria, list):
            question["criteria"] = [content_text(level) for level in criteria]
        elif criteria is not None:
            question["criteria"] = {key: None if item is None else content_text(item) for key, item in criteria.items()}
    return dumps(members)


def read_response(
    members: dict[str, Any],
    sent: object,
    request: DecisionRequest,
    request_id: str | None,
    noul_type: str = "noul",
    noul_member: str = "noul",
) -> DecisionResponse | DecisionError:
    """The response whose answers are `sent`, with what a System One or OpenAI body says beside them."""
    answers = read_answers(request.questions, sent, noul_type, noul_member)
    if isinstance(answers, DecisionError):
        return answers
    usage = members.get("usage")
    return DecisionResponse(
        request.questions,
        answers,
        model=read_text(members.get("model")),
        id=read_text(members.get("id")) or request_id,
        usage=read_usage(usage, "input_tokens", "output_tokens", read_cost(usage)),
        upstream_provider=read_text(members.get("provider")),
    )


def read_cost(usage: object) -> float | None:
    """The cost in an optional usage object, as OpenRouter reports it."""
    if type(usage) is not dict or "cost" not in usage:
        return None
    cost = read_amount(usage["cost"])
    if cost is None or usage.get("is_byok") is not True:
        return cost
    # With the caller's own provider key, OpenRouter's `cost` is only its fee.
    inference = read_amount(member(usage, "cost_details", "upstream_inference_cost"))
    return read_amount(cost + (inference or 0.0))
