import asyncio
import contextvars
import itertools
import queue
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import aclosing, closing

import pytest

from minos_bridge import OverUpstream
from minos_bridge.minos import (
    DecisionClient,
    DecisionError,
    DecisionRequest,
    Noul,
    QuestionSet,
    read_in_thread,
)
from minos_bridge.minos.batches import MAX_BACKLOG
from minos_bridge.testing.fakes import ScriptedUpstreamClient, respond
from tests.support.clock import virtual_clock

QUESTIONS = QuestionSet({"q": Noul("?")})


def requests(numbers):
    return (DecisionRequest(str(number), QUESTIONS) for number in numbers)


async def slowly(items):
    for item in items:
        await asyncio.sleep(0)
        yield item


class Timed(DecisionClient):
    """Answers state n after `delay(n)` seconds, with n as the response's id."""

    def __init__(self, delay=lambda number: 0):
        self.delay = delay
        self.started = self.running = self.peak = self.answered = 0

    async def evaluate(self, request):
        self.started += 1
        self.running += 1
        self.peak = max(self.peak, self.running)
        try:
            await asyncio.sleep(self.delay(int(request.state)))
        finally:
            self.running -= 1
        self.answered += 1
        return respond(request, id=request.state)


def others():
    return asyncio.all_tasks() - {asyncio.current_task()}


@pytest.mark.parametrize("form", [list, iter, slowly])
@pytest.mark.parametrize("count", [0, 1, 100])
async def test_order_and_bound(form, count):
    client = Timed(lambda number: 1 + number * 7 % 5)
    with virtual_clock():
        results = [each async for each in client.evaluate_many(form(requests(range(count))), concurrency=7)]
    assert [int(each.id) for each in results] == list(range(count))
    assert client.peak == min(count, 7)
    assert not others()


async def test_one_slow_call_leaves_the_other_slots_at_work():
    client = Timed(lambda number: 30 if number == 0 else 1)
    with virtual_clock() as clock:
        assert len([each async for each in client.evaluate_many(requests(range(91)), concurrency=4)]) == 91
    assert clock.elapsed == 30


async def test_results_behind_a_stuck_call_are_bounded():
    client = Timed(lambda number: 10**6 if number == 0 else 1)
    with virtual_clock():
        async with aclosing(client.evaluate_many(requests(itertools.count()), concurrency=3)) as results:
            await anext(results)
            assert client.started == 3 * MAX_BACKLOG


async def test_a_slow_consumer_holds_the_input_back():
    client = Timed(lambda number: 1)
    with virtual_clock():
        async with aclosing(client.evaluate_many(requests(itertools.count()), concurrency=4)) as results:
            for taken in range(1, 30):
                await anext(results)
                await asyncio.sleep(100)
                assert client.started <= taken + 8


@pytest.mark.timeout(30)
async def test_results_come_while_the_input_waits_for_them():
    seen = asyncio.Queue()

    async def source():
        for request in requests(range(5)):
            yield request
            await seen.get()

    async for result in Timed().evaluate_many(source()):
        seen.put_nowait(result)
    assert result.id == "4"


@pytest.mark.timeout(30)
def test_results_come_while_a_blocking_input_waits_for_them():
    seen = queue.SimpleQueue()

    def source():
        for request in requests(range(5)):
            yield request
            seen.get()

    for result in Timed().evaluate_many_sync(read_in_thread(source())):
        seen.put(result)
    assert result.id == "4"


async def test_a_break_leaves_no_task():
    client = Timed(lambda number: number and 1000)
    with virtual_clock():
        async for _ in client.evaluate_many(requests(itertools.count())):
            break
        await asyncio.sleep(1)
    assert (client.running, client.answered, others()) == (0, 1, set())


async def test_cancellation_leaves_no_task():
    client = Timed(lambda number: 1000)

    async def stalls():
        yield next(requests([1]))
        await asyncio.Event().wait()

    with virtual_clock(), pytest.raises(TimeoutError):
        async with asyncio.timeout(5):
            await anext(client.evaluate_many(stalls()))
    assert (client.started, client.running, others()) == (1, 0, set())


def broken_input():
    yield from requests(range(3))
    raise KeyError("input")


@pytest.mark.parametrize(
    ("source", "raised"),
    [
        (broken_input, KeyError),
        (lambda: requests([0, 1, 2, "the client raises", 4]), ValueError),
        (lambda: [*requests(range(3)), "text"], TypeError),
    ],
)
async def test_an_exception_comes_after_the_results_before_it(source, raised):
    seen = []
    with pytest.raises(raised):
        async for result in Timed().evaluate_many(source()):
            seen.append(result.id)
    with pytest.raises(raised):
        for result in Timed().evaluate_many_sync(source()):
            seen.append(result.id)
    assert (seen, others()) == (["0", "1", "2"] * 2, set())


async def test_a_failed_call_is_a_result_over_upstream_too():
    client = OverUpstream(ScriptedUpstreamClient({"q": 0.25}, RuntimeError("down"), {"q": 0.75}))
    first, second, third = [each async for each in client.evaluate_many(requests(range(3)), concurrency=1)]
    assert (first["q"].probability, third["q"].probability) == (0.25, 0.75)
    assert isinstance(second, DecisionError)
    assert "down" in second.message


@pytest.mark.parametrize("method", ["evaluate_many", "evaluate_many_sync"])
def test_concurrency_is_checked_at_the_call(method):
    with pytest.raises(ValueError, match="at least 1"):
        getattr(Timed(), method)([], concurrency=0)


