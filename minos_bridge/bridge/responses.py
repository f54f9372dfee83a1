"""Responses, with their provenance and token counts, each way."""

from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from math import inf
from operator import attrgetter
from typing import Any

from .. import minos, upstream
from .._core.checks import check_flag, check_integer, check_number, check_sequence, check_text
from .._core.frozen import EMPTY, FrozenDict, FrozenList
from .._core.jsons import is_json
from .._core.text import camel_case
from ..minos.json_form import path_from_json, path_to_json
from ..upstream.response import COUNTS
from . import keys
from .answers import PRECISION_NAMES, TWO_PLACES, answers_to_minos, answers_to_upstream, precision_named

_NO_CACHE_FLAG = FrozenList([keys.IS_CACHED])
_OTHER_COUNTS = {camel_case(name): name for name in COUNTS[3:]}
_other_counts = attrgetter(*_OTHER_COUNTS.values())
_NONE_KNOWN = (None,) * len(_OTHER_COUNTS)
# The total is kept as its distance from the two counts, so that it follows them when a stage sums several calls.
_TOTAL = "totalBeyondInputAndOutput"
_ADDITIONAL = "additionalCounts"


def response_to_upstream(
    response: minos.DecisionResponse,
    request: upstream.DecisionRequest,
    metadata: upstream.DecisionClientMetadata,
    extras_read: list[str],
) -> upstream.DecisionResponse:
    """The response to the upstream request. One that upstream's checks refuse is a `DecisionProtocolException`."""
    properties: dict[str, Any] = {}
    if response.upstream_provider is not None:
        properties[keys.UPSTREAM_PROVIDER] = response.upstream_provider
    if response.path is not None:
        properties[keys.PATH] = path_to_json(response.path)
    if response.usage is not None and (cost := response.usage.cost) is not None:
        if not 0.0 <= cost < inf:
            raise upstream.DecisionProtocolException("The cost is negative or not a finite number.")
        properties[keys.COST] = cost
    properties[keys.IS_CACHED] = response.is_cached
    if extras_read:
        properties[keys.EXTRAS_READ] = extras_read

    extensions = dict(response.extensions)
    if keys.listed(extensions.pop(keys.ABSENT, None), keys.IS_CACHED) and not response.is_cached:
        del properties[keys.IS_CACHED]
    provenance = _provenance_to_upstream(response, metadata, extensions.pop(keys.PROVENANCE, EMPTY))
    usage = _usage_to_upstream(response.usage, extensions.pop(keys.USAGE, None))
    answers = answers_to_upstream(response.answers, request.questions)
    properties = FrozenDict(keys.into_properties(extensions, properties))
    return upstream.DecisionResponse(request, answers, provenance, usage, response, properties or None)


def response_to_minos(
    response: upstream.DecisionResponse, questions: minos.QuestionSet, metadata: upstream.DecisionClientMetadata
) -> minos.DecisionResponse:
    """The response to the Minos questions.

    `OverMinos` would rebuild the provenance from `metadata`, so only what differs from that is saved in an extension.
    """
    answers = answers_to_minos(response.answers)
    properties = dict(response.additional_properties or ())
    properties.pop(keys.EXTRAS_READ, None)
    is_cached = keys.take(properties, keys.IS_CACHED, check_flag)
    upstream_provider = keys.take(properties, keys.UPSTREAM_PROVIDER, check_text)
    cost = keys.take(properties, keys.COST, _cost)
    path = keys.take(properties, keys.PATH, lambda members, _: path_from_json(members))
    if path is not None and [route.key for route in path.routes] != [*answers]:
        raise keys.MalformedKey(keys.PATH)

    stash: dict[str, Any] = {}
    if is_cached is None:
        stash[keys.ABSENT] = _NO_CACHE_FLAG
    if (origin := response.provenance) is None:
        stash[keys.PROVENANCE] = None
    elif differences := _provenance_stash(
        origin.provider_name, origin.provider_uri, origin.precision, metadata.provider_name, metadata.provider_uri
    ):
        stash[keys.PROVENANCE] = differences
    if (details := response.usage) is None:
        usage = None if cost is None else minos.DecisionUsage(cost=cost)
    else:
        usage = minos.DecisionUsage(details.input_token_count, details.output_token_count, cost)
        if (counts := _usage_stash(details, usage)) is not None:
            stash[keys.USAGE] = counts
    return minos.DecisionResponse(
        questions,
        answers,
        model=None if origin is None else origin.model_id,
        id=None if origin is None else origin.response_id,
        usage=usage,
        upstream_provider=upstream_provider,
        is_cached=is_cached or False,
        path=path,
        extensions=keys.into_extensions(properties, FrozenDict(stash) or None),
    )


