"""The local model's accuracy on the model-labelled tasks in `local_tasks/`.

    python -m benchmarks.local_accuracy [--model ID] [--part tuning|held-out] [--each]

The wording rules are chosen on `tuning` alone, so `held-out` shows what to expect of other questions. A task's `texts`
are lines of `tags | text`, and a question's `truth` names the tag of a yes, or of each option or level in order:

    urgent        the text has this tag            !urgent    it does not
    *             any other text                   pos,?neu   as `pos`, but a text tagged `neu` is not asked

A text tagged `?urgent` could be either, and is not asked what depends on that tag.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import yaml

from minos_bridge import connect
from minos_bridge.minos import Answer, Choice, ChoiceAnswer, Noul, NoulAnswer, Question, Score

TASKS = Path(__file__).with_name("local_tasks")


class Labelled(NamedTuple):
    """A question, and each text's right answer: an option's or level's position, or 1 for yes."""

    task: str
    question: Question
    labels: dict[str, int]


def read_part(part: str) -> Iterator[Labelled]:
    """The questions of every task in a folder."""
    for path in sorted((TASKS / part).glob("*.yaml")):
        task = yaml.safe_load(path.read_text("utf-8"))
        tags = {text: set(names.split()) for names, text in (line.split(" | ") for line in task["texts"].splitlines())}
        for entry in task["questions"]:
            truth, *unclear = entry["truth"].split(",?")
            outcomes = [f"!{truth}".replace("!!", ""), truth] if "noul" in entry else truth.split()
            labels = {text: _label(outcomes, unclear, tags[text]) for text in tags}
            yield Labelled(path.stem, _question(entry), {text: at for text, at in labels.items() if at is not None})


def _question(entry: dict[str, Any]) -> Question:
    if "noul" in entry:
        return Noul(entry["noul"], entry.get("when_true"), entry.get("when_false"))
    return Choice(entry["choice"], entry["options"]) if "choice" in entry else Score(entry["score"], entry["levels"])


def _label(outcomes: list[str], unclear: list[str], tags: set[str]) -> int | None:
    names = {outcome.lstrip("!") for outcome in outcomes}
    if any(f"?{name}" in tags for name in names) or (tags.intersection(unclear) and not tags & names):
        return None
    fits = (outcome == "*" or (outcome.lstrip("!") in tags) != outcome.startswith("!") for outcome in outcomes)
    return next((position for position, fit in enumerate(fits) if fit), None)


def _pick(answer: Answer) -> int:
    if isinstance(answer, NoulAnswer):
        return int(answer.value)
    return list(answer.probabilities).index(answer.choice) if isinstance(answer, ChoiceAnswer) else answer.level


def _kind(question: Question) -> str:
    if isinstance(question, Noul):
        return "Yes/no, described" if question.when_true or question.when_false else "Yes/no"
    return type(question).__name__


def main() -> None:
    """Print each kind of question's figures, as means over its questions."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", help="a model id or folder (default: the default model)")
    parser.add_argument("--part", choices=("tuning", "held-out"), default="held-out")
    parser.add_argument("--each", action="store_true", help="also print each question's accuracy")
    arguments = parser.parse_args()
    figures = defaultdict(list)
    with connect("local", model=arguments.model) as client:
        for task, question, labels in read_part(arguments.part):
            right = defaultdict(list)
            for text, label in labels.items():
                right[label].append(_pick(client.ask_sync(text, {"q": question})["q"]) == label)
            accuracy = sum(map(sum, right.values())) / len(labels)
            commonest = max(map(len, right.values())) / len(labels)
            figures[_kind(question)].append((accuracy, fmean(map(fmean, right.values())), commonest))
            if arguments.each:
                print(f"{accuracy:4.0%} {task}, {_kind(question)}: {question.instructions}", flush=True)
    print("| Kind | Questions | Accuracy | Balanced accuracy | The commonest label |\n|---|---:|---:|---:|---:|")
    for kind, rows in sorted(figures.items()):
        print(f"| {kind} | {len(rows)} |", *(f"{fmean(column):.0%} |" for column in zip(*rows, strict=True)))


if __name__ == "__main__":
    main()
