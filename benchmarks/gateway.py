"""One gateway worker under 32 connections, beside its peers: `python -m benchmarks.gateway`.

Ours checks a caller's key, applies its rate and spend limits, writes the decision log and counts metrics.
rlcd-gateway checks a key with limits and logs each call, without its body. LiteLLM's proxy checks its master key,
and the bare relay does nothing. A peer is measured when its command is on PATH. They take turns before one stub,
and the CPU is that of each gateway's own processes, all threads included.
"""

import argparse
import asyncio
import json
import os
import re
import secrets
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import AsyncExitStack, ExitStack
from pathlib import Path
from typing import NamedTuple

import psutil

from . import cases, report, stub
from .contenders import KEY, Bench, request_body
from .report import Goal, micro
from .timing import Timer

CONNECTIONS = 32
OURS, RLCD, LITELLM, RELAY = "minos-bridge", "rlcd-gateway", "LiteLLM", "bare relay"

_START_SECONDS = 180
_TURN = 8  # times the timer's, so that the slowest peer completes some hundred calls in one
_UNREACHED = 100_000_000  # calls a minute, so that each limit is checked and none refuses
_LITELLM_FILES = ("ANTHROPIC_BETA_HEADERS", "AUTOROUTER_PRESETS", "BLOG_POSTS", "MODEL_COST_MAP", "POLICY_TEMPLATES")
_CLIENT_KEY = f"sk-{secrets.token_hex(24)}"


class Figures(NamedTuple):
    """The medians over the rounds: the gateway's CPU seconds a call, calls a second, and the p99 latency."""

    cpu: float
    rate: float
    p99: float


