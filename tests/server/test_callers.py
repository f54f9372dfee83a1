"""Named callers: their keys, pipelines and limits, and how they are kept apart."""

import asyncio
import threading

import httpx
import openai
import pytest
import typesafe_sdk as ts

from minos_bridge import connect
from minos_bridge.minos import DecisionClientMetadata, DecisionError, DecisionRequest, DecisionUsage, Noul
from minos_bridge.server import Caller, bodies, create_app
from minos_bridge.server.access import key_hash
from minos_bridge.stages import (
    CachingDecisionClient,
    RateLimitingDecisionClient,
    RecordingDecisionClient,
    RetryingDecisionClient,
    is_over_spend_limit,
    read_decisions,
)
from minos_bridge.testing import ScriptedClient, respond
from tests.support.gateway import NOUL, PREDICATE, Held, body, send, serving

TWO_CALLERS = {"named": {"callers": [Caller("ann", ["a"]), Caller("bob", ["b"])]}, "listed": {"keys": ["a", "b"]}}
either_form = pytest.mark.parametrize("two", TWO_CALLERS.values(), ids=TWO_CALLERS)


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.001)


async def statuses(app, *keys, **options):
    return [(await send(app, key, **options)).status_code for key in keys]


async def test_a_key_is_given_plain_or_as_its_hash_and_the_hash_is_no_key():
    caller = Caller("ann", ["old-key", key_hash("new-key").upper()])
    app = create_app(ScriptedClient(), callers=[caller], keys=[key_hash("listed")])
    assert await statuses(app, "old-key", "new-key", "listed", key_hash("new-key"), "ann") == [200, 200, 200, 401, 401]
    assert "old-key" not in repr(caller) + repr(vars(caller))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: {"callers": [Caller("ann", ["secret"]), Caller("bob", ["secret"])]}, "same key"),
        (lambda: {"callers": [Caller("ann", ["secret"])], "keys": ["secret"]}, "same key"),
        (lambda: {"callers": [Caller("ann", ["secret"]), Caller("ann", ["b"])]}, "same name"),
        (lambda: {"callers": [Caller("ann", ["secret"])], "allow_anyone": True}, "not both"),
        (lambda: {"callers": [Caller("ann", "secret")]}, "keys"),
        (lambda: {"callers": [Caller("ann", ["sha256:secret"])]}, "64 hex digits"),
        (lambda: {"callers": [Caller("a\nb", ["secret"])]}, "printable"),
        (lambda: {"callers": [Caller("ann", ["secret"], pipelines=[])]}, "empty"),
        (lambda: {"callers": [Caller("ann", ["secret"], pipelines=["no"])]}, "'ann'.*'no' is not served"),
        (lambda: {"callers": [Caller("ann", ["secret"], rate_limiting={})]}, "needs per_second"),
        (lambda: {"callers": [Caller("ann", ["secret"], spend_limit={"max_cost": -1})]}, "negative"),
    ],
)
def test_a_mistake_is_named_without_the_key(build, message):
    with pytest.raises((TypeError, ValueError), match=message) as caught:
        create_app(ScriptedClient(), **build())
    assert "secret" not in str(caught.value)


async def test_a_caller_sees_only_its_pipelines_and_the_first_is_its_default():
    main = ScriptedClient({"q": 0.1}, metadata=DecisionClientMetadata("main", default_model="main-model"))
    app = create_app(
        main,
        pipelines={"cheap": ScriptedClient({"q": 0.2}), "payroll": ScriptedClient({"q": 0.3})},
        models=["main-dear"],
        aliases={"pinned": "default", "pay": "payroll"},
        callers=[
            Caller("ann", ["a"], pipelines=["cheap"]),
            Caller("bob", ["b"], pipelines=["default", "payroll"]),
            Caller("eve", ["e"]),
        ],
    )

    async def answers(key):
        names = None, "jev-latest", "pinned", "cheap", "payroll", "pay", "main-model", "main-dear"
        replies = [await send(app, key, content=body(model=name)) for name in names]
        return [reply.json()["answers"]["q"]["noul"] if reply.is_success else reply.status_code for reply in replies]

    assert await answers("a") == [0.2, 0.2, 0.2, 0.2, 404, 404, 404, 404]
    assert await answers("b") == [0.1, 0.1, 0.1, 404, 0.3, 0.3, 0.1, 0.1]
    assert await answers("e") == [0.1, 0.1, 0.1, 0.2, 0.3, 0.3, 0.1, 0.1]
    pages = [(await send(app, "a", path, method="GET")).text for path in ("/v1/models", "/v4/ai/config")]
    unknown, hidden = [(await send(app, "a", content=body(model=name))).text for name in ("xxxxxxx", "payroll")]
    assert unknown == hidden.replace("payroll", "xxxxxxx")
    assert all("cheap" in page and "pay" not in page and "main" not in page for page in (*pages, unknown))


