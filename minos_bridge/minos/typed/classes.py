"""What can be asked: a `TypedQuestions` class, a pydantic model or a mapping; and how a response fills a class."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import FrozenInstanceError
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, TypeAlias, TypeVar, get_args, get_origin, get_type_hints
from weakref import WeakKeyDictionary

from typing_extensions import Format, get_annotations

from ..._core.checks import wrong_type
from ..errors import QuestionFailure
from ..json_form import question_to_json, questions_from_json
from ..questions import Choice, Noul, QuestionBase, QuestionKind, QuestionSet, Score
from ..response import DecisionResponse
from .answers import TypedChoice, TypedNoul, TypedScore
from .fields import Field, Plan, Wording, bare, field_failure, members_of, plan, snake_case

_KINDS = {TypedNoul: QuestionKind.NOUL, TypedChoice: QuestionKind.CHOICE, TypedScore: QuestionKind.SCORE}
_MEMBERS = frozenset({"type", "instructions", "criteria"})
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
        fields = (f"{name}={getattr(self, name).value!r}" for name, _ in _plan_of(type(self)).readers)
        return f"{type(self).__name__}({', '.join(fields)})"


class PydanticModel(Protocol):
    """Any pydantic model, to a type checker, without the cost of importing pydantic."""

    __pydantic_complete__: ClassVar[bool]


QuestionMapping: TypeAlias = Mapping[str, QuestionBase | Mapping[str, Any]]
"""Questions by key. Each is a `Noul`, a `Choice` or a `Score`, or a dict in System One form."""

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
    for each in questions.values():
        if type(each) not in (Noul, Choice, Score):
            return questions_from_json({key: _json_form(key, given) for key, given in questions.items()})
    return QuestionSet(questions)  # type: ignore[arg-type]


def bind(response: DecisionResponse, cls: type[Typed]) -> Typed:
    """The instance of a `TypedQuestions` class or a pydantic model that a response to its questions fills."""
    model: Any = cls
    if issubclass(cls, TypedQuestions):
        return model(response)  # type: ignore[no-any-return]
    values = {name: typed.value for name, typed in _read(cls, response).items()}
    return model.model_validate(values, by_alias=False, by_name=True)  # type: ignore[no-any-return]


def _json_form(key: str, given: object) -> object:
    if isinstance(given, Noul | Choice | Score):
        return question_to_json(given)
    if not isinstance(given, Mapping):
        raise wrong_type(given, f"Question {key!r}", "a Noul, a Choice, a Score or a dict")
    if unknown := sorted(map(repr, given.keys() - _MEMBERS)):  # a misspelt member would be dropped in silence
        raise ValueError(f"Question {key!r} has {', '.join(unknown)}; it may have type, instructions and criteria.")
    return given


def _read(cls: type, response: DecisionResponse) -> dict[str, Any]:
    questions, readers = _plan_of(cls)
    if type(response) is not DecisionResponse:
        raise wrong_type(response, "response", "a DecisionResponse")
    if response.questions is not questions and response.questions != questions:
        raise ValueError(f"The response answers other questions than those of {cls.__name__}.")
    return {name: read(answer) for (name, read), answer in zip(readers, response.answers.values(), strict=True)}


def _plan_of(cls: type) -> Plan:
    found = _plans.get(cls)
    if found is None:
        if issubclass(cls, TypedQuestions):
            fields = _declared_fields(cls)
        elif hasattr(cls, "__pydantic_root_model__") and not cls.__pydantic_root_model__:
            fields = _model_fields(cls)
        else:
            raise TypeError(f"{cls.__name__} must derive from TypedQuestions or from pydantic's BaseModel.")
        found = _plans.setdefault(cls, plan(cls.__name__, fields))
    return found


def _nested(cls: type) -> dict[str, Any]:
    return {name: item for name, item in vars(cls).items() if not isinstance(item, Wording)}


def _resolved(hint: object, module: dict[str, Any], scope: dict[str, Any]) -> Any:
    holder = type("Holder", (), {"__annotations__": {"field": hint}})
    return get_type_hints(holder, module, scope)["field"]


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
        elif not (isinstance(origin, type) and origin in _KINDS):
            yield field_failure(name, "annotate it as TypedNoul, TypedChoice[options] or TypedScore[levels]")
        elif not isinstance(wording, Wording):
            yield field_failure(name, "it needs its wording: = question(...)")
        else:
            yield Field(name, _KINDS[origin], next(iter(get_args(hint)), None), wording)


def _model_fields(model: Any) -> Iterator[Field | QuestionFailure]:
    model.model_rebuild(raise_errors=False)
    for name, info in model.model_fields.items():
        hint = bare(info.annotation)
        wording = Wording(info.description or info.title or snake_case(name).replace("_", " "))
        if hint is bool:
            yield Field(name, QuestionKind.NOUL, None, wording)
        elif members_of(hint) is not None:
            yield Field(name, QuestionKind.CHOICE, hint, wording)
        else:
            shown = hint.__name__ if isinstance(hint, type) else hint
            yield field_failure(name, f"a decision model can fill a bool, an Enum or a Literal, not {shown}")
