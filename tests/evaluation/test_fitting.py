from itertools import product

import numpy as np
import pytest

from benchmarks.thresholds import mapie, ours, populations, simulate
from minos_bridge.evaluation import Threshold, fit_threshold, labels_needed
from minos_bridge.evaluation.fitting import _is_safe

POPULATIONS = populations()


@pytest.mark.parametrize(
    ("accuracy", "confidence", "fewest"), [(0.95, 0.9, 45), (0.95, 0.95, 59), (0.99, 0.9, 230), (0.99, 0.95, 299)]
)
def test_a_flawless_model_needs_the_known_number_of_labels(accuracy, confidence, fewest):
    target = {"accuracy": accuracy, "confidence": confidence}
    assert fit_threshold([0.8] * (fewest - 1), [True] * (fewest - 1), **target) is None
    assert fit_threshold([0.8] * fewest, [True] * fewest, **target) == Threshold(0.8, 1.0, 1.0)
    assert labels_needed([], [], **target) == labels_needed([0.8] * 9, [True] * 9, **target) == fewest
    assert fit_threshold([], [], **target) is None


def test_a_tie_is_accepted_whole_or_not_at_all_in_any_order():
    certainties = np.array([1.0] * 200 + [0.9] * 200)
    right = np.arange(400) < 340  # the first 140 of the tie at 0.9 would pass
    for order in (np.arange(400), np.arange(400)[::-1], np.random.default_rng(0).permutation(400)):
        assert fit_threshold(certainties[order], right[order]) == Threshold(1.0, 0.5, 1.0)


def test_errors_among_the_surest_do_not_hide_a_safe_threshold_below_them():
    assert fit_threshold(np.linspace(1, 0.5, 1000), np.arange(1000) >= 10) == Threshold(0.5, 1.0, 0.99)


def test_a_small_safe_share_is_found_among_many_labels():
    assert 0.02 <= fit_threshold(np.linspace(1, 0, 20_000), np.arange(20_000) < 400).coverage < 0.021


def test_every_outcome_of_a_small_sample_misses_no_more_than_allowed():
    """Each answer is right a hair less often than the target, so any threshold at all is a miss."""
    size, missed = 10, 0.0
    for right in product((False, True), repeat=size):
        if fit_threshold(np.linspace(1, 0.5, size), right, accuracy=0.6, confidence=0.8):
            missed += 0.6 ** sum(right) * 0.4 ** (size - sum(right))
    assert 0.1 < missed <= 0.2


@pytest.mark.parametrize(("size", "accuracy", "confidence"), [(300, 0.9, 0.9), (1500, 0.95, 0.9), (900, 0.7, 0.99)])
def test_the_worst_case_uses_the_allowed_risk_and_no_more(size, accuracy, confidence):
    """The exact chance of a safe-looking count after any number of answers, not only at the checkpoints."""
    chances, crossed = np.ones(1), 0.0
    for accepted in range(1, size + 1):
        chances = np.convolve(chances, [accuracy, 1 - accuracy])
        safe = _is_safe(accepted, np.arange(accepted + 1), size, accuracy, confidence)
        crossed += chances[safe].sum()
        chances[safe] = 0
    assert 0.85 * (1 - confidence) < crossed <= 1 - confidence


@pytest.mark.parametrize("name", POPULATIONS)
@pytest.mark.parametrize(("target", "labels"), [(0.9, 300), (0.95, 1500)])
def test_at_most_a_tenth_of_the_draws_miss_the_target(name, target, labels):
    assert simulate(ours, POPULATIONS[name], target, labels, 300)[1] <= 0.1


@pytest.mark.slow
@pytest.mark.parametrize("name", ["Calibrated", "Rounded to two decimals", "Overconfident, a third at 1.00"])
@pytest.mark.parametrize(("target", "labels", "factor"), [(0.9, 300, 1.4), (0.95, 1500, 1.0)])
def test_more_is_automated_than_with_mapie(name, target, labels, factor):
    own, peer = (simulate(fit, POPULATIONS[name], target, labels, 100)[0] for fit in (ours, mapie))
    assert own >= factor * peer > 0


def test_the_labels_that_it_asks_for_do_give_a_threshold():
    certainties, right = np.full(100, 0.9), np.arange(100) >= 3
    assert fit_threshold(certainties, right) is None
    copies = labels_needed(certainties, right) // 100
    assert fit_threshold(np.tile(certainties, copies), np.tile(right, copies))
    assert fit_threshold(np.tile(certainties, copies // 2), np.tile(right, copies // 2)) is None


def test_no_number_of_labels_helps_a_model_below_the_target():
    assert labels_needed(np.linspace(1, 0.5, 500), np.arange(500) % 5 != 4) is None


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (([0.9], [True], 95), "accuracy must be above 0 and below 1"),
        (([0.9], [True], 1.0), "accuracy must be above 0 and below 1"),
        (([0.9], [True], 0.9, 0), "confidence must be above 0"),
        (([0.9, 0.8], [True]), "same length"),
        (([float("nan")], [True]), "rows that failed"),
        (([90], [True]), "from 0 to 1"),
        (([0.9], [None]), "no label"),
        (([0.9], [float("nan")]), "no label"),
        (([0.9], ["False"]), "true or false"),
    ],
)
def test_bad_input_is_refused(arguments, words):
    with pytest.raises(ValueError, match=words):
        fit_threshold(*arguments)
