"""`minos-bridge eval`, against loopback servers whose answers follow from the state."""

import json
import sys
from pathlib import Path

import pytest

from minos_bridge.minos import Noul
from minos_bridge.stages import Thresholds
from tests.support import chat
from tests.support.bulk import answer, probability, read_table
from tests.support.command import assert_one_line, clean_environment, command  # noqa: F401 (fixtures)
from tests.support.evaluation import no_page  # noqa: F401 (a fixture)
from tests.support.http_stub import HttpStub, reply

pytestmark = pytest.mark.usefixtures("no_page")


def truth(state):
    return "yes" if probability(state) >= 0.5 else "no"


def write(states, labels=None, path="in.csv"):
    labels = labels or {}
    rows = [f"t-{state},{state},{labels.get(state, truth(state))}\n" for state in states]
    Path(path).write_text("id,text,urgent\n" + "".join(rows))


def contrary(received):
    answers = {"urgent": {"type": "noul", "noul": 0.01 if truth(received.json["state"]) == "yes" else 0.99}}
    return reply({"model": "m-2", "answers": answers, "usage": {"cost": 0.001}})


class Evaluation:
    def __init__(self, run, good, bad):
        self.command, self.good, self.bad = run, good, bad

    def __call__(self, *options, providers=("good",), source="in.csv", questions=("--noul", "urgent=Urgent?")):
        chosen = [word for name in providers for word in ("--provider", name)]
        return self.command("eval", *chosen, *questions, "--input", source, "--out", "out", *options)

    def asked(self):
        states = [sorted(got.json["state"] for got in stub.requests) for stub in (self.good, self.bad)]
        self.good.requests.clear()
        self.bad.requests.clear()
        return states


@pytest.fixture
def evaluate(command):  # noqa: F811
    with HttpStub(answer) as good, HttpStub(contrary) as bad:
        providers = {
            name: {"Provider": "systemone", "BaseAddress": stub.url, "Model": "m", "MaxRetries": 0}
            for name, stub in (("good", good), ("bad", bad), ("twin", good))
        }
        providers["keyless"] = {"Provider": "typesafe", "BaseAddress": good.url}
        Path("minos.json").write_text(json.dumps({"Minos": {"Providers": providers}}))
        yield Evaluation(command, good, bad)


def report():
    return json.loads(Path("out/report.json").read_bytes())


def urgent(run=0):
    return report()["runs"][run]["questions"]["urgent"]


def test_it_labels_reports_and_fits_a_threshold_for_the_served_model(evaluate):
    states = [f"s{number}" for number in range(60)]
    write(states, {"s0": "", "s1": "No" if truth("s1") == "yes" else "TRUE"})
    result = evaluate("--target-accuracy", "80%")
    assert (result.status, evaluate.asked()) == (0, [sorted(states), []])
    assert result.out.startswith('98.3% of 59 labelled answers to "urgent" were right.')
    assert [(mistake["id"], mistake["state"]) for mistake in urgent()["mistakes"]] == [("t-s1", None)]
    assert (report()["targetAccuracy"], report()["runs"][0]["calls"]["cost"]) == (0.8, pytest.approx(0.06))
    assert 0.5 <= Thresholds.read("out/thresholds.json").lookup("urgent", Noul("Urgent?"), "m-1") < 0.6
    assert read_table("out/good.csv")[0][:5] == ["id", "text", "urgent", "answer.urgent", "answer.urgent.probability"]
    assert Path("out/report.html").exists()

    evaluate("--show-states")
    assert urgent()["mistakes"][0]["state"] == "s1"


def test_no_answer_is_paid_for_twice_however_the_file_changes(evaluate):
    def run(states, labels=None, *options):
        write(states, labels)
        assert evaluate(*options).status == 0
        rows = read_table("out/good.csv")[1:]
        assert [float(row[4]) for row in rows] == [probability(row[1]) for row in rows]
        return "".join(evaluate.asked()[0]), urgent()["right"], len(rows), report()["runs"][0]["calls"]["cacheHits"]

    wrong = {"b": "no" if truth("b") == "yes" else "yes", "c": ""}
    assert run("abc", wrong) == ("abc", 1, 3, 0)
    assert run("abc") == ("", 3, 3, 0)
    assert run("xcaybb") == ("xy", 6, 6, 1)
    assert run("b") == ("", 1, 1, 0)
    assert run("zyxcba", None, "--limit", "2") == ("z", 2, 2, 0)
    assert run("zyxcbaa") == ("", 7, 7, 1)

    Path("other.jsonl").write_text('{"note": 1, "Text": "a", "urgent": true}\n')
    assert (evaluate(source="other.jsonl").status, evaluate.asked()) == (0, [[], []])


