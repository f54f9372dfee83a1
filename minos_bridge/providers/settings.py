"""The settings that a provider's client applies to every request, as its `get_service` reports them."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from hashlib import sha256
from typing import Any, Literal, Self

from .._core.checks import check_integer, wrong_type
from ..minos import DecisionCapabilities
from ..wires import prompts

_MODES = ("auto", "logprobs", "verbalized")


@dataclass(frozen=True, slots=True, kw_only=True)
class ChatOptions:
    """How a chat model is asked. `client.get_service(ChatOptions)` gives the options in force."""

    probabilities: Literal["auto", "logprobs", "verbalized"] = "auto"
    """Where they come from. `auto` takes log probabilities where it can, and else numbers that the model states."""
    orders: int = 1
    """In how many orders each question's options are shown, against a model's bias for a position."""
    concurrency: int | None = None
    """The most calls that the client has in flight: by default 4 for Ollama and llama.cpp, and else any number."""

    def __post_init__(self) -> None:
        if self.probabilities not in _MODES:
            raise ValueError(f"probabilities must be one of {', '.join(_MODES)}.")
        if check_integer(self.orders, "orders") < 1:
            raise ValueError("orders must be at least 1.")
        if self.concurrency is not None and check_integer(self.concurrency, "concurrency") < 1:
            raise ValueError("concurrency must be at least 1.")

    @classmethod
    def of(cls, chat: object) -> "ChatOptions":
        """The options in a `chat` argument: True, a mapping of the fields, or an instance."""
        if isinstance(chat, ChatOptions):
            return chat
        if chat is not True and not isinstance(chat, Mapping):
            raise wrong_type(chat, "chat", "True, a ChatOptions or a mapping")
        fields: Any = {} if chat is True else chat
        if unknown := [name for name in fields if name not in cls.__slots__]:
            raise ValueError(f"chat has no option {unknown[0]!r}; choose from {', '.join(cls.__slots__)}.")
        return cls(**fields)

    def identity(self) -> list[object]:
        """Whatever of the options and the prompt could change an answer. Stored cache keys and runs hold its hash."""
        return [prompts.VERSION, self.probabilities, self.orders]

    def limited(self, capabilities: DecisionCapabilities) -> DecisionCapabilities:
        """The capabilities, with no more options or levels than there are letters if stated numbers are ruled out."""
        if self.probabilities != "logprobs":
            return capabilities
        most = len(prompts.LETTERS)
        names = ("max_choice_options", "max_score_levels")
        return capabilities.replace(**{name: min(getattr(capabilities, name) or most, most) for name in names})


@dataclass(frozen=True, slots=True)
class RequestSettings:
    """A digest of what may change a client's answers: its `extra_body`, its chat options or a function's version.

    `digest` is the same in every process that is given the same settings, and does not depend on `api_key`. A client
    with none of these has no such service.
    """

    digest: str

    @classmethod
    def of(cls, settings: object) -> Self:
        """The digest of JSON settings, in whatever order their members come. It is part of stored formats."""
        return cls(sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:32])


@dataclass(frozen=True, slots=True)
class DataPolicy:
    """What a client asks of its vendor about the data that it sends. A client that asks nothing has no such service."""

    zero_data_retention: bool = False
    deny_data_collection: bool = False
