"""The checks that every answer passes, whichever wire or SDK it came through. Nothing is clamped or recomputed."""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

from .._core.checks import check_distribution
from ..minos import (
    Answer,
    Choice,
    ChoiceAnswer,
    DecisionError,
    DecisionErrorKind,
    DecisionResponse,
    Noul,
    NoulAnswer,
    QuestionFailure,
    QuestionSet,
    Score,
    ScoreAnswer,
)
from ..minos.answers import check_total
from ..minos.calls import check_answer
from ..minos.response import as_checked

_NAMED_REFUSALS = 5


def read_answers(
    questions: QuestionSet, sent: object, noul_type: str = "noul", noul_member: str = "noul"
) -> Mapping[str, Answer] | DecisionError:
    """The answers in a parsed `answers` object of System One form, or a `Refused` or `InvalidResponse` error.

    Dialects differ in what they call a yes/no answer and its probability. The error quotes nothing that was sent.
    """
    if type(sent) is not dict:
        return invalid("The response holds no answers.")
    answers: dict[str, Answer] = {}
    try:
        for key, question in questions.items():
            members = sent.get(key)
            if type(members) is not dict:
                raise ValueError("it is missing." if members is None else "it is not an object.")
            if members.get("type") != (noul_type if type(question) is Noul else question.kind):
                raise ValueError(f"its type does not fit a {type(question).__name__} question.")
            if isinstance(question, Noul):
                answers[key] = NoulAnswer(members.get(noul_member))  # type: ignore[arg-type]
            elif isinstance(question, Choice):
                answers[key] = _choice(question, members)
            else:
                answers[key] = _score(question, members)
    except (TypeError, ValueError) as error:
        declined = [name for name in questions if type(sent.get(name)) is dict and sent[name].get("type") == "refusal"]
        return refused(declined) if declined else _unusable(key, error)
    return as_checked(questions, answers)


def check_response(response: DecisionResponse) -> DecisionResponse | DecisionError:
    """The response, or an error if it fails the checks of `read_answers` that an answer's constructor does not make."""
    try:
        for key in response.answers:
            check_answer(response[key])
    except ValueError as error:
        return _unusable(key, error)
    return response


def invalid(message: str) -> DecisionError:
    """The error for a success whose answers cannot be trusted."""
    return DecisionError(DecisionErrorKind.INVALID_RESPONSE, message, status_code=200)


def refused(keys: Iterable[str], reason: str | None = None) -> DecisionError:
    """The error for questions that the model declined, with a failure for each."""
    failures = [QuestionFailure("refusal", key, f"The model refused to answer {key!r}.") for key in keys]
    names = [str(failure.question_key) for failure in failures[:_NAMED_REFUSALS]]
    if len(failures) > len(names):
        names.append(f"and {len(failures) - len(names)} more")
    message = f"The model refused to answer{f' ({reason})' if reason else ''}: {', '.join(names)}."
    return DecisionError(DecisionErrorKind.REFUSED, message, status_code=200, failures=failures)


def truncation_error(members: object) -> DecisionError | None:
    """The error for a body whose `usage` says, as laya's does, that the model read only a part of the state."""
    usage = members.get("usage") if type(members) is dict else None
    if type(usage) is not dict or not (usage.get("truncated") or usage.get("state_tokens_dropped")):
        return None
    return state_cut("Shorten the state, or set allow_truncation.")


def state_cut(remedy: str) -> DecisionError:
    """The error for answers about only a part of the state."""
    message = f"The server cut the state to fit its model, so the answers are about a part of it. {remedy}"
    return DecisionError.unsupported([QuestionFailure("stateCut", None, message)]).replace(status_code=200)


def _unusable(key: str, cause: Exception) -> DecisionError:
    return invalid(f"The answer to {key!r} cannot be used: {cause}")


def _choice(question: Choice, members: dict[str, Any]) -> ChoiceAnswer:
    sent: Any = members.get("probabilities")
    probabilities = check_distribution(_in_question_order(dict.fromkeys(question.options, 0.0), sent), "probabilities")
    check_total(sum(probabilities.values()), len(sent))
    choice = members.get("choice")
    if type(choice) is not str or choice not in probabilities:
        raise ValueError("its choice is not one of the options.")
    return ChoiceAnswer(choice, probabilities, members.get("confidence"))


def _score(question: Score, members: dict[str, Any]) -> ScoreAnswer:
    sent: Any = members.get("probabilities")
    probabilities = tuple(_in_question_order(_zeros(len(question.levels)).copy(), sent).values())
    score: Any = members.get("score")
    if type(score) is not float and type(score) is not int:
        raise ValueError("its score is not a number.")
    answer = ScoreAnswer(score, probabilities, members.get("confidence"))
    _check_score(answer, len(sent))
    return answer


@lru_cache(maxsize=64)
def _zeros(levels: int) -> dict[str, float]:
    return dict.fromkeys(map(str, range(levels)), 0.0)


def _in_question_order(zeros: dict[str, float], sent: object) -> Mapping[str, Any]:
    """The probabilities that were sent. One left out stays 0, which the check of the sum confirms or refuses."""
    if type(sent) is not dict or not sent:
        raise ValueError("it has no probabilities.")
    asked = len(zeros)
    zeros.update(sent)
    if len(zeros) != asked:
        raise ValueError("it has a probability for an option or level that was not asked.")
    return zeros


def _check_score(answer: ScoreAnswer, sent: int) -> None:
    check_total(sum(answer.probabilities), sent)
    if not 0 <= answer.expected <= len(answer.probabilities) - 1:
        raise ValueError(f"its score is outside the levels, 0 to {len(answer.probabilities) - 1}.")
