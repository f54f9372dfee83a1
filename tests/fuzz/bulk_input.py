"""The text formats of `ask --input`. The first byte picks the format.

Any file is refused with its name, or its rows can be written in every text format and read again. The same bytes, taken
as cells and saved by a writer of the standard library, are read back whole: no cell passes for the header. A JSON
array that is read has the items that the standard library finds in it.
"""

import csv
import json
import tempfile
from pathlib import Path
from unittest.mock import patch

from minos_bridge.tables import text
from minos_bridge.tables.delimited import escape_formula, unescape_formula
from minos_bridge.tables.files import create_writer, open_source
from minos_bridge.tables.source import Selection

NAMES = ("in.csv", "in.tsv", "in.jsonl", "in.txt")
ADDED = "the fuzz target's own column"


def corpus():
    yield b'0id,text\n1,"a, ""b""\nc"\n\n,\n2,=1\n'
    yield b"0\xef\xbb\xbfsep=;\r\nMy title;\r\n\r\nid;Text;\r\n1;a;\r\n2;text;x\r\n"
    yield b'0Our notes\n\ntext\na, text\n"b"\n'
    yield b'0id, "text"\n1, "a"\n'
    yield b'1id\ttext\n1\t"a" b\n2\t"c\n'
    yield b'2{"text": "a", "n": [1.10, {"b": null}]}\n\n"b"\n{"Text": {"a": 1e5}}\n{ }\n'
    yield b'2 [\r\n {"text": "a]\\"",\n  "n": [1.10, {"b": null}]} ,"b", {"Text": {"a": 1e5}},{ }\n]\n'
    yield b"3one\r\n\r\ntwo\ttext\rthree"
    yield b"0a~text~b;text~c;d~~text~e,f"


def check(data):
    if not data:
        return
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, NAMES[data[0] % len(NAMES)])
        path.write_bytes(data[1:])
        try:
            source = open_source(path, Selection())
        except ValueError as error:
            assert str(error).startswith(str(path)), error
        else:
            for form in ("csv", "tsv", "jsonl", "json"):
                check_output(source, Path(folder, f"out.{form}"))
            if path.suffix == ".jsonl" and data[1:].lstrip().startswith(b"["):
                check_array(source, data[1:].decode())
        cells = data[1:].decode(errors="ignore").replace("\0", "").replace("\ufeff", "").split("~")
        check_saved(cells, ",;\t|"[data[0] % 4], Path(folder, "saved.csv"))


def check_array(source, document):
    items = json.loads(document.rstrip()[:-1].rstrip().removesuffix(",") + "]")
    with patch.object(text, "_CHUNK_CHARACTERS", 3):
        assert [row.cells for row in source.rows()] == [{"text": item} if type(item) is str else item for item in items]


def check_output(source, path):
    rows = list(source.rows())
    assert len(rows) == source.count
    try:
        writer = create_writer(path.suffix[1:], source)
    except ValueError as error:
        assert "have one name" in str(error)
        return
    with writer.open(path, {ADDED: str}) as write:
        for row in rows:
            write(row, ["failed"])
    with path.open(encoding="utf-8-sig" if source.file.needs_bom() else "utf-8", newline="") as file:
        if "json" in path.suffix:
            written = json.load(file) if path.suffix == ".json" else [*map(json.loads, file)]
            assert [record[ADDED] for record in written] == ["failed"] * len(rows)
            for row, record in zip(rows, written, strict=True):
                assert all(record[name] == row.cells[key] for key, name in source.columns.items() if key in row.cells)
            return
        own_separator = getattr(source, "separator", None)
        separator = "\t" if path.suffix == ".tsv" else {";": ";", "|": "|"}.get(own_separator, ",")
        if separator == own_separator and source.declares_separator:
            assert next(file) == f"sep={separator}\r\n"
        header, *written = filter(None, csv.reader(file, delimiter=separator, strict=True))
    assert header == [escape_formula(name) for name in [*source.columns.values(), ADDED]]
    for row, record in zip(rows, written, strict=True):
        assert len(record) == len(header) and record[-1] == "failed"
        for key, cell in zip(source.columns, record, strict=False):
            if isinstance(own := row.cells.get(key), str):
                assert cell == escape_formula(own) and (own[:1] == "'" or unescape_formula(cell) == own)


def check_saved(cells, separator, path):
    table = [[first, second] for first, second in zip(cells[::2], cells[1::2], strict=False)]
    for name in ("text", "body"):
        with path.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file, delimiter=separator).writerows([["id", name], *table])
        try:
            read = [[*row.cells.values()] for row in open_source(path, Selection()).rows()]
        except ValueError as error:
            assert name == "body" or "would also do as a row" in str(error), error
        else:
            assert name == "text" and read == [row for row in table if "".join(row).strip()]
