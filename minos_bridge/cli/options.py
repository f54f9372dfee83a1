"""The options that say who answers, which every command shares, and the client that they describe."""

import argparse
from typing import Any

from ..config import Config
from ..minos import DecisionClient
from ..providers import PROVIDERS, connect


def add_client_options(parser: argparse.ArgumentParser) -> None:
    """Add `--provider`, `--model`, `--base-url`, `--timeout`, `--max-retries` and `--config`."""
    group = parser.add_argument_group("who answers")
    group.add_argument(
        "--provider",
        metavar="NAME",
        help="a provider or pipeline of the configuration (default: its Active one), or one of " + ", ".join(PROVIDERS),
    )
    group.add_argument("--model", metavar="ID", help="the model (default: the provider's)")
    group.add_argument("--base-url", metavar="URL", help="the provider's address")
    group.add_argument("--timeout", metavar="SECONDS", type=float, help="the limit on one attempt")
    group.add_argument("--max-retries", metavar="N", type=int, help="how often a transient failure is tried again")
    group.add_argument("--config", metavar="FILE", help="the configuration (default: minos.json, if there is one)")


def client_overrides(args: argparse.Namespace) -> dict[str, Any]:
    """The arguments of `connect` that the command line gives."""
    given = {name: getattr(args, name) for name in ("model", "base_url", "timeout", "max_retries")}
    return {name: option for name, option in given.items() if option is not None}


def load_config(args: argparse.Namespace) -> Config:
    """The configuration: `--config`, else `minos.json` if it is there, with the environment's overrides."""
    return Config.find() if args.config is None else Config.load(args.config)


def declared_name(args: argparse.Namespace, config: Config) -> str | None:
    """The configuration's name for who answers, or None when `--provider` names a built-in provider."""
    if args.config is None and not (config.providers or config.pipelines):
        if args.provider is None:
            raise ValueError("Say who answers: --provider NAME, such as --provider local, or --config FILE.")
        return None
    if args.config is None and args.provider and args.provider not in config and args.provider.lower() in PROVIDERS:
        return None
    return config.name(args.provider)


def build_client(args: argparse.Namespace, **options: Any) -> DecisionClient:
    """The client that the options describe, which the caller closes. `options` are further arguments of `connect`."""
    config, options = load_config(args), options | client_overrides(args)
    name = declared_name(args, config)
    return connect(args.provider, **options) if name is None else config.connect(name, **options)
