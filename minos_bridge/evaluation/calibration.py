"""How well probabilities match what happened: calibration error, the reliability bins and the Brier score."""

from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.special import betaincinv

from .runs import Flags, Floats, Integers

Calibration: TypeAlias = Literal["calibrated", "overconfident", "underconfident", "uneven"]

_BINS = 10
_DRAWS = 2000
# With enough labels any error is beyond chance. One below this is too small to act on.
_SMALL_ERROR = 0.05


@dataclass(frozen=True, slots=True)
class Chance:
    """The calibration error that a perfectly calibrated model would show: on average, and at the 95th percentile."""

    mean: float
    p95: float


@dataclass(frozen=True, slots=True)
class Bin:
    """The answers in one tenth of the range of certainty."""

    count: int
    mean_certainty: float
    accuracy: float
    accuracy_interval: tuple[float, float]


def interval(right: int, total: int) -> tuple[float, float]:
    """The exact (Clopper-Pearson) 95% interval for a share."""
    low = betaincinv(right, total - right + 1, 0.025) if right else 0.0
    return float(low), float(betaincinv(right + 1, total - right, 0.975) if right < total else 1.0)


def equal_mass_bins(certainty: Floats) -> Integers:
    """Each answer's bin, by rank and then by position. The first bins take what is left over."""
    count = min(_BINS, len(certainty))
    size, larger = divmod(len(certainty), count)
    bins = np.empty(len(certainty), np.intp)
    bins[np.argsort(certainty, kind="stable")] = np.repeat(np.arange(count), size + (np.arange(count) < larger))
    return bins


def equal_width_bins(certainty: Floats) -> Integers:
    """Each answer's bin, by its certainty's first decimal."""
    return np.minimum((certainty * _BINS).astype(np.intp), _BINS - 1)


def calibration_error(certainty: Floats, right: Flags, bins: Integers) -> float:
    """The expected calibration error (ECE): the gap between accuracy and mean certainty, averaged over the bins."""
    return float(np.abs(np.bincount(bins, right - certainty)).sum() / len(bins))


def error_by_chance(certainty: Floats, bins: Integers) -> Chance:
    """The calibration error if each answer were right with exactly its certainty, by a seeded simulation."""
    # A bin's number of errors is drawn from the binomial with the same mean and variance, so the cost of a draw does
    # not grow with the number of answers.
    doubt = 1 - certainty
    errors, squares = np.bincount(bins, doubt), np.bincount(bins, doubt**2)
    errors, squares = errors[squares > 0], squares[squares > 0]
    trials = np.maximum(np.rint(errors**2 / squares), np.ceil(errors)).astype(np.int64)
    drawn = np.random.default_rng(0).binomial(trials, errors / trials, (_DRAWS, len(errors)))
    simulated = np.sort(np.abs(drawn - errors).sum(axis=1)) / len(bins)
    return Chance(float(simulated.mean()), float(simulated[_DRAWS * 95 // 100]))


def judge(error: float, chance: Chance, overconfidence: float) -> Calibration:
    """A word for a calibration error. `overconfidence` is the mean certainty less the accuracy."""
    if error <= max(chance.p95, _SMALL_ERROR):
        return "calibrated"
    if abs(overconfidence) < error / 2:
        return "uneven"
    return "overconfident" if overconfidence > 0 else "underconfident"


def reliability(certainty: Floats, right: Flags, bins: Integers) -> tuple[Bin, ...]:
    """The bins that hold any answers."""
    sums = zip(*(np.bincount(bins, weights).tolist() for weights in (None, certainty, right)), strict=True)
    return tuple(Bin(size, sure / size, hits / size, interval(int(hits), size)) for size, sure, hits in sums if size)


def squared_errors(probabilities: NDArray[np.floating[Any]], rows: Integers, labels: Integers) -> Floats:
    """The squared distance of these rows' distributions from their labels."""
    # Expanding the square needs no copy of the table.
    squares: Floats = np.einsum("ij,ij->i", probabilities, probabilities, dtype=np.float64)[rows]
    return squares - 2 * probabilities[rows, labels].astype(np.float64) + 1


def brier_scores(errors: Floats, labels: Integers, outcomes: int) -> tuple[float, float] | None:
    """The Brier score, and that of always predicting the labels' shares. None if no squared error is known.

    It is the squared error summed over the outcomes, and halved when there are two, as in scikit-learn.
    """
    if not (known := ~np.isnan(errors)).any():
        return None
    scale, shares = 0.5 if outcomes == 2 else 1.0, np.bincount(labels[known]) / known.sum()
    return max(0.0, float(errors[known].mean()) * scale), float(1 - shares @ shares) * scale
