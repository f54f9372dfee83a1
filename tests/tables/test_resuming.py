import json
import shutil
import signal
import socket
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import closing
from pathlib import Path

import pytest

from minos_bridge.cli import main
from minos_bridge.minos import Noul, QuestionSet
from minos_bridge.providers import connect
from minos_bridge.providers.client import HttpDecisionClient
from minos_bridge.tables.asking import FAILURES_BEFORE_TRIAL
from minos_bridge.tables.files import open_source
from minos_bridge.tables.progress import job_parts
from minos_bridge.tables.source import Selection
from tests.support.bulk import answer, labelled, read_table
from tests.support.http_stub import answer_system_one, reply
from tests.support.platforms import posix_only

STORED = Path(__file__).parents[1] / "fixtures" / "stored" / "bulk-1"
POSIX_ONLY = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and limits")


def write_rows(count):
    states = [f"row {number}" for number in range(count)]
    Path("in.csv").write_text("".join(f"{line}\n" for line in ["text", *states]))
    return states


def stall(job, states):
    """Make the server hold these states. The event is set when it holds them all."""
    waiting, all_held = set(states), threading.Event()

    def serve(received):
        if received.json["state"] not in states:
            return answer(received)
        waiting.discard(received.json["state"])
        if not waiting:
            all_held.set()
        return received.wait_for_close()

    job.stub.default = serve
    return all_held


def fail(job, states):
    job.stub.default = lambda got: reply({"error": "too long"}, 400) if got.json["state"] in states else answer(got)


@pytest.mark.slow
@POSIX_ONLY
@pytest.mark.parametrize(("sent", "status"), [("SIGKILL", -9), ("SIGINT", 130), ("SIGTERM", -15)])
def test_no_finished_row_is_asked_again_even_one_finished_out_of_order(job, sent, status):
    states = write_rows(60)
    # With both slots held, every other row before the second is known to be finished.
    held = stall(job, {"row 1", "row 40"})
    process = job.start("--concurrency", "2")
    assert held.wait(60)
    process.send_signal(getattr(signal, sent))
    assert "Traceback" not in process.communicate(timeout=60)[1]
    assert (process.returncode, len(job.asked()), Path("out.csv").exists()) == (status, 41, False)

    job.stub.default = answer
    status, said = job.run()
    assert (status, "39 of 60 rows are already answered" in said) == (0, True)
    assert sorted(job.asked()) == sorted(["row 1", *states[40:]])
    assert read_table()[1:] == [labelled(state) for state in states]
    assert not Path("out.csv.partial").exists()


def test_failed_rows_carry_their_error_and_alone_are_asked_again(job):
    states = write_rows(5)
    fail(job, {"row 1", "row 3"})
    status, said = job.run_here()
    assert (status, "line 3 of the input: Validation (400)" in said, len(job.asked())) == (1, True, 5)
    assert [("too long" in row[-1], row[1] == "") for row in read_table()[1:]] == [(n % 2, n % 2) for n in range(5)]

    job.stub.default = answer
    assert (job.run_here()[0], sorted(job.asked())) == (0, ["row 1", "row 3"])
    assert read_table()[1:] == [labelled(state) for state in states]
    finished = Path("out.csv").read_bytes()
    assert (job.run_here()[0], job.asked(), Path("out.csv").read_bytes()) == (0, [], finished)


def test_failed_rows_may_be_mended_and_new_rows_added(job):
    write_rows(3)
    fail(job, {"row 1"})
    assert (job.run_here()[0], len(job.asked())) == (1, 3)
    Path("moved.csv").write_bytes(b"Text\r\nrow 0\r\nmended\r\nrow 2\r\nnew\r\n")
    assert (job.run_here(source="moved.csv")[0], sorted(job.asked())) == (0, ["mended", "new"])


