"""Erasure: every byte goes, in flight or rotated away too, and writers go on meanwhile."""

import asyncio
import bz2
import gzip
import lzma
import os
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from minos_bridge.decision_log import erasure, log_file
from minos_bridge.minos import Noul
from minos_bridge.stages import DecisionRecorder, DecisionScope, RecordingDecisionClient, read_decisions
from minos_bridge.testing import ScriptedClient, respond
from tests.support.decision_log import posix_only, record, states
from tests.support.storage import ask, numbered, start_python


@pytest.fixture
def log(tmp_path):
    return tmp_path / "logs" / "decisions.jsonl"


def erase(path, key="k"):
    with DecisionRecorder(path) as recorder:
        return recorder.erase_sync(erasure_key=key)


def complain(path, decision_id, note="SECRET", **options):
    """Through a new recorder, which as another process would has seen none of the decisions."""
    with DecisionRecorder(path) as recorder:
        recorder.signal_sync(decision_id, "complained", source="mail", note=note, **options)


def during_the_copy(monkeypatch, action):
    """Run `action` once, when an erasure has copied the log and is about to swap the copy in."""
    actions, fsync = [action], os.fsync

    def hooked(descriptor):
        if actions:
            actions.pop()()
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", hooked)


def test_a_line_cut_anywhere_costs_that_line_alone_and_can_be_erased(log):
    with RecordingDecisionClient(numbered(), log) as client:
        record(client, "SECRET, and more", key="k")
        client.recorder.flush_sync()
        whole = log.read_bytes()
        for cut in (1, 40, whole.index(b"erasureKey") + 16, len(whole) // 2, len(whole) - 8, len(whole) - 2):
            log.write_bytes(whole[:cut])
            record(client, "next")
            client.recorder.flush_sync()
            problems = []
            assert [each.state for each in read_decisions(log, on_problem=problems.append)] == ["next"]
            assert [problem.line_number for problem in problems] == [1]
            client.recorder.erase_sync(erasure_key="k")
            assert b"SECRET" not in log.read_bytes()
            assert b'"next"' in log.read_bytes()


def test_erasure_leaves_no_byte_of_the_decisions_and_every_byte_of_the_rest(log):
    with RecordingDecisionClient(numbered(), log) as client:
        recorder = client.recorder
        record(client, {"erasureKey": "k", "decisionId": "SECRET-1"}, "kept", key="k2")
        recorder.signal_sync("kept", "liked", source="app")
        recorder.flush_sync()
        with log.open("ab") as file:
            file.write(b"not a line of ours\n")
        kept = log.read_bytes()
        with log.open("ab") as file:
            file.write(b'\x00\x00"erasureKey":"k","state":"SECRET"}\n')
        log.with_name(log.name + ".erasing").write_bytes(b"SECRET, from an erasure that was killed")
        record(client, "SECRET", "SECRET-1", key="k")
        record(client, "SECRET", "SECRET-2", key="k")
        record(client, "SECRET", "SECRET-3")
        for decision in ("SECRET-1", "SECRET-3"):
            recorder.signal_sync(decision, "complained", source="mail", note="SECRET")
        assert recorder.erase_sync(erasure_key="k") == 2
        assert recorder.erase_sync(decision_id="SECRET-3") == 1
        assert recorder.erase_sync(erasure_key="k") == 0
    files = {each.name: each.read_bytes() for each in log.parent.iterdir()}
    assert b"SECRET" not in files.pop(log.name + ".lock")
    assert files == {log.name: kept}


async def test_erasure_reaches_calls_in_flight_but_no_later_call(log):
    async def held(request):
        await answer.wait()
        return respond(request)

    async def call(state, key):
        with DecisionScope(state, erasure_key=key):
            await client.evaluate(ask(state))

    answer = asyncio.Event()
    async with RecordingDecisionClient(ScriptedClient(held), log) as client, DecisionRecorder(log) as other:
        calls = asyncio.gather(call("SECRET-1", "k"), call("SECRET-2", None), call("kept", "k2"))
        await asyncio.sleep(0)
        assert (await other.erase(erasure_key="k"), await other.erase(decision_id="SECRET-2")) == (0, 0)
        answer.set()
        await calls
        await call("later", "k")
    assert states(log) == ["kept", "later"]


async def test_erasure_reaches_the_lines_that_another_recorder_holds_back(log, monkeypatch):
    def full_disk(path, data):
        raise OSError("full")

    async with RecordingDecisionClient(numbered(), log) as client:
        record(client, "SECRET", "written", key="k")
        with monkeypatch.context() as patch:
            patch.setattr(log_file, "append", full_disk)
            record(client, "SECRET", "queued", key="k")
            other = DecisionRecorder(log)
            for recorder, decision_id in ((other, "written"), (client.recorder, "queued")):
                await recorder.signal(decision_id, "complained", source="mail", note="SECRET")
            assert erase(log) == 1
        await other.aclose()
    assert log.read_bytes() == b""


def test_an_erasures_note_is_removed_when_it_is_old(log, monkeypatch):
    monkeypatch.setattr(erasure, "NOTE_SECONDS", -1)
    with DecisionRecorder(log) as recorder:
        for key in "abc":
            recorder.erase_sync(erasure_key=key)
    assert log.with_name(log.name + ".lock").read_bytes().count(b"\n") == 1


@posix_only
def test_erasure_through_a_link_reaches_the_file(log, tmp_path):
    with RecordingDecisionClient(numbered(), log) as client:
        record(client, "a", key="k")
    os.symlink(log, link := tmp_path / "link")
    with DecisionRecorder(link) as recorder:
        assert recorder.erase_sync(erasure_key="k") == 1
    assert log.read_bytes() == b""


@pytest.mark.slow
def test_processes_append_while_another_erases(log):
    source = """
        client = RecordingDecisionClient(numbered(), DecisionRecorder(sys.argv[1], capacity=2))
        print(flush=True)
        sys.stdin.read()
        for n in range(150):
            with DecisionScope(erasure_key="gone" if n % 2 else "kept"):
                client.evaluate_sync(ask(f"{sys.argv[2]} {n} " + "x" * 5000))
        """
    children = [start_python(source, log, name, stdin=subprocess.PIPE) for name in "abc"]
    for child in children:
        child.stdout.readline()
    for child in children:
        child.stdin.close()
    erased = []
    with DecisionRecorder(log) as recorder:
        while any(child.poll() is None for child in children):
            erased.append(recorder.erase_sync(erasure_key="gone"))
            time.sleep(0.002)
        erased.append(recorder.erase_sync(erasure_key="gone"))
    for child in children:
        child.stdout.close()
    assert sum(erased) <= 225  # the rest were erased on their way to the file
    assert sorted(states(log)) == sorted(f"{name} {n} " + "x" * 5000 for name in "abc" for n in range(0, 150, 2))


def test_calls_are_answered_and_kept_while_an_erasure_copies_the_log(log, monkeypatch):
    def call():
        assert record(client, "meanwhile", key="k", deadline=time.monotonic() + 30).id == "3"
        assert states(log) == ["SECRET", "kept", "meanwhile"]

    with RecordingDecisionClient(numbered(), log) as client:
        record(client, "SECRET", key="k")
        record(client, "kept")
        during_the_copy(monkeypatch, call)
        assert erase(log) == 1
    assert states(log) == ["kept", "meanwhile"]


@posix_only
def test_a_rotation_during_an_erasure_loses_and_repeats_nothing(log, monkeypatch):
    def rotate():
        log.rename(rotated)
        record(client, "new")

    rotated = log.with_name(log.name + ".1")
    with RecordingDecisionClient(numbered(), log) as client:
        record(client, "SECRET", key="k")
        record(client, "old")
        during_the_copy(monkeypatch, rotate)
        assert (erase(log), erase(rotated)) == (0, 1)
    assert (states(rotated), states(log)) == (["old"], ["new"])
    assert not list(log.parent.glob("*.erasing"))


@posix_only
def test_erasures_at_once_each_take_effect(log):
    with RecordingDecisionClient(numbered(), log) as client:
        for key in "abcdefg":
            record(client, key, key=key)
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(erase, [log] * 6, "abcdef")) == [1] * 6
    assert states(log) == ["g"]


