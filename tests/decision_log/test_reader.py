"""Reading, on lines in Minos.NET's form."""

import gc
import json
import tracemalloc
from datetime import UTC, datetime

import pytest

from minos_bridge.decision_log import log_file, reader
from minos_bridge.minos import (
    Choice,
    ChoiceAnswer,
    DecisionCall,
    DecisionErrorKind,
    DecisionPath,
    DecisionRequest,
    DecisionUsage,
    Noul,
    NoulAnswer,
    QuestionRoute,
)
from minos_bridge.stages import DecisionRecorder, RecordingDecisionClient, ReplayDecisionClient, read_decisions
from minos_bridge.testing import ScriptedClient, respond

QUESTIONS = {"spam": Noul("Is it spam?"), "tone": Choice("Tone?", {"warm": "kind", "cold": None})}


def record(decision_id, state="it's", **members):
    return {
        "kind": "record",
        "version": 1,
        "decisionId": decision_id,
        "started": "2026-03-01T10:00:00.1234567+01:00",
        "latencyMs": 12.5,
        "provider": "typesafe",
        "usage": {"inputTokens": 7},
        "cached": False,
        "questions": {
            "spam": {"type": "noul", "instructions": "Is it spam?"},
            "tone": {"type": "choice", "instructions": "Tone?", "criteria": {"warm": "kind", "cold": None}},
        },
        "state": state,
        "imageCount": 0,
        "answers": [
            {"key": "spam", "kind": "noul", "probability": 0.25, "confidence": 0},
            {"key": "tone", "kind": "choice", "chosenIndex": 1, "confidence": 0.5, "probabilities": [0, 1]},
        ],
        **members,
    }


def signal(decision_id, name):
    head = {"kind": "outcome", "version": 1, "decisionId": decision_id}
    return {**head, "type": "signal", "source": "s", "at": "2026-03-01T11:00:00+00:00", "name": name}


def confirmed(decision_id, answers, **members):
    return {**signal(decision_id, None), "type": "confirmed", "confirmed": answers, **members}


def erasure(**members):
    return {"kind": "erasure", "version": 1, **members}


@pytest.fixture
def write(tmp_path):
    def write(*lines, start="", end="\n"):
        texts = (line if isinstance(line, str) else json.dumps(line).replace("'", "\\u0027") for line in lines)
        (tmp_path / "log").write_bytes((start + end.join(texts)).encode())
        return tmp_path / "log"

    return write


def summary(log):
    records = read_decisions(log, on_problem=pytest.fail)
    return [(each.decision_id, each.state, [outcome.name for outcome in each.outcomes]) for each in records]


def test_a_log_from_dotnet_opens_replays_and_is_erased(write):
    refusal = record("b", {"a": [1]}, answers=None, errorKind="Refused", refusedKeys=["tone"], version=2)
    log = write(record("a", unknown={"member": 1}, erasureKey="o'hara"), "", refusal, start="\ufeff", end="\r\n")
    first, second = read_decisions(log, on_problem=pytest.fail)
    assert (first.started, first.latency) == (datetime(2026, 3, 1, 9, 0, 0, 123456, UTC), 0.0125)
    assert first.result.answers == {"spam": NoulAnswer(0.25), "tone": ChoiceAnswer("cold", {"warm": 0, "cold": 1}, 0.5)}
    assert first.result.usage == DecisionUsage(7)
    assert second.result.kind is DecisionErrorKind.REFUSED
    assert [failure.question_key for failure in second.result.failures] == ["tone"]
    assert ReplayDecisionClient(log).ask_sync("it's", QUESTIONS) == first.result
    with DecisionRecorder(log) as recorder:
        assert recorder.erase_sync(erasure_key="o'hara") == 1
    assert summary(log) == [("b", {"a": [1]}, [])]


def test_a_path_from_dotnet_is_read(write):
    calls = [
        {"client": "down", "cached": False, "status": 1, "errorKind": "RateLimited"},
        {"client": "slow", "cached": False, "status": 2},
        {"client": "up", "model": "m", "usage": {"inputTokens": 7}, "cached": True},
    ]
    line = record("a", version=4, calls=calls)
    line["answers"][0].update(answeredBy="up", reason="FellBack", primaryCertainty=0.75)
    line["answers"][1].update(answeredBy="up", reason="Escalated", primaryCertainty=0.25, targetCertainty=0.5)
    four, three = read_decisions(write(line, {**line, "decisionId": "b", "version": 3, "calls": calls[2:]}))
    assert four.result.path == DecisionPath(
        [QuestionRoute("spam", "up", "fellBack", 0.75), QuestionRoute("tone", "up", "escalated", 0.25, 0.5)],
        [
            DecisionCall("down", "failed", error_kind=DecisionErrorKind.RATE_LIMITED),
            DecisionCall("slow", "notCalledNoTimeLeft"),
            DecisionCall("up", "answered", model="m", usage=DecisionUsage(7), is_cached=True),
        ],
    )
    assert three.result.path == DecisionPath(four.result.path.routes, four.result.path.calls[2:])


