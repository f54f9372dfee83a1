"""A real Valkey or Redis server on loopback, for as long as a test needs it."""

import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager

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
