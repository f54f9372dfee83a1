"""Runs wire fixtures, `<wire>/<case>.json`, through a wire's `url`, `headers`, `encode`, `decode`."""

import json
from collections.abc import Iterator
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel, Field

from .._core.documents import read_document
from .._core.validation import validated
from ..minos import (
    Answer,
    ChoiceAnswer,
    DecisionError,
    DecisionImage,
    DecisionRequest,
    DecisionResponse,
    DecisionUsage,
    NoulAnswer,
    Question,
    Score,
)
from ..minos.content import content_text
from ..minos.json_form import criterion_to_json, questions_from_json
from ..wires import FIXTURE_WIRES, Wire

_ABSENT: Any = object()
_ANSWER_MEMBERS = ("type", "noul", "choice", "score", "probabilities", "confidence", "legend")


class WireCase(NamedTuple):
    """The outcome of one fixture, or of a directory that cannot be run. `problem` is None when it passed."""

    name: str
    problem: str | None


class _Request(BaseModel):
    state: Any
    questions: dict[str, Any]
    images: list[str] = []


class _Expect(BaseModel):
    url: str
    headers: dict[str, str]
    body: Any


class _Response(BaseModel):
    status: int
    headers: dict[str, str]
    body: Any = Field(alias="json")


class _Decoded(BaseModel):
    answers: dict[str, dict[str, Any]]
    usage: dict[str, Any]
    requestId: str | None = None


class _Case(BaseModel):
    model: str
    request: _Request
    expect: _Expect
    response: _Response
    decoded: _Decoded


def run_wire_fixtures(directory: str | PathLike[str], *, every_wire: bool = False) -> list[WireCase]:
    """Run every case under the directory. With `every_wire`, a wire that has no directory there fails too."""
    folders = sorted(path for path in Path(directory).iterdir() if path.is_dir() and not path.name.startswith("."))
    if not folders:
        raise ValueError(f"{directory} has no directory of a wire. Give the one that holds <wire>/<case>.json.")
    cases = [case for folder in folders for case in _run_folder(folder)]
    if every_wire:
        missing = FIXTURE_WIRES.keys() - {folder.name for folder in folders}
        cases += [WireCase(name, "The wire has no directory of fixtures.") for name in sorted(missing)]
    return cases


def _run_folder(folder: Path) -> Iterator[WireCase]:
    paths = sorted(path for path in folder.iterdir() if path.suffix.lower() == ".json")
    if folder.name not in FIXTURE_WIRES:
        yield WireCase(folder.name, f"There is no such wire. The wires are {', '.join(FIXTURE_WIRES)}.")
        return
    if not paths:
        yield WireCase(folder.name, "The directory has no cases.")
    for path in paths:
        try:
            case = validated(_Case, read_document(path), path)
            problem = next(_problems(FIXTURE_WIRES[folder.name](), case), None)
        except (OSError, TypeError, ValueError) as error:
            problem = str(error).removeprefix(f"{path}: ")
        yield WireCase(f"{folder.name}/{path.name}", problem)


def _problems(wire: Wire, case: _Case) -> Iterator[str]:
    images = [DecisionImage.from_data_url(url) for url in case.request.images]
    request = DecisionRequest(case.request.state, questions_from_json(case.request.questions), images=images)
    yield from (failure.message for failure in wire.question_failures("The wire", request.questions))
    yield from _differences("expect.url", case.expect.url, wire.url(case.model))
    yield from _differences("expect.headers", case.expect.headers, wire.headers(case.model))
    yield from _differences("expect.body", case.expect.body, json.loads(wire.encode(request, case.model)))

    headers = {name.lower(): text for name, text in case.response.headers.items()}
    result = wire.decode(json.dumps(case.response.body).encode(), headers, request)
    if isinstance(result, DecisionError):
        yield f"The response does not decode: {result}"
    else:
        yield from _decoded_differences(case.decoded, result)


def _decoded_differences(decoded: _Decoded, response: DecisionResponse) -> Iterator[str]:
    wanted = {key: {m: sent[m] for m in _ANSWER_MEMBERS if m in sent} for key, sent in decoded.answers.items()}
    answers = {
        key: _canonical(response.questions[key], answer, wanted.get(key, {}).get("legend"))
        for key, answer in response.answers.items()
    }
    yield from _differences("decoded.answers", wanted, answers)
    usage = response.usage or DecisionUsage()
    for name, count in (("inputTokens", usage.input_tokens), ("outputTokens", usage.output_tokens)):
        yield from _differences(f"decoded.usage.{name}", decoded.usage.get(name, _ABSENT), count or 0)
    yield from _differences("decoded.requestId", decoded.requestId, response.id)


def _canonical(question: Question, answer: Answer, legend: object) -> dict[str, Any]:
    if isinstance(answer, NoulAnswer):
        return {"type": "noul", "noul": answer.probability}
    members: dict[str, Any] = {"type": answer.kind.value, "confidence": answer.confidence}
    if isinstance(answer, ChoiceAnswer):
        return {**members, "choice": answer.choice, "probabilities": answer.probabilities}
    members.update(score=answer.expected, probabilities={str(i): p for i, p in enumerate(answer.probabilities)})
    if isinstance(question, Score) and isinstance(legend, dict):
        # An answer here has no legend, since its question's levels are one. A JSON level is in it as such or as text.
        levels = {str(position): criterion_to_json(level) for position, level in enumerate(question.levels)}
        members["legend"] = {k: content_text(v) if isinstance(legend.get(k), str) else v for k, v in levels.items()}
    return members


def _differences(place: str, wanted: Any, got: Any) -> Iterator[str]:
    if isinstance(wanted, dict) and isinstance(got, dict):
        for name in {**wanted, **got}:
            yield from _differences(f"{place}.{name}", wanted.get(name, _ABSENT), got.get(name, _ABSENT))
    elif isinstance(wanted, list) and isinstance(got, list) and len(wanted) == len(got):
        for position, pair in enumerate(zip(wanted, got, strict=True)):
            yield from _differences(f"{place}[{position}]", *pair)
    elif wanted != got or isinstance(wanted, bool) != isinstance(got, bool):
        yield f"{place}: the fixture has {_shown(wanted)}, the wire gave {_shown(got)}."


def _shown(item: Any) -> str:
    return "nothing" if item is _ABSENT else json.dumps(item, ensure_ascii=False)[:200]
