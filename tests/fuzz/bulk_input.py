"""The input of `ask --input`. The first byte picks the format.

Any file is refused with its name, or its rows can be written in every format and read again. The same bytes, taken as
cells and saved by a writer of the standard library, are read back whole: no cell passes for the header.
"""

import csv
import json
import tempfile
from pathlib import Path

from minos_bridge.minos import Noul, QuestionSet
from minos_bridge.tables.outputs import Output, as_text
from minos_bridge.tables.sources import open_source

NAMES = ("in.csv", "in.tsv", "in.jsonl", "in.txt")
QUESTIONS = QuestionSet({"q": Noul("Urgent?")})


def corpus():
    yield b'0id,text\n1,"a, ""b""\nc"\n\n,\n2,=1\n'
    yield b"0\xef\xbb\xbfsep=;\r\nMy title;\r\n\r\nid;Text;\r\n1;a;\r\n2;text;x\r\n"
    yield b'0Our notes\n\ntext\na, text\n"b"\n'
    yield b'0id, "text"\n1, "a"\n'
    yield b'1id\ttext\n1\t"a" b\n2\t"c\n'
    yield b'2{"text": "a", "n": [1.10, {"b": null}]}\n\n"b"\n{"Text": {"a": 1e5}}\n{ }\n'
    yield b"3one\r\n\r\ntwo\ttext\rthree"
    yield b"0a~text~b;text~c;d~~text~e,f"


def check(data):
    if not data:
        return
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, NAMES[data[0] % len(NAMES)])
        path.write_bytes(data[1:])
        try:
            source = open_source(path, None, None)
        except ValueError as error:
            assert str(error).startswith(str(path)), error
        else:
            for form in ("csv", "tsv", "jsonl"):
                check_output(source, Path(folder, f"out.{form}"))
        cells = data[1:].decode(errors="ignore").replace("\0", "").replace("\ufeff", "").split("~")
        check_saved(cells, ",;\t|"[data[0] % 4], Path(folder, "saved.csv"))


def check_output(source, path):
    rows = list(source.rows())
    assert len(rows) == source.count
    try:
        output = Output(path.suffix[1:], source, QUESTIONS)
    except ValueError as error:
        assert "have one name" in str(error)
        return
    with path.open("w", encoding="utf-8", newline="") as file:
        write = output.start(file)
        for row in rows:
            write(row, "failed")
    with path.open(encoding="utf-8-sig" if source.has_bom else "utf-8", newline="") as file:
        if path.suffix == ".jsonl":
            written = [json.loads(line) for line in file]
            assert [each[output.added[-1]] for each in written] == ["failed"] * len(rows)
            for row, each in zip(rows, written, strict=True):
                assert all(each[name] == row.cells[key] for key, name in source.columns.items() if key in row.cells)
            return
        separator = "\t" if path.suffix == ".tsv" else {";": ";", "|": "|"}.get(source.separator, ",")
        if source.declares_separator and separator == source.separator:
            assert next(file) == f"sep={separator}\r\n"
        header, *written = filter(None, csv.reader(file, delimiter=separator, strict=True))
    assert header == [as_text(name) for name in [*source.columns.values(), *output.added]]
    for row, each in zip(rows, written, strict=True):
        assert len(each) == len(header) and each[-1] == "failed"
        for key, cell in zip(source.columns, each, strict=False):
            assert not isinstance(row.cells.get(key), str) or cell == as_text(row.cells[key])


def check_saved(cells, separator, path):
    table = [[first, second] for first, second in zip(cells[::2], cells[1::2], strict=False)]
    for name in ("text", "body"):
        with path.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file, delimiter=separator).writerows([["id", name], *table])
        try:
            read = [[*row.cells.values()] for row in open_source(path, None, None).rows()]
        except ValueError as error:
            assert name == "body" or "would also do as a row" in str(error), error
        else:
            assert name == "text" and read == [row for row in table if "".join(row).strip()]
