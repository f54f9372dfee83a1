"""Turns results into the tables and the chart of docs/performance.md."""

import os
import platform
import re
from collections.abc import Iterable, Mapping
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

PAGE = Path(__file__).parent.parent / "docs" / "performance.md"


def micro(seconds: float) -> str:
    """A short time, to about three figures."""
    if seconds >= 2e-3:
        return f"{seconds * 1e3:,.{1 if seconds < 0.1 else 0}f} ms"
    return f"{seconds * 1e6:,.{1 if seconds < 1e-4 else 0}f} µs"


class Goal(NamedTuple):
    """One measured ratio, and the least that it should be, or with `at_most` the most."""

    measure: str
    ours: str
    beside: str
    ratio: float
    goal: float
    unit: str
    at_most: bool = False

    def cells(self) -> tuple[str, ...]:
        """The row of the table."""
        met = self.ratio <= self.goal if self.at_most else self.ratio >= self.goal
        goal = f"{'at most ' if self.at_most else ''}{self.goal:g}{self.unit}{'' if met else ', **missed**'}"
        return self.measure, self.ours, self.beside, f"{self.ratio:.3g}{self.unit}", goal


def table(header: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    """A Markdown table. Each row is printed as it arrives."""
    header, lines = list(header), []
    for source in ([header, ["---"] * len(header)], rows):
        for cells in source:
            lines.append(f"| {' | '.join(cells)} |")
            print(lines[-1], flush=True)
    print()
    return "\n".join(lines)


def machine() -> str:
    """What the figures were taken on."""
    packages = ", ".join(f"{name} {version(name)}" for name in ("aiohttp", "typesafe-sdk", "openai"))
    return f"Taken on {os.cpu_count()} {platform.machine()} cores, Python {platform.python_version()}, {packages}."


def write_section(name: str, text: str) -> None:
    """Replace what stands between the page's two markers of that name."""
    markers = re.compile(f"(?<=<!-- {name} -->\n).*(?=<!-- /{name} -->)", re.DOTALL)
    PAGE.write_text(markers.sub(lambda _: text + "\n", PAGE.read_text("utf-8")), "utf-8")


def write_chart(chart: Mapping[str, Mapping[str, float]]) -> None:
    """Bars of the CPU a call, one panel for each load."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 2.2), layout="constrained")
    panels = figure.subplots(1, len(chart), sharex=True, sharey=True)
    for panel, (title, times) in zip(panels, chart.items(), strict=True):
        colours = ["#1f6feb" if name == "minos-bridge" else "#9aa4af" for name in times]
        panel.bar_label(panel.barh(list(times), [each * 1e6 for each in times.values()], color=colours), fmt=" %.0f")
        panel.set(title=title, xlabel="CPU a call, µs (less is better)")
        panel.margins(x=0.12)
        panel.spines[["top", "right"]].set_visible(False)
    panels[0].invert_yaxis()
    figure.savefig(PAGE.with_suffix(".png"), dpi=110, metadata={"Software": None})
