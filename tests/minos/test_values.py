"""The Minos values: what they refuse, how they compare, and their JSON form."""

import copy
import dataclasses
import math
import pickle

import numpy
import pytest
from hypothesis import given
from hypothesis import strategies as st

from minos_bridge import minos
from minos_bridge._core.jsons import dumps, loads
from minos_bridge.minos import (
    Choice,
    ChoiceAnswer,
    Criterion,
    DecisionCapabilities,
    DecisionError,
    DecisionImage,
    DecisionRequest,
    DecisionResponse,
    Noul,
    NoulAnswer,
    QuestionSet,
    Score,
    ScoreAnswer,
    json_form,
)
from minos_bridge.testing import ScriptedClient, respond, strategies

QUESTIONS = QuestionSet({"n": Noul("?"), "c": Choice("?", ["a", "b"]), "s": Score("?", ["low", "high"])})
REQUEST = DecisionRequest("state", QUESTIONS)
ANSWERS = respond(REQUEST).answers
responses = strategies.question_sets(crossable=False).flatmap(lambda q: strategies.responses(q, crossable=False))


def nested(depth):
    return [nested(depth - 1)] if depth else 0


@pytest.mark.parametrize(
    ("build", "error", "named"),
    [
        (lambda: Noul(None), TypeError, "instructions"),
        (lambda: Noul("?", 1), TypeError, "when_true"),
        (lambda: Noul("\ud800"), ValueError, "surrogate"),
        (lambda: Noul(nested(61)), ValueError, "60 levels"),
        (lambda: Choice("?", {}), ValueError, "MIN001"),
        (lambda: Choice("?", ["a", "a"]), ValueError, "repeated"),
        (lambda: Choice("?", {"": "x"}), ValueError, "empty"),
        (lambda: Choice("?", {1: "x"}), TypeError, "option key"),
        (lambda: Choice("?", "ab"), TypeError, "options"),
        (lambda: Score("?", []), ValueError, "MIN002"),
        (lambda: Score("?", ["a", None]), TypeError, "description"),
        (lambda: Score("?", {"low", "high"}), TypeError, "levels"),
        (lambda: Criterion({"a": 1}, ["example"]), ValueError, "JSON description"),
        (lambda: Criterion("a", "example"), TypeError, "examples"),
        (lambda: QuestionSet({"": Noul("?")}), ValueError, "empty"),
        (lambda: QuestionSet({"q": "?"}), TypeError, "'q'"),
        (lambda: DecisionImage("image/PNG", b"x"), ValueError, "media type"),
        (lambda: DecisionImage("image/png", b""), ValueError, "empty"),
        (lambda: DecisionImage.from_data_url("https://localhost/a.png"), ValueError, "data:"),
        (lambda: DecisionImage.from_data_url("data:image/png;base64,é"), ValueError, "base64"),
        (lambda: DecisionRequest(None, QUESTIONS), TypeError, "state"),
        (lambda: DecisionRequest(7, QUESTIONS), TypeError, "state"),
        (lambda: REQUEST.replace(retry_attempt=-1), ValueError, "retry_attempt"),
        (lambda: REQUEST.replace(deadline=math.nan), ValueError, "deadline"),
        (lambda: REQUEST.replace(images=[b"x"]), TypeError, "images"),
        (lambda: REQUEST.replace(extensions={1: 2}), TypeError, "extensions"),
        (lambda: NoulAnswer(True), TypeError, "probability"),
        (lambda: NoulAnswer(math.nan), ValueError, "0 to 1"),
        (lambda: ChoiceAnswer("z", {"a": 1}, 1), ValueError, "choice"),
        (lambda: ChoiceAnswer("a", {"a": 1.1}, 1), ValueError, "0 to 1"),
        (lambda: ChoiceAnswer("a", {"a": 1}, -0.1), ValueError, "confidence"),
        (lambda: ScoreAnswer(math.inf, [1], 1), ValueError, "expected"),
        (lambda: ScoreAnswer(0, [1], 1, level=1), ValueError, "level"),
        (lambda: ScoreAnswer(0, {0: 1}, 1), TypeError, "probabilities"),
        (lambda: DecisionResponse(QUESTIONS, {}), ValueError, "'n' has no answer"),
        (lambda: DecisionResponse(QUESTIONS, {**ANSWERS, "x": NoulAnswer(1)}), ValueError, "not in the set"),
        (lambda: DecisionResponse(QUESTIONS, {**ANSWERS, "c": NoulAnswer(1)}), ValueError, "ChoiceAnswer"),
        (lambda: DecisionResponse(QUESTIONS, {**ANSWERS, "c": ChoiceAnswer("a", {"a": 1})}), ValueError, "option"),
        (lambda: DecisionResponse(QUESTIONS, {**ANSWERS, "s": ScoreAnswer(0, [1])}), ValueError, "level"),
        (
            lambda: respond(REQUEST, path=minos.DecisionPath([], [minos.DecisionCall("a", "failed")])),
            ValueError,
            "route",
        ),
        (lambda: minos.DecisionPath([], []), ValueError, "call"),
        (lambda: minos.DecisionUsage(1.0), TypeError, "input_tokens"),
        (lambda: DecisionError("unknown", ""), ValueError, "unknown"),
        (lambda: DecisionCapabilities(max_choice_options=1), ValueError, "max_choice_options"),
    ],
)
def test_a_bad_argument_is_refused_by_name(build, error, named):
    with pytest.raises(error, match=named):
        build()


