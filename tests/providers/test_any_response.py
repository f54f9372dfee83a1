# ruff: noqa: F811 (a fixture is imported, and then named as an argument)
"""No status, headers or bytes make `evaluate` raise, hang, or give an answer that breaks the rules."""

import json
import math
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from minos_bridge.minos import DecisionError, json_form
from tests.support.http_stub import reply
from tests.support.providers import KEY, client_for, plain_environment, stub  # noqa: F401 (fixtures)
from tests.support.wire_cases import CASES, REQUEST, check_outcome, decode, valid_bodies, valid_body

ODD = [None, True, 0, 1, -1, 2, 0.5, 1.5, 10**400, math.nan, math.inf, "", "0", "refusal", "choice", "\ud800", [], {}]
NAMES = "error errors detail message code loc type minos response answers probabilities value confidence usage cost id"
values = st.recursive(
    st.sampled_from(ODD) | st.floats(0, 1) | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(NAMES.split()), inner, max_size=3),
    max_leaves=5,
)
HEADERS = [
    "retry-after",
    "retry-after-ms",
    "x-request-id",
    "content-type",
    "content-encoding",
    "location",
    "set-cookie",
]


def places(item):
    """Every container in a JSON value, with each of its keys."""
    for key in item if isinstance(item, dict) else range(len(item)) if isinstance(item, list) else ():
        yield item, key
        yield from places(item[key])


@pytest.mark.parametrize("wire", CASES)
def test_any_odd_value_in_any_place(wire):
    outcomes = set()
    for body in valid_bodies(wire):
        for holder, key in [*places(body)]:
            kept = holder[key]
            for holder[key] in ODD:
                check_outcome(result := decode(wire, body))
                outcomes.add(type(result))
            holder[key] = kept
    assert len(outcomes) == 2


@pytest.mark.parametrize("wire", CASES)
@given(data=st.data(), status=st.sampled_from([200, 200, 400]) | st.integers(100, 999))
@pytest.mark.slow
def test_any_json_status_and_headers(wire, data, status):
    body = data.draw(st.sampled_from([*valid_bodies(wire)]))
    for _ in range(data.draw(st.integers(0, 3))):
        spots = [*places(body), *((body, name) for name in NAMES.split())]
        holder, key = spots[data.draw(st.integers(0, len(spots) - 1))]
        holder[key] = json.loads(json.dumps(data.draw(values)))
    headers = data.draw(st.dictionaries(st.sampled_from(HEADERS), st.text(st.characters(), max_size=8), max_size=3))
    check_outcome(decode(wire, body, status, headers))


def damaged(chance):
    """A whole HTTP response with a few things wrong, at any level."""
    odd = [
        "",
        "gzip",
        "br",
        "1.5",
        "\xff\xfe",
        "http://[",
        "http://\xe9..test",
        "//xn--",
        "a=b; Expires=x; Max-Age=",
        KEY,
    ]
    headers = {name: chance.choice(odd) for name in chance.sample(HEADERS, chance.randrange(3))}
    headers |= chance.choice([{}] * 6 + [{"transfer-encoding": "chunked"}, {"upgrade": "x", "connection": "upgrade"}])
    status = chance.choice([200] * 6 + [0, 100, 101, 204, 302, 304, 307, 429, 500, 999])
    data = bytearray(reply(valid_body("systemone"), status, {**headers, "Connection": "close"}))
    for _ in range(chance.choice([0, 0, 1, 1, 3])):
        start = chance.randrange(len(data) + 1)
        noise = chance.choice([chance.randbytes(1), b"9", b"\r\n", b"x" * 70_000])
        data[start : start + chance.choice([0, 1, 1, 1, 10_000])] = noise
    return bytes(data)


@pytest.mark.slow
async def test_any_bytes_over_a_socket(client_for, stub):
    chance, client, outcomes = random.Random(3), client_for(timeout=30), set()
    for _ in range(150):
        data = damaged(chance)
        stub.default = lambda received, data=data: received.socket.sendall(data)  # and then the connection closes
        result = await client.evaluate(REQUEST)
        check_outcome(result)
        outcomes.add(result.kind if isinstance(result, DecisionError) else "answered")
        assert not isinstance(result, DecisionError) or KEY not in str(json_form.error_to_json(result))
    assert outcomes >= {"answered", "network", "invalidResponse", "http"}
    assert "timeout" not in outcomes
