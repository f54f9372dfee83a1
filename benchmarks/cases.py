"""What the benchmarks ask, and what the stub answers in each dialect."""

import enum
import json
from collections.abc import Callable

from minos_bridge.minos import (
    Choice,
    Noul,
    QuestionSet,
    Score,
    TypedChoice,
    TypedNoul,
    TypedQuestions,
    TypedScore,
    question,
)

TEAMS = {"billing": "payments and refunds", "technical": "bugs and outages", "sales": None}
MOODS = ["calm", "annoyed", "furious"]


def ticket(number: int) -> str:
    """A state of about 100 bytes."""
    return f"Ticket {number}: I was charged twice for my March invoice, and nobody has answered my two emails."


def triage() -> QuestionSet:
    """The usual call: three questions, one of each kind."""
    return QuestionSet(
        {"urgent": Noul("Is this urgent?"), "team": Choice("Which team?", TEAMS), "mood": Score("How upset?", MOODS)}
    )


Team = enum.Enum("Team", list(TEAMS))
Mood = enum.Enum("Mood", MOODS)


class Triage(TypedQuestions):
    """The same three questions, typed."""

    urgent: TypedNoul = question("Is this urgent?")
    team: TypedChoice[Team] = question("Which team?")
    mood: TypedScore[Mood] = question("How upset?")


def many_questions(count: int) -> QuestionSet:
    """The usual three, over and over."""
    usual = list(triage().values())
    return QuestionSet({f"q{number}": usual[number % 3] for number in range(count)})


def many_options(count: int) -> QuestionSet:
    """One Choice."""
    return QuestionSet({"product": Choice("Which?", {f"sku{n}": f"Product number {n}" for n in range(count)})})


def text_state(size: int) -> Callable[[int], str]:
    """Text of about that many bytes."""
    line = 'She wrote "it is déjà vu", and attached the invoice again.\n'
    body = line * (size // len(line))
    return lambda number: f"{number} {body}"


def json_state(size: int) -> Callable[[int], dict]:
    """A conversation of about that many bytes, with numbers and nulls in it."""
    message = {"role": "user", "text": ticket(0), "score": 0.25, "tags": ["a", None, True]}
    messages = json.loads(json.dumps([message] * max(1, size // len(json.dumps(message)))))
    return lambda number: {"id": number, "messages": messages}


def model_state(size: int) -> Callable[[int], object]:
    """The same conversation as a pydantic model."""
    from pydantic import create_model

    message = create_model("Message", role=str, text=str, score=float, tags=list[str | bool | None])
    conversation = create_model("Conversation", id=int, messages=list[message])(**json_state(size)(0))
    return lambda number: conversation.model_copy(update={"id": number})


def _answer(asked: Noul | Choice | Score) -> dict:
    """Two decimals, with the score rounded apart from its probabilities, as TypeSafe answers."""
    if isinstance(asked, Noul):
        return {"type": "noul", "noul": 0.93}
    keys = list(asked.options) if isinstance(asked, Choice) else [str(n) for n in range(len(asked.levels))]
    common = {"confidence": 0.81, "probabilities": dict.fromkeys(keys, 0.0) | {keys[0]: 0.88, keys[1]: 0.12}}
    if isinstance(asked, Choice):
        return {"type": "choice", "choice": keys[0], **common}
    return {"type": "score", "score": 0.13, "legend": dict(zip(keys, MOODS, strict=True)), **common}


def _openai(key: str, answer: dict) -> dict:
    if answer["type"] == "noul":
        return {"type": "predicate", "name": key, "probability": answer["noul"]}
    listed = [
        {"value": int(name), "label": name, "probability": p}
        if "score" in answer
        else {"value": name, "probability": p}
        for name, p in answer["probabilities"].items()
    ]
    return {"name": key, **{name: item for name, item in answer.items() if name != "legend"}, "probabilities": listed}


def reply(questions: QuestionSet, provider: str = "typesafe") -> bytes:
    """The provider's body for the questions."""
    answers = {key: _answer(asked) for key, asked in questions.items()}
    usage = {"input_tokens": 384, "output_tokens": 66}
    body = {"model": "jev-1.16.0", "answers": answers, "usage": usage}
    if provider == "openai":
        details = {
            "total_tokens": 450,
            "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
            "output_tokens_details": {"reasoning_tokens": 0},
        }
        body |= {"answers": [_openai(*each) for each in answers.items()], "usage": usage | details}
    elif provider == "vercel":
        booleans = {
            key: {"type": "boolean", "probability": each["noul"]} for key, each in answers.items() if "noul" in each
        }
        body |= {"answers": answers | booleans}
    elif provider == "cloudflare":
        body = {"result": body, "success": True, "errors": [], "messages": []}
    return json.dumps(body, separators=(",", ":")).encode()
