"""`--provider module:name`."""

import json
import sys
from pathlib import Path

import httpx
import pytest

from minos_bridge.cli.own_code import code_version
from tests.support.bulk import read_table
from tests.support.command import assert_one_line, clean_environment, command  # noqa: F401 (fixtures)
from tests.support.evaluation import no_page  # noqa: F401 (a fixture)
from tests.support.gateway import serve_command

MINE = """
from minos_bridge import OverMinos
from minos_bridge.stages import DecisionClientBuilder
from minos_bridge.testing import ScriptedClient, respond
from helper import YES

def _decide(request):
    with open("asked", "a") as file:
        file.write("x")
    return respond(request, {"urgent": YES} if "urgent" in request.questions else None)

client = ScriptedClient(_decide)
builder = DecisionClientBuilder(client).use_caching()
number = 3

def decide(state, questions):
    return {"urgent": YES if state == "text" else float(state)}

async def decide_async(state, questions):
    return decide(state, questions)

def factory():
    return client

class models:
    upstream = OverMinos(client)
"""
URGENT = "--noul", "urgent=Urgent?"


@pytest.fixture
def run(command, monkeypatch):  # noqa: F811
    """Each command imports the user's modules anew, as a new process would."""
    Path("mine.py").write_text(MINE)
    Path("helper.py").write_text("YES = 0.75\n")
    Path("in.csv").write_text("text,urgent\na,yes\nb,no\n")
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def forget():
        for name in [name for name in sys.modules if name.partition(".")[0] in ("mine", "helper", "app")]:
            del sys.modules[name]
        sys.path_importer_cache.pop(str(Path.cwd()), None)

    def run_anew(*arguments):
        Path("asked").write_text("")
        result = command(*arguments)
        result.calls = len(Path("asked").read_text())
        forget()
        return result

    yield run_anew
    forget()


@pytest.mark.parametrize("name", ["client", "builder", "models.upstream", "decide", "decide_async"])
def test_ask_takes_a_client_a_pipeline_or_a_function(run, name):
    result = run("ask", "--provider", f"mine:{name}", *URGENT, "--json", "text")
    assert json.loads(result.out)["answers"]["urgent"]["probability"] == 0.75


@pytest.mark.parametrize(
    ("provider", "options", "words"),
    [
        ("openai:gpt-6", [], "--provider openai --model gpt-6"),
        ("Ollama:qwen3:8b", [], "--model qwen3:8b"),
        ("mine.py:client", [], "such as triage:client"),
        ("http://127.0.0.1:1", [], "neither a provider's name nor module:name"),
        ("nowhere.deep:client", [], "There is no module 'nowhere.deep'"),
        ("mine:clint", [], "has no 'clint'"),
        ("mine:number", [], "cannot answer questions"),
        ("mine:factory", [], "must take (state, questions)"),
        ("mine:decide", ["--chat"], "--chat does not apply"),
        ("mine:client", ["--model", "m"], "--model does not apply to mine:client"),
        ("mine:models.upstream", ["--base-url", "http://127.0.0.1:1"], "--base-url does not apply"),
    ],
)
def test_what_is_not_usable_code_is_refused(run, provider, options, words):
    Path("ollama.py").write_text("open('imported', 'w')")
    assert_one_line(run("ask", "--provider", provider, *options, *URGENT, "text"), 2, words)
    assert not Path("imported").exists()


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("\nimport not_installed", "mine.py, line 2: ModuleNotFoundError: No module named 'not_installed'"),
        ("raise SystemExit(0)", "mine.py, line 1: SystemExit"),
        ("def", "SyntaxError"),
        (MINE + "client.close()", "already closed"),
    ],
)
def test_a_module_that_fails_is_named_with_the_place(run, source, words):
    Path("mine.py").write_text(source)
    assert_one_line(run("ask", "--provider", "mine:client", *URGENT, "text"), 2, words)


