import codecs
import json
import sys
from pathlib import Path

import pytest

from minos_bridge.tables.header import MAX_TITLE_ROWS
from minos_bridge.tables.source import MAX_COLUMNS
from minos_bridge.tables.text import MAX_ROW_CHARACTERS
from tests.support.bulk import labelled, probability, read_table

ADDED = ["urgent", "urgent.probability", "model", "error"]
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
    "lines.json": LINES,
    "array.json": f"[{','.join(LINES.splitlines())}]",
    "indented.json": "\ufeff" + json.dumps([*map(json.loads, LINES.splitlines())], indent=2).replace("\n", "\r\n"),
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
        ("a.json", '["a", {"text": "b ]"}]', [], ["a", "b ]"]),
        ("a.yaml", "- a\n", ["--format", "text"], ["- a"]),
        ("a.txt", "Hello:\nworld\n<b> is bold\n", [], ["Hello:", "world", "<b> is bold"]),
        ("a.jsonl", '{"Text": {"a": [1]}}\n"plain"\n{"text": 5}\n', [], [{"a": [1]}, "plain", "5"]),
    ],
)
def test_the_state_that_is_sent(job, name, content, options, states):
    Path(name).write_bytes(content.encode())
    assert job.run_here(*options, "--concurrency", "1", source=name)[0] == 0
    assert job.asked() == states


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le", "UTF8"])
@pytest.mark.parametrize("name", ["clean.csv", "array.json"])
def test_another_encoding_is_read_when_it_is_named(job, name, encoding):
    Path(name).write_bytes(FORMS[name].encode(encoding))
    assert job.run_here("--encoding", encoding, source=name)[0] == 0
    assert read_table()[1:] == [labelled("1", TEXTS[0]), labelled("2", TEXTS[1])]
    assert Path("out.csv").read_bytes().startswith(codecs.BOM_UTF8) == (encoding != "UTF8")


def test_an_array_on_one_line_is_read_in_pieces_that_end_anywhere(job):
    texts = [f'{number} \\"]' + "x" * (number * 7919 % 40_000) for number in range(30)]
    Path("in.json").write_text(json.dumps([{"text": text} for text in texts]))
    assert job.run_here(source="in.json", out="out.json")[0] == 0
    assert [row["text"] for row in json.loads(Path("out.json").read_text())] == texts


LONG = "12345678901234567.89"


@pytest.mark.parametrize("out", ["out.csv", "out.jsonl", "out.json"])
def test_numbers_reach_the_provider_and_the_output_with_every_digit(job, out):
    Path("in.json").write_text(f'[{{"a": {{"b": [{LONG}, 1.10]}},\n "c": {LONG}, "d": [{10**30}, -{LONG}e-3]}}]')
    assert job.run_here("--column", "a", "--column", "c", source="in.json", out=out)[0] == 0
    # 1.10 loses nothing as 1.1, which keeps the request's fingerprint.
    assert f'"state":{{"a":{{"b":[{LONG},1.1]}},"c":{LONG}}}' in job.stub.requests[0].body.decode()
    written = Path(out).read_text().replace(" ", "")
    assert (f"[{LONG},1.10]" in written, f"[{10**30},-{LONG}e-3]" in written, written.count(LONG)) == (True, True, 3)


def test_rows_may_carry_their_own_questions(job):
    team = {"type": "choice", "instructions": "Team?", "criteria": {"a": {"description": "A"}, "b": {"json": {"x": 1}}}}
    spam = {"type": "noul", "instructions": "Spam?"}
    items = [
        {"id": "1", "state": "one", "questions": {"team": team}, "expected": {"team": "b"}},
        {"id": "2", "state": {"n": 2}, "questions": {"spam": spam, "team": team}, "expected": {}},
        {"id": "3", "state": "three"},
    ]
    Path("in.jsonl").write_text("\n".join(map(json.dumps, items)))
    assert job.run_here("--concurrency", "1", source="in.jsonl", out="out.jsonl", questions=[])[0] == 1
    first, second = (received.json for received in job.stub.requests)
    assert first["questions"] == {"team": {**team, "criteria": {"a": "A", "b": {"x": 1}}}}
    assert (second["state"], [*second["questions"]]) == ({"n": 2}, ["spam", "team"])
    rows = [*map(json.loads, Path("out.jsonl").read_text().splitlines())]
    assert [(row["team"], row["spam.probability"]) for row in rows] == [
        ("a", None),
        ("a", probability({"n": 2})),
        (None, None),
    ]
    assert (rows[0]["expected"], "nothing in 'questions'" in rows[2]["error"]) == ({"team": "b"}, True)

    job.asked()
    assert (job.run_here(source="in.jsonl", out="out.jsonl", questions=[])[0], job.asked()) == (1, [])


