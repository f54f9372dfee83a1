"""Every setting of `minos.json`. Each is the argument of the same name to `connect` or to a stage."""

from typing import Any

from ..minos import QuestionKind
from ..providers import PROVIDERS
from .binding import (
    Reader,
    choices,
    duration,
    find,
    listed,
    named,
    number,
    section,
    switch,
    text,
    text_unless_blank,
    whole,
)

# Minos.NET assumes no limits for the Semantic Router, which is another server than the `vllm` provider.
PROVIDER_NAMES = {**{name: name for name in PROVIDERS}, "Custom": "systemone", "VllmSemanticRouter": "systemone"}

_KINDS = {**{kind.title(): [kind] for kind in QuestionKind}, "All": [*QuestionKind]}


def _one_of(table: dict[str, Any], given: Any, place: str) -> Any:
    if (name := find(spelt := text(given, place), table)) is None:
        raise ValueError(f"{place} has an unknown name. {choices(spelt, table)}")
    return table[name]


def _kinds(given: Any, place: str) -> list[QuestionKind]:
    names = given.split(",") if isinstance(given, str) else listed(text)(given, place)
    return [kind for name in names for kind in _one_of(_KINDS, name, place)]


_RETRIES = {"MaxRetries": whole, "InitialBackoff": duration, "MaxRetryDelay": duration, "Jitter": switch}

_PROVIDER = section(
    Provider=lambda given, place: _one_of(PROVIDER_NAMES, given, place),
    Model=text,
    ApiKey=text_unless_blank,
    BaseAddress=text,
    Path=text_unless_blank,
    Timeout=duration,
    **_RETRIES,
    UseStandardPipeline=switch,
    Capabilities=section(
        QuestionKinds=_kinds,
        MaxQuestions=whole,
        MinChoiceOptions=whole,
        MaxChoiceOptions=whole,
        MinScoreLevels=whole,
        MaxScoreLevels=whole,
        SupportsImages=switch,
        SupportsModelListing=switch,
    ),
    ProviderPreferences=section(ZeroDataRetention=switch, DenyDataCollection=switch),
    Headers=named(text),
    AllowInsecureHttp=switch,
    ImageForm=text,
    AccountId=text,
)


def _provider(given: Any, place: str) -> dict[str, Any]:
    """A section as the arguments of `connect`."""
    options: dict[str, Any] = _PROVIDER(given, place)
    options |= options.pop("provider_preferences", {})
    if "base_address" in options:
        options["base_url"] = options.pop("base_address")
    if not options.pop("use_standard_pipeline", True):
        options["max_retries"] = 0
    return options


def _stage(*required: str, **readers: Reader) -> Reader:
    """A stage's settings; or true, for its defaults; or false, to leave it out."""
    settings = section(*required, **readers)

    def read(given: Any, place: str) -> Any:
        if isinstance(given, dict):
            return settings(given, place)
        if str(given).strip().lower() not in ("true", "false"):
            raise ValueError(f"{place} must be an object of settings, true or false.")
        return settings({}, place) if switch(given, place) else None

    return read


_STEP = section("Client", Client=text, ExpectedLatency=duration)


def _step(given: Any, place: str) -> Any:
    return _STEP({"Client": given} if isinstance(given, str) else given, place)


_PIPELINE = section(
    "Client",
    Client=text,
    Recording=_stage("Path", Path=text_unless_blank),
    Telemetry=_stage(),
    Logging=_stage(Logger=text),
    Cache=_stage(
        Expiration=duration,
        MaxEntries=whole,
        MaxBytes=whole,
        RedisUrl=text_unless_blank,
        RedisTimeout=duration,
        KeyPrefix=text,
        Scope=text,
    ),
    Escalation=_stage(
        "Target",
        Target=text,
        DefaultThreshold=number,
        Thresholds=named(number),
        ExpectedLatency=duration,
        Budget=duration,
    ),
    Fallback=_stage("Steps", Steps=listed(_step), Budget=duration),
    Retries=_stage(**_RETRIES),
)

MINOS = section(Active=text_unless_blank, Providers=named(_provider), Pipelines=named(_PIPELINE))
"""Reads the file's `Minos` member."""
