"""Serving OpenAI's Decisions wire.

In `input`, text stays text, and a lone user message gives its one text or JSON part as the state. Any other
conversation is the state as the JSON that it came in, with a mark where each image was.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from ..._core.jsons import EncodedJson, dumps
from ...minos import (
    Choice,
    ChoiceAnswer,
    DecisionImage,
    DecisionResponse,
    DecisionUsage,
    Noul,
    NoulAnswer,
    Question,
    QuestionSet,
    Score,
)
from . import raw
from .call import DECIMALS, Call, Parts, add_image, inline_image, parsed_questions, required, shaped, state_of


class Echo(NamedTuple):
    """What an answer repeats of its question: the name, and each option's value or level's label by key."""

    name: str | None
    values: dict[Any, str | bool]


def read(body: Mapping[str, bytes], parts: Parts) -> Call:
    """The call in a request's members. A malformed one is a `ValueError` or a `TypeError`."""
    if parts:
        raise ValueError("This path takes images as data: URLs, not as parts of a multipart body.")
    questions, echoes = _questions(required(body, "questions"))
    state, images = _read_input(required(body, "input"))
    return Call(state, questions, images, echoes)


def _read_input(data: bytes) -> tuple[EncodedJson, tuple[DecisionImage, ...]]:
    """The state and the images in the JSON text of `input`."""
    if not data.startswith((b'"', b"[")):
        raise ValueError("'input' must be a string or an array of messages.")
    if data.startswith(b'"'):
        return state_of(data), ()
    conversation = raw.parsed(data, "The state")
    images: list[DecisionImage] = []
    match conversation:
        case [{"role": "user", "content": str(text)}]:
            return EncodedJson(text), ()
        case [{"role": "user", "content": [first, *rest]}] if all(map(_is_image, rest)):
            if (state := _lone_part(first, data)) is not None:
                _labelled(rest, images)
                return state, tuple(images)
    texts = [_without_images(*pair, images) for pair in zip(conversation, raw.items(data), strict=True)]
    return state_of(b"[%b]" % b",".join(texts) if images else data), tuple(images)


def _is_image(part: object) -> bool:
    return isinstance(part, dict) and part.get("type") == "input_image"


def _lone_part(part: object, data: bytes) -> EncodedJson | None:
    match part:
        case {"type": "input_text", "text": str(text)}:
            return EncodedJson(text)
        case {"type": "input_json", "data": dict() | list()}:
            content = raw.members(raw.items(data)[0], "A message")["content"]
            return state_of(raw.members(raw.items(content)[0], "A part")["data"])
    return None


def _labelled(parts: list[Any], images: list[DecisionImage]) -> list[bytes | None]:
    """For each part, the text part that stands for it if it is an image."""
    return [
        dumps({"type": "input_text", "text": add_image(images, inline_image(part.get("image_url")))})
        if _is_image(part)
        else None
        for part in parts
    ]


def _without_images(item: object, data: bytes, images: list[DecisionImage]) -> bytes:
    if not isinstance(item, dict):
        raise ValueError("Each item of 'input' must be an object.")
    slot = "content" if "content" in item else "output"
    if not isinstance(parts := item.get(slot), list) or not any(map(_is_image, parts)):
        return data
    members = raw.members(data, "A message")
    kept = [label or text for label, text in zip(_labelled(parts, images), raw.items(members[slot]), strict=True)]
    members[slot] = b"[%b]" % b",".join(kept)
    return b"{%b}" % b",".join(b"%b:%b" % (dumps(name), text) for name, text in members.items())


@raw.remembered
def _questions(data: bytes) -> tuple[QuestionSet, list[Echo]]:
    given = parsed_questions(data, list)
    names = [each.get("name") for each in given]
    taken = {shaped(name, str, "A question's name") for name in names if name is not None}
    questions, echoes = {}, []
    for index, (name, each) in enumerate(zip(names, given, strict=True)):
        key = name or _unused(f"question_{index}", taken)
        if key in questions:
            raise ValueError(f"Two questions have the name {key[:100]!r}.")
        try:
            questions[key], values = _question(each)
        except (TypeError, ValueError) as error:
            raise ValueError(f"Question {key[:100]!r}: {error}") from None
        echoes.append(Echo(name, values))
    return QuestionSet(questions), echoes


def _unused(key: str, taken: set[Any]) -> str:
    while key in taken:
        key += "_"
    return key


