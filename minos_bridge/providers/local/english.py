"""Rewrites English questions, instructions and identifiers as statements.

There is no parser here, only rules over function words. They may misplace a verb, which the model tolerates far better
than it does a question. No rule names a subject matter.
"""

import re
from typing import NamedTuple


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


_BE_OR_HAVE = _set("is are was were am has have had")
_AUXILIARIES = _BE_OR_HAVE | _set("do does did can could should would will shall may might must")
_PRONOUNS = _set(
    "i you he she it we they there anyone anybody anything someone somebody something everyone everything nothing"
)
_DEMONSTRATIVES = _set("this that these those")
_ARTICLES = _set("a an the")
_DETERMINERS = _ARTICLES | _DEMONSTRATIVES | _set("any some all each every my your his her its our their")
_PREPOSITIONS = _set("about at by for from in of on to with")
_NOT_NOUNS = _DETERMINERS | _PRONOUNS | _PREPOSITIONS | _AUXILIARIES | _set("be been not very too so still already")
# What people call a text or its author. After "this", such a word is part of the subject.
_TEXT_NOUNS = _set(
    "text message email e-mail mail sms ticket post comment review article tweet sentence document content input "
    "utterance query question request issue report conversation headline feedback one person user customer "
    "writer author sender speaker reviewer"
)

# Every repetition that could be retried at each position is bounded, so that time is linear in the text.
_WORD_BREAK = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})|_|(?<=[^\W\d])[-.](?=\w)")
_SENTENCE_BREAK = re.compile(r"(?<=[.!?])(?<!\b\w\.\w\.)(?<!\bvs\.)(?<!\betc\.)\s|\n")
_INVERTED = re.compile(rf"(?i)(?:^|[,:;] )((?:{'|'.join(sorted(_AUXILIARIES))}) .+)")
_COMMAND = (
    r"(?:please |(?:can|could) you |your (?:task|job) is to )?(?:determine|decide|check|tell|say|state|indicate|"
    r"identify|detect|classify|assess|evaluate|judge|find|flag|mark|label|answer|reply|return|output|set|"
    r"true|yes|false|no)\b"
)
_WHETHER = re.compile(rf"(?i)(?:^|[,:] |\band )({_COMMAND}.{{0,30}}?\b(?:whether|if|when)|whether)(?: or not)? (.+)")
_OBJECT = re.compile(r"(?i)(?:please )?(?:(?:check|look) for|detect|identify|flag) (?:\w+ (?:that|which) )?(.+)")
_HOW_TO_ANSWER = re.compile(
    r"(?i) or not$|\W{1,3}(?:yes|true)(?: or |/)(?:no|false)\)?$|"
    r"[,;] (?:and )?(?:\w+ otherwise|(?:otherwise|else) \w+)$"
)
_PHRASE = r"([^?.,(]{1,200}?)(?= on a scale| from \d| ?[?.,(]|$)"
_HOW = re.compile(rf"(?i)\bhow (?!much|many)(?:([\w-]{{1,30}}) )?(is|are|was|were) {_PHRASE}")
_WHAT_IS = re.compile(rf"(?i)\bwhat(?: is|'s) (?=the ){_PHRASE}")
_RATE = re.compile(rf"(?i)\b(?:rate|assess|estimate|score) (?=the |this ){_PHRASE}")
_MEASURE = re.compile(r"(?i)'s |\bof\b|(?:ness|ity|ion|cy|ce|ment|level)$")


class Statement(NamedTuple):
    """What some instructions ask to confirm, and the parts of them that it leaves out. `text` may be empty."""

    text: str
    unread: list[str]
    means_no: bool = False


def in_words(name: str) -> str:
    """`snake_case`, `CamelCase` or `kebab-case` as lower-case words. A phrase or a short acronym is left as it is."""
    name = name.strip()
    if " " in name or (name.isupper() and len(name) <= 3):
        return name
    return " ".join(_WORD_BREAK.sub(" ", name).lower().split()) or name


def sentence(text: str) -> str:
    """The text with a capital letter and a full stop."""
    text = text.strip()
    return text[:1].upper() + text[1:] + ("" if text.endswith((".", "!", "?")) else ".")


def uncapitalised(text: str) -> str:
    """The text as it would stand inside a sentence. An acronym keeps its capitals."""
    return text if text[1:2].isupper() else text[:1].lower() + text[1:]


def is_clause(text: str) -> bool:
    """Whether the text seems to have its own verb, outside any subordinate clause."""
    words = re.split(r"\b(?:that|which|who|when|where|whether|if|how|why|what)\b", text.lower(), maxsplit=1)[0].split()
    has_subject = len(words) > 1 and words[0] in _PRONOUNS | {"the", "this"} and len(text.split()) > 2
    return has_subject or not _AUXILIARIES.isdisjoint(words)


def sentences(text: str) -> list[str]:
    """The sentences of a text. An identifier is put in words, and what has no letter or digit is left out."""
    text = in_words(text.strip().rstrip("?")) + "?" * text.rstrip().endswith("?")
    return [sentence(" ".join(part.split())) for part in _SENTENCE_BREAK.split(text) if any(map(str.isalnum, part))]


