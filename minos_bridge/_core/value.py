"""The base of every immutable value: a dataclass with read-only fields, which is checked when it is built."""

import dataclasses
import reprlib
from collections.abc import Callable
from functools import partial
from operator import attrgetter
from typing import Any, ClassVar, NoReturn, Self, TypeVar

T = TypeVar("T", bound="Value")

_short = reprlib.Repr()
_short.maxstring = 60
_short.maxother = 200
_short.maxtuple = 4


class Value:
    """Compares by value, hashes, pickles, has a short repr, and cannot be changed.

    A subclass takes the `value` decorator, checks its arguments in `__init__`, and stores the field `x` as `self._x`.
    """

    __slots__ = ()
    _slots: ClassVar[tuple[str, ...]]
    _arguments: ClassVar[dict[str, str]]  # the field that holds each argument of the constructor
    _compared: ClassVar[Callable[[Any], Any]]

    def replace(self, **changes: Any) -> Self:
        """A copy with some constructor arguments changed. It is checked as any new value is."""
        for argument, field in self._arguments.items():
            if argument not in changes:
                changes[argument] = getattr(self, field)
        return type(self)(**changes)

    def __replace__(self, **changes: Any) -> Self:
        return self.replace(**changes)

    def _comparable(self) -> object:
        """What equality and the hash are based on."""
        return type(self)._compared(self)

    def __eq__(self, other: object) -> bool:
        if type(other) is not type(self):
            return NotImplemented
        return self is other or self._comparable() == other._comparable()

    def __hash__(self) -> int:
        return hash(self._comparable())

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
        setattr(self, slot, item)
    return self


def _refuse_change(name: str, self: Value, item: object = None) -> NoReturn:
    raise dataclasses.FrozenInstanceError(f"{type(self).__name__} is immutable; use replace({name}=...).")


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
    """Make a `Value` subclass a dataclass in which each field `x` is a read-only property over the slot `_x`.

    A frozen dataclass would fill its fields through `object.__setattr__`, which shows in a call of many questions.
    """
    fields = dataclasses.fields(dataclasses.dataclass(init=False, repr=False, eq=False)(cls))  # type: ignore[arg-type]
    # From Python 3.13 a dataclass gets a `__replace__` of its own, which would bypass `replace`.
    left_out = ("__dict__", "__weakref__", "__replace__")
    members = {name: member for name, member in vars(cls).items() if name not in left_out}
    members["_slots"] = tuple(f"_{field.name}" for field in fields)
    members["__slots__"] = tuple(slot for slot in members["_slots"] if not hasattr(cls, slot))
    members["_compared"] = attrgetter(*(f"_{field.name}" for field in fields if field.compare))
    members["_arguments"] = {field.metadata.get("argument", field.name): field.name for field in fields if field.init}
    members["__match_args__"] = tuple(members["_arguments"])
    for field in fields:
        name, argument = field.name, field.metadata.get("argument", field.name)
        refuse = partial(_refuse_change, argument)
        members[name] = property(attrgetter(f"_{name}"), doc="A read-only field.")
        members[argument] = members[argument].setter(refuse).deleter(refuse)
        field.name = argument  # `dataclasses.replace` passes fields by this name
    return type(cls.__name__, cls.__bases__, members)  # slots can be given only to a new class
