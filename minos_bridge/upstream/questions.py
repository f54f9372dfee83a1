"""The upstream questions and request."""

from collections.abc import Iterable
from enum import IntEnum
from typing import Any, ClassVar, TypeVar, final

from .._core.checks import check_sequence_of, check_text, is_blank
from .._core.jsons import EncodedJson
from .._core.value import Value, derived, stands_for, value


class DecisionKind(IntEnum):
    """Which of the three kinds a question or an answer is."""

    BINARY = 0
    CHOICE = 1
    SCORE = 2


def required_text(text: object, name: str) -> str:
    """Text that is not blank."""
    if type(text) is str and text.isidentifier():  # as most ids are
        return text
    if is_blank(result := check_text(text, name)):
        raise ValueError(f"{name} must not be blank.")
    return result


def _optional_description(text: str | None, name: str) -> str | None:
    return None if text is None else required_text(text, name)


class _Described(Value):
    __slots__ = ("_description", "_id")

    def __init__(self, id: str, description: str) -> None:
        self._id = required_text(id, "id")
        self._description = required_text(description, "description")


@final
@value
class DecisionCandidate(_Described):
    """One option of a choice question."""

    id: str
    description: str


@final
@value
class DecisionScoreLevel(_Described):
    """One level of a score question."""

    id: str
    description: str


class DecisionQuestion(Value):
    """A binary, a choice or a score question. There is no other kind."""

    __slots__ = ("_id", "_instructions")
    kind: ClassVar[DecisionKind]
    id: str
    instructions: str

    def __init_subclass__(cls) -> None:
        if not cls.__module__.startswith("minos_bridge.upstream."):
            raise TypeError("DecisionQuestion is closed to its three kinds.")

    def _set_common(self, id: str, instructions: str | None) -> None:
        self._id = required_text(id, "id")
        self._instructions = "" if instructions is None else check_text(instructions, "instructions")


T = TypeVar("T", DecisionCandidate, DecisionScoreLevel, DecisionQuestion)


def _distinct(kind: type[T], items: Iterable[T], name: str, least: int) -> tuple[tuple[T, ...], tuple[str, ...]]:
    items = check_sequence_of(kind, items, name)
    if len(items) < least:
        raise ValueError(f"{name} must hold at least {least}.")
    ids = tuple([item.id for item in items])
    if len(set(ids)) != len(ids):
        raise ValueError(f"An id is repeated in {name}.")
    return items, ids


@final
@value
class BinaryDecisionQuestion(DecisionQuestion):
    """A yes/no question. It needs instructions, or both descriptions."""

    kind: ClassVar = DecisionKind.BINARY
    id: str
    instructions: str
    true_description: str | None
    false_description: str | None

    def __init__(
        self,
        id: str,
        instructions: str | None = None,
        true_description: str | None = None,
        false_description: str | None = None,
    ) -> None:
        self._set_common(id, instructions)
        if is_blank(self.instructions) and (true_description is None or false_description is None):
            raise ValueError("A binary question needs instructions, or both descriptions.")
        self._true_description = _optional_description(true_description, "true_description")
        self._false_description = _optional_description(false_description, "false_description")


@final
@value
class ChoiceDecisionQuestion(DecisionQuestion):
    """One candidate out of one or more. `ids` lists the candidates' ids."""

    kind: ClassVar = DecisionKind.CHOICE
    id: str
    instructions: str
    candidates: tuple[DecisionCandidate, ...]
    ids: tuple[str, ...] = derived()

    def __init__(self, id: str, instructions: str | None, candidates: Iterable[DecisionCandidate]) -> None:
        self._set_common(id, instructions)
        self._candidates, self._ids = _distinct(DecisionCandidate, candidates, "candidates", 1)


@final
@value
class ScoreDecisionQuestion(DecisionQuestion):
    """A place among two or more levels, lowest first. `ids` lists the levels' ids."""

    kind: ClassVar = DecisionKind.SCORE
    id: str
    instructions: str
    levels: tuple[DecisionScoreLevel, ...]
    ids: tuple[str, ...] = derived()

    def __init__(self, id: str, instructions: str | None, levels: Iterable[DecisionScoreLevel]) -> None:
        self._set_common(id, instructions)
        self._levels, self._ids = _distinct(DecisionScoreLevel, levels, "levels", 2)


class CheckedQuestions(tuple[DecisionQuestion, ...]):
    """A request's questions. Another request takes them without checking them again."""

    __slots__ = ()

    @classmethod
    def of(cls, questions: Iterable[DecisionQuestion]) -> "CheckedQuestions":
        """One or more questions with distinct ids."""
        return cls(_distinct(DecisionQuestion, questions, "questions", 1)[0])


@final
@value
class DecisionRequest(Value):
    """A state, which is any JSON value, a pydantic model or a dataclass, and one or more questions about it."""

    encoded_state: EncodedJson = stands_for("state")
    questions: tuple[DecisionQuestion, ...]

    def __init__(self, state: object, questions: Iterable[DecisionQuestion]) -> None:
        self._encoded_state = state if type(state) is EncodedJson else EncodedJson(state, "The state")
        self._questions = questions if type(questions) is CheckedQuestions else CheckedQuestions.of(questions)

    @property
    def state(self) -> Any:
        """A new copy of the JSON value."""
        return self.encoded_state.value
