import pickle
from dataclasses import dataclass

import pytest
from pydantic import BaseModel

from minos_bridge.upstream import (
    BinaryDecisionQuestion,
    ChoiceDecisionQuestion,
    DecisionCandidate,
    DecisionKind,
    DecisionPrecision,
    DecisionQuestion,
    DecisionRequest,
    DecisionScoreLevel,
    ScoreDecisionQuestion,
)

A, B = DecisionCandidate("a", "first"), DecisionCandidate("b", "second")
LOW, HIGH = DecisionScoreLevel("low", "calm"), DecisionScoreLevel("high", "furious")
URGENT = BinaryDecisionQuestion("urgent", "Is it urgent?")
BLANK = [*range(0x9, 0xE), 0x20, 0x85, 0xA0, 0x1680, *range(0x2000, 0x200B), 0x2028, 0x2029, 0x202F, 0x205F, 0x3000]


def test_the_enums_have_upstreams_numbers():
    assert {kind.name: kind for kind in DecisionKind} == {"BINARY": 0, "CHOICE": 1, "SCORE": 2}
    assert [(each.name, each) for each in DecisionPrecision] == [
        ("HIGH_PRECISION", 0),
        ("FOUR_DECIMAL_PLACES", 1),
        ("TWO_DECIMAL_PLACES", 2),
    ]


def test_blank_means_dotnets_white_space_and_nothing_else():
    refused = []
    for code in [*range(0x3100), 0xFEFF]:
        try:
            DecisionCandidate(chr(code), "x")
        except ValueError:
            refused.append(code)
    assert refused == BLANK


@pytest.mark.parametrize(
    "build",
    [
        lambda text: DecisionCandidate(text, "x"),
        lambda text: DecisionCandidate("x", text),
        lambda text: DecisionScoreLevel(text, "x"),
        lambda text: DecisionScoreLevel("x", text),
        lambda text: BinaryDecisionQuestion(text, "x"),
        lambda text: ChoiceDecisionQuestion(text, "x", [A]),
        lambda text: ScoreDecisionQuestion(text, "x", [LOW, HIGH]),
    ],
)
def test_required_text(build):
    assert "' a '" in repr(build(" a "))
    for bad, error in [
        (None, TypeError),
        (1, TypeError),
        ("", ValueError),
        (" \n", ValueError),
        ("\ud800", ValueError),
    ]:
        with pytest.raises(error):
            build(bad)


@pytest.mark.parametrize(
    "arguments",
    [(), (" ",), (None, "yes"), (None, None, "no"), ("", "yes", " "), ("", " ", "no"), ("?", " "), ("?", None, "")],
)
def test_a_binary_question_needs_instructions_or_both_descriptions_and_none_blank(arguments):
    with pytest.raises(ValueError, match=r"both descriptions|must not be blank"):
        BinaryDecisionQuestion("q", *arguments)


def test_absent_instructions_are_empty_and_blank_ones_are_kept():
    assert BinaryDecisionQuestion("q", None, "yes", "no").instructions == ""
    assert ChoiceDecisionQuestion("q", None, [A]).instructions == ""
    assert ScoreDecisionQuestion("q", " ", [LOW, HIGH]).instructions == " "
    assert BinaryDecisionQuestion("q", "?", None, "no").true_description is None


@pytest.mark.parametrize(
    ("build", "enough", "foreign"),
    [
        (lambda items: ChoiceDecisionQuestion("q", "", items).candidates, [A], LOW),
        (lambda items: ScoreDecisionQuestion("q", "", items).levels, [LOW, HIGH], A),
        (lambda items: DecisionRequest("state", items).questions, [URGENT], A),
    ],
)
def test_lists_are_checked_and_copied(build, enough, foreign):
    for bad, error in [
        (None, TypeError),
        (set(enough), TypeError),
        ([*enough, None], TypeError),
        ([*enough, foreign], TypeError),
        (enough[1:], ValueError),
        ([*enough, enough[0]], ValueError),
    ]:
        with pytest.raises(error):
            build(bad)
    given = list(enough)
    held = build(given)
    given.clear()
    assert held == build(iter(enough)) == tuple(enough)


def test_ids_compare_ordinally_and_descriptions_may_repeat():
    ids = ("a", "A", "a ", "\u00e9", "e\u0301")
    assert ChoiceDecisionQuestion("q", "", [DecisionCandidate(id, "same") for id in ids]).ids == ids


def test_there_are_three_kinds_of_question_and_no_more():
    questions = [URGENT, ChoiceDecisionQuestion("c", "", [A]), ScoreDecisionQuestion("s", "", [LOW, HIGH])]
    assert [question.kind for question in questions] == list(DecisionKind)
    with pytest.raises(TypeError, match="closed"):
        type("Ranking", (DecisionQuestion,), {"__module__": __name__})


@pytest.mark.parametrize("state", [None, True, 0, 1.5, "", [], {"a": [None]}])
def test_any_json_value_is_a_state(state):
    held = DecisionRequest(state, [URGENT]).state
    assert (held, type(held)) == (state, type(state))


def test_the_state_is_a_deep_copy():
    state = {"messages": ["hello"]}
    request = DecisionRequest(state, [URGENT])
    state["messages"].append("later")
    request.state["messages"].clear()
    assert request.state == {"messages": ["hello"]}


def test_a_typed_state_is_serialised():
    @dataclass
    class Plain:
        subject: str

    class Model(BaseModel):
        subject: str

    assert DecisionRequest(Plain("x"), [URGENT]).state == DecisionRequest(Model(subject="x"), [URGENT]).state
    assert DecisionRequest(Plain("x"), [URGENT]).state == {"subject": "x"}


@pytest.mark.parametrize(("state", "error"), [(object(), TypeError), ([float("nan")], ValueError)])
def test_a_state_that_is_not_json_is_refused(state, error):
    with pytest.raises(error, match="The state"):
        DecisionRequest(state, [URGENT])


def test_a_request_is_an_immutable_value_that_hides_its_state():
    request = DecisionRequest({"secret": 1}, [URGENT, ChoiceDecisionQuestion("c", "", [A, B])])
    assert len({request, pickle.loads(pickle.dumps(request))}) == 1
    assert request != request.replace(questions=request.questions[::-1])
    assert "secret" not in repr(request)
    with pytest.raises(AttributeError):
        request.questions = ()
