"""Third-party clients, both ways: `wrap` makes one a Minos client, and the rest put one on a Minos pipeline.

A library is imported only when a name that needs it is first used.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from .wrapping import wrap

if TYPE_CHECKING:
    from .httpx import HttpxTransport
    from .httpx2 import Httpx2Transport
    from .openai import async_openai_client, openai_client
    from .pydantic_ai import PipelineModel
    from .typesafe import async_typesafe_client, typesafe_client

__all__ = [
    "Httpx2Transport",
    "HttpxTransport",
    "PipelineModel",
    "async_openai_client",
    "async_typesafe_client",
    "openai_client",
    "typesafe_client",
    "wrap",
]

# Each name's module, which is named for its library, and the distribution that holds that library.
_HOMES = {
    "HttpxTransport": ("httpx", "httpx"),
    "Httpx2Transport": ("httpx2", "httpx2"),
    "PipelineModel": ("pydantic_ai", "pydantic-ai-slim"),
    "openai_client": ("openai", "openai"),
    "async_openai_client": ("openai", "openai"),
    "typesafe_client": ("typesafe", "typesafe-sdk"),
    "async_typesafe_client": ("typesafe", "typesafe-sdk"),
}

if not TYPE_CHECKING:  # a type checker would take any name from a module that has __getattr__

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        home, distribution = _HOMES[name]
        try:
            module = import_module(f".{home}", __name__)
        except ModuleNotFoundError as error:
            message = (
                f"{name} needs {distribution} ({error.name} is missing). Run: pip install --upgrade {distribution}"
            )
            raise ImportError(message) from error
        found = globals()[name] = getattr(module, name)
        return found
