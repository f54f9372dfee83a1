"""The file under stress: a full queue, a failing disk, other processes, forks, exits and kills."""

import asyncio
import json
import stat
import subprocess
import sys
import threading
import time

import pytest

from minos_bridge.decision_log import log_file
from minos_bridge.decision_log import recorder as recorder_module
from minos_bridge.minos import DecisionErrorKind
from minos_bridge.stages import (
    DecisionClientBuilder,
    DecisionRecorder,
    RecordingDecisionClient,
    read_decisions,
)
from tests.support.decision_log import posix_only, record, states
from tests.support.storage import ask, numbered, start_python, succeeds_in_fork

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


@pytest.fixture
def log(tmp_path):
    return tmp_path / "logs" / "decisions.jsonl"


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.002)


@posix_only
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
        log.rename(log.with_suffix(".1"))
        log.touch()
        log.chmod(0o644)
        record(client, "after rotation")
    assert modes() == {0o600}


def test_a_path_that_cannot_be_a_log_is_refused_at_once(tmp_path):
    with pytest.raises(ValueError, match="regular file"):
        DecisionRecorder(tmp_path)


@pytest.mark.parametrize("bound", ["lines", "bytes"])
async def test_a_full_queue_makes_new_calls_wait_unsent_and_drops_nothing(log, bound, monkeypatch):
    if bound == "bytes":
        monkeypatch.setattr(recorder_module, "MAX_QUEUED_BYTES", 450_000)
    recorder = DecisionRecorder(log, capacity=4 if bound == "lines" else 1000)
    asked = [f"{n}" * 100_000 for n in range(10)]
    async with RecordingDecisionClient(inner := numbered(), recorder) as client:
        with log_file.locked(recorder.path):
            calls = [asyncio.create_task(client.evaluate(ask(state))) for state in asked]
            await asyncio.sleep(0.02)
            assert [call.done() for call in calls] == [False] * 10
            assert len(inner.requests) == 5
            calls[4].cancel()  # its answer has come, so it is recorded all the same
            hurried = await client.evaluate(ask("hurried", deadline=time.monotonic() + 0.01))
            assert hurried.kind is DecisionErrorKind.TIMEOUT
        await asyncio.wait(calls)
    assert sorted(states(log)) == asked
    assert len(inner.requests) == 10


async def test_a_held_lock_outlasts_no_deadline_and_costs_no_answer(log):
    async with DecisionClientBuilder(numbered()).use_logging().use_recording(log).build() as client:
        with log_file.locked(str(log)):
            assert (await client.evaluate(ask("hurried", deadline=time.monotonic() + 0.2))).id == "1"
            assert log.read_bytes() == b""
    assert states(log) == ["hurried"]


async def test_while_a_write_stalls_the_log_is_unwritable_and_no_call_is_paid_for(log, monkeypatch):
    monkeypatch.setattr(recorder_module, "STALLED_SECONDS", 0.01)
    async with DecisionRecorder(log) as recorder:
        with log_file.locked(recorder.path):
            signal = asyncio.create_task(recorder.signal("d", "seen", source="app"))
            await until(lambda: not recorder.is_writable)
            refusal = await RecordingDecisionClient(inner := numbered(), recorder).evaluate(ask("unsent"))
            assert (refusal.kind, inner.requests) == (DecisionErrorKind.OVERLOADED, [])
        await signal
        assert recorder.is_writable


async def test_a_failed_write_returns_its_answer_and_refuses_calls_until_the_log_recovers(log, caplog, monkeypatch):
    monkeypatch.setattr(recorder_module, "RETRY_SECONDS", 0.01)
    async with RecordingDecisionClient(inner := numbered(), log) as client:
        assert client.recorder.is_writable
        log.parent.rename(away := log.parent.with_name("away"))
        assert (await client.evaluate(ask("MARKER"))).id == "1"
        refusal = await client.evaluate(ask("refused"))
        assert (refusal.kind, refusal.status_code, len(inner.requests)) == (DecisionErrorKind.OVERLOADED, None, 1)
        assert "log cannot be written (No such file or directory)" in refusal.message
        assert str(log.parent) not in refusal.message
        assert not client.recorder.is_writable
        with pytest.raises(FileNotFoundError):
            await client.recorder.flush()
        away.rename(log.parent)
        await until(lambda: client.recorder.is_writable)
        assert (await client.evaluate(ask("after"))).id == "2"
        assert states(log) == ["MARKER", "after"]
    assert "cannot be written" in caplog.text
    assert "MARKER" not in caplog.text


