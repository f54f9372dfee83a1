"""Reading stored answers: labelled files and frames, data sets, decision logs and Minos.NET's runs."""

import gzip
import json
from io import StringIO
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pytest import approx

from minos_bridge import evaluation, tables
from minos_bridge.evaluation import build_report, run_from_results, score
from minos_bridge.evaluation.sources import with_names
from minos_bridge.minos import (
    Choice,
    ChoiceAnswer,
    DecisionClientMetadata,
    DecisionError,
    DecisionRequest,
    DecisionUsage,
    Noul,
    NoulAnswer,
    QuestionSet,
    Score,
    ScoreAnswer,
)
from minos_bridge.stages import DecisionClientBuilder, DecisionRecorder, DecisionScope, FallbackStep, ShadowOptions
from minos_bridge.tables.files import OutputFile, label_file, open_source
from minos_bridge.tables.run import RunOptions, Summary
from minos_bridge.tables.source import Selection
from minos_bridge.testing import ScriptedClient, respond
from tests.support.command import assert_one_line, clean_environment, command  # noqa: F401 (fixtures)
from tests.support.evaluation import no_page  # noqa: F401 (a fixture)

pytestmark = [pytest.mark.usefixtures("no_page", "clean_environment"), pytest.mark.filterwarnings("ignore:Rows ")]

URGENT = {"urgent": Noul("Urgent?")}
QUESTIONS = QuestionSet(
    {
        **URGENT,
        "model": Choice("Which?", {"=a": None, "1": None}),
        "mood": Score("Mood?", ["-calm", "cross", {"very": "cross"}]),
    }
)
ANSWERS = {
    "urgent": NoulAnswer(0.1 + 0.2, source="logprobs"),
    "model": ChoiceAnswer("=a", {"=a": 0.4, "1": 0.6}, 0.125),
    "mood": ScoreAnswer(1.25, [0.25, 0.25, 0.5], 0.75, level=0),
}
INPUT = "id;text;URGENT;mood;model;error\n-x;first;Yes;;1;none\ny;spare;;-calm;=A;\nz;bad;no;2;;\n"
LABELS = {"urgent": ["Yes", "", "no"], "mood": ["", "-calm", "2"], "model": ["1", "=a", ""]}


def routed_client():
    def decide(request):
        if request.state == "first":
            return respond(request, ANSWERS, model="m", usage=DecisionUsage(7, 2, 0.5))
        return DecisionError("overloaded" if request.state == "spare" else "validation", "No.")

    spare = ScriptedClient(lambda request: respond(request, ANSWERS, model="weak", usage=DecisionUsage(1000, 0)))
    return DecisionClientBuilder(ScriptedClient(decide)).use_fallback(FallbackStep(spare, name="spare")).build()


def check_as_if_never_stored(source):
    """The report on the stored answers is the one on the responses themselves."""
    results = [routed_client().evaluate_sync(DecisionRequest(state, QUESTIONS)) for state in ("first", "spare", "bad")]
    prices = {"weak": (2, 0)}
    direct = build_report(run_from_results(QUESTIONS, results, LABELS, ids=["-x", "y", "z"], prices=prices))
    stored = score({"run": source}, QUESTIONS, prices=prices)
    assert stored["urgent"].calls.cost == 0.502 and 0 < stored["urgent"].calls.latency_median < 60
    for key in QUESTIONS:
        found, expected = (report.to_json()["runs"][0]["questions"][key] for report in (stored, direct))
        found["calls"].update(latencyMedian=None, latencyP95=None)
        del found["answeredBy"]["primary"]  # a response with no path does not say
        assert found == expected


@pytest.mark.parametrize("suffix", ["csv", "tsv", "jsonl", "json", "parquet", "xlsx"])
async def test_every_format_is_read_as_it_was_answered(suffix):
    source, out = Path("in.csv"), Path(f"out.{suffix}")
    source.write_text(INPUT)
    rows, options = open_source(source, Selection()), RunOptions(details=True)
    await label_file(routed_client(), rows, OutputFile(out, source), QUESTIONS, options, Summary())
    check_as_if_never_stored(out)


