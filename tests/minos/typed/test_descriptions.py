"""What a pydantic model says of its options is sent; and optional choices and lists."""

from collections.abc import Sequence
from enum import Enum, IntEnum, StrEnum
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, ConfigDict, Field, create_model
from pydantic_ai import Agent, BoolCriteria, Choices, Rubric, UseAsRubric, UseEnumMemberDocstrings

from minos_bridge.integrations.pydantic_ai import PipelineModel
from minos_bridge.minos import (
    Choice,
    Criterion,
    DecisionError,
    DecisionRequest,
    Noul,
    Score,
    TypedChoice,
    TypedQuestions,
    TypedScore,
    TypedSelection,
    bind,
    question,
    questions_of,
)
from minos_bridge.testing import ScriptedClient


class Lane(UseEnumMemberDocstrings, StrEnum):
    P1 = "critical"
    """Trade has stopped."""
    P2 = "minor"
    """There is a way round it."""
    P3 = "none"


class Impact(UseAsRubric, IntEnum):
    SHOP = 2
    """The whole shop."""
    TILL = 1
    """One till."""


class Stars(UseEnumMemberDocstrings, IntEnum):
    NO = 0
    """No star."""
    ONE = 1
    """One star."""


class Status(UseEnumMemberDocstrings, IntEnum):
    FOUND = 200
    """It is there."""
    GONE = 410
    """It was there."""


class Verdict(UseEnumMemberDocstrings, Enum):
    GUILTY = True
    """They did it."""
    CLEARED = False


class Team(Enum):
    """Which team?"""

    BILLING = "payments and refunds"
    TECH = Criterion("bugs", examples=["It crashes."])


def said(value, description):
    return Annotated[Literal[value], Field(description=description)]


def model_of(hint, **field):
    return create_model("Ticket", __config__=ConfigDict(strict=True), q=(hint, Field(description="Well?", **field)))


@pytest.mark.filterwarnings("ignore:An output field is scored as a rubric")
@pytest.mark.parametrize(
    ("hint", "scripted", "value"),
    [
        (Lane, "minor", Lane.P2),
        (Lane | None, "none", Lane.P3),
        (Lane | None, "none_", None),
        (Literal["a", "b"] | Annotated[None, Field(description="Neither.")], "none", None),
        (said("a", "The first.") | said("b", "The second."), "b", "b"),
        (Annotated[bool, BoolCriteria(true="Sales are lost.", false="It can wait.")], 0.9, True),
        (said(True, "It is.") | said(False, "It is not."), 0.1, False),
        (Verdict, 0.9, Verdict.GUILTY),
        (Impact, 1, Impact.SHOP),
        (Stars, 1, Stars.ONE),
        (said(0, "Cold.") | said(1, "Hot."), 1, 1),
        (Status, "410", Status.GONE),
        (Choices({"x": "The one.", "y": "The other."}), "y", "y"),
        (Rubric({1: "Bad.", 2: "Good."}), 1, 2),
    ],
)
async def test_a_model_is_asked_as_an_agent_asks_it(hint, scripted, value):
    model, client = create_model("Ticket", q=(hint, Field(description="Well?"))), ScriptedClient({"q": scripted})
    by_agent = (await Agent(PipelineModel(client), output_type=model).run("text")).output
    assert await client.ask("text", model) == by_agent == model(q=value)
    theirs, ours = (request.questions["q"] for request in client.requests)
    assert ours == theirs.replace(instructions="Well?")
    assert (await client.ask("text", model_of(hint))).q == value


def test_none_is_the_answer_even_where_the_field_has_a_default():
    model = model_of(Literal["a", None], default="a")
    assert questions_of(model)["q"] == Choice("Well?", {"a": None, "none": "None of these."})
    assert ScriptedClient({"q": "none"}).ask_sync("text", model).q is None


def test_an_enums_docstring_is_the_question_of_a_field_that_has_none():
    assert questions_of(create_model("Ticket", team=(Team, ...)))["team"].instructions == "Which team?"


