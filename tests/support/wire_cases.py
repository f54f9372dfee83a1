"""One request, and a valid answer to it on every wire."""

import json
import math
from pathlib import Path

from minos_bridge.minos import Choice, DecisionError, DecisionRequest, Noul, QuestionSet, Score, json_form
from minos_bridge.wires import FIXTURE_WIRES
from minos_bridge.wires.masking import MAX_MESSAGE_CHARS

FIXTURES = Path(__file__).parents[1] / "fixtures" / "wires"

QUESTIONS = QuestionSet(
    {
        "owed": Noul("Is compensation due?"),
        "desk": Choice(
            "Who takes the case?", {"timetable": "Departure times", "tickets": "Fares and refunds", "other": None}
        ),
        "harm": Score("How badly was the trip hurt?", ["Barely", "Delayed", "Ruined"]),
    }
)
REQUEST = DecisionRequest("The 07:40 ferry left early and I missed my connection.", QUESTIONS)

CASES = {
    "systemone": "three-kinds",
    "openai": "three-kinds",
    "vercel": "three-kinds",
    "gateway": "three-kinds",
    "cloudflare": "envelope",
    "google": "three-kinds",
}


def valid_body(wire):
    """The parsed body with which the wire's vendor answers `REQUEST`."""
    return json.loads((FIXTURES / wire / f"{CASES[wire]}.json").read_bytes())["response"]["json"]


def answer_in(body, key):
    """One answer inside any wire's body, to be edited in place."""
    answers = body.get("result", body)["answers"]
    return answers[key] if isinstance(answers, dict) else next(each for each in answers if each["name"] == key)


def decode(wire, body, status=200, headers=None, request=REQUEST):
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    return FIXTURE_WIRES[wire]().decode(data, headers or {}, request, status)


def valid_bodies(wire):
    """A success, and on the wires that our gateway speaks, its success and its error."""
    yield valid_body(wire)
    if wire in ("systemone", "openai"):
        yield {"minos": {"response": json_form.response_to_json(decode(wire, valid_body(wire)))}}
        error = {"kind": "http", "message": "x", "statusCode": 402, "retryAfter": 1, "detail": {}, "requestId": "r"}
        yield {"minos": {"error": {**error, "failures": [{"rule": "a", "questionKey": "b", "message": "c"}]}}}


def check_outcome(result):
    """The rules for any outcome of `REQUEST`, written apart from the decoder."""
    if isinstance(result, DecisionError):
        assert len(result.message.encode().decode()) < 2 * MAX_MESSAGE_CHARS
        json.dumps(json_form.error_to_json(result), allow_nan=False, ensure_ascii=False).encode()
        return
    owed, desk, harm = (result[key] for key in QUESTIONS)
    assert [*desk.probabilities] == [*QUESTIONS["desk"].options]
    assert desk.choice in desk.probabilities
    assert len(harm.probabilities) == 3
    assert 0 <= harm.expected <= 2
    for distribution in ([*desk.probabilities.values()], harm.probabilities):
        assert abs(math.fsum(distribution) - 1) <= 0.015 + 1e-6
        for number in (*distribution, owed.probability, desk.confidence, harm.confidence):
            assert type(number) is float
            assert 0 <= number <= 1
    json.dumps(json_form.response_to_json(result), allow_nan=False, ensure_ascii=False).encode()
