"""JSON text: parsing and writing it, splitting it into its members' own text, and keeping one value as bytes."""

import gc
import io
import json
import re
import sys
from collections.abc import Callable, Iterator
from decimal import Decimal, InvalidOperation
from math import isfinite
from operator import itemgetter
from typing import Any, Self

import orjson
from pydantic_core import PydanticSerializationError, from_json, to_json

from .conversion import MAX_DEPTH, freeze, is_readable_integer, simplify
from .frozen import FrozenDict, FrozenList

__all__ = ["MAX_DEPTH", "EncodedJson", "dumps", "freeze", "is_json", "loads", "raw_items", "raw_members"]

_PIECE = 2**16
_SLICE = 256
_MANY_CHILDREN = 2**15
_SURROGATE = re.compile("[\ud800-\udfff]")
_SCALARS = frozenset({str, int, float, bool, type(None)})
_PLAIN = _SCALARS | {dict, list, tuple}
_PASS_TO_DEFAULT = orjson.OPT_PASSTHROUGH_DATACLASS | orjson.OPT_PASSTHROUGH_DATETIME | orjson.OPT_PASSTHROUGH_SUBCLASS


def loads(data: bytes | str) -> Any:
    """Parse one JSON value. Anything else, `NaN` and `Infinity` included, is a `ValueError`."""
    return from_json(data, allow_inf_nan=False, cache_strings="keys")


def _with_signed_exponents(write: Callable[..., bytes]) -> Callable[..., bytes]:
    """The writer, made to spell 1e16 as `1e+16`. Older releases leave the sign out, which would change fingerprints."""
    if write(1e16) == b"1e+16":
        return write
    might_have = re.compile(rb"e\d\d\d?(?:[,\]}]|\Z)").search
    strings_and_exponents = re.compile(rb'("(?:[^"\\]++|\\.)*+")|e(?=\d)')

    def corrected(value: object, **options: Any) -> bytes:
        data = write(value, **options)
        return strings_and_exponents.sub(lambda found: found[1] or b"e+", data) if might_have(data) else data

    return corrected


def _to_json_at_any_depth(value: object, **options: Any) -> bytes:
    """On Windows pydantic writes only 99 levels, so the outer levels of a deeper value are written here."""
    try:
        return to_json(value, **options)
    except PydanticSerializationError:
        if not isinstance(value, dict | list | tuple):
            raise
    if isinstance(value, dict):
        members = [to_json(key) + b":" + _to_json_at_any_depth(item, **options) for key, item in value.items()]
        return b"{" + b",".join(members) + b"}"
    return b"[" + b",".join([_to_json_at_any_depth(item, **options) for item in value]) + b"]"


dumps = _with_signed_exponents(_to_json_at_any_depth if sys.platform == "win32" else to_json)
"""Compact UTF-8 JSON for a value that is already known to be JSON."""

_orjson_dumps = _with_signed_exponents(orjson.dumps)


def _refuse_constant(name: str) -> None:
    raise ValueError(f"it holds {name}")


# Latin-1 maps bytes to characters one to one, so the scanner's offsets are byte offsets. It only finds where
# a value ends; whoever takes a member parses it as UTF-8.
_scan = json.JSONDecoder(parse_int=len, parse_float=len, parse_constant=_refuse_constant).raw_decode
_SPACE = "[ \t\r\n]*"
_NAME = re.compile(rf'{_SPACE}([{{,]){_SPACE}"((?:[^"\\]++|\\.)*+)"{_SPACE}:{_SPACE}').match
_END = re.compile(rf"{_SPACE}}}{_SPACE}").fullmatch
_EMPTY = re.compile(rf"{_SPACE}{{{_SPACE}}}{_SPACE}").fullmatch
_ITEM = re.compile(rf"{_SPACE}[\[,]{_SPACE}").match


