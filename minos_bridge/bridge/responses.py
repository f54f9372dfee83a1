"""Responses and their provenance, each way."""

from collections.abc import Mapping
from functools import lru_cache
from math import inf
from typing import Any

from .. import minos, upstream
from .._core.checks import check_flag, check_number, check_sequence, check_text
from .._core.frozen import FrozenDict, FrozenList
from .._core.jsons import is_json
from ..minos.json_form import path_from_json, path_to_json
from . import keys
from .answers import PRECISION_NAMES, TWO_PLACES, answer_to_minos, answer_to_upstream, precision_named
from .usage import usage_stash, usage_to_upstream

_NO_CACHE_FLAG = FrozenList([keys.IS_CACHED])
_UNSTASHED: FrozenDict[Any] = FrozenDict()


def response_to_upstream(
    response: minos.DecisionResponse,
    request: upstream.DecisionRequest,
    metadata: upstream.DecisionClientMetadata,
    extras_read: list[str] | None,
) -> upstream.DecisionResponse:
    """The response to the upstream request. One that upstream's checks refuse is a `DecisionProtocolException`."""
    written: dict[str, Any] = {}
    if response.upstream_provider is not None:
        written[keys.UPSTREAM_PROVIDER] = response.upstream_provider
    if response.path is not None:
        written[keys.PATH] = path_to_json(response.path)
    if response.usage is not None and (cost := response.usage.cost) is not None:
        if not 0.0 <= cost < inf:
            raise upstream.DecisionProtocolException("The cost is negative or not a finite number.")
        written[keys.COST] = cost
    written[keys.IS_CACHED] = response.is_cached
    if extras_read:
        written[keys.EXTRAS_READ] = extras_read

    answers = []
    try:
        for question in request.questions:
            answers.append(answer_to_upstream(response.answers[question.id], question))
    except upstream.DecisionProtocolException as error:
        raise upstream.DecisionProtocolException(f"Question {question.id!r}: {error}", error) from error

    provenance, counts = _UNSTASHED, None
    if response.extensions:
        rest = dict(response.extensions)
        provenance, counts = rest.pop(keys.PROVENANCE, _UNSTASHED), rest.pop(keys.USAGE, None)
        if keys.listed(rest.pop(keys.ABSENT, None), keys.IS_CACHED) and not response.is_cached:
            del written[keys.IS_CACHED]
        written = keys.into_properties(rest, written)
    return upstream.DecisionResponse(
        request,
        answers,
        _provenance(response, metadata, provenance),
        usage_to_upstream(response.usage, counts),
        response,
        FrozenDict(written) if written else None,
    )


def response_to_minos(
    response: upstream.DecisionResponse, questions: minos.QuestionSet, metadata: upstream.DecisionClientMetadata
) -> minos.DecisionResponse:
    """The response to the Minos questions. `metadata` is what the way back would fill the provenance from."""
    answers = {}
    try:
        for answer in response.answers:
            answers[answer.question_id] = answer_to_minos(answer)
    except keys.MalformedKey as error:
        raise ValueError(f"Question {answer.question_id!r}: {error}") from None

    rest = dict(response.additional_properties) if response.additional_properties else {}
    is_cached = routed_to = cost = path = None
    if rest:
        is_cached = keys.take(rest, keys.IS_CACHED, check_flag)
        rest.pop(keys.EXTRAS_READ, None)
    if rest:
        routed_to = keys.take(rest, keys.UPSTREAM_PROVIDER, check_text)
        cost = keys.take(rest, keys.COST, _cost)
        path = keys.take(rest, keys.PATH, _path)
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
        if (counts := usage_stash(details, usage)) is not None:
            stash[keys.USAGE] = counts
    return minos.DecisionResponse(
        questions,
        answers,
        model=None if origin is None else origin.model_id,
        id=None if origin is None else origin.response_id,
        usage=usage,
        upstream_provider=routed_to,
        is_cached=is_cached or False,
        path=path,
        extensions=keys.into_extensions(rest, FrozenDict(stash) if stash else None),
    )


def unconfirmed(response: upstream.DecisionResponse, sent: tuple[str, ...]) -> list[str]:
    """The keys among those sent that the response does not say were read."""
    confirmed = keys.take(dict(response.additional_properties or {}), keys.EXTRAS_READ, check_sequence) or ()
    return [key for key in sent if key not in confirmed]


def _cost(given: Any, name: str) -> float:
    if not 0.0 <= check_number(given, name) < inf:
        raise ValueError(name)
    return float(given)


def _path(given: Any, name: str) -> minos.DecisionPath:
    return path_from_json(given)


def _provenance(
    response: minos.DecisionResponse, metadata: upstream.DecisionClientMetadata, stash: object
) -> upstream.DecisionProvenance | None:
    name, uri = metadata.provider_name, metadata.provider_uri
    precision: upstream.DecisionPrecision | None = TWO_PLACES
    if stash is None:
        if response.model is None and response.id is None:
            return None
    elif stash is not _UNSTASHED and isinstance(stash, Mapping) and all(map(_is_text_or_null, stash.values())):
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
    members = [
        ("providerName", name, usual_name),
        ("providerUri", uri, usual_uri),
        ("precision", None if precision is None else PRECISION_NAMES[precision], PRECISION_NAMES[TWO_PLACES]),
    ]
    return FrozenDict({member: given for member, given, usual in members if given != usual})
