"""The options of one upstream call, and their dictionary, whose keys ignore letter case."""

import copy
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from typing import Any, Self, TypeVar

from .._core.checks import check_text, wrong_type
from .._core.frozen import same

V = TypeVar("V")


def _fold(key: object) -> str:
    name = key if type(key) is str else check_text(key, "A property's name")
    if name.isascii():
        return name.upper()
    # .NET maps one character to one, so 'ß' is not 'SS', and it maps nothing else onto ASCII.
    return "".join(big if len(big := c.upper()) == 1 and big.isascii() == c.isascii() else c for c in name)


class AdditionalProperties(MutableMapping[str, V]):
    """A mutable mapping whose keys ignore letter case and keep their first spelling."""

    __slots__ = ("_entries",)

    def __init__(self, properties: Mapping[str, V] | None = None) -> None:
        self._entries: dict[str, tuple[str, V]]
        if type(properties) is AdditionalProperties:
            self._entries = properties._entries.copy()
            return
        if properties is not None and not isinstance(properties, (dict, Mapping)):
            raise wrong_type(properties, "Properties", "a mapping")
        self._entries = {_fold(key): (key, item) for key, item in (properties or {}).items()}
        if properties and len(self._entries) != len(properties):
            raise ValueError("Two property names differ only in letter case, which these properties ignore.")

    def __getitem__(self, key: str) -> V:
        try:
            return self._entries[_fold(key)][1]
        except KeyError:
            raise KeyError(key) from None

    def __setitem__(self, key: str, item: V) -> None:
        folded = _fold(key)
        self._entries[folded] = self._entries.get(folded, (key,))[0], item

    def __delitem__(self, key: str) -> None:
        if self._entries.pop(_fold(key), None) is None:
            raise KeyError(key)

    def __iter__(self) -> Iterator[str]:
        return (key for key, _ in self._entries.values())

    def __len__(self) -> int:
        return len(self._entries)

    def to_dict(self) -> dict[str, V]:
        """A plain dict with the keys as they were spelled."""
        return dict(self._entries.values())

    def __eq__(self, other: object) -> bool:
        return same(self.to_dict(), dict(other)) if isinstance(other, Mapping) else NotImplemented

    def __reduce__(self) -> tuple[Any, ...]:
        return AdditionalProperties, (self.to_dict(),)

    def __repr__(self) -> str:
        return f"<AdditionalProperties {list(self)}>"


class DecisionOptions:
    """The model to ask, and whatever else a provider reads. Mutable and open to subclasses, as upstream's is.

    `additional_properties` is copied when it is set, and its keys ignore letter case.
    `raw_representation_factory` takes the client and gives that provider's own options object.
    """

    # Defaults on the class, for a subclass whose `__init__` does not call this one, such as a dataclass.
    model_id: str | None = None
    raw_representation_factory: Callable[[Any], object] | None = None
    _properties: AdditionalProperties[Any] | None = None

    def __init__(
        self,
        model_id: str | None = None,
        additional_properties: Mapping[str, Any] | None = None,
        raw_representation_factory: Callable[[Any], object] | None = None,
    ) -> None:
        self.model_id = model_id
        self.raw_representation_factory = raw_representation_factory
        if additional_properties is not None:
            self.additional_properties = additional_properties

    @property
    def additional_properties(self) -> AdditionalProperties[Any] | None:
        """Provider-specific options by name."""
        return self._properties

    @additional_properties.setter
    def additional_properties(self, properties: Mapping[str, Any] | None) -> None:
        self._properties = None if properties is None else AdditionalProperties(properties)

    def clone(self) -> Self:
        """A copy with its own dictionary. The dictionary's values and the factory are shared."""
        clone = copy.copy(self)
        clone.additional_properties = self._properties
        return clone

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, DecisionOptions):
            return NotImplemented
        return (
            self.model_id == other.model_id
            and (self._properties or {}) == (other._properties or {})
            and self.raw_representation_factory == other.raw_representation_factory
        )

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}(model_id={self.model_id!r}, additional_properties={list(self._properties or ())})"
        )
