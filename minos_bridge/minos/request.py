"""A request: the state to decide on, and the questions about it."""

from collections.abc import Iterable, Mapping
from typing import Any, final

from .._core.checks import integer, number, sequence_of, text, wrong_type
from .._core.frozen import EMPTY, properties
from .._core.jsons import EncodedJson
from .._core.value import Value, names_only, stands_for, value
from .content import DecisionImage
from .questions import QuestionBase, QuestionSet


@final
@value
class DecisionRequest(Value):
    """The state and the questions of one call.

    The state is text, a JSON object or array, a pydantic model or a dataclass. It is serialised here, once, and
    `encoded_state.data` holds the bytes. `model` None means the client's default. `deadline` is a
    `time.monotonic()` value that bounds the whole call. `extensions` is the caller's own and reaches no provider.
    """

    encoded_state: EncodedJson = stands_for("state")
    questions: QuestionSet
    model: str | None
    images: tuple[DecisionImage, ...]
    retry_attempt: int
    deadline: float | None
    extensions: Mapping[str, Any] = names_only()

    def __new__(
        cls,
        state: object,
        questions: Mapping[str, QuestionBase],
        *,
        model: str | None = None,
        images: Iterable[DecisionImage] = (),
        retry_attempt: int = 0,
        deadline: float | None = None,
        extensions: Mapping[str, Any] | None = None,
    ) -> "DecisionRequest":
        self = cls._draft()
        self.encoded_state = encoded = state if type(state) is EncodedJson else EncodedJson(state, "The state")
        if type(state) is not str and not encoded.is_content:
            raise wrong_type(encoded.value, "The state", "text, a JSON object or a JSON array")
        self.questions = questions if type(questions) is QuestionSet else QuestionSet(questions)
        self.model = None if model is None else text(model, "model")
        self.images = () if images == () else sequence_of(DecisionImage, images, "images")
        self.retry_attempt = retry_attempt if type(retry_attempt) is int else integer(retry_attempt, "retry_attempt")
        if retry_attempt < 0:
            raise ValueError("retry_attempt must not be negative.")
        self.deadline = None if deadline is None else number(deadline, "deadline")
        if deadline != deadline:
            raise ValueError("deadline must not be NaN.")
        self.extensions = EMPTY if extensions is None else properties(extensions, "extensions")
        self.__class__ = cls
        return self

    @property
    def state(self) -> Any:
        """The text, or a new copy of the JSON value."""
        return self.encoded_state.value
