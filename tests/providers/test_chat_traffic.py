"""A request to a chat model is several calls. Throttling, failures, deadlines and closing treat them soundly."""

import asyncio
import json
import math
import time
from collections import Counter

import httpx
import pytest
from pytest import approx

from benchmarks.throttling import Bucket, Cap, Noise, Window
from minos_bridge.minos import DecisionError, DecisionRequest, DecisionUsage, Noul, QuestionSet
from minos_bridge.providers.chat import MAX_CALLS_AT_ONCE
from minos_bridge.stages import DecisionClientBuilder, SpendLimitingDecisionClient, is_over_spend_limit, single_attempt
from tests.support.chat import EXPECTED, QUESTIONS, URGENT, Server, completion, numbers, rejection, user_text
from tests.support.clock import virtual_clock

MANY = QuestionSet({f"q{number}": Noul(f"Is it number {number}?") for number in range(20)})


class Throttling(Server):
    def __init__(self, limit=None, *, retry_after=False, latency=0.2):
        super().__init__(self.serve)
        self.limit, self.retry_after, self.latency = limit, retry_after, latency
        self.in_flight = self.most_in_flight = 0
        self.paid = Counter()

    async def serve(self, body):
        await asyncio.sleep(0.001)
        if self.limit and (wait := self.limit.wait(time.monotonic(), self.in_flight)):
            headers = {"retry-after": str(math.ceil(wait))} if self.retry_after else {}
            return httpx.Response(429, headers=headers, json={"error": {"message": "Slow down."}})
        self.paid[user_text(body)] += 1
        self.in_flight += 1
        self.most_in_flight = max(self.most_in_flight, self.in_flight)
        try:
            await asyncio.sleep(self.latency)
        finally:
            self.in_flight -= 1
        return None


def ask_all(client, count, questions=QUESTIONS, **options):
    requests = [DecisionRequest(f"Ticket {number}", questions, **options) for number in range(count)]
    return asyncio.gather(*map(client.evaluate, requests))


LIMITS = {
    "bucket": lambda: Bucket(20, 5),
    "slow bucket": lambda: Bucket(1, 2),
    "sliding window": lambda: Window(30, 2),
    "minute": lambda: Window(100, 60, sliding=False),
    "cap": lambda: Cap(3),
    "noise": lambda: Noise(0.2),
}


@pytest.mark.slow
@pytest.mark.parametrize("retry_after", [False, True])
@pytest.mark.parametrize("limit", LIMITS.values(), ids=LIMITS)
async def test_a_throttled_provider_loses_no_request_and_is_paid_once(limit, retry_after):
    server = Throttling(limit(), retry_after=retry_after)
    with virtual_clock() as clock:
        responses = await ask_all(server.client(), 64)
    assert [result for result in responses if isinstance(result, DecisionError)] == []
    assert all(numbers(found) == approx(EXPECTED) and found.usage == DecisionUsage(600, 12) for found in responses)
    assert Counter(server.paid.values()) == {1: 64 * 6}
    if rate := getattr(server.limit, "rate", None):
        assert clock.elapsed < 1.5 * 64 * 6 / rate + 5


@pytest.mark.parametrize("limit", [Bucket(2, 1), Cap(1)], ids=["bucket", "cap"])
async def test_one_request_larger_than_the_limit_is_answered_also_behind_a_gateway(limit):
    server = Throttling(limit)
    with virtual_clock(), single_attempt():
        (response,) = await ask_all(server.client(), 1, MANY)
    assert (len(response.answers), Counter(server.paid.values())) == (20, {1: 40})


@pytest.mark.parametrize("status", [429, 500])
async def test_without_retries_a_failed_call_is_never_sent_again(status):
    server = Server(
        lambda body: "A. sales" not in user_text(body) and "upset" in user_text(body) and rejection("No", status)
    )
    (error,) = await ask_all(server.client(max_retries=0), 1)
    assert error.status_code == status
    assert len({json.dumps(body) for body in server.bodies}) == len(server.bodies)


