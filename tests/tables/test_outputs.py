import json
import os
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from minos_bridge.tables.delimited import escape_formula
from tests.support.bulk import labelled, probability, read_table
from tests.support.http_stub import reply

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_the_example_keeps_its_rows_and_gains_the_answers(job):
    source = str(EXAMPLES / "tickets.csv")
    status, said = job.run_here(source=source, questions=["--questions", str(EXAMPLES / "questions.json")])
    assert status == 0
    assert "12/12 rows, 0 failed" in said
    assert "$0.012000" in said
    (header, *rows), (own, *inputs) = read_table(), read_table(source)
    assert header == [
        *own,
        *["urgent", "urgent.probability", "team", "team.confidence", "team.probabilities"],
        *["mood", "mood.expected", "mood.confidence", "mood.probabilities", "model", "error"],
    ]
    team = ["billing", "1.0", '{"billing":1.0,"technical":0.0,"sales":0.0}']
    assert rows == [
        [*labelled(*cells)[:-2], *team, "calm", "0.0", "1.0", "[1.0,0.0,0.0]", "m-1", ""] for cells in inputs
    ]
    assert sorted(os.listdir()) == ["out.csv", "out.csv.progress"]


@pytest.mark.parametrize(
    ("content", "out", "expected"),
    [
        (
            "n;text\n1.5;a\n",
            "o.csv",
            ['"n";"text";"q1";"q1.probability";"model";"error"', '"1.5";"a";"true";"0,75";"";""'],
        ),
        (
            "sep=|\nn|text\n1|a\n",
            "o.csv",
            ["sep=|", '"n"|"text"|"q1"|"q1.probability"|"model"|"error"', '"1"|"a"|"true"|0.75|""|""'],
        ),
        ("sep=;\nn;text\n1;a\n", "o.tsv", ["n\ttext\tq1\tq1.probability\tmodel\terror", "1\ta\ttrue\t0.75\t\t"]),
        ("n\ttext\n1\ta\n", "o.csv", ['"n","text","q1","q1.probability","model","error"', '"1","a","true",0.75,"",""']),
    ],
)
def test_csv_opens_in_the_spreadsheet_that_saved_the_input(job, content, out, expected):
    Path("in.csv").write_text(content)
    job.stub.default = reply({"answers": {"q1": {"type": "noul", "noul": 0.75}}})
    assert job.run_here(out=out, questions=["--noul", "Urgent?"])[0] == 0
    assert Path(out).read_text().splitlines() == expected


@pytest.mark.parametrize(
    ("name", "content"), [("in.csv", 'text\n\na\n""\n \nb\n\n'), ("in.txt", "\na\n\n \nb\n\n")], ids=["csv", "txt"]
)
def test_empty_rows_keep_their_places_in_a_table(job, name, content):
    Path(name).write_text(content)
    assert job.run_here(source=name)[0] == job.run_here(source=name, out="out.jsonl")[0] == 0
    assert read_table()[1:] == [[], labelled("a"), [], [], labelled("b")]
    assert [json.loads(line)["text"] for line in Path("out.jsonl").read_text().splitlines()] == ["a", "b"]


def test_json_lines_keep_their_own_text(job):
    Path("in.jsonl").write_text('{"n": 1.10, "big": 123456789012345678901234567890, "text": "=a"}\n{ }\n')
    assert job.run_here(source="in.jsonl", out="out.jsonl")[0] == 1
    first, second = Path("out.jsonl").read_text().splitlines()
    assert first.startswith('{"n": 1.10, "big": 123456789012345678901234567890, "text": "=a",')
    assert json.loads(first)["urgent.probability"] == probability("=a")
    assert json.loads(second) == {
        "urgent": None,
        "urgent.probability": None,
        "model": None,
        "error": "The row has nothing in 'text', so it was not asked.",
    }


def test_json_lines_as_a_table_have_every_member(job):
    Path("in.jsonl").write_text(
        '{"text": "a", "n": -0.123456789012345678900}\n{"tags": ["x"], "text": "b", "ok": true, "n": null}\n'
    )
    assert job.run_here(source="in.jsonl", out="out.tsv")[0] == 0
    rows = [row[:4] for row in read_table("out.tsv", delimiter="\t")]
    assert rows == [["text", "n", "tags", "ok"], ["a", "-0.123456789012345678900", "", ""], ["b", "", '["x"]', "true"]]


def test_an_answer_never_takes_the_name_of_another_column(job):
    Path("in.csv").write_text("Urgent,error,text\nyes,none,a\n")
    assert job.run_here("--noul", "error=Is it an error report?")[0] == 0
    assert read_table()[0] == [
        *["Urgent", "error", "text", "answer.urgent", "answer.urgent.probability"],
        *["answer.error", "answer.error.probability", "model", "answer.answer.error"],
    ]


@pytest.mark.parametrize(
    "cell", ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\tx", "\rx", " \n=1", "\uff1d1", "-1+cmd|' /C x'!A0"]
)
def test_a_formula_becomes_text(cell):
    assert escape_formula(cell) == f"'{cell}"


@pytest.mark.parametrize("cell", ["-5", "+5", "-.5", "-1.5e-3", "-1,234.50", "-3,5 €", "-$4", "-12%", "-", "a=b", ""])
def test_numbers_and_plain_text_are_left_alone(cell):
    assert escape_formula(cell) == cell


def test_headers_cells_and_answers_stay_text_and_the_model_sees_them_unchanged(job):
    Path("in.csv").write_text("\ufeff=head,n,text\nx;=1+1,-5,=2+2\n", encoding="utf-8")
    assert job.run_here(questions=["--score", "s=How?", "@low,high"])[0] == 0
    header, row = Path("out.csv").read_text(encoding="utf-8").splitlines()
    assert header.startswith('\ufeff"\'=head","n","text"')
    assert row.startswith('"x;=1+1","-5","\'=2+2","\'@low",0.0,')
    assert job.asked() == ["=2+2"]


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_even_a_narrow_terminal_gets_a_bar_with_rate_failures_and_cost(job):
    Path("in.csv").write_text("id,text\n1,a\n2,\n")
    screen, terminal = os.openpty()
    process = job.start(stderr=terminal)
    os.close(terminal)
    shown = b""
    with suppress(OSError):  # how Linux reports that the other side has closed
        while chunk := os.read(screen, 4096):
            shown += chunk
    os.close(screen)
    assert process.wait() == 1
    assert all(part in shown.decode() for part in ("━", "2/2 rows, 1 failed", "rows/s", "$0.001000"))
