"""Pipeline stages. Each is a Minos client that wraps another, and `DecisionClientBuilder` stacks them."""

from .builder import DecisionClientBuilder
from .delegating import DelegatingDecisionClient
from .retry import DecisionRetryOptions, RetryingDecisionClient

__all__ = [
    "DecisionClientBuilder",
    "DecisionRetryOptions",
    "DelegatingDecisionClient",
    "RetryingDecisionClient",
]
