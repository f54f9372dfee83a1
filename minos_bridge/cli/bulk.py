"""`minos-bridge ask --input FILE --out FILE`: checks the options, labels the file, and says how the run ended."""

import argparse
import asyncio
from collections.abc import Coroutine
from contextlib import ExitStack
from dataclasses import replace
from math import inf
from pathlib import Path
from typing import Any, TypeVar

from .._core.open_files import raise_open_file_limit
from ..minos import DecisionClient
from ..minos.batches import DEFAULT_CONCURRENCY
from ..stages import DecisionClientBuilder, Prices
from ..tables.files import OutputFile, label_file, open_source
from ..tables.run import DEFAULT_MAX_WAIT, RunOptions, Summary
from ..tables.source import QUESTIONS_COLUMN, MissingColumn, Selection, Source
from .failures import FAILED
from .options import build_client, own_code_version
from .questions import optional_questions
from .terminal import tell

T = TypeVar("T")

MAX_CONCURRENCY = 1024
"""The most calls that `--concurrency` may keep in flight."""

_OTHER_FILES = 32
_DAY = 86_400


def run(args: argparse.Namespace) -> int:
    """Label `--input` into `--out`."""
    if args.input is None or args.out is None:
        raise ValueError("To label a file, give both --input and --out.")
    single = {"state": args.state is not None, "--image": args.image, "--json": args.json, "--as": args.api != "minos"}
    for name in filter(single.get, single):
        raise ValueError(f"--input takes no {name}: that is for a single call.")
    options = run_options(args)
    questions = optional_questions(args)
    source = open_input(args, own_questions=questions is None)
    output, summary = OutputFile(Path(args.out), Path(args.input)), Summary()
    with ExitStack() as clients:
        client = None
        if not args.saved_only:
            client = clients.enter_context(limited(build_client(args), args.max_cost, args.rate, options.prices))
            options = replace(options, code_version=own_code_version(args))
        run_resumably(label_file(client, source, output, questions, options, summary))
    return tell_summary(summary, output, source)


def run_resumably(work: Coroutine[Any, Any, T]) -> T:
    """Run work that saves its answers, and say so at Ctrl-C."""
    try:
        return asyncio.run(work)
    except KeyboardInterrupt:
        tell("Interrupted. The answered rows are kept. Run the same command to go on.")
        raise


def run_options(args: argparse.Namespace) -> RunOptions:
    """The checked options of a run. The limit on open files is raised to suit them."""
    concurrency = DEFAULT_CONCURRENCY if args.concurrency is None else args.concurrency
    if not 1 <= concurrency <= MAX_CONCURRENCY:
        raise ValueError(f"--concurrency must be from 1 to {MAX_CONCURRENCY}.")
    if args.limit is not None and args.limit < 1:
        raise ValueError("--limit must be at least 1.")
    if args.max_wait is not None and not args.max_wait >= 0:
        raise ValueError("--max-wait must be 0 or more seconds.")
    if args.max_cost is not None and not 0 <= args.max_cost < inf:
        raise ValueError("--max-cost must be 0 or more dollars.")
    _allow_sockets(concurrency)
    return RunOptions(
        concurrency=concurrency,
        json_state=args.json_state,
        limit=args.limit,
        details=bool(args.details),
        prices=Prices(args.prices),
        retry_degraded=bool(args.retry_degraded),
        max_wait=DEFAULT_MAX_WAIT if args.max_wait is None else args.max_wait,
        progress_bar=True,
        tell=tell,
    )


def open_input(args: argparse.Namespace, *, own_questions: bool) -> Source:
    """`--input`, checked to its end."""
    if args.input == "-":
        raise ValueError("--input must be a regular file, not standard input, since it is read more than once.")
    selection = Selection(tuple(args.column or ()), own_questions, args.id_column, args.erasure_key_column)
    try:
        return open_source(Path(args.input), selection, form=args.format, encoding=args.encoding, sheet=args.sheet)
    except MissingColumn as error:
        if not (own_questions and error.name == QUESTIONS_COLUMN):
            raise
        raise ValueError(
            "There is no question. Give --questions FILE, --noul, --choice or --score, or give each row its own in a "
            f"column called {QUESTIONS_COLUMN!r}."
        ) from None


def limited(client: DecisionClient, max_cost: float | None, rate: float | None, prices: Prices) -> DecisionClient:
    """The client, under `--max-cost` and `--rate`. Closing the result closes the client."""
    builder = DecisionClientBuilder(client)
    if max_cost is not None:
        builder.use_spend_limit(max_cost=max_cost, prices=prices)
    if rate is not None:
        builder.use_rate_limiting(per_second=rate, max_wait=_DAY)  # a row has no deadline to keep
    return builder.build()


def tell_summary(summary: Summary, output: OutputFile, source: Source) -> int:
    """Say how a run ended, and return the exit status."""
    if summary.stopped:
        tell(f"Stopped, because {summary.stopped}")
        other_way = ", or add --saved-only to write them out" if summary.saved else ""
        tell(f"{summary.saved:,} answered rows are kept. Run the same command to go on{other_way}.")
        return FAILED
    part = f", with the first {summary.rows:,} of {source.count:,} rows" if summary.rows < source.count else ""
    tell(f"Wrote {output.path}{part}.")
    if degraded := summary.degraded("--retry-degraded"):
        tell(degraded)
    if summary.failed:
        tell(
            f"{summary.failed:,} of its rows failed; see the column {summary.error_column!r}. Run again to retry them."
        )
        tell(f"The first is on {summary.first_failure}")
    return FAILED if summary.failed else 0


def _allow_sockets(concurrency: int) -> None:
    if (files := raise_open_file_limit()) < concurrency + _OTHER_FILES:
        raise ValueError(f"The system lets this program open {files} files, too few for --concurrency {concurrency}.")
