"""Both checkers read one program. `assert_type` proves what they infer, and each marked line must be refused."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

import minos_bridge

PROGRAM = """\
from collections.abc import Mapping
from enum import Enum
from typing import Literal, assert_type

from pydantic import BaseModel

from minos_bridge.minos import (
    Choice, DecisionClient, DecisionError, DecisionRequest, DecisionResponse, Noul, QuestionSet,
    TypedChoice, TypedNoul, TypedQuestions, TypedScore, TypedSelection, bind, question, questions_of,
)

class Team(Enum):
    BILLING = 1
    TECHNICAL = 2

class Triage(TypedQuestions):
    urgent: TypedNoul = question("Is this urgent?")
    team: TypedChoice[Team] = question("Which team?", {Team.BILLING: "refunds"})

class Wider(Triage):
    mood: TypedScore[Literal["calm", "furious"]] = question("How upset?")
    copied: TypedSelection[Team] = question("Who else?")
    owner: TypedChoice[Team | None] = question("Whose?")

class Plain(BaseModel):
    team: Team

async def use(client: DecisionClient) -> None:
    triage = await client.ask("text", Wider, model="m")
    assert_type(triage, Wider)
    assert_type(triage.urgent.value, bool)
    assert_type(triage.team.value, Team)
    assert_type(triage.team.probabilities, Mapping[Team, float])
    assert_type(triage.mood.value, Literal["calm", "furious"])
    assert_type(triage.copied.value, list[Team])
    assert_type(triage.owner.value, Team | None)
    DecisionRequest("text", Plain)
    assert_type(triage.mood.certainty, float)
    assert_type(triage.response, DecisionResponse)
    assert_type(client.ask_sync("text", Triage).team.value, Team)
    assert_type((await client.ask("text", Plain)).team, Team)
    assert_type(bind(triage.response, Plain), Plain)
    assert_type(await client.ask("text", QuestionSet({"q": Noul("?")})), DecisionResponse)
    assert_type(client.ask_sync("text", {"q": Noul("?"), "r": {"type": "noul"}}), DecisionResponse)
    mixed = {"q": Noul("?"), "r": Choice("?", ["a"])}
    assert_type(await client.ask("text", mixed), DecisionResponse)
    DecisionRequest("text", QuestionSet(mixed))
    client.ask_sync("text", {"q": triage.response})  # refused
    async for result in client.evaluate_many([DecisionRequest("text", questions_of(Triage))]):
        assert_type(result, DecisionResponse | DecisionError)
    print(triage.teem)  # refused
    print(triage.mood.probabilities["bored"])  # refused
    client.ask_sync("text", Team)  # refused
    client.ask_sync("text", Triage, modle="m")  # refused
"""
REFUSED = {number for number, line in enumerate(PROGRAM.splitlines(), 1) if line.endswith("# refused")}
pytestmark = pytest.mark.slow
ROOT = str(Path(minos_bridge.__file__).parent.parent)


@pytest.fixture
def check(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)

    def run(*arguments):
        command = [sys.executable, "-m", *arguments, "program.py"]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout

    return run


def test_mypy(check, tmp_path):
    (tmp_path / "mypy.ini").write_text(f"[mypy]\nstrict = True\nfollow_imports = silent\nmypy_path = {ROOT}\n")
    report = check("mypy")
    assert {int(line) for line in re.findall(r"program.py:(\d+): error", report)} == REFUSED, report


def test_pyright(check, tmp_path):
    (tmp_path / "pyrightconfig.json").write_text(json.dumps({"typeCheckingMode": "strict", "extraPaths": [ROOT]}))
    # With --outputjson the launcher does not look online for a newer version.
    report = check("pyright", "--outputjson", "--pythonpath", sys.executable)
    assert {each["range"]["start"]["line"] + 1 for each in json.loads(report)["generalDiagnostics"]} == REFUSED, report
