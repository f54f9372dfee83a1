"""What a Minos question has and an upstream one cannot hold, as marks beside the upstream text.

Each mark is an object keyed by question id. Options and levels are named by their upstream id, not by position,
so the marks still fit after middleware has removed or reordered some.
"""

from typing import Any

from .. import minos
from .._core.checks import check_json_object, check_sequence, check_text
from .._core.frozen import FrozenDict
from .._core.jsons import freeze, loads
from ..minos.content import content, content_text
from . import keys

MARKS = (keys.JSON_CONTENT, keys.JSON_CRITERIA, keys.UNDESCRIBED, keys.EXAMPLES, keys.NOT_FOR)


class MarkWriter:
    """Turns content into upstream text, and notes what the text no longer shows."""

    def __init__(self) -> None:
        self._marks: dict[str, dict[str, Any]] = {}

    def _note(self, mark: str, question: str, name: str) -> None:
        self._marks.setdefault(mark, {}).setdefault(question, []).append(name)

    def content(self, question: str, member: str, given: minos.Content | None) -> str | None:
        """The text for a question's `instructions`, `whenTrue` or `whenFalse`."""
        if given is None or isinstance(given, str):
            return given
        self._note(keys.JSON_CONTENT, question, member)
        return content_text(given)

    def criterion(self, question: str, id: str, given: minos.Criterion | None) -> str:
        """The description of an option or a level."""
        if given is None:
            self._note(keys.UNDESCRIBED, question, id)
            return id
        if not isinstance(given.description, str):
            self._note(keys.JSON_CRITERIA, question, id)
        for mark, entries in ((keys.EXAMPLES, given.examples), (keys.NOT_FOR, given.not_for)):
            if entries:
                self._marks.setdefault(mark, {}).setdefault(question, {})[id] = entries
        return content_text(given.description)

    def marks(self) -> dict[str, FrozenDict[Any]]:
        """The marks that are needed, read-only."""
        return {mark: freeze(self._marks[mark], mark) for mark in MARKS if mark in self._marks}


class MarkReader:
    """The inverse. A mark that no longer fits its text is dropped."""

    def __init__(self, marks: dict[str, Any]) -> None:
        self._json_content = keys.take(marks, keys.JSON_CONTENT, _names) or {}
        self._json_criteria = keys.take(marks, keys.JSON_CRITERIA, _names) or {}
        self._undescribed = keys.take(marks, keys.UNDESCRIBED, _names) or {}
        self._examples = keys.take(marks, keys.EXAMPLES, _entries) or {}
        self._not_for = keys.take(marks, keys.NOT_FOR, _entries) or {}

    def content(self, question: str, member: str, given: str | None) -> Any:
        """A question's `instructions`, `whenTrue` or `whenFalse`."""
        return _parsed(given) if given and member in self._json_content.get(question, ()) else given

    def criterion(self, question: str, id: str, given: str) -> minos.Criterion:
        """The criterion of an option or a level."""
        examples, not_for = self._examples.get((question, id), ()), self._not_for.get((question, id), ())
        if not (examples or not_for) and id in self._json_criteria.get(question, ()):
            return minos.Criterion(_parsed(given))
        return minos.Criterion(given, examples, not_for)

    def option(self, question: str, id: str, given: str) -> minos.Criterion | None:
        """The criterion of an option, which may have none."""
        criterion = self.criterion(question, id, given)
        bare = given == id and not (criterion.examples or criterion.not_for)
        return None if bare and id in self._undescribed.get(question, ()) else criterion


def _parsed(given: str) -> minos.Content:
    try:
        parsed = loads(given)
        return content(parsed, "JSON") if isinstance(parsed, dict | list) else given
    except ValueError:
        return given


def _texts(given: Any, name: str) -> list[str]:
    return [check_text(each, name) for each in check_sequence(given, name)]


def _names(given: object, name: str) -> dict[str, set[str]]:
    return {question: set(_texts(names, name)) for question, names in check_json_object(given, name).items()}


def _entries(given: object, name: str) -> dict[tuple[str, str], list[str]]:
    return {
        (question, id): _texts(entries, name)
        for question, by_id in check_json_object(given, name).items()
        for id, entries in check_json_object(by_id, name).items()
    }
