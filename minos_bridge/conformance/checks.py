"""The checks: on shape (S), distributions (D), matching (M), reporting (R) and errors (E).

A check is a function of an `Observation`. It passes by returning, and otherwise raises `CheckFailed` or `CheckSkipped`.
"""

import json
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from email.utils import mktime_tz, parsedate_tz
from functools import cached_property
from math import isclose
from sys import float_info
from typing import Any

from ..minos import Choice, DecisionError, DecisionErrorKind, DecisionResponse, Noul, Question, QuestionSet, Score
from .raw import (
    DIALECTS,
    NOT_JSON,
    RETRY_HEADERS,
    Dialect,
    Exchange,
    Members,
    RawAnswer,
    RawResponse,
    WireFormat,
    as_read,
    is_stand_in,
    parse,
)
from .targets import ModelRule

TOLERANCE = 0.01 + 1e-9
"""How far a sum may be from 1, and a score from its mean."""

# A minos-bridge gateway rounds to six places on the wire, and its client reads the exact numbers from beside them.
_SAME_NUMBER = 5e-7 + 1e-9
# A date is turned into a wait when it is read, and this second reading comes a moment after the client's.
_DATE_SLACK = 5.0
_NO_WIRE = "The client speaks no wire that the suite reads."


class CheckFailed(Exception):
    """Ends a check as failed."""


class CheckSkipped(Exception):
    """Ends a check that cannot run."""


def require(holds: object, otherwise: str) -> None:
    """Fail the check unless the condition holds."""
    if not holds:
        raise CheckFailed(otherwise)


def shown(sent: object) -> str:
    """What a server sent, for a check's detail."""
    return "missing" if sent is None else json.dumps(sent, ensure_ascii=False)


@dataclass(frozen=True)
class Observation:
    """A probe's questions, every exchange that it caused, and what Minos made of the last one.

    A property whose value is missing raises `CheckSkipped`, which skips the check that reads it.
    """

    questions: QuestionSet
    wire: WireFormat
    model: str | None
    model_rule: ModelRule | None
    exchanges: tuple[Exchange, ...]
    result: DecisionResponse | DecisionError

    @property
    def dialect(self) -> Dialect:
        """The target's dialect."""
        return DIALECTS[self.wire]

    @property
    def exchange(self) -> Exchange:
        """The last exchange."""
        if not self.exchanges:
            raise CheckSkipped(_NO_WIRE if self.wire is WireFormat.NO_HTTP else "No request was sent.")
        return self.exchanges[-1]

    @property
    def response(self) -> DecisionResponse:
        """Minos's response."""
        if isinstance(self.result, DecisionError):
            raise CheckSkipped("Minos returned an error.")
        return self.result

    @cached_property
    def body(self) -> Any:
        """The last response's JSON, or `NOT_JSON`."""
        return parse(self.exchange.body)

    @cached_property
    def raw(self) -> RawResponse:
        """The last response, as it was sent."""
        if not isinstance(self.body, Members):
            raise CheckSkipped("The body is not a JSON object.")
        return self.dialect.read(self.body)

    @cached_property
    def answers(self) -> list[tuple[Question, RawAnswer]]:
        """Each answer to a question that was asked: as sent, or as Minos read it when the wire is unknown."""
        if self.wire is WireFormat.NO_HTTP:
            sent = [as_read(key, answer) for key, answer in self.response.answers.items()]
        else:
            sent = (self.raw.answers or []) if 200 <= self.exchange.status < 300 else []
        asked = [(self.questions[answer.key], answer) for answer in sent if answer.key in [*self.questions]]
        if not asked:
            raise CheckSkipped("No answer could be read; see S1.")
        return asked


def _is_number(sent: Any) -> bool:
    return type(sent) in (int, float) and abs(sent) <= float_info.max


def _is_unit(sent: Any) -> bool:
    return _is_number(sent) and 0 <= sent <= 1


