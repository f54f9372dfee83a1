"""Checks a file's JSON against a pydantic model, and says in one line what is wrong and where."""

from typing import TypeVar

from pydantic import BaseModel, ValidationError

M = TypeVar("M", bound=BaseModel)

_PLAIN_WORDS = {
    "missing": "is missing",
    "model_type": "must be an object",
    "dict_type": "must be an object",
    "list_type": "must be an array",
}


def validated(model: type[M], document: object, source: object) -> M:
    """The model for this JSON. The `ValueError` for its first fault quotes no value, since one may be a key."""
    try:
        return model.model_validate(document)
    except ValidationError as error:
        fault = error.errors(include_input=False)[0]
    # Raised out here so that pydantic's error, which holds the input, is not even its context.
    place = ".".join(map(str, fault["loc"]))
    if words := _PLAIN_WORDS.get(fault["type"]):
        raise ValueError(f"{source}: {repr(place) if place else 'the top level'} {words}.")
    message = fault["msg"].removeprefix("Value error, ").rstrip(".")
    raise ValueError(": ".join(filter(None, (str(source), place, f"{message}."))))