def test_order_counts_and_true_is_not_one():
    assert Choice("?", ["a", "b"]) != Choice("?", ["b", "a"])
    assert QuestionSet(dict(reversed(QUESTIONS.items()))) != QUESTIONS
    assert Noul({"a": [1]}) != Noul({"a": [True]})
    assert Noul({"a": 1, "b": 2}) == Noul({"b": 2.0, "a": 1})
    assert Noul("[]") != Noul([])
    assert REQUEST.replace(state=[1]) != REQUEST.replace(state=[True])
    assert REQUEST.replace(extensions={"a": 0}) != REQUEST.replace(extensions={"a": False})
    assert DecisionError("http", "", detail=[1]) != DecisionError("http", "", detail=[True])


def test_examples_may_be_any_sequence():
    examples = numpy.array(["a", "b"])
    assert Criterion("?", examples, examples[:0]) == Criterion("?", ["a", "b"], None)


def test_values_keep_their_own_copy_and_cannot_be_changed():
    content = {"a": [1]}
    question, request = Noul(content), DecisionRequest(content, QUESTIONS)
    content["a"].append(2)
    request.state["a"].append(3)
    assert question.instructions == request.state == {"a": [1]}
    for change in (lambda: question.instructions["a"].append(2), ANSWERS.clear, ANSWERS["c"].probabilities.clear):
        with pytest.raises(TypeError, match="read-only"):
            change()
    for value, name in ((question, "instructions"), (request, "state"), (DecisionError("http", ""), "kind")):
        with pytest.raises(dataclasses.FrozenInstanceError):
            setattr(value, name, None)
        with pytest.raises(dataclasses.FrozenInstanceError):
            delattr(value, name)


@pytest.mark.slow
@given(st.one_of(strategies.requests(crossable=False), responses, strategies.errors(), strategies.capabilities()))
def test_values_pickle_copy_and_hash(value):
    for twin in (pickle.loads(pickle.dumps(value)), copy.deepcopy(value), value.replace()):
        assert twin == value
        assert hash(twin) == hash(value)
    assert len(repr(value)) < 1500


def test_dataclasses_replace_and_match_work():
    assert dataclasses.replace(REQUEST, model="m") == DecisionRequest("state", QUESTIONS, model="m")
    match QUESTIONS["s"]:
        case Score(instructions, levels):
            assert (instructions, levels) == ("?", (Criterion("low"), Criterion("high")))
        case _:
            pytest.fail("A Score does not match by position.")


def test_a_repr_shows_no_state_extension_value_or_detail():
    request = REQUEST.replace(
        state="MARKER", extensions={"token": "MARKER"}, images=[DecisionImage("image/png", b"MARKER")]
    )
    assert "MARKER" not in repr(request) + repr(DecisionError("http", "", detail="MARKER"))


