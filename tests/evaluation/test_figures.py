import numpy as np
import pytest
from pytest import approx
from scipy import stats
from sklearn import metrics
from sklearn.calibration import calibration_curve

from minos_bridge.evaluation import Answers, Run, build_report, fit_threshold
from minos_bridge.evaluation.runs import outcome_names
from minos_bridge.minos import Choice, Noul
from tests.support.evaluation import MOOD, QUESTIONS, TEAM, URGENT, simulated, simulated_run, yes_no

NAN = float("nan")
KINDS = {**QUESTIONS, "pair": Choice("?", ["a", "b"]), "wide": Choice("?", [f"o{n}" for n in range(150)])}


def figures_of(answers, **options):
    return build_report(Run("run", range(len(answers.picks)), [answers]), **options)[answers.key]


def said(report):
    return " ".join(finding.text for finding in report.verdict.findings)


@pytest.mark.filterwarnings("ignore:The number of unique classes")
@pytest.mark.parametrize("key", KINDS)
def test_the_figures_agree_with_scikit_learn_and_scipy(key):
    answers = simulated(key, KINDS[key], 403, sharpness=1.5)
    figures, labels, picks = figures_of(answers), answers.labels, answers.picks
    names = outcome_names(answers.question)
    every, right = list(range(len(names))), picks == labels
    assert figures.accuracy == approx(metrics.accuracy_score(labels, picks))
    assert figures.accuracy_interval == approx(tuple(stats.binomtest(right.sum(), 403).proportion_ci()))
    assert figures.base_rate == stats.mode(labels).count / 403
    assert figures.commonest_label == names[stats.mode(labels).mode]
    confusion = [[figures.confusion.get(label, {}).get(pick, 0) for pick in names] for label in names]
    assert confusion == metrics.confusion_matrix(labels, picks, labels=every).tolist()
    precision, recall, _, support = metrics.precision_recall_fscore_support(
        labels, picks, labels=every, zero_division=NAN
    )
    own = np.array([(option.precision, option.recall, option.labelled) for option in figures.options], float)
    np.testing.assert_allclose(own.T, [precision, recall, support])
    assert figures.brier == approx(metrics.brier_score_loss(labels, answers.probabilities, labels=every))
    shares = np.tile(support / 403, (403, 1))
    assert figures.base_brier == approx(metrics.brier_score_loss(labels, shares, labels=every))
    accuracy, certainty = calibration_curve(right, answers.certainty, n_bins=10, strategy="uniform")
    assert [each.accuracy for each in figures.reliability] == approx(accuracy)
    assert [each.mean_certainty for each in figures.reliability] == approx(certainty)
    counts = [each.count for each in figures.reliability]
    assert figures.ece_equal_width == approx(np.average(abs(accuracy - certainty), weights=counts))
    parts = np.array_split(np.argsort(answers.certainty, kind="stable"), 10)
    assert figures.ece == approx(sum(abs(right[part].sum() - answers.certainty[part].sum()) for part in parts) / 403)
    precisions, _, thresholds = metrics.precision_recall_curve(right, answers.certainty)
    for point in figures.curve:
        assert point.accuracy == approx(precisions[thresholds.tolist().index(point.threshold)])
        assert point.coverage == (answers.certainty >= point.threshold).mean()
    assert figures.curve[-1].coverage == 1
    assert figures.threshold == fit_threshold(answers.certainty, right)


def test_how_far_off_a_score_is():
    answers = Answers("mood", MOOD, picks=[0, 3, 2, 1], certainty=0.8, expected=[0.5, 2.5, NAN, 1], labels=[0, 0, 1, 2])
    distance = figures_of(answers).distance
    assert distance.mean_absolute_error == metrics.mean_absolute_error(answers.labels, answers.picks) == 1.25
    assert (distance.within_one, distance.bias, distance.expected_mean_absolute_error) == (0.75, 0.75, approx(4 / 3))
    assert figures_of(simulated("team", TEAM)).distance is None


