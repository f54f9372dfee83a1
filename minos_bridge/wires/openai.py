"""OpenAI Decisions: questions and answers in arrays, and text where System One takes JSON."""

from collections.abc import Iterator
from typing import Any

from .._core.jsons import dumps
from ..minos import (
    Choice,
    Criterion,
    DecisionError,
    DecisionRequest,
    DecisionResponse,
    Noul,
    Question,
    QuestionFailure,
    QuestionSet,
)
from ..minos.content import content_text
from .answers import invalid
from .base import Wire, state_as_string, with_labels
from .systemone import read_response


class OpenAIWire(Wire):
    """The OpenAI Decisions dialect."""

    transient_statuses = (409,)

    def question_failures(self, provider: str, questions: QuestionSet) -> tuple[QuestionFailure, ...]:
        """A Noul's meanings of yes and no (MIN204), and a criterion's examples and exclusions (MIN205)."""
        return tuple(_failures(provider, questions))

    def encode(self, request: DecisionRequest, model: str) -> bytes:
        """The JSON body."""
        state = (
            dumps(input_to_json(request, request.encoded_state.text)) if request.images else state_as_string(request)
        )
        questions = request.questions.derived(_questions_to_bytes)
        return b"".join((b'{"model":', dumps(model), b',"input":', state, b',"questions":', questions, self._ending))

    def read(
        self, members: dict[str, Any], request: DecisionRequest, request_id: str | None
    ) -> DecisionResponse | DecisionError:
        """The response in a parsed body."""
        sent = members.get("answers")
        by_name: dict[str, Any] = {}
        asked = request.questions.keys()
        for answer in sent if type(sent) is list else ():
            name = answer.get("name") if type(answer) is dict else None
            if type(name) is not str or name not in asked:
                continue
            if name in by_name:
                return invalid(f"The response answers {name!r} twice.")
            if answer.get("type") in ("choice", "score"):
                answer = {**answer, "probabilities": _by_value(answer)}
            by_name[name] = answer
        return read_response(members, by_name or None, request, request_id, "predicate", "probability")


def _by_value(answer: dict[str, Any]) -> dict[str, Any] | None:
    """The probabilities by option or level, or None if an entry is malformed or repeated."""
    entries, wanted = answer.get("probabilities"), str if answer["type"] == "choice" else int
    if type(entries) is not list:
        return None
    found = {
        str(entry["value"]): entry.get("probability")
        for entry in entries
        if type(entry) is dict and type(entry.get("value")) is wanted
    }
    return found if len(found) == len(entries) else None


def _failures(provider: str, questions: QuestionSet) -> Iterator[QuestionFailure]:
    for key, question in questions.items():
        if isinstance(question, Noul):
            if question.when_true is not None or question.when_false is not None:
                message = f"{provider} takes no when_true or when_false; move those of {key!r} into its instructions."
                yield QuestionFailure("MIN204", key, message)
            continue
        criteria = question.options.values() if isinstance(question, Choice) else question.levels
        if any(criterion and (criterion.examples or criterion.not_for) for criterion in criteria):
            message = f"{provider} takes no examples or not_for; move those of {key!r} into its descriptions."
            yield QuestionFailure("MIN205", key, message)


def input_to_json(request: DecisionRequest, text: str) -> str | list[dict[str, Any]]:
    """The `input` member for the state's text, as the OpenAI SDK also takes it."""
    if not request.images:
        return text
    images = [{"type": "input_image", "image_url": image.data_url} for image in request.images]
    return [
        {"role": "user", "content": [{"type": "input_text", "text": text}, *with_labels(request, images, "input_text")]}
    ]


def questions_to_json(questions: QuestionSet) -> list[dict[str, Any]]:
    """The `questions` member, as the OpenAI SDK also takes it."""
    return [_question(key, question) for key, question in questions.items()]


def _questions_to_bytes(questions: QuestionSet) -> bytes:
    return dumps(questions_to_json(questions))


def _question(key: str, question: Question) -> dict[str, Any]:
    members = {"name": key, "instructions": content_text(question.instructions)}
    if isinstance(question, Noul):
        return {"type": "predicate", **members}
    if isinstance(question, Choice):
        choices = [_described("value", option, criterion) for option, criterion in question.options.items()]
        return {"type": "choice", **members, "choices": choices}
    levels = [_described("label", str(level), criterion) for level, criterion in enumerate(question.levels)]
    return {"type": "score", **members, "levels": levels}


def _described(slot: str, name: str, criterion: Criterion | None) -> dict[str, str]:
    return {slot: name} if criterion is None else {slot: name, "description": content_text(criterion.description)}
