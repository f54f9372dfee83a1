"""Stages and clients written as a user would write them, with public names only."""

import ast
import asyncio
import importlib
import inspect
import logging
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from minos_bridge import OverMinos, stages, upstream
from minos_bridge._core import loops
from minos_bridge.minos import (
    ChoiceAnswer,
    DecisionCapabilities,
    DecisionClient,
    DecisionClientMetadata,
    DecisionError,
    DecisionImage,
    DecisionUsage,
    ScoreAnswer,
)
from minos_bridge.stages import DecisionClientBuilder, DelegatingDecisionClient, Event, WaitQueue
from minos_bridge.testing import ScriptedClient, respond
from tests.support.clock import virtual_clock
from tests.support.routing import BUSY, QUESTIONS, SURE, UNSURE, after, answering, calls, foreign, request, routes
from tests.support.valkey import valkey_url  # noqa: F401


class Limiter(DelegatingDecisionClient):
    def __init__(self, inner, slots=1):
        super().__init__(inner)
        self.queue = WaitQueue(slots)

    def cache_identity(self):
        return ()

    async def evaluate(self, request):
        async with self.queue:
            return await self.call(self.inner, request)


class SecondOpinion(DelegatingDecisionClient):
    def __init__(self, inner, other, grace=5):
        super().__init__(inner)
        self.other, self.grace, self.opinions = other, grace, []

    def cache_identity(self):
        return ()

    async def evaluate(self, request):
        self.opinions.append(self.spawn(self.side_call(self.other, request), grace=self.grace))
        return await self.call(self.inner, request)


class Own(DecisionClient):
    def __init__(self, *results, capabilities=None):
        self.results, self.capabilities, self.calls = list(results), capabilities, 0

    async def evaluate(self, request):
        self.calls += 1
        result = self.results[min(self.calls, len(self.results)) - 1]
        if isinstance(result, DecisionError):
            raise result
        return result


def test_three_threads_of_blocking_calls_share_a_limiter():
    running, most = [], []

    async def count(sent):
        running.append(1)
        most.append(len(running))
        await asyncio.sleep(0.002)
        running.pop()
        return SURE

    with Limiter(ScriptedClient(count)) as client, ThreadPoolExecutor(3) as threads:
        assert all(threads.map(lambda n: client.ask_sync(str(n), QUESTIONS)["urgent"].value, range(30)))
    assert (len(most), max(most), client.queue.in_flight) == (30, 1, 0)


def test_a_background_call_finishes_after_a_blocking_call_has_returned():
    go_on = threading.Event()

    async def late(sent):
        await asyncio.to_thread(go_on.wait)
        return UNSURE

    with SecondOpinion(ScriptedClient(SURE), ScriptedClient(late)) as client:
        client.ask_sync("A ticket.", QUESTIONS)
        assert not client.opinions[0].done()
        go_on.set()
        assert client.opinions[0].result(30)["urgent"].probability == 0.5


@pytest.mark.parametrize(("seconds", "grace", "cancelled"), [(0.02, 30, False), (300, 0.02, True), (300, 0, True)])
def test_closing_finishes_or_cancels_background_work_before_the_inner_client_closes(seconds, grace, cancelled):
    inner = ScriptedClient(SURE)
    with SecondOpinion(inner, ScriptedClient(after(seconds)), grace) as client:
        client.ask_sync("A ticket.", QUESTIONS)
    assert (client.opinions[0].done(), client.opinions[0].cancelled(), inner.closed) == (True, cancelled, True)
    assert client.spawn(asyncio.sleep(300)).cancelled()


def test_an_exception_in_the_background_is_logged_by_its_class(caplog):
    with SecondOpinion(ScriptedClient(SURE), ScriptedClient(KeyError("MARKER"))) as client:
        client.ask_sync("A ticket.", QUESTIONS)
    assert isinstance(client.opinions[0].exception(), KeyError)
    assert "KeyError" in caplog.text
    assert "MARKER" not in caplog.text


class Shorten(DelegatingDecisionClient):
    def __init__(self, inner, length):
        super().__init__(inner)
        self.length = length

    def cache_identity(self):
        return (self.length,)


class Lengthen(Shorten):
    def cache_identity(self):
        return (self.length,)


class Undeclared(Shorten):
    pass


