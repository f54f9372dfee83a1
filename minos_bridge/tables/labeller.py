"""Gets each row's answer, from the progress file or the client, and notices when nothing can be answered."""

import asyncio
import secrets
from dataclasses import dataclass, field
from typing import Any

from .._core.jsons import EncodedJson, dumps
from ..minos import DecisionClient, DecisionError, DecisionErrorKind, DecisionRequest, DecisionResponse, QuestionSet
from .meter import Meter
from .sources import Row
from .store import Store

FAILURES_BEFORE_CHECK = 8
"""After this many failed calls with no answer between them, one trial call decides whether the run goes on."""


class EveryCallFails(Exception):
    """The client fails whatever it is asked. The message is its error."""


@dataclass
class Labeller:
    """Answers rows, many at once."""

    client: DecisionClient
    questions: QuestionSet
    store: Store
    meter: Meter
    json_state: bool
    _failures: int = 0
    _check_at: int = FAILURES_BEFORE_CHECK
    _checking: asyncio.Lock = field(default_factory=asyncio.Lock)
    _fatal: Exception | None = None

    async def label(self, numbered: tuple[int, Row]) -> tuple[bytes, DecisionResponse | str]:
        """The row's digest, and its response or its error."""
        if self._checking.locked():
            async with self._checking:
                pass
        # An exception is seen only in its row's turn. Until then, no later row may be paid for.
        if self._fatal:
            raise self._fatal
        number, row = numbered
        try:
            digest = row.digest()
            kept = self.store.answer(number, digest, self.questions) if self.meter.resumed else None
            return digest, kept or await self._ask(number, digest, row)
        except Exception as error:
            self._fatal = error
            raise

    async def _ask(self, number: int, digest: bytes, row: Row) -> DecisionResponse | str:
        try:
            request = DecisionRequest(_state(row.state, self.json_state), self.questions)
        except (ValueError, TypeError) as error:
            self.meter.failed += 1
            return str(error)
        result = await self.client.evaluate(request)
        if isinstance(result, DecisionError):
            self.meter.failed += 1
            self._failures += 1
            if self._failures >= self._check_at and not (self._checking.locked() or self._fatal):
                await self._check()
            return str(result)
        self.meter.answered += 1
        self.meter.spent(result)
        self._failures, self._check_at = 0, FAILURES_BEFORE_CHECK
        await self.store.keep(number, digest, result)
        return result

    async def _check(self) -> None:
        # An error's kind does not say whose fault it is: an unknown model and an overlong row are both HTTP 400.
        async with self._checking:
            unseen_by_any_cache = f"Hello, this is a test ({secrets.token_hex(4)})."
            result = await self.client.evaluate(DecisionRequest(unseen_by_any_cache, self.questions))
        if isinstance(result, DecisionResponse):
            self.meter.spent(result)
        elif result.kind is not DecisionErrorKind.REFUSED and self._failures:
            raise EveryCallFails(str(result))
        self._check_at = max(2 * self._failures, FAILURES_BEFORE_CHECK)


def _state(cells: dict[str, Any], is_json: bool) -> object:
    if all(cell is None or (isinstance(cell, str) and not cell.strip()) for cell in cells.values()):
        raise ValueError(f"The row has nothing in {' or '.join(map(repr, cells))}, so it was not asked.")
    if len(cells) > 1:
        return cells
    (cell,) = cells.values()
    if is_json and isinstance(cell, str):
        try:
            return EncodedJson.parse(cell.encode())
        except ValueError as error:
            raise ValueError(f"The state is not JSON: {error}") from None
    return cell if isinstance(cell, str | dict | list) else dumps(cell).decode()
