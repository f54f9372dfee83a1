"""A storm of faults on loopback: `python -m benchmarks.storm`.

The first provider fails a share of its calls in six ways, the second is healthy, and every call is recorded. The
exit status is 1 unless every call gets the answer to its own state before its deadline, the log holds every
decision, and no task, thread, socket or memory is left over.
"""

import argparse
import asyncio
import contextlib
import gc
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from minos_bridge import connect
from minos_bridge.minos import DecisionClient, DecisionError, DecisionRequest, DecisionResponse, Noul, QuestionSet
from minos_bridge.stages import DecisionClientBuilder, FallbackStep, read_decisions

from .storm_providers import FAULTS, fault, probability

QUESTIONS = QuestionSet({"urgent": Noul("Is this urgent?")})
SPARE_BLOCKS = 1000
"""The allocations that may remain: the closed client itself, and caches that the warm-up did not fill."""
_WARM_UP_CALLS = 60


class Held(NamedTuple):
    """What the process holds."""

    tasks: int
    threads: int
    descriptors: int
    blocks: int


async def held() -> Held:
    """Count, once closed connections have had time to go."""
    await asyncio.sleep(0.2)
    gc.collect()
    return Held(
        len(asyncio.all_tasks()), threading.active_count(), len(os.listdir("/dev/fd")), sys.getallocatedblocks()
    )


def pipeline(urls: list[str], log: Path, deadline: float) -> DecisionClient:
    """Recording, fallback and one retry. A stall is cut halfway to the deadline."""
    first, second = (connect("systemone", base_url=url, model="storm") for url in urls)
    return (
        DecisionClientBuilder(first)
        .use_recording(log)
        .use_fallback(FallbackStep(second, name="second", expected_latency=deadline / 2), close_steps=True)
        .use_retries(max_retries=1, initial_backoff=0.01)
        .build()
    )


def is_right(state: str, result: DecisionResponse | DecisionError) -> bool:
    """Whether the result is the answer to this very state."""
    return (
        isinstance(result, DecisionResponse)
        and result.id == state
        and result["urgent"].probability == probability(state)
    )


async def blow(client: DecisionClient, states: Iterable[str], in_flight: int, deadline: float) -> Counter[str]:
    """Make every call and count how they end. No result is kept, so that what remains is the client's own."""
    tally: Counter[str] = Counter()
    pending = iter(states)

    async def caller() -> None:
        for state in pending:
            started = time.monotonic()
            result = await client.evaluate(DecisionRequest(state, QUESTIONS, deadline=started + deadline))
            taken = time.monotonic() - started
            tally["right"] += is_right(state, result)
            tally["late"] += taken > deadline
            tally["slowest ms"] = max(tally["slowest ms"], round(taken * 1000))
            if isinstance(result, DecisionError):
                tally[f"failed with {result}"] += 1
            elif result.path is not None and (name := fault(state, 0)):
                tally[f"fell back after {name}"] += 1

    async with client, asyncio.TaskGroup() as callers:
        for _ in range(in_flight):
            callers.create_task(caller())
    return tally


async def storm(urls: list[str], folder: Path, calls: int, in_flight: int, deadline: float) -> dict[str, bool]:
    """Run the storm, print its figures, and say of each condition whether it holds."""
    states = [f"ticket {number}" for number in range(calls)]
    await blow(pipeline(urls, folder / "warm-up.jsonl", deadline), states[:_WARM_UP_CALLS], in_flight, deadline)
    before, started = await held(), time.monotonic()
    client = pipeline(urls, log := folder / "storm.jsonl", deadline)  # kept, so that what it hoards is counted
    tally = await blow(client, states, in_flight, deadline)
    seconds, after = time.monotonic() - started, await held()
    logged = [record.state for record in read_decisions(log) if is_right(record.state, record.result)]

    faulted = sum(fault(state, 0) is not None for state in states)
    print(f"{calls} calls, {in_flight} in flight, {faulted} with a fault at the first attempt, {seconds:.1f} s")
    for ending in sorted(tally):
        if ending.startswith(("fell back", "failed")):
            print(f"  {ending}: {tally[ending]}")
    return {
        f"right answers: {tally['right']}": tally["right"] == calls,
        f"past the {deadline:g} s deadline: {tally['late']} (slowest {tally['slowest ms']} ms)": not tally["late"],
        f"decisions in the log: {len(logged)}": sorted(logged) == sorted(states),
        "every kind of fault led to a fallback": all(tally[f"fell back after {name}"] for name in FAULTS),
        f"tasks left: {after.tasks - before.tasks}": after.tasks <= before.tasks,
        f"threads left: {after.threads - before.threads}": after.threads <= before.threads,
        f"sockets and files left: {after.descriptors - before.descriptors}": after.descriptors <= before.descriptors,
        f"memory blocks left: {after.blocks - before.blocks}": after.blocks - before.blocks <= SPARE_BLOCKS,
    }


@contextlib.contextmanager
def providers() -> Iterator[list[str]]:
    """The addresses of the faulty provider and the healthy one, which run in a process of their own."""
    command = [sys.executable, str(Path(__file__).with_name("storm_providers.py"))]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout is not None
        yield process.stdout.readline().split()


def report(conditions: dict[str, bool]) -> int:
    """Print whether each condition holds, and give the exit status."""
    for condition, holds in conditions.items():
        print("ok    " if holds else "FAILED", condition)
    return 0 if all(conditions.values()) else 1


def main(arguments: list[str] | None = None) -> int:
    """Start the providers in a process of their own, run the storm and report."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.storm", description=__doc__)
    parser.add_argument("--calls", type=int, default=10_000)
    parser.add_argument("--in-flight", type=int, default=200)
    parser.add_argument("--deadline", type=float, default=4.0, help="seconds for each call")
    options = parser.parse_args(arguments)
    with providers() as urls, tempfile.TemporaryDirectory() as folder:
        return report(asyncio.run(storm(urls, Path(folder), options.calls, options.in_flight, options.deadline)))


if __name__ == "__main__":
    sys.exit(main())
