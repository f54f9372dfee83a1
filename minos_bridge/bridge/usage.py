"""Token counts, each way."""

from collections.abc import Mapping
from contextlib import suppress
from operator import attrgetter
from typing import Any

from .. import minos, upstream
from .._core.checks import check_integer, check_text
from .._core.frozen import FrozenDict
from .._core.text import camel_case
from ..upstream.usage import COUNTS

_OTHER_COUNTS = {camel_case(name): name for name in COUNTS[3:]}
_other_counts = attrgetter(*_OTHER_COUNTS.values())
_NONE_KNOWN = (None,) * len(_OTHER_COUNTS)
# The total is kept as its distance from the two counts, so that it follows them when a stage sums several calls.
_TOTAL = "totalBeyondInputAndOutput"
_ADDITIONAL = "additionalCounts"


def usage_to_upstream(usage: minos.DecisionUsage | None, stash: object) -> upstream.UsageDetails | None:
    """The counts, with their sum as the total when both are known."""
    taken, given = (None, None) if usage is None else (usage.input_tokens, usage.output_tokens)
    details = upstream.UsageDetails(taken, given, None if taken is None or given is None else taken + given)
    if stash is None or not isinstance(stash, Mapping):
        return None if taken is None and given is None else details
    if _TOTAL in stash:
        beyond = stash[_TOTAL]
        details.total_token_count = (taken or 0) + (given or 0) + beyond if type(beyond) is int else None
    for member, name in _OTHER_COUNTS.items():
        if type(count := stash.get(member)) is int:
            setattr(details, name, count)
    if isinstance(additional := stash.get(_ADDITIONAL), Mapping):
        with suppress(TypeError, ValueError):
            details.additional_counts = _additional(additional)
    return details


def usage_stash(usage: upstream.UsageDetails, kept: minos.DecisionUsage) -> FrozenDict[Any] | None:
    """What `usage_to_upstream` would not rebuild from `kept`. An empty stash says that there was a usage.

    Upstream checks none of its counts, so one that is not a whole number is a `TypeError` here.
    """
    taken, given, total = kept.input_tokens, kept.output_tokens, usage.total_token_count
    stash: dict[str, Any] = {}
    if total != (None if taken is None or given is None else taken + given):
        stash[_TOTAL] = (
            None if total is None else check_integer(total, "total_token_count") - (taken or 0) - (given or 0)
        )
    if (others := _other_counts(usage)) != _NONE_KNOWN:
        for (member, name), count in zip(_OTHER_COUNTS.items(), others, strict=True):
            if count is not None:
                stash[member] = check_integer(count, name)
    if usage.additional_counts:
        stash[_ADDITIONAL] = FrozenDict(_additional(usage.additional_counts))
    return FrozenDict(stash) if stash or (taken is None and given is None) else None


def _additional(counts: Mapping[str, int]) -> upstream.AdditionalProperties[int]:
    name = "Each of additional_counts"
    return upstream.AdditionalProperties(
        {check_text(key, name): check_integer(count, name) for key, count in counts.items()}
    )
