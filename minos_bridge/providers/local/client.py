"""The upstream client of the local model."""

import os
from typing import TYPE_CHECKING, TypeVar

from ... import minos
from ..._core.imports import needs_extra
from ...minos.calls import _enclosing
from ...upstream import (
    DecisionClient,
    DecisionClientMetadata,
    DecisionKind,
    DecisionOptions,
    DecisionPrecision,
    DecisionProvenance,
    DecisionRequest,
    DecisionResponse,
    UsageDetails,
)
from ..settings import RequestSettings
from . import wording
from .source import DEFAULT_MODEL, invalid, locate

if TYPE_CHECKING:
    from .worker import SharedModel

S = TypeVar("S")

# Thresholds are fitted for a served model, and other wording gives the same weights other certainties.
_SERVED_SUFFIX = f"+wording{wording.VERSION}"
_SETTINGS = RequestSettings.of({"wording": wording.VERSION})


class LocalDecisionClient(DecisionClient):
    """Answers with a DeBERTa-v3 entailment model that runs in this process.

    `model` is a Hugging Face id, which may end in `@revision`, or a folder. The first call downloads the model
    if it is not on disk, and loads it. One client serves any number of threads, event loops and forked children.
    """

    def __init__(self, model: str | os.PathLike[str] | None = None) -> None:
        model = model.removesuffix(_SERVED_SUFFIX) if isinstance(model, str) else model
        with needs_extra("local", "The local model"):
            from . import worker

            source = locate(DEFAULT_MODEL if model is None else model)
        self._model: SharedModel | None = worker.SharedModel.of(source)
        self._name, served = source.name, source.name + _SERVED_SUFFIX
        self._provenance = DecisionProvenance("local", source.uri, served, None, DecisionPrecision.HIGH_PRECISION)
        self.metadata = DecisionClientMetadata("local", source.uri, source.name, DecisionKind)
        self._minos_metadata = minos.DecisionClientMetadata("local", source.uri, source.name, _SETTINGS.digest)

    async def get_response(self, request: DecisionRequest, options: DecisionOptions | None = None) -> DecisionResponse:
        """Answer the request. A state that does not fit the model's window is refused, never cut."""
        if (model := self._model) is None:
            raise RuntimeError("This LocalDecisionClient is closed.")
        if options is not None and options.model_id not in (None, self._name, self._provenance.model_id):
            raise invalid(
                f"This local client runs {self._name!r}, not {options.model_id!r}. Make one client for each model."
            )
        worded = list(zip(request.questions, wording.word(request.questions), strict=True))
        statements = {text: question.id for question, words in worded for text in words.statements()}
        deadline = None if (timer := _enclosing.get()) is None else timer.moment
        strengths, tokens = await model.strengths(request.encoded_state.text, statements, deadline, lambda: self.closed)
        answers = [wording.answer(question, words, strengths) for question, words in worded]
        return DecisionResponse(request, answers, self._provenance, UsageDetails(tokens, 0, tokens))

    def get_service(self, service_type: type[S], key: object = None) -> S | None:
        """As any client; and the wording's version, as a cache reads it from metadata and a bulk run from settings."""
        if key is None:
            for service in (self._minos_metadata, _SETTINGS):
                if type(service) is service_type:
                    return service
        return super().get_service(service_type, key)

    async def _release(self) -> None:
        self._model = None
