"""The upstream response, with its token counts and its provenance."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from typing import Any, final

from .._core.checks import Distribution, check_optional_text, check_properties, check_sequence, unknown_key, wrong_type
from .._core.frozen import EMPTY
from .._core.value import Value, diagnostic, names_only, value
from .answers import BinaryDecisionAnswer, ChoiceDecisionAnswer, DecisionAnswer, ScoreDecisionAnswer, Unordered
from .errors import DecisionProtocolException
from .options import AdditionalProperties
from .precision import DecisionPrecision, check_score
from .questions import (
    BinaryDecisionQuestion,
    ChoiceDecisionQuestion,
    DecisionRequest,
    ScoreDecisionQuestion,
    required_text,
)

_ANSWER_TYPES: dict[type, Any] = {
    BinaryDecisionQuestion: BinaryDecisionAnswer,
    ChoiceDecisionQuestion: ChoiceDecisionAnswer,
    ScoreDecisionQuestion: ScoreDecisionAnswer,
}


@dataclass(slots=True, eq=False, repr=False)
class UsageDetails:
    """Token counts, each None when it is not known. Mutable and unchecked, as upstream's is."""

    input_token_count: int | None = None
    output_token_count: int | None = None
    total_token_count: int | None = None
    cached_input_token_count: int | None = None
    reasoning_token_count: int | None = None
    input_audio_token_count: int | None = None
    input_text_token_count: int | None = None
    output_audio_token_count: int | None = None
    output_text_token_count: int | None = None
    additional_counts: Mapping[str, int] | None = None

    def __post_init__(self) -> None:
        if self.additional_counts is not None:
            self.additional_counts = AdditionalProperties(self.additional_counts)  # its names ignore letter case

    def add(self, other: "UsageDetails") -> None:
        """Add the other's counts to these. A count that neither knows stays None; names ignore letter case."""
        for name in COUNTS:
            if (count := getattr(other, name)) is not None:
                setattr(self, name, (getattr(self, name) or 0) + count)
        if other.additional_counts is not None:
            counts = AdditionalProperties(self.additional_counts)
            for name, count in other.additional_counts.items():
                counts[name] = counts.get(name, 0) + count
            self.additional_counts = counts

    def _known(self) -> dict[str, object]:
        known = {name: getattr(self, name) for name in COUNTS}
        known["additional_counts"] = dict(self.additional_counts or {})
        return {name: count for name, count in known.items() if count not in (None, {})}

    def __eq__(self, other: object) -> bool:
        return self._known() == other._known() if isinstance(other, UsageDetails) else NotImplemented

    def __repr__(self) -> str:
        return f"UsageDetails({', '.join(f'{name}={count}' for name, count in self._known().items())})"


COUNTS = tuple(field.name for field in fields(UsageDetails) if field.name.endswith("_count"))
"""The names of the nine counts, in upstream's order."""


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
        self._provider_name = check_optional_text(provider_name, "provider_name")
        self._provider_uri = check_optional_text(provider_uri, "provider_uri")
        self._model_id = check_optional_text(model_id, "model_id")
        self._response_id = check_optional_text(response_id, "response_id")
        self._precision = (
            precision if precision is None or type(precision) is DecisionPrecision else DecisionPrecision(precision)
        )


@final
@value
class DecisionResponse(Value):
    """One answer for each of the request's questions, in order. `raw_representation` is outside equality.

    Probabilities that an answer took as a mapping are put in the order of its question.
    """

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
        if additional_properties is not None:
            additional_properties = check_properties(additional_properties, "additional_properties")
        self._request = request
        self._answers = _check_answers(request.questions, answers)
        self._provenance = provenance
        self._usage = usage
        self._raw_representation = raw_representation
        self._additional_properties = additional_properties

    def get_answer(self, question_id: str) -> Any:
        """The `DecisionAnswer` to one question. An unknown id is a `KeyError`."""
        required_text(question_id, "question_id")
        for answer in self.answers:
            if answer.question_id == question_id:
                return answer
        raise unknown_key(question_id, [answer.question_id for answer in self.answers])

    def validate_against(self, expected: DecisionRequest) -> None:
        """Raise `DecisionProtocolException` unless this answers a request with that state and those questions."""
        if self.request is not expected and self.request != expected:
            raise DecisionProtocolException("The response is to another request than the one that was sent.")

    def _comparable(self) -> object:
        return DecisionResponse._compared(self), self.additional_properties or EMPTY

    def __hash__(self) -> int:
        return hash(self.answers)  # the usage is mutable


class CheckedAnswers(tuple[DecisionAnswer, ...]):
    """Answers that were built from `questions`, in order. A response to those takes them without checking them."""

    questions: object = None


def _check_answers(questions: tuple[Any, ...], answers: Any) -> tuple[DecisionAnswer, ...]:
    """The answers, each checked against the question in its place. A tuple that needs no change is kept."""
    if isinstance(answers, CheckedAnswers) and answers.questions is questions:
        return answers
    checked = answers if isinstance(answers, tuple) else check_sequence(answers, "answers")
    if len(checked) != len(questions):
        raise DecisionProtocolException("The response does not have one answer for each question.")
    needs_ordering = False
    for question, answer in zip(questions, checked, strict=True):
        if type(answer) is not _ANSWER_TYPES[type(question)] or answer.question_id != question.id:
            raise DecisionProtocolException(f"The answer in the place of {question.id!r} is not to that question.")
        if type(answer) is not BinaryDecisionAnswer and (
            type(by_id := answer.distribution) is Unordered or (*by_id,) != question.ids
        ):
            needs_ordering = True
    return tuple(map(_in_question_order, questions, checked)) if needs_ordering else checked


def _in_question_order(question: Any, answer: Any) -> Any:
    """The answer with a mapping of probabilities in the order of the question, and its score checked in that order."""
    if type(answer) is BinaryDecisionAnswer:
        return answer
    if (*(by_id := answer.distribution),) != question.ids:
        if type(by_id) is not Unordered or by_id.keys() != set(question.ids):
            raise DecisionProtocolException(f"The probabilities for {question.id!r} do not have its ids, in order.")
        return answer.replace(probabilities=Distribution({id: by_id[id] for id in question.ids}))
    if type(answer) is ScoreDecisionAnswer:
        check_score(answer.score, by_id.values(), answer.precision)
    return answer
