"""What the limits' own waits may cost a call."""

import asyncio
import socket
import time

import pytest

from minos_bridge.stages import DecisionClientBuilder
from minos_bridge.testing import ScriptedClient
from tests.support.clock import virtual_clock
from tests.support.routing import after, calls, request


async def test_a_long_queue_is_left_for_a_healthy_step():
    limited = DecisionClientBuilder(ScriptedClient(after(0.05))).use_fallback(ScriptedClient(after(0.05)))
    client = limited.use_rate_limiting(per_second=5).build()
    with virtual_clock() as clock:
        responses = await asyncio.gather(*(client.evaluate(request()) for _ in range(60)))
    assert (clock.elapsed < 1.2, client.healthy["primary"]) == (True, True)
    assert calls(responses[-1])[0] == ("primary", "skipped", "rateLimited")


async def test_a_hedge_that_only_queued_is_not_paid_for():
    provider = ScriptedClient(after(0.05))
    builder = DecisionClientBuilder(provider).use_spend_limit(max_calls=1000).use_hedging(delay=1)
    client = builder.use_rate_limiting(per_second=10).build()
    with virtual_clock():
        await asyncio.gather(*(client.evaluate(request()) for _ in range(100)))
    assert client.spent.calls == len(provider.requests)


@pytest.mark.slow
@pytest.mark.parametrize("add", ["use_rate_limiting", "use_spend_limit"])
async def test_a_silent_redis_does_not_hold_a_call_past_its_deadline(add, monkeypatch):
    monkeypatch.setattr("minos_bridge.stages.shared_limit._LIMITS_TIMEOUT", 3.0)
    limit = {"concurrency": 2, "per_second": 9} if add == "use_rate_limiting" else {"max_calls": 9}
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"redis://127.0.0.1:{silent.getsockname()[1]}"
        client = getattr(DecisionClientBuilder(ScriptedClient()), add)(redis_url=url, **limit).build()
        began = time.monotonic()
        await client.evaluate(request(within=0.2))
        took = time.monotonic() - began
    await client.aclose()
    assert took < 2
