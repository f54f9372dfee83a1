"""`thresholds.json`: the certainty from which each question's answers may be trusted, and for which model."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, Literal, Self

from .._core.checks import check_json_array, check_json_object, check_optional_text, check_probability, check_text
from .._core.documents import read_document
from ..minos import ProbabilitySource, Question
from ..minos.json_form import question_from_json, question_to_json

KIND = "minos-bridge-thresholds"
VERSION = 1

Cause = Literal["not_fitted", "reworded", "other_model", "other_source", "none_safe"]


@dataclass(frozen=True, slots=True)
class FittedThreshold:
    """The threshold for one model's answers to a question. `value` is None when no threshold is safe.

    `model` is the served model, or None if the answers named none. `run` is only for people who read the file.
    """

    model: str | None
    source: ProbabilitySource
    value: float | None
    run: str | None = None


@dataclass(frozen=True, slots=True)
class NoThreshold:
    """Why a question must always be escalated. Equal causes compare equal, so a set of them can limit warnings."""

    key: str
    cause: Cause
    message: str


class Thresholds:
    """Fitted thresholds, with the `accuracy` that they were fitted for and the `confidence` of that guarantee.

    Each of `fits` is a question key, the question as it was worded, and a threshold. Where several runs fitted the
    same question and model, the strictest threshold applies.
    """

    path: Path | None = None
    """The file that they were read from, if any."""

    def __init__(
        self, fits: Iterable[tuple[str, Question, FittedThreshold]], *, accuracy: float, confidence: float
    ) -> None:
        self.accuracy = check_probability(accuracy, "accuracy")
        self.confidence = check_probability(confidence, "confidence")
        self._fits: dict[str, dict[Question, list[FittedThreshold]]] = {}
        for key, question, fit in fits:
            self._fits.setdefault(key, {}).setdefault(question, []).append(fit)
        # The last lookup of each key. Comparing questions by value costs more than the rest of a stage's work.
        self._last: dict[str, tuple[Question, str | None, ProbabilitySource, float | NoThreshold]] = {}

    def lookup(
        self, key: str, question: Question, model: str | None, source: ProbabilitySource = ProbabilitySource.MODEL
    ) -> float | NoThreshold:
        """The least `certainty` to accept from this served model, or why none of its answers may be accepted."""
        last = self._last.get(key)
        if last is not None and last[0] is question and last[1] == model and last[2] is source:
            return last[3]
        if key not in self._fits:
            return _no_threshold(key, "not_fitted", "no threshold was fitted for it")
        found = self._find(key, question, model, source)
        self._last[key] = question, model, source, found
        return found

    def _find(self, key: str, question: Question, model: str | None, source: ProbabilitySource) -> float | NoThreshold:
        fits = self._fits[key].get(question)
        if fits is None:
            return _no_threshold(key, "reworded", "it has been reworded since its threshold was fitted")
        if not (of_model := [fit for fit in fits if fit.model == model]):
            fitted = " or ".join(dict.fromkeys(_model_name(fit.model) for fit in fits))
            reason = f"{_model_name(model)} answered it, and its threshold was fitted for {fitted}"
            return _no_threshold(key, "other_model", reason)
        if not (values := [fit.value for fit in of_model if fit.source == source]):
            reason = f"its probability source is '{source}', and its threshold was fitted for '{of_model[0].source}'"
            return _no_threshold(key, "other_source", reason)
        if None in values:
            return _no_threshold(key, "none_safe", f"no threshold was safe for {self.accuracy * 100:g}% accuracy")
        return max(value for value in values if value is not None)

    def to_json(self) -> dict[str, Any]:
        """The content of `thresholds.json`."""
        questions = [
            {"key": key, "thresholds": [*map(_fit_to_json, fits)], "question": question_to_json(question)}
            for key, wordings in self._fits.items()
            for question, fits in wordings.items()
        ]
        target = {"accuracy": self.accuracy, "confidence": self.confidence}
        return {"kind": KIND, "version": VERSION, **target, "questions": questions}

    def write(self, path: str | PathLike[str]) -> None:
        """Write `thresholds.json`."""
        Path(path).write_bytes(json.dumps(self.to_json(), indent=2, ensure_ascii=False).encode() + b"\n")

    @classmethod
    def read(cls, path: str | PathLike[str]) -> Self:
        """Read `thresholds.json`. Anything else is a `ValueError` that starts with the path."""
        document = read_document(path)
        if not isinstance(document, Mapping) or document.get("kind") != KIND:
            raise ValueError(f"{path} is not a thresholds.json of minos-bridge: its 'kind' must be {KIND!r}.")
        if type(document.get("version")) is not int or document["version"] != VERSION:
            raise ValueError(f"{path} is not of version {VERSION}, the only one that this release reads.")
        try:
            fits = [fit for entry in check_json_array(document["questions"], "questions") for fit in _read_entry(entry)]
            thresholds = cls(fits, accuracy=document["accuracy"], confidence=document["confidence"])
        except KeyError as error:
            raise ValueError(f"{path}: The member {error} is missing.") from None
        except (TypeError, ValueError) as error:
            raise ValueError(f"{path}: {error}") from None
        thresholds.path = Path(path).resolve()
        return thresholds

    def __repr__(self) -> str:
        return f"<Thresholds of {len(self._fits)} questions for accuracy {self.accuracy:g}>"


def _no_threshold(key: str, cause: Cause, reason: str) -> NoThreshold:
    return NoThreshold(key, cause, f"Question {key[:80]!r} is always escalated: {reason}.")


def _model_name(model: str | None) -> str:
    return "a model with no name" if model is None else repr(model[:200])


def _fit_to_json(fit: FittedThreshold) -> dict[str, Any]:
    return {"run": fit.run, "model": fit.model, "probabilitySource": fit.source.value, "threshold": fit.value}


def _read_entry(entry: object) -> list[tuple[str, Question, FittedThreshold]]:
    members = check_json_object(entry, "Each of questions")
    key = check_text(members["key"], "A question's key")
    try:
        question = question_from_json(members["question"])
        return [(key, question, _read_fit(fit)) for fit in check_json_array(members["thresholds"], "thresholds")]
    except (TypeError, ValueError) as error:
        raise ValueError(f"Question {key[:80]!r}: {error}") from None


def _read_fit(fit: object) -> FittedThreshold:
    members = check_json_object(fit, "Each of thresholds")
    return FittedThreshold(
        check_optional_text(members["model"], "model"),
        ProbabilitySource(members["probabilitySource"]),
        None if members["threshold"] is None else check_probability(members["threshold"], "threshold"),
        check_optional_text(members.get("run"), "run"),
    )
