"""`minos-bridge ask`, and what every command shares."""

import json
import mimetypes
import os
import re
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from minos_bridge import __version__, minos, upstream
from minos_bridge.cli.display import route_notes
from tests.support.command import assert_one_line, clean_environment, command  # noqa: F401
from tests.support.http_stub import HttpStub, reply
from tests.support.valkey import free_port

# ruff: noqa: F811

EXAMPLES = Path(__file__).parents[2] / "examples"
QUESTIONS = EXAMPLES / "questions.json"
POSIX_ONLY = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX terminals, pipes and signals")
ONE = '{"q": {"type": "noul", "instructions": "Urgent?"}}'


@pytest.fixture
def stub():
    with HttpStub() as server:
        server.ask = ["ask", "--provider", "systemone", "--base-url", server.url, "--max-retries", "0"]
        yield server


@pytest.mark.slow
def test_the_main_job_on_the_real_model(command):
    arguments = ["ask", "--provider", "local", "--as", "upstream", "--questions", QUESTIONS]
    result = command(*arguments, stdin=(EXAMPLES / "ticket.txt").read_bytes())
    assert result.status == 0
    chosen = [line.split()[1:3] for line in result.out.splitlines() if line.startswith("  > ")]
    assert [chosen[0][0], chosen[1][0], chosen[2][1]] == ["yes", "billing", "annoyed"]


def test_the_table(command, stub):
    result = command(*stub.ask, "--noul", "urgent=Urgent?", "--score", "Mood?", "calm,cross", "Late.")
    assert result.out.splitlines() == [
        "urgent  Urgent?",
        "  > yes       75.0%  " + "█" * 18,
        "    no        25.0%  " + "█" * 6,
        "",
        "q2  Mood?",
        "  > 0 calm   100.0%  " + "█" * 24,
        "    1 cross    0.0%",
        "    score 0.00, confidence 1.00",
        "",
        "systemone, jev-latest, 10 tokens in, 1 tokens out, id Late.",
    ]


def test_the_table_fits_a_narrow_terminal(command, stub, monkeypatch):
    for name, setting in {"FORCE_COLOR": "1", "TERM": "xterm", "COLUMNS": "40"}.items():
        monkeypatch.setenv(name, setting)
    monkeypatch.setattr("rich.console.detect_legacy_windows", lambda: False)  # or a pipe there loses a column
    out = command(*stub.ask, "--choice", "Team?", "a very long option that goes on,日本語", "Late.").out
    assert re.sub(r"\x1b\[[\d;]*m", "", out).splitlines()[1:3] == [
        "  > a very long option…  100.0%  " + "█" * 7,
        "    日本語                 0.0%",
    ]


def test_quick_questions_keep_their_order_and_json_is_by_key(command, stub):
    flags = ["--choice", "team=Team?", 'billing=refunds, "tech=bugs, outages",other', "--noul", "Is 1 = 2?"]
    result = command(*stub.ask, *flags, "--model", "m", "--json", stdin="\ufeffCafé\r\n".encode())
    criteria = {"billing": "refunds", "tech": "bugs, outages", "other": None}
    questions = {
        "team": {"type": "choice", "instructions": "Team?", "criteria": criteria},
        "q2": {"type": "noul", "instructions": "Is 1 = 2?"},
    }
    assert json.dumps(stub.requests[0].json) == json.dumps({"model": "m", "state": "Café\r\n", "questions": questions})
    answers = json.loads(result.out)["answers"]
    assert (answers["team"]["choice"], answers["team"]["probabilities"]["tech"]) == ("billing", 0)
    assert answers["q2"]["probability"] == 0.75


def test_a_json_state_and_an_image(command, stub, tmp_path):
    (tmp_path / "a.WEBP").write_bytes(b"\x01")
    command(*stub.ask, "--noul", "Q?", "--json-state", '{"n": 1.50}')
    command("ask", "--provider", "llama.cpp", "--base-url", stub.url, "--noul", "Q?", "--image", "a.WEBP", '{"n": 1}')
    assert b'"state":{"n": 1.50}' in stub.requests[0].body
    assert (stub.requests[1].json["state"], stub.requests[1].json["images"]) == (
        '{"n": 1}',
        ["data:image/webp;base64,AQ=="],
    )


