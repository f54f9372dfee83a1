"""Writes text that came from a user or a server to the terminal."""

import json
import sys
from typing import TextIO

from .._core.text import printable


def say(line: str, stream: TextIO | None = None) -> None:
    """Print one line, to standard output by default. Control characters are shown, not obeyed."""
    print(printable(line), file=stream)


def say_json(value: object) -> None:
    """Print indented JSON. It is all ASCII, so no terminal or code page can act on it or damage it."""
    print(json.dumps(value, indent=2))


def tell(line: str) -> None:
    """Print one line to standard error, which has a command's progress and notices."""
    say(line, sys.stderr)
