"""The Vercel AI Gateway: the model in a header, `boolean` for a Noul, and the confidence apart from the answers."""

from contextlib import suppress
from typing import Any, ClassVar

from .._core.jsons import dumps
from ..minos import DecisionError, DecisionRequest, DecisionResponse, Noul, NoulAnswer, QuestionSet, ScoreAnswer
from ..minos.json_form import question_to_json
from .answers import read_answers
from .base import Wire, header_value, read_amount, read_text, read_usage
from .errors import REQUEST_ID_HEADERS, member, objects


class VercelWire(Wire):
    """The gateway's `decision-model` route."""

    id_headers = ("x-vercel-id", *REQUEST_ID_HEADERS)
    _version_header: ClassVar[str] = "Ai-Decision-Model-Specification-Version"

    def headers(self, model: str) -> dict[str, str]:
        """The key, the protocol's versions and the model."""
        return {
            **super().headers(model),
            "Ai-Gateway-Protocol-Version": "0.0.1",
            "Ai-Gateway-Auth-Method": "api-key",
            self._version_header: "4",
            "Ai-Model-Id": header_value(model, "The model name"),
        }

    def encode(self, request: DecisionRequest, model: str) -> bytes:
        """The JSON body."""
        questions = request.questions.derived(_questions_to_bytes)
        return b'{%b,"questions":%b%b' % (self._state(request), questions, self._ending)

    def _state(self, request: DecisionRequest) -> bytes:
        state = request.encoded_state
        parts = [(b'{"type":"text","text":%b}' if state.is_text else b'{"type":"json","value":%b}') % state.data]
        for image in request.images:
            data = {"type": "data", "data": image.base64}
            parts.append(dumps({"type": "file", "mediaType": image.media_type, "data": data}))
        return b'"stateParts":[%b]' % b",".join(parts)

    def read(
        self, members: dict[str, Any], request: DecisionRequest, request_id: str | None
    ) -> DecisionResponse | DecisionError:
        """The response in a parsed body. A missing confidence is the top probability less the second."""
        sent, metadata = members.get("answers"), members.get("providerMetadata")
        confidences = member(metadata, "typesafe", "confidence")
        if type(sent) is dict and type(confidences) is dict:
            sent = {key: _with_confidence(answer, confidences.get(key)) for key, answer in sent.items()}
        answers = read_answers(request.questions, sent, "boolean", "probability")
        if isinstance(answers, DecisionError):
            return answers
        answers = dict(answers)
        for key, answer in answers.items():
            if not isinstance(answer, NoulAnswer) and answer.confidence_assumed:
                values = answer.probabilities if isinstance(answer, ScoreAnswer) else answer.probabilities.values()
                *_, second, top = 0.0, *sorted(values)
                answers[key] = answer.replace(confidence=top - second)
        return DecisionResponse(
            request.questions,
            answers,
            model=read_text(members.get("model")),
            id=read_text(members.get("id")) or request_id,
            usage=read_usage(members.get("usage"), "inputTokens", "outputTokens", _cost(member(metadata, "gateway"))),
            upstream_provider=read_text(member(metadata, "gateway", "routing", "finalProvider")),
        )


class VercelEvaluationWire(VercelWire):
    """The gateway's older `evaluation-model` route, which takes the state whole and has no place for images."""

    _version_header = "Ai-Evaluation-Model-Specification-Version"

    def _state(self, request: DecisionRequest) -> bytes:
        if request.images:
            raise ValueError("The evaluation-model route takes no images.")
        return b'"state":' + request.encoded_state.data


def _questions_to_bytes(questions: QuestionSet) -> bytes:
    renamed = {"type": "boolean"}
    return dumps({key: question_to_json(q) | (renamed if type(q) is Noul else {}) for key, q in questions.items()})


def _with_confidence(answer: object, confidence: object) -> object:
    return {**answer, "confidence": confidence} if type(answer) is dict and confidence is not None else answer


def _cost(gateway: object) -> float | None:
    """What the call cost. With the user's own provider key, `cost` is only the gateway's fee."""
    cost, routing = _amount(member(gateway, "cost")), member(gateway, "routing")
    attempts = objects(member(routing, "attempts"))
    for model in objects(member(routing, "modelAttempts")):
        attempts += objects(model.get("providerAttempts"))
    used_own_key = any(attempt.get("success") and attempt.get("credentialType") == "byok" for attempt in attempts)
    if cost is None or not used_own_key:
        return cost
    return read_amount(cost + (_amount(member(gateway, "marketCost")) or 0.0))


def _amount(sent: object) -> float | None:
    if type(sent) is str:  # the gateway writes amounts as decimal text
        with suppress(ValueError):
            sent = float(sent)
    return read_amount(sent)
