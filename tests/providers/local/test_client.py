import asyncio
import gc
import json
import math
import os
import subprocess
import sys
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby
from pathlib import Path
from typing import Literal

import pytest
from pydantic import BaseModel, Field

from minos_bridge import OverMinos, OverUpstream, connect, minos, upstream
from minos_bridge.minos import Choice, DecisionErrorKind, DecisionRequest, Noul, QuestionSet, Score
from minos_bridge.providers.local import SMALL_MODEL, LocalDecisionClient
from minos_bridge.providers.local.model import BATCH_TOKENS, MAX_TEXT_CHARACTERS, EntailmentModel
from minos_bridge.providers.local.worker import SharedModel

pytestmark = pytest.mark.slow

CASES = json.loads((Path(__file__).parents[2] / "fixtures/local/logits.json").read_bytes())["models"][SMALL_MODEL]
TICKET = CASES[0]["text"]
SERVED = f"{SMALL_MODEL}+wording2"
ONE = [upstream.BinaryDecisionQuestion("q", "?", "It is late")]
MANY = [upstream.ChoiceDecisionQuestion("q", "?", [upstream.DecisionCandidate(f"o{n}", f"a{n}") for n in range(255)])]


def sigmoid(x):
    return 1 / (1 + math.exp(-x))


async def test_a_ticket_gets_the_answers_that_transformers_logits_give(small):
    questions = {
        "urgent": Noul("Does the customer need help today?"),
        "team": Choice("Which team?", {"billing": "payments and refunds", "technical": None}),
        "mood": Score("How upset?", ["calm", "furious"]),
        "money": Noul("Is money involved?"),
        "again": Noul("Is money involved?"),
    }
    async with connect("local", model=SMALL_MODEL) as client:
        response = await OverUpstream(OverMinos(client)).ask(TICKET, questions)
    strengths = [case["logits"][0] - case["logits"][1] for case in CASES[:7]]
    urgent, billing, technical, calm, furious, money, payments = strengths
    log_odds = urgent + 2.5, (billing + payments) / 2 - technical, furious - max(calm, -6), money + 2.5
    assert response["team"].choice == "billing"
    assert response["again"] == response["money"]
    assert [
        response["urgent"].probability,
        response["team"].probabilities["billing"],
        response["mood"].expected,
        response["money"].probability,
    ] == pytest.approx([*map(sigmoid, log_odds)], abs=0.001)
    assert response.model == SERVED
    assert response.usage == minos.DecisionUsage(sum(case["tokens"] for case in CASES[:7]), 0)


def test_a_pydantic_ai_agent_gets_an_answer_for_each_option_of_a_list(small):
    pydantic_ai = pytest.importorskip("pydantic_ai")
    from minos_bridge.integrations.pydantic_ai import PipelineModel

    class Ticket(BaseModel):
        topics: list[Literal["refunds", "football", "invoices", "weather"]] = Field(description="Which are mentioned?")

    with connect("local", model=SMALL_MODEL) as client:
        agent = pydantic_ai.Agent(PipelineModel(client), output_type=Ticket)
        assert asyncio.run(agent.run(TICKET)).output.topics == ["refunds", "invoices"]


def test_a_json_state_is_read_as_its_text(small):
    assert small.ask_sync({"é": [1]}, ONE).answers == small.ask_sync('{"é":[1]}', ONE).answers


@pytest.mark.parametrize(
    ("state", "question", "words"),
    [
        ("the " * 506, "It is late", "506 tokens and the question 'q' takes 7, but the local model reads at most 512"),
        ("", "the " * 600, "0 tokens and the question 'q' takes 604"),
        ("the " * 2_000_000, "It is late", "8,000,000 characters, with 25,000 tokens in the first 100,000"),
        (" " * MAX_TEXT_CHARACTERS + "late", "It is late", "at most 512 tokens and 100,000 characters"),
    ],
    ids=["one token over", "long question", "megabytes", "white space"],
)
async def test_too_long_a_text_is_a_validation_error(small, state, question, words):
    error = await OverUpstream(small).evaluate(DecisionRequest(state, QuestionSet({"q": Noul("?", question)})))
    assert error.kind is DecisionErrorKind.VALIDATION
    assert words in error.message
    assert "the the" not in error.message


def test_a_state_that_just_fits_is_read_whole(tiny):
    assert LocalDecisionClient(tiny()).ask_sync("the " * 505, ONE).usage.input_token_count == 512