@pytest.mark.parametrize("build", [pd.DataFrame, pl.DataFrame, pa.table], ids=["pandas", "polars", "arrow"])
def test_a_frame_is_read_from_its_latest_run(build):
    header, *rows = (line.split(";") for line in INPUT.splitlines())
    frame = build({name: [*column] for name, column in zip(header, zip(*rows, strict=True), strict=True)})
    earlier = tables.label_sync(ScriptedClient(), frame, QUESTIONS, details=True)
    for table in (frame, earlier):
        check_as_if_never_stored(tables.label_sync(routed_client(), table, QUESTIONS, details=True))


def test_a_frame_that_pandas_saved_or_loaded_is_read_too():
    frame = pd.read_csv(StringIO(INPUT), sep=";", dtype=str)
    labelled = tables.label_sync(routed_client(), frame, QUESTIONS, details=True)
    labelled.to_csv("saved.csv")
    labelled.to_parquet("saved.parquet")
    loaded = pd.read_csv("saved.csv", converters={"answer.urgent.probability": lambda text: float(text or "nan")})
    for source in ("saved.csv", "saved.parquet", pd.read_parquet("saved.parquet"), loaded):
        check_as_if_never_stored(source)


def answers(**columns):
    return pd.DataFrame({name.replace("__", "."): column for name, column in columns.items()})


@pytest.mark.parametrize(
    ("latency", "tokens"),
    [("12990,5", "1200.0"), ("12,990.5", "1,200"), ("12.990,5", "1.200"), ("12 990,5", "1\xa0200")],
)
def test_a_spreadsheet_may_group_digits_and_move_columns(latency, tokens):
    calls = {"call__latency_ms": [latency], "call__input_tokens": [tokens], "call__cached": ["FALSE"]}
    figures = score(answers(model=["m"], **calls, urgent__probability=["0,125"]), URGENT).runs[0].calls
    assert (figures.latency_median, figures.input_tokens, figures.models) == (approx(12.9905), 1200, {"m": 1})


def test_rows_go_by_their_id_or_index_or_place():
    frame = answers(urgent=["yes", "no"], answer__urgent__probability=[0.9, 0.8], key=[5.0, 6.0])
    frame.to_csv("a.csv", index=False)
    sources = frame, frame.set_axis(["p", "q"]), pl.DataFrame(frame.to_dict("list")), "a.csv"
    assert [score(source, URGENT)["urgent"].mistakes[0].id for source in sources] == ["1", "q", "1", "2"]
    assert score(frame, URGENT, id_column="KEY")["urgent"].mistakes[0].id == "6"


def test_tables_with_no_ids_are_compared_only_if_their_states_line_up():
    frame = answers(text=["a", "b"], urgent__probability=[0.9, 0.2])
    assert score([frame, frame[::-1]], URGENT).comparisons[0]["urgent"].agreement == 1  # the index goes with the rows
    with pytest.raises(ValueError, match="row 0: another table has another state in this place"):
        score([frame, frame[::-1].reset_index(drop=True)], URGENT)


def test_questions_are_inferred_but_then_no_threshold_is_exported():
    frame = answers(
        team=["Sales", "legal"] * 30,
        answer__team=["sales"] * 60,
        answer__team__confidence=[0.9] * 60,
        mood=["low", "2"] * 30,
        answer__mood=["low"] * 60,
        answer__mood__probabilities=["[0.5, 0.2, 0.3]"] * 60,
        Urgent__probability=[1] * 60,
    )
    report = score(frame)
    assert report["team"].confusion == {"sales": {"sales": 30}, "legal": {"sales": 30}}
    assert (report["mood"].distance.mean_absolute_error, report["mood"].mean_certainty) == (1, 0.5)
    assert (report["Urgent"].picks, report.thresholds.to_json()["questions"]) == ({"yes": 60}, [])
    assert "The questions were not given" in str(report)


