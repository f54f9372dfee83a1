"""Metadata and capabilities, each way.

What the other API has no field for is fetched with `get_service`, which reaches through both adapters.
"""

from typing import TypeVar

from .. import minos, upstream

T = TypeVar("T")

UNNAMED_PROVIDER = "upstream"
"""The provider name of an upstream client that gives none."""

_KINDS = dict(zip(upstream.DecisionKind, minos.QuestionKind, strict=True))


def service(client: minos.DecisionClient | upstream.DecisionClient, wanted: type[T]) -> T | None:
    """The client's service of that type. Third-party code may answer with anything, so the type is checked."""
    found = client.get_service(wanted)
    return found if isinstance(found, wanted) else None


def metadata_to_minos(
    client: upstream.DecisionClient, reads_extras: bool
) -> tuple[minos.DecisionClientMetadata, minos.DecisionCapabilities]:
    """The Minos metadata and capabilities of an upstream client."""
    declared = service(client, upstream.DecisionClientMetadata) or upstream.DecisionClientMetadata()
    original = service(client, minos.DecisionClientMetadata)
    limits = service(client, minos.DecisionCapabilities) or minos.DecisionCapabilities()
    return (
        minos.DecisionClientMetadata(
            _name(declared),
            declared.provider_uri,
            declared.default_model_id,
            None if original is None else original.cache_scope,
        ),
        limits.replace(question_kinds=_kinds(declared), supports_images=limits.supports_images and reads_extras),
    )


def metadata_to_upstream(client: minos.DecisionClient) -> upstream.DecisionClientMetadata:
    """The upstream metadata of a Minos client."""
    declared = service(client, minos.DecisionClientMetadata)
    limits = service(client, minos.DecisionCapabilities)
    name = None if declared is None else declared.provider_name
    kinds = None if limits is None else tuple(kind for kind, ours in _KINDS.items() if ours in limits.question_kinds)
    if (original := service(client, upstream.DecisionClientMetadata)) is not None:
        # Restore a null name, null kinds and the order of kinds, unless a stage has changed the name or the kinds.
        name = original.provider_name if name == _name(original) else name
        kinds = original.supported_kinds if limits is not None and limits.question_kinds == _kinds(original) else kinds
    if declared is None:
        return upstream.DecisionClientMetadata(supported_kinds=kinds)
    return upstream.DecisionClientMetadata(name, declared.endpoint, declared.default_model, kinds)


def _name(metadata: upstream.DecisionClientMetadata) -> str:
    return UNNAMED_PROVIDER if metadata.provider_name is None else metadata.provider_name


def _kinds(metadata: upstream.DecisionClientMetadata) -> frozenset[minos.QuestionKind]:
    return frozenset(
        _KINDS[kind] for kind in (_KINDS if metadata.supported_kinds is None else metadata.supported_kinds)
    )
