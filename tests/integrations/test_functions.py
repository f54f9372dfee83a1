"""`wrap` of a function."""

import asyncio
import contextvars
import threading
from functools import partial

import numpy as np
import pandas as pd
import pytest
from pytest import approx

from minos_bridge import wrap
from minos_bridge.conformance import run_conformance
from minos_bridge.minos import DecisionCapabilities, DecisionError, DecisionImage, DecisionRequest, Noul, Score
from minos_bridge.providers import RequestSettings
from minos_bridge.stages import DecisionClientBuilder
from minos_bridge.stages.caching.identity import identity
from minos_bridge.testing import check_minos_round_trip
from tests.support.chat import EXPECTED, QUESTIONS, URGENT, numbers

ANSWERS = {"mood": [0.1, 0.3, 0.6], "team": {"sales": 0.1, "billing": 0.7, "technical": 0.2}, "urgent": 0.8, "x": 0}
REQUEST = DecisionRequest({"text": "A secret ticket."}, QUESTIONS)


def plain(state, questions, unused=None):
    assert (state, questions) == (REQUEST.state, QUESTIONS)
    return ANSWERS


async def awaited(state, questions):
    return plain(state, questions)


class Classifier:
    async def __call__(self, state, questions):
        team = pd.Series(ANSWERS["team"])
        return {"urgent": np.float32(0.8), "team": team, "mood": np.array(ANSWERS["mood"])}


@pytest.mark.parametrize(
    ("function", "name"),
    [
        (plain, "plain"),
        (awaited, "awaited"),
        (Classifier(), "Classifier"),
        (partial(plain, unused=1), "plain"),
        (lambda state, questions: awaited(state, questions), "<lambda>"),
    ],
)
async def test_any_callable_answers(function, name):
    response = await check_minos_round_trip(wrap(function), REQUEST)
    assert (numbers(response), response.model, response.source) == (approx(EXPECTED), name, "model")
    assert [*response["team"].probabilities] == ["billing", "technical", "sales"]


@pytest.mark.parametrize("container", [dict, pd.Series])
async def test_levels_with_keys_are_read_by_key(container):
    response = await wrap(lambda *_: {**ANSWERS, "mood": container({2: 0.6, 0: 0.1, 1: 0.3})}).evaluate(REQUEST)
    assert numbers(response) == approx(EXPECTED)


@pytest.mark.parametrize(
    ("key", "returned", "cause"),
    [
        *((key, label, "a label") for key in QUESTIONS for label in ("billing", True, 0, 1, np.int64(1), np.True_)),
        ("mood", 2.0, "a list"),
        ("mood", [0.5, 0.5], "2 probabilities for 3 levels"),
        ("mood", pd.Series({"furious": 0.6, "annoyed": 0.3, "calm": 0.1}), "0 to 2"),
        ("mood", {1: 0.1, 2: 0.3, 3: 0.6}, "0 to 2"),
        ("urgent", 1.2, "from 0 to 1"),
        ("urgent", float("nan"), "from 0 to 1"),
        ("urgent", None, "a number"),
        ("team", {"billing": 1.0}, "no probability for"),
        ("team", {"billing": 0, "technical": 0, "sales": 0}, "sum to 0"),
        ("team", {**ANSWERS["team"], "A secret ticket.": 0}, "not an option"),
    ],
)
async def test_a_label_or_an_impossible_answer_is_an_error(key, returned, cause):
    error = await wrap(lambda *_: {**ANSWERS, key: returned}).evaluate(REQUEST)
    assert error.kind == "invalidResponse"
    assert cause in error.message and repr(key) in error.message and "secret" not in error.message


@pytest.mark.parametrize(("returned", "cause"), [({"urgent": 0.5}, "no answer to 'team'"), (None, "a mapping")])
async def test_a_missing_answer_is_an_error(returned, cause):
    assert cause in (await wrap(lambda *_: returned).evaluate(REQUEST)).message


