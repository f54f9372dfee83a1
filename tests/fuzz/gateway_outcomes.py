"""A true answer posted to the gateway: it is refused and leaves no trace, or it is read back from the log as sent."""

import json

from minos_bridge._core import loops
from minos_bridge.minos import Choice, Noul, QuestionSet, Score
from minos_bridge.server.outcomes import Outcomes
from minos_bridge.server.reply import Rejection
from minos_bridge.stages import DecisionScope, RecordingDecisionClient, on_behalf_of, read_decisions
from minos_bridge.testing import ScriptedClient
from tests.support.scratch import file_with

QUESTIONS = QuestionSet({"q": Noul("?"), "team": Choice("?", ["billing", "other"]), "mood": Score("?", ["a", "b"])})
OUR_ID = b"$ID"  # stands for the id of the one decision in the log


def corpus():
    start = b'{"decisionId": "%b", "answers": ' % OUR_ID
    yield start + b'{"q": true, "team": "billing", "mood": 1}, "source": "desk"}'
    yield start + b'{"q": false}}'
    yield start + b'{"team": "sales", "mood": 2}, "source": null}'
    yield b'{"decisionId": "dec_%b", "answers": {"q": true}}' % (b"0" * 52)


async def post(path, data):
    """The reply's status."""
    async with RecordingDecisionClient(ScriptedClient(), path) as pipeline:
        outcomes = Outcomes({"main": pipeline})
        decision_id = outcomes.new_id("ann", "main", QUESTIONS)
        with on_behalf_of("ann"), DecisionScope(decision_id):
            await pipeline.ask("state", QUESTIONS)
        try:
            return (await outcomes.post("ann", {}, data.replace(OUR_ID, decision_id.encode()))).status
        except Rejection as rejection:
            return rejection.reply.status


def check(data):
    path, problems = file_with(b"", "outcomes.jsonl"), []
    status = loops.run(post(path, data))
    (record,) = read_decisions(path, on_problem=problems.append)
    assert not problems
    if status != 200:
        assert status in (400, 404, 413) and not record.outcomes
        return
    sent, (outcome,) = json.loads(data.decode("utf-8-sig")), record.outcomes
    assert (outcome.answers, outcome.source) == (sent["answers"], sent.get("source") or "gateway")
