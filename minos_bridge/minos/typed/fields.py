"""From the fields of a class to its questions, with every broken rule reported at once."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from enum import Enum, Flag
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NamedTuple, TypeAlias, Union, get_args, get_origin

from ..._core.checks import check_text
from ..._core.conversion import TooDeep
from ..._core.frozen import FrozenDict
from ..content import Content, Criterion, content, content_text
from ..errors import DecisionError, DecisionErrorKind, QuestionFailure
from ..json_form import criterion_to_json
from ..questions import Choice, Noul, Question, QuestionSet, Score
from .answers import TypedChoice, TypedNoul, TypedScore, TypedSelection

NONE_OF_THESE = "None of these."
"""What the option that stands for `None` means, unless the class says."""

_WORD_START = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z0-9])(?=[A-Z][a-z])")

Reader: TypeAlias = Callable[[Mapping[str, Any]], Any]
"""From a response's answers to the value of one field."""


@dataclass(frozen=True)
class Wording:
    """The arguments of `question`."""

    instructions: Content
    describe: Mapping[Any, Criterion | Content] | None = None
    when_true: Content | None = None
    when_false: Content | None = None
    key: str | None = None


def question(
    instructions: Content,
    describe: Mapping[Any, Criterion | Content] | None = None,
    *,
    when_true: Content | None = None,
    when_false: Content | None = None,
    key: str | None = None,
) -> Any:
    """The wording of one field of a `TypedQuestions` class. The field's annotation gives the kind and the options.

    `describe` says what options or levels mean, by member or value; `when_true` and `when_false` do so for a
    yes/no question. `key` is the question's key, by default the field's name.
    """
    return Wording(instructions, describe, when_true, when_false, key)


class Field(NamedTuple):
    """One field as its class declares it."""

    name: str
    kind: type
    """`TypedNoul`, `TypedChoice`, `TypedScore` or `TypedSelection`."""
    wording: Wording
    members: list[Any]
    """The options or levels. `None` among them makes a choice optional."""
    descriptions: Mapping[Any, str | None]
    """What the field's type says of each, by JSON value."""
    keyed_by_value: bool = False
    """Whether an enum's options are sent under their values, not their names."""


class Plan(NamedTuple):
    """A class's questions, and the reader of each field by name."""

    questions: QuestionSet
    readers: Mapping[str, Reader]


def field_failure(name: str, problem: str, rule: str = "declaration") -> QuestionFailure:
    """A rule that one field breaks."""
    return QuestionFailure(rule, name, f"Field {name!r}: {problem.rstrip('.')}.")


def plan(class_name: str, fields: Iterable[Field | QuestionFailure]) -> Plan:
    """The plan for these fields, or one `InvalidQuestions` error with all that is wrong with them."""
    failures: list[QuestionFailure] = []
    questions: dict[str, Question] = {}
    readers = {}
    for field in fields:
        if isinstance(field, QuestionFailure):
            failures.append(field)
        else:
            readers[field.name] = _Builder(field, questions, failures).build()
    if not questions and not failures:
        failures.append(QuestionFailure("declaration", None, "It has no field that is a question."))
    if failures:
        listed = " ".join(f"[{failure.rule}] {failure.message}" for failure in failures)
        raise DecisionError(
            DecisionErrorKind.INVALID_QUESTIONS, f"{class_name} cannot be asked. {listed}", failures=failures
        )
    return Plan(QuestionSet(questions), readers)


def bare(hint: object) -> Any:
    """A type without its `Annotated` metadata and the `type` aliases in front of it."""
    if get_origin(hint) is Annotated:
        return bare(get_args(hint)[0])
    return bare(getattr(hint, "__value__")) if type(hint).__name__ == "TypeAliasType" else hint  # noqa: B009


def members_of(hint: object) -> list[Any] | None:
    """The values that an `Enum`, a `Literal` or a union of them and `None` allows. None for any other type."""
    hint = bare(hint)
    if isinstance(hint, type) and issubclass(hint, Enum):
        return None if issubclass(hint, Flag) else list(hint)
    if get_origin(hint) not in (Literal, Union, UnionType):
        return None
    members: list[Any] = []
    for argument in get_args(hint):
        argument = None if bare(argument) is NoneType else argument
        found = [argument] if isinstance(argument, str | int | Enum | None) else members_of(argument)
        if found is None:
            return None
        members += found
    return members


def json_value(member: object) -> Any:
    """An enum member's value, or a `Literal`'s value as it is."""
    return member.value if isinstance(member, Enum) else member


def snake_case(name: str) -> str:
    """`VeryHigh` and `VERY_HIGH` as `very_high`."""
    return _WORD_START.sub("_", name).lower()


