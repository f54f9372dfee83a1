"""`report.html`: arranges the figures for the template, which escapes every text that it is given."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined

from ..minos.content import content_text
from . import wording
from .comparison import Comparison, EscalationPoint, QuestionComparison
from .figures import FEW_LABELS, QuestionFigures, RunFigures, excerpt
from .plots import plotting

MAX_PAGE_QUESTIONS = 1000
"""The questions that the page shows. `report.json` has them all."""

# The rows that all the tables of options may have together. Beyond it, each lists only its weakest options.
_OPTION_ROWS = 5000
# More questions than fit on a screen are sorted by accuracy.
_QUESTIONS_IN_ORDER = 15


@dataclass(slots=True)
class _Section:
    """One question, in each run that asks it."""

    name: str
    runs: list[tuple[str, QuestionFigures]] = field(default_factory=list)
    comparisons: list[tuple[Comparison, QuestionComparison]] = field(default_factory=list)


def render(
    verdict: wording.Verdict,
    runs: Sequence[RunFigures],
    comparisons: Sequence[Comparison],
    target: float,
    confidence: float,
) -> str:
    """The whole page."""
    sections: dict[str, _Section] = {}
    for run in runs:
        for name, question in run.questions.items():
            sections.setdefault(name, _Section(name)).runs.append((run.name, question))
    for comparison in comparisons:
        for name, compared in comparison.questions.items():
            sections[name].comparisons.append((comparison, compared))
    shown = list(sections.values())
    if len(shown) > MAX_PAGE_QUESTIONS:
        shown.sort(key=lambda section: max((each.answered, each.asked) for _, each in section.runs), reverse=True)
        del shown[MAX_PAGE_QUESTIONS:]
    if weakest_first := len(shown) > _QUESTIONS_IN_ORDER and any(run.labelled for run in runs):
        shown.sort(key=lambda section: min(2 if each.accuracy is None else each.accuracy for _, each in section.runs))
    tables = sum(bool(question.answered) for section in shown for _, question in section.runs)
    with plotting() as plots:
        return (
            _environment()
            .get_template("report.html.jinja")
            .render(
                verdict=verdict,
                runs=runs,
                sections=shown,
                left_out=len(sections) - len(shown),
                labelled=tables > 0,
                weakest_first=weakest_first,
                option_rows=max(12, _OPTION_ROWS // max(1, tables)),
                target=target,
                confidence=confidence,
                plots=plots,
            )
        )


def _pairs(table: Mapping[str, Mapping[str, int]]) -> list[tuple[str, str, int]]:
    """The cells of a cross table that are off its diagonal, largest first."""
    cells = [(first, second, count) for first, row in table.items() for second, count in row.items() if first != second]
    return sorted(cells, key=lambda cell: -cell[2])


def _milestones(points: Sequence[EscalationPoint]) -> list[EscalationPoint]:
    """The points nearest to a few round shares."""
    nearest = (min(points, key=lambda point: abs(point.escalated - share)) for share in (0, 0.1, 0.2, 0.3, 0.5, 1))
    return list(dict.fromkeys(nearest))


@cache
def _environment() -> Environment:
    loader = PackageLoader("minos_bridge.evaluation")
    pages = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    words = wording.percent, wording.certainty, wording.dollars, wording.duration, wording.count, wording.quoted
    helpers = wording.model_name, wording.why_no_threshold, content_text, excerpt, _pairs, _milestones
    pages.filters.update({function.__name__.lstrip("_"): function for function in (*words, *helpers)})
    pages.filters["number"] = "{:,}".format
    pages.globals["FEW_LABELS"] = FEW_LABELS
    return pages
