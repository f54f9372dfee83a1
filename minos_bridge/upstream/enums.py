"""Choice questions whose candidates stand for the members of an enum, or for any other values."""

from collections.abc import Iterable
from typing import Generic, TypeVar, final

from .._core.checks import sequence_of
from .._core.value import Value, derived, value
from .errors import DecisionProtocolException
from .questions import ChoiceDecisionQuestion, DecisionCandidate, required_text

E = TypeVar("E")


@final
@value
class DecisionEnumValue(Value, Generic[E]):
    """One member, with the id and the description that the model sees."""

    value: E
    id: str
    description: str

    def __new__(cls, value: E, id: str, description: str) -> "DecisionEnumValue[E]":
        self = cls._draft()
        self.value = value
        self.id = required_text(id, "id")
        self.description = required_text(description, "description")
        self.__class__ = cls
        return self


@final
@value
class DecisionEnumDefinition(Value, Generic[E]):
    """One or more members, in the order that they are offered. No member and no id may repeat."""

    values: tuple[DecisionEnumValue[E], ...]
    candidates: tuple[DecisionCandidate, ...] = derived()
    _members: dict[str, E] = derived()

    def __new__(cls, values: Iterable[DecisionEnumValue[E]]) -> "DecisionEnumDefinition[E]":
        self = cls._draft()
        self.values = entries = sequence_of(DecisionEnumValue, values, "values")
        if not entries:
            raise ValueError("values must hold at least 1.")
        if len({entry.value for entry in entries}) != len(entries):
            raise ValueError("A member is repeated in values, perhaps under an alias.")
        self._members = {entry.id: entry.value for entry in entries}
        if len(self._members) != len(entries):
            raise ValueError("An id is repeated in values.")
        self.candidates = tuple(DecisionCandidate(entry.id, entry.description) for entry in entries)
        self.__class__ = cls
        return self

    def create_question(self, id: str, instructions: str | None) -> ChoiceDecisionQuestion:
        """A question that offers these members."""
        return ChoiceDecisionQuestion(id, instructions, self.candidates)

    def parse(self, id: str) -> E:
        """The member with that candidate id. An unknown id is a `DecisionProtocolException`."""
        if required_text(id, "id") not in self._members:
            raise DecisionProtocolException("The candidate is not one of the enum's members.")
        return self._members[id]