def test_a_request_for_another_model_is_refused(small):
    for name in (SMALL_MODEL, SERVED):
        assert small.ask_sync("", ONE, upstream.DecisionOptions(name)).provenance.model_id == SERVED
    assert LocalDecisionClient(SERVED).metadata == small.metadata
    with pytest.raises(upstream.DecisionClientException, match="not 'other'") as caught:
        small.ask_sync("", ONE, upstream.DecisionOptions("other"))
    assert not caught.value.is_transient


class Gate:
    """Holds a method of the real model at its entry until it is opened, and notes each call."""

    def __init__(self, monkeypatch, method):
        self.calls, self.entered, self.opened = [], threading.Event(), threading.Event()
        real = getattr(EntailmentModel, method)

        def held(model, *arguments):
            self.calls.append(arguments)
            self.entered.set()
            assert self.opened.wait(60)
            return real(model, *arguments)

        monkeypatch.setattr(EntailmentModel, method, held)

    async def reached(self):
        assert await asyncio.to_thread(self.entered.wait, 60)


async def test_the_load_leaves_the_loop_free_runs_once_and_outlives_a_cancelled_caller(tiny, monkeypatch):
    gate, folder = Gate(monkeypatch, "__init__"), tiny()
    clients = [LocalDecisionClient(folder), LocalDecisionClient(folder)]
    first, second = (asyncio.create_task(client.ask("a", ONE)) for client in clients)
    await gate.reached()
    first.cancel()
    with ThreadPoolExecutor(4) as pool:
        others = [pool.submit(clients[0].ask_sync, "a", ONE) for _ in range(4)]
        gate.opened.set()
        assert [each.result() for each in others] == [await second] * 4
    assert first.cancelled()
    assert len(gate.calls) == 1


async def test_cancelling_stops_the_work_after_the_batch_under_way(tiny, monkeypatch):
    gate, client = Gate(monkeypatch, "strengths"), LocalDecisionClient(tiny())
    calls = [asyncio.create_task(client.ask("a", MANY)) for _ in range(3)]
    await gate.reached()
    for call in calls:
        call.cancel()
    await asyncio.wait(calls)
    gate.opened.set()
    await client.ask("a", ONE)  # behind anything that is still queued
    assert len(gate.calls) == 2


async def test_concurrent_calls_with_many_options_run_one_bounded_batch_at_a_time(tiny, monkeypatch):
    real, running, seen = EntailmentModel.strengths, [], []

    def watched(model, premise, endings):
        running.append(None)
        try:
            return real(model, premise, endings)
        finally:
            seen.append((len(running), sum(len(premise + ending) for ending in endings)))
            running.pop()

    monkeypatch.setattr(EntailmentModel, "strengths", watched)
    client = LocalDecisionClient(tiny())
    a, b, again = await asyncio.gather(*(client.ask(state, MANY) for state in "aba"))
    assert a.answers == again.answers != b.answers
    assert len(seen) > 6
    assert all(at_once == 1 and tokens <= BATCH_TOKENS for at_once, tokens in seen)


async def test_calls_finish_one_after_another_in_the_order_they_came(tiny, monkeypatch):
    gate, client = Gate(monkeypatch, "strengths"), LocalDecisionClient(tiny())
    calls = asyncio.gather(*(client.ask("the " * count, MANY) for count in (3, 1, 4, 2)))
    await gate.reached()
    gate.opened.set()
    await calls
    assert len(gate.calls) > 8
    assert [length - 2 for length, _ in groupby(len(premise) for premise, _ in gate.calls)] == [3, 1, 4, 2]


@pytest.mark.parametrize(
    ("timeouts", "order"),
    [([9000, None, 8000], [1, 2, 3]), ([100, 9000, 200, None], [2, 4, 3, 1])],
    ids=["all in time", "two too late"],
)
async def test_a_call_that_would_miss_its_deadline_lets_the_others_go_first(tiny, monkeypatch, timeouts, order):
    gate, client = Gate(monkeypatch, "strengths"), connect("local", model=str(tiny()))
    monkeypatch.setattr(SharedModel, "seconds_per_character", 100.0)  # some 1,500 s a call, halved by each quick one
    questions = {"q": Noul("?", "It is late")}
    first = asyncio.create_task(client.ask("", questions))
    await gate.reached()
    calls = asyncio.gather(
        *(client.ask("the " * count, questions, timeout=timeout) for count, timeout in enumerate(timeouts, 1))
    )
    await asyncio.sleep(0)
    gate.opened.set()
    await asyncio.gather(first, calls)
    assert [len(premise) - 2 for premise, _ in gate.calls[1:]] == order


