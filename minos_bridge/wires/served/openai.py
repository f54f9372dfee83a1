"""Serving OpenAI's Decisions wire."""

from collections.abc import Mapping
from typing import Any, NamedTuple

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
from .call import DECIMALS, Call, Parts, parsed_questions, required, shaped
from .openai_input import read_input


class Echo(NamedTuple):
    """What an answer repeats of its question: the name, and each option's value or level's label by key."""

    name: str | None
    values: dict[Any, str | bool]


def read(body: Mapping[str, bytes], parts: Parts) -> Call:
    """The call in a request's members. A malformed one is a `ValueError` or a `TypeError`."""
    if parts:
        raise ValueError("This path takes images as data: URLs, not as parts of a multipart body.")
    questions, echoes = _questions(required(body, "questions"))
    state, images = read_input(required(body, "input"))
    return Call(state, questions, images, echoes)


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