@pytest.mark.parametrize("live_first", [True, False])
@pytest.mark.parametrize("name", ["decisions.jsonl.1", "decisions.jsonl-20270102", "decisions-2027-01-02.jsonl"])
def test_erasing_either_file_reaches_an_outcome_that_rotation_parted_from_its_record(log, name, live_first):
    with RecordingDecisionClient(numbered(), log) as client:
        record(client, "SECRET", "erased", key="k")
        record(client, "kept", "kept", key="other")
    log.rename(rotated := log.with_name(name))
    complain(log, "erased")
    complain(log, "kept", "stays")
    first, second = (log, rotated) if live_first else (rotated, log)
    count = erase(first)
    assert (b"SECRET" in log.read_bytes(), b"stays" in log.read_bytes()) == (False, True)
    assert (count + erase(second), states(rotated)) == (1, ["kept"])


def test_a_compressed_file_is_searched_and_a_broken_one_stops_nothing(log, caplog):
    with RecordingDecisionClient(numbered(), log) as client:
        record(client, "SECRET", "d", key="k")
    log.with_name(log.name + ".2.gz").write_bytes(gzip.compress(log.read_bytes()))
    log.with_name(log.name + ".3.gz").write_bytes(gzip.compress(log.read_bytes() * 1000)[:-20])
    log.unlink()
    complain(log, "d")
    erase(log)
    assert log.read_bytes() == b""
    assert ".3.gz" in caplog.text


