"""`wrap`: from a third-party client to a Minos client."""

from importlib import import_module
from typing import Any

from .. import upstream
from .._core.checks import check_flag
from ..bridge import OverUpstream
from ..minos import DecisionCapabilities, DecisionClient
from ..stages.retry import RetryingDecisionClient

# A class is known by its package and its name, so finding out what an object is imports nothing.
_ADAPTERS = {
    ("typesafe_sdk", "TypeSafeClient"): ("typesafe", "TypeSafeSdk"),
    ("typesafe_sdk", "AsyncTypeSafeClient"): ("typesafe", "TypeSafeSdk"),
    ("openai", "OpenAI"): ("openai", "OpenAISdk"),
    ("openai", "AsyncOpenAI"): ("openai", "OpenAISdk"),
    ("pydantic_ai", "DecisionModel"): ("pydantic_ai", "ModelSdk"),
}
_VERSIONS = {
    "typesafe": ("typesafe-sdk", ">=0.7.6,<0.8"),
    "openai": ("openai", ">=3.30,<4"),
    "pydantic_ai": ("pydantic-ai-slim", ">=2.85,<3"),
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
) -> DecisionClient:
    """A Minos client that asks `client`, with retries and no other stage. The client's own retries are off.

    An SDK client or a model is borrowed: its settings are read now, and it is never changed or closed. An upstream
    client is closed with the result, and takes only the four retry options.

    Args:
        client: A typesafe-sdk or openai client, sync or async; a pydantic-ai `DecisionModel`; or an upstream client.
        model: The model for requests that name none.
        timeout: Seconds for one attempt, in place of the SDK's timeout. By default 60, or the SDK's if that is less.
        max_retries: Attempts after the first: 2 by default.
        initial_backoff: Seconds before the first retry; each later wait doubles.
        max_retry_delay: The longest wait before a retry.
        jitter: Whether a random share is added to each wait.
        capabilities: What the server behind an SDK client can be asked, in place of the vendor's limits.
        cache_scope: A name for what a custom transport or model reaches. Without one, a cache shares its answers
            with no other client.
        allow_truncation: Take the answers even when the server says that it cut the state.
    """
    options: dict[str, Any] = {
        "model": model,
        "timeout": timeout,
        "capabilities": capabilities,
        "cache_scope": cache_scope,
    }
    options["allow_truncation"] = check_flag(allow_truncation, "allow_truncation") or None
    return RetryingDecisionClient(
        _one_attempt(client, {name: item for name, item in options.items() if item is not None}),
        max_retries=max_retries,
        initial_backoff=initial_backoff,
        max_retry_delay=max_retry_delay,
        jitter=jitter,
    )


def _one_attempt(client: object, options: dict[str, Any]) -> DecisionClient:
    if isinstance(client, upstream.DecisionClient):
        if options:
            raise ValueError(f"{next(iter(options))} does not apply to an upstream client.")
        return OverUpstream(client)
    classes = [(base.__module__.partition(".")[0], base.__name__) for base in type(client).__mro__]
    for home, name in filter(None, map(_ADAPTERS.get, classes)):
        from .sdk import SdkDecisionClient

        try:
            return SdkDecisionClient(getattr(import_module(f".{home}", __package__), name)(client), **options)
        except (AttributeError, ImportError) as error:
            library, versions = _VERSIONS[home]
            raise RuntimeError(
                f"wrap cannot use this {type(client).__name__} ({error}). It works with {library}{versions}; "
                "install such a release, or use connect."
            ) from error
    raise TypeError(
        f"Cannot wrap a {type(client).__name__}. wrap takes a typesafe-sdk TypeSafeClient or AsyncTypeSafeClient, "
        "an openai OpenAI or AsyncOpenAI, a pydantic-ai DecisionModel, or an upstream.DecisionClient. "
        f"{next(filter(None, map(_HINTS.get, classes)), '')}".rstrip()
    )