def test_an_escalated_table_without_details_fits_only_the_first_models_own_answers():
    first = ScriptedClient(lambda request: respond(request, {"urgent": float(request.state)}, model="small"))
    target = ScriptedClient(lambda request: respond(request, {"urgent": 1.0}, model="large"))
    client = DecisionClientBuilder(first).use_escalation(target, target_name="big").build()
    frame = pd.DataFrame({"text": ["0.99"] * 50 + ["0.55"] * 20, "urgent": "yes"})
    for details, other in ((False, None), (True, "large")):
        urgent = score(tables.label_sync(client, frame, URGENT, details=details), URGENT)["urgent"]
        assert [(model.model, model.answers, model.fitted_on) for model in urgent.models] == [
            ("small", 50, 50),
            (other, 20, 0),
        ]
        assert (urgent.answered_by, urgent.threshold.coverage) == ({"primary": 50, "big": 20}, approx(50 / 70))


def test_own_questions_are_read_with_their_expected_answers():
    own = [{"a": {"type": "noul", "instructions": "So?"}}, {"b": {"type": "score", "criteria": ["1", "2"]}}]
    frame = pd.DataFrame({"state": ["x", "y"], "questions": own, "expected": [{"a": False}, {"b": 1}], "model": "mine"})
    report = score(tables.label_sync(ScriptedClient(), frame), model="served", show_states=True)
    assert (report["a"].confusion, report["b"].confusion) == ({"no": {"yes": 1}}, {"2": {"1": 1}})
    assert (report["b"].mistakes[0].state, report["b"].models[0].model) == ("y", "served")


def test_a_data_set_gives_labels_and_states_by_id():
    labelled = answers(id=["a", "b", "c"], urgent=["no", "no", "no"], answer__urgent__probability=[0.9, 0.8, 0.1])
    truth = pd.DataFrame({"id": ["c", "a", "d"], "text": ["C", "A", "D"], "urgent": ["yes", "yes", "no"]})
    urgent = score([labelled, truth], URGENT, show_states=True)["urgent"]
    assert [(mistake.id, mistake.state) for mistake in urgent.mistakes] == [("c", "C"), ("b", None)]
    assert "None of its rows has an id of the data set" in str(score([labelled, truth.assign(id=[*"xyz"])], URGENT))
    with pytest.raises(ValueError, match="row 2: the id 'a' is also that of an earlier row"):
        score([labelled, truth.assign(id=[*"caa"])], URGENT)


TEAM = {"team": Choice("Which?", ["a", "b"])}


@pytest.mark.parametrize(
    ("columns", "questions", "message"),
    [
        ({"urgent": [True]}, URGENT, "has no answers to these questions"),
        ({"urgent": [True]}, None, "has no answers"),
        ({"urgent__probability": [0.5]}, {**URGENT, **TEAM}, "no answers to the question 'team'"),
        ({"urgent__probability": [1.5]}, URGENT, "row 0: the answer to 'urgent' does not fit"),
        ({"urgent__probability": ["92%"]}, URGENT, "'92%' is not a number"),
        ({"team__probability": [0.5]}, TEAM, "not those of a choice question"),
        ({"team": ["c"], "team__confidence": [1]}, TEAM, "'c' is not one of its options"),
        ({"team": ["a"], "team__confidence": [np.nan]}, TEAM, "Its confidence"),
        ({"team": ["a"], "team__probabilities": ['{"a": 0.5, "c": 0.5}']}, TEAM, "of other options"),
        ({"team": ["a"], "team__probabilities": ['{"a": 2, "b": 0}']}, TEAM, "Each of its probabilities"),
        ({"team": ["a"], "team__probabilities": ["{"]}, TEAM, "is not JSON"),
        ({"m": ["low"], "m__confidence": [1], "m__expected": [0]}, None, "does not show what 'm' can answer"),
        ({"id": [7], "urgent": ["?"], "answer__urgent__probability": [1]}, URGENT, r"row 0 \(id '7'\): the label"),
    ],
)
def test_a_table_that_cannot_be_read_is_refused(columns, questions, message):
    with pytest.raises(ValueError, match=message):
        score(answers(**columns), questions)


