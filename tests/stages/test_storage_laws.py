"""Both laws across a hit from a real Valkey and across a replay."""

import itertools

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from minos_bridge import OverMinos, OverUpstream, upstream
from minos_bridge._core import loops
from minos_bridge.minos import CallStatus
from minos_bridge.stages import CachingDecisionClient, RecordingDecisionClient, ReplayDecisionClient, read_decisions
from minos_bridge.testing import ScriptedClient, ScriptedUpstreamClient
from minos_bridge.testing import strategies as ms
from minos_bridge.testing import upstream_strategies as us
from tests.support.storage import ask
from tests.support.valkey import valkey_url  # noqa: F401

pytestmark = [pytest.mark.timeout(0), pytest.mark.slow]

_numbers = itertools.count()


@pytest.fixture(scope="module")
def new_cache(valkey_url):  # noqa: F811
    """Makes a function that puts clients behind one empty cache, with nothing kept in the process."""

    def new_cache():
        options = {"redis_url": valkey_url, "redis_timeout": 60, "scope": str(next(_numbers)), "max_entries": 0}
        return lambda inner: CachingDecisionClient(inner, **options)

    return new_cache


@pytest.fixture(scope="module")
def new_log(tmp_path_factory):
    folder = tmp_path_factory.mktemp("logs")
    return lambda: folder / f"{next(_numbers)}.jsonl"


def crossed(client):
    return OverUpstream(OverMinos(client))


async def evaluated(client, request, times=1):
    async with client:
        return [await client.evaluate(request) for _ in range(times)]


async def responded(client, request, options, times=1):
    async with client:
        return [await client.get_response(request, options) for _ in range(times)]


@given(ms.requests(), ms.optional(ms.metadata()), st.data())
def test_a_minos_response_survives_the_cache_and_a_replay(new_cache, new_log, request, metadata, data):
    response, log = data.draw(ms.responses(request.questions)), new_log()
    assume(response.path is None or all(call.status is not CallStatus.OVERTAKEN for call in response.path.calls))
    inner = ScriptedClient(response, metadata=metadata)
    client = RecordingDecisionClient(crossed(new_cache()(crossed(inner))), log)
    first, second = loops.run(evaluated(client, request, 2))
    whole = response.path is None or all(call.status is CallStatus.ANSWERED for call in response.path.calls)
    assert first == response
    assert second == (response.replace(is_cached=True) if whole else response)
    assert inner.requests == [request] * (1 if whole else 2)
    assert loops.run(evaluated(crossed(ReplayDecisionClient(log)), request, 2)) == [first, second]


@given(us.requests(), ms.optional(us.options(json_only=True)), ms.optional(us.metadata()), st.data())
def test_an_upstream_response_survives_the_cache_and_a_replay(new_cache, new_log, request, options, metadata, data):
    response, log = data.draw(us.responses(request, json_only=True)), new_log()
    inner = ScriptedUpstreamClient(response, metadata=metadata)
    client = OverMinos(RecordingDecisionClient(new_cache()(OverUpstream(inner)), log))
    first, second = loops.run(responded(client, request, options, 2))
    properties = response.additional_properties or {}
    statuses = {call["status"] for call in properties.get("minos.path", {}).get("calls", ())}
    assume("overtaken" not in statuses)  # whether that is kept depends on who won: see the tests of hedging
    whole = statuses <= {"answered"}
    assert first == response
    assert second == (
        response.replace(additional_properties={**properties, "minos.isCached": True}) if whole else first
    )
    assert inner.calls == [(request, options or upstream.DecisionOptions())] * (1 if whole else 2)
    assert loops.run(responded(OverMinos(ReplayDecisionClient(log)), request, options, 2)) == [first, second]


@given(ms.requests(crossable=False), st.data())
def test_what_cannot_cross_the_bridge_is_recorded_exactly_too(new_log, request, data):
    response, log = data.draw(ms.responses(request.questions, crossable=False)), new_log()
    with RecordingDecisionClient(ScriptedClient({}), log) as client:  # which would reject some of these from a provider
        loops.run(client.record(request, response))
    (record,) = read_decisions(log, on_problem=pytest.fail)
    assert (record.encoded_state, record.questions, record.result) == (
        request.encoded_state,
        request.questions,
        response,
    )


@pytest.mark.parametrize("name", [None, "upstream", "unknown"])
async def test_a_replay_tells_a_provider_with_no_name_from_one_with_the_stand_in_name(new_log, name):
    request, log = upstream.DecisionRequest("state", [upstream.BinaryDecisionQuestion("q", "?")]), new_log()
    answers = [upstream.BinaryDecisionAnswer("q", 0.5)]
    response = upstream.DecisionResponse(request, answers, upstream.DecisionProvenance(name))
    inner = ScriptedUpstreamClient(response, metadata=upstream.DecisionClientMetadata(name))
    await responded(OverMinos(RecordingDecisionClient(OverUpstream(inner), log)), request, None)
    assert await responded(OverMinos(ReplayDecisionClient(log)), request, None) == [response]


async def test_over_upstream_the_key_and_the_record_take_the_adapters_metadata(valkey_url, new_log):  # noqa: F811
    log, hits = new_log(), []
    for name, model in [("vendor", "small"), ("vendor", "small"), ("vendor", "large"), ("other", "small")]:
        inner = ScriptedUpstreamClient(metadata=upstream.DecisionClientMetadata(name, "http://127.0.0.1/", model))
        cache = CachingDecisionClient(OverUpstream(inner), redis_url=valkey_url, redis_timeout=60)
        hits += await evaluated(RecordingDecisionClient(cache, log), ask())
    assert [response.is_cached for response in hits] == [False, True, False, False]
    records = list(read_decisions(log))
    assert [record.result for record in records] == hits
    assert (records[2].provider, records[2].default_model) == ("vendor", "large")
