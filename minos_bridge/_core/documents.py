"""JSON files that people write by hand: questions, configuration and fixtures."""

import json
import re
from collections import Counter
from os import PathLike
from typing import Any

from .jsons import freeze

MAX_DOCUMENT_BYTES = 16 * 2**20
"""The largest questions file, configuration file or fixture."""

# Strings are matched too, so that what is inside one is left alone. An unclosed one runs to the end: one pass.
_STRING = r'"(?:[^"\\]|\\.)*+"?'
_COMMENTS = re.compile(rf"{_STRING}|//[^\r\n]*|/\*(?:.*?\*/|(?P<unclosed>.*))", re.DOTALL)
_LAST_COMMAS = re.compile(rf"{_STRING}|,(?=\s*+[}}\]])", re.DOTALL)


def read_document(path: str | PathLike[str]) -> Any:
    """The JSON value in a file, which may have comments and trailing commas, as .NET's files may.

    Anything else that is not JSON, and a name repeated in an object, is a `ValueError` that starts with the path.
    """
    with open(path, "rb") as file:
        data = file.read(MAX_DOCUMENT_BYTES + 1)
    if len(data) > MAX_DOCUMENT_BYTES:
        raise ValueError(f"{path} is larger than {MAX_DOCUMENT_BYTES // 2**20} MiB.")
    try:
        text = _LAST_COMMAS.sub(_blanked, _COMMENTS.sub(_blanked, data.decode(json.detect_encoding(data))))
        if not text.strip():
            raise ValueError("The file is empty.")
        return freeze(json.loads(text, object_pairs_hook=_members), "The file")
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 text (at byte {error.start}). Save it as UTF-8.") from None
    except json.JSONDecodeError as error:
        raise ValueError(f"{path} is not JSON (line {error.lineno}, column {error.colno}): {error.msg}.") from None
    except RecursionError:
        raise ValueError(f"{path} is nested too deeply.") from None
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def _blanked(found: re.Match[str]) -> str:
    """Spaces in place of a comment or a comma, so that an error's line and column stay true."""
    return found[0] if found[0][0] == '"' or found.lastgroup else re.sub(r"[^\n]", " ", found[0])


def _members(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) != len(pairs):
        [(repeated, _)] = Counter(name for name, _ in pairs).most_common(1)
        raise ValueError(f"The key {repeated[:80]!r} is repeated in one object.")
    return members
