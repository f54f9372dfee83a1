"""Every HTTP provider, one row each."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from types import MappingProxyType

from ..minos import DecisionCapabilities
from ..minos.content import IMAGE_TYPES
from ..wires import CloudflareWire, GoogleWire, OpenAIWire, SystemOneWire, VercelWire, Wire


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
    base_url_variable: str | None = None
    model_variable: str | None = None
    header_variables: Mapping[str, str] = field(default_factory=dict)
    """Headers that the vendor's SDK fills from the environment, with the variable of each."""
    capabilities: DecisionCapabilities
    image_form: str | None = None
    """For System One: a key of `wires.systemone.IMAGE_FORMS`."""
    image_types: tuple[str, ...] = IMAGE_TYPES
    max_images: int | None = None
    options: tuple[str, ...] = ()
    """The options of `connect` that it takes, beyond those of every HTTP provider."""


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
            image_form="multipart",
            image_types=("image/png", "image/jpeg"),
        ),
        "openrouter": Preset(
            base_url="https://openrouter.ai/api",
            models_route="v1/models?output_modalities=decisions",
            default_model="jev-latest",
            key_variables=("OPENROUTER_API_KEY",),
            capabilities=DecisionCapabilities(
                max_choice_options=255, supports_images=True, supports_model_listing=True
            ),
            image_form="items",
            image_types=_NO_GIF,
            options=("zero_data_retention", "deny_data_collection"),
        ),
        "openai": Preset(
            wire=OpenAIWire,
            base_url="https://api.openai.com",
            route="v1/decisions",
            default_model="gpt-6-luna",
            key_variables=("OPENAI_API_KEY",),
            base_url_variable="OPENAI_BASE_URL",
            header_variables={"OpenAI-Organization": "OPENAI_ORG_ID", "OpenAI-Project": "OPENAI_PROJECT_ID"},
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
        ),
        "cloudflare": Preset(
            wire=CloudflareWire,
            base_url="https://api.cloudflare.com/client/v4",
            route="ai/run",
            models_route=None,
            default_model="@cf/cloudflare/clef",
            key_variables=("CLOUDFLARE_API_TOKEN",),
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
            key_variables=("GEMINI_API_KEY", "GOOGLE_API_KEY"),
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
            capabilities=DecisionCapabilities(
                min_choice_options=2,
                max_choice_options=26,
                min_score_levels=2,
                max_score_levels=10,
                supports_images=True,
                supports_model_listing=True,
            ),
            image_form="base64",
            options=("path",),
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
            image_form="data_urls",
            options=("path",),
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
            options=("path",),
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

PROVIDERS = (*PRESETS, "local")
"""Every name that `connect` takes."""
