"""The upstream answers. Each checks its numbers against the precision that it declares."""

from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, TypeAlias, final

from .._core.checks import Distribution, check_distribution, check_number, check_properties, check_sequence, wrong_type
from .._core.frozen import EMPTY, FrozenDict
from .._core.value import Value, derived, diagnostic, names_only, stands_for, value
from .errors import DecisionProtocolException
from .precision import DecisionPrecision, check_score, check_sum
from .questions import DecisionKind, required_text

_HIGH = DecisionPrecision.HIGH_PRECISION


@final
@value
class DecisionProbability(Value):
    """The probability of one candidate or level. An answer checks the value when it takes it."""

    id: str
    value: float

    def __init__(self, id: str, value: float) -> None:
        self._id = required_text(id, "id")
        self._value = check_number(value, "value")


Probabilities: TypeAlias = Iterable[DecisionProbability] | Mapping[str, float]


class DecisionAnswer(Value):
    """A binary, a choice or a score answer. `raw_representation` is for diagnostics and is outside equality."""

    __slots__ = ("_additional_properties", "_precision", "_question_id", "_raw_representation")
    kind: ClassVar[DecisionKind]
    question_id: str
    precision: DecisionPrecision
    raw_representation: object
    additional_properties: Mapping[str, Any] | None

    def __init_subclass__(cls) -> None:
        if not cls.__module__.startswith("minos_bridge.upstream."):
            raise TypeError("DecisionAnswer is closed to its three kinds.")

    def _comparable(self) -> object:
        return type(self)._compared(self), self.additional_properties or EMPTY, *getattr(self, "distribution", ())

    def _set_common(self, question_id: str, precision: int, raw: object, additional: Mapping[str, Any] | None) -> None:
        self._question_id = required_text(question_id, "question_id")
        self._precision = precision if type(precision) is DecisionPrecision else DecisionPrecision(precision)
        self._raw_representation = raw
        if additional is not None and type(additional) is not FrozenDict:
            additional = check_properties(additional, "additional_properties")
        self._additional_properties = additional


class Unordered(Distribution):
    """Probabilities that came as a mapping. Their order means nothing until a response puts them in its question's."""

    __slots__ = ()


def _distribution(probabilities: Probabilities) -> Distribution:
    if type(probabilities) is Distribution:
        return probabilities
    if isinstance(probabilities, Mapping):
        by_id = {required_text(id, "A probability's id"): probability for id, probability in probabilities.items()}
    else:
        entries = check_sequence(probabilities, "probabilities")
        by_id = {}
        for entry in entries:
            if entry is None:
                raise DecisionProtocolException("A probability is missing.")
            if type(entry) is not DecisionProbability:
                raise wrong_type(entry, "Each of probabilities", "a DecisionProbability")
            by_id[entry.id] = entry.value
        if len(by_id) != len(entries):
            raise DecisionProtocolException("An id is repeated among the probabilities.")
    try:
        checked = check_distribution(by_id, "the probabilities")
    except ValueError as error:
        raise DecisionProtocolException(str(error)) from None
    return Unordered(checked) if isinstance(probabilities, Mapping) else checked


def _are_positions(ids: Iterable[str]) -> bool:
    return all(id == str(position) for position, id in enumerate(ids))


def _pairs(by_id: Mapping[str, float]) -> tuple[DecisionProbability, ...]:
    return tuple(map(DecisionProbability, by_id, by_id.values()))


@final
@value
class BinaryDecisionAnswer(DecisionAnswer):
    """The probability that the answer is yes."""

    kind: ClassVar = DecisionKind.BINARY
    question_id: str
    true_probability: float
    precision: DecisionPrecision
    raw_representation: object = diagnostic()
    additional_properties: Mapping[str, Any] | None = names_only(compare=False)

    def __init__(
        self,
        question_id: str,
        true_probability: float,
        precision: DecisionPrecision = _HIGH,
        raw_representation: object = None,
        additional_properties: Mapping[str, Any] | None = None,
    ) -> None:
        self._set_common(question_id, precision, raw_representation, additional_properties)
        if not 0.0 <= (probability := check_number(true_probability, "true_probability")) <= 1.0:
            raise DecisionProtocolException("The probability is not a number from 0 to 1.")
        self._true_probability = probability


@final
@value
class ChoiceDecisionAnswer(DecisionAnswer):
    """The selected candidate and each candidate's probability, given as pairs or as a mapping by id in any order.

    `probabilities` reads them as pairs, and `distribution` as a mapping.
    """

    kind: ClassVar = DecisionKind.CHOICE
    question_id: str
    selected_candidate_id: str
    distribution: Mapping[str, float] = stands_for("probabilities")
    precision: DecisionPrecision
    raw_representation: object = diagnostic()
    additional_properties: Mapping[str, Any] | None = names_only(compare=False)

    def __init__(
        self,
        question_id: str,
        selected_candidate_id: str,
        probabilities: Probabilities,
        precision: DecisionPrecision = _HIGH,
        raw_representation: object = None,
        additional_properties: Mapping[str, Any] | None = None,
    ) -> None:
        self._set_common(question_id, precision, raw_representation, additional_properties)
        self._selected_candidate_id = required_text(selected_candidate_id, "selected_candidate_id")
        self._distribution = by_id = _distribution(probabilities)
        if not by_id:
            raise DecisionProtocolException("A choice answer needs at least one probability.")
        check_sum(by_id.values(), self._precision)
        if self._selected_candidate_id not in by_id:
            raise DecisionProtocolException("The selected candidate is not among the probabilities.")

    @property
    def probabilities(self) -> tuple[DecisionProbability, ...]:
        """Each candidate's probability, in candidate order."""
        return _pairs(self.distribution)


@final
@value
class ScoreDecisionAnswer(DecisionAnswer):
    """The provider's own score, if it gave one, and each level's probability, as pairs or as a mapping by id.

    `expected_score` is the mean level, worked out from the probabilities. `distribution` reads them as a mapping.
    A mapping may be in any order: the answer in the `DecisionResponse` has the order and the mean of the question.
    """

    kind: ClassVar = DecisionKind.SCORE
    question_id: str
    score: float | None
    distribution: Mapping[str, float] = stands_for("probabilities")
    precision: DecisionPrecision
    raw_representation: object = diagnostic()
    additional_properties: Mapping[str, Any] | None = names_only(compare=False)
    expected_score: float = derived()

    def __init__(
        self,
        question_id: str,
        score: float | None,
        probabilities: Probabilities,
        precision: DecisionPrecision = _HIGH,
        raw_representation: object = None,
        additional_properties: Mapping[str, Any] | None = None,
    ) -> None:
        self._set_common(question_id, precision, raw_representation, additional_properties)
        self._score = score = None if score is None else check_number(score, "score")
        self._distribution = by_id = _distribution(probabilities)
        if len(by_id) < 2:
            raise DecisionProtocolException("A score answer needs at least two probabilities.")
        order_is_unknown = type(by_id) is Unordered and not _are_positions(by_id)
        if order_is_unknown and score is not None and 0 <= score <= len(by_id) - 1:
            score = None  # whether it agrees with the probabilities depends on their order, so the response checks that
        self._expected_score = check_score(score, by_id.values(), self._precision)

    @property
    def probabilities(self) -> tuple[DecisionProbability, ...]:
        """Each level's probability, lowest level first."""
        return _pairs(self.distribution)
