"""A request: the state to decide on, and the questions about it."""

from collections.abc import Iterable, Mapping
from typing import Any, final

from .._core.checks import check_integer, check_number, check_sequence_of, check_text, wrong_type
from .._core.frozen import EMPTY, properties
from .._core.jsons import EncodedJson
from .._core.value import Value, names_only, set_field, stands_for, value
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

    def __init__(
        self,
        state: object,
        questions: Mapping[str, QuestionBase],
        *,
        model: str | None = None,
        images: Iterable[DecisionImage] = (),
        retry_attempt: int = 0,
        deadline: float | None = None,
        extensions: Mapping[str, Any] | None = None,
    ) -> None:
        encoded = state if type(state) is EncodedJson else EncodedJson(state, "The state")
        set_field(self, "encoded_state", encoded)
        if type(state) is not str and not encoded.is_content:
            raise wrong_type(encoded.value, "The state", "text, a JSON object or a JSON array")
        set_field(self, "questions", questions if type(questions) is QuestionSet else QuestionSet(questions))
        set_field(self, "model", None if model is None else check_text(model, "model"))
        set_field(self, "images", () if images == () else check_sequence_of(DecisionImage, images, "images"))
        set_field(
            self,
            "retry_attempt",
            retry_attempt if type(retry_attempt) is int else check_integer(retry_attempt, "retry_attempt"),
        )
        if retry_attempt < 0:
            raise ValueError("retry_attempt must not be negative.")
        set_field(self, "deadline", None if deadline is None else check_number(deadline, "deadline"))
        if deadline != deadline:
            raise ValueError("deadline must not be NaN.")
        set_field(self, "extensions", EMPTY if extensions is None else properties(extensions, "extensions"))

    @property
    def state(self) -> Any:
        """The text, or a new copy of the JSON value."""
        return self.encoded_state.value
