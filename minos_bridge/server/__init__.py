"""The gateway: one endpoint without I/O, and the ASGI app that is a thin shell on it."""

from .app import Gateway, create_app
from .callers import Caller
from .endpoint import Endpoint
from .reply import Reply

__all__ = ["Caller", "Endpoint", "Gateway", "Reply", "create_app"]
