"""The stage that writes every decision to a log, and the scope that gives a decision its id."""

import os
import time
from collections.abc import Mapping
from contextlib import AsyncExitStack
from contextvars import ContextVar
from types import MappingProxyType
from typing import Self, TypeAlias, TypeVar

from .._core.checks import wrong_type
from ..bridge.metadata import metadata_to_upstream
from ..decision_log import DecisionRecorder
from ..decision_log.lines import UNKNOWN, RecordedCall, Redact, check_redact, record_line, redacted
from ..decision_log.log_file import LOGGER, MAX_LINE_BYTES
from ..decision_log.records import check_name, check_optional_name
from ..minos import DecisionClient, DecisionError, DecisionErrorKind, DecisionRequest, DecisionResponse
from ..minos.calls import Result
from ..minos.fingerprint import fingerprint
from . import context
from .base import DelegatingDecisionClient
from .shadow import Shadow, ShadowOptions

S = TypeVar("S")

_scope: ContextVar["DecisionScope | None"] = ContextVar("minos_decision_scope", default=None)
default_scope: ContextVar["DecisionScope | None"] = ContextVar("minos_default_decision_scope", default=None)
"""The scope of calls that have none of the user's. The gateway sets this one, so that a stage may open its own."""
# The log and scope, and the request, of each recorded call around this one, by its `time.perf_counter()` start.
_Calls: TypeAlias = Mapping[float, tuple[object, DecisionRequest]]
_outer_calls: ContextVar[_Calls] = ContextVar("minos_recorded_calls", default=MappingProxyType({}))


def _is_part_of(whole: DecisionRequest, part: DecisionRequest) -> bool:
    """Whether `part` asks some or all of the same questions about the same state, as an escalation does."""
    return (part.encoded_state.data, part.images) == (whole.encoded_state.data, whole.images) and all(
        whole.questions.get(key) == question for key, question in part.questions.items()
    )


def _new_decision_id() -> str:
    """A version 7 UUID, which sorts by time."""
    moment, random = f"{time.time_ns() // 1_000_000:012x}", os.urandom(10).hex()
    variant = "89ab"[int(random[3], 16) & 3]
    return f"{moment[:8]}-{moment[8:]}-7{random[:3]}-{variant}{random[4:7]}-{random[7:19]}"


class DecisionScope:
    """Calls made inside `with DecisionScope(...)` are recorded under this id, erasure key and caller.

    With no `decision_id`, the scope generates one. Scopes do not nest.
    """

    decision_id: str
    """The id that outcomes and erasures refer to."""
    erasure_key: str | None
    """A key that erases this decision together with others, such as a customer's id."""
    caller: str | None
    """Who asked, or else the name from `on_behalf_of`. An outcome that names a caller counts only for its decisions."""

    def __init__(
        self, decision_id: str | None = None, *, erasure_key: str | None = None, caller: str | None = None
    ) -> None:
        self.decision_id = _new_decision_id() if decision_id is None else check_name(decision_id, "decision_id")
        self.erasure_key = check_optional_name(erasure_key, "erasure_key")
        self.caller = check_optional_name(caller, "caller")
        # By log and request: when an answer was recorded, and when each call around the one that gave it began.
        self._answers: dict[object, tuple[float, tuple[float, ...]]] = {}

    @property
    def has_answer(self) -> bool:
        """Whether an answer has been recorded under this scope's id."""
        return bool(self._answers)

    def __enter__(self) -> Self:
        if _scope.get() is not None:
            raise RuntimeError("A DecisionScope does not nest inside another.")
        _scope.set(self)
        return self

    def __exit__(self, *exception: object) -> None:
        # Not `reset`, which raises when a generator that yields inside the scope is closed from another context.
        if _scope.get() is self:
            _scope.set(None)

    def _should_record(self, request_key: object, began: float, failed: bool) -> bool:
        """Whether a call that has just ended may write its record, which replaces any earlier one of its request.

        Fallback and hedging send one request to several clients, and the caller gets the first answer. So neither a
        failure nor a concurrent call replaces that answer. A later call does, and so does a stage further out.
        """
        if request_key in self._answers:
            answered_at, outer_calls = self._answers[request_key]
            if began not in outer_calls and (failed or began < answered_at):
                return False
        if not failed:
            self._answers[request_key] = time.perf_counter(), tuple(_outer_calls.get())
        return True


