"""What the served wires share: a call as it was read, its images, the checks on its parts, and rounding."""

import re
from collections.abc import Container, Mapping, Sequence
from hashlib import sha256
from math import copysign
from typing import Any, NamedTuple, TypeVar, cast

from ..._core.checks import wrong_json_type
from ..._core.jsons import EncodedJson
from ...minos import ChoiceAnswer, DecisionImage, QuestionSet, ScoreAnswer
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

_UNITS = 10.0**DECIMALS
_LISTS = ("criteria", "choices", "levels")
# `<image N>` in JSON text, where Go and .NET escape the brackets. It starts with a literal, which is quick to find.
_MARK = re.compile(rb"image (?:(?<=<image )|(?<=\\u003[cC]image ))(\d{1,3})(?:>|\\u003[eE])")

Parts = Mapping[str, tuple[str, bytes]]
"""The media type and bytes of each attachment of a multipart request, by name."""


class Images:
    """A request's images, and the mark by which its text refers to each: `<image 1>`, `<image 2>` and so on.

    `texts` is the JSON that the caller wrote. If it says `<image N>` and that is none of the caller's `placeholders`,
    those words must stay text. Every mark then gets a `tag` that the text does not hold.
    """

    def __init__(self, texts: Sequence[bytes], placeholders: Container[str] = ()) -> None:
        self._texts, self._placeholders = texts, placeholders
        self.images: list[DecisionImage] = []
        self.marks: list[str] = []
        self.tag = ""

    def add(self, image: DecisionImage) -> str:
        """Add an image, and give its mark."""
        if len(self.images) >= MAX_IMAGES:
            raise ValueError(f"A request may have {MAX_IMAGES} images at most.")
        if not self.images:
            numbers = {found[1].decode() for text in self._texts for found in _MARK.finditer(text)}
            if any(f"<image {number}>" not in self._placeholders for number in numbers):
                self.tag = " " + sha256(b"".join(self._texts)).hexdigest()[:12]
            self._texts = ()
        self.images.append(image)
        self.marks.append(f"<image {len(self.images)}{self.tag}>")
        return self.marks[-1]

    def add_url(self, url: object) -> str:
        """Add the image in a data URL. Nothing is fetched: a caller could point the gateway at the owner's network."""
        if isinstance(url, str) and url.startswith("data:"):
            return self.add(DecisionImage.from_data_url(url))
        raise ValueError("An image must be a data: URL; this gateway fetches no images.")


class Call(NamedTuple):
    """One request as a wire read it. `echo` is what that wire's answers repeat of the questions."""

    state: EncodedJson
    questions: QuestionSet
    images: Images | None
    echo: Any


def required(body: Mapping[str, bytes], name: str) -> bytes:
    """A member of the request that must be there."""
    if name not in body:
        raise ValueError(f"The request has no {name!r}.")
    return body[name]


def shaped(value: object, kind: type[T], name: str) -> T:
    """The value, which must be a JSON object, array or string as `kind` says."""
    if isinstance(value, kind):
        return value
    raise wrong_json_type(value, name, {"dict": "an object", "list": "an array", "str": "a string"}[kind.__name__])


def unservable(media: str) -> ValueError:
    """The error for audio, video or a document, which no Minos request can hold."""
    return ValueError(f"The request has {media[:100]!r} content. This gateway takes only text, JSON and images.")


def parsed_questions(data: bytes, kind: type[T]) -> T:
    """The `questions` member, an object or an array as `kind` says, within the limits and with no `box` in it."""
    questions: Any = shaped(raw.parsed(data, "'questions'"), kind, "'questions'")
    if not 0 < len(questions) <= MAX_QUESTIONS:
        raise ValueError(f"A request needs 1 to {MAX_QUESTIONS} questions; this one has {len(questions)}.")
    options = 0
    for key, question in questions.items() if kind is dict else enumerate(questions):
        if shaped(question, dict, f"Question {key!r:.100}").get("type") == "box":
            raise ValueError(f"Question {key!r:.100} is a 'box' question, which this gateway cannot serve.")
        options += sum(len(listed) for name in _LISTS if isinstance(listed := question.get(name), dict | list))
    if options > MAX_OPTIONS:
        raise ValueError(f"The questions have more than {MAX_OPTIONS:,} options and levels in all.")
    raw.check_distinct(data, "'questions'")
    return cast(T, questions)


def rounded(number: float) -> float:
    """The number to `DECIMALS` places. This takes a third of the time of `round(number, DECIMALS)`."""
    return round(number * _UNITS) / _UNITS if -_UNITS < number < _UNITS else round(number, DECIMALS)


def rounded_all(answer: ChoiceAnswer | ScoreAnswer) -> list[float]:
    """The answer's probabilities to `DECIMALS` places, with the sum that they had.

    Where plain rounding would change the sum, the values with the largest remainders are rounded the other way. That
    keeps their order, and keeps the mean as near to the score as pydantic-ai requires.
    """
    exact: Any = answer.probabilities.values() if type(answer) is ChoiceAnswer else answer.probabilities
    values = [round(value * _UNITS) / _UNITS for value in exact]
    if not (missing := round((sum(exact) - sum(values)) * _UNITS)):
        return values
    exact = [*exact]
    chosen = [*answer.probabilities].index(answer.choice) if type(answer) is ChoiceAnswer else None
    order = sorted(range(len(values)), key=lambda at: (exact[at] - values[at], at == chosen))
    for at in order[-missing:] if missing > 0 else order[:-missing]:
        values[at] = rounded(values[at] + copysign(1 / _UNITS, missing))
    return values