def test_a_baseline_may_lack_a_question_or_an_option(command):  # noqa: F811
    old = answers(id=[1], team=["a"], answer__team=["a"], answer__team__probabilities=['{"a": 1.0}'])
    old["answer.team.confidence"] = 1
    old.to_csv("old.csv")
    old.assign(**{"answer.team.probabilities": '{"a": 1, "b": 0}', "urgent.probability": 1}).to_csv("new.csv")
    asked = "--choice", "team=Which?", "a,b", "--noul", "urgent=Urgent?"
    result = command("report", "new.csv", "--baseline", "old.csv", *asked, "--out", "out")
    assert result.status == 0 and 'no clear difference in accuracy between "new" and "old"' in result.out


STARS = QuestionSet({**URGENT, "stars": Score("Stars?", ["1", "2", "3"])})


def write_log(shadow=None):
    """Five decisions, two of them under one id. The first three are confirmed."""

    def decide(request):
        if request.state == "fail":
            return DecisionError("overloaded", "Down.")
        return respond(request, {"urgent": 0.9, "stars": 1}, model="m", usage=DecisionUsage(10, 0))

    builder = DecisionClientBuilder(ScriptedClient(decide)).use_recording("log.jsonl", shadow=shadow).use_caching()
    with builder.build() as client:
        for decision_id, state in [("a", "=one"), ("b", {"n": 2}), ("c", "fail"), ("d", "=one"), ("d", "other")]:
            with DecisionScope(decision_id):
                client.evaluate_sync(DecisionRequest(state, STARS))
        confirm = client.get_required_service(DecisionRecorder).confirm_sync
        confirm("a", {"urgent": False, "stars": 1}, source="desk")
        confirm("a", {"urgent": True}, source="desk")
        confirm("b", {"stars": 2}, source="desk")
        confirm("c", {"urgent": True}, source="desk")
        confirm("d", {"urgent": True}, source="desk")


def test_a_log_is_scored_by_its_latest_confirmations_and_says_what_it_skipped():
    write_log()
    report = score("log.jsonl", prices={"m": (1, 0)}, show_states=True)
    assert (report["urgent"].scored, report["urgent"].confusion) == (2, {"yes": {"yes": 1}})
    assert report["stars"].confusion == {"2": {"2": 1}, "3": {"2": 1}}
    assert report["stars"].mistakes[0].state == '{"n":2}'
    calls = report.runs[0].calls
    assert (calls.rows, calls.errors, calls.cache_hits, calls.cost) == (5, {"Overloaded": 1}, 1, approx(3e-5))
    assert "1 line of the log did not count, from line 10. It is a confirmation that fits several" in str(report)
    assert "=one" not in json.dumps(score("log.jsonl").to_json())


def test_a_log_with_no_labels_gets_its_summary_under_any_name(command):  # noqa: F811
    write_log()
    lines = Path("log.jsonl").read_bytes().splitlines(keepends=True)
    Path("log.1").write_bytes(b"".join([lines[0][40:], *lines[:5]]))
    result = command("report", "log.1", "--out", "out")
    assert result.status == 0
    for words in ("no true labels", "5 rows, 1 failed, 1 cache hit", 'served by "m"', "median", "30 tokens", "Overl"):
        assert words in result.out
    assert command("report", "log.1", "--out", "out", "--min-accuracy", "0").status == 1


def test_a_shadow_is_compared_with_what_callers_got():
    candidate = ScriptedClient(lambda request: respond(request, {"urgent": 0.9, "stars": 2}, model="new"))
    candidate.metadata = DecisionClientMetadata("other", default_model="new-latest")
    write_log(ShadowOptions(candidate, daily_cap=10))
    report = score("log.jsonl")
    assert [(run.name, run.calls.rows) for run in report.runs] == [("log", 5), ("shadow new-latest", 3)]
    stars, urgent = report.comparisons[0]["stars"], report.comparisons[0]["urgent"]
    assert (stars.compared, stars.fixed_ids, stars.broken_ids, urgent.agreement) == (3, ("b",), ("a",), 1)


