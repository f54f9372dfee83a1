"""What can be asked: a `TypedQuestions` class, a pydantic model or a mapping; and how a response fills a class."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import FrozenInstanceError
from types import NoneType
from typing import (
    TYPE_CHECKING,
    Annotated,
    Any,
    ClassVar,
    Protocol,
    TypeAlias,
    TypeVar,
    get_args,
    get_origin,
    get_type_hints,
)
from weakref import WeakKeyDictionary

from typing_extensions import Format, get_annotations

from ..._core.checks import is_model_class, wrong_type
from ..._core.text import enum_docstring
from ..errors import QuestionFailure
from ..question_files import to_question
from ..questions import QuestionBase, QuestionSet
from ..response import DecisionResponse
from .answers import TypedChoice, TypedNoul, TypedScore, TypedSelection
from .fields import Field, Plan, Wording, bare, field_failure, json_value, members_of, plan, snake_case
from .schemas import describe_type

_FIELD_TYPES = (TypedNoul, TypedChoice, TypedScore, TypedSelection)
_COLLECTIONS: dict[object, type] = {list: list, Sequence: list, tuple: tuple, set: set, frozenset: frozenset}
_plans: WeakKeyDictionary[type, Plan] = WeakKeyDictionary()


class TypedQuestions:
    """The base of a class whose fields are questions. `client.ask(state, Triage)` gives an instance.

    ```
    class Triage(TypedQuestions):
        urgent: TypedNoul = question("Is this urgent?")
        team: TypedChoice[Team] = question("Which team should take it?")
        mood: TypedScore[Literal["calm", "annoyed", "furious"]] = question("How upset is the writer?")
    ```
    """

    response: DecisionResponse
    """The response that the fields were read from."""
    _hints: ClassVar[dict[str, Any]]

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        frame = sys._getframe(1)
        while frame.f_code.co_name in ("__init_subclass__", "__new__") and frame.f_back:
            frame = frame.f_back
        # A postponed annotation may name a local of the function that defines the class, which is visible only now.
        cls._hints = get_annotations(cls, format=Format.FORWARDREF)
        for name, hint in cls._hints.items():
            with suppress(Exception):  # tried again at first use, and reported then
                cls._hints[name] = _resolved(hint, frame.f_globals, {**frame.f_locals, **_nested(cls)})

    def __init__(self, response: DecisionResponse) -> None:
        vars(self).update(_read(type(self), response), response=response)

    if not TYPE_CHECKING:  # a type checker would let any name be assigned

        def __setattr__(self, name, item=None):
            raise FrozenInstanceError(f"{type(self).__name__} is immutable.")

        __delattr__ = __setattr__

    def __eq__(self, other: object) -> bool:
        return self.response == other.response if type(other) is type(self) else NotImplemented

    def __hash__(self) -> int:
        return hash(self.response)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.response,)

    def __repr__(self) -> str:
        fields = (f"{name}={getattr(self, name).value!r}" for name in _plan_of(type(self)).readers)
        return f"{type(self).__name__}({', '.join(fields)})"


class PydanticModel(Protocol):
    """Any pydantic model, to a type checker, without the cost of importing pydantic."""

    @property
    def model_fields_set(self) -> set[str]: ...


QuestionMapping: TypeAlias = Mapping[str, QuestionBase | Mapping[str, Any] | PydanticModel]
"""Questions by key: our own, dicts in System One form, or the objects of typesafe-sdk or langchain-typesafe."""

Askable: TypeAlias = QuestionMapping | type[TypedQuestions] | type[PydanticModel]
"""Anything that `ask` takes as its questions."""

Typed = TypeVar("Typed", bound=TypedQuestions | PydanticModel)


def questions_of(questions: Askable) -> QuestionSet:
    """The question set of anything that `ask` takes. A class's set is built once.

    A class that breaks rules raises one `DecisionError` of kind `InvalidQuestions` that lists them all.
    """
    if isinstance(questions, type):
        return _plan_of(questions).questions
    if type(questions) is not dict and not isinstance(questions, Mapping):
        raise wrong_type(questions, "questions", "a mapping, a TypedQuestions class or a pydantic model class")
    if type(questions) is QuestionSet:
        return questions
    return QuestionSet({key: to_question(key, question) for key, question in questions.items()})


def bind(response: DecisionResponse, cls: type[Typed]) -> Typed:
    """The instance of a `TypedQuestions` class or a pydantic model that a response to its questions fills."""
    model: Any = cls
    if issubclass(cls, TypedQuestions):
        return model(response)  # type: ignore[no-any-return]
    values = {name: _model_value(typed.value, model.model_fields[name]) for name, typed in _read(cls, response).items()}
    return model.model_validate(values, by_alias=False, by_name=True)  # type: ignore[no-any-return]


def _model_value(value: object, info: Any) -> object:
    """The value in the type that a strict model demands: a set for a set, or the member that stands for yes or no."""
    if type(value) is list:
        return _COLLECTIONS[get_origin(bare(info.annotation))](value)
    if type(value) is bool and info.annotation is not bool:
        return next((member for member in members_of(info.annotation) or () if json_value(member) is value), value)
    return value


def _read(cls: type, response: DecisionResponse) -> dict[str, Any]:
    questions, readers = _plan_of(cls)
    if type(response) is not DecisionResponse:
        raise wrong_type(response, "response", "a DecisionResponse")
    if response.questions is not questions and response.questions != questions:
        raise ValueError(f"The response answers other questions than those of {cls.__name__}.")
    return {name: read(response.answers) for name, read in readers.items()}


def _plan_of(cls: type) -> Plan:
    found = _plans.get(cls)
    if found is None:
        if issubclass(cls, TypedQuestions):
            fields = _declared_fields(cls)
        elif is_model_class(cls) and not issubclass(cls, sys.modules["pydantic"].RootModel):
            fields = _model_fields(cls)
        else:
            raise TypeError(f"{cls.__name__} must derive from TypedQuestions or from pydantic's BaseModel.")
        found = _plans.setdefault(cls, plan(cls.__name__, fields))
    return found


def _nested(cls: type) -> dict[str, Any]:
    return {name: item for name, item in vars(cls).items() if not isinstance(item, Wording)}


def _resolved(hint: object, module: dict[str, Any], scope: dict[str, Any]) -> Any:
    holder = type("Holder", (), {"__annotations__": {"field": hint}})
    return get_type_hints(holder, module, scope, include_extras=True)["field"]


def _declared_fields(cls: type) -> Iterator[Field | QuestionFailure]:
    hints: dict[str, tuple[object, type]] = {}
    for base in reversed(cls.__mro__):
        if base not in TypedQuestions.__mro__:
            own = vars(base).get("_hints") or get_annotations(base, format=Format.FORWARDREF)
            hints.update({name: (hint, base) for name, hint in own.items()})
            for name, item in vars(base).items():
                if isinstance(item, Wording):
                    hints.setdefault(name, (None, base))
    for name, (hint, base) in hints.items():
        wording = getattr(cls, name, None)
        if name.startswith("_") and not isinstance(wording, Wording):
            continue
        try:
            hint = bare(_resolved(hint, getattr(sys.modules.get(base.__module__), "__dict__", {}), _nested(base)))
        except Exception as error:  # an annotation is any expression
            yield field_failure(name, f"its annotation cannot be read: {error}")
            continue
        origin = get_origin(hint) or hint
        if origin is ClassVar and not isinstance(wording, Wording):
            continue
        if name == "response":
            yield field_failure(name, "this name holds the response; rename the field and pass key='response'")
        elif origin not in _FIELD_TYPES:
            yield field_failure(
                name, "annotate it as TypedNoul, TypedChoice[...], TypedScore[...] or TypedSelection[...]"
            )
        elif not isinstance(wording, Wording):
            yield field_failure(name, "it needs its wording: = question(...)")
        elif origin is TypedNoul:
            yield Field(name, origin, wording, [], {})
        elif (members := members_of(options := next(iter(get_args(hint)), None))) is None:
            yield field_failure(
                name, f"its options must be an Enum (not a Flag) or a Literal of str or int, not {options}"
            )
        else:
            try:
                yield Field(name, origin, wording, members, describe_type(options).options)
            except Exception as error:  # a schema is made by the type's own code
                yield field_failure(name, f"its type cannot be described: {error}")


def _model_fields(model: Any) -> Iterator[Field | QuestionFailure]:
    model.model_rebuild(raise_errors=False)
    for name, info in model.model_fields.items():
        try:
            yield _model_field(name, info)
        except Exception as error:  # a schema is made by the type's own code
            yield field_failure(name, f"its type cannot be described: {error}")


def _model_field(name: str, info: Any) -> Field | QuestionFailure:
    hint = bare(info.annotation)
    is_collection = get_origin(hint) in _COLLECTIONS and (get_origin(hint) is not tuple or ... in get_args(hint))
    options = bare(get_args(hint)[0]) if is_collection and get_args(hint) else hint
    described = describe_type(Annotated[info.annotation, *info.metadata] if info.metadata else info.annotation)
    meanings, members = described.options, members_of(options)
    has_meanings = any(meaning for value, meaning in meanings.items() if value is not None)
    docstring = enum_docstring(type(members[0])) if members else None
    instructions = (
        info.description or info.title or described.description or docstring or snake_case(name).replace("_", " ")
    )
    if hint is bool or (has_meanings and not described.is_array and [*map(type, meanings)] == [bool, bool]):
        return Field(name, TypedNoul, Wording(instructions, None, meanings.get(True), meanings.get(False)), [], {})
    is_listed = described.is_closed and {*map(type, meanings)} - {NoneType} in ({str}, {int})
    if members is None and is_listed and described.is_array == is_collection:
        members = [*meanings]  # a type that lists its options only in its schema, as pydantic-ai's `Choices` does
    if members is None:
        shown = hint.__name__ if isinstance(hint, type) else hint
        kinds = "a bool, an Enum or a Literal, an optional Enum or Literal, or a list of one"
        return field_failure(name, f"a decision model can fill {kinds}, not {shown}")
    if described.limits_count:
        return field_failure(name, "each option is asked on its own, so their number cannot be limited")
    kind = TypedSelection if is_collection else TypedScore if described.is_scale else TypedChoice
    return Field(name, kind, Wording(instructions), members, meanings, keyed_by_value=has_meanings)
