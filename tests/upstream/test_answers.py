import pickle
from math import inf, nan

import pytest

from minos_bridge.upstream import (
    BinaryDecisionAnswer,
    ChoiceDecisionAnswer,
    DecisionAnswer,
    DecisionKind,
    DecisionPrecision,
    DecisionProbability,
    DecisionProtocolException,
    ScoreDecisionAnswer,
)

TWO = DecisionPrecision.TWO_DECIMAL_PLACES
EVEN = {"a": 0.5, "b": 0.5}
BUILDERS = {
    DecisionKind.BINARY: lambda id, *rest: BinaryDecisionAnswer(id, 0.5, *rest),
    DecisionKind.CHOICE: lambda id, *rest: ChoiceDecisionAnswer(id, "a", EVEN, *rest),
    DecisionKind.SCORE: lambda id, *rest: ScoreDecisionAnswer(id, None, EVEN, *rest),
}


@pytest.mark.parametrize(("kind", "build"), BUILDERS.items())
class TestEveryAnswer:
    def test_defaults(self, kind, build):
        answer = build("q")
        assert (answer.kind, answer.question_id, answer.precision) == (kind, "q", DecisionPrecision.HIGH_PRECISION)
        assert (answer.raw_representation, answer.additional_properties) == (None, None)

    def test_base_checks(self, kind, build):
        for arguments, error in [
            ((None,), TypeError),
            ((" ",), ValueError),
            (("q", 3), ValueError),
            (("q", TWO, None, {1: 2}), TypeError),
        ]:
            with pytest.raises(error):
                build(*arguments)

    def test_properties_are_a_shallow_read_only_copy_with_case_sensitive_keys(self, kind, build):
        shared = []
        given = {"a": shared, "A": None}
        held = build("q", TWO, None, given).additional_properties
        given.clear()
        assert list(held) == ["a", "A"]
        assert held["a"] is shared
        with pytest.raises(TypeError):
            held["b"] = 1
        assert build("q", TWO, None, {}).additional_properties == {}

    def test_equality_ignores_only_the_raw_representation(self, kind, build):
        answer = build("q", TWO, "raw", {"n": 1})
        assert answer == build("q", TWO, None, {"n": 1}) == pickle.loads(pickle.dumps(answer))
        assert answer != build("q", TWO, "raw", {"n": True})
        assert answer != answer.replace(precision=DecisionPrecision.HIGH_PRECISION)


def test_there_is_no_fourth_kind():
    with pytest.raises(TypeError, match="closed"):
        type("Unanswered", (DecisionAnswer,), {"__module__": __name__})


def test_the_base_checks_come_before_the_numbers():
    with pytest.raises(ValueError, match="question_id"):
        BinaryDecisionAnswer("", 7)
    with pytest.raises(ValueError, match="DecisionPrecision"):
        ScoreDecisionAnswer("q", 7, [], 9)
    with pytest.raises(ValueError, match="selected_candidate_id"):
        ChoiceDecisionAnswer("q", " ", [])


@pytest.mark.parametrize("bad", [nan, inf, -inf, -1e-300, 1.0000000000000002, 7])
def test_a_probability_out_of_range_is_refused_by_the_answer_and_not_by_the_pair(bad):
    pairs = [DecisionProbability("a", bad), DecisionProbability("b", 0)]
    for build in (
        lambda: BinaryDecisionAnswer("q", bad, TWO),
        lambda: ChoiceDecisionAnswer("q", "a", pairs, TWO),
        lambda: ScoreDecisionAnswer("q", None, pairs, TWO),
    ):
        with pytest.raises(DecisionProtocolException, match="from 0 to 1"):
            build()


@pytest.mark.parametrize("bad", [True, "0.5", None])
def test_a_probability_is_a_number(bad):
    with pytest.raises(TypeError):
        BinaryDecisionAnswer("q", bad)
    with pytest.raises(TypeError):
        ChoiceDecisionAnswer("q", "a", {"a": bad})


def test_a_probability_needs_an_id():
    with pytest.raises(ValueError, match="blank"):
        DecisionProbability(" ", 1)
    with pytest.raises(ValueError, match="blank"):
        ChoiceDecisionAnswer("q", "a", {"a": 1, " ": 0})


@pytest.mark.parametrize(
    "build", [lambda p: ChoiceDecisionAnswer("q", "a", p), lambda p: ScoreDecisionAnswer("q", 0, p)]
)
def test_the_list_of_probabilities(build):
    a, b = DecisionProbability("a", 1), DecisionProbability("b", 0)
    assert build([a, b]).probabilities == (a, b)
    assert build([a, b]) == build({"a": 1, "b": 0})
    with pytest.raises(TypeError):
        build(None)
    for bad in ([], [a, None], [a, b, b], {"a": 0.5, "b": 0.4}):
        with pytest.raises(DecisionProtocolException):
            build(bad)


def test_the_order_of_probabilities_counts_in_equality():
    assert ChoiceDecisionAnswer("q", "a", EVEN) != ChoiceDecisionAnswer("q", "a", {"b": 0.5, "a": 0.5})


def test_the_selected_candidate_is_in_the_list_with_any_probability():
    assert ChoiceDecisionAnswer("q", "b", {"a": 1, "b": 0}).selected_candidate_id == "b"
    with pytest.raises(DecisionProtocolException, match="selected"):
        ChoiceDecisionAnswer("q", "A", {"a": 1})


def test_a_score_needs_two_levels():
    with pytest.raises(DecisionProtocolException, match="at least two"):
        ScoreDecisionAnswer("q", None, {"a": 1})


def test_values_are_neither_rescaled_nor_rounded():
    answer = ScoreDecisionAnswer("q", None, dict(zip("abcd", [0, 0, 0.01, 1], strict=True)), TWO)
    assert [each.value for each in answer.probabilities] == [0, 0, 0.01, 1]
    assert (answer.score, answer.expected_score) == (None, 3.02)
    assert BinaryDecisionAnswer("q", 0.123456, TWO).true_probability == 0.123456
