"""A Minos client, shown to code written against the upstream API."""

from typing import Any, TypeVar

from .. import minos, upstream
from .._core.checks import wrong_type
from .errors import error_to_upstream, invalid_response
from .metadata import metadata_to_upstream
from .requests import ReadsRequestExtras, ToMinos
from .responses import response_to_upstream

S = TypeVar("S")


class OverMinos(upstream.DecisionClient):
    """The upstream client that wraps a Minos client or a whole pipeline. It owns that client and closes it."""

    metadata: upstream.DecisionClientMetadata

    def __init__(self, inner: minos.DecisionClient) -> None:
        if not isinstance(inner, minos.DecisionClient):
            raise wrong_type(inner, "The client that OverMinos wraps", "a minos.DecisionClient")
        self.inner = inner
        self.metadata = metadata_to_upstream(inner)
        self._requests = ToMinos()

    async def get_response(
        self, request: upstream.DecisionRequest, options: upstream.DecisionOptions | None = None
    ) -> upstream.DecisionResponse:
        """Ask the Minos client. Its error is raised as an upstream exception whose `__cause__` carries it."""
        if type(request) is not upstream.DecisionRequest:
            raise wrong_type(request, "request", "an upstream.DecisionRequest")
        if options is not None and not isinstance(options, upstream.DecisionOptions):
            raise wrong_type(options, "options", "a DecisionOptions")
        self.check_open()
        try:
            sent, extras_read = self._requests.convert(request, options)
        except (TypeError, ValueError) as error:
            refusal = minos.DecisionError(minos.DecisionErrorKind.UNSUPPORTED, str(error))
            raise error_to_upstream(refusal)  # noqa: B904 (its cause carries the error)
        try:
            result = await self.inner.evaluate(sent)
        except minos.DecisionError as error:  # raised counts as returned
            result = error
        if isinstance(result, minos.DecisionError):
            raise error_to_upstream(result)
        if type(result) is not minos.DecisionResponse:
            raise error_to_upstream(invalid_response("The Minos client returned no DecisionResponse."))
        if result.questions is not sent.questions and result.questions != sent.questions:
            raise error_to_upstream(invalid_response("The response is to other questions than those that were sent."))
        try:
            return response_to_upstream(result, request, self.metadata, extras_read)
        except upstream.DecisionProtocolException as error:
            raise error_to_upstream(invalid_response(error.message, error))  # noqa: B904 (as above)

    def get_service(self, service_type: type[S], key: object = None) -> S | None:
        """This adapter, its metadata or the Minos client, by exact type; else whatever the Minos client offers."""
        if key is None:
            offered: dict[type, Any] = {minos.DecisionClient: self.inner, ReadsRequestExtras: ReadsRequestExtras()}
            found: S | None = offered.get(service_type, super().get_service(service_type))
            if found is not None:
                return found
        return self.inner.get_service(service_type, key)

    async def _release(self) -> None:
        await self.inner.aclose()

    def __repr__(self) -> str:
        return f"OverMinos({self.inner!r})"
