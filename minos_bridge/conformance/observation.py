"""What one probe brought back, and how a check ends."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from ..minos import DecisionError, DecisionResponse, Question, QuestionSet
from .raw import DIALECTS, Dialect, Members, RawAnswer, RawResponse, WireFormat, as_read, parse
from .rules import ModelRule


class Failed(Exception):
    """Ends a check as failed."""


class Skipped(Exception):
    """Ends a check that cannot run."""


def require(holds: object, otherwise: str) -> None:
    """Fail the check unless the condition holds."""
    if not holds:
        raise Failed(otherwise)


def shown(sent: object) -> str:
    """What a server sent, for a check's detail."""
    return "missing" if sent is None else json.dumps(sent, ensure_ascii=False)


class Exchange(NamedTuple):
    """One HTTP request's body and its response. Header names are in lower case, and `received` is Unix time."""

    request: bytes
    status: int
    headers: Mapping[str, str]
    body: bytes
    received: float


@dataclass(frozen=True)
class Observation:
    """A probe's questions, every exchange that it caused, and what Minos made of the last one.

    A property that a check cannot do without raises `Skipped` when there is nothing to give.
    """

    questions: QuestionSet
    wire: WireFormat
    model: str | None
    model_rule: ModelRule | None
    exchanges: tuple[Exchange, ...]
    result: DecisionResponse | DecisionError

    @property
    def dialect(self) -> Dialect:
        """The target's dialect."""
        return DIALECTS[self.wire]

    @property
    def exchange(self) -> Exchange:
        """The last exchange."""
        if not self.exchanges:
            raise Skipped("No request was sent.")
        return self.exchanges[-1]

    @property
    def response(self) -> DecisionResponse:
        """Minos's response."""
        if isinstance(self.result, DecisionError):
            raise Skipped("Minos returned an error.")
        return self.result

    @cached_property
    def body(self) -> Any:
        """The last response's JSON, or `NOT_JSON`."""
        return parse(self.exchange.body)

    @cached_property
    def raw(self) -> RawResponse:
        """The last response, as it was sent."""
        if not isinstance(self.body, Members):
            raise Skipped("The body is not a JSON object.")
        return self.dialect.read(self.body)

    @cached_property
    def answers(self) -> list[tuple[Question, RawAnswer]]:
        """Each answer to a question that was asked: as sent, or as Minos read it when there is no HTTP."""
        if self.wire is WireFormat.NO_HTTP:
            sent = [as_read(key, answer) for key, answer in self.response.answers.items()]
        else:
            sent = (self.raw.answers or []) if 200 <= self.exchange.status < 300 else []
        asked = [(self.questions[each.key], each) for each in sent if each.key in [*self.questions]]
        if not asked:
            raise Skipped("No answer could be read; see S1.")
        return asked