@pytest.mark.parametrize(
    ("content", "message"),
    [('{"text": "a"}', "There is no question"), ('{"text": "a", "questions": {"q": 1}}', "line 1: its questions")],
)
def test_questions_that_are_missing_or_malformed_are_refused_before_any_call(job, content, message):
    Path("in.jsonl").write_text(content)
    status, said = job.run_here(source="in.jsonl", questions=[])
    assert (status, message in said, job.asked()) == (2, True, []), said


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
    ("a.json", '{"id":{"x":1,"y":2},"text":{"x":"a","y":"b"}}', "a whole table in one object"),
    ("a.json", '{"text":{"0":"a","1":"b"}}', "column by column"),
    ("a.jsonl", '{"id":[1,2],"text":["a","b"]}', 'orient="records"'),
    ("a.jsonl", LINES + '{"text": "cut', "line 3: not JSON"),
    ("a.jsonl", '{"text": ' + "[" * 10**5, "line 1: not JSON"),
    ("a.json", '[{"text": "a"},\n\n5]', "line 3: not an object"),
    ("a.json", '[{"text": "a"},\n{"text":\n"cut', "line 3: not JSON (Unterminated string"),
    ("a.json", '[{"text": "a"}\n{"text": "b"}]', "line 2: not JSON: a record must be followed by a comma"),
    ("a.json", '[{"text": "a"},', "line 1: not JSON (Expecting value"),
    ("a.json", '[{"text": NaN}]', "of this record). Python writes a missing number as NaN"),
    ("a.json", '["a"]\n["b"]\n', "line 2: there is more after the array's end"),
    ("a.json", "[" * 10**5, "nested too deeply"),
    ("a.json", "[ ]", "a.json is empty"),
    ("a.json", '{\n  "rows": [{"text": "a"}]\n}', "must be one array of objects"),
    ("a.yaml", "- text: a\n- text: b\n", "a.yaml seems to be a structured file"),
    ("a.XML", "<rows>\n<row>a</row>\n</rows>\n", "a.XML seems to be a structured file"),
    ("a.xls", b"\xd0\xcf\x11\xe0\0", "a.xls seems to be a structured file"),
    ("xml.txt", '\n<?xml version="1.0"?>\n<a/>', "xml.txt seems to be a structured file"),
    ("tags", "<rows>\r\n  <row>a</row>\r\n</rows>", "tags seems to be a structured file"),
    ("yaml.txt", "- id: 1\n  text: a\n", "yaml.txt seems to be a structured file"),
    ("keys.txt", "cases:\n  - text: a\n", "keys.txt seems to be a structured file"),
    ("json.txt", '[\n  "a"\n]', "json.txt seems to be a structured file"),
    ("a.parquet", "id,text\n1,a\n", "cannot be read as Parquet"),
    ("a.xlsx", "id,text\n1,a\n", "cannot be read as an .xlsx workbook"),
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


@pytest.mark.slow
def test_a_huge_cell_is_sent_whole_and_one_past_the_limit_is_refused(job):
    cell = "word, word\n" * 400_000
    Path("in.csv").write_text(f'text\n"{cell}"\n', newline="")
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
        (["--out", "out.xml"], "must end in .csv"),
        (["--rate", "5/day"], "such as 1200/min"),
        (["--rate", "0"], "calls a second"),
        (["--max-cost", "-1"], "0 or more dollars"),
        (["--limit", "0"], "at least 1"),
        (["--max-wait", "nan"], "0 or more seconds"),
        (["--sheet", "A"], "--sheet is for an .xlsx workbook"),
        (["--encoding", "base64"], "'base64' is not a text encoding"),
        (["--encoding", "utf-16"], "this is not utf-16 text"),
        (["--id-column", "id"], "no column 'id'; it has 'text'"),
        (["--saved-only"], "no saved answers"),
        (["--out", "missing/out.csv"], "no folder missing"),
        (["--input", "missing.csv"], "missing.csv: " if sys.platform == "win32" else "missing.csv: No such file"),
        (["--input", "."], "regular file"),
        (["--format", "text", "--column", "text"], "takes no --column"),
    ],
)
def test_bad_options(job, options, message):
    Path("in.csv").write_text("text\na\n")
    status, said = job.run_here(*options)
    assert (status, message in said, job.asked()) == (2, True, []), said


@pytest.mark.parametrize(
    "content",
    ['{"text":{"a":1,"b":2}}', '{"text":["a","b"]}', '{"id":1,"text":["a","b"]}', '[{"id":[1,2],"text":["a","b"]}]'],
)
def test_one_row_with_a_nested_state_is_not_taken_for_columns(job, content):
    Path("in.json").write_text(content)
    assert (job.run_here(source="in.json")[0], len(job.asked())) == (0, 1)
