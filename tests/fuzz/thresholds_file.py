"""`thresholds.json`: refused with its name, or read as thresholds that can be written and read again."""

import tempfile
from pathlib import Path

from minos_bridge.stages.thresholds import Thresholds


def corpus():
    yield (Path(__file__).parents[1] / "fixtures/stored/thresholds-1.json").read_bytes()


def check(data):
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "thresholds.json")).write_bytes(data)
        try:
            thresholds = Thresholds.read(path)
        except ValueError as error:
            assert str(error).startswith(str(path))
            return
        thresholds.write(path)
        assert Thresholds.read(path).to_json() == thresholds.to_json()
