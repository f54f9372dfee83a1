import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.platforms import posix_only

pytestmark = [posix_only("/dev/fd"), pytest.mark.slow]


def storm(*arguments):
    command = [sys.executable, "-m", "benchmarks.storm", *arguments]
    return subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)


def test_a_small_storm_meets_every_condition():
    run = storm("--calls", "1500", "--in-flight", "150", "--deadline", "5")
    assert (run.returncode, run.stderr) == (0, ""), run.stdout
    assert "right answers: 1500" in run.stdout


def test_a_storm_that_misses_a_condition_fails():
    run = storm("--calls", "20", "--deadline", "0.000001")
    assert run.returncode == 1
    assert "FAILED right answers: 0" in run.stdout
