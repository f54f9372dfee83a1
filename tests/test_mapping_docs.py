"""Holds mapping_docs to the code and to the pin."""

import dataclasses
import inspect
import json
import re
from pathlib import Path

import pytest

from minos_bridge import minos, stages, upstream
from minos_bridge.bridge import keys

ROOT = Path(__file__).parent.parent
PAGES = {
    "client.md": "Client interface and services",
    "request.md": "Request, state and options",
    "questions.md": "Question kinds",
    "answers.md": "Answers and distributions",
    "errors.md": "Errors",
    "metadata.md": "Metadata and capabilities",
    "minos-only.md": "Minos-only parts",
}
SIDES = {"Minos": (0, [minos, stages]), "Upstream": (1, [upstream])}


def read(page):
    return (ROOT / "mapping_docs" / page).read_text(encoding="utf-8")


def rows(page):
    header, _, *body = [line[2:-2].split(" | ") for line in read(page).splitlines() if line.startswith("|")]
    assert header == ["Minos", "Upstream", "Fit", "Adapter"]
    return body


def names(side):
    """Each (type, member) in one column; the member is empty where the type stands alone."""
    cells = " ".join(row[SIDES[side][0]] for page in PAGES for row in rows(page))
    spelled = [name.partition(".") for name in re.findall(r"`([^`]+)`", cells)]
    return {(owner, member) for owner, _, members in spelled for member in members.strip("{}").split(", ")}


def fields(kind):
    if dataclasses.is_dataclass(kind):
        found = [field.name for field in dataclasses.fields(kind) if field.init]
    elif issubclass(kind, Exception) or kind is upstream.DecisionOptions:
        found = inspect.signature(kind).parameters
    else:
        found = []
    return {name for name in found if not name.startswith("_")}


@pytest.mark.parametrize("page", PAGES)
def test_each_area_has_its_page_and_each_row_its_shape(page):
    assert read(page).startswith(f"# {PAGES[page]}\n")
    assert f"({page}) | {PAGES[page]} |" in read("README.md")
    for ours, theirs, fit, adapter in rows(page):
        assert fit in ("one to one", "with a loss", "no counterpart")
        assert [ours, theirs].count("—") == (fit == "no counterpart")
        assert adapter


@pytest.mark.parametrize("side", SIDES)
def test_every_name_in_a_row_exists(side):
    public = {name: getattr(module, name) for module in SIDES[side][1] for name in module.__all__}
    for owner, member in names(side):
        assert owner in public
        assert not member or hasattr(public[owner], member) or member in fields(public[owner]), f"{owner}.{member}"


@pytest.mark.parametrize("side", SIDES)
def test_every_public_type_and_field_has_a_row(side):
    module, named = SIDES[side][1][0], names(side)
    kinds = {name: kind for name in module.__all__ if isinstance(kind := getattr(module, name), type)}
    assert kinds.keys() - {owner for owner, _ in named} == set()
    assert {(name, field) for name, kind in kinds.items() for field in fields(kind)} - named == set()


def test_the_keys_listed_are_the_keys_in_the_code():
    assert sorted(re.findall(r"^\| `((?:minos|upstream)\.\w+)` \|", read("keys.md"), re.MULTILINE)) == sorted(keys.ALL)
    mentioned = re.findall(r"`((?:minos|upstream)\.[a-z]\w+)`", " ".join(map(read, [*PAGES, "README.md"])))
    assert set(mentioned) <= set(keys.ALL)


def test_the_pin_named_is_the_pin():
    pin = json.loads((ROOT / "upstream_pin.json").read_bytes())
    assert re.findall(r"\b[0-9a-f]{40}\b", read("README.md")) == [pin["commit"]]
    assert f"`{pin['repository']}`" in read("README.md")
