"""Figures in plain words: the verdict, and the phrases that the page and the terminal share."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from math import floor, log10
from typing import Literal, TypeAlias

from .comparison import Comparison
from .figures import FEW_LABELS, ModelFigures, QuestionFigures, RunFigures, excerpt
from .runs import NOT_ASKED

Tone: TypeAlias = Literal["bad", "warning", "good", "note"]

_TONES: list[Tone] = ["bad", "warning", "good", "note"]
_MOST_NAMED = 3
_CHANGES: dict[str, tuple[Tone, str]] = {"worse": ("bad", "less"), "better": ("good", "more")}
_MISCALIBRATED = {
    "overconfident": "Certainty is higher than accuracy",
    "underconfident": "Certainty is lower than accuracy",
    "uneven": "Certainty is too high in some ranges and too low in others",
}


@dataclass(frozen=True, slots=True)
class Finding:
    """One thing that a reader should know. `run` is None when it is about no single run."""

    tone: Tone
    text: str
    run: str | None = None


@dataclass(frozen=True, slots=True)
class Verdict:
    """What a report comes to: one sentence, then the findings of each comparison and each run, worst first."""

    headline: str
    findings: tuple[Finding, ...]


def percent(share: float, decimals: int = 1) -> str:
    """A share as a percentage, which never rounds to all or to nothing."""
    step = 10 ** -(decimals + 2)
    rounded = min(max(share + 1e-12, step), 1 - step) if 0 < share < 1 else share  # a half rounds up
    return f"{rounded:.{decimals}%}"


def certainty(value: float) -> str:
    """A certainty to four decimals, and to more near 1, where an overconfident model's answers crowd."""
    return str(round(value, max(4, 2 - floor(log10(1 - value))))) if value < 1 else "1"


def dollars(amount: float) -> str:
    """An amount in cents, or to about three digits if it is small."""
    if not amount or amount >= 1:
        return f"${amount:,.2f}" if amount else "$0"
    return "$" + f"{float(f'{amount:.3g}'):.10f}".rstrip("0").ljust(4, "0")


def duration(seconds: float) -> str:
    """Seconds or milliseconds."""
    return f"{seconds:,.1f} s" if seconds >= 0.9995 else f"{seconds * 1000:.3g} ms"


def count(number: int, noun: str) -> str:
    """A number with its noun."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def quoted(name: str) -> str:
    """A user's name inside a sentence of ours. Right-to-left text is isolated, so it cannot reorder the sentence."""
    text = excerpt(name, 60)
    if any(unicodedata.bidirectional(character) in ("R", "AL", "AN") for character in text):
        text = f"\u2068{text}\u2069"
    return f'"{text}"'


def model_name(model: ModelFigures) -> str:
    """A served model, with its source of probabilities if that is not the usual one."""
    name = "an unnamed model" if model.model is None else quoted(model.model)
    return name if model.source == "model" else f"{name} ({model.source})"


def why_no_threshold(model: ModelFigures) -> str:
    """Why a model has no safe threshold, or how many labels would give one."""
    if model.labelled and not model.fitted_on:
        return "escalation selected these answers, so they are not a fair sample"
    if model.labels_needed is not None:
        return f"it would take {'about' if model.labelled else 'at least'} {count(model.labels_needed, 'label')} in all"
    return "there are too few labels to tell" if model.fitted_on < FEW_LABELS else "more labels are unlikely to help"


def verdict(runs: Sequence[RunFigures], comparisons: Sequence[Comparison], target: float) -> Verdict:
    """The verdict on some runs. `target` is the accuracy that their thresholds were fitted for."""
    findings = [Finding(*found) for comparison in comparisons for found in _worst_first(_compared(comparison))]
    findings += _about_shared_models(runs)
    for run in runs:
        found = [*_about_calls(run), *_about_answers(run), *_about_thresholds(run.labelled, f"{target * 100:g}%")]
        if len(runs) > 1 and run.labelled:
            findings.append(Finding("note", _accuracy(run), run.name))
        findings += [Finding(tone, text, run.name) for tone, text in _worst_first(found)]
    return Verdict(_headline(runs, comparisons), tuple(findings))


def _worst_first(findings: Iterable[tuple[Tone, str]]) -> list[tuple[Tone, str]]:
    return sorted(findings, key=lambda finding: _TONES.index(finding[0]))


def joined(phrases: Iterable[str]) -> str:
    """Such as `a, b, c and 12 more`."""
    items = list(phrases)
    if len(items) > _MOST_NAMED + 1:
        items[_MOST_NAMED:] = [f"{len(items) - _MOST_NAMED:,} more"]
    return f"{', '.join(items[:-1])} and {items[-1]}" if len(items) > 1 else items[0]


