"""What the tests of the decision log share."""

import os

import pytest

from minos_bridge.stages import DecisionScope, read_decisions
from tests.support.storage import ask

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs fork, signals, modes or renaming of open files")


def states(log):
    return [record.state for record in read_decisions(log, on_problem=pytest.fail)]


def record(client, state, decision_id=None, key=None, **members):
    with DecisionScope(decision_id, erasure_key=key):
        return client.evaluate_sync(ask(state, **members))
