import pickle
import subprocess
import sys
from dataclasses import dataclass, field, make_dataclass
from enum import Enum, Flag, IntEnum
from typing import Annotated, Literal

import pydantic
import pytest
from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from minos_bridge import OverMinos, minos, upstream
from minos_bridge.testing import ScriptedClient, ScriptedUpstreamClient
from minos_bridge.upstream import DecisionDefinition, DecisionEnumDefinition, DecisionEnumValue
from minos_bridge.upstream import DecisionProtocolException as Protocol


class Team(Enum):
    """Which team should take it?"""

    BILLING = "billing"
    TECHNICAL = "technical"


class Model(BaseModel):
    urgent: float = Field(alias="isUrgent", description="Is it urgent?")
    team: Team
    mood: float
    note: str = "none"


@dataclass(frozen=True)
class Plain:
    urgent: "Annotated[float, Field(description='Is it urgent?')]"
    team: "Team"
    mood: float
    note: str = "none"


@pydantic.dataclasses.dataclass
class Checked:
    urgent: Annotated[float, Field(alias="isUrgent", description="Is it urgent?")]
    team: Team
    mood: float
    note: str = "none"


LEVELS = ["calm", upstream.DecisionScoreLevel("top", "furious")]
SCRIPT = {"urgent": 0.8, "isUrgent": 0.8, "team": {"billing": 0.25, "technical": 0.75}, "mood": [0.4, 0.6]}


def triage(ask):
    ask.binary_probability("urgent").choice("team", descriptions={Team.BILLING: "refunds"}).score("mood", LEVELS)


def one(annotation, configure, **options):
    return DecisionDefinition(make_dataclass("One", [("x", annotation, field(**options))]), configure)


@pytest.mark.parametrize(("result_type", "id"), [(Model, "isUrgent"), (Plain, "urgent"), (Checked, "isUrgent")])
async def test_a_definition_asks_and_binds_over_minos(result_type, id):
    definition, inner = DecisionDefinition(result_type, triage), ScriptedClient(SCRIPT)
    response = await OverMinos(inner).ask("state", definition, upstream.DecisionOptions("model"))
    [request] = inner.requests
    assert request.model == "model"
    assert request.questions == minos.QuestionSet(
        {
            id: minos.Noul("Is it urgent?"),
            "team": minos.Choice("Which team should take it?", {"billing": "refunds", "technical": "technical"}),
            "mood": minos.Score("mood", ["calm", "furious"]),
        }
    )
    assert response.result == result_type(**{id: 0.8}, team=Team.TECHNICAL, mood=0.6)
    assert response.get_distribution("team") == {Team.BILLING: 0.25, Team.TECHNICAL: 0.75}
    assert response.evidence.request.questions == definition.questions
    assert definition.questions[2].ids == ("calm", "top")
    assert definition.result_type is result_type
    assert pickle.loads(pickle.dumps(response)) == response
    for name in ("urgent", "note"):
        with pytest.raises(Protocol, match="not declared as a choice"):
            response.get_distribution(name)


def test_instructions_are_the_first_of_argument_description_docstring_and_name():
    def instructions(annotation, given=None, **options):
        return one(annotation, lambda ask: ask.choice("x", given), **options).questions[0].instructions

    assert instructions(Team, "given", metadata={"description": "described"}) == "given"
    assert instructions(Team, metadata={"description": "described"}) == "described"
    assert instructions(Team) == "Which team should take it?"
    assert instructions(Enum("Bare", "A B")) == instructions(Literal["a"]) == "x"


def test_candidates_of_other_enums_and_literals():
    class Size(IntEnum):
        LARGE = 2
        SMALL = 1

        @property
        def description(self):
            return f"{self.value} kg"

    for annotation, candidates, selected in [
        (Size, [("LARGE", "2 kg"), ("SMALL", "1 kg")], Size.LARGE),
        (Literal["b", "a"], [("b", "b"), ("a", "a")], "b"),
    ]:
        definition = one(annotation, lambda ask: ask.choice("x"))
        assert [(each.id, each.description) for each in definition.questions[0].candidates] == candidates
        result = ScriptedUpstreamClient().ask_sync("state", definition).result.x
        assert (result, type(result)) == (selected, type(selected))


@pytest.mark.parametrize(
    ("annotation", "configure", "error", "words"),
    [
        (float, lambda ask: None, ValueError, "at least one question"),
        (float, lambda ask: ask.binary_probability("y"), ValueError, "no field 'y'"),
        (float, lambda ask: ask.binary_probability(lambda r: r.x), TypeError, "a field's name"),
        (float, lambda ask: ask.binary_probability("x", " "), ValueError, "blank"),
        (float, lambda ask: ask.binary_probability("x").score("x", LEVELS), ValueError, "twice"),
        (bool, lambda ask: ask.binary_probability("x"), TypeError, "must be a float"),
        (int, lambda ask: ask.expected_score("x", LEVELS), TypeError, "must be a float"),
        (float, lambda ask: ask.score("x", None), TypeError, "levels"),
        (float, lambda ask: ask.score("x", "ab"), TypeError, "levels"),
        (float, lambda ask: ask.score("x", ["one"]), ValueError, "at least 2"),
        (str, lambda ask: ask.choice("x"), TypeError, "must be an Enum"),
        (Literal[1, 2], lambda ask: ask.choice("x"), TypeError, "must be an Enum"),
        (Flag("Rights", "READ WRITE"), lambda ask: ask.choice("x"), TypeError, "not a Flag"),
        (Enum("Aliased", {"A": 1, "B": 1}), lambda ask: ask.choice("x"), ValueError, "alias"),
        (Enum("Empty", {}), lambda ask: ask.choice("x"), ValueError, "at least 1"),
        (Team, lambda ask: ask.choice("x", descriptions={"sales": "?"}), ValueError, "not a member"),
    ],
)
def test_the_builders_checks(annotation, configure, error, words):
    with pytest.raises(error, match=words):
        one(annotation, configure)