async def test_under_steady_overload_with_deadlines_the_model_keeps_answering(tiny, monkeypatch):
    monkeypatch.setattr(EntailmentModel, "strengths", lambda model, premise, batch: time.sleep(0.1) or [0.0])
    async with connect("local", model=str(tiny())) as client:
        questions = QuestionSet({"q": Noul("?", "It is late")})
        await client.ask("a", questions)

        async def arrive(delay):
            await asyncio.sleep(delay)
            return await client.evaluate(DecisionRequest("a", questions, deadline=time.monotonic() + 0.4))

        results = await asyncio.gather(*(arrive(number / 50) for number in range(150)))
    # There is time for 30 of the last 140. Taken strictly in turn, each would begin with 0.02 s left.
    assert sum(isinstance(result, minos.DecisionResponse) for result in results[10:]) >= 10


async def test_closing_ends_a_call_in_flight_and_frees_the_model(tiny, monkeypatch):
    gate, client = Gate(monkeypatch, "strengths"), LocalDecisionClient(tiny())
    call = asyncio.create_task(client.ask("a", MANY))
    await gate.reached()
    model = weakref.ref(await client._model.loaded())
    await client.aclose()
    gate.opened.set()
    with pytest.raises(upstream.DecisionClientException) as caught:
        await call
    assert caught.value.__cause__.error.kind is DecisionErrorKind.DISPOSED
    with pytest.raises(RuntimeError, match="closed"):
        await client.ask("a", ONE)
    del call, caught
    await LocalDecisionClient(tiny("other")).ask("a", ONE)  # so that the worker has left the first call
    gc.collect()
    assert model() is None


FORKING = """
import os, signal, sys, threading
from minos_bridge import connect
from minos_bridge.minos import Choice

client, questions = connect("local", model=sys.argv[1]), {"q": Choice("?", dict.fromkeys("abcdefgh"))}
ask = lambda: client.ask_sync("the " * 50, questions)["q"].choice
stop = threading.Event()

def busy():
    while not stop.is_set():
        ask()

thread = threading.Thread(target=busy)
thread.start()
for _ in range(3):  # the first during the load, the others during calls
    if not (child := os.fork()):
        signal.alarm(60)
        os._exit(ord(ask()))
    assert chr(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])) == ask()
stop.set()
thread.join()
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_forked_while_the_model_loads_or_runs_gets_its_answer(tiny):
    done = subprocess.run([sys.executable, "-c", FORKING, tiny()], capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("missing", ["numpy", "huggingface_hub", "safetensors", "threadpoolctl", "tokenizers"])
def test_a_missing_extra_is_reported_when_the_client_is_made(missing):
    code = (
        f"import sys; sys.modules[{missing!r}] = None\n"
        "from minos_bridge.providers.local import LocalDecisionClient\n"
        "try: LocalDecisionClient()\n"
        "except ImportError as error: print(error)"
    )
    assert (
        'pip install ".[local]"' in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    )


LATE = """
import sys, threading
from minos_bridge import connect, minos

client = connect("local", model=sys.argv[1])
ask = lambda: print(client.ask_sync("a", {"q": minos.Noul("?")})["q"].probability)
ask()
threading.Thread(target=lambda: (threading.main_thread().join(), ask())).start()
"""


def test_a_thread_that_outlives_the_main_one_gets_its_answer(tiny):
    done = subprocess.run([sys.executable, "-c", LATE, tiny()], capture_output=True, text=True, timeout=200)
    first, late = done.stdout.split()
    assert (float(late), done.stderr) == (pytest.approx(float(first)), "")


GEVENT = """
from gevent import monkey; monkey.patch_all()
import gevent, sys
from minos_bridge import connect, minos

client = connect("local", model=sys.argv[1])
calls = [gevent.spawn(client.ask_sync, "a", {"q": minos.Noul("?")}) for _ in range(8)]
print(len({call.get()["q"].probability for call in calls}))
"""


def test_greenlets_get_their_answers(tiny):
    pytest.importorskip("gevent")
    done = subprocess.run([sys.executable, "-c", GEVENT, tiny()], capture_output=True, text=True, timeout=200)
    assert (done.stdout, done.stderr) == ("1\n", "")
