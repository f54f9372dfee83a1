"""What a client says about itself: who it is, and what it can be asked."""

from collections.abc import Iterable, Iterator
from typing import final

from .._core.checks import check_flag, check_integer, check_optional_text, check_text
from .._core.value import Value, value
from .errors import QuestionFailure
from .questions import Choice, QuestionKind, QuestionSet, Score


@final
@value
class DecisionClientMetadata(Value):
    """The provider behind a client. `cache_scope` keeps apart the cached answers of otherwise equal clients."""

    provider_name: str
    endpoint: str | None
    default_model: str | None
    cache_scope: str | None

    def __init__(
        self,
        provider_name: str,
        endpoint: str | None = None,
        default_model: str | None = None,
        cache_scope: str | None = None,
    ) -> None:
        self._provider_name = check_text(provider_name, "provider_name")
        self._endpoint = check_optional_text(endpoint, "endpoint")
        self._default_model = check_optional_text(default_model, "default_model")
        self._cache_scope = check_optional_text(cache_scope, "cache_scope")


@final
@value
class ModelInfo(Value):
    """One model that a provider lists. `release_date` is as the provider wrote it."""

    id: str
    description: str | None
    release_date: str | None

    def __init__(self, id: str, description: str | None = None, release_date: str | None = None) -> None:
        self._id = check_text(id, "id")
        self._description = check_optional_text(description, "description")
        self._release_date = check_optional_text(release_date, "release_date")


@final
@value
class DecisionCapabilities(Value):
    """What a client can be asked. A limit of None means no limit."""

    question_kinds: frozenset[QuestionKind]
    max_questions: int | None
    min_choice_options: int | None
    max_choice_options: int | None
    min_score_levels: int | None
    max_score_levels: int | None
    supports_images: bool
    supports_model_listing: bool

    def __init__(
        self,
        *,
        question_kinds: Iterable[QuestionKind] = QuestionKind,
        max_questions: int | None = None,
        min_choice_options: int | None = None,
        max_choice_options: int | None = None,
        min_score_levels: int | None = None,
        max_score_levels: int | None = None,
        supports_images: bool = False,
        supports_model_listing: bool = False,
    ) -> None:
        self._question_kinds = frozenset(map(QuestionKind, question_kinds))
        self._max_questions = _limit(max_questions, "max_questions", 1)
        self._min_choice_options = _limit(min_choice_options, "min_choice_options", 1)
        self._max_choice_options = _limit(max_choice_options, "max_choice_options", 2)
        self._min_score_levels = _limit(min_score_levels, "min_score_levels", 1)
        self._max_score_levels = _limit(max_score_levels, "max_score_levels", 2)
        self._supports_images = check_flag(supports_images, "supports_images")
        self._supports_model_listing = check_flag(supports_model_listing, "supports_model_listing")

    def question_failures(self, provider: str, questions: QuestionSet) -> tuple[QuestionFailure, ...]:
        """Each rule that the questions break: MIN202, then for each question MIN201, MIN203 and `levelLimit`."""
        return tuple(self._question_failures(provider, questions))

    def _question_failures(self, provider: str, questions: QuestionSet) -> Iterator[QuestionFailure]:
        if bound := _violated_bound(len(questions), None, self.max_questions, "question"):
            yield QuestionFailure(
                "MIN202", None, f"{provider} accepts {bound} per request; the set has {len(questions)}."
            )
        for key, question in questions.items():
            kind = type(question).__name__
            if question.kind not in self.question_kinds:
                yield QuestionFailure("MIN201", key, f"{provider} does not support {kind} questions, such as {key!r}.")
            if type(question) is Choice:
                rule, count = "MIN203", len(question.options)
                bound = _violated_bound(count, self.min_choice_options, self.max_choice_options, "option")
            elif type(question) is Score:
                rule, count = "levelLimit", len(question.levels)
                bound = _violated_bound(count, self.min_score_levels, self.max_score_levels, "level")
            else:
                continue
            if bound:
                yield QuestionFailure(
                    rule, key, f"{provider} accepts {bound} per {kind} question; {key!r} has {count}."
                )

    def image_failures(self, provider: str) -> tuple[QuestionFailure, ...]:
        """The rule that a request with images breaks, if it breaks one: MIN206."""
        return (
            () if self.supports_images else (QuestionFailure("MIN206", None, f"{provider} does not support images."),)
        )


def _limit(limit: int | None, name: str, least: int) -> int | None:
    if limit is not None and check_integer(limit, name) < least:
        raise ValueError(f"{name} must be at least {least}.")
    return None if limit is None else int(limit)


def _violated_bound(count: int, least: int | None, most: int | None, noun: str) -> str | None:
    if least is not None and count < least:
        return f"at least {least} {noun}s"
    if most is not None and count > most:
        return f"at most {most} {noun}{'' if most == 1 else 's'}"
    return None
