"""Check that an endpoint behaves as a decision API should: seven small requests, each response read twice.

It writes conformance.json and conformance.md. The exit status is 0 when no check fails.
"""

import argparse
import sys
from contextlib import ExitStack
from datetime import UTC, datetime
from pathlib import Path

from ..conformance import Outcome, Target, run_conformance_sync
from .failures import FAILED
from .options import add_client_options, build_client, client_overrides, declared_name, file_stem, load_config
from .own_code import is_own_code
from .terminal import say

EXAMPLES = """\
  minos-bridge conformance --provider local
  minos-bridge conformance --provider systemone --base-url http://127.0.0.1:8000 --model my-model
  minos-bridge conformance --config minos.json --provider typesafe --record typesafe.json
  minos-bridge conformance --replay typesafe.json --out report
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's options."""
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--record", metavar="FILE", help="also save the exchanges as a fixture, without any key")
    mode.add_argument("--replay", metavar="FILE", help="answer from a fixture; needs no key, configuration or network")
    parser.add_argument("--out", metavar="DIR", help="the report's folder (default: minos-out/<provider>-<UTC time>)")
    add_client_options(parser)


def run(args: argparse.Namespace) -> int:
    """Run the suite, write the reports, and print the totals."""
    with ExitStack() as clients:
        target = _target(args, clients)
        report = run_conformance_sync(target, record=args.record, replay=args.replay)
    name = file_stem(report.target)  # a fixture may name its target anything
    folder = Path(args.out or f"minos-out/{name}-{datetime.now(UTC):%Y%m%d-%H%M%S}")
    say(f"{report.target}, model {report.model or 'not named'}")
    if args.record:
        say(args.record)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for file, text in (("conformance.json", report.to_json()), ("conformance.md", report.to_markdown())):
            (folder / file).write_bytes(text.encode())
            say(str(folder / file))
    finally:  # the run may have been paid for
        say(report.summary)
        for probe, check in report.rows():
            if check.outcome is Outcome.FAIL:
                say(f"{probe}:{check.id}  {check.detail}", sys.stderr)
    return FAILED if report.failed else 0


def _target(args: argparse.Namespace, clients: ExitStack) -> Target:
    if args.replay is not None and args.config is None:
        return Target.for_fixture(args.replay, provider=args.provider, model=args.model)
    config, overrides = load_config(args), client_overrides(args)
    if is_own_code(args.provider, config):
        if args.replay is not None:
            raise ValueError("--replay answers from the fixture, so it takes no code of your own.")
        return Target.for_client(clients.enter_context(build_client(args)), name=args.provider)
    name = declared_name(args, config)
    options = {"provider": args.provider} if name is None else config.connect_options(name)
    if args.replay is not None:
        declared = {**(options or {}), **overrides}
        return Target.for_fixture(args.replay, provider=declared.get("provider"), model=declared.get("model"))
    if options is None:  # a pipeline: its stages stand between the answers and any one endpoint
        return Target.for_client(clients.enter_context(config.connect(name, **overrides)), name=name)
    return Target.for_provider(name=name, **(options | overrides))
