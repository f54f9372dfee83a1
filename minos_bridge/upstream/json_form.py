"""The upstream types as JSON, in the form that .NET's `AIJsonUtilities.DefaultOptions` writes and reads."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation
from enum import IntEnum
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple, TypeVar

from .._core.checks import check_integer, check_json_array, check_json_object, check_number, check_text, wrong_type
from .._core.jsons import EncodedJson, dumps, is_json, loads, raw_members
from .._core.text import camel_case, pascal_case
from .answers import (
    BinaryDecisionAnswer,
    ChoiceDecisionAnswer,
    DecisionAnswer,
    DecisionProbability,
    ScoreDecisionAnswer,
)
from .client import DecisionClientMetadata
from .errors import DecisionProtocolException
from .options import DecisionOptions
from .precision import DecisionPrecision, check_score
from .questions import (
    BinaryDecisionQuestion,
    ChoiceDecisionQuestion,
    DecisionCandidate,
    DecisionKind,
    DecisionQuestion,
    DecisionRequest,
    DecisionScoreLevel,
    ScoreDecisionQuestion,
)
from .response import COUNTS, DecisionProvenance, DecisionResponse, UsageDetails
from .uris import is_readable_uri

T = TypeVar("T")

MAX_DOTNET_DEPTH = 64
"""The deepest nesting of a whole document that .NET reads."""

_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]+)?")
_NOT_BRACKETS = re.compile(r'(?:"(?:[^"\\]++|\\.)*+"|[^"\[\]{}]++)++')


def to_json(value: object) -> str:
    """The indented JSON text of an upstream value. Raw representations and the options' factory are left out.

    What would not be read back equal, here or by .NET, is a `ValueError` that names it.
    """
    text = _indented(_write_object(value, "value"))
    if max(accumulate(1 if bracket in "[{" else -1 for bracket in _NOT_BRACKETS.sub("", text))) > MAX_DOTNET_DEPTH:
        raise ValueError(
            f"The state or a property nests the JSON deeper than the {MAX_DOTNET_DEPTH} levels that .NET reads."
        )
    return text


def from_json(type: type[T], text: str | bytes) -> T:
    """Read an upstream value of that type. Its constructor runs, so it is checked as any new value is.

    Malformed input is a `ValueError`, a `TypeError` or a `DecisionProtocolException`.
    """
    if type not in _MEMBERS and type not in _KINDS:
        raise TypeError(f"{type!r} has no upstream JSON form.")
    source = text.decode("utf-8-sig") if isinstance(text, bytes) else text
    loads(source)  # which refuses what the standard library lets through: NaN, lone surrogates, any depth
    parsed = json.loads(source, parse_float=_exact_number, object_pairs_hook=_last_wins)
    _keep_state_text(parsed, source.encode(), _STATE_PATHS.get(type, ()))
    result: T = _read_object(type, parsed, "The JSON value")
    return result


@dataclass(slots=True)
class _RawJson:
    """JSON text that is written as it is."""

    text: str


def _indented(item: object, line: str = "\n") -> str:
    """The JSON text of the item, two spaces a level. `line` starts each of its own lines."""
    if isinstance(item, _RawJson):
        return item.text
    inner = line + "  "
    if item and isinstance(item, dict):
        members = (f"{inner}{dumps(name).decode()}: {_indented(member, inner)}" for name, member in item.items())
        return "{" + ",".join(members) + line + "}"
    if item and isinstance(item, list):
        return "[" + ",".join(inner + _indented(child, inner) for child in item) + line + "]"
    return str(item) if isinstance(item, Decimal) else dumps(item).decode()


def _exact_number(text: str) -> float | Decimal:
    """A float, unless writing that again would lose digits."""
    try:
        exact = Decimal(text)
    except InvalidOperation:
        raise ValueError("A number's exponent is too large.") from None
    return float(text) if Decimal(repr(float(text))) == exact else exact


def _last_wins(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """An object with a repeated name in its last place, so that the last of several spellings wins, as in .NET."""
    members: dict[str, Any] = {}
    for name, member in pairs:
        members.pop(name, None)
        members[name] = member
    return members


def _keep_state_text(parsed: Any, data: bytes, path: tuple[str, ...]) -> None:
    """Put the state's own text in the place of its parsed value, which has lost repeated names and spellings."""
    if path and isinstance(parsed, dict):
        for name, text in dict(raw_members(data, "The JSON value")).items():
            if name.lower() == path[0] and path[1:]:
                _keep_state_text(parsed[name], text, path[1:])
            elif name.lower() == path[0]:
                parsed[name] = EncodedJson.parse(text, "The state")


