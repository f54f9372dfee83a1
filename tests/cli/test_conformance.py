"""`minos-bridge conformance` and `minos-bridge wires`."""

import json
import re
from pathlib import Path

import pytest

from tests.support.command import assert_one_line, clean_environment, command  # noqa: F401
from tests.support.conforming import KEY, endpoint, on
from tests.support.valkey import free_port

# ruff: noqa: F811

FIXTURES = Path(__file__).parents[1] / "fixtures"


def write_config(folder, url):
    providers = {"Mine": {"Provider": "TypeSafe", "BaseAddress": url, "ApiKey": KEY}}
    minos = {"Active": "mine", "Providers": providers, "Pipelines": {"logged": {"Client": "mine", "Logging": True}}}
    (folder / "minos.json").write_text(json.dumps({"Minos": minos}))


def test_record_from_the_configuration_and_replay_without_it(command, tmp_path):
    with endpoint() as stub:
        write_config(tmp_path, stub.url)
        recorded = command("conformance", "--model", "jev-1.5", "--record", "f.json")
    assert {each.json["model"] for each in stub.requests} == {"jev-1.5"}
    head, fixture, as_json, as_markdown, totals = recorded.out.splitlines()
    assert (recorded.status, head, fixture) == (0, "Mine, model jev-1.5", "f.json")
    assert totals == "51 passed, 0 failed, 5 skipped"
    assert re.fullmatch(r"minos-out/Mine-\d{8}-\d{6}/conformance\.json", Path(as_json).as_posix())
    assert "| mixed | M1 | pass |  |" in Path(as_markdown).read_text()

    (tmp_path / "minos.json").write_text("not even JSON")
    assert command("conformance", "--replay", "f.json", "--provider", "mine", "--out", "again").status == 0
    first, second = (json.loads(Path(each).read_text()) for each in (as_json, "again/conformance.json"))
    assert (first["mode"], first["wire"], first["fixtureSource"]) == ("Record", "SystemOne", "recorded")
    assert second == {**first, "mode": "Replay"}


def test_a_failed_check_is_listed_and_sets_the_status(command, tmp_path):
    with endpoint(fault=on("score", "answers", "frustration", "score", to=2)) as stub:
        write_config(tmp_path, stub.url)
        direct, piped = command("conformance"), command("conformance", "--provider", "logged")
    assert (direct.status, direct.err) == (
        1,
        "score:D3  The score of frustration is 2, but its probabilities give 1.1.\n",
    )
    assert (piped.status, piped.out.splitlines()[-1]) == (1, "22 passed, 1 failed, 33 skipped")


def test_a_fixture_cannot_choose_the_folder(command, tmp_path):
    fixture = json.loads((FIXTURES / "conformance" / "gateway.json").read_text())
    (tmp_path / "f.json").write_text(json.dumps({**fixture, "target": "../\x1b/up"}))
    result = command("conformance", "--replay", "f.json")
    assert len([*tmp_path.glob("minos-out/*/conformance.md")]) == 1 and "\x1b" not in result.out


@pytest.mark.slow
def test_failures_are_one_line(command, tmp_path):
    nobody = ["--provider", "systemone", "--base-url", f"http://127.0.0.1:{free_port()}", "--max-retries", "0"]
    assert_one_line(command("conformance", *nobody), 1, "No response from")
    assert_one_line(command("conformance", "--record", "a", "--replay", "b"), 2, "not allowed with")
    assert_one_line(command("conformance", "--replay", "nowhere.json"), 2, "No such file")
    assert_one_line(command("conformance", "--provider", "local", "--record", "a"), 2, "none to record")
    assert_one_line(command("wires", "nowhere"), 2, "nowhere: ")
    assert not [*tmp_path.iterdir()]
    (tmp_path / "file").touch()
    unwritable = command("conformance", "--replay", FIXTURES / "conformance" / "gateway.json", "--out", "file")
    with pytest.raises(FileExistsError) as refusal:  # each system has its own words for it
        (tmp_path / "file").mkdir()
    assert (unwritable.status, unwritable.err) == (1, f"minos-bridge: file: {refusal.value.strerror}.\n")


def test_wires(command, tmp_path):
    ours = command("wires", FIXTURES / "wires", "--every-wire")
    assert ours.status == 0 and ours.out.endswith(" passed, 0 failed\n")
    (tmp_path / "openai").mkdir()
    empty = command("wires", ".")
    assert (empty.status, empty.out) == (1, "FAIL  openai: The directory has no cases.\n0 passed, 1 failed\n")
