"""JSON and YAML files that people write by hand: questions, configuration and fixtures."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterator
from os import PathLike
from typing import Any, NamedTuple

from .conversion import MAX_DEPTH, freeze

MAX_DOCUMENT_BYTES = 16 * 2**20
"""The largest questions file, configuration file or fixture. In YAML, also the most text once aliases are expanded."""

MAX_YAML_VALUES = 500_000
"""The most keys and values in a YAML file once its aliases are expanded."""

# Strings are matched too, so that what is inside one is left alone. An unclosed one runs to the end: one pass.
_STRING = r'"(?:[^"\\]|\\.)*+"?'
_COMMENTS = re.compile(rf"{_STRING}|//[^\r\n]*|/\*(?:.*?\*/|(?P<unclosed>.*))", re.DOTALL)
_LAST_COMMAS = re.compile(rf"{_STRING}|,(?=\s*+[}}\]])", re.DOTALL)
_NULLS = ("", "~", "null", "Null", "NULL")
_JSON_SCALAR = re.compile(r"true|True|TRUE|false|False|FALSE|-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?")
_GREATER_THAN = re.compile(r">[-+]?\d")  # `>5` is an empty block with an indentation of 5
_COLON = re.compile(r"\s*:")
_HASH_IN_TEXT = re.compile(r" #\w")
_PLAIN_TAGS = {None, "!", *(f"tag:yaml.org,2002:{name}" for name in ("str", "seq", "map"))}


def read_document(path: str | PathLike[str]) -> Any:
    """The JSON value in a file, which may have comments and trailing commas, as .NET's files may.

    Anything else that is not JSON, and a name repeated in an object, is a `ValueError` that starts with the path.
    """
    return _read(path, _parse_json)


def read_yaml(path: str | PathLike[str]) -> Any:
    """The one document in a YAML file, with every scalar as the text that was typed.

    YAML would read `no` as false, `010` as 8 and `1.10` as 1.1. Only the caller knows where text is meant, so a
    scalar that may be something else is `Unquoted`. Faults are reported as `read_document` reports them.
    """
    return _read(path, _parse_yaml)


def _read(path: str | PathLike[str], parse: Callable[[str], Any]) -> Any:
    with open(path, "rb") as file:
        data = file.read(MAX_DOCUMENT_BYTES + 1)
    if len(data) > MAX_DOCUMENT_BYTES:
        raise ValueError(f"{path} is larger than {MAX_DOCUMENT_BYTES // 2**20} MiB.")
    try:
        return parse(data.decode(json.detect_encoding(data)))
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 text (at byte {error.start}). Save it as UTF-8.") from None
    except json.JSONDecodeError as error:
        raise ValueError(f"{path} is not JSON (line {error.lineno}, column {error.colno}): {error.msg}.") from None
    except RecursionError:
        raise ValueError(f"{path} is nested too deeply.") from None
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def _parse_json(text: str) -> Any:
    text = _LAST_COMMAS.sub(_blanked, _COMMENTS.sub(_blanked, text))
    if not text.strip():
        raise ValueError("The file is empty.")
    return freeze(json.loads(text, object_pairs_hook=_members), "The file")


def _blanked(found: re.Match[str]) -> str:
    """Spaces in place of a comment or a comma, so that an error's line and column stay true."""
    return found[0] if found[0][0] == '"' or found.lastgroup else re.sub(r"[^\n]", " ", found[0])


def _members(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) != len(pairs):
        [(repeated, _)] = Counter(name for name, _ in pairs).most_common(1)
        raise ValueError(f"The key {repeated[:80]!r} is repeated in one object.")
    return members


class Unquoted(str):
    """A YAML scalar without quotes that spells null, a boolean or a JSON number."""

    __slots__ = ()

    @property
    def json_value(self) -> Any:
        """What it spells."""
        return None if self in _NULLS else json.loads(self.lower())


class Template(dict[str, Any]):
    """A YAML mapping that has an anchor, and so may stand in a file only to be used elsewhere in it."""


def with_json_scalars(value: Any, room: int = MAX_DEPTH) -> Any:
    """The value with each `Unquoted` scalar in it as what it spells."""
    if room and type(value) in (dict, Template):
        return {name: with_json_scalars(member, room - 1) for name, member in value.items()}
    if room and type(value) is list:
        return [with_json_scalars(item, room - 1) for item in value]
    return value.json_value if isinstance(value, Unquoted) else value


def _parse_yaml(text: str) -> Any:
    import yaml

    builder = _YamlBuilder(text)
    try:
        documents = builder.documents()
    except yaml.MarkedYAMLError as error:
        place = error.problem_mark and f" (line {error.problem_mark.line + 1}, column {error.problem_mark.column + 1})"
        hint = "Indent with spaces, and put quotes around text that holds ': ' or starts with a sign."
        raise ValueError(f"The file is not YAML{place or ''}: {error.problem}. {hint}") from None
    except yaml.YAMLError:
        raise ValueError("The file is not YAML: it holds a control character.") from None
    if len(documents) != 1:
        raise ValueError("The file holds several YAML documents; join them." if documents else "The file is empty.")
    return documents[0]


