"""The upstream client of the local model."""

import os
from typing import TYPE_CHECKING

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
from . import wording
from .source import DEFAULT_MODEL, invalid, locate

if TYPE_CHECKING:
    from .worker import SharedModel


class LocalDecisionClient(DecisionClient):
    """Answers with a DeBERTa-v3 entailment model that runs in this process.

    `model` is a Hugging Face id, which may end in `@revision`, or a folder. The first call downloads the model
    if it is not on disk, and loads it. One client serves any number of threads, event loops and forked children.
    """

    def __init__(self, model: str | os.PathLike[str] | None = None) -> None:
        with needs_extra("local", "The local model"):
            from . import worker

            found = locate(DEFAULT_MODEL if model is None else model)
        self._model: SharedModel | None = worker.SharedModel.of(found)
        self._provenance = DecisionProvenance("local", found.uri, found.name, None, DecisionPrecision.HIGH_PRECISION)
        self.metadata = DecisionClientMetadata("local", found.uri, found.name, DecisionKind)

    async def get_response(self, request: DecisionRequest, options: DecisionOptions | None = None) -> DecisionResponse:
        """Answer the request. A state that does not fit the model's window is refused, never cut."""
        if (model := self._model) is None:
            raise RuntimeError("This LocalDecisionClient is closed.")
        name = self._provenance.model_id
        if options is not None and options.model_id not in (None, name):
            raise invalid(f"This local client runs {name!r}, not {options.model_id!r}. Make one client for each model.")
        worded = [(question, wording.statements(question)) for question in request.questions]
        distinct = {statement: question.id for question, statements in worded for statement in statements}
        deadline = None if (timer := _enclosing.get()) is None else timer.moment
        strength, tokens = await model.strengths(request.encoded_state.text, distinct, deadline, lambda: self.closed)
        answers = [
            wording.answer(question, [*map(strength.__getitem__, statements)]) for question, statements in worded
        ]
        return DecisionResponse(request, answers, self._provenance, UsageDetails(tokens, 0, tokens))

    async def _release(self) -> None:
        self._model = None
