"""The gateway: one endpoint without I/O, and the ASGI app that is a thin shell on it."""

from .endpoint import Endpoint
from .reply import Reply

__all__ = ["Endpoint", "Reply"]
