"""Keeps the fuzz targets running between campaigns."""

import importlib
from pathlib import Path

import pytest

TARGETS = sorted(path.stem for path in Path(__file__).parent.glob("*.py") if not path.stem.startswith(("_", "test_")))


@pytest.mark.parametrize("name", TARGETS)
def test_a_target_takes_its_corpus_whole_and_cut_short(name):
    target = importlib.import_module(f"tests.fuzz.{name}")
    samples = list(target.corpus())
    assert samples
    for sample in samples:
        for length in (len(sample), len(sample) // 2, 0):
            target.check(sample[:length])
