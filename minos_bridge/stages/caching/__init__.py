"""The cache stage: answers kept in the process, and shared through Redis or Valkey."""

from .client import CachingDecisionClient

__all__ = ["CachingDecisionClient"]
