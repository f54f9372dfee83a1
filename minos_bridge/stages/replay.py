"""Answers from a decision log, with no provider."""

import os
from collections.abc import Iterable
from itertools import chain, repeat
from typing import TypeVar

from .. import upstream
from .._core.checks import wrong_type
from ..decision_log import DecisionRecord, read_decisions
from ..decision_log.lines import UNKNOWN, Redact, check_redact, redacted
from ..minos import (
    DecisionCapabilities,
    DecisionClient,
    DecisionClientMetadata,
    DecisionError,
    DecisionRequest,
    DecisionResponse,
    QuestionFailure,
    QuestionSet,
)
from ..minos.fingerprint import fingerprint

S = TypeVar("S")


class ReplayDecisionClient(DecisionClient):
    """Gives each request the result that was recorded for it. `log` is a path, or records from `read_decisions`.

    A request recorded several times gets its results in order, and then the last one again. One that was not
    recorded gets an `Unsupported` error with the rule `notRecorded`. Redacted records are matched only when
    `redact` is the hook that they were recorded with.
    """

    def __init__(self, log: str | os.PathLike[str] | Iterable[DecisionRecord], *, redact: Redact | None = None) -> None:
        self._redact = check_redact(redact)
        recorded: dict[tuple[bytes | None, bool], list[DecisionResponse | DecisionError]] = {}
        self._question_sets: set[QuestionSet] = set()
        self._count = self._redacted_count = 0
        providers = set()
        for record in read_decisions(log) if isinstance(log, str | os.PathLike) else log:
            if not isinstance(record, DecisionRecord):
                raise wrong_type(record, "Each of log", "a DecisionRecord")
            metadata = DecisionClientMetadata(record.provider, record.endpoint, record.default_model)
            providers.add((metadata, record.provider_unnamed))
            self._question_sets.add(record.questions)
            self._count += 1
            self._redacted_count += record.redacted
            if record.fingerprint is not None:
                recorded.setdefault((record.fingerprint, record.redacted), []).append(_replayed(record))
        self._results = {key: chain(results, repeat(results[-1])) for key, results in recorded.items()}
        # OverMinos fills a response's provenance from the metadata, so an equal response there needs the same.
        metadata, unnamed = providers.pop() if len(providers) == 1 else (DecisionClientMetadata("replay"), False)
        self.metadata = None if unnamed and metadata == UNKNOWN else metadata
        self._nameless = (
            upstream.DecisionClientMetadata(None, metadata.endpoint, metadata.default_model) if unnamed else None
        )
        self.capabilities = DecisionCapabilities(supports_images=True)

    async def evaluate(self, request: DecisionRequest) -> DecisionResponse | DecisionError:
        """The next recorded result for this request."""
        self.check_open()
        key = fingerprint(request)
        results = self._results.get((key, False))
        if results is None and self._redact is not None and (shown := redacted(request, self._redact)) is not None:
            results = self._results.get((fingerprint(shown), shown is not request))
        if results is None:
            return _miss(f"The log has no decision for this request: {self._why_not(request, key)}.")
        result = next(results)
        return result.replace() if isinstance(result, DecisionError) else result

    def get_service(self, service_type: type[S], key: object = None) -> S | None:
        """As any client. Upstream metadata is offered only to say that the recorded provider gave no name."""
        if key is None and service_type is upstream.DecisionClientMetadata and isinstance(self._nameless, service_type):
            return self._nameless
        return super().get_service(service_type, key)

    def _why_not(self, request: DecisionRequest, key: bytes | None) -> str:
        if not self._count:
            return "it holds no decisions"
        if key is None:
            return "an extension of the request is not JSON, so it cannot be matched"
        if request.questions not in self._question_sets:
            return f"none of its {self._count} decisions has these questions, with this wording and in this order"
        if self._redacted_count and self._redact is None:
            return f"{self._redacted_count} of its decisions are redacted, and match only if `redact` is given"
        return "it has these questions, but not with this state, model, images and extensions"


def _replayed(record: DecisionRecord) -> DecisionResponse | DecisionError:
    if record.omitted_extensions:
        names = ", ".join(map(repr, record.omitted_extensions))
        return _miss(f"The response cannot be replayed whole: its extensions {names} were not JSON.")
    return record.result


def _miss(message: str) -> DecisionError:
    return DecisionError.unsupported([QuestionFailure("notRecorded", None, message)])
