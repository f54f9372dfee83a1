"""A real Valkey or Redis server on loopback, for as long as a test needs it."""

import asyncio
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import asynccontextmanager, closing, contextmanager, suppress

import pytest

START_TIMEOUT = 30


@contextmanager
def running_valkey(*options, port=None):
    """Start an empty server and give its URL. The test is skipped where there is no server to start."""
    program = shutil.which("valkey-server") or shutil.which("redis-server")
    if program is None:
        pytest.skip("Neither valkey-server nor redis-server is on PATH.")
    port = port or free_port()
    with tempfile.TemporaryDirectory() as folder:
        command = [program, "--bind", "127.0.0.1", "--port", str(port), "--save", "", "--dir", folder, *options]
        server = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        try:
            _wait_until_listening(server, port)
            yield f"redis://127.0.0.1:{port}"
        finally:
            server.kill()
            server.wait()


@pytest.fixture(scope="module")
def valkey_url():
    """One server for the tests of a module that imports this fixture."""
    with running_valkey() as url:
        yield url


@asynccontextmanager
async def delayed(url, seconds):
    """The URL of a relay to the server that holds each request for so long, as distance would."""

    async def relay(reader, writer, delay):
        with closing(writer), suppress(OSError):
            while data := await reader.read(65536):
                await asyncio.sleep(delay)
                writer.write(data)

    async def serve(reader, writer):
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", int(url.rpartition(":")[2]))
        await asyncio.gather(relay(reader, far_writer, seconds), relay(far_reader, writer, 0))

    with closing(await asyncio.start_server(serve, "127.0.0.1", 0)) as server:
        yield f"redis://127.0.0.1:{server.sockets[0].getsockname()[1]}"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def _wait_until_listening(server, port):
    give_up = time.monotonic() + START_TIMEOUT
    while server.poll() is None and time.monotonic() < give_up:
        try:
            socket.create_connection(("127.0.0.1", port), timeout=1).close()
        except OSError:
            time.sleep(0.01)
        else:
            return
    raise RuntimeError(f"{server.args[0]} did not start on port {port} (exit status {server.returncode}).")
