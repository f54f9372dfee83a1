import pytest

from minos_bridge.providers.local.wording import answer, statements
from minos_bridge.upstream import (
    BinaryDecisionQuestion,
    ChoiceDecisionQuestion,
    DecisionCandidate,
    DecisionScoreLevel,
    ScoreDecisionQuestion,
)

CHOICE = ChoiceDecisionQuestion("q", "?", [DecisionCandidate("billing", "refunds."), DecisionCandidate("bugs", "bugs")])


def score(*levels):
    return ScoreDecisionQuestion("q", "?", [DecisionScoreLevel(str(at), each) for at, each in enumerate(levels)])


@pytest.mark.parametrize(
    ("question", "worded"),
    [
        (BinaryDecisionQuestion("q", "Urgent?", "help is needed today", "it can wait"), ["Help is needed today."]),
        (BinaryDecisionQuestion("q", "Urgent?", None, "it can wait"), ["Urgent? Yes.", "Urgent? No."]),
        (BinaryDecisionQuestion("q", '{"field": "u", "question": "Urgent?"}'), ["Urgent? Yes.", "Urgent? No."]),
        (BinaryDecisionQuestion("q", '{"question": 1}'), ['{"question": 1} Yes.', '{"question": 1} No.']),
        (BinaryDecisionQuestion("q", "[1]"), ["[1] Yes.", "[1] No."]),
        (CHOICE, ["This text is about billing: refunds.", "This text is about bugs."]),
        (score("calm", "very upset indeed"), ["This text is calm.", "This text is very upset indeed."]),
        (score("No harm", "Data was lost"), ["No harm.", "Data was lost."]),
        (score("it works.", "it fails!"), ["It works.", "It fails!"]),
    ],
)
def test_wording(question, worded):
    assert statements(question) == worded


def test_strengths_become_probabilities():
    binary = BinaryDecisionQuestion("q", "?")
    assert answer(binary, [1.0]).true_probability == pytest.approx(0.7310586)
    assert answer(binary, [3.0, 4.0]).true_probability == pytest.approx(0.2689414)
    assert answer(binary, [-1000.0]).true_probability == 0
    assert answer(CHOICE, [0.0, 1000.0]).selected_candidate_id == "bugs"
    assert answer(CHOICE, [2.0, 2.0]).selected_candidate_id == "billing"
    assert answer(score("a", "b", "c"), [-1000.0, 5.0, 5.0]).score == 1.5
