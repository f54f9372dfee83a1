"""What a row cost, how far a run is, and a progress bar for a terminal or a notebook."""

import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from math import isfinite
from typing import Any, NamedTuple

from ..minos import CallStatus, DecisionCall, DecisionResponse, DecisionUsage
from ..stages.costs import Prices, total_usage

_SECONDS_BETWEEN_LINES = 10
_SECONDS_BETWEEN_NOTEBOOK_UPDATES = 0.5


class Spending(NamedTuple):
    """The tokens and the dollars that a row paid. Each is None if it is not known."""

    input_tokens: int | None = None
    output_tokens: int | None = None
    cost: float | None = None


def spending(response: DecisionResponse, prices: Prices) -> Spending:
    """What a response paid for. A cache hit paid nothing."""
    if response.is_cached:
        return Spending(0, 0, 0.0)
    if response.path is not None:
        return routed_spending(response.path.calls, prices)
    return _spending(response.usage, prices.cost(response.model, response.usage))


def routed_spending(calls: Iterable[DecisionCall], prices: Prices) -> Spending:
    """The sum over a path's calls, each at its own model's price. One that gave no answer and no usage counts as 0."""
    paid = [call for call in calls if not call.is_cached and (call.usage or call.status is CallStatus.ANSWERED)]
    costs = [prices.cost(call.model, call.usage) for call in paid]
    usage = total_usage(paid) if paid else DecisionUsage(0, 0)
    return _spending(usage, None if None in costs else sum(filter(None, costs), 0.0))


def _spending(usage: DecisionUsage | None, cost: float | None) -> Spending:
    cost = cost if cost is not None and isfinite(cost) else None
    return Spending(cost=cost) if usage is None else Spending(usage.input_tokens, usage.output_tokens, cost)


class Meter:
    """The counts of one run. `resumed` rows were answered by an earlier one, and `repeated` ones need no call."""

    def __init__(self, total: int, prices: Prices) -> None:
        self.total = total
        self.resumed = self.answered = self.failed = self.repeated = self.tokens = 0
        self.cost: float | None = None
        self._prices = prices
        self._is_shown = False
        self._start = time.monotonic()

    def add_usage(self, response: DecisionResponse) -> None:
        """Count the provider calls that a response paid for, if anyone will see the figures."""
        if not self._is_shown or response.is_cached:
            return
        calls: Iterable[DecisionCall | DecisionResponse] = response.path.calls if response.path else [response]
        for call in calls:
            if call.is_cached:
                continue
            if usage := call.usage:
                self.tokens += (usage.input_tokens or 0) + (usage.output_tokens or 0)
            if (cost := self._prices.cost(call.model, usage)) is not None:
                self.cost = (self.cost or 0.0) + cost

    @property
    def done(self) -> int:
        """The rows that need no further call."""
        return self.resumed + self.answered + self.failed + self.repeated

    def line(self) -> str:
        """Rows, failures, rate, cost and the time left."""
        rate = (self.done - self.resumed) / max(time.monotonic() - self._start, 1e-3)
        facts = [f"{self.done:,}/{self.total:,} rows", f"{self.failed:,} failed"]
        if self.repeated:
            facts.append(f"{self.repeated:,} repeated")
        facts.append(f"{rate:,.1f} rows/s")
        if self.cost is not None:
            facts.append(f"${self.cost:,.{2 if self.cost >= 1 else 6}f}")
        else:
            facts.append(f"{self.tokens:,} tokens" if self.tokens else "no cost reported")
        if rate and self.done < self.total:
            facts.append(f"{timedelta(seconds=round((self.total - self.done) / rate))} left")
        return ", ".join(facts)

    def _bar(self) -> Any:
        from rich.progress_bar import ProgressBar
        from rich.table import Table
        from rich.text import Text

        # The figures have a row of their own, and wrap, so that a narrow terminal cuts none off.
        grid = Table.grid(expand=True)
        grid.add_row(ProgressBar(self.total, self.done))
        grid.add_row(Text(self.line()))
        return grid

    def _notebook_bar(self) -> dict[str, str]:
        line = self.line()  # figures and our own words only, so there is nothing to escape
        bar = f'<progress value="{self.done}" max="{max(self.total, 1)}"></progress> {line}'
        return {"text/html": bar, "text/plain": line}

    @contextmanager
    def shown(self, wanted: bool | None) -> Iterator[None]:
        """Show a bar in a notebook or on a terminal. Elsewhere, print a line now and then if `wanted` is True."""
        self._start = time.monotonic()
        ipython = sys.modules.get("IPython")
        in_notebook = wanted is not False and ipython is not None and hasattr(ipython.get_ipython(), "kernel")
        console = None if wanted is False or in_notebook else _terminal()
        self._is_shown = bool(wanted or in_notebook or console)
        with ExitStack() as showing:
            if ipython and in_notebook:
                handle = ipython.display.display(self._notebook_bar(), raw=True, display_id=True)
                showing.enter_context(
                    _repeating(lambda: handle.update(self._notebook_bar(), raw=True), _SECONDS_BETWEEN_NOTEBOOK_UPDATES)
                )
            elif console is not None:
                from rich.live import Live

                showing.enter_context(Live(get_renderable=self._bar, console=console, redirect_stdout=False))
            elif wanted:
                showing.enter_context(_repeating(lambda: print(self.line(), file=sys.stderr), _SECONDS_BETWEEN_LINES))
            yield


def _terminal() -> Any:
    if sys.stderr is None or not sys.stderr.isatty():
        return None
    from rich.console import Console

    console = Console(stderr=True)
    return console if console.is_interactive else None


@contextmanager
def _repeating(show: Callable[[], object], seconds: float) -> Iterator[None]:
    """Call `show` at this interval during the block, and once after it."""
    ended = threading.Event()

    def repeat() -> None:
        while not ended.wait(seconds):
            show()

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()
        show()
