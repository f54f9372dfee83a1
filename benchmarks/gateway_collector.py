"""What the gateway's collector settings are worth: one worker under 32 connections, with them and without.

It prints the worker's CPU a call, and the p99 latency of its first calls and of later ones. The two take turns.
"""

import asyncio
import os
import re
import statistics
import subprocess
import sys
import time
from contextlib import ExitStack
from dataclasses import dataclass, field

import psutil
import uvloop

from . import cases, stub
from .contenders import KEY, request_body

CONNECTIONS, CALLS_EACH, ROUNDS = 32, 50, 30
PRELUDES = {"as shipped": "", "Python's defaults": "import gc; gc.freeze = gc.set_threshold = lambda *_: None; "}

_BODY = request_body(7)
_REQUEST = b"POST /v1/systemone HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Length: %d\r\n\r\n%b" % (len(_BODY), _BODY)


@dataclass
class _Gateway:
    process: psutil.Process
    connections: list[tuple[asyncio.StreamReader, asyncio.StreamWriter]]
    cpu: float = 0
    rounds: list[list[float]] = field(default_factory=list)

    async def run_round(self) -> None:
        before = sum(self.process.cpu_times()[:2])
        latencies = await asyncio.gather(*(_calls(*connection) for connection in self.connections))
        self.cpu += sum(self.process.cpu_times()[:2]) - before
        self.rounds.append([seconds for connection in latencies for seconds in connection])


async def _calls(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> list[float]:
    latencies = []
    for _ in range(CALLS_EACH):
        start = time.perf_counter()
        writer.write(_REQUEST)
        head = await reader.readuntil(b"\r\n\r\n")
        content = await reader.readexactly(int(re.search(rb"content-length: (\d+)", head)[1]))
        if not head.startswith(b"HTTP/1.1 200"):
            raise RuntimeError(content.decode())
        latencies.append(time.perf_counter() - start)
    return latencies


async def _start(stack: ExitStack, prelude: str, url: str) -> _Gateway:
    program = f"{prelude}import minos_bridge.cli; minos_bridge.cli.main()"
    command = [sys.executable, "-c", program, "serve", "--port", "0", "--provider", "typesafe", "--base-url", url]
    variables = os.environ | {"TYPESAFE_API_KEY": KEY}
    variables.pop("MINOS_GATEWAY_KEYS", None)
    process = stack.enter_context(subprocess.Popen(command, env=variables, stderr=subprocess.PIPE, text=True))
    stack.callback(process.terminate)
    port = next(found[1] for line in process.stderr if (found := re.search(r"Serving on \S+:(\d+)", line)))
    connections = [await asyncio.open_connection("127.0.0.1", int(port)) for _ in range(CONNECTIONS)]
    return _Gateway(psutil.Process(process.pid), connections)


def _p99(rounds: list[list[float]]) -> str:
    return f"{statistics.quantiles([seconds for calls in rounds for seconds in calls], n=100)[-1] * 1000:.0f} ms"


async def _main() -> None:
    with stub.running() as provider, ExitStack() as stack:
        url = provider.serve(cases.reply(cases.triage(), "typesafe"))
        gateways = {name: await _start(stack, prelude, url) for name, prelude in PRELUDES.items()}
        for _ in range(ROUNDS):
            for gateway in gateways.values():
                await gateway.run_round()
    calls = CONNECTIONS * CALLS_EACH
    print(f"| Collector | CPU a call | p99, first {calls:,} calls | p99, later calls |\n|---|---|---|---|")
    for name, gateway in gateways.items():
        cpu = gateway.cpu / calls / ROUNDS * 1e6
        print(f"| {name} | {cpu:.0f} µs | {_p99(gateway.rounds[:1])} | {_p99(gateway.rounds[1:])} |")


if __name__ == "__main__":
    uvloop.run(_main())
