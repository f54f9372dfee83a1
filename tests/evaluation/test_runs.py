import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

from minos_bridge.evaluation import Answers, PartialResult, Pick, Run, RunBuilder, build_report, run_from_results
from minos_bridge.minos import (
    Choice,
    ChoiceAnswer,
    DecisionError,
    DecisionRequest,
    DecisionUsage,
    Noul,
    NoulAnswer,
    ScoreAnswer,
)
from minos_bridge.stages import DecisionClientBuilder
from minos_bridge.testing import ScriptedClient, respond, strategies
from tests.support.evaluation import MOOD, QUESTIONS, TEAM, URGENT

REQUEST = DecisionRequest("state", QUESTIONS)
ONE = {"urgent": URGENT}


def test_results_become_columns():
    team = ChoiceAnswer("sales", {"billing": 0.5, "technical": 0.1, "sales": 0.4}, 0.25, source="verbalized")
    answers = {"urgent": 0.07, "team": team, "mood": ScoreAnswer(1.4, [0.5, 0.2, 0.2, 0.1], 0.3, level=2)}
    response = respond(REQUEST, answers, model="m-1", usage=DecisionUsage(1000, 10))
    results = [response, DecisionError("rateLimited", "secret"), response.replace(is_cached=True)]
    labels = {"urgent": ["No", "yes", ""], "mood": ["Angry", None, 0]}
    run = run_from_results(QUESTIONS, iter(results), labels, ids="abc", prices={"m": (2, 100)})
    urgent, team, mood = run.answers
    assert [each.picks.tolist() for each in run.answers] == [[0, -1, 0], [2, -1, 2], [2, -1, 2]]
    assert [each.labels.tolist() for each in run.answers] == [[0, 1, -1], [-1, -1, -1], [2, -1, 0]]
    assert [each.certainty[0] for each in run.answers] == [1 - 0.07, 0.25, 0.3]
    assert team.probabilities[0].tolist() == [0.5, 0.1, 0.4]
    assert (urgent.sources[0], team.sources[0], mood.expected[0]) == ("model", "verbalized", 1.4)
    assert (run.errors.tolist(), run.models.tolist()) == ([None, "RateLimited", None], ["m-1", None, "m-1"])
    calls = build_report(run).runs[0].calls
    assert (calls.cost, calls.input_tokens, calls.cache_hits, calls.unpriced) == (approx(0.003), 1000, 1, 0)


@settings(max_examples=25)
@given(st.lists(st.floats(0, 1), min_size=1))
def test_a_noul_has_exactly_the_certainty_that_escalation_compares(probabilities):
    answers = Answers("urgent", URGENT, probabilities=probabilities)
    assert answers.certainty.tolist() == [NoulAnswer(p).certainty for p in probabilities]
    assert answers.picks.tolist() == [NoulAnswer(p).value for p in probabilities]


@pytest.mark.slow
@settings(max_examples=40)
@given(st.data())
def test_any_responses_give_a_report(data):
    builder, responses = RunBuilder(), []
    for row, questions in enumerate(data.draw(st.lists(strategies.question_sets(), min_size=1, max_size=3))):
        responses.append(response := data.draw(strategies.responses(questions)))
        labels = {key: getattr(answer, "choice", 0) for key, answer in response.answers.items()}
        builder.add(row, questions, response, labels={k: v for k, v in labels.items() if questions[k].kind != "score"})
    run = builder.build()
    for answers in run.answers:
        assert answers.certainty.tolist() == [responses[row][answers.key].certainty for row in answers.rows]
    report = build_report([run, run])
    assert report.verdict.headline in str(report)
    assert len(report.to_json()["runs"][1]["questions"]) == len(run.answers)
    assert report.to_html().rstrip().endswith("</html>")


def test_rows_may_ask_different_questions():
    builder = RunBuilder()
    for row, questions in enumerate(
        [QUESTIONS, {"team": TEAM}, {"urgent": Noul("Now?")}, {"urgent": URGENT.replace()}]
    ):
        builder.add(row, questions, respond(DecisionRequest("state", questions)))
    found = [(answers.key, answers.rows.tolist()) for answers in builder.build().answers]
    assert found == [("urgent", [0, 3]), ("team", [0, 1]), ("mood", [0]), ("urgent", [2])]
    assert len(builder.build().ids) == 0


def test_stored_results_may_lack_distributions_and_answers():
    builder = RunBuilder(levels="numbers")
    stored = PartialResult({"urgent": NoulAnswer(0.8), "team": Pick(1, 0.7)}, model="m", usage=DecisionUsage(cost=0.5))
    builder.add("a", QUESTIONS, stored, labels={"team": "technical", "mood": 1}, latency=0.25)
    report = build_report(builder.build())
    assert (report["team"].accuracy, report["team"].ece, report["team"].brier) == (1, approx(0.3), None)
    assert (report["mood"].failed, report["mood"].calls.cost, report["mood"].calls.latency_median) == (1, 0.5, 0.25)
    assert 'have no answer to "mood"' in str(report)


