"""openai, both ways."""

from typing import Any

import httpx2
import openai

from ..minos import DecisionClient, DecisionError, DecisionErrorKind
from ..providers import PRESETS
from ..providers.lending import reply_of
from ..providers.transport import Reply
from ..wires import OpenAIWire, Wire
from .httpx2 import Httpx2Transport
from .in_process import API_KEY, BASE_URL, own_models
from .sdk import Sdk


def openai_client(pipeline: DecisionClient, *, timeout: float | None = None) -> openai.OpenAI:
    """An `OpenAI` whose `decisions` the pipeline answers, in this process. Closing it leaves the pipeline open.

    `model="default"` in a call means the pipeline's own model. `timeout` is the seconds that a whole call may take:
    by default the pipeline's own limits are the only ones.
    """
    return openai.OpenAI(**_options(httpx2.Client, pipeline, timeout))


def async_openai_client(pipeline: DecisionClient, *, timeout: float | None = None) -> openai.AsyncOpenAI:
    """As `openai_client`, an `AsyncOpenAI`."""
    return openai.AsyncOpenAI(**_options(httpx2.AsyncClient, pipeline, timeout))


def _options(http: Any, pipeline: DecisionClient, timeout: float | None) -> dict[str, Any]:
    return {
        "api_key": API_KEY,
        "base_url": f"{BASE_URL}/v1",
        "max_retries": 0,
        "timeout": timeout,
        "http_client": http(transport=Httpx2Transport(pipeline, models=own_models(pipeline)), trust_env=False),
    }


class OpenAISdk(Sdk):
    """An `OpenAI` or an `AsyncOpenAI`, for `wrap`."""

    provider = "openai"
    preset = PRESETS[provider]
    default_model = str(preset.default_model)
    parses_state = False

    def __init__(self, client: Any) -> None:
        self.client = client
        self.is_async = isinstance(client, openai.AsyncOpenAI)
        self.base_url, self.timeout = str(client.base_url), client.timeout
        self.headers, self.settings = client._custom_headers, client.default_query
        self.holds_more = client.workload_identity is not None

    def wire(self, model: str) -> Wire:
        """OpenAI Decisions."""
        return OpenAIWire()

    def endpoint(self, base: str) -> str:
        """The Decisions path."""
        return f"{base}/decisions"

    def keys(self) -> list[str | None]:
        """The API key."""
        return [self.client.api_key]

    def call(self, client: Any, headers: dict[str, str], body: bytes | None, timeout: Any) -> Any:
        """The request that `decisions.create` makes, but with the body already written."""
        options = {"max_retries": 0, "timeout": timeout, "security": {"bearer_auth": True}}
        return client.post("/decisions", cast_to=httpx2.Response, content=body, options=options)

    def reply(self, result: Any) -> Reply:
        """The raw response."""
        return reply_of(result)

    def failure(self, error: Exception) -> Reply | DecisionError | None:
        """The SDK's message for a connection error says nothing, so its cause's is added."""
        match error:
            case openai.APIStatusError():
                return reply_of(error.response)
            case openai.APITimeoutError():
                return DecisionError(DecisionErrorKind.TIMEOUT, "The request timed out in the openai client.")
            case openai.APIConnectionError():
                return DecisionError(DecisionErrorKind.NETWORK, f"{error} {error.__cause__ or ''}")
            case openai.OpenAIError():
                return DecisionError(DecisionErrorKind.HTTP, str(error))
        return None
