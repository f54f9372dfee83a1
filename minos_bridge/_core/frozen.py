"""Read-only dicts and lists, and the equality in which `True` is not `1`."""

from numbers import Number
from typing import Any, NoReturn, TypeVar

V = TypeVar("V")


def same(a: object, b: object) -> bool:
    """Deep equality as JSON means it: a boolean is no number, member order is free, and NaN equals itself."""
    if a is b:
        return True
    if isinstance(a, dict):
        return isinstance(b, dict) and a.keys() == b.keys() and all(same(v, b[k]) for k, v in a.items())
    if isinstance(a, list):
        return isinstance(b, list) and len(a) == len(b) and all(map(same, a, b))
    if isinstance(a, bool) or isinstance(b, bool):
        return False
    return bool(a == b) or (a != a and b != b)


def deep_hash(item: object) -> int:
    """A hash that agrees with `same`. What cannot be hashed, and NaN, count as 0."""
    if isinstance(item, dict):
        return hash(frozenset(zip(item, map(deep_hash, item.values()), strict=True)))
    if isinstance(item, list):
        return hash((*map(deep_hash, item),))
    try:
        hashed = hash(item)
    except TypeError:
        return 0
    return 0 if isinstance(item, Number) and item != item else hashed


def _read_only(self: object, *args: object, **kwargs: object) -> NoReturn:
    raise TypeError("This value is read-only; change a copy made with dict() or list().")


def _differs(a: object, b: object) -> bool:
    return not a == b  # noqa: SIM201 (this is the definition of !=)


class FrozenDict(dict[str, V]):
    """A dict that cannot be changed. Being a real dict, it passes to any JSON writer."""

    __slots__ = ()
    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _read_only
    __ne__ = _differs

    def __eq__(self, other: object) -> bool:
        return same(self, other) if isinstance(other, dict) else NotImplemented

    def __hash__(self) -> int:  # type: ignore[override]
        return deep_hash(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (dict(self),)


class FrozenList(list[V]):
    """A list that cannot be changed."""

    __slots__ = ()
    __setitem__ = __delitem__ = __iadd__ = __imul__ = _read_only
    append = clear = extend = insert = pop = remove = reverse = sort = _read_only
    __ne__ = _differs

    def __eq__(self, other: object) -> bool:
        return same(self, other) if isinstance(other, list) else NotImplemented

    def __hash__(self) -> int:  # type: ignore[override]
        return deep_hash(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (list(self),)


EMPTY: FrozenDict[Any] = FrozenDict()
