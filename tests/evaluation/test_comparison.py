import numpy as np
import pytest
from pytest import approx
from scipy import stats

from minos_bridge.evaluation import Answers, Run, build_report, check_baseline, check_min_accuracy
from minos_bridge.evaluation.comparison import holm, mcnemar
from minos_bridge.minos import Choice, Score
from tests.support.evaluation import MOOD, TEAM, URGENT, simulated_run, yes_no

NAN = float("nan")


def compared(*runs):
    return build_report(runs).comparisons[0]


def changed(fixed, broken, same=50):
    """Two runs on rows whose label is yes."""
    old = yes_no([0.1] * fixed + [0.9] * (broken + same), 1, name="old")
    return old, yes_no([0.9] * fixed + [0.1] * broken + [0.9] * same, 1, name="new")


@pytest.mark.parametrize(("first", "second"), [(10, 5), (0, 6), (1, 0), (7, 7), (480, 560), (40_000, 40_500)])
def test_the_exact_test_is_scipys(first, second):
    assert mcnemar(first, second) == approx(stats.binomtest(first, first + second).pvalue)


def test_holms_adjustment():
    assert holm({"a": 0.04, "b": 0.01, "c": 0.03, "d": 0.6}) == approx({"a": 0.09, "b": 0.04, "c": 0.09, "d": 0.6})


@pytest.mark.parametrize(
    ("fixed", "broken", "change", "headline"),
    [
        (20, 5, "better", '"new" is more accurate than "old".'),
        (5, 20, "worse", '"new" is less accurate than "old".'),
        (5, 10, "unclear", "no clear difference"),
        (0, 0, "unclear", "no clear difference"),
    ],
)
def test_fixed_and_broken_answers_decide_the_verdict_and_the_gate(fixed, broken, change, headline):
    report = build_report(changed(fixed, broken))
    urgent = report.comparisons[0]["urgent"]
    assert (urgent.fixed, urgent.broken, urgent.change) == (fixed, broken, change)
    assert urgent.agreement == 50 / (50 + fixed + broken)
    assert urgent.broken_ids == tuple(str(row) for row in range(fixed, fixed + broken))[:10]
    assert headline in report.verdict.headline
    assert len(check_baseline(report)) == (change == "worse")


@pytest.mark.slow
def test_among_many_questions_luck_alone_does_not_fail_the_gate():
    random = np.random.default_rng(0)
    runs = [
        Run(name, range(200), [Answers(f"q{n}", URGENT, probabilities=random.random(200), labels=1) for n in range(60)])
        for name in "ab"
    ]
    report = build_report(runs)
    assert any(each.p_value < 0.05 and each.broken > each.fixed for each in report.comparisons[0].questions.values())
    assert check_baseline(report) == []


def test_a_shadow_is_matched_by_id_and_scored_on_the_primarys_labels():
    primary = yes_no([0.9, 0.9, 0.1, 0.1, 0.9], [1, 0, 1, -1, 1], ids=[1, 2, 3, 4, 5])
    shadow = yes_no([0.8, NAN, 0.2, 0.9, 0.9], ids=["4", "5", "2", "1", "9"])
    comparison = compared(primary, shadow)
    urgent = comparison["urgent"]
    assert (comparison.baseline, comparison.candidate, comparison.rows) == ("run", "run (2)", 4)
    assert (urgent.compared, urgent.labelled, urgent.fixed_ids, urgent.only_candidate_failed) == (3, 2, ("2",), 1)
    assert urgent.disagreements == {"no": {"yes": 1}, "yes": {"no": 1}}
    assert (urgent.baseline_accuracy, urgent.candidate_accuracy) == (0.5, 1)


def test_without_labels_there_is_agreement_but_no_verdict():
    runs = [
        Run(name, "ab", [Answers("mood", MOOD, picks=[1, last], certainty=1)]) for name, last in (("a", 0), ("b", 3))
    ]
    report = build_report(runs)
    mood = report.comparisons[0]["mood"]
    assert (mood.agreement, mood.mean_level_difference, mood.change, mood.escalation) == (0.5, 1.5, None, ())
    assert 'agree on 50.0% of "mood"' in str(report)
    assert check_baseline(report) == ["'b' and 'a' have no labelled answer in common."]


