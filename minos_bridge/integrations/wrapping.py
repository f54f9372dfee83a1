"""`wrap`: from a function or a third-party client to a Minos client."""

from collections.abc import Iterable, Mapping
from importlib import import_module
from typing import TYPE_CHECKING, Any

from .. import upstream
from .._core.checks import check_flag
from ..bridge import OverUpstream
from ..minos import DecisionCapabilities, DecisionClient
from ..providers import ChatDecisionClient, ChatOptions
from ..stages.retry import RetryingDecisionClient

if TYPE_CHECKING:
    from .sdk import Sdk

# A class is known by its package and its name, so finding out what an object is imports nothing.
_ADAPTERS = {
    ("typesafe_sdk", "TypeSafeClient"): ("typesafe", "TypeSafeSdk"),
    ("typesafe_sdk", "AsyncTypeSafeClient"): ("typesafe", "TypeSafeSdk"),
    ("openai", "OpenAI"): ("openai", "OpenAISdk"),
    ("openai", "AsyncOpenAI"): ("openai", "OpenAISdk"),
    ("pydantic_ai", "DecisionModel"): ("pydantic_ai", "ModelSdk"),
    ("pydantic_ai", "Model"): ("language_models", "LanguageModelSdk"),
}
_VERSIONS = {
    "typesafe": ("typesafe-sdk", ">=0.7.6,<0.8"),
    "openai": ("openai", ">=3.30,<4"),
    "pydantic_ai": ("pydantic-ai-slim", ">=2.85,<3"),
    "language_models": ("pydantic-ai-slim", ">=2.85,<3"),
}
"""The releases whose private attributes are known. Another release is refused only if they are not there."""

_HINTS = {
    ("pydantic_ai", "FallbackModel"): "Wrap each of its `models`, and join them with `use_fallback`.",
    ("pydantic_ai", "WrapperModel"): "Wrap the model inside it, its `wrapped`.",
    ("pydantic_ai", "Agent"): "Wrap its `model`.",
    ("minos_bridge", "DecisionClient"): "It is a Minos client already.",
    ("builtins", "str"): "For a provider's name, call `connect`.",
    ("builtins", "type"): "Pass an instance, not the class.",
}


def wrap(
    client: object,
    *,
    model: str | None = None,
    timeout: float | None = None,
    max_retries: int | None = None,
    initial_backoff: float | None = None,
    max_retry_delay: float | None = None,
    jitter: bool | None = None,
    capabilities: DecisionCapabilities | None = None,
    cache_scope: str | None = None,
    allow_truncation: bool = False,
    chat: bool | ChatOptions | Mapping[str, Any] | None = None,
) -> DecisionClient:
    """A Minos client that asks `client`, with retries and no other stage. The client's own retries are off.

    An SDK client or a model is borrowed: its settings are read now, and it is never changed or closed. An upstream
    client is closed with the result, and takes only the four retry options.

    Args:
        client: A function of `(state, questions)`, plain or async; a typesafe-sdk or openai client, sync or async; a
            pydantic-ai decision model or language model; or an upstream client.
        model: The model for requests that name none. For a function, the name that its answers carry.
        timeout: Seconds for one attempt, in place of the SDK's timeout. By default 60, or the SDK's if that is less.
        max_retries: Attempts after the first: 2 by default.
        initial_backoff: Seconds before the first retry; each later wait doubles.
        max_retry_delay: The longest wait before a retry.
        jitter: Whether a random share is added to each wait.
        capabilities: What the server behind an SDK client can be asked, in place of the vendor's limits.
        cache_scope: A function's version, or a name for what a custom transport or model reaches. Without one, a
            cache shares its answers with no other client.
        allow_truncation: Take the answers even when the server says that it cut the state.
        chat: How a language model is asked: `ChatOptions`, as an instance or a mapping.
    """
    options: dict[str, Any] = {
        "model": model,
        "timeout": timeout,
        "capabilities": capabilities,
        "cache_scope": cache_scope,
    }
    options["allow_truncation"] = check_flag(allow_truncation, "allow_truncation") or None
    options["chat"] = None if chat is None else ChatOptions.of(chat)
    options = {name: item for name, item in options.items() if item is not None}
    inner, sdk = _one_attempt(client, options)
    retrying = RetryingDecisionClient(
        inner,
        max_retries=max_retries,
        initial_backoff=initial_backoff,
        max_retry_delay=max_retry_delay,
        jitter=jitter,
    )
    return ChatDecisionClient(retrying, options["chat"], sdk.features) if sdk and sdk.features else retrying


def _one_attempt(client: object, options: dict[str, Any]) -> tuple[DecisionClient, "Sdk | None"]:
    """The client under the retry stage, and its `Sdk` if it has one. A language model's `options` gain `chat`."""
    if isinstance(client, upstream.DecisionClient):
        _refuse(options, "an upstream client")
        return OverUpstream(client), None
    classes = [(base.__module__.partition(".")[0], base.__name__) for base in type(client).__mro__]
    for home, name in filter(None, map(_ADAPTERS.get, classes)):
        from .sdk import SdkDecisionClient

        try:
            module = import_module(f".{home}", __package__)
            if home != "language_models":
                _refuse(options.keys() & {"chat"}, f"a {type(client).__name__}; for a chat model, use connect")
            elif module.holds_decision_model(client):
                break
            else:
                options.setdefault("chat", ChatOptions())
            sdk = getattr(module, name)(client)
            return SdkDecisionClient(sdk, **options), sdk
        except (AttributeError, ImportError) as error:
            library, versions = _VERSIONS[home]
            raise RuntimeError(
                f"wrap cannot use this {type(client).__name__} ({error}). It works with {library}{versions}; "
                "install such a release, or use connect."
            ) from error
    hint = next(filter(None, map(_HINTS.get, classes)), "")
    if callable(client) and not hint:
        from .functions import FunctionDecisionClient

        _refuse(options.keys() & {"chat", "allow_truncation"}, "a function")
        return FunctionDecisionClient(client, **options), None
    raise TypeError(
        f"Cannot wrap a {type(client).__name__}. wrap takes a function of (state, questions), a typesafe-sdk "
        "TypeSafeClient or AsyncTypeSafeClient, an openai OpenAI or AsyncOpenAI, a pydantic-ai DecisionModel or "
        f"language model, or an upstream.DecisionClient. {hint}".rstrip()
    )


def _refuse(options: Iterable[str], subject: str) -> None:
    for name in options:
        raise ValueError(f"{name} does not apply to {subject}.")