def test_a_type_that_could_never_be_filled_is_refused_before_any_call():
    class Clash(BaseModel):
        a: float = Field(alias="b")
        b: float

    with pytest.raises(TypeError, match="pydantic model class or a dataclass"):
        DecisionDefinition(dict, triage)
    with pytest.raises(ValueError, match="'team' has neither a question nor a default"):
        DecisionDefinition(Model, lambda ask: ask.binary_probability("urgent"))
    with pytest.raises(ValueError, match="that its constructor takes"):
        one(float, lambda ask: ask.binary_probability("x"), init=False)
    with pytest.raises(ValueError, match="repeated"):
        DecisionDefinition(Clash, lambda ask: ask.binary_probability("a").binary_probability("b"))


def test_score_needs_the_providers_score_and_expected_score_does_not():
    client = ScriptedUpstreamClient([upstream.ScoreDecisionAnswer("x", None, {"calm": 0.25, "top": 0.75})])
    assert client.ask_sync("", one(float, lambda ask: ask.expected_score("x", LEVELS))).result.x == 0.75
    with pytest.raises(Protocol, match="no score for 'x'"):
        client.ask_sync("", one(float, lambda ask: ask.score("x", LEVELS)))


@pytest.mark.parametrize(("rule", "words"), [(Field(le=0.5), "refused the"), (AfterValidator(round), "changed the")])
def test_a_type_may_neither_refuse_nor_change_an_answer(rule, words):
    result_type = pydantic.create_model("Strict", urgent=Annotated[float, rule])
    definition = DecisionDefinition(result_type, lambda ask: ask.binary_probability("urgent"))
    with pytest.raises(Protocol, match=words):
        ScriptedUpstreamClient(SCRIPT).ask_sync("state", definition)


@pytest.mark.parametrize(
    ("config", "team"), [(ConfigDict(strict=True), Team.TECHNICAL), (ConfigDict(use_enum_values=True), "technical")]
)
def test_pydantic_settings_are_obeyed(config, team):
    definition = DecisionDefinition(type("Set", (Model,), {"model_config": config}), triage)
    assert ScriptedUpstreamClient(SCRIPT).ask_sync("state", definition).result.team == team


@pytest.fixture
def response():
    return OverMinos(ScriptedClient(SCRIPT)).ask_sync("state", DecisionDefinition(Plain, triage).questions)


def test_bind_takes_only_a_response_to_the_same_questions(response):
    stored = upstream.from_json(upstream.DecisionResponse, upstream.to_json(response))
    assert DecisionDefinition(Plain, triage).bind(stored).result == Plain(0.8, Team.TECHNICAL, 0.6)
    with pytest.raises(Protocol, match="other questions"):
        DecisionDefinition(Model, triage).bind(response)


TEAMS = DecisionEnumDefinition(DecisionEnumValue(team, team.value, team.name) for team in Team)


def test_an_enum_definition():
    assert TEAMS.create_question("team", "?") == upstream.ChoiceDecisionQuestion(
        "team", "?", [upstream.DecisionCandidate(team.value, team.name) for team in Team]
    )
    assert TEAMS.parse("billing") is Team.BILLING
    first = TEAMS.values[0]
    for call, error in [
        (lambda: TEAMS.parse("Billing"), Protocol),
        (lambda: TEAMS.parse(" "), ValueError),
        (lambda: first.replace(id=""), ValueError),
        (lambda: first.replace(description=None), TypeError),
        (lambda: DecisionEnumDefinition(None), TypeError),
        (lambda: DecisionEnumDefinition([]), ValueError),
        (lambda: DecisionEnumDefinition([first, first.replace(id="other")]), ValueError),
        (lambda: DecisionEnumDefinition([first, first.replace(value=Team.TECHNICAL)]), ValueError),
    ]:
        with pytest.raises(error):
            call()


def test_manual_binding(response):
    def bound(map):
        return upstream.DecisionResultBinding(Plain, map).bind(response)

    assert bound(
        lambda answers: Plain(
            answers.get_binary("urgent").true_probability,
            answers.get_choice("team", TEAMS),
            answers.get_score("mood").score,
            answers.get_choice("team").selected_candidate_id,
        )
    ) == Plain(0.8, Team.TECHNICAL, 0.6, "technical")
    assert bound(lambda answers: answers.response) is response
    for map, error in [
        (None, TypeError),
        (lambda answers: answers.get_binary("other"), KeyError),
        (lambda answers: answers.get_choice("mood"), Protocol),
        (lambda answers: 1 / 0, ZeroDivisionError),
    ]:
        with pytest.raises(error):
            bound(map)


@pytest.mark.slow
def test_pydantic_is_not_imported():
    code = "import sys, minos_bridge.upstream; sys.exit('pydantic' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
