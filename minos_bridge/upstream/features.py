"""Answers as named numbers in a fixed order, as the input of another model or a rule."""

from collections.abc import Callable, Iterable
from enum import IntEnum
from math import isfinite
from typing import Any, final

from .._core.checks import check_integer, check_number, check_sequence_of, wrong_type
from .._core.value import Value, value
from .binding import DecisionAnswerSet
from .errors import DecisionProtocolException
from .questions import DecisionKind, required_text
from .response import DecisionProvenance, DecisionResponse


class DecisionFeatureValueKind(IntEnum):
    """Which of an answer's numbers a feature is."""

    BINARY_TRUE_PROBABILITY = 0
    BINARY_FALSE_PROBABILITY = 1
    CHOICE_PROBABILITY = 2
    SCORE_PROBABILITY = 3
    SCORE = 4
    EXPECTED_SCORE = 5


_Kind = DecisionFeatureValueKind
_OF_A_MEMBER = (_Kind.CHOICE_PROBABILITY, _Kind.SCORE_PROBABILITY)
_READERS: dict[_Kind, tuple[DecisionKind, Callable[[Any, str | None], float | None]]] = {
    _Kind.BINARY_TRUE_PROBABILITY: (DecisionKind.BINARY, lambda answer, _: answer.true_probability),
    _Kind.BINARY_FALSE_PROBABILITY: (DecisionKind.BINARY, lambda answer, _: 1.0 - answer.true_probability),
    _Kind.CHOICE_PROBABILITY: (DecisionKind.CHOICE, lambda answer, member: answer.distribution.get(member)),
    _Kind.SCORE_PROBABILITY: (DecisionKind.SCORE, lambda answer, member: answer.distribution.get(member)),
    _Kind.SCORE: (DecisionKind.SCORE, lambda answer, _: answer.score),
    _Kind.EXPECTED_SCORE: (DecisionKind.SCORE, lambda answer, _: answer.expected_score),
}


@final
@value
class DecisionFeatureCoordinate(Value):
    """Where one feature comes from. `member_id` names the candidate or level of a choice or score probability."""

    name: str
    question_id: str
    value_kind: DecisionFeatureValueKind
    member_id: str | None

    def __init__(
        self, name: str, question_id: str, value_kind: DecisionFeatureValueKind, member_id: str | None = None
    ) -> None:
        self._name = required_text(name, "name")
        self._question_id = required_text(question_id, "question_id")
        self._value_kind = _Kind(check_integer(value_kind, "value_kind"))
        if (member_id is None) == (self.value_kind in _OF_A_MEMBER):
            raise ValueError("member_id must be given for a choice or score probability, and for nothing else.")
        self._member_id = None if member_id is None else required_text(member_id, "member_id")


@final
@value
class DecisionFeatureSchema(Value):
    """One or more features with distinct names, in order, under an id and a version that starts at 1."""

    id: str
    version: int
    coordinates: tuple[DecisionFeatureCoordinate, ...]

    def __init__(self, id: str, version: int, coordinates: Iterable[DecisionFeatureCoordinate]) -> None:
        self._id = required_text(id, "id")
        self._version = check_integer(version, "version")
        if version < 1:
            raise ValueError("version must be at least 1.")
        self._coordinates = check_sequence_of(DecisionFeatureCoordinate, coordinates, "coordinates")
        if not self.coordinates:
            raise ValueError("coordinates must hold at least 1.")
        if len({coordinate.name for coordinate in self.coordinates}) != len(self.coordinates):
            raise ValueError("A name is repeated in coordinates.")

    def project(self, response: DecisionResponse) -> "DecisionFeatureVector":
        """The response's value for each feature. A missing value is never filled in.

        An unknown question is a `KeyError`, an answer of another kind a `ValueError`, and an unknown member or
        a missing score a `DecisionProtocolException`.
        """
        answers = DecisionAnswerSet(response)
        values = []
        for coordinate in self.coordinates:
            kind, read = _READERS[coordinate.value_kind]
            if (answer := answers[coordinate.question_id]).kind is not kind:
                raise ValueError(f"The feature {coordinate.name!r} needs a {kind.name.lower()} answer.")
            if (found := read(answer, coordinate.member_id)) is None:
                lacking = "score" if coordinate.member_id is None else f"probability for {coordinate.member_id!r}"
                raise DecisionProtocolException(f"The answer for the feature {coordinate.name!r} has no {lacking}.")
            values.append(DecisionFeatureValue(coordinate.name, found))
        return DecisionFeatureVector(self, values, response.provenance)


@final
@value
class DecisionFeatureValue(Value):
    """One feature's name and its finite value."""

    name: str
    value: float

    def __init__(self, name: str, value: float) -> None:
        self._name = required_text(name, "name")
        self._value = check_number(value, "value")
        if not isfinite(self.value):
            raise ValueError("value must be finite.")


@final
@value
class DecisionFeatureVector(Value):
    """What `DecisionFeatureSchema.project` gives: the values in the schema's order, and who answered."""

    schema: DecisionFeatureSchema
    values: tuple[DecisionFeatureValue, ...]
    provenance: DecisionProvenance | None

    def __init__(
        self,
        schema: DecisionFeatureSchema,
        values: Iterable[DecisionFeatureValue],
        provenance: DecisionProvenance | None = None,
    ) -> None:
        if type(schema) is not DecisionFeatureSchema:
            raise wrong_type(schema, "schema", "a DecisionFeatureSchema")
        self._schema = schema
        self._values = check_sequence_of(DecisionFeatureValue, values, "values")
        if [feature.name for feature in self.values] != [feature.name for feature in schema.coordinates]:
            raise ValueError("values must have the schema's names, in order.")
        self._provenance = provenance

    def to_dict(self) -> dict[str, float]:
        """The values by name, in order: one row for a data frame."""
        return {feature.name: feature.value for feature in self.values}
