"""Small conversions of text: for a terminal, for names as .NET spells them, and from docstrings."""

import inspect
import re
from enum import Enum

# Controls, line separators, lone surrogates, and the marks that reorder what follows them.
_ACTIVE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """The text on one line, with each character that a terminal would act on written as its escape."""
    return _ACTIVE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def pascal_case(name: str) -> str:
    """`TWO_DECIMAL_PLACES` as `TwoDecimalPlaces`."""
    return name.title().replace("_", "")


def camel_case(name: str) -> str:
    """`input_token_count` as `inputTokenCount`."""
    return name[0].lower() + pascal_case(name)[1:]


def enum_docstring(kind: object) -> str | None:
    """The docstring that an enum class has of its own. None for anything else."""
    written = vars(kind).get("__doc__") if isinstance(kind, type) and issubclass(kind, Enum) else None
    return inspect.cleandoc(written) if written else None
