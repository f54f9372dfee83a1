"""A real llama.cpp server and a real Ollama, with SmolLM2. `.ci/chat-servers` installs them."""

import json
import os
import subprocess
import time
from contextlib import suppress
from math import exp, prod
from pathlib import Path

import httpx
import pytest
from pytest import approx

from minos_bridge import OverMinos, connect, upstream
from minos_bridge.conformance import Target, run_conformance
from minos_bridge.minos import DecisionImage, DecisionRequest, DecisionUsage
from minos_bridge.testing import check_minos_round_trip, check_upstream_round_trip
from tests.support.chat import QUESTIONS, URGENT, numbers
from tests.support.providers import plain_environment  # noqa: F401 (a fixture)
from tests.support.valkey import free_port

FOLDER = os.environ.get("MINOS_BRIDGE_CHAT_SERVERS")
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not FOLDER, reason="MINOS_BRIDGE_CHAT_SERVERS is not set.")]

REQUEST = DecisionRequest("I was charged twice.", QUESTIONS)
START_TIMEOUT = 120


@pytest.fixture(scope="module", params=["llama.cpp", "ollama"])
def server(request, tmp_path_factory):
    """The arguments of `connect` for a server on loopback that reaches nothing else."""
    folder, port, home = Path(FOLDER), free_port(), tmp_path_factory.mktemp("home")
    environment = {"HOME": str(home), "OLLAMA_HOST": f"127.0.0.1:{port}", "OLLAMA_NO_CLOUD": "1"}
    environment |= {"OLLAMA_MODELS": str(folder / "models"), "OLLAMA_NOPRUNE": "1"}
    command = [folder / "ollama/bin/ollama", "serve"]
    if request.param == "llama.cpp":
        command = [folder / "llama.cpp/bin/llama-server", "--model", folder / "model.gguf", "--alias", "smollm2"]
        command += f"--host 127.0.0.1 --port {port} --offline --no-ui --threads 1 --parallel 1 --ctx-size 512".split()
    url, give_up = f"http://127.0.0.1:{port}", time.monotonic() + START_TIMEOUT
    with (
        (home / "log").open("wb") as log,
        subprocess.Popen(command, env=environment, stdout=log, stderr=log) as running,
    ):
        try:
            while not is_ready(url):
                assert running.poll() is None and time.monotonic() < give_up, (home / "log").read_text()
                time.sleep(0.1)
            yield {"provider": request.param, "base_url": url, "model": "smollm2", "timeout": 200}
        finally:
            running.terminate()


def is_ready(url):
    with suppress(httpx.HTTPError):
        return httpx.get(f"{url}/v1/models", trust_env=False).status_code == 200
    return False


async def answered(server, chat):
    """The response, which crosses the bridge unchanged, and the server's raw reply to each prompt."""
    raw = {}

    async def keep(response):
        raw[json.loads(response.request.content)["messages"][1]["content"]] = json.loads(await response.aread())

    http = httpx.AsyncClient(event_hooks={"response": [keep]}, trust_env=False)
    async with http, connect(**server, chat=chat, http_client=http) as client:
        response = await check_minos_round_trip(client, REQUEST)
    counts = (sum(body["usage"][name] for body in raw.values()) for name in ("prompt_tokens", "completion_tokens"))
    assert (response.model, response.usage) == ("smollm2", DecisionUsage(*counts))
    return response, raw


def scaled(weights):
    return [weight / sum(weights) for weight in weights]


async def test_log_probabilities_are_the_servers(server):
    response, raw = await answered(server, {"orders": 2})
    by_option = {}
    for prompt, body in raw.items():
        listed = body["choices"][0]["logprobs"]["content"][0]["top_logprobs"]
        for line in prompt.splitlines():
            if line[1:3] == ". ":
                found = sum(exp(entry["logprob"]) for entry in listed if entry["token"].strip() == line[0])
                by_option.setdefault(line[3:].partition(":")[0], []).append(found)
    assert {len(found) for found in by_option.values()} == {2}
    urgent, team, mood = (
        scaled([prod(by_option[name]) ** 0.5 for name in names])
        for names in (["yes", "no"], QUESTIONS["team"].options, ["level 0", "level 1", "level 2"])
    )
    assert (numbers(response), response.source) == (approx([urgent[0], *team, *mood]), "logprobs")


async def test_stated_numbers_are_the_models(server):
    response, raw = await answered(server, {"probabilities": "verbalized"})
    (body,) = raw.values()
    stated = json.loads(body["choices"][0]["message"]["content"])
    urgent, team, mood = (scaled([number for _, number in sorted(stated[name].items())]) for name in ("q1", "q2", "q3"))
    assert (numbers(response), response.source) == (approx([urgent[0], *team, *mood]), "verbalized")


@pytest.mark.parametrize("mode", ["logprobs", "verbalized"])
async def test_the_upstream_law_holds(server, mode):
    asked = upstream.DecisionRequest("I was charged twice.", [upstream.BinaryDecisionQuestion("u", "Is this urgent?")])
    async with OverMinos(connect(**server, chat={"probabilities": mode})) as client:
        response = await check_upstream_round_trip(client, asked)
    assert mode in str(response.answers[0].additional_properties).lower()


async def test_the_conformance_suite_passes(server):
    report = await run_conformance(Target.for_provider(**server, chat=True))
    assert not report.failed
    assert {"noul:D1", "choice:D2", "score:D3", "mixed:M1", "keyed:S3", "invalid:E1"} <= {*report.passed}


async def test_what_the_model_did_not_read_gets_no_answer(server):
    async with connect(**server | {"provider": "chat"}, max_retries=0) as client:
        assert (await client.list_models())[0].id.startswith("smollm2")
        with_image = await client.evaluate(DecisionRequest("See.", URGENT, images=[DecisionImage("image/png", b"png")]))
        too_long = await client.evaluate(DecisionRequest("word, " * 400, URGENT))
    if server["provider"] == "ollama":
        assert [error.failures[0].rule for error in (with_image, too_long)] == ["MIN206", "stateCut"]
    else:
        assert "image input is not supported" in with_image.message and "context size" in too_long.message
