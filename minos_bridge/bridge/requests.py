"""Requests and options, each way. Both directions convert a set of questions once and keep the result."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, final

from .. import minos, upstream
from .._core.checks import check_integer, check_sequence
from .._core.frozen import FrozenDict, FrozenList
from ..minos.request import check_deadline
from . import keys
from .question_extras import QUESTION_EXTRAS, ExtrasReader
from .questions import questions_to_minos, questions_to_upstream, refusals

_MUST_BE_READ = (keys.EXAMPLES, keys.NOT_FOR, keys.IMAGES)
_EXTRAS = frozenset({*QUESTION_EXTRAS, keys.IMAGES, keys.RETRY_ATTEMPT, keys.DEADLINE, keys.EXTENSIONS})
_NO_OPTIONS = upstream.DecisionOptions()
_MAX_CACHED = 64


@final
class ReadsRequestExtras:
    """The service by which an upstream client says that it reads the `minos.` keys in its options.

    `OverMinos` offers it. Middleware in front of one passes it on by passing `get_service` on.
    """


class _UpstreamQuestions(NamedTuple):
    """A question set in upstream form, and the value of `upstream.levelIds` that it was made with."""

    level_ids: object
    questions: tuple[upstream.DecisionQuestion, ...]
    extras: upstream.AdditionalProperties[Any] | None
    must_be_read: tuple[str, ...]


@dataclass(slots=True)
class _Plan:
    """For one question set and one client: the rules that the set breaks, and its latest conversion."""

    unsupported_kinds: tuple[minos.QuestionFailure, ...]
    refusals: tuple[minos.QuestionFailure, ...]
    latest: _UpstreamQuestions | None = None


class ToUpstream:
    """Makes the request and options for one upstream client."""

    def __init__(self, provider: str, kinds: frozenset[minos.QuestionKind], reads_extras: bool) -> None:
        rules = minos.DecisionCapabilities(question_kinds=kinds, supports_images=reads_extras)
        self._reads_extras = reads_extras
        self._image_failures = rules.image_failures(provider)
        # Question sets keep this function, so it must not hold on to `self`.
        self._plan = lambda questions: _Plan(
            rules.question_failures(provider, questions), refusals(provider, questions, reads_extras)
        )

    def convert(
        self, request: minos.DecisionRequest
    ) -> tuple[upstream.DecisionRequest, upstream.DecisionOptions, tuple[str, ...]] | minos.DecisionError:
        """The request, its options and the keys that the client must confirm it has read; or why it cannot be sent."""
        if not request.questions:
            return minos.DecisionError(minos.DecisionErrorKind.VALIDATION, "The request has no questions.")
        plan = request.questions.derived(self._plan)
        if failures := plan.unsupported_kinds + (self._image_failures if request.images else ()) + plan.refusals:
            return minos.DecisionError.unsupported(failures)
        level_ids = request.extensions.get(keys.LEVEL_IDS)
        if (converted := plan.latest) is None or converted.level_ids is not level_ids:
            converted = self._questions(request.questions, level_ids)
            if level_ids is None or type(level_ids) is FrozenDict:  # anything else may change under the same identity
                plan.latest = converted
        options = upstream.DecisionOptions(request.model, converted.extras)
        self._add_extras(request, options)
        must_be_read = (*converted.must_be_read, keys.IMAGES) if request.images else converted.must_be_read
        return upstream.DecisionRequest(request.encoded_state, converted.questions), options, must_be_read

    def _questions(self, questions: minos.QuestionSet, level_ids: object) -> _UpstreamQuestions:
        converted, extras = questions_to_upstream(questions, level_ids)
        if not (extras and self._reads_extras):
            return _UpstreamQuestions(level_ids, converted, None, ())
        must_be_read = tuple(key for key in _MUST_BE_READ if key in extras)
        return _UpstreamQuestions(level_ids, converted, upstream.AdditionalProperties(extras), must_be_read)

    def _add_extras(self, request: minos.DecisionRequest, options: upstream.DecisionOptions) -> None:
        """Restore the stashed options. Only a client that reads them gets the rest of the request too."""
        extensions = dict(request.extensions)
        extensions.pop(keys.LEVEL_IDS, None)
        options.raw_representation_factory = extensions.pop(keys.FACTORY, None)
        extras: dict[str, Any] = {}
        if not self._reads_extras:
            extensions = {keys.PROPERTIES: extensions.get(keys.PROPERTIES)}
        else:
            if request.images:
                extras[keys.IMAGES] = FrozenList(image.data_url for image in request.images)
            if request.retry_attempt:
                extras[keys.RETRY_ATTEMPT] = request.retry_attempt
            if request.deadline is not None:
                extras[keys.DEADLINE] = request.deadline
        if extras := keys.into_properties(extensions, extras):
            properties = options.additional_properties or upstream.AdditionalProperties()
            for key, item in extras.items():
                properties.setdefault(key, item)  # ours come first, and these names ignore letter case
            options.additional_properties = properties


class _MinosQuestions(NamedTuple):
    """Upstream questions in Minos form, with the stash of their level ids."""

    questions: minos.QuestionSet
    stash: Mapping[str, Any] | None
    sources: object  # kept alive, so that no other object can take an `id()` that is in the cache's key


class ToMinos:
    """Makes Minos requests. The same question objects give the same `QuestionSet`, so its encodings are reused."""

    def __init__(self) -> None:
        self._cache: dict[tuple[object, ...], _MinosQuestions] = {}

    def convert(
        self, request: upstream.DecisionRequest, options: upstream.DecisionOptions | None
    ) -> tuple[minos.DecisionRequest, list[str]]:
        """The request, and the keys of the extras that were read.

        What Minos cannot hold is a `TypeError` or `ValueError`.
        """
        options = _NO_OPTIONS if options is None else options
        properties = {} if options.additional_properties is None else options.additional_properties.to_dict()
        extras_read = FrozenList(filter(_EXTRAS.__contains__, properties))
        images = keys.take(properties, keys.IMAGES, _images)
        attempt = keys.take(properties, keys.RETRY_ATTEMPT, _attempt)
        deadline = keys.take(properties, keys.DEADLINE, check_deadline)
        question_extras = {key: properties.pop(key) for key in extras_read if key in QUESTION_EXTRAS}
        questions, stash, _ = self._questions(request.questions, question_extras)
        if options.raw_representation_factory is not None:
            stash = {**(stash or {}), keys.FACTORY: options.raw_representation_factory}
        converted = minos.DecisionRequest(
            request.encoded_state,
            questions,
            model=options.model_id,
            images=images or (),
            retry_attempt=attempt or 0,
            deadline=deadline,
            extensions=keys.into_extensions(properties, stash),
        )
        return converted, extras_read

    def _questions(self, questions: tuple[upstream.DecisionQuestion, ...], extras: dict[str, Any]) -> _MinosQuestions:
        identity = (*map(id, questions), *extras, *map(id, extras.values()))
        if (entry := self._cache.get(identity)) is None:
            converted, level_ids = questions_to_minos(questions, ExtrasReader(dict(extras)))
            stash = FrozenDict({keys.LEVEL_IDS: level_ids}) if level_ids else None
            entry = _MinosQuestions(converted, stash, (questions, extras))
            if all(type(extra) is FrozenDict for extra in extras.values()):  # others may change under the same identity
                if len(self._cache) >= _MAX_CACHED:
                    self._cache.clear()
                self._cache[identity] = entry
        return entry


def _images(value: Any, name: str) -> list[minos.DecisionImage]:
    return [minos.DecisionImage.from_data_url(url) for url in check_sequence(value, name)]


def _attempt(value: Any, name: str) -> int:
    if check_integer(value, name) < 0:
        raise ValueError(name)
    return int(value)
