"""What a request takes as its deadline."""

import asyncio
import math
import subprocess
import sys
import time
from datetime import datetime, timedelta
from unittest.mock import patch

import pytest

from minos_bridge import OverMinos, OverUpstream, upstream
from minos_bridge.minos import DecisionRequest, Noul
from minos_bridge.testing import ScriptedClient

REQUEST = DecisionRequest("s", {"q": Noul("?")})


@pytest.mark.parametrize(
    ("deadline", "found"),
    [
        (2, "a duration"),
        (0.25, "a duration"),
        (timedelta(seconds=5), "a duration"),
        (time.time() + 30, "a wall-clock time"),
        (int(time.time()) - 3600, "a wall-clock time"),
        (datetime(2030, 1, 1), "a wall-clock time"),
    ],
    ids=range(6),
)
def test_a_duration_or_a_wall_clock_time_is_refused_with_what_to_write(deadline, found):
    with pytest.raises((TypeError, ValueError), match=rf"this is {found}.*timeout=.*time\.monotonic\(\) \+"):
        REQUEST.replace(deadline=deadline)


@pytest.mark.parametrize("offset", [30, 0, -1, -1e3, -1e8, 1e8, math.inf, -math.inf])
async def test_a_monotonic_deadline_is_taken_and_crosses_the_bridge(offset):
    request, client = REQUEST.replace(deadline=time.monotonic() + offset), ScriptedClient()
    await OverUpstream(OverMinos(client)).evaluate(request)
    assert client.requests == [request]


def test_a_reading_from_soon_after_the_machine_started_is_no_duration():
    assert [REQUEST.replace(deadline=passed).deadline for passed in (2.000731942, 0)] == [2.000731942, 0]


def test_a_frozen_clock_may_read_as_the_wall_clock_does():
    with patch.object(time, "monotonic", time.time):
        assert REQUEST.replace(deadline=time.monotonic() + 5).deadline > time.time()


@pytest.mark.slow
def test_on_a_machine_that_has_just_started_a_small_round_deadline_is_real_and_stays_so():
    program = """
import time
time.monotonic = lambda: 3.0
from minos_bridge.minos import DecisionRequest, Noul
request = DecisionRequest("s", {"q": Noul("?")}, deadline=time.monotonic() + 2)
time.monotonic = lambda: 9e5
print(request.replace(retry_attempt=1).deadline)
"""
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "5.0\n"


def test_a_duration_in_upstream_options_is_refused_by_its_key():
    options = upstream.DecisionOptions(additional_properties={"minos.deadline": 2})
    with pytest.raises(upstream.DecisionClientException, match=r"minos\.deadline"):
        OverMinos(ScriptedClient()).ask_sync("s", [upstream.BinaryDecisionQuestion("q", "?")], options)


def test_every_way_to_call_a_users_client_keeps_the_deadline():
    client = ScriptedClient(lambda _: asyncio.sleep(30, {}))

    def request():
        return REQUEST.replace(deadline=time.monotonic() + 0.01)

    results = [client.evaluate_sync(request()), *client.evaluate_many_sync([request()])]
    assert [result.kind for result in results] == ["timeout", "timeout"]
