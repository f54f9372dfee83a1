"""The upstream JSON form: a text is refused as promised, or what it gives is written and read back the same."""

from minos_bridge import upstream
from tests.support.crossings import UPSTREAM_OPTIONS, shown_upstream

TYPES = [
    upstream.DecisionResponse,
    upstream.DecisionRequest,
    upstream.DecisionAnswer,
    upstream.DecisionQuestion,
    upstream.DecisionOptions,
    upstream.DecisionClientMetadata,
    upstream.UsageDetails,
]


def corpus():
    options, response = shown_upstream()
    metadata = upstream.DecisionClientMetadata("acme", "http://localhost", "m", upstream.DecisionKind)
    usage = upstream.UsageDetails(*range(9), {"extra": 1})
    request = response.request
    values = [response, request, *response.answers, *request.questions, options, UPSTREAM_OPTIONS, metadata, usage]
    for value in values:
        number = next(number for number, kind in enumerate(TYPES) if isinstance(value, kind))
        yield bytes([number]) + " ".join(upstream.to_json(value).split()).encode()
    yield b'\1{"State":{"a":1e-9,"a":0.10},"questions":[{"$type":"binary","ID":"q","instructions":"\\u0041"}]}'
    yield b'\2{"$type":"binary","trueProbability":"0.5","questionId":"q","precision":2}'


def check(data):
    kind = TYPES[data[0] % len(TYPES)] if data else TYPES[0]
    try:
        value = upstream.from_json(kind, data[1:])
    except (ValueError, TypeError, upstream.DecisionProtocolException):
        return
    try:
        text = upstream.to_json(value)
    except ValueError as error:  # reading is the more lenient
        assert ".NET" in str(error)
        return
    again = upstream.from_json(kind, text)
    assert again == value
    assert upstream.from_json(kind, upstream.to_json(again)) == value
    assert repr(value)
    if kind is upstream.DecisionRequest:
        assert value != value.replace(state={"a state": ["that", "no", "input", "has"]})
