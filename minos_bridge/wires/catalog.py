"""Every wire by name, set up as its fixtures expect."""

from collections.abc import Callable
from functools import partial

from .base import Wire
from .cloudflare import CloudflareWire
from .google import GoogleWire
from .openai import OpenAIWire
from .systemone import SystemOneWire
from .vercel import VercelEvaluationWire, VercelWire

_KEY = "test-key"

FIXTURE_WIRES: dict[str, Callable[[], Wire]] = {
    "systemone": partial(SystemOneWire, "https://api.typesafe.ai/v1/systemone", _KEY, image_form="assets"),
    "gateway": partial(VercelEvaluationWire, "https://ai-gateway.vercel.sh/v4/ai/evaluation-model", _KEY),
    "openrouter": partial(
        SystemOneWire,
        "https://openrouter.ai/api/alpha/decisions",
        _KEY,
        headers={"HTTP-Referer": "https://example.test", "X-Title": "huncho"},
        image_form="items",
    ),
    "vercel": partial(VercelWire, "https://ai-gateway.vercel.sh/v4/ai/decision-model", _KEY),
    "openai": partial(OpenAIWire, "https://api.openai.com/v1/decisions", _KEY),
    "cloudflare": partial(CloudflareWire, "https://api.cloudflare.com/client/v4/accounts/test-account/ai/run", _KEY),
    "google": partial(GoogleWire, "https://generativelanguage.googleapis.com/v1beta/decisions", _KEY),
    "ollama": partial(
        SystemOneWire, "http://localhost:11434/v1/systemone", image_form="base64", text_descriptions=True
    ),
    "llama.cpp": partial(SystemOneWire, "http://localhost:8080/v1/systemone", image_form="data_urls"),
    "vllm": partial(SystemOneWire, "http://localhost:8000/v1/systemone"),
}
"""A constructor for each directory of wire fixtures. The first three are the ones that huncho's fixtures lock."""
