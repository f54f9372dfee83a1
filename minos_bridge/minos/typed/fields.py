"""From the fields of a class to its questions, with every broken rule reported at once."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from enum import Enum, Flag
from types import UnionType
from typing import Annotated, Any, Literal, NamedTuple, Union, get_args, get_origin

from ..._core.checks import check_text
from ..._core.frozen import FrozenDict
from ..content import MAX_CONTENT_DEPTH, Content, Criterion, content
from ..errors import DecisionError, DecisionErrorKind, QuestionFailure
from ..questions import Choice, Noul, Question, QuestionKind, QuestionSet, Score
from .answers import TypedChoice, TypedNoul, TypedScore

_WORD_START = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z0-9])(?=[A-Z][a-z])")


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
    """One field as its class declares it. `options` is the `Enum` or `Literal` of a Choice or a Score."""

    name: str
    kind: QuestionKind
    options: object
    wording: Wording


class Plan(NamedTuple):
    """A class's questions, and for each in order the field's name and the function that types its answer."""

    questions: QuestionSet
    readers: tuple[tuple[str, Callable[[Any], Any]], ...]


def field_failure(name: str, problem: str, rule: str = "declaration") -> QuestionFailure:
    """A rule that one field breaks."""
    return QuestionFailure(rule, name, f"Field {name!r}: {problem.rstrip('.')}.")


def plan(class_name: str, fields: Iterable[Field | QuestionFailure]) -> Plan:
    """The plan for these fields, or one `InvalidQuestions` error with all that is wrong with them."""
    failures: list[QuestionFailure] = []
    questions: dict[str, Question] = {}
    readers = []
    for field in fields:
        if isinstance(field, QuestionFailure):
            failures.append(field)
            continue
        builder = _Builder(field, failures)
        key = builder.key(taken=questions)
        questions[key], read = builder.build()
        readers.append((field.name, read))
    if not questions and not failures:
        failures.append(QuestionFailure("declaration", None, "It has no field that is a question."))
    if failures:
        listed = " ".join(f"[{each.rule}] {each.message}" for each in failures)
        raise DecisionError(
            DecisionErrorKind.INVALID_QUESTIONS, f"{class_name} cannot be asked. {listed}", failures=failures
        )
    return Plan(QuestionSet(questions), tuple(readers))


def bare(hint: object) -> Any:
    """A type without its `Annotated` metadata and the `type` aliases in front of it."""
    if get_origin(hint) is Annotated:
        return bare(get_args(hint)[0])
    return bare(getattr(hint, "__value__")) if type(hint).__name__ == "TypeAliasType" else hint  # noqa: B009


def members_of(hint: object) -> list[Any] | None:
    """The values that an `Enum`, a `Literal` or a union of them allows. None for any other type."""
    hint = bare(hint)
    if isinstance(hint, type) and issubclass(hint, Enum):
        return None if issubclass(hint, Flag) else list(hint)
    if get_origin(hint) not in (Literal, Union, UnionType):
        return None
    members: list[Any] = []
    for each in get_args(hint):
        found = [each] if isinstance(each, str | int | Enum) else members_of(each)
        if found is None:
            return None
        members += found
    return members


def snake_case(name: str) -> str:
    """`VeryHigh` and `VERY_HIGH` as `very_high`."""
    return _WORD_START.sub("_", name).lower()


def _option_key(member: object) -> str:
    if isinstance(member, Enum):
        return snake_case(member.name)
    return member if isinstance(member, str) else str(member).lower()


def _own_description(member: object) -> Any:
    """An enum member's value, when that says more than its name."""
    if isinstance(member, Enum) and isinstance(member.value, str | Criterion | dict):
        repeats_name = isinstance(member.value, str) and snake_case(member.value) == _option_key(member)
        return None if repeats_name else member.value
    return None


