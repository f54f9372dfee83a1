"""The entries that processes share through Redis or Valkey. No fault here fails a call."""

import logging
import math
import time

from ...minos import DecisionRequest, DecisionResponse
from ..redis import RedisServer
from .entry import decode, encode, key_for

LOGGER = logging.getLogger("Minos.Caching")

MAX_SHARED_ENTRY_BYTES = 8 * 2**20
"""The largest entry that is written to Redis or read from it."""

_SHARE_OF_TIME_LEFT = 0.25


class SharedCache:
    """One client's entries on one server."""

    def __init__(self, url: str, prefix: str, identity: bytes, expiration: float, timeout: float) -> None:
        self._server = RedisServer(
            url, LOGGER, "The shared cache", "calls go on without it", timeout=timeout, repeatable=True
        )
        self._prefix = prefix.encode()
        self._identity = identity
        self._expiration = expiration

    async def get(self, fingerprint: bytes, request: DecisionRequest) -> tuple[DecisionResponse, float] | None:
        """The stored response, and the seconds for which it is still good."""
        key = key_for(self._identity, fingerprint)
        name = self._prefix + key
        commands = ("GETRANGE", name, 0, MAX_SHARED_ENTRY_BYTES), ("PTTL", name)
        stored, milliseconds_left = await self._server.ask(*commands, seconds=_allowed(request.deadline)) or (b"", 0)
        if not stored:
            return None
        try:
            response, lifetime = decode(key, stored, request.questions)
        except ValueError:
            self._server.warn("The shared cache holds a corrupt entry, which is ignored.")
            return None
        # The server's own countdown gives the entry's age, so no two clocks have to agree.
        left = milliseconds_left / 1000 - max(0.0, lifetime - self._expiration)
        return (response, min(left, self._expiration)) if left > 0 else None

    async def put(self, fingerprint: bytes, response: DecisionResponse, deadline: float | None) -> None:
        """Store the response. The caller waits for that, because its event loop may end with the call."""
        key = key_for(self._identity, fingerprint)
        stored = encode(key, response, self._expiration)
        if len(stored) <= MAX_SHARED_ENTRY_BYTES:
            command = "SET", self._prefix + key, stored, "PX", math.ceil(self._expiration * 1000)
            await self._server.ask(command, seconds=_allowed(deadline))

    async def aclose(self) -> None:
        """Close the connections."""
        await self._server.aclose()


def _allowed(deadline: float | None) -> float | None:
    return None if deadline is None else min((deadline - time.monotonic()) * _SHARE_OF_TIME_LEFT, 3600)
