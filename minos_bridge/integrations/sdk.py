"""What `wrap` needs to know of a third-party library."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from .._core.jsons import dumps
from ..minos import DecisionError
from ..providers import Preset
from ..providers.transport import Reply
from ..wires import Wire


class Sdk(ABC):
    """One library's client as a carrier: a wire's body goes in, and what the server said comes out, unjudged."""

    client: Any
    """The user's object."""
    provider: str
    preset: Preset
    base_url: str | None
    default_model: str
    is_async: bool
    timeout: Any = None
    """The client's own timeout: seconds, an httpx `Timeout` or None."""
    headers: Any = None
    """The headers that the user has added, if any."""
    settings: Any = None
    """Anything else of the user's that could change an answer."""
    parses_state = True
    """Whether the library is given a JSON state as Python values, and writes it anew."""
    holds_more = False
    """Whether the client has connections or locks beside those of its HTTP client."""
    response_hooks: tuple[Callable[[Any], None], ...] = ()
    """Functions to show each HTTP response to."""

    @abstractmethod
    def wire(self, model: str) -> Wire:
        """The wire whose bodies `call` takes, for a client with that default model."""

    def endpoint(self, base: str) -> str:
        """Where calls go, given the base URL without its credentials, query or trailing slash."""
        return base

    def keys(self) -> list[str | None]:
        """The credentials that can be read off the client. Those that it is seen to send are masked as well."""
        return []

    @abstractmethod
    def call(self, client: Any, headers: dict[str, str], body: bytes | None, timeout: Any) -> Any:
        """Make one attempt on a copy of the client; with no body, list the models. An async client's is awaited."""

    @abstractmethod
    def reply(self, result: Any) -> Reply | DecisionError:
        """The response behind what `call` gave."""

    @abstractmethod
    def failure(self, error: Exception) -> Reply | DecisionError | None:
        """The response behind what `call` raised, or else its error. None if the exception is a stranger."""


def body_of(kept: object) -> bytes:
    """The body that an exception keeps as parsed JSON, as text, or as None if it was empty."""
    return b"" if kept is None else kept.encode(errors="replace") if isinstance(kept, str) else dumps(kept)
