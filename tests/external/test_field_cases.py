# ruff: noqa: F811 (a fixture is imported, and then named as an argument)
"""Responses taken from public bug reports, over a real socket and every transport."""

import json

from minos_bridge.minos import DecisionError, DecisionRequest, json_form
from tests.support.http_stub import reply
from tests.support.providers import client_for, plain_environment, stub  # noqa: F401 (fixtures)

PROVIDERS = {"systemone": "systemone", "openai": "openai", "gateway": "vercel"}


def observed(result, expect):
    """The parts of the result that the case speaks of, in the case's form."""
    if isinstance(result, DecisionError):
        text = expect.get("messageContains", "")
        found = {
            "error": result.kind,
            "messageContains": text if text in result.message else result.message,
            "requestId": result.request_id,
            "retryAfter": result.retry_after,
        }
        return {name: found.get(name, result) for name in expect}
    wanted = expect.get("answers", {})
    answers = {key: {name: getattr(result[key], name) for name in wanted.get(key, ())} for key in result.answers}
    return json.loads(json.dumps({"answers": answers}))


async def test_every_case_gives_the_expected_result(data_dir, client_for, stub):
    cases = json.loads((data_dir / "field-cases.json").read_bytes())
    results = {}
    for case in cases:
        response = case["response"]
        stub.script(reply(response.get("json", response.get("text")), response["status"], response["headers"]))
        request = DecisionRequest(case["request"]["state"], json_form.questions_from_json(case["request"]["questions"]))
        results[case["name"]] = observed(await client_for(PROVIDERS[case["wire"]]).evaluate(request), case["expect"])
    assert results == {case["name"]: case["expect"] for case in cases}
    assert len(results) == len(stub.requests) == 32
