"""Who answers: `connect` builds a client for an HTTP provider or for the local model."""

from .client import HttpDecisionClient
from .factory import connect
from .presets import PRESETS, PROVIDERS, Preset
from .settings import DataPolicy, RequestSettings

__all__ = ["PRESETS", "PROVIDERS", "DataPolicy", "HttpDecisionClient", "Preset", "RequestSettings", "connect"]
