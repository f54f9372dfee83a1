"""Stands between a target's client and its endpoint, to see each exchange or to answer from a fixture."""

import re
import time

import httpx

from ..providers.network import DefaultTransport
from ..providers.over_httpx import HttpxTransport
from ..providers.transport import NoResponse, Transport, UnreadableBody
from ..wires import Secrets
from .fixtures import Fixture
from .observation import Exchange
from .probes import BAD_KEY

MAX_PROBE_RESPONSE_BYTES = 2**20
"""The largest response to a probe. A real one is under a kilobyte."""

INVALID_KEY = "invalid-key-from-minos-bridge-conformance"

_KEY_HEADER = re.compile(r"(?<!^proxy-)authorization$|(?<!^idempotency-)key$|(token|secret|auth|password)$")
_OTHER_CREDENTIAL = re.compile("authorization|cookie|key|token|secret|passw|credential|signature")
_SET_BY_TRANSPORT = ("host", "connection", "content-length", "content-encoding", "transfer-encoding")


class Tap(httpx.AsyncBaseTransport):
    """The transport of the client that a target is lent. It sends as `connect` would, or through `http_client`."""

    def __init__(self, fixture: Fixture | None, http_client: object) -> None:
        self._fixture = fixture
        self._lent = None if http_client is None else HttpxTransport(http_client, float("inf"))
        self._credentials: set[str] = set()
        self.saw_a_key = False
        self.start("")

    def start(self, probe: str) -> None:
        """Begin a probe."""
        self._probe = probe
        self.exchanges: list[Exchange] = []
        self.requests = 0
        self.unanswered = False

    @property
    def secrets(self) -> Secrets:
        """Every credential that the client has sent."""
        return Secrets(self._credentials)

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        """Send the request, with an invalid key for `bad-key`, and note the exchange."""
        headers = {name: text for name, text in request.headers.items() if name not in _SET_BY_TRANSPORT}
        self._credentials.update(text for name, text in request.url.params.items() if _OTHER_CREDENTIAL.search(name))
        for name, text in headers.items():
            scheme = text[: text.find(" ") + 1] if name.endswith("authorization") else ""
            secret = text.removeprefix(scheme)
            if _KEY_HEADER.search(name) or _OTHER_CREDENTIAL.search(name):
                self._credentials.add(secret)
            if _KEY_HEADER.search(name) and secret:
                self.saw_a_key = True
                if self._probe == BAD_KEY.id:
                    headers[name] = scheme + INVALID_KEY
        self.requests += 1
        self.unanswered = True
        body = await request.aread()
        if self._fixture is None:
            exchange = await self._send(str(request.url), headers | {"accept-encoding": "gzip"}, body)
        else:
            exchange = self._fixture.exchange(self._probe).to_exchange(body)
        self.unanswered = False
        self.exchanges.append(exchange)
        kept = [(k.encode(), v.encode()) for k, v in exchange.headers.items() if k not in _SET_BY_TRANSPORT]
        return httpx.Response(exchange.status, headers=kept, content=exchange.body)

    async def _send(self, url: str, headers: dict[str, str], body: bytes) -> Exchange:
        transport: Transport = self._lent or DefaultTransport(url)
        connections = transport.open()
        try:
            status, received, data = await connections.send(transport.target(url, headers), body)
        except (NoResponse, UnreadableBody) as error:
            raise httpx.TransportError(str(error)) from None
        finally:
            await connections.aclose()
        if len(data) > MAX_PROBE_RESPONSE_BYTES:
            raise httpx.TransportError(f"The response is larger than {MAX_PROBE_RESPONSE_BYTES // 2**20} MiB")
        # A header's bytes that are not UTF-8 arrive as lone surrogates.
        texts = {_whole(name).lower(): _whole(received[name]) for name in received}
        return Exchange(body, status, texts, data, time.time())


def _whole(text: str) -> str:
    return text.encode(errors="replace").decode()
