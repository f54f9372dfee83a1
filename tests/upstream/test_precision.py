import random
import re
from collections import Counter
from math import inf, nan

import pytest
from hypothesis import given
from hypothesis import strategies as st

from minos_bridge.upstream import DecisionPrecision, DecisionProtocolException, ScoreDecisionAnswer

HIGH, FOUR, TWO = DecisionPrecision
E = 0.000001
HALF = {HIGH: 0.0, FOUR: 0.00005, TWO: 0.005}


def total(values):
    result = 0.0
    for each in values:
        result += each
    return result


def feasible(p, h):
    """Upstream's steps one by one, with no early exit: the least and the greatest mean, and the mass left over."""
    lo, hi = [max(0.0, x - h) for x in p], [min(1.0, x + h) for x in p]
    r, least = max(0.0, 1 - total(lo)), 0.0
    for i in range(len(p)):
        a = min(r, hi[i] - lo[i])
        r -= a
        least += i * (lo[i] + a)
    r, most = max(0.0, 1 - total(lo)), total(i * x for i, x in enumerate(lo))
    for i in reversed(range(len(p))):
        a = min(r, hi[i] - lo[i])
        r -= a
        most += i * a
    return least, most, r


def literal(p, s, h):
    """The step that refuses, or "accepted"."""
    if abs(total(p) - 1) > len(p) * h + E:
        return "sum"
    if total(max(0.0, x - h) for x in p) > 1 + E or total(min(1.0, x + h) for x in p) < 1 - E:
        return "mass"
    if s is None:
        return "accepted"
    if not 0 <= s <= len(p) - 1:
        return "range"
    least, most, left = feasible(p, h)
    if left > E:
        return "mass"
    return "agreement" if s + h + E < least or s - h - E > most else "accepted"


def ours(p, s, precision):
    try:
        answer = ScoreDecisionAnswer("q", s, {str(i): x for i, x in enumerate(p)}, precision)
    except DecisionProtocolException as error:
        assert not re.search(r"\d\.\d", str(error))
        steps = {"do not sum": "sum", "No distribution": "mass", "first level": "range", "not agree": "agreement"}
        return next(step for words, step in steps.items() if words in str(error))
    assert answer.expected_score == total(i * x for i, x in enumerate(p))
    return "accepted"


def near_a_boundary(rng):
    """Probabilities and a score close to, or right on, the edge of a check or of an early exit."""
    precision, n = rng.choice([HIGH, FOUR, TWO]), rng.choice([2, 2, 3, 4, 5, 10, 40])
    h = HALF[precision]
    weights = [rng.choice([0, 0, rng.random(), rng.random()]) for _ in range(n)]
    weights[rng.randrange(n)] += 0.1
    p = [round(w / sum(weights), rng.choice([{HIGH: 17, FOUR: 4, TWO: 2}[precision]] * 3 + [17])) for w in weights]

    def nudge():
        return rng.choice([-1, 1]) * rng.choice([0, 0, 1e-12, 1e-9, 1e-7])

    at = rng.randrange(n)
    shift = rng.choice([0, 0, 0, E, h, 2 * h, n * h + E, sum(x > 0 for x in p) * h + E])
    p[at] = min(1.0, max(0.0, p[at] + rng.choice([-1, 1]) * shift + nudge()))
    least, most, _ = feasible(p, h)
    mean = total(i * x for i, x in enumerate(p))
    return (
        p,
        rng.choice([mean, mean - h, mean + h, mean - 2 * h, mean + 2 * h, least - h - E, most + h + E]) + nudge(),
        precision,
    )


@pytest.mark.slow
def test_the_early_exits_agree_with_the_literal_steps_at_every_boundary():
    rng, seen = random.Random(1), Counter()
    for _ in range(20_000):
        p, s, precision = near_a_boundary(rng)
        verdict = literal(p, s, HALF[precision])
        assert ours(p, s, precision) == verdict, (p, s, precision)
        seen[verdict] += 1
    assert min(seen[each] for each in ("accepted", "sum", "mass", "range", "agreement")) > 100


@given(
    st.lists(st.floats(0, 1), min_size=1, max_size=6),
    st.one_of(st.none(), st.floats(-0.02, 0.02)),
    st.sampled_from(DecisionPrecision),
)
def test_the_early_exits_agree_with_the_literal_steps_on_any_floats(values, off, precision):
    p = [x / max(1.0, total(values)) for x in values]
    p.append(max(0.0, 1 - total(p)))
    s = None if off is None else total(i * x for i, x in enumerate(p)) + off
    assert ours(p, s, precision) == literal(p, s, HALF[precision])


@pytest.mark.parametrize(
    ("p", "s", "precision", "verdict"),
    [
        ([0.33, 0.33, 0.33], None, TWO, "accepted"),
        ([0.33, 0.33, 0.33], None, FOUR, "sum"),
        ([0.3333, 0.3333, 0.3333], None, FOUR, "accepted"),
        ([0.3333, 0.3333, 0.3333], None, HIGH, "sum"),
        ([1, 0, 0, 0.02], None, TWO, "mass"),
        ([1, 0], 0, HIGH, "accepted"),
        ([0, 1], 0, TWO, "agreement"),
        ([0.1, 0.2, 0.7], 1.585, TWO, "accepted"),
        ([0.1, 0.2, 0.7], 1.584, TWO, "agreement"),
        ([0.1, 0.2, 0.7], 1.615, TWO, "accepted"),
        ([0.1, 0.2, 0.7], 1.616, TWO, "agreement"),
        ([0, 0.34, 0.34, 0.33], 2.01, TWO, "agreement"),
        *(([0, 1], s, TWO, "range") for s in (nan, inf, -1e-9, 1.0000001)),
    ],
)
def test_worked_cases(p, s, precision, verdict):
    assert ours(p, s, precision) == literal(p, s, HALF[precision]) == verdict
