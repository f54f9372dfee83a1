"""Times contenders in turn, round after round, so that a busy moment costs each of them alike."""

import asyncio
import gc
import itertools
import statistics
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

Call = Callable[[int], Awaitable[object]]
"""One call. Its argument is never the same twice, so that the state can change on every call."""

_serial = itertools.count()


class Timing(NamedTuple):
    """The medians over the rounds: this process's CPU seconds a call, and calls a second."""

    cpu: float
    rate: float


@dataclass
class Blocking:
    """A contender that is called with no event loop running."""

    call: Callable[[int], object]


@dataclass
class Timer:
    """Runs `rounds` turns of about `seconds` for each contender, on one default asyncio loop."""

    runner: asyncio.Runner
    rounds: int
    seconds: float

    def compare(
        self, contenders: Mapping[str, Call | Blocking], in_flight: int = 1, stretch: float = 1
    ) -> dict[str, Timing]:
        """Each contender's timing. The first turn opens connections and fills caches, and is not counted."""
        turns: dict[str, list[Timing]] = {name: [] for name in contenders}
        for _ in range(self.rounds + 1):
            for name, contender in contenders.items():
                turns[name].append(self._turn(contender, in_flight, self.seconds * stretch))
        return {name: Timing(*map(statistics.median, zip(*each[1:], strict=True))) for name, each in turns.items()}

    def _turn(self, contender: Call | Blocking, in_flight: int, seconds: float) -> Timing:
        gc.collect()
        first, cpu, start = next(_serial), time.process_time(), time.perf_counter()
        end = start + seconds
        if isinstance(contender, Blocking):
            contender.call(next(_serial))
            while time.perf_counter() < end:
                contender.call(next(_serial))
        else:
            self.runner.run(_keep_calling(contender, in_flight, end))
        calls = next(_serial) - first - 1
        return Timing((time.process_time() - cpu) / calls, calls / (time.perf_counter() - start))


async def _keep_calling(call: Call, in_flight: int, end: float) -> None:
    async def worker() -> None:
        await call(next(_serial))
        while time.perf_counter() < end:
            await call(next(_serial))

    await asyncio.gather(*(worker() for _ in range(in_flight)))
