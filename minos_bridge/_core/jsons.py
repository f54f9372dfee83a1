"""JSON values: checked once, frozen or serialised, and never rewritten in silence."""

import dataclasses
import gc
import io
import json
import re
from collections import deque
from collections.abc import Mapping, Sequence
from decimal import Decimal, InvalidOperation
from enum import Enum
from math import isfinite
from numbers import Integral, Real
from operator import itemgetter
from typing import Any, Self

import orjson
from pydantic_core import PydanticSerializationError, from_json, to_json, to_jsonable_python

from .checks import check_text
from .frozen import FrozenDict, FrozenList

MAX_DEPTH = 128
"""The deepest nesting of a state or an extension value. The parser stops at 200, and envelopes add a few levels."""

_PIECE = 2**16
_SLICE = 512
MAX_DIGITS = 4300
"""The most digits of an integer, which is the most that the parser, or Python's own, reads back."""

_TOO_LONG: int = 10**MAX_DIGITS
_SURROGATE = re.compile("[\ud800-\udfff]")
_SCALARS = frozenset({str, int, float, bool, type(None)})
_PLAIN = _SCALARS | {dict, list}


def loads(data: bytes | str) -> Any:
    """Parse one JSON value. Anything else, `NaN` and `Infinity` included, is a `ValueError`."""
    return from_json(data, allow_inf_nan=False, cache_strings="keys")


def dumps(checked: object) -> bytes:
    """Compact UTF-8 JSON for a value that is already known to be JSON."""
    return to_json(checked)


def freeze(given: Any, name: str, max_depth: int = MAX_DEPTH) -> Any:
    """A read-only JSON copy of plain values, pydantic models and dataclasses.

    What JSON cannot hold is a `ValueError` or `TypeError` that starts with `name`.
    """

    def convert(item: Any, room: int) -> Any:
        if isinstance(item, Enum):
            return convert(item.value, room)
        if isinstance(item, str):
            return check_text(item, name)
        if item is None or isinstance(item, bool):
            return item
        if isinstance(item, int | Integral):
            return _readable(int(item), name)
        if isinstance(item, float | Real):
            return _finite(float(item), name)
        if hasattr(type(item), "model_dump"):
            return convert(_dump_model(item, name), room)
        if dataclasses.is_dataclass(type(item)):
            return convert({field.name: getattr(item, field.name) for field in dataclasses.fields(item)}, room)
        if isinstance(item, bytes | bytearray | memoryview | set | frozenset) or hasattr(item, "__next__"):
            raise TypeError(f"{name} holds a {type(item).__name__}, which has no one JSON form.")
        if not isinstance(item, Mapping | Sequence):
            return _leaf(item, name)
        if not room:
            raise ValueError(f"{name} is nested more than {max_depth} levels deep.")
        if isinstance(item, Sequence):
            return FrozenList([convert(each, room - 1) for each in item])
        members = FrozenDict({_member_name(key, name): convert(each, room - 1) for key, each in item.items()})
        if len(members) != len(item):
            raise ValueError(f"{name} has two keys that JSON spells alike, such as 1 and '1'.")
        return members

    return convert(given, max_depth)


def _finite(item: float, name: str) -> float:
    if isfinite(item):
        return item
    raise ValueError(f"{name} holds {'NaN' if item != item else 'infinity'}, which JSON cannot hold.")


def _readable(item: int, name: str) -> int:
    if abs(item) < _TOO_LONG:
        return item
    raise ValueError(f"{name} holds an integer of more than {MAX_DIGITS} digits.")


def _member_name(key: object, name: str) -> str:
    if isinstance(key, str):
        return check_text(key, name)
    scalar = freeze(key, name, 1)
    if isinstance(scalar, dict | list):
        raise TypeError(f"{name} has a key of type {type(key).__name__}, which JSON cannot hold.")
    return scalar if isinstance(scalar, str) else json.dumps(scalar)


def _leaf(item: object, name: str) -> Any:
    """A date, UUID, decimal or the like, as pydantic writes it."""
    if isinstance(item, Decimal) and not item.is_finite():
        _finite(float("nan" if item.is_nan() else "inf"), name)
    try:
        return freeze(to_jsonable_python(item), name)
    except PydanticSerializationError:
        raise TypeError(f"{name} holds a {type(item).__name__}, which is not a JSON value.") from None


