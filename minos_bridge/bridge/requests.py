"""Requests and options, each way. Both directions convert a set of questions once and keep the result."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, final

from .. import minos, upstream
from .._core.checks import check_integer, check_sequence
from .._core.frozen import EMPTY, FrozenDict, FrozenList
from ..minos.request import check_deadline
from . import keys
from .question_extras import QUESTION_EXTRAS, ExtrasReader
from .questions import questions_to_minos, questions_to_upstream, refusals

_MUST_BE_READ = (keys.EXAMPLES, keys.NOT_FOR, keys.IMAGES)
_EXTRAS = frozenset({*QUESTION_EXTRAS, keys.IMAGES, keys.RETRY_ATTEMPT, keys.DEADLINE, keys.EXTENSIONS})
_NO_QUESTION_EXTRAS = (EMPTY,) * len(QUESTION_EXTRAS)
_MAX_CACHED = 64


@final
class ReadsRequestExtras:
    """The service by which an upstream client says that it reads the `minos.` keys in its options.

    `OverMinos` offers it. Middleware in front of one passes it on by passing `get_service` on.
    """


@dataclass(slots=True)
class _Converted:
    """A question set in upstream form, for one value of `upstream.levelIds`."""

    level_ids: object
    questions: tuple[upstream.DecisionQuestion, ...]
    extras: upstream.AdditionalProperties[Any] | None
    must_be_read: tuple[str, ...]


@dataclass(slots=True)
class _Plan:
    """What is known of one question set for one client: why it cannot be sent, or its latest conversion."""

    unsupported_kinds: tuple[minos.QuestionFailure, ...]
    refusals: tuple[minos.QuestionFailure, ...]
    last: _Converted | None = None


class ToUpstream:
    """Makes the request and options for one upstream client."""

    def __init__(self, provider: str, kinds: frozenset[minos.QuestionKind], reads_extras: bool) -> None:
        rules = minos.DecisionCapabilities(question_kinds=kinds, supports_images=reads_extras)
        self._reads_extras = reads_extras
        self._image_failures = rules.image_failures(provider)
        self._plan = lambda questions: _Plan(
            rules.question_failures(provider, questions), refusals(provider, questions, reads_extras)
        )

    def convert(
        self, request: minos.DecisionRequest
    ) -> tuple[upstream.DecisionRequest, upstream.DecisionOptions, tuple[str, ...]] | minos.DecisionError:
        """The request, its options and the keys that the client must confirm it has read; or why it cannot be sent."""
        plan = request.questions.derived(self._plan)
        converted = plan.last
        if converted is None or request.images:
            if not request.questions:
                return minos.DecisionError(minos.DecisionErrorKind.VALIDATION, "The request has no questions.")
            if failures := plan.unsupported_kinds + (self._image_failures if request.images else ()) + plan.refusals:
                return minos.DecisionError.unsupported(failures)
        level_ids = request.extensions.get(keys.LEVEL_IDS)
        if converted is None or converted.level_ids is not level_ids:
            converted = self._questions(request.questions, level_ids)
            if level_ids is None or type(level_ids) is FrozenDict:  # anything else may change under the same identity
                plan.last = converted
        options = upstream.DecisionOptions(request.model, converted.extras)
        if request.extensions or request.images or request.retry_attempt or request.deadline is not None:
            self._add_extras(request, options)
        must_be_read = (*converted.must_be_read, keys.IMAGES) if request.images else converted.must_be_read
        return upstream.DecisionRequest(request.encoded_state, converted.questions), options, must_be_read

    def _questions(self, questions: minos.QuestionSet, level_ids: object) -> _Converted:
        converted, extras = questions_to_upstream(questions, level_ids)
        if not (extras and self._reads_extras):
            return _Converted(level_ids, converted, None, ())
        must_be_read = tuple(key for key in _MUST_BE_READ if key in extras)
        return _Converted(level_ids, converted, upstream.AdditionalProperties(extras), must_be_read)

    def _add_extras(self, request: minos.DecisionRequest, options: upstream.DecisionOptions) -> None:
        rest = dict(request.extensions)
        rest.pop(keys.LEVEL_IDS, None)
        options.raw_representation_factory = rest.pop(keys.FACTORY, None)
        extras: dict[str, Any] = {}
        if not self._reads_extras:
            rest = {keys.PROPERTIES: rest.get(keys.PROPERTIES)}
        else:
            if request.images:
                extras[keys.IMAGES] = FrozenList(image.data_url for image in request.images)
            if request.retry_attempt:
                extras[keys.RETRY_ATTEMPT] = request.retry_attempt
            if request.deadline is not None:
                extras[keys.DEADLINE] = request.deadline
        if extras := keys.into_properties(rest, extras):
            properties = options.additional_properties or upstream.AdditionalProperties()
            for key, item in extras.items():
                properties.setdefault(key, item)  # ours come first, and these names ignore letter case
            options.additional_properties = properties


class ToMinos:
    """Makes Minos requests. The same question objects give the same `QuestionSet`, so its encodings are reused."""

    def __init__(self) -> None:
        # Keyed by `id()`. An entry keeps its questions and extras alive, so that no other object can take their ids.
        self._cache: dict[tuple[int, ...], tuple[minos.QuestionSet, Mapping[str, Any] | None, object]] = {}

    def convert(
        self, request: upstream.DecisionRequest, options: upstream.DecisionOptions | None
    ) -> tuple[minos.DecisionRequest, list[str] | None]:
        """The request, and the keys of the extras that were read. What Minos cannot hold is a Type- or ValueError."""
        properties = None if options is None else options.additional_properties
        rest = {} if properties is None else properties.to_dict()
        read = images = attempt = deadline = None
        extras: tuple[Any, ...] = _NO_QUESTION_EXTRAS
        if rest:
            read = FrozenList(filter(_EXTRAS.__contains__, rest)) or None
            extras = tuple(map(rest.pop, QUESTION_EXTRAS, _NO_QUESTION_EXTRAS))
        if rest:
            images = keys.take(rest, keys.IMAGES, _images)
            attempt = keys.take(rest, keys.RETRY_ATTEMPT, _attempt)
            deadline = keys.take(rest, keys.DEADLINE, check_deadline)
        identity = (*map(id, request.questions), *map(id, extras)) if read else (*map(id, request.questions),)
        questions, stash, _ = self._cache.get(identity) or self._questions(request, extras, identity)
        if options is not None and options.raw_representation_factory is not None:
            stash = {**(stash or {}), keys.FACTORY: options.raw_representation_factory}
        converted = minos.DecisionRequest(
            request.encoded_state,
            questions,
            model=None if options is None else options.model_id,
            images=images or (),
            retry_attempt=attempt or 0,
            deadline=deadline,
            extensions=keys.into_extensions(rest, stash) if rest else stash,
        )
        return converted, read

    def _questions(
        self, request: upstream.DecisionRequest, extras: tuple[Any, ...], identity: tuple[int, ...]
    ) -> tuple[minos.QuestionSet, Mapping[str, Any] | None, object]:
        questions, level_ids = questions_to_minos(
            request.questions, ExtrasReader(dict(zip(QUESTION_EXTRAS, extras, strict=True)))
        )
        entry = questions, FrozenDict({keys.LEVEL_IDS: level_ids}) if level_ids else None, (request.questions, extras)
        if all(type(extra) is FrozenDict for extra in extras):  # anything else may change under the same identity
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
