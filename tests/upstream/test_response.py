import pickle

import pytest

from minos_bridge._core.jsons import EncodedJson
from minos_bridge.upstream import (
    BinaryDecisionAnswer,
    BinaryDecisionQuestion,
    ChoiceDecisionAnswer,
    ChoiceDecisionQuestion,
    DecisionCandidate,
    DecisionPrecision,
    DecisionProtocolException,
    DecisionProvenance,
    DecisionRequest,
    DecisionResponse,
    DecisionScoreLevel,
    ScoreDecisionAnswer,
    ScoreDecisionQuestion,
    UsageDetails,
)

A, B = DecisionCandidate("a", "first"), DecisionCandidate("b", "second")
LEVELS = [DecisionScoreLevel("a", "first"), DecisionScoreLevel("b", "second")]
QUESTIONS = [
    BinaryDecisionQuestion("yes", "?", "it is", "it is not"),
    ChoiceDecisionQuestion("pick", "?", [A, B]),
    ScoreDecisionQuestion("rate", "?", LEVELS),
]
REQUEST = DecisionRequest("state", QUESTIONS)
YES, PICK, RATE = ANSWERS = [
    BinaryDecisionAnswer("yes", 1),
    ChoiceDecisionAnswer("pick", "a", {"a": 1, "b": 0}, DecisionPrecision.TWO_DECIMAL_PLACES),
    ScoreDecisionAnswer("rate", 0, {"a": 1, "b": 0}),
]
RESPONSE = DecisionResponse(REQUEST, ANSWERS)


@pytest.mark.parametrize(
    "arguments", [(None, ANSWERS), (REQUEST, None), (REQUEST, ANSWERS, "who"), (REQUEST, ANSWERS, None, 5)]
)
def test_an_argument_of_the_wrong_type(arguments):
    with pytest.raises(TypeError):
        DecisionResponse(*arguments)


@pytest.mark.parametrize(
    "answers",
    [
        [YES, PICK],
        [YES, PICK, RATE, YES],
        [YES, None, RATE],
        [PICK, YES, RATE],
        [YES.replace(question_id="Yes"), PICK, RATE],
        [YES, RATE.replace(question_id="pick"), RATE],
        [YES, PICK.replace(probabilities=PICK.probabilities[::-1]), RATE],
        [YES, PICK.replace(probabilities={"a": 1}), RATE],
        [YES, PICK, RATE.replace(probabilities={"a": 1, "b": 0, "c": 0})],
        [YES, PICK, RATE.replace(probabilities={"0": 1, "1": 0})],
    ],
)
def test_answers_match_the_questions_place_by_place(answers):
    with pytest.raises(DecisionProtocolException):
        DecisionResponse(REQUEST, answers)


def test_get_answer():
    assert RESPONSE.get_answer("pick") is PICK
    for id, error in [(None, TypeError), (" ", ValueError), ("Pick", KeyError)]:
        with pytest.raises(error):
            RESPONSE.get_answer(id)


def test_usage_is_shared_and_the_rest_is_copied():
    usage, answers, properties = UsageDetails(1), list(ANSWERS), {"a": 1}
    provenance = DecisionProvenance(" ", "no uri", "", None, DecisionPrecision.FOUR_DECIMAL_PLACES)
    response = DecisionResponse(REQUEST, answers, provenance, usage, "raw", properties)
    answers.clear()
    properties.clear()
    assert response.usage is usage
    assert (response.answers, response.additional_properties) == (tuple(ANSWERS), {"a": 1})
    assert pickle.loads(pickle.dumps(response)) == response.replace(raw_representation=None) != RESPONSE


def test_a_copy_of_the_request_passes_validation_and_any_difference_fails_with_one_message():
    yes, pick, rate = QUESTIONS
    RESPONSE.validate_against(pickle.loads(pickle.dumps(REQUEST)))
    others = [
        [yes, pick],
        [pick, yes, rate],
        *([yes.replace(**{name: "other"}), pick, rate] for name in ("id", "instructions", "true_description")),
        [yes.replace(false_description=None), pick, rate],
        [yes, pick.replace(candidates=[B, A]), rate],
        [yes, pick.replace(candidates=[A, B.replace(description="other")]), rate],
        [yes, ScoreDecisionQuestion("pick", "?", LEVELS), rate],
        [yes, pick, rate.replace(levels=[LEVELS[0], LEVELS[1].replace(id="c")])],
    ]
    for request in [REQUEST.replace(state="other"), *(REQUEST.replace(questions=each) for each in others)]:
        with pytest.raises(DecisionProtocolException, match=r"^The response is to another request than the one"):
            RESPONSE.validate_against(request)


@pytest.mark.parametrize(
    ("one", "other", "equal"),
    [
        ("1", "1.0", True),
        ("100", "1e2", True),
        ("0", "-0", True),
        ('{"a":1,"b":[2]}', '{ "b": [2.0], "a": 1 }', True),
        ('["\\u0041"]', '["A"]', True),
        ('"\\u0041"', '"A"', True),
        ("1", "true", False),
        ("[0]", "[false]", False),
        ("1", '"1"', False),
        ("0.1", "0.10000000000000001", False),
        ("9007199254740993", "9007199254740992", False),
        ('{"a":null}', "{}", False),
        ('{"a":1,"a":2}', '{"a":2}', False),
        ('{"a":1,"a":2}', '{"a":2,"a":1}', False),
        ('"\u00e9"', '"e\u0301"', False),
        ("[1,2]", "[2,1]", False),
        ("[]", "{}", False),
    ],
)
def test_states_compare_as_json_elements_do(one, other, equal):
    first, second = (REQUEST.replace(state=EncodedJson.parse(text.encode())) for text in (one, other))
    assert (first == second) is (second == first) is equal
    assert len({first, second}) == (1 if equal else 2)


def test_a_mapping_of_probabilities_may_be_in_any_order():
    levels = [DecisionScoreLevel(id, id) for id in ("low", "mid", "high")]
    candidates = [DecisionCandidate(id, id) for id in "ab"]
    request = DecisionRequest(
        "s", [ChoiceDecisionQuestion("c", "?", candidates), ScoreDecisionQuestion("s", "?", levels)]
    )
    choice = ChoiceDecisionAnswer("c", "b", {"b": 0.75, "a": 0.25})
    score = ScoreDecisionAnswer("s", 1.75, {"high": 0.75, "mid": 0.25, "low": 0})
    placed = DecisionResponse(request, [choice, score]).answers
    assert [[*answer.distribution] for answer in placed] == [["a", "b"], ["low", "mid", "high"]]
    assert (placed[1].score, placed[1].expected_score) == (1.75, 1.75)

    for answers, problem in [
        ([choice, score.replace(score=0.25)], "does not agree"),
        ([choice, score.replace(probabilities={"low": 0.75, "mid": 0.25, "high": 0})], "does not agree"),
        ([choice.replace(probabilities={"b": 0.75, "z": 0.25}), score], "its ids"),
        ([choice.replace(probabilities=choice.probabilities), score], "its ids, in order"),  # pairs have an order
    ]:
        with pytest.raises(DecisionProtocolException, match=problem):
            DecisionResponse(request, answers)
