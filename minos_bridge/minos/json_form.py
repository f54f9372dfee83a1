"""The JSON form of the Minos types, which the bridge, the cache, recordings and the gateway share.

Each `*_to_json` gives plain values for a JSON writer, with absent members left out. Each `*_from_json` is its
inverse, skips members that it does not know, and raises `ValueError` for anything malformed.
"""

from collections.abc import Callable, Mapping
from functools import wraps
from math import isfinite
from typing import Any, ParamSpec, TypeVar

from .._core.checks import check_integer, check_json_array, check_json_object, wrong_json_type
from .._core.jsons import dumps, is_json
from .answers import Answer, ChoiceAnswer, NoulAnswer, ProbabilitySource, ScoreAnswer
from .content import Criterion, content
from .errors import DecisionError, QuestionFailure
from .path import DecisionCall, DecisionPath, QuestionRoute
from .questions import Choice, Noul, Question, QuestionSet, Score
from .response import DecisionResponse
from .usage import DecisionUsage

P = ParamSpec("P")
T = TypeVar("T")

QUESTION_TYPES: dict[str, type] = {"noul": Noul, "boolean": Noul, "choice": Choice, "score": Score}
"""What a question's `type` may be. `boolean` is Vercel's word for a yes/no question."""

_MODEL = ProbabilitySource.MODEL
_NON_FINITE = {"NaN": float("nan"), "Infinity": float("inf"), "-Infinity": float("-inf")}


