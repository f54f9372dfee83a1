"""The suite on every kind of target, and what a recording holds."""

import gzip
import json
import subprocess
import sys
from pathlib import Path
from urllib.parse import quote

import httpx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from minos_bridge import OverMinos, connect
from minos_bridge.conformance import Target, WireFormat, run_conformance, run_conformance_sync, targets
from minos_bridge.conformance.runner import INVALID_KEY
from minos_bridge.minos import DecisionError, ScoreAnswer
from minos_bridge.providers import PRESETS
from minos_bridge.providers.local.names import SMALL_MODEL
from minos_bridge.server import create_app
from minos_bridge.testing import ScriptedClient, ScriptedUpstreamClient, respond
from minos_bridge.wires import OpenAIWire
from tests.support.conforming import BODIES, KEY, endpoint, instead, on
from tests.support.gateway import serving

GOLDEN = Path(__file__).parents[1] / "fixtures" / "conformance" / "gateway.json"
ALWAYS_SKIPPED = {"noul:D2", "noul:D3", "noul:D4", "choice:D3", "run:E4"}


def of_answers(*checks):
    return {f"{probe}:{check}" for probe in ("noul", "choice", "score", "mixed", "keyed") for check in checks}


NO_HTTP_SKIPS = ALWAYS_SKIPPED | of_answers("S1", "S2", "R1", "R2", "R3") | {"invalid:E3", "bad-key:E2", "bad-key:E3"}


def only_asked(request, script):
    return {key: script.get(key) for key in request.questions}


def target(stub, provider="typesafe", **options):
    return Target.for_provider(provider, base_url=stub.url, **{"api_key": KEY, "max_retries": 0, **options})


@pytest.mark.parametrize("provider", PRESETS)
async def test_every_provider_passes_live_and_replays_alike(provider, tmp_path, monkeypatch):
    monkeypatch.setenv("CLOUDFLARE_ACCOUNT_ID", "account")
    path = tmp_path / "new" / "fixture.json"
    with endpoint(provider) as stub:
        live = await run_conformance(target(stub, provider, model=PRESETS[provider].default_model or "m"), record=path)
    monkeypatch.delenv("CLOUDFLARE_ACCOUNT_ID")
    no_rule = set() if provider in ("typesafe", "openrouter") else of_answers("R2")
    no_model = of_answers("R1") if provider in ("vercel", "google") else set()
    assert (live.failed, set(live.skipped)) == ([], ALWAYS_SKIPPED | no_rule | no_model)
    assert len(stub.requests) == 7
    assert INVALID_KEY in str(stub.requests[-1].headers) and KEY not in str(stub.requests[-1].headers)
    assert (await run_conformance(Target.for_fixture(path), replay=path)).probes == live.probes


async def test_a_key_in_a_header_of_the_users_own_is_replaced_too():
    with endpoint(key=None) as stub:
        await run_conformance(target(stub, "systemone", api_key=None, headers={"X-Api-Key": KEY, "X-Team": "a"}))
    assert [(r.headers["x-api-key"], r.headers["x-team"]) for r in stub.requests[-2:]] == [
        (KEY, "a"),
        (INVALID_KEY, "a"),
    ]


async def test_probes_that_cannot_run_are_skipped_unsent_and_stay_skipped_in_a_replay(tmp_path):
    path = tmp_path / "fixture.json"
    with endpoint(key=None) as stub:
        noul_only = target(stub, "systemone", api_key=None, capabilities={"question_kinds": ["noul"]})
        live = await run_conformance(noul_only, record=path)
    reasons = {probe.probe: probe.skipped for probe in live.probes if probe.skipped}
    assert [*reasons] == ["choice", "score", "mixed", "keyed", "bad-key"]
    assert "does not support Choice" in reasons["choice"] and "no key" in reasons["bad-key"]
    assert len(stub.requests) == 2
    replayed = await run_conformance(Target.for_fixture(path), replay=path)
    assert replayed.skipped == live.skipped
    assert replayed.probes[1].skipped == f"The fixture skips it: {reasons['choice']}"


@pytest.mark.parametrize("build", [ScriptedUpstreamClient, lambda: OverMinos(ScriptedClient())])
def test_an_upstream_client_is_checked_without_http_and_left_open(build):
    client = build()
    report = run_conformance_sync(client)
    assert report.summary == "23 passed, 0 failed, 33 skipped"
    assert set(report.skipped) == NO_HTTP_SKIPS
    assert not client.closed


async def test_a_faulty_client_without_http_fails():
    client = ScriptedClient(lambda request: only_asked(request, {"effort": ScoreAnswer(2.0, [0.5, 0.2, 0.1])}))
    assert (await run_conformance(client)).failed == ["keyed:D2", "keyed:D3", "invalid:E1"]
    with pytest.raises(ValueError, match="none to record"):
        await run_conformance(client, record="unused.json")


