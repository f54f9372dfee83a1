"""How a question becomes statements for an entailment model, and their strengths an answer.

Each possible answer gets a score, which is the mean strength of its statements, and a softmax gives the probabilities.
`benchmarks/local_accuracy.py` measures these rules. Raise `VERSION` with any change that can alter an answer.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from math import exp, fsum, inf
from statistics import fmean
from typing import NamedTuple

from ..._core.jsons import loads
from ...upstream import (
    BinaryDecisionAnswer,
    BinaryDecisionQuestion,
    ChoiceDecisionAnswer,
    ChoiceDecisionQuestion,
    DecisionAnswer,
    DecisionQuestion,
    ScoreDecisionAnswer,
    ScoreDecisionQuestion,
)
from ...upstream.precision import mean_level
from . import english

VERSION = 2
"""Sets these rules' answers apart from those of earlier ones, in caches, bulk runs and fitted thresholds."""

# The model gives about -9 to an unrelated statement, and stays below 0 for one that is implied but not said outright.
_NO = -2.5  # the strength that a yes must exceed
_UNSURE = 1.0  # within this of it, a third option such as "maybe" wins
_DEFAULT = -4.0  # that an option must exceed to beat a catch-all, or "neutral", which the model finds in most texts
_FIRST_LEVEL = -6.0  # and that a level must exceed to beat the first
_LOWEST, _HIGHEST, _SPREAD = -9.0, 2.0, 2.5  # of "The writer is angry." at each end of a scale, and its deviation

_CATCH_ALL = re.compile(
    r"(?:other|others|none|misc|miscellaneous|unknown|n/a|out of scope|(?:any|some|every)thing else|"
    r"(?:none of|any other|all other|does not fit|doesn't fit) .*)\.?",
    re.IGNORECASE,
)
_DEGREES = {
    word: rank
    for rank, words in enumerate(
        (
            "none|not at all",
            "very low|lowest|minimal",
            "low|slight|slightly|a little|a bit|mild|mildly|minor",
            "medium|moderate|moderately|somewhat|fairly|normal",
            "high|highly|very|major",
            "very high|highest|extreme|extremely|severe|critical|urgent",
        )
    )
    for word in words.split("|")
}
_INTENSIFIED = re.compile(r"(?:very|extremely|strongly|highly) (.+)")
_NAMED_LEVEL = re.compile(
    r"(\w[\w ]{0,20}?)(?: ?[:=]| [-\u2013\u2014]|(?<=\d)[.)]) (\S.*)"
)  # "Low: can wait", "3 - good"
_TRUTH = {"yes": True, "true": True, "no": False, "false": False}


class Outcome(NamedTuple):
    """One possible answer. Its score is the mean of its statements' strengths and its `prior`, and at least `floor`.

    `label` is how it would read as a reply to the question. `stronger` is the position of an outcome that implies this
    one, as "very good" implies "good", and so rules it out when it holds.
    """

    statements: tuple[str, ...] = ()
    prior: tuple[float, ...] = ()
    floor: float = -inf
    label: str = ""
    stronger: int | None = None


class Wording(NamedTuple):
    """A question's outcomes, in order. `unread` has the parts of its instructions that no statement expresses.

    On a scale such as low, medium and high, the strength of `scale` says how far up the answer lies, and `ranks` gives
    each outcome's place.
    """

    outcomes: Sequence[Outcome]
    unread: Sequence[str]
    scale: str | None = None
    ranks: Sequence[int] = ()

    def statements(self) -> list[str]:
        """Every statement that the answer depends on."""
        return [*filter(None, [self.scale]), *(text for outcome in self.outcomes for text in outcome.statements)]


class _Instructions(NamedTuple):
    """What is asked, and of which option. pydantic-ai sends these, and other parts, as the members of an object."""

    asked: str
    option: str
    other_parts: list[str]

    def parts(self) -> list[str]:
        return [*self.other_parts, *english.sentences(self.asked)]

    def with_reply(self, label: str) -> str:
        return " ".join([*english.sentences(self.asked), english.sentence(label)])


