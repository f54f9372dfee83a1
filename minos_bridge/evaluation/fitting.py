"""Fits a certainty threshold with a guarantee.

Take the labelled answers from the surest down, and count the right and the wrong ones that each threshold accepts.
If a threshold's true accuracy is below the target, its counts are no better, in distribution, than those of a random
walk whose every step is right with exactly the target probability. So one boundary is computed, from the number of
labels alone, that such a walk crosses anywhere with a probability of at most 1 - confidence. Every threshold whose
counts are beyond the boundary is then safe at once, and the loosest is taken.

This is a group sequential test with alpha spending (Lan and DeMets, 1983), computed exactly for the binomial. It
assumes only that the labelled answers are an independent sample of the traffic. The certainties need not be
calibrated, accuracy need not rise with them, and tied answers are accepted or escalated together.
"""

from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from math import ceil, log, sqrt
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import gammaln

from .._core.checks import check_number
from .runs import Flags, Floats, Integers, check_flags

# Neither number bears on the guarantee, only on how much is automated. The risk spent by the time that a share s of
# the answers is accepted is s ** 0.75 of the whole, which leaves some for a model that is safe only on its surest few.
_SPENDING_EXPONENT = 0.75
_CHECKPOINTS = 300
_NEGLIGIBLE = 1e-18
_ROUND_NUMBERS = [*(step * 10**power for power in range(4) for step in (10, 12, 15, 20, 25, 30, 40, 50, 70)), 100_000]
# A few lucky answers at the top say little about what more labels would show.
_LEAST_PROJECTED_COVERAGE = 0.1


@dataclass(frozen=True, slots=True)
class Threshold:
    """Accept an answer whose certainty is at least `value`.

    `coverage` is the share of the answers that this accepts, and `accuracy` how often the labelled ones among them
    were right, which is above the target by the margin that the guarantee needs.
    """

    value: float
    coverage: float
    accuracy: float


class Tally(NamedTuple):
    """Each distinct certainty from the highest down, with the number of answers at or above it, and of wrong ones."""

    thresholds: Floats
    accepted: Integers
    wrong: Integers


def tally(certainties: Floats, right: Flags) -> Tally:
    """What each possible threshold accepts."""
    thresholds, counts = np.unique(certainties, return_counts=True)
    wrong = np.sort(certainties[~right])
    return Tally(thresholds[::-1], np.cumsum(counts[::-1]), len(wrong) - np.searchsorted(wrong, thresholds)[::-1])


def fit_threshold(
    certainties: ArrayLike, right: ArrayLike, accuracy: float = 0.95, confidence: float = 0.9
) -> Threshold | None:
    """The loosest threshold whose accepted answers are right at least `accuracy` of the time, or None if none is safe.

    `certainties` are each answer's `certainty`, and `right` says whether it was right. The chance that this returns
    a threshold that misses the target, on traffic like the sample, is at most 1 - `confidence`.
    """
    check_target(accuracy, confidence)
    thresholds, accepted, wrong = tally(*_sample(certainties, right))
    if not len(accepted) or not len(
        safe := np.flatnonzero(_is_safe(accepted, wrong, accepted[-1], accuracy, confidence))
    ):
        return None
    last = safe[-1]
    coverage = accepted[last] / accepted[-1]
    return Threshold(float(thresholds[last]), float(coverage), float(1 - wrong[last] / accepted[last]))


def labels_needed(
    certainties: ArrayLike, right: ArrayLike, accuracy: float = 0.95, confidence: float = 0.9
) -> int | None:
    """About how many labels in all would give a safe threshold, if further answers are like these.

    None means that more labels are unlikely to help. With no answers, it is the number that a flawless model needs.
    """
    check_target(accuracy, confidence)
    fewest = ceil(log(1 - confidence) / log(accuracy))
    _, accepted, wrong = tally(*_sample(certainties, right))
    if not len(accepted):
        return fewest
    size = int(accepted[-1])
    if _is_safe(accepted, wrong, size, accuracy, confidence).any():
        return size
    promising = (accepted >= size * _LEAST_PROJECTED_COVERAGE) & (wrong < accepted * (1 - accuracy))
    shares = np.stack([accepted[promising], wrong[promising]]) / size
    for total in (fewest, *_ROUND_NUMBERS) if promising.any() else ():
        if total > size and total >= fewest:
            then_accepted, then_wrong = np.rint(shares * total).astype(np.intp)
            if _is_safe(then_accepted, then_wrong, total, accuracy, confidence).any():
                return total
    return None


