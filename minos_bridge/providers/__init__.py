"""Who answers: `connect` builds a client for an HTTP provider, for a chat model or for the local model."""

from .chat import ChatDecisionClient
from .client import HttpDecisionClient
from .factory import connect
from .presets import CHAT_PRESETS, PRESETS, PROVIDERS, Preset
from .settings import ChatOptions, DataPolicy, RequestSettings

__all__ = [
    "CHAT_PRESETS",
    "PRESETS",
    "PROVIDERS",
    "ChatDecisionClient",
    "ChatOptions",
    "DataPolicy",
    "HttpDecisionClient",
    "Preset",
    "RequestSettings",
    "connect",
]
