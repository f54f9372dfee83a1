"""Minos.NET's published figures for decider-2b's answers to 400 Banking77 messages."""

import json

import numpy as np
import pytest
from pytest import approx

from minos_bridge.cli import main
from minos_bridge.evaluation import Answers, Run, build_report, fit_threshold
from minos_bridge.evaluation.labelled import Reading
from minos_bridge.evaluation.sources import read_runs
from minos_bridge.minos import Noul, read_questions


@pytest.fixture(scope="module")
def run(data_dir):
    reading = Reading(questions=read_questions(data_dir / "decider-2b/questions.json"))
    return read_runs([("decider-2b", data_dir / "decider-2b/answers.csv")], reading)[0]


@pytest.mark.parametrize("with_questions", [True, False])
def test_the_choice(data_dir, tmp_path, with_questions):
    questions = [f"--questions={data_dir}/decider-2b/questions.json"] * with_questions
    assert main(["report", f"{data_dir}/decider-2b/answers.csv", *questions, f"--out={tmp_path}"]) == 0
    intent = json.loads((tmp_path / "report.json").read_bytes())["runs"][0]["questions"]["intent"]
    assert (intent["answered"], intent["accuracy"], intent["baseRate"], intent["brier"]) == (400, 0.9225, 0.1, None)
    assert (intent["ece"], intent["eceEqualWidth"]) == approx((0.01989725, 0.02738175), abs=1e-12)
    assert intent["eceByChance"] == approx({"mean": 0.026, "p95": 0.040}, abs=0.0015)
    assert intent["calibration"] == "calibrated"


def test_the_two_nouls_are_kept_apart_and_give_the_published_figures_when_pooled(run):
    report, nouls = build_report(run), run.answers[1:]
    assert [400 - report[noul.key].right for noul in nouls] == [6, 43]
    assert [report[noul.key].brier for noul in nouls] == approx([0.020, 0.072], abs=0.0005)
    yes = np.column_stack([noul.probabilities[:, 1] for noul in nouls]).ravel()
    labels = np.column_stack([noul.labels for noul in nouls]).ravel()
    pooled = build_report(Run("pooled", range(800), [Answers("both", Noul("?"), probabilities=yes, labels=labels)]))[
        "both"
    ]
    assert (pooled.accuracy, pooled.ece, pooled.ece_equal_width) == approx((0.93875, 0.05924, 0.062408), abs=1e-12)


def test_a_threshold_fitted_on_half_of_the_rows_holds_on_the_other_half(run):
    intent, random, held = run.answers[0], np.random.default_rng(0), []
    right = intent.picks == intent.labels
    for _ in range(500):
        seen, unseen = np.split(random.permutation(400), 2)
        if threshold := fit_threshold(intent.certainty[seen], right[seen]):
            held.append(right[unseen][intent.certainty[unseen] >= threshold.value].mean() >= 0.95)
    assert len(held) > 400
    assert np.mean(held) >= 0.9
