"""Argument checks. Their messages name the argument and never quote its value."""

import re
import sys
from collections.abc import Collection, Iterable, Mapping
from itertools import islice
from numbers import Integral, Real
from typing import Any, TypeVar

from .frozen import FrozenDict, FrozenList

T = TypeVar("T")

_LISTED_KEYS = 12
_JSON_TYPES: dict[Any, str] = {
    type(None): "null",
    bool: "a boolean",
    int | float: "a number",
    str: "text",
    list: "an array",
    dict: "an object",
}

# .NET's white space. Python's own also has U+001C to U+001F, which upstream takes as text.
_NOT_SPACE = re.compile("[^\t-\r \x85\xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000]")


def is_blank(value: str) -> bool:
    """Whether the text is empty or white space only, as .NET judges it."""
    return not value or (value.isspace() and not _NOT_SPACE.search(value))


def type_name(value: object) -> str:
    """The name of the value's type, for a message: `None`, `list`, `numpy.bool` or `upstream.DecisionRequest`."""
    if value is None or isinstance(value, FrozenDict | FrozenList):
        return "None" if value is None else "dict" if isinstance(value, dict) else "list"
    kind = type(value)
    package = kind.__module__.removeprefix("minos_bridge.").partition(".")[0]
    return kind.__name__ if package == "builtins" or package.startswith("_") else f"{package}.{kind.__name__}"


def wrong_type(value: object, name: str, wanted: str) -> TypeError:
    """The error for an argument of the wrong type. It gives the type's package where the name alone would mislead."""
    found = type_name(value)
    if (short := found.rpartition(".")[2]) not in re.findall(r"\w+", wanted):
        found = short
    return TypeError(f"{name} must be {wanted}, not {found}.")


def listed_keys(keys: Collection[object], near: object = None) -> str:
    """Keys for an error message: all of a few, or else those that are most like `near` and a count of the rest."""
    shown = [*islice(keys, _LISTED_KEYS)]
    if len(keys) > len(shown) and isinstance(near, str):
        from difflib import get_close_matches

        shown = [*dict.fromkeys([*get_close_matches(near[:80], map(str, keys)), *shown])][:_LISTED_KEYS]
    rest = f" and {len(keys) - len(shown)} more" if len(keys) > len(shown) else ""
    return ", ".join(repr(key)[:80] for key in shown) + rest or "none"


def unknown_key(key: object, keys: Collection[object]) -> KeyError:
    """The error for a question key that is not among `keys`."""
    return KeyError(f"There is no question {repr(key)[:80]} here. The keys are: {listed_keys(keys, key)}.")


def is_model_class(value: object) -> bool:
    """Whether this is a pydantic model class. Nothing is imported: before pydantic's models are, there is none."""
    models = sys.modules.get("pydantic.main")
    return models is not None and isinstance(value, type) and issubclass(value, models.BaseModel)


def check_text(value: object, name: str) -> str:
    """A plain `str` that UTF-8 can hold."""
    if type(value) is not str:
        if not isinstance(value, str):
            raise wrong_type(value, name, "a str")
        value = str.__str__(value)  # the characters of a subclass, whatever its own __str__ says
    if not value.isascii():
        try:
            value.encode()
        except UnicodeEncodeError as error:
            raise ValueError(f"{name} holds a lone surrogate at character {error.start}.") from None
    return value


def check_optional_text(value: object, name: str) -> str | None:
    """As `check_text`, or None."""
    return value if value is None or (type(value) is str and value.isascii()) else check_text(value, name)


def check_number(value: object, name: str) -> float:
    """Any real number but a boolean, as a float."""
    if type(value) is float:
        return value
    if type(value) is not int and (isinstance(value, bool) or not isinstance(value, Real)):
        raise wrong_type(value, name, "a number")
    try:
        return float(value)
    except OverflowError:
        raise ValueError(f"{name} is too large a number.") from None


def check_integer(value: object, name: str) -> int:
    """Any whole number but a boolean or a float, as an int."""
    if type(value) is int:
        return value
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise wrong_type(value, name, "an int")
    return int(value)


def check_flag(value: object, name: str) -> bool:
    """`True` or `False`."""
    if value is True or value is False:
        return value
    raise wrong_type(value, name, "a bool")


def check_probability(value: object, name: str) -> float:
    """A number from 0 to 1."""
    if type(value) is not float:
        value = check_number(value, name)
    if 0.0 <= value <= 1.0:
        return value
    raise ValueError(f"{name} must be a number from 0 to 1.")


def check_sequence(value: Iterable[T], name: str) -> tuple[T, ...]:
    """The items as a tuple. Text, mappings and sets are refused: iterating them loses content or order."""
    if type(value) not in (tuple, list) and (
        isinstance(value, str | bytes | Mapping | set | frozenset) or not isinstance(value, Iterable)
    ):
        raise wrong_type(value, name, "a sequence")
    return tuple(value)


def check_sequence_of(kind: type[T], value: Iterable[Any], name: str) -> tuple[T, ...]:
    """As `check_sequence`, with every item an instance of `kind`."""
    items = check_sequence(value, name)
    for item in items:
        if not isinstance(item, kind):
            raise wrong_type(item, f"Each of {name}", f"a {kind.__name__}")
    return items


def check_properties(value: Mapping[str, Any], name: str) -> FrozenDict[Any]:
    """A shallow read-only copy of a mapping from names to any values."""
    if type(value) is FrozenDict:
        return value
    if not isinstance(value, Mapping) or not all(isinstance(key, str) for key in value):
        raise TypeError(f"{name} must be a mapping with str keys.")
    return FrozenDict(value)


def wrong_json_type(value: object, name: str, wanted: str) -> TypeError:
    """As `wrong_type`, in the words of JSON, for a value that was read from a file or a request."""
    found = next((words for kind, words in _JSON_TYPES.items() if isinstance(value, kind)), None)
    return TypeError(f"{name} must be {wanted}, not {found or type_name(value)}.")


def check_json_object(value: Any, name: str) -> Mapping[str, Any]:
    """A member of parsed JSON that must be an object."""
    if not isinstance(value, (dict, Mapping)):
        raise wrong_json_type(value, name, "an object")
    return value


def check_json_array(value: Any, name: str) -> list[Any] | tuple[Any, ...]:
    """A member of parsed JSON that must be an array."""
    if not isinstance(value, (list, tuple)):
        raise wrong_json_type(value, name, "an array")
    return value


class Distribution(FrozenDict[float]):
    """Probabilities by id, in order, each already known to be a float from 0 to 1.

    Both sides' answers hold one, so it crosses the bridge without a copy or a second check.
    """

    __slots__ = ()


def check_distribution(value: Mapping[str, Any], name: str) -> Distribution:
    """The mapping as a `Distribution`."""
    if type(value) is not dict and not isinstance(value, Mapping):
        raise wrong_type(value, name, "a mapping")
    for key, item in value.items():
        if not (type(item) is float and 0.0 <= item <= 1.0 and type(key) is str):
            break
    else:
        return Distribution(value)
    checked, item_name = {}, f"Each of {name}"
    for key, item in value.items():
        # Servers write a probability of zero as `0`, and a long distribution is mostly zeros.
        item = 0.0 if type(item) is int and not item else check_probability(item, item_name)
        checked[key if type(key) is str else check_text(key, f"Each key of {name}")] = item
    return Distribution(checked)
