import os
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.soak import soak
from benchmarks.storm_providers import probability
from minos_bridge.minos import DecisionClient, DecisionResponse, NoulAnswer
from tests.support.platforms import posix_only

pytestmark = [pytest.mark.slow, posix_only("resource and /dev/fd")]


def run(*arguments):
    command = [sys.executable, "-m", "benchmarks.soak", "--calls", "600", "--in-flight", "60", *arguments]
    return subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)


@pytest.mark.parametrize("options", [[], ["--stages"]])
def test_a_small_soak_meets_every_condition(options):
    done = run("--timeout", "0.3", *options)
    assert (done.returncode, done.stderr) == (0, ""), done.stdout
    assert "600 calls" in done.stdout


def test_a_soak_that_runs_out_of_time_fails():
    done = run("--seconds", "0.01")
    assert (done.returncode, "FAILED calls within 0.01 s" in done.stdout) == (1, True)


class Leaking(DecisionClient):
    def __init__(self):
        self.kept, self.files = [], []

    async def evaluate(self, request):
        self.kept.append([object() for _ in range(1000)])
        self.files += os.pipe()
        return DecisionResponse(request.questions, {"urgent": NoulAnswer(probability(request.state))}, id=request.state)


async def test_a_leak_of_memory_or_descriptors_fails(monkeypatch):
    monkeypatch.setattr("benchmarks.soak.ROUNDS", 2)
    conditions = await soak(client := Leaking(), calls=100, in_flight=2, seconds=100)
    for each in client.files:
        os.close(each)
    failed = {condition.partition(":")[0] for condition, holds in conditions.items() if not holds}
    assert failed >= {"growth in memory blocks", "most sockets and files held", "sockets and files left"}
