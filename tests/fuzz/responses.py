"""What a server sends back, on every wire: a line of wire, status and header value, and then the body."""

import json

from minos_bridge.minos import DecisionError, ModelInfo, json_form
from minos_bridge.wires import FIXTURE_WIRES
from tests.support.wire_cases import CASES, REQUEST, check_outcome, valid_bodies

KEY = "test-key"
WIRES = [FIXTURE_WIRES[name]() for name in CASES]
STATUSES = (200, 400, 429, 302, 503, 403)
HEADERS = ("retry-after", "retry-after-ms", "x-request-id", "content-type", "x-should-retry")
HEADERS += ("x-ratelimit-reset", "x-ratelimit-reset-requests")
OTHER_BODIES = [
    {"detail": [{"loc": ["body", "state"], "msg": "Too long", "type": "too_long", "input": REQUEST.state}]},
    {"error": {"code": 400, "message": json.dumps([{"path": ["a"], "message": KEY}]), "metadata": {"raw": "x"}}},
    {"success": False, "errors": [{"code": 4006, "message": "Out of quota"}]},
    {"error": {"code": "safety", "details": [{"reason": "API_KEY_INVALID"}]}},
    {"prompt_feedback": {"block_reason": "safety", "block_reason_message": "No"}},
    {"error": {"code": 429, "details": [{"retryDelay": "1m0.5s"}], "metadata": {"headers": {"X-RateLimit-Reset": 1}}}},
    {"error": {"code": 403, "message": "Flagged", "metadata": {"reasons": ["a"], "flagged_input": REQUEST.state}}},
    {"answers": {"owed": {"type": "refusal"}}},
    {"models": [{"name": "jev", "description": "A model", "release_date": "2026-01-02", "modelType": "decision"}]},
    {"data": [{"id": "jev"}]},
    {"minos": {"error": {"kind": "http", "message": "", "failures": [{"rule": KEY, "message": ""}]}}},
]


def corpus():
    yield bytes([0, 2, 5]) + b"1800000000000\n{}"
    yield bytes([0, 2, 6]) + b"1h2m3.5s40ms\n{}"
    for number, name in enumerate(CASES):
        for body in valid_bodies(name):
            yield bytes([number, 0, 2]) + b"req_1\n" + json.dumps(body).encode()
        for turn, body in enumerate(OTHER_BODIES):
            value = (b"Wed, 21 Oct 2026 07:28:00 GMT", b"1.5", b"req_1", b"text/plain", b"false")[turn % 5]
            yield bytes([number, turn + number, turn]) + value + b"\n" + json.dumps(body).encode()


def check(data):
    if len(data) < 3:
        return
    wire, status, header = (
        each[pick % len(each)] for each, pick in zip((WIRES, STATUSES, HEADERS), data, strict=False)
    )
    value, _, body = data[3:].partition(b"\n")
    result = wire.decode(body, {header: value.decode(errors="surrogateescape")}, REQUEST, status)  # as aiohttp does
    check_outcome(result)
    if isinstance(result, DecisionError):
        written = json.dumps(json_form.error_to_json(result))
        assert json_form.error_from_json(json.loads(written)) == result
        assert KEY not in written
        assert b"minos" in body or (min(result.message) >= " " and REQUEST.state not in result.message)
    else:
        assert 200 <= status < 300
        written = json.dumps(json_form.response_to_json(result))
        assert json_form.response_from_json(json.loads(written), REQUEST.questions) == result
    models = wire.decode_models(body)
    assert isinstance(models, DecisionError) or all(type(each) is ModelInfo and each.id for each in models)
