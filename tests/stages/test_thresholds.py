import json
import pickle
import subprocess
import sys
from pathlib import Path

import pytest

from minos_bridge.minos import Choice, Criterion, Noul, NoulAnswer, ProbabilitySource, Score
from minos_bridge.stages.thresholds import FittedThreshold, Thresholds

STORED = Path(__file__).parents[1] / "fixtures/stored/thresholds-1.json"
MODEL, LOGPROBS = ProbabilitySource.MODEL, ProbabilitySource.LOGPROBS
URGENT = Noul("Is this urgent?")
TEAM = Choice("Which team?", {"billing": "refunds", "other": None})


def of(question, *values):
    fits = [("q", question, FittedThreshold("m", MODEL, value)) for value in values]
    return Thresholds(fits, accuracy=0.95, confidence=0.9)


def test_version_1_is_read_and_written_back_the_same():
    thresholds = Thresholds.read(STORED)
    assert thresholds.lookup("urgent", URGENT, "small-1") == NoulAnswer(0.07).certainty
    assert thresholds.lookup("team", TEAM, None) == 0.7
    assert thresholds.to_json() == json.loads(STORED.read_bytes())
    assert pickle.loads(pickle.dumps(thresholds)).lookup("team", TEAM, None) == 0.7


@pytest.mark.parametrize(
    ("arguments", "cause", "words"),
    [
        (("mood", URGENT, "small-1"), "not_fitted", "no threshold was fitted"),
        (("urgent", Noul("Is it urgent?"), "small-1"), "reworded", "reworded"),
        (("urgent", URGENT.replace(when_true="today"), "small-1"), "reworded", "reworded"),
        (("team", TEAM.replace(options={"other": None, "billing": "refunds"}), None), "reworded", "reworded"),
        (("urgent", URGENT, "small-2"), "other_model", "'small-2' answered it, and its threshold was fitted for 'sm"),
        (("urgent", URGENT, None), "other_model", "a model with no name answered"),
        (("team", TEAM, "small-1"), "other_model", "fitted for a model with no name"),
        (("urgent", URGENT, "small-1", LOGPROBS), "other_source", "is 'logprobs'"),
        (("urgent", URGENT, "chat-1", LOGPROBS), "none_safe", "safe for 95% accuracy"),
    ],
)
def test_a_question_without_a_threshold_says_why(arguments, cause, words):
    thresholds = Thresholds.read(STORED)
    assert thresholds.lookup("urgent", URGENT, "small-1") > 0.9  # an earlier lookup is not reused for another
    assert thresholds.lookup("team", TEAM, None) == 0.7
    found = thresholds.lookup(*arguments)
    assert (found.key, found.cause) == (arguments[0], cause)
    assert words in found.message
    assert len({found, thresholds.lookup(*arguments), Thresholds.read(STORED).lookup(*arguments)}) == 1


def test_the_strictest_of_several_runs_applies():
    assert of(URGENT, 0.6, 0.8, 0.7).lookup("q", URGENT, "m") == 0.8
    assert of(URGENT, 0.6, None).lookup("q", URGENT, "m").cause == "none_safe"


@pytest.mark.parametrize(
    "question",
    [
        Noul({"ask": ["緊急?", 1.0, True]}, "// yes", "no,]"),
        Choice("", {"a": Criterion("x", ["y"], ["z"]), "b": {"n": 1}}),
        Score("How?", ["low", Criterion("high", not_for=["mild"])]),
    ],
)
def test_any_question_is_known_again_after_writing(question, tmp_path):
    of(question, 0.1 + 0.2).write(tmp_path / "t.json")
    assert Thresholds.read(tmp_path / "t.json").lookup("q", question, "m") == 0.1 + 0.2


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("minos-bridge-thresholds", "minos-report", "is not a thresholds.json"),
        ('"version": 1', '"version": 2', "is not of version 1"),
        ('"version": 1', '"version": true', "is not of version 1"),
        ("0.7}", "70}", "Question 'team': threshold must be a number from 0 to 1"),
        ("0.7}", '"0.7"}', "Question 'team': threshold must be a number"),
        ('"model": null, ', "", "'model' is missing"),
        ('"logprobs"', '"guess"', "Question 'urgent'"),
        ('"noul"', '"box"', "Question 'urgent'"),
    ],
)
def test_a_bad_file_is_refused_by_name(old, new, words, tmp_path):
    path = tmp_path / "t.json"
    path.write_text(STORED.read_text().replace(old, new))
    with pytest.raises(ValueError, match=words) as raised:
        Thresholds.read(path)
    assert str(raised.value).startswith(str(path))


@pytest.mark.slow
def test_a_pipeline_needs_no_numpy_to_read_it():
    code = "import sys, minos_bridge.stages.thresholds; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
