"""Blocking calls, and resources that belong to an event loop."""

import asyncio
import contextvars
import ctypes
import dis
import gc
import itertools
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import pytest

from minos_bridge._core import loops
from minos_bridge._core.closing import Closeable
from minos_bridge._core.loops import PerLoop, blocking, event_loops, threads
from minos_bridge.minos.batches import in_order_sync

# The other method of timing out sets a signal handler, with which the main thread would never borrow a loop.
pytestmark = [pytest.mark.timeout(120, method="thread"), pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")]
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs fork or signals")
variable = contextvars.ContextVar("variable")


async def where():
    await asyncio.sleep(0)
    return threading.get_ident(), asyncio.get_running_loop(), variable.get(None)


async def raises(error):
    raise error


def wait_until(condition):
    while not condition():
        time.sleep(0.001)


def output_of(program, *arguments):
    command = [sys.executable, "-W", "error::ResourceWarning", "-c", program, *arguments]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=100)
    assert (ended.returncode, ended.stderr) == (0, "")
    return ended.stdout.splitlines()


@pytest.fixture
def no_loops(monkeypatch):
    """As in a new process."""
    monkeypatch.setattr(event_loops, "_loops", [])
    monkeypatch.setattr(event_loops, "_logged_places", set())


@pytest.fixture(params=["borrowing", "waiting"])
def either_way(request):
    """The main thread runs the loop itself, unless the program has a signal handler of its own."""
    before = signal.signal(signal.SIGTERM, signal.SIG_DFL if request.param == "borrowing" else lambda *_: None)
    on_ctrl_c = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield request.param
    signal.signal(signal.SIGTERM, before)
    assert signal.signal(signal.SIGINT, on_ctrl_c) is signal.default_int_handler


def test_blocking_calls_reuse_one_loop_and_run_it_themselves_where_that_is_safe(no_loops, either_way):
    first = loops.run(where())
    wait_until(first[1].is_running)  # its own thread has taken it back
    assert first == loops.run(where()) == loops.run(where())
    assert (first[0] == threading.get_ident()) == (either_way == "borrowing" and os.name == "posix")
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(loops.run, where()).result()[:2] == (pool.submit(threading.get_ident).result(), first[1])


def test_a_thread_that_runs_another_kind_of_event_loop_does_not_borrow():
    hooks = sys.get_asyncgen_hooks()
    sys.set_asyncgen_hooks(firstiter=lambda _: None)
    try:
        assert loops.run(where())[0] != threading.get_ident()
    finally:
        sys.set_asyncgen_hooks(*hooks)


def test_a_connection_that_was_closed_between_calls_is_known_to_be():
    async def is_closed(reader):
        return reader.at_eof()

    ours, theirs = socket.socketpair()
    reader, writer = loops.run(asyncio.open_connection(sock=ours))
    theirs.close()
    time.sleep(0.02)
    assert loops.run(is_closed(reader))
    reader._loop.call_soon_threadsafe(writer.close)


async def test_a_blocking_call_works_inside_a_running_loop_and_inside_another():
    async def nested(depth):
        return [asyncio.get_running_loop(), *(loops.run(nested(depth - 1)) if depth else [variable.get()])]

    variable.set("kept")
    *used, seen = loops.run(nested(3))
    assert (len({*used, asyncio.get_running_loop()}), seen) == (5, "kept")


@pytest.mark.parametrize("error", [ZeroDivisionError(), SystemExit(3), KeyboardInterrupt(), asyncio.CancelledError()])
def test_any_exception_reaches_the_caller_and_spares_the_loop(no_loops, either_way, error):
    async def in_a_task():
        await asyncio.create_task(raises(error))

    before = loops.run(where())
    for call in (lambda: raises(error), in_a_task):
        with pytest.raises(type(error)):
            loops.run(call())
    assert loops.run(where()) == before


