"""Every HTTP provider, one row each."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from types import MappingProxyType
from typing import Any

from ..minos import DecisionCapabilities
from ..minos.content import IMAGE_TYPES
from ..wires import CloudflareWire, GoogleWire, OpenAIWire, SystemOneWire, VercelWire, Wire
from ..wires.chat import ChatWire


@dataclass(frozen=True, slots=True, kw_only=True)
class Preset:
    """What `connect` knows of a provider. An argument comes before a variable, and a variable before the row."""

    wire: type[Wire] = SystemOneWire
    base_url: str | None = None
    """None when the caller must give one."""
    route: str = "v1/systemone"
    models_route: str | None = "v1/models"
    default_model: str | None = None
    """None when the caller must give one, and empty when the server needs none."""
    key_variables: tuple[str, ...] = ()
    """Where the key is looked for. A provider that has any needs a key."""
    optional_key_variable: str | None = None
    """Where a key is looked for when the server may need none."""
    base_url_variable: str | None = None
    account_variable: str | None = None
    """For a provider whose URLs have `/accounts/ID`: where the id is looked for."""
    model_variable: str | None = None
    header_variables: Mapping[str, str] = field(default_factory=dict)
    """Headers that the vendor's SDK fills from the environment, with the variable of each."""
    attribution_variables: Mapping[str, str] = field(default_factory=dict)
    """As `header_variables`, for headers that cannot change an answer."""
    header_list_variable: str | None = None
    """A variable with any headers, one `Name: value` a line."""
    capabilities: DecisionCapabilities
    wire_options: Mapping[str, Any] = field(default_factory=dict)
    """Further arguments of the wire."""
    image_types: tuple[str, ...] = IMAGE_TYPES
    max_images: int | None = None
    options: tuple[str, ...] = ()
    """The options of `connect` that it takes, beyond those of every HTTP provider."""
    policy_path: tuple[str, ...] = ()
    """The object in the body that holds `policy_members`."""
    policy_members: Mapping[str, tuple[str, Any]] = field(default_factory=dict)
    """For each field of `DataPolicy` that the vendor offers: the name and the value of the member that asks for it."""
    no_route_hint: str | None = None
    """Added to the message of a 404 that is not about the model."""
    takes_request_members: bool = True
    """Whether the route obeys the vendor's own members of a decision request, which a gateway may then pass on."""
    chat_members: tuple[str, ...] = ()
    """For a chat model: the members that limit its output and turn its reasoning off."""
    chat_concurrency: int | None = None
    """For a chat model: the calls in flight, if the server would only queue more until they time out."""


_POLICY_OPTIONS = ("zero_data_retention", "deny_data_collection")
_NO_ROUTE = (
    "For a chat model, set chat=True (--chat on the command line). "
    "Otherwise check the base URL, and that the server is recent enough to serve decisions"
)
_NO_GIF = ("image/png", "image/jpeg", "image/webp")

