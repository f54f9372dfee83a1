"""The gateway as an ASGI app: access checks and capacity limits around each caller's endpoint."""

import asyncio
import logging
import os
import sys
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import AsyncExitStack, suppress
from importlib import import_module
from traceback import format_tb

from .._core.checks import check_integer, check_number, check_sequence_of
from .._core.closing import Closeable
from ..minos import DecisionClient
from ..providers.transport import create_transport
from ..stages.costs import PriceList, Prices
from ..stages.redis import RedisServer
from ..stages.shared_limit import limits_server
from .access import Access, key_hashes
from .bodies import MAX_BODY_BYTES, too_large
from .callers import Caller, CallerEndpoint, build_limits, unnamed_callers
from .capacity import MAX_BYTES_IN_FLIGHT, Capacity, InFlightRequest, Message, Receive, Share, StallMonitor
from .demands import Demands
from .endpoint import HEALTH_PATH, check_get, health
from .metrics import METRICS_PATH, Metrics
from .models import Models
from .reply import Rejection, Reply

MAX_IN_FLIGHT = 1024
"""The default for the most requests that one worker serves at once."""

READ_TIMEOUT = 10.0
"""The default for the seconds that a request's head may take, and that its body or its reply may stall."""

Send = Callable[[Message], Awaitable[None]]

_log = logging.getLogger("minos_bridge.server")


def create_app(
    client: DecisionClient,
    *,
    pipelines: Mapping[str, DecisionClient] | None = None,
    models: Iterable[str] = (),
    aliases: Mapping[str, str] | None = None,
    pass_members: Iterable[str] = (),
    keys: Iterable[str] | None = None,
    callers: Iterable[Caller] = (),
    owner_keys: Iterable[str] | None = None,
    allow_anyone: bool = False,
    redis_url: str | None = None,
    prices: "PriceList | None" = None,
    metrics_folder: str | os.PathLike[str] | None = None,
    max_in_flight: int = MAX_IN_FLIGHT,
    read_timeout: float = READ_TIMEOUT,
    close_clients: bool = False,
) -> "Gateway":
    """An ASGI app that serves `client`, to run on its own or to mount in FastAPI or Starlette.

    `pipelines`, `models`, `aliases` and `pass_members` are as for `Endpoint`. A request needs a key of one of
    `callers`, or one of `keys`, each of which is a caller with no limits. With neither, only programs on this machine
    are answered, unless `allow_anyone` is set, for a site that checks callers itself. `owner_keys` open `/metrics`.

    Processes share the callers' limits through `redis_url`, and their metrics through `metrics_folder`. `prices` gives
    the cost of calls whose provider reports none. With `close_clients`, the app closes itself and the clients when the
    server stops; a mounted app is not told of that.
    """
    named = [*check_sequence_of(Caller, callers, "callers"), *(() if keys is None else unnamed_callers(keys))]
    if allow_anyone and named:
        raise ValueError("Give keys and callers, or allow_anyone, not both.")
    if len(hashes := {caller.name: caller.keys for caller in named}) < len(named):
        raise ValueError("Two callers have the same name.")
    if check_integer(max_in_flight, "max_in_flight") < 1:
        raise ValueError("max_in_flight must be at least 1.")
    if not check_number(read_timeout, "read_timeout") > 0:
        raise ValueError("read_timeout must be more than 0 seconds.")
    access = Access(hashes, () if owner_keys is None else key_hashes(owner_keys, "owner_keys"), allow_anyone)
    served, demands = Models(client, pipelines or {}, models, aliases or {}, any_name=False), Demands(pass_members)
    redis, price_list = None if redis_url is None else limits_server(redis_url), Prices(prices)
    capacity, metrics = Capacity(max_in_flight, MAX_BYTES_IN_FLIGHT), Metrics(served.pipelines, price_list)

    def endpoint_for(caller: Caller) -> CallerEndpoint:
        try:
            own = served if caller.pipelines is None else served.restricted_to([*caller.pipelines])
        except ValueError as error:
            raise ValueError(f"The caller {caller.name!r}: {error}") from None
        limits = build_limits(caller, redis, price_list)
        return CallerEndpoint(caller.name, own, demands, limits, Share(capacity, len(named) > 1), metrics)

    # The nameless endpoint serves a gateway without keys, and counts the requests that have no valid one.
    nameless = CallerEndpoint(None, served, demands, None, Share(capacity, False), metrics)
    endpoints = {endpoint.name: endpoint for endpoint in (nameless, *map(endpoint_for, named))}
    metrics.start(metrics_folder)
    _import_ahead()
    return Gateway(access, served, endpoints, metrics, StallMonitor(read_timeout), redis, close_clients)


