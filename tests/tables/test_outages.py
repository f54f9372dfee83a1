"""Rate limits and outages, on a virtual clock."""

import asyncio
import random
from itertools import pairwise

import polars as pl
import pytest

from minos_bridge import tables, wrap
from minos_bridge.minos import DecisionError, Noul
from minos_bridge.testing import ScriptedClient
from tests.support.clock import virtual_clock

DOWN = DecisionError("overloaded", "Down.", status_code=503)


async def run(error_at, rows=100, latency=lambda: 0.5, **options):
    """The errors in the rows, the calls made and the seconds taken. `error_at(seconds, state)` fails a call."""

    async def decide(request):
        error = error_at(clock.elapsed, request.state)
        await asyncio.sleep(latency())
        return error or {}

    client, frame = ScriptedClient(decide), pl.DataFrame({"text": [*map(str, range(rows))]})
    with virtual_clock() as clock:
        labelled = await tables.label(client, frame, {"q": Noul("So?")}, **options)
    return labelled["error"].drop_nulls().to_list(), len(client.requests), clock.elapsed


@pytest.mark.parametrize("seed", range(25))
async def test_an_outage_of_minutes_fails_no_row_wherever_it_falls(seed, caplog):
    chance = random.Random(seed)
    concurrency, length = chance.choice([1, 2, 16, 64]), chance.uniform(30, 400)
    start = chance.uniform(1, max(1.1, 50 / concurrency))
    errors, calls, seconds = await run(
        lambda now, _: DOWN if start < now < start + length else None,
        latency=lambda: chance.uniform(0.6, 0.9),
        rows=max(100, 3 * concurrency),
        concurrency=concurrency,
    )
    assert errors == []
    assert calls < max(100, 3 * concurrency) + 2 * concurrency + 70
    assert start + length < seconds < length + 120
    assert "Waiting for the provider" in caplog.text and "answers again" in caplog.text


async def test_an_outage_that_meets_only_the_last_row_is_waited_out():
    assert (await run(lambda now, _: DOWN if 1 <= now < 100 else None, rows=3, concurrency=1))[0] == []


async def test_a_call_that_hangs_through_an_outage_is_asked_again():
    slow = iter([0.5] * 20 + [200] + [0.5] * 10_000)
    assert (await run(lambda now, _: DOWN if 1 <= now < 60 else None, 1000, slow.__next__, concurrency=8))[0] == []


async def test_an_outage_that_does_not_end_stops_the_run_and_keeps_its_answers():
    with pytest.warns(RuntimeWarning, match="84 of 100 rows have no answer.*every call fails: Overloaded"):
        errors, _, seconds = await run(lambda now, _: DOWN if now else None)
    assert (600 < seconds < 610, errors[-1]) == (True, "Not asked, because every call fails: Overloaded (503): Down.")


@pytest.mark.parametrize("retry_after", [None, 2])
async def test_a_rate_limit_fails_no_row(retry_after):
    windows = {}

    def three_a_minute(now, _):
        windows[now // 60] = count = windows.get(now // 60, 0) + 1
        return DecisionError("rateLimited", "Slow.", retry_after=retry_after) if count > 3 or now < 60 else None

    errors, _, seconds = await run(three_a_minute, rows=45)
    assert (errors, seconds < 17 * 60) == ([], True)


@pytest.mark.parametrize(
    ("error", "answered"),
    [
        (DecisionError("unauthorized", "Bad key.", status_code=401), 0),
        (DecisionError("unauthorized", "Revoked.", status_code=401), 1),
        (DecisionError("network", "Refused."), 0),
        (DecisionError("rateLimited", "Tomorrow.", status_code=429, retry_after=86_400), 1),
    ],
)
async def test_a_bad_key_or_a_wait_that_cannot_help_stops_the_run_at_once(error, answered):
    with pytest.warns(RuntimeWarning, match=error.message):
        errors, calls, seconds = await run(lambda now, _: error if now >= answered / 2 else None, rows=1000)
    assert (len(errors), calls < 50, seconds <= 2) == (1000 - 16 * answered, True, True)


async def test_a_key_that_is_throttled_from_the_start_is_waited_for_only_one_window():
    with pytest.warns(RuntimeWarning, match="every call fails: RateLimited"):
        assert 90 <= (await run(lambda *_: DecisionError("rateLimited", "No quota.", status_code=429)))[2] < 95


async def test_a_row_that_always_breaks_the_server_fails_alone_after_one_more_try():
    assert (await run(lambda _, state: DOWN if state == "7" else None))[:2] == ([str(DOWN)], 101)
    assert (await run(lambda _, state: DOWN if state == "7" else None, max_wait=0))[:2] == ([str(DOWN)], 100)


@pytest.mark.parametrize("failures", [1, 2])
async def test_an_outage_too_short_for_a_trial_fails_no_row(failures):
    result = await run(lambda now, _: DOWN if 5 <= now < 5 + failures / 2 else None, concurrency=1)
    assert result[:2] == ([], 100 + failures)


async def test_a_client_that_answers_at_once_leaves_the_loop_its_turns():
    client, seen = ScriptedClient(), [0]
    task = asyncio.create_task(tables.label(client, pl.DataFrame({"text": range(3000)}), {"q": Noul("So?")}))
    while not task.done():
        await asyncio.sleep(0)
        seen.append(len(client.requests))
    assert seen[-1] == 3000 and max(after - before for before, after in pairwise(seen)) <= 256


@pytest.mark.parametrize("trial_error", [DOWN, DecisionError("validation", "Not a number.")])
async def test_a_last_row_that_fails_stops_nothing_even_if_the_trial_fails_too(trial_error):
    errors, _, _ = await run(lambda _, state: DOWN if state == "99" else None if state.isdigit() else trial_error)
    assert errors == [str(DOWN)]


async def test_many_such_rows_fail_without_stopping_the_run():
    errors, calls, _ = await run(lambda _, state: DOWN if state.isdigit() and int(state) >= 20 else None)
    assert (errors, calls < 200) == ([str(DOWN)] * 80, True)


async def test_a_row_that_is_always_throttled_fails_in_the_end():
    throttled = DecisionError("rateLimited", "Too large.", status_code=429)
    assert (await run(lambda _, state: throttled if state == "7" else None, max_wait=30))[0] == [str(throttled)]


async def test_own_code_that_cannot_take_the_trials_text_still_gets_every_row():
    async def decide(state, questions):
        return {"q": 0.75} if state["n"] >= 20 else {}

    frame = pl.DataFrame({"n": range(30), "text": ["a"] * 30})
    labelled = await tables.label(wrap(decide), frame, {"q": Noul("So?")}, column=["n", "text"])
    assert labelled["q.probability"].to_list() == [None] * 20 + [0.75] * 10
