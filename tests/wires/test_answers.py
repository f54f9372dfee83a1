"""The rules for reading an answer hold on every wire."""

import json

import pytest

from minos_bridge.minos import (
    Choice,
    ChoiceAnswer,
    DecisionRequest,
    DecisionResponse,
    DecisionUsage,
    QuestionSet,
    Score,
    ScoreAnswer,
)
from minos_bridge.wires import check_response, read_answers
from tests.support.wire_cases import CASES, QUESTIONS, answer_in, decode, valid_body

every_wire = pytest.mark.parametrize("wire", CASES)


def edited(wire, key, **changes):
    """A valid body with one answer's members changed, which are given in System One form."""
    body = valid_body(wire)
    answer = answer_in(body, key)
    if "noul" in changes and "probability" in answer:
        changes = {"probability": changes["noul"]}
    if wire == "openai" and isinstance(changes.get("probabilities"), dict):
        entries = changes["probabilities"].items()
        changes["probabilities"] = [{"value": int(k) if key == "harm" else k, "probability": p} for k, p in entries]
    if "confidence" in changes and "providerMetadata" in body:
        body["providerMetadata"]["typesafe"]["confidence"][key] = changes.pop("confidence")
    answer.update(changes)
    return body


@every_wire
@pytest.mark.parametrize(
    ("key", "changes"),
    [
        *(("owed", {"noul": bad}) for bad in (None, True, "0.5", 1.01, -0.01, 10**400, [0.5])),
        *((key, {"type": bad}) for key in QUESTIONS for bad in (None, "box", ["noul"])),
        *(("desk", {"choice": bad}) for bad in (None, "Timetable", 0, True, ["timetable"])),
        *(("harm", {"score": bad}) for bad in (None, True, "1", 2.01, -0.01, 10**400)),
        *((key, {"confidence": bad}) for key in ("desk", "harm") for bad in (True, "high", 1.5, -0.1)),
        *((key, {"probabilities": bad}) for key in ("desk", "harm") for bad in (None, {}, [0.2, 0.3, 0.5], 1)),
        ("desk", {"probabilities": {"timetable": 0, "tickets": 0, "other": 0}}),
        ("desk", {"probabilities": {"timetable": 0.7, "tickets": 0.2, "other": 0.084}}),
        ("desk", {"probabilities": {"timetable": 0.7, "tickets": 0.2, "other": 0.116}}),
        ("desk", {"probabilities": {"timetable": 0.7, "tickets": 0.2}}),
        ("desk", {"probabilities": {"timetable": 0.7, "tickets": 0.289}}),
        ("desk", {"probabilities": {"timetable": 0.7, "tickets": 0.2, "other": 0.1, "unasked": 0}}),
        ("desk", {"probabilities": {"timetable": 1.2, "tickets": -0.2, "other": 0}}),
        ("desk", {"probabilities": {"timetable": True, "tickets": False, "other": False}}),
        ("harm", {"probabilities": {"1": 0.2, "2": 0.3, "3": 0.5}}),
        ("harm", {"probabilities": {"0": None, "1": 0.5, "2": 0.5}}),
    ],
)
def test_an_untrustworthy_answer_fails_the_call_and_is_named(wire, key, changes):
    error = decode(wire, edited(wire, key, **changes), headers={"x-request-id": "r1"})
    assert (error.kind, error.status_code, error.request_id) == ("invalidResponse", 200, "r1")
    assert repr(key) in error.message


@every_wire
@pytest.mark.parametrize(
    ("sent", "read"),
    [
        ({"other": 0.07, "timetable": 0.66, "tickets": 0.26}, [0.66, 0.26, 0.07]),
        ({"timetable": 0.7, "tickets": 0.2, "other": 0.115}, [0.7, 0.2, 0.115]),
        ({"timetable": 0.44, "tickets": 0.45, "other": 0.11}, [0.44, 0.45, 0.11]),
        ({"timetable": 1, "tickets": 0, "other": 0}, [1.0, 0.0, 0.0]),
        ({"timetable": 0.7, "other": 0.29}, [0.7, 0.0, 0.29]),
    ],
)
def test_probabilities_are_kept_as_sent_in_option_order(wire, sent, read):
    answer = decode(wire, edited(wire, "desk", probabilities=sent))["desk"]
    assert (answer.choice, [*answer.probabilities.values()]) == ("timetable", read)