def test_one_more_provider_is_the_only_one_asked_even_if_the_first_got_a_name(evaluate):
    write("abcdefgh")
    assert evaluate("--base-url", evaluate.good.url, "--model", "m", providers=["systemone"]).status == 0
    evaluate.asked()
    result = evaluate(providers=["good", "bad"])
    assert (result.status, evaluate.asked()) == (0, [[], [*"abcdefgh"]])
    assert "takes over the answers of systemone" in result.err
    assert [run["name"] for run in report()["runs"]] == ["good", "bad"]
    assert report()["comparisons"][0]["questions"]["urgent"]["broken"] == 8
    assert (evaluate(providers=["bad", "good"]).status, evaluate.asked()) == (0, [[], []])


def test_two_providers_that_look_alike_are_each_asked(evaluate):
    write("a")
    evaluate(providers=["good", "twin"])
    assert evaluate.asked() == [["a", "a"], []]


def test_other_questions_or_another_model_are_asked_anew_and_the_old_answers_stay(evaluate):
    write("ab")
    evaluate()
    evaluate.asked()
    for result in (evaluate(questions=("--noul", "urgent=Pressing?")), evaluate("--model", "newer")):
        assert result.status == 0 and "Its earlier answers are kept" in result.err
    assert evaluate.asked()[0] == [*"aabb"]
    assert (evaluate().status, evaluate.asked()) == (0, [[], []])


def test_an_output_that_was_edited_is_not_overwritten(evaluate):
    write("a")
    evaluate(providers=["bad"])
    evaluate.asked()
    Path("out/bad.csv").write_text("my corrections")
    assert_one_line(evaluate(providers=["good", "bad"]), 2, "was changed by something else")
    assert (Path("out/bad.csv").read_text(), evaluate.asked()) == ("my corrections", [[], []])


@pytest.mark.parametrize(
    ("options", "providers", "words"),
    [
        (["--model", "m"], ["good", "bad"], "Declare each provider"),
        (["--base-url", "http://127.0.0.1:1"], ["good", "bad"], "minos.json"),
        (["--chat"], ["good", "bad"], "Declare each provider"),
        (["--chat"], ["good"], "For 'good', set Chat in the configuration"),
        ([], ["good", "Good"], "Name each once"),
        ([], ["good", "god"], "god"),
        ([], ["good", "keyless"], "TYPESAFE_API_KEY"),
        (["--target-accuracy", "95"], ["good"], "0.95 or 95%"),
        (["--target-accuracy", "1"], ["good"], "below 1"),
        (["--confidence", "0"], ["good"], "above 0"),
        (["--min-accuracy", "nan"], ["good"], "give a share"),
        (["--fail-if-worse"], ["good"], "needs a second"),
        (["--baseline", "none.csv"], ["good"], "none.csv"),
        (["--baseline", "in.csv"], ["good"], "has no answers"),
        (["--prices", "none.json"], ["good"], "none.json"),
        (["--out", "in.csv"], ["good"], "is a file"),
        (["--id-column", "key"], ["good"], "no column 'key'"),
        (["--column", "text", "--column", "urgent"], ["good"], "both state and true label"),
    ],
)
def test_a_bad_option_stops_it_before_any_call(evaluate, options, providers, words):
    write("a")
    assert_one_line(evaluate(*options, providers=providers), 2, words)
    assert (evaluate.asked(), Path("out").exists()) == ([[], []], False)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("id,text,urgent\n7,a,yes\n\n9,b,maybe\n", "in.csv, line 4 (id '9'): the label 'maybe' of 'urgent' is neither"),
        ("text,urgent\na,yes\nb,2\n", "in.csv, line 3: the label '2'"),
        ("text,urgnt\na,yes\n", "no true labels for 'urgent'. They go in columns named after the questions' keys"),
        ("text,urgent\na,\n", "no true labels for 'urgent': nothing is filled in under 'urgent'"),
        ("text,urgent,urgent.probability\na,true,0.9\n", "holds a model's answers"),
    ],
)
def test_bad_labels_stop_it_before_any_call(evaluate, content, words):
    Path("in.csv").write_text(content)
    assert_one_line(evaluate(), 2, words)
    assert evaluate.asked() == [[], []]


