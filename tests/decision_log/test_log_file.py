"""The file under stress: a full queue, a failing disk, other processes, forks, exits and kills."""

import asyncio
import os
import stat
import subprocess
import threading
import time

import pytest

from minos_bridge.decision_log import erasure, log_file, writer
from minos_bridge.minos import DecisionErrorKind
from minos_bridge.stages import DecisionRecorder, DecisionScope, RecordingDecisionClient, read_decisions
from minos_bridge.testing import ScriptedClient, respond
from tests.support.storage import ask, numbered, start_python, succeeds_in_fork

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


@pytest.fixture
def log(tmp_path):
    return tmp_path / "logs" / "decisions.jsonl"


def states(log):
    return [record.state for record in read_decisions(log, on_problem=pytest.fail)]


def record(client, state, decision_id=None, key=None):
    with DecisionScope(decision_id, erasure_key=key):
        client.evaluate_sync(ask(state))


def test_the_log_is_private_when_new_when_reopened_and_after_erasure(log):
    def modes():
        return {stat.S_IMODE(each.stat().st_mode) for each in log.parent.iterdir()}

    DecisionRecorder(log).close()
    assert modes() == {0o600}
    log.chmod(0o644)
    with RecordingDecisionClient(numbered(), log) as client:
        assert modes() == {0o600}
        record(client, "a", key="k")
        assert client.recorder.erase_sync(erasure_key="k") == 1
    assert modes() == {0o600}


def test_a_path_that_cannot_be_a_log_is_refused_at_once(tmp_path):
    with pytest.raises(ValueError, match="regular file"):
        DecisionRecorder(tmp_path)


@pytest.mark.parametrize("bound", ["lines", "bytes"])
async def test_a_full_queue_makes_callers_wait_and_the_loop_turn_and_drops_nothing(log, bound, monkeypatch):
    if bound == "bytes":
        monkeypatch.setattr(writer, "MAX_QUEUED_BYTES", 450_000)
    recorder = DecisionRecorder(log, capacity=4 if bound == "lines" else 1000)
    asked = [f"{n}" * 100_000 for n in range(10)]
    async with RecordingDecisionClient(inner := numbered(), recorder) as client:
        with log_file.locked(recorder.path):
            calls = [asyncio.create_task(client.evaluate(ask(state))) for state in asked]
            await asyncio.sleep(0.02)
            assert [call.done() for call in calls] == [True] * 4 + [False] * 6
            calls[4].cancel()  # its answer has come, so it is recorded all the same
            hurried = await client.evaluate(ask("hurried", deadline=time.monotonic() + 0.01))
            assert hurried.kind is DecisionErrorKind.TIMEOUT
        await asyncio.wait(calls)
    assert sorted(states(log)) == asked
    assert len(inner.requests) == 10


async def test_lines_are_held_back_while_the_file_cannot_be_written(log, caplog):
    client = RecordingDecisionClient(numbered(), log)
    log.parent.rename(away := log.parent.with_name("away"))
    assert (await client.evaluate(ask("MARKER"))).id == "1"
    with pytest.raises(FileNotFoundError):
        await client.recorder.flush()
    away.rename(log.parent)
    await client.aclose()
    assert states(log) == ["MARKER"]
    assert "cannot be written" in caplog.text
    assert "MARKER" not in caplog.text


async def test_closing_says_so_when_lines_could_not_be_written(log):
    client = RecordingDecisionClient(numbered(), log)
    log.parent.rename(log.parent.with_name("away"))
    await client.evaluate(ask())
    with pytest.raises(FileNotFoundError):
        await client.aclose()


def test_a_full_disk_leaves_no_half_line_and_does_not_hold_up_the_exit(log):
    child = start_python(
        """
        import resource
        client = RecordingDecisionClient(numbered(), sys.argv[1])
        client.evaluate_sync(ask("fits"))
        client.recorder.flush_sync()
        resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))
        client.evaluate_sync(ask("x" * 9000))
        """,
        log,
        stderr=subprocess.PIPE,
    )
    assert "1 lines could not be written" in child.communicate(timeout=120)[1]
    assert states(log) == ["fits"]


def test_a_rotated_log_is_begun_again(log):
    with RecordingDecisionClient(numbered(), log) as client:
        record(client, "old")
        client.recorder.flush_sync()
        log.rename(rotated := log.with_suffix(".1"))
        record(client, "new")
    assert (states(rotated), states(log)) == (["old"], ["new"])