def statement(instructions: str) -> Statement:
    """A yes/no question, an instruction such as "Decide whether ...", or a mere phrase, as a statement."""
    parts = sentences(instructions)
    for part in sorted(parts, key=lambda part: not part.endswith("?")):
        is_question, bare = part.endswith("?"), _HOW_TO_ANSWER.sub("", part.rstrip(".?!: "))
        before, means_no = "", False
        if found := _WHETHER.search(bare):
            text, before = re.sub(r"^(?:this|it) (?=is\b|has\b)", "this text ", found[2]), bare[: found.start(2)]
            means_no = {*re.findall(r"\b(?:yes|true|no|false)\b", found[1].lower())} in ({"no"}, {"false"})
        elif found := (_INVERTED.search if is_question else _INVERTED.match)(bare):
            text, before = _uninverted(found[1], is_question), bare[: found.start()]
        elif is_question:
            text = description(bare or part)
        else:
            continue
        return Statement(sentence(text), [*(other for other in parts if other != part), *sentences(before)], means_no)
    if parts and (found := _OBJECT.match(parts[-1])):
        return Statement(description(found[1]), parts[:-1])
    return Statement(description(" ".join(parts)) if parts else "", [])


def description(text: str) -> str:
    """A description of an answer as a statement. The model reads a phrase well enough, but not a lone word."""
    text = text.strip().removesuffix(".")
    first, _, rest = text.lower().partition(" ")
    lacks_subject = not rest or (first in _PREPOSITIONS | {"a", "an"} and not is_clause(text))
    return sentence(f"This text is {uncapitalised(text)}" if lacks_subject else text)


def high_degree(instructions: str) -> str | None:
    """What the top of a scale asserts: "The customer is angry." or "The urgency is high." None if that is unclear."""
    if found := _HOW.search(instructions):
        subject = "this text" if found[3].lower() in ("this", "it") else found[3]
        return sentence(f"{subject} {found[2]} {found[1] or 'good'}")
    if found := _RATE.search(instructions):
        return sentence(f"{found[1]} is {'high' if _MEASURE.search(found[1]) else 'good'}")
    if found := _WHAT_IS.search(instructions):
        return sentence(f"{found[1]} is high")
    name = in_words(instructions.rstrip("?.: "))
    return sentence(f"The {name.lower()} is high") if re.fullmatch(r"\w+(?: \w+)?", name) else None


def opening(instructions: str) -> str | None:
    """How the answer begins, if the question is about one thing in the text: "the food was" for "How was the food?".

    None if that is unclear, or if it is about the text or its author as a whole.
    """
    if found := _WHAT_IS.search(instructions):
        subject, verb = found[1], "is"
        names_a_thing = not _PREPOSITIONS.isdisjoint(subject.split()[:-1])  # "the tone of the reply", not "the tone"
    elif found := _HOW.search(instructions):
        subject, verb = found[3], found[2]
        names_a_thing = len(subject.split()) in (2, 3)
    else:
        return None
    return (
        f"{subject} {verb}" if names_a_thing and subject.lower().split()[-1] not in _TEXT_NOUNS | _NOT_NOUNS else None
    )


def _uninverted(question: str, is_marked: bool) -> str:
    """Move the auxiliary verb to after the subject. `is_marked` says that there was a question mark."""
    auxiliary, *words = re.sub(r"\bany(?=one\b|body\b|thing\b)", "some", question).split()
    auxiliary, lower = auxiliary.lower(), [word.lower() for word in words]
    length = _subject_length(lower, auxiliary in _BE_OR_HAVE)
    if length >= len(words) or not (is_marked or lower[0] in _PRONOUNS | _DEMONSTRATIVES | {"the"}):
        return f"this text {auxiliary} {' '.join(words)}"  # "is urgent", "has an attachment"
    subject, (verb, *rest) = " ".join(words[:length]), words[length:]
    if subject.lower() in ("this", "it"):
        subject = "this text"
    if auxiliary == "does" and verb.isalpha() and verb not in _NOT_NOUNS - {"have"} and not verb.endswith("ly"):
        verb = _third_person(verb)
    elif auxiliary != "do" or verb == "not":
        verb = f"{auxiliary} {verb}"
    return " ".join([subject, verb, *rest])


def _third_person(verb: str) -> str:
    if verb == "have":
        return "has"
    if verb.endswith(("o", "s", "x", "z", "ch", "sh")):
        return f"{verb}es"
    return re.sub(r"(?<=[^aeiou])y$", "ie", verb) + "s"


def _subject_length(words: list[str], takes_participle: bool) -> int:
    """How many of the words after an auxiliary verb are the subject."""
    if words[0] in _PRONOUNS:
        return 1
    length = 2 if words[0] in _DETERMINERS else 1
    if words[0] in _DEMONSTRATIVES and len(words) > 1 and words[1] not in _TEXT_NOUNS:
        is_noun = takes_participle and len(words) > 2 and words[2] in _ARTICLES and _may_be_noun(words[1])
        if not is_noun:
            return 1
    if words[0] in _DEMONSTRATIVES and len(words) == 2:
        return 1
    while length < len(words) - 1:
        previous, word, following = words[length - 1 : length + 2]
        if word in ("of", "or", "and") and length + (step := 3 if following in _DETERMINERS else 2) < len(words):
            length += step
        elif previous.endswith(("'s", "\u2019s")) or (
            takes_participle and _may_be_noun(word) and (word in _TEXT_NOUNS or _is_participle(following))
        ):
            length += 1
        else:
            break
    return length


def _is_participle(word: str) -> bool:
    return word.endswith(("ed", "ing", "en")) and word not in _PRONOUNS


def _may_be_noun(word: str) -> bool:
    return not (word in _NOT_NOUNS or word.endswith("ly") or _is_participle(word))