async def test_outcomes_wait_for_a_failing_log_until_the_queue_is_full_and_then_raise(log):
    async with DecisionRecorder(log, capacity=1) as recorder:
        log.parent.rename(away := log.parent.with_name("away"))
        for name in "ab":
            await recorder.signal("d", name, source="app")
        with pytest.raises(FileNotFoundError):
            await recorder.signal("d", "c", source="app")
        away.rename(log.parent)
    assert [json.loads(line)["name"] for line in log.read_bytes().splitlines()] == ["a", "b"]


async def test_closing_says_so_when_lines_could_not_be_written(log):
    client = RecordingDecisionClient(numbered(), log)
    log.parent.rename(log.parent.with_name("away"))
    await client.evaluate(ask())
    with pytest.raises(FileNotFoundError):
        await client.aclose()
    log.parent.with_name("away").rename(log.parent)
    await client.recorder.flush()
    assert states(log) == ["state"]


@pytest.mark.slow
@posix_only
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


@pytest.mark.slow
@posix_only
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


@pytest.mark.slow
def test_the_exit_writes_a_line_whose_caller_stopped_waiting(log):
    child = start_python(
        """
        import threading, time
        from minos_bridge.decision_log import log_file
        client = RecordingDecisionClient(numbered(), sys.argv[1])
        (held := log_file.locked(client.recorder.path)).__enter__()
        print(client.evaluate_sync(ask("late", deadline=time.monotonic() + 1)).id)
        release = threading.Timer(0.3, held.__exit__, [None] * 3)
        release.daemon = True
        release.start()
        """,
        log,
    )
    assert child.communicate(timeout=120)[0] == "1\n"
    assert states(log) == ["late"]


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="gevent is not supported on Windows: this hangs there")
def test_recording_works_under_gevent(log):
    pytest.importorskip("gevent")
    source = """if True:
        from gevent import monkey; monkey.patch_all()
        import asyncio, sys
        from minos_bridge.minos import Noul
        from minos_bridge.stages import RecordingDecisionClient
        from minos_bridge.testing import ScriptedClient
        async def main():
            async with RecordingDecisionClient(ScriptedClient({}), sys.argv[1]) as client:
                await asyncio.gather(*(client.ask(str(n), {"q": Noul("?")}) for n in range(20)))
                assert await client.recorder.erase(decision_id="none") == 0
        asyncio.run(main())
        """
    subprocess.run([sys.executable, "-c", source, log], check=True, timeout=120)
    assert sorted(map(int, states(log))) == [*range(20)]


@pytest.mark.slow
@posix_only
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


@pytest.mark.slow
@posix_only
def test_a_fork_during_a_write_neither_repeats_lines_nor_keeps_the_lock(log):
    client = RecordingDecisionClient(numbered(), log)

    def in_child():
        record(client, "child")
        client.close()

    held = log_file.locked(client.recorder.path)
    held.__enter__()
    record(client, "parent", deadline=time.monotonic() + 0.2)
    release = threading.Timer(0.1, held.__exit__, [None] * 3)
    release.start()
    assert succeeds_in_fork(in_child)
    release.join()
    client.close()
    assert sorted(states(log)) == ["child", "parent"]


@pytest.mark.slow
def test_kill_9_loses_no_decision_that_a_caller_received_and_the_file_goes_on(log):
    child = start_python(
        """
        import itertools
        client, numbers = RecordingDecisionClient(numbered(), sys.argv[1]), itertools.count()
        async def caller():
            for n in numbers:
                await client.evaluate(ask(str(n)))
                os.write(1, b"%d\\n" % n)
        async def main():
            await asyncio.gather(*(caller() for _ in range(16)))
        asyncio.run(main())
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
    assert len(kept) == len(set(kept))
    assert set(kept) >= {line.strip() for line in returned}
    assert len(problems) <= 1
