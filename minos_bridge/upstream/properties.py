"""The dictionary of upstream's options and usage, whose keys ignore letter case."""

from collections.abc import Iterator, Mapping, MutableMapping
from typing import Any, TypeVar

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

    def __init__(self, given: Mapping[str, V] | None = None) -> None:
        self._entries: dict[str, tuple[str, V]]
        if type(given) is AdditionalProperties:
            self._entries = given._entries.copy()
            return
        if given is not None and not isinstance(given, (dict, Mapping)):
            raise wrong_type(given, "Properties", "a mapping")
        self._entries = {_fold(key): (key, item) for key, item in (given or {}).items()}
        if given and len(self._entries) != len(given):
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
