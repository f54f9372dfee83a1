"""From a row to its request: the state, the row's own questions, and its decision id and erasure key."""

from functools import lru_cache
from typing import Any

from .._core.jsons import EncodedJson, loads
from ..minos import DecisionRequest, QuestionSet
from ..minos.json_form import questions_from_json
from ..stages import DecisionScope
from .source import QUESTIONS_COLUMN, Row, Selection, cell_json, cell_text, is_blank


def questions_of_row(row: Row, questions: QuestionSet | None) -> QuestionSet:
    """The run's questions, or else the row's own."""
    if questions is None and (questions := own_questions(row.selected[QUESTIONS_COLUMN])) is None:
        raise ValueError(f"The row has nothing in {QUESTIONS_COLUMN!r}, so it was not asked.")
    return questions


def own_questions(cell: object) -> QuestionSet | None:
    """The questions in a cell, as an object in System One form or as its JSON text. None if it has none."""
    if isinstance(cell, QuestionSet):
        return cell or None
    return None if is_blank(cell) else _parse_questions(cell_text(cell)) or None


@lru_cache(maxsize=64)  # rows mostly repeat a few sets, and a set keeps its encodings
def _parse_questions(text: str) -> QuestionSet:
    members = loads(text)
    for question in members.values() if isinstance(members, dict) else ():
        if isinstance(question, dict) and question.get("type") in ("choice", "score"):
            match question.get("criteria"):
                case dict(options):
                    question["criteria"] = {name: _criterion(meaning) for name, meaning in options.items()}
                case list(levels):
                    question["criteria"] = [*map(_criterion, levels)]
    return questions_from_json(members)


def _criterion(meaning: Any) -> Any:
    """Minos.NET's data sets wrap a plain description in `description`, and a JSON one in `json`."""
    if isinstance(meaning, dict) and [*meaning] in (["description"], ["json"]):
        return next(iter(meaning.values()))
    return meaning


def request_of_row(row: Row, selection: Selection, questions: QuestionSet | None, json_state: bool) -> DecisionRequest:
    """A row's request. One that cannot be asked is a `ValueError` or a `TypeError` whose text goes in the row."""
    cells = {name: row.selected[name] for name in selection.state}
    if all(map(is_blank, cells.values())):
        raise ValueError(f"The row has nothing in {' or '.join(map(repr, cells))}, so it was not asked.")
    state = cells if len(cells) > 1 else cells[selection.state[0]]
    if not isinstance(state, str):
        data = cell_json(state)
        state = EncodedJson.parse(data, "The state") if data[0] in b'"[{' else data.decode()
    elif json_state:
        try:
            state = EncodedJson.parse(state.encode())
        except ValueError as error:
            raise ValueError(f"The state is not JSON: {error}") from None
    return DecisionRequest(state, questions_of_row(row, questions))


def scope_of_row(row: Row, selection: Selection) -> DecisionScope | None:
    """The scope of a row that has a decision id or an erasure key."""
    decision_id, erasure_key = (
        None if name is None else identifier(row.selected[name])
        for name in (selection.decision_id, selection.erasure_key)
    )
    return DecisionScope(decision_id, erasure_key=erasure_key) if decision_id or erasure_key else None


def identifier(cell: object) -> str | None:
    """A cell as an id or a key, or None if it is blank."""
    # pandas holds a column of integers as floats once one is missing, and 17.0 must be erased as "17".
    if isinstance(cell, float) and cell.is_integer():
        if abs(cell) >= 2**53:
            raise ValueError("The row's id or erasure key is a float too large to have kept its digits. Use text.")
        return str(int(cell))
    return None if is_blank(cell) else cell_text(cell)