@pytest.mark.parametrize("has_outer_retries", [False, True])
async def test_a_retry_asks_only_what_failed_and_counts_all_that_was_paid(has_outer_retries):
    failures = iter([rejection("Oops", 500)] * 2)
    server = Server(lambda body: "A. level 2" in user_text(body) and next(failures, None))
    client = DecisionClientBuilder(server.client()).use_retries().build() if has_outer_retries else server.client()
    with virtual_clock():
        (response,) = await ask_all(client, 1)
        assert (numbers(response), response.usage, len(server.bodies)) == (approx(EXPECTED), DecisionUsage(600, 12), 8)
        await ask_all(client, 1)
    assert len(server.bodies) == 8 + 6


@pytest.mark.slow
async def test_a_dead_server_does_not_fail_the_first_requests_one_by_one():
    with virtual_clock() as clock:
        errors = await ask_all(Throttling(latency=1e6).client(timeout=10, max_retries=0), 64)
    assert ({error.kind for error in errors}, clock.elapsed) == ({"timeout"}, approx(20))


@pytest.mark.parametrize(
    ("provider", "requests", "most"), [("chat", 1, MAX_CALLS_AT_ONCE), ("ollama", 8, 4), ("llama.cpp", 8, 4)]
)
async def test_calls_in_flight_are_bounded(provider, requests, most):
    server = Throttling()
    with virtual_clock():
        responses = await ask_all(server.client(provider, timeout=1), requests, MANY)
    assert ([len(found.answers) for found in responses], server.most_in_flight) == ([20] * requests, most)


async def test_a_long_state_goes_alone_first_so_that_the_server_can_cache_it():
    client = Throttling(latency=0.999).client()
    with virtual_clock() as clock:
        await client.ask("Known now.", URGENT)
        times = []
        for state in ("short", "long " * 1000):
            start = clock.elapsed
            await client.ask(state, QUESTIONS)
            times.append(clock.elapsed - start)
    assert times == approx([1, 2], abs=0.016)  # on Windows, asyncio runs a timer up to one tick early


@pytest.mark.parametrize("provider", ["chat", "ollama"])
@pytest.mark.parametrize("after", [0.1, 0.3])
async def test_a_deadline_a_cancellation_and_a_close_end_every_call(provider, after):
    server, tasks = Throttling(), len(asyncio.all_tasks())
    with virtual_clock():
        late = await ask_all(server.client(provider), 8, deadline=time.monotonic() + after)
        assert {error.kind for error in late} == {"timeout"}

        client = server.client(provider)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(ask_all(client, 8), after)
        await asyncio.sleep(0.01)
        assert server.in_flight == 0
        assert (await client.ask("Still usable.", URGENT))["urgent"]

        pending = ask_all(client := server.client(provider), 8)
        await asyncio.sleep(after)
        await client.aclose()
        assert {error.kind for error in await pending} == {"disposed"}
    assert (server.in_flight, len(asyncio.all_tasks())) == (0, tasks)


@pytest.mark.parametrize(
    ("behave", "mode", "kind", "tokens"),
    [
        (lambda body: completion("A"), "logprobs", "unsupported", 102),
        (lambda body: completion("Well", {"Well": 1}), "auto", "invalidResponse", 408),
        (lambda body: rejection("Too long.") if "upset" in user_text(body) else None, "auto", "validation", 204),
    ],
)
async def test_a_spend_limit_counts_the_paid_calls_of_a_failed_request(behave, mode, kind, tokens):
    chat = Server(behave).client(chat={"probabilities": mode})
    client = DecisionClientBuilder(chat).use_spend_limit(max_tokens=tokens).build()
    first, second = [await client.evaluate(DecisionRequest("A ticket.", QUESTIONS)) for _ in range(2)]
    assert (first.kind, client.get_service(SpendLimitingDecisionClient).spent.tokens) == (kind, tokens)
    assert is_over_spend_limit(second)
