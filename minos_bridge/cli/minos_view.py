"""Shows a Minos response: the answers, and who gave each one and why."""

from collections.abc import Iterator
from typing import Any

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

_REASONS = {
    RouteReason.CONFIDENT: "sure enough (certainty {primary:.2f})",
    RouteReason.ESCALATED: "escalated (certainty {primary:.2f} before, {target:.2f} after)",
    RouteReason.NO_TIME_LEFT: "unsure (certainty {primary:.2f}), but no time was left to escalate",
    RouteReason.TARGET_FAILED: "unsure (certainty {primary:.2f}), but the escalation failed",
    RouteReason.FELL_BACK: "fell back to it after a failure (certainty {primary:.2f})",
}


def show(response: DecisionResponse, client: DecisionClient, *, as_json: bool) -> None:
    """Print the response as a table or as JSON."""
    if as_json:
        say_json(keyed_json(response))
        return
    from .table import Block, draw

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
        yield f"call {number}, {call.client_name}: {', '.join(filter(None, facts))}{', cached' * call.is_cached}"


def _notes(answer: Answer) -> list[str]:
    facts = []
    if not isinstance(answer, NoulAnswer):
        if not isinstance(answer, ChoiceAnswer):
            facts.append(f"score {answer.expected:.2f}")
        facts.append(f"confidence {answer.confidence:.2f}{' (assumed)' * answer.confidence_assumed}")
    if answer.source is not ProbabilitySource.MODEL:
        facts.append(f"probabilities: {answer.source}")
    return [", ".join(facts)] if facts else []


def _usage(usage: DecisionUsage | None) -> list[str]:
    if usage is None:
        return []
    forms = {"{} tokens in": usage.input_tokens, "{} tokens out": usage.output_tokens, "${:.6f}": usage.cost}
    return [form.format(amount) for form, amount in forms.items() if amount is not None]
