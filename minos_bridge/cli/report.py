"""Report on stored answers, with no call: labelled files, decision logs, or Minos.NET's runs with their data set.

It writes report.html, report.json and thresholds.json. Later runs are compared with the first. A file with true
labels and no answers gives the others their labels, by id.
"""

import argparse
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from .._core.imports import needs_extra
from ..minos import QuestionSet
from ..stages import Prices
from .failures import FAILED
from .options import add_table_options
from .questions import add_question_options, optional_questions
from .terminal import tell

if TYPE_CHECKING:
    from ..evaluation import Run
    from ..evaluation.labelled import Reading

EXAMPLES = """\
  minos-bridge report labels.csv --questions examples/questions.json --out results
  minos-bridge report new.csv --baseline old.csv --questions questions.json --min-accuracy 0.9 --out results
  minos-bridge report decisions.jsonl --prices prices.json --out results
  minos-bridge report results.jsonl dataset.jsonl --out results
"""

FILES = "report.html", "report.json", "thresholds.json"
_MARKED_BYTES = 200  # each of those files names this program at its start


def _share(text: str) -> float:
    with suppress(ValueError):
        if 0 <= (share := float(text[:-1] + "e-2" if text.endswith("%") else text)) <= 1:
            return share
    raise argparse.ArgumentTypeError(f"give a share, such as 0.95 or 95%; not {text!r}")


def add_report_options(parser: argparse.ArgumentParser) -> None:
    """Add the options that `eval` has too."""
    add = parser.add_argument_group("the report").add_argument
    add("--out", metavar="DIR", required=True, help="the folder to write to")
    add(
        "--target-accuracy",
        metavar="SHARE",
        type=_share,
        default=0.95,
        help="the accuracy that answers above a fitted threshold must have (default: %(default)s)",
    )
    add("--confidence", metavar="SHARE", type=_share, default=0.9, help="how sure that must be (default: %(default)s)")
    add(
        "--levels",
        choices=("auto", "names", "numbers"),
        default="auto",
        help="whether a score's label 3 is a level's name, or its number from 0 (default: whichever fits)",
    )
    add("--show-states", action="store_true", help="show the states of the surest wrong answers")
    add = parser.add_argument_group("gates", "Each sets the exit status to 1 when it fails.").add_argument
    add("--min-accuracy", metavar="SHARE", type=_share, help="the least accuracy; a failed call counts as wrong")
    add("--fail-if-worse", action="store_true", help="no later run may be clearly worse than the first")
    add("--baseline", metavar="FILE", help="a file of earlier answers; no run may be clearly worse than those")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's options."""
    parser.add_argument("files", metavar="FILE", nargs="+", help="a labelled file, a decision log, a run or a data set")
    parser.add_argument("--model", metavar="ID", help="the served model of answers that name none")
    add_report_options(parser)
    add_question_options(parser)
    add_table_options(parser, ("--id-column", "--column", "--encoding", "--sheet", "--prices"))


def run(args: argparse.Namespace) -> int:
    """Read the files, and report."""
    reading = start_reading(args, optional_questions(args), Prices(args.prices))
    reading.model = args.model
    from ..evaluation.sources import read_runs, with_names

    files = args.files if args.baseline is None else [args.baseline, *args.files]
    return finish(read_runs(with_names(files), reading, has_baseline=args.baseline is not None), args)


def start_reading(args: argparse.Namespace, questions: QuestionSet | None, prices: Prices) -> "Reading":
    """Check the extra and the report's options before any call is paid for, and return how files are to be read."""
    from ..evaluation.fitting import check_target
    from ..evaluation.labelled import Reading

    with needs_extra("eval", "The report's page"):
        from ..evaluation import page  # noqa: F401
    check_target(args.target_accuracy, args.confidence)
    if Path(args.out).exists() and not Path(args.out).is_dir():
        raise ValueError(f"--out is a folder for the report's files, and {args.out} is a file.")
    for path in filter(Path.exists, (Path(args.out, name) for name in FILES)):
        with path.open("rb") as file:
            if (start := file.read(_MARKED_BYTES)) and b'"minos-bridge' not in start:
                raise ValueError(f"{path} is not of an earlier report, and is never overwritten. Choose another --out.")
    return Reading(
        questions=questions,
        id_column=args.id_column,
        columns=args.column or (),
        levels=args.levels,
        prices=prices,
        show_states=args.show_states,
        encoding=args.encoding,
        sheet=args.sheet,
    )


def has_gate(args: argparse.Namespace) -> bool:
    """Whether any gate was asked for."""
    return args.min_accuracy is not None or args.fail_if_worse or args.baseline is not None


def finish(runs: "list[Run]", args: argparse.Namespace) -> int:
    """Write and print the report, and give the exit status of its gates."""
    from ..evaluation import build_report, check_baseline, check_min_accuracy

    report = build_report(runs, accuracy=args.target_accuracy, confidence=args.confidence, show_states=args.show_states)
    failures = check_baseline(report) if args.fail_if_worse or args.baseline is not None else []
    if args.min_accuracy is not None:
        judged = replace(report, runs=report.runs if args.baseline is None else report.runs[1:])
        failures += check_min_accuracy(judged, args.min_accuracy)
    page = report.write(args.out)
    print(f"{report}\n", flush=True)  # its users' text is already escaped
    tell(f"Wrote {page}, with report.json and thresholds.json beside it.")
    for failure in failures:
        tell(f"FAILED: {failure}")
    return FAILED if failures else 0
