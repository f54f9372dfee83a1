"""The upstream client of the local model."""

import os
from typing import TYPE_CHECKING

from ..._core.imports import needs_extra
from ...bridge.errors import error_to_upstream
from ...minos import DecisionError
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
from . import recipe
from .errors import invalid
from .names import DEFAULT_MODEL

if TYPE_CHECKING:
    from .worker import Slot


class LocalDecisionClient(DecisionClient):
    """Answers with a DeBERTa-v3 entailment model that runs in this process.

    `model` is a Hugging Face id, which may end in `@revision`, or a folder. The first call downloads the model
    if it is not on disk, and loads it. One client serves any number of threads, event loops and forked children.
    """

    def __init__(self, model: str | os.PathLike[str] | None = None) -> None:
        with needs_extra("local", "The local model"):
            from . import source, worker
        found = source.locate(DEFAULT_MODEL if model is None else model)
        self._slot: Slot | None = worker.Slot.of(found)
        self._provenance = DecisionProvenance("local", found.uri, found.name, None, DecisionPrecision.HIGH_PRECISION)
        self.metadata = DecisionClientMetadata("local", found.uri, found.name, DecisionKind)

    async def get_response(self, request: DecisionRequest, options: DecisionOptions | None = None) -> DecisionResponse:
        """Answer the request. A state that does not fit the model's window is refused, never cut."""
        from . import worker
        from .model import batches

        if (slot := self._slot) is None:
            raise RuntimeError("This LocalDecisionClient is closed.")
        name = self._provenance.model_id
        if options is not None and options.model_id not in (None, name):
            raise invalid(f"This local client runs {name!r}, not {options.model_id!r}. Make one client for each model.")
        worded = [(question, recipe.hypotheses(question)) for question in request.questions]
        distinct = {hypothesis: question.id for question, hypotheses in worded for hypothesis in hypotheses}
        model = await slot.model()
        premise, endings = await worker.run(model.encode, request.encoded_state.text, distinct)
        strengths: list[float] = []
        for batch in batches(premise, endings):
            if self.closed:
                raise error_to_upstream(DecisionError.disposed())
            strengths += await worker.run(model.strengths, premise, batch)
        strength = dict(zip(distinct, strengths, strict=True))
        answers = [recipe.answer(question, [strength[each] for each in hypotheses]) for question, hypotheses in worded]
        read = sum(len(premise) + len(ending) for ending in endings)
        return DecisionResponse(request, answers, self._provenance, UsageDetails(read, 0, read))

    async def _release(self) -> None:
        self._slot = None
