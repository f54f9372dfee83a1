"""CPU a blocking call beside the sync typesafe-sdk's, from 1, 8 and 64 threads, and CPU an item of a batch.

python -m benchmarks.blocking
"""

import argparse
import asyncio
import itertools
import statistics
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import typesafe_sdk

from minos_bridge import connect
from minos_bridge.minos import DecisionClient, DecisionRequest

from . import cases, stub
from .contenders import KEY, system_one
from .goals import Instant

QUESTIONS = cases.triage()
_serial = itertools.count()


def compare(turns: Mapping[str, Callable[[float], int]], rounds: int, seconds: float) -> dict[str, float]:
    """The median CPU microseconds a call. A turn makes calls until the time it is given, and returns how many."""
    times: dict[str, list[float]] = {name: [] for name in turns}
    for _ in range(rounds + 1):
        for name, turn in turns.items():
            cpu = time.process_time()
            calls = turn(time.perf_counter() + seconds)
            times[name].append((time.process_time() - cpu) / calls * 1e6)
    return {name: statistics.median(taken[1:]) for name, taken in times.items()}


def calling(call: Callable[[int], object], threads: int, end: float) -> int:
    """One turn of blocking calls. With one thread, they are made on the main thread."""

    def work(_: object = None) -> int:
        calls = 0
        while not calls or time.perf_counter() < end:
            call(next(_serial))
            calls += 1
        return calls

    if threads == 1:
        return work()
    with ThreadPoolExecutor(threads) as pool:
        return sum(pool.map(work, range(threads)))


def batching(client: DecisionClient, blocking: bool, end: float) -> int:
    """One turn of a batch at the default concurrency."""
    numbers = itertools.takewhile(lambda _: time.perf_counter() < end, _serial)
    requests = (DecisionRequest(cases.ticket(number), QUESTIONS) for number in numbers)

    async def consume() -> int:
        return len([None async for _ in client.evaluate_many(requests)])

    return sum(1 for _ in client.evaluate_many_sync(requests)) if blocking else asyncio.run(consume())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--seconds", type=float, default=0.5)
    options = parser.parse_args()
    timed = partial(compare, rounds=options.rounds, seconds=options.seconds)
    with stub.running() as provider:
        print("| Threads | Latency | minos-bridge | typesafe-sdk | Ratio |\n| --- | --- | --- | --- | --- |")
        for threads, latency in [(1, 0), (8, 0), (64, 0), (1, 0.05), (8, 0.05), (64, 0.05)]:
            url = provider.serve(cases.reply(QUESTIONS), latency)
            with (
                connect("systemone", base_url=url, api_key=KEY, model="jev-latest") as client,
                typesafe_sdk.TypeSafeClient(api_key=KEY, base_url=url, compression=False) as sdk,
            ):
                calls = {
                    "ours": lambda n: client.ask_sync(cases.ticket(n), QUESTIONS),
                    "sdk": system_one(sdk, QUESTIONS),
                }
                ours, theirs = timed({name: partial(calling, call, threads) for name, call in calls.items()}).values()
            print(
                f"| {threads} | {latency * 1000:g} ms | {ours:,.0f} µs | {theirs:,.0f} µs | {theirs / ours:.2f}x less |"
            )

        print("\n| CPU an item | `evaluate_many` | `evaluate_many_sync` |\n| --- | --- | --- |")
        with connect("systemone", base_url=provider.serve(cases.reply(QUESTIONS)), api_key=KEY) as client:
            for name, asked in {"An instant client": Instant(client.ask_sync("a", QUESTIONS)), "HTTP": client}.items():
                times = timed({str(blocking): partial(batching, asked, blocking) for blocking in (False, True)})
                print(f"| {name} | {times['False']:.1f} µs | {times['True']:.1f} µs |")


if __name__ == "__main__":
    main()
