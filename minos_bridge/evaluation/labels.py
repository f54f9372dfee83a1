"""Reads true labels as people type them and as spreadsheets save them."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from difflib import get_close_matches
from typing import Literal, TypeAlias

import numpy as np

from ..minos import Choice, Noul, Question, Score
from ..minos.content import Content, content_text
from ..tables.source import listed
from .runs import MISSING, Integers, outcome_names

Levels: TypeAlias = Literal["auto", "names", "numbers"]
Reader: TypeAlias = Callable[[str], list[int]]
"""Gives every outcome that a label could mean."""

# After the English words come those that Excel saves for a boolean in other languages.
_NO = ("no", "n", "false", "f", "0", "falsch", "faux", "falso", "onwaar")
YES = ("yes", "y", "true", "t", "1", "wahr", "vrai", "verdadero", "verdadeiro", "vero", "waar")
# Three zeros after the mark may be thousands, so they are left alone.
_WHOLE_NUMBER = re.compile(r"(?:\+|(-))?0*([0-9]{1,18})(?:[.,](?!000$)0+)?")
_LEADING_NUMBER = re.compile(r"[+-]?[0-9]+(?![0-9]|[.,][0-9])")
_LEVEL = re.compile(r"level ([0-9]{1,18})")


class Level(int):
    """A Score's level from 0, as a log or a data set holds it. It is never taken for a level's name."""


class BadLabel(ValueError):
    """A label that is unknown or ambiguous. `row` is its position, and `problem` the message without the row."""

    def __init__(self, row: int, row_id: object, problem: str) -> None:
        shown = str(row_id)
        super().__init__(f"Row {shown if shown.isdecimal() else repr(shown[:80])}: {problem}")
        self.row, self.row_id, self.problem = row, row_id, problem

    def __reduce__(self) -> tuple[object, ...]:
        return BadLabel, (self.row, self.row_id, self.problem)


def read_labels(
    key: str,
    question: Question,
    labels: Iterable[object],
    ids: Sequence[object] | None = None,
    *,
    levels: Levels = "auto",
) -> Integers:
    """The position of each label among the question's outcomes, or -1 for a blank.

    A label that is unknown or ambiguous is a `ValueError` that names its row: by `ids`, or counting from 1.

    A Score whose levels have numbers for names, such as 1 to 5, makes `3` either a name or a position from 0.
    `levels` says which. With `auto`, the reading that fits the whole column is taken, if only one does.
    """
    if levels not in ("auto", "names", "numbers"):
        raise ValueError("levels must be 'auto', 'names' or 'numbers'.")
    texts = [label if type(label) is str else plain_label(label) for label in labels]
    distinct = list(dict.fromkeys(texts))
    read = _reader(question, levels, [text for text in distinct if isinstance(text, str)])
    positions = {}
    for text in distinct:
        if isinstance(text, Level):
            found = [int(text)] if isinstance(question, Score) and 0 <= text < len(question.levels) else []
        else:
            found = read(text) if _normalised(text) else [MISSING]
        if len(found) != 1:
            row = texts.index(text)
            problem = f"the label {str(text)[:60]!r} of {key!r} {_problem(question, str(text), found)}"
            raise BadLabel(row, row + 1 if ids is None else ids[row], problem)
        positions[text] = found[0]
    return np.fromiter(map(positions.__getitem__, texts), np.intp, len(texts))


def stored_labels(questions: Mapping[str, Question], labels: Mapping[str, object]) -> dict[str, object]:
    """Labels that a program wrote, where a Score's whole number counts from 0."""
    return {
        key: Level(label) if type(label) is int and isinstance(questions.get(key), Score) else label
        for key, label in labels.items()
    }


def plain_label(label: object) -> str | Level:
    """The label as text, unless it is a `Level`. A missing one is empty."""
    if isinstance(label, Level):
        return label
    # pandas has two missing values of its own, which are known by name so that it need not be imported.
    if label is None or type(label).__name__ in ("NAType", "NaTType") or label != label:
        return ""
    return str(getattr(label, "value", label))  # an enum member stands for its value


def _normalised(text: str) -> str:
    """The text without what typing or saving changes: letter case, spacing, and the spelling of a whole number."""
    text = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    number = _WHOLE_NUMBER.fullmatch(text)
    return text if number is None else (number[1] or "") + number[2]


def _by_name(names: Iterable[tuple[int, str]]) -> Reader:
    """An exact match wins over a loose one. A leading apostrophe is how a cell is kept from running as a formula."""
    exact: dict[str, list[int]] = {}
    loose: dict[str, list[int]] = {}
    for position, name in names:
        exact.setdefault(name, []).append(position)
        loose.setdefault(_normalised(name), []).append(position)

    def read(text: str) -> list[int]:
        for spelling in (text, text.strip(), text.removeprefix("'")):
            if found := exact.get(spelling):
                return found
        return loose.get(_normalised(text)) or loose.get(_normalised(text.removeprefix("'")), [])

    return read


def _reader(question: Question, levels: Levels, texts: list[str]) -> Reader:
    if isinstance(question, Noul):
        return _by_name((position, word) for position, words in enumerate((_NO, YES)) for word in words)
    if isinstance(question, Choice):
        return _by_name(enumerate(question.options))
    names = [content_text(level.description) for level in question.levels]
    titles = [_title(level.description) for level in question.levels]
    by_name = _by_name(dict.fromkeys([*enumerate(names), *enumerate(titles)]))
    by_position = _by_name((position, str(position)) for position in range(len(names)))
    # On a scale such as "1 star" to "5 stars", people type the number in the name.
    numbers = [match[0] for title in titles if (match := _LEADING_NUMBER.match(title.strip()))]
    by_own_number = _by_name(enumerate(numbers) if len(set(numbers)) == len(names) else ())

    def spelled_out(text: str) -> list[int]:
        level = _LEVEL.fullmatch(_normalised(text))
        return by_position(level[1]) if level else []

    def as_name(text: str) -> list[int]:
        return by_name(text) or by_own_number(text) or spelled_out(text)

    def as_number(text: str) -> list[int]:
        if _WHOLE_NUMBER.fullmatch(_normalised(text)):
            return by_position(text)
        return as_name(text)

    if levels != "auto":
        return as_name if levels == "names" else as_number
    readers = as_name, as_number
    unread = [sum(not read(text) for text in texts) for read in readers]
    best = [read for read, count in zip(readers, unread, strict=True) if count == min(unread)]
    return lambda text: list(dict.fromkeys(position for read in best for position in read(text)))


def _title(description: Content) -> str:
    """What people call a level. YAML's `- 1: poor` is an object of one member, and goes by that member's name."""
    if isinstance(description, Mapping) and len(description) == 1:
        return next(iter(description))
    return content_text(description)


def _problem(question: Question, text: str, found: list[int]) -> str:
    names = outcome_names(question)
    if found:
        meanings = " or ".join(repr(names[position][:60]) for position in found[:3])
        if isinstance(question, Score):
            return f"could mean {meanings}. Write it as {' or '.join(f'level {n}' for n in found[:3])}, from level 0."
        return f"could mean {meanings}. Spell it exactly as the option is."
    if isinstance(question, Noul):
        return "is neither yes nor no. Write yes, no, true, false, 1 or 0, or leave it blank."
    if isinstance(question, Score):
        return f"is not a level. Give levels by name ({listed(names)}), or by number from 0 to {len(names) - 1}."
    close = get_close_matches(text[:200].lower(), names, n=1)
    return f"is not an option. Did you mean {close[0]!r}?" if close else f"is not one of its options: {listed(names)}."
