"""The figures of a run: for its calls, and for each question on its own."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from math import ceil
from typing import Any

import numpy as np

from .._core.text import printable
from ..minos import ProbabilitySource, Question, Score
from . import calibration
from .calibration import Bin, Calibration, Chance
from .fitting import Threshold, fit_threshold, labels_needed, tally
from .runs import MISSING, Answers, Flags, Floats, Integers, Run, Texts, count_texts, outcome_names

FEW_LABELS = 50
"""With fewer labelled answers than this, a report says that a question's figures are rough."""

STATE_CHARACTERS = 500
"""How much of a state a report shows, when it is asked to."""

_CURVE_POINTS = 50
_MISTAKES = 10


@dataclass(frozen=True, slots=True, kw_only=True)
class CallFigures:
    """What some rows' calls did. Cache hits count in no latency, token or cost figure.

    `cost` adds up the calls whose cost is known, and `unpriced` counts the successful calls whose cost is not.
    """

    rows: int
    failed: int
    errors: Mapping[str, int]
    models: Mapping[str, int]
    cache_hits: int
    latency_median: float | None
    latency_p95: float | None
    input_tokens: int | None
    output_tokens: int | None
    cost: float | None
    cost_per_1000: float | None
    unpriced: int


@dataclass(frozen=True, slots=True)
class OptionFigures:
    """One outcome, among the labelled answers: how often it was the label, the pick, and both."""

    name: str
    labelled: int
    picked: int
    right: int
    precision: float | None
    recall: float | None


@dataclass(frozen=True, slots=True)
class Distance:
    """How far off a Score's answers were, in levels. A positive `bias` means too high."""

    mean_absolute_error: float
    within_one: float
    bias: float
    expected_mean_absolute_error: float | None


@dataclass(frozen=True, slots=True)
class CurvePoint:
    """What one threshold accepts of the labelled answers, and how many of those were right."""

    threshold: float
    coverage: float
    accuracy: float


@dataclass(frozen=True, slots=True, repr=False)
class Mistake:
    """A wrong answer. It has its state only when states were asked for."""

    id: str
    label: str
    pick: str
    certainty: float
    state: str | None

    def __repr__(self) -> str:
        return f"<Mistake in row {self.id}: {self.pick!r} for {self.label!r} at {self.certainty:.3g}>"


@dataclass(frozen=True, slots=True)
class ModelFigures:
    """One served model's answers to a question, with one source of probabilities.

    The threshold is `fitted_on` the labelled answers, less those that escalation selected, and its coverage is of
    all the traffic, labelled or not. With no threshold, `labels_needed` is about how many labelled answers to the
    question, from any model, would give one, or None if more are unlikely to help.
    """

    model: str | None
    source: ProbabilitySource
    answers: int
    labelled: int
    accuracy: float | None
    fitted_on: int
    threshold: Threshold | None
    labels_needed: int | None


@dataclass(frozen=True, slots=True, kw_only=True, repr=False)
class QuestionFigures:
    """One question in one run.

    Of the rows that `asked` it, `failed` got no answer and `scored` have a label. `answered` have both a label and an
    answer, and the figures from `right` on are about those. `confusion[label][pick]` leaves out the zeros.
    """

    name: str
    key: str
    question: Question
    calls: CallFigures
    asked: int
    failed: int
    escalated: int
    scored: int
    answered: int
    too_few_labels: bool
    picks: Mapping[str, int]
    answered_by: Mapping[str, int]
    models: tuple[ModelFigures, ...]
    right: int = 0
    accuracy: float | None = None
    accuracy_interval: tuple[float, float] | None = None
    base_rate: float | None = None
    commonest_label: str | None = None
    mean_certainty: float | None = None
    ece: float | None = None
    ece_by_chance: Chance | None = None
    ece_equal_width: float | None = None
    ece_equal_width_by_chance: Chance | None = None
    calibration: Calibration | None = None
    brier: float | None = None
    base_brier: float | None = None
    distance: Distance | None = None
    options: tuple[OptionFigures, ...] = ()
    confusion: Mapping[str, Mapping[str, int]] | None = None
    reliability: tuple[Bin, ...] = ()
    curve: tuple[CurvePoint, ...] = ()
    mistakes: tuple[Mistake, ...] = ()

    @property
    def threshold(self) -> Threshold | None:
        """The threshold of the model that gave the most answers. `models` has each model's."""
        return self.models[0].threshold if self.models else None

    @property
    def beats_guessing(self) -> bool:
        """Whether the accuracy's whole interval is above always guessing the commonest label."""
        return self.accuracy_interval is not None and self.accuracy_interval[0] > (self.base_rate or 0)

    def __repr__(self) -> str:
        return f"<QuestionFigures {self.name[:40]!r}: {self.right:,} of {self.answered:,} right>"