class Gateway:
    """A running gateway, and raw requests to it on kept connections: an HTTP client would take the CPU it needs."""

    def __init__(self, stack: ExitStack, command: list[str], port: int, key: str = _CLIENT_KEY, **variables: str):
        # None of this machine's keys, proxies or settings can then send a call elsewhere.
        kept = {name: os.environ[name] for name in ("PATH", "PYTHONPATH", "SYSTEMROOT") if name in os.environ}
        output = stack.enter_context((errors := _folder(stack) / "errors").open("w"))
        streams = {"stdout": subprocess.DEVNULL, "stderr": output}
        self._process = stack.enter_context(subprocess.Popen(command, env=kept | variables, **streams))
        stack.callback(self._process.terminate)
        self._port, self._key = port, key
        give_up = time.monotonic() + _START_SECONDS
        while self._process.poll() is None and time.monotonic() < give_up:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    return
            time.sleep(0.1)
        raise RuntimeError(f"This did not start: {' '.join(command)}\n{errors.read_text()[-2000:]}")

    def _cpu(self) -> float:
        parent = psutil.Process(self._process.pid)
        return sum(sum(process.cpu_times()[:2]) for process in (parent, *parent.children(recursive=True)))

    async def turn(self, seconds: float, serial: int) -> Figures:
        """Keep every connection busy for so long. No state is sent twice."""
        connections = [await asyncio.open_connection("127.0.0.1", self._port) for _ in range(CONNECTIONS)]
        head = f"POST /v1/systemone HTTP/1.1\r\nHost: 127.0.0.1:{self._port}\r\n"
        head += f"Authorization: Bearer {self._key}\r\n"
        template = f"{head}Content-Type: application/json\r\nContent-Length: %d\r\n\r\n%b".encode()
        before, _, after = request_body(7).partition(b"7")
        numbers, latencies = iter(range(serial * 10**6, sys.maxsize)), []

        async def keep_calling(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            while (sent := time.perf_counter()) < start + seconds:
                body = b"%b%d%b" % (before, next(numbers), after)
                writer.write(template % (len(body), body))
                reply = (await reader.readuntil(b"\r\n\r\n")).lower()
                content = await reader.readexactly(int(reply.partition(b"content-length:")[2].partition(b"\r")[0]))
                if not reply.startswith(b"http/1.1 200") or b'"billing"' not in content:
                    raise RuntimeError(content.decode())
                latencies.append(time.perf_counter() - sent)
            writer.close()

        cpu, start = self._cpu(), time.perf_counter()
        await asyncio.gather(*(keep_calling(*connection) for connection in connections))
        calls, took = len(latencies), time.perf_counter() - start
        p99 = statistics.quantiles(latencies, n=100, method="inclusive")[-1]
        return Figures((self._cpu() - cpu) / calls, calls / took, p99)


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def _folder(stack: ExitStack) -> Path:
    return Path(stack.enter_context(tempfile.TemporaryDirectory()))


def ours(stack: ExitStack, url: str, prelude: str = "", **gateway: object) -> Gateway:
    """Our gateway with everything on. `prelude` is Python to run first, and `gateway` further settings."""
    caller = {
        "KeyVariable": "CLIENT_KEY",
        "RateLimiting": {"PerMinute": _UNREACHED},
        "SpendLimit": {"MaxCost": 1_000_000, "Per": "1d"},
    }
    settings = {
        "Active": "main",
        "Providers": {"jev": {"Provider": "typesafe", "BaseAddress": url, "ApiKey": KEY}},
        "Pipelines": {"main": {"Client": "jev", "Recording": {"Path": "decisions.jsonl"}}},
        "Gateway": {
            "Callers": {"load": caller},
            "Prices": {"jev": {"InputPerMillion": 0.04, "OutputPerMillion": 0}},
            **gateway,
        },
    }
    (config := _folder(stack) / "minos.json").write_text(json.dumps({"Minos": settings}))
    program, port = f"{prelude}\nimport minos_bridge.cli\nminos_bridge.cli.main()", _free_port()
    command = [sys.executable, "-c", program, "serve", "--config", str(config), "--port", str(port)]
    return Gateway(stack, command, port, CLIENT_KEY=_CLIENT_KEY)


def _with_redis(stack: ExitStack, program: str, url: str) -> Gateway:
    command = [program, "--bind", "127.0.0.1", "--port", str(port := _free_port()), "--save", ""]
    Gateway(stack, [*command, "--dir", str(_folder(stack))], port)  # which only starts it
    return ours(stack, url, RedisUrl=f"redis://127.0.0.1:{port}")


def _rlcd(stack: ExitStack, program: str, url: str) -> Gateway:
    """Its defaults name vendors and fetch a catalogue, so every address is set before its first start."""
    home, port = _folder(stack), _free_port()
    config = {
        "listen": f"127.0.0.1:{port}",
        "selector": {"backend": "jev", "base_url": url, "token": KEY, "model": "jev-latest"},
        "passthrough_base_url": url,
        "active_route": "stub",
        "routes": {"stub": {"kind": "anthropic", "base_url": url, "auth": "passthrough"}},
        "log_bodies": False,
        "require_keys": True,
        "sections": {"resilience": {"openrouter_catalog": False}},
    }
    (home / "config.json").write_text(json.dumps(config))
    variables = {"RLCD_GATEWAY_HOME": str(home), "HOME": str(home)}
    limits = ["-rpm", str(_UNREACHED), "-tokens-per-day", str(10**12)]
    made = subprocess.check_output([program, "keys", "create", "load", *limits], env=variables, text=True)
    return Gateway(stack, [program, "serve"], port, re.findall(r"rlcd-\S+", made)[-1], **variables)


def _litellm(stack: ExitStack, program: str, url: str) -> Gateway:
    """By default it fetches five files from its makers, so each is taken from its package instead."""
    config, port = _folder(stack) / "litellm.yaml", _free_port()
    provider = {"model": "typesafe/jev-latest", "api_base": url, "api_key": KEY}
    config.write_text(json.dumps({"model_list": [{"model_name": "jev-latest", "litellm_params": provider}]}))
    offline = {f"LITELLM_LOCAL_{name}": "True" for name in _LITELLM_FILES} | {"LITELLM_TELEMETRY_DISABLED": "true"}
    command = [program, "--config", str(config), "--host", "127.0.0.1", "--port", str(port)]
    return Gateway(stack, command, port, LITELLM_MASTER_KEY=_CLIENT_KEY, HOME=str(config.parent), **offline)


def _relay(stack: ExitStack, url: str) -> Gateway:
    command = [sys.executable, "-m", "uvicorn", "benchmarks.relay:app", "--no-access-log", "--lifespan", "off"]
    port = _free_port()
    return Gateway(stack, [*command, "--host", "127.0.0.1", "--port", str(port)], port, RELAY_TO=f"{url}/v1/systemone")


def compare(timer: Timer, gateways: dict[str, Gateway]) -> dict[str, Figures]:
    """Each gateway's figures. The first turn fills its pools and caches, and is not counted."""
    turns: dict[str, list[Figures]] = {name: [] for name in gateways}
    for serial in range(timer.rounds + 1):
        for name, gateway in gateways.items():
            turns[name].append(timer.runner.run(gateway.turn(timer.seconds * _TURN, serial)))
    return {name: Figures(*map(statistics.median, zip(*own[1:], strict=True))) for name, own in turns.items()}


def measure(bench: Bench) -> dict[str, Figures]:
    """The figures of ours, and of each peer that is installed."""
    url = bench.url(cases.triage())
    with ExitStack() as stack:
        gateways = {OURS: ours(stack, url), RELAY: _relay(stack, url)}
        for name, start, program in (
            (f"{OURS}, limits in Redis", _with_redis, shutil.which("valkey-server") or shutil.which("redis-server")),
            (RLCD, _rlcd, shutil.which("rlcd-gateway")),
            (LITELLM, _litellm, shutil.which("litellm")),
        ):
            if program is not None:
                gateways[name] = start(stack, program, url)
        return compare(bench.timer, gateways)


def gateways(bench: Bench) -> Iterator[Goal]:
    """The goals: CPU a call beside rlcd-gateway, and calls a second beside LiteLLM."""
    figures = measure(bench)
    own, load = figures[OURS], f"one worker, {CONNECTIONS} connections, everything on"

    def shown(name: str) -> str:
        return f"{micro(figures[name].cpu)}, {figures[name].rate:,.0f} calls/s, p99 {micro(figures[name].p99)}"

    for name, goal in ((RLCD, 3), (LITELLM, 40)):
        if name in figures:
            ratio = figures[name].cpu / own.cpu
            yield Goal(f"Gateway CPU a call, {load}", shown(OURS), f"{name} {shown(name)}", ratio, goal, "x")


def print_table(figures: dict[str, Figures]) -> None:
    """Print a row for each gateway."""
    rows = (
        (name, micro(cpu), f"{cpu / figures[OURS].cpu:.2f}", f"{rate:,.0f}", micro(p99))
        for name, (cpu, rate, p99) in figures.items()
    )
    report.table(("Gateway", "CPU a call", "Times ours", "Calls a second", "p99"), rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gateway", description=__doc__)
    parser.add_argument("--rounds", type=int, default=9, help="turns for each gateway (default: %(default)s)")
    rounds = parser.parse_args().rounds
    with stub.running() as provider, asyncio.Runner() as runner:
        print_table(measure(Bench(provider, Timer(runner, rounds, 0.25), AsyncExitStack())))
