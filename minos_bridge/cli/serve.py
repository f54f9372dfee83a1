"""Serve a provider or a pipeline over HTTP, to TypeSafe's, OpenAI's, OpenRouter's and Vercel's clients.

Callers are named under Gateway in minos.json. Further keys come from MINOS_GATEWAY_KEYS or --keys-file, and the key
for /metrics from MINOS_GATEWAY_OWNER_KEY: never from the command line, where other users can read them. Without any
caller, only programs on this machine are served.
"""

import argparse
import json
import logging
import os
import sys
import tempfile
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from .._core.imports import needs_extra
from ..config import Config
from ..minos import DecisionClient, DecisionError
from ..providers.network import is_loopback
from ..server.access import split_keys
from ..server.app import MAX_IN_FLIGHT, READ_TIMEOUT, Gateway, create_app
from ..stages import (
    LoggingDecisionClient,
    RateLimitingDecisionClient,
    SpendLimitingDecisionClient,
    events,
    reachable_clients,
)
from .failures import FAILED
from .options import add_client_options, build_client, client_overrides, declared_name, load_config
from .terminal import say

KEYS_VARIABLE = "MINOS_GATEWAY_KEYS"
OWNER_KEY_VARIABLE = "MINOS_GATEWAY_OWNER_KEY"

EXAMPLES = """\
  minos-bridge serve --provider local
  minos-bridge serve --provider typesafe --allow-model jev-1.16.0 --alias jev-1.13.0=default --port 8080
  minos-bridge serve --config minos.json --host 0.0.0.0 --workers 4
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


class _Plan(NamedTuple):
    """What a worker builds its app from. It is read once, so a worker that is restarted serves what the others do."""

    args: argparse.Namespace
    config: Config
    default: str | None
    pipelines: list[str]
    options: dict[str, Any]
    files: int


def run(args: argparse.Namespace) -> int:
    """Serve until SIGTERM or Ctrl-C."""
    config = load_config(args)
    options = _app_options(args, config)
    has_callers = bool(options["keys"] or options["callers"])
    if not (has_callers or is_loopback(args.host)):
        raise ValueError(
            f"Anyone who reaches {args.host!r} could spend your credit. Name callers in minos.json, "
            f"give client keys in {KEYS_VARIABLE} or --keys-file, or listen on 127.0.0.1."
        )
    if not 0 <= args.port <= 65535:
        raise ValueError("--port must be from 0 to 65535.")
    if args.workers < 1:
        raise ValueError("--workers must be at least 1.")
    with needs_extra("server", "The gateway"):
        from ..server import running
    running.check_uvicorn()
    default = declared_name(args, config)
    plan = _Plan(args, config, default, _pipelines(args, config, default), options, running.files_for_connections())

    with ExitStack() as stack:
        # Built here first, so that a mistake is one line and a model downloads once.
        app = stack.enter_context(_app(plan, warn=True))
        if args.workers > 1:
            del app
            stack.close()
            options["metrics_folder"] = stack.enter_context(tempfile.TemporaryDirectory(prefix="minos-metrics-"))
        build = partial(_app, plan, warn=False) if args.workers > 1 else lambda: app
        listener, url = running.listen(args.host, args.port)
        audience = "callers with a key" if has_callers else "this machine only"
        started = running.run(
            build,
            stack.enter_context(listener),
            partial(say, f"Serving on {url} to {audience}.", sys.stderr),
            workers=args.workers,
            files=plan.files,
            read_timeout=args.read_timeout,
            log=args.access_log,
        )
        return 0 if started else FAILED


def _app_options(args: argparse.Namespace, config: Config) -> dict[str, Any]:
    """The file's settings for `create_app`, with those of the command line and the environment added."""
    options = config.gateway_options()
    owner_keys = [*options.get("owner_keys", ()), *(_keys_in(OWNER_KEY_VARIABLE) or ())]
    return options | {
        "keys": _keys_in(KEYS_VARIABLE) if args.keys_file is None else _keys_in_file(args.keys_file),
        "owner_keys": owner_keys or None,
        "models": [*options.get("models", ()), *args.allow_model],
        "aliases": options["aliases"] | _aliases(args.alias),
        "pass_members": [*options.get("pass_members", ()), *args.pass_member],
        "read_timeout": args.read_timeout,
    }


def _aliases(options: list[str]) -> dict[str, str]:
    aliases: dict[str, str] = {}
    for option in options:
        name, _, target = (part.strip() for part in option.partition("="))
        if not (name and target) or aliases.setdefault(name, target) != target:
            raise ValueError(f"--alias takes NAME=TARGET, with one target for each name, not {option!r}.")
    return aliases


