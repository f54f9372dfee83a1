"""A long run of a client or a whole pipeline on a faulty provider on loopback: `python -m benchmarks.soak`.

The provider fails a share of its attempts in the storm's six ways, and some calls are cancelled or cut by a deadline.
The exit status is 1 unless the calls end in time, no answer is wrong, and memory and descriptors stay flat.
"""

import argparse
import asyncio
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from minos_bridge import connect
from minos_bridge.minos import DecisionClient, DecisionError, DecisionRequest
from minos_bridge.stages import DecisionClientBuilder, ShadowOptions

from .storm import QUESTIONS, held, is_right, providers, report

ROUNDS = 10
"""What is held is counted after each. The first fills the caches and the pool, and the rest are compared with it."""
BLOCKS_PER_CONNECTION = 100
"""The pool holds anything up to one connection for each call in flight, and that is no growth."""
SPARE_BLOCKS, SPARE_MIB = 2000, 16
_SHADOWS = 4
_CUT_EVERY, _CUT_AFTER = 50, 0.002


def peak_mib() -> float:
    """The most memory that the process has had resident, which counts native allocations too."""
    import resource  # here, so that the tests can be collected on Windows

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


async def call(client: DecisionClient, number: int) -> str:
    """Make one call, and say how it ended."""
    state, turn = f"ticket {number}", number % _CUT_EVERY
    request = DecisionRequest(state, QUESTIONS, deadline=time.monotonic() + _CUT_AFTER if turn == 0 else None)
    try:
        async with asyncio.timeout(_CUT_AFTER if turn == 1 else None):
            result = await client.evaluate(request)
    except TimeoutError:
        return "cancelled"
    return str(result.kind) if isinstance(result, DecisionError) else "right" if is_right(state, result) else "wrong"


async def soak(
    client: DecisionClient, calls: int, in_flight: int, seconds: float, *, pools: int = 1, threads: int = 0
) -> dict[str, bool]:
    """Run the calls, print the figures of each round, and say of each condition whether it holds.

    The client has so many connection `pools`, and may leave so many idle `threads` in the pool that the process shares.
    """
    tally: Counter[str] = Counter()

    async def caller() -> None:
        for number in pending:
            ending = await call(client, number)
            tally[ending] += 1

    before, started = await held(), time.monotonic()
    counts, peaks = [], []
    try:
        async with client, asyncio.timeout(seconds):
            for turn in range(ROUNDS):
                pending = iter(range(calls * turn // ROUNDS, calls * (turn + 1) // ROUNDS))
                await asyncio.gather(*(caller() for _ in range(in_flight)))
                counts.append(await held())
                peaks.append(peak_mib())
                taken = time.monotonic() - started
                print(f"{tally.total():>9} calls {taken:6.0f} s {peaks[-1]:6.1f} MiB {counts[-1]}", flush=True)
    except TimeoutError:
        return {f"calls within {seconds:g} s: {tally.total()} of {calls}": False}
    after = await held()
    print(", ".join(f"{ending}: {count}" for ending, count in tally.most_common()))
    blocks = max(each.blocks for each in counts) - counts[0].blocks
    descriptors = max(each.descriptors for each in counts) - before.descriptors
    return {
        f"right answers: {tally['right']}, wrong: {tally['wrong']}": tally["right"] > calls / 2 and not tally["wrong"],
        f"growth in memory blocks: {blocks}": blocks <= SPARE_BLOCKS + BLOCKS_PER_CONNECTION * in_flight,
        f"growth in peak memory: {peaks[-1] - peaks[0]:.1f} MiB": peaks[-1] - peaks[0] <= SPARE_MIB,
        f"most sockets and files held: {descriptors}": descriptors <= in_flight * pools,
        f"sockets and files left: {after.descriptors - before.descriptors}": after.descriptors <= before.descriptors,
        f"tasks left: {after.tasks - before.tasks}": after.tasks <= before.tasks,
        f"threads left: {after.threads - before.threads}": after.threads <= before.threads + threads,
    }


def pipeline(faulty: str, healthy: str, log: Path, timeout: float) -> DecisionClient:
    """Every stage, each with bounds that the first round reaches."""

    def spare() -> DecisionClient:
        return connect("systemone", base_url=healthy)

    return (
        DecisionClientBuilder(connect("systemone", base_url=faulty, timeout=timeout, initial_backoff=0.005))
        .use_recording(
            log, shadow=ShadowOptions(spare(), 10**9, sample_rate=0.02, max_concurrent=_SHADOWS, close_candidate=True)
        )
        .use_open_telemetry()
        .use_logging()
        .use_caching(max_entries=100)
        .use_escalation(spare(), close_target=True)
        .use_fallback(spare(), close_steps=True)
        .use_spend_limit(max_calls=10**9)
        .use_hedging()
        .use_rate_limiting(per_second=10**5, concurrency=90)
        .use_retries()
        .build()
    )


def main(arguments: list[str] | None = None) -> int:
    """Start the provider in a process of its own, run the soak and report."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.soak", description=__doc__)
    parser.add_argument("--calls", type=int, default=500_000)
    parser.add_argument("--in-flight", type=int, default=100)
    parser.add_argument("--timeout", type=float, default=1.0, help="seconds for each attempt, which a stall takes")
    parser.add_argument("--seconds", type=float, default=1800.0, help="the most that the whole run may take")
    parser.add_argument("--stages", action="store_true", help="put every stage around the client")
    options = parser.parse_args(arguments)
    with providers() as (faulty, healthy), tempfile.TemporaryDirectory() as folder:
        limits = options.calls, options.in_flight, options.seconds
        if not options.stages:
            client = connect("systemone", base_url=faulty, timeout=options.timeout, initial_backoff=0.005)
            return report(asyncio.run(soak(client, *limits)))
        client = pipeline(faulty, healthy, Path(folder, "decisions.jsonl"), options.timeout)
        client.spawn(asyncio.sleep(0)).result()  # the process's background loop starts once, and stays
        return report(asyncio.run(soak(client, *limits, pools=4, threads=_SHADOWS + 1)))


if __name__ == "__main__":
    sys.exit(main())