async def test_a_provider_on_a_wire_that_the_suite_does_not_know_is_checked_by_its_answers(monkeypatch):
    monkeypatch.delitem(targets._FORMATS, OpenAIWire)
    with endpoint("openai") as stub:
        report = await run_conformance(target(stub, "openai"))
    assert (report.wire, report.failed) == (WireFormat.NO_HTTP, [])
    assert set(report.skipped) == NO_HTTP_SKIPS - {"bad-key:E2", "bad-key:E3"}


@pytest.mark.slow
def test_a_new_preset_on_a_new_wire_does_not_break_the_import():
    program = (
        "import dataclasses, minos_bridge.providers as p, minos_bridge.wires as w\n"
        "p.PRESETS = {**p.PRESETS, 'new': dataclasses.replace(p.PRESETS['vllm'], wire=type('New', (w.Wire,), {}))}\n"
        "import minos_bridge.conformance"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.slow
async def test_the_local_model_conforms():
    report = await run_conformance(Target.for_provider("local", model=SMALL_MODEL))
    assert (report.failed, set(report.skipped)) == ([], NO_HTTP_SKIPS)


def thirds(request):
    return respond(
        request, only_asked(request, {"is_urgent": 1 / 3, "frustration": [1 / 7, 2 / 7, 4 / 7]}), model="scripted"
    )


@pytest.mark.parametrize("provider", ["systemone", "openai", "vercel"])
@pytest.mark.parametrize("script", [thirds, {}], ids=["unrounded", "no model"])
@pytest.mark.slow
def test_our_gateway_conforms(provider, script):
    with serving(create_app(ScriptedClient(script), keys=[KEY], models=["m"])) as url:
        report = run_conformance_sync(Target.for_provider(provider, base_url=url, api_key=KEY, model="m"))
    assert [(probe, check) for probe, check in report.rows() if check.outcome == "Fail"] == []
    no_usage = of_answers("R3") if provider == "vercel" else set()
    assert set(report.skipped) == ALWAYS_SKIPPED | of_answers("R2") | no_usage


@pytest.mark.parametrize("provider", ["systemone", "openai"])
@pytest.mark.parametrize("members", [{}, {"retry_after": 1.2345678, "request_id": "r"}])
@pytest.mark.slow
def test_our_gateway_relays_a_rate_limit(provider, members):
    with serving(
        create_app(ScriptedClient(DecisionError("rateLimited", "Slow down.", status_code=429, **members)), models=["m"])
    ) as url:
        report = run_conformance_sync(
            Target.for_provider(provider, base_url=url, api_key=KEY, model="m", max_retries=0)
        )
    assert report.run_checks == (("E4", "Pass", None),)


async def test_the_golden_fixture_replays():
    report = await run_conformance(Target.for_fixture(GOLDEN), replay=GOLDEN)
    assert (report.failed, set(report.skipped)) == ([], ALWAYS_SKIPPED | of_answers("R2"))


@pytest.mark.parametrize(
    "echo",
    [
        {"error": {"message": f"Bad key {KEY}", "user_id": "user_private"}, KEY: [quote(KEY, safe="")]},
        {"error": json.dumps({"key": KEY, "user_id": "user_private"})},
        '{"a": 1, "a": "' + "".join(f"\\u{ord(c):04x}" for c in KEY) + '", "user_id": "user_private"}',
        f'{{"user_id": "user_private", "cut short": "{KEY}',
        f"<p>{KEY}</p>".encode() + b"\xff",
    ],
)
async def test_nothing_that_is_written_holds_a_key_or_an_account(echo, tmp_path):
    def fault(response):
        response.headers |= {"x-request-id": KEY, "set-cookie": "session=private", "x-key": KEY}
        instead("invalid", body=echo)(response)
        on("noul", "model", to="x" * 450 + KEY)(response)

    with endpoint("openrouter", fault) as stub:
        report = await run_conformance(target(stub, "openrouter"), record=tmp_path / "f")
    stored = json.loads((tmp_path / "f").read_text())
    assert stored["exchanges"][0]["headers"] == {"x-request-id": "***"}
    assert "noul:R2" in report.failed
    for text in (json.dumps(stored), report.to_json(), report.to_markdown()):
        assert not any(part in text for part in (KEY[:7], KEY[-10:], "u0073", "private"))


async def test_a_compressed_response_is_recorded_as_json(tmp_path):
    def compress(response):
        response.body = gzip.compress(json.dumps(response.body).encode())
        response.headers["content-encoding"] = "gzip"

    with endpoint(fault=compress) as stub:
        assert not (await run_conformance(target(stub), record=tmp_path / "f")).failed
    assert json.loads((tmp_path / "f").read_text())["exchanges"][0]["response"]["model"] == "jev-1.2.0"


async def test_a_dropped_connection_ends_the_run_and_keeps_the_old_fixture(tmp_path):
    (path := tmp_path / "f").write_text("old")
    with endpoint() as stub, pytest.raises(DecisionError, match="Network: The probe 'choice' failed"):
        stub.script(stub.default, None)
        await run_conformance(target(stub), record=path)
    assert path.read_text() == "old"


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (lambda f: f["exchanges"].pop(1), "'choice' is missing"),
        (lambda f: f["exchanges"].append(f["exchanges"][0]), "'noul' is there twice"),
        (lambda f: f["exchanges"][0].update(probe="box"), "no probe 'box'"),
        (lambda f: f["exchanges"][0].pop("status"), "either a status or a reason"),
        (lambda f: f["exchanges"][0].update(status="200"), "exchanges.0.status"),
        (lambda f: f.pop("recorded"), "must name its 'model' and the date"),
        (lambda f: f.update(source="dream"), "source: Input should be"),
        (lambda f: f.update(provider="local"), "cannot be replayed as 'local'"),
    ],
)
def test_a_malformed_fixture_fails_the_run(edit, words, tmp_path):
    edit(fixture := json.loads(GOLDEN.read_text()))
    (tmp_path / "f").write_text(json.dumps(fixture))
    with pytest.raises(ValueError, match=words):
        Target.for_fixture(tmp_path / "f")


