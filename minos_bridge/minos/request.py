"""A request: the state to decide on, and the questions about it."""

import time
from collections.abc import Iterable, Mapping
from datetime import date, timedelta
from typing import Any, final

from .._core.checks import (
    check_integer,
    check_number,
    check_optional_text,
    check_properties,
    check_sequence_of,
    wrong_type,
)
from .._core.frozen import EMPTY
from .._core.jsons import EncodedJson
from .._core.value import Value, names_only, stands_for, value
from .content import DecisionImage
from .questions import QuestionSet
from .typed import Askable, questions_of

_DAY = 86_400.0
_YEAR = 365 * _DAY
# The monotonic clock counts from about when the machine started, so soon after that a real deadline is a small
# number too. The bound is fixed at import, so that a deadline that was accepted stays so however much time passes.
_LONGEST_DURATION = min(_DAY, time.monotonic() / 2)


def check_deadline(deadline: object, name: str) -> float:
    """A `time.monotonic()` value, whether or not it has passed. What is plainly something else is refused.

    A duration is a round number far below any reading that the clock has given this process. A wall-clock time is
    near `time.time()` while the monotonic clock is not.
    """
    if type(deadline) is not float and isinstance(deadline, date | timedelta):
        raise TypeError(_not_monotonic(name, "a duration" if isinstance(deadline, timedelta) else "a wall-clock time"))
    seconds = check_number(deadline, name)
    if seconds != seconds:
        raise ValueError(f"{name} must not be NaN.")
    if 0 < seconds <= _LONGEST_DURATION and round(seconds, 2) == seconds:
        raise ValueError(_not_monotonic(name, "a duration"))
    if abs(seconds - time.time()) < _YEAR < abs(seconds - time.monotonic()):
        raise ValueError(_not_monotonic(name, "a wall-clock time"))
    return seconds


def _not_monotonic(name: str, found: str) -> str:
    return (
        f"{name} must be a time.monotonic() value, and this is {found}. "
        "Use ask(..., timeout=seconds), or deadline=time.monotonic() + seconds."
    )


@final
@value
class DecisionRequest(Value):
    """The state and the questions of one call.

    The state is text, or anything that makes a JSON object or array. It is serialised here, once, and
    `encoded_state.data` holds the bytes. The questions are anything that `ask` takes; `bind` fills a typed class
    from the response.

    `model` None means the client's default. `deadline` is a `time.monotonic()` value that bounds the whole call.
    `extensions` is the caller's own and reaches no provider.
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
        questions: Askable,
        *,
        model: str | None = None,
        images: Iterable[DecisionImage] = (),
        retry_attempt: int = 0,
        deadline: float | None = None,
        extensions: Mapping[str, Any] | None = None,
    ) -> None:
        encoded = state if type(state) is EncodedJson else EncodedJson(state, "The state")
        if type(state) is not str and not encoded.is_content:
            raise wrong_type(encoded.value, "The state", "text, a JSON object or a JSON array")
        if (retry_attempt := check_integer(retry_attempt, "retry_attempt")) < 0:
            raise ValueError("retry_attempt must not be negative.")
        self._encoded_state = encoded
        self._questions = questions if type(questions) is QuestionSet else questions_of(questions)
        self._model = check_optional_text(model, "model")
        self._images = () if images == () else check_sequence_of(DecisionImage, images, "images")
        self._retry_attempt = retry_attempt
        self._deadline = None if deadline is None else check_deadline(deadline, "deadline")
        self._extensions = EMPTY if extensions is None else check_properties(extensions, "extensions")

    @property
    def state(self) -> Any:
        """The text, or a new copy of the JSON value."""
        return self.encoded_state.value
