"""Each check fails on an endpoint that is broken in that way, live and when the recording is replayed."""

import json
import time
from email.utils import formatdate

import pytest

from minos_bridge import connect
from minos_bridge.conformance import OPENROUTER_RULE, TYPESAFE_RULE, Target, run_conformance
from minos_bridge.conformance.probes import PROBES
from minos_bridge.conformance.targets import rule_for
from minos_bridge.minos import DecisionError
from minos_bridge.stages import DecisionClientBuilder
from tests.support.conforming import KEY, endpoint, instead, on

NOUL = {"type": "noul", "noul": 0.9}
CHOICE, SCORE = ("choice", "answers", "department"), ("score", "answers", "frustration")
TWICE = f'{{"model": "jev-1", "answers": {{"is_urgent": {json.dumps(NOUL)}, "is_urgent": {json.dumps(NOUL)}}}}}'
OPTION_TWICE = (
    '{"model": "jev-1", "answers": {"department": {"type": "choice", "choice": "billing",'
    ' "probabilities": {"billing": 0, "billing": 0.8, "technical": 0.2}}}}'
)


def exact_numbers_differ(response):
    """The client reads a gateway's `minos` member, and every other client the answers beside it."""
    if response.probe == "mixed":
        answers = [
            {"key": "is_urgent", "kind": "noul", "probability": 0.1},
            {"key": "department", "kind": "choice", "chosenIndex": 0, "probabilities": [0.8, 0.2], "confidence": 0.6},
            {"key": "frustration", "kind": "score", "chosenIndex": 1, "probabilities": [0.1, 0.7, 0.2]}
            | {"confidence": 0.6, "expected": 1.1},
        ]
        response.body["minos"] = {"response": {"servedModel": response.body["model"], "answers": answers}}


# A fault that Minos also refuses to read fails S3 beside its own check.
FAULTS = [
    ("noul:S1", on("noul", "answers", "unasked", to=NOUL)),
    ("noul:S1", instead("noul", body=TWICE)),
    ("mixed:S1 mixed:S3", on("mixed", "answers", "department", to=...)),
    ("noul:S1 noul:S3", instead("noul", status=500)),
    ("noul:S1 noul:S3", instead("noul", body="<html>")),
    ("noul:S1 noul:S3", instead("noul", body="[" * 100_000)),
    ("noul:S2 noul:S3", on("noul", "answers", "is_urgent", "type", to="predicate")),
    ("choice:S3", on(*CHOICE, "choice", to="sales")),
    ("noul:S3 noul:D1", on("noul", "answers", "is_urgent", "noul", to=1.2)),
    ("noul:S3 noul:D1", on("noul", "answers", "is_urgent", "noul", to=True)),
    ("noul:S3 noul:D1", on("noul", "answers", "is_urgent", "noul", to=float("nan"))),
    ("choice:S3 choice:D1", on(*CHOICE, "probabilities", to={"billing": 1.5, "technical": -0.5})),
    ("choice:D2", on(*CHOICE, "probabilities", to={"billing": 1})),
    ("choice:D2", instead("choice", body=OPTION_TWICE)),
    ("score:D2", on(*SCORE, "probabilities", "0", to=0.112)),
    ("", on(*SCORE, "probabilities", "0", to=0.11)),
    ("score:D3", on(*SCORE, "score", to=1.12)),
    ("", on(*SCORE, "score", to=1.11)),
    ("score:S3 score:D3", on(*SCORE, "score", to=10**400)),
    ("choice:S3 choice:D4", on(*CHOICE, "confidence", to=1.01)),
    ("mixed:M1", exact_numbers_differ),
    ("invalid:E1", instead("invalid", status=500)),
    ("invalid:E1", instead("invalid", body="Bad request")),
    ("invalid:E1", instead("invalid", status=200, body={"answers": {}})),
    ("bad-key:E2", instead("bad-key", status=400)),
    ("bad-key:E2", instead("bad-key", status=200, body={"answers": {"is_urgent": NOUL}})),
    ("invalid:E3", instead("invalid", headers={"x-request-id": "x" * 300})),
    ("keyed:S1 keyed:S3 run:E4", instead("keyed", status=429, headers={"retry-after": "soon"})),
    ("noul:R1", on("noul", "model", to=...)),
    ("noul:R1", on("noul", "model", to=7)),
    ("noul:R2", on("noul", "model", to="other-1.0")),
    ("noul:R3", on("noul", "usage", "input_tokens", to=-1)),
    ("noul:R3", on("noul", "usage", "cached_tokens", to=1.5)),
    ("noul:R3", on("noul", "usage", "output_tokens", to="3")),
]


def target(stub, provider="typesafe", **options):
    return Target.for_provider(provider, base_url=stub.url, **{"api_key": KEY, "max_retries": 0, **options})


def test_every_check_has_a_fault():
    broken = {check.partition(":")[2] for failed, _ in FAULTS for check in failed.split()}
    assert broken == {"E4", *(check for probe in PROBES for check in probe.checks)}
    assert len(broken) == 15


@pytest.mark.parametrize(("failed", "fault"), FAULTS, ids=[failed for failed, _ in FAULTS])
async def test_a_fault_fails_its_check_and_no_other(failed, fault, tmp_path):
    path = tmp_path / "fixture.json"
    with endpoint(fault=fault) as stub:
        live = await run_conformance(target(stub), record=path)
    replayed = await run_conformance(Target.for_fixture(path), replay=path)
    assert live.failed == failed.split()
    assert (replayed.failed, replayed.passed) == (live.failed, live.passed)


