"""What a decision log holds."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, TypeAlias

from .._core.checks import check_integer, check_number, check_optional_text, check_text, wrong_type
from .._core.frozen import FrozenDict
from .._core.jsons import EncodedJson, freeze
from ..minos import DecisionError, DecisionResponse, QuestionSet


def check_name(value: object, name: str) -> str:
    """Text that is not empty."""
    if not (text := check_text(value, name)):
        raise ValueError(f"{name} must not be empty.")
    return text


def check_optional_name(value: object, name: str) -> str | None:
    """As `check_name`, or None."""
    return None if value is None else check_name(value, name)


@dataclass(frozen=True, slots=True)
class ConfirmedOutcome:
    """The right answers, learnt later: for each question key a boolean, an option key or a level from 0."""

    source: str
    at: datetime
    answers: Mapping[str, bool | str | int] = field(repr=False)

    def __post_init__(self) -> None:
        check_name(self.source, "source")
        if not isinstance(self.answers, Mapping):
            raise wrong_type(self.answers, "answers", "a mapping from question key to answer")
        if not self.answers:
            raise ValueError("answers must not be empty.")
        answers: FrozenDict[Any] = freeze(self.answers, "answers")
        for answer in answers.values():
            if not isinstance(answer, bool | str) and check_integer(answer, "A level") < 0:
                raise ValueError("A level must not be negative.")
        object.__setattr__(self, "answers", answers)


@dataclass(frozen=True, slots=True)
class SignalOutcome:
    """Something that happened after a decision and hints at its quality, such as a complaint."""

    source: str
    at: datetime
    name: str
    value: float | None = None
    note: str | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        check_name(self.source, "source")
        check_name(self.name, "name")
        check_optional_text(self.note, "note")
        if self.value is not None:
            object.__setattr__(self, "value", freeze(check_number(self.value, "value"), "value"))


Outcome: TypeAlias = ConfirmedOutcome | SignalOutcome


@dataclass(frozen=True, slots=True, kw_only=True)
class DecisionRecord:
    """One recorded call, with the outcomes that were added to it. `latency` is in seconds.

    `result` is the response, or an error of the recorded kind: an error's own message is never recorded.
    `provider_unnamed` says that the client gave no name, so `provider` is `unknown` or the adapter's `upstream`.
    `redacted` says that the state is not the one that was asked about, and `omitted_extensions` names the
    response's extensions that were not JSON and so were not recorded.
    """

    decision_id: str
    erasure_key: str | None = field(repr=False)
    started: datetime
    latency: float
    provider: str
    provider_unnamed: bool = field(repr=False)
    endpoint: str | None = field(repr=False)
    default_model: str | None = field(repr=False)
    requested_model: str | None = field(repr=False)
    retry_attempt: int = field(repr=False)
    questions: QuestionSet
    encoded_state: EncodedJson
    redacted: bool = field(repr=False)
    image_hashes: tuple[str, ...] = field(repr=False)
    fingerprint: bytes | None = field(repr=False)
    result: DecisionResponse | DecisionError = field(repr=False)
    omitted_extensions: tuple[str, ...] = field(repr=False)
    outcomes: tuple[Outcome, ...] = ()

    @property
    def state(self) -> Any:
        """The text, or a new copy of the JSON value."""
        return self.encoded_state.value
