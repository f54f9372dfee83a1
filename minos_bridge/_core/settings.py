"""Reads a tree of settings as .NET does: names in any letter case, any value as text, the environment on top.

No error here quotes a value, since it may be a key.
"""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from difflib import get_close_matches
from math import inf
from pathlib import Path
from typing import Any, TypeAlias

Reader: TypeAlias = Callable[[Any, str], Any]
"""From a setting and its place in the tree to its value. None means unset."""

_TIME_SPAN = re.compile(r"(?:(\d{1,8})\.)?([01]?\d|2[0-3]):([0-5]?\d):([0-5]?\d(?:\.\d{1,7})?)", re.ASCII)
_WITH_UNIT = re.compile(r"(\d{1,9}(?:\.\d+)?) ?(ms|s|m|h|d)", re.ASCII)
_LEVELS = 8  # more than any setting has, so whatever is deeper is refused as an unknown one
_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1, "ms": 0.001}


def find(name: str, names: Iterable[str]) -> str | None:
    """The one of `names` that is `name`, in the same letter case or else in any."""
    matches = [known for known in names if known.lower() == name.lower()]
    return name if name in matches else next(iter(matches), None)


def choices(name: str, names: Iterable[str]) -> str:
    """A sentence for the error about an unknown name: the nearest known name, or else all of them."""
    known = {spelling.lower(): spelling for spelling in names}
    if near := get_close_matches(name.lower()[:80], known, 1):
        return f"Did you mean {known[near[0]]}?"
    return f"The names are {', '.join(known.values())}." if known else "None is declared."


def overlaid(tree: Any, path: list[str], setting: str) -> Any:
    """A copy of the tree with one setting put in. An array's items are named 0, 1 and so on."""
    if not path:
        return setting
    branches = _branches(tree) if isinstance(tree, dict | list) else {}
    name = find(path[0], branches) or path[0]
    return {**branches, name: overlaid(branches.get(name), path[1:], setting)}


def _branches(tree: dict[str, Any] | list[Any]) -> dict[str, Any]:
    return tree if isinstance(tree, dict) else {str(position): item for position, item in enumerate(tree)}


def _object(raw: Any, place: str) -> dict[str, Any]:
    if not isinstance(raw, dict):
        raise ValueError(f"{place} must be an object.")
    return raw


def keyword(name: str) -> str:
    """A setting's name as a Python argument: `max_retries` for `MaxRetries`."""
    return re.sub("(?<!^)(?=[A-Z])", "_", name).lower()


def section(*required: str, **readers: Reader) -> Reader:
    """An object of these settings and no others, read into a mapping by `keyword`."""

    def read(raw: Any, place: str) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for written, item in _object(raw, place).items():
            if (name := find(written, readers)) is None:
                raise ValueError(f"{place} has no setting {written[:80]!r}. {choices(written, readers)}")
            if name in found:
                raise ValueError(f"{place}.{name} is given twice.")
            found[name] = None if item is None else readers[name](item, f"{place}.{name}")
        if missing := [name for name in required if found.get(name) is None]:
            raise ValueError(f"{place} needs {missing[0]}.")
        return {keyword(name): item for name, item in found.items() if item is not None}

    return read


def optional(read: Reader) -> Reader:
    """A section that may also be true, for its defaults, or false, to leave it out."""

    def read_or_switch(raw: Any, place: str) -> Any:
        if isinstance(raw, dict):
            return read(raw, place)
        if str(raw).strip().lower() not in ("true", "false"):
            raise ValueError(f"{place} must be an object of settings, true or false.")
        return read({}, place) if switch(raw, place) else None

    return read_or_switch


@dataclass(frozen=True)
class Reference:
    """A setting that names a provider or a pipeline. `client` is that client, once it has been built."""

    name: str
    place: str
    client: Any = None

    @classmethod
    def read(cls, raw: Any, place: str) -> "Reference":
        """The reader of such a setting."""
        return cls(text(raw, place), place)


def file_path(raw: Any, place: str) -> Path | None:
    """A file's path. A relative one is resolved later, against the configuration's folder."""
    name = text(raw, place)
    return Path(os.path.expanduser(name)) if name else None


def leaves(tree: Any) -> Iterator[Any]:
    """Each value in a tree of settings that is not an object or an array."""
    if isinstance(tree, dict | list):
        for branch in _branches(tree).values():
            yield from leaves(branch)
    else:
        yield tree


def replaced(tree: Any, kind: type[Any], change: Callable[[Any], Any]) -> Any:
    """A copy of a tree of settings, with `change` applied to each value of this type."""
    if isinstance(tree, dict):
        return {name: replaced(branch, kind, change) for name, branch in tree.items()}
    if isinstance(tree, list):
        return [replaced(branch, kind, change) for branch in tree]
    return change(tree) if isinstance(tree, kind) else tree


def named(reader: Reader) -> Reader:
    """An object whose names are the user's own."""
    return lambda raw, place: {
        name: reader(item, f"{place}.{name}") for name, item in _object(raw, place).items() if item is not None
    }


def listed(reader: Reader) -> Reader:
    """An array."""

    def read(raw: Any, place: str) -> list[Any]:
        if not (isinstance(raw, dict | list) and all(map(str.isdecimal, items := _branches(raw)))):
            raise ValueError(f"{place} must be an array.")
        return [reader(items[position], f"{place}.{position}") for position in sorted(items, key=int)]

    return read


def text(raw: Any, place: str) -> str:
    """Text, without the white space around it."""
    if type(raw) not in (str, int):
        raise ValueError(f"{place} must be text.")
    return str(raw).strip()


def text_unless_blank(raw: Any, place: str) -> str | None:
    """Text that counts as unset when it is blank."""
    return text(raw, place) or None


def switch(raw: Any, place: str) -> bool:
    """True or false."""
    if (written := str(raw).strip().lower()) not in ("true", "false"):
        raise ValueError(f"{place} must be true or false.")
    return written == "true"


def whole(raw: Any, place: str) -> int:
    """A whole number."""
    if not (found := re.fullmatch(r"([+-]?[0-9]{1,18})(\.0*)?", str(raw).strip())):
        raise ValueError(f"{place} must be a whole number.")
    return int(found[1])


def number(raw: Any, place: str) -> float:
    """Any number."""
    with suppress(ValueError):
        return float(str(raw))
    raise ValueError(f"{place} must be a number, such as 0.8.")


def duration(raw: Any, place: str) -> float:
    """Seconds, from .NET's `[d.]hh:mm:ss[.fff]` or from a number with its unit."""
    written = str(raw).strip().lower()
    if found := _TIME_SPAN.fullmatch(written):
        return sum(float(part or 0) * _SECONDS[unit] for part, unit in zip(found.groups(), "dhms", strict=True))
    if found := _WITH_UNIT.fullmatch(written):
        return float(found[1]) * _SECONDS[found[2]]
    if written == "infinite" or re.fullmatch(r"-00:00:00\.0010*", written):  # .NET's InfiniteTimeSpan
        return inf
    # A bare 30 would be days to .NET and seconds to everyone else.
    raise ValueError(f'{place} must be a duration as hh:mm:ss or with a unit, such as "00:00:30" or "30s".')


def variables(environ: Mapping[str, str]) -> list[tuple[list[str], str]]:
    """The path and the setting of each `Minos__` variable, a section before what is in it."""
    ours = ((name, setting) for name, setting in environ.items() if name.lower().startswith("minos__"))
    paths = ((name.split("__", _LEVELS), setting) for name, setting in ours)
    return sorted(paths, key=lambda pair: len(pair[0]))
