"""Runs the probes on a target, checks what comes back, and records or replays the exchanges."""

import re
import time
from collections.abc import Callable
from datetime import UTC, datetime
from os import PathLike
from pathlib import Path
from typing import TypeAlias, TypeVar

import httpx

from .. import upstream
from .._core import loops
from ..minos import DecisionCapabilities, DecisionClient, DecisionError, DecisionRequest, DecisionResponse
from ..providers.transport import NoResponse, UnreadableBody, create_transport
from ..wires import Secrets
from ..wires.masking import is_credential
from .checks import CHECKS, CheckFailed, CheckSkipped, Observation, rate_limits_are_read
from .fixtures import Fixture, StoredExchange
from .probes import BAD_KEY, PROBES, STATE, Probe
from .raw import Exchange, WireFormat
from .report import CheckResult, Mode, Outcome, ProbeResult, Report
from .targets import Target

T = TypeVar("T")

MAX_PROBE_RESPONSE_BYTES = 2**20
"""The largest response to a probe. A real one is under a kilobyte."""

INVALID_KEY = "invalid-key-from-minos-bridge-conformance"

_KEY_HEADER = re.compile(r"(?<!^proxy-)authorization$|(?<!^idempotency-)key$|(token|secret|auth|password)$")
_SET_BY_TRANSPORT = ("host", "connection", "content-length", "content-encoding", "transfer-encoding")
_DETAIL_CHARS = 500

_File: TypeAlias = str | PathLike[str]
_Run: TypeAlias = dict[str, Observation | str]
"""For each probe, what it brought back or why it was skipped."""


class Tap(httpx.AsyncBaseTransport):
    """An httpx transport that notes each exchange of the target's client. It sends, or answers from a fixture."""

    def __init__(self, fixture: Fixture | None, http_client: object) -> None:
        self._fixture, self._http_client = fixture, http_client
        self._credentials: set[str] = set()
        self.saw_a_key = False
        self.start("")

    def start(self, probe: str) -> None:
        """Begin a probe."""
        self._probe = probe
        self.exchanges: list[Exchange] = []
        self.requests = 0
        self.unanswered = False

    @property
    def secrets(self) -> Secrets:
        """Every credential that the client has sent."""
        return Secrets(self._credentials)

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        """Send the request, with an invalid key for `bad-key`, and note the exchange."""
        headers = {name: text for name, text in request.headers.items() if name not in _SET_BY_TRANSPORT}
        self._credentials.update(text for name, text in request.url.params.items() if is_credential(name))
        for name, text in headers.items():
            scheme = text[: text.find(" ") + 1] if name.endswith("authorization") else ""
            secret = text.removeprefix(scheme)
            if is_credential(name):
                self._credentials.add(secret)
            if _KEY_HEADER.search(name) and secret:
                self.saw_a_key = True
                if self._probe == BAD_KEY.id:
                    headers[name] = scheme + INVALID_KEY
        self.requests += 1
        self.unanswered = True
        body = await request.aread()
        if self._fixture is None:
            exchange = await self._send(str(request.url), headers | {"accept-encoding": "gzip"}, body)
        else:
            exchange = self._fixture.exchange(self._probe).to_exchange(body)
        self.unanswered = False
        self.exchanges.append(exchange)
        kept = [(k.encode(), v.encode()) for k, v in exchange.headers.items() if k not in _SET_BY_TRANSPORT]
        return httpx.Response(exchange.status, headers=kept, content=exchange.body)

    async def _send(self, url: str, headers: dict[str, str], body: bytes) -> Exchange:
        transport = create_transport(url, self._http_client)
        connections = transport.open()
        try:
            status, received, data = await connections.send(transport.target(url, headers), body)
        except (NoResponse, UnreadableBody) as error:
            raise httpx.TransportError(str(error)) from None
        finally:
            await connections.aclose()
        if len(data) > MAX_PROBE_RESPONSE_BYTES:
            raise httpx.TransportError(f"The response is larger than {MAX_PROBE_RESPONSE_BYTES // 2**20} MiB")
        # A header's bytes that are not UTF-8 arrive as lone surrogates.
        texts = {_without_surrogates(name).lower(): _without_surrogates(received[name]) for name in received}
        return Exchange(body, status, texts, data, time.time())


def _without_surrogates(text: str) -> str:
    return text.encode(errors="replace").decode()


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
    # The bodies of an unknown wire, such as a chat model's, cannot be checked. The status of `bad-key` can.
    exchanges = tuple(tap.exchanges) if target.wire is not WireFormat.NO_HTTP or probe is BAD_KEY else ()
    return Observation(probe.questions, target.wire, target.model, target.model_rule, exchanges, result)


def _checked_probe(probe: Probe, seen: Observation | str, secrets: Secrets) -> ProbeResult:
    if isinstance(seen, str):
        return ProbeResult(probe.id, tuple(CheckResult(id, Outcome.SKIPPED, seen) for id in probe.checks), seen)
    return ProbeResult(probe.id, tuple(_checked(id, CHECKS[id], seen, secrets) for id in probe.checks))


def _checked(id: str, check: Callable[[T], None], subject: T, secrets: Secrets) -> CheckResult:
    try:
        check(subject)
    except CheckSkipped as reason:
        return CheckResult(id, Outcome.SKIPPED, str(reason))
    except CheckFailed as reason:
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
