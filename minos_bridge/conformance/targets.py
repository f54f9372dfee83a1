"""What the suite runs on."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from os import PathLike, environ
from typing import Any, Self

import httpx

from .. import upstream
from ..bridge import OverUpstream
from ..minos import DecisionClient, DecisionClientMetadata
from ..providers import PRESETS, connect
from ..providers.address import base_address, is_loopback
from ..stages import DelegatingDecisionClient
from ..wires import CloudflareWire, GoogleWire, OpenAIWire, SystemOneWire, VercelWire, Wire
from ..wires.errors import member
from .fixtures import Fixture
from .probes import BAD_KEY
from .raw import WireFormat
from .rules import ModelRule, rule_for

_FORMATS: dict[type[Wire], WireFormat] = {
    SystemOneWire: WireFormat.SYSTEM_ONE,
    OpenAIWire: WireFormat.DECISIONS,
    VercelWire: WireFormat.VERCEL,
    CloudflareWire: WireFormat.CLOUDFLARE,
    GoogleWire: WireFormat.GOOGLE,
}
# For a server of the user's own on each wire. The last row with the wire wins, and for System One that is `systemone`.
_SPEAKERS = {_FORMATS[preset.wire]: name for name, preset in PRESETS.items()}
_NEVER_REACHED = "http://127.0.0.1/accounts/replay"  # Cloudflare takes its account from the path
_REPLAY_KEY = "a-key-for-the-replay"


class _Borrowed(DelegatingDecisionClient):
    async def _release(self) -> None:
        """Its owner closes it."""


@dataclass(frozen=True, slots=True)
class Target:
    """An endpoint: its name in the report, and a function that builds its client on the runner's httpx client.

    The runner closes that client. `model` is set on each request, and `provider` is kept in a recording.
    """

    name: str
    connect: Callable[[httpx.AsyncClient], DecisionClient] = field(repr=False)
    wire: WireFormat = WireFormat.SYSTEM_ONE
    model: str | None = None
    model_rule: ModelRule | None = None
    provider: str | None = None

    @classmethod
    def for_provider(cls, provider: str, *, name: str | None = None, **options: Any) -> Self:
        """One of the providers of `connect`, with its wire and its model rule. `options` go to `connect`."""
        if "http_client" in options:
            raise ValueError("Give http_client to run_conformance, which lends the target a client of its own.")
        options |= _keyless(provider, options)
        with connect(provider, **options) as trial:
            wire, model = trial.get_service(Wire), _metadata(trial).default_model  # type: ignore[type-abstract]
        provider = provider.lower()
        if wire is None:
            return cls(name or provider, lambda _: connect(provider, **options), WireFormat.NO_HTTP, model)
        return cls(
            name or provider,
            lambda http: connect(provider, http_client=http, **options),
            _FORMATS[type(wire)],
            model,
            rule_for(provider, model),
            provider,
        )

    @classmethod
    def for_client(cls, client: DecisionClient | upstream.DecisionClient, *, name: str | None = None) -> Self:
        """A client of either API, whose answers are checked as Minos reads them. It is left open."""
        ours = OverUpstream(client) if isinstance(client, upstream.DecisionClient) else client
        metadata = _metadata(ours)
        return cls(
            name or metadata.provider_name, lambda _: _Borrowed(ours), WireFormat.NO_HTTP, metadata.default_model
        )

    @classmethod
    def for_fixture(cls, path: str | PathLike[str], *, provider: str | None = None, model: str | None = None) -> Self:
        """The target that replays a fixture, with no key or address. What is not given is read from the fixture."""
        fixture = Fixture.load(path)
        if provider and provider.lower() == fixture.target.lower():  # the name that it was recorded under
            provider = None
        named = provider or fixture.provider or (fixture.target if fixture.target.lower() in PRESETS else None)
        speaker = (named or _SPEAKERS.get(fixture.wire or _evident_wire(fixture), "")).lower()
        if speaker not in PRESETS:
            raise ValueError(f"{path} cannot be replayed as {speaker[:40]!r}; choose one of {', '.join(PRESETS)}.")
        asked = [model, fixture.requested_model, *(member(each.request, "model") for each in fixture.exchanges)]
        asked += [PRESETS[speaker].default_model, fixture.model, "unknown"]
        # Minos.NET sends bad-key to a server that has no keys too, and stores the answer.
        keyless = not (named or fixture.wire) and (fixture.exchange(BAD_KEY.id).status or 400) < 300
        target = cls.for_provider(
            speaker,
            model=next(each for each in asked if isinstance(each, str) and each.strip()),
            base_url=_NEVER_REACHED,
            api_key=None if keyless and speaker == "systemone" else _REPLAY_KEY,
            max_retries=0,
        )
        return replace(target, name=fixture.target, model_rule=target.model_rule if named else None)


def _keyless(provider: str, options: dict[str, Any]) -> dict[str, Any]:
    """What lets a vendor's client go without a key, when none is configured and its server is on this machine."""
    preset, url = PRESETS.get(str(provider).lower()), options.get("base_url")
    if not (preset and preset.key_variables and url) or options.get("api_key") or options.get("headers"):
        return {}
    if any(environ.get(name, "").strip() for name in preset.key_variables):
        return {}
    return {"headers": {preset.wire.key_header[0]: ""}} if is_loopback(base_address(url, "base_url")) else {}


def _metadata(client: DecisionClient) -> DecisionClientMetadata:
    return client.get_service(DecisionClientMetadata) or DecisionClientMetadata(type(client).__name__)


def _evident_wire(fixture: Fixture) -> WireFormat:
    """Which of Minos.NET's two wires a fixture is on. Its files do not say."""
    in_arrays = any(isinstance(member(each.response, "answers"), list) for each in fixture.exchanges)
    return WireFormat.DECISIONS if in_arrays else WireFormat.SYSTEM_ONE
