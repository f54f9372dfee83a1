"""The openai SDK: its client as a Minos client, and its client on a pipeline."""

from collections.abc import Iterable
from typing import Any

import httpx2
import openai

from ..minos import DecisionClient, DecisionError, DecisionErrorKind, DecisionRequest
from ..providers import PRESETS
from ..providers.httpx_transport import response_parts
from ..wires import OpenAIWire
from ..wires.openai import input_to_json, questions_to_json
from .httpx2 import Httpx2Transport
from .in_process import API_KEY, BASE_URL, vendor_default_models
from .sdk import Outcome, Sdk


def openai_client(
    pipeline: DecisionClient, *, timeout: float | None = None, pass_members: Iterable[str] = ()
) -> openai.OpenAI:
    """An `OpenAI` whose `decisions` the pipeline answers, in this process. Closing it leaves the pipeline open.

    `model="default"` in a call means the pipeline's own model. `timeout` is the seconds that a whole call may take:
    by default the pipeline's own limits are the only ones. `pass_members` is as on the gateway.
    """
    return openai.OpenAI(**_options(httpx2.Client, pipeline, timeout, pass_members))


def async_openai_client(
    pipeline: DecisionClient, *, timeout: float | None = None, pass_members: Iterable[str] = ()
) -> openai.AsyncOpenAI:
    """As `openai_client`, an `AsyncOpenAI`."""
    return openai.AsyncOpenAI(**_options(httpx2.AsyncClient, pipeline, timeout, pass_members))


def _options(http: Any, pipeline: DecisionClient, timeout: float | None, pass_members: Iterable[str]) -> dict[str, Any]:
    transport = Httpx2Transport(pipeline, models=vendor_default_models(pipeline), pass_members=pass_members)
    return {
        "api_key": API_KEY,
        "base_url": f"{BASE_URL}/v1",
        "max_retries": 0,
        "timeout": timeout,
        "http_client": http(transport=transport, trust_env=False),
    }


class OpenAISdk(Sdk):
    """An `OpenAI` or an `AsyncOpenAI`, for `wrap`."""

    provider = "openai"
    preset = PRESETS[provider]
    path = "/decisions"
    default_model = str(preset.default_model)
    parses_state = False

    def __init__(self, client: Any) -> None:
        if not hasattr(type(client), "decisions"):
            raise AttributeError("It has no `decisions`")
        self.client, self.wire, self.keys = client, OpenAIWire(), [client.api_key]
        self.is_async = isinstance(client, openai.AsyncOpenAI)
        self.base_url, self.timeout = str(client.base_url), client.timeout
        # The public `default_headers` also has the SDK's version, which stored cache keys must not depend on.
        self.headers, self.settings = client._custom_headers, client.default_query
        self.has_loop_state = client.workload_identity is not None

    def prepare(self, client: Any, http: Any) -> None:
        """Turn the SDK's retries off."""
        client.max_retries = 0

    def decide(self, client: Any, timeout: Any, request: DecisionRequest, state: Any, model: str) -> Any:
        """`decisions.create`. The SDK takes `extra_body` as it is, but walks `questions` against their types."""
        members = {"questions": request.questions.derived(questions_to_json)}
        create = client.decisions.with_raw_response.create
        return create(
            model=model, input=input_to_json(request, state), questions=(), extra_body=members, timeout=timeout
        )

    def outcome(self, result: Any) -> Outcome:
        """The raw response."""
        return response_parts(result.http_response)

    def failure(self, error: Exception) -> Outcome | None:
        """The SDK's message for a connection error says nothing, so its cause's is added."""
        match error:
            case openai.APIStatusError():
                return response_parts(error.response)
            case openai.APITimeoutError():
                return DecisionError(DecisionErrorKind.TIMEOUT, "The request timed out in the openai client.")
            case openai.APIConnectionError():
                return DecisionError(DecisionErrorKind.NETWORK, f"{error} {error.__cause__ or ''}")
            case openai.OpenAIError():
                return DecisionError(DecisionErrorKind.HTTP, str(error))
        return None
