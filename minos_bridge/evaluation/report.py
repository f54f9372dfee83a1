"""A report on one run or several, and the three files that it writes."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from os import PathLike
from pathlib import Path
from typing import Any

import orjson

from .._core.checks import check_sequence_of
from .._core.imports import needs_extra
from .._core.jsons import dumps
from .._core.text import camel_case
from ..minos import Question
from ..minos.json_form import question_to_json
from ..stages.thresholds import FittedThreshold, Thresholds
from .comparison import Comparison, NamedRun, compare
from .figures import QuestionFigures, RunFigures, run_figures
from .fitting import check_target
from .runs import Run, distinct_namer
from .terminal import summary
from .wording import Verdict, verdict

KIND = "minos-bridge-report"
VERSION = 1

_member_name = cache(camel_case)


@dataclass(frozen=True, slots=True, repr=False)
class Report:
    """The figures of each run, and each later run beside the first. `report[name]` is a question of the first run.

    `str(report)` is the verdict and a short table, for a terminal.
    """

    target_accuracy: float
    confidence: float
    verdict: Verdict
    runs: tuple[RunFigures, ...]
    comparisons: tuple[Comparison, ...]

    def __getitem__(self, name: str) -> QuestionFigures:
        return self.runs[0][name]

    __iter__ = None  # `__getitem__` alone would make `for` and `in` ask for question 0

    @property
    def thresholds(self) -> Thresholds:
        """The threshold of each labelled question for each served model, as escalation takes them."""
        fits = [
            (question.key, question.question, FittedThreshold(model.model, model.source, value, run.name))
            for run in self.runs
            if run.exports_thresholds
            for question in run.labelled
            for model in question.models
            if model.fitted_on
            for value in [model.threshold.value if model.threshold else None]
        ]
        return Thresholds(fits, accuracy=self.target_accuracy, confidence=self.confidence)

    def to_json(self) -> dict[str, Any]:
        """The content of `report.json`."""
        return dict(orjson.loads(self._json()))

    def to_html(self) -> str:
        """The content of `report.html`: one page that needs no network and runs no script."""
        with needs_extra("eval", "The report's page"):
            from .page import render
        return render(self.verdict, self.runs, self.comparisons, self.target_accuracy, self.confidence)

    def write(self, folder: str | PathLike[str]) -> Path:
        """Write `report.json`, `thresholds.json` and `report.html` in the folder, and give the page's path."""
        page, folder = self.to_html().encode(), Path(folder)
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "report.json").write_bytes(self._json())
        self.thresholds.write(folder / "thresholds.json")
        (folder / "report.html").write_bytes(page)
        return folder / "report.html"

    def _json(self) -> bytes:
        options = orjson.OPT_PASSTHROUGH_DATACLASS | orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE
        return orjson.dumps({"kind": KIND, "version": VERSION, **_members(self)}, _members, options)

    def __str__(self) -> str:
        return summary(self.verdict, self.runs)

    def __repr__(self) -> str:
        return f"<Report: {self.verdict.headline}>"


def build_report(
    runs: Run | Iterable[Run], *, accuracy: float = 0.95, confidence: float = 0.9, show_states: bool = False
) -> Report:
    """The report on one run or several. The first run is the baseline that the others are compared with.

    Thresholds are fitted for the target `accuracy`, with this `confidence`. With `show_states`, the surest wrong
    answers come with the start of their states.
    """
    check_target(accuracy, confidence)
    named = _named((runs,) if isinstance(runs, Run) else check_sequence_of(Run, runs, "runs"))
    if not named:
        raise ValueError("A report needs at least one run.")
    accuracy, confidence = float(accuracy), float(confidence)
    figures = tuple(
        run_figures(*run, accuracy=accuracy, confidence=confidence, show_states=show_states) for run in named
    )
    comparisons = tuple(compare(named[0], candidate) for candidate in named[1:])
    return Report(accuracy, confidence, verdict(figures, comparisons, accuracy), figures, comparisons)


def _named(runs: Sequence[Run]) -> list[NamedRun]:
    """A question goes by its key, however each run words it. A key that one run words in several ways is numbered."""
    wordings = [(number, answers.key) for number, run in enumerate(runs) for answers in run.answers]
    varied = {key for (_, key), count in Counter(wordings).items() if count > 1}
    name_run, name_wording = distinct_namer(run.name for run in runs), distinct_namer(key for _, key in wordings)

    @cache
    def name(key: str, question: Question) -> str:
        return name_wording(key) if key in varied else key

    return [
        NamedRun(name_run(run.name), run, {name(answers.key, answers.question): answers for answers in run.answers})
        for run in runs
    ]


def _members(figures: Any) -> Any:
    if isinstance(figures, Question):
        return orjson.Fragment(dumps(question_to_json(figures)))
    return {_member_name(name): getattr(figures, name) for name in figures.__dataclass_fields__}
