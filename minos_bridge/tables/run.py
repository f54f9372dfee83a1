"""One run over a table, for files and data frames alike.

A run has three passes: `resume` checks what the progress file holds, `ask` saves an outcome for each distinct request,
and `outcomes` gives every row its own. Only the progress file lies between them, so memory does not grow with the
table, and saved answers can be written out with no client at all.
"""

import logging
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice

from ..minos import (
    CallStatus,
    DecisionClient,
    DecisionError,
    DecisionErrorKind,
    DecisionRequest,
    DecisionResponse,
    QuestionSet,
    RouteReason,
)
from ..minos.batches import DEFAULT_CONCURRENCY
from ..minos.fingerprint import fingerprint
from ..stages import DecisionScope, RecordingDecisionClient
from ..stages.costs import Prices
from ..stages.routing import RoutingDecisionClient
from .asking import Asker, Call, Stop
from .columns import Failure, Layout, Outcome, answer_types
from .meter import Meter
from .progress import Progress, ProgressFile, job_parts
from .requests import own_questions, questions_of_row, request_of_row, scope_of_row
from .source import QUESTIONS_COLUMN, ROWS_BETWEEN_PAUSES, Row, Source, with_pauses

DEFAULT_MAX_WAIT = 600.0
"""The seconds for which a run waits out an outage or a rate limit with no answer at all."""

_BYTES_AHEAD = 2**20
_UNANSWERED, _ANSWERED, _TO_ASK_AGAIN = range(3)


@dataclass(frozen=True, slots=True, kw_only=True)
class RunOptions:
    """How to run. `limit` takes only the first rows, and `tell` is given each notice for the user.

    With `by_state`, a saved answer belongs to its state, wherever the row now is and whatever else it holds.
    `code_version` stands for the user's own code behind the client, which must be the same for a run to resume.
    """

    concurrency: int = DEFAULT_CONCURRENCY
    json_state: bool = False
    limit: int | None = None
    details: bool = False
    prices: Prices = field(default_factory=Prices)
    retry_degraded: bool = False
    by_state: bool = False
    code_version: str | None = None
    max_wait: float = DEFAULT_MAX_WAIT
    progress_bar: bool | None = None
    tell: Callable[[str], None] = logging.getLogger("minos_bridge.tables").warning


@dataclass(slots=True)
class Summary:
    """How a run ended. The counts from `rows` on are made as the outcomes are read."""

    stopped: Stop | None = None
    resumed: int = 0
    """The rows that an earlier run answered."""
    saved: int = 0
    """The rows whose answers are in the progress file."""
    rows: int = 0
    failed: int = 0
    first_failure: str | None = None
    error_column: str = "error"
    fell_back: int = 0
    escalation_failed: int = 0

    def degraded(self, option: str) -> str | None:
        """A sentence on the rows that their first choice of provider did not answer, if there are any."""
        counts = {"that a fallback answered": self.fell_back, "whose escalation failed": self.escalation_failed}
        found = [f"Rows {what}: {count:,}." for what, count in counts.items() if count]
        return f"{' '.join(found)} To ask those again, run with {option}." if found else None


def _escalation_failed(response: DecisionResponse) -> bool:
    failed = RouteReason.TARGET_FAILED, RouteReason.NO_TIME_LEFT
    return response.path is not None and any(route.reason in failed for route in response.path.routes)


def _fell_back(response: DecisionResponse) -> bool:
    """Whether a call that gave no answer came before one that did. The routes cannot say: escalation rewrites them."""
    if (path := response.path) is None:
        return False
    is_hedged = any(route.reason is RouteReason.HEDGED for route in path.routes)
    calls = [call for call in path.calls if not (is_hedged and call.status is CallStatus.OVERTAKEN)]
    answered = [call.status is CallStatus.ANSWERED for call in calls]
    return False in answered and True in answered[answered.index(False) :]


def _is_degraded(outcome: Outcome) -> bool:
    result = outcome.result
    return isinstance(result, Failure) or _fell_back(result) or _escalation_failed(result)


