"""Many calls against providers that throttle, fail, hang and lag: `python -m benchmarks.traffic [SECTION ...]`.

The providers are real servers on loopback. Their limits are drawn at random on each run, unless `--seed` is given.
"""

import argparse
import asyncio
import json
import logging
import random
import re
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

from typesafe_sdk import AsyncTypeSafeClient, TypeSafeError

from minos_bridge import connect
from minos_bridge.minos import DecisionClient, DecisionError, DecisionRequest
from minos_bridge.stages import DecisionClientBuilder, FallbackDecisionClient, RetryingDecisionClient
from tests.support.valkey import running_valkey

from . import report, stub
from .throttling import ANSWER, ANSWER_BODY, QUESTIONS, Bucket, Cap, ThrottlingClient, Window, keep_busy, serving
from .timing import Timer

REQUEST = DecisionRequest("A ticket.", QUESTIONS)


class Sdk(DecisionClient):
    """typesafe-sdk with its defaults, behind the interface that `keep_busy` calls."""

    def __init__(self, url):
        self.client = AsyncTypeSafeClient(base_url=url, api_key="none")

    async def evaluate(self, request):
        try:
            await self.client.system_one(request.state, {"urgent": {"type": "noul", "instructions": "Is this urgent?"}})
        except TypeSafeError as error:
            return DecisionError("server", str(error))
        return ANSWER

    async def _release(self):
        await self.client.aclose()


class Behaving(DecisionClient):
    """Answers after `seconds()`, or fails at once while that is None."""

    def __init__(self, seconds):
        self.seconds, self.requests = seconds, 0

    async def evaluate(self, request):
        self.requests += 1
        if (seconds := self.seconds()) is None:
            return DecisionError("overloaded", "Down.", status_code=503)
        await asyncio.sleep(seconds)
        return ANSWER


def ours(url):
    return connect("systemone", base_url=url)


def limit_makers(dice):
    rate, calls, window, cap = dice.randint(40, 120), dice.randint(40, 120), dice.choice([1, 2, 4]), dice.randint(3, 8)
    burst = dice.randint(5, rate)
    return {
        f"A bucket of {burst}, refilled at {rate}/s": lambda: Bucket(rate, burst),
        f"{calls * window} calls in any {window} s": lambda: Window(calls * window, window),
        f"{cap} calls in flight": lambda: Cap(cap),
    }


async def timed_calls(client, count, in_flight):
    """The sorted seconds that the calls took, and how many failed."""
    seconds, failed, left = [], 0, iter(range(count))

    async def caller():
        nonlocal failed
        for _ in left:
            began = time.monotonic()
            is_error = isinstance(await client.evaluate(REQUEST), DecisionError)
            failed += is_error
            seconds.append(time.monotonic() - began)

    await asyncio.gather(*(caller() for _ in range(in_flight)))
    return sorted(seconds), failed


async def throttled(dice):
    for name, limit in limit_makers(dice).items():
        for retry_after in (True, False):
            cells = []
            for make in (ours, Sdk):
                provider = ThrottlingClient(limit(), spread=0.3, retry_after=retry_after)
                with serving(provider) as url:
                    async with make(url) as client:
                        began = time.monotonic()
                        lost = len(await keep_busy(client, 20))
                share = provider.rate_between(began, began + 20) / provider.allowed_rate
                lost_share, refused = lost / (lost + len(provider.accepted)), provider.refused / len(provider.sent)
                cells.append(f"{lost:,} lost ({lost_share:.0%}); {share:.0%} of the rate; {refused:.0%} refused")
            yield f"{name}, {'with' if retry_after else 'no'} `Retry-After`", *cells


async def falling(dice):
    async def run(make, limit):
        provider = ThrottlingClient(limit(), spread=0.3, retry_after=True)
        with serving(provider) as url:
            async with make(url) as client:
                began, loop = time.monotonic(), asyncio.get_running_loop()
                loop.call_later(10, provider.limit.scale, 0.25)
                loop.call_later(20, provider.limit.scale, 4)
                lost = len(await keep_busy(client, 54))
        rates = (provider.rate_between(began + 20 + late, began + 24 + late) for late in range(31))
        back = next((late for late, rate in enumerate(rates) if rate >= 0.8 * provider.allowed_rate), None)
        return f"{lost:,} lost; " + ("not back at 80%" if back is None else f"back at 80% after {back} s")

    for name, limit in limit_makers(dice).items():
        yield f"{name}: a quarter of it for 10 s", *await asyncio.gather(run(ours, limit), run(Sdk, limit))


async def dead(dice):
    primary, spare = Behaving(lambda: None), Behaving(lambda: 0.05)
    with serving(primary) as first, serving(spare) as second:
        async with ours(second) as alone, FallbackDecisionClient(ours(first), alone) as client:
            own, _ = await timed_calls(alone, 100, 16)
            seconds, failed = await timed_calls(client, 400, 16)
            wasted, ratio = primary.requests, statistics.median(seconds) / statistics.median(own)
            await keep_busy(client, 15, in_flight=1)
            primary.seconds, recovered = spare.seconds, time.monotonic()
            while (await client.evaluate(REQUEST)).path is not None:
                pass
    back = time.monotonic() - recovered
    result = f"{failed} lost; {wasted} requests to it; median {ratio:.2f}x the spare's; traffic back after {back:.1f} s"
    yield "Dead, with a healthy spare; 400 calls, 16 in flight", result, "No fallback"