@pytest.mark.slow
def test_stages_that_declare_their_identity_share_cache_entries(valkey_url):  # noqa: F811
    def is_hit(*factories, endpoint="http://127.0.0.1/a"):
        builder = DecisionClientBuilder(ScriptedClient(SURE, metadata=DecisionClientMetadata("p", endpoint)))
        builder.use_caching(redis_url=valkey_url, redis_timeout=60)
        for factory in factories:
            builder.use(factory)
        with builder.build() as client:
            return client.ask_sync("A ticket.", QUESTIONS).is_cached

    both = Limiter, lambda inner: SecondOpinion(inner, ScriptedClient())
    assert [is_hit(*both), is_hit(*both), is_hit()] == [False, True, True]
    assert [is_hit(lambda inner, n=n: Shorten(inner, n)) for n in (5, 5, 6)] == [False, True, False]
    assert not is_hit(lambda inner: Shorten(inner, 5), endpoint="http://127.0.0.1/b")
    assert not is_hit(lambda inner: Lengthen(inner, 5))
    assert [is_hit(lambda inner: Undeclared(inner, 5)) for _ in range(2)] == [False, False]


async def test_a_side_call_keeps_its_own_retries_under_an_outer_retry():
    class Asks(DelegatingDecisionClient):
        async def evaluate(self, request):
            await self.call(plain, request)
            await self.side_call(side, request)
            return await self.call(self.inner, request)

    plain, side = (stages.RetryingDecisionClient(ScriptedClient(BUSY)) for _ in range(2))
    with virtual_clock():
        await DecisionClientBuilder(ScriptedClient()).use_retries().use(Asks).build().evaluate(request())
    assert (len(plain.inner.requests), len(side.inner.requests)) == (1, 3)


async def test_a_raised_error_counts_as_returned():
    answer = respond(request(), SURE)
    with virtual_clock():
        assert await stages.RetryingDecisionClient(Own(BUSY, answer)).evaluate(request()) is answer
    fell_back = await stages.FallbackDecisionClient(Own(BUSY), Own(answer)).evaluate(request())
    assert calls(fell_back)[0] == ("primary", "failed", "overloaded")
    assert [result async for result in Own(BUSY, answer).evaluate_many([request()] * 2)] == [BUSY, answer]
    assert Own(BUSY).evaluate_sync(request()) is BUSY


def with_answer(key, answer):
    response = respond(request(), SURE)
    return response.replace(answers={**response.answers, key: answer})


UNSOUND = [
    (None, "returned None"),
    ({"urgent": 0.9}, "returned a dict"),
    (foreign(), "other questions"),
    (with_answer("team", ChoiceAnswer("billing", {"billing": 0.9, "technical": 0.9})), "'team'.* sum to 1.8"),
    (with_answer("team", ChoiceAnswer("billing", {"billing": 0, "technical": 0})), "'team'.* sum to 0"),
    (with_answer("mood", ScoreAnswer(7, [0, 0, 1])), "'mood'.* outside the levels"),
]


@pytest.mark.parametrize(("result", "message"), UNSOUND)
@pytest.mark.parametrize("timeout", [None, 60])
async def test_an_unsound_result_is_an_invalid_response(result, message, timeout):
    async def stage(request, inner):
        return result

    builder = DecisionClientBuilder
    for client in (Own(result), builder(Own(result)).use_logging().build(), builder(Own()).use(stage).build()):
        with pytest.raises(DecisionError, match=f"InvalidResponse: .*{message}"):
            await client.ask("A ticket.", QUESTIONS, timeout=timeout)


async def test_upstream_code_gets_a_raised_error_as_it_gets_a_returned_one():
    with pytest.raises(upstream.DecisionClientException) as caught:
        await OverMinos(Own(BUSY)).ask("A ticket.", [upstream.BinaryDecisionQuestion("urgent", "Is this urgent?")])
    assert caught.value.is_transient


async def test_declared_capabilities_are_checked_before_the_call():
    small = Own(respond(request(), SURE), capabilities=DecisionCapabilities(max_questions=2))
    assert small.evaluate_sync(request()).failures[0].rule == "MIN202"
    pictured = request(images=[DecisionImage("image/png", b"x")])
    assert [failure.rule for failure in small.evaluate_sync(pictured).failures] == ["MIN202", "MIN206"]
    response = await stages.FallbackDecisionClient(small, ScriptedClient()).ask("A ticket.", QUESTIONS)
    assert (calls(response)[0], small.calls) == (("primary", "failed", "unsupported"), 0)