def raw_members(data: bytes, name: str) -> Iterator[tuple[str, bytes]]:
    """The name and the JSON text of each member of an object, in order and with any repeated names.

    A parse and a rewrite would respell numbers and drop repeated names. Anything but a JSON object is a
    `ValueError` that starts with `name`, raised when the scan reaches the fault.
    """
    text, end = data.decode("latin-1"), 0
    try:
        if not text.isascii():
            data.decode()  # or a member that nobody parses could hold any bytes
        while (head := _NAME(text, end)) and (head[1] == "{") == (end == 0):
            key, start = head[2], head.end()
            if not key.isidentifier() or not key.isascii():
                key = loads(f'"{key}"'.encode("latin-1"))
            end = _scan(text, start)[1]
            yield key, data[start:end]
    except RecursionError:
        raise ValueError(f"{name} is nested too deeply.") from None
    except ValueError as error:
        raise ValueError(f"{name} is not valid JSON: {error}.") from None
    if not (_END(text, end) if end else _EMPTY(text)):
        raise ValueError(f"{name} is not valid JSON after byte {end}." if end else f"{name} must be a JSON object.")


def raw_items(array: bytes) -> list[bytes]:
    """The JSON text of each item of an array that `raw_members` gave."""
    text, items, end = array.decode("latin-1"), [], 0
    while (head := _ITEM(text, end)) and text[head.end()] != "]":
        end = _scan(text, head.end())[1]
        items.append(array[head.end() : end])
    return items


def is_json(item: object, room: int = MAX_DEPTH, also: Callable[[object], bool] | None = None) -> bool:
    """Whether the value would come back equal from being written as JSON and read again.

    `also` judges values of other types, for a caller whose writer and reader know more of them.
    """
    if type(item) is float:
        return isfinite(item)
    if type(item) is str:
        return item.isascii() or not _SURROGATE.search(item)
    if type(item) is int:
        return is_readable_integer(item)
    if type(item) in (dict, FrozenDict) and isinstance(item, dict):
        return room > 0 and all(type(k) is str and is_json(k) and is_json(v, room - 1, also) for k, v in item.items())
    if type(item) in (list, FrozenList) and isinstance(item, list):
        return room > 0 and all(is_json(child, room - 1, also) for child in item)
    return type(item) in _SCALARS or (also is not None and also(item))


def _write_text(text: str) -> bytes:
    """orjson reserves eight times a string's length, so long text goes in pieces. Only a copy of its buffer is kept."""
    if len(text) <= _PIECE:
        return bytes(memoryview(orjson.dumps(text)))
    written = io.BytesIO()
    written.write(b'"')
    for start in range(0, len(text), _PIECE):
        written.write(memoryview(orjson.dumps(text[start : start + _PIECE]))[1:-1])
    written.write(b'"')
    return written.getvalue()


def _write_value(value: object, name: str) -> bytes | None:
    """The bytes of `dumps(freeze(value, name))` without a Python walk, or None if `freeze` may refuse the value.

    orjson writes the value as it is, with each object that is not plain replaced as `freeze` would replace it.
    """
    simplified: dict[int, object] = {}
    # The depth is checked first, because orjson 3.13 does not limit that of tuples and overflows its stack.
    if not _is_within_limits(value, name, simplified):
        return None
    return bytes(memoryview(_orjson_dumps(value, default=lambda item: simplified[id(item)], option=_PASS_TO_DEFAULT)))


def is_safe_for_orjson(value: object) -> bool:
    """Whether orjson may be given this value of a user's: it has no cycle, deep nesting, NaN or infinity."""
    try:
        return _is_within_limits(value, "The value", {})
    except (TypeError, ValueError, OverflowError):
        return False


