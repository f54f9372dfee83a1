"""One call to a chat model: what it may ask for, what a rejection teaches, and the Chat Completions dialect.

A call travels through the ordinary client and its retry stage as a request with no questions and a `ChatCall` under the
extension `CHAT`. Its response has no answers, and a `Reply` under the same extension.
"""

import re
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import orjson

from .._core.jsons import dumps
from ..minos import (
    DecisionError,
    DecisionErrorKind,
    DecisionImage,
    DecisionRequest,
    DecisionResponse,
    DecisionUsage,
    QuestionSet,
)
from .answers import invalid
from .base import Wire, image_marks, merged, read_text, read_usage, refuse_members
from .errors import member, objects
from .prompts import SYSTEM, Prompt, Reply
from .systemone import read_cost

CHAT = "minos.chat"
NO_QUESTIONS = QuestionSet({})

OLLAMA_FINGERPRINT = "fp_ollama"
"""The `system_fingerprint` of Ollama's replies."""

TOP_LOGPROBS = 20
"""The alternatives that a letter call asks for, which is the most that the usual servers list."""

LETTER_TOKENS = 16
"""The output limit of a letter call. OpenAI rejects a lower one."""

# The members that a call can do without, each with the words by which a server's rejection names it.
_OPTIONAL = {
    "max_tokens": "max_tokens",
    "max_completion_tokens": "max_completion_tokens",
    "temperature": "temperature",
    "reasoning_effort": "reasoning|does not support think",
    "chat_template_kwargs": "chat_template_kwargs|enable_thinking",
    "response_format": "response_format|json.?schema|structured.output|grammar",
}
_TOKEN_LIMITS = frozenset({"max_tokens", "max_completion_tokens"})
_REASONING_SWITCHES = frozenset({"reasoning_effort", "chat_template_kwargs"})
_NAMES_LOGPROBS = re.compile(r"log.?prob")
_NAMES_CAP = re.compile(r"(?:equal to|<=|at most|max(?:imum)?\b\D{0,20}|between \d+ and|\[[01], ?) ?(\d{1,3})\b")
_OWN_MEMBERS = frozenset({"messages", "stream", "n", "logprobs", "top_logprobs", "response_format"})
_BEFORE_CONTENT = b'{"messages":[{"role":"system","content":%b},{"role":"user","content":' % dumps(SYSTEM)


class Features(NamedTuple):
    """What a model is taken to accept: how many alternatives a token (0 for none), and which optional members."""

    top_logprobs: int
    members: frozenset[str]

    @classmethod
    def of(cls, *members: str, top_logprobs: int = TOP_LOGPROBS) -> "Features":
        """These members, and those that every model is offered."""
        return cls(top_logprobs, frozenset({"temperature", "response_format", *members}))

    def without(self, names: Collection[str]) -> "Features":
        """These features, less those members. The two names of the token limit go together."""
        dropped = {*names} if _TOKEN_LIMITS.isdisjoint(names) else {*names, *_TOKEN_LIMITS}
        return self._replace(members=self.members - dropped)


class StateText:
    """The text that starts each of a request's calls. It may be long, so the calls share its JSON too."""

    __slots__ = ("_json", "text")

    def __init__(self, text: str) -> None:
        self.text, self._json = text, b""

    def json_with(self, ending: str) -> tuple[memoryview, bytes]:
        """The JSON string of this text and the ending, in two pieces."""
        self._json = self._json or orjson.dumps(self.text)
        return memoryview(self._json)[:-1], orjson.dumps(ending)[1:]


