"""Tables: a data frame beside jevframe, and the command on Parquet files of growing size.

    pip install --no-deps jevframe && pip install tqdm
    python -m benchmarks.tables [--rows 1000000]

Every row differs, and is asked three questions of a stub that answers at once. Each contender has its defaults.
"""

import argparse
import asyncio
import statistics
import tempfile
import time
from pathlib import Path

import jevframe.pandas  # noqa: F401 (adds `DataFrame.jev`)
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import typesafe_sdk

from minos_bridge import connect, tables
from minos_bridge._core.jsons import dumps, loads
from minos_bridge.minos.json_form import questions_to_json

from . import cases, stub
from .command import run_command

KEY = "benchmark-key"
QUESTIONS = cases.triage()


def frames(url: str, rows: int, rounds: int) -> None:
    """Print each contender's median over the rounds, which take turns. The first round is not counted."""
    frame = pd.DataFrame({"id": range(rows), "text": [*map(cases.ticket, range(rows))]})
    polars_frame = pl.from_pandas(frame)
    with asyncio.Runner() as runner, connect("typesafe", base_url=url, api_key=KEY) as client:
        sdk = typesafe_sdk.AsyncTypeSafeClient(api_key=KEY, base_url=url)
        theirs = {
            "urgent": typesafe_sdk.Noul(instructions="Is this urgent?"),
            "team": typesafe_sdk.Choice(instructions="Which team?", criteria=cases.TEAMS),
            "mood": typesafe_sdk.Score(instructions="How upset?", criteria=cases.MOODS),
        }
        contenders = {
            "jevframe, pandas": lambda: runner.run(frame.jev.evaluate(state="text", questions=theirs, client=sdk)),
            "label, pandas": lambda: runner.run(tables.label(client, frame, QUESTIONS)),
            "label_sync, pandas": lambda: tables.label_sync(client, frame, QUESTIONS),
            "label_sync, Polars": lambda: tables.label_sync(client, polars_frame, QUESTIONS),
        }
        timings: dict[str, list[tuple[float, float]]] = {name: [] for name in contenders}
        for _ in range(rounds + 1):
            for name, contender in contenders.items():
                cpu, start = time.process_time(), time.perf_counter()
                labelled = contender()
                timings[name].append((rows / (time.perf_counter() - start), (time.process_time() - cpu) / rows))
                assert len(labelled) == rows and (name.startswith("jev") or set(labelled["team"]) <= {*cases.TEAMS})
        runner.run(sdk.aclose())
        runner.run(client.aclose())
    medians = {name: [*map(statistics.median, zip(*turns[1:], strict=True))] for name, turns in timings.items()}
    peer_rate, peer_cpu = medians["jevframe, pandas"]
    print(f"| {rows:,} rows | Rows a second | Times jevframe's | CPU a row | Times less |\n|---|---:|---:|---:|---:|")
    for name, (rate, cpu) in medians.items():
        print(f"| {name} | {rate:,.0f} | {rate / peer_rate:.1f} | {cpu * 1e6:,.0f} µs | {peer_cpu / cpu:.1f} |")


def files(url: str, most: int) -> None:
    """Print the command's time and peak memory for three sizes, each ten times the last."""
    print("\n| Parquet rows, in and out | Seconds | CPU seconds | Peak memory |\n|---|---:|---:|---:|")
    for rows in (most // 100, most // 10, most):
        with tempfile.TemporaryDirectory() as folder:
            table = pa.table({"id": range(rows), "text": [*map(cases.ticket, range(rows))]})
            pq.write_table(table, Path(folder, "in.parquet"))
            Path(folder, "questions.json").write_bytes(dumps(questions_to_json(QUESTIONS)))
            options = f"--base-url {url} --questions questions.json --input in.parquet --out out.parquet"
            seconds, cpu, peak = run_command(["ask", "--provider", "systemone", *options.split()], folder)
            assert pq.read_table(Path(folder, "out.parquet"), columns=["error"])["error"].null_count == rows
        print(f"| {rows:,} | {seconds:.1f} | {cpu:.1f} | {peak / 2**20:.0f} MiB |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, default=1_000_000, help="the largest file's rows, or 0 for no files")
    parser.add_argument("--frame-rows", type=int, default=3000)
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    with stub.running() as running:
        reply = loads(cases.reply(QUESTIONS))
        mood = reply["answers"]["mood"]  # jevframe refuses a score that is not its probabilities' mean
        mood["score"] = sum(int(level) * probability for level, probability in mood["probabilities"].items())
        url = running.serve(dumps(reply))
        frames(url, args.frame_rows, args.rounds)
        if args.rows:
            files(url, args.rows)


if __name__ == "__main__":
    main()