@either_form
@pytest.mark.parametrize("shared", [False, True])
async def test_a_cache_hit_crosses_callers_only_if_the_owner_shares_the_cache(two, shared):
    app = create_app(CachingDecisionClient(ScriptedClient(), shared_by_callers=shared), **two)
    hits = [(await send(app, key)).json()["minos"]["response"]["cached"] for key in "aabb"]
    assert hits == [False, True, shared, True]


@either_form
async def test_identical_calls_in_flight_and_parsed_questions_are_not_shared_by_callers(two):
    app = create_app(CachingDecisionClient(provider := Held()), **two)
    calls = asyncio.gather(*(send(app, key) for key in "abab"))
    await until(lambda: len(provider.requests) == 2)
    provider.release.set()
    await calls
    first, second = provider.requests
    assert first.questions == second.questions and first.questions is not second.questions


async def test_the_log_names_each_caller_and_holds_no_key(tmp_path):
    async with RecordingDecisionClient(ScriptedClient(), log := tmp_path / "log.jsonl") as pipeline:
        app = create_app(pipeline, callers=[Caller("ann", ["secret-1"])], keys=["secret-2"])
        await statuses(app, "secret-1", "secret-2")
    assert [record.caller for record in read_decisions(log)] == ["ann", "key-" + key_hash("secret-2")[7:19]]
    assert "secret" not in log.read_text()


@either_form
async def test_a_flood_of_calls_leaves_room_for_another_caller(two):
    app = create_app(provider := Held(), max_in_flight=8, **two)
    flood = [asyncio.create_task(send(app, "a")) for _ in range(12)]
    await until(lambda: len(provider.requests) + sum(call.done() for call in flood) == 12)
    others = asyncio.gather(send(app, "b"), send(app, "b"))
    await until(lambda: len(provider.requests) == 6)
    provider.release.set()
    assert sorted(reply.status_code for reply in await asyncio.gather(*flood)) == [200] * 4 + [429] * 8
    assert [reply.status_code for reply in await others] == await statuses(app, "a", "b") == [200, 200]


@either_form
async def test_uploads_that_never_end_leave_room_for_another_caller(two):
    async def endless():
        yield b"{"
        await asyncio.Event().wait()

    app = create_app(ScriptedClient(), max_in_flight=8, **two)
    uploads = [asyncio.create_task(send(app, "a", content=endless())) for _ in range(12)]
    await until(lambda: sum(upload.done() for upload in uploads) == 8)
    assert await statuses(app, "a", "b") == [429, 200]
    for upload in uploads:
        upload.cancel()
    await asyncio.wait(uploads)
    assert await statuses(app, "a") == [200]


@either_form
async def test_one_callers_large_bodies_leave_room_for_anothers_as_large(two, monkeypatch):
    monkeypatch.setattr("minos_bridge.server.app.MAX_BYTES_IN_FLIGHT", 4_000_000)
    app, calls = create_app(provider := Held(), **two), []
    for key in "aaaab":
        calls.append(asyncio.create_task(send(app, key, content=body("x" * 999_000))))
        await until(lambda: len(provider.requests) + sum(call.done() for call in calls) == len(calls))
    provider.release.set()
    assert [reply.status_code for reply in await asyncio.gather(*calls)] == [200, 200, 429, 429, 200]


@pytest.mark.parametrize("padding", ["x" * 200_000, [0] * 2000], ids=["large", "many values"])
async def test_callers_take_turns_on_the_thread_that_reads_slow_requests(padding, monkeypatch):
    order, go = [], threading.Event()

    def unpack(data, *rest, real=bodies.unpack):
        assert go.wait(60)
        order.append(chr(data[12]))
        return real(data, *rest)

    monkeypatch.setattr(bodies, "unpack", unpack)
    app = create_app(ScriptedClient(), keys=["a", "b"])
    calls = asyncio.gather(*(send(app, key, content=body([key, padding])) for key in "aaaaab"))
    await asyncio.sleep(0.05)
    go.set()
    await calls
    assert "".join(order) == "aabaaa"


async def test_callers_take_turns_in_a_pipelines_own_queue():
    app = create_app(RateLimitingDecisionClient(provider := Held(), concurrency=1), keys=["a", "b"])
    calls = asyncio.gather(*(send(app, key, content=body(key)) for key in "aaaaab"))
    await asyncio.sleep(0.05)
    provider.release.set()
    await calls
    assert "".join(request.state for request in provider.requests) == "aabaaa"


