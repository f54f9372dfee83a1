"""A response: one answer for each question, and what the provider said about the call."""

from collections.abc import Mapping
from typing import Any, NoReturn, TypeVar, final

from .._core.checks import check_flag, check_optional_text, check_properties, unknown_key, wrong_type
from .._core.frozen import EMPTY, FrozenDict
from .._core.value import Value, names_only, value
from .answers import Answer, ChoiceAnswer, NoulAnswer, ProbabilitySource, ScoreAnswer
from .path import DecisionPath
from .questions import Choice, Noul, QuestionBase, QuestionSet, Score
from .usage import DecisionUsage, reported

A = TypeVar("A", bound=Answer)


class _Answers(FrozenDict[A]):
    """Answers by key. The error for an unknown key names the keys that exist."""

    __slots__ = ("checked_against",)
    checked_against: object
    """The `_token` of the question set that these answers fit, so that a copy of the response need not check them."""

    def __missing__(self, key: object) -> NoReturn:
        raise unknown_key(key, self)


@final
@value
class DecisionResponse(Value):
    """The answers by key, in question order. `response[key]` is one of them.

    `id` is the provider's id for the response, `upstream_provider` the host that an aggregator routed the call
    to, and `path` is set by the escalation and fallback stages.
    """

    questions: QuestionSet
    answers: Mapping[str, Answer]
    model: str | None
    id: str | None
    usage: DecisionUsage | None
    upstream_provider: str | None
    is_cached: bool
    path: DecisionPath | None
    extensions: Mapping[str, Any] = names_only()

    def __init__(
        self,
        questions: Mapping[str, QuestionBase],
        answers: Mapping[str, Answer],
        *,
        model: str | None = None,
        id: str | None = None,
        usage: DecisionUsage | None = None,
        upstream_provider: str | None = None,
        is_cached: bool = False,
        path: DecisionPath | None = None,
        extensions: Mapping[str, Any] | None = None,
    ) -> None:
        questions = questions if type(questions) is QuestionSet else QuestionSet(questions)
        self._questions = questions
        self._answers = _in_question_order(questions, answers)
        if path is not None:
            if type(path) is not DecisionPath:
                raise wrong_type(path, "path", "a DecisionPath")
            if [route.key for route in path.routes] != [*self.answers]:
                raise ValueError("A path needs one route for each question, in question order.")
        self._model = check_optional_text(model, "model")
        self._id = check_optional_text(id, "id")
        self._usage = None if usage is None else reported(usage)
        self._upstream_provider = check_optional_text(upstream_provider, "upstream_provider")
        self._is_cached = check_flag(is_cached, "is_cached")
        self._path = path
        self._extensions = EMPTY if extensions is None else check_properties(extensions, "extensions")

    def __getitem__(self, key: str) -> Any:
        """The answer to one question. `nouls`, `choices` and `scores` give the same with its type."""
        return self.answers[key]

    __iter__ = None  # `__getitem__` alone would make `for` and `in` ask for key 0

    def __contains__(self, key: object) -> bool:
        return key in self.answers

    def _of(self, kind: type[A]) -> Mapping[str, A]:
        return _Answers({key: answer for key, answer in self.answers.items() if isinstance(answer, kind)})

    @property
    def nouls(self) -> Mapping[str, NoulAnswer]:
        """The yes/no answers by key."""
        return self._of(NoulAnswer)

    @property
    def choices(self) -> Mapping[str, ChoiceAnswer]:
        """The Choice answers by key."""
        return self._of(ChoiceAnswer)

    @property
    def scores(self) -> Mapping[str, ScoreAnswer]:
        """The Score answers by key."""
        return self._of(ScoreAnswer)

    @property
    def source(self) -> ProbabilitySource:
        """The weakest source among the answers."""
        sources = {answer.source for answer in self.answers.values()}
        return max(sources, key=[*ProbabilitySource].index, default=ProbabilitySource.MODEL)


def _token(questions: QuestionSet) -> object:
    """An object that identifies one question set without keeping it alive, which a cached answer must not do."""
    return object()


def _in_question_order(questions: QuestionSet, answers: Mapping[str, Answer]) -> _Answers[Answer]:
    """The answers in question order, each checked against its question."""
    if type(answers) is _Answers and getattr(answers, "checked_against", None) is questions.derived(_token):
        return answers
    if not isinstance(answers, (dict, Mapping)):
        raise wrong_type(answers, "answers", "a mapping from key to answer")
    ordered: dict[str, Answer] = {}
    for key, question in questions.items():
        answer = answers.get(key)
        if type(answer) is NoulAnswer and type(question) is Noul:
            pass
        elif type(answer) is ChoiceAnswer and type(question) is Choice:
            if [*answer.probabilities] != [*question.options]:
                if answer.probabilities.keys() != question.options.keys():
                    raise ValueError(f"The answer to {key!r} needs one probability for each option, and no other.")
                answer = answer.replace(probabilities={name: answer.probabilities[name] for name in question.options})
        elif type(answer) is ScoreAnswer and type(question) is Score:
            if len(answer.probabilities) != len(question.levels):
                raise ValueError(f"The answer to {key!r} needs one probability for each level.")
        elif answer is None:
            raise ValueError(f"Question {key!r} has no answer.")
        else:
            raise ValueError(f"The answer to {key!r} must be a {type(question).__name__}Answer.")
        ordered[key] = answer
    if len(ordered) != len(answers):
        raise ValueError("There is an answer to a question that is not in the set.")
    return as_checked(questions, ordered)


def as_checked(questions: QuestionSet, answers: dict[str, Answer]) -> _Answers[Answer]:
    """Answers that are known to fit these questions and their order, marked so that a response skips its check."""
    checked = _Answers(answers)
    checked.checked_against = questions.derived(_token)
    return checked
