"""Building an answer from probabilities, changing one, and looking one up."""

import math

import numpy
import pandas
import pytest
from hypothesis import given
from hypothesis import strategies as st

from minos_bridge import OverMinos, OverUpstream
from minos_bridge.minos import (
    Choice,
    ChoiceAnswer,
    DecisionRequest,
    Noul,
    NoulAnswer,
    QuestionSet,
    Score,
    ScoreAnswer,
    answer_from_probabilities,
)
from minos_bridge.testing import ScriptedClient, respond

NOUL, CHOICE, SCORE = Noul("?"), Choice("?", ["a", "b", "c"]), Score("?", ["low", "mid", "high"])


@pytest.mark.parametrize(
    ("question", "probabilities", "expected"),
    [
        (NOUL, numpy.float32(0.25), NoulAnswer(0.25)),
        (NOUL, 1, NoulAnswer(1.0)),
        (CHOICE, {"c": 0.4, "b": 0.4, "a": 0.2}, ChoiceAnswer("b", {"a": 0.2, "b": 0.4, "c": 0.4})),
        (CHOICE, pandas.Series({"c": 1, "b": 0, "a": 0}), ChoiceAnswer("c", {"a": 0, "b": 0, "c": 1})),
        (CHOICE, dict.fromkeys("abc", 0.33), ChoiceAnswer("a", dict.fromkeys("abc", 0.33))),
        (SCORE, numpy.array([0.25, 0.25, 0.5]), ScoreAnswer(1.25, [0.25, 0.25, 0.5])),
        (SCORE, (0, 0.01, 1), ScoreAnswer(2.01 / 1.01, [0, 0.01, 1])),
        (SCORE, {2: 0.5, 0: 0.25, 1: 0.25}, ScoreAnswer(1.25, [0.25, 0.25, 0.5])),
    ],
)
def test_probabilities_become_an_answer_with_an_assumed_confidence(question, probabilities, expected):
    assert answer_from_probabilities(question, probabilities) == expected
    assert answer_from_probabilities(question, probabilities, source="logprobs") == expected.replace(source="logprobs")


@pytest.mark.parametrize(
    ("question", "probabilities", "error", "named"),
    [
        (NOUL, True, TypeError, "number"),
        (NOUL, numpy.True_, TypeError, "number"),
        (NOUL, "0.9", TypeError, "number"),
        (NOUL, None, TypeError, "number"),
        (NOUL, math.nan, ValueError, "0 to 1"),
        (CHOICE, "a", TypeError, "mapping from option"),
        (CHOICE, [1, 0, 0], TypeError, "mapping from option"),
        (CHOICE, {"a": 1, "b": 0}, ValueError, "no probability for 'c'"),
        (CHOICE, {"a": 1, "b": 0, "c": 0, "d": 0}, ValueError, "options are: 'a', 'b', 'c'"),
        (CHOICE, pandas.Series([0, 1, 0, 0], [*"aabc"]), ValueError, "repeated"),
        (CHOICE, {"a": True, "b": False, "c": False}, TypeError, "number"),
        (CHOICE, {"a": 1.2, "b": -0.2, "c": 0}, ValueError, "0 to 1"),
        (CHOICE, dict.fromkeys("abc", 0), ValueError, "sum to 0,"),
        (SCORE, 2, TypeError, "each level"),
        (SCORE, "mid", TypeError, "each level"),
        (SCORE, [0.5, 0.5], ValueError, "2 probabilities for 3 levels"),
        (SCORE, [0.5, 0.5, 0.5], ValueError, "sum to 1.5"),
    ],
)
def test_a_label_or_a_missing_or_impossible_value_is_refused(question, probabilities, error, named):
    with pytest.raises(error, match=named):
        answer_from_probabilities(question, probabilities)


@pytest.mark.slow
@given(st.lists(st.integers(0, 50), min_size=2, max_size=10).filter(any), st.sampled_from([2, 4, 7, 17]))
def test_a_score_from_rounded_probabilities_crosses_the_bridge(weights, places):
    question = Score("?", map(str, range(len(weights))))
    answer = answer_from_probabilities(question, [round(weight / sum(weights), places) for weight in weights])
    assert OverUpstream(OverMinos(ScriptedClient({"q": answer}))).ask_sync("s", {"q": question})["q"] == answer


def test_what_was_derived_follows_new_probabilities():
    score, choice = ScoreAnswer(0.1, [0.9, 0.1]), ChoiceAnswer("a", {"a": 0.9, "b": 0.1})
    assert score.replace(expected=0.6, probabilities=[0.4, 0.6]) == ScoreAnswer(0.6, [0.4, 0.6])
    assert score.replace(expected=0.11).__replace__(probabilities=iter([0.4, 0.6])) == ScoreAnswer(0.6, [0.4, 0.6])
    assert choice.replace(probabilities={"a": 0.3, "b": 0.7}) == ChoiceAnswer("b", {"a": 0.3, "b": 0.7})
    assert choice.replace(probabilities={"b": 0.5, "a": 0.5}) == ChoiceAnswer("a", {"b": 0.5, "a": 0.5})
    assert choice.replace(choice="b") == ChoiceAnswer("b", choice.probabilities)


def test_what_was_reported_or_is_passed_stays():
    score, choice = ScoreAnswer(0.7, [0.9, 0.1], 0.5, level=1), ChoiceAnswer("b", {"a": 0.9, "b": 0.1}, 0.5)
    assert score.replace(probabilities=[0.8, 0.2]) == ScoreAnswer(0.7, [0.8, 0.2], 0.5, level=1)
    assert choice.replace(probabilities={"a": 0.8, "b": 0.2}) == ChoiceAnswer("b", {"a": 0.8, "b": 0.2}, 0.5)
    passed = ScoreAnswer(0.1, [0.9, 0.1]).replace(probabilities=[0.4, 0.6], level=0, confidence=0.2, expected=0.3)
    assert (passed.level, passed.confidence, passed.expected) == (0, 0.2, 0.3)


def test_the_same_probabilities_change_nothing():
    choice = ChoiceAnswer("a", {"a": 0.9, "b": 0.1}, 0.8, confidence_assumed=True)
    score = ScoreAnswer(0.11, [0.9, 0.1], 0.8, confidence_assumed=True)
    assert choice.replace(probabilities={"b": 0.1, "a": 0.9}).confidence == 0.8
    assert score.replace(probabilities=[0.9, 0.1]) == score


def test_an_unknown_key_names_those_that_exist():
    response = respond(DecisionRequest("s", {"urgent": NOUL, "team": CHOICE}))
    for holder in (response, response.answers, response.questions):
        with pytest.raises(KeyError, match=r"'urgnt' here\. The keys are: 'urgent', 'team'"):
            holder["urgnt"]
    with pytest.raises(KeyError, match="keys are: 'team'"):
        response.choices["urgent"]
    assert (response.answers.get("urgnt"), response.questions.get("urgnt"), "urgnt" in response) == (None, None, False)


def test_among_many_keys_the_nearest_is_named():
    with pytest.raises(KeyError, match=r"keys are: 'urgent', 'q0'.* and 389 more"):
        QuestionSet({**{f"q{number}": NOUL for number in range(400)}, "urgent": NOUL})["urgnt"]
