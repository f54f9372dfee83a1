"""The values that a decision log holds: decisions, a shadow's answers to them, and their outcomes."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple, TypeAlias

from .._core.checks import check_integer, check_number, check_optional_text, check_text, wrong_type
from .._core.frozen import FrozenDict
from .._core.jsons import EncodedJson, freeze
from ..minos import Choice, DecisionError, DecisionResponse, Noul, QuestionSet, Score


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
    caller: str | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        check_name(self.source, "source")
        check_optional_name(self.caller, "caller")
        if not isinstance(self.answers, (dict, Mapping)):
            raise wrong_type(self.answers, "answers", "a mapping from question key to answer")
        if not self.answers:
            raise ValueError("answers must not be empty.")
        answers = {check_text(key, "Each key of answers"): _check_label(label) for key, label in self.answers.items()}
        object.__setattr__(self, "answers", FrozenDict(answers))


def _check_label(label: object) -> bool | str | int:
    if type(label) is bool or (type(label) is str and label.isascii()):
        return label
    if type(label) is not int:
        label = freeze(label, "answers")  # an enum member, a NumPy scalar, or text that may hold a lone surrogate
    if isinstance(label, (bool, str)):
        return label
    if (level := check_integer(label, "A level")) < 0:
        raise ValueError("A level must not be negative.")
    return level


@dataclass(frozen=True, slots=True)
class SignalOutcome:
    """Something that happened after a decision and hints at its quality, such as a complaint."""

    source: str
    at: datetime
    name: str
    value: float | None = None
    note: str | None = field(default=None, repr=False)
    caller: str | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        check_name(self.source, "source")
        check_name(self.name, "name")
        check_optional_text(self.note, "note")
        check_optional_name(self.caller, "caller")
        if self.value is not None:
            object.__setattr__(self, "value", freeze(check_number(self.value, "value"), "value"))


Outcome: TypeAlias = ConfirmedOutcome | SignalOutcome


def misfit(outcome: Outcome, caller: str | None, questions: QuestionSet) -> str | None:
    """Why the outcome cannot belong to a decision of this caller on these questions, or None if it can."""
    if outcome.caller is not None and outcome.caller != caller:
        return "the decision is not its caller's"
    if isinstance(outcome, ConfirmedOutcome):
        for key, label in outcome.answers.items():
            if key not in questions:
                return "it answers a question that was not asked"
            question = questions[key]
            if type(question) is Noul and type(label) is not bool:
                return "its answer to a yes/no question is not a boolean"
            if type(question) is Choice and label not in question.options:
                return "its answer to a Choice is not one of the options"
            if type(question) is Score and not (type(label) is int and label < len(question.levels)):
                return "its answer to a Score is not one of the levels, counted from 0"
    return None


@dataclass(frozen=True, slots=True)
class ShadowRecord:
    """A shadow candidate's call on the request of a `DecisionRecord`. The fields mean what they do there."""

    provider: str
    endpoint: str | None = field(repr=False)
    default_model: str | None = field(repr=False)
    requested_model: str | None = field(repr=False)
    latency: float
    result: DecisionResponse | DecisionError = field(repr=False)


class DecisionRecord(NamedTuple):
    """One recorded call, with the outcomes that were added to it. `latency` is in seconds.

    `result` is the response, or an error of the recorded kind: an error's own message is never recorded.
    `provider_unnamed` says that the client gave no name, so `provider` is `unknown` or the adapter's `upstream`.
    `redacted` says that the state is not the one that was asked about, and `omitted_extensions` names the
    response's extensions that were not JSON and so were not recorded.
    """

    decision_id: str
    erasure_key: str | None
    caller: str | None
    started: datetime
    latency: float
    provider: str
    provider_unnamed: bool
    endpoint: str | None
    default_model: str | None
    requested_model: str | None
    retry_attempt: int
    questions: QuestionSet
    encoded_state: EncodedJson
    redacted: bool
    image_hashes: tuple[str, ...]
    fingerprint: bytes | None
    result: DecisionResponse | DecisionError
    omitted_extensions: tuple[str, ...]
    shadow: ShadowRecord | None = None
    outcomes: tuple[Outcome, ...] = ()

    @property
    def state(self) -> Any:
        """The text, or a new copy of the JSON value."""
        return self.encoded_state.value

    def __repr__(self) -> str:
        shown = "decision_id", "started", "latency", "provider", "questions", "encoded_state", "outcomes"
        return f"DecisionRecord({', '.join(f'{name}={getattr(self, name)!r}' for name in shown)})"


def identity(record: DecisionRecord) -> tuple[object, ...]:
    """What two records share when they are one decision, so that the later replaces the earlier."""
    request = record.fingerprint or (
        record.encoded_state,
        record.questions,
        record.requested_model,
        record.image_hashes,
    )
    return record.decision_id, record.caller, request
