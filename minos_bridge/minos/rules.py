"""The rules that a question set may break and still be sent."""

from collections.abc import Iterator

from .._core.checks import is_blank
from .content import Content, Criterion
from .errors import QuestionFailure
from .questions import Choice, Noul, Question, Score
from .typed import Askable, questions_of

ADVISED_LEVELS = range(2, 11)
"""How many levels a Score may have without a warning (rule MIN005)."""

ADVISED_OPTIONS = 255
"""The most options that a Choice may have without a warning (rule MIN005)."""


def question_warnings(questions: Askable) -> tuple[QuestionFailure, ...]:
    """What is likely to be a mistake in the questions: blank content (MIN003) and unusual sizes (MIN005)."""
    return tuple(
        QuestionFailure(rule, key, f"Question {key!r}: {problem}.")
        for key, question in questions_of(questions).items()
        for rule, problem in _problems(question)
    )


def _problems(question: Question) -> Iterator[tuple[str, str]]:
    for name, content in _contents(question):
        if content is not None and (is_blank(content) if isinstance(content, str) else not content):
            yield "MIN003", f"there is nothing in {name}"
    if isinstance(question, Score) and len(question.levels) not in ADVISED_LEVELS:
        advised = f"{ADVISED_LEVELS[0]} to {ADVISED_LEVELS[-1]}"
        yield "MIN005", f"a Score works best with {advised} levels, and this has {len(question.levels)}"
    if isinstance(question, Choice) and len(question.options) > ADVISED_OPTIONS:
        yield (
            "MIN005",
            f"a Choice works best with up to {ADVISED_OPTIONS} options, and this has {len(question.options)}",
        )


def _contents(question: Question) -> Iterator[tuple[str, Content | None]]:
    yield "the instructions", question.instructions
    if isinstance(question, Noul):
        yield "when_true", question.when_true
        yield "when_false", question.when_false
    elif isinstance(question, Choice):
        for key, criterion in question.options.items():
            if criterion is not None:
                yield from _parts(f"option {key!r}", criterion)
    else:
        for position, criterion in enumerate(question.levels):
            yield from _parts(f"level {position}", criterion)


def _parts(name: str, criterion: Criterion) -> Iterator[tuple[str, Content]]:
    yield f"the description of {name}", criterion.description
    yield from ((f"an example of {name}", entry) for entry in criterion.examples)
    yield from ((f"a not_for entry of {name}", entry) for entry in criterion.not_for)
