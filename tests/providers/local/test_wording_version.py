"""What was stored under the first wording is kept, and never passes for this wording's."""

import csv
import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from minos_bridge import OverMinos, OverUpstream, connect
from minos_bridge.cli import main
from minos_bridge.minos import Noul, ProbabilitySource
from minos_bridge.providers.local import DEFAULT_MODEL, SMALL_MODEL
from minos_bridge.providers.local.source import REVISIONS
from minos_bridge.stages.caching.identity import identity
from minos_bridge.stages.thresholds import FittedThreshold, Thresholds

pytestmark = pytest.mark.slow

STORED = Path(__file__).parents[2] / "fixtures/local/first-wording"  # two of three rows, labelled by the first release
ASK = ["ask", "--provider=local", f"--model={SMALL_MODEL}", "--noul=late=Is this urgent?", "--input=in.csv"]


def stored():
    with closing(sqlite3.connect("out.csv.progress")) as database:
        return list(database.iterdump()), Path("out.csv").read_bytes()


def probabilities(name):
    return [row["late.probability"] for row in csv.DictReader(Path(name).read_text("utf-8").splitlines())]


def test_a_bulk_run_is_not_continued_but_can_be_written_out(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "job"))
    before, saved = stored(), probabilities("out.csv")
    assert main([*ASK, "--out=out.csv"]) == 2
    said = " ".join(capsys.readouterr().err.split())
    assert "local model's wording, which has changed" in said
    assert "--saved-only" in said
    assert stored() == before

    Path("out.csv").unlink()
    main([*ASK, "--out=out.csv", "--saved-only"])
    assert probabilities("out.csv") == [*saved, ""]

    assert main([*ASK, "--out=new.csv", "--limit=2"]) == main([*ASK, "--out=new.csv"]) == 0
    assert len({*probabilities("new.csv"), *saved}) == 5


def test_cache_keys_differ_by_the_wording_alone():
    uri = f"https://huggingface.co/{DEFAULT_MODEL}/tree/{REVISIONS[DEFAULT_MODEL]}"
    with connect("local") as client:
        _, [*as_released, scope] = json.loads(identity(client, None))
        assert identity(OverUpstream(OverMinos(client)), None) == identity(client, None)
    assert as_released == ["LocalDecisionClient", "local", uri, DEFAULT_MODEL]
    assert scope is not None  # as it was in the first release


def test_a_threshold_fitted_on_earlier_answers_is_not_applied(small):
    question = Noul("Is this urgent?")
    fit = FittedThreshold(SMALL_MODEL, ProbabilitySource.MODEL, 0.6)
    thresholds = Thresholds([("q", question, fit)], accuracy=0.9, confidence=0.9)
    served = OverUpstream(small).ask_sync("Hurry!", {"q": question}).model
    assert thresholds.lookup("q", question, served).cause == "other_model"
