import json
from pathlib import Path

import pytest

from minos_bridge.tables.header import MAX_COLUMNS, MAX_TITLE_ROWS
from minos_bridge.tables.lines import MAX_ROW_CHARACTERS
from tests.support.bulk import labelled, read_table

ADDED = ["urgent", "urgent.probability", "error"]
TEXTS = ["café, now; please", 'say "hi"']
CLEAN = 'id,text\n1,"café, now; please"\n2,"say ""hi"""\n'
SEMICOLONS = 'id;text\n1;"café, now; please"\n2;"say ""hi"""\n'
TABS = 'id\ttext\n1\tcafé, now; please\n2\tsay "hi"\n'
LINES = '{"id": 1, "text": "café, now; please"}\n{"id": 2, "text": "say \\"hi\\""}\n'

FORMS = {
    "clean.csv": CLEAN,
    "crlf.csv": CLEAN.replace("\n", "\r\n"),
    "cr.csv": CLEAN.replace("\n", "\r"),
    "no-last-newline.CSV": CLEAN[:-1],
    "bom.csv": "\ufeff" + CLEAN,
    "joined.csv": "\ufeff\n\ufeff" + CLEAN.replace("\n2", "\n\ufeff2"),
    "semicolons.csv": SEMICOLONS,
    "declared.csv": "sep=;\r\n" + SEMICOLONS,
    "declared-other.csv": '"sep=^"\n' + TABS.replace("\t", "^"),
    "pipes.csv": TABS.replace("\t", "|"),
    "tabs.csv": TABS,
    "spaces.csv": 'id, "text"\n1, "café, now; please"\n2, say "hi"\n',
    "empty-rows.csv": "\n" + CLEAN.replace("\n", "\n,\n\n  \n"),
    "empty-columns.csv": CLEAN.replace("\n", ",,\n"),
    "title.csv": "Tickets,\n" + CLEAN,
    "title-like-the-column.csv": "Text\n" + CLEAN,
    "title-with-comma.csv": "Tickets, March\n\n" + SEMICOLONS,
    "quoted-title.csv": '"Tickets, March",\n,\n' + CLEAN,
    "comment.csv": "# exported, today\n" + CLEAN,
    "many-titles.csv": "Tickets\n" * MAX_TITLE_ROWS + CLEAN,
    "plain.tsv": TABS,
    "quoted.tsv": TABS.replace('say "hi"', '"say ""hi"""'),
    "excel.txt": TABS,
    "excel-title.txt": "Tickets\t\n\t\n" + TABS,
    "clean.jsonl": LINES,
    "windows.ndjson": "\ufeff" + LINES.replace("\n", "\r\n\r\n"),
}


@pytest.mark.parametrize("name", FORMS)
def test_every_ordinary_form_gives_the_same_rows(job, name):
    Path(name).write_bytes(FORMS[name].encode())
    assert job.run_here(source=name, out="out.tsv")[0] == 0
    rows = [row for row in read_table("out.tsv", delimiter="\t") if row]
    assert rows == [["id", "text", *ADDED], labelled("1", TEXTS[0]), labelled("2", TEXTS[1])]


@pytest.mark.parametrize(
    ("name", "content", "options", "states"),
    [
        ("a.txt", "one, two\r\n\r\n  three\u2028four\n", [], ["one, two", "  three\u2028four"]),
        ("a.csv", "one, two\n", ["--format", "text"], ["one, two"]),
        ("a.csv", 'Our tickets\n""\nText\na; b\n', [], ["a; b"]),
        ("a.csv", 'text\nSlow, and hot\nHello,\n"a; b"\n', [], ["Slow, and hot", "Hello,", "a; b"]),
        ("a.csv", "text\na\n\ntext\nphoto; text\nb\n", [], ["a", "text", "photo; text", "b"]),
        ("a.csv", "id,text\n\ntext,a,\n2,b\n", [], ["a", "b"]),
        ("a.csv", "id;text\n1;a,text,b\n2;c,d,e\n", [], ["a,text,b", "c,d,e"]),
        ("a.csv", "Text, March\n\nid,day,text\n1,2,a\n", [], ["a"]),
        ("a.tsv", 'text\n"Great" service\n', [], ['"Great" service']),
        ("a.tsv", 'id\ttext\n1\t"a\nb\tc\nd"\n', [], ["a\nb\tc\nd"]),
        ("a.txt", "\ufeffone\n\ufefftwo\n", [], ["one", "two"]),
        ("a.csv", "ID, Body \n1,a\n", ["--column", "body"], ["a"]),
        ("a.csv", "Text,text\na,b\n", [], ["b"]),
        ("a.csv", ",text\n0,a\n", [], ["a"]),
        ("a.csv", "kind,text\ntext,a\n", [], ["a"]),
        ("a.csv", 'text\n"a\r\nb"\n', [], ["a\r\nb"]),
        ("a.csv", "text,note\na\n", [], ["a"]),
        ("a.csv", "id,text\n", [], []),
        ("a.csv", "id,head,body\n1,a,b\n", ["--column", "body", "--column", "head"], [{"body": "b", "head": "a"}]),
        ("a.csv", 'text\n"{""a"": 1}"\n', ["--json-state"], [{"a": 1}]),
        ("a.tsv", 'id\ttext\n1\t"Great" service\n2\t"open\n', [], ['"Great" service', '"open']),
        ("a.jsonl", '{"Text": {"a": [1]}}\n"plain"\n{"text": 5}\n', [], [{"a": [1]}, "plain", "5"]),
    ],
)
def test_the_state_that_is_sent(job, name, content, options, states):
    Path(name).write_bytes(content.encode())
    assert job.run_here(*options, "--concurrency", "1", source=name)[0] == 0
    assert job.asked() == states


