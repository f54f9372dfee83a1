"""Any bytes as a decision log: reading, replaying and erasing never raise, and what is read is written back alike."""

from pathlib import Path

from minos_bridge.decision_log import erasure, lines
from minos_bridge.minos import DecisionClientMetadata, DecisionRequest
from minos_bridge.stages import ReplayDecisionClient, read_decisions
from tests.support.scratch import file_with

LOG = (Path(__file__).parents[1] / "fixtures/stored/decision-log-1.jsonl").read_bytes()


def corpus():
    rows = LOG.splitlines(keepends=True)
    erased = b'{"kind":"erasure","version":1,"erasureKey":"customer-1"}\n'
    calls = b'"version":4,"calls":[{"client":"c","cached":false,"status":1,"errorKind":"Server","usage":{"cost":1}}]'
    route = b'{"answeredBy":"c","reason":"FellBack","primaryCertainty":0.5,"key"'
    routed = rows[2].replace(b'"version":1', calls).replace(b'{"key"', route)
    return [LOG, *rows, rows[0] + rows[3] + erased, routed]


def read(path):
    return list(read_decisions(path, on_problem=lambda problem: None))


def check(data):
    path = file_with(data, "decisions.jsonl")
    records = read(path)
    ReplayDecisionClient(records)
    for record in records:
        call = lines.CallDetails(record.decision_id, None, 0.0, 0.0, DecisionClientMetadata("p"), False, False, None)
        line = lines.record_line(call, DecisionRequest(record.encoded_state, record.questions), record.result)
        line += b"".join(lines.outcome_line(record.decision_id, each) for each in record.outcomes)
        (again,) = read(file_with(line, "again.jsonl"))
        assert (again.encoded_state, again.questions) == (record.encoded_state, record.questions)
        assert (again.result, again.outcomes) == (record.result, record.outcomes)
    erasure.erase(str(path), "erasureKey", "customer-1")
    kept = [record for record in records if record.erasure_key != "customer-1"]
    assert read(path) == kept
