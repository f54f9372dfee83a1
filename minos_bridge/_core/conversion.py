"""Converts users' objects to read-only JSON values. Nothing is rewritten in silence: it is converted or refused.

NumPy and pandas objects are recognised through `sys.modules`, so neither library is ever imported here.
"""

import dataclasses
import json
import sys
from collections import Counter, deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from enum import Enum
from functools import lru_cache, partial
from math import isfinite
from numbers import Integral, Real
from typing import Any, NoReturn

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
_COLLECTIONS = (list, tuple, set, frozenset, deque)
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
            return None if nan_is_null and item != item else _finite(item, self.name)
        if kind is int:
            if not is_readable_integer(item):
                raise ValueError(f"{self.name} holds an integer of more than {MAX_DIGITS} digits.")
            return item
        if kind is list or kind is FrozenList:
            return FrozenList(self.children(enumerate(item), room, nan_is_null))
        if kind is dict or kind is FrozenDict:
            names = _distinct([_key_text(key, self.name) for key in item], self.name)
            children = self.children(zip(names, item.values(), strict=True), room, nan_is_null)
            return FrozenDict(zip(names, children, strict=True))
        nan_is_null = _is_pandas(kind) or (nan_is_null and not hasattr(kind, "model_dump"))
        return self.convert(simplify(item, self.name), room, nan_is_null)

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


def _key_text(key: object, name: str) -> str:
    if isinstance(key, str):
        return check_text(key, name)
    scalar = freeze(key, name)
    if isinstance(scalar, dict | list):
        raise TypeError(f"{name} has a key of type {type_name(key)}, which JSON cannot hold.")
    return scalar if isinstance(scalar, str) else json.dumps(scalar)


def _distinct(keys: list[str], name: str) -> list[str]:
    if len(set(keys)) != len(keys):
        [(repeated, _)] = Counter(keys).most_common(1)
        raise ValueError(f"{name} has two keys that JSON spells alike, or a repeated column: {repeated[:40]!r}.")
    return keys


def _finite(number: float, name: str) -> float:
    if isfinite(number):
        return number
    if number == number:
        raise ValueError(f"{name} holds infinity, which JSON cannot hold.")
    raise ValueError(f"{name} holds NaN, which JSON cannot hold. Use None for a missing value.")


def _is_pandas(kind: type) -> bool:
    """True also for a row from `itertuples`, whose class pandas makes."""
    return kind.__module__.partition(".")[0] == "pandas"


def simplify(item: Any, name: str) -> Any:
    """Convert the outer layer of an object to a dict, a list or a scalar. What it contains is left as it is."""
    kind: type = type(item)
    return _simplifier(kind)(item, name)


@lru_cache(256)
def _simplifier(kind: type) -> Callable[[Any, str], Any]:
    """The function that simplifies objects of this class. The first test that the class passes decides."""
    if issubclass(kind, Enum):
        return lambda item, _: item.value
    if issubclass(kind, str):
        return check_text
    if issubclass(kind, Sequence) and not issubclass(kind, Mapping):
        if hasattr(kind, "_fields"):  # a named tuple, or a row of SQLAlchemy's
            return lambda item, name: _row(item._fields, item, name)
        if hasattr(kind, "keys"):  # a sqlite3.Row
            return lambda item, name: _row(item.keys(), item, name)
    if (numpy := sys.modules.get("numpy")) and issubclass(kind, numpy.ndarray | numpy.generic):
        return partial(_from_numpy, numpy)
    if (pandas := sys.modules.get("pandas")) and (found := _pandas_simplifier(pandas, kind)):
        return found
    if issubclass(kind, Real):
        number = int if issubclass(kind, Integral) else float
        return lambda item, _: number(item)
    if issubclass(kind, Decimal):
        return lambda item, _: str(item) if item.is_finite() else float("nan" if item.is_nan() else "inf")
    if hasattr(kind, "model_dump"):
        return _from_model
    if dataclasses.is_dataclass(kind):
        fields = [field.name for field in dataclasses.fields(kind)]
        return lambda item, _: {field: getattr(item, field) for field in fields}
    if issubclass(kind, bytes | bytearray | memoryview | set | frozenset) or hasattr(kind, "__next__"):
        return _refuse
    if issubclass(kind, Mapping):
        return lambda item, _: dict(item.items())
    if issubclass(kind, Sequence):
        return lambda item, _: list(item)
    return _from_scalar


def _pandas_simplifier(pandas: Any, kind: type) -> Callable[[Any, str], Any] | None:
    if kind in (type(pandas.NA), type(pandas.NaT)):
        return lambda item, _: None
    if issubclass(kind, pandas.Series):
        return lambda item, name: _row(item.index, item, name)
    if issubclass(kind, pandas.Index | pandas.api.extensions.ExtensionArray):
        return lambda item, _: list(item)
    if issubclass(kind, pandas.Period | pandas.Interval):
        return lambda item, _: str(item)
    return None


def _row(columns: Iterable[Any], values: Iterable[Any], name: str) -> dict[str, Any]:
    return dict(zip(_distinct([_key_text(column, name) for column in columns], name), values, strict=True))