async def test_a_stage_function_gets_a_users_client_held_to_the_rules():
    async def twice(request, inner):
        seen.append((await inner.evaluate(request), inner.calls))
        return await inner.evaluate(request)

    seen, answer = [], respond(request(), SURE)
    assert await DecisionClientBuilder(Own(BUSY, answer)).use(twice).build().evaluate(request()) == answer
    small = Own(answer, capabilities=DecisionCapabilities(max_questions=2))
    refusal = await DecisionClientBuilder(small).use(twice).build().evaluate(request())
    assert (refusal.kind, seen) == ("unsupported", [(BUSY, 1), (refusal, 0)])


async def dawdle(request, inner):
    await asyncio.sleep(2)
    return await inner.evaluate(request)


@pytest.mark.parametrize(
    "stage", [Limiter, dawdle, lambda inner: stages.RateLimitingDecisionClient(inner, concurrency=1)]
)
async def test_calls_on_their_way_through_a_stage_that_is_closed_return_disposed(stage):
    client = DecisionClientBuilder(stages.RetryingDecisionClient(ScriptedClient(after(2, BUSY)))).use(stage).build()
    with virtual_clock():
        in_flight = asyncio.gather(*(client.evaluate(request()) for _ in range(4)))
        await asyncio.sleep(1)
        await client.aclose()
        assert {result.kind for result in await in_flight} == {"disposed"}


async def test_a_closed_queue_admits_nobody():
    queue = WaitQueue(1)
    await queue.acquire()
    waiter = asyncio.create_task(queue.acquire())
    await asyncio.sleep(0)
    queue.close()
    queue.release()
    assert (await waiter, queue.in_flight) == (False, 0)


def test_work_that_is_spawned_after_closing_never_begins():
    stage, other = DelegatingDecisionClient(ScriptedClient()), ScriptedClient()
    stage.close()
    assert stage.spawn(stage.side_call(other, request())).cancelled()
    stage.close()
    asyncio.run_coroutine_threadsafe(asyncio.sleep(0.01), loops.background_loop()).result()
    assert other.requests == []


class Quickest(stages.RoutingDecisionClient):
    def __init__(self, inner, other):
        super().__init__(inner, [("other", other)], close_others=True)

    async def evaluate(self, request):
        other = stages.for_another_provider(request, request.questions)
        race = stages.Race(lambda: self.call(self.clients()["other"], other))
        try:
            return await race.run(self.call(self.inner, request), 1) or await race.second
        finally:
            race.cancel()


async def test_a_user_can_race_two_clients():
    with virtual_clock() as clock:
        async with Quickest(ScriptedClient(after(9)), other := ScriptedClient(SURE)) as client:
            assert (await client.evaluate(request()))["urgent"].value
    assert (clock.elapsed, other.closed) == (1, True)


@pytest.mark.parametrize(
    "name",
    [
        *("caching.client", "escalation", "fallback", "health", "hedging", "logs", "pacing", "rate_limiting"),
        *("recording", "retry", "shadow", "shared_limit", "spend_limit", "telemetry"),
    ],
)
def test_built_in_stages_use_only_what_a_users_stage_can(name):
    tree = ast.parse(inspect.getsource(importlib.import_module(f"minos_bridge.stages.{name}")))
    contract = "base", "context", "routing", "waiting", "minos.calls", "minos.fingerprint"
    used = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and node.module in contract:
            used.update(alias.name for alias in node.names)
        elif isinstance(node, ast.Attribute) and getattr(node.value, "id", None) in contract:
            used.add(node.attr)
    conveniences = {"check_seconds", "minos_client", "logged_kind", "setting", "Result", "MAX_QUEUE_WAIT", "CLOCK_TICK"}
    assert used - conveniences <= set(stages.__all__)
    inherited = stages.RoutingDecisionClient(ScriptedClient(), [])
    private = {member for member in dir(inherited) if member.startswith("_") and not member.endswith("__")}
    # `_release` is an `aclose` that runs once.
    assert {node.attr for node in ast.walk(tree) if isinstance(node, ast.Attribute)} & private <= {"_release"}


async def test_a_stage_may_adapt_a_request_that_its_inner_client_cannot_take():
    class NoImages(DelegatingDecisionClient):
        async def evaluate(self, request):
            return await self.call(self.inner, request.replace(images=()))

    client = NoImages(ScriptedClient(SURE, capabilities=DecisionCapabilities()))
    assert (await client.ask("A ticket.", QUESTIONS, images=[DecisionImage("image/png", b"x")]))["urgent"].value


async def test_an_object_with_an_async_call_is_a_stage():
    class Pin:
        async def __call__(self, request, inner):
            return await inner.evaluate(request.replace(model="pinned"))

    await DecisionClientBuilder(fake := ScriptedClient()).use(Pin()).build().evaluate(request())
    assert fake.requests[0].model == "pinned"


