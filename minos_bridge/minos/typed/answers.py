"""An answer in the caller's own terms: the field types of a `TypedQuestions` class."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Generic, TypeVar, final

from ..answers import ChoiceAnswer, NoulAnswer, ScoreAnswer

T = TypeVar("T")


@final
@dataclass(frozen=True, repr=False)
class TypedNoul:
    """The answer to a yes/no question. It is true in an `if` when the answer is yes."""

    answer: NoulAnswer

    @property
    def value(self) -> bool:
        """Yes from a probability of 0.5."""
        return self.answer.value

    @property
    def probability(self) -> float:
        """The probability of yes."""
        return self.answer.probability

    @property
    def certainty(self) -> float:
        """The probability of the likelier side."""
        return self.answer.certainty

    def __bool__(self) -> bool:
        return self.answer.value

    def __repr__(self) -> str:
        return f"TypedNoul({self.value}, probability={self.probability})"


class _WithConfidence:
    answer: ChoiceAnswer | ScoreAnswer

    @property
    def confidence(self) -> float:
        """The provider's confidence, which need not be the probability of `value`."""
        return self.answer.confidence

    certainty = confidence


@final
@dataclass(frozen=True, repr=False)
class TypedChoice(_WithConfidence, Generic[T]):
    """The answer to a choice among the members of an `Enum` or the values of a `Literal`."""

    answer: ChoiceAnswer
    _options: Mapping[str, T]

    @property
    def value(self) -> T:
        """The option that the provider chose."""
        return self._options[self.answer.choice]

    @property
    def probabilities(self) -> Mapping[T, float]:
        """Each option's probability, in option order."""
        return dict(zip(self._options.values(), self.answer.probabilities.values(), strict=True))

    def __repr__(self) -> str:
        return f"TypedChoice({self.value!r}, confidence={self.confidence})"


@final
@dataclass(frozen=True, repr=False)
class TypedScore(_WithConfidence, Generic[T]):
    """The answer on a scale whose levels are the members of an `Enum` or the values of a `Literal`."""

    answer: ScoreAnswer
    _levels: tuple[T, ...]

    @property
    def value(self) -> T:
        """The most probable level, the lower on a tie."""
        return self._levels[self.answer.level]

    @property
    def level(self) -> int:
        """The position of `value`, from 0."""
        return self.answer.level

    @property
    def expected(self) -> float:
        """The mean position, from 0, whatever numbers the members have."""
        return self.answer.expected

    @property
    def normalized(self) -> float:
        """`expected` on a scale from 0 to 1."""
        return self.answer.normalized

    @property
    def probabilities(self) -> Mapping[T, float]:
        """Each level's probability, lowest first."""
        return dict(zip(self._levels, self.answer.probabilities, strict=True))

    def __repr__(self) -> str:
        return f"TypedScore({self.value!r}, expected={self.expected}, confidence={self.confidence})"


@final
@dataclass(frozen=True, repr=False)
class TypedSelection(Generic[T]):
    """Any number of the members of an `Enum` or the values of a `Literal`. Each is asked as a yes/no question."""

    answers: Mapping[T, NoulAnswer]

    @property
    def value(self) -> list[T]:
        """The options whose answer is yes, in option order."""
        return [option for option, answer in self.answers.items() if answer.value]

    @property
    def probabilities(self) -> Mapping[T, float]:
        """Each option's probability of yes. They need not sum to 1."""
        return {option: answer.probability for option, answer in self.answers.items()}

    @property
    def certainty(self) -> float:
        """The certainty of the least certain answer."""
        return min(answer.certainty for answer in self.answers.values())

    def __hash__(self) -> int:
        return hash((*self.answers.items(),))

    def __repr__(self) -> str:
        return f"TypedSelection({self.value!r}, certainty={self.certainty})"
