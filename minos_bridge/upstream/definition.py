"""Questions declared on the fields of a pydantic model or a dataclass, and responses bound to that type."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, Generic, NamedTuple, Self, TypeVar, final

from .._core.checks import check_sequence, wrong_type
from .enums import DecisionEnumDefinition
from .errors import DecisionProtocolException
from .questions import (
    BinaryDecisionQuestion,
    CheckedQuestions,
    DecisionQuestion,
    DecisionScoreLevel,
    ScoreDecisionQuestion,
    required_text,
)
from .response import DecisionResponse
from .result_type import ResultField, build, fields_of, members_of, type_description

R = TypeVar("R")


class _Declared(NamedTuple):
    question: DecisionQuestion
    attribute: str  # of the answer
    members: DecisionEnumDefinition[Any] | None = None


@final
class DecisionDefinitionBuilder:
    """Declares one question for each field that it is told of. Every method returns the builder.

    A question's id is the field's alias or name. Its instructions are the argument, or else the field's
    description, the enum's docstring or the field's name.
    """

    def __init__(self, result_type: type) -> None:
        self._type_name = getattr(result_type, "__name__", "")
        self._fields = fields_of(result_type)
        self._declared: dict[str, _Declared] = {}

    def binary_probability(self, field: str, instructions: str | None = None) -> Self:
        """Ask a binary question, and put the probability of yes in a `float` field."""
        question = BinaryDecisionQuestion(self._number(field).id, self._instructions(field, instructions))
        self._declared[field] = _Declared(question, "true_probability")
        return self

    def choice(
        self, field: str, instructions: str | None = None, *, descriptions: Mapping[Any, str] | None = None
    ) -> Self:
        """Offer the members of an `Enum` or `Literal` field, and put the selected one in it.

        A candidate's id is the member's value if that is text, or else its name. Its description comes from
        `descriptions`, or else from the member's `description` attribute, or else it is the id.
        """
        found = self._field(field)
        members = members_of(field, found.annotation, descriptions or {})
        question = members.create_question(found.id, self._instructions(field, instructions))
        self._declared[field] = _Declared(question, "selected_candidate_id", members)
        return self

    def score(self, field: str, levels: Iterable[DecisionScoreLevel | str], instructions: str | None = None) -> Self:
        """Ask a score question, and put the provider's own score in a `float` field. Binding fails if it gave none.

        A level given as text is its own id.
        """
        return self._score(field, levels, instructions, "score")

    def expected_score(
        self, field: str, levels: Iterable[DecisionScoreLevel | str], instructions: str | None = None
    ) -> Self:
        """As `score`, with the mean level, which every answer has."""
        return self._score(field, levels, instructions, "expected_score")

    def _score(
        self, name: str, levels: Iterable[DecisionScoreLevel | str], instructions: str | None, attribute: str
    ) -> Self:
        id = self._number(name).id
        full = [
            DecisionScoreLevel(each, each) if isinstance(each, str) else each
            for each in check_sequence(levels, "levels")
        ]
        self._declared[name] = _Declared(
            ScoreDecisionQuestion(id, self._instructions(name, instructions), full), attribute
        )
        return self

    def _field(self, name: str) -> ResultField:
        if not isinstance(name, str):
            raise wrong_type(name, "field", "a field's name")
        if name not in self._fields:
            raise ValueError(f"{self._type_name} has no field {name!r} that its constructor takes.")
        if name in self._declared:
            raise ValueError(f"The field {name!r} is declared twice.")
        return self._fields[name]

    def _number(self, name: str) -> ResultField:
        if (found := self._field(name)).annotation is not float:
            raise TypeError(f"The field {name!r} must be a float.")
        return found

    def _instructions(self, name: str, given: str | None) -> str:
        if given is not None:
            return required_text(given, "instructions")
        found = self._fields[name]
        return found.description or type_description(found.annotation) or name


@final
class DecisionDefinition(Generic[R]):
    """The questions whose answers fill a pydantic model or a dataclass. Build it once, and give it to `ask`.

    `configure` declares them: `lambda ask: ask.binary_probability("urgent").choice("team")`.
    """

    def __init__(self, result_type: type[R], configure: Callable[[DecisionDefinitionBuilder], object]) -> None:
        builder = DecisionDefinitionBuilder(result_type)
        configure(builder)
        self._result_type, self._fields, self._declared = result_type, builder._fields, builder._declared.copy()
        if not self._declared:
            raise ValueError("configure must declare at least one question.")
        for name, found in self._fields.items():
            if found.required and name not in self._declared:
                raise ValueError(f"The field {name!r} has neither a question nor a default.")
        self._questions = CheckedQuestions.of([each.question for each in self._declared.values()])

    @property
    def result_type(self) -> type[R]:
        """The type that responses are bound to."""
        return self._result_type

    @property
    def questions(self) -> tuple[DecisionQuestion, ...]:
        """The questions, in the order that they were declared."""
        return self._questions

    def bind(self, response: DecisionResponse) -> "TypedDecisionResponse[R]":
        """Fill the result type from a response to these questions.

        If the type refuses a value, or changes one, that is a `DecisionProtocolException`.
        """
        if type(response) is not DecisionResponse:
            raise wrong_type(response, "response", "an upstream DecisionResponse")
        if response.request.questions != self._questions:
            raise DecisionProtocolException("The response is to other questions than the definition's.")
        values = {}
        for (name, declared), answer in zip(self._declared.items(), response.answers, strict=True):
            if (item := getattr(answer, declared.attribute)) is None:
                raise DecisionProtocolException(f"The provider gave no score for {name!r}; expected_score needs none.")
            values[name] = item if declared.members is None else declared.members.parse(item)
        try:
            result = build(self._result_type, self._fields, values)
        except Exception as error:
            raise DecisionProtocolException(f"{self._result_type.__name__} refused the answers.") from error
        for name, item in values.items():
            held = getattr(result, name, None)
            if held != item and not (isinstance(item, Enum) and held == item.value):  # pydantic's `use_enum_values`
                raise DecisionProtocolException(f"{self._result_type.__name__} changed the answer in {name!r}.")
        return TypedDecisionResponse(result, response, self)

    def __repr__(self) -> str:
        return f"<DecisionDefinition of {self._result_type.__name__}: {', '.join(self._declared)}>"


@final
@dataclass(frozen=True)
class TypedDecisionResponse(Generic[R]):
    """A bound `result`, and the response that is the `evidence` for it."""

    result: R
    evidence: DecisionResponse = field(repr=False)
    _definition: DecisionDefinition[R] = field(repr=False, compare=False)

    def get_distribution(self, field: str) -> dict[Any, float]:
        """Each member's probability, for a field that was declared with `choice`."""
        declared = self._definition._declared.get(field)
        if declared is None or declared.members is None:
            raise DecisionProtocolException(f"The field {field!r} was not declared as a choice.")
        by_id = self.evidence.get_answer(declared.question.id).distribution
        return {declared.members.parse(id): probability for id, probability in by_id.items()}
