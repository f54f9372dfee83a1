"""Asks a candidate a sample of the recorded requests, in the background, and records its answers beside the caller's.

Invariants:

1. The caller's task only decides whether to start a shadow call. All the rest is the stage's background work, which
   has none of the caller's context, deadline or cancellation. Nothing queues: a call that finds no slot is skipped.
2. A shadow call is counted in `<log>.shadow`, under that file's lock, before it is sent. So the processes of one log
   keep to one cap between them, across restarts too.
3. Its line repeats the whole record and has the same start time, so an erasure since that time drops it too.
"""

import asyncio
import random
import re
import time
from dataclasses import KW_ONLY, dataclass
from datetime import UTC, datetime

from .._core.checks import check_flag, check_integer, check_optional_text, check_probability
from .._core.loops import reset_now_and_after_fork
from ..decision_log import DecisionRecorder, ShadowRecord, log_file
from ..decision_log.lines import UNKNOWN, RecordedCall, record_line
from ..decision_log.log_file import LOGGER
from ..minos import (
    DecisionClient,
    DecisionClientMetadata,
    DecisionError,
    DecisionErrorKind,
    DecisionRequest,
    DecisionResponse,
)
from .base import DelegatingDecisionClient, check_seconds, minos_client, reachable_clients

_DAY = 86_400
_PAUSE_SECONDS = 60  # after the count could not be kept


@dataclass(frozen=True, slots=True)
class ShadowOptions:
    """Which client shadows a recording stage's calls, and how many of them."""

    candidate: DecisionClient
    """The client to compare with the one that answers."""
    daily_cap: int
    """The most shadow calls in a UTC day, by all the processes of one log together."""
    _: KW_ONLY
    sample_rate: float = 1.0
    """The share of calls that are shadowed, at random, until the cap is reached."""
    timeout: float = 30.0
    """The seconds that the candidate has for a call."""
    max_concurrent: int = 16
    """The most shadow calls in flight from one stage. Calls beyond it are not shadowed."""
    model: str | None = None
    """The model to ask the candidate for; None is its default, whatever the caller's request names."""
    include_redacted: bool = False
    """Whether to shadow calls whose state `redact` changes. The candidate then gets the real state."""
    close_candidate: bool = False
    """Whether closing the stage closes the candidate."""

    def __post_init__(self) -> None:
        minos_client(self.candidate, "candidate")
        if any(client.get_service(DecisionRecorder) for client in reachable_clients(self.candidate)):
            raise ValueError("A shadow candidate must not record: its log would have no ids or keys to erase by.")
        for name, least in (("daily_cap", 0), ("max_concurrent", 1)):
            if check_integer(getattr(self, name), name) < least:
                raise ValueError(f"{name} must be at least {least}.")
        check_probability(self.sample_rate, "sample_rate")
        check_seconds(self.timeout, "timeout")
        check_optional_text(self.model, "model")
        check_flag(self.include_redacted, "include_redacted")
        check_flag(self.close_candidate, "close_candidate")


class Shadow:
    """The shadow calls of one recording stage."""

    def __init__(self, stage: DelegatingDecisionClient, recorder: DecisionRecorder, options: ShadowOptions) -> None:
        self.options = options
        self._stage, self._recorder = stage, recorder
        self._metadata = options.candidate.get_service(DecisionClientMetadata) or UNKNOWN
        self._random = random.SystemRandom()  # the global generator is the application's, and may be seeded
        self._paused_until = 0.0
        reset_now_and_after_fork(self)

    def _reset(self) -> None:
        self._in_flight: set[object] = set()

    def offer(self, request: DecisionRequest, call: RecordedCall) -> None:
        """Start a shadow call for a recorded call, if it qualifies. `request` is the real, unredacted request."""
        options = self.options
        if (
            time.time() < self._paused_until
            or isinstance(call.result, DecisionError)
            or call.result.is_cached
            or (call.redacted and not options.include_redacted)
            or not self._recorder.is_writable
            or self._random.random() >= options.sample_rate
        ):
            return
        self._in_flight.add(slot := object())  # before counting, so that two threads cannot both take the last slot
        if len(self._in_flight) > options.max_concurrent:
            self._in_flight.discard(slot)
        else:
            self._stage.spawn(self._run(request, call)).add_done_callback(lambda _: self._in_flight.discard(slot))

    async def _run(self, request: DecisionRequest, call: RecordedCall) -> None:
        if not await asyncio.to_thread(self._count_call):
            return
        began, metadata = time.perf_counter(), self._metadata
        result = await self._ask(request)
        names = metadata.provider_name, metadata.endpoint, metadata.default_model, self.options.model
        await self._recorder.append(record_line(call, ShadowRecord(*names, time.perf_counter() - began, result)))

    async def _ask(self, request: DecisionRequest) -> DecisionResponse | DecisionError:
        options = self.options
        request = request.replace(model=options.model, retry_attempt=0, deadline=time.monotonic() + options.timeout)
        try:
            return await self._stage.side_call(options.candidate, request)
        except TimeoutError:
            kind = DecisionErrorKind.TIMEOUT
        except OSError:
            kind = DecisionErrorKind.NETWORK
        except Exception as error:  # its message may quote the state
            LOGGER.warning("The shadow candidate raised %s.", type(error).__name__)
            kind = DecisionErrorKind.SERVER
        return DecisionError(kind, "The shadow candidate raised an exception.")

    def _count_call(self) -> bool:
        """Add a call to today's count. False, and a pause, if the cap is reached or the count cannot be kept."""
        try:
            with log_file.exclusive(f"{self._recorder.path}.shadow") as counter:
                now = time.time()
                today = datetime.fromtimestamp(now, UTC).date().isoformat().encode()
                found = re.match(rb"%b (\d{1,18})" % today, log_file.read_all(counter))
                count = int(found[1]) if found else 0
                if count < self.options.daily_cap:
                    log_file.overwrite(counter, b"%b %d\n" % (today, count + 1))
                    return True
                self._paused_until = (now // _DAY + 1) * _DAY
        except OSError as error:
            LOGGER.warning("Shadow calls cannot be counted, so none is made for a minute: %s", error)
            self._paused_until = time.time() + _PAUSE_SECONDS
        return False
