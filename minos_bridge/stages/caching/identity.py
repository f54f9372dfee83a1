"""Who a client is, as far as its answers go: the same in every process that builds it alike, and for no other."""

import os
from hashlib import sha256
from typing import Any

from ..._core.jsons import dumps
from ...bridge import OverMinos, OverUpstream
from ...minos import DecisionClient, DecisionClientMetadata
from ...minos.fingerprint import INCOMPLETE
from ..delegating import DelegatingDecisionClient
from ..escalation import EscalatingDecisionClient
from ..fallback import FallbackDecisionClient
from ..logs import LoggingDecisionClient
from ..recording import RecordingDecisionClient, ReplayDecisionClient
from ..retry import RetryingDecisionClient
from ..telemetry import OpenTelemetryDecisionClient
from .shared import LOGGER

# By exact type, since a subclass may do anything.
_PASSIVE = (
    DelegatingDecisionClient,
    LoggingDecisionClient,
    OpenTelemetryDecisionClient,
    RecordingDecisionClient,
    RetryingDecisionClient,
)


def identity(client: DecisionClient, scope: str | None) -> bytes:
    """A description of the client and all that it asks. One that does not say who it is gets a random one."""
    from .client import CachingDecisionClient  # which imports this module

    strangers: list[str] = []
    routers: dict[int, str] = {}

    def describe(part: DecisionClient) -> Any:
        if type(part) not in (EscalatingDecisionClient, FallbackDecisionClient):
            return spell_out(part)
        if id(part) not in routers:  # nested routers may share clients, and so have exponentially many routes
            routers[id(part)] = sha256(dumps(spell_out(part))).hexdigest()
        return routers[id(part)]

    def spell_out(part: DecisionClient) -> Any:
        if isinstance(part, DelegatingDecisionClient) and type(part) in _PASSIVE:
            return describe(part.inner)
        if type(part) is CachingDecisionClient:
            return describe(part.inner) if part.scope is None else [part.scope, describe(part.inner)]
        if type(part) is OverUpstream and type(part.inner) is OverMinos:
            return describe(part.inner.inner)
        if type(part) is EscalatingDecisionClient:
            rule = part.default_threshold, sorted(part.thresholds.items()), part.primary_name, part.target_name
            return ["escalation", *rule, describe(part.inner), describe(part.target)]
        if type(part) is FallbackDecisionClient:
            steps = [(step.name, describe(step.client)) for step in part.steps]
            return ["fallback", part.primary_name, describe(part.inner), steps]
        kind = type(part.inner if type(part) is OverUpstream else part).__name__
        said, behind = _metadata(part), _behind(part)
        if behind is not None:  # a wrapper repeats its client's metadata, which says nothing of what it does itself
            known = said.cache_scope != _metadata(behind).cache_scope
        else:  # a name alone is not enough: two fakes may share one, and the adapter makes one up
            known = bool(said.endpoint or said.cache_scope) and not isinstance(part, ReplayDecisionClient)
        if not known or (said.cache_scope or "").startswith(INCOMPLETE):
            strangers.append(kind)
        own = [kind, said.provider_name, said.endpoint, said.default_model, said.cache_scope]
        return own if behind is None else [*own, describe(behind)]

    description = describe(client)
    if strangers and scope is None:
        LOGGER.warning(
            "This %s cannot be told from another of its kind, so its cached answers are shared with no other client. "
            "To share them, give the cache a scope that names this pipeline.",
            strangers[0],
        )
        scope = os.urandom(16).hex()
    return dumps([scope, description])


def _metadata(client: DecisionClient) -> DecisionClientMetadata:
    return client.get_service(DecisionClientMetadata) or DecisionClientMetadata("")


def _behind(client: DecisionClient) -> DecisionClient | None:
    """The Minos client that a custom stage, or upstream middleware between the adapters, wraps."""
    if isinstance(client, DelegatingDecisionClient):
        return client.inner
    adapter = client.get_service(OverMinos)
    return client.get_service(DelegatingDecisionClient) if adapter is None else adapter.inner