class _Builder:
    """Builds one field's question. After a failure it goes on with a placeholder, so as to find the others."""

    def __init__(self, field: Field, failures: list[QuestionFailure]) -> None:
        self.field = field
        self.wording = field.wording
        self.failures = failures

    def fail(self, problem: str, rule: str = "declaration") -> None:
        self.failures.append(field_failure(self.field.name, problem, rule))

    def checked(self, check: Callable[[Any, str], Any], given: object, name: str) -> Any:
        try:
            return check(given, name)
        except (TypeError, ValueError) as error:
            self.fail(str(error), "MIN108" if f"{MAX_CONTENT_DEPTH} levels deep" in str(error) else "declaration")
            return "?"

    def criterion(self, given: object, member: object) -> Any:
        if isinstance(given, Criterion):
            return given
        return self.checked(content, given, f"the description of {_option_key(member)!r}")

    def key(self, taken: Mapping[str, object]) -> str:
        key: str = self.field.name if self.wording.key is None else self.checked(check_text, self.wording.key, "key")
        if not key or key in taken:
            self.fail(f"another field has the key {key!r}" if key else "its key is empty", "MIN106")
        return key

    def build(self) -> tuple[Question, Callable[[Any], Any]]:
        wording = self.wording
        instructions = self.checked(content, wording.instructions, "instructions")
        sides = {"when_true": wording.when_true, "when_false": wording.when_false}
        sides = {name: self.checked(content, side, name) for name, side in sides.items() if side is not None}
        if self.field.kind is QuestionKind.NOUL:
            if wording.describe is not None:
                self.fail("a yes/no question takes when_true and when_false, not describe")
            return Noul(instructions, **sides), TypedNoul
        if sides:
            self.fail("only a yes/no question takes when_true and when_false")
        members = self.members()
        if not members:
            return Noul(instructions), TypedNoul
        build = self.choice if self.field.kind is QuestionKind.CHOICE else self.score
        return build(instructions, members, self.described(members))

    def members(self) -> list[Any] | None:
        members = members_of(self.field.options)
        if members is None:
            self.fail(f"its options must be an Enum (not a Flag) or a Literal of str or int, not {self.field.options}")
        elif not members and self.field.kind is QuestionKind.CHOICE:
            self.fail("a Choice needs at least one option", "MIN001")
        elif not members:
            self.fail("a Score needs at least one level", "MIN002")
        elif len(set(members)) < len(members):
            self.fail("two of its options are equal", "MIN106")
        return members

    def described(self, members: list[Any]) -> Mapping[Any, Any]:
        describe = {} if self.wording.describe is None else self.wording.describe
        if not isinstance(describe, Mapping):
            self.fail("describe must map each option to what it means")
            return {}
        known = set(members)
        for stranger in (each for each in describe if each not in known):
            self.fail(f"describe has {stranger!r}, which is not one of its options")
        return describe

    def choice(self, instructions: Content, members: list[Any], describe: Mapping[Any, Any]) -> tuple[Choice, Any]:
        by_key: dict[str, Any] = {}
        criteria = {}
        for member in members:
            key = self.checked(check_text, _option_key(member), "an option")
            if not key or key in by_key:
                self.fail(f"two options have the key {key!r}" if key else "an option is empty", "MIN106")
            given = describe.get(member, _own_description(member))
            by_key[key] = member
            criteria[key or "?"] = None if given is None else self.criterion(given, member)
        options = FrozenDict(by_key)
        return Choice(instructions, criteria), lambda answer: TypedChoice(answer, options)

    def score(self, instructions: Content, members: list[Any], describe: Mapping[Any, Any]) -> tuple[Score, Any]:
        if all(type(getattr(member, "value", member)) in (int, float) for member in members):
            members.sort(key=lambda member: getattr(member, "value", member))
        criteria = []
        for member in members:
            given = describe.get(member, _own_description(member))
            if given is None:
                # Names stand in only for a whole scale: next to described levels, a bare one is an oversight.
                if describe or not isinstance(member, str | Enum):
                    self.fail(f"the level {_option_key(member)!r} has no description", "MIN104")
                given = _option_key(member).replace("_", " ") if isinstance(member, Enum) else str(member)
            criteria.append(self.criterion(given, member))
        levels = tuple(members)
        return Score(instructions, criteria), lambda answer: TypedScore(answer, levels)
