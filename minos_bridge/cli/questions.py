"""Questions from the command line: files, and the quick flags."""

import argparse
import csv
import re
from collections.abc import Sequence
from typing import Any

from ..minos import Choice, Noul, Question, QuestionSet, Score, question_warnings, read_questions
from ..minos.question_files import distinct
from .terminal import tell

_KEYED = re.compile(r"([\w.-]+)=(.+)", re.DOTALL)


class _Quick(argparse.Action):
    """Collects the three flags in one list, so that questions keep the order they were given in."""

    def __call__(self, parser: object, namespace: argparse.Namespace, values: Any, flag: str | None = None) -> None:
        namespace.quick = [*namespace.quick, (flag, values)]


def add_question_options(parser: argparse.ArgumentParser) -> None:
    """Add `--questions`, `--noul`, `--choice` and `--score`."""
    group = parser.add_argument_group("questions", "Repeat and mix these. Start a QUESTION with KEY= to name it.")
    group.add_argument(
        "--questions", metavar="FILE", action="append", default=[], help="a JSON or YAML file of questions"
    )
    for flag, metavar, summary in (
        ("--noul", ("QUESTION",), "a yes/no question"),
        ("--choice", ("QUESTION", "A,B,..."), "one of these options, each a KEY or a KEY=DESCRIPTION"),
        ("--score", ("QUESTION", "LOW,...,HIGH"), "a place among these levels"),
    ):
        group.add_argument(
            flag, action=_Quick, dest="quick", default=[], nargs=len(metavar), metavar=metavar, help=summary
        )


def optional_questions(args: argparse.Namespace) -> QuestionSet | None:
    """The questions, or None if the command line has none."""
    return build_questions(args) if args.questions or args.quick else None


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
    questions = QuestionSet(distinct(pairs, "question key"))
    for warning in question_warnings(questions):
        tell(f"Warning: {warning.message}")
    return questions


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
    return Choice(text, distinct([(key.strip(), meaning.strip() or None) for key, _, meaning in options], "option"))
