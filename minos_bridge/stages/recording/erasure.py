"""Takes decisions out of a log's file, with every byte that belongs to them."""

import contextlib
import os
from collections.abc import Iterator
from typing import Any

from pydantic_core import from_json

from ..._core.jsons import dumps
from . import log_file


def erase(path: str, member: str, value: str) -> int:
    """Remove the records whose `member` has this value, and their outcomes. The result counts the decisions."""
    with log_file.locked(path):
        with contextlib.suppress(FileNotFoundError):  # an erasure that was killed left a copy of the data there
            os.remove(log_file.draft_of(path))
        if not os.path.exists(path):
            return 0
        decisions: set[str] = set()
        found = False
        for _, line, matches in _marked(path, member, value):
            found |= matches
            if line.get("kind") == "record" and isinstance(decision := line.get("decisionId"), str):
                # A later record under the same id replaces the earlier one, and the outcomes are then its own.
                (decisions.add if matches else decisions.discard)(decision)
        if found:
            kept = (
                piece
                for piece, line, matches in _marked(path, member, value)
                if not (matches or (isinstance(decision := line.get("decisionId"), str) and decision in decisions))
            )
            log_file.replace(path, kept)
    return len(decisions)


def _marked(path: str, member: str, value: str) -> Iterator[tuple[bytes, dict[str, Any], bool]]:
    """Each piece of the file, what can be read of its line, and whether that line has the value."""
    spelled = dumps({member: value})[1:-1]
    last, line, matches = 0, {}, False
    with open(path, "rb") as file:
        for number, _, piece in log_file.pieces(file):
            if number != last:
                last, line = number, _readable_part(piece)
                matches = line.get(member) == value if line else spelled in piece
            yield piece, line, matches


def _readable_part(piece: bytes) -> dict[str, Any]:
    """A line that was cut short or damaged still holds someone's data."""
    try:
        parsed = from_json(piece.rstrip(), allow_partial=True, cache_strings="keys")
    except ValueError:
        return {}
    return parsed if isinstance(parsed, dict) else {}
