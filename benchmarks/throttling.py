"""Providers that throttle in each of the usual ways, and a crowd of callers, for a simulated or a real clock."""

import asyncio
import json
import math
import random
import re
import statistics
import threading
import time
from collections import deque
from concurrent.futures import Future
from contextlib import closing, contextmanager, suppress

from minos_bridge.minos import DecisionClient, DecisionError, DecisionRequest, Noul, QuestionSet
from minos_bridge.testing import respond

QUESTIONS = QuestionSet({"urgent": Noul("Is this urgent?")})
ANSWER = respond(DecisionRequest("", QUESTIONS), {"urgent": 0.9})
ANSWER_BODY = json.dumps(
    {
        "model": "m",
        "answers": {"urgent": {"type": "noul", "noul": 0.9}},
        "usage": {"input_tokens": 40, "output_tokens": 0, "cost": 0.01},
    }
).encode()


class Bucket:
    def __init__(self, rate, burst):
        self.rate, self.burst, self.tokens, self.at = rate, burst, burst, None

    def wait(self, now, in_flight):
        """0 for a call that is let in, or else the seconds until one would be."""
        self.tokens = min(self.burst, self.tokens + (now - (self.at or now)) * self.rate)
        self.at = now
        if self.tokens < 1:
            return (1 - self.tokens) / self.rate
        self.tokens -= 1
        return 0

    def scale(self, factor):
        self.rate, self.burst = self.rate * factor, max(1, self.burst * factor)


class Window:
    def __init__(self, calls, seconds, sliding=True):
        self.calls, self.seconds, self.sliding, self.ends = calls, seconds, sliding, deque()

    @property
    def rate(self):
        return self.calls / self.seconds

    def wait(self, now, in_flight):
        while self.ends and self.ends[0] <= now:
            self.ends.popleft()
        if len(self.ends) >= self.calls:
            return self.ends[len(self.ends) - int(self.calls)] - now
        self.ends.append(now + self.seconds if self.sliding else (now // self.seconds + 1) * self.seconds)
        return 0

    def scale(self, factor):
        self.calls *= factor


class Cap:
    def __init__(self, calls):
        self.calls = calls

    def wait(self, now, in_flight):
        return 0.01 if in_flight >= self.calls else 0

    def scale(self, factor):
        self.calls *= factor


class Noise:
    """Refuses a share of the calls, however slowly they come."""

    def __init__(self, share, seed=0):
        self.share, self.random = share, random.Random(seed)

    def wait(self, now, in_flight):
        return 0.01 if self.random.random() < self.share else 0


class ThrottlingClient(DecisionClient):
    """Answers after `latency`, give or take `spread` of it, and refuses what `limit` does not let in."""

    def __init__(self, limit, *, latency=0.05, spread=0.0, travel=0.001, retry_after=False, seed=0):
        self.limit, self.latency, self.spread, self.travel = limit, latency, spread, travel
        self.retry_after, self.random = retry_after, random.Random(seed)
        self.in_flight = self.refused = 0
        self.sent, self.accepted, self.durations = [], [], []

    @property
    def allowed_rate(self):
        """For a cap, from the time that calls really took here: a busy machine sleeps longer than it is asked to."""
        return getattr(self.limit, "rate", None) or self.limit.calls / statistics.fmean(self.durations)

    async def evaluate(self, request):
        self.sent.append((began := time.monotonic(), request))
        await asyncio.sleep(self.travel * self.random.uniform(0.8, 1.2))
        if wait := self.limit.wait(time.monotonic(), self.in_flight):
            self.refused += 1
            await asyncio.sleep(self.travel)
            retry_after = math.ceil(wait) if self.retry_after else None
            return DecisionError("rateLimited", "Slow down.", status_code=429, retry_after=retry_after)
        self.accepted.append(time.monotonic())
        self.in_flight += 1
        try:
            await asyncio.sleep(self.latency * self.random.uniform(1 - self.spread, 1 + self.spread))
        finally:
            self.in_flight -= 1
        await asyncio.sleep(self.travel)
        self.durations.append(time.monotonic() - began)
        return ANSWER

    def rate_between(self, start, end):
        return sum(start <= moment < end for moment in self.accepted) / (end - start)


async def keep_busy(client, seconds, in_flight=64):
    """Keep that many calls in flight for so long, and give the errors."""
    end, errors, request = time.monotonic() + seconds, [], DecisionRequest("A ticket.", QUESTIONS)

    async def caller():
        while time.monotonic() < end:
            if isinstance(result := await client.evaluate(request), DecisionError):
                errors.append(result)
                await asyncio.sleep(0.01)

    await asyncio.gather(*(caller() for _ in range(in_flight)))
    return errors


@contextmanager
def serving(provider):
    """The URL of a System One server on loopback, on a thread of its own, whose answers are the provider's."""

    async def serve(reader, writer):
        with closing(writer), suppress(OSError, EOFError):
            while True:
                head = await reader.readuntil(b"\r\n\r\n")
                await reader.readexactly(int(re.search(rb"(?i)content-length: *(\d+)", head)[1]))
                result = await provider.evaluate(DecisionRequest("", QUESTIONS))
                status, headers, body = 200, "", ANSWER_BODY
                if isinstance(result, DecisionError):
                    status, body = result.status_code, b'{"error": {"message": "Not now."}}'
                    headers = "" if result.retry_after is None else f"retry-after: {result.retry_after:g}\r\n"
                headers += f"content-type: application/json\r\ncontent-length: {len(body)}"
                writer.write(f"HTTP/1.1 {status} Status\r\n{headers}\r\n\r\n".encode() + body)

    async def run():
        with closing(await asyncio.start_server(serve, "127.0.0.1", 0, backlog=1024)) as server:
            port.set_result(server.sockets[0].getsockname()[1])
            await asyncio.wrap_future(stop)

    port, stop = Future(), Future()
    (thread := threading.Thread(target=asyncio.run, args=(run(),))).start()
    try:
        yield f"http://127.0.0.1:{port.result()}"
    finally:
        stop.set_result(None)
        thread.join()