def _refuse(item: object, name: str) -> NoReturn:
    raise TypeError(f"{name} holds a value of type {type_name(item)}, which is not a JSON value.") from None


def _from_scalar(item: object, name: str) -> Any:
    """A date, a UUID, a path or the like, as pydantic writes it."""
    try:
        return to_jsonable_python(item)
    except PydanticSerializationError:
        _refuse(item, name)


def _from_numpy(numpy: Any, item: Any, name: str) -> Any:
    kind = item.dtype.kind
    if isinstance(item, numpy.ndarray):
        if kind not in "mMV":
            return item.tolist()
        # `tolist` would drop the units of times and the names of records.
        if item.ndim or item.dtype.names is None:  # a masked record's `[()]` is masked if any of its fields is
            return list(item) if item.ndim else item[()]
    if kind in "biuf":
        return {"b": bool, "f": float}.get(kind, int)(item)
    if kind in "mM":
        return None if numpy.isnat(item) else _from_numpy_time(item, name, *numpy.datetime_data(item.dtype))
    if item.dtype.names is not None:
        return _row(item.dtype.names, [item[field] for field in item.dtype.names], name)
    return complex(item) if isinstance(item, complex) else _refuse(item, name)


def _from_numpy_time(item: Any, name: str, unit: str, step: int) -> Any:
    """Python's own date or duration where that holds the value exactly, else ISO 8601 text."""
    if unit == "generic":
        raise ValueError(f"{name} holds a numpy.timedelta64 that has no unit.")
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
    raise ValueError(f"{name} holds a numpy.timedelta64 of more than a billion days.")


def _from_model(model: Any, name: str) -> Any:
    """A pydantic model's JSON dump. That dump hides some faults, so it is checked against the Python dump."""
    python_dump = model.model_dump()
    try:
        dumped = model.model_dump(mode="json")
    except (ValueError, TypeError, PydanticSerializationError):  # a fault, or a type that pydantic does not know
        has_tuple = _check_dump([python_dump], name, MAX_DEPTH)
        dumped = model.model_dump(mode="json", fallback=lambda item: freeze(item, name))
    else:
        with suppress(ValueError, TypeError):  # the `==` of a NumPy or pandas value need not give a bool
            if dumped == python_dump:
                return dumped
        has_tuple = _check_dump([python_dump], name, MAX_DEPTH)
    return _with_tuple_names(model, dumped) if has_tuple else dumped


def _check_dump(items: Iterable[Any], name: str, room: int) -> bool:
    """Refuse what pydantic would rewrite, such as NaN as null. Returns whether there is a tuple among the items."""
    if room < 0:
        raise TooDeep(f"{name} is nested more than {MAX_DEPTH} levels deep.")
    has_tuple = False
    for item in items:
        if isinstance(item, str):
            if not item.isascii():
                check_text(item, name)
        elif item is None or type(item) in (int, bool):
            continue
        elif isinstance(item, dict):
            if None in item:
                raise ValueError(f"{name} holds a model with None as a key, which pydantic writes as 'None'.")
            if len({*map(type, item)}) > 1:
                _distinct([_key_text(key, name) for key in item if not isinstance(key, _COLLECTIONS)], name)
            has_tuple |= _check_dump([*item, *item.values()], name, room - 1)
        elif isinstance(item, float):
            _finite(item, name)
        elif isinstance(item, Decimal) and not item.is_finite():
            _finite(simplify(item, name), name)
        elif isinstance(item, _COLLECTIONS):
            has_tuple |= _check_dump(item, name, room - 1) or isinstance(item, tuple)
        elif isinstance(item, datetime) and item != item:
            raise ValueError(f"{name} holds a model with a missing date (NaT) in it. Use None there.")
        elif dataclasses.is_dataclass(type(item)):  # left as it was at pydantic's own limit, which is lower on Windows
            has_tuple |= _check_dump(simplify(item, name).values(), name, room - 1)
    return has_tuple


def _with_tuple_names(source: Any, dumped: Any) -> Any:
    """A model's dump with its named tuples as objects. pydantic writes them as bare arrays."""
    if not isinstance(dumped, list | dict):
        return dumped
    fields = getattr(type(source), "model_fields", {})
    if [*fields] == ["root"] and not (isinstance(dumped, dict) and "root" in dumped):
        return _with_tuple_names(source.root, dumped)  # a RootModel is written as what it holds
    if isinstance(dumped, list):
        if not isinstance(source, list | tuple | deque) or len(source) != len(dumped):
            return dumped
        items = [*map(_with_tuple_names, source, dumped)]
        # A serializer of the user's may have put other values in these places.
        in_place = all(old == new for old, new in zip(source, items, strict=True) if type(old) in (str, int, float))
        return dict(zip(source._fields, items, strict=True)) if in_place and hasattr(source, "_fields") else items
    if isinstance(source, Mapping) and len(source) == len(dumped):
        return dict(zip(dumped, map(_with_tuple_names, source.values(), dumped.values()), strict=True))
    aliased = {info.serialization_alias: field for field, info in fields.items() if field not in dumped}
    return {
        key: _with_tuple_names(getattr(source, aliased.get(key) or str(key), None), item)
        for key, item in dumped.items()
    }
