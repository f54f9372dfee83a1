"""The gateway as an ASGI app: access checks and capacity limits around the endpoint."""

import logging
import sys
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from importlib import import_module
from traceback import format_tb

from .._core.checks import check_integer, check_number
from ..minos import DecisionClient
from ..providers.transport import create_transport
from .access import Access
from .bodies import MAX_BODY_BYTES, too_large
from .capacity import MAX_BYTES_IN_FLIGHT, Capacity, InFlightRequest, Message, Receive, StallMonitor
from .endpoint import HEALTH_PATH, Endpoint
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
    allow_anyone: bool = False,
    max_in_flight: int = MAX_IN_FLIGHT,
    read_timeout: float = READ_TIMEOUT,
    close_clients: bool = False,
) -> "Gateway":
    """An ASGI app that serves `client`, to run on its own or to mount in FastAPI or Starlette.

    `pipelines`, `models`, `aliases` and `pass_members` are as for `Endpoint`. With `keys`, a caller needs one of them;
    without, only programs on this machine are answered. `allow_anyone` turns both checks off, for an app that has its
    own in front. `close_clients` closes the clients when the server stops; a mounted app is not told of that.
    """
    if allow_anyone and keys is not None:
        raise ValueError("Give keys or allow_anyone, not both.")
    if check_integer(max_in_flight, "max_in_flight") < 1:
        raise ValueError("max_in_flight must be at least 1.")
    if not check_number(read_timeout, "read_timeout") > 0:
        raise ValueError("read_timeout must be more than 0 seconds.")
    endpoint = Endpoint(client, pipelines=pipelines, models=models, aliases=aliases, pass_members=pass_members)
    owned = endpoint.pipelines if close_clients else []
    _import_ahead()
    access = None if allow_anyone else Access(keys)
    return Gateway(endpoint, access, Capacity(max_in_flight, MAX_BYTES_IN_FLIGHT), StallMonitor(read_timeout), owned)


@dataclass(eq=False, repr=False)
class Gateway:
    """The ASGI app that `create_app` gives."""

    _endpoint: Endpoint
    _access: Access | None
    _capacity: Capacity
    _monitor: StallMonitor
    _owned: list[DecisionClient]

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        """Serve one ASGI connection."""
        if scope["type"] != "http":
            await (self._lifespan(receive, send) if scope["type"] == "lifespan" else send({"type": "websocket.close"}))
            return
        try:
            reply = await self._reply(scope, receive)
        except Rejection as rejection:
            reply = rejection.reply
        except Exception as error:
            where = "".join(format_tb(error.__traceback__))  # without its text, which may quote the state or a key
            _log.error("The pipeline raised %s, where it should return an error:\n%s", type(error).__name__, where)
            reply = Rejection(500, "The gateway's pipeline failed. Its log says where.", x_should_retry="false").reply
        headers = [(name.encode(), value.encode()) for name, value in reply.headers.items()]
        headers.append((b"content-length", b"%d" % len(reply.body)))
        await send({"type": "http.response.start", "status": reply.status, "headers": headers})
        await send({"type": "http.response.body", "body": reply.body})

    async def _lifespan(self, receive: Receive, send: Send) -> None:
        async with AsyncExitStack() as stack:
            for client in self._owned:
                stack.push_async_callback(client.aclose)
            await receive()
            await send({"type": "lifespan.startup.complete"})
            await receive()
        await send({"type": "lifespan.shutdown.complete"})

    async def _reply(self, scope: Message, receive: Receive) -> Reply:
        headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in scope["headers"]}
        method, path, mount = scope["method"], scope["path"], scope.get("root_path")
        if mount and path.startswith(mount + "/"):
            path = path[len(mount) :]
        if self._access is not None:
            self._access.check(headers, (peer := scope.get("client")) and peer[0], path != HEALTH_PATH)
        if method != "POST" or path == HEALTH_PATH:
            return await self._endpoint.handle(method, path, headers, b"")
        length = headers.get("content-length", "")
        if length.isdecimal() and (len(length) > 20 or int(length) > MAX_BODY_BYTES):
            raise too_large()
        request = InFlightRequest(self._capacity, self._monitor, receive)
        try:
            return await self._endpoint.handle(method, path, headers, await request.body(), request.reserve)
        finally:
            request.close()


def _import_ahead() -> None:
    """Import what the first callers would wait for, which takes a third of a second. Nothing is sent."""
    create_transport("http://localhost").target("http://localhost", {})  # which imports aiohttp
    for module in ("python_multipart", "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"):
        with suppress(ImportError):  # a request that needs it is told which extra to install
            import_module(module)
