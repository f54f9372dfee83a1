"""Converts users' objects to read-only JSON values. Nothing is rewritten in silence: it is converted or refused.

NumPy and pandas objects are recognised through `sys.modules`, so neither library is ever imported here.
"""

import dataclasses
import json
import sys
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from decimal import Decimal
from enum import Enum
from math import isfinite
from numbers import Integral, Real
from typing import Any

from pydantic_core import PydanticSerializationError, from_json, to_jsonable_python

from .checks import check_text, type_name
from .frozen import FrozenDict, FrozenList

MAX_DEPTH = 128
"""The deepest nesting of a state or an extension value. The parser stops at 200, and envelopes add a few levels."""

MAX_DIGITS = 4300
"""The most digits of an integer, which is the most that the parser, or Python's own, reads back."""

INTEGER_BOUND: int = 10**MAX_DIGITS

_SURELY_READABLE = INTEGER_BOUND // 10
_SHOWN_STEPS = 8
_PLACES_OF_UNIT = {"ns": 9, "ps": 12, "fs": 15, "as": 18}


class TooDeep(ValueError):
    """A value is nested more deeply than its limit allows."""


def freeze(value: Any, name: str, max_depth: int = MAX_DEPTH) -> Any:
    """A read-only JSON copy of plain values, pydantic models, dataclasses, named rows, and NumPy and pandas values.

    What JSON cannot hold is a `ValueError` or `TypeError` that starts with `name` and gives the value's type and
    place. NaN is refused, except inside a pandas object, where it marks a missing value and becomes null.
    """
    return _Converter(name, max_depth).run(value, nan_is_null=False)


def cell_to_json(value: Any, name: str = "The cell") -> Any:
    """As `freeze`, for a cell or a row of a table: NaN is a missing value there, and becomes None."""
    return _Converter(name, MAX_DEPTH).run(value, nan_is_null=True)


def is_readable_integer(number: int) -> bool:
    """Whether the parser reads this integer back. Older releases count a minus sign among its digits."""
    try:
        return abs(number) < _SURELY_READABLE or (abs(number) < INTEGER_BOUND and from_json(str(number)) == number)
    except ValueError:
        return False


