"""Writes every decision to a log."""

import os
import time
from typing import TypeVar

from ...bridge.metadata import metadata_to_upstream
from ...minos import (
    DecisionClient,
    DecisionClientMetadata,
    DecisionError,
    DecisionErrorKind,
    DecisionRequest,
    DecisionResponse,
)
from ..delegating import DelegatingDecisionClient
from . import scope
from .lines import Call, record_line
from .log_file import MAX_LINE_BYTES
from .recorder import DecisionRecorder
from .redaction import Redact, hook, redacted
from .writer import LOGGER

S = TypeVar("S")

UNKNOWN = DecisionClientMetadata("unknown")


class RecordingDecisionClient(DelegatingDecisionClient):
    """Appends each call, with its state and its answers or its error's kind, to the decision log at `path`.

    `redact` is given a copy of the state and returns the state to record, or None to record nothing of the
    call. `path` may be a `DecisionRecorder`, which closing this stage then flushes and leaves open.
    """

    recorder: DecisionRecorder
    """The log, for outcomes and erasure. `get_service(DecisionRecorder)` finds it from any stage further out."""

    def __init__(
        self, inner: DecisionClient, path: str | os.PathLike[str] | DecisionRecorder, *, redact: Redact | None = None
    ) -> None:
        super().__init__(inner)
        self._redact = hook(redact)
        self._provider = self.metadata or UNKNOWN, metadata_to_upstream(inner).provider_name is None
        self.recorder = path if isinstance(path, DecisionRecorder) else DecisionRecorder(path)
        self._owns_recorder = self.recorder is not path

    async def evaluate(self, request: DecisionRequest) -> DecisionResponse | DecisionError:
        """The inner client's result, as it is. While the log's queue is full, the call waits."""
        self.check_open()
        self.recorder.check_open()
        if len(request.encoded_state.data) > MAX_LINE_BYTES // 2:
            message = f"A state of more than {MAX_LINE_BYTES // 2} bytes cannot be recorded."
            return DecisionError(DecisionErrorKind.UNSUPPORTED, message)
        if (named := scope.current.get()) is not None:
            named._take(self.recorder.path, request.retry_attempt)
        writer, started = self.recorder._writer, time.time()
        # Callers who leave at their deadline would otherwise grow a stuck queue without end.
        if writer.is_full:
            if not await writer.room(request.deadline):
                return DecisionError(DecisionErrorKind.TIMEOUT, "The deadline passed while the log's queue was full.")
            if self.closed:
                return DecisionError.disposed()
        began = time.perf_counter()
        result = await self.inner.evaluate(request)
        latency = time.perf_counter() - began
        try:
            shown = request if self._redact is None else redacted(request, self._redact)
        except Exception as error:  # its message may quote the state
            LOGGER.error("The redact hook failed with %s, so a decision was not recorded.", type(error).__name__)
            return result
        if shown is not None:
            ids = (scope.new_decision_id(), None) if named is None else (named.decision_id, named.erasure_key)
            call = Call(*ids, started, latency, *self._provider, shown is not request)
            writer.add((record_line(call, shown, result), started, *ids))
            if writer.is_full:
                await writer.room(request.deadline)
        return result

    def get_service(self, service_type: type[S], key: object = None) -> S | None:
        """As any stage, and the recorder."""
        if key is None and service_type is DecisionRecorder and isinstance(self.recorder, service_type):
            return self.recorder
        return super().get_service(service_type, key)

    async def _release(self) -> None:
        try:
            await super()._release()
        finally:
            await (self.recorder.aclose() if self._owns_recorder else self.recorder.flush())