def test_tasks_and_timers_go_on_after_the_call(either_way):
    returned, ended = threading.Event(), threading.Event()

    async def later():
        await asyncio.to_thread(returned.wait)
        asyncio.get_running_loop().call_later(0.01, ended.set)

    async def start():
        return asyncio.create_task(later())

    _task = loops.run(start())
    returned.set()
    assert ended.wait(60)


def test_a_timer_with_no_task_goes_off_after_the_call(either_way):
    async def start():
        asyncio.get_running_loop().call_later(0.01, rung.set)

    rung = threading.Event()
    loops.run(start())
    assert rung.wait(60)


def test_the_background_loop_is_one_loop_that_no_call_uses():
    loop = loops.background_loop()
    assert asyncio.run_coroutine_threadsafe(where(), loop).result(60)[1] is loop is loops.background_loop()
    assert loops.run(where())[1] is not loop


# Slow synchronous code


def test_calls_from_many_threads_do_not_stall_each_other(no_loops):
    barrier = threading.Barrier(8)

    async def meet():
        barrier.wait(timeout=60)
        return asyncio.get_running_loop()

    with ThreadPoolExecutor(8) as pool:
        for _ in range(5):
            assert len(set(pool.map(lambda _: loops.run(meet()), range(8)))) == 8


def test_calls_beyond_the_limit_share_loops(no_loops, monkeypatch):
    monkeypatch.setattr(event_loops, "MAX_LOOPS", 2)
    monkeypatch.setattr(event_loops, "STALLED_SECONDS", 60)
    monkeypatch.setattr(blocking, "STALLED_SECONDS", 60)
    begun = []

    async def meet():
        begun.append(asyncio.get_running_loop())
        while len(begun) < 8:
            await asyncio.sleep(0.001)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: loops.run(meet()), range(8)))
    assert len(set(begun)) == 2


@pytest.mark.slow
def test_a_call_leaves_a_loop_that_an_earlier_calls_task_has_stalled(no_loops, either_way):
    stalled, release = threading.Event(), threading.Event()
    loop = loops.run(where())[1]
    loop.call_soon_threadsafe(lambda: stalled.set() or release.wait())
    stalled.wait()
    try:
        assert loop not in (loops.run(where())[1], loops.run(where())[1])
    finally:
        release.set()
    wait_until(lambda: loops.run(where())[1] is loop)


@pytest.mark.slow
def test_a_call_that_is_held_up_names_the_cause_once(no_loops, either_way, monkeypatch, caplog):
    monkeypatch.setattr(event_loops, "_WARNING_SECONDS", 0.1)

    def slow_redact():
        time.sleep(1)

    async def culprit():
        slow_redact()

    async def victim():
        await asyncio.create_task(culprit())

    loops.run(culprit())
    assert caplog.messages == []
    loops.run(victim())
    (message,) = caplog.messages
    assert "in slow_redact" in message


@pytest.mark.slow
def test_a_stall_that_moves_from_line_to_line_is_logged_once(no_loops, either_way, monkeypatch, caplog):
    monkeypatch.setattr(event_loops, "_WARNING_SECONDS", 0.1)

    def slow_hook():
        time.sleep(0.5)
        time.sleep(0.5)
        time.sleep(0.5)

    async def culprit():
        slow_hook()

    async def victim():
        await asyncio.create_task(culprit())

    loops.run(victim())
    assert len(caplog.messages) == 1


@pytest.mark.slow
def test_a_slow_import_is_not_warned_of(no_loops, monkeypatch, tmp_path, caplog):
    monkeypatch.setattr(event_loops, "_WARNING_SECONDS", 0.1)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "slow_to_import.py").write_text("import time; time.sleep(0.7)")

    async def importer():
        __import__("slow_to_import")

    async def victim():
        await asyncio.create_task(importer())

    loops.run(victim())
    assert caplog.messages == []


# Ctrl-C


@posix_only
def test_ctrl_c_cancels_the_call_even_if_another_thread_receives_the_signal(either_way):
    ended = threading.Event()

    async def hang():
        threading.Timer(0.01, signal.raise_signal, [signal.SIGINT]).start()
        try:
            await asyncio.Event().wait()
        finally:
            ended.set()

    with pytest.raises(KeyboardInterrupt):
        loops.run(hang())
    assert ended.wait(60)


