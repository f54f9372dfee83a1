"""Turning a response into a result by hand, and choice questions whose candidates stand for an enum's members."""

from collections.abc import Callable, Iterable
from typing import Any, Generic, TypeVar, final, overload

from .._core.checks import check_sequence_of, unknown_key, wrong_type
from .._core.value import Value, derived, value
from .answers import BinaryDecisionAnswer, ChoiceDecisionAnswer, DecisionAnswer, ScoreDecisionAnswer
from .errors import DecisionProtocolException
from .questions import ChoiceDecisionQuestion, DecisionCandidate, required_text
from .response import DecisionResponse

A = TypeVar("A", bound=DecisionAnswer)
E = TypeVar("E")
R = TypeVar("R")


@final
@value
class DecisionEnumValue(Value, Generic[E]):
    """One member, with the id and the description that the model sees."""

    value: E
    id: str
    description: str

    def __init__(self, value: E, id: str, description: str) -> None:
        self._value = value
        self._id = required_text(id, "id")
        self._description = required_text(description, "description")


@final
@value
class DecisionEnumDefinition(Value, Generic[E]):
    """One or more members, in the order that they are offered. No member and no id may repeat."""

    values: tuple[DecisionEnumValue[E], ...]
    candidates: tuple[DecisionCandidate, ...] = derived()

    def __init__(self, values: Iterable[DecisionEnumValue[E]]) -> None:
        entries = check_sequence_of(DecisionEnumValue, values, "values")
        self._values = entries
        if not entries:
            raise ValueError("values must hold at least 1.")
        if len({entry.value for entry in entries}) != len(entries):
            raise ValueError("A member is repeated in values, perhaps under an alias.")
        if len({entry.id for entry in entries}) != len(entries):
            raise ValueError("An id is repeated in values.")
        self._candidates = tuple(DecisionCandidate(entry.id, entry.description) for entry in entries)

    def create_question(self, id: str, instructions: str | None) -> ChoiceDecisionQuestion:
        """A question that offers these members."""
        return ChoiceDecisionQuestion(id, instructions, self.candidates)

    def parse(self, id: str) -> E:
        """The member with that candidate id. An unknown id is a `DecisionProtocolException`."""
        required_text(id, "id")
        for entry in self.values:
            if entry.id == id:
                return entry.value
        raise DecisionProtocolException("The candidate is not one of the enum's members.")


@final
class DecisionAnswerSet:
    """A response's answers by id and kind.

    An unknown id is a `KeyError`, and an answer of another kind a `DecisionProtocolException`.
    """

    def __init__(self, response: DecisionResponse) -> None:
        if type(response) is not DecisionResponse:
            raise wrong_type(response, "response", "an upstream DecisionResponse")
        self.response = response
        self._answers = {answer.question_id: answer for answer in response.answers}

    def __getitem__(self, id: str) -> DecisionAnswer:
        if required_text(id, "id") not in self._answers:
            raise unknown_key(id, self._answers)
        return self._answers[id]

    def _get(self, id: str, kind: type[A]) -> A:
        if not isinstance(answer := self[id], kind):
            raise DecisionProtocolException(f"The answer to {id!r} is not a {kind.kind.name.lower()} answer.")
        return answer

    def get_binary(self, id: str) -> BinaryDecisionAnswer:
        """The answer to a binary question."""
        return self._get(id, BinaryDecisionAnswer)

    @overload
    def get_choice(self, id: str) -> ChoiceDecisionAnswer: ...
    @overload
    def get_choice(self, id: str, enum_definition: DecisionEnumDefinition[E]) -> E: ...
    def get_choice(self, id: str, enum_definition: DecisionEnumDefinition[Any] | None = None) -> Any:
        """The answer to a choice question or, given an enum definition, the selected member."""
        answer = self._get(id, ChoiceDecisionAnswer)
        return answer if enum_definition is None else enum_definition.parse(answer.selected_candidate_id)

    def get_score(self, id: str) -> ScoreDecisionAnswer:
        """The answer to a score question."""
        return self._get(id, ScoreDecisionAnswer)


@final
class DecisionResultBinding(Generic[R]):
    """Your own function from a response's answers to a `result_type`."""

    def __init__(self, result_type: type[R], map: Callable[[DecisionAnswerSet], R]) -> None:
        if result_type is None:
            raise wrong_type(result_type, "result_type", "a type")
        if not callable(map):
            raise wrong_type(map, "map", "a function")
        self.result_type = result_type
        self._map = map

    def bind(self, response: DecisionResponse) -> R:
        """What the function makes of the response. Whatever it raises passes unchanged."""
        return self._map(DecisionAnswerSet(response))