def test_a_progress_file_of_version_1_still_resumes(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "job"))
    monkeypatch.setattr(HttpDecisionClient, "evaluate", lambda *_: pytest.fail("An answered row was asked again."))
    assert main(["ask", "--questions", "questions.json", "--input", "in.csv", "--out", "out.jsonl"]) == 0
    written, expected = (Path(name).read_text(encoding="utf-8") for name in ("out.jsonl", "expected.jsonl"))
    for row, released in zip(*(map(json.loads, text.splitlines()) for text in (written, expected)), strict=True):
        assert {name: row[name] for name in released} == released
        assert row["spam.answered_by"] and row["model"]


def test_json_rows_keep_the_digests_of_version_1(tmp_path):
    first = '{"text":{"a":1.10,"b":12345678901234567.89},"n":1e22,"m":[1E-7,-0.0,1e999]}'
    (path := tmp_path / "in.jsonl").write_text(f'{first}\n"s"\n{{"text":5.50}}\n')
    source = open_source(path, Selection())
    assert [source.digest(row).hex()[:12] for row in source.rows()] == ["478482e1a864", "ca39907bee16", "6d1dc4da2ec7"]


def test_a_new_key_a_cache_or_other_retries_do_not_stop_a_resume(job):
    def run(provider, **stages):
        providers = {"systemone": {"Provider": "Custom", **provider}}
        pipelines = {"main": {"Client": "systemone", **stages}}
        Path("minos.json").write_text(json.dumps({"Minos": {"Providers": providers, "Pipelines": pipelines}}))
        return job.run_here("--provider", "main")[0], len(job.asked())

    write_rows(2)
    assert run({"ApiKey": "old-key"}) == (0, 2)
    write_rows(3)
    assert run({"ApiKey": "new-key"}, Cache={"Expiration": "00:01:00"}, Retries={"MaxRetries": 1}) == (0, 1)
    assert run({"ApiKey": "new-key"}, Escalation={"Target": "systemone"}) == (2, 0)


@pytest.mark.slow
def test_a_local_model_is_the_same_job_before_it_is_downloaded():
    questions = QuestionSet({"q": Noul("Urgent?")})
    with (
        connect("local", model="owner/not-downloaded") as first,
        connect("local", model="owner/not-downloaded") as again,
    ):
        assert job_parts(questions, first, ["text"], False) == job_parts(questions, again, ["text"], False)


def test_a_limit_takes_the_first_rows_and_a_later_run_goes_on(job):
    states = write_rows(10)
    status, said = job.run_here("--limit", "3")
    assert (status, "first 3 of 10 rows" in said, sorted(job.asked())) == (0, True, states[:3])
    assert read_table()[1:] == [labelled(state) for state in states[:3]]
    assert (job.run_here()[0], sorted(job.asked())) == (0, states[3:])
    assert (job.run_here("--limit", "1")[0], len(read_table())) == (0, 11)


def test_a_row_past_a_lower_limit_does_not_fail_the_run(job):
    states = write_rows(4)
    fail(job, {states[2]})
    assert job.run_here()[0] == 1
    assert job.run_here("--limit", "3")[0] == 1
    status, said = job.run_here("--limit", "2")
    assert (status, "failed" in said) == (0, False), said
    assert read_table()[3:] == [[states[2], "", "", "", "Not asked yet."], labelled(states[3])]


def test_a_run_stops_at_its_cost_and_goes_on_from_there(job):
    states = write_rows(50)
    status, said = job.run_here("--max-cost", "0.02")
    assert (status, "spend limit of $0.02" in said, "20 answered rows are kept" in said) == (1, True, True), said
    assert (len(first := job.asked()), Path("out.csv").exists()) == (20, False)
    assert job.run_here("--max-cost", "0.03", "--rate", "60000/min")[0] == 0
    assert sorted(first + job.asked()) == sorted(states)


def test_a_cost_that_is_not_reported_needs_prices(job, caplog):
    write_rows(10)
    job.stub.default = answer_system_one
    status, said = job.run_here("--max-cost", "5")
    assert (status, (said + caplog.text).count("cannot be measured"), len(job.asked())) == (1, 1, 1)
    Path("prices.json").write_text('{"m": [100000, 0]}')
    status, said = job.run_here("--max-cost", "5", "--prices", "prices.json")
    assert (status, "$5.00" in said, len(job.asked())) == (1, True, 5)


