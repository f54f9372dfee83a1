"""Event loops, threads and `fork`: how blocking code runs coroutines, and what belongs to one loop or process.

`threads` has real threads, under gevent too. `event_loops` has the loops that this package keeps, `blocking` runs a
call on one of them, and `per_loop` ties a resource to any loop. Each module opens with its own invariants.
"""

import os

from . import blocking, event_loops, threads
from .blocking import BlockingCall, run
from .event_loops import CLEAN_UP_SECONDS, background_loop
from .per_loop import PerLoop
from .threads import Inbox, ThreadPool, reset_now_and_after_fork, settle, start_thread, thread_queue

__all__ = [
    "CLEAN_UP_SECONDS",
    "BlockingCall",
    "Inbox",
    "PerLoop",
    "ThreadPool",
    "background_loop",
    "reset_now_and_after_fork",
    "run",
    "settle",
    "start_thread",
    "thread_queue",
]


def _reset_after_fork() -> None:
    blocking.restore_ctrl_c()
    event_loops.abandon_loops()
    threads.reset_owners()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_after_fork)
