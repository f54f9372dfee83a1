"""Questions, each way, and the Minos questions that upstream cannot hold (rules MIN205 and MIN207 to MIN210)."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from .. import minos, upstream
from .._core.checks import is_blank
from .._core.frozen import FrozenDict, FrozenList
from .._core.jsons import is_json
from ..upstream.questions import CheckedQuestions
from .question_extras import ExtrasReader, ExtrasWriter

_REASONS = {
    "MIN205": "examples or exclusions on a criterion",
    "MIN207": "a blank question or option key",
    "MIN208": "a blank description",
    "MIN209": "a Noul with blank instructions, unless it describes both answers",
    "MIN210": "a Score with one level",
}


def questions_to_upstream(questions: minos.QuestionSet, level_ids: object) -> tuple[CheckedQuestions, dict[str, Any]]:
    """The upstream questions and their extras, for a set that breaks none of the rules in `refusals`."""
    extras = ExtrasWriter()
    converted: list[upstream.DecisionQuestion] = []
    for key, question in questions.items():
        instructions = extras.content(key, "instructions", question.instructions)
        match question:
            case minos.Noul():
                when_true = extras.content(key, "whenTrue", question.when_true)
                when_false = extras.content(key, "whenFalse", question.when_false)
                converted.append(upstream.BinaryDecisionQuestion(key, instructions, when_true, when_false))
            case minos.Choice():
                options = question.options.items()
                candidates = [upstream.DecisionCandidate(id, extras.criterion(key, id, item)) for id, item in options]
                converted.append(upstream.ChoiceDecisionQuestion(key, instructions, candidates))
            case minos.Score():
                named = zip(_level_ids(level_ids, key, len(question.levels)), question.levels, strict=True)
                levels = [upstream.DecisionScoreLevel(id, extras.criterion(key, id, item)) for id, item in named]
                converted.append(upstream.ScoreDecisionQuestion(key, instructions, levels))
    return CheckedQuestions(converted), extras.extras()


def questions_to_minos(
    questions: Sequence[upstream.DecisionQuestion], extras: ExtrasReader
) -> tuple[minos.QuestionSet, FrozenDict[Any]]:
    """The Minos questions, and the ids of the levels that are not named by their position."""
    converted: dict[str, minos.Question] = {}
    level_ids = {}
    for question in questions:
        key = question.id
        instructions = extras.content(key, "instructions", question.instructions)
        match question:
            case upstream.BinaryDecisionQuestion():
                when_true = extras.content(key, "whenTrue", question.true_description)
                when_false = extras.content(key, "whenFalse", question.false_description)
                converted[key] = minos.Noul(instructions, when_true, when_false)
            case upstream.ChoiceDecisionQuestion():
                options = {item.id: extras.option(key, item.id, item.description) for item in question.candidates}
                converted[key] = minos.Choice(instructions, options)
            case upstream.ScoreDecisionQuestion():
                levels = [extras.criterion(key, level.id, level.description) for level in question.levels]
                converted[key] = minos.Score(instructions, levels)
                if list(question.ids) != _positions(len(levels)):
                    level_ids[key] = FrozenList(question.ids)
    return minos.QuestionSet(converted), FrozenDict(level_ids)


def _positions(count: int) -> list[str]:
    return [*map(str, range(count))]


def _level_ids(stash: object, key: str, count: int) -> list[str]:
    """The ids saved in `upstream.levelIds` if they still fit the levels, else the positions."""
    ids = stash.get(key) if isinstance(stash, Mapping) else None
    usable = isinstance(ids, list) and all(type(id) is str and is_json(id) and not is_blank(id) for id in ids)
    return ids if usable and ids and len(ids) == count == len(set(ids)) else _positions(count)


def refusals(provider: str, questions: minos.QuestionSet, reads_extras: bool) -> tuple[minos.QuestionFailure, ...]:
    """One failure for each question and rule that it breaks."""
    return tuple(
        minos.QuestionFailure(rule, key, f"{provider} does not accept {_REASONS[rule]}; see question {key!r}.")
        for key, question in questions.items()
        for rule in _broken(key, question)
        if not (reads_extras and rule == "MIN205")
    )


def _broken(key: str, question: minos.Question) -> Iterator[str]:
    ids, criteria = [key], []
    descriptions: list[minos.Content | None] = []
    match question:
        case minos.Noul():
            descriptions = [question.when_true, question.when_false]
        case minos.Choice():
            ids += question.options
            criteria = [criterion for criterion in question.options.values() if criterion is not None]
        case minos.Score():
            criteria = list(question.levels)
    if any(criterion.examples or criterion.not_for for criterion in criteria):
        yield "MIN205"
    if any(map(is_blank, ids)):
        yield "MIN207"
    if any(map(_is_blank_text, descriptions + [criterion.description for criterion in criteria])):
        yield "MIN208"
    if None in descriptions and _is_blank_text(question.instructions):
        yield "MIN209"
    if type(question) is minos.Score and len(criteria) == 1:
        yield "MIN210"


def _is_blank_text(content: minos.Content | None) -> bool:
    return isinstance(content, str) and is_blank(content)
