"""The upstream response and where it came from."""

from collections.abc import Iterable, Mapping
from typing import Any, final

from .._core.checks import check_properties, check_sequence, check_text, wrong_type
from .._core.frozen import EMPTY
from .._core.value import Value, diagnostic, names_only, set_field, value
from .answers import BinaryDecisionAnswer, DecisionAnswer
from .errors import DecisionProtocolException
from .precision import DecisionPrecision
from .questions import DecisionRequest, required_text
from .usage import UsageDetails


@final
@value
class DecisionProvenance(Value):
    """Who answered. Every member is optional, and `precision` is not compared with the answers'."""

    provider_name: str | None
    provider_uri: str | None
    model_id: str | None
    response_id: str | None
    precision: DecisionPrecision | None

    def __init__(
        self,
        provider_name: str | None = None,
        provider_uri: str | None = None,
        model_id: str | None = None,
        response_id: str | None = None,
        precision: DecisionPrecision | None = None,
    ) -> None:
        set_field(self, "provider_name", None if provider_name is None else check_text(provider_name, "provider_name"))
        set_field(self, "provider_uri", None if provider_uri is None else check_text(provider_uri, "provider_uri"))
        set_field(self, "model_id", None if model_id is None else check_text(model_id, "model_id"))
        set_field(self, "response_id", None if response_id is None else check_text(response_id, "response_id"))
        set_field(
            self,
            "precision",
            precision if precision is None or type(precision) is DecisionPrecision else DecisionPrecision(precision),
        )


@final
@value
class DecisionResponse(Value):
    """One answer for each of the request's questions, in order. `raw_representation` is outside equality."""

    request: DecisionRequest
    answers: tuple[DecisionAnswer, ...]
    provenance: DecisionProvenance | None
    usage: UsageDetails | None
    raw_representation: object = diagnostic()
    additional_properties: Mapping[str, Any] | None = names_only(compare=False)

    def __init__(
        self,
        request: DecisionRequest,
        answers: Iterable[DecisionAnswer],
        provenance: DecisionProvenance | None = None,
        usage: UsageDetails | None = None,
        raw_representation: object = None,
        additional_properties: Mapping[str, Any] | None = None,
    ) -> None:
        if type(request) is not DecisionRequest:
            raise wrong_type(request, "request", "an upstream DecisionRequest")
        if provenance is not None and type(provenance) is not DecisionProvenance:
            raise wrong_type(provenance, "provenance", "a DecisionProvenance")
        if usage is not None and not isinstance(usage, UsageDetails):
            raise wrong_type(usage, "usage", "a UsageDetails")
        set_field(self, "request", request)
        set_field(self, "answers", check_sequence(answers, "answers"))
        _check_answers(request.questions, self.answers)
        set_field(self, "provenance", provenance)
        set_field(self, "usage", usage)
        set_field(self, "raw_representation", raw_representation)
        set_field(
            self,
            "additional_properties",
            None if additional_properties is None else check_properties(additional_properties, "additional_properties"),
        )

    def get_answer(self, question_id: str) -> Any:
        """The `DecisionAnswer` to one question. An unknown id is a `KeyError`."""
        required_text(question_id, "question_id")
        for answer in self.answers:
            if answer.question_id == question_id:
                return answer
        raise KeyError(question_id)

    def validate_against(self, expected: DecisionRequest) -> None:
        """Raise `DecisionProtocolException` unless this answers a request with that state and those questions."""
        if self.request is not expected and self.request != expected:
            raise DecisionProtocolException("The response is to another request than the one that was sent.")

    def _key(self) -> object:
        return DecisionResponse._compared(self), self.additional_properties or EMPTY

    def __hash__(self) -> int:
        return hash(self.answers)  # the usage is mutable


def _check_answers(questions: tuple[Any, ...], answers: tuple[Any, ...]) -> None:
    if len(answers) != len(questions):
        raise DecisionProtocolException("The response does not have one answer for each question.")
    for position, answer in enumerate(answers):
        question = questions[position]
        if (
            not isinstance(answer, DecisionAnswer)
            or answer.question_id != question.id
            or answer.kind is not question.kind
        ):
            raise DecisionProtocolException(f"The answer in the place of {question.id!r} is not to that question.")
        if type(answer) is not BinaryDecisionAnswer and (*answer.distribution,) != question.ids:  # type: ignore[attr-defined]
            raise DecisionProtocolException(f"The probabilities for {question.id!r} do not have its ids, in order.")
