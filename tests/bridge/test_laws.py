"""Both laws, over every type. MINOS_BRIDGE_EXAMPLES sets the number of examples."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from minos_bridge import minos, upstream
from minos_bridge._core import blocking
from minos_bridge.testing import (
    ScriptedClient,
    ScriptedUpstreamClient,
    check_minos_round_trip,
    check_upstream_round_trip,
)
from minos_bridge.testing import strategies as ms
from minos_bridge.testing import upstream_strategies as us

pytestmark = pytest.mark.timeout(0)

depths = st.integers(1, 10)


@given(ms.requests(), ms.optional(ms.metadata()), ms.optional(ms.capabilities()), depths, st.data())
def test_a_minos_client_comes_back_the_same(request, metadata, capabilities, depth, data):
    response = data.draw(ms.responses(request.questions))
    client = ScriptedClient(response, metadata=metadata, capabilities=capabilities)
    assert blocking.run(check_minos_round_trip(client, request, depth=depth)) == response
    assert client.requests == [request]


@given(ms.errors(), depths)
def test_a_minos_error_comes_back_the_same(error, depth):
    request = minos.DecisionRequest("state", {"q": minos.Noul("?")})
    result = blocking.run(check_minos_round_trip(ScriptedClient(error), request, depth=depth))
    assert result == error
    assert result.exception is error.exception


@given(us.requests(), ms.optional(us.options()), ms.optional(us.metadata()), depths, st.data())
def test_an_upstream_client_comes_back_the_same(request, options, metadata, depth, data):
    response = data.draw(us.responses(request))
    client = ScriptedUpstreamClient(response, metadata=metadata)
    assert blocking.run(check_upstream_round_trip(client, request, options, depth=depth)) == response
    assert client.calls == [(request, options or upstream.DecisionOptions())]


@given(us.exceptions(), depths)
def test_the_very_exception_comes_back(exception, depth):
    request = upstream.DecisionRequest("state", [upstream.BinaryDecisionQuestion("q", "?")])
    assert blocking.run(check_upstream_round_trip(ScriptedUpstreamClient(exception), request, depth=depth)) is exception
