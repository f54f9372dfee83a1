"""A Redis or Valkey server, for the cache and the limits. No fault of the server raises here.

Each event loop has one connection and, while there are commands, one task that sends all that are waiting as a
batch. So a burst of calls costs a few round trips, and a call that stops waiting never disturbs the connection.
The timeout is for each reply, not for the handshake as a whole or for the time spent behind other batches.
"""

import asyncio
import contextlib
import logging
import time
from collections import deque
from collections.abc import Sequence
from math import inf
from typing import TYPE_CHECKING, Any, TypeAlias

from .._core.checks import check_text
from .._core.imports import needs_extra
from .._core.loops import PerLoop

if TYPE_CHECKING:
    from redis.asyncio import Redis

Command: TypeAlias = Sequence[str | bytes | float]

PAUSE = 5.0
"""The seconds for which a server is left alone after it fails."""

_BATCH = 200
_TIMEOUTS_FOR_A_BATCH = 8  # a handshake has five round trips, and a server may drip


class _Connection:
    def __init__(self, redis: "Redis") -> None:
        self.redis = redis
        self.waiting: deque[tuple[Sequence[Command], asyncio.Future[Any]]] = deque()
        self.sender: asyncio.Task[None] | None = None


class RedisServer:
    """One server. `role` and `without` word its warnings: "{role} failed (...); {without}".

    Only commands that are `repeatable` are sent again after a timeout that a busy event loop may have caused.
    """

    def __init__(
        self, url: str, logger: logging.Logger, role: str, without: str, *, timeout: float, repeatable: bool = False
    ) -> None:
        with needs_extra("redis", f"{role}, which uses Redis or Valkey,"):
            from redis import exceptions
            from redis.asyncio import ConnectionPool, Redis
            from redis.asyncio.connection import parse_url
            from redis.asyncio.retry import Retry
            from redis.backoff import NoBackoff

        url = check_text(url, "redis_url")
        try:
            options: dict[str, Any] = {
                **parse_url(url.replace("valkey", "redis", 1) if url.startswith("valkey") else url),
                "decode_responses": False,  # the URL may be an application's, made for text
                "socket_timeout": timeout,
                "socket_connect_timeout": timeout,
                # A connection that the server closed while it was idle fails at its next use, and is no outage.
                "retry": Retry(NoBackoff(), 1, supported_errors=(exceptions.ConnectionError,)),
            }
            options.pop("timeout", None)  # a blocking pool's
            ConnectionPool(**options).make_connection()  # type: ignore[no-untyped-call]
        except (TypeError, ValueError, exceptions.RedisError):  # the library's message may quote part of the password
            raise ValueError(
                "redis_url must be a redis://, rediss://, valkey://, valkeys:// or unix:// URL, "
                "with its password percent-encoded and only options that the redis library knows."
            ) from None
        self._connections = PerLoop(lambda: _Connection(Redis.from_pool(ConnectionPool(**options))), self._close_one)
        self._timed_out = exceptions.TimeoutError
        self._logger, self._role, self._without = logger, role, without
        self._timeout, self._repeatable = timeout, repeatable
        self._paused_until: float | None = None
        self._quiet_until = -inf
        self._closed = False

    async def ask(self, *commands: Command, seconds: float | None = None) -> list[Any] | None:
        """The replies, or None if the server refuses a command, is down, or does not reply in `seconds`."""
        if self._closed or (seconds is not None and seconds <= 0):
            return None
        if self._paused_until is not None:
            if (now := time.monotonic()) < self._paused_until:
                return None
            self._paused_until = now + PAUSE  # this call finds out whether the server is back, and no other waits
        connection = self._connections.get()
        reply: asyncio.Future[list[Any] | None] = asyncio.get_running_loop().create_future()
        connection.waiting.append((commands, reply))
        if connection.sender is None or connection.sender.done():
            connection.sender = asyncio.create_task(self._send_all(connection))
        if seconds is not None:
            await asyncio.wait([reply], timeout=seconds)
            return None if reply.cancel() else reply.result()
        return await reply

    async def _send_all(self, connection: _Connection) -> None:
        waiting, batch = connection.waiting, []
        try:
            while waiting:
                batch = [waiting.popleft() for _ in range(min(len(waiting), _BATCH))]
                batch = [entry for entry in batch if not entry[1].done()]
                replies = iter(await self._send(connection.redis, [c for commands, _ in batch for c in commands]))
                self._paused_until = None
                for commands, reply in batch:
                    own: list[Any] | None = [next(replies) for _ in commands]
                    # The server is there, but has a key of another type, no memory, or is a read-only replica.
                    if refusal := next((item for item in own or () if isinstance(item, Exception)), None):
                        self.warn(f"{self._role} refused a command ({type(refusal).__name__}).")
                        own = None
                    if not reply.done():
                        reply.set_result(own)
        except Exception as error:
            if not self._closed:
                self._paused_until = time.monotonic() + PAUSE
                self.warn(f"{self._role} failed ({type(error).__name__}); {self._without}.")
        finally:
            for _, reply in (*batch, *waiting):
                if not reply.done():
                    reply.set_result(None)
            waiting.clear()

    async def _send(self, redis: "Redis", commands: list[Command], *, may_repeat: bool = True) -> list[Any]:
        pipeline = redis.pipeline(transaction=False)
        for command in commands:
            pipeline.execute_command(*command)
        began, cpu = time.monotonic(), time.process_time()
        try:
            async with asyncio.timeout(_TIMEOUTS_FOR_A_BATCH * self._timeout):
                replies: list[Any] = await pipeline.execute(raise_on_error=False)
                return replies
        except self._timed_out:
            # A loop that was busy or blocked may have left the reply unread.
            was_late = time.monotonic() - began > 1.5 * self._timeout or time.process_time() - cpu > self._timeout / 2
            if not (may_repeat and self._repeatable and was_late):
                raise
        return await self._send(redis, commands, may_repeat=False)

    def warn(self, message: str) -> None:
        """Log a warning, unless there has just been one."""
        if (now := time.monotonic()) >= self._quiet_until:
            self._quiet_until = now + PAUSE
            self._logger.warning(message)

    async def _close_one(self, connection: _Connection) -> None:
        if connection.sender is not None:
            connection.sender.cancel()
            await asyncio.wait([connection.sender])
        for _, reply in connection.waiting:  # a sender that had not begun
            if not reply.done():
                reply.set_result(None)
        with contextlib.suppress(Exception):
            async with asyncio.timeout(self._timeout):
                await connection.redis.aclose()

    async def aclose(self) -> None:
        """Close the connections. A call still in flight opens no other."""
        self._closed = True
        await self._connections.aclose()