@pytest.mark.parametrize(
    ("limits", "status"),
    [({"rate_limiting": {"per_minute": 1}}, 429), ({"spend_limit": {"max_calls": 1, "per": 60}}, 402)],
)
async def test_a_limit_covers_all_of_one_callers_pipelines_and_nobody_else(limits, status):
    callers = [Caller("ann", ["a", "a2"], **limits), Caller("bob", ["b"], **limits)]
    async with create_app(ScriptedClient(), pipelines={"other": (other := ScriptedClient())}, callers=callers) as app:
        assert await statuses(app, "a", "a2", "b") == [200, status, 200]
        refusal = await send(app, "a", content=body(model="other"))
    assert (refusal.status_code, other.requests, other.closed) == (status, [], False)
    assert 0 < int(refusal.headers["retry-after"]) <= 63
    assert refusal.headers.get("x-should-retry") == (None if status == 429 else "false")


async def test_a_limit_on_calls_in_flight_also_says_when_to_retry():
    caller = Caller("ann", ["a"], rate_limiting={"concurrency": 1, "max_wait": 0})
    app = create_app(provider := Held(), callers=[caller])
    first = asyncio.create_task(send(app, "a"))
    await until(lambda: provider.requests)
    refusal = await send(app, "a")
    provider.release.set()
    assert (refusal.status_code, refusal.headers["retry-after"], (await first).status_code) == (429, "1", 200)


async def test_the_pipelines_retries_do_not_count_against_a_callers_rate():
    busy = DecisionError("overloaded", "Busy.", retry_after=0)
    pipeline = RetryingDecisionClient(ScriptedClient(busy, busy, {}))
    app = create_app(pipeline, callers=[Caller("ann", ["a"], rate_limiting={"per_minute": 1})])
    assert await asyncio.wait_for(statuses(app, "a"), 30) == [200]


async def test_the_pipelines_timed_out_attempts_count_against_a_callers_budget():
    late = DecisionError("timeout", "Late.", retry_after=0)
    pipeline = RetryingDecisionClient(ScriptedClient(late, late, {}))
    caller = Caller("ann", ["a"], rate_limiting={"per_minute": 60, "max_wait": 30}, spend_limit={"max_calls": 3})
    assert await statuses(create_app(pipeline, callers=[caller]), "a", "a") == [200, 402]


async def test_a_cost_limit_uses_the_gateways_prices_and_cache_hits_are_free():
    provider = ScriptedClient(lambda request: respond(request, model="jev-1", usage=DecisionUsage(1000, 0)))
    caller = Caller("ann", ["a"], spend_limit={"max_cost": 3})
    app = create_app(CachingDecisionClient(provider), callers=[caller], prices={"jev": (1000, 0)})
    got = [(await send(app, "a", content=body(state))).status_code for state in "111234"]
    assert (got, len(provider.requests)) == ([200] * 5 + [402], 3)


@pytest.mark.slow
def test_no_client_retries_a_spent_budget_and_each_waits_out_a_rate():
    sent = []
    callers = [
        Caller("spent", ["spent"], spend_limit={"max_calls": 0}),
        Caller("paced", ["paced"], rate_limiting={"per_second": 2, "max_wait": 0}),
    ]
    app = create_app(ScriptedClient(), callers=callers)

    async def counting(scope, receive, send):
        sent.extend(name for name, value in scope.get("headers", ()) if value == b"Bearer spent")
        await app(scope, receive, send)

    def with_typesafe(key):
        with ts.TypeSafeClient(api_key=key, base_url=url) as client:
            return client.system_one("Late.", NOUL)

    def with_openai(key):
        with openai.OpenAI(api_key=key, base_url=url + "/v1") as client:
            return client.decisions.create(model="gpt-6-luna", input="Late.", questions=[PREDICATE])

    def with_ours(key):
        with connect("systemone", api_key=key, base_url=url) as client:
            return client.evaluate_sync(DecisionRequest("Late.", {"q": Noul("Urgent?")}))

    with serving(counting) as url:
        for ask, error in (with_typesafe, ts.TypeSafeAPIError), (with_openai, openai.APIStatusError):
            with pytest.raises(error, match="spend limit"):
                ask("spent")
        assert is_over_spend_limit(with_ours("spent")) and len(sent) == 3
        for ask in with_typesafe, with_openai, with_ours:
            httpx.post(url + "/v1/systemone", content=body(), headers={"x-api-key": "paced"})
            assert ask("paced").answers