def test_a_process_that_never_closes_loses_nothing_nor_do_its_children_and_exit_handlers(log):
    child = start_python(
        """
        import atexit, multiprocessing
        client = RecordingDecisionClient(numbered(), sys.argv[1])
        def work(name):
            for n in range(50):
                client.evaluate_sync(ask(f"{name} {n}"))
        atexit.register(work, "at exit")
        work("before")
        forked = multiprocessing.get_context("fork").Process(target=work, args=["forked"])
        forked.start()
        forked.join()
        work("after")
        """,
        log,
    )
    child.communicate(timeout=120)
    expected = [f"{name} {n}" for name in ("at exit", "before", "forked", "after") for n in range(50)]
    assert sorted(states(log)) == sorted(expected)


def test_a_pool_that_kills_its_workers_loses_nothing(log):
    child = start_python(
        """
        import multiprocessing
        client = RecordingDecisionClient(numbered(), sys.argv[1])
        def work(n):
            client.evaluate_sync(ask(str(n)))
        with multiprocessing.get_context("fork").Pool(2) as pool:
            pool.map(work, range(60))
        """,
        log,
    )
    child.communicate(timeout=120)
    assert sorted(map(int, states(log))) == [*range(60)]


def test_a_fork_during_a_write_neither_repeats_lines_nor_keeps_the_lock(log):
    client = RecordingDecisionClient(numbered(), log)

    def in_child():
        record(client, "child")
        client.close()

    held = log_file.locked(client.recorder.path)
    held.__enter__()
    record(client, "parent")
    release = threading.Timer(0.1, held.__exit__, [None] * 3)
    release.start()
    assert succeeds_in_fork(in_child)
    release.join()
    client.close()
    assert sorted(states(log)) == ["child", "parent"]


def test_kill_9_loses_no_more_than_the_capacity_and_the_file_goes_on(log):
    child = start_python(
        """
        import itertools
        client = RecordingDecisionClient(numbered(), DecisionRecorder(sys.argv[1], capacity=32))
        for n in itertools.count():
            client.evaluate_sync(ask(str(n)))
            print(n, flush=True)
        """,
        log,
    )
    try:
        returned = [child.stdout.readline() for _ in range(500)]
    finally:
        child.kill()
    returned += child.stdout.readlines()
    child.communicate()
    with RecordingDecisionClient(numbered(), log) as client:
        record(client, "after")
    problems = []
    *kept, last = (each.state for each in read_decisions(log, on_problem=problems.append))
    assert last == "after"
    assert kept == [*map(str, range(len(kept)))]
    assert len(kept) >= len(returned) - 32 >= 468
    assert len(problems) <= 1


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


def test_erasure_reaches_what_another_process_has_queued(log):
    child = start_python(
        """
        from minos_bridge.decision_log import writer
        writer.BATCH_INTERVAL = 600
        with RecordingDecisionClient(numbered(), sys.argv[1]) as client:
            for state, key in (("written", "k"), ("queued", "k"), ("kept", None)):
                with DecisionScope(state, erasure_key=key):
                    client.evaluate_sync(ask(state))
                while not client.recorder._writer._written:
                    pass
                client.recorder.signal_sync(state, "seen", source="app")
            print(flush=True)
            sys.stdin.read()
        """,
        log,
        stdin=subprocess.PIPE,
    )
    child.stdout.readline()
    with DecisionRecorder(log) as recorder:
        erased = recorder.erase_sync(erasure_key="k")
    child.communicate(timeout=120)
    assert (erased, states(log), log.read_bytes().count(b"seen")) == (1, ["kept"], 1)


def test_an_erasures_note_is_removed_when_it_is_old(log, monkeypatch):
    monkeypatch.setattr(erasure, "NOTE_SECONDS", -1)
    with DecisionRecorder(log) as recorder:
        for key in "abc":
            recorder.erase_sync(erasure_key=key)
    assert log.with_name(log.name + ".lock").read_bytes().count(b"\n") == 1


def test_erasure_through_a_link_reaches_the_file(log, tmp_path):
    with RecordingDecisionClient(numbered(), log) as client:
        record(client, "a", key="k")
    os.symlink(log, link := tmp_path / "link")
    with DecisionRecorder(link) as recorder:
        assert recorder.erase_sync(erasure_key="k") == 1
    assert log.read_bytes() == b""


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
