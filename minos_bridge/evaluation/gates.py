"""Checks for CI. Each gives a sentence for every failure, so an empty list is a pass.

A gate that has nothing to check fails: a run that lost its labels or its answers must not pass unseen.
"""

from .._core.checks import check_probability
from .report import Report
from .wording import percent


def check_min_accuracy(report: Report, minimum: float) -> list[str]:
    """Each labelled question, in each run, whose accuracy is below `minimum`. A failed call counts as wrong."""
    minimum, failures = check_probability(minimum, "The minimum accuracy"), []
    for run in report.runs:
        if not (labelled := [question for question in run.questions.values() if question.scored]):
            failures.append(f"{run.name!r} has no true labels, so its accuracy is unknown.")
        for question in labelled:
            if (share := question.right / question.scored) < minimum:
                failed = question.scored - question.answered
                failures.append(
                    f"{run.name!r} got {question.right:,} of {question.scored:,} right on {question.name!r}"
                    f"{f', with {failed:,} failed' if failed else ''}: {percent(share)} is below {minimum * 100:g}%."
                )
    return failures


def check_baseline(report: Report) -> list[str]:
    """Each question on which a run is less accurate than the first run, or fails more often, by more than chance."""
    if not report.comparisons:
        raise ValueError("Comparing with a baseline needs two runs or more. The first is the baseline.")
    failures = []
    for comparison in report.comparisons:
        candidate, baseline = repr(comparison.candidate), repr(comparison.baseline)
        for name, own in report.runs[0].questions.items():
            question = comparison.questions.get(name)
            if own.answered and not (question and question.labelled):
                reason = comparison.not_compared.get(name, "no labelled row has an answer in both runs")
                failures.append(f"{candidate} cannot be compared with {baseline} on {name!r}: {reason}.")
            elif question and question.change == "worse":
                failures.append(
                    f"{candidate} is less accurate than {baseline} on {name!r}: it broke {question.broken:,} answers "
                    f"and fixed {question.fixed:,} (p = {question.adjusted_p_value:.2g})."
                )
            elif question and question.fails_more:
                failures.append(
                    f"{candidate} failed on {question.only_candidate_failed:,} rows where {baseline} answered {name!r}."
                )
        if not report.runs[0].labelled and not any(question.labelled for question in comparison.questions.values()):
            failures.append(f"{candidate} and {baseline} have no labelled answer in common.")
    return failures
