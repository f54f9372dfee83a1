"""Any text as levels, options and labels: a `ValueError` that names a row, or a position for every label."""

from minos_bridge.evaluation import read_labels
from minos_bridge.minos import Choice, Noul, Score


def corpus():
    yield b"calm|annoyed|furious\nCalm| 2.0|level 1||'annoyed"
    yield b"1 star|2 stars|3 stars\n1|3|02,00"
    yield "Yes|no|\uff2e\uff2f\nYES|no|\xa0".encode()


def check(data):
    names, _, typed = data.decode(errors="replace").partition("\n")
    names, labels = list(dict.fromkeys(name for name in names.split("|") if name.strip())) or ["a"], typed.split("|")
    choice = Choice("?", names)
    assert read_labels("q", choice, names).tolist() == list(range(len(names)))
    for question, outcomes in ((Noul("?"), 2), (choice, len(names)), (Score("?", names), len(names))):
        try:
            positions = read_labels("q", question, labels).tolist()
        except ValueError as error:
            assert str(error).startswith("Row ")
            continue
        assert all(-1 <= position < outcomes for position in positions)
        assert [position == -1 for position in positions] == [not label.strip() for label in labels]
