"""The checks on a probe that expects answers: shape (S), distributions (D), matching (M) and reporting (R)."""

from collections import Counter
from collections.abc import Callable, Sequence
from sys import float_info
from typing import Any

from ..minos import Choice, DecisionError, Noul, Question, Score
from .observation import Failed, Observation, Skipped, require, shown
from .raw import Members, RawAnswer, WireFormat, as_read, is_stand_in

TOLERANCE = 0.01 + 1e-9
"""How far a sum may be from 1, and a score from its mean."""

# A minos-bridge gateway rounds to six places on the wire, and its client reads the exact numbers from beside them.
_SAME_NUMBER = 5e-7 + 1e-9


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
        raise Skipped(f"The probe asks no {names}.")
    if not (answers := [pair for pair in seen.answers if isinstance(pair[0], kinds)]):
        raise Skipped(f"No answer to a {names} could be read; see S1.")
    return answers


def _numbers(answer: RawAnswer) -> list[float]:
    values = [probability for _, probability in answer.probabilities]
    require(values, f"{answer.key} has no probabilities.")
    require(all(map(_is_number, values)), f"{answer.key} has a probability that is not a finite number.")
    return [*map(float, values)]


def one_answer_each(seen: Observation) -> None:
    """S1: a success whose body is a JSON object with exactly one answer for each question."""
    require(200 <= seen.exchange.status < 300, f"The status is {seen.exchange.status}.")
    require(isinstance(seen.body, Members), "The body is not a JSON object.")
    require([name for name, _ in seen.body.pairs].count("answers") < 2, "The body has two answers members.")
    require(seen.raw.answers is not None, "The body has no answers in this wire's form.")
    _once_each([answer.key for answer in seen.raw.answers or ()], [*seen.questions], "The response")


def types_fit(seen: Observation) -> None:
    """S2: each answer has the type that the wire gives its question."""
    if seen.wire is WireFormat.NO_HTTP:
        raise Skipped("No request was sent.")
    for question, answer in seen.answers:
        wanted = seen.dialect.noul_type if isinstance(question, Noul) else question.kind.value
        require(answer.type == wanted, f"The type of {answer.key} is {shown(answer.type)}, not {shown(wanted)}.")


def minos_reads_it(seen: Observation) -> None:
    """S3: Minos gives an answer of the right kind for every key."""
    if isinstance(seen.result, DecisionError):
        raise Failed(f"Minos returned {seen.result}")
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
        raise Skipped("No answer has a probability; see D2.")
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
        raise Skipped("No answer carries a confidence.")
    for answer in carrying:
        detail = f"The confidence of {answer.key} is {shown(answer.confidence)}, not a number from 0 to 1."
        require(_is_unit(answer.confidence), detail)


def matched_by_key(seen: Observation) -> None:
    """M1: what Minos read under each key is what was sent under that key."""
    read = {key: as_read(key, answer) for key, answer in seen.response.answers.items()}
    if read.keys() != seen.questions.keys():
        raise Skipped("Minos did not read one answer for each question; see S3.")
    for question, answer in seen.answers:
        member = {Noul: "probability", Choice: "choice", Score: "score"}[type(question)]
        ours, theirs = getattr(read[answer.key], member), getattr(answer, member)
        same = abs(ours - theirs) <= _SAME_NUMBER if _is_number(ours) and _is_number(theirs) else ours == theirs
        require(same, f"The {member} of {answer.key} was sent as {shown(theirs)} and read as {shown(ours)}.")


def model_is_named(seen: Observation) -> None:
    """R1: the response names its model, and Minos reports the same one."""
    read, sent = seen.response.model, seen.raw.model
    if sent is None and seen.model_rule is None:
        raise Skipped("The response names no model, and the target promises none.")
    require(isinstance(sent, str) and sent, f"The response's model is {shown(sent)}.")
    if read is None and is_stand_in(seen.body, "response", "servedModel"):
        return
    require(read == sent, f"The model was sent as {shown(sent)} and read as {shown(read)}.")


def model_fits_the_rule(seen: Observation) -> None:
    """R2: the model that answered fits the one asked for."""
    if seen.model_rule is None or seen.model is None:
        raise Skipped("The target has no model rule.")
    if not (seen.response and seen.answers and isinstance(seen.raw.model, str) and seen.raw.model):
        raise Skipped("The response names no model.")
    detail = f"{shown(seen.model)} was asked for, and {shown(seen.raw.model)} does not fit the rule."
    require(seen.model_rule.matches(seen.model, seen.raw.model), detail)


def tokens_are_whole(seen: Observation) -> None:
    """R3: token counts are whole and not negative."""
    if not seen.response or (usage := seen.raw.usage) is None:
        raise Skipped("The response reports no usage.")
    require(isinstance(usage, Members), "The usage is not an object.")
    if not (counts := [pair for pair in usage.pairs if pair[0].endswith(seen.dialect.token_suffix)]):
        raise Skipped("The usage has no token counts.")
    for name, count in counts:
        whole = _is_number(count) and count >= 0 and count % 1 == 0
        require(whole, f"The usage's {shown(name)} is {shown(count)}, not a whole number from 0.")


ANSWER_CHECKS: dict[str, Callable[[Observation], None]] = {
    "S1": one_answer_each,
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
}
