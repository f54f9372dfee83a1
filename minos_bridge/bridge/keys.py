"""The keys under which a value crosses when the other API has no field for it.

`minos.` keys go in upstream's `additional_properties`, and `upstream.` keys in Minos's `extensions`. What is saved
under such a key is called a stash. Two rules apply:

- Apart from the seven keys that Minos.NET always writes, a stash holds only what the reverse conversion could not
  rebuild, and is removed when it is read. So ten crossings leave the same keys as one.
- A real field overrides a stash. If middleware edits the field so that the stash no longer fits, it is dropped.
"""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from .._core.checks import check_properties
from .._core.frozen import EMPTY, FrozenDict

T = TypeVar("T")

# On answers and responses, as Minos.NET writes them.
CHOSEN_LEVEL = "minos.chosenLevel"
CONFIDENCE = "minos.confidence"
PROBABILITY_SOURCE = "minos.probabilitySource"
UPSTREAM_PROVIDER = "minos.upstreamProvider"
PATH = "minos.path"
COST = "minos.cost"
IS_CACHED = "minos.isCached"

ASSUMED_CONFIDENCE = "minos.assumedConfidence"
EXTENSIONS = "minos.extensions"
EXTRAS_READ = "minos.extrasRead"

# In the options, only for a client that reads them.
JSON_CONTENT = "minos.jsonContent"
JSON_CRITERIA = "minos.jsonCriteria"
UNDESCRIBED = "minos.undescribed"
EXAMPLES = "minos.examples"
NOT_FOR = "minos.notFor"
IMAGES = "minos.images"
RETRY_ATTEMPT = "minos.retryAttempt"
DEADLINE = "minos.deadline"

# In Minos's extensions.
LEVEL_IDS = "upstream.levelIds"
FACTORY = "upstream.rawRepresentationFactory"
PROPERTIES = "upstream.properties"
PRECISION = "upstream.precision"
NULL_SCORE = "upstream.nullScore"
ABSENT = "upstream.absent"
PROVENANCE = "upstream.provenance"
USAGE = "upstream.usage"

ALL = tuple(key for key in list(globals().values()) if isinstance(key, str) and key.startswith(("minos.", "upstream.")))
"""Every key above."""


class MalformedKey(ValueError):
    """A `minos.` key holds what no adapter writes. The message names the key and never the value."""

    def __init__(self, key: str) -> None:
        super().__init__(f"The property {key!r} is malformed.")


def take(members: dict[str, Any], key: str, read: Callable[[Any, str], T]) -> T | None:
    """Remove a `minos.` key and return its checked value, or None if it is not there."""
    if key not in members:
        return None
    try:
        return read(members.pop(key), key)
    except (TypeError, ValueError):
        raise MalformedKey(key) from None


def into_extensions(properties: dict[str, Any], stash: Mapping[str, Any] | None) -> Mapping[str, Any] | None:
    """The Minos extensions for a stash and for the upstream properties that no field has taken.

    Those properties are the user's own extensions, under `minos.extensions`, and a provider's own properties.
    """
    if not properties:
        return stash
    extensions = {**(take(properties, EXTENSIONS, check_properties) or EMPTY), **(stash or EMPTY)}
    if properties:
        extensions[PROPERTIES] = FrozenDict(properties)
    return FrozenDict(extensions)


def into_properties(extensions: dict[str, Any], properties: dict[str, Any]) -> dict[str, Any]:
    """The inverse of `into_extensions`: adds to `properties` the extensions that remain after the stashes."""
    foreign = extensions.pop(PROPERTIES, None)
    if extensions:
        properties[EXTENSIONS] = FrozenDict(extensions)
    if foreign is not None and isinstance(foreign, Mapping) and all(isinstance(key, str) for key in foreign):
        properties.update({key: item for key, item in foreign.items() if key not in properties})
    return properties


def listed(stash: object, key: str) -> bool:
    """Whether a stashed list has the key."""
    return isinstance(stash, list) and key in stash