def test_a_missing_extra_stops_it_before_any_call(evaluate, monkeypatch):
    write("a")
    monkeypatch.setitem(sys.modules, "jinja2", None)
    monkeypatch.delitem(sys.modules, "minos_bridge.evaluation.page", raising=False)
    monkeypatch.delattr("minos_bridge.evaluation.page", raising=False)
    assert_one_line(evaluate(), 2, 'pip install ".[eval]"')
    assert evaluate.asked() == [[], []]


def test_labels_may_have_a_confidence_beside_them_and_two_providers_need_none(evaluate):
    Path("in.csv").write_text("text,urgent,urgent.confidence\na,yes,high\n")
    assert (evaluate().status, urgent()["answered"]) == (0, 1)
    Path("in.csv").write_text("text\na\n")
    result = evaluate(providers=["good", "bad"])
    assert result.status == 0 and 'agree on 0.0% of "urgent"' in result.out


def test_a_chat_model_is_evaluated_and_its_answers_are_not_taken_for_the_decision_models(evaluate):
    write("a")
    evaluate.good.default = lambda got: reply(chat.answer(got.json)) if "messages" in got.json else answer(got)
    ollama = "--base-url", evaluate.good.url, "--model", "m"
    for flags, source in (([], "model"), (["--chat"], "logprobs")):
        assert evaluate(*ollama, *flags, providers=["ollama"]).status == 0
        assert urgent()["models"][0]["source"] == source
    asked = "--provider", "ollama", *ollama, "--noul", "urgent=Urgent?", "--input", "in.csv", "--out", "a.csv"
    assert [evaluate.command("ask", *asked, *flags).status for flags in (["--chat"], ["--chat"], [])] == [0, 0, 2]


def test_the_gates_set_the_status(evaluate):
    write("abcdefgh")
    assert evaluate("--min-accuracy", "1").status == 0
    result = evaluate("--min-accuracy", "0.5", providers=["bad"])
    assert result.status == 1 and "FAILED: 'bad' got 0 of 8 right" in result.err
    assert evaluate("--fail-if-worse", providers=["bad", "good"]).status == 0
    assert evaluate("--fail-if-worse", providers=["good", "bad"]).status == 1


def test_a_baseline_takes_todays_labels_and_is_only_compared_with(evaluate):
    write("abcdefgh", {"a": "no" if truth("a") == "yes" else "yes"})
    evaluate(providers=["good", "bad"])
    write("zabcdefgh")
    result = evaluate("--baseline", "out/good.csv", providers=["bad"])
    assert result.status == 1 and "less accurate than 'baseline' on 'urgent': it broke 8" in result.err
    assert evaluate("--baseline", "out/bad.csv", "--min-accuracy", "0.9").status == 0
    (fitted,) = json.loads(Path("out/thresholds.json").read_bytes())["questions"]
    assert [fit["run"] for fit in fitted["thresholds"]] == ["good"]


def test_failed_rows_are_reported_and_retried_and_fail_the_command_unless_a_gate_decides(evaluate):
    write("abcd")
    evaluate.good.default = lambda got: reply({}, 400) if got.json["state"] == "b" else answer(got)
    assert (evaluate().status, report()["runs"][0]["calls"]["errors"]) == (1, {"Validation": 1})
    assert [evaluate("--min-accuracy", least).status for least in (0.75, 0.8)] == [0, 1]
    evaluate.good.default = answer
    evaluate.asked()
    assert (evaluate().status, evaluate.asked()[0], urgent()["answered"]) == (0, ["b"], 4)


def test_the_cost_limit_is_for_all_providers_and_saved_answers_can_be_reported(evaluate):
    write("abcd")
    result = evaluate("--max-cost", "0.0065", "--concurrency", "1", providers=["good", "bad"])
    assert (result.status, evaluate.asked(), Path("out/report.json").exists()) == (1, [[*"abcd"], [*"ab"]], False)
    evaluate("--saved-only", providers=["good", "bad"])
    assert (evaluate.asked(), urgent(1)["answered"]) == ([[], []], 2)
    assert report()["runs"][1]["calls"]["errors"] == {"NotAsked": 2}
    assert [finding["text"] for finding in report()["verdict"]["findings"] if "leaves them out" in finding["text"]] == [
        "2 of 4 rows had no call. Accuracy leaves them out."
    ]


