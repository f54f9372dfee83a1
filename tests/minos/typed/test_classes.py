import gc
import pickle
import weakref
from dataclasses import FrozenInstanceError
from enum import Enum, Flag, IntEnum, StrEnum, auto
from typing import Annotated, ClassVar, Literal

import pytest
from typing_extensions import TypeAliasType

from minos_bridge import OverMinos, OverUpstream
from minos_bridge.minos import (
    Choice,
    Criterion,
    DecisionError,
    DecisionErrorKind,
    DecisionRequest,
    Noul,
    QuestionSet,
    Score,
    TypedChoice,
    TypedNoul,
    TypedQuestions,
    TypedScore,
    bind,
    question,
    questions_of,
)
from minos_bridge.testing.fakes import ScriptedClient, ScriptedUpstreamClient


class Team(Enum):
    BILLING = "payments and refunds"
    TechSupport = "tech_support"
    MONEY = "payments and refunds"  # noqa: PIE796 (an alias)


class Mood(IntEnum):
    VERY_ANGRY = 30
    CALM = 10
    ANNOYED = 20


class Triage(TypedQuestions):
    urgent: TypedNoul = question("Is this urgent?", when_true="today")
    team: TypedChoice[Team] = question("Which team?")
    mood: TypedScore[Mood] = question("How upset?", key="anger")


ANSWERS = {"urgent": 0.25, "team": {"billing": 0.125, "tech_support": 0.875}, "anger": [0.25, 0.25, 0.5]}


def one(hint, wording):
    return type("One", (TypedQuestions,), {"__annotations__": {"field": hint}, "field": wording})


def failures(cls):
    with pytest.raises(DecisionError) as raised:
        questions_of(cls)
    assert raised.value.kind is DecisionErrorKind.INVALID_QUESTIONS
    assert all(each.message in raised.value.message for each in raised.value.failures)
    return [(each.rule, each.question_key) for each in raised.value.failures]


def test_the_fields_are_the_questions():
    assert questions_of(Triage) == QuestionSet(
        {
            "urgent": Noul("Is this urgent?", "today"),
            "team": Choice("Which team?", {"billing": "payments and refunds", "tech_support": None}),
            "anger": Score("How upset?", ["calm", "annoyed", "very angry"]),
        }
    )


@pytest.mark.parametrize(
    "make",
    [
        lambda: ScriptedClient(ANSWERS),
        lambda: OverUpstream(ScriptedUpstreamClient(ANSWERS)),
        lambda: OverUpstream(OverMinos(ScriptedClient(ANSWERS))),
    ],
)
async def test_fields_keep_their_probabilities(make):
    triage = await make().ask("text", Triage)
    assert type(triage) is Triage
    assert (triage.urgent.value, triage.urgent.probability, triage.urgent.certainty) == (False, 0.25, 0.75)
    assert not triage.urgent
    assert triage.team.value is Team.TechSupport
    assert triage.team.probabilities == {Team.BILLING: 0.125, Team.TechSupport: 0.875}
    assert triage.team.confidence == triage.team.certainty == 0.875
    assert triage.mood.value is Mood.VERY_ANGRY
    assert (triage.mood.level, triage.mood.expected, triage.mood.normalized) == (2, 1.25, 0.625)
    assert list(triage.mood.probabilities.items()) == [(Mood.CALM, 0.25), (Mood.ANNOYED, 0.25), (Mood.VERY_ANGRY, 0.5)]
    assert triage.response["anger"] is triage.mood.answer


def test_blocking_ask_reuses_one_set_and_passes_its_options():
    client = ScriptedClient(ANSWERS)
    assert client.ask_sync("a", Triage, model="m") == client.ask_sync("b", Triage)
    first, second = client.requests
    assert first.questions is second.questions is questions_of(Triage)
    assert (first.model, second.model) == ("m", None)