class TableRun:
    """Labels one table. With no `client` nothing is asked, and with no `questions` each row has its own."""

    def __init__(
        self,
        client: DecisionClient | None,
        source: Source,
        questions: QuestionSet | None,
        progress: Progress,
        options: RunOptions,
        summary: Summary,
    ) -> None:
        self.summary = summary
        self._client = client
        self._source = source
        self._questions = questions
        self._progress = progress
        self.options = options
        self._to_ask = source.count if options.limit is None else min(options.limit, source.count)
        self._to_write = self._to_ask
        self._digest: Callable[[Row], bytes] = source.state_digest if options.by_state else source.digest
        if not isinstance(progress, ProgressFile):  # only a later run needs to recognise a row
            self._digest = lambda row: b""
        self._status = bytearray(source.count)
        self._meter = Meter(self._to_ask, options.prices)
        router = None if client is None else client.get_service(RoutingDecisionClient)
        self._primary_name = router.primary_name if router else None
        self._answer_types = answer_types(self._own_questions() if questions is None else [questions])

    def _own_questions(self) -> Iterator[QuestionSet]:
        for row in self._source.rows():
            try:
                if questions := own_questions(row.selected[QUESTIONS_COLUMN]):
                    yield questions
            except (ValueError, TypeError) as error:
                raise ValueError(f"{self._source.place(row)}: its questions cannot be read. {error}") from None

    def _request(self, row: Row) -> DecisionRequest:
        return request_of_row(row, self._source.selection, self._questions, self.options.json_state)

    async def resume(self) -> None:
        """Take the progress file, and count its answered rows. A file of other results is refused.

        A table counts as the same while every answered row is in its place, so failed rows may be mended and new
        ones added at the end.
        """
        source, progress = self._source, self._progress
        if not isinstance(progress, ProgressFile):
            return
        columns, options = source.selection.state, self.options
        progress.claim(job_parts(self._questions, self._client, columns, options.json_state, options.code_version))
        if options.by_state:
            progress.follow_rows(map(self._digest, islice(source.rows(), self._to_ask)))
        rows = enumerate(source.rows())
        async for number, digest in with_pauses(progress.answered_rows()):
            row = next((row for position, row in rows if position == number), None)
            if row is None or self._digest(row) != digest:
                differs = "has fewer rows" if row is None else f"has another row on {source.line_word} {row.line}"
                raise progress.other_results(f"{source.name} {differs}")
            saved = progress.answer(number, questions_of_row(row, self._questions))
            if self.options.retry_degraded and saved and _is_degraded(saved[1]):
                self._status[number] = _TO_ASK_AGAIN
            else:
                self._status[number] = _ANSWERED
                self._meter.resumed += number < self._to_ask
                with suppress(ValueError, TypeError):
                    progress.add_request(_request_key(self._request(row)), number)
            self.summary.saved += 1
            self._to_write = max(self._to_write, number + 1)  # a lower limit never drops answers from the output
        self.summary.resumed = self.summary.saved

    async def ask(self) -> None:
        """Ask for each row that has no answer. Identical requests are asked once."""
        if self._client is None or 0 < self._meter.resumed == self._to_ask:
            return
        options = self.options
        asker = Asker(self._client, self._calls(), self._save_result, self._meter, options.max_wait, options.tell)
        with self._meter.shown(options.progress_bar):
            await asker.run(max(1, min(options.concurrency, self._to_ask)))
        self.summary.stopped = asker.stopped

    def _calls(self) -> Iterator[list[Call]]:
        """The calls to make, in batches: preparing rows one at a time, between reads from sockets, is twice as slow."""
        source, selection = self._source, self._source.selection
        has_scopes = selection.decision_id is not None or selection.erasure_key is not None
        calls: list[Call] = []
        size = 0
        for number, row in enumerate(islice(source.rows(), self._to_ask)):
            if not number % ROWS_BETWEEN_PAUSES or size > _BYTES_AHEAD:
                yield calls
                calls, size = [], 0
            if self._status[number] == _ANSWERED:
                continue
            try:
                request, scope = self._request(row), scope_of_row(row, selection) if has_scopes else None
            except (ValueError, TypeError):  # `outcomes` meets the same error, and puts it in the row
                self._meter.failed += 1
                continue
            if self._progress.add_request(_request_key(request), number):
                calls.append(Call(number, self._digest(row), request, scope))
                size += len(request.encoded_state.data)
            else:
                self._meter.repeated += 1
        yield calls

    async def _save_result(self, call: Call, result: DecisionResponse | DecisionError, latency: float) -> None:
        failed = isinstance(result, DecisionError)
        self._meter.answered += not failed
        self._meter.failed += failed - (call.failed_at is not None)
        if isinstance(result, DecisionError):
            outcome = Outcome(Failure(str(result), result.kind), latency)
        else:
            outcome = Outcome(result, latency, None if result.path else self._primary_name)
        self._save(call.number, call.digest, outcome)
        await self._progress.commit()

    def _save(self, number: int, digest: bytes, outcome: Outcome) -> bool:
        """Keep an outcome, unless the row has a saved answer and this one is no better."""
        status = self._status[number]
        if status == _TO_ASK_AGAIN and _is_degraded(outcome):
            return False
        self._progress.save(number, digest, outcome)
        if isinstance(outcome.result, DecisionResponse):
            self._status[number] = _ANSWERED
            self.summary.saved += status == _UNANSWERED
        return True

    def layout(self) -> Layout:
        """The columns to add. A gateway may route too, so this is known only once the rows have been asked."""
        routed = self._primary_name is not None or self._progress.is_routed()
        names, options = self._source.columns.values(), self.options
        return Layout(names, self._answer_types, routed=routed, details=options.details, prices=options.prices)

    async def outcomes(self, all_cells: bool = False) -> AsyncIterator[tuple[Row, Outcome]]:
        """Each row with its outcome, in order."""
        source, summary = self._source, self.summary
        changed = ValueError(f"{source.name} changed while it was being read.")
        rows = source.rows(all_cells)
        async for number, row in with_pauses(enumerate(islice(rows, self._to_write))):
            found = self._saved(number, row)
            if found and found[0] != self._digest(row):
                raise changed
            outcome = found and found[1]
            if outcome is None or self._status[number] == _TO_ASK_AGAIN:
                outcome = await self._outcome_of_unasked(number, row, outcome)
            summary.rows += 1
            if isinstance(result := outcome.result, Failure):
                if number < self._to_ask:  # a row past the limit is written only to keep a later row's answer
                    summary.failed += 1
                    summary.first_failure = summary.first_failure or (
                        f"{source.line_word} {row.line} of the input: {result.message}"
                    )
            elif result.path:
                summary.fell_back += _fell_back(result)
                summary.escalation_failed += _escalation_failed(result)
            yield row, outcome
        if summary.rows < self._to_write or (summary.rows == source.count and next(rows, None)):
            raise changed
        await self._progress.commit()

    def _saved(self, number: int, row: Row) -> tuple[bytes, Outcome] | None:
        if self._status[number] == _UNANSWERED:
            return self._progress.failure(number)
        return self._progress.answer(number, questions_of_row(row, self._questions))

    async def _outcome_of_unasked(self, number: int, row: Row, saved: Outcome | None) -> Outcome:
        """Why a row was not asked, or else the outcome of the identical row that was."""
        try:
            request, scope = self._request(row), scope_of_row(row, self._source.selection)
        except (ValueError, TypeError) as error:
            return saved or Outcome(Failure(str(error)))
        first = self._progress.first_row(_request_key(request))
        if first is None or first == number or not (found := self._saved(first, row)):
            stopped = self.summary.stopped
            return saved or Outcome(Failure(f"Not asked, because {stopped}" if stopped else "Not asked yet."))
        result, _, answered_by = found[1]
        outcome = Outcome(result if isinstance(result, Failure) else result.replace(is_cached=True), None, answered_by)
        if self._client is None:
            return saved or outcome
        if scope is not None and not (saved and _is_degraded(outcome)):
            await self._record(request, scope, outcome.result)
        if not self._save(number, self._digest(row), outcome):
            return saved or outcome
        if scope is not None:  # or a later run would record it again, perhaps after its erasure
            await self._progress.commit()
        return outcome

    async def _record(self, request: DecisionRequest, scope: DecisionScope, result: DecisionResponse | Failure) -> None:
        """Give a repeated row its own record in the pipeline's decision log, with no call to a provider."""
        if self._client is None or (stage := self._client.get_service(RecordingDecisionClient)) is None:
            return
        known = (
            DecisionError(result.kind or DecisionErrorKind.HTTP, result.message)
            if isinstance(result, Failure)
            else result
        )
        with scope:
            await stage.record(request, known)


def _request_key(request: DecisionRequest) -> bytes:
    return (fingerprint(request) or b"")[:16]
