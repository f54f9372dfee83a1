"""The Minos questions that upstream cannot hold: rules MIN205 and MIN207 to MIN210."""

from collections.abc import Iterator

from .. import minos
from .._core.checks import is_blank

_REASONS = {
    "MIN205": "examples or exclusions on a criterion",
    "MIN207": "a blank question or option key",
    "MIN208": "a blank description",
    "MIN209": "a Noul with blank instructions, unless it describes both answers",
    "MIN210": "a Score with one level",
}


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
            criteria = [each for each in question.options.values() if each is not None]
        case minos.Score():
            criteria = list(question.levels)
    if any(each.examples or each.not_for for each in criteria):
        yield "MIN205"
    if any(map(is_blank, ids)):
        yield "MIN207"
    if any(map(_is_blank_text, descriptions + [each.description for each in criteria])):
        yield "MIN208"
    if None in descriptions and _is_blank_text(question.instructions):
        yield "MIN209"
    if type(question) is minos.Score and len(criteria) == 1:
        yield "MIN210"


def _is_blank_text(content: minos.Content | None) -> bool:
    return isinstance(content, str) and is_blank(content)
