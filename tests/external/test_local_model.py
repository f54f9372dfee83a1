"""The default local model on the last rows of each public task, which its wording was not chosen on."""

import csv
from statistics import fmean

import pytest

from minos_bridge import connect, evaluation
from minos_bridge.minos import read_questions

pytestmark = pytest.mark.slow


def accuracy(client, folder, name, count):
    questions = read_questions(folder / f"{name}.questions.json")
    rows = list(csv.DictReader((folder / f"{name}.csv").read_text("utf-8").splitlines()))[-count:]
    results = [client.ask_sync(row["text"], questions) for row in rows]
    labels = {key: [row[key] for row in rows] for key in questions}
    report = evaluation.build_report(evaluation.run_from_results(questions, results, labels))
    return fmean(report[key].accuracy for key in questions)


def test_choices_and_yes_or_no_questions_are_mostly_right(data_dir):
    folder = data_dir / "labelled"
    with connect("local") as client:
        # The bounds leave room for chance in so few rows.
        assert fmean(accuracy(client, folder, name, 16) for name in ("banking", "workplace", "assistant")) >= 0.85
        assert accuracy(client, folder, "banking-yes-no", 40) >= 0.85
