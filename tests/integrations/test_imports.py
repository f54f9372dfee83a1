"""A library is imported only by the name that needs it."""

import subprocess
import sys

import pytest

pytestmark = pytest.mark.slow

LIBRARIES = {"httpx", "httpx2", "typesafe_sdk", "openai", "pydantic_ai", "langchain_typesafe", "openrouter"}
HEAVY = {"aiohttp", "pydantic", "starlette", "uvicorn", "fastapi", "redis", "numpy", "rich", "opentelemetry", "dask"}


def printed(program):
    done = subprocess.run([sys.executable, "-c", f"import sys\n{program}"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def imported_by(program):
    return set(printed(f"{program}\nprint(*{{name.partition('.')[0] for name in sys.modules}})").split())


@pytest.mark.parametrize(
    "program",
    [
        "import minos_bridge",
        "from minos_bridge import wrap, connect",
        "import contextlib, minos_bridge\nwith contextlib.suppress(TypeError): minos_bridge.wrap(object())",
    ],
)
def test_the_package_imports_none_of_them(program):
    imported = imported_by(program)
    assert "minos_bridge" in imported
    assert imported & (LIBRARIES | HEAVY) == set()


def test_one_library_does_not_bring_in_another():
    program = """
from minos_bridge import minos, wrap
from minos_bridge.integrations import typesafe_client
class Yes(minos.DecisionClient):
    async def evaluate(self, request):
        return minos.DecisionResponse(request.questions, {"q": minos.NoulAnswer(1)})
assert wrap(typesafe_client(Yes())).ask_sync("s", {"q": minos.Noul("So?")})["q"].value
"""
    assert imported_by(program) & (LIBRARIES | {"starlette", "aiohttp"}) == {"typesafe_sdk", "httpx2"}


def test_a_missing_library_gives_its_install_command():
    program = f"""
sys.modules.update(dict.fromkeys({LIBRARIES}))
from minos_bridge import integrations
for name in sorted(set(integrations.__all__) - {{"wrap"}}):
    try:
        getattr(integrations, name)
    except ImportError as error:
        print(name, str(error).partition("Run: pip install --upgrade ")[2])
"""
    assert dict(line.split() for line in printed(program).splitlines()) == {
        "Httpx2Transport": "httpx2",
        "HttpxTransport": "httpx",
        "PipelineModel": "pydantic-ai-slim",
        "async_openai_client": "openai",
        "async_typesafe_client": "typesafe-sdk",
        "openai_client": "openai",
        "typesafe_client": "typesafe-sdk",
    }
