import asyncio
import gc
import tracemalloc

import pytest

from minos_bridge.minos import (
    Choice,
    DecisionError,
    DecisionErrorKind,
    DecisionUsage,
    NoulAnswer,
    QuestionSet,
    RouteReason,
)
from minos_bridge.stages import CachingDecisionClient, DecisionClientBuilder
from minos_bridge.testing import ScriptedClient, respond
from tests.support.clock import virtual_clock
from tests.support.storage import QUESTIONS, ask, numbered

DOWN = DecisionError(DecisionErrorKind.SERVER, "down")


async def test_a_hit_differs_in_is_cached_alone_and_is_on_the_askers_questions():
    answered = respond(ask(), model="m", id="1", usage=DecisionUsage(1, 2, 0.5), upstream_provider="host")
    inner = ScriptedClient(answered)
    client = DecisionClientBuilder(inner).use_caching().build()
    assert await client.evaluate(ask()) is answered
    again = ask(questions=QuestionSet(dict(QUESTIONS)))
    hit = await client.evaluate(again)
    assert hit == answered.replace(is_cached=True)
    assert hit.questions is again.questions
    assert len(inner.requests) == 1


async def test_an_entry_expires_however_often_it_is_hit():
    with virtual_clock():
        client = CachingDecisionClient(numbered(), expiration=10)
        ids = []
        for _ in range(5):
            ids.append((await client.evaluate(ask())).id)
            await asyncio.sleep(5)
    assert ids == ["1", "1", "2", "2", "3"]


async def test_the_least_recently_used_entry_goes_first():
    client = CachingDecisionClient(numbered(), max_entries=2)
    hits = [(await client.evaluate(ask(state))).is_cached for state in "abacab"]
    assert hits == [False, False, True, False, True, False]


async def test_an_entry_past_the_size_bound_pushes_no_other_out():
    inner = ScriptedClient(lambda request: respond(request, extensions={"echo": request.state}))
    client = CachingDecisionClient(inner, max_bytes=50_000)
    hits = [(await client.evaluate(ask(state))).is_cached for state in ("a", "b" * 60_000, "b" * 60_000, "a")]
    assert hits == [False, False, False, True]


@pytest.mark.parametrize(
    "make",
    [
        lambda n: (ask(f"{n}" + "x" * 1_000_000), None),
        lambda n: (ask(questions={"q": Choice(f"{n}" + "?" * 100_000, [f"option {i}" for i in range(255)])}), None),
        pytest.param(lambda n: (ask(f"{n}"), {"parts": [{"a": [i]} for i in range(300)]}), marks=pytest.mark.slow),
    ],
    ids=["states", "questions", "extensions"],
)
async def test_memory_stays_within_the_bound(make):
    inner = ScriptedClient(lambda request: respond(request, extensions=extensions))
    client = CachingDecisionClient(inner, max_bytes=300_000)
    tracemalloc.start()
    try:
        for n in range(40):
            request, extensions = make(n)
            await client.evaluate(request)
            inner.requests.clear()
        assert (await client.evaluate(request)).is_cached
        request = extensions = None
        gc.collect()
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held < 300_000


async def test_an_error_is_passed_on_and_not_kept():
    client = CachingDecisionClient(ScriptedClient(DOWN, {}))
    assert await client.evaluate(ask()) is DOWN
    assert not (await client.evaluate(ask())).is_cached


async def test_a_response_to_other_questions_is_not_kept():
    foreign = respond(ask(questions={"urgent": QUESTIONS["urgent"]}))
    client = CachingDecisionClient(ScriptedClient(foreign))
    assert [(await client.evaluate(ask())).kind for _ in range(2)] == ["invalidResponse"] * 2
    assert len(client.inner.requests) == 2


async def test_a_request_with_an_extension_that_is_not_json_is_not_cached():
    client, request = CachingDecisionClient(numbered()), ask(extensions={"session": object()})
    assert [(await client.evaluate(request)).id for _ in range(2)] == ["1", "2"]