@contextmanager
def gateway(primary, spare):
    providers = {name: {"Provider": "systemone", "BaseAddress": url} for name, url in (("a", primary), ("b", spare))}
    settings = {
        "Active": "p",
        "Providers": providers,
        "Pipelines": {"p": {"Client": "a", "Fallback": {"Steps": ["b"]}}},
    }
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "minos.json")).write_text(json.dumps({"Minos": settings}))
        command = [sys.executable, "-m", "minos_bridge", "serve", "--port", "0", "--config", path]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
            try:
                yield next(filter(None, (re.search(r"http://127\.0\.0\.1:\d+", line) for line in process.stderr)))[0]
            finally:
                process.kill()


async def hung(dice):
    with (
        serving(Behaving(lambda: 999)) as first,
        serving(Behaving(lambda: 0.05)) as second,
        gateway(first, second) as url,
    ):
        async with Sdk(url) as client:
            seconds, failed = await timed_calls(client, 100, 10)
    result = f"{100 - failed} of 100 answered; the slowest in {seconds[-1]:.1f} s, the median in {seconds[50]:.2f} s"
    yield "Hung, behind the gateway with a spare; typesafe-sdk calls it", result, "No fallback"


async def lagging(dice):
    cells = []
    for make in (lambda url: DecisionClientBuilder(ours(url)).use_hedging().build(), Sdk):
        provider = Behaving(lambda: 1.5 if dice.random() < 0.04 else 0.05)
        with serving(provider) as url:
            async with make(url) as client:
                seconds, _ = await timed_calls(client, 2000, 16)
        cells.append(f"p99 {seconds[1979] * 1e3:,.0f} ms; {provider.requests / 2000 - 1:.1%} more calls")
    yield "4% of calls take 1.5 s, the rest 50 ms; hedged", *cells


WORKER = """
import sys
from minos_bridge import connect, minos, stages
url, redis_url, rate, max_cost = sys.argv[1], sys.argv[2] or None, float(sys.argv[3]), float(sys.argv[4])
builder = stages.DecisionClientBuilder(connect("systemone", base_url=url))
builder.use_spend_limit(max_cost=max_cost, redis_url=redis_url).use_rate_limiting(per_second=rate, redis_url=redis_url)
with builder.build() as client:
    request = minos.DecisionRequest("A ticket.", {"urgent": minos.Noul("Is this urgent?")})
    list(client.evaluate_many_sync([request] * 1500, concurrency=64))
"""


async def stated(dice):
    for processes in (1, 2):
        provider = ThrottlingClient(Window(rate := dice.randint(10, 90), 1))
        with ExitStack() as stack:
            redis_url = stack.enter_context(running_valkey()) if processes > 1 else ""
            command = [
                sys.executable,
                "-c",
                WORKER,
                stack.enter_context(serving(provider)),
                redis_url,
                str(rate),
                str(rate / 10),
            ]
            for worker in [subprocess.Popen(command) for _ in range(processes)]:
                worker.wait()
        share = provider.rate_between(provider.accepted[0], provider.accepted[-1]) / rate
        result = f"{provider.refused} refused; {share:.0%} of the rate; {len(provider.accepted)} calls paid for"
        yield (
            f"A stated {rate}/s, and money for {10 * rate} calls; 64 in flight, {processes} process(es)",
            result,
            "No limits",
        )


class Instant(DecisionClient):
    async def evaluate(self, request):
        return ANSWER


def healthy(runner):
    """What pacing and health add is too small to see in a whole call, so it is timed on a client that takes no time."""
    with stub.running() as provider:
        clients = {
            "whole": ours(provider.serve(ANSWER_BODY)),
            "unpaced": RetryingDecisionClient(Instant(), max_retries=0),
            "paced": RetryingDecisionClient(Instant()),
            "no overtaking": FallbackDecisionClient(RetryingDecisionClient(Instant()), Instant(), overtake=False),
            "fallback": FallbackDecisionClient(RetryingDecisionClient(Instant()), Instant()),
        }

        async def call(client):
            await client.ask("A ticket.", QUESTIONS)
            await asyncio.sleep(0)  # the loop must run, to clear away timers

        timings = Timer(runner, 15, 0.2).compare({name: lambda _, c=c: call(c) for name, c in clients.items()})
        runner.run(clients["whole"].aclose())
    cpu = {name: timing.cpu for name, timing in timings.items()}
    parts = {
        "pacing": ("paced", "unpaced"),
        "a fallback stage with its health": ("no overtaking", "paced"),
        "overtaking": ("fallback", "no overtaking"),
    }
    added = (f"{part} {(cpu[more] - cpu[less]) / cpu['whole']:.1%}" for part, (more, less) in parts.items())
    return "Healthy: CPU added to a call", "; ".join(added), ""


SECTIONS = {section.__name__: section for section in (throttled, falling, dead, hung, lagging, stated)}


def rows(runner, names, dice):
    async def collect(section):
        return [row async for row in section(dice)]

    for name in names:
        yield from [healthy(runner)] if name == "healthy" else runner.run(collect(SECTIONS[name]))


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.traffic", description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"any of {', '.join(SECTIONS)}, healthy")
    parser.add_argument("--seed", type=int)
    args = parser.parse_args()
    logging.disable()
    with asyncio.Runner() as runner:
        found = rows(runner, args.sections or [*SECTIONS, "healthy"], random.Random(args.seed))
        report.table(("Provider", "minos-bridge", "typesafe-sdk"), found)


if __name__ == "__main__":
    main()