@pytest.mark.parametrize(("suffix", "kind"), [(".jpg", "jpeg"), (".jpeg", "jpeg"), (".png", "png")])
def test_an_images_type_does_not_depend_on_the_windows_registry(command, stub, tmp_path, monkeypatch, suffix, kind):
    mimetypes.init()
    monkeypatch.setitem(mimetypes.types_map, suffix, f"image/x-{kind}")
    (image := tmp_path / f"a{suffix}").write_bytes(b"\x01")
    command("ask", "--provider", "llama.cpp", "--base-url", stub.url, "--noul", "Q?", "--image", image, "Look.")
    assert [request.json["images"] for request in stub.requests] == [[f"data:image/{kind};base64,AQ=="]]


def test_as_upstream_sends_the_same_request_and_shows_the_minos_keys(command, stub):
    arguments = [*stub.ask, "--questions", QUESTIONS, "--choice", "Any?", "a,b", "Late."]
    command(*arguments)
    table, as_json = command(*arguments, "--as", "upstream"), command(*arguments, "--as", "upstream", "--json")
    assert stub.requests[0].body == stub.requests[1].body
    assert "ChoiceDecisionAnswer(selected_candidate_id='billing')" in table.out and "minos.confidence = 1" in table.out
    response = upstream.from_json(upstream.DecisionResponse, as_json.out)
    assert response.get_answer("mood").additional_properties["minos.chosenLevel"] == 0


@pytest.mark.parametrize("api", ["minos", "upstream"])
def test_a_pipeline_shows_who_answered_and_why(command, stub, tmp_path, api):
    urls = {"down": f"http://127.0.0.1:{free_port()}", "small": stub.url, "large": stub.url}
    providers = {name: {"Provider": "Custom", "BaseAddress": url, "MaxRetries": 0} for name, url in urls.items()}
    pipeline = {
        "Client": "down",
        "Fallback": {"Steps": ["small"]},
        "Escalation": {"Target": "large", "DefaultThreshold": 0.8},
    }
    minos = {"Active": "main", "Providers": providers, "Pipelines": {"main": pipeline}}
    (tmp_path / "minos.json").write_text(json.dumps({"Minos": minos}))
    out = command("ask", "--as", api, "--questions", QUESTIONS, "Late.").out
    assert "answered by large: escalated (certainty 0.75 before, 0.75 after)" in out
    assert out.count("answered by small: sure enough (certainty 1.00)") == 2
    assert "call 1, down: failed, Network" in out and "call 3, large: answered, jev-latest" in out
    assert command("ask", "--provider", "SMALL", "--noul", "Q?", "Late.").status == 0
    assert command(*stub.ask, "--noul", "Q?", "Late.").status == 0
    assert_one_line(command("ask", "--provider", "smal", "--noul", "Q?", "Late."), 2, "Did you mean small?")


@pytest.mark.parametrize("options", [[], ["--as", "upstream"], ["--json"]])
def test_text_from_users_and_servers_stays_text(command, stub, options):
    text = "[red]:smile:\x1b[2J\x9b\u202e\nforged"
    stub.script(reply({"model": text, "answers": {"q1": {"type": "noul", "noul": 1}}}))
    out = command(*stub.ask, *options, "--noul", text, "Late.").out
    assert "[red]:smile:" in out
    assert not any(part in out for part in ("\x1b", "\x9b", "\u202e", "\nforged"))