def test_export_writes_a_data_set_of_minos_nets_form(command):  # noqa: F811
    write_log()
    Path("set.jsonl.partial").touch()  # as a killed export leaves one
    result = command("export", "log.jsonl", "--out", "set.jsonl")
    assert result.status == 0 and "with 3 decisions" in result.err and "fits several" in result.err
    items = [*map(json.loads, Path("set.jsonl").read_text().splitlines())]
    assert [(item["id"], item["state"], item["expected"]) for item in items] == [
        ("a", "=one", {"urgent": True, "stars": 1}),
        ("b", {"n": 2}, {"stars": 2}),
        ("c", "fail", {"urgent": True}),
    ]
    assert [*items[0]] == ["id", "state", "questions", "expected", "version"]
    assert Path("set.jsonl").stat().st_mode == Path("log.jsonl").stat().st_mode
    assert_one_line(command("export", "log.jsonl", "--out", "set.jsonl"), 2, "will not be overwritten")
    assert_one_line(command("export", "set.jsonl", "--out", "again.csv"), 2, "is not a decision log")


@pytest.mark.parametrize("suffix", ["jsonl", "csv", "json", "parquet", "xlsx"])
async def test_an_export_asks_the_same_requests_and_has_the_same_labels(suffix):
    from minos_bridge.evaluation.export import export

    write_log()
    path, client = Path(f"set.{suffix}"), ScriptedClient({"urgent": 0.9, "stars": 1})
    _, notes = export(Path("log.jsonl"), path)
    is_table = suffix != "jsonl"
    assert is_table == ("--column json_state --json-state" in notes[0])
    source = open_source(path, Selection(("json_state",) * is_table, own_questions=True))
    options = RunOptions(json_state=is_table, concurrency=1)
    await label_file(client, source, OutputFile(Path("out.csv"), path), None, options, Summary())
    assert client.requests == [DecisionRequest(state, STARS) for state in ("=one", {"n": 2}, "fail")]
    assert score("out.csv")["stars"].confusion == score("log.jsonl")["stars"].confusion


def test_export_keeps_json_descriptions_and_says_what_a_log_cannot_give(command):  # noqa: F811
    from minos_bridge.minos import DecisionImage
    from minos_bridge.tables.requests import own_questions

    questions = QuestionSet({"q": Choice("?", {"a": {"description": "x"}, "b": "text", "c": None})})
    builder = DecisionClientBuilder(ScriptedClient()).use_recording("log.jsonl", redact=lambda state: state[:2])
    with builder.build() as client:
        for decision_id, images in (("a", []), ("b", [DecisionImage("image/png", b"x")])):
            with DecisionScope(decision_id):
                client.evaluate_sync(DecisionRequest("=secret", questions, images=images))
        assert_one_line(command("export", "log.jsonl", "--out", "set.csv"), 2, "no decision with a confirmed answer")
        for decision_id in "ab":
            client.get_required_service(DecisionRecorder).confirm_sync(decision_id, {"q": "a"}, source="desk")
    said = command("export", "log.jsonl", "--out", "set.csv").err
    assert all(words in said for words in ("1 decision with images", "the redacted one", "an apostrophe in front"))
    assert own_questions(pd.read_csv("set.csv")["questions"][0]) == questions


def write_run(*items, **header):
    asked = {"urgent": {"type": "noul"}, "team": {"type": "choice", "criteria": {"a": None, "b": None}}}
    asked["stars"] = {"type": "score", "criteria": ["1", "2"]}
    expected = {"urgent": True, "team": "b", "stars": 1}
    lines = [{"id": name, "state": name.upper(), "questions": asked, "expected": expected} for name in "xy"]
    Path("dataset.jsonl").write_text("\n".join(map(json.dumps, lines)))
    lines = [{"kind": "minos-run", "version": 1, "itemCount": 2, **header}, *items]
    Path("results.jsonl").write_text("\r\n".join(map(json.dumps, lines)), newline="")


ITEM = {"id": "y", "latencyMs": 250, "cached": False, "model": "m", "inputTokens": 9, "outputTokens": 0, "cost": None}
ITEM["answers"] = {
    "urgent": {"kind": "noul", "value": True, "confidence": 0.75, "probability": 0.75},
    "team": {"kind": "choice", "value": "a", "confidence": 0.5},
    "stars": {"kind": "score", "value": 1, "confidence": 0},
}