def _reader(read: Callable[P, T]) -> Callable[P, T]:
    """Report a missing or mistyped member as the one exception that callers catch."""

    @wraps(read)
    def checked(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return read(*args, **kwargs)
        except KeyError as error:
            raise ValueError(f"The member {error} is missing.") from None
        except TypeError as error:
            raise ValueError(str(error)) from None

    return checked


def present(**members: Any) -> dict[str, Any]:
    """The members that are not None."""
    return {name: member for name, member in members.items() if member is not None}


def extensions_to_json(extensions: Mapping[str, Any]) -> dict[str, Any] | None:
    """The extensions that are JSON values, or None if there are none. Other objects live in memory only."""
    return {key: item for key, item in extensions.items() if is_json(key) and is_json(item)} or None


def criterion_to_json(criterion: Criterion) -> Any:
    """The description, or an object when there are examples or exclusions."""
    if not (criterion.examples or criterion.not_for):
        return criterion.description
    return present(
        description=criterion.description,
        examples=list(criterion.examples) or None,
        not_for=list(criterion.not_for) or None,
    )


def question_to_json(question: Question) -> dict[str, Any]:
    """One question in System One form."""
    if type(question) is Choice:
        criteria = {key: option and criterion_to_json(option) for key, option in question.options.items()}
        return {"type": "choice", "instructions": question.instructions, "criteria": criteria}
    if type(question) is Score:
        levels = [criterion_to_json(level) for level in question.levels]
        return {"type": "score", "instructions": question.instructions, "criteria": levels}
    assert type(question) is Noul
    members = {"type": "noul", "instructions": question.instructions}
    if question.when_true is None and question.when_false is None:
        return members
    return {**members, "criteria": present(true=question.when_true, false=question.when_false)}


@_reader
def question_from_json(parsed: Any) -> Question:
    """One question from its System One form. Missing instructions read as empty text; options may be a list."""
    members = check_json_object(parsed, "A question")
    instructions = "" if members.get("instructions") is None else members["instructions"]
    kind = QUESTION_TYPES.get(str(members["type"]))
    if kind is Noul:
        sides = {} if members.get("criteria") is None else check_json_object(members["criteria"], "A noul's criteria")
        if not sides.keys() <= {"true", "false"}:
            raise ValueError("A noul's criteria may hold only 'true' and 'false'.")
        meanings = [None if sides.get(side) is None else content(sides[side], repr(side)) for side in ("true", "false")]
        return Noul(instructions, *meanings)
    if kind is Score:
        return Score(instructions, check_json_array(members["criteria"], "A score's criteria"))
    if kind is None:
        raise ValueError(f"The type must be 'noul', 'choice' or 'score', not {str(members['type'])[:40]!r}.")
    if not isinstance(options := members["criteria"], Mapping | list | tuple):
        raise wrong_json_type(options, "A choice's criteria", "an object or an array of names")
    if not isinstance(options, Mapping) and (odd := [name for name in options if not isinstance(name, str)]):
        raise wrong_json_type(odd[0], "An option's name", "text")
    return Choice(instructions, options)


def questions_to_json(questions: QuestionSet) -> dict[str, Any]:
    """A question set in System One form. Nothing is lost, so equal bytes mean equal sets."""
    return {key: question_to_json(question) for key, question in questions.items()}


def questions_to_bytes(questions: QuestionSet) -> bytes:
    """The same as compact JSON text. Pass this function to `QuestionSet.derived` to encode a set once."""
    return dumps(questions_to_json(questions))


@_reader
def questions_from_json(parsed: Any) -> QuestionSet:
    """A question set from its System One form. An error names the question."""
    questions = {}
    for key, question in check_json_object(parsed, "The questions").items():
        try:
            questions[key] = question_from_json(question)
        except ValueError as error:
            raise ValueError(f"Question {key!r}: {error}") from None
    return QuestionSet(questions)


def answer_to_json(key: str, answer: Answer) -> dict[str, Any]:
    """One answer, with its options by position."""
    members: dict[str, Any] = {"key": key, "kind": answer.kind.value}
    if isinstance(answer, NoulAnswer):
        members["probability"] = answer.probability
    else:
        if isinstance(answer, ChoiceAnswer):
            members["chosenIndex"] = [*answer.probabilities].index(answer.choice)
            members["probabilities"] = [*answer.probabilities.values()]
        else:
            members.update(chosenIndex=answer.level, probabilities=[*answer.probabilities], expected=answer.expected)
        members["confidence"] = answer.confidence
        if answer.confidence_assumed:
            members["confidenceAssumed"] = True
    if answer.source is not ProbabilitySource.MODEL:
        members["probabilitySource"] = answer.source.value
    if answer.extensions and (extensions := extensions_to_json(answer.extensions)):
        members["extensions"] = extensions
    return members


def _answer_from_json(parsed: Any, key: str, question: Question) -> Answer:
    members = check_json_object(parsed, "An answer")
    if members["key"] != key:
        raise ValueError("The answers are not those of the questions, in order.")
    if members["kind"] != question.kind:
        raise ValueError(f"An answer to a {question.kind} question is of another kind.")
    source, extensions = members.get("probabilitySource", _MODEL), members.get("extensions")
    if type(question) is Noul:
        return NoulAnswer(members["probability"], source=source, extensions=extensions)
    values = check_json_array(members["probabilities"], "probabilities")
    chosen = check_integer(members["chosenIndex"], "chosenIndex")
    confidence, assumed = members["confidence"], members.get("confidenceAssumed", False)
    if type(question) is not Choice:
        expected, levels = members["expected"], tuple(values)
        return ScoreAnswer(
            expected, levels, confidence, level=chosen, confidence_assumed=assumed, source=source, extensions=extensions
        )
    keys = [*question.options]
    if len(values) != len(keys) or not 0 <= chosen < len(keys):
        raise ValueError("A choice answer does not fit its question's options.")
    options = dict(zip(keys, values, strict=True))
    return ChoiceAnswer(
        keys[chosen], options, confidence, confidence_assumed=assumed, source=source, extensions=extensions
    )


def usage_to_json(usage: DecisionUsage | None) -> dict[str, Any]:
    """The counts and the cost. A cost that is not finite is the string `NaN`, `Infinity` or `-Infinity`."""
    if usage is None:
        return {}
    cost: float | str | None = usage.cost
    if isinstance(cost, float) and not isfinite(cost):
        cost = "NaN" if cost != cost else "Infinity" if cost > 0 else "-Infinity"
    return present(inputTokens=usage.input_tokens, outputTokens=usage.output_tokens, cost=cost)


@_reader
def usage_from_json(parsed: Any) -> DecisionUsage:
    """The usage in an object's `inputTokens`, `outputTokens` and `cost`."""
    members = check_json_object(parsed, "usage")
    cost: Any = members.get("cost")
    cost = _NON_FINITE.get(cost, cost) if isinstance(cost, str) else cost
    return DecisionUsage(members.get("inputTokens"), members.get("outputTokens"), cost)


def path_to_json(path: DecisionPath) -> dict[str, Any]:
    """The path as `minos.path` holds it."""
    return {"routes": [*map(_route_to_json, path.routes)], "calls": [*map(_call_to_json, path.calls)]}


def _route_to_json(route: QuestionRoute) -> dict[str, Any]:
    members = {
        "key": route.key,
        "answeredBy": route.answered_by,
        "reason": str(route.reason),
        "primaryCertainty": route.primary_certainty,
    }
    if route.target_certainty is not None:
        members["targetCertainty"] = route.target_certainty
    return members


def _call_to_json(call: DecisionCall) -> dict[str, Any]:
    return present(
        clientName=call.client_name,
        model=call.model,
        isCached=call.is_cached,
        status=str(call.status),
        errorKind=call.error_kind and str(call.error_kind),
        **usage_to_json(call.usage),
    )


@_reader
def path_from_json(parsed: Any) -> DecisionPath:
    """The path in a `minos.path` object."""
    members = check_json_object(parsed, "A path")
    routes, calls = check_json_array(members["routes"], "routes"), check_json_array(members["calls"], "calls")
    return DecisionPath([*map(_route_from_json, routes)], [*map(_call_from_json, calls)])


def _route_from_json(parsed: Any) -> QuestionRoute:
    route = check_json_object(parsed, "A route")
    return QuestionRoute(
        route["key"], route["answeredBy"], route["reason"], route["primaryCertainty"], route.get("targetCertainty")
    )


def _call_from_json(parsed: Any) -> DecisionCall:
    call = check_json_object(parsed, "A call")
    return DecisionCall(
        call["clientName"],
        call["status"],
        model=call.get("model"),
        usage=usage_from_json(call),
        is_cached=call["isCached"],
        error_kind=call.get("errorKind"),
    )


def response_to_json(response: DecisionResponse) -> dict[str, Any]:
    """Everything in a response but its questions, under the names that a recording uses."""
    return present(
        servedModel=response.model,
        responseId=response.id,
        upstreamProvider=response.upstream_provider,
        usage=usage_to_json(response.usage) or None,
        cached=response.is_cached,
        answers=[answer_to_json(key, answer) for key, answer in response.answers.items()],
        path=response.path and path_to_json(response.path),
        extensions=extensions_to_json(response.extensions),
    )


@_reader
def response_from_json(parsed: Any, questions: QuestionSet) -> DecisionResponse:
    """The response to `questions`."""
    members = check_json_object(parsed, "A response")
    answers = check_json_array(members["answers"], "answers")
    if len(answers) != len(questions):
        raise ValueError("The answers are not those of the questions, in order.")
    return DecisionResponse(
        questions,
        {key: _answer_from_json(answers[at], key, question) for at, (key, question) in enumerate(questions.items())},
        model=members.get("servedModel"),
        id=members.get("responseId"),
        usage=None if members.get("usage") is None else usage_from_json(members["usage"]),
        upstream_provider=members.get("upstreamProvider"),
        is_cached=members.get("cached", False),
        path=None if members.get("path") is None else path_from_json(members["path"]),
        extensions=members.get("extensions"),
    )


def error_to_json(error: DecisionError) -> dict[str, Any]:
    """Everything in an error but its exception."""
    failures = [present(rule=f.rule, questionKey=f.question_key, message=f.message) for f in error.failures]
    return present(
        kind=error.kind.value,
        message=error.message,
        statusCode=error.status_code,
        retryAfter=error.retry_after,
        detail=error.detail,
        requestId=error.request_id,
        failures=failures or None,
    )


@_reader
def error_from_json(parsed: Any) -> DecisionError:
    """The error that `error_to_json` wrote."""
    members = check_json_object(parsed, "An error")
    listed = check_json_array(members.get("failures", ()), "failures")
    failures = [check_json_object(failure, "A failure") for failure in listed]
    return DecisionError(
        members["kind"],
        members["message"],
        status_code=members.get("statusCode"),
        retry_after=members.get("retryAfter"),
        detail=members.get("detail"),
        request_id=members.get("requestId"),
        failures=[QuestionFailure(item["rule"], item.get("questionKey"), item["message"]) for item in failures],
    )