@pytest.mark.parametrize("separators", [(", ", ": "), (",", ":")])
def test_a_state_comes_back_with_its_own_numbers_and_repeated_names(write, separators):
    state = '{"a":1.10,"a":12345678901234567890.123456789,"imageCount":1}'
    (read,) = read_decisions(write(json.dumps(record("a", "STATE"), separators=separators).replace('"STATE"', state)))
    assert read.encoded_state.text == state


def test_the_same_request_again_replaces_the_earlier_record_and_keeps_its_outcomes(write):
    log = write(
        record("a", responseId="1"), signal("a", "x"), record("b"), record("a", responseId="2"), signal("a", "y")
    )
    assert summary(log) == [("b", "it's", []), ("a", "it's", ["x", "y"])]
    assert [each.result.id for each in read_decisions(log)] == [None, "2"]


@pytest.mark.parametrize("nearby", [0, 2**20])
def test_different_requests_or_callers_under_one_id_are_all_read(write, monkeypatch, nearby):
    monkeypatch.setattr(reader, "_NEARBY_BYTES", nearby)
    others = [
        {"state": "other"},
        {"requestedModel": "m"},
        {"imageHashes": ["1"]},
        {"imageHashes": ["2"]},
        {"caller": "c"},
    ]
    log = write(record("a"), *(record("a", **members) for members in others), signal("a", "x"))
    assert [names for _, _, names in summary(log)] == [["x"]] * 6


def counted(log):
    problems = []
    records = list(read_decisions(log, on_problem=problems.append))
    return [len(each.outcomes) for each in records], [problem.reason for problem in problems]


@pytest.mark.parametrize(
    ("answers", "reason"),
    [
        ({"spam": True, "MARKER": True}, "not asked"),
        ({"spam": 1}, "not a boolean"),
        ({"tone": "MARKER"}, "not one of the options"),
        ({"tone": 0}, "not one of the options"),
        ({"stars": 2}, "not one of the levels"),
        ({"stars": True}, "not one of the levels"),
    ],
)
def test_a_confirmation_that_does_not_fit_is_reported_and_not_counted(write, answers, reason):
    line = record("a", errorKind="Server")
    line["questions"]["stars"] = {"type": "score", "instructions": "Stars?", "criteria": ["one", "two"]}
    counts, (problem,) = counted(write(line, confirmed("a", answers), confirmed("a", {"tone": "cold", "stars": 1})))
    assert (counts, reason in problem, "MARKER" in problem) == ([1], True, False)


def test_a_confirmation_counts_for_the_one_decision_of_its_id_that_it_fits(write):
    spam_only = record("a", questions={"spam": {"type": "noul", "instructions": "Spam?"}}, errorKind="Server")
    counts, (problem,) = counted(
        write(spam_only, record("a"), confirmed("a", {"tone": "warm"}), confirmed("a", {"spam": True}))
    )
    assert (counts, "fits several" in problem) == ([0, 1], True)


def test_a_callers_outcome_counts_only_for_its_own_decision(write):
    log = write(
        record("a", caller="ann"),
        record("a", caller="bob"),
        record("b"),
        confirmed("a", {"spam": True}, caller="bob"),
        confirmed("a", {"spam": True}, caller="eve"),
        {**signal("a", "x"), "caller": "eve"},
        confirmed("b", {"spam": True}, caller="eve"),
    )
    assert counted(log) == (
        [0, 1, 0],
        ["It is an outcome that fits no decision of its id: the decision is not its caller's."] * 3,
    )


def test_a_shadow_from_dotnet_is_read_in_its_decisions_place(write):
    answers = record("")["answers"]
    answered = {"provider": "local", "servedModel": "m", "latencyMs": 250, "usage": {"cost": 0}, "answers": answers}
    failed = {
        "provider": "local",
        "requestedModel": "big",
        "latencyMs": 1,
        "errorKind": "Refused",
        "refusedKeys": ["tone"],
    }
    log = write(record("a"), record("b"), record("b", shadow=failed), signal("a", "x"), record("a", shadow=answered))
    a, b = read_decisions(log, on_problem=pytest.fail)
    assert (a.decision_id, len(a.outcomes), a.shadow.provider, a.shadow.latency) == ("a", 1, "local", 0.25)
    assert (a.shadow.result.answers, a.shadow.result.model) == (a.result.answers, "m")
    assert (b.shadow.requested_model, b.shadow.result.failures[0].question_key) == ("big", "tone")


