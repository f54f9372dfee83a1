"""What a question or a request is made of: text, JSON, criteria and images."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self, TypeAlias, final

import pybase64

from .._core.checks import check_sequence, check_text, wrong_json_type, wrong_type
from .._core.jsons import dumps, freeze
from .._core.value import Value, value

Content: TypeAlias = str | Mapping[str, Any] | Sequence[Any]
"""Plain text, a JSON object or a JSON array. Questions keep a read-only copy."""

MAX_CONTENT_DEPTH = 60
"""The deepest nesting of JSON inside a question (rule MIN108)."""

IMAGE_TYPES = ("image/png", "image/jpeg", "image/webp", "image/gif")

IMAGE_FORMATS = {
    "png": "image/png",
    "jpg": "image/jpeg",
    "jpeg": "image/jpeg",
    "webp": "image/webp",
    "gif": "image/gif",
}
"""Each media type by the name of its format, which is also a file's suffix."""


def content(source: object, name: str) -> Content:
    """Check content, and freeze it if it is JSON."""
    if isinstance(source, str):
        return check_text(source, name)
    frozen = freeze(source, name, MAX_CONTENT_DEPTH)
    if not isinstance(frozen, str | dict | list):
        raise wrong_json_type(source, name, "text, a JSON object or a JSON array")
    return frozen


def content_text(source: Content) -> str:
    """Text as it is, and JSON as compact JSON text, for a slot that holds only text."""
    return source if isinstance(source, str) else dumps(source).decode()


@final
@value
class Criterion(Value):
    """What an option or a level means: a description, with examples of it and of what it is not for.

    A JSON description takes neither. `{"description": ..., "examples": [...], "not_for": [...]}` is how
    providers are sent a criterion that has them, so that object means the same here.
    """

    description: Content
    examples: tuple[str, ...]
    not_for: tuple[str, ...]

    def __init__(self, description: Content, examples: Iterable[str] = (), not_for: Iterable[str] = ()) -> None:
        description = content(description, "A description")
        examples = _texts(examples, "examples")
        not_for = _texts(not_for, "not_for")
        if type(description) is not str:
            if examples or not_for:
                raise ValueError("A JSON description takes no examples or not_for; put them in the JSON.")
            if isinstance(description, dict) and _is_criterion_object(description):
                examples = _texts(description.get("examples", ()), "examples")
                not_for = _texts(description.get("not_for", ()), "not_for")
                description = description["description"]
        self._description = description
        self._examples = examples
        self._not_for = not_for


def _texts(source: Iterable[str | None] | None, name: str) -> tuple[str, ...]:
    if source is None or (isinstance(source, tuple | str) and not source):
        return ()
    return tuple(check_text(entry, f"Each of {name}") for entry in check_sequence(source, name) if entry is not None)


def _is_criterion_object(members: dict[str, Any]) -> bool:
    lists = [members[name] for name in ("examples", "not_for") if name in members]
    return (
        isinstance(members.get("description"), str)
        and len(members) == 1 + len(lists) > 1
        and all(
            isinstance(entries, list) and entries and all(isinstance(entry, str) for entry in entries)
            for entries in lists
        )
    )


@final
@value
class DecisionImage(Value):
    """An image that goes with the state: a PNG, JPEG, WebP or GIF media type and the file's bytes."""

    media_type: str
    data: bytes

    def __init__(self, media_type: str, data: bytes | bytearray | memoryview) -> None:
        if media_type not in IMAGE_TYPES:
            raise ValueError(f"An image's media type must be one of {', '.join(IMAGE_TYPES)}.")
        if not isinstance(data, bytes | bytearray | memoryview):
            raise wrong_type(data, "An image's data", "bytes")
        if not data:
            raise ValueError("An image's data is empty.")
        self._media_type = check_text(media_type, "media_type")
        self._data = bytes(data)

    @classmethod
    def from_base64(cls, media_type: str, encoded: str) -> Self:
        """The image whose bytes are given in base64."""
        try:
            data = pybase64.b64decode(encoded, validate=True)
        except ValueError:
            raise ValueError("An image's data is not valid base64.") from None
        return cls(media_type, data)

    @classmethod
    def from_data_url(cls, url: str) -> Self:
        """The image in a `data:<type>;base64,<data>` URL."""
        head, found, encoded = check_text(url, "An image URL").partition(";base64,")
        if not found or not head.startswith("data:"):
            raise ValueError("An image URL must have the form data:<type>;base64,<data>.")
        return cls.from_base64(head.removeprefix("data:"), encoded)

    @property
    def base64(self) -> str:
        """The bytes in base64."""
        return pybase64.b64encode_as_string(self.data)

    @property
    def data_url(self) -> str:
        """The image as a `data:` URL."""
        return f"data:{self.media_type};base64,{self.base64}"

    def __repr__(self) -> str:
        return f"DecisionImage({self.media_type!r}, <{len(self.data)} bytes>)"