@pytest.mark.parametrize(
    "text", ["\ufeff" + ONE.replace(" {", "\r\n{"), f'{{"questions": {ONE}}}', f"// Mine\n{ONE[:-1]},}}"]
)
def test_a_questions_file_as_people_save_it(command, stub, tmp_path, text):
    (tmp_path / "q.json").write_bytes(text.encode())
    assert command(*stub.ask, "--questions", "q.json", "Late.").status == 0
    assert stub.requests[0].json["questions"] == json.loads(ONE)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "q.json: The file is empty"),
        (b'{\n"q": oops}', "q.json is not JSON (line 2, column 6)"),
        (b"{} /* never closed", "is not JSON"),
        (b'{"caf\xe9": 1}', "is not UTF-8"),
        (b"[" * 100_000, "nested too deeply"),
        (b"/*" * 200_000 + b'"\\' * 200_000, "is not JSON"),
        (b" " * (16 * 2**20 + 1), "larger than 16 MiB"),
        (b"[]", "must be an object"),
        (b"{}", "holds no question"),
        (f"{ONE[:-1]}, {ONE[1:]}".encode(), "The key 'q' is repeated"),
        (b'{"q": {"type": "choice", "criteria": {"a": "x", "a": "y"}}}', "The key 'a' is repeated"),
        (b'{"q": {"type": "noul", "instruction": "Urgent?"}}', "Question 'q' has 'instruction'"),
        (b'{"q": {"type": "noul", "Type": "score"}}', "'type' is given twice"),
        (b'{"q": {"type": "rank"}}', "Question 'q': The type must be"),
        (b'{"q": {"type": "noul", "instructions": {"n": NaN}}}', "NaN"),
        (f'{ONE[:-1]}, "questions": {ONE}}}'.encode(), "'q' stands beside 'questions'"),
    ],
    ids=lambda given: "" if isinstance(given, bytes) else given,
)
def test_a_bad_questions_file(command, stub, tmp_path, content, words):
    (tmp_path / "q.json").write_bytes(content)
    assert_one_line(command(*stub.ask, "--questions", "q.json", "Late."), 2, words)
    assert not stub.requests


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("--provider typsafe", "Unknown provider 'typsafe'"),
        ("--provider openai", "OPENAI_API_KEY"),
        ("--provider systemone --base-url 127.0.0.1", "absolute http or https URL"),
        ("--provider local --base-url http://127.0.0.1", "does not apply"),
        ("--provider local --questions nowhere.json", "nowhere.json: No such file"),
        ("--config nowhere.json", "nowhere.json: No such file"),
        ("--provider local --noul q1=Again?", "'q1' is given twice"),
        ("--provider local --choice Which? a,a", "'a' is given twice"),
        ("--provider local --score Mood? calm", "two or more"),
        ("--provider local --json-state", "The state is not JSON"),
        ("--provider local --timeout soon", "invalid float value"),
        ("--provider local --jsn", "unrecognized arguments: --jsn"),
    ],
)
def test_bad_input_gets_one_line(command, arguments, words):
    assert_one_line(command("ask", "Late.", "--noul", "Q?", *arguments.split()), 2, words)


def test_the_formats_own_words_may_be_in_any_letter_case(command, stub, tmp_path):
    (tmp_path / "q.json").write_text('{"Q": {"Type": " Noul", "INSTRUCTIONS": "Due?", "Criteria": {"True": "Now"}}}')
    command(*stub.ask, "--questions", "q.json", "Late.")
    assert stub.requests[0].json["questions"] == {
        "Q": {"type": "noul", "instructions": "Due?", "criteria": {"true": "Now"}}
    }


def test_a_key_picks_no_provider(command, stub, monkeypatch):
    monkeypatch.setenv("TYPESAFE_API_KEY", "a-key")
    monkeypatch.setenv("TYPESAFE_BASE_URL", stub.url)
    assert_one_line(command("ask", "--noul", "Q?", "Late."), 2, "Say who answers")


@pytest.mark.parametrize(("stdin", "words"), [(b" \n", "There is no state"), (b"caf\xe9", "not UTF-8")])
def test_a_bad_state(command, stub, stdin, words):
    assert_one_line(command(*stub.ask, "--noul", "Q?", stdin=stdin), 2, words)


@pytest.mark.parametrize("api", ["minos", "upstream"])
def test_a_failed_call_gets_one_line(command, stub, api):
    stub.script(reply({"error": "No\ncredit \x1b[2J"}, 402, {"x-request-id": "r1"}))
    result = command(*stub.ask, "--as", api, "--noul", "Q?", "Late.")
    assert_one_line(result, 1, r"Http (402): No credit \x1b[2J (request r1)")


def test_help_and_version(command):
    assert command("--version").out == f"minos-bridge {__version__}\n"
    for name in ([], ["ask"], ["serve"], ["conformance"], ["wires"]):
        result = command(*name, "--help")
        assert result.status == 0 and "examples:\n  minos-bridge " in result.out
    assert_one_line(command("aks"), 2, "invalid choice")


def run(*arguments, prelude="", **options):
    program = f"import sys; {prelude}\nimport runpy; runpy.run_module('minos_bridge', run_name='__main__')"
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "stdin": subprocess.DEVNULL}
    return subprocess.run([sys.executable, "-c", program, *arguments], text=True, timeout=120, **pipes | options)


