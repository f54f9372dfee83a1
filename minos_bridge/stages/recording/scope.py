"""Gives a decision its id and its erasure key, from outside the call."""

import os
import time
from contextvars import ContextVar
from typing import Self

from .records import name

current: ContextVar["DecisionScope | None"] = ContextVar("minos_decision_scope", default=None)


def new_decision_id() -> str:
    """A version 7 UUID, which sorts by time."""
    moment, random = f"{time.time_ns() // 1_000_000:012x}", os.urandom(10).hex()
    variant = "89ab"[int(random[3], 16) & 3]
    return f"{moment[:8]}-{moment[8:]}-7{random[:3]}-{variant}{random[4:7]}-{random[7:19]}"


class DecisionScope:
    """The call made inside `with DecisionScope(...)` is recorded under this id and erasure key.

    A scope takes one decision and does not nest. With no `decision_id`, it makes one.
    """

    decision_id: str
    """What outcomes and erasures call the decision."""
    erasure_key: str | None
    """What the decision can be erased by, together with others: a customer's id, say."""

    def __init__(self, decision_id: str | None = None, *, erasure_key: str | None = None) -> None:
        self.decision_id = new_decision_id() if decision_id is None else name(decision_id, "decision_id")
        self.erasure_key = None if erasure_key is None else name(erasure_key, "erasure_key")
        self._last_attempts: dict[str, int] = {}

    def __enter__(self) -> Self:
        if current.get() is not None:
            raise RuntimeError("A DecisionScope does not nest inside another.")
        self._token = current.set(self)
        return self

    def __exit__(self, *exception: object) -> None:
        current.reset(self._token)

    def _take(self, log: str, attempt: int) -> None:
        """A second decision would replace the first in the log. A later attempt at the same one is meant to."""
        if attempt <= self._last_attempts.get(log, -1):
            raise RuntimeError("A DecisionScope takes one decision; open a new one for each call.")
        self._last_attempts[log] = attempt