@pytest.mark.parametrize("rows", [20, 400])
def test_the_error_by_chance_is_that_of_drawing_every_answer(rows):
    answers = simulated("team", TEAM, rows)
    right = np.random.default_rng(5).random((4000, rows)) < answers.certainty
    bins = np.minimum(answers.certainty * 10, 9).astype(int)
    errors = abs((right - answers.certainty) @ np.eye(10)[bins]).sum(axis=1) / rows
    chance = figures_of(answers).ece_equal_width_by_chance
    assert (chance.mean, chance.p95) == approx((errors.mean(), np.quantile(errors, 0.95)), rel=0.06)


@pytest.mark.parametrize(
    ("rows", "sharpness", "word"),
    [(2000, 1, "calibrated"), (2000, 3, "overconfident"), (2000, 0.4, "underconfident"), (49, 3, None)],
)
def test_calibration_gets_a_word(rows, sharpness, word):
    assert figures_of(simulated("team", TEAM, rows, sharpness=sharpness)).calibration == word


def test_failed_and_unlabelled_rows_are_counted_and_left_out():
    errors = [None, None, "Timeout", "Timeout", None]
    report = build_report(yes_no([0.9, 0.5, NAN, NAN, 0.1], [1, 0, 1, -1, -1], errors=errors))
    urgent = report["urgent"]
    assert (urgent.asked, urgent.failed, urgent.scored, urgent.answered, urgent.right) == (5, 2, 3, 2, 1)
    assert (urgent.accuracy, urgent.brier, urgent.picks) == (0.5, approx(0.13), {"no": 1, "yes": 2})
    assert '2 of 5 calls failed: 2 "Timeout"' in said(report)
    assert 'too few labels to rely on for "urgent" (2)' in said(report)


def test_without_distributions_there_is_no_brier_score():
    columns = {"picks": [0, 1], "certainty": [0.9, 0.6], "labels": [0, 0]}
    assert figures_of(Answers("team", TEAM, **columns)).brier is None
    assert figures_of(Answers("team", TEAM, probabilities=[[1, 0, 0], [NAN] * 3], **columns)).brier == 0


def test_the_surest_wrong_answers_come_first():
    run = yes_no([0.6, 0.99, 0.02, 0.97], [0, 1, 1, 0], ids="abcd")
    found = [(each.id, each.label, each.pick, each.certainty) for each in build_report(run)["urgent"].mistakes]
    assert found == [("c", "yes", "no", 0.98), ("d", "no", "yes", 0.97), ("a", "no", "yes", 0.6)]


def test_a_run_without_labels_gets_its_summary():
    columns = {
        "errors": [None] * 22 + ["Server"],
        "models": ["a"] * 20 + ["b", "b", None],
        "cached": [False] * 20 + [True, True, False],
        "latency": [*range(20, 0, -1), 0, 0, 60],
        "cost": [0.01] * 18 + [0, NAN, 5, 5, 0.02],
        "input_tokens": 10,
    }
    report = build_report(yes_no([0.9] * 22 + [NAN], **columns))
    calls = report.runs[0].calls
    assert (calls.rows, calls.errors, calls.models, calls.cache_hits) == (23, {"Server": 1}, {"a": 20, "b": 2}, 2)
    assert (calls.latency_median, calls.latency_p95) == (10, 19)
    assert (calls.cost, calls.cost_per_1000, calls.unpriced) == (approx(0.2), approx(10), 1)
    assert (calls.input_tokens, calls.output_tokens) == (210, None)
    assert report["urgent"].accuracy is None
    assert "no true labels" in report.verdict.headline