def test_an_instance_is_a_value():
    triage = ScriptedClient(ANSWERS).ask_sync("text", Triage)
    assert pickle.loads(pickle.dumps(triage)) == triage
    assert pickle.loads(pickle.dumps(triage.team)) == triage.team
    assert len({triage, Triage(triage.response), triage.team, triage.mood}) == 3
    assert triage != ScriptedClient({**ANSWERS, "urgent": 0.3}).ask_sync("text", Triage)
    assert repr(triage) == "Triage(urgent=False, team=<Team.TechSupport: 'tech_support'>, mood=<Mood.VERY_ANGRY: 30>)"
    with pytest.raises(FrozenInstanceError):
        triage.urgent = True


def test_bind_takes_only_a_response_to_the_same_questions():
    client = ScriptedClient(ANSWERS)
    copy = dict(questions_of(Triage))
    assert bind(client.evaluate_sync(DecisionRequest("a", copy)), Triage).team.value is Team.TechSupport
    with pytest.raises(ValueError, match="other questions than those of Triage"):
        bind(client.ask_sync("a", {**copy, "urgent": Noul("Is this spam?")}), Triage)
    with pytest.raises(TypeError, match="not DecisionError"):
        bind(DecisionError.disposed(), Triage)


def test_a_failed_call_raises_its_error():
    error = DecisionError(DecisionErrorKind.OVERLOADED, "busy")
    with pytest.raises(DecisionError) as raised:
        ScriptedClient(error).ask_sync("a", Triage)
    assert raised.value is error


class Size(StrEnum):
    SMALL = auto()
    XLarge = "XLarge"


class Detailed(Enum):
    SPAM = Criterion("unwanted", examples=["buy now"])


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (Literal["A b", "c"], {"A b": "A b", "c": "c"}),
        (Literal[2, True], {"2": 2, "true": True}),
        (Literal["a"] | Literal[Size.SMALL], {"a": "a", "small": Size.SMALL}),
        (Annotated[Size, "note"], {"small": Size.SMALL, "x_large": Size.XLarge}),
        (TypeAliasType("Alias", Literal["a", "b"]), {"a": "a", "b": "b"}),
    ],
)
def test_each_option_comes_back_as_it_was_declared(options, expected):
    cls = one(TypedChoice[options], question("Which?"))
    assert questions_of(cls)["field"] == Choice("Which?", list(expected))
    for key, member in expected.items():
        assert ScriptedClient({"field": key}).ask_sync("a", cls).field.value is member


def test_descriptions():
    assert questions_of(one(TypedChoice[Detailed], question("?")))["field"].options["spam"] == Detailed.SPAM.value
    described = one(TypedChoice[Team], question("?", {Team.TechSupport: {"covers": ["bugs"]}}))
    assert questions_of(described)["field"] == Choice(
        "?", {"billing": "payments and refunds", "tech_support": {"covers": ["bugs"]}}
    )
    stars = one(TypedScore[Literal[3, 1, 2]], question("?", {2: "fair", 3: "good", 1: "bad"}))
    assert questions_of(stars)["field"] == Score("?", ["bad", "fair", "good"])
    assert ScriptedClient({"field": 2}).ask_sync("a", stars).field.value == 3


def test_inheritance_adds_and_overrides_and_leaves_the_base_alone():
    class Spam:
        spam: TypedNoul = question("Is it spam?")

    class Wider(Triage, Spam):
        limit: ClassVar[int] = 3
        _note: str = "private"
        urgent = question("Is it on fire?")
        team: TypedChoice[Size]
        language: TypedChoice[Literal["en", "de"]] = question("Which language?")

        @property
        def is_german(self):
            return self.language.value == "de"

    questions = questions_of(Wider)
    assert list(questions) == ["spam", "urgent", "team", "anger", "language"]
    assert questions["urgent"] == Noul("Is it on fire?")
    assert questions["team"] == Choice("Which team?", ["small", "x_large"])
    assert ScriptedClient({"language": "de"}).ask_sync("a", Wider).is_german
    assert questions_of(Triage)["urgent"] == Noul("Is this urgent?", "today")


@pytest.mark.slow
def test_a_class_made_at_run_time_is_not_kept_alive():
    cls = one(TypedChoice[Team], question("?"))
    ScriptedClient().ask_sync("a", cls)
    gone = weakref.ref(cls)
    del cls
    gc.collect()
    assert gone() is None


