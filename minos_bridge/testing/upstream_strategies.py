"""Hypothesis strategies for the upstream types. By default they draw only what can cross the bridge."""

from typing import Any

from .. import minos, upstream
from .._core.imports import needs_extra
from ..bridge import keys
from ..bridge.errors import error_to_upstream
from ..minos.json_form import path_to_json
from ..upstream.response import COUNTS
from . import strategies as base
from .strategies import optional

with needs_extra("testing", "minos_bridge.testing.upstream_strategies"):
    from hypothesis import strategies as st
    from hypothesis.strategies import DrawFn, SearchStrategy

_filled, _names = base.texts(), optional(base.texts(blank=True))
_precisions = st.sampled_from(upstream.DecisionPrecision)
_PLACES = dict(zip(upstream.DecisionPrecision, (None, 4, 2), strict=True))


def _foreign(values: SearchStrategy[Any]) -> SearchStrategy[dict[str, Any]]:
    names = base.texts(blank=True).filter(lambda name: name not in keys.ALL or name.startswith("upstream."))
    return st.lists(st.tuples(names, values), max_size=2, unique_by=lambda pair: pair[0].upper()).map(dict)


_json_properties = _foreign(base.json_values())
_any_properties = _foreign(st.one_of(base.json_values(), st.builds(object)))


def properties(*, json_only: bool = False) -> SearchStrategy[dict[str, Any]]:
    """A provider's own properties: JSON values and, unless `json_only` is set, other objects."""
    return _json_properties if json_only else _any_properties


def questions() -> SearchStrategy[upstream.DecisionQuestion]:
    """A question of any kind. Levels are named by position or by ids of their own."""

    def choice(id: str, instructions: str | None, described: dict[str, str]) -> upstream.DecisionQuestion:
        return upstream.ChoiceDecisionQuestion(
            id, instructions, [upstream.DecisionCandidate(*d) for d in described.items()]
        )

    def score(
        id: str, instructions: str | None, described: dict[str, str], positions: bool
    ) -> upstream.DecisionQuestion:
        ids = map(str, range(len(described))) if positions else described
        return upstream.ScoreDecisionQuestion(
            id, instructions, map(upstream.DecisionScoreLevel, ids, described.values())
        )

    return st.one_of(
        st.builds(upstream.BinaryDecisionQuestion, _filled, _filled, optional(_filled), optional(_filled)),
        st.builds(choice, _filled, _names, base.keyed(_filled, _filled, 1)),
        st.builds(score, _filled, _names, base.keyed(_filled, _filled, 2), st.booleans()),
        st.builds(upstream.BinaryDecisionQuestion, _filled, _names, _filled, _filled),
    )


def requests(*, crossable: bool = True) -> SearchStrategy[upstream.DecisionRequest]:
    """A request. With `crossable` off, its state may be a number, a boolean or null."""
    states = base.contents(blank=True) if crossable else base.json_values()
    return st.builds(
        upstream.DecisionRequest, states, st.lists(questions(), min_size=1, max_size=3, unique_by=lambda q: q.id)
    )


def options(*, json_only: bool = False) -> SearchStrategy[upstream.DecisionOptions]:
    """Options. With `json_only`, they have no factory and only JSON properties, so the request can be cached."""
    factories = st.sampled_from([None] if json_only else [None, repr])
    return st.builds(upstream.DecisionOptions, _names, optional(properties(json_only=json_only)), factories)


_counts = optional(st.one_of(st.integers(0, 1000), st.integers(-(2**63), 2**63)))
_usages = st.one_of(
    st.builds(upstream.UsageDetails, _counts, _counts, _counts),
    st.builds(lambda a, b: upstream.UsageDetails(a, b, a + b), st.integers(0, 1000), st.integers(0, 1000)),
    st.builds(upstream.UsageDetails, *[_counts] * len(COUNTS), optional(_foreign(st.integers()))),
)
_provenances = st.builds(upstream.DecisionProvenance, _names, _names, _names, _names, optional(_precisions))


def usages() -> SearchStrategy[upstream.UsageDetails]:
    """Token counts, whose total need not be their sum."""
    return _usages


