"""Writing and reading JSON text in which some values keep their own spelling."""

import json
import re
from dataclasses import dataclass
from typing import Any

from .._core.jsons import EncodedJson, dumps, loads

_NAME = re.compile(r'\s*[{,]\s*("[^"\\]*+(?:\\.[^"\\]*+)*+")\s*:\s*')
_DECODER = json.JSONDecoder()


@dataclass(slots=True)
class Spelled:
    """JSON text that is written as it is."""

    text: str


def indented(item: object, line: str = "\n") -> str:
    """The JSON text of the item, two spaces a level. `line` starts each of its own lines."""
    if isinstance(item, Spelled):
        return item.text
    inner = line + "  "
    if item and isinstance(item, dict):
        members = (f"{inner}{dumps(name).decode()}: {indented(each, inner)}" for name, each in item.items())
        return "{" + ",".join(members) + line + "}"
    if item and isinstance(item, list):
        return "[" + ",".join(inner + indented(each, inner) for each in item) + line + "]"
    return dumps(item).decode()


def keep_state(given: Any, source: str, path: tuple[str, ...]) -> None:
    """Put the state's own text in the place of its parsed value, which has lost repeated names and long numbers."""
    if not isinstance(given, dict):
        return
    spellings, end = {}, 0
    while member := _NAME.match(source, end):
        end = _DECODER.raw_decode(source, member.end())[1]
        if (name := loads(member[1])).lower() == path[0]:
            spellings[name] = source[member.end() : end]
    for name, spelled in spellings.items():
        if path[1:]:
            keep_state(given[name], spelled, path[1:])
        else:
            given[name] = EncodedJson.parse(spelled.encode(), "The state")
