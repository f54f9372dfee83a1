"""One gateway worker under 32 connections, beside a bare relay and, when it is on PATH, LiteLLM's proxy."""

import asyncio
import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from . import cases
from .contenders import KEY, Bench, request_body
from .report import Goal
from .timing import Call

CONNECTIONS = 32
_START_SECONDS = 180
_LITELLM_FILES = ("ANTHROPIC_BETA_HEADERS", "AUTOROUTER_PRESETS", "BLOG_POSTS", "MODEL_COST_MAP", "POLICY_TEMPLATES")
_CLIENT_KEY = f"sk-{secrets.token_hex(24)}"


def _start(stack: ExitStack, command: list[str], **variables: str) -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [*command, "--host", "127.0.0.1", "--port", str(port)]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = stack.enter_context(subprocess.Popen(command, env=os.environ | variables, **quiet))
    stack.callback(process.terminate)
    give_up = time.monotonic() + _START_SECONDS
    while process.poll() is None and time.monotonic() < give_up:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return port
        time.sleep(0.1)
    raise RuntimeError(f"This did not start: {' '.join(command)}")


def _load(port: int, stack: ExitStack) -> Call:
    """Raw requests on kept connections: an HTTP client here would take the CPU that the gateway needs."""
    head = f"POST /v1/systemone HTTP/1.1\r\nHost: 127.0.0.1\r\nAuthorization: Bearer {_CLIENT_KEY}\r\n"
    before, _, after = request_body(7).partition(b"7")
    template = f"{head}Content-Type: application/json\r\nContent-Length: %d\r\n\r\n%b".encode()
    idle: list[tuple[asyncio.StreamReader, asyncio.StreamWriter, float]] = []
    stack.callback(lambda: [writer.close() for _, writer, _ in idle])

    async def call(number: int) -> None:
        while idle and idle[-1][2] < time.monotonic() - 2:  # the server may be about to close it
            idle.pop()[1].close()
        reader, writer, *_ = idle.pop() if idle else await asyncio.open_connection("127.0.0.1", port)
        body = b"%b%d%b" % (before, number, after)
        writer.write(template % (len(body), body))
        reply = (await reader.readuntil(b"\r\n\r\n")).lower()
        content = await reader.readexactly(int(reply.partition(b"content-length:")[2].partition(b"\r")[0]))
        if not reply.startswith(b"http/1.1 200"):
            raise RuntimeError(content.decode())
        idle.append((reader, writer, time.monotonic()))

    return call


def _litellm(stack: ExitStack, program: str, url: str) -> int:
    config = Path(stack.enter_context(tempfile.TemporaryDirectory()), "litellm.yaml")
    provider = {"model": "typesafe/jev-latest", "api_base": url, "api_key": KEY}
    config.write_text(json.dumps({"model_list": [{"model_name": "jev-latest", "litellm_params": provider}]}))
    offline = {f"LITELLM_LOCAL_{name}": "True" for name in _LITELLM_FILES}
    return _start(stack, [program, "--config", str(config)], LITELLM_MASTER_KEY=_CLIENT_KEY, **offline)


def gateways(bench: Bench) -> Iterator[Goal]:
    """Calls a second through each."""
    url = bench.url(cases.triage())
    serve = [sys.executable, "-m", "minos_bridge", "serve", "--provider", "typesafe", "--base-url", url]
    relay = [sys.executable, "-m", "uvicorn", "benchmarks.relay:app", "--no-access-log", "--lifespan", "off"]
    with ExitStack() as stack:
        ports = {
            "ours": _start(stack, serve, TYPESAFE_API_KEY=KEY, MINOS_GATEWAY_KEYS=_CLIENT_KEY),
            "bare relay": _start(stack, relay, RELAY_TO=f"{url}/v1/systemone"),
        }
        if program := shutil.which("litellm"):
            ports["LiteLLM"] = _litellm(stack, program, url)
        times = bench.timer.compare({name: _load(port, stack) for name, port in ports.items()}, CONNECTIONS, stretch=8)
    ours = times.pop("ours").rate
    for name, timing in times.items():
        ratio, goal, unit = (ours / timing.rate, 40, "x") if name == "LiteLLM" else (100 * ours / timing.rate, 60, "%")
        measure = f"Gateway calls/s, one worker, {CONNECTIONS} connections"
        yield Goal(measure, f"{ours:,.0f}", f"{name} {timing.rate:,.0f}", ratio, goal, unit)