def _is_unquoted_text(event: Any) -> bool:
    return bool(getattr(event, "value", "")) and not event.style


class _Anchored(NamedTuple):
    value: Any
    values: int
    characters: int


class _YamlBuilder:
    """Builds values from the parser's events, counting as it goes, so that no limit is passed before it is seen."""

    def __init__(self, text: str) -> None:
        import yaml

        self.yaml = yaml
        self.events: Iterator[Any] = yaml.parse(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        self.lines = text.splitlines()
        self.anchors: dict[str, _Anchored] = {}
        self.values = self.characters = 0

    def documents(self) -> list[Any]:
        found = [self.build(event, MAX_DEPTH) for event in self.events if isinstance(event, self.yaml.NodeEvent)]
        return [document for document in found if document != ""]

    def build(self, event: Any, room: int) -> Any:
        line, values, characters = event.start_mark.line + 1, self.values, self.characters
        if isinstance(event, self.yaml.AliasEvent):
            if (anchored := self.anchors.get(name := str(event.anchor))) is None:
                raise ValueError(f"Line {line}: no anchor &{name[:80]} ends before this. Put text in quotes.")
            self.count(anchored.values, anchored.characters)
            return anchored.value
        if event.tag not in _PLAIN_TAGS:
            raise ValueError(f"Line {line}: YAML tags are not read. Put text that starts with ! in quotes.")
        self.count(1, len(value := getattr(event, "value", "")))
        if isinstance(event, self.yaml.ScalarEvent):
            if not event.style and event.tag is None and (value in _NULLS or _JSON_SCALAR.fullmatch(value)):
                value = Unquoted(value)
            elif _is_unquoted_text(event) and " " in value and self.is_followed_by(event, _HASH_IN_TEXT):
                problem = "YAML ends the text at ' #'. Put the text in quotes, or a space after a comment's #"
                raise ValueError(f"Line {line}: {problem}.")
            elif event.style == ">" and not value and _GREATER_THAN.search(self.lines[line - 1]):
                raise ValueError(f"Line {line}: YAML reads > as the start of a block. Put the text in quotes.")
        elif not room:
            raise ValueError(f"Line {line} is nested more than {MAX_DEPTH} levels deep.")
        elif isinstance(event, self.yaml.SequenceStartEvent):
            value = [self.build(item, room - 1) for item in self.children()]
        else:
            value = self.mapping(room - 1) if event.anchor is None else Template(self.mapping(room - 1))
        if event.anchor is not None:
            self.anchors[event.anchor] = _Anchored(value, self.values - values, self.characters - characters)
        return value

    def is_followed_by(self, event: Any, pattern: re.Pattern[str]) -> bool:
        end = event.end_mark
        return end.line < len(self.lines) and pattern.match(self.lines[end.line], end.column) is not None

    def children(self) -> Iterator[Any]:
        while not isinstance(event := next(self.events), self.yaml.CollectionEndEvent):
            yield event

    def mapping(self, room: int) -> dict[str, Any]:
        members: dict[str, Any] = {}
        own, value_event = set(), None
        for event in self.children():
            line, key = event.start_mark.line + 1, self.build(event, room)
            if _is_unquoted_text(value_event) and _is_unquoted_text(event) and not self.is_followed_by(event, _COLON):
                problem = "inside { }, YAML ends the text at a comma. Put the text in quotes, or a colon after each key"
                raise ValueError(f"Line {line}: {problem}.")
            value = self.build(value_event := next(self.events), room)
            if not isinstance(key, str):
                raise ValueError(f"Line {line}: a key must be text. Put text that starts with {{ or [ in quotes.")
            if key == "<<" and not getattr(event, "style", None):
                for merged in value if isinstance(value, list) else [value]:
                    if not isinstance(merged, dict):
                        raise ValueError(f"Line {line}: << takes a mapping, or a list of them.")
                    members.update({name: member for name, member in merged.items() if name not in members})
            elif key in own:
                raise ValueError(f"Line {line}: the key {key[:80]!r} is repeated in one mapping.")
            else:
                own.add(key)
                members[str(key)] = value
        return members

    def count(self, values: int, characters: int) -> None:
        self.values += values
        self.characters += characters
        if self.values > MAX_YAML_VALUES or self.characters > MAX_DOCUMENT_BYTES:
            limits = f"{MAX_YAML_VALUES:,} values or {MAX_DOCUMENT_BYTES // 2**20} MiB of text"
            raise ValueError(f"The file holds more than {limits} once its aliases are expanded.")
