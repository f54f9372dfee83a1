"""For vendors that restrict how a question is spelled: stand-in keys, and text that must not be blank."""

import re
from collections.abc import Iterator
from typing import Any

from ..minos import QuestionFailure, QuestionSet


def question_ids(questions: QuestionSet, allowed: re.Pattern[str]) -> dict[str, str]:
    """The id that each key is sent as: itself, or `q0`, `q1` and so on if the vendor would refuse any of them."""
    if all(map(allowed.fullmatch, questions)):
        return {key: key for key in questions}
    return {key: f"q{position}" for position, key in enumerate(questions)}


def by_key(sent: object, ids: dict[str, str]) -> dict[str, Any] | None:
    """The answers under the caller's own keys."""
    return {key: sent.get(name) for key, name in ids.items()} if type(sent) is dict else None


def blank_instructions(provider: str, questions: QuestionSet) -> Iterator[QuestionFailure]:
    """A failure for each question that has no instructions."""
    for key, question in questions.items():
        if isinstance(question.instructions, str) and not question.instructions.strip():
            yield QuestionFailure("blankText", key, f"{provider} needs instructions, and {key!r} has none.")