@dataclass(frozen=True, slots=True, repr=False)
class RunFigures:
    """One run. `figures[name]` is a question's; its name is its key, with a number if the key has several wordings."""

    name: str
    calls: CallFigures
    questions: Mapping[str, QuestionFigures]
    notes: tuple[str, ...]
    exports_thresholds: bool
    concurrency: int | None

    def __getitem__(self, name: str) -> QuestionFigures:
        return self.questions[name]

    __iter__ = None  # `__getitem__` alone would make `for` and `in` ask for question 0

    @property
    def labelled(self) -> list[QuestionFigures]:
        """The questions that have labelled answers."""
        return [question for question in self.questions.values() if question.answered]

    @property
    def served_models(self) -> list[str]:
        """The models of `calls`, and then those that only answered what was escalated."""
        answering = (each.model for question in self.questions.values() for each in question.models)
        return [model for model in dict.fromkeys([*self.calls.models, *answering]) if model is not None]

    def __repr__(self) -> str:
        return f"<RunFigures {self.name[:40]!r} of {len(self.questions):,} questions>"


def run_figures(
    name: str, run: Run, questions: Mapping[str, Answers], *, accuracy: float, confidence: float, show_states: bool
) -> RunFigures:
    """Every figure of a run, with thresholds for the target `accuracy`."""
    every_call, figures = _call_figures(run, slice(None)), {}
    for question_name, answers in questions.items():
        has_pick, has_label = answers.picks != MISSING, answers.labels != MISSING
        entries = np.flatnonzero(has_pick & has_label)
        outcomes = outcome_names(answers.question)
        picks = np.bincount(answers.picks[has_pick]).tolist()
        figures[question_name] = QuestionFigures(
            name=question_name,
            key=answers.key,
            question=answers.question,
            calls=every_call if len(answers.rows) == len(run.ids) else _call_figures(run, answers.rows),
            asked=len(has_pick),
            failed=int((~has_pick).sum()),
            escalated=len(_known(answers.escalated_from)),
            scored=int(has_label.sum()),
            answered=len(entries),
            too_few_labels=len(entries) < FEW_LABELS,
            picks={outcome: count for outcome, count in zip(outcomes, picks, strict=False) if count},
            answered_by=count_texts(answers.answered_by[has_pick]),
            models=_model_figures(run, answers, accuracy, confidence),
            **(_labelled_figures(run, answers, entries, outcomes, show_states) if len(entries) else {}),
        )
    notes = tuple(map(printable, run.notes))
    return RunFigures(name, every_call, figures, notes, run.exports_thresholds, run.concurrency)


def _call_figures(run: Run, rows: Integers | slice) -> CallFigures:
    errors, paid = run.errors[rows], ~run.cached[rows]
    succeeded = _equals(errors, None)
    latency, cost = np.sort(_known(run.latency[rows][succeeded & paid])), _known(run.cost[rows][paid])
    median, p95 = (float(latency[ceil(len(latency) * rank / 100) - 1]) if len(latency) else None for rank in (50, 95))
    tokens_in, tokens_out = (_known(tokens[rows][paid]) for tokens in (run.input_tokens, run.output_tokens))
    return CallFigures(
        rows=len(errors),
        failed=int((~succeeded).sum()),
        errors=count_texts(errors[~succeeded]),
        models=count_texts(run.models[rows][succeeded]),
        cache_hits=int((~paid).sum()),
        latency_median=median,
        latency_p95=p95,
        input_tokens=int(tokens_in.sum()) if len(tokens_in) else None,
        output_tokens=int(tokens_out.sum()) if len(tokens_out) else None,
        cost=float(cost.sum()) if len(cost) else None,
        cost_per_1000=float(cost.mean() * 1000) if len(cost) else None,
        unpriced=int((np.isnan(run.cost[rows]) & succeeded & paid).sum()),
    )


def _known(values: Floats) -> Floats:
    return values[~np.isnan(values)]


def _equals(column: Texts, text: str | None) -> Flags:
    return np.asarray(column == np.array(text, object))


def _model_figures(run: Run, answers: Answers, accuracy: float, confidence: float) -> tuple[ModelFigures, ...]:
    """A threshold means nothing for another model's certainties, so each model and source is fitted apart."""
    answered = np.flatnonzero(answers.picks != MISSING)
    models = (run.models[answers.rows] if answers.models is None else answers.models)[answered]
    sources, right, figures = answers.sources[answered], answers.picks == answers.labels, []
    # After escalation the answers are a fair sample of a model's only above every certainty that was escalated.
    kept, replaced = np.isnan(answers.escalated_from), _known(answers.escalated_from)
    fair = kept & (answers.certainty > replaced.max(initial=-1))
    for (model, source), count in Counter(zip(models.tolist(), sources.tolist(), strict=True)).most_common():
        own = answered if count == len(answered) else answered[_equals(models, model) & _equals(sources, source)]
        labelled = own[answers.labels[own] != MISSING]
        fitted = labelled[fair[labelled]]
        sample = answers.certainty[fitted], right[fitted], accuracy, confidence
        if threshold := fit_threshold(*sample):
            accepted = (answers.certainty[own[kept[own]]] >= threshold.value).mean()
            threshold = replace(threshold, coverage=float(accepted * (1 - len(replaced) / len(answered))))
        share = float(right[labelled].mean()) if len(labelled) else None
        needed = None if threshold else labels_needed(*sample)
        if needed and len(fitted):  # only this share of further labels would go to this fit
            needed = ceil(needed * np.count_nonzero(answers.labels[answered] != MISSING) / len(fitted))
        fit = len(fitted), threshold, needed
        figures.append(ModelFigures(model, ProbabilitySource(source), count, len(labelled), share, *fit))
    return tuple(figures)


