"""Gemini Decisions: System One's questions in text only, with rules on how ids are spelled."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from .._core.jsons import dumps
from ..minos import (
    Choice,
    Criterion,
    DecisionError,
    DecisionErrorKind,
    DecisionRequest,
    DecisionResponse,
    Noul,
    Question,
    QuestionFailure,
    QuestionSet,
    Score,
)
from ..minos.content import content_text
from ..minos.json_form import criterion_to_json
from .answers import read_answers, refused
from .base import (
    Wire,
    answers_by_key,
    blank_instructions,
    question_ids,
    read_text,
    read_usage,
    state_as_string,
    with_labels,
)
from .errors import member, objects

_QUESTION_ID = re.compile("[A-Za-z0-9_-]{1,64}")
_OPTION_ID = re.compile("[!-~]([ -~]{0,126}[!-~])?")
_BLOCK_CODES = ("safety", "blocklist", "prohibited_content", "image_safety")


class _Encoded(NamedTuple):
    ids: dict[str, str]
    stand_ins: dict[str, dict[str, str]]
    """For each question with options that go under another id: the option's key by that id."""
    data: bytes


class GoogleWire(Wire):
    """The Gemini Decisions dialect."""

    key_header = ("x-goog-api-key", "")
    transient_statuses = (409,)

    def question_failures(self, provider: str, questions: QuestionSet) -> tuple[QuestionFailure, ...]:
        """Blank instructions, and a blank level."""
        blank_levels = (
            QuestionFailure("blankText", key, f"{provider} needs a description of every level of {key!r}.")
            for key, question in questions.items()
            if isinstance(question, Score) and not all(_description(level).strip() for level in question.levels)
        )
        return *blank_instructions(provider, questions), *blank_levels

    def encode(self, request: DecisionRequest, model: str) -> bytes:
        """The JSON body."""
        state = state_as_string(request)
        if request.images:
            images = [
                {"type": "image", "data": image.base64, "mime_type": image.media_type} for image in request.images
            ]
            state = b'[{"type":"text","text":%b},%b' % (state, dumps(with_labels(request, images, "text"))[1:])
        questions = request.questions.derived(_encoded).data
        return b'{"model":%b,"input":%b,"questions":%b%b' % (dumps(model), state, questions, self._ending)

    def read(
        self, members: dict[str, Any], request: DecisionRequest, request_id: str | None
    ) -> DecisionResponse | DecisionError:
        """The response in a parsed body. A block refuses every question."""
        if block := _block_reason(members):
            return refused(request.questions, block)
        encoded = request.questions.derived(_encoded)
        sent = answers_by_key(members.get("answers"), encoded.ids)
        if sent is not None:
            for key, stand_ins in encoded.stand_ins.items():
                sent[key] = _with_option_keys(sent[key], stand_ins)
        answers = read_answers(request.questions, sent)
        if isinstance(answers, DecisionError):
            return answers
        usage = read_usage(members.get("usage"), "total_input_tokens", "total_output_tokens")
        model, response_id = read_text(members.get("model")), read_text(members.get("id")) or request_id
        return DecisionResponse(request.questions, answers, model=model, id=response_id, usage=usage)

    def error(
        self, status: int, headers: Mapping[str, str], body: bytes, request: DecisionRequest | None = None
    ) -> DecisionError:
        """As on every wire, but Google also uses 400 for a blocked request and for a bad key."""
        error = super().error(status, headers, body, request)
        if status != 400:
            return error
        if request is not None and (
            _block_reason(error.detail) or member(error.detail, "error", "code") in _BLOCK_CODES
        ):
            return error.replace(kind=DecisionErrorKind.REFUSED, failures=refused(request.questions).failures)
        if any(cause.get("reason") == "API_KEY_INVALID" for cause in objects(member(error.detail, "error", "details"))):
            return error.replace(kind=DecisionErrorKind.UNAUTHORIZED)
        return error


def _block_reason(members: object) -> str:
    reasons = (read_text(member(members, "prompt_feedback", name)) for name in ("block_reason", "block_reason_message"))
    return ": ".join(filter(None, reasons))


def _encoded(questions: QuestionSet) -> _Encoded:
    ids = question_ids(questions, _QUESTION_ID)
    stand_ins = {
        key: found for key, asked in questions.items() if type(asked) is Choice and (found := _stand_ins(asked))
    }
    members = {ids[key]: _question(question, stand_ins.get(key, {})) for key, question in questions.items()}
    return _Encoded(ids, stand_ins, dumps(members))


def _stand_ins(question: Choice) -> dict[str, str]:
    found = {}
    for position, option in enumerate(question.options):
        if not _OPTION_ID.fullmatch(option):
            name = f"option_{position}"
            while name in question.options:
                name += "_"
            found[name] = option
    return found


def _question(question: Question, stand_ins: dict[str, str]) -> dict[str, Any]:
    criteria: dict[str, str] | list[str]
    if isinstance(question, Noul):
        sides = {"true_description": question.when_true, "false_description": question.when_false}
        criteria = {name: content_text(side) for name, side in sides.items() if side is not None}
    elif isinstance(question, Score):
        criteria = [_description(level) for level in question.levels]
    else:
        criteria, names = {}, {option: name for name, option in stand_ins.items()}
        for option, criterion in question.options.items():
            # The model reads an option's key, so one that cannot be the id leads the description.
            parts = [option if option in names else "", _description(criterion)]
            criteria[names.get(option, option)] = ": ".join(filter(None, parts))
    members = {"type": question.kind.value, "instructions": content_text(question.instructions)}
    return {**members, "criteria": criteria} if criteria else members


def _description(criterion: Criterion | None) -> str:
    return "" if criterion is None else content_text(criterion_to_json(criterion))


def _with_option_keys(answer: Any, stand_ins: dict[str, str]) -> object:
    choice, sent = member(answer, "choice"), member(answer, "probabilities")
    if type(choice) is not str or type(sent) is not dict:
        return answer
    probabilities = {stand_ins.get(name, name): probability for name, probability in sent.items()}
    return {**answer, "choice": stand_ins.get(choice, choice), "probabilities": probabilities}