def _once_each(sent: Sequence[Any], asked: Sequence[str], subject: str) -> None:
    for name in sent:
        require(name in asked, f"{subject} has {shown(name)}, which was not asked.")
    counts = Counter(sent)
    for name in asked:
        require(counts[name], f"{subject} lacks {shown(name)}.")
        require(counts[name] == 1, f"{subject} repeats {shown(name)}.")


def _answers_to(seen: Observation, *kinds: type[Question]) -> list[tuple[Question, RawAnswer]]:
    names = " or ".join(kind.__name__ for kind in kinds)
    if not any(isinstance(question, kinds) for question in seen.questions.values()):
        raise CheckSkipped(f"The probe asks no {names}.")
    if not (answers := [pair for pair in seen.answers if isinstance(pair[0], kinds)]):
        raise CheckSkipped(f"No answer to a {names} could be read; see S1.")
    return answers


def _numbers(answer: RawAnswer) -> list[float]:
    values = [probability for _, probability in answer.probabilities]
    require(values, f"{answer.key} has no probabilities.")
    require(all(map(_is_number, values)), f"{answer.key} has a probability that is not a finite number.")
    return [*map(float, values)]


def one_answer_per_question(seen: Observation) -> None:
    """S1: a success whose body is a JSON object with exactly one answer for each question."""
    require(200 <= seen.exchange.status < 300, f"The status is {seen.exchange.status}.")
    require(isinstance(seen.body, Members), "The body is not a JSON object.")
    require([name for name, _ in seen.body.pairs].count("answers") < 2, "The body has two answers members.")
    require(seen.raw.answers is not None, "The body has no answers in this wire's form.")
    _once_each([answer.key for answer in seen.raw.answers or ()], [*seen.questions], "The response")


def types_fit(seen: Observation) -> None:
    """S2: each answer has the type that the wire gives its question."""
    if seen.wire is WireFormat.NO_HTTP:
        raise CheckSkipped(_NO_WIRE)
    for question, answer in seen.answers:
        wanted = seen.dialect.noul_type if isinstance(question, Noul) else question.kind.value
        require(answer.type == wanted, f"The type of {answer.key} is {shown(answer.type)}, not {shown(wanted)}.")


def minos_reads_it(seen: Observation) -> None:
    """S3: Minos gives an answer of the right kind for every key."""
    if isinstance(seen.result, DecisionError):
        raise CheckFailed(f"Minos returned {seen.result}")
    kinds = {key: answer.kind for key, answer in seen.result.answers.items()}
    wanted = {key: question.kind for key, question in seen.questions.items()}
    require(kinds == wanted, f"Minos read {shown(kinds)} for the questions {shown(wanted)}.")


def probabilities_in_range(seen: Observation) -> None:
    """D1: every probability is a number from 0 to 1."""
    sent = [
        (answer.key, probability)
        for question, answer in seen.answers
        for _, probability in ([("", answer.probability)] if isinstance(question, Noul) else answer.probabilities)
    ]
    if not sent:
        raise CheckSkipped("No answer has a probability; see D2.")
    for key, probability in sent:
        require(_is_unit(probability), f"A probability of {key} is {shown(probability)}, not a number from 0 to 1.")


def distributions_are_whole(seen: Observation) -> None:
    """D2: a distribution names each option or level once and sums to 1."""
    for question, answer in _answers_to(seen, Choice, Score):
        assert not isinstance(question, Noul)
        total = sum(_numbers(answer))
        asked = [*question.options] if isinstance(question, Choice) else [*map(str, range(len(question.levels)))]
        _once_each([name for name, _ in answer.probabilities], asked, f"The distribution of {answer.key}")
        require(abs(total - 1) <= TOLERANCE, f"The probabilities of {answer.key} sum to {total:.6g}, not 1.")


