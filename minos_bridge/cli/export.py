"""Turn a decision log's confirmed decisions into a data set, which `eval --input` takes as it is.

A .jsonl file has Minos.NET's form. Any other is a table, with a column of true labels for each question.
"""

import argparse
from pathlib import Path

from .terminal import tell

EXAMPLES = """\
  minos-bridge export decisions.jsonl --out dataset.jsonl
  minos-bridge export decisions.jsonl --out dataset.xlsx
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's options."""
    parser.add_argument("log", metavar="LOG", help="the decision log")
    parser.add_argument(
        "--out", metavar="FILE", required=True, help="a new .jsonl, .csv, .tsv, .json, .parquet or .xlsx file"
    )


def run(args: argparse.Namespace) -> int:
    """Write the data set."""
    from ..evaluation.export import export
    from ..evaluation.wording import count

    items, notes = export(Path(args.log), Path(args.out))
    for line in (*notes, f"Wrote {args.out}, with {count(items, 'decision')}."):
        tell(line)
    return 0