@posix_only
@pytest.mark.slow
def test_ctrl_c_does_not_wait_for_a_slow_hook(either_way):
    release = threading.Event()

    async def stuck():
        os.kill(os.getpid(), signal.SIGINT)
        release.wait()

    with pytest.raises(KeyboardInterrupt):
        loops.run(stuck())
    loops.run(where())
    release.set()


@pytest.mark.slow
@pytest.mark.parametrize("error", [TimeoutError, SystemExit])
def test_an_exception_that_is_sent_to_a_thread_cancels_its_call(error):
    begun, ended = [], threading.Event()

    async def hang():
        asyncio.get_running_loop().call_later(0.01, begun.append, threading.get_ident())
        try:
            await asyncio.Event().wait()
        finally:
            ended.set()

    with ThreadPoolExecutor(1) as pool:
        call = pool.submit(loops.run, hang())
        wait_until(lambda: begun and all(loop.selector.busy_since is None for loop in event_loops._loops if loop.calls))
        ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(begun[0]), ctypes.py_object(error))
        assert isinstance(call.exception(60), error)
    assert ended.wait(60)


@posix_only
def test_a_signal_handler_that_a_hook_sets_stays(either_way):
    async def hook():
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGINT, signal.SIG_IGN)

    loops.run(hook())
    assert (signal.signal(signal.SIGINT, signal.default_int_handler) is signal.SIG_IGN) == (either_way == "borrowing")


def is_interrupted(work, instant):
    """Press Ctrl-C at the nth place where Python may run a signal handler: a call or a built-in's return."""
    places = itertools.count()

    def interrupt(frame, event, argument):
        starts = event == "call" and frame.f_code.co_code[frame.f_lasti] == dis.opmap["RESUME"]  # not a `close`
        if (starts or event == "c_return") and next(places) == instant:
            signal.raise_signal(signal.SIGINT)

    gc.disable()  # Python ignores an exception in a finaliser
    try:
        sys.setprofile(interrupt)
        work()
    except KeyboardInterrupt:
        return True
    finally:
        sys.setprofile(None)
        gc.enable()
    assert next(places) <= instant, "The interrupt was swallowed."
    return False


async def numbers():
    for number in range(4):
        yield number


def leave_early(call):
    results = in_order_sync(call, range(100), 2)
    next(results)
    results.close()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
@pytest.mark.parametrize(
    "work",
    [
        lambda call: loops.run(call(0)),
        lambda call: list(in_order_sync(call, range(4), 2)),
        lambda call: list(in_order_sync(call, numbers(), 2)),
        leave_early,
    ],
    ids=["call", "batch", "async input", "batch left early"],
)
def test_ctrl_c_at_any_instant_leaves_no_work_and_spares_the_next_call(no_loops, either_way, work):
    async def call(number):
        await asyncio.sleep(0.001 if number < 4 else 1000)

    async def tasks():
        return len(asyncio.all_tasks())

    for instant in itertools.count():
        interrupted = is_interrupted(lambda: work(call), instant)
        for loop in event_loops._loops:
            wait_until(lambda loop=loop: asyncio.run_coroutine_threadsafe(tasks(), loop).result() == 1)
            assert not loop.calls
        assert loops.run(where())[1] in event_loops._loops
        if not interrupted:
            break
    assert instant > 20


@posix_only
def test_a_close_that_ctrl_c_has_ended_is_finished_by_the_next(either_way):
    class Client(Closeable):
        releases = 0

        async def _release(self):
            self.releases += 1
            if self.releases == 1:
                os.kill(os.getpid(), signal.SIGINT)
                await asyncio.Future()

    client = Client()
    with pytest.raises(KeyboardInterrupt):
        client.close()
    assert client.closed
    wait_until(lambda: client.close() or client.releases == 2)
    client.close()
    assert client.releases == 2


