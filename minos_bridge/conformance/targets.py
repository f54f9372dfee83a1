"""What the suite runs on, and the rules for which model a target may report."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from os import PathLike, environ
from typing import Any, NamedTuple, Self
from urllib.parse import urlsplit

import httpx

from .. import upstream
from ..bridge import OverUpstream
from ..minos import DecisionClient, DecisionClientMetadata, DecisionError, DecisionRequest
from ..minos.calls import RejectedResponse, Result
from ..providers import PRESETS, connect
from ..providers.network import base_address, is_loopback
from ..stages import DelegatingDecisionClient
from ..wires import CloudflareWire, GoogleWire, OpenAIWire, SystemOneWire, VercelWire, Wire
from ..wires.errors import member
from .fixtures import Fixture
from .probes import BAD_KEY
from .raw import WireFormat

_FORMATS: dict[type, WireFormat] = {
    SystemOneWire: WireFormat.SYSTEM_ONE,
    OpenAIWire: WireFormat.DECISIONS,
    VercelWire: WireFormat.VERCEL,
    CloudflareWire: WireFormat.CLOUDFLARE,
    GoogleWire: WireFormat.GOOGLE,
}
# The provider whose client replays a fixture that names only its wire.
_REPLAY_PROVIDERS = {
    WireFormat.SYSTEM_ONE: "systemone",
    WireFormat.DECISIONS: "openai",
    WireFormat.VERCEL: "vercel",
    WireFormat.CLOUDFLARE: "cloudflare",
    WireFormat.GOOGLE: "google",
}
_NEVER_REACHED = "http://127.0.0.1/accounts/replay"  # Cloudflare takes its account from the path
_REPLAY_KEY = "a-key-for-the-replay"


class ModelRule(NamedTuple):
    """A sentence for the report, and the test of `(requested, reported)` that it describes."""

    description: str
    matches: Callable[[str, str], bool]


_ALIAS = re.compile(r"(.*-)[A-Za-z]+")
_VENDOR = re.compile("^~?typesafe/")


def _same_family(requested: str, reported: str) -> bool:
    alias = _ALIAS.fullmatch(requested)
    return reported == requested or bool(alias and re.match(f"{re.escape(alias[1])}[0-9]", reported))


def _same_family_with_vendor(requested: str, reported: str) -> bool:
    return bool(_VENDOR.match(reported)) and _same_family(_VENDOR.sub("", requested), _VENDOR.sub("", reported))


TYPESAFE_RULE = ModelRule(
    "The model asked for, or for an alias such as jev-latest a version of the same family.", _same_family
)
"""How TypeSafe names the model that answered."""

OPENROUTER_RULE = ModelRule(
    "typesafe/ or ~typesafe/, then the model asked for, or for an alias a version of the same family.",
    _same_family_with_vendor,
)
"""How OpenRouter names the TypeSafe model that answered."""


def rule_for(provider: str, model: str | None) -> ModelRule | None:
    """The provider's rule. OpenRouter's is known only for TypeSafe's models."""
    if provider == "openrouter" and "/" not in _VENDOR.sub("", model or ""):
        return OPENROUTER_RULE
    return TYPESAFE_RULE if provider == "typesafe" else None


class _LeftOpen(DelegatingDecisionClient):
    async def evaluate(self, request: DecisionRequest) -> Result:
        """The inner client's result, with faulty answers as they are, so that the checks can name the fault."""
        result = await self.call(self.inner, request)
        cause = result.exception if isinstance(result, DecisionError) else None
        if isinstance(cause, RejectedResponse) and cause.response.questions == request.questions:
            return cause.response
        return result

    async def _release(self) -> None:
        """Leave the inner client open for its owner."""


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
            raise ValueError("Give http_client to run_conformance, which sends the target's requests.")
        options |= _keyless(provider, options)
        with connect(provider, **options) as trial:
            wire = _FORMATS.get(type(trial.get_service(Wire)), WireFormat.NO_HTTP)  # type: ignore[type-abstract]
            model = _metadata(trial).default_model
        provider = provider.lower()
        return cls(
            name or provider,
            lambda http: connect(provider, http_client=None if provider == "local" else http, **options),
            wire,
            model,
            None if wire is WireFormat.NO_HTTP else rule_for(provider, model),
            provider,
        )

    @classmethod
    def for_client(cls, client: DecisionClient | upstream.DecisionClient, *, name: str | None = None) -> Self:
        """A client of either API, whose answers are checked as Minos reads them. It is left open."""
        ours = OverUpstream(client) if isinstance(client, upstream.DecisionClient) else client
        metadata = _metadata(ours)
        return cls(
            name or metadata.provider_name, lambda _: _LeftOpen(ours), WireFormat.NO_HTTP, metadata.default_model
        )

    @classmethod
    def for_fixture(cls, path: str | PathLike[str], *, provider: str | None = None, model: str | None = None) -> Self:
        """The target that replays a fixture, with no key or address. What is not given is read from the fixture."""
        fixture = Fixture.load(path)
        if provider and provider.lower() == fixture.target.lower():  # the name that it was recorded under
            provider = None
        named = provider or fixture.provider or (fixture.target if fixture.target.lower() in PRESETS else None)
        preset = (named or _REPLAY_PROVIDERS.get(fixture.wire or _evident_wire(fixture), "")).lower()
        if preset not in PRESETS:
            raise ValueError(f"{path} cannot be replayed as {preset[:40]!r}; choose one of {', '.join(PRESETS)}.")
        asked = [model, fixture.requested_model, *(member(sent.request, "model") for sent in fixture.exchanges)]
        asked += [PRESETS[preset].default_model, fixture.model, "unknown"]
        # Minos.NET sends bad-key to a server that has no keys too, and stores the answer.
        keyless = not (named or fixture.wire) and (fixture.exchange(BAD_KEY.id).status or 400) < 300
        target = cls.for_provider(
            preset,
            model=next(name for name in asked if isinstance(name, str) and name.strip()),
            base_url=_NEVER_REACHED,
            api_key=None if keyless and preset == "systemone" else _REPLAY_KEY,
            max_retries=0,
        )
        return replace(target, name=fixture.target, model_rule=target.model_rule if named else None)


def _keyless(provider: str, options: dict[str, Any]) -> dict[str, Any]:
    """Options that let a vendor's client send no key, if none is configured and the server is on this machine."""
    preset, url = PRESETS.get(str(provider).lower()), options.get("base_url")
    if not (preset and preset.key_variables and url) or options.get("api_key") or options.get("headers"):
        return {}
    if any(environ.get(name, "").strip() for name in preset.key_variables):
        return {}
    host = urlsplit(base_address(url, "base_url")).hostname or ""
    return {"headers": {preset.wire.key_header[0]: ""}} if is_loopback(host) else {}


def _metadata(client: DecisionClient) -> DecisionClientMetadata:
    return client.get_service(DecisionClientMetadata) or DecisionClientMetadata(type(client).__name__)


def _evident_wire(fixture: Fixture) -> WireFormat:
    """Which of Minos.NET's two wires a fixture is on. Its files do not say."""
    in_arrays = any(isinstance(member(stored.response, "answers"), list) for stored in fixture.exchanges)
    return WireFormat.DECISIONS if in_arrays else WireFormat.SYSTEM_ONE
