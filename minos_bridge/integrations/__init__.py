"""Third-party clients, both ways: `wrap` makes one a Minos client, and the rest put one on a Minos pipeline.

A library is imported only when a name that needs it is first used.
"""

from typing import TYPE_CHECKING

from .._core.imports import lazy_names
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

_HOMES = {
    "httpx": ["HttpxTransport"],
    "httpx2": ["Httpx2Transport"],
    "openai": ["async_openai_client", "openai_client"],
    "pydantic_ai": ["PipelineModel"],
    "typesafe": ["async_typesafe_client", "typesafe_client"],
}
_LIBRARIES = {home: home for home in _HOMES} | {"pydantic_ai": "pydantic-ai-slim", "typesafe": "typesafe-sdk"}

if not TYPE_CHECKING:  # a type checker would take any name from a module that has __getattr__
    __getattr__, __dir__ = lazy_names(__name__, _HOMES, _LIBRARIES)
