"""The members of a JSON object as the bytes that were sent.

A parse and a rewrite would respell a state's numbers and drop its repeated names. The bytes also make a cheap key
for what has been parsed before.
"""

import json
import re
from collections.abc import Callable, Container
from functools import lru_cache
from typing import Any, TypeVar

from ..._core.jsons import loads

T = TypeVar("T")

MAX_VALUES = 1_000_000
"""The most JSON values in one request. Parsed, a value of three bytes takes some seventy."""

MAX_MEMBERS = 1000
"""The most members of the request object, or of a message that holds an image."""

_SHORT = 8 << 10
_VALUE_BYTES = 70


def _no_constant(name: str) -> None:
    raise ValueError(f"it holds {name}")


# Latin-1 maps bytes to characters one to one, so the scanner's offsets are byte offsets. It only finds where
# a value ends; whoever takes a member parses it as UTF-8.
_scan = json.JSONDecoder(parse_int=len, parse_float=len, parse_constant=_no_constant).raw_decode
_SPACE = "[ \t\r\n]*"
_NAME = re.compile(rf'{_SPACE}([{{,]){_SPACE}"((?:[^"\\]++|\\.)*+)"{_SPACE}:{_SPACE}').match
_END = re.compile(rf"{_SPACE}}}{_SPACE}").fullmatch
_EMPTY = re.compile(rf"{_SPACE}{{{_SPACE}}}{_SPACE}").fullmatch
_ITEM = re.compile(rf"{_SPACE}[\[,]{_SPACE}").match


def too_many_values(data: bytes) -> bool:
    """Whether the JSON text holds more than `MAX_VALUES` values, found without building them."""
    if len(data) <= MAX_VALUES:
        return False
    plain = data.replace(b"\\\\", b"").replace(b'\\"', b"")
    if plain.count(b'"') > 4 * MAX_VALUES:  # a value has two strings at most: its name and itself
        return True
    outside_strings = b"".join(plain.split(b'"')[::2])
    return sum(map(outside_strings.count, b",[{")) > MAX_VALUES


def parsed_size(data: bytes) -> int:
    """About how many bytes the JSON text takes once parsed, or 0 for a short text, which is not worth counting."""
    return 0 if len(data) <= _SHORT else _VALUE_BYTES * min(sum(map(data.count, b",[{")), MAX_VALUES)


def members(data: bytes, name: str) -> dict[str, bytes]:
    """Each member's JSON text. Anything but an object with distinct names is a `ValueError` that starts with `name`."""
    text, found, at = data.decode("latin-1"), dict[str, bytes](), 0
    try:
        if not text.isascii():
            data.decode()  # or a member that nobody takes could hold any bytes
        while len(found) <= MAX_MEMBERS and (head := _NAME(text, at)) and (head[1] == "{") == (at == 0):
            key, start = head[2], head.end()
            if not key.isidentifier() or not key.isascii():
                key = loads(f'"{key}"'.encode("latin-1"))
            _check_new(key, found)
            found[key] = value = data[start : _scan(text, start)[1]]
            at = start + len(value)
    except RecursionError:
        raise ValueError(f"{name} is nested too deeply.") from None
    except ValueError as error:
        raise ValueError(f"{name} is not valid JSON: {error}.") from None
    if len(found) > MAX_MEMBERS:
        raise ValueError(f"{name} has more than {MAX_MEMBERS} members.")
    if _END(text, at) if at else _EMPTY(text):
        return found
    raise ValueError(f"{name} is not valid JSON after byte {at}." if at else f"{name} must be a JSON object.")


def items(array: bytes) -> list[bytes]:
    """Each item's JSON text, of an array that `members` gave."""
    text, found, at = array.decode("latin-1"), [], 0
    while (head := _ITEM(text, at)) and text[head.end()] != "]":
        at = _scan(text, head.end())[1]
        found.append(array[head.end() : at])
    return found


def parsed(data: bytes | None, name: str) -> Any:
    """A member's value, or None for a missing member."""
    try:
        return None if data is None else loads(data)
    except ValueError as error:
        raise unreadable(error, name) from None


def check_distinct(data: bytes, name: str) -> None:
    """Refuse parsable JSON in which an object repeats a name, since the parser keeps only the last."""

    def check(pairs: list[tuple[str, object]]) -> None:
        seen: set[str] = set()
        for key, _ in pairs:
            _check_new(key, seen)
            seen.add(key)

    try:
        json.loads(data, object_pairs_hook=check)
    except ValueError as error:
        raise unreadable(error, name) from None


def _check_new(key: str, seen: Container[str]) -> None:
    if key in seen:
        raise ValueError(f"the name {key[:100]!r} is repeated")


def unreadable(error: ValueError, name: str) -> ValueError:
    """The error for a member that the parser, or a check after it, refused."""
    if str(error).startswith(name):
        return error
    deep = str(error).startswith("recursion limit")
    return ValueError(f"{name} is nested too deeply." if deep else f"{name} is not valid JSON: {error}.")


def remembered(read: Callable[[bytes], T]) -> Callable[[bytes], T]:
    """`read`, keeping its latest results: many for short inputs, a few for long ones, 4 MiB of input at most."""
    short, long = lru_cache(256)(read), lru_cache(4)(read)
    return lambda data: (short if len(data) <= _SHORT else long if len(data) <= 512 << 10 else read)(data)
