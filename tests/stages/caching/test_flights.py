"""Identical calls in flight share one provider call, and none depends on another's luck."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from minos_bridge.minos import DecisionError, DecisionErrorKind, RouteReason
from minos_bridge.stages import CachingDecisionClient, DecisionClientBuilder
from minos_bridge.stages.caching import client as flight
from minos_bridge.testing import ScriptedClient, respond
from tests.support.clock import virtual_clock
from tests.support.platforms import posix_only
from tests.support.storage import ask, numbered, succeeds_in_fork


async def started(client, *requests):
    tasks = [asyncio.create_task(client.evaluate(request)) for request in requests]
    await asyncio.sleep(0)
    return tasks


def slowly(step):
    async def slow(request):
        await asyncio.sleep(1)
        return step(request) if callable(step) else step

    return slow


@pytest.mark.parametrize("max_entries", [0, 10])
async def test_one_provider_call_serves_all_and_one_caller_pays(max_entries):
    with virtual_clock():
        client = CachingDecisionClient(numbered(1), max_entries=max_entries)
        results = await asyncio.gather(*await started(client, ask(), ask(), ask("other"), ask()))
    assert [(each.id, each.is_cached) for each in results] == [("1", False), ("1", True), ("2", False), ("1", True)]


@pytest.mark.parametrize(("cancelled", "calls"), [([0], 2), ([1], 1), ([0, 1, 2], 2)])
async def test_cancelling_some_leaves_the_others_their_answer(cancelled, calls):
    with virtual_clock():
        client = CachingDecisionClient(inner := numbered(1))
        tasks = await started(client, *[ask()] * 5)
        for position in cancelled:
            tasks[position].cancel()
        await asyncio.wait(tasks)
    assert [position for position, task in enumerate(tasks) if task.cancelled()] == cancelled
    assert {task.result().id for task in tasks if not task.cancelled()} == {str(calls)}
    assert len(inner.requests) == calls


@pytest.mark.parametrize("hurried", [0, 1])
async def test_a_short_deadline_holds_for_its_caller_alone(hurried):
    with virtual_clock() as clock:
        client = CachingDecisionClient(inner := numbered(2))
        tasks = await started(client, *[ask(deadline=clock.now + 1 if n == hurried else None) for n in range(4)])
        assert (await tasks.pop(hurried)).kind is DecisionErrorKind.TIMEOUT
        assert clock.elapsed == 1
        others = await asyncio.gather(*tasks)
    assert len(inner.requests) == 2 - hurried
    assert {each.id for each in others} == {str(2 - hurried)}


async def test_a_hurried_callers_degraded_answer_is_not_given_to_a_patient_one():
    with virtual_clock() as clock:
        builder = DecisionClientBuilder(numbered(1)).use_caching().use_escalation(numbered(5))
        results = await asyncio.gather(*await started(builder.build(), ask(deadline=clock.now + 2), ask()))
    assert [each.path.routes[0].reason for each in results] == [RouteReason.TARGET_FAILED, RouteReason.ESCALATED]


async def test_an_error_is_shared_with_those_who_waited():
    error = DecisionError(DecisionErrorKind.RATE_LIMITED, "slow down")
    with virtual_clock():
        client = CachingDecisionClient(inner := ScriptedClient(slowly(error)))
        results = await asyncio.gather(*await started(client, *[ask()] * 3))
    assert all(each is error for each in results)
    assert len(inner.requests) == 1


@pytest.mark.parametrize(
    "step",
    [DecisionError(DecisionErrorKind.SERVER, "down"), lambda request: respond(request, extensions={"raw": object()})],
)
async def test_callers_who_cannot_use_each_others_results_do_not_queue_up(step):
    with virtual_clock() as clock:
        client = CachingDecisionClient(ScriptedClient(slowly(step)))
        results = await asyncio.gather(*await started(client, *[ask(deadline=clock.now + 9 + n) for n in range(20)]))
        assert clock.elapsed == 3
    assert all(each is step or not each.is_cached for each in results)


async def test_callers_who_must_ask_for_themselves_do_so_in_the_order_that_they_came():
    with virtual_clock() as clock:
        client = CachingDecisionClient(inner := ScriptedClient(slowly(DecisionError(DecisionErrorKind.SERVER, "down"))))
        requests = [ask(deadline=clock.now + 9 + n) for n in range(20)]
        await asyncio.gather(*await started(client, *requests))
    assert inner.requests == requests


async def test_an_exception_reaches_its_own_caller_alone():
    with virtual_clock():
        client = CachingDecisionClient(ScriptedClient(slowly(KeyError("bug")), {}))
        first, second = await asyncio.gather(*await started(client, ask(), ask()), return_exceptions=True)
    assert isinstance(first, KeyError)
    assert second == respond(ask())


async def test_closing_ends_the_wait():
    with virtual_clock() as clock:
        client = CachingDecisionClient(numbered(5))
        first, second = await started(client, ask(), ask())
        await client.aclose()
        assert (await second).kind is DecisionErrorKind.DISPOSED
        assert clock.elapsed == 0
        await first


class Held:
    """A client whose first call lasts until it is let go."""

    def __init__(self):
        self.begun, self.let_go = threading.Event(), threading.Event()
        self.inner = ScriptedClient(self._first, lambda request: respond(request, id="later"))
        self.client = CachingDecisionClient(self.inner)

    async def _first(self, request):
        self.begun.set()
        while not self.let_go.is_set():
            await asyncio.sleep(0.002)
        return respond(request, id="first")


def test_blocking_calls_on_many_threads_share_one_call(monkeypatch):
    monkeypatch.setattr(flight, "STALLED_LOOP_SECONDS", 60)
    held = Held()
    with ThreadPoolExecutor(6) as threads:
        calls = [threads.submit(held.client.evaluate_sync, ask()) for _ in range(6)]
        try:
            held.begun.wait()
            (shared,) = held.client._flights.values()
            while not shared.followers or len(shared.followers[0]._sleepers) < 5:
                held.let_go.wait(0.002)
        finally:
            held.let_go.set()
    assert [call.result().id for call in calls] == ["first"] * 6
    assert len(held.inner.requests) == 1


async def test_a_blocking_call_does_not_wait_for_the_loop_that_it_blocks(monkeypatch):
    monkeypatch.setattr(flight, "STALLED_LOOP_SECONDS", 0.02)
    held = Held()
    (first,) = await started(held.client, ask())
    assert held.client.evaluate_sync(ask()).id == "later"
    held.let_go.set()
    assert (await first).id == "first"


def test_a_call_left_on_a_paused_loop_holds_nobody_up():
    held, loop = Held(), asyncio.new_event_loop()
    (first,) = loop.run_until_complete(started(held.client, ask()))
    assert held.client.evaluate_sync(ask()).id == "later"
    held.let_go.set()
    loop.run_until_complete(first)
    loop.close()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@posix_only("fork")
def test_a_forked_child_keeps_the_entries_and_waits_for_nothing_of_its_parents(monkeypatch):
    monkeypatch.setattr(flight, "STALLED_LOOP_SECONDS", 600)
    held = Held()

    def in_child():
        assert held.client.evaluate_sync(ask("kept")).is_cached
        assert held.client.evaluate_sync(ask()).id == "later"

    with ThreadPoolExecutor(1) as threads:
        threads.submit(held.client.evaluate_sync, ask())
        held.begun.wait()
        held.client.evaluate_sync(ask("kept"))
        with held.client._memory._lock:
            succeeded = succeeds_in_fork(in_child)
        held.let_go.set()
    assert succeeded