def test_an_id_of_several_rows_is_matched_only_when_the_runs_have_the_same_ids():
    old = yes_no([0.9, 0.1, 0.9], ids="aab")
    assert compared(old, yes_no([0.9, 0.1, 0.9], ids="aab"))["urgent"].compared == 3
    comparison = compared(old, yes_no([0.1, 0.9], ids="ab"))
    assert (comparison.repeated_ids, comparison["urgent"].compared, comparison["urgent"].agreement) == (1, 1, 1)


def test_a_reworded_choice_is_compared_by_its_options_names():
    old = Answers("team", TEAM, picks=[0, 1, 2], certainty=1, labels=[0, 1, 1])
    reworded = Choice("Who?", ["none", "sales", "technical", "billing"])
    new = Answers("team", reworded, picks=[3, 0, 2], certainty=1, labels=[3, 2, 2])
    team = compared(Run("a", "xyz", [old]), Run("b", "xyz", [new]))["team"]
    assert (team.reworded, team.fixed_ids, team.broken_ids) == (True, ("z",), ("y",))
    assert team.disagreements == {"technical": {"none": 1}, "sales": {"technical": 1}}


@pytest.mark.parametrize(
    ("candidate", "words"),
    [
        (yes_no([0.9, 0.9], [1, 0]), "different true labels for the same rows, such as row 1"),
        (yes_no([0.9, 0.9], 1, ids="ab"), "no row id in common"),
        (yes_no([NAN, NAN], 1), "no labelled row has an answer in both"),
        (Run("run", range(2), []), "only one of the runs asks it"),
        (Run("run", range(2), [Answers("urgent", Score("?", ["a", "b"]), picks=[1, 1], certainty=1)]), "its kind"),
    ],
)
def test_what_cannot_be_compared_fails_the_gate_with_its_reason(candidate, words):
    [failure] = check_baseline(build_report([yes_no([0.9, 0.9], 1), candidate]))
    assert words in failure


def test_failing_more_often_fails_the_gate():
    report = build_report([yes_no([0.9] * 30, 1, name="old"), yes_no([0.9] * 20 + [NAN] * 10, 1, name="new")])
    assert check_baseline(report) == ["'new' failed on 10 rows where 'old' answered 'urgent'."]
    with pytest.raises(ValueError, match="two runs"):
        check_baseline(build_report(yes_no([0.9])))


def test_each_escalation_point_is_what_that_threshold_would_do():
    costs = np.linspace(0.001, 0.002, 400)
    small = simulated_run("small", skill=1.5, calls={"cost": 0.0001})
    large = simulated_run("large", skill=3, seed=2, calls={"cost": costs})
    team = compared(small, large)["team"]
    assert team.escalation == compared(large, small)["team"].reverse_escalation
    first, second = small.answers[1], large.answers[1]
    assert [point.escalated for point in team.escalation] == approx(np.linspace(0, 1, 51), abs=0.003)
    for point in team.escalation:
        sent = first.certainty < (2 if point.threshold is None else point.threshold)
        assert point.escalated == sent.mean()
        assert point.accuracy == approx((np.where(sent, second.picks, first.picks) == first.labels).mean())
        assert point.cost_per_1000 == approx((0.0001 + sent * costs).mean() * 1000)


def test_escalation_keeps_ties_together_and_prices_a_cache_hit_as_a_call():
    small = yes_no([0.6] * 101 + [0.7] + [1.0] * 98, 1, cost=0)
    large = yes_no([0.9] * 200, 1, cost=[0.01, 0] * 100, cached=[False, True] * 100)
    points = compared(small, large)["urgent"].escalation
    assert [(p.threshold, p.escalated) for p in points] == [(0.6, 0), (0.7, 0.505), (1, 0.51), (None, 1)]
    assert points[-1].cost_per_1000 == approx(10)
    assert compared(small, yes_no([0.9] * 200))["urgent"].escalation[1].cost_per_1000 is None


def test_the_minimum_accuracy_holds_each_run_and_counts_failures_as_wrong():
    report = build_report([yes_no([0.9] * 9 + [0.1], 1, name="a"), yes_no([0.9] * 8 + [NAN] * 2, 1, name="b")])
    assert check_min_accuracy(report, 0.8) == []
    assert check_min_accuracy(report, 0.9) == ["'b' got 8 of 10 right on 'urgent', with 2 failed: 80.0% is below 90%."]
    assert len(check_min_accuracy(report, 0.91)) == 2
    assert "no true labels" in check_min_accuracy(build_report(yes_no([0.9])), 0)[0]
    with pytest.raises(ValueError, match="from 0 to 1"):
        check_min_accuracy(report, 90)