def test_a_rate_spaces_the_calls(job):
    write_rows(6)
    start = time.monotonic()
    assert job.run_here("--rate", "1500/min")[0] == 0
    assert time.monotonic() - start >= 5 / 25


@pytest.mark.slow
def test_an_outage_and_a_rate_limit_are_waited_out_over_real_sockets(job):
    states = write_rows(12)
    job.stub.script(answer, *[reply({}, 503)] * 5, answer, answer, reply({}, 429, {"retry-after": "0.1"}))
    status, said = job.run_here("--concurrency", "1")
    assert (status, "Waiting for the provider" in said, "answers again" in said) == (0, True, True), said
    assert read_table()[1:] == [labelled(state) for state in states]


def test_identical_rows_are_asked_once_even_across_runs(job):
    states = ["a", "b", "a", "bad", "a", "bad", "b"]
    Path("in.csv").write_text("\n".join(["text", *states]))
    fail(job, {"bad"})
    status, said = job.run_here("--limit", "6")
    assert (status, "2 of its rows failed" in said, sorted(job.asked())) == (1, True, ["a", "b", "bad"])
    job.stub.default = answer
    assert (job.run_here()[0], job.asked()) == (0, ["bad"])
    assert read_table()[1:] == [labelled(state) for state in states]


def test_saved_answers_are_written_out_with_no_provider(job):
    states = write_rows(40)
    job.stub.script(*[answer] * 5)
    job.stub.default = reply({"error": "no"}, 401)
    status, said = job.run_here("--concurrency", "1")
    assert (status, "--saved-only" in said, len(job.asked())) == (1, True, 14)
    assert main(["ask", "--noul", "urgent=Urgent?", "--input", "in.csv", "--out", "out.csv", "--saved-only"]) == 1
    assert read_table()[1:] == [
        *map(labelled, states[:5]),
        *([state, "", "", "", "Not asked yet."] for state in states[5:]),
    ]
    assert (job.run_here("--saved-only", "--noul", "Other?")[0], job.asked()) == (2, [])
    job.stub.default = answer
    assert (job.run_here()[0], len(job.asked())) == (0, 35)


def files():
    return {each.name: each.read_bytes() for each in Path().iterdir()}


def write_extra_body():
    provider = {"Provider": "systemone", "ExtraBody": {"keep_alive": "5m"}}
    Path("minos.json").write_text(json.dumps({"Minos": {"Providers": {"systemone": provider}}}))


def change_progress(statement):
    with closing(sqlite3.connect("out.csv.progress", isolation_level=None)) as database:
        database.execute(statement)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (None, ["--model", "other"], "differs in its provider, address, model"),
        (None, ["--noul", "Spam?"], "differs in its questions"),
        (None, ["--column", "id"], "differs in its --column"),
        (write_extra_body, [], "differs in its extra_body"),
        (lambda: Path("in.csv").write_text("id,text\n1,a\n9,b\n"), [], "another row on line 3"),
        (lambda: Path("in.csv").write_text("text,id\n1,a\n2,b\n"), [], "another row on line 2"),
        (lambda: Path("in.csv").write_text("id,text\n1,a\n"), [], "has fewer rows"),
        (lambda: Path("out.csv").write_text("my corrections"), [], "was changed by something else"),
        (lambda: Path("out.csv.progress").unlink(), [], "out.csv exists"),
        (lambda: Path("out.csv.progress").write_text("my notes\n" * 100), [], "is not a progress file"),
        (lambda: change_progress("PRAGMA application_id = 7"), [], "is not a progress file"),
        (lambda: change_progress("PRAGMA user_version = 2"), [], "has format version 2"),
        (lambda: change_progress("UPDATE answers SET response = '{}'"), [], "an answer in it is damaged"),
        (None, ["--out", "in.csv"], "is the input"),
        pytest.param(
            lambda: Path("link.csv").symlink_to("in.csv"),
            ["--out", "link.csv"],
            "is the input",
            marks=posix_only("symbolic links for ordinary users"),
        ),
        (lambda: Path("link.csv").hardlink_to("in.csv"), ["--out", "link.csv"], "is the input"),
        (lambda: Path("new.csv.partial").write_text("mine"), ["--out", "new.csv"], "new.csv.partial exists"),
    ],
)
def test_nothing_else_is_ever_overwritten(job, change, options, message):
    Path("in.csv").write_text("id,text\n1,a\n2,b\n")
    assert (job.run_here()[0], len(job.asked())) == (0, 2)
    if change:
        change()
    before = files()
    status, said = job.run_here(*options)
    assert message in said
    assert (status, job.asked(), files()) == (2, [], before)


