"""The real JavaScript clients against the gateway on a loopback socket. `.ci/javascript` installs them."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from minos_bridge.minos import DecisionError, DecisionUsage, ScoreAnswer
from minos_bridge.server import Caller, create_app
from minos_bridge.stages import RetryingDecisionClient
from minos_bridge.testing import ScriptedClient, respond
from tests.support.gateway import PNG, Held, eventually, serving

FOLDER = os.environ.get("MINOS_BRIDGE_JAVASCRIPT")
KEY = "gateway-key"
CLIENTS = ["typesafe", "openai", "ai-gateway", "ai-typesafe", "ai-openai"]
ANSWERS = {"urgent": 0.9, "team": {"billing": 0.75, "other": 0.25}, "mood": [1 / 3] * 3}

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not FOLDER, reason="needs the clients: see .ci/javascript")]
every_client = pytest.mark.parametrize("client", CLIENTS)


class Node:
    def __init__(self, process, url):
        self.process, self.url = process, url

    def send(self, **call):
        defaults = {"url": self.url, "key": KEY, "state": "Late.", "maxRetries": 0}
        print(json.dumps(defaults | call), file=self.process.stdin, flush=True)

    def outcome(self):
        return json.loads(self.process.stdout.readline())

    def __call__(self, client, **call):
        self.send(client=client, **call)
        return self.outcome()


@pytest.fixture(scope="module")
def provider():
    provider = ScriptedClient(lambda request: provider.step(request) if callable(provider.step) else provider.step)
    return provider


@pytest.fixture(scope="module")
def ask(provider):
    script = (Path(__file__).parents[1] / "support" / "javascript_clients.mjs").read_text("utf-8")
    command = [Path(FOLDER, "node", "bin", "node"), "--input-type=module", "--eval", script]
    callers = [
        Caller("spent", ["spent"], spend_limit={"max_calls": 0}),
        Caller("paced", ["paced"], rate_limiting={"per_second": 2, "max_wait": 0}),
    ]
    app = create_app(RetryingDecisionClient(provider), keys=[KEY], callers=callers, aliases={"jev-1.13.0": "default"})
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "encoding": "utf-8"}
    # An empty environment: no key, base URL or proxy of this machine's can send a call elsewhere.
    with serving(app) as url, subprocess.Popen(command, cwd=FOLDER, env={}, **pipes) as process:
        yield Node(process, url)
        process.kill()


@pytest.fixture(autouse=True)
def answering(provider):
    provider.step = lambda request: respond(request, ANSWERS, model="m-1", usage=DecisionUsage(40, 0, 0.5))
    provider.requests.clear()


@every_client
@pytest.mark.parametrize("model", [{}, {"model": "jev-1.13.0"}], ids=["default", "alias"])
def test_every_kind_of_question_is_answered(ask, provider, client, model):
    assert ask(client, **model) == [0.9, "billing", 1, 40, "m-1"]
    assert [(request.state, request.model) for request in provider.requests] == [("Late.", None)]


@every_client
def test_a_providers_own_rounding_to_two_places_passes_the_clients_checks(ask, provider, client):
    provider.step = {**ANSWERS, "mood": ScoreAnswer(1.01, [0.33, 0.33, 0.33])}
    assert ask(client)[2] == 1.01


@pytest.mark.parametrize("client", ["typesafe", "ai-gateway", "ai-typesafe", "ai-openai"])
def test_a_large_json_state_arrives_whole(ask, provider, client):
    state = {"orders": [{"id": number, "note": "Dented \N{PACKAGE}"} for number in range(3000)]}
    assert ask(client, state=state)[0] == 0.9
    arrived = provider.requests[0].encoded_state.text
    assert json.loads(arrived) == state


@every_client
def test_an_image_arrives_and_the_users_own_words_are_not_its_mark(ask, provider, client):
    assert ask(client, state="The form says <image 1>.", image=PNG.base64)[0] == 0.9
    [request] = provider.requests
    assert request.images == (PNG,) and "The form says <image 1>." in request.encoded_state.text
    assert request.extensions["minos.imageMarks"] != ["<image 1>"]


@every_client
def test_text_that_is_cut_inside_an_emoji_is_refused_by_its_cause(ask, client):
    error = ask(client, state="Dented \ud83d")
    assert error["status"] == 400 and "lone surrogate" in error["message"]


@pytest.mark.parametrize(
    ("client", "call", "named"),
    [
        ("typesafe", {"members": {"videos": ["data:video/mp4;base64,AAAA"]}}, "videos"),
        ("openai", {"members": {"instructions": "Be strict."}}, "instructions"),
        ("ai-gateway", {"image": "AAAA", "mediaType": "audio/wav"}, "audio/wav"),
        ("ai-gateway", {"members": {"providerOptions": {"gateway": {"zeroDataRetention": True}}}}, "zeroDataRetention"),
        ("ai-gateway", {"members": {"providerOptions": {"gateway": {"only": ["typesafe"]}}}}, "gateway.only"),
    ],
)
def test_what_cannot_be_obeyed_is_refused_by_name(ask, provider, client, call, named):
    error = ask(client, **call)
    assert (error["status"], provider.requests) == (400, []) and named in error["message"]


@pytest.mark.parametrize(
    ("client", "names"),
    [
        ("typesafe", ["AuthenticationError", "NotFoundError", "RateLimitError", "BadRequestError"]),
        ("openai", ["AuthenticationError", "NotFoundError", "RateLimitError", "BadRequestError"]),
        (
            "ai-gateway",
            [f"Gateway{name}Error" for name in ("Authentication", "NotFound", "RateLimit", "InvalidRequest")],
        ),
    ],
)
def test_each_client_throws_its_own_error(ask, provider, client, names):
    errors = [ask(client, key="wrong"), ask(client, model="dear")]
    throttled = DecisionError("rateLimited", "The reason.", retry_after=3600)  # a shorter wait would be paced
    for provider.step in (throttled, DecisionError("validation", "The reason.")):
        errors.append(ask(client))
        assert "The reason." in errors[-1]["message"]
    assert [error["name"] for error in errors] == names


@pytest.mark.parametrize("client", ["ai-gateway", "ai-openai"])
def test_a_refusal_is_the_sdks_refusal(ask, provider, client):
    provider.step = DecisionError("refused", "No.")
    assert "DecisionRefusalError" in ask(client)["name"]


@every_client
def test_attempts_do_not_multiply(ask, provider, client):
    provider.step = DecisionError("overloaded", "Busy.", retry_after=0.001)
    assert (ask(client, maxRetries=2)["status"], len(provider.requests)) == (503, 3)


@every_client
def test_a_spent_budget_is_final_and_a_rate_is_waited_out(ask, client):
    error = ask(client, key="spent", maxRetries=2)
    assert (error["status"], error["retried"]) == (402, False) and "spend limit" in error["message"]
    assert [ask(client, key="paced", maxRetries=2)[0] for _ in range(2)] == [0.9, 0.9]


@every_client
def test_an_aborted_call_is_cancelled(ask, provider, client):
    provider.step = (held := Held()).wait
    ask.send(client=client)
    eventually(lambda: provider.requests)
    ask.send(abort=True)
    assert "abort" in ask.outcome()["message"].lower()
    eventually(lambda: held.cancelled)


def test_the_three_clients_list_the_same_models(ask):
    first, *others = ask("models")
    assert others == [first, first] and {"default", "jev-1.13.0"} <= set(first)