async def test_a_fixture_without_our_additions_replays_on_the_wire_that_it_shows(tmp_path):
    with endpoint("openai") as stub:
        own = Target(
            "my-server",
            lambda http: connect("openai", base_url=stub.url, api_key=KEY, http_client=http),
            WireFormat.DECISIONS,
        )
        live = await run_conformance(own, record=(path := tmp_path / "f"))
    path.write_text(json.dumps({k: v for k, v in json.loads(path.read_text()).items() if k != "wire"}))
    replayed = await run_conformance(Target.for_fixture(path), replay=path)
    assert (replayed.wire, replayed.probes) == (WireFormat.DECISIONS, live.probes)


async def test_what_a_server_wrote_stays_text_in_the_markdown():
    name = "a|b\n# <img src=x> [l](http://x.test) `c` *d* \x1b[2J @e"
    with endpoint(fault=on("noul", "model", to=name)) as stub:
        report = await run_conformance(target(stub, name="<b>\n"))
    lines = report.to_markdown().splitlines()
    assert lines[0] == r"# Conformance: \<b\>\\n"
    assert len(lines) == 11 + 56
    assert r"a\|b\\n\# \<img src=x\> \[l\](http\://x.test) \`c\` \*d\* \\u001b\[2J \@e" in lines[19]


_NAMES = st.sampled_from(["type", "name", "noul", "score", "value", "probability", "probabilities", "0", "billing"])
_JUNK = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.sampled_from(["score", "\ud800", "frustration"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(_NAMES, inner, max_size=3),
    max_leaves=5,
)


def places(holder):
    for key, item in [*holder.items()] if isinstance(holder, dict) else enumerate(holder):
        yield holder, key
        if isinstance(item, dict | list):
            yield from places(item)


@pytest.mark.slow
@settings(max_examples=30)
@given(st.sampled_from(["cloudflare", "openai", "vercel"]), st.integers(0, 999), _JUNK)
def test_no_body_crashes_the_suite_or_replays_differently(tmp_path_factory, provider, position, junk):
    def answer(request):
        body = BODIES[provider](json.loads(request.content))
        holder, key = (found := [*places(body)])[position % len(found)]
        holder[key] = junk
        return httpx.Response(200, content=json.dumps(body))

    path, http = tmp_path_factory.getbasetemp() / "junk.json", httpx.AsyncClient(transport=httpx.MockTransport(answer))
    junky = Target.for_provider(provider, base_url="http://127.0.0.1/accounts/a", api_key=KEY, max_retries=0)
    live = run_conformance_sync(junky, record=path, http_client=http)
    assert live.to_markdown().encode()
    assert run_conformance_sync(Target.for_fixture(path), replay=path).failed == live.failed


def test_a_fixture_of_a_later_version_is_refused_as_such(tmp_path):
    (tmp_path / "f").write_text('{"version": 2}')
    with pytest.raises(ValueError, match="only version 1"):
        Target.for_fixture(tmp_path / "f")


def test_a_target_says_where_an_http_client_goes():
    with pytest.raises(ValueError, match="run_conformance"):
        Target.for_provider("systemone", base_url="http://127.0.0.1:9", model="m", http_client=object())
