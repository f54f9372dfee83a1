"""Runs the gateway on Uvicorn, in this process or in several. This module and `protocol` use Uvicorn's internals."""

import os
import signal
import socket
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import uvicorn
from typing_extensions import override
from uvicorn import Config, Server
from uvicorn.supervisors import Multiprocess

from .app import Gateway
from .protocol import GuardedProtocol

DRAIN_TIMEOUT = 90
"""The seconds that calls in flight get to finish after SIGTERM or Ctrl-C."""

# Longer than clients and load balancers keep an idle connection, so that none posts to one as it is closed.
_KEEP_ALIVE = 75
_BACKLOG = 2048
_TESTED_UVICORN = "0.58"
_WORKER_SILENCE = 30


def check_uvicorn() -> None:
    """Raise `ImportError` for a Uvicorn whose internals are untested, where a guard could be lost in silence."""
    if not uvicorn.__version__.startswith(f"{_TESTED_UVICORN}."):
        raise ImportError(
            f"The gateway works with Uvicorn {_TESTED_UVICORN}, and {uvicorn.__version__} is installed. "
            f"Run: pip install 'uvicorn=={_TESTED_UVICORN}.*'"
        )


def listen(host: str, port: int) -> tuple[socket.socket, str]:
    """A listening socket and its URL. Port 0 takes any free one."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    address = "127.0.0.1" if host.lower() == "localhost" else host  # whatever this machine's DNS says
    try:
        listener = socket.create_server((address, port), family=family, backlog=_BACKLOG)
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise OSError(f"Cannot listen on {host} port {port}: {reason}.") from None
    return listener, f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"


def run(build: Callable[[], Gateway], listener: socket.socket, workers: int, read_timeout: float, log: bool) -> bool:
    """Serve until SIGTERM or Ctrl-C, then drain. With several workers, `build` is pickled and each one calls it.

    Returns whether every worker had started.
    """
    protocol: Any = partial(GuardedProtocol, read_timeout=read_timeout)
    config = Config(
        build,
        factory=True,
        workers=workers,
        http=protocol,
        ws="none",
        lifespan="on",
        log_level="info" if log else "warning",
        access_log=log,
        proxy_headers=False,  # or a forged X-Forwarded-For could pose as a loopback peer
        server_header=False,
        backlog=_BACKLOG,
        timeout_keep_alive=_KEEP_ALIVE,
        timeout_graceful_shutdown=DRAIN_TIMEOUT,
        timeout_worker_healthcheck=_WORKER_SILENCE,
    )
    if workers > 1:
        supervisor = _Supervisor(config, sockets=[listener])
        supervisor.run()
        return all(worker.exitcode in (0, -signal.SIGTERM) for worker in supervisor.processes)
    # Uvicorn raises the signal again once it has drained, and a drained server has not failed.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    server = Server(config)
    server.run([listener])
    return server.started


class _Supervisor(Multiprocess):
    @override
    def terminate_all(self) -> None:
        super().terminate_all()
        for listener in self.sockets:  # left open, it would take connections that no worker will answer
            listener.close()
