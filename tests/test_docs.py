"""Runs the examples, and the Python blocks of every page, each page in a process and a folder of its own."""

import os
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from minos_bridge.minos import DecisionCapabilities, DecisionUsage, Noul
from minos_bridge.server import create_app
from minos_bridge.stages import read_decisions
from minos_bridge.testing import ScriptedClient, respond
from tests.support.gateway import serving
from tests.support.valkey import free_port, valkey_url  # noqa: F401 (a fixture)

ROOT = Path(__file__).parent.parent
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("mapping_docs/*.md")])
TUTORIAL = ROOT / "docs/tutorial.md"
RUN_BLOCKS = """
import ast, asyncio, inspect, sys
with asyncio.Runner() as runner:
    for block in sys.argv[2:]:
        result = eval(compile(block, sys.argv[1], "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), globals())
        if inspect.iscoroutine(result):
            runner.run(result)
"""


def name(path):
    return path.relative_to(ROOT).as_posix()


def blocks(page):
    """Each Python block, after enough empty lines that a traceback gives its line on the page."""
    text = page.read_text("utf-8")
    found = re.finditer(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    return ["\n" * text.count("\n", 0, block.start(1)) + block[1] for block in found]


def sure_answers(request):
    first = {
        key: 0.95 if isinstance(q, Noul) else next(iter(getattr(q, "options", [0])))
        for key, q in request.questions.items()
    }
    return respond(request, first, model="jev-1.16.0", usage=DecisionUsage(40, 9))


@pytest.fixture(scope="module")
def environment(valkey_url):  # noqa: F811
    provider = ScriptedClient(sure_answers, capabilities=DecisionCapabilities(supports_images=True))
    with serving(create_app(provider, models=["jev-1.16.0", "jev-preview"])) as url:
        kept = {key: item for key, item in os.environ.items() if not key.endswith("_API_KEY")}
        yield kept | {
            "TYPESAFE_BASE_URL": url,
            "TYPESAFE_API_KEY": "docs-key",
            "OPENAI_BASE_URL": f"{url}/v1",
            "OPENAI_API_KEY": "docs-key",
            "REDIS_URL": valkey_url,
        }


@pytest.fixture
def run(environment, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")

    def python(*arguments):
        done = subprocess.run(
            [sys.executable, *arguments], cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return python


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page) and page != TUTORIAL], ids=name)
def test_the_python_on_a_page_runs(page, run):
    run("-c", RUN_BLOCKS, str(page), *blocks(page))


@pytest.mark.slow
@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.py")), ids=name)
def test_an_example_runs_and_prints(example, run):
    assert run(name(example)).strip()


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.skipif(sys.platform == "win32", reason="The tutorial's commands are for a POSIX shell.")
def test_the_tutorial_runs_with_no_key(tmp_path):
    """Each block in turn: a file to save, a shell command, or the server, which gets a free port."""
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    environment = {key: item for key, item in os.environ.items() if not key.endswith("_API_KEY")}
    environment["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{environment['PATH']}"
    port, options = str(free_port()), {"cwd": tmp_path, "env": environment, "text": True}
    with ExitStack() as stack:
        for language, block in re.findall(
            r"^```(\w+)\n(.*?)^```", TUTORIAL.read_text("utf-8"), re.DOTALL | re.MULTILINE
        ):
            block = block.replace("8000", port)
            if language == "json":
                (tmp_path / "minos.json").write_text(block)
            elif block.startswith("minos-bridge serve"):
                server = stack.enter_context(subprocess.Popen(block.split(), stderr=subprocess.PIPE, **options))
                stack.callback(server.terminate)
                assert any(port in line for line in server.stderr)
            elif language in ("sh", "python") and "pip install" not in block:
                command = ["bash", "-ec", block] if language == "sh" else [sys.executable, "-c", block]
                done = subprocess.run(command, capture_output=True, **options)
                assert done.returncode == 0, block + done.stdout + done.stderr
    assert len(list(read_decisions(tmp_path / "decisions.jsonl"))) == 2


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"^```.*?^```|`[^`\n]*`", "", page.read_text("utf-8"), flags=re.DOTALL | re.MULTILINE)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"\]\((docs/[\w-]+\.md)", (ROOT / "README.md").read_text("utf-8")))
    assert listed == {name(page) for page in ROOT.glob("docs/*.md")}
