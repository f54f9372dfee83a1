"""The files that `report` reads. The first byte picks the name, and whether the questions are given.

Any file, beside a data set, is refused with a message that names one of the two, or gives runs that can be reported on.
"""

import tempfile
from pathlib import Path

from minos_bridge.evaluation import build_report
from minos_bridge.evaluation.labelled import Reading
from minos_bridge.evaluation.sources import read_runs, with_names
from minos_bridge.minos import Choice, Noul, QuestionSet, Score

QUESTIONS = QuestionSet({"u": Noul("?"), "t": Choice("?", ["a", "b"]), "m": Score("?", ["1", "2"])})
OWN = b'{"u":{"type":"noul"},"t":{"type":"choice","criteria":["a","b"]},"m":{"type":"score","criteria":["1","2"]}}'
DATA_SET = b'{"id":"x","state":"s","questions":%b,"expected":{"u":true,"t":"a","m":0}}' % OWN


def corpus():
    table = (
        b"id,text,u,t,answer.u.probability,answer.t,answer.t.confidence,answer.t.probabilities,m,m.expected,"
        b"m.probabilities,m.answered_by,m.reason,model,call.latency_ms,call.input_tokens,call.cost,call.cached,error\n"
        b'x,s,yes,A,0.9,a,0.6,"{""a"":0.6,""b"":0.4}",2,0.7,"[0.3,0.7]",big,escalated,m1,12,5,0.1,false,\n'
        b"y,s,no,,,,,,,,,,,,3,,,,Timeout: late\n"
        b'z,s,,b,"0,2",b,1,"{\'a\': 0, \'b\': 1}",1,0,"[1,0]",primary,targetFailed,m1,,,,true,\n'
    )
    yield b"0" + table
    yield b"1" + table
    yield (
        b'2{"id":"x","state":"s","questions":%b,"expected":{"m":1},"u.probability":0.5,"u.source":"logprobs",' % OWN
        + (
            b'"t":"a","t.probabilities":{"a":1,"b":0},"m":"1","m.confidence":1,"m.answered_by":"p","call.cached":false,'
            b'"call.path":{"routes":[{"key":"m","answeredBy":"p","reason":"escalated","primaryCertainty":0.5}],'
            b'"calls":[{"clientName":"p","status":"answered","isCached":false,"model":"m"}]}}\n'
        )
    )
    yield (
        b'2{"kind":"minos-run","version":1,"itemCount":2}\n'
        b'{"id":"x","latencyMs":5,"cached":false,"model":"m","inputTokens":1,"cost":null,"answers":{'
        b'"u":{"kind":"noul","probability":0.5},"t":{"kind":"choice","value":"a","confidence":1},'
        b'"m":{"kind":"score","value":1,"confidence":0.5}}}\n{"id":"x","error":{"kind":"Timeout"}}\n'
    )
    yield (
        b'2{"kind":"record","version":1,"decisionId":"x","started":"2026-01-01T00:00:00Z","provider":"p",'
        b'"usage":{"inputTokens":1},"answers":[{"key":"u","kind":"noul","probability":0.5}],'
        b'"shadow":{"provider":"q","errorKind":"Timeout"},"questions":{"u":{"type":"noul"}},"state":"s"}\n'
        b'{"kind":"outcome","version":1,"decisionId":"x","source":"d","at":"2026-01-01T00:00:00Z","type":"confirmed",'
        b'"confirmed":{"u":true}}\n'
    )


def check(data):
    if not data:
        return
    with tempfile.TemporaryDirectory() as folder:
        path, data_set = Path(folder, "in.jsonl" if data[0] & 2 else "in.csv"), Path(folder, "set.jsonl")
        path.write_bytes(data[1:])
        data_set.write_bytes(DATA_SET)
        reading = Reading(questions=QUESTIONS if data[0] & 1 else None, show_states=True)
        try:
            runs = read_runs(with_names([path, data_set]), reading)
        except ValueError as error:
            assert folder in str(error), error
        else:
            report = build_report(runs, show_states=True)
            assert str(report) and report.to_json()["runs"]