@every_wire
@pytest.mark.parametrize("score", [0, 0.3, 2])
def test_a_score_that_is_not_the_mean_is_kept(wire, score):
    answer = decode(wire, edited(wire, "harm", score=score))["harm"]
    assert (answer.expected, answer.level, answer.probabilities) == (score, 2, (0.125, 0.25, 0.625))


@every_wire
def test_a_missing_confidence_is_assumed_and_marked(wire):
    assert not decode(wire, valid_body(wire))["harm"].confidence_assumed
    answer = decode(wire, edited(wire, "harm", confidence=None))["harm"]
    assert (answer.confidence, answer.confidence_assumed) == (0.375 if wire in ("vercel", "gateway") else 0.625, True)


@every_wire
def test_each_refused_question_has_a_failure(wire):
    body = edited(wire, "owed", noul=7)
    answer_in(body, "desk")["type"] = answer_in(body, "harm")["type"] = "refusal"
    error = decode(wire, body)
    assert (error.kind, error.message) == ("refused", "The model refused to answer: desk, harm.")
    assert [(each.rule, each.question_key) for each in error.failures] == [("refusal", "desk"), ("refusal", "harm")]


@every_wire
@pytest.mark.parametrize("body", [b"", b"null", b"[]", b"{}", b"<html>", b"\xff", b'{"answers":{}} x', b"[" * 10**5])
def test_a_success_without_answers_is_invalid(wire, body):
    assert decode(wire, body).kind == "invalidResponse"


@every_wire
def test_an_error_inside_a_success_gives_its_reason(wire):
    error = decode(wire, {"error": {"message": "The model stopped."}}, status=201)
    assert (error.kind, error.status_code) == ("invalidResponse", 201)
    assert error.message.endswith("The server said: The model stopped.")


@every_wire
def test_a_byte_order_mark_is_skipped(wire):
    assert decode(wire, json.dumps(valid_body(wire)).encode("utf-8-sig")) == decode(wire, valid_body(wire))


@pytest.mark.parametrize(
    ("usage", "read"),
    [
        ({"input_tokens": 2**40, "output_tokens": 3.0, "cost": 0}, DecisionUsage(2**40, 3, 0.0)),
        ({"input_tokens": True, "output_tokens": -1, "cost": 10**400}, None),
        ({"cost": 0.25, "is_byok": True, "cost_details": {"upstream_inference_cost": 1}}, DecisionUsage(cost=1.25)),
        ({"cost": 0.25, "cost_details": {"upstream_inference_cost": 1}}, DecisionUsage(cost=0.25)),
        ("many", None),
    ],
)
def test_usage(usage, read):
    assert decode("systemone", {**valid_body("systemone"), "usage": usage}).usage == read


def test_levels_are_placed_by_number_not_by_name_or_position():
    questions = QuestionSet({"wind": Score("Force?", [str(12 - level) for level in range(12)])})
    sent = dict(sorted({str(level): 0.0 for level in range(12)}.items())) | {"10": 0.75, "2": 0.25}
    answer = read_answers(questions, {"wind": {"type": "score", "score": 8, "probabilities": sent}})["wind"]
    assert (answer.level, answer.probabilities[2]) == (10, 0.25)


def test_all_zeros_fail_even_when_rounding_could_explain_the_sum():
    options = [f"o{each}" for each in range(255)]
    request = DecisionRequest("x", {"q": Choice("Which?", options)})
    body = {"answers": {"q": {"type": "choice", "choice": "o0", "probabilities": dict.fromkeys(options, 0)}}}
    assert decode("systemone", body, request=request).kind == "invalidResponse"


@pytest.mark.parametrize(
    "answer", [ChoiceAnswer("other", {"timetable": 0.5, "tickets": 0.5, "other": 0.5}), ScoreAnswer(3, [0, 0, 1])]
)
def test_answers_that_were_already_built_pass_the_same_checks(answer):
    good = decode("systemone", valid_body("systemone"))
    assert check_response(good) is good
    key = "desk" if isinstance(answer, ChoiceAnswer) else "harm"
    assert check_response(DecisionResponse(QUESTIONS, {**good.answers, key: answer})).kind == "invalidResponse"
