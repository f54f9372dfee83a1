"""Answers, each way."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from .. import minos, upstream
from .._core.checks import Distribution, check_integer, check_probability
from .._core.frozen import FrozenDict, FrozenList
from .._core.text import pascal_case
from ..upstream.precision import mean_level
from ..upstream.response import CheckedAnswers
from . import keys

TWO_PLACES = upstream.DecisionPrecision.TWO_DECIMAL_PLACES
"""What `OverMinos` declares, since Minos providers round to two places."""

PRECISION_NAMES = {precision: pascal_case(precision.name) for precision in upstream.DecisionPrecision}
_PRECISIONS = {name: precision for precision, name in PRECISION_NAMES.items()}
_MODEL = minos.ProbabilitySource.MODEL
_SOURCES = {source.value: source for source in minos.ProbabilitySource}
_SOURCE_NAMES = {source: name for name, source in _SOURCES.items()}
_NOUL_PROPERTIES = {source: FrozenDict({keys.PROBABILITY_SOURCE: name}) for name, source in _SOURCES.items()}


def precision_named(name: object) -> upstream.DecisionPrecision | None:
    """The precision that a stash names, if it names one."""
    return _PRECISIONS.get(name) if isinstance(name, str) else None


class _ConvertedAnswers(CheckedAnswers):
    """Upstream answers that keep the Minos answers they were made from, which converting them back would give.

    The tuple and its answers are immutable, so middleware that changes anything makes a tuple without `originals`.
    """

    originals: Mapping[str, minos.Answer] | None = None


def answers_to_upstream(
    answers: Mapping[str, minos.Answer], questions: Sequence[upstream.DecisionQuestion]
) -> Sequence[upstream.DecisionAnswer]:
    """The answers to the upstream questions. One that upstream's checks refuse is a `DecisionProtocolException`."""
    converted, has_extensions = [], False
    for question, answer in zip(questions, answers.values(), strict=True):
        try:
            if answer.extensions:
                converted.append(_with_extensions(question, answer))
                has_extensions = True
            else:
                converted.append(_to_upstream(question, answer, _properties(answer)))
        except upstream.DecisionProtocolException as error:
            raise upstream.DecisionProtocolException(f"Question {question.id!r}: {error}", error) from error
    result = _ConvertedAnswers(converted)
    result.questions = questions
    result.originals = None if has_extensions else answers  # a stash that no longer fits must not come back
    return result


def answers_to_minos(answers: Sequence[upstream.DecisionAnswer]) -> Mapping[str, minos.Answer]:
    """The Minos answers by key. A malformed `minos.` key is a `ValueError`."""
    if type(answers) is _ConvertedAnswers and answers.originals is not None:
        return answers.originals
    converted = {}
    for answer in answers:
        try:
            converted[answer.question_id] = _to_minos(answer)
        except keys.MalformedKey as error:
            raise ValueError(f"Question {answer.question_id!r}: {error}") from None
    return converted


def _properties(answer: minos.Answer) -> Mapping[str, Any]:
    """The `minos.` keys for the fields that upstream lacks."""
    if type(answer) is minos.NoulAnswer:
        return _NOUL_PROPERTIES[answer.source]
    properties: dict[str, Any] = {keys.CHOSEN_LEVEL: answer.level} if type(answer) is minos.ScoreAnswer else {}
    if not answer.confidence_assumed:
        properties[keys.CONFIDENCE] = answer.confidence
    elif answer.confidence != _default_confidence(answer):
        properties[keys.ASSUMED_CONFIDENCE] = answer.confidence
    properties[keys.PROBABILITY_SOURCE] = _SOURCE_NAMES[answer.source]
    return FrozenDict(properties)


def _default_confidence(answer: minos.ChoiceAnswer | minos.ScoreAnswer) -> float:
    """The confidence that the answer's constructor assumes when it gets none."""
    return answer.probabilities[answer.choice] if isinstance(answer, minos.ChoiceAnswer) else max(answer.probabilities)