GOOD = "1,fine\n" * 3000

REFUSED = [
    ("a.csv", f"id,text\n{GOOD}2,café\n".encode("cp1252"), "line 3002: this is not UTF-8"),
    ("a.csv", CLEAN.encode("utf-16"), "line 1: this is not UTF-8"),
    ("a.txt", "plain".encode("utf-16-le"), "line 1: this is not UTF-8 text (it holds a NUL"),
    ("a.csv", f"id,text\n{GOOD}2,a, b\n", "line 3002: the row has 3 cells and the header 2"),
    ("a.tsv", 'id\ttext\n1\t"Great\n2\tThe 6"\n', "line 2: a quote opens here and closes on a later line"),
    ("a.tsv", 'id\ttext\n1\t"two\nlines"\n2\t"open\n', "line 4: a quoted cell"),
    ("a.csv", 'id,text\n1,"open\n2,b\n', "line 2: a quoted cell"),
    ("a.csv", "Tickets\nid;body\n1;a, b, c\n", "no column 'text'; it has 'id', 'body'"),
    ("a.csv", "id,Text,TEXT\n1,a,b\n", "2 columns are called 'text'"),
    ("a.csv", "Tickets\n" * (MAX_TITLE_ROWS + 1) + CLEAN, "no column 'text'"),
    ("a.csv", "text" + ",a" * MAX_COLUMNS, "more than 16,384 columns"),
    ("a.csv", "\n \n", "is empty"),
    ("a.jsonl", LINES + '{"text": "cut', "line 3: not JSON"),
    ("a.jsonl", '{"text": ' + "[" * 10**5, "line 1: not JSON"),
    ("a.json", '[{"text": "a"}]', "line 1: not an object"),
    ("a.jsonl", '{"body": "a"}', "no column 'text'; it has 'body'"),
    ("a.jsonl", "".join(f'{{"k{n}": 1}}\n' for n in range(MAX_COLUMNS + 1)), "over 16,384 member names"),
]


@pytest.mark.parametrize(("name", "content", "message"), REFUSED, ids=[case[2] for case in REFUSED])
def test_a_file_that_cannot_be_read_is_refused_before_any_call(job, name, content, message):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    status, said = job.run_here(source=name)
    assert message in said
    assert (status, job.asked(), [each.name for each in Path().iterdir()]) == (2, [], [name])


@pytest.mark.parametrize(
    "content",
    [
        "id,kind,body\n1,text,a\n2,image,b\n",
        "id,body\n1,a\n\n2,text\n3,b\n",
        ",body\n0,text\n1,b\n",
        "#,body\n1,text\n2,b\n",
        "id;body\n1;a,text,b\n2;c,d,e\n",
        'id;body\n1;"My file:\nid,text\n1,a"\n',
        "kind\ntext\nimage\n",
        "kind\n\ntext\n\nimage\n",
        "Kind of message\nimage\n\ntext\nimage\n",
        "body\nphoto,text\nfine\n",
        "text\nphoto; text\nslow; hot\n",
        "Text, March\n\nid,text\n1,a\n",
    ],
)
def test_a_cell_that_could_be_data_never_passes_for_the_header(job, content):
    Path("in.csv").write_text(content)
    status, said = job.run_here()
    assert (status, "could be a title or the table itself" in said, job.asked()) == (2, True, []), said


def test_a_title_that_is_left_out_is_named(job):
    Path("in.csv").write_text("Tickets,\n,\n" + CLEAN, encoding="utf-8")
    assert "is on line 3; what is above it, from 'Tickets' on, is left out" in job.run_here()[1]


def test_a_huge_cell_is_sent_whole_and_one_past_the_limit_is_refused(job):
    cell = "word, word\n" * 400_000
    Path("in.csv").write_text(f'text\n"{cell}"\n')
    assert job.run(out="out.jsonl")[0] == 0
    assert job.asked() == [cell] == [json.loads(Path("out.jsonl").read_text())["text"]]
    Path("in.csv").write_text("text\n" + "x" * (MAX_ROW_CHARACTERS + 1))
    status, said = job.run()
    assert "line 2: the row is longer than 16,777,216 characters" in said
    assert (status, job.asked()) == (2, [])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--concurrency", "0"], "from 1 to 1024"),
        (["a state"], "takes no state"),
        (["--json"], "takes no --json"),
        (["--out", "out.xlsx"], "must end in .csv"),
        (["--out", "missing/out.csv"], "no folder missing"),
        (["--input", "missing.csv"], "missing.csv: No such file"),
        (["--input", "."], "regular file"),
        (["--format", "text", "--column", "text"], "takes no --column"),
    ],
)
def test_bad_options(job, options, message):
    Path("in.csv").write_text("text\na\n")
    status, said = job.run_here(*options)
    assert (status, message in said, job.asked()) == (2, True, []), said
