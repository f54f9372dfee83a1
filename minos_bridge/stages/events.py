"""What the stages tell logs, spans and metrics.

Fields are names, counts and kinds: never a message, which may quote content.
"""

import logging
import time
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from typing import NamedTuple, TypeAlias

from .context import setting

LOGGER = logging.getLogger("Minos.DecisionClient")
"""Where every stage logs, unless a logging stage around it was given another logger."""
LOGGER.addHandler(logging.NullHandler())

_logger: ContextVar[logging.Logger] = ContextVar("minos_logger", default=LOGGER)

Fields: TypeAlias = Mapping[str, str | float | None]
Listener: TypeAlias = Callable[["Event", Fields], None]

_listeners: ContextVar[tuple[Listener, ...]] = ContextVar("minos_listeners", default=())


def logging_to(logger: logging.Logger) -> setting:
    """Events of the calls made in this block are logged on this logger."""
    return setting(_logger, logger)


def listening(listener: Listener) -> setting:
    """Calls `listener(event, fields)` for each event of the calls made in this block, whatever the log level."""
    return setting(_listeners, (*_listeners.get(), listener))


class Event(NamedTuple):
    """One kind of log record. A user's stage may define its own, with ids from 2000."""

    id: int
    name: str
    level: int

    def log(self, **fields: str | float | None) -> None:
        """Log the fields that are not None, in the message and as attributes of the record."""
        for listener in _listeners.get():
            listener(self, fields)
        logger = _logger.get()
        if logger.isEnabledFor(self.level):
            # `repr` keeps a line break or a terminal escape in a provider's model name or request id as text.
            shown = " ".join(f"{name}={item!r}" for name, item in fields.items() if item is not None)
            file, line, function, _ = logger.findCaller(stacklevel=2)
            record = logger.makeRecord(logger.name, self.level, file, line, "%s %s", (self.name, shown), None, function)
            # Not as `extra`, which raises if the application's record factory has set a `request_id` of its own.
            for name, item in {"event_id": self.id, "event_name": self.name, **fields}.items():
                vars(record).setdefault(name, item)
            logger.handle(record)


def milliseconds_since(started: float) -> float:
    """An event's `duration_ms`, from a `time.monotonic()` value."""
    return round((time.monotonic() - started) * 1000, 3)


EVALUATION_SUCCEEDED = Event(1001, "EvaluationSucceeded", logging.DEBUG)
EVALUATION_FAILED = Event(1002, "EvaluationFailed", logging.WARNING)
ATTEMPT_RETRYING = Event(1003, "AttemptRetrying", logging.WARNING)
MODELS_LISTED = Event(1004, "ModelsListed", logging.DEBUG)
MODELS_LIST_FAILED = Event(1005, "ModelsListFailed", logging.WARNING)
UNEXPECTED_EXCEPTION = Event(1006, "UnexpectedException", logging.ERROR)
ESCALATED = Event(1014, "Escalated", logging.INFO)
ESCALATION_SKIPPED_FOR_TIME = Event(1015, "EscalationSkippedForTime", logging.INFO)
ESCALATION_TARGET_FAILED = Event(1016, "EscalationTargetFailed", logging.WARNING)
FALLBACK_STEP_FAILED = Event(1017, "FallbackStepFailed", logging.WARNING)
FALLBACK_STEP_SKIPPED_FOR_TIME = Event(1018, "FallbackStepSkippedForTime", logging.INFO)
FALLBACK_EXHAUSTED = Event(1019, "FallbackExhausted", logging.WARNING)
FELL_BACK = Event(1020, "FellBack", logging.INFO)
# Ids up to here are Minos.NET's.
FALLBACK_STEP_SKIPPED = Event(1101, "FallbackStepSkipped", logging.INFO)
FALLBACK_STEP_OVERTAKEN = Event(1102, "FallbackStepOvertaken", logging.WARNING)
CLIENT_DOWN = Event(1103, "ClientDown", logging.WARNING)
CLIENT_RECOVERED = Event(1104, "ClientRecovered", logging.INFO)
THROTTLED = Event(1105, "Throttled", logging.INFO)
QUEUED = Event(1106, "Queued", logging.DEBUG)
NOT_SENT = Event(1107, "NotSent", logging.WARNING)
HEDGED = Event(1108, "Hedged", logging.INFO)
