"""A decision model that runs in this process, on the CPU. It needs the `local` extra."""

from .client import LocalDecisionClient
from .source import DEFAULT_MODEL, SMALL_MODEL

__all__ = ["DEFAULT_MODEL", "SMALL_MODEL", "LocalDecisionClient"]