def test_a_run_of_minos_net_is_scored_on_its_data_set():
    write_run(ITEM, {"id": "x", "model": None, "error": {"kind": "Timeout", "statusCode": None, "message": "Late."}})
    for files in (["results.jsonl", "dataset.jsonl"], ["dataset.jsonl", "results.jsonl"]):
        report = score(files, prices={"m": (1e6, 0)}, show_states=True)
        assert [report[key].right for key in ("urgent", "team", "stars")] == [1, 0, 1]
        assert (report["urgent"].brier, report["team"].brier, report["team"].mistakes[0].state) == (0.0625, None, "Y")
        calls = report.runs[0].calls
        assert (calls.errors, calls.latency_median, calls.cost, report.runs[0].notes) == ({"Timeout": 1}, 0.25, 9, ())
    write_run(ITEM, {"id": "x"}, parallelism=2)
    assert "at concurrency 2" in str(score(files))
    write_run(ITEM)
    assert "incomplete: it has 1 item" in str(score(files))


@pytest.mark.parametrize(
    ("item", "header", "message"),
    [
        (ITEM, {"version": 2}, "line 1: It is not the header of a run of version 1"),
        ({**ITEM, "id": "z"}, {}, "line 2: The data set has no item 'z'"),
        ({**ITEM, "answers": {"other": {}}}, {}, "does not ask"),
        ({**ITEM, "answers": {"team": ITEM["answers"]["urgent"]}}, {}, "not that of a choice"),
        ({**ITEM, "answers": {"team": {"kind": "choice", "value": "c"}}}, {}, "not one of the options"),
        ({**ITEM, "answers": {"stars": {"kind": "score", "value": 1}}}, {}, "'confidence' is missing"),
        ({**ITEM, "answers": {"stars": {"kind": "score", "value": 2, "confidence": 1}}}, {}, "does not answer"),
    ],
)
def test_a_run_that_does_not_fit_its_data_set_is_refused(item, header, message):
    write_run(item, **header)
    with pytest.raises(ValueError, match=message):
        score(["results.jsonl", "dataset.jsonl"])
    with pytest.raises(ValueError, match="Give its data set too"):
        evaluation.score("results.jsonl")


def test_runs_are_named_by_as_little_of_their_paths_as_sets_them_apart():
    paths = ["/a/old/small.csv", "/a/new/small.csv", "/a/new/large.csv", "x.csv", "x.jsonl", "b/x.csv"]
    names = ["old/small.csv", "new/small.csv", "large", "x.csv", "x.jsonl", "b/x.csv"]
    assert [name for name, _ in with_names(paths)] == names


def test_a_call_that_timed_out_leaves_the_cost_known_in_a_table_and_in_responses_alike():
    spare = ScriptedClient(lambda request: respond(request, model="m", usage=DecisionUsage(1, 1, 0.25)))
    slow = ScriptedClient(lambda request: DecisionError("timeout", "Late."))
    client = DecisionClientBuilder(slow).use_fallback(spare).build()
    direct = build_report(run_from_results(URGENT, [client.ask_sync("a", URGENT)]))
    stored = score(tables.label_sync(client, pa.table({"text": ["a"]}), URGENT, details=True), URGENT)
    assert direct.runs[0].calls.cost == stored.runs[0].calls.cost == 0.25


def test_an_empty_or_compressed_log_is_called_so(command):  # noqa: F811
    Path("log.jsonl").touch()
    Path("log.jsonl.2.gz").write_bytes(gzip.compress(b"{}"))
    for name, out in (("report", "results"), ("export", "set.csv")):
        assert_one_line(command(name, "log.jsonl", "--out", out), 2, "log.jsonl is empty")
        assert_one_line(command(name, "log.jsonl.2.gz", "--out", out), 2, "is compressed. Decompress it")


def test_export_writes_no_table_that_eval_would_refuse(command):  # noqa: F811
    with DecisionClientBuilder(ScriptedClient()).use_recording("log.jsonl").build() as client, DecisionScope("d"):
        client.ask_sync("a\0b", {"urgent": Noul("Urgent?")})
        client.recorder.confirm_sync("d", {"urgent": True}, source="desk")
    assert_one_line(command("export", "log.jsonl", "--out", "set.csv"), 2, "NUL character")
    assert not [*Path().glob("set.*")]
