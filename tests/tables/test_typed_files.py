"""Excel workbooks and Parquet files."""

import json
import re
import subprocess
import sys
import zipfile
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter

from minos_bridge.tables import excel, parquet
from minos_bridge.tables.files import open_source
from minos_bridge.tables.source import Selection
from tests.support.bulk import labelled, probability, read_table

TABLE = [["id", "text"], [1, "one"], [2, "two"]]


def save(*sheets, hidden=(), **options):
    with xlsxwriter.Workbook("in.xlsx", {"default_date_format": "d/m/yy h:mm", **options}) as book:
        for number, rows in enumerate(sheets, 1):
            sheet = book.add_worksheet(f"S{number}")
            for line, row in enumerate(rows):
                sheet.write_row(line, 0, row)
            if number in hidden:
                sheet.hide()


def edit(part, change):
    with zipfile.ZipFile("in.xlsx") as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile("in.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in parts.items():
            archive.writestr(name, change(data) if name.endswith(part) else data)


def read_sheet(path="out.xlsx"):
    return [[*row] for row in openpyxl.load_workbook(path).active.iter_rows(values_only=True)]


WORKBOOKS = {
    "clean": lambda: save(TABLE),
    "inline strings": lambda: save(TABLE, constant_memory=True),
    "title": lambda: save([["Tickets, March"], [], *TABLE]),
    "two titles": lambda: save([["Tickets"], [datetime(2026, 3, 1)], *TABLE]),
    "title like the column": lambda: save([["Text"], *TABLE]),
    "away from the corner": lambda: save([[], [None, "Tickets"], [], *([None, *row] for row in TABLE)]),
    "empty rows": lambda: save([TABLE[0], [], TABLE[1], [" "], TABLE[2], [""], [" ", " "]]),
    "cover sheet": lambda: save([["Read me"]], [], TABLE),
    "hidden copy": lambda: save(TABLE, TABLE, hidden=[2]),
    "wrong size": lambda: (save(TABLE), edit("sheet1.xml", lambda data: data.replace(b"A1:B3", b"A1:A1"))),
    "formula": lambda: (
        save([*TABLE[:2], [2, "=LOWER(C1)"]]),
        edit(
            "sheet1.xml",
            lambda data: data.replace(b'"B3">', b'"B3" t="str">').replace(
                b"<v>0</v></c></row></s", b"<v>two</v></c></row></s"
            ),
        ),
    ),
}


@pytest.mark.parametrize("name", WORKBOOKS)
def test_every_ordinary_workbook_gives_the_same_rows(job, name):
    WORKBOOKS[name]()
    status, said = job.run_here(source="in.xlsx")
    assert status == 0, said
    header, *rows = filter(None, read_table())
    assert (header[:2], rows) == (["id", "text"], [labelled("1", "one"), labelled("2", "two")])


def unsaved_formula(column):
    book = openpyxl.Workbook()
    for row in TABLE:
        book.active.append(row)
    book.active[f"{column}3"] = "=A2+1"
    book.save("in.xlsx")


@pytest.mark.parametrize(
    ("make", "options", "message"),
    [
        (lambda: save(TABLE, [["Notes"]], TABLE), [], "in 'S1', 'S3'. Choose with --sheet"),
        (lambda: save(TABLE, TABLE), ["--sheet", "March"], "no sheet 'March'; it has 'S1', 'S2'"),
        (lambda: save([["id", "body"]], []), [], "sheet 'S1' has no column 'text'; it has 'id', 'body'"),
        (lambda: save([]), [], "no column 'text'; it has none"),
        (lambda: save([["id", "kind"], [1, "text"], [2, "image"]]), [], "could be a title or the table itself"),
        (lambda: save([["Text", "TEXT"]]), [], "2 columns are called 'text'"),
        (lambda: unsaved_formula("B"), [], "the formula in B3 has no saved value"),
        (lambda: (save(TABLE), edit("sheet1.xml", lambda data: data[:-200])), [], "may be damaged"),
        (lambda: (save(TABLE), edit("sheet1.xml", lambda data: data + b" " * 2**25)), [], "100 times its size"),
        (lambda: save(TABLE), ["--encoding", "cp1252"], "--encoding is for a text file"),
    ],
)
def test_a_workbook_that_leaves_doubt_is_refused_before_any_call(job, make, options, message):
    make()
    status, said = job.run_here(*options, source="in.xlsx")
    assert (status, message in said, job.asked()) == (2, True, []), said


def test_a_sheet_is_chosen_by_name_and_keeps_it(job):
    save(TABLE, [["text", None, None], ["other", None, "a note"]])
    assert job.run_here("--sheet", "s2", source="in.xlsx", out="out.xlsx")[0] == 0
    assert [row[:2] for row in read_sheet()] == [["text", "column C"], ["other", "a note"]]
    assert openpyxl.load_workbook("out.xlsx").sheetnames == ["S2"]


def test_a_formula_with_no_value_outside_the_state_is_kept_as_text(job):
    unsaved_formula("A")
    status, said = job.run_here(source="in.xlsx", out="out.xlsx")
    assert (status, "A3 has no saved value" in said, read_sheet()[2][0]) == (0, True, "=A2+1")


def test_one_text_shared_by_many_cells_counts_in_full(job, monkeypatch):
    monkeypatch.setattr(excel, "MAX_WORKBOOK_BYTES", 2**20)
    save([["text"], *[["x" * 30_000]] * 100])
    status, said = job.run_here(source="in.xlsx")
    assert (status, "expands to more than" in said) == (2, True)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs a limit on memory")
@pytest.mark.parametrize(
    ("part", "change", "message"),
    [
        ("sharedStrings.xml", lambda data: data.replace(b"one", b"a" * 2**28), "expands to more"),
        ("sheet1.xml", lambda data: re.sub(rb'(r="[AB]?)3"', rb'\g<1>2000000000"', data), "more than 1,048,576 rows"),
    ],
)
def test_a_workbook_that_expands_hugely_is_refused_in_little_memory(job, part, change, message):
    save(TABLE)
    edit(part, change)
    command = [sys.executable, "-m", "minos_bridge", *job.arguments(source="in.xlsx")]
    limited = ["sh", "-c", 'ulimit -d 250000; OPENBLAS_NUM_THREADS=1 exec "$@"', "sh", *command]
    ended = subprocess.run(limited, capture_output=True, text=True)
    assert (ended.returncode, message in ended.stderr) == (2, True), ended.stderr


def test_a_workbooks_values_come_back_as_they_were(job):
    cells = ["=1+1", "007", "a\r\nb _x0041", "<r>a</r>", True, 0.5, 123456789012345, datetime(2026, 3, 1, 9, 30)]
    save([["text", *"bcdefghi"], [*cells, 1.23456789012345e18]], strings_to_formulas=False)
    assert job.run_here(source="in.xlsx", out="out.xlsx")[0] == 0
    assert job.asked() == ["=1+1"]
    assert {cell.data_type for cell in openpyxl.load_workbook("out.xlsx").active[2][:4]} == {"s"}
    assert job.run_here(source="out.xlsx", out="out.jsonl")[0] == 0
    again = [*json.loads(Path("out.jsonl").read_text()).values()]
    assert again[:11] == [
        *cells[:-1],
        "2026-03-01T09:30:00",
        "1234567890123450000",
        probability("=1+1") >= 0.5,
        probability("=1+1"),
    ]


TYPED = {
    "text": ("=a", "=a", "=a"),
    "day": (date(2026, 3, 1), datetime(2026, 3, 1), "2026-03-01"),
    "old": (date(1850, 1, 2), "1850-01-02", "1850-01-02"),
    "zoned": (datetime(2026, 3, 1, tzinfo=UTC), "2026-03-01T00:00:00Z", "2026-03-01T00:00:00Z"),
    "clock": (time(9, 30), time(9, 30), "09:30:00"),
    "span": (timedelta(hours=30), timedelta(hours=30), "P1DT6H"),
    "long": (2**62 + 1, "4611686018427387905", 2**62 + 1),
    "float": (0.1 + 0.2, 0.1 + 0.2, Decimal("0.30000000000000004")),
    "price": (Decimal("19.90"), 19.9, Decimal("19.90")),
    "exact": (Decimal("12345678901234567.89"), "12345678901234567.89", Decimal("12345678901234567.89")),
    "nested": ({"a": [1, None]}, '{"a":[1,null]}', {"a": [1, None]}),
    "bytes": (b"\xff", "/w==", "/w=="),
    "endless": (float("inf"), "Infinity", "Infinity"),
    "missing": (float("nan"), None, None),
}


def test_parquet_values_reach_a_workbook_and_json_exactly(job):
    pq.write_table(pa.table({name: [forms[0]] for name, forms in TYPED.items()}), "in.parquet")
    for out in ("out.xlsx", "out.jsonl", "out.csv"):
        assert job.run_here(source="in.parquet", out=out)[0] == 0
    as_json = json.loads(Path("out.jsonl").read_text(), parse_float=Decimal)
    assert [*zip(read_sheet()[1], as_json.values(), strict=True)][: len(TYPED)] == [
        forms[1:] for forms in TYPED.values()
    ]
    assert read_table()[1][:2] == ["'=a", "2026-03-01"] and "12345678901234567.89" in read_table()[1]


@pytest.mark.parametrize("rows", [0, 7])
def test_parquet_columns_pass_through_in_batches_and_a_run_resumes(job, monkeypatch, rows):
    monkeypatch.setattr(parquet, "_BATCH_ROWS", 2)
    table = pa.table(
        {
            "text": pa.array([f"row {number}" for number in range(rows)], pa.large_string()),
            "at": pa.array(range(rows), pa.timestamp("ns", "Europe/Paris")),
            "kind": pa.array(["a"] * rows, pa.string()).dictionary_encode(),
        },
        metadata={"origin": "export"},
    )
    pq.write_table(table, "in.parquet", row_group_size=3)
    questions = ["--noul", "urgent=Urgent?", "--choice", "team=Team?", "a,b"]
    for options, count in ((["--limit", "3"], min(rows, 3)), ([], rows)):
        assert job.run_here(*options, source="in.parquet", out="out.parquet", questions=questions)[0] == 0
        written = pq.read_table("out.parquet")
        assert written.select(table.column_names).equals(table[:count], check_metadata=True)
    assert len(job.asked()) == rows
    assert written["urgent.probability"].to_pylist() == [*map(probability, table["text"].to_pylist())]
    assert written["team.probabilities"].type == pa.struct({"a": pa.float64(), "b": pa.float64()})


def test_json_columns_get_their_type_in_parquet_or_else_are_text(job):
    Path("in.jsonl").write_text(
        '{"text": "a", "n": 1, "id": 9007199254740993, "both": 1, "long": 0.12345678901234567890, "ok": true}\n'
        '{"text": "b", "n": 2.50, "id": 2, "both": "x", "long": 1.5, "tags": [1]}\n'
    )
    assert job.run_here(source="in.jsonl", out="out.parquet")[0] == 0
    assert pq.read_table("out.parquet").select(range(1, 7)).to_pydict() == {
        "n": [1.0, 2.5],
        "id": [9007199254740993, 2],
        "both": ["1", "x"],
        "long": ["0.12345678901234567890", "1.5"],
        "ok": [True, None],
        "tags": [None, "[1]"],
    }


def test_a_workbooks_days_stay_days_in_parquet(job):
    book = openpyxl.Workbook()
    for row in (["text", "day", "at"], ["a", date(2026, 3, 1), date(2026, 3, 1)], ["b", None, datetime(2026, 3, 1, 9)]):
        book.active.append(row)
    book.save("in.xlsx")
    assert job.run_here(source="in.xlsx", out="out.parquet")[0] == 0
    assert pq.read_table("out.parquet", columns=["day", "at"]).to_pydict() == {
        "day": [date(2026, 3, 1), None],
        "at": [datetime(2026, 3, 1), datetime(2026, 3, 1, 9)],
    }


def test_a_cell_too_long_for_a_workbook_is_refused_before_any_call(job):
    Path("in.csv").write_text("text\nfine\n" + "😀" * 16_384, encoding="utf-8")
    status, said = job.run_here(out="out.xlsx")
    assert (status, "line 3: 'text' is longer than the 32,767" in said, job.asked()) == (2, True, [])


def test_a_long_text_that_parquet_stores_once_is_read_in_small_batches(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "_BATCH_BYTES", 2**20)
    pq.write_table(pa.table({"text": ["long " * 2000] * 1000}), path := tmp_path / "in.parquet")
    source = open_source(path, Selection())
    assert (source.count, path.stat().st_size < 2**16) == (1000, True)
    assert max(batch.nbytes for batch in source.batches()) <= 2**20


def test_the_rows_of_a_categorical_column_share_their_text():
    texts = ["long " * 100, None, "short", "long " * 100]
    values = parquet._values(pa.array(["unused", *texts]).dictionary_encode()[1:])
    assert values == texts and values[0] is values[3]


def test_a_number_keeps_the_leading_zeros_that_its_cell_shows(job):
    book = openpyxl.Workbook()
    book.active.append(["text", "zip", "long zip", "count", "price"])
    book.active.append([42, 501, 5011234, 7, 7])
    for cell, shown in zip(book.active[2], ["0000", "00000", r"00000\-0000", "0", "0.00"], strict=True):
        cell.number_format = shown
    book.save("in.xlsx")
    assert job.run_here(source="in.xlsx", out="out.xlsx")[0] == 0
    assert (job.asked(), read_sheet()[1][:5]) == (["0042"], ["0042", "00501", "005011234", 7, 7])
