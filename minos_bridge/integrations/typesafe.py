"""typesafe-sdk, both ways."""

from typing import Any

import httpx2
import typesafe_sdk

from .._core.jsons import loads
from ..minos import DecisionClient, DecisionError, DecisionErrorKind
from ..providers import PRESETS
from ..providers.lending import first_values, reply_of
from ..providers.transport import Reply
from ..wires import SystemOneWire, Wire
from .httpx2 import Httpx2Transport
from .in_process import API_KEY, BASE_URL, own_models
from .sdk import Sdk, body_of

_ONE_ATTEMPT = typesafe_sdk.RetryPolicy(max_retries=0)
_NO_LIMIT = httpx2.Timeout(None)


def typesafe_client(
    pipeline: DecisionClient, *, model: str | None = None, timeout: float | None = None
) -> typesafe_sdk.TypeSafeClient:
    """A `TypeSafeClient` that the pipeline answers, in this process. Closing it leaves the pipeline open.

    `model` is for calls that name none: by default the pipeline's own. `timeout` is the seconds that a whole call
    may take: by default the pipeline's own limits are the only ones.
    """
    return typesafe_sdk.TypeSafeClient(**_options(httpx2.Client, pipeline, model, timeout))


def async_typesafe_client(
    pipeline: DecisionClient, *, model: str | None = None, timeout: float | None = None
) -> typesafe_sdk.AsyncTypeSafeClient:
    """As `typesafe_client`, an `AsyncTypeSafeClient`."""
    return typesafe_sdk.AsyncTypeSafeClient(**_options(httpx2.AsyncClient, pipeline, model, timeout))


def _options(http: Any, pipeline: DecisionClient, model: str | None, timeout: float | None) -> dict[str, Any]:
    return {
        "api_key": API_KEY,
        "base_url": BASE_URL,
        "model": "default" if model is None else model,
        "retry": _ONE_ATTEMPT,
        "compression": False,
        "timeout": _NO_LIMIT if timeout is None else timeout,
        "http_client": http(transport=Httpx2Transport(pipeline, models=own_models(pipeline)), trust_env=False),
    }


class TypeSafeSdk(Sdk):
    """A `TypeSafeClient` or an `AsyncTypeSafeClient`, for `wrap`."""

    provider = "typesafe"
    preset = PRESETS[provider]

    def __init__(self, client: Any) -> None:
        self.client = client
        self.is_async = isinstance(client, typesafe_sdk.AsyncTypeSafeClient)
        config = client._config  # the client has no public view of its settings
        self.base_url, self.default_model = config.base_url, config.default_model
        self.timeout, self.headers = config.timeout, config.default_headers

    def wire(self, model: str) -> Wire:
        """System One, with images as assets."""
        return SystemOneWire(image_form="assets")

    def endpoint(self, base: str) -> str:
        """The System One path."""
        return f"{base}/v1/systemone"

    def keys(self) -> list[str | None]:
        """The API key."""
        return [self.client._config.api_key]

    def call(self, client: Any, headers: dict[str, str], body: bytes | None, timeout: Any) -> Any:
        """`system_one`, or `models.list`."""
        options = {"retry": _ONE_ATTEMPT, "timeout": timeout or _NO_LIMIT, "extra_headers": headers}
        if body is None:
            return client.models.list(**options)
        members = loads(body)
        state, questions, model = members.pop("state"), members.pop("questions"), members.pop("model")
        return client.system_one(state, questions, model=model, extra_body=members, **options)

    def reply(self, result: Any) -> Reply:
        """The raw response: the SDK's own reading drops refusals and unknown members."""
        return reply_of(result.raw_http_response)

    def failure(self, error: Exception) -> Reply | DecisionError | None:
        """A success that the SDK could not read is a response too, and the wire's to judge."""
        match error:
            case typesafe_sdk.TypeSafeAPIError():
                return error.status, first_values(error.headers), body_of(error.body)
            case typesafe_sdk.TypeSafeAPITimeoutError():
                return DecisionError(DecisionErrorKind.TIMEOUT, str(error))
            case typesafe_sdk.TypeSafeAPIConnectionError():
                return DecisionError(DecisionErrorKind.NETWORK, str(error))
            case typesafe_sdk.TypeSafeError():
                return DecisionError(DecisionErrorKind.UNSUPPORTED, str(error))
        return None
