"""Rules for how the model that an endpoint reports relates to the one that was asked for."""

import re
from collections.abc import Callable
from typing import NamedTuple


class ModelRule(NamedTuple):
    """A sentence for the report, and the test of `(requested, reported)` that it describes."""

    description: str
    matches: Callable[[str, str], bool]


_ALIAS = re.compile(r"(.*-)[A-Za-z]+")
_VENDOR = re.compile("^~?typesafe/")


def _same_family(requested: str, reported: str) -> bool:
    alias = _ALIAS.fullmatch(requested)
    return reported == requested or bool(alias and re.match(f"{re.escape(alias[1])}[0-9]", reported))


def _same_family_with_vendor(requested: str, reported: str) -> bool:
    return bool(_VENDOR.match(reported)) and _same_family(_VENDOR.sub("", requested), _VENDOR.sub("", reported))


TYPESAFE_RULE = ModelRule(
    "The model asked for, or for an alias such as jev-latest a version of the same family.", _same_family
)
"""How TypeSafe names the model that answered."""

OPENROUTER_RULE = ModelRule(
    "typesafe/ or ~typesafe/, then the model asked for, or for an alias a version of the same family.",
    _same_family_with_vendor,
)
"""How OpenRouter names the TypeSafe model that answered."""


def rule_for(provider: str, model: str | None) -> ModelRule | None:
    """The provider's rule. OpenRouter's is known only for TypeSafe's models."""
    if provider == "openrouter" and "/" not in _VENDOR.sub("", model or ""):
        return OPENROUTER_RULE
    return TYPESAFE_RULE if provider == "typesafe" else None
