"""The decision log: the stage that writes it, outcomes, erasure, reading and replay."""

from .client import RecordingDecisionClient
from .reader import LogProblem, read_decisions
from .recorder import DecisionRecorder
from .records import ConfirmedOutcome, DecisionRecord, SignalOutcome
from .replay import ReplayDecisionClient
from .scope import DecisionScope

__all__ = [
    "ConfirmedOutcome",
    "DecisionRecord",
    "DecisionRecorder",
    "DecisionScope",
    "LogProblem",
    "RecordingDecisionClient",
    "ReplayDecisionClient",
    "SignalOutcome",
    "read_decisions",
]