def _question(given: dict[str, Any]) -> tuple[Question, dict[Any, str | bool]]:
    instructions = _instructions(given.get("instructions"))
    match given.get("type"):
        case "predicate":
            return Noul(instructions), {}
        case "choice":
            choices = [shaped(each, dict, "A choice") for each in shaped(given.get("choices"), list, "choices")]
            values = _values([each.get("value") for each in choices])
            return Choice(instructions, dict(zip(values, map(_description, choices), strict=True))), values
        case "score":
            levels = [shaped(each, dict, "A level") for each in shaped(given.get("levels"), list, "levels")]
            labels = [shaped(each.get("label"), str, "A level's label") for each in levels]
            numbered = labels == [str(index) for index in range(len(labels))]
            described = [
                _level(label, _description(each), numbered) for label, each in zip(labels, levels, strict=True)
            ]
            return Score(instructions, described), dict(enumerate(labels))
    raise ValueError("The type must be 'predicate', 'choice' or 'score'.")


def _instructions(given: object) -> Any:
    if not isinstance(given, list):
        return "" if given is None else given
    pieces: list[Any] = []
    for part in given:
        match part:
            case {"type": "input_text", "text": str(piece)} | {"type": "input_json", "data": dict(piece) | list(piece)}:
                pieces.append(piece)
            case {"type": "input_image"}:
                raise ValueError("This gateway cannot give an image to one question alone; put it in 'input'.")
            case _:
                raise ValueError("Each part of the instructions must be input_text or input_json.")
    if all(isinstance(piece, str) for piece in pieces):
        return "\n".join(pieces)
    return pieces[0] if len(pieces) == 1 else pieces


def _values(given: list[Any]) -> dict[Any, str | bool]:
    """Each choice's value by its option key. `true` and `"true"` are different options."""
    if not all(isinstance(value, str | bool) for value in given):
        raise ValueError("A choice's value must be a string or a boolean.")
    taken = set(given)
    if len(taken) != len(given):
        raise ValueError("A choice's value is repeated.")
    return {value if isinstance(value, str) else _unused(str(value).lower(), taken): value for value in given}


def _description(given: dict[str, Any]) -> str | None:
    return None if given.get("description") is None else shaped(given["description"], str, "A description")


def _level(label: str, description: str | None, numbered: bool) -> str:
    """A level's text. Labels that only count the levels, as pydantic-ai's do, add nothing to a description."""
    if description is None:
        return label
    return description if numbered else f"{label}: {description}"


def write(call: Call, response: DecisionResponse, model: str) -> dict[str, Any]:
    """The body of a success, with every member that some client insists on."""
    answers: list[dict[str, Any]] = []
    for (name, values), answer in zip(call.echo, response.answers.values(), strict=True):
        if type(answer) is NoulAnswer:
            answers.append({"type": "predicate", "name": name, "probability": round(answer.probability, DECIMALS)})
            continue
        if type(answer) is ChoiceAnswer:
            body = {"type": "choice", "name": name, "choice": values[answer.choice]}
            body["probabilities"] = [
                {"value": values[key], "probability": round(p, DECIMALS)} for key, p in answer.probabilities.items()
            ]
        else:
            body = {"type": "score", "name": name, "score": round(answer.expected, DECIMALS)}
            body["probabilities"] = [
                {"value": level, "label": values[level], "probability": round(p, DECIMALS)}
                for level, p in enumerate(answer.probabilities)
            ]
        body["confidence"] = round(answer.confidence, DECIMALS)
        answers.append(body)
    return _body(model, answers, response.usage)


def write_refusal(call: Call, model: str) -> dict[str, Any]:
    """The body for a refusal. A refused call has no answers, so each question is refused."""
    return _body(model, [{"type": "refusal", "name": echo.name} for echo in call.echo], None)


def _body(model: str, answers: list[dict[str, Any]], usage: DecisionUsage | None) -> dict[str, Any]:
    tokens_in, tokens_out = (0, 0) if usage is None else (usage.input_tokens or 0, usage.output_tokens or 0)
    counts = {
        "input_tokens": tokens_in,
        "output_tokens": tokens_out,
        "total_tokens": tokens_in + tokens_out,
        "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
        "output_tokens_details": {"reasoning_tokens": 0},
    }
    return {"model": model, "answers": answers, "usage": counts}