@pytest.mark.parametrize("item", [object(), (1, 2), {1: 2}, float("inf")])
@pytest.mark.parametrize("on_answer", [False, True])
async def test_a_response_with_an_extension_that_is_not_json_is_not_cached(item, on_answer):
    answers = {"urgent": NoulAnswer(0.5, extensions={"a": item} if on_answer else None)}
    response = respond(ask(), answers, extensions=None if on_answer else {"a": item})
    client = CachingDecisionClient(ScriptedClient(response))
    for _ in range(2):
        assert await client.evaluate(ask()) is response


async def test_no_caller_can_change_what_another_gets():
    def answered(request):
        return respond(request, {"urgent": NoulAnswer(0.5, extensions={"b": {"c": 1}})}, extensions={"a": [1]})

    client = CachingDecisionClient(ScriptedClient(answered))
    first = await client.evaluate(ask())
    first.extensions["a"].append(2)
    first["urgent"].extensions["b"].clear()
    hit = await client.evaluate(ask())
    assert hit == answered(ask()).replace(is_cached=True)
    with pytest.raises(TypeError, match="read-only"):
        hit.extensions["a"].append(2)


async def test_an_answer_whose_escalation_failed_is_not_kept_and_a_whole_one_is():
    client = DecisionClientBuilder(ScriptedClient()).use_caching().use_escalation(ScriptedClient(DOWN, {})).build()
    responses = [await client.evaluate(ask()) for _ in range(3)]
    assert [(each.path.routes[0].reason, each.is_cached) for each in responses] == [
        (RouteReason.TARGET_FAILED, False),
        (RouteReason.ESCALATED, False),
        (RouteReason.ESCALATED, True),
    ]
    assert responses[2].path == responses[1].path


async def test_an_answer_that_had_no_time_to_escalate_is_not_kept():
    builder = DecisionClientBuilder(ScriptedClient()).use_caching().use_escalation(ScriptedClient(), expected_latency=2)
    client = builder.build()
    with virtual_clock() as clock:
        hurried = await client.evaluate(ask(deadline=clock.now + 1))
    assert hurried.path.routes[0].reason is RouteReason.NO_TIME_LEFT
    assert (await client.evaluate(ask())).path.routes[0].reason is RouteReason.ESCALATED


async def test_a_fallbacks_answer_does_not_outlast_the_outage():
    client = DecisionClientBuilder(ScriptedClient(DOWN, {})).use_caching().use_fallback(ScriptedClient()).build()
    assert (await client.evaluate(ask())).path is not None
    assert (await client.evaluate(ask())).path is None


async def test_a_call_makes_no_task():
    loop, made = asyncio.get_running_loop(), []
    client = CachingDecisionClient(numbered())
    loop.set_task_factory(lambda loop, call, **options: made.append(call) or asyncio.Task(call, loop=loop, **options))
    try:
        assert [(await client.evaluate(ask())).is_cached for _ in range(2)] == [False, True]
    finally:
        loop.set_task_factory(None)
    assert made == []


async def test_a_closed_cache_answers_nothing():
    async with CachingDecisionClient(inner := numbered()) as client:
        await client.evaluate(ask())
    assert inner.closed
    with pytest.raises(RuntimeError, match="closed"):
        await client.evaluate(ask())


@pytest.mark.parametrize(
    ("option", "bad"),
    [
        ("expiration", 0),
        ("expiration", float("nan")),
        ("expiration", 366 * 86400),
        ("expiration", "5m"),
        ("max_entries", -1),
        ("max_bytes", 1.5),
        ("redis_timeout", 0),
        ("redis_url", "localhost:6379"),
        ("redis_url", "redis://user:MARKER/x@127.0.0.1"),
        ("redis_url", "redis://127.0.0.1?no_such_option=MARKER"),
        ("scope", ""),
    ],
)
def test_a_bad_option_is_refused_by_name(option, bad):
    with pytest.raises((TypeError, ValueError), match=option) as caught:
        CachingDecisionClient(numbered(), **{option: bad})
    assert "MARKER" not in str(caught.value)
