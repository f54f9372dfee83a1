"""Questions as people write them: in a JSON or YAML file, as dicts, or as another library's question objects."""

from collections.abc import Iterable, Mapping
from os import PathLike, fspath
from typing import Any

from .._core.checks import check_json_object, wrong_type
from .._core.documents import Template, Unquoted, read_document, read_yaml, with_json_scalars
from .json_form import QUESTION_TYPES, question_from_json
from .questions import Choice, Noul, Question, QuestionSet, Score

_MEMBERS = ("type", "instructions", "criteria")
_CRITERION_MEMBERS = {"description", "examples", "not_for"}
_SIDES = {"yes": "true", "no": "false"}


def read_questions(path: str | PathLike[str]) -> QuestionSet:
    """The questions in a JSON file, or in a YAML file whose name ends in `.yaml` or `.yml`.

    The file is an object of questions by key, in System One form, or has one as its `questions` member, as a saved
    request does. Whatever is wrong with its content is a `ValueError` that starts with the path.
    """
    document = read_yaml(path) if fspath(path).lower().endswith((".yaml", ".yml")) else read_document(path)
    try:
        by_key = _questions_member(document)
        if isinstance(by_key, list):
            raise ValueError('The questions must be an object, not an array. Put each under a key, such as "urgent".')
        questions = QuestionSet(
            {
                key: to_question(key, _mapping(members, f"Question {key!r}"))
                for key, members in _mapping(by_key, "The questions").items()
            }
        )
    except (TypeError, ValueError) as error:
        raise ValueError(f"{path}: {error}") from None
    if not questions:
        raise ValueError(f"{path} holds no question.")
    return questions


def _mapping(value: Any, name: str) -> Mapping[str, Any]:
    return check_json_object(value.json_value if isinstance(value, Unquoted) else value, name)


def _questions_member(document: Any) -> Any:
    """The document's `questions` member if it is a saved request or a task file; else the document."""
    if not isinstance(document, dict):
        return document
    name = next((name for name in document if name.lower() == "questions" and not _is_question(document[name])), None)
    if name is None:
        if _is_question(document):
            raise ValueError('The file holds one question with no key. Put it under a key, such as "urgent".')
        return document
    for other, member in document.items():
        if other == name or other.lower() == "state" or isinstance(member, Template):
            continue
        # A question whose indentation slipped has wording. A member such as `output: {type: boolean}` has none.
        if other.lower() == "questions" or (_is_question(member) and len(member) > 1):
            raise ValueError(f"{other!r} stands beside {name!r} and would not be asked. Move it inside.")
    return document[name]


def _is_question(members: object) -> bool:
    return isinstance(members, dict) and any(
        name.lower() == "type" and isinstance(kind, str) and kind.strip().lower() in QUESTION_TYPES
        for name, kind in members.items()
    )


def to_question(key: str, question: Any) -> Question:
    """One question, from our own, a dict in System One form, or a pydantic model of that form, as the SDKs have."""
    if isinstance(question, Noul | Choice | Score):
        return question
    if hasattr(type(question), "model_dump") and hasattr(question, "type"):
        question = question.model_dump(exclude_none=True)
    if not isinstance(question, Mapping):
        raise wrong_type(question, f"Question {key!r}", "a Noul, a Choice, a Score or a dict")
    # A wire skips members that it does not know. Here, one is a slip that would change the question in silence.
    if unknown := [name for name in map(_word, question) if name not in _MEMBERS]:
        raise ValueError(f"Question {key!r} has {unknown[0]!r}; its members are {', '.join(_MEMBERS)}.")
    try:
        return question_from_json(_standard_form(question))
    except ValueError as error:
        raise ValueError(f"Question {key!r}: {error}") from None


def _standard_form(question: Mapping[str, Any]) -> dict[str, Any]:
    """The format's own words in lower case, and YAML's unquoted values as text wherever text is expected."""
    members = distinct(((_word(name), member) for name, member in question.items()), "member")
    if isinstance(members.get("type"), str):
        members["type"] = _word(members["type"])
    members["instructions"] = _content(members.get("instructions"))
    kind, criteria = QUESTION_TYPES.get(str(members.get("type"))), members.get("criteria")
    if isinstance(criteria, Unquoted):
        members["criteria"] = _content(criteria)
    elif kind is Noul and isinstance(criteria, Mapping):
        sides = ((_SIDES.get(_word(side), _word(side)), _content(meaning)) for side, meaning in criteria.items())
        members["criteria"] = distinct(sides, "criterion")
    elif kind is Choice and isinstance(criteria, Mapping):
        members["criteria"] = {option: _content(meaning) for option, meaning in criteria.items()}
    elif kind is Choice and isinstance(criteria, list) and all(map(_is_listed_option, criteria)):
        options = ((item, None) if isinstance(item, str) else next(iter(item.items())) for item in criteria)
        members["criteria"] = distinct(((option, _content(meaning)) for option, meaning in options), "option")
    elif kind is Score and isinstance(criteria, list):
        members["criteria"] = [level if isinstance(level, str) and level else _content(level) for level in criteria]
    return members


def _is_listed_option(item: object) -> bool:
    """A name, or YAML's `- name: description`."""
    return isinstance(item, str) or (isinstance(item, Mapping) and len(item) == 1)


def _word(name: object) -> str:
    return str(name).strip().lower()


def _content(value: Any) -> Any:
    if isinstance(value, Unquoted):
        return None if value.json_value is None else value
    if isinstance(value, dict) and len(value) > 1 and value.keys() <= _CRITERION_MEMBERS:
        return value  # all of a criterion is text
    return with_json_scalars(value)


def distinct(pairs: Iterable[tuple[str, Any]], noun: str) -> dict[str, Any]:
    """The pairs as a dict. A repeated key is a `ValueError` that calls it a `noun`."""
    members: dict[str, Any] = {}
    for key, member in pairs:
        if key in members:
            raise ValueError(f"The {noun} {key!r} is given twice.")
        members[key] = member
    return members
