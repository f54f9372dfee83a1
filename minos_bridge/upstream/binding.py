"""Turning a response into a result by hand."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar, final, overload

from .._core.checks import wrong_type
from .answers import BinaryDecisionAnswer, ChoiceDecisionAnswer, DecisionAnswer, ScoreDecisionAnswer
from .enums import DecisionEnumDefinition
from .errors import DecisionProtocolException
from .questions import required_text
from .response import DecisionResponse

A = TypeVar("A", bound=DecisionAnswer)
E = TypeVar("E")
R = TypeVar("R")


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
        return self._answers[required_text(id, "id")]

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
