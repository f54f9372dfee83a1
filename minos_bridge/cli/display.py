"""Prints a Minos response: each answer with its probabilities as bars, and who gave it and why."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from .._core.text import printable
from ..minos import (
    Answer,
    CallStatus,
    ChoiceAnswer,
    DecisionClient,
    DecisionClientMetadata,
    DecisionResponse,
    DecisionUsage,
    NoulAnswer,
    ProbabilitySource,
    Question,
    RouteReason,
    Score,
)
from ..minos.content import content_text
from ..minos.json_form import response_to_json
from .terminal import say_json

_BAR_WIDTH = 24
_LABEL_WIDTH = 32
_FIXED_WIDTH = len("  > " + "  100.0%  ")
_EIGHTHS = " ▏▎▍▌▋▊▉"
_REASONS = {
    RouteReason.CONFIDENT: "sure enough (certainty {primary:.2f})",
    RouteReason.ESCALATED: "escalated (certainty {primary:.2f} before, {target:.2f} after)",
    RouteReason.NO_TIME_LEFT: "unsure (certainty {primary:.2f}), but no time was left to escalate",
    RouteReason.TARGET_FAILED: "unsure (certainty {primary:.2f}), but the escalation failed",
    RouteReason.FELL_BACK: "fell back to it after a failure or a long wait (certainty {primary:.2f})",
    RouteReason.HEDGED: "a second call that was quicker than the first (certainty {primary:.2f})",
}


def show(response: DecisionResponse, client: DecisionClient, *, as_json: bool) -> None:
    """Print the response as a table or as JSON."""
    if as_json:
        say_json(keyed_json(response))
        return
    routes = route_notes(response)
    blocks = [
        Block(
            key,
            content_text(question.instructions),
            *outcomes(question, response[key]),
            [*_notes(response[key]), *routes[key]],
        )
        for key, question in response.questions.items()
    ]
    metadata = client.get_service(DecisionClientMetadata)
    facts = [
        metadata.provider_name if metadata and not response.path else None,
        response.model,
        response.upstream_provider and f"through {response.upstream_provider}",
        *_usage(response.usage),
        "from the cache" if response.is_cached else None,
        response.id and f"id {response.id}",
    ]
    draw(blocks, [", ".join(filter(None, facts)), *call_lines(response)])


def keyed_json(response: DecisionResponse) -> dict[str, Any]:
    """The response's JSON form, but with answers and options by key, since the reader has no question set at hand."""
    members = response_to_json(response)
    members["answers"] = {answer.pop("key"): answer for answer in members["answers"]}
    for key, answer in response.choices.items():
        members["answers"][key].update(choice=answer.choice, probabilities=dict(answer.probabilities))
    return members


def outcomes(question: Question, answer: Answer) -> tuple[list[tuple[str, float]], int]:
    """Each outcome's label and probability, and the position of the one chosen."""
    if isinstance(answer, NoulAnswer):
        return [("yes", answer.probability), ("no", 1 - answer.probability)], 0 if answer.value else 1
    if isinstance(answer, ChoiceAnswer):
        return [*answer.probabilities.items()], [*answer.probabilities].index(answer.choice)
    assert isinstance(question, Score)
    labels = [f"{position} {content_text(level.description)}" for position, level in enumerate(question.levels)]
    return [*zip(labels, answer.probabilities, strict=True)], answer.level


def route_notes(response: DecisionResponse) -> dict[str, list[str]]:
    """For each question, who answered it and why; nothing when no stage routed the call."""
    notes: dict[str, list[str]] = {key: [] for key in response.answers}
    for route in response.path.routes if response.path else ():
        target = response[route.key].certainty if route.target_certainty is None else route.target_certainty
        why = _REASONS[route.reason].format(primary=route.primary_certainty, target=target)
        notes[route.key].append(f"answered by {route.answered_by}: {why}")
    return notes


def call_lines(response: DecisionResponse) -> Iterator[str]:
    """A line for each call that a routing stage made or skipped."""
    for number, call in enumerate(response.path.calls if response.path else (), 1):
        ended = "not called, no time left" if call.status is CallStatus.NOT_CALLED_NO_TIME_LEFT else call.status.value
        facts = [ended, call.error_kind and call.error_kind.label, call.model, *_usage(call.usage)]
        facts.append("cached" if call.is_cached else None)
        yield f"call {number}, {call.client_name}: {', '.join(filter(None, facts))}"


def _notes(answer: Answer) -> list[str]:
    facts = []
    if not isinstance(answer, NoulAnswer):
        if not isinstance(answer, ChoiceAnswer):
            facts.append(f"score {answer.expected:.2f}")
        facts.append(f"confidence {answer.confidence:.2f}{' (assumed)' if answer.confidence_assumed else ''}")
    if answer.source is not ProbabilitySource.MODEL:
        facts.append(f"probabilities: {answer.source}")
    return [", ".join(facts)] if facts else []


def _usage(usage: DecisionUsage | None) -> list[str]:
    if usage is None:
        return []
    forms = {"{} tokens in": usage.input_tokens, "{} tokens out": usage.output_tokens, "${:.6f}": usage.cost}
    return [form.format(amount) for form, amount in forms.items() if amount is not None]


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
    from rich.cells import cell_len  # slow to import, and --json needs none of it
    from rich.console import Console
    from rich.text import Text

    console = Console(soft_wrap=True)
    # Every string goes in as a Text, which rich does not read as markup.
    labels = [[Text(_encodable(label, console.encoding)) for label, _ in block.outcomes] for block in blocks]
    # A file or a pipe gets the same table from any terminal. On a narrow one, the bars give way first.
    room = max(console.width - _FIXED_WIDTH, 8) if console.is_terminal else _LABEL_WIDTH + _BAR_WIDTH
    width = min(_LABEL_WIDTH, room * 3 // 4, max(cell_len(label.plain) for names in labels for label in names))
    length, ascii_only = min(_BAR_WIDTH, room - width), console.options.ascii_only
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
