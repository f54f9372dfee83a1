"""Hypothesis strategies for the Minos types. `upstream_strategies` has the upstream ones.

By default they draw only what can cross the bridge. Awkward values are frequent: Unicode, keys that look like
numbers or like `minos.` keys, text that looks like JSON, ties, zeros, and questions with 255 options.
"""

from collections.abc import Callable
from typing import Any

from .. import minos
from .._core.checks import is_blank
from .._core.imports import needs_extra
from ..bridge import keys as bridge_keys
from ..minos.content import IMAGE_TYPES

with needs_extra("testing", "minos_bridge.testing.strategies"):
    from hypothesis import strategies as st
    from hypothesis.strategies import DrawFn, SearchStrategy

_AWKWARD = [
    *("0", "1", "2", "02", "10", "1.0", "-1", "true", "null", "None", "NaN", "{}", "[]", '{"a": 1}', '"quoted"'),
    *("a", "A", " a ", "é", "e\u0301", "ß", "返品", "🎁"),
    *("\x00", "\x1c", "a\nb", "a/b", "a.b", "$type", "instructions"),
    *bridge_keys.ALL,
]
_texts = st.one_of(st.sampled_from(_AWKWARD), st.text(max_size=8))
_filled = _texts.filter(lambda text: not is_blank(text))
_any_texts = st.one_of(_texts, st.sampled_from(["", " ", "\t\n", "\u3000"]))
_scalars = st.one_of(st.none(), st.booleans(), st.integers(), st.floats(allow_nan=False, allow_infinity=False), _texts)


def _containers(items: SearchStrategy[Any]) -> SearchStrategy[Any]:
    return st.one_of(st.lists(items, max_size=3), st.dictionaries(_texts, items, max_size=3))


_json = st.one_of(_scalars, _containers(_scalars), _containers(_containers(_scalars)))
_json_content = _containers(_json)
_units = st.one_of(st.sampled_from([0.0, 0.5, 1.0]), st.floats(0, 1))


def optional(strategy: SearchStrategy[Any]) -> SearchStrategy[Any]:
    """None, or a value of the strategy."""
    return st.one_of(st.none(), strategy)


def texts(*, blank: bool = False) -> SearchStrategy[str]:
    """Short text, which is never blank unless `blank` is set."""
    return _any_texts if blank else _filled


def json_values() -> SearchStrategy[Any]:
    """Any JSON value."""
    return _json


def probabilities() -> SearchStrategy[float]:
    """A number from 0 to 1."""
    return _units


def contents(*, blank: bool = False) -> SearchStrategy[minos.Content]:
    """Text, a JSON object or a JSON array."""
    return st.one_of(texts(blank=blank), _json_content)


_user_keys = _texts.filter(lambda key: not key.startswith("upstream."))
_extensions = st.one_of(st.just({}), st.dictionaries(_user_keys, _json, max_size=2))


def extensions() -> SearchStrategy[dict[str, Any]]:
    """A user's own extensions, all JSON values."""
    return _extensions


def criteria(*, blank: bool = False) -> SearchStrategy[minos.Criterion]:
    """A text criterion, perhaps with examples and exclusions, or a JSON one."""
    entries = st.lists(_any_texts, max_size=2)
    return st.one_of(
        st.builds(minos.Criterion, contents(blank=blank)),
        st.builds(minos.Criterion, texts(blank=blank), entries, entries),
    )


def keyed(keys: SearchStrategy[str], items: SearchStrategy[Any], least: int) -> SearchStrategy[dict[str, Any]]:
    """A few items by key; one time in twenty, 255 of them, in which the few repeat."""

    def fill(few: dict[str, Any], roll: int) -> dict[str, Any]:
        if roll != 10:
            return few
        values = list(few.values())
        more = (f"option {number}" for number in range(255 - len(few)))
        return few | {key: values[number % len(values)] for number, key in enumerate(more)}

    return st.builds(fill, st.dictionaries(keys, items, min_size=least, max_size=4), st.integers(0, 19))