def test_each_served_model_and_source_gets_its_own_threshold():
    labels = [1] * 100 + [0, 1] * 30 + [1] * 50
    sources = ["model"] * 160 + ["logprobs"] * 50
    answers = Answers("urgent", URGENT, probabilities=[0.9] * 160 + [0.8] * 50, labels=labels, sources=sources)
    report = build_report(Run("run", range(210), [answers], models=["a"] * 100 + ["b"] * 60 + ["a"] * 50))
    assert report.thresholds.lookup("urgent", URGENT, "a") == 0.9
    assert report.thresholds.lookup("urgent", URGENT, "a", "logprobs") == 0.8
    assert report.thresholds.lookup("urgent", URGENT, "b").cause == "none_safe"
    assert 'Several served models are mixed: "a", "b" and "a" (logprobs)' in said(report)
    assert '"urgent" from "b": more labels are unlikely to help' in said(report)


def test_coverage_counts_the_unlabelled_traffic_too():
    report = build_report(yes_no([0.9] * 100 + [0.6] * 300, [1] * 100 + [-1] * 300))
    assert (report["urgent"].threshold.value, report["urgent"].threshold.coverage) == (0.9, 0.25)
    assert "Only some answers have a label" in said(report)


def test_the_verdict_says_how_many_labels_a_threshold_would_take():
    report = build_report(yes_no([0.9] * 20, [1] * 20))
    assert 'No threshold is safe for 95% accuracy on "urgent": it would take about 45 labels in all.' in said(report)


def test_answers_no_better_than_guessing_are_called_so():
    assert "not clearly better than always guessing" in said(build_report(yes_no([0.1] * 100, [0] * 96 + [1] * 4)))
    assert "guessing" not in said(build_report(simulated_run()))


def test_two_wordings_of_a_key_are_never_pooled():
    answers = [
        Answers("q", URGENT, probabilities=[0.9, 0.9], labels=1, rows=[0, 2]),
        Answers("q", Noul("Is it spam?"), probabilities=[0.9], labels=0, rows=[1]),
        Answers("q (2)", URGENT, probabilities=[0.9, 0.9, 0.1], labels=1),
    ]
    report = build_report(Run("run", "abc", answers, latency=[1, 5, 1]))
    found = {name: (each.accuracy, each.calls.latency_median) for name, each in report.runs[0].questions.items()}
    assert found == {"q": (1, 1), "q (3)": (0, 5), "q (2)": (2 / 3, 1)}
    assert report["q (3)"].mistakes[0].id == "b"
    assert 'Rows word "q" in several ways' in said(report)


@pytest.mark.parametrize(("wrong", "warns"), [(35, False), (100, True)])
def test_only_a_calibration_error_that_matters_is_warned_of(wrong, warns):
    report = build_report(yes_no([0.99] * 1000, [0] * wrong + [1] * (1000 - wrong)))
    assert report["urgent"].ece_equal_width > report["urgent"].ece_equal_width_by_chance.p95
    assert ("Certainty is higher" in said(report)) == ('"urgent" (99% sure, 90% right)' in said(report)) == warns


def test_answers_that_escalation_picked_get_a_note_and_no_warning_about_their_threshold():
    answers = Answers("urgent", URGENT, probabilities=[0.9] * 60, labels=[1] * 60, escalated_from=0.6)
    text = said(build_report(Run("run", range(60), [answers], models="large")))
    assert "were escalated. No threshold is fitted on those." in text and "No threshold is safe" not in text


def test_an_escalated_run_names_both_models_and_counts_all_the_labels_that_it_would_take():
    routes = {"escalated_from": [NAN] * 30 + [0.6] * 30, "models": ["small"] * 30 + ["large"] * 30}
    answers = Answers("urgent", URGENT, probabilities=[0.9] * 60, labels=[1] * 60, **routes)
    report = build_report(Run("run", range(60), [answers], models="small"))
    assert 'from "small": it would take about 90 labels in all' in said(report)  # 45 of its own, and half escalate
    assert 'served by "small" and "large"' in str(report) and "2 models" in report.to_html()
