"""Draws answers: for each question a heading, a bar for each outcome, and notes."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from .._core.text import printable

_BAR = 24
_LABEL = 32
_BETWEEN = len("  > " + "  100.0%  ")
_EIGHTHS = " ▏▎▍▌▋▊▉"


@dataclass(frozen=True, slots=True)
class Block:
    """One answer. `outcomes` are labels with probabilities, and `chosen` is a position among them."""

    key: str
    question: str
    outcomes: Sequence[tuple[str, float]]
    chosen: int
    notes: Sequence[str]


def draw(blocks: Sequence[Block], footer: Iterable[str]) -> None:
    """Print the blocks, with their bars in line, and then the footer."""
    console = Console(soft_wrap=True)
    # Every string goes in as a Text, which rich does not read as markup.
    labels = [[Text(_encodable(label, console.encoding)) for label, _ in block.outcomes] for block in blocks]
    # A file or a pipe gets the same table from any terminal. On a narrow one, the bars give way first.
    room = max(console.width - _BETWEEN, 8) if console.is_terminal else _LABEL + _BAR
    width = min(_LABEL, room * 3 // 4, max(cell_len(label.plain) for each in labels for label in each))
    length, ascii_only = min(_BAR, room - width), console.options.ascii_only
    lines = []
    for block, names in zip(blocks, labels, strict=True):
        lines.append(Text.assemble((printable(block.key), "bold cyan"), "  ", printable(block.question)))
        for position, (name, (_, probability)) in enumerate(zip(names, block.outcomes, strict=True)):
            if name.cell_len > width:
                name.truncate(width - 1, overflow="crop")
                name.append("~" if ascii_only else "…")
            name.truncate(width, pad=True)
            chosen = position == block.chosen
            bar = (_bar(probability * length, ascii_only), "green" if chosen else "dim")
            mark, style = ("  > ", "bold") if chosen else ("    ", "")
            lines.append(Text.assemble(mark, name, f"  {probability:6.1%}  ", bar, style=style))
        lines += [Text(f"    {printable(note)}", "dim") for note in block.notes]
        lines.append(Text())
    lines += [Text(printable(line)) for line in footer]
    for line in lines:
        line.rstrip()
    with console.capture() as captured:  # rich would handle a closed pipe in its own way
        console.print(Text("\n").join(lines))
    print(captured.get(), end="")


def _encodable(label: str, encoding: str) -> str:
    """The label as the output will show it, so that its width is known."""
    return printable(label).encode(encoding, "backslashreplace").decode(encoding)


def _bar(cells: float, ascii_only: bool) -> str:
    if ascii_only:
        return "#" * round(cells)
    whole, eighths = divmod(round(cells * 8), 8)
    return "█" * whole + _EIGHTHS[eighths]
