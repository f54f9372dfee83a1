"""The model names, for the tests that still import them from here."""

from .source import SMALL_MODEL

__all__ = ["SMALL_MODEL"]