def scores_are_means(seen: Observation) -> None:
    """D3: a score is the mean of its distribution."""
    for question, answer in _answers_to(seen, Score):
        assert isinstance(question, Score)
        require(_is_number(answer.score), f"The score of {answer.key} is {shown(answer.score)}, not a finite number.")
        levels, names = [*map(str, range(len(question.levels)))], [name for name, _ in answer.probabilities]
        require(all(name in levels for name in names), f"{answer.key} has a probability for an unknown level.")
        mean = sum(int(name) * probability for name, probability in zip(names, _numbers(answer), strict=True))
        detail = f"The score of {answer.key} is {shown(answer.score)}, but its probabilities give {mean:.6g}."
        require(abs(answer.score - mean) <= TOLERANCE, detail)


def confidences_in_range(seen: Observation) -> None:
    """D4: a confidence, where there is one, is a number from 0 to 1."""
    if not (carrying := [answer for _, answer in seen.answers if answer.confidence is not None]):
        raise CheckSkipped("No answer carries a confidence.")
    for answer in carrying:
        detail = f"The confidence of {answer.key} is {shown(answer.confidence)}, not a number from 0 to 1."
        require(_is_unit(answer.confidence), detail)


def matched_by_key(seen: Observation) -> None:
    """M1: what Minos read under each key is what was sent under that key."""
    read = {key: as_read(key, answer) for key, answer in seen.response.answers.items()}
    if read.keys() != seen.questions.keys():
        raise CheckSkipped("Minos did not read one answer for each question; see S3.")
    for question, answer in seen.answers:
        member = {Noul: "probability", Choice: "choice", Score: "score"}[type(question)]
        ours, theirs = getattr(read[answer.key], member), getattr(answer, member)
        same = abs(ours - theirs) <= _SAME_NUMBER if _is_number(ours) and _is_number(theirs) else ours == theirs
        require(same, f"The {member} of {answer.key} was sent as {shown(theirs)} and read as {shown(ours)}.")


def model_is_named(seen: Observation) -> None:
    """R1: the response names its model, and Minos reports the same one."""
    read, sent = seen.response.model, seen.raw.model
    if sent is None and seen.model_rule is None:
        raise CheckSkipped("The response names no model, and the target promises none.")
    require(isinstance(sent, str) and sent, f"The response's model is {shown(sent)}.")
    if read is None and is_stand_in(seen.body, "response", "servedModel"):
        return
    require(read == sent, f"The model was sent as {shown(sent)} and read as {shown(read)}.")


def model_fits_the_rule(seen: Observation) -> None:
    """R2: the model that answered fits the one asked for."""
    if seen.model_rule is None or seen.model is None:
        raise CheckSkipped("The target has no model rule.")
    if not (seen.response and seen.answers and isinstance(seen.raw.model, str) and seen.raw.model):
        raise CheckSkipped("The response names no model.")
    detail = f"{shown(seen.model)} was asked for, and {shown(seen.raw.model)} does not fit the rule."
    require(seen.model_rule.matches(seen.model, seen.raw.model), detail)


def tokens_are_whole(seen: Observation) -> None:
    """R3: token counts are whole and not negative."""
    if not seen.response or (usage := seen.raw.usage) is None:
        raise CheckSkipped("The response reports no usage.")
    require(isinstance(usage, Members), "The usage is not an object.")
    if not (counts := [pair for pair in usage.pairs if pair[0].endswith(seen.dialect.token_suffix)]):
        raise CheckSkipped("The usage has no token counts.")
    for name, count in counts:
        whole = _is_number(count) and count >= 0 and count % 1 == 0
        require(whole, f"The usage's {shown(name)} is {shown(count)}, not a whole number from 0.")


def _error(seen: Observation, *kinds: DecisionErrorKind) -> DecisionError:
    if not isinstance(seen.result, DecisionError):
        raise CheckFailed("Minos returned answers, not an error.")
    require(not kinds or seen.result.kind in kinds, f"Minos returned {seen.result}")
    return seen.result