def test_a_file_that_takes_the_outputs_name_during_the_run_is_kept(job):
    write_rows(1)
    job.stub.script(lambda received: Path("out.csv").write_text("mine") and answer(received))
    assert (job.run_here()[0], Path("out.csv").read_text(), job.asked()) == (2, "mine", ["row 0"])
    Path("out.csv").unlink()
    assert (job.run_here()[0], job.asked()) == (0, [])


def test_an_input_that_changes_during_the_run_gives_no_output(job):
    write_rows(1)
    job.stub.script(lambda received: Path("in.csv").write_text("text\nother\n") and answer(received))
    status, said = job.run_here()
    assert (status, "changed while it was being read" in said, Path("out.csv").exists()) == (2, True, False)


@pytest.mark.slow
def test_a_second_run_at_once_is_refused_and_disturbs_nothing(job):
    states = write_rows(20)
    arrived, release = threading.Event(), threading.Event()
    job.stub.script(lambda received: arrived.set() or (release.wait(60) and answer(received)))
    first = job.start()
    assert arrived.wait(60)
    status, said = job.run()
    release.set()
    assert (status, "Another run" in said, first.wait(60)) == (2, True, 0)
    assert sorted(job.asked()) == sorted(states)
    assert read_table()[1:] == [labelled(state) for state in states]


@pytest.mark.parametrize("code", [401, 400, 404, 503])
def test_a_run_that_can_only_fail_stops_early_and_resumes(job, code):
    states = write_rows(300)
    job.stub.script(*[answer] * 20)
    job.stub.default = reply({"error": "no"}, code)
    status, said = job.run_here("--concurrency", "1", "--max-wait", "0")
    assert (status, "every call fails" in said, f"({code})" in said, Path("out.csv").exists()) == (1, True, True, False)
    assert len(job.asked()) == 20 + FAILURES_BEFORE_TRIAL + 1
    job.stub.default = answer
    assert (job.run_here()[0], sorted(job.asked())) == (0, sorted(states[20:]))


def test_a_dead_server_stops_the_run_and_the_address_can_be_put_right(job):
    write_rows(300)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        status, said = job.run_here("--base-url", f"http://127.0.0.1:{unused.getsockname()[1]}")
    assert (status, "every call fails: Network" in said) == (1, True)
    assert int(said.partition("/300 rows")[0].split()[-1]) < 50
    assert job.run_here()[0] == 0


@pytest.mark.slow
@POSIX_ONLY
@pytest.mark.parametrize(("limit", "status", "words"), [("-Sn", 0, "64/64 rows, 0 failed"), ("-n", 2, "open 48 files")])
def test_more_calls_at_once_than_the_limit_on_open_files(job, limit, status, words):
    write_rows(64)
    command = [sys.executable, "-m", "minos_bridge", *job.arguments("--concurrency", "64")]
    ended = subprocess.run(
        ["sh", "-c", f'ulimit {limit} 48; exec "$@"', "sh", *command], capture_output=True, text=True
    )
    assert (ended.returncode, words in ended.stderr) == (status, True), ended.stderr


def test_a_long_run_of_bad_rows_does_not_stop_a_healthy_job(job):
    states = write_rows(101)
    fail(job, states[:100])
    assert job.run_here("--concurrency", "1")[0] == 1
    assert read_table()[-1] == labelled("row 100")
    assert len(job.asked()) == 101 + 4  # trial calls after 8, 16, 32 and 64 failures
