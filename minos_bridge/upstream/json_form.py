"""The upstream types as JSON, in the form that .NET's `AIJsonUtilities.DefaultOptions` writes and reads."""

import re
from collections.abc import Callable
from enum import IntEnum
from functools import partial
from typing import Any, NamedTuple, TypeVar

from .._core.checks import check_integer, check_json_array, check_json_object, check_number, check_text, wrong_type
from .._core.jsons import EncodedJson, is_json, loads
from .._core.text import camel_case, pascal_case
from .answers import (
    BinaryDecisionAnswer,
    ChoiceDecisionAnswer,
    DecisionAnswer,
    DecisionProbability,
    ScoreDecisionAnswer,
)
from .client import DecisionClientMetadata
from .json_text import Spelled, indented, keep_state
from .options import DecisionOptions
from .precision import DecisionPrecision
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
from .response import DecisionProvenance, DecisionResponse
from .usage import COUNTS, UsageDetails

T = TypeVar("T")

_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]+)?")


def to_json(value: object) -> str:
    """The indented JSON text of an upstream value. Raw representations and the options' factory are left out.

    A property that would not be read back equal is a `ValueError` that names its key.
    """
    return indented(_write_object(value, "value"))


def from_json(type: type[T], text: str | bytes) -> T:
    """Read an upstream value of that type. Its constructor runs, so it is checked as any new value is.

    Malformed input is a `ValueError`, a `TypeError` or a `DecisionProtocolException`.
    """
    if type not in _MEMBERS and type not in _KINDS:
        raise TypeError(f"{type!r} has no upstream JSON form.")
    source = text.decode("utf-8-sig") if isinstance(text, bytes) else text
    given = loads(source)
    if (path := _STATE_PATHS.get(type)) is not None:
        keep_state(given, source, path)
    result: T = _read_object(type, given, "The JSON value")
    return result


class _Form(NamedTuple):
    """How one member is written and read. Both functions take the value and the member's name."""

    write: Callable[[Any, str], Any]
    read: Callable[[Any, str], Any] | None
    missing: object = None


def _unquoted(given: Any) -> Any:
    return loads(given) if isinstance(given, str) and _NUMBER.fullmatch(given) else given


def _write_double(given: float, name: str) -> Spelled:
    if not is_json(given):
        raise ValueError(f"{name} is not finite, which JSON cannot hold.")
    return Spelled(repr(given).upper().removesuffix(".0"))


def _read_double(given: Any, name: str) -> float:
    return check_number(_unquoted(given), name)


def _count(given: Any, name: str) -> int:
    count = check_integer(given, name)
    if not -(2**63) <= count < 2**63:
        raise ValueError(f"{name} does not fit in 64 bits.")
    return count


def _read_count(given: Any, name: str) -> int:
    return _count(_unquoted(given), name)


def _property(given: Any, name: str) -> Any:
    if not is_json(given):
        raise ValueError(f"{name} is not a JSON value: use str, finite numbers, bool, None, list and dict.")
    return given


def _by_key(convert: Callable[[Any, str], Any], given: Any, name: str) -> dict[str, Any]:
    members = check_json_object(given, name).items()
    return {check_text(key, f"A key of {name}"): convert(each, f"{name}[{key!r}]") for key, each in members}


def _enum(kind: type[IntEnum]) -> _Form:
    names = {member: pascal_case(member.name) for member in kind}
    members: dict[object, IntEnum] = {key: each for each in kind for key in (each.value, names[each].lower())}

    def read(given: Any, name: str) -> IntEnum:
        key = _unquoted(given.lower()) if isinstance(given, str) else check_integer(given, name)
        if isinstance(key, float) or key not in members:
            raise ValueError(f"{name} must be one of {', '.join(names.values())}.")
        return members[key]

    return _Form(lambda given, name: names[given], read)


def _array(form: _Form) -> _Form:
    def each(convert: Any, given: Any, name: str) -> list[Any]:
        # The constructors judge a null item, each in its own way.
        return [None if item is None else convert(item, f"Each of {name}") for item in check_json_array(given, name)]

    return _Form(partial(each, form.write), partial(each, form.read))


def _json_name(member: str) -> str:
    return camel_case(member.removeprefix("encoded_"))


def _write_object(given: Any, name: str) -> dict[str, Any]:
    cls = next((each for each in type(given).__mro__ if each in _MEMBERS), None)
    if cls is None:
        raise wrong_type(given, name, "an upstream value that has a JSON form")
    written = {"$type": given.kind.name.lower()} if "kind" in _MEMBERS[cls] else {}
    for member, form in _MEMBERS[cls].items():
        if (item := getattr(given, member)) is not None:
            written[_json_name(member)] = form.write(item, member)
    return written


def _read_object(cls: Any, given: Any, name: str) -> Any:
    if not isinstance(given, dict):
        raise wrong_type(given, name, "an object")
    if cls in _KINDS:
        if next(iter(given), None) != "$type" or given["$type"] not in (*_KINDS[cls],):
            raise ValueError(f"{name} must start with '$type': 'binary', 'choice' or 'score'.")
        cls = _KINDS[cls][given["$type"]]
    elif "$type" in given and "kind" in _MEMBERS[cls] and given["$type"] != cls.kind.name.lower():
        raise ValueError(f"The '$type' is not that of a {cls.__name__}.")
    members = {key.lower(): item for key, item in given.items()}
    arguments = {}
    for member, form in _MEMBERS[cls].items():
        if form.read is not None:
            spelled = _json_name(member)
            item = members.get(spelled.lower(), form.missing)
            nullable = form.missing is None
            arguments[member.removeprefix("encoded_")] = None if item is None and nullable else form.read(item, spelled)
    return cls(**arguments)


def _object(cls: type) -> _Form:
    return _Form(_write_object, partial(_read_object, cls))


def _read_state(given: Any, name: str) -> EncodedJson:
    if not isinstance(given, EncodedJson):
        raise ValueError("The request has no state.")
    return given


_TEXT = _Form(check_text, check_text)
_DOUBLE = _Form(_write_double, _read_double)
_KIND = _enum(DecisionKind)
_PRECISION = _enum(DecisionPrecision)
_PROPERTIES = _Form(partial(_by_key, _property), partial(_by_key, _property))
_PROBABILITIES = _array(_object(DecisionProbability))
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
        "encoded_state": _Form(lambda state, name: Spelled(state.data.decode()), _read_state, missing=...),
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
        **dict.fromkeys(("provider_name", "provider_uri", "model_id", "response_id"), _TEXT),
        "precision": _PRECISION,
    },
    UsageDetails: {
        **dict.fromkeys(COUNTS, _Form(_count, _read_count)),
        "additional_counts": _Form(partial(_by_key, _count), partial(_by_key, _read_count)),
    },
    DecisionOptions: {"model_id": _TEXT, "additional_properties": _PROPERTIES},
    DecisionClientMetadata: {
        **dict.fromkeys(("provider_name", "provider_uri", "default_model_id"), _TEXT),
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
