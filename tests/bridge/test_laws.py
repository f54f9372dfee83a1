"""Both laws, over every type. MINOS_BRIDGE_EXAMPLES sets the number of examples."""

import copy
import dataclasses
import pickle

import numpy
import pytest
from hypothesis import given
from hypothesis import strategies as st

from minos_bridge import OverMinos, OverUpstream, minos, upstream
from minos_bridge._core import loops
from minos_bridge._core.jsons import is_json
from minos_bridge.testing import (
    Refused,
    ScriptedClient,
    ScriptedUpstreamClient,
    check_minos_round_trip,
    check_upstream_round_trip,
)
from minos_bridge.testing import strategies as ms
from minos_bridge.testing import upstream_strategies as us
from tests.support.middleware import UpstreamMiddleware

pytestmark = pytest.mark.timeout(0)

MINOS_REQUEST = minos.DecisionRequest("state", {"q": minos.Noul("?")})
UPSTREAM_REQUEST = upstream.DecisionRequest("state", [upstream.BinaryDecisionQuestion("q", "?")])
depths = st.integers(1, 10)


def copying_answers(client):
    """Makes `OverUpstream` convert every answer. It takes those that nobody has touched as they are."""
    return UpstreamMiddleware(client, response=lambda response: response.replace(answers=list(response.answers)))


@pytest.mark.slow
@given(ms.requests(), ms.optional(ms.metadata()), ms.optional(ms.capabilities()), depths, st.data())
def test_a_minos_client_comes_back_the_same(request, metadata, capabilities, depth, data):
    response = data.draw(ms.responses(request.questions))
    client = ScriptedClient(response, metadata=metadata, capabilities=capabilities)
    assert loops.run(check_minos_round_trip(client, request, depth=depth)) == response
    assert loops.run(check_minos_round_trip(client, request, depth=depth, between=copying_answers)) == response
    assert client.requests == [request, request]


def without_extensions(response):
    return response.replace(answers={key: answer.replace(extensions=None) for key, answer in response.answers.items()})


def outcome(response, other, edit):
    """What comes back when upstream middleware edits the answers, with those of a second call at hand."""
    client = OverMinos(ScriptedClient(other, response))
    calls = []
    recorded = UpstreamMiddleware(client, response=lambda found: calls.append(found) or found)
    loops.run(OverUpstream(recorded).ask("state", response.questions))
    edited = UpstreamMiddleware(client, response=lambda r: r.replace(answers=edit(r.answers, calls[0].answers)))
    return loops.run(OverUpstream(edited).evaluate(minos.DecisionRequest("state", response.questions)))


EDITS = [
    lambda answers, others: answers,
    lambda answers, others: others,
    lambda answers, others: answers[:1] + others[1:],
    lambda answers, others: type(answers)(others),
    lambda answers, others: copy.deepcopy(answers),
    lambda answers, others: pickle.loads(pickle.dumps(others)),
    lambda answers, others: answers[::-1],
    lambda answers, others: (answers[0].replace(additional_properties={"mine": 1}), *answers[1:]),
    lambda answers, others: answers[0].additional_properties.clear() or answers,
]


@pytest.mark.slow
@given(ms.question_sets().flatmap(lambda asked: st.tuples(ms.responses(asked), ms.responses(asked))))
def test_whatever_middleware_does_answers_come_back_as_if_each_were_converted(responses):
    response, other = map(without_extensions, responses)
    for edit in EDITS:
        converted = outcome(response, other, lambda *answers, edit=edit: list(edit(*answers)))
        assert outcome(response, other, edit) == converted
    untouched = outcome(response, other, EDITS[0])
    assert all(untouched[key] is answer for key, answer in response.answers.items())


@pytest.mark.slow
@given(ms.errors(), depths)
def test_a_minos_error_comes_back_the_same(error, depth):
    result = loops.run(check_minos_round_trip(ScriptedClient(error), MINOS_REQUEST, depth=depth, allow_failure=True))
    assert result == error
    assert result.exception is error.exception


