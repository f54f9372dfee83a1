"""Any bytes as a decision log: only another encoding is refused, and what is read is written back alike."""

import re
from pathlib import Path

from minos_bridge.decision_log import erasure, lines
from minos_bridge.minos import DecisionRequest
from minos_bridge.stages import ReplayDecisionClient, read_decisions
from tests.support.scratch import file_with

LOG = (Path(__file__).parents[1] / "fixtures/stored/decision-log-1.jsonl").read_bytes()
STARTS = rb"\x1f\x8b|BZh|\xfd7zXZ|\(\xb5/\xfd|PK|\xff\xfe|\xfe\xff"
LATER_START = re.compile(rb"\n(\xef\xbb\xbf|%b)" % STARTS)


def corpus():
    rows = LOG.splitlines(keepends=True)
    erased = b'{"kind":"erasure","version":1,"erasureKey":"customer-1"}\n'
    calls = b'"version":4,"calls":[{"client":"c","cached":false,"status":1,"errorKind":"Server","usage":{"cost":1}}]'
    route = b'{"answeredBy":"c","reason":"FellBack","primaryCertainty":0.5,"key"'
    routed = rows[2].replace(b'"version":1', calls).replace(b'{"key"', route)
    shadow = b'"caller":"c","shadow":{"provider":"p","latencyMs":1,"errorKind":"Timeout"},"started"'
    shadowed = rows[0] + rows[0].replace(b'"started"', shadow) + rows[3].replace(b'"source"', b'"caller":"c","source"')
    dotnet = rows[2].replace(b',"imageCount":0', b"").replace(b'."}', b'.","imageCount":0}')
    return [LOG, *rows, shadowed, dotnet, rows[0] + rows[3] + erased, routed]


def read(path):
    return list(read_decisions(path, on_problem=lambda problem: None))


def check(data):
    path = file_with(data, "decisions.jsonl")
    try:
        records = read(path)
    except ValueError:
        assert re.match(STARTS, data)
        return
    ReplayDecisionClient(records)
    for record in records:
        request = DecisionRequest(record.encoded_state, record.questions)
        ids = record.decision_id, None, record.caller
        call = lines.RecordedCall(*ids, 0, 0, lines.UNKNOWN, False, False, None, request, record.result)
        line = lines.record_line(call, record.shadow).data
        line += b"".join(lines.outcome_line(record.decision_id, None, outcome).data for outcome in record.outcomes)
        (again,) = read(file_with(line, "again.jsonl"))
        assert (again.encoded_state, again.questions) == (record.encoded_state, record.questions)
        assert (again.result, again.outcomes) == (record.result, record.outcomes)
        assert (again.caller, again.shadow is None) == (record.caller, record.shadow is None)
    erasure.erase(str(path), "erasureKey", "customer-1")
    if LATER_START.search(data):  # such a line is bad, but has a meaning once it has become the first
        return
    # An outcome goes if it has the key, or shares its id with a line that has.
    kept = [record._replace(outcomes=()) for record in records if record.erasure_key != "customer-1"]
    assert [record._replace(outcomes=()) for record in read(path)] == kept
