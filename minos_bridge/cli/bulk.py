"""One run: check everything, label the rows, and say how it ended."""

import argparse
import asyncio
import stat
import sys
from collections.abc import Callable
from contextlib import aclosing
from pathlib import Path

from ..minos import DecisionResponse
from ..minos.batches import DEFAULT_CONCURRENCY, in_order
from ..tables.job import job_parts
from ..tables.labeller import EveryCallFails, Labeller
from ..tables.meter import Meter
from ..tables.outputs import Output, output_format
from ..tables.sources import Row, Source, open_source
from ..tables.store import open_store
from ..tables.target import Target
from .failures import FAILED, INTERRUPTED
from .options import build_client
from .questions import build_questions
from .terminal import say

MAX_CONCURRENCY = 1024
"""The most calls that `--concurrency` may keep in flight."""

_OTHER_FILES = 32


def run(args: argparse.Namespace) -> int:
    """Label `--input` into `--out`."""
    _check_options(args)
    concurrency = args.concurrency or DEFAULT_CONCURRENCY
    _allow_sockets(concurrency)
    questions = build_questions(args)
    form, target = output_format(Path(args.out)), Target(Path(args.out), Path(args.input))
    source = open_source(Path(args.input), args.format, args.column)
    output = Output(form, source, questions)
    with build_client(args) as client, open_store(target.progress) as store:
        resumed = store.claim(job_parts(questions, client, source.wanted, args.json_state), source)
        target.check(store)
        for note in source.notes + output.notes:
            _tell(note)
        if resumed:
            _tell(f"Resuming: {resumed:,} of {source.count:,} rows are already answered.")
        meter = Meter(source.count, resumed)
        labeller = Labeller(client, questions, store, meter, args.json_state)
        try:
            with meter.shown(), target.writing(store) as file:
                labelling = _label(source, labeller, output.start(file), concurrency)
                first_failure = asyncio.run(labelling)
        except (EveryCallFails, KeyboardInterrupt) as stop:
            failing = isinstance(stop, EveryCallFails)
            _tell(f"Stopped, because every call fails: {stop}" if failing else "Interrupted.")
            _tell(f"{resumed + meter.answered:,} answered rows are kept. Run the same command to go on.")
            return FAILED if failing else INTERRUPTED
    _tell(f"Wrote {target.path}.")
    if first_failure:
        _tell(f"{meter.failed:,} of its rows failed; see the column {output.added[-1]!r}. Run again to retry them.")
        _tell(f"The first is on {first_failure}")
    return FAILED if first_failure else 0


async def _label(
    source: Source, labeller: Labeller, write: Callable[[Row, DecisionResponse | str], object], concurrency: int
) -> str | None:
    """Write every row, and return the first failure."""
    first_failure = None
    changed = ValueError(f"{source.path} changed while it was being read.")
    # Rows are read a second time to be written, so that results waiting behind a slow call hold no large cell.
    rows = source.rows()
    written = 0
    async with aclosing(in_order(labeller.label, enumerate(source.rows()), concurrency)) as results:
        async for digest, result in results:
            row = next(rows, None)
            if row is None or row.digest() != digest:
                raise changed
            write(row, result)
            written += 1
            if isinstance(result, str) and not first_failure:
                first_failure = f"line {row.line} of the input: {result}"
    if written != source.count:
        raise changed
    return first_failure


def _check_options(args: argparse.Namespace) -> None:
    if args.input is None or args.out is None:
        raise ValueError("To label a file, give both --input and --out.")
    single = {"state": args.state is not None, "--image": args.image, "--json": args.json, "--as": args.api != "minos"}
    for name in filter(single.get, single):
        raise ValueError(f"--input takes no {name}: that is for a single call.")
    if args.concurrency is not None and not 1 <= args.concurrency <= MAX_CONCURRENCY:
        raise ValueError(f"--concurrency must be from 1 to {MAX_CONCURRENCY}.")
    if args.input == "-" or not stat.S_ISREG(Path(args.input).stat().st_mode):
        raise ValueError("--input must be a regular file, since it is checked to its end before the first call.")


def _allow_sockets(concurrency: int) -> None:
    """Raise the limit on open files, often 256 or 1,024: each provider of a pipeline keeps a socket for each call."""
    if sys.platform == "win32":
        return
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    ample = 8 * concurrency + _OTHER_FILES
    allowed = ample if hard == resource.RLIM_INFINITY else min(ample, hard)
    if allowed < concurrency + _OTHER_FILES:
        raise ValueError(f"The system lets this program open {hard} files, too few for --concurrency {concurrency}.")
    if 0 <= soft < allowed:
        resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))


def _tell(message: str) -> None:
    say(message, sys.stderr)
