"""Pipeline stages. Each is a Minos client that wraps another, and `DecisionClientBuilder` stacks them."""

from .builder import DecisionClientBuilder
from .caching import CachingDecisionClient
from .delegating import DelegatingDecisionClient
from .escalation import EscalatingDecisionClient
from .fallback import FallbackDecisionClient, FallbackStep, is_provider_failure
from .logs import LoggingDecisionClient
from .recording import (
    ConfirmedOutcome,
    DecisionRecord,
    DecisionRecorder,
    DecisionScope,
    LogProblem,
    RecordingDecisionClient,
    ReplayDecisionClient,
    SignalOutcome,
    read_decisions,
)
from .retry import DecisionRetryOptions, RetryingDecisionClient
from .telemetry import OpenTelemetryDecisionClient

__all__ = [
    "CachingDecisionClient",
    "ConfirmedOutcome",
    "DecisionClientBuilder",
    "DecisionRecord",
    "DecisionRecorder",
    "DecisionRetryOptions",
    "DecisionScope",
    "DelegatingDecisionClient",
    "EscalatingDecisionClient",
    "FallbackDecisionClient",
    "FallbackStep",
    "LogProblem",
    "LoggingDecisionClient",
    "OpenTelemetryDecisionClient",
    "RecordingDecisionClient",
    "ReplayDecisionClient",
    "RetryingDecisionClient",
    "SignalOutcome",
    "is_provider_failure",
    "read_decisions",
]
