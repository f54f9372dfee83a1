"""Label the `text` column of a CSV file on a Dask cluster, and print one JSON line for each row, in order.

    python examples/dask_batch.py [FILE] [--config minos.json] [--scheduler ADDRESS] > labels.jsonl

Each worker builds its own client from minos.json, so no key travels to it. With no scheduler, two workers start on
this machine. It needs `pip install distributed` and the `tables` extra, and the default configuration the `local` one.
"""

import argparse
import sys
from pathlib import Path

import dask.dataframe as dd
import pandas as pd
from distributed import Client, WorkerPlugin, get_worker

from minos_bridge import tables
from minos_bridge.config import Config
from minos_bridge.minos import Choice, Noul

HERE = Path(__file__).absolute().parent

QUESTIONS = {
    "refund": Noul("The customer asks for a refund."),
    "team": Choice("Which team should take it?", {"billing": "payments and refunds", "technical": "bugs"}),
}


class Decisions(WorkerPlugin):
    """One client for each worker, built when it joins and closed when it leaves."""

    name = "decisions"

    def __init__(self, config_path):
        self.config_path = config_path

    def setup(self, worker):
        self.client = Config.load(self.config_path).connect()

    async def teardown(self, worker):
        await self.client.aclose()


def label(partition):
    """Runs on a worker. A row that fails carries its error, and the others go on."""
    return tables.label_sync(get_worker().plugins["decisions"].client, partition, QUESTIONS, progress_bar=False)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file", nargs="?", default=HERE / "tickets.csv")
    parser.add_argument("--config", default=str(HERE / "batch" / "minos.json"), help="its path on the workers")
    parser.add_argument("--scheduler", help="the address of a running cluster")
    parser.add_argument("--chunk-size", type=int, default=200, help="rows in one partition")
    args = parser.parse_args()

    # Any Dask frame will do. Rows that do not fit in memory can come from `dd.read_parquet`, and go to `to_parquet`.
    rows = dd.from_pandas(pd.read_csv(args.file, dtype=str, keep_default_na=False), chunksize=args.chunk_size)
    local = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with Client(args.scheduler) if args.scheduler else Client(**local) as cluster:
        cluster.register_plugin(Decisions(args.config))
        no_rows = cluster.submit(label, rows.head(0)).result()  # tells Dask the columns, and asks nothing
        labelled = rows.map_partitions(label, meta=no_rows).compute()
    labelled.to_json(sys.stdout, orient="records", lines=True, double_precision=15)
    failed = labelled["error"].notna().sum()
    print(f"{len(labelled)} rows, {failed} failed.", file=sys.stderr)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
