"""Fitted thresholds beside MAPIE's defaults, on simulated answers whose true accuracy is known.

    python -m benchmarks.thresholds [--draws N]

Each draw is a labelled sample of a fixed population of 200,000 answers. Both sides fit a threshold to it at confidence
0.9. The table gives the share of the population that the threshold accepts, averaged over the draws, and the share of
draws in which the accepted answers' true accuracy is below the target. The seeds are fixed, so the table repeats.
"""

import argparse
import warnings
from collections.abc import Callable

import numpy as np
from mapie.risk_control import BinaryClassificationController
from scipy.special import expit, logit

from minos_bridge.evaluation import fit_threshold

Fit = Callable[[np.ndarray, np.ndarray, float], float | None]
SETTINGS = [(0.90, 300), (0.95, 300), (0.95, 1500)]


def populations() -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Each answer's certainty, rising, and its true chance of being right."""
    sure = np.sort(0.5 + 0.5 * np.random.default_rng(0).beta(2, 0.6, 200_000)).clip(max=1 - 1e-9)
    return {
        "Calibrated": (sure, sure),
        "Rounded to two decimals": (sure.round(2), sure),
        "Rounded to one decimal": (sure.round(1), sure),
        "Overconfident, a third at 1.00": (expit(2 * logit(sure)).round(2), sure),
        "Underconfident": (sure, sure**0.6),
        "Surest answers often wrong": (sure, np.where(sure > 0.998, 0.85, sure**0.6)),
        "89% right at any certainty": (sure, np.full_like(sure, 0.89)),
    }


def ours(certainties: np.ndarray, right: np.ndarray, target: float) -> float | None:
    """`fit_threshold` with its default confidence."""
    threshold = fit_threshold(certainties, right, accuracy=target)
    return threshold.value if threshold else None


def mapie(certainties: np.ndarray, right: np.ndarray, target: float) -> float | None:
    """The accuracy of the accepted answers is the precision of predicting that an answer is right."""
    controller = BinaryClassificationController(lambda x: np.column_stack([1 - x[:, 0], x[:, 0]]), "precision", target)
    with warnings.catch_warnings(action="ignore"):  # it warns whenever it finds no threshold
        controller.calibrate(certainties[:, None], right.astype(int))
    return float(np.min(controller.valid_predict_params)) if len(controller.valid_predict_params) else None


def simulate(
    fit: Fit, population: tuple[np.ndarray, np.ndarray], target: float, labels: int, draws: int
) -> tuple[float, float]:
    """The mean share automated, and the share of draws that miss the target. Every `fit` gets the same draws."""
    certainties, chances = population
    random, automated, misses = np.random.default_rng(1), 0.0, 0
    for _ in range(draws):
        sample = random.integers(len(chances), size=labels)
        threshold = fit(certainties[sample], random.random(labels) < chances[sample], target)
        if threshold is not None:
            accepted = chances[np.searchsorted(certainties, threshold) :]
            automated += len(accepted) / len(chances)
            misses += bool(accepted.mean() < target)
    return automated / draws, misses / draws


def main() -> None:
    """Print the table."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--draws", type=int, default=1000, help="samples for each row (default: 1000)")
    draws = parser.parse_args().draws
    print("| Answers | Target | Labels | We automate | MAPIE automates | Ratio | We miss | MAPIE misses |")
    print("|---|---:|---:|---:|---:|---:|---:|---:|")
    for name, population in populations().items():
        for target, labels in SETTINGS:
            (own, own_misses), (peer, peer_misses) = (
                simulate(fit, population, target, labels, draws) for fit in (ours, mapie)
            )
            shares = f"{own:.1%} | {peer:.1%} | {f'{own / peer:.2f}x' if peer >= 0.01 else ''}"
            print(
                f"| {name} | {target:.0%} | {labels:,} | {shares} | {own_misses:.1%} | {peer_misses:.1%} |", flush=True
            )


if __name__ == "__main__":
    main()
