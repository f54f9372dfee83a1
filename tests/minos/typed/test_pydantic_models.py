from enum import Enum
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, ConfigDict, Field, RootModel, field_validator

from minos_bridge import OverUpstream
from minos_bridge.minos import Choice, DecisionError, DecisionErrorKind, Noul, QuestionSet, bind, questions_of
from minos_bridge.testing.fakes import ScriptedClient, ScriptedUpstreamClient


class Team(Enum):
    BILLING = "billing"
    TECH = "bugs and outages"


class Base(BaseModel):
    model_config = ConfigDict(strict=True, frozen=True, extra="forbid", use_attribute_docstrings=True)
    urgent: bool = Field(description="Is this urgent?", alias="isUrgent")


class Triage(Base):
    team: Annotated[Team, Field(description="Which team?")]
    stars: Literal[1, 2] = 1
    """How many stars?"""
    needs_reply: bool


ANSWERS = {"urgent": 0.75, "team": "tech", "stars": "2", "needs_reply": 0.25}


def test_descriptions_are_the_questions():
    assert questions_of(Triage) == QuestionSet(
        {
            "urgent": Noul("Is this urgent?"),
            "team": Choice("Which team?", {"billing": None, "tech": "bugs and outages"}),
            "stars": Choice("How many stars?", ["1", "2"]),
            "needs_reply": Noul("needs reply"),
        }
    )


@pytest.mark.parametrize("client", [ScriptedClient(ANSWERS), OverUpstream(ScriptedUpstreamClient(ANSWERS))])
async def test_ask_gives_the_model(client):
    expected = Triage(isUrgent=True, team=Team.TECH, stars=2, needs_reply=False)
    assert await client.ask("text", Triage) == expected
    response = await client.ask("text", questions_of(Triage))
    assert (bind(response, Triage), response["urgent"].probability) == (expected, 0.75)


def test_the_models_validators_run():
    class Shouting(BaseModel):
        word: Literal["a", "b"]
        upper = field_validator("word")(lambda word: word.upper())

    assert ScriptedClient({"word": "b"}).ask_sync("text", Shouting).word == "B"


def test_every_unsupported_field_is_named():
    class Wide(BaseModel):
        fine: bool
        summary: str
        maybe: bool | None = None
        tags: list[str]
        inner: Base

    with pytest.raises(DecisionError, match=r"'summary': a decision model can fill a bool.* not str") as raised:
        questions_of(Wide)
    assert raised.value.kind is DecisionErrorKind.INVALID_QUESTIONS
    assert [each.question_key for each in raised.value.failures] == ["summary", "maybe", "tags", "inner"]
    with pytest.raises(TypeError, match="BaseModel"):
        questions_of(RootModel[bool])
