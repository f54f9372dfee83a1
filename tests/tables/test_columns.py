"""Who answered, and what it cost."""

import json
from pathlib import Path

import polars as pl
import pytest

from minos_bridge import tables
from minos_bridge.minos import (
    DecisionCall,
    DecisionError,
    DecisionPath,
    DecisionUsage,
    Noul,
    QuestionRoute,
)
from minos_bridge.stages import DecisionClientBuilder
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
