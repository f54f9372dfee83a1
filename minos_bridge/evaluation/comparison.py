"""Two runs on the same rows: where they differ, whether that is more than chance, and what escalating would buy."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
from scipy.special import bdtr

from ..minos import Choice, Score
from .figures import cross_table
from .runs import MISSING, Answers, Flags, Floats, Integers, Run, outcome_names

Change: TypeAlias = Literal["better", "worse", "unclear"]

SIGNIFICANCE = 0.05
_ESCALATION_POINTS = 50
_EXAMPLES = 10


@dataclass(frozen=True, slots=True)
class EscalationPoint:
    """The result of asking the second run's model whenever the first one's certainty is below `threshold`.

    A threshold of None escalates everything. The cost counts a whole second call for each escalated row.
    """

    threshold: float | None
    escalated: float
    accuracy: float
    cost_per_1000: float | None


@dataclass(frozen=True, slots=True, kw_only=True, repr=False)
class QuestionComparison:
    """One question, on the rows where both runs answered it: `compared` in all, of which `labelled` have a label.

    `fixed` answers are right only in the candidate, and `broken` ones only in the baseline. `p_value` is McNemar's
    exact test, two-sided; `change` and `fails_more` allow for the number of questions by Holm's method.
    `escalation` goes from the baseline to the candidate, and `reverse_escalation` the other way.
    """

    name: str
    reworded: bool
    compared: int
    agreement: float | None
    disagreements: Mapping[str, Mapping[str, int]]
    mean_level_difference: float | None
    only_baseline_failed: int
    only_candidate_failed: int
    fails_more: bool = False
    labelled: int
    baseline_accuracy: float | None
    candidate_accuracy: float | None
    fixed: int
    broken: int
    fixed_ids: tuple[str, ...]
    broken_ids: tuple[str, ...]
    p_value: float | None
    adjusted_p_value: float | None = None
    change: Change | None = None
    escalation: tuple[EscalationPoint, ...]
    reverse_escalation: tuple[EscalationPoint, ...]

    def __repr__(self) -> str:
        return f"<QuestionComparison {self.name[:40]!r}: {self.fixed:,} fixed, {self.broken:,} broken>"


@dataclass(frozen=True, slots=True, repr=False)
class Comparison:
    """A candidate run beside the baseline. `comparison[name]` is one question's.

    `rows` counts the rows that both have, and `repeated_ids` the ids that were left out because they name several
    rows. `not_compared` gives the reason for each of the baseline's other questions.
    """

    baseline: str
    candidate: str
    rows: int
    repeated_ids: int
    questions: Mapping[str, QuestionComparison]
    not_compared: Mapping[str, str]

    def __getitem__(self, name: str) -> QuestionComparison:
        return self.questions[name]

    __iter__ = None  # `__getitem__` alone would make `for` and `in` ask for question 0

    def __repr__(self) -> str:
        return f"<Comparison of {self.candidate[:40]!r} with {self.baseline[:40]!r} on {self.rows:,} rows>"


class NamedRun(NamedTuple):
    """A run with the names that a report gives to it and to its questions."""

    name: str
    run: Run
    questions: Mapping[str, Answers]


class _NotComparable(Exception):
    """Says why a question cannot be compared."""


def compare(baseline: NamedRun, candidate: NamedRun) -> Comparison:
    """Compare the questions of the same name, on the rows of the same id."""
    partners, repeated = _partner_rows(baseline.run.ids, candidate.run.ids)
    costs = _call_costs(baseline.run), _call_costs(candidate.run)
    found, not_compared = [], {}
    for name, old in baseline.questions.items():
        try:
            if (new := candidate.questions.get(name)) is None:
                raise _NotComparable("only one of the runs asks it")
            found.append(_compare_question(name, baseline.run, old, new, partners, costs))
        except _NotComparable as reason:
            not_compared[name] = str(reason)
    accuracy_tests = holm({each.name: each.p_value for each in found if each.p_value is not None})
    failure_tests = holm({each.name: mcnemar(each.only_baseline_failed, each.only_candidate_failed) for each in found})
    questions = {}
    for question in found:
        change: Change | None = None
        if (adjusted := accuracy_tests.get(question.name)) is not None:
            change = "unclear" if adjusted > SIGNIFICANCE else "better" if question.fixed > question.broken else "worse"
        fails_more = question.only_candidate_failed > question.only_baseline_failed
        fails_more &= failure_tests[question.name] <= SIGNIFICANCE
        questions[question.name] = replace(question, adjusted_p_value=adjusted, change=change, fails_more=fails_more)
    return Comparison(
        baseline.name, candidate.name, int((partners != MISSING).sum()), repeated, questions, not_compared
    )


def mcnemar(first: int, second: int) -> float:
    """The exact two-sided p-value for two counts of rows on which only one side succeeded."""
    return 1.0 if first == second else min(1.0, 2 * float(bdtr(min(first, second), first + second, 0.5)))


def holm(p_values: Mapping[str, float]) -> dict[str, float]:
    """The p-values, adjusted so that the chance of any false alarm among them is that of a single test."""
    adjusted, highest = {}, 0.0
    for rank, name in enumerate(sorted(p_values, key=p_values.__getitem__)):
        adjusted[name] = highest = min(1.0, max(highest, p_values[name] * (len(p_values) - rank)))
    return adjusted


def _partner_rows(old_ids: Sequence[object], new_ids: Sequence[object]) -> tuple[Integers, int]:
    """For each of the baseline's rows, the candidate's row of that id or -1; and the number of ambiguous ids."""
    if old_ids == new_ids:
        return np.arange(len(old_ids)), 0
    old, new = [*map(str, old_ids)], [*map(str, new_ids)]
    if old == new:
        return np.arange(len(old)), 0
    positions = {row_id: row for row, row_id in enumerate(new)}
    repeated = {row_id for ids in (old, new) for row_id, count in Counter(ids).items() if count > 1}
    positions.update(dict.fromkeys(repeated, MISSING))
    return np.fromiter((positions.get(row_id, MISSING) for row_id in old), np.intp, len(old)), len(repeated)


def _call_costs(run: Run) -> Floats:
    """What each row's call costs. The run's mean stands in for a cache hit or an unknown cost."""
    known = ~(run.cached | np.isnan(run.cost))
    return np.where(known, run.cost, run.cost[known].mean() if known.any() else np.nan)


def _shared_outcomes(old: Answers, new: Answers) -> tuple[list[str], Integers]:
    """The outcomes of both wordings, and where each of the candidate's is among them. -1 stays -1."""
    outcomes, others = outcome_names(old.question), outcome_names(new.question)
    if isinstance(old.question, Choice) and isinstance(new.question, Choice):
        positions = {name: position for position, name in enumerate(dict.fromkeys(outcomes + others))}
        return list(positions), np.array([*map(positions.__getitem__, others), MISSING])
    if old.question.kind is not new.question.kind or len(outcomes) != len(others):
        raise _NotComparable("its kind or its number of levels differs between the runs")
    return outcomes, np.array([*range(len(outcomes)), MISSING])