def _names(names: Iterable[str]) -> str:
    return joined(map(quoted, names))


def _headline(runs: Sequence[RunFigures], comparisons: Sequence[Comparison]) -> str:
    changes = [
        Counter(question.change for question in each.questions.values() if question.change) for each in comparisons
    ]
    if len(comparisons) == 1 and changes[0]:
        candidate, baseline = quoted(comparisons[0].candidate), quoted(comparisons[0].baseline)
        better, worse, total = changes[0]["better"], changes[0]["worse"], changes[0].total()
        if not (better or worse):
            return f"The labels show no clear difference in accuracy between {candidate} and {baseline}."
        of = f" on {better or worse:,} of {total:,} questions" if total > 1 else ""
        but = f", and less accurate on {worse:,}" if better and worse else ""
        return f"{candidate} is {'more' if better else 'less'} accurate than {baseline}{of}{but}."
    if any(changes):
        better, worse = (sum(bool(change[word]) for change in changes) for word in ("better", "worse"))
        return (
            f"Of {len(comparisons)} runs beside {quoted(runs[0].name)}, {better or 'none'} did clearly better "
            f"on a question, and {worse or 'none'} clearly worse."
        )
    if len(runs) == 1 and runs[0].labelled:
        too_few = all(question.too_few_labels for question in runs[0].labelled)
        return _accuracy(runs[0]) + (" There are too few labels to rely on that." if too_few else "")
    if any(run.labelled for run in runs):
        return "The runs have no labelled answers in common, so each is reported on its own."
    if any(question.scored for run in runs for question in run.questions.values()):
        return "No labelled row got an answer, so accuracy is unknown."
    return "There are no true labels, so accuracy is unknown."


def _accuracy(run: RunFigures) -> str:
    questions = run.labelled
    lowest, highest = (percent(extreme(each.right / each.answered for each in questions)) for extreme in (min, max))
    if len(questions) == 1:
        return (
            f"{lowest} of {count(questions[0].answered, 'labelled answer')} to {quoted(questions[0].name)} were right."
        )
    spread = lowest if lowest == highest else f"between {lowest} and {highest}"
    return f"On each of {len(questions):,} questions, {spread} of the answers were right."


def _about_calls(run: RunFigures) -> Iterator[tuple[Tone, str]]:
    calls = run.calls
    for note in run.notes:
        yield "warning", note
    errors = dict(calls.errors)
    if not_asked := errors.pop(NOT_ASKED, 0):
        yield "warning", f"{not_asked:,} of {count(calls.rows, 'row')} had no call. Accuracy leaves them out."
    if errors:
        failed, made = calls.failed - not_asked, calls.rows - not_asked
        kinds = joined(f"{number:,} {quoted(kind)}" for kind, number in errors.items())
        tone: Tone = "bad" if failed > made / 20 else "warning"
        yield tone, f"{failed:,} of {count(made, 'call')} failed: {kinds}. Accuracy leaves them out."
    if unanswered := [each.name for each in run.questions.values() if each.failed > each.calls.failed]:
        yield "warning", f"Some calls that succeeded have no answer to {_names(unanswered)}."
    if mixed := [question for question in run.questions.values() if len(question.models) > 1]:
        models = joined(dict.fromkeys(model_name(model) for question in mixed for model in question.models))
        yield (
            "warning",
            f"Several served models are mixed: {models}. Each has its own threshold.",
        )
    if varied := [key for key, uses in Counter(each.key for each in run.questions.values()).items() if uses > 1]:
        yield "warning", f"Rows word {_names(varied)} in several ways. Each wording is scored on its own."


def _about_answers(run: RunFigures) -> Iterator[tuple[Tone, str]]:
    if not (labelled := run.labelled):
        return
    if unlabelled := [question.name for question in run.questions.values() if not question.scored]:
        yield "note", f"There are no labels for {_names(unlabelled)}."
    if few := [f"{quoted(each.name)} ({each.answered})" for each in labelled if each.too_few_labels]:
        yield "warning", f"There are too few labels to rely on for {joined(few)}. Label at least {FEW_LABELS} rows."
    if weak := [each.name for each in labelled if not (each.too_few_labels or each.beats_guessing)]:
        yield "bad", f"The answers to {_names(weak)} are not clearly better than always guessing the commonest label."
    for calibration, words in _MISCALIBRATED.items():
        if names := [_with_certainty(question) for question in labelled if question.calibration == calibration]:
            tone: Tone = "note" if calibration == "underconfident" else "warning"
            yield tone, f"{words} for {joined(names)}, so do not read it as the chance of being right."
    if escalated := [question.name for question in labelled if question.escalated]:
        yield (
            "note",
            f"Some answers to {_names(escalated)} were escalated. No threshold is fitted on those.",
        )
    if any(each.answered < 0.9 * (each.asked - each.failed) for each in labelled):
        yield "note", "Only some answers have a label. The figures hold for the rest if those were picked at random."