def questions(*, crossable: bool = True) -> SearchStrategy[minos.Question]:
    """A question of any kind. With `crossable` off, also one with blank parts or one level."""
    loose, instructions = not crossable, contents(blank=True)
    side, criterion = contents(blank=loose), criteria(blank=loose)
    levels = keyed(_texts, criterion, 2 if crossable else 1).map(lambda by_key: list(by_key.values()))
    return st.one_of(
        st.builds(minos.Noul, contents(blank=loose), optional(side), optional(side)),
        st.builds(minos.Choice, instructions, keyed(texts(blank=loose).filter(bool), optional(criterion), 1)),
        st.builds(minos.Score, instructions, levels),
        st.builds(minos.Noul, instructions, side, side),
    )


def question_sets(*, crossable: bool = True) -> SearchStrategy[minos.QuestionSet]:
    """Up to three questions. With `crossable` off, also none."""
    keys = texts(blank=not crossable).filter(bool)
    by_key = st.dictionaries(keys, questions(crossable=crossable), min_size=int(crossable), max_size=3)
    return by_key.map(minos.QuestionSet)


def images() -> SearchStrategy[minos.DecisionImage]:
    """An image of any media type. Its bytes are not a picture."""
    return st.builds(minos.DecisionImage, st.sampled_from(IMAGE_TYPES), st.binary(min_size=1, max_size=8))


def requests(*, crossable: bool = True, deadlines: bool = True) -> SearchStrategy[minos.DecisionRequest]:
    """A request with any of its members set. Its deadline, unless `deadlines` is off, is far in the future."""
    return st.builds(
        minos.DecisionRequest,
        contents(blank=True),
        question_sets(crossable=crossable),
        model=optional(_any_texts),
        images=st.one_of(st.just(()), st.lists(images(), max_size=2)),
        retry_attempt=st.sampled_from([0, 0, 1, 7]),
        deadline=optional(st.floats(1e10, 1e11)) if deadlines else st.none(),
        extensions=_extensions,
    )


_weights = st.lists(st.sampled_from([1, 0, 0, 1, 2, 3, 17, 98]), min_size=1, max_size=5).filter(any)
_places = st.sampled_from([None, 4, 2])


def draw_distribution(draw: DrawFn, count: int, places: int | None) -> tuple[list[float], float]:
    """Probabilities and their mean level as a provider gives them: each rounded to `places` from its exact value."""
    weights = (draw(_weights) * count)[:count]
    if not any(weights):
        weights[-1] = 1
    total = sum(weights)
    values = [weight / total for weight in weights]
    mean = sum(level * weight for level, weight in enumerate(weights)) / total
    return (values, mean) if places is None else ([round(p, places) for p in values], round(mean, places))


_sources = st.sampled_from(minos.ProbabilitySource)
_confidences = optional(_units)


def _draw_answer(draw: DrawFn, question: minos.Question, crossable: bool) -> minos.Answer:
    common: dict[str, Any] = {"source": draw(_sources), "extensions": draw(_extensions)}
    if isinstance(question, minos.Noul):
        return minos.NoulAnswer(draw(_units), **common)
    count = len(question.options if isinstance(question, minos.Choice) else question.levels)
    values, mean = draw_distribution(draw, count, draw(_places))
    if not crossable and draw(st.booleans()):
        values[0], mean = draw(_units), draw(st.floats(-1, count))
    chosen = draw(st.integers(0, count - 1))
    common.update(confidence=draw(_confidences), confidence_assumed=draw(st.booleans()))
    if isinstance(question, minos.Choice):
        by_key = dict(zip(question.options, values, strict=True))
        return minos.ChoiceAnswer(list(by_key)[chosen], by_key, **common)
    return minos.ScoreAnswer(mean, values, level=chosen if draw(st.booleans()) else None, **common)


