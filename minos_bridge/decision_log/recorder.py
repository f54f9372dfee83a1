"""One decision log, open for writing."""

import asyncio
import os
from collections.abc import Mapping
from datetime import UTC, datetime

from .._core import loops
from .._core.checks import check_integer
from .._core.closing import Closeable
from . import erasure, log_file
from .lines import outcome_line
from .records import ConfirmedOutcome, Outcome, SignalOutcome, check_name
from .writer import Writer


class DecisionRecorder(Closeable):
    """Appends to the log at `path`, beside any other thread or process that does. The file's mode is 0600.

    Up to `capacity` lines wait in memory to be written; after that, callers wait. Closing writes what is
    left, and so does a normal exit. Each `_sync` method is its namesake for blocking code.
    """

    path: str
    """The log's file, with links resolved."""

    def __init__(self, path: str | os.PathLike[str], *, capacity: int = 1024) -> None:
        if check_integer(capacity, "capacity") < 1:
            raise ValueError("capacity must be at least 1.")
        self.path = log_file.prepare(path)
        self._writer = Writer(self.path, capacity)

    async def confirm(self, decision_id: str, answers: Mapping[str, bool | str | int], *, source: str) -> None:
        """Add the right answers to a decision: by question key, a boolean, an option key or a level from 0."""
        await self._add(decision_id, ConfirmedOutcome(source, datetime.now(UTC), answers))

    async def signal(
        self, decision_id: str, name: str, *, source: str, value: float | None = None, note: str | None = None
    ) -> None:
        """Add to a decision something that happened after it, such as a complaint."""
        await self._add(decision_id, SignalOutcome(source, datetime.now(UTC), name, value, note))

    async def _add(self, decision_id: str, outcome: Outcome) -> None:
        self.check_open()
        self._writer.add((outcome_line(decision_id, outcome), outcome.at.timestamp(), decision_id, None))
        await self._writer.room(None)

    async def erase(self, *, erasure_key: str | None = None, decision_id: str | None = None) -> int:
        """Remove one decision, or all that have the key, and their outcomes. Gives the number that were in the file.

        Those that any process has yet to write, or that are in flight, never reach it.
        """
        self.check_open()
        if (erasure_key is None) == (decision_id is None):
            raise TypeError("erase takes either erasure_key or decision_id.")
        if erasure_key is None:
            member, value = "decisionId", check_name(decision_id, "decision_id")
        else:
            member, value = "erasureKey", check_name(erasure_key, "erasure_key")
        await self.flush()
        return await asyncio.to_thread(erasure.erase, self.path, member, value)

    async def flush(self) -> None:
        """Return when all that was recorded so far is in the file. If it cannot be written, raise that `OSError`."""
        await self._writer.flush()

    def confirm_sync(self, decision_id: str, answers: Mapping[str, bool | str | int], *, source: str) -> None:
        """`confirm`, for blocking code."""
        loops.run(self.confirm(decision_id, answers, source=source))

    def signal_sync(
        self, decision_id: str, name: str, *, source: str, value: float | None = None, note: str | None = None
    ) -> None:
        """`signal`, for blocking code."""
        loops.run(self.signal(decision_id, name, source=source, value=value, note=note))

    def erase_sync(self, *, erasure_key: str | None = None, decision_id: str | None = None) -> int:
        """`erase`, for blocking code."""
        return loops.run(self.erase(erasure_key=erasure_key, decision_id=decision_id))

    def flush_sync(self) -> None:
        """`flush`, for blocking code."""
        loops.run(self.flush())

    async def _release(self) -> None:
        await self._writer.aclose()
