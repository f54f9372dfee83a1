"""A pydantic-ai language model as the client that makes a chat client's single calls."""

from typing import Any

from pydantic_ai import BinaryContent, direct, exceptions, messages
from pydantic_ai.models import ModelRequestParameters, decision
from pydantic_ai.output import OutputObjectDefinition

from ..minos import DecisionCapabilities, DecisionRequest
from ..providers import Preset
from ..providers.httpx_transport import response_parts
from ..wires.answers import invalid
from ..wires.base import read_text
from ..wires.chat import CHAT, OLLAMA_FINGERPRINT, TOP_LOGPROBS, ChatCall, ChatWire, Features, reply_response
from ..wires.errors import member, objects
from ..wires.prompts import SYSTEM, Reply
from .pydantic_ai import error_to_minos, usage_to_minos, use_httpx_in_google
from .sdk import Outcome, Sdk, http_responses

# For each class that gives log probabilities, the start of the names of its settings for them.
_LOGPROB_SETTINGS = {"OpenAIChatModel": "openai", "OpenAIResponsesModel": "openai", "GoogleModel": "google"}
# These must hold an httpx client where we expect it. Any other model is used as it is if it has none there.
_ON_HTTPX = {*_LOGPROB_SETTINGS, "AnthropicModel", "GroqModel"}
_ON_ANY_LOOP = {"BedrockConverseModel", "FunctionModel", "TestModel"}
_SETTING_NAMES = {"temperature": "temperature", "max_tokens": "max_tokens", "reasoning_effort": "thinking"}


class LanguageModelSdk(Sdk):
    """A `Model` that is no `DecisionModel`, for `wrap`."""

    is_async = True
    has_one_model = True
    parses_state = False

    def __init__(self, client: Any) -> None:
        model = _unwrapped(client)
        classes = {base.__name__ for base in type(model).__mro__ if base.__module__.startswith("pydantic_ai.")}
        self.client, self.wire = client, ChatWire()
        self.provider, self.base_url, self.default_model = client.system, client.base_url, client.model_name
        self.settings = dict(sorted((client.settings or {}).items()))
        self.timeout, self.headers = self.settings.pop("timeout", None), self.settings.get("extra_headers")
        self.has_http_client = not classes.isdisjoint(_ON_HTTPX) and "ClaudeAgentModel" not in classes
        self.works_on_any_loop = not classes.isdisjoint(_ON_ANY_LOOP)
        self._is_google = "GoogleModel" in classes
        holder = getattr(model.provider, "client", None)
        key = getattr(getattr(holder, "_api_client", holder), "api_key", None)
        self.keys = [key] if isinstance(key, str) else []
        self.has_loop_state = self._is_google and not self.keys  # Vertex refreshes its token under an asyncio lock
        self.preset = Preset(capabilities=DecisionCapabilities(supports_images=True))
        self._prefix = next((prefix for name, prefix in _LOGPROB_SETTINGS.items() if name in classes), None)
        self._unsupported = model.unsupported_settings
        profile: Any = {} if "FallbackModel" in classes else client.profile  # its models may differ
        # pydantic-ai warns of a setting that the model does not take.
        takes_sampling = self._prefix is not None and not profile.get("thinking_always_enabled")
        members = {name for name, setting in _SETTING_NAMES.items() if setting not in self.settings}
        members -= set() if takes_sampling else {"temperature"}
        members |= {"response_format"} if profile.get("supports_json_schema_output") else set()
        self.features = Features(TOP_LOGPROBS if takes_sampling else 0, frozenset(members))

    def prepare(self, client: Any, http: Any) -> None:
        """Make google-genai use the guarded httpx client."""
        if self._is_google:
            use_httpx_in_google(model := _unwrapped(client), http)
            google = model.provider.client
            google._aio = type(google._aio)(google._api_client)  # the copy's `aio` still holds the original

    async def decide(self, client: Any, timeout: Any, request: DecisionRequest, state: Any, model: str) -> Outcome:
        """Make the request's `ChatCall`, under the model's own settings."""
        call: ChatCall = request.extensions[CHAT]
        members = call.members
        settings: Any = {setting: members[name] for name, setting in _SETTING_NAMES.items() if name in members}
        if "thinking" in settings:
            settings["thinking"] = False
        if "logprobs" in members:
            settings |= {f"{self._prefix}_{name}": members[name] for name in ("logprobs", "top_logprobs")}
        own = {"max_retries": 0, **({"timeout": timeout} if timeout else {})}
        settings |= {name: value for name, value in own.items() if name not in self._unsupported}
        parameters = None
        if "response_format" in members:
            output = OutputObjectDefinition(call.prompt.schema or {}, name="probabilities", strict=True)
            parameters = ModelRequestParameters(output_mode="native", output_object=output)
        asked = messages.ModelRequest([messages.SystemPromptPart(SYSTEM), messages.UserPromptPart(_content(request))])
        try:
            response = await direct.model_request(
                client, [asked], model_settings=settings, model_request_parameters=parameters
            )
        except exceptions.ContentFilterError:
            return reply_response(Reply(is_refusal=True), None, None, None)
        details = [response.provider_details, *(getattr(part, "provider_details", None) for part in response.parts)]
        reply = Reply(
            response.text or "",
            _tokens(next(filter(None, (member(found, "logprobs") for found in details)), None)),
            is_cut=response.finish_reason == "length",
            is_refusal=response.finish_reason == "content_filter" or any(member(found, "refusal") for found in details),
            has_thought=bool(response.thinking),
            is_from_ollama=response.provider_name == "ollama" or (self._prefix == "openai" and _has_ollamas_mark()),
        )
        return reply_response(
            reply,
            read_text(response.model_name),
            read_text(response.provider_response_id),
            usage_to_minos(response.usage),
        )

    def outcome(self, result: Outcome) -> Outcome:
        """What `decide` gave."""
        return result

    def failure(self, error: Exception) -> Outcome | None:
        """pydantic-ai's exceptions. Of a `FallbackModel`'s, the last model's counts."""
        if isinstance(error, exceptions.FallbackExceptionGroup):
            return self.failure(error.exceptions[-1]) or invalid("Every model of the FallbackModel failed.")
        if isinstance(error, exceptions.UnexpectedModelBehavior):
            return invalid(error.message)
        return error_to_minos(error)


