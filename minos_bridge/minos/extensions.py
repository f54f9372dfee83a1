"""Checks and freezes the extensions of a response that a cache or a replay stores."""

from collections.abc import Mapping
from typing import Any

from .._core.frozen import FrozenDict
from .._core.jsons import freeze, is_json
from .json_form import response_from_json
from .questions import QuestionSet
from .response import DecisionResponse


def extensions_of(response: DecisionResponse) -> list[Mapping[str, Any]]:
    """The extensions of each answer that has some, and of the response if it has."""
    found = [answer.extensions for answer in response.answers.values() if answer.extensions]
    return [*found, response.extensions] if response.extensions else found


def not_json(extensions: list[Mapping[str, Any]]) -> list[str]:
    """The keys whose values would not come back equal from JSON."""
    return [key for members in extensions for key, item in members.items() if not (is_json(key) and is_json(item))]


def sealed(response: DecisionResponse) -> DecisionResponse:
    """An equal response whose JSON extensions are read-only copies, so that no caller changes another's."""
    answers = {
        key: answer.replace(extensions=_frozen(answer.extensions)) if answer.extensions else answer
        for key, answer in response.answers.items()
    }
    return response.replace(answers=answers, extensions=_frozen(response.extensions))


def stored_response(members: object, questions: QuestionSet) -> DecisionResponse:
    """The sealed response in parsed JSON, or a `ValueError`. The parser lets 1e999 through, and sealing does not."""
    response = response_from_json(members, questions)
    return sealed(response) if extensions_of(response) else response


def _frozen(extensions: Mapping[str, Any]) -> FrozenDict[Any]:
    return FrozenDict({key: freeze(item, "An extension") for key, item in extensions.items()})
