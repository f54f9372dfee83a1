"""The base of every immutable value: frozen slotted dataclasses that are cheap to build."""

import dataclasses
import reprlib
from collections.abc import Callable
from operator import attrgetter
from types import MethodType
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn, ParamSpec, Self, TypeVar

P = ParamSpec("P")
T = TypeVar("T", bound="Value")

_short = reprlib.Repr()
_short.maxstring = 60
_short.maxother = 200
_short.maxtuple = 4


class Value:
    """Compares by value, hashes, pickles, has a short repr, and cannot be changed.

    A subclass checks its arguments in `__new__`, fills `cls._draft()` by plain assignment, and seals it with
    `self.__class__ = cls`. That takes half the time of a frozen dataclass's `__init__`, which has to go
    through `object.__setattr__` for each field, and a call builds some twenty values.
    """

    __slots__ = ()
    _slots: ClassVar[tuple[str, ...]]
    _arguments: ClassVar[dict[str, str]]
    _compared: ClassVar[Callable[[Any], Any]]

    if TYPE_CHECKING:

        @classmethod
        def _draft(cls) -> Self: ...

    def replace(self, **changes: Any) -> Self:
        """A copy with some constructor arguments changed. It is checked as any new value is."""
        for argument, slot in self._arguments.items():
            if argument not in changes:
                changes[argument] = getattr(self, slot)
        return type(self)(**changes)

    __replace__ = replace

    def _key(self) -> object:
        return type(self)._compared(self)

    def __eq__(self, other: object) -> bool:
        if type(other) is not type(self):
            return NotImplemented
        return self is other or self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    if not TYPE_CHECKING:  # to a type checker, the constructors assign to the class itself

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
    self = cls._draft()
    for slot, item in zip(cls._slots, items, strict=True):
        setattr(self, slot, item)
    self.__class__ = cls
    return self


def constructor(cls: Callable[P, T]) -> Callable[P, T]:
    """A value class as a function, with the same checks. It skips `type.__call__`, a third of a small value's cost."""
    return MethodType(cls.__new__, cls)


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
    writable = {"__new__": object.__new__, "__setattr__": object.__setattr__, "__delattr__": object.__delattr__}
    cls._draft = type(cls.__name__, (cls,), {"__slots__": (), **writable})  # type: ignore[method-assign]
    return cls
