"""Whether thresholds that `minos-bridge eval` fits for the two local models hold on rows that the fit never saw.

    python -m benchmarks.holdout FOLDER [--target 0.9] [--rows N]

The folder has a `NAME.csv` of texts and true labels for each `NAME.questions.json`. Each set is shuffled with a fixed
seed and halved. `eval` fits thresholds on one half. The other goes through a pipeline that escalates by
`thresholds.json`, from the model to a stand-in for human review, and the answers that the model kept are scored.
"""

import argparse
import csv
import io
import random
import tempfile
from collections.abc import Iterator
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import NamedTuple

import polars as pl

from minos_bridge import tables
from minos_bridge.cli import main as command
from minos_bridge.config import Config
from minos_bridge.evaluation import read_labels
from minos_bridge.minos import read_questions
from minos_bridge.stages import DecisionClientBuilder
from minos_bridge.testing import ScriptedClient

CONFIG = Path(__file__).parent.parent / "examples/local-models.json"
MODELS = "small", "base"


class Held(NamedTuple):
    """Of the unseen `rows`, how many answers to a question a model kept, and how many of those were right."""

    key: str
    model: str
    rows: int
    kept: int
    right: int


def hold_out(questions_path: Path, target: float, rows: int | None = None) -> Iterator[Held]:
    """Fit on half of a set's rows, or of its first `rows` once shuffled, and apply to the other half."""
    questions, config = read_questions(questions_path), Config.load(CONFIG)
    with questions_path.with_name(questions_path.name.replace(".questions.json", ".csv")).open(
        encoding="utf-8"
    ) as file:
        records = [*csv.DictReader(file)]
    random.Random(0).shuffle(records)
    table = pl.DataFrame(records[:rows])
    seen, unseen = table[: len(table) // 2], table[len(table) // 2 :]
    with tempfile.TemporaryDirectory() as folder:
        seen.write_csv(source := Path(folder, "seen.csv"))
        options = {"--config": CONFIG, "--questions": questions_path, "--input": source, "--out": folder}
        arguments = [f"{flag}={value}" for flag, value in {**options, "--target-accuracy": target}.items()]
        with redirect_stdout(said := io.StringIO()), redirect_stderr(said):
            status = command(["eval", *arguments, *(f"--provider={model}" for model in MODELS)])
        if status:
            raise RuntimeError(said.getvalue())
        for model in MODELS:
            builder = DecisionClientBuilder(config.connect(model)).use_escalation(
                ScriptedClient(), target_name="review", thresholds=Path(folder, "thresholds.json")
            )
            with builder.build() as pipeline:
                routed = tables.label_sync(pipeline, unseen, questions, progress_bar=False)
            assert routed["error"].null_count() == len(unseen)
            for key, question in questions.items():
                kept = routed.filter(routed[f"answer.{key}.answered_by"] != "review")
                picks, labels = (read_labels(key, question, kept[name]) for name in (f"answer.{key}", key))
                yield Held(key, model, len(unseen), len(kept), int((picks == labels).sum()))


def main() -> None:
    """Print the table."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--target", type=float, default=0.9)
    parser.add_argument("--rows", type=int, help="take only so many rows of each set")
    args = parser.parse_args()
    print(f"| Set | Question | Model | Unseen rows | Automated | Right, of those (target {args.target:.0%}) |")
    print("|---|---|---|---:|---:|---:|")
    for path in sorted(args.folder.glob("*.questions.json")):
        for key, model, rows, kept, right in hold_out(path, args.target, args.rows):
            figures = f"{kept / rows:.0%} | {right / kept:.1%}" if kept else "0% | "
            print(f"| {path.name.partition('.')[0]} | {key} | {model} | {rows} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
