"""Runs the gateway on Uvicorn, in this process or in several. This module and `protocol` use Uvicorn's internals."""

import gc
import multiprocessing
import signal
import socket
import sys
import threading
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import uvicorn
from typing_extensions import override
from uvicorn import Config, Server
from uvicorn.config import STARTUP_FAILURE
from uvicorn.supervisors import Multiprocess

from .._core.open_files import raise_open_file_limit
from ..minos import DecisionClient
from ..providers import ChatDecisionClient, ChatOptions
from ..providers.chat import MAX_CALLS_AT_ONCE
from ..stages.base import reachable_clients, wrapped_client
from ..stages.shared_limit import expect_processes
from .app import Gateway
from .protocol import GuardedProtocol

DRAIN_TIMEOUT = 90
"""The seconds that calls in flight get to finish after SIGTERM or Ctrl-C."""

# Longer than clients and load balancers keep an idle connection, so that none posts to one as it is closed.
_KEEP_ALIVE = 75
_BACKLOG = 2048
_TESTED_UVICORN = "0.58"
_WORKER_SILENCE = 30
_YOUNG_OBJECTS = 10_000
_RESERVED_FILES = 96  # for the event loop, logs, Redis and name look-ups


def check_uvicorn() -> None:
    """Raise `ImportError` for a Uvicorn whose internals are untested, where a guard could be lost in silence."""
    if not uvicorn.__version__.startswith(f"{_TESTED_UVICORN}."):
        raise ImportError(
            f"The gateway works with Uvicorn {_TESTED_UVICORN}, and {uvicorn.__version__} is installed. "
            f"Run: pip install 'uvicorn=={_TESTED_UVICORN}.*'"
        )


def files_for_connections() -> int:
    """Raise this process's limit on open files, and return the number that connections can use."""
    return max(raise_open_file_limit() - _RESERVED_FILES, 8)


def calls_that_fit(files: int, pipelines: Iterable[DecisionClient]) -> int:
    """The most calls in flight that cannot run out of files.

    Callers' connections get half of the files. Of the other half, a call may leave a connection in the pool of each
    provider, or several for a chat model that takes any number of calls. A hedged call holds two.
    """
    reached = {id(client): client for pipeline in pipelines for client in reachable_clients(pipeline)}.values()
    pools = sum(wrapped_client(client) is None for client in reached)
    chats = (client.get_required_service(ChatOptions) for client in reached if isinstance(client, ChatDecisionClient))
    further = sum((MAX_CALLS_AT_ONCE - 1) * (options.concurrency is None) for options in chats)
    return max(1, files // 2 // max(2, pools + further))


def listen(host: str, port: int) -> tuple[socket.socket, str]:
    """A listening socket and its URL. Port 0 takes any free one."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    address = "127.0.0.1" if host.lower() == "localhost" else host  # whatever this machine's DNS says
    try:
        listener = socket.create_server((address, port), family=family, backlog=_BACKLOG)
    except OSError as error:
        # Not `os.strerror`, which knows none of Windows' socket errors.
        reason = str(error.strerror).partition(" (while attempting")[0].rstrip(".")
        raise OSError(f"Cannot listen on {host} port {port}: {reason}.") from None
    return listener, f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"


def run(
    build: Callable[[], Gateway],
    listener: socket.socket,
    on_ready: Callable[[], object],
    *,
    workers: int,
    files: int,
    read_timeout: float,
    log: bool,
) -> bool:
    """Serve until SIGTERM or Ctrl-C, then drain. With several workers, `build` is pickled and each one calls it.

    `on_ready` is called once every worker takes calls. Returns False if a worker failed to start.
    """
    protocol: Any = partial(GuardedProtocol, read_timeout=read_timeout, max_connections=files // 2)
    config = Config(
        partial(_start_worker, build, workers),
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
        supervisor.on_ready = on_ready
        supervisor.run()
        return not supervisor.failed
    # Uvicorn raises the signal again once it has drained, and a drained server has not failed.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    server = _Server(config)
    server.on_ready = on_ready
    server.run([listener])
    return server.started


def _start_worker(build: Callable[[], Gateway], workers: int) -> Gateway:
    """Build the app in the process that will serve it."""
    if workers > 1:
        expect_processes(workers)
        threading.Thread(target=_stop_with_supervisor, name="minos-bridge-supervisor-watch", daemon=True).start()
    app = build()
    # Calls in flight outlive young collections, and so cause full ones: see `benchmarks.gateway_collector`.
    gc.freeze()
    gc.set_threshold(_YOUNG_OBJECTS)
    return app


def _stop_with_supervisor() -> None:
    """Drain and end this worker when its supervisor ends, even if that is killed."""
    if (supervisor := multiprocessing.parent_process()) is not None:
        supervisor.join()
        signal.raise_signal(signal.SIGTERM)


class _Server(Server):
    on_ready: Callable[[], object]

    @override
    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        self.on_ready()


class _Supervisor(Multiprocess):
    on_ready: Callable[[], object] | None
    failed = False

    @override
    def keep_subprocess_alive(self) -> None:
        super().keep_subprocess_alive()
        if self.on_ready and all(worker.is_ready(_WORKER_SILENCE) for worker in self.processes):
            self.on_ready()
            self.on_ready = None

    @override
    def terminate_all(self) -> None:
        # Read before the workers are told to stop: the exit code for that differs between systems.
        self.failed = any(worker.exitcode == STARTUP_FAILURE for worker in self.processes)
        super().terminate_all()
        for listener in self.sockets:  # left open, it would take connections that no worker will answer
            listener.close()