def _keys_in(variable: str) -> list[str] | None:
    return _not_empty(split_keys(os.environ[variable]), variable) if variable in os.environ else None


def _keys_in_file(path: str) -> list[str]:
    data = Path(path).read_bytes()
    lines = data.decode(json.detect_encoding(data), "replace").splitlines()  # PowerShell's `>` writes UTF-16
    return _not_empty([key for line in lines if (key := line.strip()) and not key.startswith("#")], path)


def _not_empty(keys: list[str], source: str) -> list[str]:
    if not keys:
        raise ValueError(f"{source} holds no key.")
    return keys


def _pipelines(args: argparse.Namespace, config: Config, default: str | None) -> list[str]:
    """The names to serve besides the default: those that were asked for, or else every pipeline that can be built."""
    if args.pipeline:
        return [*map(config.name, args.pipeline)]
    names = []
    for name in config.pipelines:
        try:
            if name != default:
                config.connect(name).close()
                names.append(name)
        except (ValueError, ImportError, OSError) as error:
            say(f"minos-bridge: the pipeline {name!r} is not served: {error}", sys.stderr)
    return names


def _app(plan: _Plan, *, warn: bool) -> Gateway:
    from ..server.running import calls_that_fit

    args, config = plan.args, plan.config
    with ExitStack() as unfinished:
        if plan.default is None:
            client = unfinished.enter_context(build_client(args))
            pipelines = config.connect_all(plan.pipelines)
        else:
            pipelines = config.connect_all([plan.default, *plan.pipelines], **client_overrides(args))
            client = pipelines[plan.default]
        for pipeline in pipelines.values():
            unfinished.enter_context(pipeline)
        if args.workers > 1:
            _check_limits_are_shared(plan, pipelines)
        calls = min(args.max_in_flight, calls_that_fit(plan.files, [client, *pipelines.values()]))
        if warn and calls < args.max_in_flight:
            say(f"minos-bridge: the limit on open files (ulimit -Hn) allows only {calls} calls in flight.", sys.stderr)
        app = create_app(client, pipelines=pipelines, max_in_flight=calls, close_clients=True, **plan.options)
        unfinished.enter_context(app)
        _load_local_models(client, pipelines.values(), warn)
        unfinished.pop_all()
    _print_warnings([client, *pipelines.values()])
    return app


def _print_warnings(pipelines: Iterable[DecisionClient]) -> None:
    """The stages' logger is silent until a program sets logging up, and here this command is that program."""
    if logging.root.handlers:  # the module of `--provider` has done so
        return
    handler = logging.StreamHandler()
    reached = (client for pipeline in pipelines for client in reachable_clients(pipeline))
    if not any(isinstance(client, LoggingDecisionClient) for client in reached):
        handler.addFilter(lambda record: getattr(record, "event_id", None) == events.CLIENT_DOWN.id)
    events.LOGGER.addHandler(handler)


def _check_limits_are_shared(plan: _Plan, pipelines: Mapping[str, DecisionClient]) -> None:
    """Each worker would allow the whole of a limit that is not in Redis."""
    problem = f"{plan.args.workers} workers would each allow the whole of the limits of"
    for caller in () if "redis_url" in plan.options else plan.options["callers"]:
        if caller.rate_limiting is not None or caller.spend_limit is not None:
            raise ValueError(f"{problem} the caller {caller.name!r}. Set Minos.Gateway.RedisUrl, or run one worker.")
    for name, pipeline in pipelines.items():
        for stage in reachable_clients(pipeline):
            if isinstance(stage, RateLimitingDecisionClient | SpendLimitingDecisionClient) and not stage.is_shared:
                section = "RateLimiting" if isinstance(stage, RateLimitingDecisionClient) else "SpendLimit"
                raise ValueError(f"{problem} the pipeline {name!r}. Give its {section} a RedisUrl, or run one worker.")


def _load_local_models(default: DecisionClient, pipelines: Iterable[DecisionClient], warn: bool) -> None:
    """Download and load them now: the first caller's SDK would give up waiting. Only the default's must succeed."""
    from ..bridge import OverUpstream
    from ..minos import Noul
    from ..providers.local import LocalDecisionClient

    reached = (client for pipeline in (default, *pipelines) for client in reachable_clients(pipeline))
    for local in dict.fromkeys(filter(None, (client.get_service(LocalDecisionClient) for client in reached))):
        try:
            OverUpstream(local).ask_sync("Ready.", {"ready": Noul("Is it ready?")})
        except DecisionError as error:
            if local is default.get_service(LocalDecisionClient):
                raise
            if warn:
                say(f"minos-bridge: a local model could not be loaded: {error}", sys.stderr)
