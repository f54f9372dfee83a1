"""Options that commands share: which client answers, and how a file is labelled."""

import argparse
import re
from collections.abc import Collection
from contextlib import suppress
from math import inf
from typing import Any

from ..config import Config
from ..minos import DecisionClient
from ..minos.batches import DEFAULT_CONCURRENCY
from ..providers import PROVIDERS, connect
from .own_code import code_version, connect_own, is_own_code


def _calls_a_second(text: str) -> float:
    count, _, unit = text.lower().partition("/")
    with suppress(ValueError, KeyError):
        if 0 < (rate := float(count) / _SECONDS_IN[unit.strip()]) < inf:
            return rate
    raise argparse.ArgumentTypeError(f"give calls a second, such as 20, or a minute, such as 1200/min; not {text!r}")


_SECONDS_IN = {"": 1, "s": 1, "sec": 1, "second": 1, "m": 60, "min": 60, "minute": 60}
_FLAG = {"action": "store_true", "default": None}
TABLE_OPTIONS: dict[str, tuple[str | None, str, dict[str, Any]]] = {
    "--input": ("FILE", "a CSV, TSV, JSON, JSON Lines, Parquet, .xlsx or plain text file: one state a row", {}),
    "--column": (
        "NAME",
        "the column that holds the state (default: text); repeat it to send several as one JSON object",
        {"action": "append"},
    ),
    "--format": (
        None,
        "the input's format (default: by its extension)",
        {"choices": ("csv", "tsv", "json", "jsonl", "parquet", "xlsx", "text")},
    ),
    "--encoding": ("NAME", "a text file's encoding, such as cp1252 or utf-16 (default: UTF-8)", {}),
    "--sheet": ("NAME", "a workbook's sheet (default: the only one that has the column)", {}),
    "--id-column": (
        "NAME",
        "the column of row ids, for a decision log or a report (a report's default: id)",
        {},
    ),
    "--erasure-key-column": ("NAME", "the column of the key that erases each row from the decision log", {}),
    "--limit": ("ROWS", "take only the first rows; a later run goes on from there", {"type": int}),
    "--concurrency": ("N", f"calls in flight at once (default: {DEFAULT_CONCURRENCY})", {"type": int}),
    "--rate": ("N", "the most calls a second, or with N/min a minute", {"type": _calls_a_second}),
    "--max-cost": ("DOLLARS", "stop, resumably, before this run costs more", {"type": float}),
    "--prices": ("FILE", "each model's price, for a provider that reports no cost", {}),
    "--max-wait": ("SECONDS", "how long to wait out an outage or a rate limit (default: 600)", {"type": float}),
    "--details": (None, "add columns for latency, tokens, cost, cache hits and the probabilities' source", _FLAG),
    "--retry-degraded": (None, "ask again the rows that a fallback answered or whose escalation failed", _FLAG),
    "--saved-only": (None, "ask nothing, and write out the answers that earlier runs saved", _FLAG),
}


def add_table_options(parser: argparse.ArgumentParser, flags: Collection[str] = TABLE_OPTIONS) -> None:
    """Add `--input` and the options that go with it, or some of them. Each is None unless it is given."""
    resuming = "Run the same command again to resume, or to retry failed rows." if "--input" in flags else None
    group = parser.add_argument_group("files", resuming)
    for flag in flags:
        metavar, summary, settings = TABLE_OPTIONS[flag]
        group.add_argument(flag, help=summary, **(settings | {"metavar": metavar} if metavar else settings))


def has_table_options(args: argparse.Namespace) -> bool:
    """Whether any of those options was given."""
    return any(getattr(args, flag[2:].replace("-", "_")) is not None for flag in TABLE_OPTIONS)


def add_client_options(parser: argparse.ArgumentParser, *, several: bool = False) -> None:
    """Add `--provider`, `--model`, `--chat`, `--base-url`, `--timeout`, `--max-retries` and `--config`."""
    group = parser.add_argument_group("who answers")
    group.add_argument(
        "--provider",
        metavar="NAME",
        action="append" if several else "store",
        help="a provider or pipeline of the configuration (default: its Active one); module:name for a client, a "
        f"pipeline or a function of your own; or one of {', '.join(PROVIDERS)}"
        + ("; repeat it to compare several with the first" if several else ""),
    )
    group.add_argument("--model", metavar="ID", help="the model (default: the provider's)")
    group.add_argument("--chat", action="store_true", default=None, help="ask the provider's chat model")
    group.add_argument("--base-url", metavar="URL", help="the provider's address")
    group.add_argument("--timeout", metavar="SECONDS", type=float, help="the limit on one attempt")
    group.add_argument("--max-retries", metavar="N", type=int, help="how often a transient failure is tried again")
    group.add_argument("--config", metavar="FILE", help="the configuration (default: minos.json, if there is one)")


def client_overrides(args: argparse.Namespace) -> dict[str, Any]:
    """The arguments of `connect` that the command line gives."""
    if args.chat and (declared := declared_name(args, load_config(args))):  # it would replace that one's chat settings
        raise ValueError(f"--chat is for a built-in provider. For {declared!r}, set Chat in the configuration.")
    options = {name: getattr(args, name) for name in ("model", "chat", "base_url", "timeout", "max_retries")}
    return {name: option for name, option in options.items() if option is not None}


def load_config(args: argparse.Namespace) -> Config:
    """The configuration: `--config`, else `minos.json` if it is there, with the environment's overrides."""
    return Config.find() if args.config is None else Config.load(args.config)


def declared_name(args: argparse.Namespace, config: Config) -> str | None:
    """The configuration's name for who answers, or None when `--provider` names a built-in provider or own code."""
    if is_own_code(args.provider, config):
        return None
    if args.config is None and not (config.providers or config.pipelines):
        if args.provider is None:
            raise ValueError("Say who answers: --provider NAME, such as --provider local, or --config FILE.")
        return None
    if args.config is None and args.provider and args.provider not in config and args.provider.lower() in PROVIDERS:
        return None
    return config.name(args.provider)


def provider_name(args: argparse.Namespace) -> str:
    """What the user calls who answers."""
    provider: str = args.provider
    return declared_name(args, load_config(args)) or (provider if ":" in provider else provider.lower())


def file_stem(name: str) -> str:
    """A provider's name as part of a file's name."""
    return re.sub(r"[^\w.-]+|^\.", "-", name)[:64]


def own_code_version(args: argparse.Namespace) -> str | None:
    """What a run must find unchanged to resume, if `--provider` names the user's own code."""
    return code_version(args.provider) if is_own_code(args.provider, load_config(args)) else None


def build_client(args: argparse.Namespace, **options: Any) -> DecisionClient:
    """The client that the options describe, which the caller closes. `options` are further arguments of `connect`."""
    config, options = load_config(args), options | client_overrides(args)
    if is_own_code(args.provider, config):
        return connect_own(args.provider, options)
    name = declared_name(args, config)
    return connect(args.provider, **options) if name is None else config.connect(name, **options)