@pytest.mark.parametrize("around", [lambda client: client, stages.LoggingDecisionClient, Limiter])
async def test_timeout_bounds_the_whole_call(around):
    with virtual_clock() as clock:
        with pytest.raises(DecisionError, match="Timeout"):
            await around(ScriptedClient(after(99))).ask("A ticket.", QUESTIONS, timeout=5)
        assert clock.elapsed == 5


@pytest.mark.parametrize("options", [{"timeout": 0}, {"timeout": "5"}, {"timeout": 5, "deadline": float("inf")}])
async def test_a_bad_timeout_is_named(options):
    with pytest.raises((TypeError, ValueError), match="timeout"):
        await ScriptedClient().ask("A ticket.", QUESTIONS, **options)


async def test_a_users_event_reaches_the_log_and_a_listener(caplog):
    blocked, heard = Event(2001, "Blocked", logging.WARNING), []
    with stages.listening(lambda event, fields: heard.append((event, fields))):
        blocked.log(rule="length")
    assert (heard, caplog.messages) == ([(blocked, {"rule": "length"})], ["Blocked rule='length'"])


async def test_a_spare_that_answers_for_an_escalations_target_gets_the_credit_and_is_not_cached():
    strong = ScriptedClient(BUSY)
    target = stages.FallbackDecisionClient(strong, stages.FallbackStep(ScriptedClient(SURE), name="spare"))
    client = (
        DecisionClientBuilder(ScriptedClient(UNSURE)).use_caching().use_escalation(target, target_name="big").build()
    )
    first, second = [await client.evaluate(request()) for _ in range(2)]
    assert routes(first) == [("spare", "escalated"), ("primary", "confident"), ("spare", "escalated")]
    assert calls(first) == [("primary", "answered", None), ("big", "failed", "overloaded"), ("spare", "answered", None)]
    assert (second.is_cached, len(strong.requests)) == (False, 2)


async def test_only_calls_that_were_made_are_paid_for():
    cheap = stages.CachingDecisionClient(ScriptedClient(answering(UNSURE, model="a", usage=DecisionUsage(1, 0, 1.0))))
    strong = ScriptedClient(answering(SURE, model="b", usage=DecisionUsage(9, 0, 0.25)))
    client = stages.EscalatingDecisionClient(cheap, strong, target_name="big")
    paid = [stages.paid_calls(await client.evaluate(request())) for _ in range(2)]
    assert [[(call.client_name, call.usage.cost) for call in each] for each in paid] == [
        [("primary", 1.0), ("big", 0.25)],
        [("big", 0.25)],
    ]
    assert stages.paid_calls(await cheap.evaluate(request())) == ()


def test_reachable_clients_lists_each_once_through_stages_and_adapters():
    from minos_bridge import OverUpstream

    first, spare = ScriptedClient(), ScriptedClient()
    chain = stages.FallbackDecisionClient(OverUpstream(OverMinos(first)), spare)
    top = stages.EscalatingDecisionClient(chain, spare)
    assert list(stages.reachable_clients(top)) == [top, chain, chain.inner, first, spare]


async def test_a_queue_gives_callers_turns_and_a_waiter_that_leaves_frees_its_place():
    queue, order = WaitQueue(1), []

    async def work(caller, label):
        with stages.on_behalf_of(caller):
            async with queue:
                order.append(label)
                await asyncio.sleep(1)

    with virtual_clock():
        tasks = [asyncio.create_task(work(label[0], label)) for label in ("a0", "a1", "a2", "a3", "a4", "b0", "b1")]
        await asyncio.sleep(0.5)
        tasks[3].cancel()
        assert not await queue.acquire(time.monotonic() + 0.25)
        await asyncio.wait(tasks)
    assert (order, queue.in_flight, queue.waiting) == (["a0", "a1", "b0", "a2", "b1", "a4"], 0, 0)


async def test_callers_have_cache_entries_of_their_own_unless_they_are_shared():
    for shared, hits in (False, [False, False, True]), (True, [False, True, True]):
        client, seen = stages.CachingDecisionClient(ScriptedClient(), shared_by_callers=shared), []
        for caller in "aba":
            with stages.on_behalf_of(caller):
                seen.append((await client.evaluate(request())).is_cached)
        assert seen == hits


@pytest.mark.parametrize("name", [17, b"ann", "\ud800"])
def test_a_callers_name_must_be_text_that_a_log_can_hold(name):
    with pytest.raises((TypeError, ValueError), match="name"):
        stages.on_behalf_of(name)
