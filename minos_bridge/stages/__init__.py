"""Pipeline stages. Each is a Minos client that wraps another, and `DecisionClientBuilder` stacks them."""

from typing import TYPE_CHECKING

from .._core.imports import lazy_names

if TYPE_CHECKING:
    from .base import DelegatingDecisionClient, reachable_clients
    from .builder import DecisionClientBuilder
    from .caching import CachingDecisionClient
    from .context import before_each_retry, current_caller, has_alternative, on_behalf_of, single_attempt, unless_busy
    from .costs import Prices, paid_calls
    from .escalation import EscalatingDecisionClient
    from .events import Event, listening
    from .fallback import FallbackDecisionClient, FallbackStep, is_provider_failure
    from .hedging import HedgingDecisionClient
    from .logs import LoggingDecisionClient
    from .rate_limiting import RateLimitingDecisionClient
    from .recording import (
        ConfirmedOutcome,
        DecisionRecord,
        DecisionRecorder,
        DecisionScope,
        LogProblem,
        RecordingDecisionClient,
        ReplayDecisionClient,
        ShadowOptions,
        ShadowRecord,
        SignalOutcome,
        read_decisions,
    )
    from .retry import DecisionRetryOptions, RetryingDecisionClient
    from .routing import PathBuilder, Race, RoutingDecisionClient, for_another_provider
    from .spend_limit import Spend, SpendLimitingDecisionClient, is_over_spend_limit
    from .telemetry import OpenTelemetryDecisionClient
    from .thresholds import Thresholds
    from .waiting import Busy, NotSent, Ticket, WaitQueue, end_of_wait, not_sent

__all__ = [
    "Busy",
    "CachingDecisionClient",
    "ConfirmedOutcome",
    "DecisionClientBuilder",
    "DecisionRecord",
    "DecisionRecorder",
    "DecisionRetryOptions",
    "DecisionScope",
    "DelegatingDecisionClient",
    "EscalatingDecisionClient",
    "Event",
    "FallbackDecisionClient",
    "FallbackStep",
    "HedgingDecisionClient",
    "LogProblem",
    "LoggingDecisionClient",
    "NotSent",
    "OpenTelemetryDecisionClient",
    "PathBuilder",
    "Prices",
    "Race",
    "RateLimitingDecisionClient",
    "RecordingDecisionClient",
    "ReplayDecisionClient",
    "RetryingDecisionClient",
    "RoutingDecisionClient",
    "ShadowOptions",
    "ShadowRecord",
    "SignalOutcome",
    "Spend",
    "SpendLimitingDecisionClient",
    "Thresholds",
    "Ticket",
    "WaitQueue",
    "before_each_retry",
    "current_caller",
    "end_of_wait",
    "for_another_provider",
    "has_alternative",
    "is_over_spend_limit",
    "is_provider_failure",
    "listening",
    "not_sent",
    "on_behalf_of",
    "paid_calls",
    "reachable_clients",
    "read_decisions",
    "single_attempt",
    "unless_busy",
]

# Every provider imports the retry stage, and should not pay at start-up for the stages that it does not use.
_HOMES = {
    "base": ["DelegatingDecisionClient", "reachable_clients"],
    "builder": ["DecisionClientBuilder"],
    "caching": ["CachingDecisionClient"],
    "context": [
        "before_each_retry",
        "current_caller",
        "has_alternative",
        "on_behalf_of",
        "single_attempt",
        "unless_busy",
    ],
    "costs": ["Prices", "paid_calls"],
    "escalation": ["EscalatingDecisionClient"],
    "events": ["Event", "listening"],
    "fallback": ["FallbackDecisionClient", "FallbackStep", "is_provider_failure"],
    "hedging": ["HedgingDecisionClient"],
    "logs": ["LoggingDecisionClient"],
    "rate_limiting": ["RateLimitingDecisionClient"],
    "recording": [
        "ConfirmedOutcome",
        "DecisionRecord",
        "DecisionRecorder",
        "DecisionScope",
        "LogProblem",
        "RecordingDecisionClient",
        "ReplayDecisionClient",
        "ShadowOptions",
        "ShadowRecord",
        "SignalOutcome",
        "read_decisions",
    ],
    "retry": ["DecisionRetryOptions", "RetryingDecisionClient"],
    "routing": ["PathBuilder", "Race", "RoutingDecisionClient", "for_another_provider"],
    "spend_limit": ["Spend", "SpendLimitingDecisionClient", "is_over_spend_limit"],
    "telemetry": ["OpenTelemetryDecisionClient"],
    "thresholds": ["Thresholds"],
    "waiting": ["Busy", "NotSent", "Ticket", "WaitQueue", "end_of_wait", "not_sent"],
}

if not TYPE_CHECKING:  # a type checker would take any name from a module that has __getattr__
    __getattr__, __dir__ = lazy_names(__name__, _HOMES)