@pytest.mark.slow
@given(us.requests(), ms.optional(us.options()), ms.optional(us.metadata()), depths, st.data())
def test_an_upstream_client_comes_back_the_same(request, options, metadata, depth, data):
    response = data.draw(us.responses(request))
    client = ScriptedUpstreamClient(response, metadata=metadata)
    assert loops.run(check_upstream_round_trip(client, request, options, depth=depth)) == response
    assert client.calls == [(request, options or upstream.DecisionOptions())]


@pytest.mark.slow
@given(us.exceptions(), depths)
def test_the_very_exception_comes_back(exception, depth):
    check = check_upstream_round_trip(
        ScriptedUpstreamClient(exception), UPSTREAM_REQUEST, depth=depth, allow_failure=True
    )
    assert loops.run(check) is exception


async def test_an_error_of_a_subclass_comes_back_equal():
    class OutOfQuota(minos.DecisionError):
        def __init__(self):
            super().__init__("rateLimited", "Out of quota.")

    result = await check_minos_round_trip(ScriptedClient(OutOfQuota()), MINOS_REQUEST, allow_failure=True)
    assert result == pickle.loads(pickle.dumps(OutOfQuota())) == minos.DecisionError("rateLimited", "Out of quota.")


async def test_an_exception_that_cannot_be_printed_comes_back():
    class Unprintable(Exception):
        def __str__(self):
            return self.missing

    exception = Unprintable()
    assert (
        await check_upstream_round_trip(ScriptedUpstreamClient(exception), UPSTREAM_REQUEST, allow_failure=True)
        is exception
    )


def using(usage):
    answers = [upstream.BinaryDecisionAnswer("q", 1)]
    client = ScriptedUpstreamClient(upstream.DecisionResponse(UPSTREAM_REQUEST, answers, None, usage))
    return check_upstream_round_trip(client, UPSTREAM_REQUEST)


async def test_numpy_counts_come_back_and_their_names_still_ignore_letter_case():
    response = await using(upstream.UsageDetails(*numpy.array([1, 2, 9, 4]), additional_counts={"Foo": numpy.int8(5)}))
    assert (response.usage.total_token_count, response.usage.additional_counts["FOO"]) == (9, 5)
    assert is_json(response.raw_representation.extensions)  # so a shared cache and a recording keep them


@pytest.mark.parametrize(
    "counts", [{"total_token_count": 9.5}, {"reasoning_token_count": "1"}, {"additional_counts": {"a": 0.5}}]
)
async def test_a_count_that_is_no_whole_number_is_refused_by_name(counts):
    with pytest.raises(Refused, match=f"{next(iter(counts))} must be an int"):
        await using(upstream.UsageDetails(1, 2, **counts))


async def test_options_of_a_dataclass_subclass_cross():
    @dataclasses.dataclass
    class Options(upstream.DecisionOptions):
        temperature: float = 0.0

    client = ScriptedUpstreamClient()
    await check_upstream_round_trip(client, UPSTREAM_REQUEST, Options())
    assert client.calls == [(UPSTREAM_REQUEST, upstream.DecisionOptions())]
    with pytest.raises(TypeError, match="options must be a DecisionOptions, not dict"):
        await OverMinos(ScriptedClient()).get_response(UPSTREAM_REQUEST, {"model_id": "m"})


async def test_an_option_that_is_our_key_in_another_case_never_takes_its_place():
    inner = ScriptedClient()
    request = MINOS_REQUEST.replace(retry_attempt=1, extensions={"upstream.properties": {"Minos.RetryAttempt": 7}})
    await OverUpstream(OverMinos(inner)).evaluate(request)
    assert inner.requests[0].retry_attempt == 1


@pytest.mark.parametrize("depth", [1, 2])
async def test_the_capabilities_of_a_users_client_are_checked_through_both_adapters(depth):
    crossed = client = ScriptedClient(capabilities=minos.DecisionCapabilities(max_questions=1))
    for _ in range(depth):
        crossed = OverUpstream(OverMinos(crossed))
    errors = []
    for asked in (client, crossed):
        with pytest.raises(minos.DecisionError) as raised:
            await asked.ask("state", {"a": minos.Noul("?"), "b": minos.Noul("?")})
        errors.append((raised.value.kind, [failure.rule for failure in raised.value.failures]))
    assert errors == [("unsupported", ["MIN202"])] * 2
    assert client.requests == []
