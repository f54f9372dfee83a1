"""typesafe-sdk: its client as a Minos client, and its client on a pipeline."""

import operator
from collections.abc import Iterable
from typing import Any

import httpx2
import pydantic
import typesafe_sdk

from ..minos import DecisionClient, DecisionError, DecisionErrorKind, DecisionRequest
from ..minos.json_form import questions_to_json
from ..providers import PRESETS
from ..providers.httpx_transport import first_values, response_parts
from ..wires import SystemOneWire
from ..wires.systemone import inline_assets, with_image_marks
from .httpx2 import Httpx2Transport
from .in_process import API_KEY, BASE_URL, vendor_default_models
from .sdk import Outcome, Sdk, body_of, http_responses

_ONE_ATTEMPT = typesafe_sdk.RetryPolicy(max_retries=0)
_NO_LIMIT = httpx2.Timeout(None)


def typesafe_client(
    pipeline: DecisionClient,
    *,
    model: str | None = None,
    timeout: float | None = None,
    pass_members: Iterable[str] = (),
) -> typesafe_sdk.TypeSafeClient:
    """A `TypeSafeClient` that the pipeline answers, in this process. Closing it leaves the pipeline open.

    `model` is for calls that name none: by default the pipeline's own. `timeout` is the seconds that a whole call
    may take: by default the pipeline's own limits are the only ones. `pass_members` is as on the gateway.
    """
    return typesafe_sdk.TypeSafeClient(**_options(httpx2.Client, pipeline, model, timeout, pass_members))


def async_typesafe_client(
    pipeline: DecisionClient,
    *,
    model: str | None = None,
    timeout: float | None = None,
    pass_members: Iterable[str] = (),
) -> typesafe_sdk.AsyncTypeSafeClient:
    """As `typesafe_client`, an `AsyncTypeSafeClient`."""
    return typesafe_sdk.AsyncTypeSafeClient(**_options(httpx2.AsyncClient, pipeline, model, timeout, pass_members))


def _options(
    http: Any, pipeline: DecisionClient, model: str | None, timeout: float | None, pass_members: Iterable[str]
) -> dict[str, Any]:
    transport = Httpx2Transport(pipeline, models=vendor_default_models(pipeline), pass_members=pass_members)
    return {
        "api_key": API_KEY,
        "base_url": BASE_URL,
        "model": "default" if model is None else model,
        "retry": _ONE_ATTEMPT,
        "compression": False,
        "timeout": _NO_LIMIT if timeout is None else timeout,
        "http_client": http(transport=transport, trust_env=False),
    }


class _RawResponse(pydantic.BaseModel):
    """A `response_model` that gives the HTTP response. The SDK's own parsing drops refusals and unknown members."""

    @classmethod
    def model_validate_json(cls, *args: Any, **kwargs: Any) -> Any:
        return http_responses.get()[-1]


class TypeSafeSdk(Sdk):
    """A `TypeSafeClient` or an `AsyncTypeSafeClient`, for `wrap`."""

    provider = "typesafe"
    preset = PRESETS[provider]
    path = "/v1/systemone"

    def __init__(self, client: Any) -> None:
        config = client._config  # the client has no public view of its settings
        self.client, self.wire, self.keys = client, SystemOneWire(image_form="assets"), [config.api_key]
        self.is_async = isinstance(client, typesafe_sdk.AsyncTypeSafeClient)
        self.base_url, self.default_model = config.base_url, config.default_model
        self.timeout, self.headers = config.timeout, config.default_headers
        if not hasattr(client, "_retry"):
            raise AttributeError("It has no `_retry`")

    def prepare(self, client: Any, http: Any) -> None:
        """Turn the SDK's retries off. Its `retry` argument would build the policy anew for each call."""
        kind: Any = typesafe_sdk.AsyncTypeSafeClient if self.is_async else typesafe_sdk.TypeSafeClient
        client._retry = kind(api_key=API_KEY, base_url=BASE_URL, retry=_ONE_ATTEMPT, http_client=http)._retry
        # The SDK calls `_retry.copy()(attempt)`. For a single attempt, that loop only adds a tenth to the call's CPU.
        client._retry.copy = lambda: operator.call

    def decide(self, client: Any, timeout: Any, request: DecisionRequest, state: Any, model: str) -> Any:
        """`system_one`, with images as assets."""
        return client.system_one(
            with_image_marks(state, request),
            request.questions.derived(questions_to_json),
            model=model,
            response_model=_RawResponse,
            timeout=timeout or _NO_LIMIT,
            extra_headers=self.wire.request_headers(request),
            extra_body={"assets": inline_assets(request)} if request.images else None,
        )

    def list_models(self, client: Any, timeout: Any) -> Any:
        """`models.list`."""
        return client.models.list(timeout=timeout or _NO_LIMIT)

    def outcome(self, result: Any) -> Outcome:
        """The raw response."""
        return response_parts(result if isinstance(result, httpx2.Response) else result.raw_http_response)

    def failure(self, error: Exception) -> Outcome | None:
        """A success that the SDK could not read also gives its response, for the wire to read."""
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
