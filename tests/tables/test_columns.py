"""Who answered, what it cost, and reading all of it back."""

import json
from pathlib import Path

import pandas as pd
import polars as pl
import pytest

from minos_bridge import tables
from minos_bridge.minos import (
    Choice,
    ChoiceAnswer,
    DecisionCall,
    DecisionError,
    DecisionErrorKind,
    DecisionPath,
    DecisionUsage,
    Noul,
    NoulAnswer,
    QuestionRoute,
    QuestionSet,
    Score,
    ScoreAnswer,
)
from minos_bridge.stages import DecisionClientBuilder, FallbackStep
from minos_bridge.tables.columns import LABELLED, Failure, read_back
from minos_bridge.tables.files import OutputFile, label_file, open_source
from minos_bridge.tables.frames import FrameSource
from minos_bridge.tables.run import RunOptions, Summary
from minos_bridge.tables.source import Selection
from minos_bridge.testing import ScriptedClient, respond
from tests.support.bulk import answer, read_table
from tests.support.http_stub import HttpStub, reply

URGENT = {"urgent": Noul("Urgent?")}
DOWN = DecisionError("overloaded", "Down.", status_code=503)


def test_rows_that_a_fallback_answered_are_named_counted_and_can_be_asked_again(job):
    def run(*options):
        arguments = ["ask", "--noul", "q=Urgent?", "--input", "in.csv", "--out", "out.csv", *options]
        status, said = job.run_arguments(arguments)
        return status, said, sorted(job.asked()), [row[3:6] for row in read_table()[1:]]

    def down_for(*states):
        job.stub.default = lambda got: reply({}, 503) if got.json["state"] in states else answer(got)

    Path("in.csv").write_text("text\na\nb\nc\nb\n")
    with HttpStub(reply({"model": "weak", "answers": {"q": {"type": "noul", "noul": 0.5}}})) as spare:
        providers = {
            name: {"Provider": "systemone", "BaseAddress": stub.url, "MaxRetries": 0}
            for name, stub in (("first", job.stub), ("spare", spare))
        }
        pipelines = {"main": {"Client": "first", "Fallback": {"Steps": ["spare"]}}}
        Path("minos.json").write_text(
            json.dumps({"Minos": {"Active": "main", "Providers": providers, "Pipelines": pipelines}})
        )
        first, fallback = ["first", "firstChoice", "m-1"], ["spare", "fellBack", "weak"]

        down_for("b", "c")
        status, said, _, who = run()
        assert (status, who) == (0, [first, fallback, fallback, fallback])
        assert "Rows that a fallback answered: 3. To ask those again, run with --retry-degraded." in said
        assert run()[2:] == ([], who)

        down_for("c")
        spare.default = reply({}, 400)
        status, said, asked, who = run("--retry-degraded")
        assert (status, asked, who) == (0, ["b", "c"], [first, first, fallback, first])
        assert "fallback answered: 1." in said
        assert run("--saved-only")[2:] == ([], who)


def test_a_failed_escalation_is_counted_and_can_be_asked_again(tmp_path):
    def run(target, **options):
        client = (
            DecisionClientBuilder(ScriptedClient({"urgent": 0.5})).use_escalation(target, target_name="big").build()
        )
        labelled = tables.label_sync(
            client, pl.DataFrame({"text": ["a"]}), URGENT, progress_file=tmp_path / "p", **options
        )
        return labelled.select("urgent.probability", "urgent.answered_by", "urgent.reason").row(0)

    for options in ({}, {"retry_degraded": True}):
        with pytest.warns(RuntimeWarning, match="Rows whose escalation failed: 1.*retry_degraded=True"):
            assert run(ScriptedClient(DOWN), **options) == (0.5, "primary", "targetFailed")
    assert run(ScriptedClient({"urgent": 0.9}), retry_degraded=True) == (0.9, "big", "escalated")


@pytest.mark.filterwarnings("error")
def test_a_hedged_answer_is_not_taken_for_a_fallbacks():
    routes = [QuestionRoute("urgent", "second", "hedged", 0.5)]
    path = DecisionPath(routes, [DecisionCall("first", "overtaken"), DecisionCall("second", "answered")])
    client = ScriptedClient(lambda request: respond(request, path=path))
    assert tables.label_sync(client, pl.DataFrame({"text": ["a"]}), URGENT)["urgent.reason"][0] == "hedged"


def test_a_cached_call_inside_escalation_is_not_counted_as_paid(capsys):
    def costing(cost, probability):
        return ScriptedClient(lambda request: respond(request, {"urgent": probability}, usage=DecisionUsage(cost=cost)))

    client = DecisionClientBuilder(costing(1.0, 0.5)).use_escalation(costing(0.25, 0.9)).use_caching().build()
    for paid in (1.25, 0.25):
        labelled = tables.label_sync(client, pl.DataFrame({"text": ["a"]}), URGENT, details=True, progress_bar=True)
        assert (labelled["call.cost"][0], f"${paid}" in capsys.readouterr().err) == (paid, True)


