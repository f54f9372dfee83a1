"""Any bytes as a wire's fixture: the case passes, or fails with a sentence. The first line names the wire."""

import json
from pathlib import Path

from minos_bridge.conformance import run_wire_fixtures
from minos_bridge.wires import FIXTURE_WIRES
from tests.support.scratch import file_with


def corpus():
    for path in sorted((Path(__file__).parents[1] / "fixtures/wires").glob("*/*.json")):
        yield f"{path.parent.name}\n{json.dumps(json.loads(path.read_bytes()))}".encode()


def check(data):
    name, _, case = data.partition(b"\n")
    wire = name.decode(errors="replace")
    if wire in FIXTURE_WIRES:
        (result,) = run_wire_fixtures(file_with(case, f"wires-{wire}/{wire}/case.json").parents[1])
        assert result.problem is None or result.problem.strip()