def word(questions: Sequence[DecisionQuestion]) -> list[Wording]:
    """The wording of each question. Those that would be worded alike also get what their instructions differ in."""
    wordings = [*map(_word, questions)]
    unread: dict[tuple[type, str], list[set[str]]] = defaultdict(list)
    for question, wording in zip(questions, wordings, strict=True):
        parts = set(wording.unread)
        for text in wording.statements():
            unread[type(question), text].append(parts)
    common = {key: set.intersection(*parts) for key, parts in unread.items()}

    def distinguished(question: DecisionQuestion, wording: Wording) -> Wording:
        parts, statements = set(wording.unread), wording.statements()
        clashes = [shared for text in statements if (shared := common[type(question), text]) != parts]
        if 2 * len(clashes) < len(statements):  # two choices may well have an option in common
            return wording
        shared = set.intersection(*clashes)
        return _in_context(wording, " ".join(part for part in wording.unread if part not in shared))

    return [*map(distinguished, questions, wordings)]


def _in_context(wording: Wording, context: str) -> Wording:
    def reworded(outcome: Outcome) -> Outcome:
        texts = [english.sentence(outcome.label)] if outcome.label else outcome.statements
        return outcome._replace(statements=tuple(f"{context} {text}" for text in texts))

    scale = wording.scale and f"{context} {wording.scale}"
    return wording._replace(outcomes=[*map(reworded, wording.outcomes)], scale=scale)


def _word(question: DecisionQuestion) -> Wording:
    instructions = _read_instructions(question.instructions)
    if isinstance(question, BinaryDecisionQuestion):
        return _yes_or_no(question.id, instructions, question.true_description, question.false_description)
    if isinstance(question, ScoreDecisionQuestion):
        levels = [_plain(level.description) for level in question.levels]
        return _yes_no_options(question.id, instructions, levels, [None] * len(levels)) or _score(instructions, levels)
    assert isinstance(question, ChoiceDecisionQuestion)
    keys = [english.in_words(option.id) for option in question.candidates]
    # An option with no description arrives described by its key.
    texts = [None if option.description == option.id else option.description for option in question.candidates]
    return _yes_no_options(question.id, instructions, keys, texts) or _choice(
        instructions, keys, [text and _plain(text) for text in texts]
    )


def _yes_no_options(key: str, instructions: _Instructions, names: list[str], texts: list[str | None]) -> Wording | None:
    """A yes/no question, if the options are yes, no and at most one more. Undescribed, that one lies between."""
    truths = [_TRUTH.get(name.lower()) for name in names]
    if len(names) > 3 or not truths.count(True) == truths.count(False) == 1:
        return None
    wording = _yes_or_no(key, instructions, texts[truths.index(True)], texts[truths.index(False)])
    yes, no = wording.outcomes
    described = [_describing(_plain(text)) for text, truth in zip(texts, truths, strict=True) if text and truth is None]
    third = Outcome(tuple(described)) if described else Outcome(yes.statements + no.statements, (_NO + _UNSURE,))
    return wording._replace(outcomes=[{True: yes, False: no, None: third}[truth] for truth in truths])


def _yes_or_no(
    key: str, instructions: _Instructions, when_true: str | None = None, when_false: str | None = None
) -> Wording:
    yes, no = ([english.description(_plain(text))] if text else [] for text in (when_true, when_false))
    label = ""
    if instructions.option:
        name, _, text = instructions.option.partition(": ")
        label, unread = text or english.in_words(name), instructions.parts()
        yes += [_describing(part) for part in (text, english.in_words(name)) if part]
    else:
        statement = english.statement(instructions.asked)
        (no if statement.means_no else yes).extend(filter(None, [statement.text]))
        unread = [*instructions.other_parts, *statement.unread]
    if not (yes or no):
        yes = [english.statement(key).text or english.sentence(instructions.asked)]
    # The answer that is not asked about holds unless there is evidence for the other.
    yes_prior, no_prior = ((), (_NO,)) if yes else ((_NO,), ())
    return Wording([Outcome(_unique(yes), yes_prior, label=label), Outcome(_unique(no), no_prior)], unread)