def test_the_blocking_form_reads_a_cursor_on_its_own_thread():
    with closing(sqlite3.connect(":memory:")) as database:
        rows = database.execute(
            "with recursive n(i) as (select 0 union select i + 1 from n where i < 99) select i from n"
        )
        client = Timed(lambda number: number % 3 / 1000)
        results = list(client.evaluate_many_sync(requests(row[0] for row in rows), concurrency=5))
    assert [int(each.id) for each in results] == list(range(100))
    assert client.peak <= 5


@pytest.mark.timeout(30)
def test_blocking_calls_go_on_while_the_consumer_works_and_stop_when_it_leaves():
    consuming, answered = threading.Event(), threading.Event()

    class Waits(Timed):
        async def evaluate(self, request):
            while request.state == "1" and not consuming.is_set():
                await asyncio.sleep(0.001)
            if request.state == "1":
                answered.set()
            return await super().evaluate(request)

    client = Waits(lambda number: 1000 if number > 1 else 0)
    for _ in client.evaluate_many_sync(slowly(requests(itertools.count()))):
        consuming.set()
        answered.wait()
        break
    assert client.running == 0


@pytest.mark.slow
def test_a_program_may_end_in_the_middle_of_a_blocking_batch():
    program = """
import contextvars
import itertools
from minos_bridge.minos import DecisionRequest, Noul
from minos_bridge.testing.fakes import ScriptedClient
results = ScriptedClient().evaluate_many_sync(itertools.repeat(DecisionRequest("a", {"q": Noul("?")})))
print(next(results)["q"].probability)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stdout, done.stderr) == (0, "0.5\n", "")


def test_no_call_starts_after_a_request_that_is_refused():
    client = Timed()
    with pytest.raises(TypeError):
        list(client.evaluate_many_sync(["text", *requests(range(5))]))
    assert client.started == 0


def test_a_slow_blocking_consumer_holds_the_input_back():
    client = Timed()
    for form in (iter, slowly):
        client.started = 0
        with closing(client.evaluate_many_sync(form(requests(itertools.count())), concurrency=1)) as results:
            for taken in range(1, 10):
                next(results)
                time.sleep(0.002)
                assert client.started <= taken + 2


@pytest.mark.timeout(30)
def test_a_slow_input_does_not_hold_ready_results_back():
    read = []

    def source():
        for request in requests(itertools.count()):
            time.sleep(0.01)
            read.append(request)
            yield request

    with closing(Timed().evaluate_many_sync(source(), concurrency=1000)) as results:
        next(results)
    assert len(read) < 1000


scope = contextvars.ContextVar("scope", default="outside")


class Scoped(DecisionClient):
    """Answers with the scope that the call sees."""

    async def evaluate(self, request):
        await asyncio.sleep(0)
        return respond(request, id=scope.get())


def scoped(left):
    """Odd requests are yielded inside a scope, which can be left only in the context that entered it."""
    for number in range(100):
        if number % 2 == 0:
            yield from requests([number])
            continue
        token = scope.set(str(number))
        try:
            yield from requests([number])
        finally:
            scope.reset(token)
            left.append(number)


async def scoped_async(left):
    with closing(scoped(left)) as source:
        for request in source:
            yield request


SCOPED_INPUTS = {
    "generator": scoped,
    "wrapped generator": lambda left: itertools.islice(scoped(left), 100),
    "async generator": scoped_async,
    "read in a thread": lambda left: read_in_thread(scoped(left)),
}


async def collect(results, count):
    """The first ids, and the scopes that the consumer saw."""
    seen = []
    if hasattr(results, "aclose"):
        async with aclosing(results):
            while len(seen) < count:
                seen.append(((await anext(results)).id, scope.get()))
    else:
        with closing(results):
            seen += [(result.id, scope.get()) for result in itertools.islice(results, count)]
    return [call for call, _ in seen], {consumer for _, consumer in seen}


@pytest.mark.parametrize("method", ["evaluate_many", "evaluate_many_sync"])
@pytest.mark.parametrize("form", SCOPED_INPUTS)
async def test_each_call_runs_in_the_context_that_yielded_its_request(method, form):
    scope.set("caller")
    calls, consumer = await collect(getattr(Scoped(), method)(SCOPED_INPUTS[form]([])), 100)
    assert calls == [str(number) if number % 2 else "caller" for number in range(100)]
    assert consumer == {"caller"}


@pytest.mark.timeout(30)
@pytest.mark.parametrize("method", ["evaluate_many", "evaluate_many_sync"])
@pytest.mark.parametrize("form", SCOPED_INPUTS)
async def test_a_generator_that_is_left_inside_a_scope_leaves_it_in_the_right_context(method, form):
    second_began, left = threading.Event(), []

    class Stuck(DecisionClient):
        async def evaluate(self, request):
            if request.state == "1":
                second_began.set()
                await asyncio.Future()
            while not second_began.is_set():
                await asyncio.sleep(0.001)
            raise KeyError("ends the batch while the input is inside the scope of the second request")

    with pytest.raises(KeyError):
        await collect(getattr(Stuck(), method)(SCOPED_INPUTS[form](left), concurrency=2), 1)
    while not left:
        await asyncio.sleep(0.001)
    assert left == [1]


def test_a_generator_that_sets_no_variable_stays_open():
    source = requests(itertools.count())
    with closing(Timed().evaluate_many_sync(source)) as results:
        next(results)
    assert int(next(source).state) > 0