PRESETS: Mapping[str, Preset] = MappingProxyType(
    {
        "typesafe": Preset(
            base_url="https://api.typesafe.ai",
            default_model="jev-latest",
            key_variables=("TYPESAFE_API_KEY",),
            base_url_variable="TYPESAFE_BASE_URL",
            model_variable="TYPESAFE_DEFAULT_MODEL",
            capabilities=DecisionCapabilities(
                max_choice_options=255, max_score_levels=10, supports_images=True, supports_model_listing=True
            ),
            wire_options={"image_form": "multipart"},
            image_types=("image/png", "image/jpeg"),
        ),
        "openrouter": Preset(
            base_url="https://openrouter.ai/api",
            models_route="v1/models?output_modalities=decisions",
            default_model="jev-latest",
            key_variables=("OPENROUTER_API_KEY",),
            attribution_variables={
                "HTTP-Referer": "OPENROUTER_HTTP_REFERER",
                "X-OpenRouter-Title": "OPENROUTER_X_OPEN_ROUTER_TITLE",
                "X-OpenRouter-Categories": "OPENROUTER_X_OPEN_ROUTER_CATEGORIES",
            },
            capabilities=DecisionCapabilities(
                max_choice_options=255, supports_images=True, supports_model_listing=True
            ),
            wire_options={"image_form": "items"},
            image_types=_NO_GIF,
            options=_POLICY_OPTIONS,
            policy_path=("provider",),
            policy_members={"zero_data_retention": ("zdr", True), "deny_data_collection": ("data_collection", "deny")},
        ),
        "openai": Preset(
            wire=OpenAIWire,
            base_url="https://api.openai.com",
            route="v1/decisions",
            default_model="gpt-6-luna",
            key_variables=("OPENAI_API_KEY",),
            base_url_variable="OPENAI_BASE_URL",
            header_variables={"OpenAI-Organization": "OPENAI_ORG_ID", "OpenAI-Project": "OPENAI_PROJECT_ID"},
            header_list_variable="OPENAI_CUSTOM_HEADERS",
            capabilities=DecisionCapabilities(
                max_questions=400,
                min_choice_options=2,
                max_choice_options=255,
                min_score_levels=2,
                max_score_levels=10,
                supports_images=True,
            ),
            max_images=128,
        ),
        "vercel": Preset(
            wire=VercelWire,
            base_url="https://ai-gateway.vercel.sh",
            route="v4/ai/decision-model",
            models_route="v4/ai/config",
            default_model="typesafe-ai/jev",
            key_variables=("AI_GATEWAY_API_KEY",),
            capabilities=DecisionCapabilities(supports_images=True, supports_model_listing=True),
            options=_POLICY_OPTIONS,
            policy_path=("providerOptions", "gateway"),
            policy_members={
                "zero_data_retention": ("zeroDataRetention", True),
                "deny_data_collection": ("disallowPromptTraining", True),
            },
        ),
        "cloudflare": Preset(
            wire=CloudflareWire,
            base_url="https://api.cloudflare.com/client/v4",
            route="ai/run",
            models_route=None,
            default_model="@cf/cloudflare/clef",
            key_variables=("CLOUDFLARE_API_TOKEN",),
            account_variable="CLOUDFLARE_ACCOUNT_ID",
            capabilities=DecisionCapabilities(
                max_questions=64,
                min_choice_options=2,
                max_choice_options=255,
                min_score_levels=2,
                max_score_levels=10,
                supports_images=True,
            ),
            image_types=_NO_GIF,
            max_images=4,
            options=("account_id",),
        ),
        "google": Preset(
            wire=GoogleWire,
            base_url="https://generativelanguage.googleapis.com",
            route="v1beta/decisions",
            models_route=None,
            default_model="gemini-decision-2",
            key_variables=("GOOGLE_API_KEY", "GEMINI_API_KEY"),
            base_url_variable="GOOGLE_GEMINI_BASE_URL",
            capabilities=DecisionCapabilities(
                max_questions=1000,
                min_choice_options=2,
                max_choice_options=255,
                min_score_levels=2,
                max_score_levels=255,
                supports_images=True,
            ),
        ),
        "ollama": Preset(
            base_url="http://localhost:11434",
            optional_key_variable="OLLAMA_API_KEY",
            base_url_variable="OLLAMA_HOST",
            capabilities=DecisionCapabilities(
                max_questions=64,
                min_choice_options=2,
                max_choice_options=26,
                min_score_levels=2,
                max_score_levels=10,
                supports_images=True,
                supports_model_listing=True,
            ),
            wire_options={"image_form": "base64", "text_descriptions": True},
            image_types=_NO_GIF,
            options=("path",),
            no_route_hint=f"{_NO_ROUTE}: Ollama 0.35 or later.",
        ),
        "llama.cpp": Preset(
            base_url="http://localhost:8080",
            default_model="",
            capabilities=DecisionCapabilities(
                max_choice_options=255,
                min_score_levels=2,
                max_score_levels=10,
                supports_images=True,
                supports_model_listing=True,
            ),
            wire_options={"image_form": "data_urls"},
            max_images=8,
            options=("path",),
            no_route_hint=f"{_NO_ROUTE}.",
        ),
        "vllm": Preset(
            base_url="http://localhost:8000",
            capabilities=DecisionCapabilities(
                max_questions=64,
                max_choice_options=26,
                min_score_levels=2,
                max_score_levels=10,
                supports_model_listing=True,
            ),
            options=("path", "image_form"),
            no_route_hint=f"{_NO_ROUTE}.",
        ),
        # Images are off until the caller says how they go: a server that did not know the form would answer without.
        "systemone": Preset(
            default_model="jev-latest",
            capabilities=DecisionCapabilities(supports_model_listing=True),
            options=("path", "image_form"),
        ),
    }
)
"""The HTTP providers by name."""


def _for_chat(name: str, *members: str, **changes: Any) -> Preset:
    """The provider's chat route, with its address, key and headers."""
    preset = PRESETS[name]
    fields: dict[str, Any] = {
        "wire": ChatWire,
        "route": "v1/chat/completions",
        "models_route": "v1/models",
        "capabilities": DecisionCapabilities(supports_images=True, supports_model_listing=True),
        "wire_options": {},
        "max_images": None,
        "options": tuple(option for option in preset.options if option != "image_form"),
        "no_route_hint": None,
        "chat_members": members,
        "takes_request_members": bool(preset.key_variables),
    }
    return replace(preset, **fields | changes)


CHAT_PRESETS: Mapping[str, Preset] = MappingProxyType(
    {
        "openai": _for_chat("openai", "max_completion_tokens", "reasoning_effort"),
        "openrouter": _for_chat("openrouter", "max_tokens", "reasoning_effort", default_model=None),
        "ollama": _for_chat("ollama", "max_tokens", "reasoning_effort", chat_concurrency=4),
        "llama.cpp": _for_chat("llama.cpp", "max_tokens", "chat_template_kwargs", chat_concurrency=4),
        "vllm": _for_chat("vllm", "max_tokens", "chat_template_kwargs"),
        "chat": _for_chat("systemone", "max_tokens", "reasoning_effort", "chat_template_kwargs", default_model=None),
    }
)
"""The providers of chat models by name. `chat` is any server of Chat Completions."""

PROVIDERS = (*PRESETS, "chat", "local")
"""Every name that `connect` takes."""