@pytest.mark.parametrize(
    ("provider", "failed", "fault"),
    [
        ("openai", "noul:S2 noul:S3", on("noul", "answers", 0, "type", to="noul")),
        ("openai", "noul:S1 noul:S3", on("noul", "answers", 0, "name", to=["is_urgent"])),
        ("openai", "score:D3", on("score", "answers", 0, "score", to=2)),
        ("openai", "score:S3 score:D2 score:D3", on("score", "answers", 0, "probabilities", 0, "value", to="0")),
        ("vercel", "noul:R3", on("noul", "usage", "inputTokens", to=-1)),
        ("vercel", "score:S3 score:D4", on("score", "providerMetadata", "typesafe", "confidence", "frustration", to=2)),
        ("cloudflare", "score:D3", on("score", "result", "answers", "frustration", "score", to=2)),
        ("cloudflare", "noul:S1 noul:S3", on("noul", "result", to=None)),
        ("google", "noul:R3", on("noul", "usage", "total_input_tokens", to=0.5)),
        ("openrouter", "noul:R2", on("noul", "model", to="jev-1.2")),
    ],
)
async def test_each_dialect_has_its_own_reader(provider, failed, fault, monkeypatch):
    monkeypatch.setenv("CLOUDFLARE_ACCOUNT_ID", "account")
    with endpoint(provider, fault) as stub:
        assert (await run_conformance(target(stub, provider))).failed == failed.split()


@pytest.mark.parametrize(
    "wait", [{"retry-after": "2"}, {"retry-after-ms": "1.5", "retry-after": "9"}, {"retry-after": "date"}, {}]
)
async def test_a_429_that_is_read_passes_e4(wait):
    headers = {name: text.replace("date", formatdate(time.time() + 900, usegmt=True)) for name, text in wait.items()}
    with endpoint(fault=instead("noul", status=429, headers={**headers, "x-request-id": "r"})) as stub:
        assert "run:E4" in (await run_conformance(target(stub))).passed


@pytest.mark.parametrize(
    "response",
    [
        {"headers": {"x-ratelimit-reset-requests": "1s"}},
        {"body": {"error": {"details": [{"retryDelay": "20s"}]}}},
        {"body": {"error": {"code": "insufficient_quota"}}},
    ],
)
async def test_a_429_in_a_vendors_own_form_passes_e4(response):
    with endpoint(fault=instead("noul", status=429, **response)) as stub:
        assert "run:E4" in (await run_conformance(target(stub))).passed


def swapped(result):
    answer = result.answers["department"].replace(choice="technical")
    return result.replace(answers={**result.answers, "department": answer})


@pytest.mark.parametrize(
    ("failed", "applies", "damage"),
    [
        ("mixed:M1", lambda result: len(getattr(result, "answers", ())) == 3, swapped),
        ("invalid:E1", lambda result: getattr(result, "status_code", 0) == 400, lambda e: e.replace(detail=None)),
        ("bad-key:E3", lambda result: getattr(result, "status_code", 0) == 401, lambda e: e.replace(request_id=None)),
        ("keyed:R1", lambda result: "effort" in getattr(result, "answers", ()), lambda r: r.replace(model="jev-2")),
    ],
)
async def test_a_client_that_misreads_a_good_endpoint_fails(failed, applies, damage):
    async def misread(request, inner):
        result = await inner.evaluate(request)
        return damage(result) if applies(result) else result

    with endpoint() as stub:

        def build(http):
            client = connect("typesafe", base_url=stub.url, api_key=KEY, http_client=http)
            return DecisionClientBuilder(client).use(misread).build()

        assert (await run_conformance(Target("misreader", build))).failed == [failed]


async def test_a_client_that_retries_a_bad_key_fails_e2_and_cannot_replay(tmp_path):
    with endpoint() as stub:

        def build(http):
            client = connect("typesafe", base_url=stub.url, api_key=KEY, http_client=http, initial_backoff=0.001)
            return DecisionClientBuilder(client).use_retries(should_retry=lambda e: e.status_code == 401).build()

        assert (await run_conformance(Target("eager", build), record=tmp_path / "f")).failed == ["bad-key:E2"]
    with pytest.raises(ValueError, match="'bad-key' was sent 3 times"):
        await run_conformance(Target("eager", build), replay=tmp_path / "f")


async def test_an_oversized_response_ends_the_run():
    too_large = pytest.raises(DecisionError, match=r"'score' failed.*larger than 1 MiB")
    with endpoint(fault=instead("score", body=b" " * (2**20 + 1))) as stub, too_large:
        await run_conformance(target(stub))


@pytest.mark.parametrize(
    ("rule", "requested", "reported", "fits"),
    [
        (TYPESAFE_RULE, "jev-latest", "jev-1.13.0", True),
        (TYPESAFE_RULE, "jev-latest", "jev-latest", True),
        (TYPESAFE_RULE, "jev-latest", "jev-preview", False),
        (TYPESAFE_RULE, "jev-latest", "jev-mini-1", False),
        (TYPESAFE_RULE, "jev-1.13", "jev-1.13.0", False),
        (TYPESAFE_RULE, "latest", "1.0", False),
        (OPENROUTER_RULE, "jev-latest", "~typesafe/jev-latest", True),
        (OPENROUTER_RULE, "~typesafe/jev-latest", "typesafe/jev-1.13-20260917", True),
        (OPENROUTER_RULE, "jev-latest", "jev-1.13", False),
    ],
)
def test_model_rules(rule, requested, reported, fits):
    assert rule.matches(requested, reported) is fits


def test_openrouter_has_no_rule_for_another_vendors_model():
    assert rule_for("openrouter", "~typesafe/jev-latest") is OPENROUTER_RULE
    assert rule_for("openrouter", "cloudflare/clef-flash") is None
