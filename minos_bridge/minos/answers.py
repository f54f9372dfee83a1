"""The answer to each kind of question."""

from collections.abc import Iterable, Mapping
from enum import StrEnum
from math import isfinite
from typing import Any, ClassVar, TypeAlias, final

from .._core.checks import (
    Distribution,
    check_distribution,
    check_flag,
    check_integer,
    check_number,
    check_probability,
    check_sequence,
    check_text,
)
from .._core.frozen import EMPTY, properties
from .._core.value import Value, names_only, set_field, value
from .questions import QuestionKind


class ProbabilitySource(StrEnum):
    """Where probabilities came from, strongest first: the model's own output, its token logprobs, or its prose."""

    MODEL = "model"
    LOGPROBS = "logprobs"
    VERBALIZED = "verbalized"


_MODEL = ProbabilitySource.MODEL


@final
@value
class NoulAnswer(Value):
    """The probability that the answer is yes. In an `if`, it is its `value`."""

    kind: ClassVar = QuestionKind.NOUL
    probability: float
    source: ProbabilitySource
    extensions: Mapping[str, Any] = names_only()

    def __init__(
        self, probability: float, *, source: ProbabilitySource = _MODEL, extensions: Mapping[str, Any] | None = None
    ) -> None:
        set_field(self, "probability", check_probability(probability, "probability"))
        set_field(self, "source", source if source is _MODEL else ProbabilitySource(source))
        set_field(self, "extensions", EMPTY if extensions is None else properties(extensions, "extensions"))

    @property
    def value(self) -> bool:
        """Yes from a probability of 0.5."""
        return self.probability >= 0.5

    def __bool__(self) -> bool:
        return self.value

    @property
    def certainty(self) -> float:
        """The probability of the likelier side, which escalation compares with its threshold."""
        return max(self.probability, 1.0 - self.probability)


@final
@value
class ChoiceAnswer(Value):
    """The option chosen, which need not be the most probable one, and each option's probability in option order.

    With no `confidence`, the chosen option's probability stands in and `confidence_assumed` is set.
    """

    kind: ClassVar = QuestionKind.CHOICE
    choice: str
    probabilities: Mapping[str, float]
    confidence: float
    confidence_assumed: bool
    source: ProbabilitySource
    extensions: Mapping[str, Any] = names_only()

    def __init__(
        self,
        choice: str,
        probabilities: Mapping[str, float],
        confidence: float | None = None,
        *,
        confidence_assumed: bool = False,
        source: ProbabilitySource = _MODEL,
        extensions: Mapping[str, Any] | None = None,
    ) -> None:
        if type(probabilities) is not Distribution:
            probabilities = check_distribution(probabilities, "probabilities")
        set_field(self, "probabilities", probabilities)
        choice = choice if type(choice) is str else check_text(choice, "choice")
        set_field(self, "choice", choice)
        if choice not in probabilities:
            raise ValueError("choice is not one of the keys of probabilities.")
        set_field(
            self,
            "confidence",
            probabilities[choice] if confidence is None else check_probability(confidence, "confidence"),
        )
        set_field(
            self,
            "confidence_assumed",
            confidence is None
            or (confidence_assumed is not False and check_flag(confidence_assumed, "confidence_assumed")),
        )
        set_field(self, "source", source if source is _MODEL else ProbabilitySource(source))
        set_field(self, "extensions", EMPTY if extensions is None else properties(extensions, "extensions"))

    @property
    def certainty(self) -> float:
        """The confidence, which escalation compares with its threshold."""
        return self.confidence

    def _key(self) -> object:
        return ChoiceAnswer._compared(self), *self.probabilities


@final
@value
class ScoreAnswer(Value):
    """The mean level as the provider reported it, and each level's probability, lowest first.

    `level` defaults to the most probable one, the lower on a tie. With no `confidence`, the greatest probability
    stands in and `confidence_assumed` is set.
    """

    kind: ClassVar = QuestionKind.SCORE
    expected: float
    probabilities: tuple[float, ...]
    confidence: float
    level: int
    confidence_assumed: bool
    source: ProbabilitySource
    extensions: Mapping[str, Any] = names_only()

    def __init__(
        self,
        expected: float,
        probabilities: Iterable[float],
        confidence: float | None = None,
        *,
        level: int | None = None,
        confidence_assumed: bool = False,
        source: ProbabilitySource = _MODEL,
        extensions: Mapping[str, Any] | None = None,
    ) -> None:
        set_field(self, "expected", expected if type(expected) is float else check_number(expected, "expected"))
        if not isfinite(expected):
            raise ValueError("expected must be a finite number.")
        values = probabilities if type(probabilities) is tuple else check_sequence(probabilities, "probabilities")
        for each in values:
            if not (type(each) is float and 0.0 <= each <= 1.0):
                values = tuple([check_probability(p, "Each of probabilities") for p in values])
                break
        if not values:
            raise ValueError("probabilities is empty.")
        set_field(self, "probabilities", values)
        set_field(self, "level", values.index(max(values)) if level is None else check_integer(level, "level"))
        if level is not None and not 0 <= level < len(values):
            raise ValueError("level is not the position of one of the levels.")
        set_field(
            self, "confidence", max(values) if confidence is None else check_probability(confidence, "confidence")
        )
        set_field(
            self,
            "confidence_assumed",
            confidence is None
            or (confidence_assumed is not False and check_flag(confidence_assumed, "confidence_assumed")),
        )
        set_field(self, "source", source if source is _MODEL else ProbabilitySource(source))
        set_field(self, "extensions", EMPTY if extensions is None else properties(extensions, "extensions"))

    @property
    def normalized(self) -> float:
        """`expected` on a scale from 0 to 1; 0 when there is one level."""
        last = len(self.probabilities) - 1
        return min(1.0, max(0.0, self.expected / last)) if last else 0.0

    @property
    def certainty(self) -> float:
        """The confidence, which escalation compares with its threshold."""
        return self.confidence


Answer: TypeAlias = NoulAnswer | ChoiceAnswer | ScoreAnswer
"""Any answer."""