def check_target(accuracy: float, confidence: float) -> None:
    """Refuse a target that no number of labels could show, or that says nothing."""
    for name, share in (("accuracy", accuracy), ("confidence", confidence)):
        if not 0 < check_number(share, name) < 1:
            raise ValueError(f"The target's {name} must be above 0 and below 1, such as 0.95.")


def _sample(certainties: ArrayLike, right: ArrayLike) -> tuple[Floats, Flags]:
    values, flags = np.asarray(certainties, np.float64), np.asarray(right)
    if values.ndim != 1 or values.shape != flags.shape:
        raise ValueError("certainties and right must be flat sequences of the same length.")
    if not ((values >= 0) & (values <= 1)).all():
        raise ValueError("Each of certainties must be a number from 0 to 1. Leave out the rows that failed.")
    return values, check_flags(flags, len(values), "Each of right must be true or false. Leave out rows with no label.")


def _is_safe(accepted: Integers, wrong: Integers, total: int, accuracy: float, confidence: float) -> Flags:
    most_wrong, least_right = _boundary(int(total), accuracy, confidence)
    return accepted - wrong >= least_right[np.searchsorted(most_wrong, wrong)]


@lru_cache(256)
def _boundary(total: int, accuracy: float, confidence: float) -> tuple[Integers, Floats]:
    """The corners of the safe region: with at most `most_wrong[i]` wrong answers, `least_right[i]` right ones will do.

    The walk reaches a corner's quadrant exactly when it has no more than `most_wrong[i]` errors at that corner's
    checkpoint, so looking only at the checkpoints gives the whole chance of a crossing.
    """
    checkpoints = np.unique(np.ceil(np.linspace(0, 1, _CHECKPOINTS + 1) ** 2 * total)).astype(np.intp).tolist()
    # chances[i] is the probability that the walk has not crossed yet and has made fewest + i errors.
    chances, fewest, spent = np.ones(1), 0, 0.0
    most_wrong, least_right = [], []
    for start, end in pairwise(checkpoints):
        least, step = _binomial(end - start, 1 - accuracy)
        chances, fewest = np.convolve(chances, step), fewest + least
        cumulative = np.cumsum(chances)
        allowed = (1 - confidence) * (end / total) ** _SPENDING_EXPONENT - spent
        if crossing := min(int(cumulative.searchsorted(allowed, "right")), len(chances) - 1):
            spent, fewest = spent + cumulative[crossing - 1], fewest + crossing
            most_wrong.append(fewest - 1)
            least_right.append(end - (fewest - 1))
        chances = chances[crossing : max(crossing, np.flatnonzero(chances > _NEGLIGIBLE)[-1]) + 1]
    return np.array(most_wrong, np.intp), np.minimum.accumulate([np.inf, *reversed(least_right)])[::-1]


@lru_cache(1024)
def _binomial(trials: int, rate: float) -> tuple[int, Floats]:
    """The least count that is not negligible, and the probability of each count from there."""
    mean, reach = trials * rate, 10 * sqrt(trials * rate * (1 - rate)) + 20
    counts = np.arange(max(0, int(mean - reach)), min(trials, int(mean + reach)) + 1)
    ways = gammaln(trials + 1) - gammaln(counts + 1) - gammaln(trials - counts + 1)
    return int(counts[0]), np.exp(ways + counts * log(rate) + (trials - counts) * log(1 - rate))
