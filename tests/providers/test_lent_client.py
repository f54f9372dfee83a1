# ruff: noqa: F811 (a fixture is imported, and then named as an argument)
"""What `http_client=` keeps of the caller's client."""

import asyncio

import httpx
import httpx2
import pytest

from minos_bridge import connect
from tests.support.http_stub import reply
from tests.support.providers import plain_environment, stub  # noqa: F401 (fixtures)
from tests.support.wire_cases import QUESTIONS, REQUEST, valid_body

pytestmark = pytest.mark.parametrize("library", [httpx, httpx2])


async def test_its_settings_and_hooks_apply_and_it_stays_open(library, stub):
    seen = []

    async def record(response):
        seen.append(await response.aread())

    settings = {"headers": {"x-team": "a"}, "cookies": {"own": "1"}, "timeout": 1e-9, "follow_redirects": True}
    async with library.AsyncClient(event_hooks={"response": [record]}, **settings) as lent:
        stub.script(reply(b"", 307, {"location": "/elsewhere", "set-cookie": "new=2"}))
        async with connect("systemone", base_url=stub.url, http_client=lent) as client:
            assert (await client.evaluate(REQUEST)).status_code == 307
            assert (await client.ask("hooked", QUESTIONS)).id == "hooked"
        assert (stub.requests[1].headers["x-team"], stub.requests[1].headers["cookie"]) == ("a", "own=1")
        assert (b"hooked" in seen[1], dict(lent.cookies), lent.is_closed) == (True, {"own": "1"}, False)
    async with connect("systemone", base_url=stub.url, http_client=lent, max_retries=0) as client:
        assert "the http_client is closed" in (await client.evaluate(REQUEST)).message


@pytest.mark.parametrize("kind", ["AsyncClient", "Client"])
def test_a_mock_transport_answers_and_its_own_failure_is_not_hidden(library, kind):
    bodies = [valid_body("systemone")]
    lent = getattr(library, kind)(transport=library.MockTransport(lambda _: library.Response(200, json=bodies.pop())))
    with connect("typesafe", api_key="k", http_client=lent) as client:
        assert client.evaluate_sync(REQUEST)["owed"].probability == 0.81
        with pytest.raises(IndexError):
            client.evaluate_sync(REQUEST)


def test_a_transport_of_the_callers_own_making_works_from_any_loop(library, stub):
    class Counting(library.AsyncHTTPTransport):
        calls = 0

        async def handle_async_request(self, request):
            self.calls += 1
            return await super().handle_async_request(request)

    lent = library.AsyncClient(transport=(counting := Counting()))
    with connect("systemone", base_url=stub.url, http_client=lent, max_retries=0) as client:
        ids = [asyncio.run(client.ask(state, QUESTIONS)).id for state in "ab"]
        assert ([*ids, client.ask_sync("c", QUESTIONS).id], counting.calls) == (["a", "b", "c"], 3)


async def test_closing_from_inside_a_call_leaves_no_stray_cancellation(library):
    async def close_and_answer(_):
        await client.aclose()
        return library.Response(200, json=valid_body("systemone"))

    lent = library.AsyncClient(transport=library.MockTransport(close_and_answer))
    client = connect("typesafe", api_key="k", http_client=lent)
    assert (await client.evaluate(REQUEST))["owed"].probability == 0.81
    await asyncio.sleep(0)
