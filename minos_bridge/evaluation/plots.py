"""The page's plots, drawn by Matplotlib as inline SVG.

No text of a user's is drawn: titles and legends are HTML. A page may have hundreds of plots with the same axes, which
cost far more to draw than the data does, so each distinct frame of axes is drawn once and then referred to.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from io import StringIO
from math import floor
from typing import Any, NamedTuple

import matplotlib.style
from markupsafe import Markup
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from .comparison import EscalationPoint
from .figures import QuestionFigures
from .wording import dollars

_WIDTH, _HEIGHT = 340, 240
# Each colour is replaced by the style sheet's variable of that name, so the plots follow a dark theme.
_COLOURS = {"accent": "#000001", "muted": "#000002", "line": "#000003", "good": "#000004", "card": "#000005"}
_ACCENT, _MUTED, _LINE, _GOOD, _CARD = _COLOURS.values()
_STYLE = {
    "svg.fonttype": "none",
    "text.parse_math": False,
    "font.size": 12,
    "axes.grid": True,
    "axes.labelcolor": _MUTED,
    "grid.color": _LINE,
    **{f"axes.spines.{side}": False for side in ("left", "right", "top", "bottom")},
    **{f"{axis}tick.{name}": value for axis in "xy" for name, value in (("color", _MUTED), ("major.size", 0))},
    "xtick.major.pad": 10,
    "ytick.major.pad": 8,
}
_LOWEST_ACCURACIES = (0.98, 0.95, 0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.2, 0.0)


class _Frame(NamedTuple):
    x_label: str
    x_range: tuple[float, float]
    y_range: tuple[float, float]
    x_in_dollars: bool = False


class Plots:
    """Draws plots for one page, which must also hold `frames()`. Get one from `plotting`."""

    def __init__(self) -> None:
        self._figure = Figure((_WIDTH / 72, _HEIGHT / 72))
        self._axes = self._figure.add_axes((0.19, 0.2, 0.74, 0.76))
        self._frames: dict[_Frame, Markup] = {}
        self._drawn = 0

    def frames(self) -> Markup:
        """The definitions that the plots so far refer to."""
        return Markup().join(self._frames.values())

    def reliability(self, question: QuestionFigures) -> Markup:
        """Accuracy against certainty, with the diagonal on which they are equal."""
        bins = question.reliability
        left = min(0.5, floor(bins[0].mean_certainty * 5) / 5)
        frame = self._frame(_Frame("Certainty", (left, 1), (0, 1)))
        self._line([left, 1], [left, 1], color=_MUTED, linestyle="--", linewidth=1)
        gap = float("nan")
        x = [value for each in bins for value in (each.mean_certainty, each.mean_certainty, gap)]
        self._line(x, [value for each in bins for value in (*each.accuracy_interval, gap)], alpha=0.3, linewidth=2)
        for each in bins:
            size = 4 + 10 * (each.count / question.answered) ** 0.5
            self._line([each.mean_certainty], [each.accuracy], marker="o", markersize=size, markeredgecolor=_CARD)
        return self._plot(frame, "Reliability diagram: accuracy against certainty")

    def coverage(self, question: QuestionFigures, target: float) -> Markup:
        """Accuracy against the share of answers accepted, with the target and the fitted threshold."""
        coverage, accuracy = [p.coverage for p in question.curve], [p.accuracy for p in question.curve]
        threshold = question.threshold if len(question.models) == 1 else None
        frame = self._frame(_Frame("Answers accepted, surest first", (0, 1), _accuracy_range([*accuracy, target])))
        self._line([0, 1], [target, target], color=_MUTED, linestyle="--", linewidth=1)
        # Few points mean large ties, and only the points themselves can be chosen.
        self._line(coverage, accuracy, linewidth=2, marker="o" if len(coverage) < 25 else "", markersize=4)
        if threshold:
            point = [threshold.coverage], [threshold.accuracy]
            self._line(*point, color=_GOOD, marker="D", markersize=9, markeredgecolor=_CARD)
        return self._plot(frame, "Accuracy against the share of answers accepted")

    def escalation(self, points: Sequence[EscalationPoint]) -> Markup:
        """Accuracy against cost, or against the share escalated if escalating has no known cost."""
        costs, accuracy = [point.cost_per_1000 or 0 for point in points], [point.accuracy for point in points]
        if priced := costs[-1] > costs[0]:
            label, x = "Cost of 1,000 rows", costs
        else:
            label, x = "Answers escalated, least sure first", [point.escalated for point in points]
        frame = self._frame(_Frame(label, (0, x[-1]), _accuracy_range(accuracy), priced))
        self._line(x, accuracy, linewidth=2, marker="o", markersize=6, markevery=[0, -1])
        return self._plot(frame, f"Accuracy against {'cost' if priced else 'the share escalated'}")

    def _line(self, x: Sequence[float], y: Sequence[float], **style: Any) -> None:
        self._axes.plot(x, y, **{"color": _ACCENT, "clip_on": False, **style})

    def _frame(self, frame: _Frame) -> int:
        """Set the axes' ranges, draw the frame if it is new, and give its number."""
        axes = self._axes
        axes.set(xlim=frame.x_range, ylim=frame.y_range)
        if frame not in self._frames:
            axes.set(xlabel=frame.x_label, ylabel="Accuracy")
            for axis, money in ((axes.xaxis, frame.x_in_dollars), (axes.yaxis, False)):
                axis.set_major_locator(MaxNLocator(4 if money else 6, steps=[1, 2, 5, 10]))
                axis.set_major_formatter(FuncFormatter(_dollar_tick if money else _percent_tick))
            axes.set_axis_on()
            self._frames[frame] = Markup('<g id="frame-{}">{}</g>').format(len(self._frames), self._svg())
            axes.set_axis_off()
        return list(self._frames).index(frame)

    def _plot(self, frame: int, description: str) -> Markup:
        data = self._svg()
        for line in list(self._axes.lines):
            line.remove()
        svg = Markup('<svg viewBox="0 0 {} {}" role="img" aria-label="{}"><use href="#frame-{}"/>{}</svg>')
        return svg.format(_WIDTH, _HEIGHT, description, frame, data)

    def _svg(self) -> Markup:
        """The figure's elements, with ids that no other plot of the page has."""
        self._drawn += 1
        matplotlib.rcParams["svg.hashsalt"] = str(self._drawn)
        self._figure.savefig(file := StringIO(), format="svg", transparent=True)
        svg = file.getvalue()
        svg = re.sub(r'<g id="[^"]*"', "<g", " ".join(svg[svg.index("<g ") : svg.rindex("</svg>")].split()))
        for name, colour in _COLOURS.items():
            svg = svg.replace(f": {colour}", f": var(--{name})")
        return Markup(re.sub(r"(\.\d\d)\d+(?=[ \"])", r"\1", svg))


@contextmanager
def plotting() -> Iterator[Plots]:
    """Plots in the page's style, whatever the user's own Matplotlib settings are. Those are put back afterwards."""
    with matplotlib.style.context(["default", _STYLE]):
        yield Plots()


def _accuracy_range(values: Sequence[float]) -> tuple[float, float]:
    return next((low for low in _LOWEST_ACCURACIES if low < min(values)), 0.0), 1.0


def _percent_tick(value: float, _: int) -> str:
    return f"{value * 100:.3g}%"


def _dollar_tick(value: float, _: int) -> str:
    return dollars(value)
