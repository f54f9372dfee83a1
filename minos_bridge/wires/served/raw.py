"""The members of a request as the bytes that were sent, and their parsing within limits.

A parse and a rewrite would respell a state's numbers and drop its repeated names. The bytes also make a cheap key
for what has been parsed before.
"""

import json
from collections import Counter
from collections.abc import Callable
from functools import lru_cache
from typing import Any, TypeVar

from ..._core.conversion import INTEGER_BOUND, MAX_DIGITS
from ..._core.jsons import EncodedJson, freeze, loads, raw_members

T = TypeVar("T")

MAX_VALUES = 1_000_000
"""The most JSON values in one request. Parsed, a value of three bytes takes some seventy."""

MAX_MEMBERS = 1000
"""The most members of the request object, or of a message that holds an image."""

_SHORT, _LONG = 8 << 10, 512 << 10
_VALUE_BYTES = 70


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
    found: dict[str, bytes] = {}
    for key, text in raw_members(data, name):
        if key in found:
            raise _repeated(key, name)
        if len(found) == MAX_MEMBERS:
            raise ValueError(f"{name} has more than {MAX_MEMBERS} members.")
        found[key] = text
    return found


def parsed(data: bytes | None, name: str) -> Any:
    """A member's value, or None for a missing member."""
    try:
        return None if data is None else loads(data)
    except ValueError as error:
        raise _unreadable(data or b"", name, error) from None


def state(data: bytes) -> EncodedJson:
    """The state, as its sender wrote it."""
    try:
        return EncodedJson.parse(data, "The state")
    except ValueError as error:
        raise _unreadable(data, "The state", error.with_traceback(None)) from None  # which frees what was parsed


def _unreadable(data: bytes, name: str, error: ValueError) -> ValueError:
    """The error for JSON that the parser refuses. The lenient parser reads it, so that `freeze` can name the cause."""
    freeze(json.loads(data, parse_int=lambda digits: INTEGER_BOUND if len(digits) > MAX_DIGITS else 0), name)
    return ValueError(f"{name} is not valid JSON: {error}.")


def check_distinct(data: bytes, name: str) -> None:
    """Refuse parsable JSON in which an object repeats a name, since the parser keeps only the last."""

    def check(pairs: list[tuple[str, object]]) -> None:
        if len(dict(pairs)) < len(pairs):
            raise _repeated(Counter(key for key, _ in pairs).most_common(1)[0][0], name)

    json.loads(data, object_pairs_hook=check)


def _repeated(key: str, name: str) -> ValueError:
    return ValueError(f"{name} is not valid JSON: the name {key[:100]!r} is repeated.")


def remembered(read: Callable[[bytes], T]) -> Callable[[bytes, str | None], T]:
    """`read`, keeping its latest results: many for short inputs, a few for long ones, 4 MiB of input at most.

    The second argument is the caller. Each has results of its own, or a quick reply would tell what another has sent.
    """

    def read_for(data: bytes, caller: str | None) -> T:
        return read(data)

    short, long = lru_cache(256)(read_for), lru_cache(4)(read_for)
    return lambda data, caller: (short if len(data) <= _SHORT else long if len(data) <= _LONG else read_for)(
        data, caller
    )
