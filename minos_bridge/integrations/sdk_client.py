"""The Minos client over an SDK client."""

import os
from typing import TypeVar
from urllib.parse import urlsplit

from pydantic_core import to_jsonable_python

from .._core.checks import check_text, wrong_type
from .._core.jsons import EncodedJson, dumps
from ..minos import (
    DecisionCapabilities,
    DecisionClientMetadata,
    DecisionError,
    DecisionRequest,
    DecisionResponse,
    QuestionFailure,
    fingerprint,
)
from ..providers import HttpDecisionClient
from ..providers.factory import attempt_timeout, model_name
from ..providers.lending import socket_path
from .borrowing import Loan
from .sdk import Sdk
from .sdk_transport import SdkTransport

S = TypeVar("S")


class SdkDecisionClient(HttpDecisionClient):
    """Makes one attempt at each call, through an SDK. `get_service` also gives the SDK's client, by its class."""

    def __init__(
        self,
        sdk: Sdk,
        *,
        model: str | None = None,
        timeout: float | None = None,
        capabilities: DecisionCapabilities | None = None,
        cache_scope: str | None = None,
    ) -> None:
        model, seconds = model_name(sdk.default_model if model is None else model), attempt_timeout(timeout)
        if not isinstance(capabilities, DecisionCapabilities | None):
            raise wrong_type(capabilities, "capabilities", "a DecisionCapabilities")
        wire = sdk.wire(model)
        transport = SdkTransport(sdk, wire, seconds, timeout is not None)
        endpoint = sdk.base_url and sdk.endpoint(_public(sdk.base_url))
        scope = _scope(sdk, transport.loan, cache_scope)
        super().__init__(
            sdk.preset,
            wire,
            transport,
            metadata=DecisionClientMetadata(sdk.provider, endpoint, model, scope),
            capabilities=capabilities or sdk.preset.capabilities,
            models_url="" if sdk.preset.capabilities.supports_model_listing else None,
            timeout=seconds,
        )
        self._sdk = sdk

    async def evaluate(self, request: DecisionRequest) -> DecisionResponse | DecisionError:
        """Send the request, unless the SDK or its provider cannot take it."""
        state = request.encoded_state
        if self._sdk.parses_state and not state.is_text and not self.closed and not _survives_parsing(state):
            message = (
                f"A {type(self._sdk.client).__name__} would change the state: its JSON text has a repeated name, "
                "or a number with more digits than a float holds."
            )
            return DecisionError.unsupported([QuestionFailure("stateText", None, message)])
        return await super().evaluate(request)

    def get_service(self, service_type: type[S], key: object = None) -> S | None:
        """As the HTTP client, and the wrapped object."""
        service = super().get_service(service_type, key)
        wrapped = self._sdk.client
        return wrapped if service is None and key is None and isinstance(wrapped, service_type) else service

    def __repr__(self) -> str:
        return f"<SdkDecisionClient over {type(self._sdk.client).__name__} at {self.metadata.endpoint}>"


def _survives_parsing(state: EncodedJson) -> bool:
    value = state.value
    return dumps(value) == state.data or EncodedJson(value) == state


def _public(url: str) -> str:
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path.rstrip('/')}" if parts.netloc else url


def _scope(sdk: Sdk, loan: Loan, given: str | None) -> str:
    """Stands for whatever, beside the endpoint and the model, could change an answer."""
    # Behind a custom transport or model the URL may be a placeholder, the same for any number of backends.
    name = check_text(given, "cache_scope") if given is not None else os.urandom(16).hex() if loan.custom else None
    kind = type(sdk.client)
    parts = [name, kind.__module__, kind.__qualname__, sdk.base_url, sdk.keys(), dict(sdk.headers or {}), sdk.settings]
    if (http := loan.http) is not None:
        parts += [dict(http.headers), str(http.params), socket_path(http)]
    return fingerprint.cache_scope(to_jsonable_python(parts, fallback=repr))
