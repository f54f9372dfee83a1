"""Check the wire formats against fixtures laid out as DIR/<wire>/<case>.json. No network is used."""

import argparse

from ..conformance.wire_fixtures import run_wire_fixtures
from .failures import FAILED
from .terminal import say

EXAMPLES = """\
  minos-bridge wires tests/fixtures/wires --every-wire
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's options."""
    parser.add_argument("directory", metavar="DIR", help="the folder that has a folder for each wire")
    parser.add_argument("--every-wire", action="store_true", help="also fail for a wire that has no folder in DIR")


def run(args: argparse.Namespace) -> int:
    """Print a line for each case, and the totals."""
    cases = run_wire_fixtures(args.directory, every_wire=args.every_wire)
    for name, problem in cases:
        say(f"pass  {name}" if problem is None else f"FAIL  {name}: {problem}")
    failed = sum(case.problem is not None for case in cases)
    say(f"{len(cases) - failed} passed, {failed} failed")
    return FAILED if failed else 0
