"""Tools for testing code that uses decision clients, and clients themselves.

The fakes and the law checks need nothing more. The Hypothesis strategies, in `minos_bridge.testing.strategies` and
`minos_bridge.testing.upstream_strategies`, need the `testing` extra.
"""

from .fakes import ScriptedClient, ScriptedUpstreamClient, answer, respond
from .laws import LawBroken, NotAnswered, Refused, check_minos_round_trip, check_upstream_round_trip

__all__ = [
    "LawBroken",
    "NotAnswered",
    "Refused",
    "ScriptedClient",
    "ScriptedUpstreamClient",
    "answer",
    "check_minos_round_trip",
    "check_upstream_round_trip",
    "respond",
]
