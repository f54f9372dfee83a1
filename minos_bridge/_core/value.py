"""The base of every immutable value: a frozen, slotted dataclass that is checked when it is built."""

import dataclasses
import reprlib
from collections.abc import Callable
from operator import attrgetter
from typing import Any, ClassVar, NoReturn, Self, TypeVar

T = TypeVar("T", bound="Value")

set_field = object.__setattr__
"""How a value's `__init__` fills a field, since plain assignment is refused."""

_short = reprlib.Repr()
_short.maxstring = 60
_short.maxother = 200
_short.maxtuple = 4


class Value:
    """Compares by value, hashes, pickles, has a short repr, and cannot be changed.

    A subclass takes the `value` decorator, checks its arguments in `__init__` and stores them with `set_field`.
    """

    __slots__ = ()
    _slots: ClassVar[tuple[str, ...]]
    _arguments: ClassVar[dict[str, str]]
    _compared: ClassVar[Callable[[Any], Any]]

    def replace(self, **changes: Any) -> Self:
        """A copy with some constructor arguments changed. It is checked as any new value is."""
        for argument, slot in self._arguments.items():
            if argument not in changes:
                changes[argument] = getattr(self, slot)
        return type(self)(**changes)

    def __replace__(self, **changes: Any) -> Self:
        return self.replace(**changes)

    def _key(self) -> object:
        return type(self)._compared(self)

    def __eq__(self, other: object) -> bool:
        if type(other) is not type(self):
            return NotImplemented
        return self is other or self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def __setattr__(self, name: str, value: object = None) -> NoReturn:
        raise dataclasses.FrozenInstanceError(f"{type(self).__name__} is immutable; use replace({name}=...).")

    __delattr__ = __setattr__

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (type(self), *(getattr(self, slot) for slot in self._slots))

    def __repr__(self) -> str:
        shown = []
        for field in dataclasses.fields(self):  # type: ignore[arg-type]
            item = getattr(self, self._arguments.get(field.name, field.name))
            if not field.repr or item is None or item is False or (isinstance(item, dict | tuple) and not item):
                continue
            # Extension values are the user's and may be secret, so only their names are shown.
            text = _short.repr(list(item) if field.metadata.get("names_only") else item)
            shown.append(f"{field.name}={text}")
        return f"{type(self).__name__}({', '.join(shown)})"


def _restore(cls: type[Value], *items: object) -> Any:
    self = object.__new__(cls)
    for slot, item in zip(cls._slots, items, strict=True):
        set_field(self, slot, item)
    return self


def derived() -> Any:
    """A field that the constructor works out from the others."""
    return dataclasses.field(init=False, compare=False, repr=False)


def diagnostic() -> Any:
    """A field that is outside equality and the repr."""
    return dataclasses.field(compare=False, repr=False)


def names_only(*, compare: bool = True) -> Any:
    """A mapping whose values stay out of the repr."""
    return dataclasses.field(compare=compare, metadata={"names_only": True})


def stands_for(argument: str) -> Any:
    """A field that holds the constructor's `argument` in another form. A property of that name reads it."""
    return dataclasses.field(metadata={"argument": argument})


def value(cls: type[T]) -> type[T]:
    """Make a `Value` subclass a slotted dataclass."""
    cls = dataclasses.dataclass(init=False, repr=False, eq=False, slots=True, match_args=False)(cls)
    fields = dataclasses.fields(cls)  # type: ignore[arg-type]
    cls._slots = tuple(field.name for field in fields)
    cls._compared = attrgetter(*(field.name for field in fields if field.compare))
    cls._arguments = {field.metadata.get("argument", field.name): field.name for field in fields if field.init}
    for field in fields:
        field.name = field.metadata.get("argument", field.name)  # `dataclasses.replace` passes fields by this name
    cls.__match_args__ = tuple(cls._arguments)  # type: ignore[attr-defined, misc]
    return cls
