"""Answers, each way."""

from functools import cache
from typing import Any

from .. import minos, upstream
from .._core.checks import Distribution, check_integer, check_probability
from .._core.frozen import FrozenDict, FrozenList
from .._core.text import pascal_case
from ..upstream.precision import mean_level
from . import keys
from .keys import ABSENT, ASSUMED_CONFIDENCE, CHOSEN_LEVEL, CONFIDENCE, PROBABILITY_SOURCE

TWO_PLACES = upstream.DecisionPrecision.TWO_DECIMAL_PLACES
"""What `OverMinos` declares, since Minos providers round to two places."""

PRECISION_NAMES = {precision: pascal_case(precision.name) for precision in upstream.DecisionPrecision}
_PRECISIONS = {name: precision for precision, name in PRECISION_NAMES.items()}
_MODEL = minos.ProbabilitySource.MODEL
_SOURCE_NAMES = {source: source.value for source in minos.ProbabilitySource}
_SOURCES = {name: source for source, name in _SOURCE_NAMES.items()}


def precision_named(name: object) -> upstream.DecisionPrecision | None:
    """The precision that a stash names, if it names one."""
    return _PRECISIONS.get(name) if isinstance(name, str) else None


def answer_to_upstream(answer: minos.Answer, question: Any) -> upstream.DecisionAnswer:
    """The answer to the upstream question. One that upstream's checks refuse is a `DecisionProtocolException`."""
    written: dict[str, Any] = {}
    if type(answer) is not minos.NoulAnswer:
        if type(answer) is minos.ScoreAnswer:
            written[CHOSEN_LEVEL] = answer.level
        if not answer.confidence_assumed:
            written[CONFIDENCE] = answer.confidence
        elif answer.confidence != _usual_assumption(answer):
            written[ASSUMED_CONFIDENCE] = answer.confidence
    written[PROBABILITY_SOURCE] = _SOURCE_NAMES[answer.source]
    if not answer.extensions:
        return _build(answer, question, TWO_PLACES, False, written)

    rest = dict(answer.extensions)
    absent = rest.pop(ABSENT, None)
    if answer.source is _MODEL and keys.listed(absent, PROBABILITY_SOURCE):
        del written[PROBABILITY_SOURCE]
    null_score = False
    if type(answer) is minos.ScoreAnswer:
        values = answer.probabilities
        if keys.listed(absent, CHOSEN_LEVEL) and answer.level == values.index(max(values)):
            del written[CHOSEN_LEVEL]
        null_score = rest.pop(keys.NULL_SCORE, None) is True and answer.expected == mean_level(values)
    precision = precision_named(rest.pop(keys.PRECISION, None))
    written = keys.into_properties(rest, written)
    if precision is not None:
        try:
            return _build(answer, question, precision, null_score, written)
        except upstream.DecisionProtocolException:
            pass  # the values were edited, and no longer have that precision
    return _build(answer, question, TWO_PLACES, null_score, written)


def _usual_assumption(answer: minos.ChoiceAnswer | minos.ScoreAnswer) -> float:
    """The confidence that the answer's constructor assumes when it is value none."""
    return answer.probabilities[answer.choice] if isinstance(answer, minos.ChoiceAnswer) else max(answer.probabilities)


def _build(
    answer: minos.Answer,
    question: Any,
    precision: upstream.DecisionPrecision,
    null_score: bool,
    written: dict[str, Any],
) -> upstream.DecisionAnswer:
    properties = FrozenDict(written) if written else None
    if type(answer) is minos.NoulAnswer:
        return upstream.BinaryDecisionAnswer(question.id, answer.probability, precision, None, properties)
    if type(answer) is minos.ChoiceAnswer:
        return upstream.ChoiceDecisionAnswer(
            question.id, answer.choice, answer.probabilities, precision, None, properties
        )
    by_id = Distribution(zip(question.ids, answer.probabilities))  # noqa: B905 (the response has checked the count)
    score = None if null_score else answer.expected
    return upstream.ScoreDecisionAnswer(question.id, score, by_id, precision, None, properties)


def answer_to_minos(answer: upstream.DecisionAnswer) -> minos.Answer:
    """The Minos answer. A malformed `minos.` key is a `MalformedKey`."""
    rest = dict(answer.additional_properties) if answer.additional_properties else {}
    source = keys.take(rest, PROBABILITY_SOURCE, _source) if rest else None
    if type(answer) is upstream.BinaryDecisionAnswer:
        extensions = keys.into_extensions(rest, _stash(answer.precision, source is None, False, False))
        return minos.NoulAnswer(answer.true_probability, source=source or _MODEL, extensions=extensions)

    level = confidence = assumed = None
    if rest:
        if type(answer) is upstream.ScoreDecisionAnswer:
            level = keys.take(rest, CHOSEN_LEVEL, check_integer)
            if level is not None and not 0 <= level < len(answer.distribution):
                raise keys.MalformedKey(CHOSEN_LEVEL)
        confidence = keys.take(rest, CONFIDENCE, check_probability)
        assumed = keys.take(rest, ASSUMED_CONFIDENCE, check_probability) if rest else None
    if type(answer) is upstream.ChoiceDecisionAnswer:
        return minos.ChoiceAnswer(
            answer.selected_candidate_id,
            answer.distribution,
            assumed if confidence is None else confidence,
            confidence_assumed=confidence is None,
            source=source or _MODEL,
            extensions=keys.into_extensions(rest, _stash(answer.precision, source is None, False, False)),
        )
    assert type(answer) is upstream.ScoreDecisionAnswer
    stash = _stash(answer.precision, source is None, level is None, answer.score is None)
    return minos.ScoreAnswer(
        answer.expected_score if answer.score is None else answer.score,
        (*answer.distribution.values(),),
        assumed if confidence is None else confidence,
        level=level,
        confidence_assumed=confidence is None,
        source=source or _MODEL,
        extensions=keys.into_extensions(rest, stash),
    )


def _source(value: Any, name: str) -> minos.ProbabilitySource:
    if value not in _SOURCES:
        raise ValueError(name)
    return _SOURCES[value]


@cache
def _stash(
    precision: upstream.DecisionPrecision, no_source: bool, no_level: bool, null_score: bool
) -> FrozenDict[Any] | None:
    stash: dict[str, Any] = {}
    if precision is not TWO_PLACES:
        stash[keys.PRECISION] = PRECISION_NAMES[precision]
    if null_score:
        stash[keys.NULL_SCORE] = True
    if no_source or no_level:
        stash[ABSENT] = FrozenList([CHOSEN_LEVEL] * no_level + [PROBABILITY_SOURCE] * no_source)
    return FrozenDict(stash) if stash else None
