"""The conformance suite, which tells whether an endpoint or a client behaves as a decision API should."""

from .raw import WireFormat
from .report import CheckResult, Mode, Outcome, ProbeResult, Report
from .runner import run_conformance, run_conformance_sync
from .targets import OPENROUTER_RULE, TYPESAFE_RULE, ModelRule, Target
from .wire_fixtures import WireCase, run_wire_fixtures

__all__ = [
    "OPENROUTER_RULE",
    "TYPESAFE_RULE",
    "CheckResult",
    "Mode",
    "ModelRule",
    "Outcome",
    "ProbeResult",
    "Report",
    "Target",
    "WireCase",
    "WireFormat",
    "run_conformance",
    "run_conformance_sync",
    "run_wire_fixtures",
]
