"""Any bytes as a conformance fixture: a `ValueError`, or a replay that reports all 56 checks. Nothing is sent."""

import json
from pathlib import Path

from minos_bridge.conformance import Target, run_conformance_sync
from minos_bridge.conformance.fixtures import Fixture
from tests.support.scratch import file_with


def corpus():
    fixture = json.loads((Path(__file__).parents[1] / "fixtures/conformance/gateway.json").read_bytes())
    for exchange in fixture["exchanges"]:
        exchange.pop("request", None)
        if isinstance(exchange.get("response"), dict):
            exchange["response"].pop("minos", None)
    yield json.dumps(fixture).encode()
    skipped = [{"probe": each["probe"], "skipped": "no"} for each in fixture["exchanges"]]
    limited = {"status": 429, "headers": {"retry-after": "Sat, 02 Jan 2027 10:00:00 GMT", "x-request-id": "r"}}
    slower = {"status": 429, "headers": {"retry-after-ms": "1.5", "retry-after": "2"}, "response": "text"}
    level = {"value": 0, "label": "Calm", "probability": 1}
    in_array = {"answers": [{"name": "frustration", "type": "score", "score": 0, "probabilities": [level]}]}
    mixed = fixture["exchanges"][3]
    for wire, exchange in [
        ("SystemOne", limited),
        ("SystemOne", slower),
        ("Decisions", {"status": 200, "response": in_array}),
        ("Cloudflare", {"status": 200, "response": {"success": True, "result": mixed["response"]}}),
        *((wire, mixed) for wire in ("SystemOne", "Vercel", "Google")),
    ]:
        exchanges = [*skipped[:3], {**exchange, "probe": "mixed"}, *skipped[4:]]
        yield json.dumps({"target": "t", "source": "tests", "wire": wire, "exchanges": exchanges}).encode()


def check(data):
    path = file_with(data, "fixture.json")
    try:
        target = Target.for_fixture(path)
    except ValueError:
        return
    stored = Fixture.load(path)
    assert Fixture.load(file_with(stored.to_json().encode(), "again.json")) == stored
    report = run_conformance_sync(target, replay=path)
    assert len([*report.rows()]) == 56
    assert len(report.to_markdown().encode().splitlines()) == 11 + 56
    json.loads(report.to_json())