def nested(depth):
    return [nested(depth - 1)] if depth else "leaf"


def test_one_error_lists_every_broken_rule_and_nothing_is_sent():
    class Broken(TypedQuestions):
        no_option: TypedChoice[Enum("Empty", [])] = question("?")
        no_level: TypedScore[Enum("Empty", [])] = question("?")
        undescribed: TypedScore[Mood] = question("?", {Mood.CALM: "calm"})
        twin: TypedNoul = question(nested(61), key="no_option")
        empty: TypedNoul = question(nested(60), when_true=nested(61), key="")
        alike: TypedChoice[Enum("Alike", ["VeryHigh", "VERY_HIGH"])] = question("?")

    assert failures(Broken) == [
        ("MIN001", "no_option"),
        ("MIN002", "no_level"),
        *[("MIN104", "undescribed")] * 2,
        ("MIN106", "twin"),
        ("MIN108", "twin"),
        ("MIN106", "empty"),
        ("MIN108", "empty"),
        ("MIN106", "alike"),
    ]
    client = ScriptedClient()
    with pytest.raises(DecisionError, match="Broken cannot be asked"):
        client.ask_sync("a", Broken)
    assert client.requests == []


@pytest.mark.parametrize(
    ("hint", "wording", "rule"),
    [
        (TypedChoice[Literal["", "a"]], question("?"), "MIN106"),
        (TypedChoice[Literal["1", 1]], question("?"), "MIN106"),
        (TypedChoice[Literal[True, 1]], question("?"), "MIN106"),
        (TypedScore[Literal[1]], question("?"), "MIN104"),
        (TypedChoice[Team], question("?", {Team.BILLING: nested(61)}), "MIN108"),
        (TypedChoice, question("?"), "declaration"),
        (TypedChoice[str], question("?"), "declaration"),
        (TypedScore[Team | None], question("?"), "declaration"),
        (TypedChoice[Flag("Bits", ["A", "B"])], question("?"), "declaration"),
        (TypedChoice[Team], question("?", {"billing": "not a member"}), "declaration"),
        (TypedChoice[Team], question("?", ["a list"]), "declaration"),
        (TypedChoice[Team], question("?", when_true="yes"), "declaration"),
        (TypedNoul, question("?", {True: "yes"}), "declaration"),
        (TypedNoul, question(None), "declaration"),
        (TypedNoul, "Is it?", "declaration"),
        (bool, question("?"), "declaration"),
        ("TypedChoice[Missing]", question("?"), "declaration"),
    ],
)
def test_a_field_that_cannot_be_asked_is_named(hint, wording, rule):
    assert failures(one(hint, wording)) == [(rule, "field")]


def test_other_slips_in_a_class():
    class Slips(TypedQuestions):
        response: TypedNoul = question("?")
        unannotated = question("?")

    assert failures(Slips) == [("declaration", "response"), ("declaration", "unannotated")]
    assert failures(TypedQuestions) == [("declaration", None)]
    with pytest.raises(TypeError, match="must derive from TypedQuestions"):
        questions_of(Team)
    with pytest.raises(TypeError, match="not list"):
        questions_of([Noul("?")])


def test_ask_takes_system_one_dicts_beside_questions():
    given = {
        "urgent": {"type": "noul", "instructions": "Is this urgent?", "criteria": {"true": "today"}},
        "team": questions_of(Triage)["team"],
        "anger": {"type": "score", "instructions": "How upset?", "criteria": ["calm", "annoyed", "very angry"]},
    }
    response = ScriptedClient(ANSWERS).ask_sync("a", given)
    assert response.questions == questions_of(Triage)
    assert response["team"].choice == "tech_support"


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"type": "noul", "instruction": "?"}, "'q' has 'instruction'"),
        ({"type": "choice", "instructions": "?"}, "'q'.*'criteria' is missing"),
        ("Is it?", "'q' must be a Noul"),
    ],
)
def test_a_bad_dict_is_named(given, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ScriptedClient().ask_sync("a", {"q": given})
