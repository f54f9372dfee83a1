"""The extension keys, both ways. The input is a JSON object that gives the keys of each place where they may be.

A `minos.` key is refused by name, or read; an `upstream.` key never fails a call. Either way, what one crossing
gives must then obey the laws, and must still have a JSON form.
"""

import json

from minos_bridge import OverMinos, OverUpstream, minos, upstream
from minos_bridge._core import loops
from minos_bridge._core.jsons import is_json, loads
from minos_bridge.testing import ScriptedClient, ScriptedUpstreamClient, check_minos_round_trip
from tests.support.crossings import MINOS_REQUEST, MINOS_RESPONSE, shown_upstream

OPTIONS, SHOWN = shown_upstream()
PLACES = ("request", "response", *MINOS_REQUEST.questions)


def corpus():
    yield json.dumps({"request": dict(OPTIONS.additional_properties)}).encode()
    on_answers = {answer.question_id: answer.additional_properties for answer in SHOWN.answers}
    yield json.dumps({"response": SHOWN.additional_properties, **on_answers}).encode()
    foreign = {"upstream.properties": {"theirs": 1}, "own": [1]}
    counts = {"totalBeyondInputAndOutput": 2, "reasoningTokenCount": 1, "additionalCounts": {"a": 1, "B": 2}}
    provenance = {"providerName": "acme", "providerUri": None, "precision": "HighPrecision"}
    absent = {"upstream.absent": ["minos.chosenLevel", "minos.probabilitySource", "minos.isCached"]}
    for place, members in [
        ("request", {"upstream.levelIds": {"s": ["lo", "hi"]}, "upstream.properties": {"Minos.Images": 1}, "own": 1}),
        ("response", {"upstream.usage": counts, "upstream.provenance": provenance, **absent, **foreign}),
        ("s", {"upstream.precision": "FourDecimalPlaces", "upstream.nullScore": True, **absent, **foreign}),
    ]:
        yield json.dumps({place: members}).encode()


def check(data):
    try:
        given = loads(data)
    except ValueError:
        return
    if isinstance(given, dict) and is_json(given, 64):
        on = {place: given[place] if isinstance(given.get(place), dict) else {} for place in PLACES}
        for trial in (in_the_options, on_an_upstream_response, on_a_minos_request, on_a_minos_response):
            loops.run(trial(on))


def is_named(message):
    return "The property 'minos." in message and message.endswith("is malformed.")


async def in_the_options(on):
    if len({key.upper() for key in on["request"]}) < len(on["request"]):
        return
    inner = ScriptedClient(minos.DecisionError("refused", "Only the request matters."))
    try:
        await OverMinos(inner).get_response(SHOWN.request, upstream.DecisionOptions(None, on["request"]))
    except upstream.DecisionClientException as exception:
        assert inner.requests or is_named(exception.message)


async def on_an_upstream_response(on):
    def reply(request, options):
        answers = [answer.replace(additional_properties=on[answer.question_id]) for answer in SHOWN.answers]
        return SHOWN.replace(request=request, answers=answers, additional_properties=on["response"])

    request = minos.DecisionRequest("s", {**MINOS_REQUEST.questions, "c": minos.Choice("?", ["a", "b", "c"])})
    client = OverUpstream(ScriptedUpstreamClient(reply))
    result = await client.evaluate(request)
    if isinstance(result, minos.DecisionError):
        assert is_named(result.message)
    elif not any("upstream." in json.dumps(members) for members in on.values()):
        await check_minos_round_trip(ScriptedClient(result, metadata=client.metadata), request)


async def on_a_minos_request(on):
    inner = ScriptedClient()
    request = MINOS_REQUEST.replace(extensions=on["request"])
    result = await OverUpstream(OverMinos(inner)).evaluate(request)
    assert isinstance(result, minos.DecisionResponse)
    assert inner.requests[0].replace(extensions=None) == request.replace(extensions=None)


async def on_a_minos_response(on):
    def reply(request):
        answers = {key: answer.replace(extensions=on[key]) for key, answer in MINOS_RESPONSE.answers.items()}
        return MINOS_RESPONSE.replace(questions=request.questions, answers=answers, extensions=on["response"])

    shown = await OverMinos(ScriptedClient(reply)).get_response(SHOWN.request)
    assert [answer.replace(additional_properties=None, precision=2) for answer in shown.answers[:2]] == [
        answer.replace(additional_properties=None) for answer in SHOWN.answers[:2]
    ]
    try:
        assert upstream.from_json(upstream.DecisionResponse, upstream.to_json(shown)) == shown
    except ValueError as error:
        assert "64 bits" in str(error) or ".NET" in str(error)