def _choice(instructions: _Instructions, keys: list[str], texts: list[str | None]) -> Wording:
    if (ranks := _ranks(keys)) and (scale := english.high_degree(instructions.asked)):
        outcomes = [Outcome((_describing(text),)) if text and all(texts) else Outcome(prior=(0,)) for text in texts]
        return Wording(outcomes, instructions.parts(), scale, ranks)
    opening = english.opening(instructions.asked)
    stems = [re.sub(r"\d+|(?<!\S)[a-z]$", "", key.lower()).strip() for key in keys]
    stem_counts = Counter(stems)
    outcomes = []
    for key, text, stem in zip(keys, texts, stems, strict=True):
        only_numbers = not stem or (stem_counts[stem] > 1 and stem != key.lower())  # `b`, `7`, `opt_1`
        # The key and the description are tested apart, since the model does badly on both in one statement.
        statements = [_describing(text)] if text else []
        if not (text and only_numbers):
            if opening:
                statements.append(english.sentence(f"{opening} {key}"))
            else:
                statements.append(instructions.with_reply(key) if ranks or not stem else _describing(key))
        outcomes.append(Outcome(_unique(statements), label=text or key))
    names = [[key, text] if text else [key] for key, text in zip(keys, texts, strict=True)]
    catch_alls = [at for at, both in enumerate(names) if any(map(_CATCH_ALL.fullmatch, both))]
    if len(catch_alls) == 1 < len(keys):
        [at] = catch_alls
        specific = (_describing(text) for text in names[at][1:] if not _CATCH_ALL.fullmatch(text))
        outcomes[at] = Outcome(tuple(specific), floor=_DEFAULT)
    return Wording(_graded(outcomes, names), instructions.parts())


def _score(instructions: _Instructions, levels: list[str]) -> Wording:
    if ranks := _ranks(levels, allow_numbers=True):
        if scale := english.high_degree(instructions.asked):
            return Wording([Outcome(prior=(0,))] * len(levels), instructions.parts(), scale, ranks)
        replies = [Outcome((instructions.with_reply(level),), label=level) for level in levels]
        return Wording(replies, instructions.parts())
    named = [*filter(None, map(_NAMED_LEVEL.fullmatch, levels))]
    if len(named) == len(levels):
        wording = _choice(instructions, [english.in_words(found[1]) for found in named], [found[2] for found in named])
    else:
        opening = english.opening(instructions.asked) or "This text is"
        names = [*map(english.in_words, levels)]
        outcomes = [Outcome((_level(opening, name),), label=name) for name in names]
        wording = Wording(_graded(outcomes, [[name] for name in names]), instructions.parts())
    # "Calm" is seldom said outright: the lowest level is what remains when no higher one holds.
    first, *rest = wording.outcomes
    return wording if wording.scale else wording._replace(outcomes=[first._replace(floor=_FIRST_LEVEL), *rest])


def _level(opening: str, text: str) -> str:
    starts_with_verb = re.match(r"\w+[^\Wsu]s \w", text)  # "needs attention"
    stands_alone = starts_with_verb or english.is_clause(text) or (" " in text and text.endswith((".", "!")))
    return english.sentence(text if stands_alone else f"{opening} {english.uncapitalised(text.removesuffix('.'))}")


