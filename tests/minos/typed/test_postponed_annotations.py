from __future__ import annotations

from enum import Enum
from typing import ClassVar, Literal

from pydantic import BaseModel

from minos_bridge.minos import TypedChoice, TypedNoul, TypedQuestions, TypedScore, question
from minos_bridge.testing.fakes import ScriptedClient


class Early(TypedQuestions):
    limit: ClassVar[int] = 1
    late: TypedChoice[Late] = question("?")


class EarlyModel(BaseModel):
    late: Late


class Late(Enum):
    A = 1
    B = 2


def test_an_enum_defined_further_down():
    client = ScriptedClient({"late": "b"})
    assert client.ask_sync("a", Early).late.value is Late.B
    assert client.ask_sync("a", EarlyModel).late is Late.B


def make_base():
    class Colour(Enum):
        RED = 1
        BLUE = 2

    class Base(TypedQuestions):
        colour: TypedChoice[Colour] = question("?")

        def __init_subclass__(cls):
            super().__init_subclass__()

    return Base, Colour


def test_local_and_nested_enums_through_inheritance():
    base, base_colour = make_base()

    class Colour(Enum):
        GREEN = 1

    class Child(base):
        class Size(Enum):
            SMALL = 1
            LARGE = 2

        other: TypedChoice[Colour] = question("?")
        size: TypedScore[Size] = question("?")
        word: TypedChoice[Literal["a", "b"]] = question("?")
        sure: TypedNoul = question("?")

    child = ScriptedClient({"colour": "blue", "size": 1, "word": "b", "sure": True}).ask_sync("a", Child)
    assert child.colour.value is base_colour.BLUE
    assert child.other.value is Colour.GREEN
    assert (child.size.value, child.word.value, child.sure.value) == (Child.Size.LARGE, "b", True)
