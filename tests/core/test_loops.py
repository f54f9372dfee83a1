"""Blocking calls, and resources that belong to an event loop."""

import asyncio
import contextvars
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from minos_bridge._core import loops
from minos_bridge._core.loops import PerLoop

variable = contextvars.ContextVar("variable")


async def where():
    await asyncio.sleep(0)
    return threading.get_ident(), asyncio.get_running_loop(), variable.get(None)


def test_a_blocking_call_runs_on_another_thread_and_reuses_its_loop():
    first, second = loops.run(where()), loops.run(where())
    assert first == second
    assert first[0] != threading.get_ident()


async def test_a_blocking_call_works_inside_a_running_loop_and_nested():
    async def nested():
        return loops.run(where())

    variable.set("kept")
    _, loop, seen = loops.run(nested())
    assert (loop is asyncio.get_running_loop(), seen) == (False, "kept")
    with pytest.raises(ZeroDivisionError):
        loops.run(fails())


async def fails():
    return 1 / 0


def test_threads_block_side_by_side():
    barrier = threading.Barrier(4)

    async def meet():
        barrier.wait(timeout=30)
        return asyncio.get_running_loop()

    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(lambda _: loops.run(meet()), range(4)))) == 4


def test_ctrl_c_cancels_the_call_and_the_next_one_works():
    ended = []

    async def hang():
        asyncio.get_running_loop().call_soon(signal.raise_signal, signal.SIGINT)
        try:
            await asyncio.Event().wait()
        finally:
            ended.append(True)

    with pytest.raises(KeyboardInterrupt):
        loops.run(hang())
    assert ended == [True]
    assert loops.run(where())[0] != threading.get_ident()


class Pools(PerLoop):
    def __init__(self):
        self.closed = []
        super().__init__(lambda: [asyncio.get_running_loop()], self.close_one)

    async def close_one(self, pool):
        self.closed.append(pool == [asyncio.get_running_loop()])

    async def use(self):
        return self.get()


def test_a_resource_is_closed_with_its_loop():
    pools = Pools()
    assert asyncio.run(pools.use()) is not asyncio.run(pools.use())
    assert pools.closed == [True, True]


async def test_closing_closes_each_resource_on_its_own_loop():
    pools = Pools()
    assert pools.get() is pools.get() is not loops.run(pools.use())
    await pools.aclose()
    await pools.aclose()
    assert pools.closed == [True, True]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_shares_no_loop_or_resource():
    pools = Pools()
    parents = loops.run(pools.use())
    if (child := os.fork()) == 0:
        os._exit(0 if loops.run(pools.use())[0] is not parents[0] and not pools.closed else 1)
    assert os.waitpid(child, 0)[1] == 0
    assert loops.run(pools.use()) is parents
    loops.run(pools.aclose())


LATE_CALLS = """
import asyncio, atexit, threading

async def look_up(when):
    pools.get()
    await asyncio.get_running_loop().getaddrinfo("127.0.0.1", 80)
    print(when)

async def background():
    try:
        await asyncio.Event().wait()
    finally:
        for _ in range(10):
            await asyncio.sleep(0)
        print("cleaned up")

async def start():
    return asyncio.create_task(background())

async def close(pool):
    print("closed")

def outlive_main():
    threading.main_thread().join()
    loops.run(look_up("thread"))

atexit.register(lambda: loops.run(look_up("after ours")))
from minos_bridge._core import loops
atexit.register(lambda: loops.run(look_up("before ours")))
pools, task = loops.PerLoop(object, close), loops.run(start())
threading.Thread(target=outlive_main).start()
"""


def test_calls_work_after_the_main_thread_has_ended_and_leave_nothing_open():
    ended = subprocess.run([sys.executable, "-W", "error", "-c", LATE_CALLS], capture_output=True, text=True)
    assert ended.stderr == ""
    assert ended.stdout.splitlines() == ["thread", "before ours", "cleaned up", "closed", "after ours", "closed"]
