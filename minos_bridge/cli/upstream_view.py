"""Asks through `OverMinos`, and shows the upstream response with its `minos.` keys."""

import json
from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

from .. import minos, upstream
from ..bridge import OverMinos, OverUpstream
from ..minos.content import content_text
from .display import Block, call_lines, draw, outcomes, route_notes
from .terminal import say_json

S = TypeVar("S")

_WIDEST = 72


class _ResponseKeeper(upstream.DecisionClient):
    """Keeps the upstream response that passes through it."""

    response: upstream.DecisionResponse

    def __init__(self, inner: upstream.DecisionClient) -> None:
        self._inner = inner

    async def get_response(
        self, request: upstream.DecisionRequest, options: upstream.DecisionOptions | None = None
    ) -> upstream.DecisionResponse:
        self.response = await self._inner.get_response(request, options)
        return self.response

    def get_service(self, service_type: type[S], key: object = None) -> S | None:
        return self._inner.get_service(service_type, key)


def ask_and_show(client: minos.DecisionClient, request: minos.DecisionRequest, *, as_json: bool) -> None:
    """Print what an upstream caller gets from `OverMinos(client)`, as a table or in upstream's JSON form."""
    # The questions were read in Minos form, and OverUpstream is what turns those into an upstream request.
    keeper = _ResponseKeeper(OverMinos(client))
    result = OverUpstream(keeper).evaluate_sync(request)
    if isinstance(result, minos.DecisionError):
        raise result
    if as_json:
        say_json(json.loads(upstream.to_json(keeper.response)))
        return
    routes = route_notes(result)
    blocks = [
        Block(
            key,
            content_text(question.instructions),
            *outcomes(question, result[key]),
            [_summary(answer), *_properties(answer.additional_properties), *routes[key]],
        )
        for (key, question), answer in zip(result.questions.items(), keeper.response.answers, strict=True)
    ]
    draw(blocks, [*_footer(keeper.response), *call_lines(result)])


def _summary(answer: upstream.DecisionAnswer) -> str:
    if isinstance(answer, upstream.BinaryDecisionAnswer):
        members = f"true_probability={answer.true_probability:.4g}"
    elif isinstance(answer, upstream.ChoiceDecisionAnswer):
        members = f"selected_candidate_id={answer.selected_candidate_id!r}"
    else:
        assert isinstance(answer, upstream.ScoreDecisionAnswer)
        members = f"score={_shown(answer.score)}, expected_score={answer.expected_score:.4g}"
    return f"{type(answer).__name__}({members})"


def _footer(response: upstream.DecisionResponse) -> Iterator[str]:
    yield "upstream DecisionResponse"
    provenance, usage = response.provenance or upstream.DecisionProvenance(), response.usage or upstream.UsageDetails()
    members = {name: getattr(provenance, name) for name in ("provider_name", "model_id", "response_id")}
    members |= {name: getattr(usage, name) for name in ("input_token_count", "output_token_count")}
    known = {name: member for name, member in members.items() if member is not None}
    yield from (f"    {line}" for line in _properties({**known, **(response.additional_properties or {})}))
    if not (response.additional_properties or any(answer.additional_properties for answer in response.answers)):
        yield "    no minos. keys: this is an upstream client's own response, which crossed twice unchanged"


def _properties(members: Mapping[str, Any] | None) -> list[str]:
    return [f"{name} = {_shown(member)}" for name, member in (members or {}).items()]


def _shown(member: object) -> str:
    text = f"{member:.4g}" if isinstance(member, float) else json.dumps(member, ensure_ascii=False, default=repr)
    return text if len(text) <= _WIDEST else f"{text[:_WIDEST]}... (--json has it all)"
