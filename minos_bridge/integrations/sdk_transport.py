"""An SDK client as the transport of the HTTP client, which then checks, times and closes its calls like any other."""

from collections import deque
from functools import partial
from math import isfinite
from typing import Any

from ..minos import DecisionError, DecisionErrorKind
from ..providers.lending import Pools, reply_of
from ..providers.threads import Workers
from ..providers.transport import Failed, Reply
from ..wires import Secrets, Wire
from ..wires.masking import credentials
from .borrowing import Loan
from .sdk import Sdk

_KEPT_KEYS = 1024


class SdkTransport:
    """Sends through the SDK, within `timeout`. The SDK's own shorter timeouts stand, unless `replaces_timeout`."""

    def __init__(self, sdk: Sdk, wire: Wire, timeout: float, replaces_timeout: bool) -> None:
        self._sdk = sdk
        wire.secrets = keys = _Keys()
        self.loan = loan = Loan(sdk, keys.note)
        keys.fixed = [
            *sdk.keys(),
            *credentials(sdk.headers or {}),
            *credentials(loan.http.headers if loan.http else {}),
        ]
        left_alone = sdk.is_async and sdk.timeout is None and not replaces_timeout
        self._timeout = None if left_alone else _capped(None if replaces_timeout else sdk.timeout, timeout)

    def target(self, url: str, headers: dict[str, str]) -> dict[str, str]:
        """The headers that the wire adds. The SDK knows the URL, and writes the usual headers in its own way."""
        return {name: value for name, value in headers.items() if "typesafe" in name.lower()}

    def open(self) -> "_Calls":
        """The SDK on the running loop."""
        return _Calls(self._sdk, *self.loan.open(), self._timeout)


class _Calls:
    def __init__(self, sdk: Sdk, client: Any, pools: Pools | None, timeout: Any) -> None:
        self._sdk, self._client, self._pools, self._timeout = sdk, client, pools, timeout
        # Even a blocking call uses a thread: on the caller's own, no deadline or close could cut the SDK short.
        self._workers = None if sdk.is_async else Workers()

    async def send(self, target: dict[str, str], body: bytes | None, resend: bool = True) -> Reply:
        """Make one attempt. Nothing is sent again: only the SDK knows which connection it used."""
        sdk = self._sdk
        try:
            if self._workers is None:
                result = await sdk.call(self._client, target, body, self._timeout)
            else:
                result = await self._workers.run(partial(sdk.call, self._client, target, body, self._timeout))
        except Exception as error:
            outcome = sdk.failure(error) or _let_through(error)
            if outcome is None:
                raise
        else:
            outcome = sdk.reply(result)
        if isinstance(outcome, DecisionError):
            raise Failed(outcome)  # outside the handler: the SDK's exception holds the request, key and all
        return outcome

    async def aclose(self) -> None:
        """Free the threads and the connections. The user's client stays open."""
        if self._workers is not None:
            self._workers.close()
        if self._pools is not None:
            await self._pools.aclose()


def _let_through(error: Exception) -> Reply | DecisionError | None:
    """What an SDK does not catch: a status that a hook or a retrying transport raised, and TLS or socket faults."""
    if isinstance(error, OSError):
        kind = DecisionErrorKind.TIMEOUT if isinstance(error, TimeoutError) else DecisionErrorKind.NETWORK
        return DecisionError(kind, str(error) or type(error).__name__)
    return reply_of(error.response) if type(error).__name__ == "HTTPStatusError" else None  # type: ignore[attr-defined]


def _capped(own: Any, most: float) -> Any:
    """The SDK's timeout with no phase longer than `most`, so that an abandoned call ends too. None for no limit."""

    def cap(seconds: float | None) -> float | None:
        least = most if seconds is None else min(seconds, most)
        return least if isfinite(least) else None

    if hasattr(own, "as_dict"):
        return type(own)(**{phase: cap(seconds) for phase, seconds in own.as_dict().items()})
    return cap(own)


class _Keys(Secrets):
    """The credentials to mask. One from a function or a token service is known only once it has been sent."""

    def __init__(self) -> None:
        super().__init__()
        self.fixed: list[str | None] = []
        self._sent: deque[str] = deque(maxlen=_KEPT_KEYS)

    def note(self, request: Any) -> None:
        for each in credentials(request.headers):
            if each not in self.fixed and each not in self._sent.copy():
                self._sent.append(each)

    def mask(self, item: Any) -> Any:
        return Secrets([*self.fixed, *self._sent.copy()]).mask(item)