@st.composite
def answers(draw: DrawFn, question: minos.Question, *, crossable: bool = True) -> minos.Answer:
    """An answer to the question. With `crossable` off, its sum or its score may be off by any amount."""
    return _draw_answer(draw, question, crossable)


def _usages(costs: SearchStrategy[float]) -> SearchStrategy[minos.DecisionUsage]:
    counts = optional(st.one_of(st.integers(0, 1000), st.integers(-(2**63), 2**63)))
    return st.builds(minos.DecisionUsage, counts, counts, optional(costs))


_crossable_usages, _all_usages = _usages(st.floats(0, allow_infinity=False)), _usages(st.floats())


def usages(*, crossable: bool = True) -> SearchStrategy[minos.DecisionUsage]:
    """Counts of up to 64 bits, and a cost. With `crossable` off the cost may be negative or not finite."""
    return _crossable_usages if crossable else _all_usages


_calls = st.builds(
    minos.DecisionCall,
    _texts,
    st.sampled_from(minos.CallStatus),
    model=optional(_texts),
    usage=optional(_all_usages),
    is_cached=st.booleans(),
    error_kind=optional(st.sampled_from(minos.DecisionErrorKind)),
)
_call_lists = st.lists(_calls, min_size=1, max_size=2)
_route_members = st.tuples(_texts, st.sampled_from(minos.RouteReason), _units, _confidences)


@st.composite
def paths(draw: DrawFn, questions: minos.QuestionSet) -> minos.DecisionPath:
    """A path with a route for each question."""
    return minos.DecisionPath([minos.QuestionRoute(key, *draw(_route_members)) for key in questions], draw(_call_lists))


_names = optional(_any_texts)


@st.composite
def responses(draw: DrawFn, questions: minos.QuestionSet, *, crossable: bool = True) -> minos.DecisionResponse:
    """A response to the questions, with any of its members set."""
    return minos.DecisionResponse(
        questions,
        {key: _draw_answer(draw, question, crossable) for key, question in questions.items()},
        model=draw(_names),
        id=draw(_names),
        usage=draw(usages(crossable=crossable)),
        upstream_provider=draw(_names),
        is_cached=draw(st.booleans()),
        path=draw(paths(questions)) if draw(st.booleans()) else None,
        extensions=draw(_extensions),
    )


def errors() -> SearchStrategy[minos.DecisionError]:
    """An error of any of the thirteen kinds, with any of its members set."""
    build: Callable[..., minos.DecisionError] = minos.DecisionError
    return st.builds(
        build,
        st.sampled_from(minos.DecisionErrorKind),
        _any_texts,
        status_code=st.sampled_from([None, 200, 400, 401, 408, 429, 500, 529]),
        retry_after=optional(st.floats(0, 86400)),
        detail=_json,
        request_id=_names,
        failures=st.lists(st.builds(minos.QuestionFailure, _texts, _names, _texts), max_size=2),
        exception=optional(st.builds(OSError, _texts)),
    )


def metadata() -> SearchStrategy[minos.DecisionClientMetadata]:
    """A client's metadata."""
    return st.builds(minos.DecisionClientMetadata, st.one_of(st.just("upstream"), _any_texts), _names, _names, _names)


def capabilities(*, crossable: bool = True) -> SearchStrategy[minos.DecisionCapabilities]:
    """A client's capabilities. With `crossable` off they may leave out a kind of question."""
    limit = optional(st.integers(2, 300))
    kinds = st.just(minos.QuestionKind) if crossable else st.frozensets(st.sampled_from(minos.QuestionKind))
    return st.builds(
        minos.DecisionCapabilities,
        question_kinds=kinds,
        max_questions=limit,
        min_choice_options=limit,
        max_choice_options=limit,
        min_score_levels=limit,
        max_score_levels=limit,
        supports_images=st.booleans(),
        supports_model_listing=st.booleans(),
    )
