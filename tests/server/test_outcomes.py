"""Decision ids, and the true answers that callers post to them."""

import gzip
import json
from unittest.mock import AsyncMock

import httpx
import pytest

from minos_bridge import OverMinos, OverUpstream, connect
from minos_bridge.decision_log import log_file
from minos_bridge.minos import DecisionError, Noul
from minos_bridge.server import Caller, create_app, outcomes
from minos_bridge.stages import (
    DecisionClientBuilder,
    DecisionScope,
    DelegatingDecisionClient,
    RecordingDecisionClient,
    on_behalf_of,
    read_decisions,
)
from minos_bridge.testing import ScriptedClient
from tests.support.gateway import NOUL, RICH, body, send

QUESTIONS = {
    **NOUL,
    "team": {"type": "choice", "criteria": {"billing": None, "other": None}},
    "mood": {"type": "score", "criteria": ["calm", "angry"]},
}
TRUTH = {"q": True, "team": "billing", "mood": 1}
CALLERS = [Caller("ann", ["a"]), Caller("bob", ["b"])]


@pytest.fixture
async def pipeline(tmp_path):
    async with RecordingDecisionClient(ScriptedClient(), tmp_path / "log.jsonl") as pipeline:
        yield pipeline


@pytest.fixture
def app(pipeline):
    return create_app(pipeline, callers=CALLERS)


def full_disk(*_):
    raise OSError(28, "No space left on device")


async def decide(app, key="a", **members):
    return (await send(app, key, content=body(questions=QUESTIONS, **members))).headers["x-decision-id"]


async def post(app, key, decision_id, answers=TRUTH, **members):
    return await send(app, key, "/v1/outcomes", json.dumps({"decisionId": decision_id, "answers": answers, **members}))


def counted(pipeline, on_problem=pytest.fail):
    records = read_decisions(pipeline.recorder.path, on_problem=on_problem)
    return [(record.caller, [(outcome.source, outcome.answers) for outcome in record.outcomes]) for record in records]


@pytest.mark.parametrize("path", RICH)
async def test_every_dialect_gives_the_id_that_is_in_the_log(app, pipeline, path):
    reply = await send(app, "a", path, RICH[path])
    [record] = read_decisions(pipeline.recorder.path)
    assert reply.headers["x-decision-id"] == reply.json()["minos"]["decisionId"] == record.decision_id


async def test_a_caller_posts_to_its_own_decision_and_not_to_anothers(app, pipeline):
    own, other = await decide(app), await decide(app, "b")
    assert (await post(app, "a", own, source="desk")).json() == {"decisionId": own, "checked": True}
    made_up = own[:20] + other[20:]
    refusals = [await post(app, "a", wrong) for wrong in (other, made_up, "ticket-17", "")]
    assert {(reply.status_code, reply.text) for reply in refusals} == {(404, refusals[0].text)}
    assert (await post(app, None, own)).status_code == 401
    assert counted(pipeline) == [("ann", [("desk", TRUTH)]), ("bob", [])]


async def test_another_replica_takes_it_under_a_new_key_and_a_misfit_never_counts(app, pipeline):
    right, wrong, problems = await decide(app), await decide(app), []
    replica = create_app(pipeline, callers=[Caller("ann", ["new"])])
    for decision_id, answers in (right, TRUTH), (wrong, {"team": "sales"}):
        assert (await post(replica, "new", decision_id, answers)).json()["checked"] is False
    assert counted(pipeline, problems.append) == [("ann", [("gateway", TRUTH)]), ("ann", [])]
    assert "not one of the options" in problems[0].reason


async def test_an_outcome_goes_to_the_log_of_the_pipeline_that_answered(pipeline, tmp_path):
    async with RecordingDecisionClient(ScriptedClient(), tmp_path / "other.jsonl") as other:
        app = create_app(pipeline, pipelines={"other": other})
        assert (await post(app, None, await decide(app, None, model="other"))).status_code == 200
    assert (counted(pipeline), counted(other)) == ([], [(None, [("gateway", TRUTH)])])


async def test_a_site_that_names_its_own_callers_keeps_their_outcomes_apart(pipeline):
    app = create_app(pipeline, allow_anyone=True)
    with on_behalf_of("ann"):
        assert (await post(app, None, decision_id := await decide(app, None))).status_code == 200
    with on_behalf_of("bob"):
        assert (await post(app, None, decision_id)).status_code == 404
    assert counted(pipeline) == [("ann", [("gateway", TRUTH)])]