def _compare_question(
    name: str, run: Run, old: Answers, new: Answers, partners: Integers, costs: tuple[Floats, Floats]
) -> QuestionComparison:
    outcomes, translated = _shared_outcomes(old, new)
    wanted = partners[old.rows]
    first = np.flatnonzero(np.isin(wanted, new.rows))
    if not len(first):
        raise _NotComparable("the runs have no row id in common that asks it")
    second = np.searchsorted(new.rows, wanted[first])
    old_picks, new_picks = old.picks[first], translated[new.picks[second]]
    old_labels, new_labels = old.labels[first], translated[new.labels[second]]
    if len(conflicts := first[(old_labels != new_labels) & (old_labels != MISSING) & (new_labels != MISSING)]):
        row_id = run.row_id(old.rows[conflicts[0]])
        raise _NotComparable(f"the runs give different true labels for the same rows, such as row {row_id[:80]}")
    labels = np.maximum(old_labels, new_labels)
    both = (old_picks != MISSING) & (new_picks != MISSING)
    differ, labelled = both & (old_picks != new_picks), both & (labels != MISSING)
    old_right, new_right = (old_picks == labels)[labelled], (new_picks == labels)[labelled]
    old_rows, new_rows = old.rows[first[labelled]], new.rows[second[labelled]]
    fixed, broken = old_rows[new_right & ~old_right], old_rows[old_right & ~new_right]
    old_side = _Side(old.certainty[first[labelled]], old_right, costs[0][old_rows])
    new_side = _Side(new.certainty[second[labelled]], new_right, costs[1][new_rows])
    return QuestionComparison(
        name=name,
        reworded=old.question != new.question,
        compared=int(both.sum()),
        agreement=_mean(~differ[both]),
        disagreements=cross_table(old_picks[differ], new_picks[differ], outcomes),
        mean_level_difference=_mean((new_picks - old_picks)[both]) if isinstance(old.question, Score) else None,
        only_baseline_failed=int(((old_picks == MISSING) & (new_picks != MISSING)).sum()),
        only_candidate_failed=int(((old_picks != MISSING) & (new_picks == MISSING)).sum()),
        labelled=len(old_rows),
        baseline_accuracy=_mean(old_right),
        candidate_accuracy=_mean(new_right),
        fixed=len(fixed),
        broken=len(broken),
        fixed_ids=tuple(map(run.row_id, fixed[:_EXAMPLES].tolist())),
        broken_ids=tuple(map(run.row_id, broken[:_EXAMPLES].tolist())),
        p_value=mcnemar(len(fixed), len(broken)) if len(old_rows) else None,
        escalation=_escalation(old_side, new_side),
        reverse_escalation=_escalation(new_side, old_side),
    )


def _mean(values: Flags | Integers) -> float | None:
    return float(values.mean()) if len(values) else None


class _Side(NamedTuple):
    certainty: Floats
    right: Flags
    cost: Floats


def _escalation(first: _Side, second: _Side) -> tuple[EscalationPoint, ...]:
    """Points from escalating nothing to escalating everything, about evenly spaced. Ties are never split."""
    if not (size := len(first.right)):
        return ()
    order = np.argsort(first.certainty)
    certainty = first.certainty[order]
    thresholds = np.unique(certainty[np.linspace(0, size, _ESCALATION_POINTS, endpoint=False).astype(np.intp)])
    # A threshold just above a large tie is a point of its own.
    above = np.searchsorted(certainty, thresholds, "right")
    large = (above < size) & (above - np.searchsorted(certainty, thresholds) > max(1, size / _ESCALATION_POINTS))
    thresholds = np.union1d(thresholds, certainty[above[large]])
    counts = np.append(np.searchsorted(certainty, thresholds), size)
    gained = np.append(0, np.cumsum((second.right.astype(np.intp) - first.right)[order]))[counts]
    costs = (first.cost.sum() + np.append(0, np.cumsum(second.cost[order]))[counts]) * 1000 / size
    return tuple(
        map(
            EscalationPoint,
            [*thresholds.tolist(), None],
            (counts / size).tolist(),
            ((first.right.sum() + gained) / size).tolist(),
            [None] * len(counts) if np.isnan(costs).any() else costs.tolist(),
        )
    )
