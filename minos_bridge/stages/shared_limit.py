"""Lets processes share a rate limit or a spend limit through Redis or Valkey."""

import asyncio
import logging
import os
import time
import weakref
from collections.abc import Awaitable, Callable, Sequence
from hashlib import sha256

from .._core.checks import check_text
from .._core.jsons import dumps
from .base import DelegatingDecisionClient
from .redis import RedisServer

LOGGER = logging.getLogger("Minos.Limits")

_HEARTBEAT_SECONDS = 2.0
_LIMITS_TIMEOUT = 1.0
_LEAST_WAIT = 0.1  # for a reply, even past a deadline, since a command that nobody waits for is not sent

# The start of every script. `reply` puts the number of processes first.
# KEYS: the limit's state, its live processes, its calls in flight.
_PRELUDE = """
local clock = redis.call('TIME')
local now = clock[1] + clock[2] / 1e6
local function reply(...)
  local items = {redis.call('ZCARD', KEYS[2])}
  for _, number in ipairs({...}) do items[#items + 1] = string.format('%.17g', number) end
  return items
end
"""
_JOIN = """
redis.call('ZREMRANGEBYSCORE', KEYS[2], '-inf', now - 15)
redis.call('ZADD', KEYS[2], now, ARGV[1])
redis.call('EXPIRE', KEYS[2], 60)
return reply()
"""


_least_processes = 1


def expect_processes(count: int) -> None:
    """Say that this process is one of `count`, so that its limits take a share even if Redis is never reached."""
    global _least_processes
    _least_processes = count


def limits_server(url: str) -> RedisServer:
    """A server for limits. Several stages may be given one as their `redis_url`; whoever made it closes it."""
    without = "each process goes on with its share of the rate and of what was left to spend"
    return RedisServer(url, LOGGER, "The store of shared limits", without, timeout=_LIMITS_TIMEOUT)


class SharedLimit:
    """One limit's keys on a server, and the number of processes that share it.

    Limits with the same `name` and `kind` have the same keys. After `join`, a heartbeat keeps this process counted
    and awaits `refresh`, until the stage is closed or garbage-collected. So `refresh` must not refer to the stage.
    """

    def __init__(
        self,
        stage: DelegatingDecisionClient,
        server: "str | RedisServer",
        name: str | None,
        kind: Sequence[object],
        refresh: Callable[[], Awaitable[object]],
    ) -> None:
        self._owns_server = not isinstance(server, RedisServer)
        self._server = server if isinstance(server, RedisServer) else limits_server(server)
        provider = stage.metadata and (stage.metadata.provider_name, stage.metadata.endpoint)
        digest = sha256(dumps([provider if name is None else check_text(name, "name"), kind])).hexdigest()[:32]
        self._keys = [f"minos:limit:1:{digest}{suffix}" for suffix in ("", ":processes", ":calls")]
        self.processes = _least_processes
        self._stage = weakref.ref(stage)
        self._refresh = refresh
        self._pid = 0

    def join(self) -> None:
        """Count this process among those that share the limit, unless it already is. A forked child is another."""
        if self._pid != os.getpid() and (stage := self._stage()) is not None:
            self._pid, self.member = os.getpid(), os.urandom(8).hex()
            stage.spawn(self._heartbeat(), grace=0)

    async def run(self, script: str, *arguments: str | float, deadline: float | None = None) -> list[float] | None:
        """The numbers that the script gives to `reply`, or None while the server is down or too slow."""
        self.join()
        seconds = None if deadline is None else min(max(deadline - time.monotonic(), _LEAST_WAIT), 3600)
        command = "EVAL", _PRELUDE + script, len(self._keys), *self._keys, *arguments
        replies = await self._server.ask(command, seconds=seconds)
        if replies is None:
            return None
        self.processes = max(_least_processes, replies[0][0])
        return [float(number) for number in replies[0][1:]]

    async def _heartbeat(self) -> None:
        while self._stage() is not None:
            if await self.run(_JOIN, self.member) is not None:
                await self._refresh()
            await asyncio.sleep(_HEARTBEAT_SECONDS)
        if self._owns_server:
            await self._server.aclose()

    async def aclose(self) -> None:
        """Leave the limit to the other processes."""
        await self._server.ask(("ZREM", self._keys[1], self.member))
        if self._owns_server:
            await self._server.aclose()
