"""Label the `text` column of a CSV file on a Dask cluster, and print one JSON line for each row, in order.

    python examples/dask_batch.py [FILE] [--config minos.json] [--scheduler ADDRESS] > labels.jsonl

Each worker builds its own client from minos.json, so no key travels to it. With no scheduler, two workers start on
this machine. It needs `pip install distributed`, and the default configuration needs the `local` extra.
"""

import argparse
import csv
import json
import sys
from collections import Counter, deque
from contextlib import ExitStack
from itertools import islice
from pathlib import Path

from distributed import Client, LocalCluster, WorkerPlugin, get_worker

from minos_bridge.config import Config
from minos_bridge.minos import Choice, DecisionError, DecisionRequest, Noul, QuestionSet

HERE = Path(__file__).absolute().parent

QUESTIONS = QuestionSet(
    {
        "refund": Noul("The customer asks for a refund."),
        "team": Choice("Which team should take it?", {"billing": "payments and refunds", "technical": "bugs"}),
    }
)


class Decisions(WorkerPlugin):
    """One client for each worker, built when it joins and closed when it leaves."""

    name = "decisions"

    def __init__(self, config_path):
        self.config_path = config_path

    def setup(self, worker):
        self.client = Config.load(self.config_path).connect()

    async def teardown(self, worker):
        await self.client.aclose()


def label(rows):
    """Runs on a worker. A row that fails carries its error, and the others go on."""
    worker = get_worker()
    requests = (DecisionRequest(row["text"], QUESTIONS) for row in rows)
    labelled = []
    for row, result in zip(rows, worker.plugins["decisions"].client.evaluate_many_sync(requests), strict=True):
        if isinstance(result, DecisionError):
            labelled.append({"row": row, "error": str(result)})
        else:
            labelled.append({"row": row, "refund": result["refund"].probability, "team": result["team"].choice})
    return worker.name, labelled


def in_order(cluster, rows, chunk_size):
    """Each chunk's result. A few chunks for each worker thread are out at once, so the file may be of any size."""
    window, pending = 3 * sum(cluster.nthreads().values()), deque()
    while chunk := list(islice(rows, chunk_size)):
        pending.append(cluster.submit(label, chunk, pure=False))
        if len(pending) > window:
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file", nargs="?", default=HERE / "tickets.csv")
    parser.add_argument("--config", default=str(HERE / "batch" / "minos.json"), help="its path on the workers")
    parser.add_argument("--scheduler", help="the address of a running cluster")
    parser.add_argument("--chunk-size", type=int, default=200, help="rows in one task")
    args = parser.parse_args()

    done, failed = Counter(), 0
    with ExitStack() as stack:
        rows = csv.DictReader(stack.enter_context(open(args.file, newline="", encoding="utf-8-sig")), restval="")
        if "text" not in (rows.fieldnames or ()):
            parser.error(f"{args.file} has no 'text' column.")
        address = args.scheduler or stack.enter_context(
            LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
        )
        cluster = stack.enter_context(Client(address))
        cluster.register_plugin(Decisions(args.config))
        for worker, labelled in in_order(cluster, rows, args.chunk_size):
            done[worker] += len(labelled)
            failed += sum("error" in each for each in labelled)
            print(*map(json.dumps, labelled), sep="\n")
    print(f"{done.total()} rows, {failed} failed, on {len(done)} worker(s).", file=sys.stderr)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