def test_a_late_shadow_does_not_bring_back_a_replaced_record(write):
    shadow = {"provider": "local", "errorKind": "Timeout"}
    newer = record("a", responseId="newer", started="2026-03-02T00:00:00Z")
    (read,) = read_decisions(write(record("a"), newer, record("a", shadow=shadow)))
    assert (read.result.id, read.shadow) == ("newer", None)


def test_names_of_the_lines_own_members_may_occur_inside_it(tmp_path):
    nested = {"a": 1, "questions": {"q": {"type": "noul"}}, "state": "inner", "imageCount": 0}
    requests = [
        DecisionRequest(nested, QUESTIONS),
        DecisionRequest("outer", {**QUESTIONS, "state": Noul("?")}),
        DecisionRequest("outer", {"q": Noul(nested)}),
    ]
    responses = [respond(request, extensions=extensions) for request in requests for extensions in (None, nested)]
    with RecordingDecisionClient(ScriptedClient(*responses), tmp_path / "log") as client:
        for request in requests:
            client.evaluate_sync(request)
            client.evaluate_sync(request)
    records = list(read_decisions(tmp_path / "log", on_problem=pytest.fail))
    assert [each.result for each in records] == responses
    assert [each.state for each in records] == [nested] * 2 + ["outer"] * 4


def test_an_outcome_that_was_written_before_its_decision_is_kept(write):
    assert summary(write(signal("a", "early"), record("a"))) == [("a", "it's", ["early"])]


def test_an_erasure_line_removes_only_earlier_lines(write):
    log = write(
        record("a", erasureKey="k"),
        signal("a", "x"),
        record("b"),
        record("c", "kept", erasureKey="other"),
        erasure(erasureKey="k"),
        erasure(decisionId="b"),
        record("a", "again", erasureKey="k"),
    )
    assert summary(log) == [("c", "kept", []), ("a", "again", [])]


def test_each_bad_line_is_reported_by_number_and_never_quoted(write, caplog, monkeypatch):
    monkeypatch.setattr(log_file, "MAX_LINE_BYTES", 10_000)
    bad = [
        "MARKER",
        "[" * 5000,
        '["MARKER"]',
        {"kind": ["MARKER"]},
        record("a", "MARKER", version=99),
        record("a", "MARKER", version=True),
        record("a", "MARKER", answers=[]),
        record("a", "MARKER", errorKind="MARKER"),
        record("a", "MARKER", started="MARKER"),
        record("a", "MARKER", questions={"MARKER": {"type": "MARKER"}}),
        record("a", "MARKER", latencyMs=10**400),
        record("a", "MARKER" * 9000),
        record("a", None),
        record("a", "MARKER", shadow=["MARKER"]),
        record("a", "MARKER", caller=1),
        record("a", "MARKER", version=3, calls=[{"client": "MARKER", "cached": False}]),
        json.dumps(record("a", "MARKER", extensions={"a": "BIG"})).replace('"BIG"', "1e999"),
        record(["MARKER"]),
        signal("MARKER", "orphan"),
        {**signal("a", "x"), "type": "MARKER"},
        erasure(),
    ]
    log = write(record("a", "good"), *bad, record("b", "good"))
    problems = []
    assert [each.state for each in read_decisions(log, on_problem=problems.append)] == ["good", "good"]
    assert sorted(problem.line_number for problem in problems) == [*range(2, len(bad) + 2)]
    list(read_decisions(log))
    assert len(caplog.records) == len(bad)
    assert "MARKER" not in caplog.text + repr(problems)


@pytest.mark.slow
def test_memory_grows_by_under_50_bytes_a_line(write):
    def peak(count):
        log = write(*(line for n in range(count) for line in (record(f"{n:0200}"), signal(f"{n:0200}", "x"))))
        gc.collect()  # empties the interpreter's free lists, so that each run fills them once
        gc.disable()
        tracemalloc.start()
        try:
            assert sum(len(each.outcomes) for each in read_decisions(log)) == count
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
            gc.enable()

    assert peak(4100) - peak(2100) < 2 * 2000 * 50
