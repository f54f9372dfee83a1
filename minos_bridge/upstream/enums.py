"""Choice questions whose candidates stand for the members of an enum, or for any other values."""

from collections.abc import Iterable
from typing import Generic, TypeVar, final

from .._core.checks import check_sequence_of
from .._core.value import Value, derived, set_field, value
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

    def __init__(self, value: E, id: str, description: str) -> None:
        set_field(self, "value", value)
        set_field(self, "id", required_text(id, "id"))
        set_field(self, "description", required_text(description, "description"))


@final
@value
class DecisionEnumDefinition(Value, Generic[E]):
    """One or more members, in the order that they are offered. No member and no id may repeat."""

    values: tuple[DecisionEnumValue[E], ...]
    candidates: tuple[DecisionCandidate, ...] = derived()
    _members: dict[str, E] = derived()

    def __init__(self, values: Iterable[DecisionEnumValue[E]]) -> None:
        entries = check_sequence_of(DecisionEnumValue, values, "values")
        set_field(self, "values", entries)
        if not entries:
            raise ValueError("values must hold at least 1.")
        if len({entry.value for entry in entries}) != len(entries):
            raise ValueError("A member is repeated in values, perhaps under an alias.")
        set_field(self, "_members", {entry.id: entry.value for entry in entries})
        if len(self._members) != len(entries):
            raise ValueError("An id is repeated in values.")
        set_field(self, "candidates", tuple(DecisionCandidate(entry.id, entry.description) for entry in entries))

    def create_question(self, id: str, instructions: str | None) -> ChoiceDecisionQuestion:
        """A question that offers these members."""
        return ChoiceDecisionQuestion(id, instructions, self.candidates)

    def parse(self, id: str) -> E:
        """The member with that candidate id. An unknown id is a `DecisionProtocolException`."""
        if required_text(id, "id") not in self._members:
            raise DecisionProtocolException("The candidate is not one of the enum's members.")
        return self._members[id]
