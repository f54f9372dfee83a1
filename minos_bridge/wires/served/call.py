"""What both served wires share: a call as it was read, and the checks on its parts."""

from collections.abc import Mapping
from typing import Any, NamedTuple, TypeVar, cast

from ..._core.checks import wrong_type
from ..._core.jsons import EncodedJson
from ...minos import DecisionImage, QuestionSet
from . import raw

T = TypeVar("T")

MAX_QUESTIONS = 1000
"""The most questions in one request to the gateway."""

MAX_OPTIONS = 255_000
"""The most options and levels of all the questions in one request to the gateway."""

MAX_IMAGES = 128
"""The most images in one request to the gateway."""

DECIMALS = 6
"""Numbers go out rounded to this many places, since pydantic-ai checks a score to its last printed digit."""

_LISTS = ("criteria", "choices", "levels")

Parts = Mapping[str, tuple[str, bytes]]
"""The media type and bytes of each attachment of a multipart request, by name."""


class Call(NamedTuple):
    """One request as a wire read it. `echo` is what that wire's answers repeat of the questions."""

    state: EncodedJson
    questions: QuestionSet
    images: tuple[DecisionImage, ...]
    echo: Any


def required(body: Mapping[str, bytes], name: str) -> bytes:
    """A member of the request that must be there."""
    if name not in body:
        raise ValueError(f"The request has no {name!r}.")
    return body[name]


def shaped(given: object, kind: type[T], name: str) -> T:
    """The value, which must be a JSON object, array or string as `kind` says."""
    if isinstance(given, kind):
        return given
    raise wrong_type(given, name, {"dict": "an object", "list": "an array", "str": "a string"}[kind.__name__])


def state_of(data: bytes) -> EncodedJson:
    """The state, as its sender wrote it."""
    try:
        return EncodedJson.parse(data, "The state")
    except ValueError as error:
        raise raw.unreadable(error, "The state") from None


def parsed_questions(data: bytes, kind: type[T]) -> T:
    """The `questions` member, an object or an array as `kind` says, within the limits and with no `box` in it."""
    given: Any = shaped(raw.parsed(data, "'questions'"), kind, "'questions'")
    if not 0 < len(given) <= MAX_QUESTIONS:
        raise ValueError(f"A request needs 1 to {MAX_QUESTIONS} questions; this one has {len(given)}.")
    options = 0
    for key, question in given.items() if kind is dict else enumerate(given):
        if shaped(question, dict, f"Question {key!r:.100}").get("type") == "box":
            raise ValueError(f"Question {key!r:.100} is a 'box' question, which this gateway cannot serve.")
        options += sum(len(each) for name in _LISTS if isinstance(each := question.get(name), dict | list))
    if options > MAX_OPTIONS:
        raise ValueError(f"The questions have more than {MAX_OPTIONS:,} options and levels in all.")
    raw.check_distinct(data, "'questions'")
    return cast(T, given)


def add_image(images: list[DecisionImage], image: DecisionImage) -> str:
    """Add an image to a call's images, and give the text that stands for it in the state."""
    if len(images) >= MAX_IMAGES:
        raise ValueError(f"A request may have {MAX_IMAGES} images at most.")
    images.append(image)
    return f"<image {len(images)}>"


def inline_image(url: object) -> DecisionImage:
    """The image in a data URL. The gateway never fetches one: a caller could point it at the owner's network."""
    if isinstance(url, str) and url.startswith("data:"):
        return DecisionImage.from_data_url(url)
    raise ValueError("An image must be a data: URL; this gateway fetches no images.")
