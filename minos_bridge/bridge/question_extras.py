"""The parts of a Minos question that an upstream one has no field for, carried as `minos.` keys in the options.

They say which texts were JSON, which options had no description, and what each criterion's examples and exclusions
are. Each key holds an object by question id. Options and levels are named by id, not by position, so the keys still
fit after middleware has removed or reordered some.
"""

from typing import Any

from .. import minos
from .._core.checks import check_json_object, check_sequence, check_text
from .._core.frozen import FrozenDict
from .._core.jsons import freeze, loads
from ..minos.content import content, content_text
from . import keys

QUESTION_EXTRAS = (keys.JSON_CONTENT, keys.JSON_CRITERIA, keys.UNDESCRIBED, keys.EXAMPLES, keys.NOT_FOR)


class ExtrasWriter:
    """Turns content into upstream text, and records what the text does not show."""

    def __init__(self) -> None:
        self._extras: dict[str, dict[str, Any]] = {}

    def _record(self, key: str, question: str, name: str) -> None:
        self._extras.setdefault(key, {}).setdefault(question, []).append(name)

    def content(self, question: str, member: str, value: minos.Content | None) -> str | None:
        """The text for a question's `instructions`, `whenTrue` or `whenFalse`."""
        if value is None or isinstance(value, str):
            return value
        self._record(keys.JSON_CONTENT, question, member)
        return content_text(value)

    def criterion(self, question: str, id: str, criterion: minos.Criterion | None) -> str:
        """The description of an option or a level."""
        if criterion is None:
            self._record(keys.UNDESCRIBED, question, id)
            return id
        if not isinstance(criterion.description, str):
            self._record(keys.JSON_CRITERIA, question, id)
        for key, entries in ((keys.EXAMPLES, criterion.examples), (keys.NOT_FOR, criterion.not_for)):
            if entries:
                self._extras.setdefault(key, {}).setdefault(question, {})[id] = entries
        return content_text(criterion.description)

    def extras(self) -> dict[str, FrozenDict[Any]]:
        """The keys that are needed, with read-only values."""
        return {key: freeze(self._extras[key], key) for key in QUESTION_EXTRAS if key in self._extras}


class ExtrasReader:
    """Turns upstream text back into content. An entry is ignored if the text was edited so that it no longer fits."""

    def __init__(self, extras: dict[str, Any]) -> None:
        self._json_content = keys.take(extras, keys.JSON_CONTENT, _names) or {}
        self._json_criteria = keys.take(extras, keys.JSON_CRITERIA, _names) or {}
        self._undescribed = keys.take(extras, keys.UNDESCRIBED, _names) or {}
        self._examples = keys.take(extras, keys.EXAMPLES, _entries) or {}
        self._not_for = keys.take(extras, keys.NOT_FOR, _entries) or {}

    def content(self, question: str, member: str, text: str | None) -> Any:
        """A question's `instructions`, `whenTrue` or `whenFalse`."""
        return _parsed(text) if text and member in self._json_content.get(question, ()) else text

    def criterion(self, question: str, id: str, description: str) -> minos.Criterion:
        """The criterion of an option or a level."""
        examples, not_for = self._examples.get((question, id), ()), self._not_for.get((question, id), ())
        if not (examples or not_for) and id in self._json_criteria.get(question, ()):
            return minos.Criterion(_parsed(description))
        return minos.Criterion(description, examples, not_for)

    def option(self, question: str, id: str, description: str) -> minos.Criterion | None:
        """The criterion of an option, which may have none."""
        criterion = self.criterion(question, id, description)
        only_id = description == id and not (criterion.examples or criterion.not_for)
        return None if only_id and id in self._undescribed.get(question, ()) else criterion


def _parsed(text: str) -> minos.Content:
    """The JSON object or array that the text spells; else the text."""
    try:
        parsed = loads(text)
        return content(parsed, "JSON") if isinstance(parsed, dict | list) else text
    except ValueError:
        return text


def _texts(value: Any, name: str) -> list[str]:
    return [check_text(entry, name) for entry in check_sequence(value, name)]


def _names(value: object, name: str) -> dict[str, set[str]]:
    return {question: set(_texts(names, name)) for question, names in check_json_object(value, name).items()}


def _entries(value: object, name: str) -> dict[tuple[str, str], list[str]]:
    return {
        (question, id): _texts(entries, name)
        for question, by_id in check_json_object(value, name).items()
        for id, entries in check_json_object(by_id, name).items()
    }
