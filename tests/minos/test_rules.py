import pytest

from minos_bridge.minos import (
    Choice,
    ConfidenceThresholds,
    ConfidenceTier,
    Criterion,
    Noul,
    QuestionSet,
    Score,
    TypedNoul,
    TypedQuestions,
    question,
    question_warnings,
)


def names(count):
    return [f"n{number}" for number in range(count)]


@pytest.mark.parametrize(
    ("given", "rules"),
    [
        (Noul("?", "yes", {"a": 1}), []),
        (Noul(" \n", {}, []), ["MIN003"] * 3),
        (Choice("?", {"a": None, "b": "", "c": Criterion("c", examples=["", "x"], not_for=[" "])}), ["MIN003"] * 3),
        (Choice("?", names(1)), []),
        (Choice("?", names(255)), []),
        (Choice("?", names(256)), ["MIN005"]),
        (Score("?", [""]), ["MIN003", "MIN005"]),
        (Score("?", names(2)), []),
        (Score("?", names(10)), []),
        (Score("?", names(11)), ["MIN005"]),
    ],
)
def test_warnings(given, rules):
    warnings = question_warnings(QuestionSet({"fine": Noul("?"), "q": given}))
    assert [(each.rule, each.question_key) for each in warnings] == [(rule, "q") for rule in rules]


def test_a_class_has_warnings_too():
    class Blank(TypedQuestions):
        urgent: TypedNoul = question("")

    assert [each.message for each in question_warnings(Blank)] == [
        "Question 'urgent': there is nothing in the instructions."
    ]


@pytest.mark.parametrize(
    ("confidence", "tier"),
    [(0, "LOW"), (0.499, "LOW"), (0.5, "MEDIUM"), (0.899, "MEDIUM"), (0.9, "HIGH"), (1, "HIGH"), (float("nan"), "LOW")],
)
def test_tiers(confidence, tier):
    assert ConfidenceThresholds().classify(confidence) is ConfidenceTier[tier]


def test_equal_thresholds_leave_no_medium_tier():
    assert ConfidenceThresholds(0.7, 0.7).classify(0.7) is ConfidenceTier.HIGH


@pytest.mark.parametrize("given", [(0.9, 0.5), (-0.1, 0.5), (0.5, 1.1), (float("nan"), 0.9)])
def test_bad_thresholds(given):
    with pytest.raises(ValueError, match="must"):
        ConfidenceThresholds(*given)
