"""Keeps keys and the state out of text that a server or a library wrote."""

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any
from urllib.parse import quote

from .._core.jsons import dumps
from .._core.text import printable
from ..minos import DecisionError, DecisionRequest

MAX_MESSAGE_CHARS = 500
"""The most of a server's reason that an error's message carries. `detail` has the whole body."""

# Text shorter than this, such as the key "ollama", is also an ordinary word or a part of one.
_DISTINCTIVE = 8
# Any echo of the state that is `_WINDOW + _STRIDE` characters long holds a whole window.
_WINDOW, _STRIDE = 24, 8
# How pydantic, and so most Python servers, quote the input inside a message; and how a chat prompt starts, whose
# state an echo may have escaped in any way.
_QUOTED_INPUT = re.compile(r"""(?:['"]input['"]: ?|input_value=|<state>|\\+u003[cC]state).*""", re.DOTALL)
_CREDENTIAL_NAME = re.compile("auth|key|token|secret|cookie|passw|credential|signature", re.IGNORECASE)


def is_credential(name: str) -> bool:
    """Whether the name of a header or a query parameter suggests that its value is a credential."""
    return _CREDENTIAL_NAME.search(name) is not None


def credentials(headers: Mapping[str, object]) -> list[str]:
    """The values of the headers whose names suggest a credential, each without a scheme such as `Bearer`."""
    found = [value for name, value in headers.items() if isinstance(value, str) and is_credential(name)]
    return [(value.partition(" ")[2] or value).strip() for value in found]


def nested_credentials(item: object) -> list[str]:
    """As `credentials`, for the members of a JSON value at any depth."""
    children = item.values() if isinstance(item, dict) else item if isinstance(item, list) else ()
    own = credentials(item) if isinstance(item, dict) else []
    return own + [secret for child in children for secret in nested_credentials(child)]


class Secrets:
    """Credentials to mask, in the spellings that an echo has: plain, escaped for JSON and escaped for a URL."""

    def __init__(self, secrets: Iterable[str | None] = ()) -> None:
        self._secrets = tuple(filter(None, secrets))

    def plus(self, secrets: Iterable[str]) -> "Secrets":
        """These secrets and more."""
        return Secrets([*self._secrets, *secrets])

    def __repr__(self) -> str:
        return f"<{len(self._secrets)} secrets>"

    def mask(self, item: Any) -> Any:
        """A copy of the text or JSON value with `***` for each secret."""
        spellings = {spelling for secret in self._secrets for spelling in _spellings(secret)}
        if not spellings:
            return item
        pattern = "|".join(
            re.escape(text) if len(text) >= _DISTINCTIVE else rf"(?<![\w-]){re.escape(text)}(?![\w-])"
            for text in sorted(spellings, key=len, reverse=True)
        )
        return _masked(item, re.compile(pattern))

    def message(self, text: str, request: DecisionRequest | None = None) -> str:
        """Someone else's text as one printable line of bounded length, with no secret and no echo of the state."""
        text = _QUOTED_INPUT.sub("...", self.mask(text)[: 2 * MAX_MESSAGE_CHARS])
        if request is not None:
            state = request.encoded_state
            spellings = {state.text, state.data[1:-1].decode()}
            if '\\"' in text:  # some dialects send a JSON state inside a string
                spellings.add(dumps(state.text)[1:-1].decode())
            if r"\u" in text:  # Python's servers escape whatever is not ASCII
                spellings.add(json.dumps(state.value, separators=(",", ":"))[1:-1])
            for spelling in spellings:
                text = _without_state(self.mask(spelling), text)
        text = printable(" ".join(text.split()))
        return text if len(text) <= MAX_MESSAGE_CHARS else text[: MAX_MESSAGE_CHARS - 3] + "..."

    def masked_error(self, error: DecisionError, request: DecisionRequest | None) -> DecisionError:
        """An error that was made from someone else's text, with no secret in it and no state in its message."""
        message = self.message(error.message, request)
        return error.replace(message=message, detail=self.mask(error.detail), request_id=self.mask(error.request_id))


def _spellings(secret: str) -> tuple[str, ...]:
    escaped = dumps(secret).decode()[1:-1]
    return secret, escaped, escaped.replace("/", r"\/"), quote(secret, safe="")


def _masked(item: Any, secrets: re.Pattern[str]) -> Any:
    if isinstance(item, str):
        return secrets.sub("***", item)
    if isinstance(item, dict):
        return {_masked(name, secrets): _masked(member, secrets) for name, member in item.items()}
    if isinstance(item, list):
        return [_masked(entry, secrets) for entry in item]
    return item


def _without_state(state: str, text: str) -> str:
    """The text with `[state]` for the whole state, and for each long run of it."""
    if len(state) >= _DISTINCTIVE:
        text = text.replace(state, "[state]")
    kept, done = "", 0
    for start in range(0, len(text) - _WINDOW + 1, _STRIDE):
        if start >= done and (found := state.find(text[start : start + _WINDOW])) >= 0:
            shift, end = found - start, start + _WINDOW
            while start > done and start + shift > 0 and text[start - 1] == state[start + shift - 1]:
                start -= 1
            while end < len(text) and end + shift < len(state) and text[end] == state[end + shift]:
                end += 1
            kept, done = f"{kept}{text[done:start]}[state]", end
    return kept + text[done:]
