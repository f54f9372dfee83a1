"""The decision log: its lines, and how they are written, read and erased. It knows nothing of stages."""

from .reader import LogProblem, read_decisions
from .recorder import DecisionRecorder
from .records import ConfirmedOutcome, DecisionRecord, ShadowRecord, SignalOutcome

__all__ = [
    "ConfirmedOutcome",
    "DecisionRecord",
    "DecisionRecorder",
    "LogProblem",
    "ShadowRecord",
    "SignalOutcome",
    "read_decisions",
]
