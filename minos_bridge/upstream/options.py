"""The options of one upstream call."""

import copy
from collections.abc import Callable, Mapping
from typing import Any, Self

from .properties import AdditionalProperties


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
    def additional_properties(self, given: Mapping[str, Any] | None) -> None:
        self._properties = None if given is None else AdditionalProperties(given)

    def clone(self) -> Self:
        """A copy with its own dictionary. The dictionary's values and the factory are shared."""
        twin = copy.copy(self)
        twin.additional_properties = self._properties
        return twin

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
