"""Pipeline stages. Each is a Minos client that wraps another, and `DecisionClientBuilder` stacks them."""

from typing import TYPE_CHECKING

from .._core.imports import lazy_names

if TYPE_CHECKING:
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

# Every provider imports the retry stage, and should not pay at start-up for the stages that it does not use.
_HOMES = {
    "builder": ["DecisionClientBuilder"],
    "caching": ["CachingDecisionClient"],
    "delegating": ["DelegatingDecisionClient"],
    "escalation": ["EscalatingDecisionClient"],
    "fallback": ["FallbackDecisionClient", "FallbackStep", "is_provider_failure"],
    "logs": ["LoggingDecisionClient"],
    "recording": [
        "ConfirmedOutcome",
        "DecisionRecord",
        "DecisionRecorder",
        "DecisionScope",
        "LogProblem",
        "RecordingDecisionClient",
        "ReplayDecisionClient",
        "SignalOutcome",
        "read_decisions",
    ],
    "retry": ["DecisionRetryOptions", "RetryingDecisionClient"],
    "telemetry": ["OpenTelemetryDecisionClient"],
}

if not TYPE_CHECKING:  # a type checker would take any name from a module that has __getattr__
    __getattr__, __dir__ = lazy_names(__name__, _HOMES)