@pytest.mark.usefixtures("clean_environment")
@pytest.mark.parametrize("reason", minos.RouteReason)
def test_every_reason_for_a_route_is_put_in_words(reason):
    path = minos.DecisionPath([minos.QuestionRoute("q", "b", reason, 0.75)], [minos.DecisionCall("b", "answered")])
    response = minos.DecisionResponse({"q": minos.Noul("So?")}, {"q": minos.NoulAnswer(0.75)}, path=path)
    assert re.fullmatch(r"answered by b: [a-z ]+ \(certainty 0.75.*", route_notes(response)["q"][0])


@pytest.mark.slow
class TestInAProcess:
    def test_no_server_is_one_line_despite_the_retries(self):
        url = f"http://127.0.0.1:{free_port()}"
        result = run("ask", "--provider", "systemone", "--base-url", url, "--max-retries", "1", "--noul", "Q?", "Late.")
        assert (result.returncode, result.stderr.count("\n")) == (1, 1) and url in result.stderr

    def test_a_missing_extra_is_one_line(self):
        result = run("ask", "--provider", "local", "--noul", "Q?", "Late.", prelude="sys.modules['numpy'] = None")
        assert (result.returncode, result.stderr.count("\n")) == (2, 1) and "[local]" in result.stderr

    @POSIX_ONLY
    def test_it_does_not_wait_on_a_terminal(self, stub):
        controller, terminal = os.openpty()
        with open(controller), open(terminal) as stdin:
            result = run(*stub.ask, "--noul", "Q?", stdin=stdin)
        assert result.returncode == 2 and "There is no state" in result.stderr

    @POSIX_ONLY
    def test_a_closed_pipe_is_quiet(self, stub):
        reader, writer = os.pipe()
        os.close(reader)
        with open(writer, "w") as stdout:
            result = run(*stub.ask, "--noul", "Q?", "Late.", stdout=stdout)
        assert (result.returncode, result.stderr) == (141, "")

    def test_an_ascii_terminal_gets_ascii(self, stub):
        ascii_only = os.environ | {"PYTHONIOENCODING": "ascii"}
        result = run(*stub.ask, "--choice", "Café?", f"é,{'x' * 40}", "Late.", env=ascii_only)
        assert result.stdout.splitlines()[:3] == [
            r"q1  Caf\xe9?",
            r"  > \xe9" + " " * 28 + "  100.0%  " + "#" * 24,
            "    " + "x" * 31 + "~    0.0%",
        ]

    @POSIX_ONLY
    def test_ctrl_c(self, stub):
        arrived = threading.Event()
        stub.script(lambda received: arrived.set() or received.wait_for_close())
        # A process started in the background inherits a SIGINT that is ignored.
        program = "import signal, sys; signal.signal(2, signal.default_int_handler)\n"
        program += "from minos_bridge.cli import main; sys.exit(main())"
        arguments = [sys.executable, "-c", program, *stub.ask, "--noul", "Q?", "Late."]
        with subprocess.Popen(arguments, stderr=subprocess.PIPE) as process:
            assert arrived.wait(120)
            process.send_signal(signal.SIGINT)
            assert (process.stderr.read(), process.wait()) == (b"", 130)

    def test_a_json_answer_imports_no_table_and_no_other_command(self, stub):
        report = "import atexit; atexit.register(lambda: print(*sys.modules, file=sys.stderr))"
        modules = run(*stub.ask, "--noul", "Q?", "--json", "Late.", prelude=report).stderr.split()
        assert "minos_bridge.cli.ask" in modules
        assert not {"rich", "httpx", "pydantic", "starlette", "minos_bridge.conformance"} & {*modules}


def test_a_question_that_is_likely_a_slip_is_asked_with_a_warning(command, stub):
    Path("q.yaml").write_text("urgent: {type: noul}\nmood: {type: score, instructions: Mood, criteria: [1-5]}\n")
    result = command(*stub.ask, "--questions", "q.yaml", "Late.")
    assert result.err.splitlines()[:2] == [
        "Warning: Question 'urgent': there is nothing in the instructions.",
        "Warning: Question 'mood': a Score works best with 2 to 10 levels, and this has 1.",
    ]