def _status(seen: Observation, *wanted: int) -> None:
    status = seen.exchange.status
    require(status in wanted, f"The status is {status}, not {' or '.join(map(str, wanted))}.")


def _request_id(seen: Observation) -> str | None:
    if is_stand_in(seen.body, "error", "requestId"):
        return None
    return next(filter(None, (seen.exchange.headers.get(name, "").strip() for name in seen.dialect.id_headers)), None)


def invalid_is_refused(seen: Observation) -> None:
    """E1: a request with no questions gets a 400 or 422 with a JSON body, which Minos reads as `Validation`."""
    over_http = seen.wire is not WireFormat.NO_HTTP
    if over_http:
        _status(seen, 400, 422)
        require(seen.body is not NOT_JSON, "The error's body is not JSON.")
    error = _error(seen, DecisionErrorKind.VALIDATION)
    require(error.message.strip(), "Minos's error has no message.")
    require(error.detail is not None or not over_http, "The body is JSON, but Minos left the error's detail empty.")


def bad_key_is_refused(seen: Observation) -> None:
    """E2: an invalid key gets a 401 or 403, which Minos reads as `Unauthorized` and does not retry."""
    _status(seen, 401, 403)
    _error(seen, DecisionErrorKind.UNAUTHORIZED)
    # A chat client makes several different calls for one request.
    sent = Counter(exchange.request if seen.wire is WireFormat.NO_HTTP else b"" for exchange in seen.exchanges)
    require(max(sent.values()) == 1, f"{max(sent.values())} requests were sent, not one.")


def request_id_is_read(seen: Observation) -> None:
    """E3: the error has the id in the response's request-id header."""
    if seen.exchange.status < 300:
        raise CheckSkipped("There is no error response.")
    if (sent := _request_id(seen)) is None:
        raise CheckSkipped("The error response has no request id.")
    read = _error(seen).request_id
    require(read == sent, f"The request id was sent as {shown(sent)} and read as {shown(read)}.")


def rate_limits_are_read(run: Sequence[Observation]) -> None:
    """E4: for each probe that ended in a 429, the error has the wait and the request id that were sent.

    A spent quota is an `Http` error. Without `Retry-After`, the client may take a wait from the vendor's own fields.
    """
    if not (limited := [seen for seen in run if seen.exchanges and seen.exchange.status == 429]):
        raise CheckSkipped("No probe ended in a 429.")
    for seen in limited:
        error, headers = _error(seen, DecisionErrorKind.RATE_LIMITED, DecisionErrorKind.HTTP), seen.exchange.headers
        if sent := {name: headers[name] for name in RETRY_HEADERS if name in headers}:
            detail = f"A 429's wait was sent as {shown(sent)} and read as {shown(error.retry_after)}."
            require(_is_the_wait(error.retry_after, sent, seen.exchange.received), detail)
        if _request_id(seen) is not None:
            request_id_is_read(seen)


def _is_the_wait(read: float | None, sent: Mapping[str, str], received: float) -> bool:
    if read is None:
        return False
    for name, per_second in RETRY_HEADERS.items():
        if sent.get(name, "").strip().replace(".", "", 1).isdecimal():
            return isclose(read, float(sent[name]) / per_second, abs_tol=0.001)
    date = parsedate_tz(sent.get("retry-after", ""))
    return date is not None and abs(read - max(0.0, mktime_tz(date) - received)) <= _DATE_SLACK


CHECKS: dict[str, Callable[[Observation], None]] = {
    "S1": one_answer_per_question,
    "S2": types_fit,
    "S3": minos_reads_it,
    "D1": probabilities_in_range,
    "D2": distributions_are_whole,
    "D3": scores_are_means,
    "D4": confidences_in_range,
    "M1": matched_by_key,
    "R1": model_is_named,
    "R2": model_fits_the_rule,
    "R3": tokens_are_whole,
    "E1": invalid_is_refused,
    "E2": bad_key_is_refused,
    "E3": request_id_is_read,
}