@pytest.mark.parametrize(
    "hint",
    [
        Choices({"a": "A.", "b": "B."}, description="Which?"),
        Rubric({0: "A.", 1: "B."}, description="Which?"),
        Annotated[Literal["a", "b"], Field(description="Which?")] | None,
    ],
)
def test_a_types_description_is_the_question_of_a_field_that_has_none(hint):
    asked = questions_of(create_model("Ticket", q=(hint, ...)))["q"]
    assert asked == questions_of(model_of(hint))["q"].replace(instructions="Which?")
    assert "Which?" not in repr(questions_of(model_of(hint))["q"])


def test_a_description_of_some_of_the_options_goes_with_each_of_them():
    hint = said("a", "The first.") | Annotated[Literal["b", "c"], Field(description="A later one.")]
    options = {"a": "The first.", "b": "A later one.", "c": "A later one."}
    assert questions_of(create_model("Ticket", q=(hint, ...)))["q"] == Choice("q", options)


@pytest.mark.parametrize(
    ("hint", "collection"),
    [(list[Lane], list), (Sequence[Lane], list), (tuple[Lane, ...], tuple), (set[Lane], set), (frozenset[Lane], set)],
)
def test_a_list_is_one_yes_no_question_for_each_option(hint, collection):
    model = model_of(hint)
    assert dict(questions_of(model)) == {
        "q.critical": Noul('Well?\nDoes the option "critical" (Trade has stopped.) apply?'),
        "q.minor": Noul('Well?\nDoes the option "minor" (There is a way round it.) apply?'),
        "q.none": Noul('Well?\nDoes the option "none" apply?'),
    }
    client = ScriptedClient({"q.critical": 0.5, "q.minor": 0.49, "q.none": 1})
    assert client.ask_sync("text", model).q == collection([Lane.P1, Lane.P3])


def test_typed_questions_take_the_same_types_and_keep_the_probabilities():
    class Triage(TypedQuestions):
        lane: TypedChoice[Lane | None] = question("Lane?", {None: "No fault at all."})
        impact: TypedScore[Impact] = question("Impact?")
        teams: TypedSelection[Team] = question("Who?", key="who")

    asked = questions_of(Triage)
    assert asked["lane"] == Choice(
        "Lane?",
        {"p1": "Trade has stopped.", "p2": "There is a way round it.", "p3": "none", "none": "No fault at all."},
    )
    assert asked["impact"] == Score("Impact?", ["One till.", "The whole shop."])
    assert "It crashes." in asked["who.tech"].instructions
    client = ScriptedClient({"lane": "none", "impact": 0, "who.billing": 0.25, "who.tech": 0.875})
    triage = bind(client.evaluate_sync(DecisionRequest("text", Triage)), Triage)
    assert (triage.lane.value, triage.lane.probabilities[None], triage.teams.value) == (None, 1, [Team.TECH])
    assert (triage.teams.probabilities, triage.teams.certainty) == ({Team.BILLING: 0.25, Team.TECH: 0.875}, 0.75)


class Gap(UseAsRubric, IntEnum):
    LOW = 0
    """Low."""
    HIGH = 1


@pytest.mark.parametrize(
    ("hint", "problem"),
    [
        (Impact | None, "only a choice"),
        (list[Lane | None], "only a choice"),
        (list[Lane] | None, "can fill"),
        (list[list[Lane]], "can fill"),
        (tuple[Lane, Lane], "can fill"),
        (Lane | str, "can fill"),
        (Annotated[bool, BoolCriteria(true="a", false="b")] | None, "can fill"),
        (Annotated[list[Lane], Field(max_length=1)], "cannot be limited"),
        (Gap, "cannot be described"),
    ],
)
def test_what_cannot_be_asked_as_declared_is_refused(hint, problem):
    with pytest.raises(DecisionError, match=f"Field 'q': .*{problem}"):
        questions_of(model_of(hint))


def test_a_key_that_a_list_also_makes_is_refused():
    class Clash(BaseModel):
        tags: list[Literal["a", "b"]]

    with pytest.raises(DecisionError, match=r"another field has the key 'tags\.a'"):
        questions_of(create_model("Wider", __base__=Clash, **{"tags.a": (bool, ...)}))