def _graded(outcomes: list[Outcome], names: list[list[str]]) -> list[Outcome]:
    """Make "neutral" the answer when no other holds, and let "very good" rule out "good"."""
    positions = {name.lower(): at for at, both in enumerate(names) for name in both}
    for name, at in positions.items():
        if (found := _INTENSIFIED.fullmatch(name)) and (weaker := positions.get(found[1], at)) != at:
            outcomes[weaker] = outcomes[weaker]._replace(stronger=at)
    if "neutral" in positions and len(outcomes) > 2 and all(outcome.statements for outcome in outcomes):
        outcomes[positions["neutral"]] = Outcome(prior=(_DEFAULT,))
    return outcomes


def _unique(statements: list[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(statements))


def _describing(text: str) -> str:
    is_sentence = english.is_clause(text) or (text[:1].isupper() and text.endswith("."))
    return english.sentence(text if is_sentence else f"This text is about {english.uncapitalised(text)}")


def _ranks(names: Sequence[str], *, allow_numbers: bool = False) -> list[int]:
    """Each name's place from the lowest, if all are words of degree or all are numbers. Otherwise nothing."""
    if allow_numbers and all(re.fullmatch(r"[-+]?\d{1,9}", name) for name in names):
        values: list[float] = [*map(int, names)]
    else:
        values = [_DEGREES.get(english.in_words(name).lower(), inf) for name in names]
    places = {value: place for place, value in enumerate(sorted(values))}
    return [places[value] for value in values] if inf not in places and len(places) == len(names) > 1 else []


def _read_instructions(text: str) -> _Instructions:
    members = _json(text)
    if not isinstance(members, dict) or members.keys().isdisjoint(("question", "field", "option")):
        return _Instructions(_plain(text), "", [])
    main = "question" if "question" in members else "field"
    asked, option = (" ".join(_texts(members.pop(name, ""))) for name in (main, "option"))
    return _Instructions(asked, option, [part for value in _texts(members) for part in english.sentences(value)])


def _json(text: str) -> object:
    try:
        return loads(text) if text.startswith(("{", "[")) else text
    except ValueError:
        return text


def _plain(content: str) -> str:
    """Content that may be JSON, as running text."""
    texts = [*_texts(_json(content))]
    return texts[0] if len(texts) == 1 else " ".join(map(english.sentence, texts)) or content.strip()


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
    elif text := str(value).strip():
        yield text


def answer(question: DecisionQuestion, wording: Wording, strengths: Mapping[str, float]) -> DecisionAnswer:
    """The answer, from the strength of each of the wording's statements."""
    means = [
        max(fmean([*map(strengths.__getitem__, outcome.statements), *outcome.prior] or [-inf]), outcome.floor)
        for outcome in wording.outcomes
    ]
    scores = [
        mean if outcome.stronger is None else min(mean, -means[outcome.stronger])
        for outcome, mean in zip(wording.outcomes, means, strict=True)
    ]
    if wording.scale:
        step = (_HIGHEST - _LOWEST) / (len(scores) - 1)
        distances = (strengths[wording.scale] - _LOWEST - rank * step for rank in wording.ranks)
        scores = [score - (distance / _SPREAD) ** 2 / 2 for score, distance in zip(scores, distances, strict=True)]
    probabilities = _softmax(scores)
    if isinstance(question, BinaryDecisionQuestion):
        return BinaryDecisionAnswer(question.id, probabilities[0])
    assert isinstance(question, ChoiceDecisionQuestion | ScoreDecisionQuestion)
    by_id = dict(zip(question.ids, probabilities, strict=True))
    if isinstance(question, ChoiceDecisionQuestion):
        return ChoiceDecisionAnswer(question.id, max(by_id, key=by_id.__getitem__), by_id)
    return ScoreDecisionAnswer(question.id, min(mean_level(probabilities), len(by_id) - 1), by_id)


def _softmax(scores: Sequence[float]) -> list[float]:
    top = max(scores)
    weights = [exp(score - top) for score in scores]
    total = fsum(weights)
    return [weight / total for weight in weights]
