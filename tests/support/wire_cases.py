"""One request, and a valid answer to it on every wire."""

import json
from pathlib import Path

from minos_bridge.minos import Choice, DecisionRequest, Noul, QuestionSet, Score
from minos_bridge.wires import FIXTURE_WIRES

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
