"""Holds the table of limits to the constants in the code."""

import importlib
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGE = (ROOT / "docs/errors-and-limits.md").read_text("utf-8")
ROWS = re.findall(r"\| ([\d,.]+) ?(\w*) \| `([\w.]+)\.(\w+)` \|$", PAGE, re.MULTILINE)
UNITS = {"": 1, "s": 1, "days": 86400, "KiB": 2**10, "MiB": 2**20}


@pytest.mark.parametrize(("figure", "unit", "module", "name"), ROWS)
def test_a_figure_is_the_constant(figure, unit, module, name):
    assert float(figure.replace(",", "")) * UNITS[unit] == getattr(
        importlib.import_module(f"minos_bridge.{module}"), name
    )


def test_every_public_limit_has_a_row():
    in_code = {
        (".".join(path.relative_to(ROOT / "minos_bridge").with_suffix("").parts), name)
        for path in (ROOT / "minos_bridge").rglob("*.py")
        for name in re.findall(r"^(M(?:AX|IN)_\w+) = ", path.read_text("utf-8"), re.MULTILINE)
    }
    assert in_code - {(module, name) for _, _, module, name in ROWS} == set()