class _Converter:
    def __init__(self, name: str, max_depth: int) -> None:
        self.name = name
        self.max_depth = max_depth
        self.place: list[object] = []  # filled from the inside out, as an error passes up

    def run(self, value: Any, nan_is_null: bool) -> Any:
        try:
            return self.convert(value, self.max_depth, nan_is_null)
        except (TypeError, ValueError) as error:
            if not self.place or isinstance(error, TooDeep):
                raise
            steps = [f"[{step[:40] if isinstance(step, str) else step!r}]" for step in reversed(self.place)]
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(f"{error} It is at {''.join(steps[:_SHOWN_STEPS])}.") from None

    def convert(self, item: Any, room: int, nan_is_null: bool) -> Any:
        kind = type(item)
        if kind is str:
            return check_text(item, self.name)
        if item is None or kind is bool:
            return item
        if kind is float:
            return None if nan_is_null and item != item else self.finite(item)
        if kind is int:
            if not is_readable_integer(item):
                raise ValueError(f"{self.name} holds an integer of more than {MAX_DIGITS} digits.")
            return item
        if kind is list or kind is FrozenList:
            return FrozenList(self.children(enumerate(item), room, nan_is_null))
        if kind is dict or kind is FrozenDict:
            return self.members([*item], item.values(), room, nan_is_null)
        nan_is_null = nan_is_null or _is_pandas(item)
        if (names := _column_names(item)) is not None:
            return self.members(names, item, room, nan_is_null)
        return self.convert(self.simplified(item), room, nan_is_null)

    def children(self, pairs: Iterable[tuple[object, Any]], room: int, nan_is_null: bool) -> list[Any]:
        if not room:
            raise TooDeep(f"{self.name} is nested more than {self.max_depth} levels deep.")
        converted = []
        for step, child in pairs:
            try:
                converted.append(self.convert(child, room - 1, nan_is_null))
            except (TypeError, ValueError):
                self.place.append(step)
                raise
        return converted

    def members(self, keys: Iterable[Any], values: Iterable[Any], room: int, nan_is_null: bool) -> FrozenDict[Any]:
        names = [check_text(key, self.name) if isinstance(key, str) else self.key_text(key) for key in keys]
        children = self.children(zip(names, values, strict=True), room, nan_is_null)
        members = FrozenDict(zip(names, children, strict=True))
        if len(members) != len(names):
            raise ValueError(f"{self.name} has two keys that JSON spells alike, such as 1 and '1', or a repeated one.")
        return members

    def key_text(self, key: object) -> str:
        scalar = freeze(key, self.name)
        if isinstance(scalar, dict | list):
            raise TypeError(f"{self.name} has a key of type {type_name(key)}, which JSON cannot hold.")
        return scalar if isinstance(scalar, str) else json.dumps(scalar)

    def finite(self, number: float) -> float:
        if isfinite(number):
            return number
        raise ValueError(f"{self.name} holds {'NaN' if number != number else 'infinity'}, which JSON cannot hold.")

    def simplified(self, item: Any) -> Any:
        """The object one step nearer to a plain value. What it contains is converted afterwards."""
        if isinstance(item, Enum):
            return item.value
        if isinstance(item, str):
            return check_text(item, self.name)
        if (numpy := sys.modules.get("numpy")) and isinstance(item, numpy.ndarray | numpy.generic):
            return self.from_numpy(item, numpy)
        if isinstance(item, Integral):
            return int(item)
        if isinstance(item, Real):
            return float(item)
        if isinstance(item, Decimal) and not item.is_finite():
            return float("nan" if item.is_nan() else "inf")
        if _is_missing_date(item):
            return None
        if _is_pandas(item) and (pandas := sys.modules["pandas"]):
            if item is pandas.NA:
                return None
            if isinstance(item, pandas.Period | pandas.Interval):
                return str(item)
        if hasattr(type(item), "model_dump"):
            return self.from_model(item)
        if dataclasses.is_dataclass(type(item)):
            return {field.name: getattr(item, field.name) for field in dataclasses.fields(item)}
        if isinstance(item, bytes | bytearray | memoryview | set | frozenset) or hasattr(type(item), "__next__"):
            raise TypeError(f"{self.name} holds a value of type {type_name(item)}, which has no one JSON form.")
        if isinstance(item, Mapping):
            return dict(item.items())
        if isinstance(item, Sequence):
            return list(item)
        try:
            return to_jsonable_python(item)  # a date, a UUID, a decimal or the like
        except PydanticSerializationError:
            raise self.not_json(item) from None

    def not_json(self, item: object) -> TypeError:
        return TypeError(f"{self.name} holds a value of type {type_name(item)}, which is not a JSON value.")

    def from_numpy(self, item: Any, numpy: Any) -> Any:
        kind = item.dtype.kind
        if isinstance(item, numpy.ndarray):
            if kind not in "mMV":
                return item.tolist()
            # `tolist` would drop the units of times and the names of records.
            return list(item) if item.ndim else item[()]
        if kind in "biuf":
            return {"b": bool, "f": float}.get(kind, int)(item)
        if kind in "mM":
            return None if numpy.isnat(item) else self.from_numpy_time(item, *numpy.datetime_data(item.dtype))
        if isinstance(item, complex):
            return complex(item)
        raise self.not_json(item)

    def from_numpy_time(self, item: Any, unit: str, step: int) -> Any:
        """Python's own date or duration where that holds the value exactly, else ISO 8601 text."""
        if unit == "generic":
            raise ValueError(f"{self.name} holds a numpy.timedelta64 that has no unit.")
        count = int(item.astype("int64")) * step
        if unit in _PLACES_OF_UNIT and count % 10 ** (_PLACES_OF_UNIT[unit] - 6) == 0:
            item = item.astype(f"{item.dtype.kind}8[us]")
        if unit not in ("Y", "M") and not isinstance(native := item.item(), int):
            return native
        if item.dtype.kind == "M":
            return str(item)
        sign = "-" * (count < 0)
        if unit in ("Y", "M"):
            return f"{sign}P{abs(count)}{unit}"
        if unit in _PLACES_OF_UNIT:
            return f"{sign}PT{Decimal(abs(count)).scaleb(-_PLACES_OF_UNIT[unit]).normalize():f}S"
        raise ValueError(f"{self.name} holds a numpy.timedelta64 of more than a billion days.")

    def from_model(self, model: Any) -> Any:
        # In JSON mode pydantic turns some NaNs into null, so they are looked for in the Python dump.
        pending, has_tuple = [model.model_dump()], False
        while pending:
            item = pending.pop()
            if isinstance(item, float):
                self.finite(item)
            elif isinstance(item, str):
                check_text(item, self.name)
            elif isinstance(item, dict):
                if None in item:
                    raise ValueError(f"{self.name} holds a model with None as a key, which pydantic writes as 'None'.")
                pending += [*item, *item.values()]
            elif isinstance(item, list | tuple | set | frozenset | deque):
                pending += item
                has_tuple = has_tuple or isinstance(item, tuple)
            elif _is_missing_date(item):
                raise ValueError(f"{self.name} holds a model with a missing date (NaT) in it. Use None there.")
        try:
            dumped = model.model_dump(mode="json")
        except PydanticSerializationError:  # a type that pydantic does not know, such as NumPy's
            dumped = model.model_dump(mode="json", fallback=lambda item: freeze(item, self.name))
        return _with_tuple_names(model, dumped) if has_tuple else dumped


def _is_pandas(item: object) -> bool:
    """True also for a row from `itertuples`, whose class pandas makes."""
    return type(item).__module__.partition(".")[0] == "pandas"


def _is_missing_date(item: object) -> bool:
    return isinstance(item, datetime) and item != item  # pandas.NaT


def _column_names(item: Any) -> Iterable[Any] | None:
    """The names of a row's values, if it has them: a named tuple, a database row, a Series or a NumPy record."""
    if isinstance(item, Sequence) and not isinstance(item, Enum | Mapping | str):
        return item.keys() if hasattr(item, "keys") and not hasattr(item, "_fields") else getattr(item, "_fields", None)
    if (pandas := sys.modules.get("pandas")) and isinstance(item, pandas.Series):
        return [*item.index]
    if (numpy := sys.modules.get("numpy")) and isinstance(item, numpy.void):
        return item.dtype.names  # type: ignore[no-any-return]
    return None


def _with_tuple_names(source: Any, dumped: Any) -> Any:
    """A model's dump with its named tuples as objects. pydantic writes them as bare arrays."""
    if [*getattr(type(source), "model_fields", ())] == ["root"] and not (isinstance(dumped, dict) and "root" in dumped):
        source = source.root  # a RootModel is written as what it holds
    if isinstance(dumped, list) and isinstance(source, list | tuple | deque) and len(source) == len(dumped):
        items = [*map(_with_tuple_names, source, dumped)]
        return dict(zip(source._fields, items, strict=True)) if hasattr(source, "_fields") else items
    if not isinstance(dumped, dict):
        return dumped
    if isinstance(source, Mapping) and len(source) == len(dumped):
        return dict(zip(dumped, map(_with_tuple_names, source.values(), dumped.values()), strict=True))
    return {name: _with_tuple_names(getattr(source, name, None), member) for name, member in dumped.items()}
