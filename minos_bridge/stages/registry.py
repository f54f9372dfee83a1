"""The built-in stages. One row gives a stage its builder method and its section of `minos.json`.

Each setting is the stage's argument of the same name. The rows are in the advised order, outermost first.
"""

import inspect
import logging
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Concatenate, NamedTuple, ParamSpec

from .._core import settings
from .._core.settings import (
    Reader,
    Reference,
    duration,
    listed,
    named,
    number,
    section,
    switch,
    text,
    text_unless_blank,
    whole,
)
from ..minos import DecisionClient
from .caching import CachingDecisionClient
from .escalation import EscalatingDecisionClient
from .fallback import FallbackDecisionClient, FallbackStep
from .hedging import HedgingDecisionClient
from .logs import LoggingDecisionClient
from .rate_limiting import RateLimitingDecisionClient
from .recording import RecordingDecisionClient
from .retry import RetryingDecisionClient
from .shadow import ShadowOptions
from .spend_limit import SpendLimitingDecisionClient
from .telemetry import OpenTelemetryDecisionClient

if TYPE_CHECKING:
    from .builder import DecisionClientBuilder

P = ParamSpec("P")


class Stage(NamedTuple):
    """How `minos.json` declares a stage. `build` takes the inner client, its declared name and the settings."""

    read: Reader
    build: Callable[..., DecisionClient]


STAGES: dict[str, Stage] = {}
"""The stages by the name of their section, outermost first."""


def _register(
    stage: Callable[Concatenate[DecisionClient, P], DecisionClient],
    name: str,
    read: Reader,
    build: Callable[..., DecisionClient] | None = None,
) -> Callable[Concatenate["StageMethods", P], "DecisionClientBuilder"]:
    """Add the stage to `STAGES`, and return its builder method, which takes the stage's arguments except `inner`."""
    untyped: Callable[..., DecisionClient] = stage
    STAGES[name] = Stage(settings.optional(read), build or (lambda inner, _, **options: untyped(inner, **options)))

    def method(self: "StageMethods", /, *args: P.args, **options: P.kwargs) -> "DecisionClientBuilder":
        return self.use(lambda inner: stage(inner, *args, **options))

    inner, *others = inspect.signature(stage).parameters.values()
    method.__signature__ = inspect.Signature([inner.replace(name="self", annotation=inner.empty), *others])  # type: ignore[attr-defined]
    method.__doc__ = f"Add a `{stage.__name__}`.\n\n{inspect.getdoc(stage)}"
    return method


# A declared stage closes the other clients that it asks, since they were built for it.


def _recording(inner: DecisionClient, _: str, path: str, shadow: dict[str, Any] | None = None) -> DecisionClient:
    if shadow is None:
        return RecordingDecisionClient(inner, path)
    options = {**shadow, "candidate": shadow["candidate"].client, "close_candidate": True}
    return RecordingDecisionClient(inner, path, shadow=ShadowOptions(**options))


_SHADOW = section(
    "Candidate",
    "DailyCap",
    Candidate=Reference.read,
    DailyCap=whole,
    SampleRate=number,
    Timeout=duration,
    MaxConcurrent=whole,
    Model=text_unless_blank,
)


def _escalation(inner: DecisionClient, name: str, target: Reference, **options: Any) -> DecisionClient:
    return EscalatingDecisionClient(
        inner, target.client, target_name=target.name, primary_name=name, close_target=True, **options
    )


def _fallback(inner: DecisionClient, name: str, steps: list[dict[str, Any]], **options: Any) -> DecisionClient:
    built = [
        FallbackStep(step["client"].client, name=step["client"].name, expected_latency=step.get("expected_latency", 0))
        for step in steps
    ]
    return FallbackDecisionClient(inner, *built, primary_name=name, close_steps=True, **options)


def _hedging(inner: DecisionClient, name: str, target: Reference | None = None, **options: Any) -> DecisionClient:
    if target is not None and target.name != name:
        options.update(target=target.client, target_name=target.name, close_target=True)
    return HedgingDecisionClient(inner, primary_name=name, **options)


def _price(setting: Any, place: str) -> Any:
    read = section("InputPerMillion", "OutputPerMillion", InputPerMillion=number, OutputPerMillion=number)
    price = read(setting, place)
    return price["input_per_million"], price["output_per_million"]


def _step(setting: Any, place: str) -> Any:
    read = section("Client", Client=Reference.read, ExpectedLatency=duration)
    return read({"Client": setting} if isinstance(setting, str) else setting, place)


def _file_or(read: Reader) -> Reader:
    return lambda setting, place: (settings.file_path if isinstance(setting, str) else read)(setting, place)


RETRY_SETTINGS = {"MaxRetries": whole, "InitialBackoff": duration, "MaxRetryDelay": duration, "Jitter": switch}
RATE_SETTINGS = {
    "PerSecond": number,
    "PerMinute": number,
    "TokensPerMinute": number,
    "Concurrency": whole,
    "MaxWait": duration,
    "AllowBursts": switch,
}
SPEND_SETTINGS = {
    "MaxCost": number,
    "MaxTokens": whole,
    "MaxCalls": whole,
    "Per": duration,
    "Prices": _file_or(named(_price)),
}
_SHARING = {"RedisUrl": text_unless_blank, "Name": text}


class StageMethods(ABC):
    """The methods of `DecisionClientBuilder` that add a built-in stage."""

    @abstractmethod
    def use(self, factory: Callable[[DecisionClient], DecisionClient]) -> "DecisionClientBuilder":
        """Add a stage."""

    use_recording = _register(
        RecordingDecisionClient, "Recording", section("Path", Path=settings.file_path, Shadow=_SHADOW), _recording
    )
    use_open_telemetry = _register(OpenTelemetryDecisionClient, "Telemetry", section())
    use_logging = _register(
        LoggingDecisionClient, "Logging", section(Logger=lambda name, place: logging.getLogger(text(name, place)))
    )
    use_caching = _register(
        CachingDecisionClient,
        "Cache",
        section(
            Expiration=duration,
            MaxEntries=whole,
            MaxBytes=whole,
            RedisUrl=text_unless_blank,
            RedisTimeout=duration,
            KeyPrefix=text,
            Scope=text,
            SharedByCallers=switch,
        ),
    )
    use_escalation = _register(
        EscalatingDecisionClient,
        "Escalation",
        section(
            "Target",
            Target=Reference.read,
            DefaultThreshold=number,
            Thresholds=_file_or(named(number)),
            ExpectedLatency=duration,
            Budget=duration,
        ),
        _escalation,
    )
    use_fallback = _register(
        FallbackDecisionClient,
        "Fallback",
        section("Steps", Steps=listed(_step), Overtake=switch, Budget=duration),
        _fallback,
    )
    use_spend_limit = _register(SpendLimitingDecisionClient, "SpendLimit", section(**SPEND_SETTINGS, **_SHARING))
    use_hedging = _register(
        HedgingDecisionClient, "Hedging", section(Target=Reference.read, MaxExtra=number, Delay=duration), _hedging
    )
    use_rate_limiting = _register(RateLimitingDecisionClient, "RateLimiting", section(**RATE_SETTINGS, **_SHARING))
    use_retries = _register(RetryingDecisionClient, "Retries", section(**RETRY_SETTINGS))
