"""Serve a provider or a pipeline over HTTP, to TypeSafe's, OpenAI's, OpenRouter's and Vercel's clients.

Client keys come from MINOS_GATEWAY_KEYS or --keys-file, never from the command line, where other users can read
them. Without any, only programs on this machine are served.
"""

import argparse
import os
import sys
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from .._core.imports import needs_extra
from ..minos import DecisionClient
from ..providers.network import is_loopback
from ..server.app import MAX_IN_FLIGHT, READ_TIMEOUT, Gateway, create_app
from .failures import FAILED
from .options import add_client_options, build_client, declared_name, load_config
from .terminal import say

KEYS_VARIABLE = "MINOS_GATEWAY_KEYS"

EXAMPLES = """\
  minos-bridge serve --provider local
  minos-bridge serve --provider typesafe --allow-model jev-1.16.0 --alias jev-1.13.0=default --port 8080
  minos-bridge serve --config minos.json --host 0.0.0.0 --keys-file keys.txt --workers 4
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's options."""
    add = parser.add_argument
    add("--host", default="127.0.0.1", help="the address to listen on (default: %(default)s); any other needs keys")
    add("--port", type=int, default=8000, help="the port, or 0 for any free one (default: %(default)s)")
    add("--workers", metavar="N", type=int, default=1, help="how many processes serve (default: %(default)s)")
    add("--keys-file", metavar="FILE", help="the keys that callers may use, one on each line")
    add(
        "--pipeline",
        metavar="NAME",
        action="append",
        help="a configured pipeline or provider that a request's model may name (default: every pipeline)",
    )
    add("--allow-model", metavar="ID", action="append", default=[], help="another model that callers may ask for")
    add(
        "--alias",
        metavar="NAME=TARGET",
        action="append",
        default=[],
        help="serve callers who ask for NAME as if they had asked for TARGET: default, a pipeline or an allowed model",
    )
    add(
        "--pass-member",
        metavar="NAME",
        action="append",
        default=[],
        help="a member of callers' requests to pass on to the provider, such as user or provider.only",
    )
    add("--max-in-flight", metavar="N", type=int, default=MAX_IN_FLIGHT, help="for each worker (default: %(default)s)")
    add(
        "--read-timeout",
        metavar="SECONDS",
        type=float,
        default=READ_TIMEOUT,
        help="how long a caller may stall in sending or reading (default: %(default)g)",
    )
    add("--access-log", action="store_true", help="log each request's address, path and status")
    add_client_options(parser)


def run(args: argparse.Namespace) -> int:
    """Serve until SIGTERM or Ctrl-C."""
    keys = _keys(args.keys_file)
    if keys is None and not is_loopback(args.host):
        raise ValueError(
            f"Anyone who reaches {args.host!r} could spend your credit. "
            f"Give client keys in {KEYS_VARIABLE} or --keys-file, or listen on 127.0.0.1."
        )
    if not 0 <= args.port <= 65535:
        raise ValueError("--port must be from 0 to 65535.")
    if args.workers < 1:
        raise ValueError("--workers must be at least 1.")
    with needs_extra("server", "The gateway"):
        from ..server import running
    running.check_uvicorn()
    files = running.raise_open_file_limit()

    with ExitStack() as clients:
        # Built here first, so that a mistake is one line and a model downloads once.
        app = _app(args, keys, files, clients, True)
        if args.workers > 1:
            del app
            clients.close()
        build = partial(_app, args, keys, files, ExitStack(), False) if args.workers > 1 else lambda: app
        listener, url = running.listen(args.host, args.port)
        with listener:
            audience = "callers with a key" if keys else "this machine only"
            announce = partial(say, f"Serving on {url} to {audience}.", sys.stderr)
            started = running.run(
                build,
                listener,
                announce,
                workers=args.workers,
                files=files,
                read_timeout=args.read_timeout,
                log=args.access_log,
            )
            return 0 if started else FAILED


def _aliases(options: list[str]) -> dict[str, str]:
    aliases: dict[str, str] = {}
    for option in options:
        name, _, target = (part.strip() for part in option.partition("="))
        if not (name and target) or aliases.setdefault(name, target) != target:
            raise ValueError(f"--alias takes NAME=TARGET, with one target for each name, not {option!r}.")
    return aliases


def _keys(path: str | None) -> list[str] | None:
    if path is not None:
        lines = Path(path).read_text("utf-8-sig").splitlines()
        keys = [key for line in lines if (key := line.strip()) and not key.startswith("#")]
    elif KEYS_VARIABLE in os.environ:
        keys = os.environ[KEYS_VARIABLE].replace(",", " ").split()
    else:
        return None
    if not keys:
        raise ValueError(f"{path or KEYS_VARIABLE} holds no key.")
    return keys


def _app(args: argparse.Namespace, keys: list[str] | None, files: int, clients: ExitStack, warn: bool) -> Gateway:
    from ..server.running import calls_that_fit

    config = load_config(args)
    client = clients.enter_context(build_client(args))
    pipelines = {name: client} if (name := declared_name(args, config)) else {}
    for name in map(config.name, args.pipeline or config.pipelines):
        try:
            pipelines[name] = pipelines.get(name) or clients.enter_context(config.connect(name))
        except (ValueError, ImportError) as error:
            if args.pipeline:
                raise
            if warn:
                say(f"minos-bridge: the pipeline {name!r} is not served: {error}", sys.stderr)
    calls = min(args.max_in_flight, calls_that_fit(files, [client, *pipelines.values()]))
    if warn and calls < args.max_in_flight:
        say(f"minos-bridge: the limit on open files (ulimit -Hn) allows only {calls} calls in flight.", sys.stderr)
    app = create_app(
        client,
        pipelines=pipelines,
        models=args.allow_model,
        aliases=_aliases(args.alias),
        pass_members=args.pass_member,
        keys=keys,
        max_in_flight=calls,
        read_timeout=args.read_timeout,
        close_clients=True,
    )
    _load_local_model(client)
    return app


def _load_local_model(client: DecisionClient) -> None:
    """Download and load it now: the first caller's SDK would give up waiting."""
    from ..bridge import OverUpstream
    from ..minos import Noul
    from ..providers.local import LocalDecisionClient

    if (local := client.get_service(LocalDecisionClient)) is not None:
        OverUpstream(local).ask_sync("Ready.", {"ready": Noul("Is it ready?")})
