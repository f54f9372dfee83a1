"""The answer to each kind of question, how one is built from probabilities, and tiers of confidence."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from enum import IntEnum, StrEnum
from math import isfinite
from typing import Any, ClassVar, Self, TypeAlias, final

from .._core.checks import (
    Distribution,
    check_distribution,
    check_flag,
    check_integer,
    check_number,
    check_probability,
    check_properties,
    check_sequence,
    check_text,
    listed_keys,
    wrong_type,
)
from .._core.frozen import EMPTY
from .._core.value import Value, names_only, value
from .questions import Choice, Noul, Question, QuestionKind

ROUNDING = 0.005
"""How far each reported probability may move the sum from 1: half a unit of the second decimal place."""

_FLOAT_ERROR = 1e-6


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
        self._probability = check_probability(probability, "probability")
        self._source = source if source is _MODEL else ProbabilitySource(source)
        self._extensions = EMPTY if extensions is None else check_properties(extensions, "extensions")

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
        if type(choice) is not str:
            choice = check_text(choice, "choice")
        if choice not in probabilities:
            raise ValueError("choice is not one of the keys of probabilities.")
        if confidence is None:
            confidence, confidence_assumed = probabilities[choice], True
        self._choice = choice
        self._probabilities = probabilities
        self._confidence = check_probability(confidence, "confidence")
        self._confidence_assumed = check_flag(confidence_assumed, "confidence_assumed")
        self._source = source if source is _MODEL else ProbabilitySource(source)
        self._extensions = EMPTY if extensions is None else check_properties(extensions, "extensions")

    def replace(self, **changes: Any) -> Self:
        """A copy with some arguments changed. What was derived from the probabilities follows new ones.

        That is an assumed confidence, and a choice that was the most probable option. A reported confidence stays,
        and so does a choice that went against the probabilities.
        """
        old = self.probabilities
        new = changes["probabilities"] = check_distribution(changes.get("probabilities", old), "probabilities")
        if new and old[self.choice] == max(old.values()) and new.get(self.choice) != max(new.values()):
            changes.setdefault("choice", max(new, key=new.__getitem__))
        choice = changes.get("choice", self.choice)
        if self.confidence_assumed and (new != old or choice != self.choice):
            changes.setdefault("confidence", new.get(choice))
        return Value.replace(self, **changes)

    @property
    def certainty(self) -> float:
        """The confidence, which escalation compares with its threshold."""
        return self.confidence

    def _comparable(self) -> object:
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
        if type(expected) is not float:
            expected = check_number(expected, "expected")
        if not isfinite(expected):
            raise ValueError("expected must be a finite number.")
        values = _check_levels(probabilities)
        if level is None:
            level = values.index(max(values))
        elif not 0 <= (level := check_integer(level, "level")) < len(values):
            raise ValueError("level is not the position of one of the levels.")
        if confidence is None:
            confidence, confidence_assumed = max(values), True
        self._expected = expected
        self._probabilities = values
        self._level = level
        self._confidence = check_probability(confidence, "confidence")
        self._confidence_assumed = check_flag(confidence_assumed, "confidence_assumed")
        self._source = source if source is _MODEL else ProbabilitySource(source)
        self._extensions = EMPTY if extensions is None else check_properties(extensions, "extensions")

    def replace(self, **changes: Any) -> Self:
        """A copy with some arguments changed. What was derived from the probabilities follows new ones.

        That is an assumed confidence, a level that was the most probable, and an `expected` that was the mean to
        within rounding. A reported confidence stays, and so does a level or score that went against the probabilities.
        """
        old = self.probabilities
        new = changes["probabilities"] = _check_levels(changes.get("probabilities", old))
        if new != old:
            if self.level == old.index(max(old)):
                changes.setdefault("level", None)
            if abs(self.expected - _mean(old)) <= ROUNDING * (1 + sum(range(len(old)))) + _FLOAT_ERROR:
                changes.setdefault("expected", _mean(new))
            if self.confidence_assumed:
                changes.setdefault("confidence", max(new))
        return Value.replace(self, **changes)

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


def _check_levels(probabilities: Iterable[float]) -> tuple[float, ...]:
    values = probabilities if type(probabilities) is tuple else check_sequence(probabilities, "probabilities")
    if not values:
        raise ValueError("probabilities is empty.")
    for probability in values:
        if not (type(probability) is float and 0.0 <= probability <= 1.0):
            return tuple([check_probability(item, "Each of probabilities") for item in values])
    return values


def _mean(probabilities: Sequence[float]) -> float:
    """The mean level. Rounded probabilities need not sum to 1, which must not carry it past the last level."""
    total = round(sum(probabilities), 6) or 1.0
    return min(sum(level * p for level, p in enumerate(probabilities)) / total, len(probabilities) - 1.0)


def check_total(total: float, count: int) -> None:
    """Raise `ValueError` unless `count` rounded probabilities with this sum can be a distribution."""
    if not total or abs(total - 1.0) > ROUNDING * count + _FLOAT_ERROR:
        raise ValueError(f"its probabilities sum to {total:.6g}, not 1.")


def answer_from_probabilities(
    question: Question,
    probabilities: float | Mapping[str, float] | Mapping[int, float] | Iterable[float],
    *,
    source: ProbabilitySource = _MODEL,
) -> Answer:
    """The answer that these probabilities give to the question. Its confidence is assumed.

    They are one number for a Noul, a mapping by option in any order for a Choice, and for a Score a list by level or a
    mapping by each level's number. The choice or level is the most probable, the first on a tie. Nothing is filled in
    or rescaled: a bare label, a missing or unknown option, a value outside 0 to 1 or a sum that is not 1 is a
    `TypeError` or `ValueError`.
    """
    supplied: Any = probabilities
    if isinstance(question, Noul):
        return NoulAnswer(check_probability(supplied, "The probability of yes"), source=source)
    answer: Answer
    values: Collection[float]
    if isinstance(question, Choice):
        if not hasattr(supplied, "items"):  # a pandas Series has it, and is no Mapping
            raise wrong_type(supplied, "The answer to a Choice", "a mapping from option to probability")
        by_option, options = dict(supplied.items()), question.options
        if len(by_option) != len(supplied) or by_option.keys() - options.keys():
            raise ValueError(f"A key is repeated or is not an option. The options are: {listed_keys(options)}.")
        if missing := [option for option in options if option not in by_option]:
            raise ValueError(f"There is no probability for {listed_keys(missing)}.")
        ordered = check_distribution({option: by_option[option] for option in options}, "the probabilities")
        answer = ChoiceAnswer(max(ordered, key=ordered.__getitem__), ordered, source=source)
        values = ordered.values()
    else:
        if hasattr(supplied, "items"):
            by_level, levels = dict(supplied.items()), range(len(question.levels))
            if len(supplied) != len(levels) or by_level.keys() != {*levels}:
                raise ValueError(f"Its keys must be the numbers of the levels, 0 to {levels[-1]}. Or give a list.")
            supplied = [by_level[level] for level in levels]
        if isinstance(supplied, str) or not isinstance(supplied, Iterable):
            raise wrong_type(supplied, "The answer to a Score", "a list with each level's probability")
        values = _check_levels(supplied)
        if len(values) != len(question.levels):
            raise ValueError(f"There are {len(values)} probabilities for {len(question.levels)} levels.")
        answer = ScoreAnswer(_mean(values), values, source=source)
    try:
        check_total(sum(values), len(values))
    except ValueError as error:
        raise ValueError(f"The answer is impossible: {error}") from None
    return answer


class ConfidenceTier(IntEnum):
    """How sure an answer is. Tiers compare in this order."""

    LOW = 0
    MEDIUM = 1
    HIGH = 2


@final
@value
class ConfidenceThresholds(Value):
    """The least confidence of the medium tier and of the high one. Escalation has thresholds of its own."""

    medium: float
    high: float

    def __init__(self, medium: float = 0.5, high: float = 0.9) -> None:
        self._medium = check_probability(medium, "medium")
        self._high = check_probability(high, "high")
        if self.medium > self.high:
            raise ValueError("medium must not be greater than high.")

    def classify(self, confidence: float) -> ConfidenceTier:
        """The tier of a confidence, or of any answer's `certainty`. NaN is low."""
        confidence = check_number(confidence, "confidence")
        if confidence >= self.high:
            return ConfidenceTier.HIGH
        return ConfidenceTier.MEDIUM if confidence >= self.medium else ConfidenceTier.LOW
