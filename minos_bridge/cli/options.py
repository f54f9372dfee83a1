"""The options that say who answers, which every command shares, and the client that they describe."""

import argparse
from typing import TYPE_CHECKING, Any

from ..minos import DecisionClient

if TYPE_CHECKING:
    from ..config import Config


def add_client_options(parser: argparse.ArgumentParser) -> None:
    """Add `--provider`, `--model`, `--base-url`, `--timeout`, `--max-retries` and `--config`."""
    group = parser.add_argument_group("who answers")
    group.add_argument(
        "--provider",
        metavar="NAME",
        help="a provider or pipeline of the configuration (default: its Active one), or one of: local, typesafe, "
        "openrouter, openai, vercel, cloudflare, google, ollama, llama.cpp, vllm, systemone",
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


def load_config(args: argparse.Namespace) -> "Config":
    """The configuration: `--config`, else `minos.json` if it is there, with the environment's overrides.

    Its `providers` and `pipelines` are tuples of names, `active` is a name or None, and `connect(name)` builds one.
    """
    from ..config import Config

    return Config.find() if args.config is None else Config.load(args.config)


def build_client(args: argparse.Namespace, **options: Any) -> DecisionClient:
    """The client that the options describe, which the caller closes. `options` are further arguments of `connect`."""
    from ..providers import connect

    options |= client_overrides(args)
    if args.provider is None:
        raise ValueError("Say who answers: --provider NAME, such as --provider local.")
    return connect(args.provider, **options)
