"""Pipeline stages. Each is a Minos client that wraps another, and `DecisionClientBuilder` stacks them."""

from .builder import DecisionClientBuilder
from .delegating import DelegatingDecisionClient
from .escalation import EscalatingDecisionClient
from .fallback import FallbackDecisionClient, FallbackStep, is_provider_failure
from .logs import LoggingDecisionClient
from .retry import DecisionRetryOptions, RetryingDecisionClient
from .telemetry import OpenTelemetryDecisionClient

__all__ = [
    "DecisionClientBuilder",
    "DecisionRetryOptions",
    "DelegatingDecisionClient",
    "EscalatingDecisionClient",
    "FallbackDecisionClient",
    "FallbackStep",
    "LoggingDecisionClient",
    "OpenTelemetryDecisionClient",
    "RetryingDecisionClient",
    "is_provider_failure",
]
