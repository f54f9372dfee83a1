"""What an earlier release stored opens in this one. A new version adds a fixture; no fixture is ever rewritten."""

import json
from pathlib import Path

import pytest
import redis

from minos_bridge.minos import (
    Choice,
    ChoiceAnswer,
    Criterion,
    DecisionCall,
    DecisionClientMetadata,
    DecisionError,
    DecisionErrorKind,
    DecisionImage,
    DecisionPath,
    DecisionRequest,
    DecisionResponse,
    DecisionUsage,
    Noul,
    NoulAnswer,
    QuestionFailure,
    QuestionRoute,
    QuestionSet,
    Score,
    ScoreAnswer,
)
from minos_bridge.stages import CachingDecisionClient, ReplayDecisionClient, read_decisions
from minos_bridge.testing import ScriptedClient
from tests.support.valkey import valkey_url  # noqa: F401

FOLDER = Path(__file__).parents[1] / "fixtures" / "stored"

METADATA = DecisionClientMetadata("provider", "http://127.0.0.1/v1", "small")
QUESTIONS = QuestionSet(
    {
        "urgent": Noul("Is this urgent?", "It cannot wait", "It can wait"),
        "team": Choice({"task": "route"}, {"billing": Criterion("payments", ["refund"], ["login"]), "technical": None}),
        "mood": Score("How upset?", ["calm", "furious"]),
    }
)
REQUEST = DecisionRequest(
    {"text": "Débité deux fois\n", "amount": 12.5, "items": [1, None, True]},
    QUESTIONS,
    model="large",
    images=[DecisionImage("image/png", b"picture")],
    extensions={"tenant": "a", "options": {"seed": 1}},
)
ANSWERS = {
    "urgent": NoulAnswer(0.875, source="logprobs"),
    "team": ChoiceAnswer("billing", {"billing": 0.75, "technical": 0.25}),
    "mood": ScoreAnswer(0.4, [0.625, 0.375], 0.5, level=1),
}
PLAIN = DecisionResponse(QUESTIONS, {**ANSWERS, "urgent": NoulAnswer(0.125)})
RESPONSE = DecisionResponse(
    QUESTIONS,
    {**ANSWERS, "mood": ANSWERS["mood"].replace(extensions={"levels": ["low", "high"]})},
    model="large-1",
    id="response-1",
    usage=DecisionUsage(2**40, 3, 0.001),
    upstream_provider="host",
    path=DecisionPath(
        [QuestionRoute(key, "expert", "escalated", 0.5, 0.75) for key in QUESTIONS],
        [DecisionCall("primary", "answered", is_cached=True), DecisionCall("expert", "answered", model="large-1")],
    ),
    extensions={"trace": {"steps": 2}},
)
REFUSED_REQUEST = DecisionRequest("Something to refuse.", QUESTIONS, retry_attempt=1)
REFUSAL = DecisionError(DecisionErrorKind.REFUSED, "", status_code=200, failures=[QuestionFailure("r", "mood", "")])
PRIVATE_REQUEST = DecisionRequest("My card is 4242.", QUESTIONS)


def hide_card(state):
    return state.replace("4242", "[card]") if isinstance(state, str) else state


def pipeline(url, step):
    return CachingDecisionClient(ScriptedClient(step, metadata=METADATA), redis_url=url, redis_timeout=60)


def test_the_first_decision_log_opens():
    answered, refused, redacted = read_decisions(FOLDER / "decision-log-1.jsonl", on_problem=pytest.fail)
    assert (answered.decision_id, answered.erasure_key) == ("answered", "customer-1")
    assert (answered.state, answered.questions, answered.result) == (REQUEST.state, QUESTIONS, RESPONSE)
    confirmed, signal = answered.outcomes
    assert confirmed.answers == {"urgent": True, "team": "billing", "mood": 1}
    assert (signal.name, signal.source, signal.value, signal.note) == ("reopened", "desk", 2, "Wrote again.")
    assert (refused.retry_attempt, refused.result.failures[0].question_key) == (1, "mood")
    assert (redacted.redacted, redacted.state) == (True, "My card is [card].")


def test_the_first_decision_log_replays():
    client = ReplayDecisionClient(FOLDER / "decision-log-1.jsonl", redact=hide_card)
    assert client.metadata == METADATA
    assert client.evaluate_sync(REQUEST) == RESPONSE
    assert client.evaluate_sync(REFUSED_REQUEST).kind is DecisionErrorKind.REFUSED
    assert client.evaluate_sync(PRIVATE_REQUEST) == PLAIN


def test_the_first_cache_entry_is_found_under_its_key(valkey_url):  # noqa: F811
    stored = json.loads((FOLDER / "cache-1.json").read_bytes())
    with redis.Redis.from_url(valkey_url) as server:
        server.set(stored["key"], stored["entry"], ex=300)
    with pipeline(valkey_url, PLAIN) as client:
        assert client.evaluate_sync(REQUEST) == RESPONSE.replace(is_cached=True)