# Threads


def test_a_thread_pool_keeps_to_its_size_and_skips_cancelled_work():
    pool, release, ran = loops.ThreadPool(2, "test"), threading.Event(), []
    busy = [pool.submit(lambda: release.wait() and threading.get_ident()) for _ in range(6)]
    assert pool.submit(ran.append, "cancelled").cancel()
    release.set()
    assert len({future.result(60) for future in busy}) <= 2
    assert isinstance(pool.submit(divmod, 1, 0).exception(60), ZeroDivisionError)
    assert ran == []


def test_work_does_not_wait_for_a_busy_thread_when_no_other_can_be_started(monkeypatch):
    pool, release = loops.ThreadPool(2, "test"), threading.Event()
    pool.submit(release.wait)
    monkeypatch.setattr(threads, "start_raw_thread", Mock(side_effect=RuntimeError))
    assert pool.submit(int).result(10) == 0
    release.set()


def test_calls_work_when_no_thread_can_be_started(no_loops, monkeypatch):
    def refuse(*_):
        raise RuntimeError("can't start new thread")

    async def double(number):
        return await asyncio.to_thread(lambda: 2 * number)

    monkeypatch.setattr(threads, "start_raw_thread", refuse)
    monkeypatch.setattr(event_loops, "start_raw_thread", refuse)
    monkeypatch.setattr(event_loops, "_default_pool", loops.ThreadPool(1, "test"))
    assert loops.run(double(1)) == 2
    assert list(in_order_sync(double, range(4), 2)) == list(in_order_sync(double, numbers(), 2)) == [0, 2, 4, 6]


# Resources, fork and exit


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


def test_a_paused_loop_closes_its_resource_once_as_it_shuts_down(caplog):
    closed = []

    async def close(pool):
        for _ in range(5):
            await asyncio.sleep(0)
        closed.append(pool)

    async def use():
        return pools.get()

    pools = PerLoop(object, close)
    with asyncio.Runner() as runner:
        pool = runner.run(use())
        loops.run(pools.aclose())
    assert (closed, caplog.text) == ([pool], "")


def test_a_stage_may_close_what_its_own_loop_holds():
    pools = Pools()

    async def stage():
        pools.get()
        loops.run(pools.aclose())

    loops.run(stage())
    wait_until(lambda: pools.closed == [True])


def holds_in_a_child(check):
    if (child := os.fork()) == 0:
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(60)
            os._exit(0 if check() else 1)
        finally:
            os._exit(2)
    return os.waitpid(child, 0)[1] == 0


@posix_only
def test_a_forked_child_shares_no_loop_thread_or_resource(no_loops):
    pools, background = Pools(), loops.background_loop()
    parents = loops.run(pools.use())
    loops.run(asyncio.to_thread(int))

    def has_its_own():
        spawned = asyncio.run_coroutine_threadsafe(asyncio.to_thread(int), loops.background_loop())
        used = {loops.run(pools.use())[0], loops.background_loop()}
        return spawned.result() == 0 and used.isdisjoint([parents[0], background]) and not pools.closed

    assert holds_in_a_child(has_its_own)
    assert loops.run(pools.use()) is parents
    loops.run(pools.aclose())


@posix_only
def test_a_child_that_is_forked_during_a_call_has_the_usual_ctrl_c(either_way):
    assert loops.run(asyncio.to_thread(holds_in_a_child, lambda: signal.getsignal(2) is signal.default_int_handler))


@posix_only
@pytest.mark.slow
def test_a_batch_goes_on_only_in_the_parent():
    results = in_order_sync(lambda number: asyncio.sleep(0, number), range(100), 1)
    assert next(results) == 0

    def is_refused():
        with pytest.raises(RuntimeError, match="forked"):
            list(results)
        return True

    assert holds_in_a_child(is_refused)
    assert list(results) == list(range(1, 100))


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
spawned = asyncio.run_coroutine_threadsafe(asyncio.to_thread(threading.Event().wait), loops.background_loop())
threading.Thread(target=outlive_main).start()
"""


@pytest.mark.slow
def test_calls_work_after_the_main_thread_has_ended_and_leave_nothing_open():
    assert output_of(LATE_CALLS) == ["thread", "before ours", "cleaned up", "closed", "after ours", "closed"]


UNFINISHED_BATCH = """
import asyncio, itertools
from minos_bridge._core import loops
from minos_bridge.minos.batches import in_order_sync