def _with_extensions(question: upstream.DecisionQuestion, answer: minos.Answer) -> upstream.DecisionAnswer:
    """The upstream answer, with each stash restored if it still fits."""
    properties, extensions = dict(_properties(answer)), dict(answer.extensions)
    absent = extensions.pop(keys.ABSENT, None)
    if keys.listed(absent, keys.PROBABILITY_SOURCE) and answer.source is _MODEL:
        del properties[keys.PROBABILITY_SOURCE]
    null_score = False
    if type(answer) is minos.ScoreAnswer:
        values = answer.probabilities
        if keys.listed(absent, keys.CHOSEN_LEVEL) and answer.level == values.index(max(values)):
            del properties[keys.CHOSEN_LEVEL]
        null_score = extensions.pop(keys.NULL_SCORE, None) is True and answer.expected == mean_level(values)
    precision = precision_named(extensions.pop(keys.PRECISION, None))
    restored = FrozenDict(keys.into_properties(extensions, properties)) or None
    if precision is not None:
        try:
            return _to_upstream(question, answer, restored, precision, null_score)
        except upstream.DecisionProtocolException:
            pass  # the values were edited, and no longer have that precision
    return _to_upstream(question, answer, restored, TWO_PLACES, null_score)


def _to_upstream(
    question: Any,
    answer: minos.Answer,
    properties: Mapping[str, Any] | None,
    precision: upstream.DecisionPrecision = TWO_PLACES,
    null_score: bool = False,
) -> upstream.DecisionAnswer:
    if type(answer) is minos.NoulAnswer:
        return upstream.BinaryDecisionAnswer(question.id, answer.probability, precision, None, properties)
    if type(answer) is minos.ChoiceAnswer:
        return upstream.ChoiceDecisionAnswer(
            question.id, answer.choice, answer.probabilities, precision, None, properties
        )
    by_id = Distribution(zip(question.ids, answer.probabilities))  # noqa: B905 (the response has checked the count)
    score = None if null_score else answer.expected
    return upstream.ScoreDecisionAnswer(question.id, score, by_id, precision, None, properties)


def _to_minos(answer: Any) -> minos.Answer:
    properties = dict(answer.additional_properties or ())
    source = keys.take(properties, keys.PROBABILITY_SOURCE, _source)
    if type(answer) is upstream.BinaryDecisionAnswer:
        extensions = keys.into_extensions(properties, _stash(answer.precision, source is None))
        return minos.NoulAnswer(answer.true_probability, source=source or _MODEL, extensions=extensions)

    reported = keys.take(properties, keys.CONFIDENCE, check_probability)
    assumed = keys.take(properties, keys.ASSUMED_CONFIDENCE, check_probability)
    if type(answer) is upstream.ChoiceDecisionAnswer:
        return minos.ChoiceAnswer(
            answer.selected_candidate_id,
            answer.distribution,
            assumed if reported is None else reported,
            confidence_assumed=reported is None,
            source=source or _MODEL,
            extensions=keys.into_extensions(properties, _stash(answer.precision, source is None)),
        )

    level = keys.take(properties, keys.CHOSEN_LEVEL, check_integer)
    if level is not None and not 0 <= level < len(answer.distribution):
        raise keys.MalformedKey(keys.CHOSEN_LEVEL)
    stash = _stash(answer.precision, source is None, level is None, answer.score is None)
    return minos.ScoreAnswer(
        answer.expected_score if answer.score is None else answer.score,
        (*answer.distribution.values(),),
        assumed if reported is None else reported,
        level=level,
        confidence_assumed=reported is None,
        source=source or _MODEL,
        extensions=keys.into_extensions(properties, stash),
    )


def _source(value: Any, name: str) -> minos.ProbabilitySource:
    if value not in _SOURCES:
        raise ValueError(name)
    return _SOURCES[value]


@cache
def _stash(
    precision: upstream.DecisionPrecision, no_source: bool, no_level: bool = False, null_score: bool = False
) -> FrozenDict[Any] | None:
    """What `_to_upstream` would not rebuild from the Minos answer alone."""
    stash: dict[str, Any] = {}
    if precision is not TWO_PLACES:
        stash[keys.PRECISION] = PRECISION_NAMES[precision]
    if null_score:
        stash[keys.NULL_SCORE] = True
    if no_source or no_level:
        stash[keys.ABSENT] = FrozenList([keys.CHOSEN_LEVEL] * no_level + [keys.PROBABILITY_SOURCE] * no_source)
    return FrozenDict(stash) or None