def unconfirmed(response: upstream.DecisionResponse, sent: tuple[str, ...]) -> list[str]:
    """The keys among those sent that the response does not say were read."""
    confirmed = keys.take(dict(response.additional_properties or {}), keys.EXTRAS_READ, check_sequence) or ()
    return [key for key in sent if key not in confirmed]


def _cost(value: Any, name: str) -> float:
    if not 0.0 <= check_number(value, name) < inf:
        raise ValueError(name)
    return float(value)


def _provenance_to_upstream(
    response: minos.DecisionResponse, metadata: upstream.DecisionClientMetadata, stash: object
) -> upstream.DecisionProvenance | None:
    """The provenance from the metadata, with the stashed differences. A null stash says that there was none."""
    name, uri = metadata.provider_name, metadata.provider_uri
    precision: upstream.DecisionPrecision | None = TWO_PLACES
    if stash is None:
        if response.model is None and response.id is None:
            return None
    elif stash is not EMPTY and isinstance(stash, Mapping) and all(map(_is_text_or_null, stash.values())):
        name, uri = stash.get("providerName", name), stash.get("providerUri", uri)
        precision = precision_named(stash["precision"]) if "precision" in stash else precision
    return upstream.DecisionProvenance(name, uri, response.model, response.id, precision)


def _is_text_or_null(member: object) -> bool:
    return member is None or (type(member) is str and is_json(member))


@lru_cache(64)
def _provenance_stash(
    name: str | None,
    uri: str | None,
    precision: upstream.DecisionPrecision | None,
    usual_name: str | None,
    usual_uri: str | None,
) -> FrozenDict[Any]:
    """The members of a provenance that `_provenance_to_upstream` would not rebuild from the usual name and URI."""
    members = [
        ("providerName", name, usual_name),
        ("providerUri", uri, usual_uri),
        ("precision", None if precision is None else PRECISION_NAMES[precision], PRECISION_NAMES[TWO_PLACES]),
    ]
    return FrozenDict({member: value for member, value, usual in members if value != usual})


def _usage_to_upstream(usage: minos.DecisionUsage | None, stash: object) -> upstream.UsageDetails | None:
    """The counts, with their sum as the total when both are known."""
    inputs, outputs = (None, None) if usage is None else (usage.input_tokens, usage.output_tokens)
    details = upstream.UsageDetails(inputs, outputs, None if inputs is None or outputs is None else inputs + outputs)
    if stash is None or not isinstance(stash, Mapping):
        return None if inputs is None and outputs is None else details
    if _TOTAL in stash:
        beyond = stash[_TOTAL]
        details.total_token_count = (inputs or 0) + (outputs or 0) + beyond if type(beyond) is int else None
    for member, name in _OTHER_COUNTS.items():
        if type(count := stash.get(member)) is int:
            setattr(details, name, count)
    if isinstance(additional := stash.get(_ADDITIONAL), Mapping):
        with suppress(TypeError, ValueError):
            details.additional_counts = _additional(additional)
    return details


def _usage_stash(usage: upstream.UsageDetails, converted: minos.DecisionUsage) -> FrozenDict[Any] | None:
    """What `_usage_to_upstream` would not rebuild from `converted`. An empty stash says that there was a usage.

    Upstream checks none of its counts, so one that is not a whole number is a `TypeError` here.
    """
    inputs, outputs, total = converted.input_tokens, converted.output_tokens, usage.total_token_count
    stash: dict[str, Any] = {}
    if total != (None if inputs is None or outputs is None else inputs + outputs):
        stash[_TOTAL] = (
            None if total is None else check_integer(total, "total_token_count") - (inputs or 0) - (outputs or 0)
        )
    if (others := _other_counts(usage)) != _NONE_KNOWN:
        for (member, name), count in zip(_OTHER_COUNTS.items(), others, strict=True):
            if count is not None:
                stash[member] = check_integer(count, name)
    if usage.additional_counts:
        stash[_ADDITIONAL] = FrozenDict(_additional(usage.additional_counts))
    return FrozenDict(stash) if stash or (inputs is None and outputs is None) else None


def _additional(counts: Mapping[str, int]) -> upstream.AdditionalProperties[int]:
    name = "Each of additional_counts"
    return upstream.AdditionalProperties(
        {check_text(key, name): check_integer(count, name) for key, count in counts.items()}
    )
