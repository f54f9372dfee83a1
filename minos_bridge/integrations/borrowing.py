"""Lends a user's SDK client to each event loop and process, as a copy with connections of its own."""

import asyncio
import copy
import os
from collections.abc import Awaitable, Callable, Iterable, Mapping
from functools import cached_property
from typing import Any

from ..providers.lending import Pools, library_of
from .sdk import Sdk

# How a pydantic-ai model holds its provider, a provider its SDK client, and an SDK client its HTTP client.
_HOLDERS = ("_provider", "_client", "_http_client")
_LONGEST_PATH = len(_HOLDERS)


class Unbound:
    """Marks a transport or a model that holds nothing which belongs to one event loop or process."""


class Loan:
    """A client as it was when it was wrapped.

    httpx's own pools can be made anew for each loop. A custom transport or model cannot, and what it holds is
    unknown, so it is kept to one process, and an async one to one loop: sharing a socket would mix up answers.
    """

    def __init__(self, sdk: Sdk, on_request: Callable[[Any], None]) -> None:
        client = sdk.client
        self._name = type(client).__name__
        self._is_async = sdk.is_async
        self._process = os.getpid()
        self._home: dict[str, asyncio.AbstractEventLoop] = {}
        self._path = _path_to_http(client, _LONGEST_PATH)
        self._client = client
        self.http: Any = None
        """A copy of its httpx client, if one was found."""
        self.custom: list[Any] = [client]
        """The parts that decide by themselves where a call goes."""
        if self._path is not None:
            self._copy(client, self._path, {"request": [on_request], "response": sdk.response_hooks})
        self._is_bound = sdk.holds_more or not all(map(_is_unbound, self.custom))

    def _copy(self, client: Any, path: list[str], hooks: Mapping[str, Iterable[Callable[[Any], None]]]) -> None:
        lent = client
        for name in path:
            lent = getattr(lent, name)
        if lent.is_closed:
            raise ValueError(f"This {self._name} is closed.")
        http, self.custom = Pools(lent).lend()
        self.http = http
        http.event_hooks = {
            event: [*http.event_hooks[event], *(map(_awaitable, added) if self._is_async else added)]
            for event, added in hooks.items()
        }
        http.follow_redirects = False  # it would take the state, and any key in a custom header, to another host
        self._client = _with(client, path, http)

    def open(self) -> tuple[Any, Pools | None]:
        """The client for the running loop, and the pools to close after it, if it has any."""
        if self._is_bound:
            self._check_home()
        if self._path is None:
            return self._client, None
        pools = Pools(self.http)
        return _with(self._client, self._path, pools.lend()[0]), pools

    def _check_home(self) -> None:
        loop = asyncio.get_running_loop()
        if os.getpid() != self._process:
            raise RuntimeError(
                f"This {self._name} may share its connections with the parent process. "
                "Build and wrap another after the fork."
            )
        if self._is_async and self._home.setdefault("loop", loop) is not loop:
            raise RuntimeError(
                f"This {self._name} was first used on another event loop, and its connections may belong to that one. "
                "Build and wrap one for each loop: each asyncio.run has its own, and blocking calls have theirs."
            )


def _awaitable(hook: Callable[[Any], None]) -> Callable[[Any], Awaitable[None]]:
    async def run(item: Any) -> None:
        hook(item)

    return run


def _is_unbound(part: object) -> bool:
    kind = type(part)
    is_mock = kind.__name__ == "MockTransport" and kind.__module__.partition(".")[0] in ("httpx", "httpx2")
    return is_mock or isinstance(part, Unbound)


def _path_to_http(holder: object, room: int) -> list[str] | None:
    """The attributes that lead to an httpx client."""
    if library_of(holder) is not None:
        return []
    for name in _HOLDERS if room else ():
        held = getattr(holder, "__dict__", {}).get(name)
        if held is not None and (rest := _path_to_http(held, room - 1)) is not None:
            return [name, *rest]
    return None


def _with(holder: Any, path: list[str], http: Any) -> Any:
    """A shallow copy of each holder on the path, with `http` at its end."""
    if not path:
        return http
    twin = copy.copy(holder)
    for name in list(vars(twin)):
        if isinstance(getattr(type(twin), name, None), cached_property):  # `client.models` holds the original
            del vars(twin)[name]
    vars(twin)[path[0]] = _with(vars(holder)[path[0]], path[1:], http)
    return twin