def _is_within_limits(value: object, name: str, simplified: dict[int, object]) -> bool:
    """Whether the value surely has no cycle, no deep nesting, and no NaN or infinity, which orjson writes as null.

    Each object that is not plain gets its replacement in `simplified`, by id. The check goes through a slice of
    one level at a time, since `gc.get_referents` lists all the children of a slice in one call.
    """
    pending: list[tuple[list[Any], int]] = [([value], 0)]
    while pending:
        level, depth = pending.pop()
        if len(level) > _SLICE:  # a slice and its children stay in the processor's cache between the passes
            pending += [(level[start : start + _SLICE], depth) for start in range(0, len(level), _SLICE)]
            continue
        kinds = set(map(type, level))
        if float in kinds and not isfinite(sum(level if len(kinds) == 1 else [x for x in level if type(x) is float])):
            return False
        if kinds <= _SCALARS:
            continue
        if depth == MAX_DEPTH:
            return False
        if not kinds <= _PLAIN:
            others = [item for item in level if type(item) not in _PLAIN]
            level = [item for item in level if type(item) in _PLAIN]
            for item in others:
                if id(item) not in simplified:
                    simplified[id(item)] = simplify(item, name)
            pending.append(([simplified[id(item)] for item in others], depth + 1))
        children = gc.get_referents(*level)
        if len(children) > _MANY_CHILDREN and _repeats_a_container(level):
            return False  # following a cycle from here would multiply the children at each turn
        pending.append((children, depth + 1))
    return True


def _repeats_a_container(level: list[Any]) -> bool:
    ids = [id(item) for item in level if type(item) not in _SCALARS and item]
    return len(set(ids)) < len(ids)


class EncodedJson:
    """One JSON value as UTF-8 bytes, which requests, wires, adapters and the cache share."""

    __slots__ = ("_hash", "_text", "data", "was_parsed")
    data: bytes
    was_parsed: bool
    """Whether the bytes are someone else's JSON text, which writing `value` again may not reproduce."""
    _text: str | None
    _hash: int | None

    def __init__(self, value: object, name: str = "The value") -> None:
        self._hash, self.was_parsed = None, False
        self._text = value if type(value) is str else None
        try:
            data = _write_value(value, name) if self._text is None else _write_text(self._text)
        except (TypeError, ValueError, OverflowError) as error:
            if not isinstance(error.__cause__, Exception | None):
                raise error.__cause__ from None  # orjson wraps a Ctrl-C that comes while it calls `default`
            data = None
        # `freeze` also takes keys that are not text, long integers and pandas' NaN, and says where a refused value is.
        self.data = data or dumps(freeze(value, name))

    @classmethod
    def parse(cls, data: bytes, name: str = "The value") -> Self:
        """Check JSON text and keep it as it is, with its own spelling of numbers and any repeated names."""
        parsed = loads(data)
        if type(parsed) is str:
            return cls(parsed, name)
        if not _is_within_limits(parsed, name, {}):
            freeze(parsed, name)  # which names what is too deep or too large
        self = cls("")
        self._text, self.data, self.was_parsed = None, data.strip(), True
        return self

    @property
    def is_text(self) -> bool:
        """Whether the value is a JSON string."""
        return self.data[0] == ord('"')

    @property
    def is_content(self) -> bool:
        """Whether the value is a string, an object or an array."""
        return self.data[0] in b'"{['

    @property
    def value(self) -> Any:
        """The value. An object or array is parsed anew each time, so changing it changes nothing here."""
        return loads(self.data) if self._text is None else self._text

    @property
    def text(self) -> str:
        """A string's own text, or the JSON text of any other value."""
        return self.value if self.is_text else self.data.decode()

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, EncodedJson):
            return NotImplemented
        return self.data == other.data or _exact(self.data) == _exact(other.data)

    def __hash__(self) -> int:
        if self._hash is None:
            # Equal decimals hash alike however they are spelled, so this text is the same for equal values.
            self._hash = hash(self.value if self.is_text else json.dumps(_exact(self.data), default=hash))
        return self._hash

    def __reduce__(self) -> tuple[Any, ...]:
        return EncodedJson.parse, (self.data,)

    def __repr__(self) -> str:
        return f"<{'text' if self.is_text else 'JSON'}, {len(self.data)} bytes>"


def _exact(data: bytes) -> object:
    """A form in which numbers compare by decimal value, members in any order, and repeated names count."""

    def exact_number(spelled: str) -> object:
        try:
            return ("number", Decimal(spelled))
        except InvalidOperation:  # an exponent of some twenty digits
            return ("number", spelled)

    def members(pairs: list[tuple[str, object]]) -> object:
        return ("object", sorted(pairs, key=itemgetter(0)))

    return json.loads(data, parse_int=exact_number, parse_float=exact_number, object_pairs_hook=members)