def _dump_model(model: Any, name: str) -> Any:
    # In JSON mode pydantic turns some NaNs into null, so they are looked for in the Python dump.
    pending = [model.model_dump()]
    while pending:
        item = pending.pop()
        if isinstance(item, float):
            _finite(item, name)
        elif isinstance(item, str):
            check_text(item, name)
        elif isinstance(item, dict):
            if None in item:
                raise ValueError(f"{name} holds a model with None as a key, which pydantic would write as 'None'.")
            pending += [*item, *item.values()]
        elif isinstance(item, list | tuple | set | frozenset | deque):
            pending += item
    return model.model_dump(mode="json")


def is_json(item: object, room: int = MAX_DEPTH) -> bool:
    """Whether the value would come back equal from being written as JSON and read again."""
    if type(item) is float:
        return isfinite(item)
    if type(item) is str:
        return item.isascii() or not _SURROGATE.search(item)
    if type(item) is int:
        return abs(item) < _TOO_LONG
    if type(item) in (dict, FrozenDict) and isinstance(item, dict):
        return room > 0 and all(type(k) is str and is_json(k) and is_json(v, room - 1) for k, v in item.items())
    if type(item) in (list, FrozenList) and isinstance(item, list):
        return room > 0 and all(is_json(each, room - 1) for each in item)
    return type(item) in _SCALARS


def _write_state(given: object) -> bytes:
    """As `dumps`, in a third of the time, which counts for a large state. Keys that are not text are refused.

    orjson reserves eight times a string's length, and 4 kB at the least. So long text goes in pieces, and only a
    copy of the result is kept.
    """
    if type(given) is not str or len(given) <= _PIECE:
        return bytes(memoryview(orjson.dumps(given)))
    written = io.BytesIO()
    written.write(b'"')
    for start in range(0, len(given), _PIECE):
        written.write(memoryview(orjson.dumps(given[start : start + _PIECE]))[1:-1])
    written.write(b'"')
    return written.getvalue()


def _needs_no_conversion(given: object, check_floats: bool) -> bool:
    """Whether `freeze` would give back an equal value, for one that has no cycle and only text keys.

    This spares a large state a walk in Python: `gc.get_referents` lists a whole level's children in one call.
    """
    pending: list[tuple[list[Any], int]] = [([given], 0)]
    while pending:
        level, depth = pending.pop()
        if len(level) > 8 * _SLICE:  # a slice and its children stay in the processor's cache between the passes
            pending += [(level[start : start + _SLICE], depth) for start in range(0, len(level), _SLICE)]
            continue
        kinds = set(map(type, level))
        if not kinds <= _PLAIN:
            return False
        if check_floats and float in kinds and not isfinite(sum([each for each in level if type(each) is float])):
            return False
        if not kinds <= _SCALARS:
            if depth == MAX_DEPTH:
                return False
            pending.append((gc.get_referents(*level), depth + 1))
    return True


class EncodedJson:
    """One JSON value as UTF-8 bytes, which requests, wires, adapters and the cache share."""

    __slots__ = ("_text", "data")
    data: bytes
    _text: str | None

    def __init__(self, given: object, name: str = "The value") -> None:
        self._text = given if type(given) is str else None
        if type(given) in _PLAIN:
            try:
                self.data = _write_state(given)
            except orjson.JSONEncodeError:
                pass  # `freeze` converts it, or says why not without quoting it
            else:
                # orjson writes NaN and infinity as null.
                if self._text is not None or _needs_no_conversion(given, check_floats=b"null" in self.data):
                    return
        self.data = dumps(freeze(given, name))

    @classmethod
    def parse(cls, data: bytes, name: str = "The value") -> Self:
        """Check JSON text and keep it as it is, with its own spelling of numbers and any repeated names."""
        parsed = loads(data)
        if type(parsed) is str:
            return cls(parsed, name)
        if not _needs_no_conversion(parsed, check_floats=True):
            freeze(parsed, name)  # which names what is too deep or too large
        self = cls(None)
        self.data = data.strip()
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
        return hash(self.value) if self.is_text else 0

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