async def close(pool):
    print("closed")

async def call(number):
    pools.get()

pools = loops.PerLoop(object, close)
results = in_order_sync(call, itertools.count(), 2)
next(results)
"""


@pytest.mark.slow
def test_the_exit_closes_the_resources_of_an_unfinished_batch():
    assert output_of(UNFINISHED_BATCH) == ["closed"]


FINALISER = """
import asyncio
from minos_bridge._core import loops

class Holder:
    def __del__(self, run=loops.run, sleep=asyncio.sleep, print=print):
        print(run(sleep(0.001, "ran")))

holder = Holder()
loops.run(asyncio.sleep(0))
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="asyncio cannot make a loop there once the interpreter is ending")
def test_a_finaliser_may_make_a_call_as_the_interpreter_ends():
    assert output_of(FINALISER) == ["ran"]


GEVENT = """
import asyncio, os, sys, warnings
from gevent import monkey
warnings.simplefilter("ignore", monkey.MonkeyPatchWarning)
warnings.simplefilter("ignore", DeprecationWarning)
url, when = sys.argv[1:]
if when == "before the import":
    monkey.patch_all()
from minos_bridge import connect
from minos_bridge._core import loops
from minos_bridge.minos import DecisionRequest, Noul, read_in_thread
loops.event_loops._WARNING_SECONDS = 60  # on a loaded machine, one of 64 threads can wait a second for the GIL
questions, client = {"q": Noul("?")}, connect("systemone", base_url=url)
if when == "after a call":
    client.ask_sync("a", questions)
if when != "before the import":
    monkey.patch_all()
import gevent, queue

def at_once(count, work):
    return [greenlet.get() for greenlet in [gevent.spawn(work) for _ in range(count)]]

def ask():
    return client.ask_sync("a", questions)["q"].probability

async def meet():
    met.append(1)
    while len(met) < 100:
        await asyncio.sleep(0.05)

met = []
at_once(100, lambda: loops.run(meet()))
print(sum(at_once(100, ask)), asyncio._get_running_loop())

def feed():
    for request in [DecisionRequest("a", questions)] * 5 + [None]:
        gevent.sleep(0.01)
        requests.put(request)

requests = queue.Queue()
gevent.spawn(feed)
print(len(list(client.evaluate_many_sync(read_in_thread(iter(requests.get, None))))))

with gevent.Timeout(0.05, False):
    loops.run(asyncio.sleep(1000))
spawned = asyncio.run_coroutine_threadsafe(asyncio.sleep(0.01, "spawned"), loops.background_loop())
print(spawned.result(60), flush=True)

if when != "after a call":  # on Python 3.13, gevent cannot fork cleanly with a thread that is older than its patch
    if (child := os.fork()) == 0:
        print(sum(at_once(4, ask)))
    else:
        print(os.waitpid(child, 0)[1])
client.close()
"""


@posix_only
@pytest.mark.slow
@pytest.mark.parametrize("when", ["before the import", "after the import", "after a call"])
def test_greenlets_make_calls_side_by_side_under_gevent(when):
    from minos_bridge.server import create_app
    from minos_bridge.testing import ScriptedClient
    from tests.support.gateway import serving

    with serving(create_app(ScriptedClient({"q": 0.5}))) as url:
        by_name = url.replace("127.0.0.1", "localhost")  # so that a thread looks the host up
        lines = output_of(GEVENT, by_name, when)
    assert lines == ["50.0 None", "5", "spawned", *([] if when == "after a call" else ["2.0", "0"])]
