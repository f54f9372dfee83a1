"""A caller's httpx or httpx2 client, lent to one event loop. All that we assume of their private parts is here."""

import copy
import sys
from collections.abc import Callable, Collection
from http.cookiejar import CookieJar, DefaultCookiePolicy
from types import ModuleType
from typing import Any

from .transport import Reply

_POOL_STATE = ("_connections", "_requests", "_optional_thread_lock")
_POOL_SETTINGS = ("_proxy_headers", "_proxy_auth", "_socket_options")
_HOLDERS: Any = (Collection, Callable)


def library_of(client: object) -> ModuleType | None:
    """httpx or httpx2, if this is a client of one. Neither is imported to find out."""
    loaded = filter(None, map(sys.modules.get, ("httpx", "httpx2")))
    return next((each for each in loaded if isinstance(client, each.Client | each.AsyncClient)), None)


class Pools:
    """Empty twins of a lent client's connection pools: an httpx pool belongs to one event loop and one process.

    Only httpx's own transports, laid out as expected, get a twin. Anything else is shared as it is.
    """

    def __init__(self, lent: Any) -> None:
        self._lent = lent
        self._library: Any = library_of(lent)
        self._twins: dict[Any, Any] = {}

    def lend(self) -> tuple[Any, list[Any]]:
        """A shallow copy of the client as it is now, on these pools; and the parts that it shares with the client."""
        lent = self._lent
        client = copy.copy(lent)
        # The classes of openai and Google close a client as it is dropped, and a copy owns nothing.
        client.close, client.aclose = _leave_open, _aleave_open
        jar = CookieJar(_NoNewCookies())
        for cookie in lent.cookies.jar:
            jar.set_cookie(cookie)
        client.cookies = jar
        if "send" in vars(lent) or not vars(lent).keys() >= {"_transport", "_mounts"}:
            return client, [lent]
        client._transport = self._twin(lent._transport)
        client._mounts = {pattern: self._twin(each) for pattern, each in lent._mounts.items()}
        parts = lent._transport, *lent._mounts.values()
        twins = client._transport, *client._mounts.values()
        return client, [part for part, twin in zip(parts, twins, strict=True) if part is twin and part is not None]

    def _twin(self, transport: Any) -> Any:
        stock = type(transport) in (self._library.AsyncHTTPTransport, self._library.HTTPTransport)
        if not stock or vars(transport).keys() != {"_pool"}:
            return transport
        if transport not in self._twins:
            if not _is_known(transport._pool):
                return transport
            twin = self._twins[transport] = copy.copy(transport)
            twin._pool = pool = copy.copy(transport._pool)
            vars(pool).update({name: type(getattr(pool, name))() for name in _POOL_STATE})
        return self._twins[transport]

    async def aclose(self) -> None:
        """Close the twins' connections."""
        for twin in list(self._twins.values()):
            if isinstance(twin, self._library.AsyncHTTPTransport):
                await twin.aclose()
            else:
                twin.close()


class _NoNewCookies(DefaultCookiePolicy):
    """Sends the cookies that the caller set, and keeps none of a server's."""

    def set_ok(self, cookie: object, request: object) -> bool:
        return False


def _leave_open() -> None:
    pass


async def _aleave_open() -> None:
    pass


def _is_known(pool: object) -> bool:
    """Whether the pool keeps its connections where they are expected, and has no other place to keep any."""
    members = vars(pool)
    holders = {name for name, each in members.items() if isinstance(each, _HOLDERS) and not isinstance(each, str)}
    return members.keys() >= {*_POOL_STATE} and holders <= {*_POOL_STATE, *_POOL_SETTINGS}


def socket_path(client: Any) -> str | None:
    """The Unix socket that the client connects to, whatever the URL."""
    return getattr(getattr(getattr(client, "_transport", None), "_pool", None), "_uds", None)


def first_values(headers: Any) -> dict[str, str]:
    """httpx headers by lower-case name. Of a repeated one the first counts, as with aiohttp; httpx would join them."""
    return dict(reversed(headers.multi_items()))


def reply_of(response: Any) -> Reply:
    """A response's parts. One that a hook raised before its body was read has an empty body."""
    try:
        content = response.content
    except RuntimeError:  # either library's ResponseNotRead
        content = b""
    return response.status_code, first_values(response.headers), content
