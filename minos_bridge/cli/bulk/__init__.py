"""`minos-bridge ask --input FILE --out FILE`: the same questions about every row of a file."""

import argparse

from ...minos.batches import DEFAULT_CONCURRENCY


def add_bulk_options(parser: argparse.ArgumentParser) -> None:
    """Add `--input`, `--out`, `--column`, `--format` and `--concurrency`."""
    group = parser.add_argument_group("files in bulk", "Run the same command again to resume, or to retry failed rows.")
    group.add_argument("--input", metavar="FILE", help="a CSV, TSV, JSON Lines or plain text file: one state a row")
    group.add_argument("--out", metavar="FILE", help="the rows with their answers: a .csv, .tsv or .jsonl file")
    group.add_argument(
        "--column",
        metavar="NAME",
        action="append",
        help="the column that holds the state (default: text); repeat it to send several as one JSON object",
    )
    group.add_argument(
        "--format", choices=("csv", "tsv", "jsonl", "text"), help="the input's format (default: by its extension)"
    )
    group.add_argument(
        "--concurrency", metavar="N", type=int, help=f"calls in flight at once (default: {DEFAULT_CONCURRENCY})"
    )


def is_bulk(args: argparse.Namespace) -> bool:
    """Whether any of those options was given."""
    return any(given is not None for given in (args.input, args.out, args.column, args.format, args.concurrency))


def run_bulk(args: argparse.Namespace) -> int:
    """Label the file, and return the exit status."""
    from .command import run

    return run(args)