@pytest.mark.parametrize(
    ("members", "status", "words"),
    [
        ({"answers": {"no": True}}, 400, "not asked"),
        ({"answers": {"q": "yes"}}, 400, "not a boolean"),
        ({"answers": {"team": "sales"}}, 400, "not one of the options"),
        ({"answers": {"mood": 2}}, 400, "not one of the levels"),
        ({"answers": {"mood": -1}}, 400, "negative"),
        *[({"answers": {"q": wrong}}, 400, "'q' must be") for wrong in (0.5, None, [True])],
        ({"answers": {}}, 400, "empty"),
        ({"answers": [True]}, 400, "'answers'"),
        ({"source": 7}, 400, "'source'"),
        ({"source": "\ud83d"}, 400, "surrogate"),
        ({"caller": "bob"}, 400, "no member 'caller'"),
        ({"source": "x" * outcomes.MAX_OUTCOME_BYTES}, 413, "64 KiB"),
    ],
    ids=lambda item: str(item)[:30],
)
async def test_a_bad_outcome_is_refused_by_its_cause(app, pipeline, members, status, words):
    reply = await post(app, "a", await decide(app), **members)
    assert reply.status_code == status and words in reply.json()["error"]["message"]
    assert counted(pipeline) == [("ann", [])]


async def test_a_body_that_is_no_outcome_is_refused(app):
    for content in b"[]", b"{", b'{"answers": {"q": true}}', b'{"decisionId": "", "answers": {"q": true, "q": false}}':
        assert (await send(app, "a", "/v1/outcomes", content)).status_code == 400
    packed = gzip.compress(b" " * 1_000_000)
    assert (await send(app, "a", "/v1/outcomes", packed, content_encoding="gzip")).status_code == 413
    assert (await send(app, "a", "/v1/outcomes", method="GET")).status_code == 405


async def test_a_flood_of_outcomes_is_refused_for_that_caller_alone(app, monkeypatch):
    monkeypatch.setattr(outcomes, "MAX_OUTCOMES_PER_SECOND", 0.001)
    own, other = await decide(app), await decide(app, "b")
    replies = [await post(app, "a", own), await post(app, "a", own), await post(app, "b", other)]
    assert [reply.status_code for reply in replies] == [200, 429, 200] and replies[1].headers["retry-after"]


async def test_no_id_is_given_that_the_log_does_not_hold(tmp_path):
    class OwnScope(DelegatingDecisionClient):
        async def evaluate(self, request):
            with DecisionScope("ticket-17"):
                return await super().evaluate(request)

    def recorded(inner, **options):
        return DecisionClientBuilder(inner).use_recording(tmp_path / "log.jsonl", **options).build()

    for pipeline, status in (
        (ScriptedClient(), 200),
        (recorded(ScriptedClient(), redact=lambda state: None), 200),
        (recorded(ScriptedClient(DecisionError("server", "Down."))), 502),
        (OwnScope(recorded(ScriptedClient())), 200),
    ):
        async with pipeline:
            reply = await send(create_app(pipeline, callers=CALLERS), "a")
        assert reply.status_code == status and "x-decision-id" not in reply.headers and "decisionId" not in reply.text
    *_, last = read_decisions(tmp_path / "log.jsonl")
    assert (last.decision_id, last.caller) == ("ticket-17", "ann")


@pytest.mark.parametrize("headers", [{}, {"Prefer": "minos-decision-id"}])
async def test_our_client_gets_an_equal_response_unless_it_asks_for_the_id(app, pipeline, headers):
    async with httpx.AsyncClient(transport=httpx.ASGITransport(app)) as http:
        client = connect("systemone", base_url="http://localhost", api_key="a", headers=headers, http_client=http)
        async with OverUpstream(OverMinos(client)) as crossed:
            response = await crossed.ask("Late.", {"q": Noul("Urgent?")})
    [record] = read_decisions(pipeline.recorder.path)
    assert response == record.result.replace(extensions={"minos.decisionId": record.decision_id} if headers else None)


async def test_the_outcome_that_meets_a_full_disk_first_is_not_said_to_be_in_the_log(app, pipeline, monkeypatch):
    decision_id = await decide(app)
    with monkeypatch.context() as patch:
        patch.setattr(log_file, "append", full_disk)
        assert (await post(app, "a", decision_id)).status_code == 503


async def test_a_log_that_cannot_be_written_at_shutdown_is_one_line_and_no_traceback(pipeline, monkeypatch):
    app, received, sent = create_app(pipeline, callers=CALLERS, close_clients=True), AsyncMock(), AsyncMock()
    with monkeypatch.context() as patch:
        patch.setattr(log_file, "append", full_disk)
        await decide(app)
        await app({"type": "lifespan"}, received, sent)
    await pipeline.recorder.flush()
    message = "The gateway's clients did not close cleanly: [Errno 28] No space left on device"
    sent.assert_awaited_with({"type": "lifespan.shutdown.failed", "message": message})
