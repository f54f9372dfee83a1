import pickle

import pytest

from minos_bridge import OverMinos, upstream
from minos_bridge.testing import ScriptedClient
from minos_bridge.upstream import DecisionFeatureCoordinate as Coordinate
from minos_bridge.upstream import DecisionFeatureSchema as Schema
from minos_bridge.upstream import DecisionFeatureValueKind as Kind

QUESTIONS = [
    upstream.BinaryDecisionQuestion("urgent", "?"),
    upstream.ChoiceDecisionQuestion("team", "?", [upstream.DecisionCandidate(id, id) for id in "ab"]),
    upstream.ScoreDecisionQuestion("mood", "?", [upstream.DecisionScoreLevel(id, id) for id in ("low", "high")]),
]
YES = Coordinate("yes", "urgent", Kind.BINARY_TRUE_PROBABILITY)


@pytest.fixture
def response():
    return OverMinos(ScriptedClient({"urgent": 0.75, "team": "b", "mood": [0.4, 0.6]})).ask_sync("state", QUESTIONS)


def with_score(response, score):
    return response.replace(answers=[*response.answers[:2], response.answers[2].replace(score=score)])


def test_every_kind_of_feature_over_minos_in_the_schemas_order(response):
    schema = Schema(
        "triage",
        1,
        [
            Coordinate("mean", "mood", Kind.EXPECTED_SCORE),
            Coordinate("score", "mood", Kind.SCORE),
            Coordinate("low", "mood", Kind.SCORE_PROBABILITY, "low"),
            Coordinate("a", "team", Kind.CHOICE_PROBABILITY, "a"),
            Coordinate("no", "urgent", Kind.BINARY_FALSE_PROBABILITY),
            YES,
        ],
    )
    vector = schema.project(with_score(response, 0.605))
    expected = {"mean": 0.6, "score": 0.605, "low": 0.4, "a": 0, "no": 0.25, "yes": 0.75}
    assert [(each.name, each.value) for each in vector.values] == [*vector.to_dict().items()] == [*expected.items()]
    assert vector.schema is schema
    assert vector.provenance is response.provenance is not None
    assert pickle.loads(pickle.dumps(vector)) == vector


@pytest.mark.parametrize(
    ("coordinate", "error"),
    [
        (YES.replace(question_id="other"), KeyError),
        (YES.replace(question_id="team"), ValueError),
        (Coordinate("x", "mood", Kind.CHOICE_PROBABILITY, "low"), ValueError),
        (Coordinate("x", "team", Kind.CHOICE_PROBABILITY, "c"), upstream.DecisionProtocolException),
        (Coordinate("x", "mood", Kind.SCORE_PROBABILITY, "0"), upstream.DecisionProtocolException),
        (Coordinate("x", "mood", Kind.SCORE), upstream.DecisionProtocolException),
    ],
)
def test_a_feature_is_never_filled_in(response, coordinate, error):
    with pytest.raises(error):
        Schema("s", 1, [coordinate]).project(with_score(response, None))


@pytest.mark.parametrize(
    ("build", "error"),
    [
        (lambda: YES.replace(name=" "), ValueError),
        (lambda: YES.replace(question_id=None), TypeError),
        (lambda: YES.replace(value_kind=6), ValueError),
        (lambda: YES.replace(member_id="a"), ValueError),
        (lambda: YES.replace(value_kind=Kind.CHOICE_PROBABILITY), ValueError),
        (lambda: YES.replace(value_kind=Kind.SCORE_PROBABILITY, member_id=" "), ValueError),
        (lambda: Schema("", 1, [YES]), ValueError),
        (lambda: Schema("s", 0, [YES]), ValueError),
        (lambda: Schema("s", 1, None), TypeError),
        (lambda: Schema("s", 1, []), ValueError),
        (lambda: Schema("s", 1, [YES, None]), TypeError),
        (lambda: Schema("s", 1, [YES, YES]), ValueError),
        (lambda: Schema("s", 1, [YES]).project(None), TypeError),
        (lambda: upstream.DecisionFeatureValue("", 1), ValueError),
        (lambda: upstream.DecisionFeatureValue("x", float("inf")), ValueError),
        (lambda: upstream.DecisionFeatureVector(Schema("s", 1, [YES]), []), ValueError),
    ],
)
def test_the_constructors_checks(build, error):
    with pytest.raises(error):
        build()
