"""A virtual clock, for tests of waits, deadlines and expiry that take no real time.

    async def test_expiry():
        with virtual_clock() as clock:
            await asyncio.sleep(300)  # returns at once
            assert clock.elapsed == 300

`time.monotonic()` stands still while anything can run, and jumps to the next timer when the loop would sleep.
Code under test must call it as `time.monotonic()`. The clock does not wait for sockets or threads while a
timer is set, so keep real I/O, blocking calls and `spawn` out of the block.
"""

import asyncio
import selectors
import threading
import time
from contextlib import contextmanager
from unittest.mock import patch


class VirtualClock:
    def __init__(self):
        # A whole number keeps sums of halves and quarters exact.
        self.start = self.now = float(int(time.monotonic()) + 1)

    @property
    def elapsed(self):
        return round(self.now - self.start, 6)

    def advance(self, seconds):
        """Let time pass without a turn of the loop, as blocking code does."""
        self.now += seconds


@contextmanager
def virtual_clock():
    """Put `time.monotonic()` and the running loop on a virtual clock."""
    clock = VirtualClock()
    selector_class = getattr(asyncio, "IocpProactor", selectors.DefaultSelector)
    select, thread = selector_class.select, threading.get_ident()

    def jump(selector, timeout=None):
        if timeout is None or threading.get_ident() != thread:
            return select(selector, timeout)
        ready = select(selector, 0)
        if not ready:
            clock.advance(timeout)
        return ready

    with patch.object(time, "monotonic", lambda: clock.now), patch.object(selector_class, "select", jump):
        yield clock
