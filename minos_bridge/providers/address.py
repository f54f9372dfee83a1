"""The URL form of `network.is_loopback`, for the conformance suite."""

from urllib.parse import urlsplit

from . import network
from .network import base_address

__all__ = ["base_address", "is_loopback"]


def is_loopback(url: str) -> bool:
    """Whether the URL names this machine."""
    return network.is_loopback(urlsplit(url).hostname or "")