def test_an_outcome_that_has_the_key_is_erased_when_its_record_is_gone(log):
    with RecordingDecisionClient(numbered(), log) as client:
        record(client, "SECRET", "recent", key="k")
        log.unlink()
        client.recorder.signal_sync("recent", "complained", source="mail", note="SECRET")
    complain(log, "old", erasure_key="k")
    assert erase(log) == 0
    assert log.read_bytes() == b""


def test_another_log_in_the_folder_keeps_its_own_decision_of_the_same_id(log):
    for path, key in ((log, "k"), (other := log.with_name("decisions-2.jsonl"), "other")):
        with RecordingDecisionClient(numbered(), path) as client:
            record(client, "state", "d", key=key)
        complain(path, "d")
    before = other.read_bytes()
    assert (erase(log), log.read_bytes(), other.read_bytes()) == (1, b"", before)


def test_erasing_one_of_two_decisions_under_an_id_leaves_only_what_cannot_be_its(log):
    with RecordingDecisionClient(numbered(), log) as client:
        record(client, "SECRET", "d", key="k")
        record(client, "kept", "d", key="other", questions={"spam": Noul("Spam?"), "urgent": Noul("Urgent?")})
        for answers in ({"team": "billing"}, {"urgent": True}, {"spam": True}):
            client.recorder.confirm_sync("d", answers, source="desk")
    complain(log, "d")
    assert erase(log) == 1
    (kept,) = read_decisions(log, on_problem=pytest.fail)
    assert (kept.state, [outcome.answers for outcome in kept.outcomes]) == ("kept", [{"spam": True}])


def test_a_replaced_record_goes_with_the_one_that_replaced_it(log):
    with RecordingDecisionClient(numbered(), log) as client:
        record(client, "SECRET", "d")
        record(client, "SECRET", "d", key="k")
    assert (erase(log), log.read_bytes()) == (1, b"")


@pytest.mark.parametrize("key", ["顧客", 'a"b\\c/d', "é-4"])
def test_any_text_is_a_key(log, key):
    with RecordingDecisionClient(numbered(), log) as client:
        record(client, "SECRET", key, key=key)
        record(client, "kept", key=key + "2")
    complain(log, key)
    assert (erase(log, key), states(log)) == (1, ["kept"])


def test_a_file_of_the_users_own_is_not_taken_for_a_rotated_log(log):
    with RecordingDecisionClient(numbered(), log) as client:
        record(client, "SECRET", "d", key="k")
    (labels := log.with_name("decisions.labels.jsonl")).write_text(content := '{"decisionId":"d","label":true}\n')
    assert (erase(log), labels.read_text()) == (1, content)


def test_an_outcome_is_not_erased_by_the_key_of_another_caller_who_used_its_id(log):
    with RecordingDecisionClient(numbered(), log) as client:
        for caller, key in (("ann", "k"), ("bob", None)):
            with DecisionScope("d", erasure_key=key, caller=caller):
                client.evaluate_sync(ask(caller))
        for caller in ("ann", "bob"):
            client.recorder.confirm_sync("d", {"urgent": True}, source="desk", caller=caller)
    assert (log.read_text().count('"erasureKey":"k"'), erase(log)) == (2, 1)
    assert [(kept.caller, len(kept.outcomes)) for kept in read_decisions(log)] == [("bob", 1)]


@pytest.mark.parametrize(
    ("encode", "cause"),
    [
        *((library.compress, "compressed") for library in (gzip, bz2, lzma)),
        (lambda data: data.decode().encode("utf-16"), "UTF-16"),
    ],
)
def test_a_log_in_another_encoding_is_refused_and_not_taken_for_an_empty_one(log, encode, cause):
    with RecordingDecisionClient(numbered(), log) as client:
        record(client, "SECRET", key="k")
    log.write_bytes(encoded := encode(log.read_bytes()))
    for use in (erase, states):
        with pytest.raises(ValueError, match=cause):
            use(log)
    assert log.read_bytes() == encoded
