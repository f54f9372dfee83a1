"""The commands and the configuration on Minos.NET's and huncho's own files."""

import json

import httpx
import pytest

from minos_bridge.config import Config
from minos_bridge.conformance.probes import PROBES, STATE
from minos_bridge.minos import DecisionClientMetadata, Noul
from minos_bridge.minos.json_form import questions_to_json
from tests.support.command import clean_environment, command  # noqa: F401

TYPESAFE = {"noul:D2", "noul:D3", "noul:D4", "choice:D3", "run:E4"}
OPENROUTER = TYPESAFE | {"invalid:E3", "bad-key:E3"}
OPENAI = OPENROUTER | {"invalid:E1", *(f"{probe.id}:R{n}" for probe in PROBES[:5] for n in "123")}


def test_nine_wire_fixtures_pass_and_the_tenth_lacks_expect(command, data_dir):  # noqa: F811
    result = command("wires", data_dir / "huncho" / "wires")
    assert result.status == 1
    assert [line for line in result.out.splitlines() if not line.startswith("pass")] == [
        "FAIL  systemone/noul.json: 'expect' is missing.",
        "9 passed, 1 failed",
    ]


@pytest.mark.parametrize(
    ("name", "passed", "skips"), [("typesafe", 51, TYPESAFE), ("openrouter", 49, OPENROUTER), ("openai", 33, OPENAI)]
)
def test_the_recordings_replay_with_exactly_their_skips(command, data_dir, tmp_path, name, passed, skips):  # noqa: F811
    result = command("conformance", "--replay", data_dir / "minos-net" / "conformance" / f"{name}.json", "--out", ".")
    assert result.status == 0
    assert result.out.endswith(f"{passed} passed, 0 failed, {56 - passed} skipped\n")
    report = json.loads((tmp_path / "conformance.json").read_text())
    groups = [*report["probes"], {"probe": "run", "checks": report["runChecks"]}]
    assert {f"{g['probe']}:{c['id']}" for g in groups for c in g["checks"] if c["outcome"] == "Skipped"} == skips


def test_the_probes_are_the_recorded_ones(data_dir):
    recorded = json.loads((data_dir / "minos-net" / "conformance" / "typesafe.json").read_text())["exchanges"]
    theirs = [(each["probe"], each["request"]["state"], each["request"]["questions"]) for each in recorded]
    assert json.dumps(theirs) == json.dumps([(p.id, STATE, questions_to_json(p.questions)) for p in PROBES])


@pytest.mark.usefixtures("clean_environment")
def test_minos_json_opens_unchanged(data_dir):
    keys = {"Minos__Providers__typesafe__ApiKey": "first", "Minos__Providers__clef__ApiKey": "second"}
    config, sent = Config.load(data_dir / "minos-net" / "minos.json", environ=keys), []

    def answer(request):
        sent.append((str(request.url), request.headers.get("authorization"), json.loads(request.content)))
        return httpx.Response(200, json={"answers": {"q": {"type": "noul", "noul": 0.5}}})

    for name in (None, "clef", "LOCAL"):
        with config.connect(name, http_client=httpx.AsyncClient(transport=httpx.MockTransport(answer))) as client:
            client.ask_sync("Late.", {"q": Noul("Urgent?")})
            assert sent[-1][2]["model"] == client.get_service(DecisionClientMetadata).default_model
    assert [(url, key, body["model"], body.get("provider")) for url, key, body in sent] == [
        ("https://api.typesafe.ai/v1/systemone", "Bearer first", "jev-latest", None),
        ("https://openrouter.ai/api/v1/systemone", "Bearer second", "cloudflare/clef-flash", {"zdr": True}),
        ("http://127.0.0.1:8000/v1/systemone", None, "Mapika/decider-2b-GGUF:Q4_K_M", None),
    ]
