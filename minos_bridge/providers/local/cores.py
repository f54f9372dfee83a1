"""Spreads array work over the processor's cores.

BLAS's own threads spin while they wait for each other, which makes a pass ten times slower when other processes
want the cores too, and they leave everything but matrix products to one core. So for the length of a pass BLAS
gets one thread, and the work is shared among threads that sleep while they wait.
"""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import NamedTuple, TypeVar

import numpy  # noqa: F401 (loads the BLAS that the controller looks for)
from threadpoolctl import ThreadpoolController  # type: ignore[import-untyped]

from ..._core.loops import submit

T = TypeVar("T")

MAX_THREADS = 8
"""The most threads that share one pass. With more, each piece is too small to be worth handing over."""

_BLAS = ThreadpoolController().select(user_api="blas")


class Cores(NamedTuple):
    """The calling thread and its helpers, `threads` in all."""

    threads: int
    helpers: ThreadPoolExecutor

    def each(self, work: Callable[[T], None], pieces: Iterable[T]) -> None:
        """Do the work for every piece, in any order."""
        waiting = iter(list(pieces))

        def take() -> None:
            for piece in waiting:
                work(piece)

        started = [submit(self.helpers, take) for _ in range(self.threads - 1)]
        take()
        for helper in started:
            helper.result()


@contextmanager
def cores() -> Iterator[Cores]:
    """As many threads as BLAS would have used, so that `OMP_NUM_THREADS` and the like are obeyed."""
    threads = min(MAX_THREADS, min((library["num_threads"] for library in _BLAS.info()), default=1))
    # Some builds of BLAS keep the limit for each thread, so the helpers set it too.
    with _BLAS.limit(limits=1), ThreadPoolExecutor(threads, initializer=lambda: _BLAS.limit(limits=1)) as helpers:
        yield Cores(threads, helpers)
