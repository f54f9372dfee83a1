"""How far rounded probabilities, and a score, may be from the exact ones.

Sums are taken left to right in plain doubles, as .NET takes them. `sum` compensates from Python 3.12 on, which
could move a value across a boundary. No message names a value.
"""

from collections.abc import Collection, Iterable, Sequence
from enum import IntEnum

from .errors import DecisionProtocolException


class DecisionPrecision(IntEnum):
    """How the provider rounded its probabilities."""

    HIGH_PRECISION = 0
    FOUR_DECIMAL_PLACES = 1
    TWO_DECIMAL_PLACES = 2


_EPSILON = 0.000001
_HALF_STEP = (0.0, 0.00005, 0.005)
_NO_DISTRIBUTION = "No distribution that sums to 1 rounds to these probabilities."


def _total(values: Iterable[float]) -> float:
    total = 0.0
    for value in values:
        total += value
    return total


def mean_level(values: Iterable[float]) -> float:
    """The sum of each position times its probability."""
    mean = level = 0.0
    for value in values:
        mean += level * value
        level += 1.0
    return mean


def _bounds(values: Collection[float], half: float) -> tuple[list[float], list[float]]:
    """The least and the greatest that each value could have been before rounding."""
    return [p - half if p > half else 0.0 for p in values], [p + half if p + half < 1.0 else 1.0 for p in values]


def check_sum(values: Collection[float], precision: DecisionPrecision) -> float:
    """Refuse probabilities, each from 0 to 1, that no exact distribution rounds to. Returns their sum's error."""
    error = abs(_total(values) - 1.0)
    if error < _EPSILON:  # the values themselves are such a distribution
        return error
    half = _HALF_STEP[precision]
    if error > len(values) * half + _EPSILON:
        raise DecisionProtocolException("The probabilities do not sum to 1 within the declared precision.")
    lows, highs = _bounds(values, half)
    if _total(lows) > 1.0 + _EPSILON or _total(highs) < 1.0 - _EPSILON:
        raise DecisionProtocolException(_NO_DISTRIBUTION)
    return error


def check_score(score: float | None, values: Collection[float], precision: DecisionPrecision) -> float:
    """Refuse a bad distribution, or a score that it cannot have given. Returns the mean level."""
    error = check_sum(values, precision)
    mean = mean_level(values)
    if score is None:
        return mean
    if not 0.0 <= score <= len(values) - 1:
        raise DecisionProtocolException("The score is not a number from the first level to the last.")
    half = _HALF_STEP[precision]
    # Values that sum to 1 can shift their mean by `half`, or to the end, by giving that much to an end level.
    # The score's own rounding is the other `half`.
    if error < 1e-12 and abs(score - mean) <= 2.0 * half + 1e-9:
        return mean
    least, most = _feasible_means(*_bounds(values, half))
    if score + half + _EPSILON < least or score - half - _EPSILON > most:
        raise DecisionProtocolException("The score does not agree with the probabilities at the declared precision.")
    return mean


def _feasible_means(lows: Sequence[float], highs: Sequence[float]) -> tuple[float, float]:
    """The mean level when the free mass fills the lowest levels first, and when it fills the highest first."""
    upward = downward = max(0.0, 1.0 - _total(lows))
    least, most = 0.0, mean_level(lows)
    for level, low in enumerate(lows):
        taken = room if (room := highs[level] - low) < upward else upward
        upward -= taken
        least += level * (low + taken)
    for level in reversed(range(len(lows))):
        if (room := highs[level] - lows[level]) >= downward:
            return least, most + level * downward
        downward -= room
        most += level * room
    if downward > _EPSILON:
        raise DecisionProtocolException(_NO_DISTRIBUTION)
    return least, most
