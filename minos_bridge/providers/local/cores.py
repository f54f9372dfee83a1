"""Spreads array work over the processor's cores.

BLAS's own threads spin while they wait for each other, which makes a pass ten times slower when other processes
want the cores too, and they leave everything but matrix products to one core. So for the length of a pass BLAS
gets one thread, and the work is shared among threads that sleep while they wait.

Invariant: `share` returns or raises only after its helpers have stopped, so no array work outlasts a pass.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

import numpy  # noqa: F401 (loads the BLAS that the controller looks for)
from threadpoolctl import ThreadpoolController  # type: ignore[import-untyped]

from ..._core.loops import ThreadPool, thread_queue

T = TypeVar("T")

MAX_THREADS = 8
"""The most threads that share one pass. With more, each piece is too small to be worth handing over."""

_BLAS = ThreadpoolController().select(user_api="blas")
_helpers = ThreadPool(MAX_THREADS - 1, "minos-bridge-local-helper")


@contextmanager
def take_from_blas() -> Iterator[int]:
    """Hold BLAS to one thread, and give the number that it had, so that `OMP_NUM_THREADS` and the like are obeyed."""
    threads = min(MAX_THREADS, min((library["num_threads"] for library in _BLAS.info()), default=1))
    with _BLAS.limit(limits=1):
        yield threads


def share(work: Callable[[T], None], pieces: Sequence[T], threads: int) -> None:
    """Do the work for every piece, in any order, on this thread and `threads - 1` helpers."""
    remaining, outcomes = iter(pieces), thread_queue()

    def take_pieces() -> None:
        try:
            _BLAS.limit(limits=1)  # some builds of BLAS keep the limit for each thread
            for piece in remaining:
                work(piece)
        except BaseException as error:
            return outcomes.put(error)
        return outcomes.put(None)

    for _ in range(threads - 1):
        _helpers.submit(take_pieces)
    take_pieces()
    for error in [outcomes.get() for _ in range(threads)]:
        if error is not None:
            raise error
