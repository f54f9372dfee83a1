"""Questions from the command line: a file in System One form, and the quick flags."""

import argparse
import csv
import re
from collections.abc import Sequence
from typing import Any

from .._core.documents import read_document
from ..minos import Choice, Noul, Question, QuestionSet, Score
from ..minos.json_form import questions_from_json

_MEMBERS = ("type", "instructions", "criteria")
_KEYED = re.compile(r"([\w.-]+)=(.+)", re.DOTALL)


class _Quick(argparse.Action):
    """Collects the three flags in one list, so that questions keep the order they were given in."""

    def __call__(self, parser: object, namespace: argparse.Namespace, values: Any, flag: str | None = None) -> None:
        namespace.quick = [*namespace.quick, (flag, values)]


def add_question_options(parser: argparse.ArgumentParser) -> None:
    """Add `--questions`, `--noul`, `--choice` and `--score`."""
    group = parser.add_argument_group("questions", "Repeat and mix these. Start a QUESTION with KEY= to name it.")
    group.add_argument(
        "--questions", metavar="FILE", action="append", default=[], help="a JSON file of questions in System One form"
    )
    for flag, metavar, summary in (
        ("--noul", ("QUESTION",), "a yes/no question"),
        ("--choice", ("QUESTION", "A,B,..."), "one of these options, each a KEY or a KEY=DESCRIPTION"),
        ("--score", ("QUESTION", "LOW,...,HIGH"), "a place among these levels"),
    ):
        group.add_argument(
            flag, action=_Quick, dest="quick", default=[], nargs=len(metavar), metavar=metavar, help=summary
        )


def build_questions(args: argparse.Namespace) -> QuestionSet:
    """The files' questions, then the flags'. One without a key is `q` and its position."""
    pairs = [pair for path in args.questions for pair in read_questions(path).items()]
    for flag, (text, *listed) in args.quick:
        key, text = keyed.groups() if (keyed := _KEYED.fullmatch(text)) else (f"q{len(pairs) + 1}", text)
        try:
            pairs.append((key, _quick_question(flag, text, listed)))
        except (ValueError, csv.Error) as error:
            raise ValueError(f"{flag} {key}: {error}") from None
    if not pairs:
        raise ValueError("There is no question. Give --questions FILE, --noul, --choice or --score.")
    return QuestionSet(_distinct(pairs, "question key"))


def read_questions(path: str) -> QuestionSet:
    """The questions in a file: an object of questions by key, alone or as the `questions` of an object."""
    given = read_document(path)
    if isinstance(given, dict) and _holds_questions(given.get("questions")):
        if others := [name for name in given if name != "questions"]:
            raise ValueError(f"{path}: {others[0]!r} stands beside 'questions' and would not be used. Remove it.")
        given = given["questions"]
    try:
        if isinstance(given, dict):
            given = {key: _tidied(key, members) for key, members in given.items()}
        questions = questions_from_json(given)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
    if not questions:
        raise ValueError(f"{path} holds no question.")
    return questions


def _tidied(key: str, given: object) -> object:
    """A question with the format's own words in lower case. The user's words are left as they are."""
    if not isinstance(given, dict):
        return given
    members = _lower_case(given)
    # A wire skips members that it does not know. In a file, one is a slip that would change the question.
    if unknown := [name for name in members if name not in _MEMBERS]:
        raise ValueError(f"Question {key!r} has {unknown[0]!r}; its members are {', '.join(_MEMBERS)}.")
    if isinstance(members.get("type"), str):
        members["type"] = members["type"].strip().lower()
    if members.get("type") == "noul" and isinstance(members.get("criteria"), dict):
        members["criteria"] = _lower_case(members["criteria"])
    return members


def _lower_case(members: dict[str, Any]) -> dict[str, Any]:
    return _distinct([(name.lower(), member) for name, member in members.items()], "member")


def _holds_questions(member: object) -> bool:
    """Whether a member called `questions` is a set of them, and not one question with that key."""
    return isinstance(member, dict) and all(isinstance(each, dict) for each in member.values())


def _quick_question(flag: str, text: str, listed: Sequence[str]) -> Question:
    if not text.strip():
        raise ValueError("The question is blank.")
    if flag == "--noul":
        return Noul(text)
    items = [item.strip() for row in csv.reader(listed, skipinitialspace=True, strict=True) for item in row]
    if len(items) < 2 or not all(items):
        raise ValueError("After the question, give two or more items with commas between them, such as low,high.")
    if flag == "--score":
        return Score(text, items)
    options = [item.partition("=") for item in items]
    return Choice(text, _distinct([(key.strip(), meaning.strip() or None) for key, _, meaning in options], "option"))


def _distinct(pairs: Sequence[tuple[str, Any]], noun: str) -> dict[str, Any]:
    members: dict[str, Any] = {}
    for key, member in pairs:
        if key in members:
            raise ValueError(f"The {noun} {key!r} is given twice.")
        members[key] = member
    return members
