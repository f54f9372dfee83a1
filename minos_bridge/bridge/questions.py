"""Questions, each way."""

from collections.abc import Mapping, Sequence
from typing import Any

from .. import minos, upstream
from .._core.checks import is_blank
from .._core.frozen import FrozenDict, FrozenList
from .._core.jsons import is_json
from ..upstream.questions import CheckedQuestions
from .marks import MarkReader, MarkWriter


def questions_to_upstream(questions: minos.QuestionSet, level_ids: object) -> tuple[CheckedQuestions, dict[str, Any]]:
    """The upstream questions and their marks, for a set that breaks none of the rules in `refusals`."""
    marks = MarkWriter()
    converted: list[upstream.DecisionQuestion] = []
    for key, question in questions.items():
        instructions = marks.content(key, "instructions", question.instructions)
        match question:
            case minos.Noul():
                when_true = marks.content(key, "whenTrue", question.when_true)
                when_false = marks.content(key, "whenFalse", question.when_false)
                converted.append(upstream.BinaryDecisionQuestion(key, instructions, when_true, when_false))
            case minos.Choice():
                options = question.options.items()
                candidates = [upstream.DecisionCandidate(id, marks.criterion(key, id, each)) for id, each in options]
                converted.append(upstream.ChoiceDecisionQuestion(key, instructions, candidates))
            case minos.Score():
                named = zip(_level_ids(level_ids, key, len(question.levels)), question.levels, strict=True)
                levels = [upstream.DecisionScoreLevel(id, marks.criterion(key, id, each)) for id, each in named]
                converted.append(upstream.ScoreDecisionQuestion(key, instructions, levels))
    return CheckedQuestions(converted), marks.marks()


def questions_to_minos(
    questions: Sequence[upstream.DecisionQuestion], marks: MarkReader
) -> tuple[minos.QuestionSet, FrozenDict[Any]]:
    """The Minos questions, and the ids of the levels that are not named by their position."""
    converted: dict[str, minos.Question] = {}
    level_ids = {}
    for question in questions:
        key = question.id
        instructions = marks.content(key, "instructions", question.instructions)
        match question:
            case upstream.BinaryDecisionQuestion():
                when_true = marks.content(key, "whenTrue", question.true_description)
                when_false = marks.content(key, "whenFalse", question.false_description)
                converted[key] = minos.Noul(instructions, when_true, when_false)
            case upstream.ChoiceDecisionQuestion():
                options = {each.id: marks.option(key, each.id, each.description) for each in question.candidates}
                converted[key] = minos.Choice(instructions, options)
            case upstream.ScoreDecisionQuestion():
                levels = [marks.criterion(key, each.id, each.description) for each in question.levels]
                converted[key] = minos.Score(instructions, levels)
                if list(question.ids) != _positions(len(levels)):
                    level_ids[key] = FrozenList(question.ids)
    return minos.QuestionSet(converted), FrozenDict(level_ids)


def _positions(count: int) -> list[str]:
    return [*map(str, range(count))]


def _level_ids(stash: object, key: str, count: int) -> list[str]:
    """The stashed ids while they still fit the levels, else the positions."""
    ids = stash.get(key) if isinstance(stash, Mapping) else None
    usable = isinstance(ids, list) and all(type(id) is str and is_json(id) and not is_blank(id) for id in ids)
    return ids if usable and ids and len(ids) == count == len(set(ids)) else _positions(count)
