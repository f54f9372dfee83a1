"""From answers and true labels to figures, thresholds, comparisons and a report. It needs the `eval` extra."""

from .._core.imports import needs_extra

with needs_extra("eval", "Evaluation"):
    from .builder import PartialResult, Pick, RunBuilder, run_from_results
    from .fitting import Threshold, fit_threshold, labels_needed
    from .gates import check_baseline, check_min_accuracy
    from .labels import read_labels
    from .report import Report, build_report
    from .runs import Answers, Run
    from .sources import score

__all__ = [
    "Answers",
    "PartialResult",
    "Pick",
    "Report",
    "Run",
    "RunBuilder",
    "Threshold",
    "build_report",
    "check_baseline",
    "check_min_accuracy",
    "fit_threshold",
    "labels_needed",
    "read_labels",
    "run_from_results",
    "score",
]
