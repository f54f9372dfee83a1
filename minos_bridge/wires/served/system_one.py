"""Serving System One, as TypeSafe and OpenRouter speak it."""

from collections.abc import Mapping
from math import isfinite
from typing import Any

from ...minos import ChoiceAnswer, DecisionResponse, NoulAnswer, QuestionSet, Score
from ...minos.json_form import criterion_to_json, questions_from_json
from . import raw
from .assets import may_have_images, take_images
from .call import Call, Parts, parsed_questions, required, rounded, rounded_all

Legends = dict[str, dict[str, Any]]


def read(body: Mapping[str, bytes], parts: Parts, writes_marks: bool, caller: str | None) -> Call:
    """The call in a request's members. A malformed one is a `ValueError` or a `TypeError`."""
    state, asked = required(body, "state"), required(body, "questions")
    questions, legends = _questions(asked, caller)
    images = None
    if may_have_images(body, parts, state):
        state, marked, images = take_images(body, parts, state, asked, writes_marks)
        if marked != asked:  # the legends keep the caller's own placeholders
            questions = _questions(marked, caller)[0]
    return Call(raw.state(state), questions, images, legends)


@raw.remembered
def _questions(data: bytes) -> tuple[QuestionSet, Legends]:
    questions = questions_from_json(parsed_questions(data, dict))
    return questions, {
        key: {str(index): criterion_to_json(level) for index, level in enumerate(question.levels)}
        for key, question in questions.items()
        if type(question) is Score
    }


def write(call: Call, response: DecisionResponse, model: str) -> dict[str, Any]:
    """The body of a success, with every member that some client insists on."""
    answers: dict[str, Any] = {}
    for key, answer in response.answers.items():
        if type(answer) is NoulAnswer:
            answers[key] = {"type": "noul", "noul": rounded(answer.probability)}
        elif type(answer) is ChoiceAnswer:
            answers[key] = {
                "type": "choice",
                "choice": answer.choice,
                "confidence": rounded(answer.confidence),
                "probabilities": dict(zip(answer.probabilities, rounded_all(answer), strict=True)),
            }
        else:
            legend = call.echo[key]
            answers[key] = {
                "type": "score",
                "score": rounded(answer.expected),
                "confidence": rounded(answer.confidence),
                "legend": legend,
                "probabilities": dict(zip(legend, rounded_all(answer), strict=True)),
            }
    body = _body(model, answers)
    if (usage := response.usage) is not None:
        body["usage"] = {"input_tokens": usage.input_tokens or 0, "output_tokens": usage.output_tokens or 0}
        if usage.cost is not None and isfinite(usage.cost):
            body["usage"]["cost"] = usage.cost
    if response.id is not None:
        body["id"] = response.id
    if response.upstream_provider is not None:
        body["provider"] = response.upstream_provider
    return body


def write_refusal(call: Call, model: str) -> dict[str, Any]:
    """OpenRouter's body for a refusal. A refused call has no answers, so each question is refused."""
    return _body(model, {key: {"type": "refusal"} for key in call.questions})


def _body(model: str, answers: dict[str, Any]) -> dict[str, Any]:
    return {"model": model, "answers": answers, "usage": {"input_tokens": 0, "output_tokens": 0}}
