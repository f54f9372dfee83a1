"""How far a run is, on standard error: a bar on a terminal, and otherwise a line now and then."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from ..minos import DecisionResponse
from ..stages.costs import Prices, paid_calls

_SECONDS_BETWEEN_LINES = 10


class Meter:
    """The counts of one run. `resumed` rows were answered by an earlier one."""

    def __init__(self, total: int, resumed: int) -> None:
        self.total = total
        self.resumed = resumed
        self.answered = self.failed = self.tokens = 0
        self.cost: float | None = None
        self._start = time.monotonic()

    def spent(self, response: DecisionResponse) -> None:
        """Count the provider calls that a response paid for."""
        for call in paid_calls(response):
            if usage := call.usage:
                self.tokens += (usage.input_tokens or 0) + (usage.output_tokens or 0)
            if (cost := Prices().cost(call.model, usage)) is not None:
                self.cost = (self.cost or 0.0) + cost

    @property
    def done(self) -> int:
        """The rows that have an answer or an error."""
        return self.resumed + self.answered + self.failed

    def line(self) -> str:
        """Rows, failures, rate, cost and the time left."""
        rate = (self.answered + self.failed) / max(time.monotonic() - self._start, 1e-3)
        facts = [f"{self.done:,}/{self.total:,} rows", f"{self.failed:,} failed", f"{rate:,.1f} rows/s"]
        if self.cost is not None:
            facts.append(f"${self.cost:,.{2 if self.cost >= 1 else 6}f}")
        else:
            facts.append(f"{self.tokens:,} tokens" if self.tokens else "no cost reported")
        if rate and self.done < self.total:
            facts.append(f"{timedelta(seconds=round((self.total - self.done) / rate))} left")
        return ", ".join(facts)

    def _bar(self) -> Table:
        # The figures have a row of their own, and wrap, so that a narrow terminal cuts none off.
        grid = Table.grid(expand=True)
        grid.add_row(ProgressBar(self.total, self.done))
        grid.add_row(Text(self.line()))
        return grid

    @contextmanager
    def shown(self) -> Iterator[None]:
        """Show the progress during the block, and the final counts after it."""
        console = Console(stderr=True)
        if console.is_interactive:
            with Live(get_renderable=self._bar, console=console):
                yield
            return
        ended = threading.Event()

        def report() -> None:
            while not ended.wait(_SECONDS_BETWEEN_LINES):
                print(self.line(), file=sys.stderr)

        threading.Thread(target=report, daemon=True).start()
        try:
            yield
        finally:
            ended.set()
            print(self.line(), file=sys.stderr)