def _with_certainty(question: QuestionFigures) -> str:
    if question.calibration == "uneven":  # the averages would hide it
        return quoted(question.name)
    sure, right = percent(question.mean_certainty or 0, 0), percent(question.accuracy or 0, 0)
    return f"{quoted(question.name)} ({sure} sure, {right} right)"


def _about_shared_models(runs: Sequence[RunFigures]) -> Iterator[Finding]:
    """Escalation tells thresholds apart by served model, not by run."""
    fits: dict[tuple[object, ...], dict[str, float | None]] = {}
    for run in runs:
        for question in run.labelled if run.exports_thresholds else ():
            for model in question.models:
                if model.fitted_on:
                    by_run = fits.setdefault((model_name(model), question.key, question.question), {})
                    by_run[run.name] = model.threshold.value if model.threshold else None
    differing = {fit[0]: by_run for fit, by_run in fits.items() if len({*by_run.values()}) > 1}
    for served, by_run in differing.items():
        text = f"{_names(by_run)} were served by {served}, so escalation takes the strictest of their thresholds."
        yield Finding("warning", text)


def _about_thresholds(questions: Sequence[QuestionFigures], target: str) -> Iterator[tuple[Tone, str]]:
    safe, unsafe, unnamed = [], dict[str, list[str]](), False
    for question in questions:
        for model in question.models:
            name = quoted(question.name) + (f" from {model_name(model)}" if len(question.models) > 1 else "")
            if model.threshold:
                safe.append((model.threshold.coverage, name))
                unnamed |= model.model is None
            elif model.fitted_on or not model.labelled:  # the note on escalation covers the others
                unsafe.setdefault(why_no_threshold(model), []).append(name)
    if len(safe) > _MOST_NAMED + 1:
        shares = f"{percent(min(safe)[0], 0)} to {percent(max(safe)[0], 0)}"
        yield "good", f"{len(safe):,} thresholds keep {target} accuracy. They automate {shares} of their answers."
    elif safe:
        shares = joined(f"{percent(coverage, 0)} of {name}" for coverage, name in safe)
        yield "good", f"At {target} accuracy, a threshold automates {shares}."
    if len(unsafe) > _MOST_NAMED:
        names = joined(name for group in unsafe.values() for name in group)
        unsafe = {"each one's figures say how many labels it would take": [names]}
    for reason, group in unsafe.items():
        yield "warning", f"No threshold is safe for {target} accuracy on {joined(group)}: {reason}."
    if unnamed:
        yield (
            "note",
            "The answers name no served model, so their thresholds apply only to answers that name none.",
        )


def _compared(comparison: Comparison) -> Iterator[tuple[Tone, str]]:
    candidate, baseline = quoted(comparison.candidate), quoted(comparison.baseline)
    questions = comparison.questions.values()
    for change, (tone, words) in _CHANGES.items():
        counts = [
            f"{quoted(each.name)} ({each.fixed:,} fixed, {each.broken:,} broken)"
            for each in questions
            if each.change == change
        ]
        if counts:
            yield tone, f"{candidate} is {words} accurate than {baseline} on {joined(counts)}."
    if unclear := [question.name for question in questions if question.change == "unclear"]:
        yield "note", f"Any difference between {candidate} and {baseline} on {_names(unclear)} could be chance."
    if failing := [question.name for question in questions if question.fails_more]:
        yield "bad", f"{candidate} leaves more rows unanswered than {baseline} on {_names(failing)}."
    unlabelled = sorted(
        (each.agreement, each.name) for each in questions if each.agreement is not None and not each.labelled
    )
    if unlabelled:
        shares = joined(f"{percent(agreement)} of {quoted(name)}" for agreement, name in unlabelled)
        yield "note", f"{candidate} and {baseline} agree on {shares}. Only labels can say which is right."
    if reworded := [question.name for question in questions if question.reworded]:
        yield "note", f"{candidate} and {baseline} word {_names(reworded)} differently."
    reasons: dict[str, list[str]] = {}
    for name, reason in comparison.not_compared.items():
        reasons.setdefault(reason, []).append(name)
    for reason, names in list(reasons.items())[:_MOST_NAMED]:
        yield "warning", f"{candidate} and {baseline} are not compared on {_names(names)}: {reason}."
    if comparison.repeated_ids:
        yield "warning", f"The comparison leaves out {count(comparison.repeated_ids, 'id')} that several rows share."
