"""What a type says about its options through pydantic, read from its JSON schema as pydantic-ai reads it.

A described option is a `const` with a `description`. `Field(description=...)` on a `Literal` gives one, and so do
pydantic-ai's `BoolCriteria`, `Choices`, `Rubric`, `UseEnumMemberDocstrings` and `UseAsRubric`.
"""

import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

from pydantic_core import PydanticSerializationError

_LISTING_KEYWORDS = {"const", "enum", "anyOf", "$ref", "items"}


class Described(NamedTuple):
    """The options in a schema, by JSON value, each with its description or None."""

    options: dict[Any, str | None]
    is_closed: bool = False
    """Whether the schema allows no value but these."""
    is_scale: bool = False
    """Whether they are described whole numbers with no gap, which start at 0 or have their bounds declared."""
    is_array: bool = False
    """Whether they are the items of an array."""
    limits_count: bool = False
    """Whether that array has a least or a greatest length."""
    description: str | None = None
    """What the type says of all its options together."""


def describe_type(hint: Any) -> Described:
    """What pydantic knows of the type's options. If pydantic is not yet imported, the type cannot have told it any."""
    if "pydantic" not in sys.modules:
        return Described({})
    from pydantic import PydanticUserError, TypeAdapter
    from pydantic.json_schema import GenerateJsonSchema

    generator = GenerateJsonSchema
    if "pydantic_ai" in sys.modules:  # only its generator reads the docstrings of an enum's members
        from pydantic_ai.tools import GenerateToolJsonSchema

        generator = GenerateToolJsonSchema
    try:
        schema = TypeAdapter(hint).json_schema(schema_generator=generator)
    except (PydanticUserError, PydanticSerializationError):  # a type or an enum's value that has no JSON form
        return Described({})
    definitions = schema.get("$defs", {})
    parts = [*_parts(schema, definitions, None)]
    everything = _values(schema, definitions) - {None}

    def has_every_option(part: dict[str, Any]) -> bool:
        return len(everything) > 1 and _values(part, definitions) >= everything

    options: dict[Any, str | None] = {}
    for part, description in parts:
        options.update(dict.fromkeys(_listed(part), None if description and has_every_option(part) else description))
    overall = next((part["description"] for part, _ in parts if "description" in part and has_every_option(part)), None)
    arrays = sum(part.get("type") == "array" for part, _ in parts)
    is_closed = arrays < 2 and all(part.get("type") == "null" or part.keys() & _LISTING_KEYWORDS for part, _ in parts)
    levels = [value for value in options if value is not None]
    is_scale = len(levels) > 1 and all(type(level) is int and options[level] for level in levels)
    if is_scale:
        bounds = min(levels), max(levels)
        declared = any((part.get("minimum"), part.get("maximum")) == bounds for part, _ in parts)
        is_scale = bounds[1] - bounds[0] + 1 == len(levels) and (declared or bounds[0] == 0)
    return Described(options, is_closed, is_scale, arrays > 0, "minItems" in schema or "maxItems" in schema, overall)


def _listed(schema: dict[str, Any]) -> list[Any]:
    """The options that the schema itself lists."""
    values = (
        [None] if schema.get("type") == "null" else [schema["const"]] if "const" in schema else schema.get("enum", [])
    )
    return [value for value in values if not isinstance(value, dict | list)]


def _values(schema: dict[str, Any], definitions: dict[str, Any]) -> set[Any]:
    """The options of the schema and of each one in it."""
    return {value for part, _ in _parts(schema, definitions, None) for value in _listed(part)}


def _parts(
    schema: dict[str, Any], definitions: dict[str, Any], description: str | None, seen: tuple[str, ...] = ()
) -> Iterator[tuple[dict[str, Any], str | None]]:
    """The schema and each one in it, with the description that it has as one alternative of a union."""
    yield schema, description
    if (name := schema.get("$ref", "").rpartition("/")[2]) in definitions and name not in seen:
        yield from _parts(definitions[name], definitions, description, (*seen, name))
    if isinstance(schema.get("items"), dict):
        yield from _parts(schema["items"], definitions, None, seen)
    for alternative in schema.get("anyOf", ()):
        yield from _parts(alternative, definitions, alternative.get("description"), seen)
