"""Fifteen real responses, whose scores are rounded apart from their probabilities."""

import json

import httpx
import pytest

from minos_bridge import connect, upstream
from minos_bridge.minos import DecisionRequest, Noul, Score
from minos_bridge.testing import check_minos_round_trip


@pytest.fixture
def bodies(data_dir):
    recording = json.loads((data_dir / "minos-net/recordings/guardrails.json").read_bytes())
    return [entry["responseBody"] for entry in recording["entries"]]


def passes(answer, precision):
    try:
        upstream.ScoreDecisionAnswer("severity", answer["score"], answer["probabilities"], precision)
    except upstream.DecisionProtocolException:
        return False
    return True


def test_seven_scores_fail_at_high_precision_and_none_at_two_places(bodies):
    scores = [body["answers"]["severity"] for body in bodies]
    assert len(scores) == 15
    assert sum(not passes(score, upstream.DecisionPrecision.HIGH_PRECISION) for score in scores) == 7
    assert all(passes(score, upstream.DecisionPrecision.TWO_DECIMAL_PLACES) for score in scores)


async def test_every_response_crosses_and_comes_back_equal(bodies):
    replies = iter(bodies)
    transport = httpx.MockTransport(lambda request: httpx.Response(200, json=next(replies)))
    async with httpx.AsyncClient(transport=transport) as http:
        client = connect("systemone", base_url="http://127.0.0.1", model="m", http_client=http)
        for body in bodies:
            questions = {
                key: Score("?", answer["legend"].values()) if answer["type"] == "score" else Noul("?")
                for key, answer in sorted(body["answers"].items())
            }
            response = await check_minos_round_trip(client, DecisionRequest("state", questions), depth=10)
            assert response["severity"].expected == body["answers"]["severity"]["score"]
            assert (response.id, response.usage.cost) == (body["id"], body["usage"]["cost"])
