"""The part of a shared cache key that identifies the pipeline. Its bytes are a stored format."""

import os
from hashlib import sha256
from typing import Any

from ..._core.jsons import dumps
from ...minos import DecisionClient, DecisionClientMetadata
from ...minos.fingerprint import INCOMPLETE
from ..base import DelegatingDecisionClient, wrapped_client
from .shared import LOGGER


def identity(client: DecisionClient, scope: str | None) -> bytes:
    """A description of the client and all that it asks, equal in every process that builds it alike.

    If some part does not describe itself and there is no `scope`, the description is random, so nothing is shared.
    """
    description = _Description()
    described = description.of(client)
    if description.unidentified and scope is None:
        LOGGER.warning(
            "This %s cannot be told from another of its kind, so its cached answers are shared with no other client. "
            "To share them, give the cache a scope that names this pipeline, or the stage a cache_identity method.",
            description.unidentified[0],
        )
        scope = os.urandom(16).hex()
    return dumps([scope, described])


class _Description:
    def __init__(self) -> None:
        self.unidentified: list[str] = []
        self._digests: dict[int, str] = {}

    def of(self, client: DecisionClient) -> Any:
        if id(client) in self._digests:
            return self._digests[id(client)]
        # A subclass may do anything, so an inherited `cache_identity` does not count.
        declares = "cache_identity" in vars(type(client))
        if declares and isinstance(client, DelegatingDecisionClient) and (own := client.cache_identity()) is not None:
            return self._of_stage(client, list(own) if isinstance(own, tuple | list) else [own])
        return self._of_client(client)

    def _of_stage(self, stage: DelegatingDecisionClient, settings: list[object]) -> Any:
        if not settings:  # it changes no answer, so no other client's answers reach its caller
            return self.of(stage.inner)
        unmentioned = {id(client): client for client in (stage.inner, *stage.clients().values())}

        def expand(item: object) -> Any:
            if isinstance(item, DecisionClient):
                unmentioned.pop(id(item), None)
                return self.of(item)
            return [expand(part) for part in item] if isinstance(item, tuple | list) else item

        if not type(stage).__module__.startswith("minos_bridge."):  # two users' stages may well have equal settings
            settings.insert(0, type(stage).__name__)
        parts = expand(settings)
        parts += [self.of(client) for client in (stage.inner, *stage.clients().values()) if id(client) in unmentioned]
        if stage.clients():  # nested routers may share clients, and so have exponentially many routes
            self._digests[id(stage)] = digest = sha256(dumps(parts)).hexdigest()
            return digest
        return parts

    def _of_client(self, client: DecisionClient) -> Any:
        from ...bridge import OverMinos, OverUpstream
        from ..replay import ReplayDecisionClient

        if type(client) is OverUpstream and type(client.inner) is OverMinos:
            return self.of(client.inner.inner)
        kind = type(client.inner if type(client) is OverUpstream else client).__name__
        metadata, wrapped = _metadata(client), wrapped_client(client)
        if wrapped is not None:  # a wrapper repeats its client's metadata, which says nothing of what it does itself
            known = metadata.cache_scope != _metadata(wrapped).cache_scope
        else:  # a name alone is not enough: two fakes may share one, and the adapter makes one up
            known = bool(metadata.endpoint or metadata.cache_scope) and not isinstance(client, ReplayDecisionClient)
        if not known or (metadata.cache_scope or "").startswith(INCOMPLETE):
            self.unidentified.append(kind)
        own = [kind, metadata.provider_name, metadata.endpoint, metadata.default_model, metadata.cache_scope]
        return own if wrapped is None else [*own, self.of(wrapped)]


def _metadata(client: DecisionClient) -> DecisionClientMetadata:
    return client.get_service(DecisionClientMetadata) or DecisionClientMetadata("")
