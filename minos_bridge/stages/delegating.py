"""The base class of every stage."""

from typing import TypeVar

from .._core.checks import wrong_type
from ..minos import (
    DecisionCapabilities,
    DecisionClient,
    DecisionClientMetadata,
    DecisionError,
    DecisionRequest,
    DecisionResponse,
    ModelInfo,
)

S = TypeVar("S")


def minos_client(given: object, name: str) -> DecisionClient:
    """The argument, checked to be a Minos client."""
    if isinstance(given, DecisionClient):
        return given
    raise wrong_type(given, name, "a Minos DecisionClient (from connect, wrap or OverUpstream)")


class DelegatingDecisionClient(DecisionClient):
    """Passes everything on to `inner`, closing included. A stage overrides what it changes."""

    inner: DecisionClient
    """The client that this stage wraps."""

    def __init__(self, inner: DecisionClient) -> None:
        self.inner = minos_client(inner, "inner")
        self.metadata = inner.get_service(DecisionClientMetadata)
        self.capabilities = inner.get_service(DecisionCapabilities)

    async def evaluate(self, request: DecisionRequest) -> DecisionResponse | DecisionError:
        """The inner client's result."""
        self.check_open()
        return await self.inner.evaluate(request)

    async def list_models(self) -> tuple[ModelInfo, ...]:
        """The inner client's models."""
        self.check_open()
        return await self.inner.list_models()

    def get_service(self, service_type: type[S], key: object = None) -> S | None:
        """This stage if it is of the type, else what the inner client offers."""
        service = super().get_service(service_type, key)
        return self.inner.get_service(service_type, key) if service is None else service

    async def _release(self) -> None:
        await self.inner.aclose()
