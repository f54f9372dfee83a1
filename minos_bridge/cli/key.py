"""Make a key for a caller of the gateway, or for its owner.

The key goes to standard output, and is kept nowhere. The setting with its hash, for minos.json, goes to standard error.
"""

import argparse
import json
import secrets
import sys

from ..server.access import key_hash
from ..server.callers import check_caller_name
from .terminal import say, say_json

EXAMPLES = """\
  minos-bridge key support
  minos-bridge key --owner > owner-key.txt
  minos-bridge key support --json
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's options."""
    whose = parser.add_mutually_exclusive_group(required=True)
    whose.add_argument("name", nargs="?", metavar="NAME", help="the caller's name")
    whose.add_argument("--owner", action="store_true", help="make the owner's key, which opens /metrics")
    parser.add_argument("--json", action="store_true", help="print the key and its hash as JSON, and nothing else")


def run(args: argparse.Namespace) -> int:
    """Print a new key."""
    name, place = ("Owner", "") if args.owner else (check_caller_name(args.name), ".Callers")
    key = f"mbk_{secrets.token_hex(32)}"
    if args.json:
        say_json({"key": key, "keyHash": key_hash(key)})
        return 0
    say(key)
    say(f"The key is shown only now. Put this in minos.json under Minos.Gateway{place}, and restart:", sys.stderr)
    say(f"  {json.dumps(name)}: {json.dumps({'KeyHash': key_hash(key)})}", sys.stderr)
    return 0