def test_a_criterion_spelled_as_providers_get_it_is_that_criterion():
    assert Criterion({"description": "a", "not_for": ["b"]}) == Criterion("a", not_for=["b", None])
    for other in (
        {"description": "a"},
        {"description": "a", "examples": []},
        {"description": "a", "examples": ["b"], "c": 1},
    ):
        assert Criterion(other).description == other


def test_a_response_puts_answers_and_probabilities_in_question_order():
    given = {
        "s": ScoreAnswer(9, [0.5, 0.5]),
        "c": ChoiceAnswer("b", {"b": 1, "a": 0}),
        "n": NoulAnswer(0.2, source="logprobs"),
    }
    response = DecisionResponse(QUESTIONS, given, usage=minos.DecisionUsage())
    assert [*response.answers, *response["c"].probabilities] == ["n", "c", "s", "a", "b"]
    assert ([*response.nouls], [*response.choices], [*response.scores]) == (["n"], ["c"], ["s"])
    assert (response.usage, response.source, "n" in response) == (None, "logprobs", True)
    assert (response["n"].certainty, response["s"].level, response["s"].normalized) == (0.8, 0, 1)


def test_a_yes_no_answer_is_true_only_when_it_is_yes():
    assert [bool(NoulAnswer(p)) for p in (0, 0.49, 0.5, 1)] == [False, False, True, True]


def test_capability_rules_come_in_order_and_name_the_question():
    limits = DecisionCapabilities(question_kinds=["score"], max_questions=1, max_choice_options=2, min_score_levels=3)
    questions = QuestionSet({"team": Choice("?", ["a", "b", "c"]), "mood": QUESTIONS["s"]})
    assert [(f.rule, f.question_key, f.message) for f in limits.question_failures("Acme", questions)] == [
        ("MIN202", None, "Acme accepts at most 1 question per request; the set has 2."),
        ("MIN201", "team", "Acme does not support Choice questions, such as 'team'."),
        ("MIN203", "team", "Acme accepts at most 2 options per Choice question; 'team' has 3."),
        ("levelLimit", "mood", "Acme accepts at least 3 levels per Score question; 'mood' has 2."),
    ]
    assert [failure.rule for failure in limits.image_failures("Acme")] == ["MIN206"]
    assert DecisionCapabilities().question_failures("Acme", questions) == ()


def test_ask_raises_what_evaluate_returns_until_the_client_is_closed():
    error = DecisionError("overloaded", "Busy.", status_code=503)
    with ScriptedClient(error) as client:
        assert client.evaluate_sync(REQUEST) is error
        with pytest.raises(DecisionError, match=r"^Overloaded \(503\): Busy\.$"):
            client.ask_sync("state", QUESTIONS)
    with pytest.raises(RuntimeError, match="closed"):
        client.ask_sync("state", QUESTIONS)


@pytest.mark.slow
@given(responses, strategies.errors())
def test_the_json_form_loses_nothing(response, error):
    questions = json_form.questions_from_json(loads(json_form.questions_to_bytes(response.questions)))
    assert json_form.response_from_json(loads(dumps(json_form.response_to_json(response))), questions) == response
    assert json_form.error_from_json(loads(dumps(json_form.error_to_json(error)))) == error


def places(value):
    children = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, child in children:
        yield value, key
        yield from places(child)


@pytest.mark.slow
@given(responses, strategies.json_values(), st.data())
def test_damaged_json_is_a_value_error_or_still_a_response(response, junk, data):
    document = loads(dumps([json_form.questions_to_json(response.questions), json_form.response_to_json(response)]))
    container, key = data.draw(st.sampled_from(list(places(document))))
    container[key] = junk
    try:
        read = json_form.response_from_json(document[1], json_form.questions_from_json(document[0]))
    except ValueError:
        return
    assert [*read.answers] == [*document[0]]


def test_requests_and_responses_that_differ_in_one_member_hash_apart():
    values = [
        value
        for n in range(50)
        for value in (
            REQUEST.replace(state={"ticket": n}),
            REQUEST.replace(questions={"q": Noul({"ask": [n]})}),
            REQUEST.replace(extensions={"row": n}),
            respond(REQUEST, {"n": n / 100}),
        )
    ]
    assert len({*map(hash, values)}) == len(values)
    assert REQUEST.replace(extensions={"a": bytearray()}) in {REQUEST.replace(extensions={"a": bytearray()})}
