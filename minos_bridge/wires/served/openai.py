"""Serving OpenAI's Decisions wire.

In `input`, text stays text, and a lone user message gives its one text or JSON part as the state. Any other
conversation is the state as the JSON that it came in, with a mark where each image was.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from ..._core.jsons import EncodedJson, dumps, raw_items
from ...minos import (
    Choice,
    ChoiceAnswer,
    DecisionResponse,
    DecisionUsage,
    Noul,
    NoulAnswer,
    Question,
    QuestionSet,
    Score,
)
from . import raw
from .call import Call, Images, Parts, parsed_questions, required, rounded, rounded_all, shaped, unservable


class Echo(NamedTuple):
    """What an answer repeats of its question: the name, and each option's value or level's label by key."""

    name: str | None
    values: dict[Any, str | bool]


def read(body: Mapping[str, bytes], parts: Parts, writes_marks: bool, caller: str | None) -> Call:
    """The call in a request's members. A malformed one is a `ValueError` or a `TypeError`."""
    if parts:
        raise ValueError("This path takes images as data: URLs, not as parts of a multipart body.")
    asked, sent = required(body, "questions"), required(body, "input")
    questions, echoes = _questions(asked, caller)
    if sent.startswith(b'"'):
        return Call(raw.state(sent), questions, None, echoes)
    if not sent.startswith(b"["):
        raise ValueError("'input' must be a string or an array of messages.")
    state, images = _conversation(sent, Images(() if writes_marks else (sent, asked)))
    return Call(state, questions, images, echoes)


def _conversation(data: bytes, images: Images) -> tuple[EncodedJson, Images]:
    conversation = raw.parsed(data, "The state")
    match conversation:
        case [{"role": "user", "content": str(text)}]:
            return EncodedJson(text), images
        case [{"role": "user", "content": [first, *rest]}] if (state := _lone_part(first, data)) is not None:
            labels = [{"type": "input_text", "text": f"<image {n}>:"} for n in range(1, len(rest) // 2 + 1)]
            if rest[::2] == labels and all(map(_is_image, rest[1::2])):  # so the text's `<image N>` are marks
                rest, images = rest[1::2], Images(())
            if all(map(_is_image, rest)):
                _labelled(rest, images)
                return state, images
    texts = [_without_images(*pair, images) for pair in zip(conversation, raw_items(data), strict=True)]
    return raw.state(b"[%b]" % b",".join(texts) if images.marks else data), images


def _is_image(part: object) -> bool:
    """Whether a message's part is an image. Other media are refused."""
    kind = part.get("type") if isinstance(part, dict) else None
    if kind in ("input_audio", "input_video", "input_file", "audio_url", "video_url"):
        raise unservable(kind)
    return kind == "input_image"


def _lone_part(part: object, data: bytes) -> EncodedJson | None:
    match part:
        case {"type": "input_text", "text": str(text)}:
            return EncodedJson(text)
        case {"type": "input_json", "data": dict() | list()}:
            content = raw.members(raw_items(data)[0], "A message")["content"]
            return raw.state(raw.members(raw_items(content)[0], "A part")["data"])
    return None


def _labelled(parts: list[Any], images: Images) -> list[bytes | None]:
    """For each part, the text part that stands for it if it is an image."""
    return [
        dumps({"type": "input_text", "text": images.add_url(part.get("image_url"))}) if _is_image(part) else None
        for part in parts
    ]


def _without_images(item: object, data: bytes, images: Images) -> bytes:
    if not isinstance(item, dict):
        raise ValueError("Each item of 'input' must be an object.")
    slot = "content" if "content" in item else "output"
    if not isinstance(parts := item.get(slot), list) or not any(map(_is_image, parts)):
        return data
    members = raw.members(data, "A message")
    kept = [label or text for label, text in zip(_labelled(parts, images), raw_items(members[slot]), strict=True)]
    members[slot] = b"[%b]" % b",".join(kept)
    return b"{%b}" % b",".join(b"%b:%b" % (dumps(name), text) for name, text in members.items())


@raw.remembered
def _questions(data: bytes) -> tuple[QuestionSet, list[Echo]]:
    sent = parsed_questions(data, list)
    names = [each.get("name") for each in sent]
    taken = {shaped(name, str, "A question's name") for name in names if name is not None}
    questions, echoes = {}, []
    for index, (name, each) in enumerate(zip(names, sent, strict=True)):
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


def _question(sent: dict[str, Any]) -> tuple[Question, dict[Any, str | bool]]:
    instructions = _instructions(sent.get("instructions"))
    match sent.get("type"):
        case "predicate":
            return Noul(instructions), {}
        case "choice":
            choices = [shaped(each, dict, "A choice") for each in shaped(sent.get("choices"), list, "choices")]
            values = _values([each.get("value") for each in choices])
            return Choice(instructions, dict(zip(values, map(_description, choices), strict=True))), values
        case "score":
            levels = [shaped(each, dict, "A level") for each in shaped(sent.get("levels"), list, "levels")]
            labels = [shaped(each.get("label"), str, "A level's label") for each in levels]
            numbered = labels == [str(index) for index in range(len(labels))]
            described = [
                _level(label, _description(each), numbered) for label, each in zip(labels, levels, strict=True)
            ]
            return Score(instructions, described), dict(enumerate(labels))
    raise ValueError("The type must be 'predicate', 'choice' or 'score'.")


def _instructions(sent: object) -> Any:
    if not isinstance(sent, list):
        return "" if sent is None else sent
    pieces: list[Any] = []
    for part in sent:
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


def _values(sent: list[Any]) -> dict[Any, str | bool]:
    """Each choice's value by its option key. `true` and `"true"` are different options."""
    if not all(isinstance(value, str | bool) for value in sent):
        raise ValueError("A choice's value must be a string or a boolean.")
    taken = set(sent)
    if len(taken) != len(sent):
        raise ValueError("A choice's value is repeated.")
    return {value if isinstance(value, str) else _unused(str(value).lower(), taken): value for value in sent}


def _description(sent: dict[str, Any]) -> str | None:
    return None if sent.get("description") is None else shaped(sent["description"], str, "A description")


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
            answers.append({"type": "predicate", "name": name, "probability": rounded(answer.probability)})
            continue
        if type(answer) is ChoiceAnswer:
            body = {"type": "choice", "name": name, "choice": values[answer.choice]}
            body["probabilities"] = [
                {"value": values[key], "probability": p}
                for key, p in zip(answer.probabilities, rounded_all(answer), strict=True)
            ]
        else:
            body = {"type": "score", "name": name, "score": rounded(answer.expected)}
            body["probabilities"] = [
                {"value": level, "label": values[level], "probability": p}
                for level, p in enumerate(rounded_all(answer))
            ]
        body["confidence"] = rounded(answer.confidence)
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