def test_a_data_set_of_minos_net_is_taken_as_it_is(evaluate):
    stars = {"stars": {"type": "score", "instructions": "How many?", "criteria": ["1", "2", {"description": "3"}]}}
    items = [
        {"id": "a", "state": "x", "questions": stars, "expected": {"stars": 1}, "version": 1},
        {
            "id": "b",
            "state": {"n": 1},
            "questions": {"urgent": {"type": "noul"}, **stars},
            "expected": {"urgent": True},
        },
    ]
    Path("set.jsonl").write_text("\ufeff" + "\n\n".join(map(json.dumps, items)), "utf-8")
    assert evaluate(source="set.jsonl", questions=()).status == 0
    questions = report()["runs"][0]["questions"]
    assert (questions["stars"]["asked"], questions["stars"]["confusion"]) == (2, {"2": {"1": 1}})
    assert questions["urgent"]["answered"] == 1


@pytest.mark.parametrize("suffix", ["xlsx", "parquet", "json", "tsv"])
def test_the_output_has_the_format_of_the_input(evaluate, suffix):
    import pandas as pd

    frame = pd.DataFrame({"id": [1, None], "text": ["=a", "b"], "urgent": [truth("=a") == "no", None]})
    savers = {
        "xlsx": lambda path: frame.assign(text=["a", "b"], urgent=[truth("a") == "no", None]).to_excel(path),
        "parquet": frame.to_parquet,
        "json": lambda path: frame.to_json(path, orient="records"),
        "tsv": lambda path: frame.to_csv(path, sep="\t", index=False),
    }
    savers[suffix](f"in.{suffix}")
    assert evaluate(source=f"in.{suffix}").status == 0
    assert (Path(f"out/good.{suffix}").exists(), urgent()["asked"], urgent()["answered"]) == (True, 2, 1)
    assert float(urgent()["mistakes"][0]["id"]) == 1


def test_saved_only_with_nothing_saved_leaves_the_earlier_report(evaluate):
    write("ab")
    evaluate()
    before = report(), Path("out/good.csv").read_bytes()
    assert_one_line(evaluate("--saved-only", "--model", "other"), 2, "has no saved answers for these")
    assert (report(), Path("out/good.csv").read_bytes()) == before


def test_latency_comes_with_its_concurrency_where_that_is_known(evaluate):
    write("abc")
    assert "at concurrency 2" in evaluate("--concurrency", "2").out
    again = evaluate()
    assert ("at concurrency" in again.out, "rows/s" in again.err) == (False, False)
    assert report()["runs"][0]["concurrency"] is None


@pytest.mark.parametrize(
    ("baseline", "words"),
    [("out", "is a folder"), ("out/report.json", "not answers"), ("out/thresholds.json", "not answers")],
)
def test_a_report_is_not_taken_for_its_answers(evaluate, baseline, words):
    write("ab")
    evaluate()
    assert_one_line(evaluate("--baseline", baseline), 2, words)


@pytest.mark.parametrize("name", ["report.html", "report.json", "thresholds.json"])
def test_a_file_of_the_users_own_is_not_taken_for_an_earlier_report(evaluate, name):
    write(["a"])
    Path("out").mkdir()
    Path("out", name).write_text('{"mine": 1}')
    assert_one_line(evaluate(), 2, f"{name} is not of an earlier report")
    assert (Path("out", name).read_text(), evaluate.asked()) == ('{"mine": 1}', [[], []])


def test_a_providers_answers_are_not_replaced_by_the_report(evaluate):
    Path("minos.json").write_text(Path("minos.json").read_text().replace('"good"', '"report"'))
    Path("in.json").write_text('[{"text": "a", "urgent": true}]')
    assert_one_line(evaluate(providers=["report"], source="in.json"), 2, "Rename that provider")
    assert evaluate.asked() == [[], []]


def test_the_thresholds_that_a_pipeline_uses_are_not_replaced_by_its_own_report(evaluate):
    write([f"s{number}" for number in range(60)])
    evaluate("--target-accuracy", "80%")
    evaluate.asked()
    fitted, settings = Path("out/thresholds.json").read_bytes(), json.loads(Path("minos.json").read_text())
    escalation = {"Target": "bad", "Thresholds": "out/../out/thresholds.json"}
    settings["Minos"]["Pipelines"] = {"both": {"Client": "good", "Escalation": escalation}}
    Path("minos.json").write_text(json.dumps(settings))
    assert_one_line(evaluate(providers=["both"]), 2, "which the report would replace")
    assert (Path("out/thresholds.json").read_bytes(), evaluate.asked()) == (fitted, [[], []])
