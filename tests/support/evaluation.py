"""Made-up runs, for the tests of evaluation."""

import numpy as np
import pytest

from minos_bridge.evaluation import Answers, Report, Run
from minos_bridge.evaluation.runs import outcome_names
from minos_bridge.minos import Choice, Noul, Score

URGENT = Noul("Is this urgent?")
TEAM = Choice("Which team?", ["billing", "technical", "sales"])
MOOD = Score("How upset?", ["calm", "annoyed", "angry", "furious"])
QUESTIONS = {"urgent": URGENT, "team": TEAM, "mood": MOOD}


def simulated(key, question, rows=400, *, skill=2.0, sharpness=1.0, seed=1, labelled=True):
    """Answers that are calibrated at a sharpness of 1. The labels do not depend on the seed."""
    count = len(outcome_names(question))
    labels = np.random.default_rng(0).integers(count, size=rows)
    scores = np.random.default_rng(seed).normal(size=(rows, count))
    scores[np.arange(rows), labels] += skill
    table = np.exp(scores * skill * sharpness)
    table /= table.sum(axis=1, keepdims=True)
    columns = {"probabilities": table[:, 1]}
    if not isinstance(question, Noul):
        expected = table @ np.arange(count)
        columns = {"probabilities": table, "picks": table.argmax(1), "certainty": table.max(1), "expected": expected}
    return Answers(key, question, labels=labels if labelled else None, **columns)


def simulated_run(name="run", questions=QUESTIONS, rows=400, *, calls=None, **how):
    answers = [simulated(key, question, rows, **how) for key, question in questions.items()]
    return Run(name, range(1, rows + 1), answers, **{"models": "model-1", **(calls or {})})


def yes_no(probabilities, labels=None, *, name="run", ids=None, **calls):
    """A run of the one question `urgent`."""
    answers = Answers("urgent", URGENT, probabilities=probabilities, labels=labels)
    return Run(name, range(len(probabilities)) if ids is None else ids, [answers], **calls)


@pytest.fixture
def no_page(monkeypatch):
    """Plots take most of a small report's time, and the page has tests of its own."""
    monkeypatch.setattr(Report, "to_html", lambda report: "")
