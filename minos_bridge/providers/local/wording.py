"""How a question becomes hypotheses for an entailment model, and their strengths an answer."""

from collections.abc import Sequence
from math import exp, fsum

from ..._core.jsons import loads
from ...upstream import (
    BinaryDecisionAnswer,
    BinaryDecisionQuestion,
    ChoiceDecisionAnswer,
    ChoiceDecisionQuestion,
    DecisionAnswer,
    DecisionQuestion,
    ScoreDecisionAnswer,
    ScoreDecisionQuestion,
)
from ...upstream.precision import mean_level

_STOPS = (".", "!", "?")


def statements(question: DecisionQuestion) -> list[str]:
    """The statements to test against the state: one for each possible answer, or just one for a described yes."""
    if isinstance(question, ChoiceDecisionQuestion):
        return [
            _sentence(
                f"This text is about {each.id}" + ("" if each.description == each.id else f": {each.description}")
            )
            for each in question.candidates
        ]
    if isinstance(question, ScoreDecisionQuestion):
        levels = [level.description.strip() for level in question.levels]
        opening = "" if any(map(_is_sentence, levels)) else "This text is "
        return [_sentence(opening + level) for level in levels]
    assert isinstance(question, BinaryDecisionQuestion)
    if question.true_description is not None:
        return [_sentence(question.true_description)]
    # A bare question is entailed by nothing, so it would always get "no".
    asked = _asked(question.instructions)
    return [f"{asked} Yes.", f"{asked} No."]


def _is_sentence(text: str) -> bool:
    return text.endswith(_STOPS) or (text[:1].isupper() and len(text.split(maxsplit=2)) > 2)


def _sentence(text: str) -> str:
    text = text.strip()
    return text[:1].upper() + text[1:] + ("" if text.endswith(_STOPS) else ".")


def _asked(instructions: str) -> str:
    """The instructions, or their `question` member when they are a JSON object, as pydantic-ai's are."""
    try:
        question = loads(instructions)["question"]
    except (ValueError, TypeError, KeyError):
        question = None
    return (question if isinstance(question, str) else instructions).strip()


def answer(question: DecisionQuestion, strengths: Sequence[float]) -> DecisionAnswer:
    """The answer, from the log-odds that the state entails each of the question's hypotheses."""
    if isinstance(question, ChoiceDecisionQuestion):
        by_id = dict(zip(question.ids, _softmax(strengths), strict=True))
        return ChoiceDecisionAnswer(question.id, max(by_id, key=by_id.__getitem__), by_id)
    if isinstance(question, ScoreDecisionQuestion):
        by_id = dict(zip(question.ids, _softmax(strengths), strict=True))
        return ScoreDecisionAnswer(question.id, min(mean_level(by_id.values()), len(by_id) - 1), by_id)
    # A lone hypothesis stands against even odds, which makes the softmax its sigmoid.
    return BinaryDecisionAnswer(question.id, _softmax([*strengths, 0.0][:2])[0])


def _softmax(strengths: Sequence[float]) -> list[float]:
    top = max(strengths)
    weights = [exp(each - top) for each in strengths]
    total = fsum(weights)
    return [each / total for each in weights]