class Gateway(Closeable):
    """The ASGI app that `create_app` gives. Closing it closes the callers' limits, and the clients if it owns them."""

    def __init__(
        self,
        access: Access,
        models: Models,
        endpoints: Mapping[str | None, CallerEndpoint],
        metrics: Metrics,
        monitor: StallMonitor,
        redis: RedisServer | None,
        owns_clients: bool,
    ) -> None:
        self._access, self._models, self._endpoints, self._metrics = access, models, endpoints, metrics
        self._monitor, self._redis, self._owns_clients = monitor, redis, owns_clients

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        """Serve one ASGI connection."""
        if scope["type"] != "http":
            await (self._lifespan(receive, send) if scope["type"] == "lifespan" else send({"type": "websocket.close"}))
            return
        headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in scope["headers"]}
        method, path, mount = scope["method"], scope["path"], scope.get("root_path")
        if mount and path.startswith(mount + "/"):
            path = path[len(mount) :]
        endpoint, is_probe = self._endpoints[None], path in (HEALTH_PATH, METRICS_PATH)
        try:
            self._access.check_origin(headers, (peer := scope.get("client")) and peer[0])
            if is_probe:
                reply = await self._probe(method, path, headers)
            else:
                endpoint = self._endpoints[self._access.caller(headers)]
                reply = await self._reply(endpoint, method, path, headers, receive)
        except Rejection as rejection:
            reply = rejection.reply
        except Exception as error:
            where = "".join(format_tb(error.__traceback__))  # without its text, which may quote the state or a key
            _log.error("The pipeline raised %s, where it should return an error:\n%s", type(error).__name__, where)
            reply = Rejection(500, "The gateway's pipeline failed. Its log says where.", x_should_retry="false").reply
        if not is_probe:
            endpoint.requests.count(reply.status)
        head = [(name.encode(), value.encode()) for name, value in reply.headers.items()]
        head.append((b"content-length", b"%d" % len(reply.body)))
        await send({"type": "http.response.start", "status": reply.status, "headers": head})
        await send({"type": "http.response.body", "body": reply.body})

    async def _probe(self, method: str, path: str, headers: Mapping[str, str]) -> Reply:
        check_get(method, path)
        if path == HEALTH_PATH:
            return health(self._models)
        self._access.check_owner(headers)
        return await asyncio.to_thread(self._metrics.reply)

    async def _reply(
        self, endpoint: CallerEndpoint, method: str, path: str, headers: Mapping[str, str], receive: Receive
    ) -> Reply:
        if method != "POST":
            return await endpoint.handle(method, path, headers, b"")
        length = headers.get("content-length", "")
        if length.isdecimal() and (len(length) > 20 or int(length) > MAX_BODY_BYTES):
            raise too_large()
        request = InFlightRequest(endpoint.share, self._monitor, receive)
        try:
            return await endpoint.post(path, headers, await request.body(), request.reserve)
        finally:
            request.close()

    async def _lifespan(self, receive: Receive, send: Send) -> None:
        end: dict[str, str] = {"type": "lifespan.shutdown.complete"}
        try:
            await receive()
            await send({"type": "lifespan.startup.complete"})
            await receive()
        finally:
            try:
                if self._owns_clients:
                    await self.aclose()
            except OSError as error:  # such as a decision log's full disk
                message = f"The gateway's clients did not close cleanly: {error}"
                end = {"type": "lifespan.shutdown.failed", "message": message}
        await send(end)

    async def _release(self) -> None:
        self._metrics.stop()
        limits = [endpoint.limits for endpoint in self._endpoints.values()]
        async with AsyncExitStack() as stack:  # last in, first out: the limits need Redis until they are closed
            for resource in (self._redis, *limits, *(self._models.pipelines.values() if self._owns_clients else ())):
                if resource is not None:
                    stack.push_async_callback(resource.aclose)


def _import_ahead() -> None:
    """Import what the first callers would wait for, which takes a third of a second. Nothing is sent."""
    create_transport("http://localhost").target("http://localhost", {})  # which imports aiohttp
    for module in ("python_multipart", "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"):
        with suppress(ImportError):  # a request that needs it is told which extra to install
            import_module(module)