async def test_a_plain_function_runs_off_the_loop_in_the_callers_context():
    variable, together = contextvars.ContextVar("tenant"), threading.Barrier(4, timeout=30)

    def function(state, questions):
        together.wait()
        return {"urgent": variable.get()}

    async def ask(value):
        variable.set(value)
        return (await client.ask("Hi", URGENT))["urgent"].probability

    client = wrap(function)
    assert await asyncio.gather(*map(ask, (0.1, 0.2, 0.3, 0.4))) == [0.1, 0.2, 0.3, 0.4]


@pytest.mark.parametrize("raised", [KeyError("x"), TimeoutError(), ConnectionError(), StopIteration()])
async def test_an_exception_reaches_the_caller(raised):
    def function(state, questions):
        raise raised

    with pytest.raises(Exception) as caught:
        await wrap(function).evaluate(REQUEST)
    assert raised in (caught.value, caught.value.__cause__) and not isinstance(caught.value, DecisionError)


async def test_a_decision_error_counts_as_returned_and_is_retried():
    errors = [DecisionError("overloaded", "Later."), DecisionError("server", "Oops.")]

    def function(state, questions):
        if len(errors) == 2:
            raise errors.pop()
        return errors.pop() if errors else ANSWERS

    assert numbers(await wrap(function, initial_backoff=0.001).evaluate(REQUEST)) == approx(EXPECTED)


async def test_a_timeout_a_deadline_and_a_close_end_the_wait():
    release = threading.Event()
    stuck = partial(wrap, lambda *_: release.wait(30), max_retries=0)
    try:
        assert "timeout is 0.01 s" in (await stuck(timeout=0.01).evaluate(REQUEST)).message
        with pytest.raises(DecisionError, match="deadline"):
            await stuck().ask("Hi", URGENT, timeout=0.01)
        pending = asyncio.create_task((client := stuck()).evaluate(REQUEST))
        await asyncio.sleep(0)
        await client.aclose()
        assert (await pending).kind == "disposed"
    finally:
        release.set()


def test_a_name_and_a_version_identify_it():
    first, same, other = (wrap(plain, model="triage", cache_scope=version) for version in ("v1", "v1", "v2"))
    assert first.evaluate_sync(REQUEST).model == first.metadata.default_model == "triage"
    assert identity(first, None) == identity(same, None) != identity(other, None)
    assert first.get_service(RequestSettings) == same.get_service(RequestSettings) != other.get_service(RequestSettings)
    assert identity(wrap(plain), None) != identity(wrap(plain), None)
    assert wrap(plain).get_service(RequestSettings) is None


async def test_what_it_cannot_take_never_reaches_it():
    client = wrap(lambda *_: 1 / 0, capabilities=DecisionCapabilities(question_kinds=["noul"]))
    with_image = DecisionRequest("Hi", URGENT, images=[DecisionImage("image/png", b"png")])
    assert [(await client.evaluate(request)).failures[0].rule for request in (REQUEST, with_image)] == [
        "MIN201",
        "MIN206",
    ]


def test_a_mistake_is_named_when_wrapping():
    with pytest.raises(TypeError, match=r"must take \(state, questions\)"):
        wrap(lambda state: {})
    with pytest.raises(TypeError, match="an instance"):
        wrap(Classifier)
    with pytest.raises(ValueError, match="chat does not apply to a function"):
        wrap(plain, chat=True)


async def test_it_escalates_and_conforms():
    def uniform(state, questions):
        return {
            key: 0.5
            if isinstance(question, Noul)
            else [1 / len(question.levels)] * len(question.levels)
            if isinstance(question, Score)
            else dict.fromkeys(question.options, 1 / len(question.options))
            for key, question in questions.items()
        }

    pipeline = DecisionClientBuilder(wrap(uniform)).use_escalation(wrap(plain)).build()
    assert numbers(await pipeline.evaluate(REQUEST)) == approx(EXPECTED)
    report = await run_conformance(wrap(uniform))
    assert not report.failed and "invalid:E1" in report.passed
