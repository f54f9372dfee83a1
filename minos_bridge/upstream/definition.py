"""Questions declared on the fields of a pydantic model or a dataclass, and responses bound to that type."""

import dataclasses
import sys
from collections.abc import Callable, Iterable, Mapping
from enum import Enum, Flag
from typing import (
    Annotated,
    Any,
    Generic,
    Literal,
    NamedTuple,
    Self,
    TypeVar,
    final,
    get_args,
    get_origin,
    get_type_hints,
)

from .._core.checks import check_sequence, is_model_class, wrong_type
from .._core.text import enum_docstring
from .binding import DecisionEnumDefinition, DecisionEnumValue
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

R = TypeVar("R")


class _ResultField(NamedTuple):
    """A field that the constructor takes. `id` is its name in JSON."""

    id: str
    annotation: Any
    description: str | None
    required: bool


def _fields_of(result_type: type) -> dict[str, _ResultField]:
    """The fields of a pydantic model or a dataclass, by attribute name."""
    if isinstance(result_type, type):
        if (described := _pydantic_fields(result_type)) is not None:
            return {name: _pydantic_field(name, info) for name, info in described.items() if info.init is not False}
        if dataclasses.is_dataclass(result_type):
            hints = get_type_hints(result_type, include_extras=True)
            fields = dataclasses.fields(result_type)
            return {field.name: _dataclass_field(field, hints[field.name]) for field in fields if field.init}
    raise TypeError("result_type must be a pydantic model class or a dataclass.")


def _pydantic_fields(result_type: Any) -> Mapping[str, Any] | None:
    """The fields of a pydantic model or a pydantic dataclass. If pydantic is not yet imported, it is neither."""
    if (module := sys.modules.get("pydantic.dataclasses")) and module.is_pydantic_dataclass(result_type):
        return result_type.__pydantic_fields__  # type: ignore[no-any-return]  # it has no `model_fields`
    return result_type.model_fields if is_model_class(result_type) else None


def _pydantic_field(name: str, info: Any) -> _ResultField:
    alias = info.validation_alias if isinstance(info.validation_alias, str) else name
    return _ResultField(alias, info.annotation, info.description, info.is_required())


def _dataclass_field(field: dataclasses.Field[Any], hint: Any) -> _ResultField:
    annotation, *notes = get_args(hint) if get_origin(hint) is Annotated else (hint,)
    descriptions = [field.metadata.get("description"), *(getattr(note, "description", None) for note in notes)]
    required = field.default is dataclasses.MISSING and field.default_factory is dataclasses.MISSING
    return _ResultField(field.name, annotation, next(filter(None, descriptions), None), required)


def _build(result_type: Any, fields: Mapping[str, _ResultField], values: Mapping[str, object]) -> Any:
    """An instance with these values, given by attribute name. The type's own validation runs."""
    if dataclasses.is_dataclass(result_type):
        return result_type(**{fields[name].id: item for name, item in values.items()})  # type: ignore[operator]
    return result_type.model_validate(values, by_alias=False, by_name=True)


def _members_of(name: str, annotation: Any, descriptions: Mapping[Any, str]) -> DecisionEnumDefinition[Any]:
    """The members of a field's `Enum`, or of its `Literal` of strings, in the order that they are declared."""
    members: list[tuple[str, Any]]
    if get_origin(annotation) is Literal and all(type(option) is str for option in get_args(annotation)):
        members = [(option, option) for option in get_args(annotation)]
    elif isinstance(annotation, type) and issubclass(annotation, Enum) and not issubclass(annotation, Flag):
        members = [
            (member.value if isinstance(member.value, str) else declared, member)
            for declared, member in annotation.__members__.items()
        ]
    else:
        raise TypeError(f"The field {name!r} must be an Enum, but not a Flag, or a Literal of strings.")
    if unknown := descriptions.keys() - {member for _, member in members}:
        raise ValueError(f"descriptions has {unknown.pop()!r}, which is not a member of the field {name!r}.")
    return DecisionEnumDefinition(
        DecisionEnumValue(member, id, descriptions.get(member, _own_description(member) or id))
        for id, member in members
    )


def _own_description(member: object) -> str | None:
    # In an enum that has a member called `description`, this attribute is that member.
    found = getattr(member, "description", None)
    return found if type(found) is str else None


class _Declared(NamedTuple):
    question: DecisionQuestion
    attribute: str  # of the answer
    members: DecisionEnumDefinition[Any] | None = None


@final
class DecisionDefinitionBuilder:
    """Declares questions, one for a field. Every method returns the builder.

    A question's id is the field's alias or name. Its instructions are the argument, or else the field's
    description, the enum's docstring or the field's name.
    """

    def __init__(self, result_type: type) -> None:
        self._type_name = getattr(result_type, "__name__", "")
        self._fields = _fields_of(result_type)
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
        members = _members_of(field, found.annotation, descriptions or {})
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
            DecisionScoreLevel(level, level) if isinstance(level, str) else level
            for level in check_sequence(levels, "levels")
        ]
        self._declared[name] = _Declared(
            ScoreDecisionQuestion(id, self._instructions(name, instructions), full), attribute
        )
        return self

    def _field(self, name: str) -> _ResultField:
        if not isinstance(name, str):
            raise wrong_type(name, "field", "a field's name")
        if name not in self._fields:
            raise ValueError(f"{self._type_name} has no field {name!r} that its constructor takes.")
        if name in self._declared:
            raise ValueError(f"The field {name!r} is declared twice.")
        return self._fields[name]

    def _number(self, name: str) -> _ResultField:
        if (found := self._field(name)).annotation is not float:
            raise TypeError(f"The field {name!r} must be a float.")
        return found

    def _instructions(self, name: str, instructions: str | None) -> str:
        if instructions is not None:
            return required_text(instructions, "instructions")
        found = self._fields[name]
        return found.description or enum_docstring(found.annotation) or name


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
        self._questions = CheckedQuestions.of([declared.question for declared in self._declared.values()])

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
            result = _build(self._result_type, self._fields, values)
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
@dataclasses.dataclass(frozen=True)
class TypedDecisionResponse(Generic[R]):
    """A bound `result`, and the response that is the `evidence` for it."""

    result: R
    evidence: DecisionResponse = dataclasses.field(repr=False)
    _definition: DecisionDefinition[R] = dataclasses.field(repr=False, compare=False)

    def get_distribution(self, field: str) -> dict[Any, float]:
        """Each member's probability, for a field that was declared with `choice`."""
        declared = self._definition._declared.get(field)
        if declared is None or declared.members is None:
            raise DecisionProtocolException(f"The field {field!r} was not declared as a choice.")
        by_id = self.evidence.get_answer(declared.question.id).distribution
        return {entry.value: by_id[entry.id] for entry in declared.members.values}
