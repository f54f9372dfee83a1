"""Markers are planted wherever content can be, and none may reach a log, a span or a metric."""

import logging

import pytest

from minos_bridge import OverUpstream, connect
from minos_bridge.minos import Choice, Criterion, DecisionError, DecisionRequest, Noul, NoulAnswer, Score
from minos_bridge.stages import DecisionClientBuilder
from minos_bridge.testing import ScriptedClient, ScriptedUpstreamClient
from minos_bridge.upstream import DecisionClientException
from tests.support.http_stub import HttpStub, answer_system_one, reply
from tests.support.telemetry import Telemetry

REQUEST = DecisionRequest(
    {"MARKER name": "MARKER state"},
    {
        "MARKER a": Noul("MARKER instructions", "MARKER yes", "MARKER no"),
        "MARKER b": Choice("MARKER which", {"MARKER answer": Criterion("MARKER d", ["MARKER e"]), "MARKER 2": None}),
        "MARKER c": Score("MARKER how", ["MARKER low", "MARKER high"]),
    },
    extensions={"MARKER key": "MARKER value"},
)


@pytest.fixture
def observed(caplog):
    """Builds pipelines of every stage that reports, and afterwards searches all that they reported."""
    caplog.set_level(logging.DEBUG)
    seen = Telemetry()

    def around(make):
        builder = DecisionClientBuilder(make()).use_open_telemetry(**seen.providers).use_logging()
        builder.use_escalation(make(), default_threshold=1, close_target=True).use_fallback(make(), close_steps=True)
        return builder.use_retries(initial_backoff=0.001).build()

    yield around
    records = caplog.get_records("call")
    reported = {
        "logs": [(logging.Formatter().format(record), vars(record)) for record in records],
        "spans": [span.to_json() for span in seen.spans()],
        "metrics": [metric.to_json() for metric in seen.metrics().values()],
    }
    assert any(hasattr(record, "event_id") for record in records)
    for place, content in reported.items():
        assert content, place
        assert "marker" not in str(content).lower(), place


def echo(status):
    return lambda received: reply(
        {"error": {"message": f"MARKER {received.headers} {received.body}"}}, status, {"x-note": "MARKER header"}
    )


@pytest.mark.parametrize(
    "script",
    [
        [answer_system_one],
        [echo(529), answer_system_one, echo(401)],
        [echo(500)],
        [echo(400)],
        [echo(200)],
        [reply({"answers": {"MARKER a": {"type": "MARKER type"}}})],
        [b"MARKER is no HTTP\r\n\r\n"],
    ],
)
async def test_over_a_server_that_echoes(observed, script):
    with HttpStub(default=script[-1]) as stub:
        stub.script(*script)
        async with observed(
            lambda: connect("typesafe", base_url=f"{stub.url}/MARKER", api_key="MARKER-key", initial_backoff=0.001)
        ) as client:
            await client.evaluate(REQUEST)
    assert b"MARKER state" in stub.requests[0].body


async def test_errors_answers_and_exceptions_that_quote_content(observed):
    error = DecisionError("server", "MARKER", detail={"MARKER": 1}, exception=OSError("MARKER"))
    assert await observed(lambda: ScriptedClient(error)).evaluate(REQUEST) is error

    answers = {"MARKER a": NoulAnswer(0.5, extensions={"MARKER": "MARKER"})}
    assert (await observed(lambda: ScriptedClient(answers)).evaluate(REQUEST))["MARKER b"].choice == "MARKER answer"

    failing = observed(lambda: OverUpstream(ScriptedUpstreamClient(DecisionClientException("MARKER", True))))
    assert (await failing.evaluate(DecisionRequest("MARKER", {"a": Noul("MARKER")}))).message == "MARKER"

    with pytest.raises(ValueError, match="MARKER"):
        await observed(lambda: ScriptedClient(ValueError("MARKER"))).evaluate(REQUEST)
