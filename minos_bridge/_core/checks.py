"""Argument checks. Their messages name the argument and never quote its value."""

import re
from collections.abc import Iterable, Mapping
from numbers import Integral, Real
from typing import Any, TypeVar

from .frozen import FrozenDict

T = TypeVar("T")

# .NET's white space. Python's own also has U+001C to U+001F, which upstream takes as text.
_NOT_SPACE = re.compile("[^\t-\r \x85\xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000]")


def is_blank(given: str) -> bool:
    """Whether the text is empty or white space only, as .NET judges it."""
    return not given or (given.isspace() and not _NOT_SPACE.search(given))


def wrong_type(given: object, name: str, wanted: str) -> TypeError:
    """The error for an argument of the wrong type."""
    return TypeError(f"{name} must be {wanted}, not {'None' if given is None else type(given).__name__}.")


def check_text(given: object, name: str) -> str:
    """A plain `str` that UTF-8 can hold."""
    if type(given) is not str:
        if not isinstance(given, str):
            raise wrong_type(given, name, "a str")
        given = str.__str__(given)  # the characters of a subclass, whatever its own __str__ says
    if not given.isascii():
        try:
            given.encode()
        except UnicodeEncodeError as error:
            raise ValueError(f"{name} holds a lone surrogate at character {error.start}.") from None
    return given


def check_optional_text(given: object, name: str) -> str | None:
    """As `check_text`, or None."""
    return None if given is None else check_text(given, name)


def check_number(given: object, name: str) -> float:
    """Any real number but a boolean, as a float."""
    if type(given) is float:
        return given
    if type(given) is not int and (isinstance(given, bool) or not isinstance(given, Real)):
        raise wrong_type(given, name, "a number")
    try:
        return float(given)
    except OverflowError:
        raise ValueError(f"{name} is too large a number.") from None


def check_integer(given: object, name: str) -> int:
    """Any whole number but a boolean or a float, as an int."""
    if type(given) is int:
        return given
    if isinstance(given, bool) or not isinstance(given, Integral):
        raise wrong_type(given, name, "an int")
    return int(given)


def check_flag(given: object, name: str) -> bool:
    """`True` or `False`."""
    if given is True or given is False:
        return given
    raise wrong_type(given, name, "a bool")


def check_probability(given: object, name: str) -> float:
    """A number from 0 to 1."""
    result = given if type(given) is float else check_number(given, name)
    if 0.0 <= result <= 1.0:
        return result
    raise ValueError(f"{name} must be a number from 0 to 1.")


def check_sequence(given: Iterable[T], name: str) -> tuple[T, ...]:
    """The items as a tuple. Text, mappings and sets are refused: iterating them loses content or order."""
    if type(given) not in (tuple, list) and (
        isinstance(given, str | bytes | Mapping | set | frozenset) or not isinstance(given, Iterable)
    ):
        raise wrong_type(given, name, "a sequence")
    return tuple(given)


def check_sequence_of(kind: type[T], given: Iterable[Any], name: str) -> tuple[T, ...]:
    """As `check_sequence`, with every item an instance of `kind`."""
    items = check_sequence(given, name)
    for item in items:
        if not isinstance(item, kind):
            raise wrong_type(item, f"Each of {name}", f"a {kind.__name__}")
    return items


def check_json_object(given: Any, name: str) -> Mapping[str, Any]:
    """A member of parsed JSON that must be an object."""
    if not isinstance(given, (dict, Mapping)):
        raise wrong_type(given, name, "an object")
    return given


def check_json_array(given: Any, name: str) -> list[Any] | tuple[Any, ...]:
    """A member of parsed JSON that must be an array."""
    if not isinstance(given, (list, tuple)):
        raise wrong_type(given, name, "an array")
    return given


class Distribution(FrozenDict[float]):
    """Probabilities by id, in order, each already known to be a float from 0 to 1.

    Both sides' answers hold one, so it crosses the bridge without a copy or a second check.
    """

    __slots__ = ()


def check_distribution(given: Mapping[str, Any], name: str) -> Distribution:
    """The mapping as a `Distribution`."""
    if type(given) is not dict and not isinstance(given, Mapping):
        raise wrong_type(given, name, "a mapping")
    for key, item in given.items():
        if not (type(item) is float and 0.0 <= item <= 1.0 and type(key) is str):
            break
    else:
        return Distribution(given)
    checked, each = {}, f"Each of {name}"
    for key, item in given.items():
        # Servers write a probability of zero as `0`, and a long distribution is mostly zeros.
        item = 0.0 if type(item) is int and not item else check_probability(item, each)
        checked[key if type(key) is str else check_text(key, f"Each key of {name}")] = item
    return Distribution(checked)