class _Form(NamedTuple):
    """How one member is written and read. Both functions take the value and the member's name."""

    write: Callable[[Any, str], Any]
    read: Callable[[Any, str], Any] | None
    missing: object = None


def _unquoted(value: Any) -> Any:
    return loads(value) if isinstance(value, str) and _NUMBER.fullmatch(value) else value


def _write_double(value: float, name: str) -> _RawJson:
    if not is_json(value):
        raise ValueError(f"{name} is not finite, which JSON cannot hold.")
    return _RawJson(repr(value).upper().removesuffix(".0"))


def _read_double(value: Any, name: str) -> float:
    return float(value) if isinstance(value, Decimal) else check_number(_unquoted(value), name)


def _write_uri(value: str, name: str) -> str:
    if not is_readable_uri(value):
        raise ValueError(f"{name} is not a URI that .NET can read. Check its host and its port.")
    return value


def _count(value: Any, name: str) -> int:
    count = check_integer(value, name)
    if not -(2**63) <= count < 2**63:
        raise ValueError(f"{name} does not fit in 64 bits.")
    return count


def _read_count(value: Any, name: str) -> int:
    return _count(_unquoted(value), name)


def _reads_back_equal(item: object) -> bool:
    return isinstance(item, Decimal) and item.is_finite() and json.loads(str(item), parse_float=_exact_number) == item


def _property(value: Any, name: str) -> Any:
    if not is_json(value, also=_reads_back_equal):
        raise ValueError(f"{name} is not a JSON value: use str, finite numbers, bool, None, list and dict.")
    return value


def _by_key(convert: Callable[[Any, str], Any], value: Any, name: str) -> dict[str, Any]:
    members = check_json_object(value, name).items()
    return {check_text(key, f"A key of {name}"): convert(member, f"{name}[{key!r}]") for key, member in members}


def _enum(kind: type[IntEnum]) -> _Form:
    names = {member: pascal_case(member.name) for member in kind}
    members: dict[object, IntEnum] = {key: member for member in kind for key in (member.value, names[member].lower())}

    def read(value: Any, name: str) -> IntEnum:
        key = _unquoted(value.lower()) if isinstance(value, str) else check_integer(value, name)
        if isinstance(key, float) or key not in members:
            raise ValueError(f"{name} must be one of {', '.join(names.values())}.")
        return members[key]

    return _Form(lambda value, name: names[value], read)


def _array(form: _Form) -> _Form:
    def convert_items(convert: Any, value: Any, name: str) -> list[Any]:
        # The constructors judge a null item, each in its own way.
        return [None if item is None else convert(item, f"Each of {name}") for item in check_json_array(value, name)]

    return _Form(partial(convert_items, form.write), partial(convert_items, form.read))


def _json_name(member: str) -> str:
    return camel_case(member.removeprefix("encoded_"))


def _write_object(value: Any, name: str) -> dict[str, Any]:
    cls = next((base for base in type(value).__mro__ if base in _MEMBERS), None)
    if cls is None:
        raise wrong_type(value, name, "an upstream value that has a JSON form")
    if cls is ScoreDecisionAnswer:
        _check_written_order(value)
    written = {"$type": value.kind.name.lower()} if "kind" in _MEMBERS[cls] else {}
    for member, form in _MEMBERS[cls].items():
        if (item := getattr(value, member)) is not None:
            written[_json_name(member)] = form.write(item, member)
    return written


def _check_written_order(answer: ScoreDecisionAnswer) -> None:
    try:
        check_score(answer.score, answer.distribution.values(), answer.precision)
    except DecisionProtocolException:
        raise ValueError("The score does not fit the order of the probabilities. Write the whole response.") from None