class RecordingDecisionClient(DelegatingDecisionClient):
    """Appends each call, with its state and its answers or its error's kind, to the decision log at `path`.

    `redact` is given a copy of the state and returns the state to record, or None to record nothing of the
    call. `path` may be a `DecisionRecorder`, which closing this stage then flushes and leaves open. With `shadow`,
    a candidate answers a sample of the calls in the background, and its answers are recorded too.
    """

    recorder: DecisionRecorder
    """The log, for outcomes and erasure. `get_service(DecisionRecorder)` finds it from any stage further out."""

    def __init__(
        self,
        inner: DecisionClient,
        path: str | os.PathLike[str] | DecisionRecorder,
        *,
        redact: Redact | None = None,
        shadow: ShadowOptions | None = None,
    ) -> None:
        super().__init__(inner)
        self._redact = check_redact(redact)
        if shadow is not None and not isinstance(shadow, ShadowOptions):
            raise wrong_type(shadow, "shadow", "a ShadowOptions")
        self._provider = self.metadata or UNKNOWN, metadata_to_upstream(inner).provider_name is None
        self.recorder = path if isinstance(path, DecisionRecorder) else DecisionRecorder(path)
        self._owns_recorder = self.recorder is not path
        self._shadow = None if shadow is None else Shadow(self, self.recorder, shadow)

    async def evaluate(self, request: DecisionRequest) -> Result:
        """The inner client's result, once its record is in the file. If the log cannot be written, nothing is sent."""
        return await self._record(request, None)

    async def record(self, request: DecisionRequest, result: Result) -> Result:
        """As `evaluate`, for a result that is already known, such as a repeated row's. No client is asked."""
        if not isinstance(result, DecisionResponse | DecisionError):
            raise wrong_type(result, "result", "a DecisionResponse or a DecisionError")
        if isinstance(result, DecisionResponse) and result.questions != request.questions:
            raise ValueError("result answers other questions than the request's.")
        return await self._record(request, result)

    async def _record(self, request: DecisionRequest, known: Result | None) -> Result:
        self.check_open()
        if len(request.encoded_state.data) > MAX_LINE_BYTES // 2:
            message = f"A state of more than {MAX_LINE_BYTES // 2} bytes cannot be recorded."
            return DecisionError(DecisionErrorKind.UNSUPPORTED, message)
        given_scope, outer_calls = _scope.get() or default_scope.get(), _outer_calls.get()
        place = self.recorder.path, given_scope
        for outer_place, outer_request in outer_calls.values():
            if known is None and outer_place == place and _is_part_of(outer_request, request):
                return await self.call(self.inner, request)  # the outer call's record covers this one
        scope, started = given_scope or DecisionScope(), time.time()
        if (refusal := await self.recorder.admit(request.deadline)) is not None:
            return refusal
        if self.closed:
            return DecisionError.disposed()
        began = time.perf_counter()
        with context.setting(_outer_calls, {**outer_calls, began: (place, request)}):
            result = await self.call(self.inner, request) if known is None else known
        latency = time.perf_counter() - began
        try:
            shown = request if self._redact is None else redacted(request, self._redact)
        except Exception as error:  # its message may quote the state
            LOGGER.error("The redact hook failed with %s, so a decision was not recorded.", type(error).__name__)
            return result
        if shown is None:
            return result
        key = fingerprint(shown)
        request_key = self.recorder.path, key or fingerprint(shown.replace(extensions=None))
        if not scope._should_record(request_key, began, isinstance(result, DecisionError)):
            await self.recorder.append(None, request.deadline)  # wait for the recorded answer, which must return first
            return result
        ids = scope.decision_id, scope.erasure_key, scope.caller or context.current_caller()
        call = RecordedCall(*ids, started, latency, *self._provider, shown is not request, key, shown, result)
        await self.recorder.append(record_line(call), request.deadline)
        if self._shadow is not None and known is None:
            self._shadow.offer(request, call)
        return result

    def clients(self) -> Mapping[str, DecisionClient]:
        """The shadow candidate, if there is one."""
        return {} if self._shadow is None else {"shadow": self._shadow.options.candidate}

    def cache_identity(self) -> tuple[()]:
        """Recording changes no answer."""
        return ()

    def get_service(self, service_type: type[S], key: object = None) -> S | None:
        """As any stage, and the recorder."""
        if key is None and service_type is DecisionRecorder and isinstance(self.recorder, service_type):
            return self.recorder
        return super().get_service(service_type, key)

    async def _release(self) -> None:
        async with AsyncExitStack() as stack:  # last in, first out: shadow calls end before the rest is closed
            stack.push_async_callback(self.recorder.aclose if self._owns_recorder else self.recorder.flush)
            if self._shadow is not None and self._shadow.options.close_candidate:
                stack.push_async_callback(self._shadow.options.candidate.aclose)
            await super()._release()