def _labelled_figures(
    run: Run, answers: Answers, entries: Integers, outcomes: list[str], show_states: bool
) -> dict[str, Any]:
    picks, labels, certainty = answers.picks[entries], answers.labels[entries], answers.certainty[entries]
    right, options = picks == labels, _option_figures(picks, labels, outcomes)
    size, hits, commonest = len(right), int(right.sum()), max(options, key=lambda option: option.labelled)
    by_mass, by_width = calibration.equal_mass_bins(certainty), calibration.equal_width_bins(certainty)
    # The verdict rests on equal widths: equal masses split ties by position, so the order of the rows moves them.
    error = calibration.calibration_error(certainty, right, by_width)
    chance, mean_certainty = calibration.error_by_chance(certainty, by_width), float(certainty.mean())
    table = answers.probabilities
    squared = answers.squared_errors[entries] if table is None else calibration.squared_errors(table, entries, labels)
    brier, base_brier = calibration.brier_scores(squared, labels, len(outcomes)) or (None, None)
    return {
        "right": hits,
        "accuracy": hits / size,
        "accuracy_interval": calibration.interval(hits, size),
        "base_rate": commonest.labelled / size,
        "commonest_label": commonest.name,
        "mean_certainty": mean_certainty,
        "ece": calibration.calibration_error(certainty, right, by_mass),
        "ece_by_chance": calibration.error_by_chance(certainty, by_mass),
        "ece_equal_width": error,
        "ece_equal_width_by_chance": chance,
        "calibration": None if size < FEW_LABELS else calibration.judge(error, chance, mean_certainty - hits / size),
        "brier": brier,
        "base_brier": base_brier,
        "distance": _distance(picks, labels, answers.expected[entries]) if type(answers.question) is Score else None,
        "options": options,
        "confusion": cross_table(labels, picks, outcomes),
        "reliability": calibration.reliability(certainty, right, by_width),
        "curve": _curve(certainty, right),
        "mistakes": _surest_mistakes(run, answers, entries[~right], outcomes, show_states),
    }


def cross_table(first: Integers, second: Integers, outcomes: list[str]) -> dict[str, dict[str, int]]:
    """How often each pair of outcomes occurs, as `table[first][second]`, without the pairs that never do."""
    table: dict[str, dict[str, int]] = {}
    pairs, counts = np.unique(first * len(outcomes) + second, return_counts=True)
    for pair, count in zip(pairs.tolist(), counts.tolist(), strict=True):
        row, column = divmod(pair, len(outcomes))
        table.setdefault(outcomes[row], {})[outcomes[column]] = count
    return table


def _option_figures(picks: Integers, labels: Integers, outcomes: list[str]) -> tuple[OptionFigures, ...]:
    counts = [
        np.bincount(values, minlength=len(outcomes)).tolist() for values in (labels, picks, picks[picks == labels])
    ]
    return tuple(
        OptionFigures(name, true, picked, both, both / picked if picked else None, both / true if true else None)
        for name, true, picked, both in zip(outcomes, *counts, strict=True)
    )


def _distance(picks: Integers, labels: Integers, expected: Floats) -> Distance:
    off, expected_off = picks - labels, _known(np.abs(expected - labels))
    of_expected = float(expected_off.mean()) if len(expected_off) else None
    return Distance(float(np.abs(off).mean()), float((np.abs(off) <= 1).mean()), float(off.mean()), of_expected)


def _curve(certainty: Floats, right: Flags) -> tuple[CurvePoint, ...]:
    thresholds, accepted, wrong = tally(certainty, right)
    at = np.unique(np.searchsorted(accepted, np.linspace(0, len(right), _CURVE_POINTS + 1)[1:]))
    columns = thresholds[at], accepted[at] / len(right), 1 - wrong[at] / accepted[at]
    return tuple(map(CurvePoint, *(column.tolist() for column in columns)))


def _surest_mistakes(
    run: Run, answers: Answers, wrong: Integers, outcomes: list[str], show_states: bool
) -> tuple[Mistake, ...]:
    mistakes = []
    for entry in wrong[np.argsort(-answers.certainty[wrong], kind="stable")[:_MISTAKES]].tolist():
        row = int(answers.rows[entry])
        state = run.states[row] if show_states and run.states is not None else None
        label, pick = outcomes[answers.labels[entry]], outcomes[answers.picks[entry]]
        text = None if state is None else excerpt(str(state), STATE_CHARACTERS)
        mistakes.append(Mistake(run.row_id(row), label, pick, float(answers.certainty[entry]), text))
    return tuple(mistakes)


def excerpt(text: str, length: int) -> str:
    """The start of a user's text, on one line and safe to print."""
    line = " ".join(text.split())
    return printable(line if len(line) <= length else line[: length - 3] + "...")
