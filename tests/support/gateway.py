"""A gateway on loopback: in a thread around any app, or as the real command in a process of its own."""

import asyncio
import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

import httpx
import uvicorn
from prometheus_client.parser import text_string_to_metric_families

from minos_bridge.minos import DecisionImage
from minos_bridge.server.protocol import GuardedProtocol
from minos_bridge.testing import ScriptedClient

NOUL = {"q": {"type": "noul", "instructions": "Urgent?"}}
PNG = DecisionImage("image/png", b"\x89PNG\r\n\x1a\n")
ASSET = {"type": "image", "format": "png", "data_base64": PNG.base64}
IMAGE_PART = {"type": "input_image", "image_url": PNG.data_url}
FILE_PART = {"type": "file", "mediaType": "image/png", "data": {"type": "data", "data": PNG.base64}}
BOOLEAN = {"q": {"type": "boolean", "instructions": "Urgent?"}}
PREDICATE = {"type": "predicate", "instructions": "Urgent?"}


def body(state="Late.", questions=NOUL, **members):
    return json.dumps({"state": state, "questions": questions, **members}).encode()


def openai_body(given="Late.", questions=(PREDICATE,), **members):
    return json.dumps({"model": "gpt-6-luna", "input": given, "questions": questions, **members}).encode()


def vercel_body(parts=({"type": "text", "text": "Late."},), questions=BOOLEAN, **members):
    return json.dumps({"stateParts": parts, "questions": questions, **members}).encode()


RICH = {
    "/v1/systemone": body(
        ["a", {"type": "image_url", "image_url": {"url": PNG.data_url}}],
        {**NOUL, "c": {"type": "choice", "criteria": {"a": None}}, "s": {"type": "score", "criteria": ["a", "b"]}},
        assets={"a": ASSET},
        images=[PNG.base64],
        provider={"zdr": False, "only": []},
    ),
    "/v1/decisions": openai_body(
        [{"role": "user", "content": [{"type": "input_json", "data": {}}, IMAGE_PART]}],
        [
            {"type": "choice", "name": "c", "choices": [{"value": True, "description": "a"}]},
            {"type": "score", "instructions": [{"type": "input_text", "text": "a"}], "levels": [{"label": "a"}]},
        ],
    ),
    "/v4/ai/decision-model": vercel_body(
        [{"type": "text", "text": "<image 1>"}, FILE_PART, {"type": "json", "value": {"a": 1}}],
        {**BOOLEAN, "c": {"type": "choice", "criteria": {"a": None}}, "s": {"type": "score", "criteria": ["a", "b"]}},
        providerOptions={"gateway": {"user": "a"}},
    ),
}


class Held(ScriptedClient):
    """Answers once `release` is set, and notes each call that is cancelled."""

    def __init__(self):
        super().__init__(self.wait)
        self.release, self.cancelled = threading.Event(), 0

    async def wait(self, request):
        try:
            while not self.release.is_set():
                await asyncio.sleep(0.005)
        except asyncio.CancelledError:
            self.cancelled += 1
            raise
        return {}


async def send(app, key=None, path="/v1/systemone", content=None, method="POST", **headers):
    """A request straight to the app, with no socket."""
    headers = {name.replace("_", "-"): value for name, value in headers.items()} | ({"x-api-key": key} if key else {})
    async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://localhost") as client:
        return await client.request(method, path, content=content or body(), headers=headers)


def total(page, name, **labels):
    """The sum of the series of a metrics page that have these labels, as Prometheus's own parser reads them."""
    samples = [sample for family in text_string_to_metric_families(page) for sample in family.samples]
    return sum(sample.value for sample in samples if sample.name == name and labels.items() <= sample.labels.items())


def write_settings(folder, provider_url, pipeline=(), **gateway):
    """A `minos.json` with one pipeline, `main`, before the provider."""
    settings = {
        "Active": "main",
        "Providers": {"far": {"Provider": "systemone", "BaseAddress": provider_url, "Model": "default"}},
        "Pipelines": {"main": {"Client": "far", **dict(pipeline)}},
        "Gateway": gateway,
    }
    (path := folder / "minos.json").write_text(json.dumps({"Minos": settings}))
    return path


def eventually(condition, seconds=60):
    """Wait until the condition gives something true, and return that."""
    give_up = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < give_up, "It never happened."
        time.sleep(0.01)
    return found


@contextmanager
def serving(app, read_timeout=30, **limits):
    """Serve an ASGI app from a thread, and give its URL."""
    protocol = partial(GuardedProtocol, read_timeout=read_timeout, **limits)
    server = uvicorn.Server(uvicorn.Config(app, http=protocol, log_config=None, ws="none", timeout_keep_alive=60))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            eventually(lambda: server.started)
            yield url
        finally:
            server.should_exit = True
            thread.join(60)


@contextmanager
def serve_command(*options, env=None, prelude=""):
    """Run `minos-bridge serve` on a free port. The process has `url`, and `output()` for what it has printed."""
    program = f"{prelude}\nimport sys, minos_bridge.cli\nsys.exit(minos_bridge.cli.main())"
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder,
        open(log := Path(folder, "log"), "w") as output,
    ):
        command = [sys.executable, "-c", program, "serve", "--port", "0", *map(str, options)]
        process = subprocess.Popen(command, cwd=folder, env=os.environ | (env or {}), stdout=output, stderr=output)
        process.output = log.read_text
        try:
            eventually(lambda: process.poll() is not None or "Serving on" in log.read_text(), 280)
            assert process.poll() is None, log.read_text()
            process.url = re.search(r"Serving on (\S+)", log.read_text())[1]
            yield process
        finally:
            process.terminate()
            try:
                process.wait(60)
            finally:
                process.kill()


def connection(url):
    address = urlsplit(url)
    return socket.create_connection((address.hostname, address.port), timeout=60)


def head(length, extra=""):
    return f"POST /v1/systemone HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length}\r\n{extra}\r\n".encode()


def status(opened):
    """The status of the next reply on a raw connection."""
    return int(opened.recv(65536).split()[1])
