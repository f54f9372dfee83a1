"""Every extension key is needed, and the law checks notice when one goes missing."""

import pytest

from minos_bridge import OverMinos, OverUpstream, upstream
from minos_bridge.bridge import keys
from minos_bridge.testing import (
    LawBroken,
    Refused,
    ScriptedClient,
    ScriptedUpstreamClient,
    check_minos_round_trip,
    check_upstream_round_trip,
)
from tests.support.crossings import (
    MINOS_REQUEST,
    MINOS_RESPONSE,
    UPSTREAM_OPTIONS,
    UPSTREAM_REQUEST,
    UPSTREAM_RESPONSE,
    shown_upstream,
)
from tests.support.middleware import MinosMiddleware, UpstreamMiddleware


def without(members, key):
    return {name: item for name, item in (members or {}).items() if name != key}


def minos_trip(key):
    def options(given):
        given.additional_properties = without(given.additional_properties, key)
        return given

    def strip(value):
        return value.replace(additional_properties=without(value.additional_properties, key))

    def response(given):
        return strip(given).replace(answers=[*map(strip, given.answers)])

    def between(inner):
        return UpstreamMiddleware(inner, options=options, response=response)

    return check_minos_round_trip(ScriptedClient(MINOS_RESPONSE), MINOS_REQUEST, between=between)


def upstream_trip(key):
    def strip(value):
        return value.replace(extensions=without(value.extensions, key))

    def result(given):
        return strip(given).replace(answers={name: strip(answer) for name, answer in given.answers.items()})

    def reply(request, options):
        (question,) = request.questions
        answer = UPSTREAM_RESPONSE.answers[0].replace(probabilities=dict(zip(question.ids, [0.25, 0.75], strict=True)))
        return UPSTREAM_RESPONSE.replace(request=request, answers=[answer])

    def between(inner):
        return MinosMiddleware(inner, request=strip, result=result)

    return check_upstream_round_trip(ScriptedUpstreamClient(reply), UPSTREAM_REQUEST, UPSTREAM_OPTIONS, between=between)


async def test_with_no_key_dropped_both_laws_hold():
    assert await minos_trip("none") == MINOS_RESPONSE
    assert await upstream_trip("none") == UPSTREAM_RESPONSE


@pytest.mark.parametrize("key", keys.ALL)
async def test_dropping_any_key_breaks_a_law(key):
    # Without its confirmation the request is intact, and the adapter refuses to vouch for the answer.
    with pytest.raises(Refused if key == keys.EXTRAS_READ else LawBroken):
        await (minos_trip if key.startswith("minos.") else upstream_trip)(key)


async def test_a_broken_law_names_the_member_and_not_its_value():
    with pytest.raises(LawBroken, match=r"^The round trip changed result\.answers\['s'\]\.level\.$"):
        await minos_trip(keys.CHOSEN_LEVEL)


async def test_ten_crossings_look_like_one():
    seen = []
    client = ScriptedClient(MINOS_RESPONSE)
    for _ in range(10):
        client = OverUpstream(UpstreamMiddleware(OverMinos(client), options=lambda o: seen.append(o) or o))
    await client.evaluate(MINOS_REQUEST)
    assert len(seen) == 10
    assert all(options == seen[0] for options in seen)

    seen = []
    client = ScriptedUpstreamClient(UPSTREAM_RESPONSE)
    for _ in range(10):
        client = OverMinos(MinosMiddleware(OverUpstream(client), result=lambda r: seen.append(r) or r))
    await client.get_response(UPSTREAM_REQUEST, UPSTREAM_OPTIONS)
    assert len(seen) == 10
    assert all(response == seen[0] for response in seen)


def test_everything_that_over_minos_writes_is_json():
    seen = shown_upstream()
    assert [upstream.from_json(type(value), upstream.to_json(value)) for value in seen] == seen


async def test_both_laws_hold_when_the_upstream_side_travels_as_json():
    def through_json(value):
        return upstream.from_json(type(value), upstream.to_json(value))

    def between(inner):
        return UpstreamMiddleware(inner, request=through_json, options=through_json, response=through_json)

    assert (
        await check_minos_round_trip(ScriptedClient(MINOS_RESPONSE), MINOS_REQUEST, between=between) == MINOS_RESPONSE
    )
