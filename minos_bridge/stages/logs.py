"""Logs each call on the standard `logging` module."""

import logging
import time
from collections.abc import Sequence

from .._core.checks import wrong_type
from ..minos import DecisionClient, DecisionError, DecisionRequest, DecisionResponse, ModelInfo
from . import events
from .base import DelegatingDecisionClient

OPERATION = "evaluate-set"
UNKNOWN = "unknown"


class ObservingDecisionClient(DelegatingDecisionClient):
    """A stage that names the provider and the model of each call."""

    def __init__(self, inner: DecisionClient) -> None:
        super().__init__(inner)
        metadata = self.metadata
        self._provider = UNKNOWN if metadata is None else metadata.provider_name
        self._default_model = (None if metadata is None else metadata.default_model) or UNKNOWN


class LoggingDecisionClient(ObservingDecisionClient):
    """Logs each call: a success at DEBUG, a failure at WARNING, an exception at ERROR.

    No state, question, answer or error message is logged. `logger` takes the place of `Minos.DecisionClient`, also
    for the retry and routing stages inside this one.
    """

    logger: logging.Logger
    """Where the records go."""

    def __init__(self, inner: DecisionClient, logger: logging.Logger | None = None) -> None:
        super().__init__(inner)
        if logger is not None and not isinstance(logger, logging.Logger):
            raise wrong_type(logger, "logger", "a logging.Logger")
        self.logger = events.LOGGER if logger is None else logger

    def cache_identity(self) -> Sequence[object]:
        """Nothing: this stage changes no answer."""
        return ()

    async def evaluate(self, request: DecisionRequest) -> DecisionResponse | DecisionError:
        """The inner client's result, unchanged."""
        self.check_open()
        started, model = time.monotonic(), request.model or self._default_model
        with events.logging_to(self.logger):
            try:
                result = await self.call(self.inner, request)
            except Exception as error:
                events.UNEXPECTED_EXCEPTION.log(operation=OPERATION, exception_type=type(error).__name__)
                raise
            if isinstance(result, DecisionError):
                self._failed(events.EVALUATION_FAILED, OPERATION, model, result, started)
            elif self.logger.isEnabledFor(logging.DEBUG):
                events.EVALUATION_SUCCEEDED.log(
                    operation=OPERATION,
                    provider=self._provider,
                    model=result.model or model,
                    question_count=len(request.questions),
                    duration_ms=events.milliseconds_since(started),
                    cached=result.is_cached,
                )
        return result

    async def list_models(self) -> tuple[ModelInfo, ...]:
        """The inner client's models."""
        self.check_open()
        started = time.monotonic()
        with events.logging_to(self.logger):
            try:
                models = await self.inner.list_models()
            except DecisionError as error:
                self._failed(events.MODELS_LIST_FAILED, "list-models", None, error, started)
                raise
            except Exception as error:
                events.UNEXPECTED_EXCEPTION.log(operation="list-models", exception_type=type(error).__name__)
                raise
            duration = events.milliseconds_since(started)
            events.MODELS_LISTED.log(provider=self._provider, model_count=len(models), duration_ms=duration)
        return models

    def _failed(
        self, event: events.Event, operation: str, model: str | None, error: DecisionError, started: float
    ) -> None:
        event.log(
            operation=operation,
            provider=self._provider,
            model=model,
            error_kind=error.kind.label,
            status_code=error.status_code,
            request_id=error.request_id,
            duration_ms=events.milliseconds_since(started),
        )
