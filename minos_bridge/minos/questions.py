"""The three kinds of question, and a set of them."""

from collections.abc import Callable, ItemsView, Iterable, Iterator, KeysView, Mapping, ValuesView
from enum import StrEnum
from typing import Any, ClassVar, TypeAlias, TypeVar, final

from .._core.checks import check_sequence, check_text, unknown_key, wrong_type
from .._core.frozen import FrozenDict
from .._core.value import Value, value
from .content import Content, Criterion, content

T = TypeVar("T")

_MAX_DERIVED = 16


class QuestionKind(StrEnum):
    """Which of the three kinds a question or an answer is."""

    NOUL = "noul"
    CHOICE = "choice"
    SCORE = "score"


class QuestionBase(Value):
    """The base of the three kinds. Parameters name it, since mypy infers it for a dict of mixed questions."""

    __slots__ = ()


@final
@value
class Noul(QuestionBase):
    """A yes/no question. `when_true` and `when_false` say what each answer means."""

    kind: ClassVar = QuestionKind.NOUL
    instructions: Content
    when_true: Content | None
    when_false: Content | None

    def __init__(
        self, instructions: Content, when_true: Content | None = None, when_false: Content | None = None
    ) -> None:
        self._instructions = content(instructions, "instructions")
        self._when_true = None if when_true is None else content(when_true, "when_true")
        self._when_false = None if when_false is None else content(when_false, "when_false")


@final
@value
class Choice(QuestionBase):
    """One option out of several. `options` maps each key to what it means, or to None; a list of keys will do."""

    kind: ClassVar = QuestionKind.CHOICE
    instructions: Content
    options: Mapping[str, Criterion | None]

    def __init__(
        self, instructions: Content, options: Mapping[str, Criterion | Content | None] | Iterable[str]
    ) -> None:
        if type(options) is not dict and not isinstance(options, Mapping):
            keys = check_sequence(options, "options")
            options = dict.fromkeys(_key(key, "An option key") for key in keys)
            if len(options) != len(keys):
                raise ValueError("An option key is repeated (MIN106).")
        if not options:
            raise ValueError("A choice needs at least one option (MIN001).")
        self._instructions = content(instructions, "instructions")
        criteria = {
            _key(key, "An option key"): None if item is None else _criterion(item) for key, item in options.items()
        }
        self._options = FrozenDict(criteria)

    def _comparable(self) -> object:
        return self.instructions, *self.options.items()


@final
@value
class Score(QuestionBase):
    """A place on a scale. `levels` describes each step, lowest first; answers count them from 0."""

    kind: ClassVar = QuestionKind.SCORE
    instructions: Content
    levels: tuple[Criterion, ...]

    def __init__(self, instructions: Content, levels: Iterable[Criterion | Content]) -> None:
        self._instructions = content(instructions, "instructions")
        self._levels = tuple(map(_criterion, check_sequence(levels, "levels")))
        if not self.levels:
            raise ValueError("A score needs at least one level (MIN002).")


Question: TypeAlias = Noul | Choice | Score
"""Any question."""


def _criterion(meaning: Criterion | Content) -> Criterion:
    return meaning if isinstance(meaning, Criterion) else Criterion(meaning)


def _key(key: object, name: str) -> str:
    key = check_text(key, name)
    if not key:
        raise ValueError(f"{name} is empty (MIN106).")
    return key


@final
class QuestionSet(Mapping[str, Question]):
    """Questions by key, in order. Build a set once and reuse it: its encodings are worked out once and kept."""

    __slots__ = ("_derived", "_questions")

    def __init__(self, questions: Mapping[str, QuestionBase]) -> None:
        if type(questions) is not dict and not isinstance(questions, Mapping):
            raise wrong_type(questions, "questions", "a mapping from key to question")
        self._derived: dict[Callable[[QuestionSet], Any], Any] = {}
        self._questions: dict[str, Question] = {}
        for key, question in questions.items():
            if type(question) not in (Noul, Choice, Score):
                raise wrong_type(question, f"Question {key!r}", "a Noul, a Choice or a Score")
            self._questions[_key(key, "A question key")] = question  # type: ignore[assignment]

    def derived(self, compute: Callable[["QuestionSet"], T]) -> T:
        """`compute(self)`, computed once for this set. Callers share the result, so they must not change it."""
        try:
            return self._derived[compute]  # type: ignore[no-any-return]
        except KeyError:
            pass
        if len(self._derived) >= _MAX_DERIVED:  # a long-lived set may meet any number of short-lived clients
            self._derived.clear()
        result = self._derived[compute] = compute(self)
        return result

    def __getitem__(self, key: str) -> Question:
        if key not in self._questions:
            raise unknown_key(key, self._questions)
        return self._questions[key]

    def __contains__(self, key: object) -> bool:
        return key in self._questions

    def __iter__(self) -> Iterator[str]:
        return iter(self._questions)

    def __len__(self) -> int:
        return len(self._questions)

    def keys(self) -> KeysView[str]:
        """The keys, in order."""
        return self._questions.keys()

    def values(self) -> ValuesView[Question]:
        """The questions, in order."""
        return self._questions.values()

    def items(self) -> ItemsView[str, Question]:
        """The keys with their questions, in order."""
        return self._questions.items()

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, QuestionSet):
            return NotImplemented
        return self is other or list(self.items()) == list(other.items())

    def __hash__(self) -> int:
        return self.derived(_hash)

    def __reduce__(self) -> tuple[Any, ...]:
        return QuestionSet, (self._questions,)

    def __repr__(self) -> str:
        shown = [f"{key[:40]!r}: {type(q).__name__}" for key, q in list(self.items())[:4]]
        if len(self) > len(shown):
            shown.append(f"and {len(self) - len(shown)} more")
        return f"<QuestionSet {', '.join(shown) or 'of none'}>"


def _hash(questions: QuestionSet) -> int:
    return hash((*questions.items(),))