class _Builder:
    """Adds one field's questions. After a failure it goes on with a placeholder, so as to find the other failures."""

    def __init__(self, field: Field, questions: dict[str, Question], failures: list[QuestionFailure]) -> None:
        self.field = field
        self.questions = questions
        self.failures = failures
        self.describe: Mapping[Any, Any] = {}

    def fail(self, problem: str, rule: str = "declaration") -> None:
        self.failures.append(field_failure(self.field.name, problem, rule))

    def checked(self, check: Callable[[Any, str], Any], value: object, name: str) -> Any:
        try:
            return check(value, name)
        except (TypeError, ValueError) as error:
            self.fail(str(error), "MIN108" if isinstance(error, TooDeep) else "declaration")
            return "?"

    def free_key(self, key: str) -> str:
        if not key or key in self.questions:
            self.fail(f"another field has the key {key!r}" if key else "its key is empty", "MIN106")
        return key

    def build(self) -> Reader:
        field, wording = self.field, self.field.wording
        key = self.free_key(field.name if wording.key is None else self.checked(check_text, wording.key, "key"))
        instructions = self.checked(content, wording.instructions, "instructions")
        sides = {"when_true": wording.when_true, "when_false": wording.when_false}
        sides = {name: self.checked(content, side, name) for name, side in sides.items() if side is not None}
        if field.kind is not TypedNoul:
            if sides:
                self.fail("only a yes/no question takes when_true and when_false")
            if self.check_members():
                builders = {TypedChoice: self.choice, TypedScore: self.score, TypedSelection: self.selection}
                return builders[field.kind](key, instructions)
        elif wording.describe is not None:
            self.fail("a yes/no question takes when_true and when_false, not describe")
        self.questions[key] = Noul(instructions, **sides)
        return lambda answers: TypedNoul(answers[key])

    def check_members(self) -> bool:
        members, describe = self.field.members, self.field.wording.describe
        if not members:
            is_score = self.field.kind is TypedScore
            self.fail(f"it needs at least one {'level' if is_score else 'option'}", "MIN002" if is_score else "MIN001")
            return False
        if len(known := set(members)) < len(members):
            self.fail("two of its options are equal", "MIN106")
        if isinstance(describe, Mapping):
            self.describe = describe
        elif describe is not None:
            self.fail("describe must map each option to what it means")
        for unknown in (member for member in self.describe if member not in known):
            self.fail(f"describe has {unknown!r}, which is not one of its options")
        if None in known and self.field.kind is not TypedChoice:
            self.fail("only a choice of one option can be None")
            return False
        return True

    def option_key(self, member: object) -> str:
        if member is None:
            taken, key = [self.option_key(other) for other in self.field.members if other is not None], "none"
            while key in taken:
                key += "_"
            return key
        if isinstance(member, Enum) and not self.field.keyed_by_value:
            return snake_case(member.name)
        value = json_value(member)
        return value if isinstance(value, str) else str(value).lower()

    def meaning(self, member: object) -> Criterion | None:
        """From `describe`; else from the type's schema; else an enum member's value, if that says more than its key."""
        value, key = json_value(member), self.option_key(member)
        found: Any = self.field.descriptions.get(value) if isinstance(value, str | int | None) else None
        if found is None and member is None:
            found = NONE_OF_THESE
        elif found is None and isinstance(member, Enum) and isinstance(value, str | Criterion | dict):
            found = None if isinstance(value, str) and key in (value, snake_case(value)) else value
        found = self.describe.get(member, found)
        if found is None or isinstance(found, Criterion):
            return found
        return Criterion(self.checked(content, found, f"the description of {key!r}"))

    def options(self) -> FrozenDict[Any]:
        by_key: dict[str, Any] = {}
        for member in self.field.members:
            key = self.checked(check_text, self.option_key(member), "an option")
            if not key or key in by_key:
                self.fail(f"two options have the key {key!r}" if key else "an option is empty", "MIN106")
            by_key[key or "?"] = member
        return FrozenDict(by_key)

    def choice(self, key: str, instructions: Content) -> Reader:
        options = self.options()
        self.questions[key] = Choice(instructions, {option: self.meaning(member) for option, member in options.items()})
        return lambda answers: TypedChoice(answers[key], options)

    def selection(self, key: str, instructions: Content) -> Reader:
        members = {}
        for option, member in self.options().items():
            # As text, which every provider reads whole: some take only one member of JSON instructions.
            meaning = f" ({content_text(criterion_to_json(found))})" if (found := self.meaning(member)) else ""
            asked = f'{content_text(instructions)}\nDoes the option "{option}"{meaning} apply?'
            self.questions[self.free_key(f"{key}.{option}")] = Noul(asked)
            members[f"{key}.{option}"] = member
        return lambda answers: TypedSelection({member: answers[key] for key, member in members.items()})

    def score(self, key: str, instructions: Content) -> Reader:
        levels = tuple(self.field.members)
        if all(type(json_value(member)) in (int, float) for member in levels):
            levels = tuple(sorted(levels, key=json_value))
        criteria: list[Criterion | str] = []
        for member in levels:
            name, criterion = self.option_key(member), self.meaning(member)
            # Names stand in only for a whole scale: next to described levels, a bare one is an oversight.
            if criterion is None and (self.describe or not isinstance(member, str | Enum)):
                self.fail(f"the level {name!r} has no description", "MIN104")
            name = name.replace("_", " ") if isinstance(member, Enum) else name
            criteria.append(criterion or self.checked(check_text, name, "a level"))
        self.questions[key] = Score(instructions, criteria)
        return lambda answers: TypedScore(answers[key], levels)
