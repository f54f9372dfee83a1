"""Vendor dialects, as pure functions between bytes and Minos values. Nothing here does I/O."""

from .answers import check_response, read_answers
from .base import Wire
from .catalog import FIXTURE_WIRES
from .cloudflare import CloudflareWire
from .errors import status_error
from .google import GoogleWire
from .masking import Secrets
from .openai import OpenAIWire
from .systemone import SystemOneWire
from .vercel import VercelEvaluationWire, VercelWire

__all__ = [
    "FIXTURE_WIRES",
    "CloudflareWire",
    "GoogleWire",
    "OpenAIWire",
    "Secrets",
    "SystemOneWire",
    "VercelEvaluationWire",
    "VercelWire",
    "Wire",
    "check_response",
    "read_answers",
    "status_error",
]