def holds_decision_model(model: Any) -> bool:
    """Whether a wrapper or a `FallbackModel` has a `DecisionModel` inside it, which cannot be asked for text."""
    model = _unwrapped(model)
    return isinstance(model, decision.DecisionModel) or any(map(holds_decision_model, vars(model).get("models", ())))


def _has_ollamas_mark() -> bool:
    """Whether the body has Ollama's `system_fingerprint`, which pydantic-ai drops. Any provider may point there."""
    mark = f'"{OLLAMA_FINGERPRINT}"'.encode()
    return any(mark in response_parts(response)[2] for response in http_responses.get())


def _unwrapped(model: Any) -> Any:
    while "wrapped" in vars(model):
        model = model.wrapped
    return model


def _content(request: DecisionRequest) -> Any:
    call: ChatCall = request.extensions[CHAT]
    if not request.images:
        return call.state.text + call.prompt.text
    return [
        part if isinstance(part, str) else BinaryContent(part.data, media_type=part.media_type)
        for part in call.parts(request)
    ]


def _tokens(logprobs: Any) -> list[Any]:
    """The generated tokens in OpenAI's form. Google lists the chosen ones and their alternatives apart."""
    if not isinstance(logprobs, dict):
        return objects(logprobs)
    return [
        {
            "token": chosen.get("token"),
            "top_logprobs": [
                {"token": entry.get("token"), "logprob": entry.get("log_probability") or 0.0}  # it leaves out a 0
                for entry in objects(top.get("candidates"))
            ],
        }
        for chosen, top in zip(
            objects(logprobs.get("chosen_candidates")), objects(logprobs.get("top_candidates")), strict=False
        )
    ]