def test_distributions_stay_level_with_their_rows_around_failures():
    failure, response = DecisionError("timeout", ""), respond(REQUEST, {"urgent": 1, "team": "sales"})
    urgent, team, _ = run_from_results(QUESTIONS, [failure, failure, response, failure]).answers
    unknown = [np.nan] * 3
    np.testing.assert_array_equal(team.probabilities, [unknown, unknown, [0, 0, 1], unknown])
    assert urgent.picks.tolist() == [-1, -1, 1, -1]
    assert run_from_results(QUESTIONS, [failure]).answers[1].probabilities is None


def test_a_wide_choice_keeps_its_brier_score_but_no_distributions():
    questions = {"q": Choice("?", [*map(str, range(150))])}
    response = respond(DecisionRequest("state", questions), {"q": {"7": 0.9, "8": 0.1}})
    run = run_from_results(questions, [response] * 3, {"q": [7, None, " 8"]})
    assert (run.answers[0].probabilities, run.answers[0].certainty[0]) == (None, 0.9)
    assert build_report(run)["q"].brier == approx((0.02 + 1.62) / 2)
    with pytest.raises(ValueError, match="Row 2: the label 'x'"):
        run_from_results(questions, [response] * 2, {"q": [7, "x"]})


async def test_an_escalated_run_pays_both_models_and_fits_only_what_is_a_fair_sample():
    def small(request):
        return respond(request, {"urgent": float(request.state)}, model="small", usage=DecisionUsage(cost=1))

    def large(request):
        if request.state == "0.55":
            return DecisionError("server", "down")
        return respond(request, {"urgent": 0.99}, model="large", usage=DecisionUsage(cost=10))

    stages = DecisionClientBuilder(ScriptedClient(small))
    async with stages.use_escalation(ScriptedClient(large), default_threshold=0.8, target_name="big").build() as client:
        states = ["0.9"] * 100 + ["0.6"] * 99 + ["0.55"]
        results = [await client.evaluate(DecisionRequest(state, ONE)) for state in states]
    report = build_report(run_from_results(ONE, results, {"urgent": [True] * 200}))
    assert report.runs[0].calls.cost == 200 + 990
    assert (report["urgent"].answered_by, report["urgent"].escalated) == ({"primary": 101, "big": 99}, 99)
    # The one unsure answer that stayed was right, but nothing is known of the 99 that were replaced.
    assert (report["urgent"].threshold.value, report["urgent"].threshold.coverage) == (0.9, approx(0.5))
    assert report.thresholds.lookup("urgent", URGENT, "large").cause == "other_model"


@pytest.mark.parametrize(
    ("questions", "result", "labels", "words"),
    [
        (ONE, respond(REQUEST), None, "does not answer that row's questions"),
        (ONE, PartialResult({"urgent": Pick(1, 0.9)}), None, "does not answer"),
        (QUESTIONS, PartialResult({"team": Pick(3, 0.9)}), None, "does not answer"),
        (QUESTIONS, PartialResult({"mood": ScoreAnswer(0, [1.0])}), None, "does not answer"),
        (QUESTIONS, respond(REQUEST), {"teem": "sales"}, "Row 'a' has a label for 'teem'"),
    ],
)
def test_a_row_that_does_not_fit_is_refused_whole(questions, result, labels, words):
    builder = RunBuilder()
    with pytest.raises(ValueError, match=words):
        builder.add("a", questions, result, labels=labels)
    builder.add("b", QUESTIONS, respond(REQUEST))
    assert builder.build().ids == ["b"]


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda: Answers("q", URGENT, picks=[1], certainty=[0.9]), "give probabilities"),
        (lambda: Answers("q", URGENT, probabilities=[90]), "from 0 to 1"),
        (lambda: Answers("q", TEAM, picks=[0]), "give picks and certainty"),
        (lambda: Answers("q", TEAM, picks=["sales"], certainty=[1]), "read_labels"),
        (lambda: Answers("q", TEAM, picks=[0], certainty=[1], labels=[3]), "labels of 'q' must be positions"),
        (lambda: Answers("q", TEAM, picks=[0], certainty=[None]), "wherever there is a pick"),
        (lambda: Answers("q", TEAM, picks=[0, 1], certainty=[1]), "each of the 2 rows"),
        (lambda: Answers("q", MOOD, picks=[0], certainty=1, probabilities=[[1, 0]]), "1 rows of 4 outcomes"),
        (lambda: Answers("q", URGENT, probabilities=[1, 1], rows=[1, 1]), "rising order"),
        (lambda: Answers("q", URGENT, probabilities=[1], sources="guess"), "model, logprobs, verbalized"),
        (lambda: Run("r", "ab", [Answers("q", URGENT, probabilities=[1])]), "do not fit the run's 2 rows"),
        (lambda: Run("r", "a", [Answers("q", URGENT, probabilities=[1])] * 2), "two sets of answers"),
        (lambda: Run("r", "a", [], errors=[float("nan")]), "errors must be a str"),
        (lambda: Run("r", "a", [], cached=["false"]), "cached must be true or false"),
        (lambda: run_from_results(QUESTIONS, [respond(REQUEST)], {"team": []}), "1 results, but 0 labels of 'team'"),
        (lambda: run_from_results(QUESTIONS, [respond(REQUEST)], {"team": ["x"]}, ids=["t-1"]), "Row 't-1'"),
        (lambda: build_report([]), "at least one run"),
    ],
)
def test_columns_that_do_not_fit_are_refused(build, words):
    with pytest.raises((TypeError, ValueError), match=words):
        build()
