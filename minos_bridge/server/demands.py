"""The members of a request beyond its state and questions. Each is obeyed, passed on, refused or harmless to ignore.

A member inside `provider` or `providerOptions` is known by its dotted path, such as `provider.zdr`.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from .._core.checks import check_sequence_of
from .._core.frozen import same
from ..minos import DecisionClient
from ..providers import PRESETS, DataPolicy
from ..stages import CachingDecisionClient, RecordingDecisionClient, reachable_clients
from ..stages.base import wrapped_client
from ..wires.base import EXTRA_BODY, REQUEST_MEMBERS, Wire
from ..wires.errors import member
from ..wires.served import raw
from ..wires.served.call import shaped, unservable
from .models import provider_name

MAX_OPTION_BYTES = 64 << 10
"""The largest JSON text of one such member."""

Path = tuple[str, ...]

_MEDIA = frozenset({"audio", "audios", "video", "videos", "documents"})
_GROUP_DEPTHS = {"provider": 1, "providerOptions": 2}
_VERCEL = "providerOptions.gateway."

# The vendor that defines each top-level member. No other is sent it, except `systemone`, which may be any server.
_VENDORS = {
    **dict.fromkeys(("provider", "models", "route", "user", "session_id", "trace"), "openrouter"),
    **dict.fromkeys(("providerOptions", "reasoning", "maxOutputTokens"), "vercel"),
    **dict.fromkeys(("safety_identifier", "prompt_cache_key", "prompt_cache_options"), "openai"),
    **dict.fromkeys(("instructions", "chat_template_kwargs", "cache_salt"), "vllm"),
    "keep_alive": "ollama",
}
# These change neither the answer, nor who gives it, nor what is kept. Every other member of a vendor's is a demand.
_HARMLESS = {
    *("user", "session_id", "trace", "safety_identifier", "prompt_cache_key", "prompt_cache_options"),
    *("cache_salt", "keep_alive"),
    *(_VERCEL + name for name in ("user", "tags", "sessionId", "caching", "idempotencyKey")),
}
# Each retention demand, and the field of a `DataPolicy` that meets it.
_RETENTION = {
    ".".join((*preset.policy_path, name)): field
    for preset in PRESETS.values()
    for field, (name, _) in preset.policy_members.items()
}
# The value that demands nothing, where that is not `false`.
_DEFAULTS = {"provider.allow_fallbacks": True, "provider.data_collection": "allow", "reasoning": "provider-default"}


class Demands:
    """Decides on a request's further members. `passed` names those that the owner lets through to a provider."""

    def __init__(self, passed: Iterable[str]) -> None:
        self._passed = frozenset(check_sequence_of(str, passed, "pass_members"))
        for name in self._passed:
            root = name.partition(".")[0]
            if not root or root in REQUEST_MEMBERS | _MEDIA or name.count(".") > _GROUP_DEPTHS.get(root, 0):
                raise ValueError(f"The member {name!r} cannot be passed on to a provider.")
        self._known = _MEDIA | (_VENDORS.keys() - _HARMLESS) | self._passed

    def extensions(self, members: Mapping[str, bytes], pipeline: DecisionClient) -> dict[str, Any]:
        """The request extensions that pass members on. A demand that the pipeline cannot obey is a `ValueError`."""
        bodies: dict[str, Any] = {}
        options = [*self._options(members)]
        clients = [*reachable_clients(pipeline)] if options else []
        for path, value in options:
            name = ".".join(path)
            is_passed = any(".".join(path[:end]) in self._passed for end in range(1, len(path) + 1))
            is_demand = path[0] in _VENDORS and name not in _HARMLESS
            if not (is_passed or is_demand):
                continue
            for client in clients:
                is_provider = wrapped_client(client) is None
                configured = _configured(client, path) if is_provider else None
                if is_passed and configured is None and _takes(client, path):
                    holder = bodies.setdefault(provider_name(client), {})
                    for step in path[:-1]:
                        holder = holder.setdefault(step, {})
                    holder[path[-1]] = value
                elif name in _RETENTION:
                    _check_retention(client, name)
                elif is_demand and is_provider and not same(configured, value):
                    reason = f"{provider_name(client)} does not take it" if is_passed else "its owner has not listed it"
                    reason = reason if configured is None else "its owner has set another value"
                    raise ValueError(f"This gateway cannot pass {name[:100]!r} on to its provider: {reason}.")
        return {EXTRA_BODY: bodies} if bodies else {}

    def _options(self, members: Mapping[str, bytes]) -> Iterator[tuple[Path, Any]]:
        for name in sorted(self._known.intersection(members)):
            if name in _MEDIA and members[name] not in (b"null", b"[]"):
                raise unservable(name)
            if len(members[name]) > MAX_OPTION_BYTES:
                raise ValueError(f"{name!r} is larger than {MAX_OPTION_BYTES >> 10} KiB.")
            value = raw.parsed(members[name], repr(name))
            if name in _GROUP_DEPTHS:
                raw.check_distinct(members[name], repr(name))
            yield from _flattened((name,), value, _GROUP_DEPTHS.get(name, 0))


def _flattened(path: Path, value: Any, depth: int) -> Iterator[tuple[Path, Any]]:
    """Each option `depth` levels inside the value, except those that ask for nothing."""
    name = ".".join(path)
    if value in (None, "", [], {}):
        return
    if depth:
        for key, item in shaped(value, dict, repr(name[:100])).items():
            yield from _flattened((*path, key), item, depth - 1)
    elif path[0] not in _VENDORS or not same(value, _DEFAULTS.get(name, False)):
        yield path, value


def _configured(provider: DecisionClient, path: Path) -> Any:
    """The value that the owner gave this member in the provider's `extra_body`, which wins over a request's."""
    wire = provider.get_service(Wire)  # type: ignore[type-abstract]
    return wire and member(wire.extra_body, *path)


def _takes(client: DecisionClient, path: Path) -> bool:
    """Whether the client can add this member to one request, and its server will understand it."""
    name = provider_name(client)
    any_server = name == "systemone" and ".".join(path) not in _RETENTION
    return getattr(client, "sends_extra_body", False) and (any_server or _VENDORS.get(path[0], name) == name)


def _check_retention(client: DecisionClient, demand: str) -> None:
    """Refuse the demand unless this one stage or provider is known to meet it."""
    if isinstance(client, CachingDecisionClient | RecordingDecisionClient):
        reason = "it keeps a cache" if isinstance(client, CachingDecisionClient) else "it keeps a decision log"
    elif wrapped_client(client) is not None:
        if type(client).__module__.startswith("minos_bridge.stages.") or getattr(client, "keeps_nothing", False):
            return
        reason = "it has a stage that may keep data"
    else:
        policy = client.get_service(DataPolicy) or DataPolicy()
        if provider_name(client) == "local" or getattr(policy, _RETENTION[demand]):
            return
        reason = f"its provider {provider_name(client)} is not set up for that"
    raise ValueError(f"This pipeline cannot meet the retention demand {demand!r}: {reason}.")
