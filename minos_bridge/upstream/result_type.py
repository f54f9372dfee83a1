"""What the typed layer needs to know of a pydantic model or a dataclass. It never imports pydantic itself."""

import dataclasses
import inspect
from collections.abc import Mapping
from enum import Enum, Flag
from typing import Annotated, Any, Literal, NamedTuple, get_args, get_origin, get_type_hints

from .enums import DecisionEnumDefinition, DecisionEnumValue


class ResultField(NamedTuple):
    """A field that the constructor takes. `id` is its name in JSON."""

    id: str
    annotation: Any
    description: str | None
    required: bool


def fields_of(result_type: type) -> dict[str, ResultField]:
    """The fields of a pydantic model or a dataclass, by attribute name."""
    if isinstance(result_type, type):
        if (described := getattr(result_type, "__pydantic_fields__", None)) is not None:
            return {name: _pydantic_field(name, info) for name, info in described.items() if info.init is not False}
        if dataclasses.is_dataclass(result_type):
            hints = get_type_hints(result_type, include_extras=True)
            fields = dataclasses.fields(result_type)
            return {field.name: _dataclass_field(field, hints[field.name]) for field in fields if field.init}
    raise TypeError("result_type must be a pydantic model class or a dataclass.")


def _pydantic_field(name: str, info: Any) -> ResultField:
    alias = info.validation_alias if isinstance(info.validation_alias, str) else name
    return ResultField(alias, info.annotation, info.description, info.is_required())


def _dataclass_field(field: dataclasses.Field[Any], hint: Any) -> ResultField:
    annotation, *notes = get_args(hint) if get_origin(hint) is Annotated else (hint,)
    descriptions = [field.metadata.get("description"), *(getattr(note, "description", None) for note in notes)]
    required = field.default is dataclasses.MISSING and field.default_factory is dataclasses.MISSING
    return ResultField(field.name, annotation, next(filter(None, descriptions), None), required)


def build(result_type: Any, fields: Mapping[str, ResultField], values: Mapping[str, object]) -> Any:
    """An instance with these values, given by attribute name. The type's own validation runs."""
    if dataclasses.is_dataclass(result_type):
        return result_type(**{fields[name].id: item for name, item in values.items()})  # type: ignore[operator]
    return result_type.model_validate(values, by_alias=False, by_name=True)


def type_description(annotation: Any) -> str | None:
    """An enum's own docstring."""
    written = vars(annotation).get("__doc__") if isinstance(annotation, type) and issubclass(annotation, Enum) else None
    return inspect.cleandoc(written) if written else None


def members_of(name: str, annotation: Any, descriptions: Mapping[Any, str]) -> DecisionEnumDefinition[Any]:
    """The members of a field's `Enum`, or of its `Literal` of strings, in the order that they are declared."""
    members: list[tuple[str, Any]]
    if get_origin(annotation) is Literal and all(type(each) is str for each in get_args(annotation)):
        members = [(each, each) for each in get_args(annotation)]
    elif isinstance(annotation, type) and issubclass(annotation, Enum) and not issubclass(annotation, Flag):
        members = [
            (member.value if isinstance(member.value, str) else declared, member)
            for declared, member in annotation.__members__.items()
        ]
    else:
        raise TypeError(f"The field {name!r} must be an Enum, but not a Flag, or a Literal of strings.")
    if unknown := descriptions.keys() - {member for _, member in members}:
        raise ValueError(f"descriptions has {unknown.pop()!r}, which is not a member of the field {name!r}.")
    return DecisionEnumDefinition(
        DecisionEnumValue(member, id, descriptions.get(member, _own_description(member) or id))
        for id, member in members
    )


def _own_description(member: object) -> str | None:
    # In an enum that has a member called `description`, this attribute is that member.
    found = getattr(member, "description", None)
    return found if type(found) is str else None