def _read_object(cls: Any, value: Any, name: str) -> Any:
    if not isinstance(value, dict):
        raise wrong_type(value, name, "an object")
    if cls in _KINDS:
        if next(iter(value), None) != "$type" or value["$type"] not in (*_KINDS[cls],):
            raise ValueError(f"{name} must start with '$type': 'binary', 'choice' or 'score'.")
        cls = _KINDS[cls][value["$type"]]
    elif "$type" in value and "kind" in _MEMBERS[cls] and value["$type"] != cls.kind.name.lower():
        raise ValueError(f"The '$type' is not that of a {cls.__name__}.")
    members = {key.lower(): item for key, item in value.items() if key.isascii()}
    arguments = {}
    for member, form in _MEMBERS[cls].items():
        if form.read is not None:
            json_name = _json_name(member)
            item = members.get(json_name.lower(), form.missing)
            nullable = form.missing is None
            arguments[member.removeprefix("encoded_")] = (
                None if item is None and nullable else form.read(item, json_name)
            )
    return cls(**arguments)


def _object(cls: type) -> _Form:
    return _Form(_write_object, partial(_read_object, cls))


def _read_state(value: Any, name: str) -> EncodedJson:
    if not isinstance(value, EncodedJson):
        raise ValueError("The request has no state.")
    return value


_TEXT = _Form(check_text, check_text)
_DOUBLE = _Form(_write_double, _read_double)
_KIND = _enum(DecisionKind)
_PRECISION = _enum(DecisionPrecision)
_PROPERTIES = _Form(partial(_by_key, _property), partial(_by_key, _property))
_PROBABILITIES = _array(_object(DecisionProbability))
_PROVIDER = {"provider_name": _TEXT, "provider_uri": _Form(_write_uri, check_text)}
_DESCRIBED = {"id": _TEXT, "description": _TEXT}
_QUESTION = {"id": _TEXT, "kind": _KIND._replace(read=None), "instructions": _TEXT}
_ANSWER = {
    "question_id": _TEXT,
    "kind": _KIND._replace(read=None),
    "precision": _PRECISION._replace(missing=0),
    "additional_properties": _PROPERTIES,
}

_MEMBERS: dict[type, dict[str, _Form]] = {
    DecisionCandidate: _DESCRIBED,
    DecisionScoreLevel: _DESCRIBED,
    BinaryDecisionQuestion: {"true_description": _TEXT, "false_description": _TEXT, **_QUESTION},
    ChoiceDecisionQuestion: {"candidates": _array(_object(DecisionCandidate)), **_QUESTION},
    ScoreDecisionQuestion: {"levels": _array(_object(DecisionScoreLevel)), **_QUESTION},
    DecisionRequest: {
        "encoded_state": _Form(lambda state, name: _RawJson(state.data.decode()), _read_state, missing=...),
        "questions": _array(_object(DecisionQuestion)),
    },
    DecisionProbability: {"id": _TEXT, "value": _DOUBLE._replace(missing=0)},
    BinaryDecisionAnswer: {"true_probability": _DOUBLE._replace(missing=0), **_ANSWER},
    ChoiceDecisionAnswer: {"selected_candidate_id": _TEXT, "probabilities": _PROBABILITIES, **_ANSWER},
    ScoreDecisionAnswer: {
        "score": _DOUBLE,
        "expected_score": _DOUBLE._replace(read=None),
        "probabilities": _PROBABILITIES,
        **_ANSWER,
    },
    DecisionResponse: {
        "request": _object(DecisionRequest),
        "answers": _array(_object(DecisionAnswer)),
        "provenance": _object(DecisionProvenance),
        "usage": _object(UsageDetails),
        "additional_properties": _PROPERTIES,
    },
    DecisionProvenance: {
        **_PROVIDER,
        "model_id": _TEXT,
        "response_id": _TEXT,
        "precision": _PRECISION,
    },
    UsageDetails: {
        **dict.fromkeys(COUNTS, _Form(_count, _read_count)),
        "additional_counts": _Form(partial(_by_key, _count), partial(_by_key, _read_count)),
    },
    DecisionOptions: {"model_id": _TEXT, "additional_properties": _PROPERTIES},
    DecisionClientMetadata: {
        **_PROVIDER,
        "default_model_id": _TEXT,
        "supported_kinds": _array(_KIND),
    },
}
"""Each type's members, in the order that they are written."""

_KINDS: dict[type, dict[str, type]] = {
    DecisionQuestion: {
        "binary": BinaryDecisionQuestion,
        "choice": ChoiceDecisionQuestion,
        "score": ScoreDecisionQuestion,
    },
    DecisionAnswer: {"binary": BinaryDecisionAnswer, "choice": ChoiceDecisionAnswer, "score": ScoreDecisionAnswer},
}

_STATE_PATHS: dict[type, tuple[str, ...]] = {DecisionRequest: ("state",), DecisionResponse: ("request", "state")}
