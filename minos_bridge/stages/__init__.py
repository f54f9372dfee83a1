"""Pipeline stages. Each is a Minos client that wraps another, and `DecisionClientBuilder` stacks them."""

from typing import TYPE_CHECKING

from .._core.imports import lazy_names

if TYPE_CHECKING:
    from ..decision_log import (
        ConfirmedOutcome,
        DecisionRecord,
        DecisionRecorder,
        LogProblem,
        ShadowRecord,
        SignalOutcome,
        read_decisions,
    )
    from ..minos.calls import DeadlineExceeded, RejectedResponse
    from ..minos.fingerprint import fingerprint
    from .base import DelegatingDecisionClient, reachable_clients
    from .builder import DecisionClientBuilder
    from .caching import CachingDecisionClient
    from .context import (
        before_each_retry,
        before_each_side_call,
        current_caller,
        has_alternative,
        may_retry,
        on_behalf_of,
        outer_retry,
        single_attempt,
        unless_busy,
    )
    from .costs import Prices, paid_calls
    from .escalation import EscalatingDecisionClient
    from .events import Event, listening, logging_to
    from .fallback import FallbackDecisionClient, FallbackStep, is_provider_failure
    from .hedging import HedgingDecisionClient
    from .logs import LoggingDecisionClient
    from .rate_limiting import RateLimitingDecisionClient
    from .recording import DecisionScope, RecordingDecisionClient
    from .replay import ReplayDecisionClient
    from .retry import DecisionRetryOptions, RetryingDecisionClient
    from .routing import PathBuilder, Race, RoutingDecisionClient, for_another_provider
    from .shadow import ShadowOptions
    from .spend_limit import Spend, SpendLimitingDecisionClient, is_over_spend_limit
    from .telemetry import OpenTelemetryDecisionClient
    from .thresholds import Thresholds
    from .waiting import Busy, NotSent, Ticket, WaitQueue, end_of_wait, not_sent

__all__ = [
    "Busy",
    "CachingDecisionClient",
    "ConfirmedOutcome",
    "DeadlineExceeded",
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
    "RejectedResponse",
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
    "before_each_side_call",
    "current_caller",
    "end_of_wait",
    "fingerprint",
    "for_another_provider",
    "has_alternative",
    "is_over_spend_limit",
    "is_provider_failure",
    "listening",
    "logging_to",
    "may_retry",
    "not_sent",
    "on_behalf_of",
    "outer_retry",
    "paid_calls",
    "reachable_clients",
    "read_decisions",
    "single_attempt",
    "unless_busy",
]

# Every provider imports the retry stage, and should not pay at start-up for the stages that it does not use.
_HOMES = {
    ".decision_log": [
        "ConfirmedOutcome",
        "DecisionRecord",
        "DecisionRecorder",
        "LogProblem",
        "ShadowRecord",
        "SignalOutcome",
        "read_decisions",
    ],
    ".minos.calls": ["DeadlineExceeded", "RejectedResponse"],
    ".minos.fingerprint": ["fingerprint"],
    "base": ["DelegatingDecisionClient", "reachable_clients"],
    "builder": ["DecisionClientBuilder"],
    "caching": ["CachingDecisionClient"],
    "context": [
        "before_each_retry",
        "before_each_side_call",
        "current_caller",
        "has_alternative",
        "may_retry",
        "on_behalf_of",
        "outer_retry",
        "single_attempt",
        "unless_busy",
    ],
    "costs": ["Prices", "paid_calls"],
    "escalation": ["EscalatingDecisionClient"],
    "events": ["Event", "listening", "logging_to"],
    "fallback": ["FallbackDecisionClient", "FallbackStep", "is_provider_failure"],
    "hedging": ["HedgingDecisionClient"],
    "logs": ["LoggingDecisionClient"],
    "rate_limiting": ["RateLimitingDecisionClient"],
    "recording": ["DecisionScope", "RecordingDecisionClient"],
    "replay": ["ReplayDecisionClient"],
    "retry": ["DecisionRetryOptions", "RetryingDecisionClient"],
    "routing": ["PathBuilder", "Race", "RoutingDecisionClient", "for_another_provider"],
    "shadow": ["ShadowOptions"],
    "spend_limit": ["Spend", "SpendLimitingDecisionClient", "is_over_spend_limit"],
    "telemetry": ["OpenTelemetryDecisionClient"],
    "thresholds": ["Thresholds"],
    "waiting": ["Busy", "NotSent", "Ticket", "WaitQueue", "end_of_wait", "not_sent"],
}

if not TYPE_CHECKING:  # a type checker would take any name from a module that has __getattr__
    __getattr__, __dir__ = lazy_names(__name__, _HOMES)