QUESTIONS = QuestionSet(
    {
        "urgent": Noul("Urgent?"),
        "model": Choice("Which?", {"=a": None, "1": None}),
        "mood": Score("Mood?", ["-calm", "cross", {"very": "cross"}]),
    }
)
ANSWERS = {
    "urgent": NoulAnswer(0.1 + 0.2, source="logprobs"),
    "model": ChoiceAnswer("=a", {"=a": 0.4, "1": 0.6}, 0.125),
    "mood": ScoreAnswer(1.25, [0.25, 0.25, 0.5], 0.75, level=0),
}
INPUT = "text;URGENT;mood;error\nfirst;Yes;;none\nspare;;-calm;\nbad;no;2;\n"


def routed_client():
    def decide(request):
        if request.state == "first":
            return respond(request, ANSWERS, model="m", usage=DecisionUsage(7, 2, 0.5))
        return DOWN if request.state == "spare" else DecisionError("validation", "No.")

    spare = ScriptedClient(lambda request: respond(request, ANSWERS, model="weak"))
    return DecisionClientBuilder(ScriptedClient(decide)).use_fallback(FallbackStep(spare, name="spare")).build()


def check_read_back(source):
    first, spare, bad = read_back(source, QUESTIONS)
    assert first.result.answers == spare.result.answers == ANSWERS
    assert (first.result.model, first.result.usage, first.result.is_cached) == ("m", DecisionUsage(7, 2, 0.5), False)
    assert (first.answered_by["mood"], spare.answered_by["mood"], 0 < first.latency < 60) == ("primary", "spare", True)
    assert [call.error_kind for call in spare.result.path.calls] == [DecisionErrorKind.OVERLOADED, None]
    assert bad.result == Failure("Validation: No.", DecisionErrorKind.VALIDATION)
    assert [row.labels for row in (first, spare, bad)] == [
        {"urgent": "Yes"},
        {"mood": "-calm"},
        {"urgent": "no", "mood": "2"},
    ]

    inferred = next(read_back(source))
    assert [(key, question.kind) for key, question in inferred.questions.items()] == [
        (key, question.kind) for key, question in QUESTIONS.items()
    ]
    assert inferred.result.answers == {**ANSWERS, "mood": ANSWERS["mood"].replace(level=2)}
    assert inferred.labels == first.labels


@pytest.mark.parametrize("suffix", ["csv", "tsv", "jsonl", "json", "parquet", "xlsx"])
async def test_every_format_is_read_back_as_it_was_answered(tmp_path, suffix):
    source, out = tmp_path / "in.csv", tmp_path / f"out.{suffix}"
    source.write_text(INPUT)
    rows, options = open_source(source, Selection()), RunOptions(details=True)
    await label_file(routed_client(), rows, OutputFile(out, source), QUESTIONS, options, Summary())
    check_read_back(open_source(out, LABELLED))


@pytest.mark.filterwarnings("ignore:Rows that a fallback")
@pytest.mark.parametrize("library", [pd, pl], ids=["pandas", "polars"])
def test_a_frame_is_read_back_from_its_latest_run(library):
    header, *rows = (line.split(";") for line in INPUT.splitlines())
    frame = library.DataFrame(dict(zip(header, zip(*rows, strict=True), strict=True)))
    earlier = tables.label_sync(ScriptedClient(), frame, QUESTIONS, details=True)
    for table in (frame, earlier):
        check_read_back(FrameSource(tables.label_sync(routed_client(), table, QUESTIONS, details=True), LABELLED))


def test_own_questions_are_read_back_with_their_expected_answers():
    own = [{"a": {"type": "noul", "instructions": "So?"}}, {"b": {"type": "score", "criteria": ["low", "high"]}}]
    frame = pd.DataFrame({"state": ["x", "y"], "questions": own, "expected": [{"a": False}, {"b": 1}], "model": "mine"})
    rows = [*read_back(FrameSource(tables.label_sync(ScriptedClient(), frame), LABELLED))]
    assert [([*row.result.answers], row.labels, row.result.model) for row in rows] == [
        (["a"], {"a": False}, None),
        (["b"], {"b": 1}, None),
    ]


@pytest.mark.parametrize(
    ("cells", "questions", "message"),
    [
        ({"urgent": [True]}, URGENT, "no answers to the question 'urgent'"),
        ({"urgent": [True]}, None, "has no answers"),
        ({"urgent": [True], "urgent.probability": [1.5]}, URGENT, "row 0: the answers do not fit"),
    ],
)
def test_a_table_that_is_not_labelled_so_is_refused(cells, questions, message):
    with pytest.raises(ValueError, match=message):
        next(
            read_back(
                FrameSource(pl.DataFrame({**cells, "error": [None]}), LABELLED), questions and QuestionSet(questions)
            )
        )