class ChatCall(NamedTuple):
    """The state's text, what follows it, and what may be asked for."""

    state: StateText
    prompt: Prompt
    features: Features

    @property
    def members(self) -> dict[str, Any]:
        """The call's settings, by their names in Chat Completions."""
        members: dict[str, Any] = {
            "temperature": 0,
            "reasoning_effort": "none",
            "chat_template_kwargs": {"enable_thinking": False},
        }
        if (schema := self.prompt.schema) is None:
            members |= {"max_tokens": LETTER_TOKENS, "max_completion_tokens": LETTER_TOKENS}
        else:
            described = {"name": "probabilities", "strict": True, "schema": schema}
            members["response_format"] = {"type": "json_schema", "json_schema": described}
        members = {name: value for name, value in members.items() if name in self.features.members}
        return members if schema else members | {"logprobs": True, "top_logprobs": self.features.top_logprobs}

    def parts(self, request: DecisionRequest) -> list[str | DecisionImage]:
        """The user's message for a request with images. If the text refers to any, each image follows its mark."""
        marks, text = image_marks(request), self.state.text + self.prompt.text
        parts: list[str | DecisionImage] = [*request.images]
        if any(mark in text for mark in marks):
            parts = [part for mark, image in zip(marks, request.images, strict=True) for part in (f"{mark}:", image)]
        return [self.state.text, *parts, self.prompt.text]

    def after_rejection(self, error: DecisionError, *, may_guess: bool) -> Features | None:
        """The features to ask with next, or None if the error is not about them. Each step asks for less.

        The server's own words say what it rejects. If they do not and `may_guess`, the likeliest cause is dropped.
        """
        if error.status_code not in (400, 403, 422) or error.kind is DecisionErrorKind.REFUSED:
            return None
        features, sent = self.features, self.members.keys() & _OPTIONAL.keys()
        said = f"{member(error.detail, 'error', 'param')} {error.message}".lower()
        named = {name for name in sent if re.search(_OPTIONAL[name], said)}
        if self.prompt.schema is None and _NAMES_LOGPROBS.search(said):
            cap = int(found[1]) if (found := _NAMES_CAP.search(said)) else 0
            return features._replace(top_logprobs=cap if 1 < cap < features.top_logprobs else 0)
        if "max_tokens" in named and "max_completion_tokens" in said:
            return features._replace(members=features.without(named).members | {"max_completion_tokens"})
        if named:
            return features.without(named)
        if not may_guess or error.status_code == 403:
            return None
        if switches := sent & _REASONING_SWITCHES:
            return features.without(switches)
        if self.prompt.schema is None:
            return features._replace(top_logprobs=0)
        return features.without(sent) if sent else None


def reply_response(
    reply: Reply, model: str | None, id: str | None, usage: DecisionUsage | None, provider: str | None = None
) -> DecisionResponse:
    """The response that carries a reply."""
    return DecisionResponse(
        NO_QUESTIONS, {}, model=model, id=id, usage=usage, upstream_provider=provider, extensions={CHAT: reply}
    )


class ChatWire(Wire):
    """The Chat Completions dialect, which OpenAI defined and most servers speak."""

    transient_statuses = (409,)

    def _set_extra_body(self, members: Mapping[str, Any]) -> None:
        refuse_members(members, _OWN_MEMBERS, "a chat client sets itself")
        self.extra_body = members

    def encode(self, request: DecisionRequest, model: str) -> bytes:
        """The JSON body of the request's `ChatCall`."""
        call: ChatCall = request.extensions[CHAT]
        content: tuple[bytes | memoryview, ...]
        if request.images:
            parts = [
                {"type": "text", "text": part}
                if isinstance(part, str)
                else {"type": "image_url", "image_url": {"url": part.data_url}}
                for part in call.parts(request)
            ]
            content = (orjson.dumps(parts),)
        else:
            content = call.state.json_with(call.prompt.text)
        members = merged(call.members, self.extra_body) | ({"model": model} if model else {})
        ending = b"," + dumps(members)[1:] if members else b"}"
        return b"".join((_BEFORE_CONTENT, *content, b"}]", ending))

    def read(
        self, members: dict[str, Any], request: DecisionRequest, request_id: str | None
    ) -> DecisionResponse | DecisionError:
        """The response that carries the `Reply` in a parsed body."""
        choice = next(iter(objects(members.get("choices"))), {})
        message, finish = choice.get("message"), choice.get("finish_reason")
        if type(message) is not dict or finish == "error":
            return invalid("The response holds no chat completion.")
        content = message.get("content")
        if type(content) is list:
            content = "".join(read_text(part.get("text")) or "" for part in objects(content))
        text, tokens = read_text(content) or "", member(choice, "logprobs", "content")
        reply = Reply(
            text,
            tokens if type(tokens) is list else (),
            is_cut=finish == "length",
            is_refusal=finish == "content_filter" or bool(message.get("refusal")),
            has_thought=bool(message.get("reasoning") or message.get("reasoning_content")) or "<think>" in text,
            is_from_ollama=members.get("system_fingerprint") == OLLAMA_FINGERPRINT,
        )
        usage = members.get("usage")
        return reply_response(
            reply,
            read_text(members.get("model")),
            read_text(members.get("id")) or request_id,
            read_usage(usage, "prompt_tokens", "completion_tokens", read_cost(usage)),
            read_text(members.get("provider")),
        )