def provenances() -> SearchStrategy[upstream.DecisionProvenance]:
    """A provenance with any of its members set."""
    return _provenances


_sources = st.sampled_from([source.value for source in minos.ProbabilitySource])
_units = st.one_of(base.probabilities(), st.sampled_from([0, 1]))
_costs = st.one_of(st.integers(0, 5), st.floats(0, allow_infinity=False))


def _draw_properties(draw: DrawFn, json_only: bool, ours: dict[str, SearchStrategy[Any]]) -> dict[str, Any] | None:
    """None, or foreign properties beside any of the `minos.` keys."""
    if not draw(st.booleans()):
        return None
    present = {key: draw(values) for key, values in ours.items() if draw(st.booleans())}
    return {**draw(properties(json_only=json_only)), **present}


def _draw_answer(draw: DrawFn, question: Any, json_only: bool) -> upstream.DecisionAnswer:
    precision = draw(_precisions)
    ours: dict[str, SearchStrategy[Any]] = {keys.PROBABILITY_SOURCE: _sources}
    if question.kind is upstream.DecisionKind.BINARY:
        members = _draw_properties(draw, json_only, ours)
        return upstream.BinaryDecisionAnswer(question.id, draw(_units), precision, "raw", members)
    values, mean = base.draw_distribution(draw, len(question.ids), _PLACES[precision])
    pairs = list(map(upstream.DecisionProbability, question.ids, values))
    positions = st.integers(0, len(pairs) - 1)
    ours[keys.CONFIDENCE] = _units
    if question.kind is upstream.DecisionKind.CHOICE:
        members = _draw_properties(draw, json_only, ours)
        return upstream.ChoiceDecisionAnswer(question.id, pairs[draw(positions)].id, pairs, precision, "raw", members)
    members = _draw_properties(draw, json_only, {**ours, keys.CHOSEN_LEVEL: positions})
    score = mean if draw(st.booleans()) else None
    return upstream.ScoreDecisionAnswer(question.id, score, pairs, precision, "raw", members)


@st.composite
def answers(draw: DrawFn, question: upstream.DecisionQuestion, *, json_only: bool = False) -> upstream.DecisionAnswer:
    """An answer to the question, at any precision, with or without `minos.` keys. A score may be null."""
    return _draw_answer(draw, question, json_only)


_optional_provenances, _optional_usages = optional(_provenances), optional(_usages)


@st.composite
def responses(draw: DrawFn, request: upstream.DecisionRequest, *, json_only: bool = False) -> upstream.DecisionResponse:
    """A response to the request. With `json_only` its properties are JSON values, which a cache or a log can hold."""
    stand_ins = minos.QuestionSet({question.id: minos.Noul("") for question in request.questions})
    ours: dict[str, SearchStrategy[Any]] = {
        keys.UPSTREAM_PROVIDER: base.texts(blank=True),
        keys.PATH: base.paths(stand_ins).map(path_to_json),
        keys.COST: _costs,
        keys.IS_CACHED: st.booleans(),
    }
    return upstream.DecisionResponse(
        request,
        [_draw_answer(draw, question, json_only) for question in request.questions],
        draw(_optional_provenances),
        draw(_optional_usages),
        "raw",
        _draw_properties(draw, json_only, ours),
    )


def exceptions() -> SearchStrategy[BaseException]:
    """What an upstream client may raise: its own two exceptions, with or without a Minos error, or any other."""
    messages = base.texts(blank=True)
    return st.one_of(
        st.builds(upstream.DecisionClientException, messages, st.booleans()),
        st.builds(upstream.DecisionProtocolException, messages),
        base.errors().map(error_to_upstream),
        st.builds(lambda kind, message: kind(message), st.sampled_from([KeyError, TimeoutError, ValueError]), messages),
    )


def metadata(*, crossable: bool = True) -> SearchStrategy[upstream.DecisionClientMetadata]:
    """A client's metadata. With `crossable` off it may leave out a kind of question."""
    every = list(upstream.DecisionKind)
    kinds = st.permutations(every) if crossable else st.lists(st.sampled_from(every), max_size=4)
    return st.builds(
        upstream.DecisionClientMetadata, st.one_of(_names, st.just("upstream")), _names, _names, optional(kinds)
    )
