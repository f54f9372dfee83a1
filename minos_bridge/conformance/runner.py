"""Runs the probes on a target, checks what comes back, and records or replays the exchanges."""

from collections.abc import Callable
from datetime import UTC, datetime
from os import PathLike
from pathlib import Path
from typing import TypeAlias, TypeVar

import httpx

from .. import upstream
from .._core import loops
from ..minos import DecisionCapabilities, DecisionClient, DecisionError, DecisionRequest, DecisionResponse
from ..wires import Secrets
from .answer_checks import ANSWER_CHECKS
from .error_checks import ERROR_CHECKS, rate_limits_are_read
from .fixtures import Fixture, StoredExchange
from .observation import Failed, Observation, Skipped
from .probes import BAD_KEY, PROBES, STATE, Probe
from .raw import WireFormat
from .report import CheckResult, Mode, Outcome, ProbeResult, Report
from .tap import Tap
from .targets import Target

T = TypeVar("T")

_CHECKS = ANSWER_CHECKS | ERROR_CHECKS
_DETAIL_CHARS = 500

_File: TypeAlias = str | PathLike[str]
_Run: TypeAlias = dict[str, Observation | str]
"""For each probe, what it brought back or why it was skipped."""


async def run_conformance(
    target: Target | DecisionClient | upstream.DecisionClient,
    *,
    record: _File | None = None,
    replay: _File | None = None,
    http_client: object = None,
) -> Report:
    """Run every probe, and report every check. A live probe that the endpoint accepts may be billed.

    `record` also writes the exchanges to a fixture, and `replay` answers from one and sends nothing. Live requests
    go through `http_client` if one is given. A probe that gets no response at all raises its `DecisionError`.
    """
    target = target if isinstance(target, Target) else Target.for_client(target)
    if record is not None and replay is not None:
        raise ValueError("A run records or replays, not both.")
    mode = Mode.RECORD if record is not None else Mode.LIVE if replay is None else Mode.REPLAY
    if mode is not Mode.LIVE and target.wire is WireFormat.NO_HTTP:
        raise ValueError(f"{target.name} is checked without its HTTP exchanges, so there are none to {mode.lower()}.")
    if record is not None:
        Path(record).parent.mkdir(parents=True, exist_ok=True)
    fixture = None if replay is None else Fixture.load(replay)
    tap = Tap(fixture, http_client)
    async with httpx.AsyncClient(transport=tap) as http, target.connect(http) as client:
        run = {
            probe.id: _reason_to_skip(probe, target, client, tap, fixture)
            or await _ask(probe, target, client, tap, mode)
            for probe in PROBES
        }
    if record is not None:
        fixture = _recording(target, run, tap.secrets)
        Path(record).write_bytes(fixture.to_json().encode())
    observed = [seen for seen in run.values() if isinstance(seen, Observation)]
    return Report(
        target.name,
        target.wire,
        target.model,
        target.model_rule.description if target.model_rule else None,
        mode,
        tuple(_checked_probe(probe, run[probe.id], tap.secrets) for probe in PROBES),
        (_checked("E4", rate_limits_are_read, observed, tap.secrets),),
        fixture.source if fixture else None,
        fixture.recorded if fixture else None,
    )


def run_conformance_sync(
    target: Target | DecisionClient | upstream.DecisionClient,
    *,
    record: _File | None = None,
    replay: _File | None = None,
    http_client: object = None,
) -> Report:
    """`run_conformance`, for blocking code."""
    return loops.run(run_conformance(target, record=record, replay=replay, http_client=http_client))


def _reason_to_skip(
    probe: Probe, target: Target, client: DecisionClient, tap: Tap, fixture: Fixture | None
) -> str | None:
    if fixture is not None and (reason := fixture.exchange(probe.id).skipped) is not None:
        return f"The fixture skips it: {reason}"
    capabilities = client.get_service(DecisionCapabilities) or DecisionCapabilities()
    if failures := capabilities.question_failures(target.name, probe.questions):
        return failures[0].message
    if probe is BAD_KEY and not tap.saw_a_key:
        return "The client sends no key over HTTP, so there is none to make invalid."
    return None


async def _ask(probe: Probe, target: Target, client: DecisionClient, tap: Tap, mode: Mode) -> Observation:
    tap.start(probe.id)
    result = await client.evaluate(DecisionRequest(STATE, probe.questions, model=target.model))
    if mode is Mode.REPLAY and tap.requests > 1:
        raise ValueError(f"The probe {probe.id!r} was sent {tap.requests} times. A replay needs max_retries=0.")
    if tap.unanswered and isinstance(result, DecisionError):
        raise result.replace(message=f"The probe {probe.id!r} failed. {result.message}")
    return Observation(probe.questions, target.wire, target.model, target.model_rule, tuple(tap.exchanges), result)


def _checked_probe(probe: Probe, seen: Observation | str, secrets: Secrets) -> ProbeResult:
    if isinstance(seen, str):
        return ProbeResult(probe.id, tuple(CheckResult(id, Outcome.SKIPPED, seen) for id in probe.checks), seen)
    return ProbeResult(probe.id, tuple(_checked(id, _CHECKS[id], seen, secrets) for id in probe.checks))


def _checked(id: str, check: Callable[[T], None], subject: T, secrets: Secrets) -> CheckResult:
    try:
        check(subject)
    except Skipped as reason:
        return CheckResult(id, Outcome.SKIPPED, str(reason))
    except Failed as reason:
        return CheckResult(id, Outcome.FAIL, secrets.mask(str(reason))[:_DETAIL_CHARS])
    return CheckResult(id, Outcome.PASS)


def _recording(target: Target, run: _Run, secrets: Secrets) -> Fixture:
    exchanges, models = [], []
    for probe, seen in run.items():
        if isinstance(seen, str) or not seen.exchanges:
            exchanges.append(
                StoredExchange(probe=probe, skipped=seen if isinstance(seen, str) else "No request was sent.")
            )
            continue
        exchanges.append(StoredExchange.of(probe, seen.exchange, seen.dialect, secrets))
        if isinstance(seen.result, DecisionResponse) and seen.result.model:
            models.append(secrets.mask(seen.result.model))
    return Fixture(
        target=target.name,
        source="recorded",
        model=next(iter(models), target.model or "unknown"),
        recorded=datetime.now(UTC).date().isoformat(),
        provider=target.provider,
        wire=target.wire,
        requested_model=target.model,
        exchanges=exchanges,
    )
