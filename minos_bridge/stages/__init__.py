"""Pipeline stages. Each is a Minos client that wraps another, and `DecisionClientBuilder` stacks them."""

from importlib import import_module
from typing import TYPE_CHECKING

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
_MODULES = ("delegating", "retry", "fallback", "escalation", "logs", "telemetry", "caching", "recording", "builder")

if not TYPE_CHECKING:  # a type checker would take any name from a module that has __getattr__

    def __getattr__(name: str) -> object:
        for module in _MODULES if name in __all__ else ():
            if (found := getattr(import_module(f".{module}", __name__), name, None)) is not None:
                globals()[name] = found
                return found
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return list(__all__)
