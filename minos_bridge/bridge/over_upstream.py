"""An upstream client, made a Minos client."""

import asyncio
from typing import TypeVar

from .. import minos, upstream
from .._core.checks import wrong_type
from . import keys
from .errors import error_to_minos, invalid_response
from .metadata import metadata_to_minos, metadata_to_upstream, service
from .requests import ReadsRequestExtras, ToUpstream
from .responses import response_to_minos, unconfirmed

S = TypeVar("S")


class OverUpstream(minos.DecisionClient):
    """The Minos client that wraps an upstream client. It owns that client and closes it."""

    metadata: minos.DecisionClientMetadata
    capabilities: minos.DecisionCapabilities

    def __init__(self, inner: upstream.DecisionClient) -> None:
        if not isinstance(inner, upstream.DecisionClient):
            raise wrong_type(inner, "The client that OverUpstream wraps", "an upstream.DecisionClient")
        self.inner = inner
        reads_extras = service(inner, ReadsRequestExtras) is not None
        self.metadata, self.capabilities = metadata_to_minos(inner, reads_extras)
        self._requests = ToUpstream(self.metadata.provider_name, self.capabilities.question_kinds, reads_extras)
        self._upstream_metadata = metadata_to_upstream(self)
        self._behind = behind = service(inner, minos.DecisionClient)  # type: ignore[type-abstract]
        # A user's Minos client behind `OverMinos` relies on its caller to check the capabilities that it declares.
        if behind is not None and not behind._checks_itself and behind._declared_capabilities() is not None:
            self._checks_itself = False

    async def evaluate(self, request: minos.DecisionRequest) -> minos.DecisionResponse | minos.DecisionError:
        """Ask the upstream client. Whatever it raises is returned as an error, but for the caller's cancellation."""
        if type(request) is not minos.DecisionRequest:
            raise wrong_type(request, "request", "a minos.DecisionRequest")
        self.check_open()
        converted = self._requests.convert(request)
        if isinstance(converted, minos.DecisionError):
            return converted
        sent, options, must_be_read = converted
        try:
            response = await self.inner.get_response(sent, options)
        except (Exception, asyncio.CancelledError) as exception:
            if isinstance(exception, asyncio.CancelledError) and (task := asyncio.current_task()) and task.cancelling():
                raise
            error = error_to_minos(exception)
            disposed = self.closed and error.kind is not minos.DecisionErrorKind.DISPOSED
            return minos.DecisionError.disposed(exception) if disposed else error
        if type(response) is not upstream.DecisionResponse:
            return invalid_response("The upstream client returned no DecisionResponse.")
        try:
            response.validate_against(sent)
            if must_be_read and (lost := unconfirmed(response, must_be_read)):
                return self._not_read(lost)
            return response_to_minos(response, request.questions, self._upstream_metadata)
        except (upstream.DecisionProtocolException, TypeError, ValueError) as exception:
            return invalid_response(str(exception), exception)

    def _not_read(self, lost: list[str]) -> minos.DecisionError:
        start = f"{self.metadata.provider_name} answered without confirming that it read"
        return minos.DecisionError.unsupported(
            [
                minos.QuestionFailure("MIN206" if key == keys.IMAGES else "MIN205", None, f"{start} {key}.")
                for key in lost
            ]
        )

    async def list_models(self) -> tuple[minos.ModelInfo, ...]:
        """Upstream lists no models, so these are the models of a Minos client behind it, if there is one."""
        self.check_open()
        return await (super().list_models() if self._behind is None else self._behind.list_models())

    def get_service(self, service_type: type[S], key: object = None) -> S | None:
        """This adapter, its metadata or its capabilities; else whatever the upstream client offers."""
        found = super().get_service(service_type, key)
        return self.inner.get_service(service_type, key) if found is None else found

    async def _release(self) -> None:
        await self.inner.aclose()

    def __repr__(self) -> str:
        return f"OverUpstream({self.inner!r})"
