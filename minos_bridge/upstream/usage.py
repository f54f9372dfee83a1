"""Upstream's token counts."""

from collections.abc import Mapping
from dataclasses import dataclass, fields

from .properties import AdditionalProperties


@dataclass(slots=True, eq=False, repr=False)
class UsageDetails:
    """Token counts, each None when it is not known. Mutable and unchecked, as upstream's is."""

    input_token_count: int | None = None
    output_token_count: int | None = None
    total_token_count: int | None = None
    cached_input_token_count: int | None = None
    reasoning_token_count: int | None = None
    input_audio_token_count: int | None = None
    input_text_token_count: int | None = None
    output_audio_token_count: int | None = None
    output_text_token_count: int | None = None
    additional_counts: Mapping[str, int] | None = None

    def __post_init__(self) -> None:
        if self.additional_counts is not None:
            self.additional_counts = AdditionalProperties(self.additional_counts)  # its names ignore letter case

    def add(self, other: "UsageDetails") -> None:
        """Add the other's counts to these. A count that neither knows stays None; names ignore letter case."""
        for name in COUNTS:
            if (count := getattr(other, name)) is not None:
                setattr(self, name, (getattr(self, name) or 0) + count)
        if other.additional_counts is not None:
            counts = AdditionalProperties(self.additional_counts)
            for name, count in other.additional_counts.items():
                counts[name] = counts.get(name, 0) + count
            self.additional_counts = counts

    def _known(self) -> dict[str, object]:
        known = {name: getattr(self, name) for name in COUNTS} | {
            "additional_counts": dict(self.additional_counts or {})
        }
        return {name: count for name, count in known.items() if count not in (None, {})}

    def __eq__(self, other: object) -> bool:
        return self._known() == other._known() if isinstance(other, UsageDetails) else NotImplemented

    def __repr__(self) -> str:
        return f"UsageDetails({', '.join(f'{name}={count}' for name, count in self._known().items())})"


COUNTS = tuple(field.name for field in fields(UsageDetails) if field.name.endswith("_count"))
"""The names of the nine counts, in upstream's order."""
