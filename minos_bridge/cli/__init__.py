"""The `minos-bridge` command.

A command is the module of its name, imported only when it runs. It has `EXAMPLES`, `add_arguments(parser)` and
`run(args)`, which returns the exit status; its docstring heads its `--help`. It reports bad input by raising:
`failures` turns the exception into one line and a status.
"""

import argparse
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

from .._version import __version__
from .failures import reported

__all__ = ["main"]

_COMMANDS = {
    "ask": "ask questions about a text, or about each row of a file",
    "eval": "label a file that has true labels with one provider or several, and report",
    "report": "report on stored answers: labelled files, decision logs or Minos.NET's runs",
    "export": "turn a decision log's confirmed decisions into a data set",
    "serve": "run the HTTP gateway",
    "key": "make a key for a caller of the gateway",
    "conformance": "check that an endpoint behaves as a decision API should",
    "wires": "check the wire formats against a folder of fixtures",
}

_EXAMPLES = """\
  minos-bridge ask --provider local --questions examples/questions.json < examples/ticket.txt
  minos-bridge ask --provider typesafe --noul "Is this urgent?" "The site is down."
  minos-bridge eval --provider local --questions examples/questions.json --input examples/labelled.csv --out results
  minos-bridge conformance --provider systemone --base-url http://127.0.0.1:8000 --model my-model
  minos-bridge ask --help
"""


class _Parser(argparse.ArgumentParser):
    def __init__(self, prog: str, description: str | None, examples: str) -> None:
        super().__init__(
            prog,
            description=description,
            epilog=f"examples:\n{examples}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )

    def error(self, message: str) -> NoReturn:
        raise ValueError(f"{message} (see '{self.prog} --help')")


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status."""
    return reported(lambda: _run(sys.argv[1:] if argv is None else argv))


def _run(argv: Sequence[str]) -> int:
    listed = "".join(f"\n  {name:<13}{summary}" for name, summary in _COMMANDS.items())
    parser = _Parser(
        "minos-bridge",
        f"Ask, evaluate, serve and check decision models.\n\ncommands:{listed}",
        _EXAMPLES,
    )
    parser.add_argument("--version", action="version", version=f"minos-bridge {__version__}")
    parser.add_argument("command", choices=_COMMANDS, metavar="COMMAND", help="one of the commands above")
    name = parser.parse_args(argv[:1] or ["--help"]).command

    command = import_module(f".{name}", __name__)
    parser = _Parser(f"minos-bridge {name}", command.__doc__, command.EXAMPLES)
    command.add_arguments(parser)
    status: int = command.run(parser.parse_args(argv[1:]))
    return status
