"""The wire-fixture runner, on our own fixtures and on broken ones."""

import json
from pathlib import Path

import pytest

from minos_bridge.conformance import run_wire_fixtures
from minos_bridge.wires import FIXTURE_WIRES

QUESTIONS = {"mood": {"type": "score", "instructions": "Mood?", "criteria": ["calm", "cross"]}}
ANSWER = {"type": "score", "score": 1, "confidence": 1, "probabilities": {"0": 0, "1": 1}}
CASE = {
    "model": "m",
    "comment": "A member that the runner does not know.",
    "request": {"state": {"late": True}, "questions": QUESTIONS},
    "expect": {
        "url": "https://api.typesafe.ai/v1/systemone",
        "headers": {"Authorization": "Bearer test-key"},
        "body": {"model": "m", "state": {"late": True}, "questions": QUESTIONS},
    },
    "response": {"status": 200, "headers": {"x-request-id": "r"}, "json": {"answers": {"mood": ANSWER}}},
    "decoded": {
        "answers": {"mood": {**ANSWER, "legend": {"0": "calm", "1": "cross"}}},
        "usage": {"inputTokens": 0, "outputTokens": 0},
        "requestId": "r",
    },
}


def test_every_wire_has_fixtures_and_passes_them():
    cases = run_wire_fixtures(Path(__file__).parents[1] / "fixtures" / "wires", every_wire=True)
    assert [case for case in cases if case.problem] == []


@pytest.mark.parametrize(
    ("path", "value", "words"),
    [
        ("comment", "another", None),
        ("expect", ..., "'expect' is missing"),
        ("response.json", ..., "'response.json' is missing"),
        ("expect.url", "https://example.test", "expect.url"),
        ("expect.headers", {"authorization": "Bearer test-key"}, "expect.headers.authorization"),
        ("expect.body.state.late", 1, "expect.body.state.late: the fixture has 1, the wire gave true"),
        ("expect.body.model", ..., "the fixture has nothing"),
        ("request.state", 5, "The state"),
        ("response.json.answers", {}, "does not decode"),
        ("decoded.answers.mood.score", 0.99, "decoded.answers.mood.score"),
        ("decoded.answers.mood.confidence", ..., "decoded.answers.mood.confidence"),
        ("decoded.answers.mood.legend.1", "angry", "decoded.answers.mood.legend.1"),
        ("decoded.usage.inputTokens", 1, "decoded.usage.inputTokens"),
        ("decoded.requestId", ..., "decoded.requestId"),
    ],
)
def test_any_difference_fails_the_case_and_is_named(path, value, words, tmp_path):
    holder = case = json.loads(json.dumps(CASE))
    *outer, last = path.split(".")
    for name in outer:
        holder = holder[name]
    if value is ...:
        del holder[last]
    else:
        holder[last] = value
    (tmp_path / "systemone").mkdir()
    (tmp_path / "systemone" / "case.json").write_text(json.dumps(case))
    [(name, problem)] = run_wire_fixtures(tmp_path)
    assert name == "systemone/case.json"
    assert problem is None if words is None else words in problem


def test_an_empty_unknown_or_missing_directory_fails(tmp_path):
    with pytest.raises(ValueError, match="no directory of a wire"):
        run_wire_fixtures(tmp_path)
    (tmp_path / "openai").mkdir()
    (tmp_path / "smoke").mkdir()
    problems = dict(run_wire_fixtures(tmp_path, every_wire=True))
    assert problems.keys() == {"smoke", *FIXTURE_WIRES}
    assert "no cases" in problems["openai"] and "no such wire" in problems["smoke"]
    assert "no directory" in problems["google"]
