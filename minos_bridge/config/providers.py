"""The settings of a provider in `minos.json`. Each is the argument of the same name to `connect`."""

from typing import Any

from .._core.settings import (
    choices,
    duration,
    find,
    listed,
    named,
    optional,
    section,
    switch,
    text,
    text_unless_blank,
    whole,
)
from ..minos import QuestionKind
from ..providers import PROVIDERS
from ..stages.registry import RETRY_SETTINGS

# Minos.NET assumes no limits for the Semantic Router, which is another server than the `vllm` provider.
PROVIDER_NAMES = {**{name: name for name in PROVIDERS}, "Custom": "systemone", "VllmSemanticRouter": "systemone"}

_KINDS = {**{kind.title(): [kind] for kind in QuestionKind}, "All": [*QuestionKind]}


def _one_of(table: dict[str, Any], value: Any, place: str) -> Any:
    if (name := find(spelling := text(value, place), table)) is None:
        raise ValueError(f"{place} has an unknown name. {choices(spelling, table)}")
    return table[name]


def _kinds(value: Any, place: str) -> list[QuestionKind]:
    names = value.split(",") if isinstance(value, str) else listed(text)(value, place)
    return [kind for name in names for kind in _one_of(_KINDS, name, place)]


def _json_object(value: Any, place: str) -> dict[str, Any]:
    """A vendor's own options, whose names and values pass as they are written."""
    if not isinstance(value, dict):
        raise ValueError(f"{place} must be an object.")
    return value


_PROVIDER = section(
    Provider=lambda value, place: _one_of(PROVIDER_NAMES, value, place),
    Model=text,
    Chat=optional(
        section(Probabilities=lambda value, place: text(value, place).lower(), Orders=whole, Concurrency=whole)
    ),
    ApiKey=text_unless_blank,
    BaseAddress=text,
    Path=text_unless_blank,
    Timeout=duration,
    **RETRY_SETTINGS,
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
    ExtraBody=_json_object,
    AllowInsecureHttp=switch,
    AllowTruncation=switch,
    ImageForm=text,
    AccountId=text,
)


def read_provider(value: Any, place: str) -> dict[str, Any]:
    """A section as the arguments of `connect`."""
    options: dict[str, Any] = _PROVIDER(value, place)
    options |= options.pop("provider_preferences", {})
    if "base_address" in options:
        options["base_url"] = options.pop("base_address")
    if not options.pop("use_standard_pipeline", True):
        options["max_retries"] = 0
    return options
