"""The entries that processes share through Redis or Valkey. No fault here fails a call."""

import asyncio
import contextlib
import logging
import math
import time
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

from ..._core.imports import needs_extra
from ..._core.loops import PerLoop
from ...minos import DecisionRequest, DecisionResponse
from .entry import decode, encode, key_for

if TYPE_CHECKING:
    from redis.asyncio import Redis

LOGGER = logging.getLogger("Minos.Caching")

MAX_SHARED_ENTRY_BYTES = 8 * 2**20
"""The largest entry that is written to Redis or read from it."""
MAX_CONNECTIONS = 32
"""The most connections to Redis from one event loop."""
PAUSE = 5.0
"""The seconds for which Redis is left alone after it fails."""

_SHARE_OF_TIME_LEFT = 0.25


class SharedCache:
    """One client's entries on one server."""

    def __init__(self, url: str, prefix: str, identity: bytes, expiration: float, timeout: float) -> None:
        with needs_extra("redis", "A cache shared through Redis or Valkey"):
            from redis.asyncio import BlockingConnectionPool, Redis
            from redis.asyncio.retry import Retry
            from redis.backoff import NoBackoff
            from redis.exceptions import RedisError, ResponseError

        if url.startswith("valkey"):
            url = url.replace("valkey", "redis", 1)

        def new_pool() -> BlockingConnectionPool:
            # `_ask` bounds the whole exchange, so the library needs no timers of its own.
            pool = BlockingConnectionPool.from_url(
                url, max_connections=MAX_CONNECTIONS, timeout=None, socket_timeout=None, socket_connect_timeout=None
            )
            # The URL may be an application's, made for text. A connection that the server closed while it was idle
            # fails at its next use, which says nothing of the server.
            pool.connection_kwargs.update(decode_responses=False, retry=Retry(NoBackoff(), 1))
            return pool

        try:
            new_pool().make_connection()  # type: ignore[no-untyped-call]
        except (TypeError, ValueError, RedisError):  # the library's message may quote a part of the password
            raise ValueError(
                "redis_url must be a redis://, rediss://, valkey://, valkeys:// or unix:// URL, "
                "with its password percent-encoded and only options that the redis library knows."
            ) from None
        self._clients = PerLoop(lambda: Redis.from_pool(new_pool()), self._close_one)
        self._refusal = ResponseError
        self._prefix = prefix.encode()
        self._identity = identity
        self._expiration = expiration
        self._timeout = timeout
        self._paused_until: float | None = None
        self._quiet_until = -math.inf
        self._silence = 0.0
        self._last_reply = -math.inf
        self._closed = False

    async def get(self, fingerprint: bytes, request: DecisionRequest) -> tuple[DecisionResponse, float] | None:
        """The stored response, and the seconds for which it is still good."""
        key = key_for(self._identity, fingerprint)
        name = self._prefix + key

        def read(redis: "Redis") -> Awaitable[Any]:
            both = redis.pipeline(transaction=False)
            both.getrange(name, 0, MAX_SHARED_ENTRY_BYTES)
            both.pttl(name)
            return both.execute()

        stored, milliseconds_left = await self._ask(read, request.deadline) or (b"", 0)
        if not stored:
            return None
        try:
            response, lifetime = decode(key, stored, request.questions)
        except ValueError:
            self._warn("The shared cache holds a corrupt entry, which is ignored.")
            return None
        # The server's own countdown gives the entry's age, so no two clocks have to agree.
        left = milliseconds_left / 1000 - max(0.0, lifetime - self._expiration)
        return (response, min(left, self._expiration)) if left > 0 else None

    async def put(self, fingerprint: bytes, response: DecisionResponse, deadline: float | None) -> None:
        """Store the response. The caller waits, because a loop that has served a blocking call stops turning."""
        key = key_for(self._identity, fingerprint)
        stored = encode(key, response, self._expiration)
        if len(stored) <= MAX_SHARED_ENTRY_BYTES:
            lifetime = math.ceil(self._expiration * 1000)
            await self._ask(lambda redis: redis.set(self._prefix + key, stored, px=lifetime), deadline)

    async def _ask(self, command: Callable[["Redis"], Awaitable[Any]], deadline: float | None) -> Any:
        """The server's reply, or None if it gives none in time."""
        now = time.monotonic()
        allowed = self._timeout if deadline is None else min(self._timeout, (deadline - now) * _SHARE_OF_TIME_LEFT)
        if allowed <= 0 or self._closed:
            return None
        if self._paused_until is not None:
            if now < self._paused_until:
                return None
            self._paused_until = now + PAUSE  # this call finds out whether the server is back, and no other waits
        try:
            async with asyncio.timeout(allowed):
                reply = await command(self._clients.get())
        except self._refusal as error:  # the server is there: a key of another type, no memory, a read-only replica
            self._warn(f"The shared cache refused a command ({type(error).__name__}).")
            reply = None
        except Exception as error:
            if isinstance(error, TimeoutError) and self._last_reply > now:  # it only queued behind other calls
                return None
            # One call that a near deadline hurried proves nothing about the server, but a run of them does.
            self._silence += allowed if isinstance(error, TimeoutError) else self._timeout
            if self._silence >= self._timeout and not self._closed:
                self._paused_until = time.monotonic() + PAUSE
                self._warn(f"The shared cache failed ({type(error).__name__}); calls go on without it.")
            return None
        self._paused_until, self._silence, self._last_reply = None, 0.0, time.monotonic()
        return reply

    def _warn(self, message: str) -> None:
        if (now := time.monotonic()) >= self._quiet_until:
            self._quiet_until = now + PAUSE
            LOGGER.warning(message)

    async def _close_one(self, redis: "Redis") -> None:
        with contextlib.suppress(Exception):
            async with asyncio.timeout(self._timeout):
                await redis.aclose()

    async def aclose(self) -> None:
        """Close the connections. A call still in flight opens no other."""
        self._closed = True
        await self._clients.aclose()