@pytest.mark.parametrize(
    "minos",
    [
        {"Active": "mine:client"},
        {"Active": "p", "Providers": {"p": {"Provider": "mine:client"}}},
        {"Active": "p", "Pipelines": {"p": {"Client": "mine:client"}}},
        {"Active": "mine:client", "Providers": {"mine:client": {"Provider": "systemone"}}},
    ],
)
def test_a_configuration_imports_no_code_and_its_names_win(run, minos):
    Path("mine.py").write_text("open('imported', 'w')")
    Path("minos.json").write_text(json.dumps({"Minos": minos}))
    for options in ([], ["--provider", "mine:client"]):
        assert run("ask", *options, *URGENT, "text").status == 2
    assert not Path("imported").exists()


def test_a_bug_in_own_code_keeps_its_traceback_and_is_not_called_bad_input(run):
    with pytest.raises(ValueError, match="could not convert"):
        run("ask", "--provider", "mine:decide", *URGENT, "other text")


def test_a_run_resumes_only_under_the_same_source_or_declared_version(run):
    def label(out):
        return run("ask", "--provider", "mine:client", *URGENT, "--input", "in.csv", "--out", out)

    assert [label("a.csv").calls for _ in range(2)] == [2, 0]
    Path("helper.py").write_text("YES = 0.25\n")
    assert_one_line(label("a.csv"), 2, "own code")
    assert read_table("a.csv")[1][3] == "0.75"

    Path("mine.py").write_text(MINE + "__version__ = '1'")
    assert label("b.csv").calls == 2
    Path("mine.py").write_text(MINE + "__version__ = '1'  # tidied")
    assert (label("b.csv").status, label("b.csv").calls) == (0, 0)
    Path("mine.py").write_text(MINE + "__version__ = '2'")
    assert_one_line(label("b.csv"), 2, "own code")


def test_the_source_is_every_module_of_the_users_that_it_imports(run):
    files = {
        "app/__init__.py": "",
        "app/deep/model.py": "import re\nfrom . import near\ndef decide():\n    from ..far import X\n    import helper",
        "app/deep/near.py": "from app.deep import model",
        "app/far.py": "X = 1",
        "helper.py": "",
        "app/unused.py": "",
    }
    Path("app/deep").mkdir(parents=True)
    for name, source in files.items():
        Path(name).write_text(source)
    versions = [code_version("app.deep.model:decide")]
    for name, source in files.items():
        Path(name).write_text(source + "\n# edited")
        versions.append(code_version("app.deep.model:decide"))
    assert len(set(versions)) == len(files) and versions[-1] == versions[-2]


@pytest.mark.usefixtures("no_page")
@pytest.mark.slow
def test_eval_compares_own_code_and_asks_changed_code_anew(run):
    def evaluate():
        providers = "--provider", "mine:builder", "--provider", "mine:client"
        return run("eval", *providers, *URGENT, "--input", "in.csv", "--out", "out")

    assert [(result.status, result.calls) for result in (evaluate(), evaluate())] == [(0, 4), (0, 0)]
    Path("helper.py").write_text("YES = 0.25\n")
    assert (evaluate().calls, read_table("out/mine-client.csv")[1][3]) == (4, "0.25")


def test_conformance_checks_own_code(run):
    result = run("conformance", "--provider", "mine:client", "--out", "out")
    assert result.calls > 1 and result.out.startswith("mine:client")
    assert Path("out/conformance.json").exists()


@pytest.mark.slow
@pytest.mark.parametrize("workers", [1, 2])
def test_serve_serves_own_code_from_the_current_folder(run, workers):
    prelude = f"import os, sys; sys.path.remove(''); os.chdir({str(Path.cwd())!r})"
    with serve_command("--provider", "mine:builder", "--workers", workers, prelude=prelude) as gateway:
        body = {"state": "text", "questions": {"urgent": {"type": "noul", "instructions": "Urgent?"}}}
        assert (
            httpx.post(f"{gateway.url}/v1/systemone", json=body, timeout=60).json()["answers"]["urgent"]["noul"] == 0.75
        )


@pytest.mark.parametrize("define", ["def", "async def"])
def test_own_code_that_exits_does_not_pass_a_gate(run, define):
    Path("mine.py").write_text(f"{define} decide(state, questions):\n    raise SystemExit\n")
    options = "--input", "in.csv", "--out", "out", "--min-accuracy", "0.9"
    result = run("eval", "--provider", "mine:decide", *URGENT, *options)
    assert (result.status, "called exit before" in result.err) == (1, True)
