"""The stage contract: the base class of every stage, ours and users' alike.

Background work runs on the process's background event loop. Its invariants:

- `_background` holds each piece of work from `spawn` until it has ended, its clean-up included.
- `aclose` ends all of it before it closes the inner client, so background work may use that client to the last.
- A forked child has none of its parent's work.
"""

import asyncio
import contextvars
import os
from collections.abc import Coroutine, Iterator, Mapping, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple, TypeVar

from .._core import loops
from .._core.checks import check_number, wrong_type
from ..minos import (
    DecisionCapabilities,
    DecisionClient,
    DecisionClientMetadata,
    DecisionError,
    DecisionRequest,
    ModelInfo,
    calls,
)
from ..minos.calls import MAX_SECONDS, Result
from . import context, events

T = TypeVar("T")


def minos_client(client: object, name: str) -> DecisionClient:
    """The argument, checked to be a Minos client."""
    if isinstance(client, DecisionClient):
        return client
    raise wrong_type(client, name, "a Minos DecisionClient (from connect, wrap or OverUpstream)")


def check_seconds(duration: object, name: str, *, allow_zero: bool = False, longest: float = MAX_SECONDS) -> float:
    """The argument, checked to be a duration."""
    result = check_number(duration, name)
    if 0 < result <= longest or (allow_zero and result == 0):
        return result
    raise ValueError(f"{name} must be {'from 0' if allow_zero else 'above 0 and up'} to {longest} seconds.")


class _Work(NamedTuple):
    process: int
    grace: float
    ended: "Future[None]"


class DelegatingDecisionClient(DecisionClient):
    """Passes everything on to `inner`, closing included. A stage overrides what it changes."""

    inner: DecisionClient
    """The client that this stage wraps."""

    def __init__(self, inner: DecisionClient) -> None:
        self.inner = minos_client(inner, "inner")
        self.metadata = inner.get_service(DecisionClientMetadata)
        self._inherited_capabilities = inner.get_service(DecisionCapabilities)
        self.capabilities = self.capabilities or self._inherited_capabilities
        self._keeps_deadlines = self._checks_itself  # this package's stages call clients only through `call`
        self._background: dict[Future[Any], _Work] = {}

    def _declared_capabilities(self) -> DecisionCapabilities | None:
        # A stage may well turn a request that its inner client cannot take into one that it can.
        return None if self.capabilities is self._inherited_capabilities else self.capabilities

    async def evaluate(self, request: DecisionRequest) -> Result:
        """The inner client's result."""
        self.check_open()
        return await self.call(self.inner, request)

    def call(
        self, client: DecisionClient, request: DecisionRequest, until: float | None = None
    ) -> Coroutine[Any, Any, Result]:
        """The client's checked result, or `Timeout` at the request's deadline or at the earlier moment `until`.

        It is `Disposed` if the client has been closed with this stage while the call was on its way.
        """
        return _disposed() if self.closed and client.closed else calls.call(client, request, until)

    async def side_call(self, client: DecisionClient, request: DecisionRequest) -> Result:
        """`call`, for a client whose failure this stage will not pass on.

        No stage further out would repeat that call or fall back from it, so it keeps its own retries and waits.
        """
        if (refusal := await context.first_refusal(context.side_call_gates.get(), None)) is not None:
            return refusal
        with context.setting(context.single_attempts, None), context.setting(context.alternatives, ()):
            return await self.call(client, request)

    def spawn(self, work: Coroutine[Any, Any, T], *, grace: float = 5.0) -> "Future[T]":
        """Run a coroutine in the background, where it goes on between blocking calls and outlives any `asyncio.run`.

        It starts with no context variables. Closing the stage waits `grace` seconds for it and then cancels it.
        An exception is logged by its class, and is on the future.
        """
        loop, future, ended = loops.background_loop(), Future[T](), Future[None]()
        background = self._background  # the callbacks must not keep a stage alive that nobody closed
        background[future] = _Work(os.getpid(), check_seconds(grace, "grace", allow_zero=True), ended)
        ended.set_running_or_notify_cancel()
        if self.closed:  # read after joining `_background`, so that a close on another thread is never missed
            future.cancel()

        def start() -> None:
            task = loop.create_task(work)
            task.add_done_callback(finish)
            if future.cancelled():  # before its first step, which may send a request
                task.cancel()
            future.add_done_callback(lambda _: loop.call_soon_threadsafe(task.cancel))

        def finish(task: "asyncio.Task[T]") -> None:
            if task.cancelled():
                future.cancel()
            elif (error := task.exception()) is not None:
                events.UNEXPECTED_EXCEPTION.log(operation="background", exception_type=type(error).__name__)
            loops.settle(future, task.result)
            del background[future]
            ended.set_result(None)

        loop.call_soon_threadsafe(start, context=contextvars.Context())
        return future

    def clients(self) -> Mapping[str, DecisionClient]:
        """The clients other than `inner` that this stage may send a request to, by name."""
        return {}

    def cache_identity(self) -> Sequence[object] | None:
        """The settings, as JSON values, by which this stage changes answers: `()` if it changes none.

        A shared cache around the stage adds them to its keys, with `inner` and `clients()`. A class that does not
        itself define this method, or returns None, shares entries only under a `scope` from the cache's user.
        """
        return ()

    async def list_models(self) -> tuple[ModelInfo, ...]:
        """The inner client's models."""
        self.check_open()
        return await self.inner.list_models()

    def get_service(self, service_type: type[T], key: object = None) -> T | None:
        """This stage if it is of the type, else what the inner client offers."""
        service = super().get_service(service_type, key)
        return self.inner.get_service(service_type, key) if service is None else service

    async def _release(self) -> None:
        try:
            await self._end_background_work()
        finally:
            await self.inner.aclose()

    async def _end_background_work(self) -> None:
        await asyncio.gather(
            *(_end(future, work) for future, work in self._background.copy().items() if work.process == os.getpid())
        )


async def _disposed() -> Result:
    return DecisionError.disposed()


async def _end(future: "Future[Any]", work: _Work) -> None:
    ended = asyncio.wrap_future(work.ended)
    try:
        await asyncio.wait([ended], timeout=work.grace)
    finally:
        future.cancel()
    await asyncio.wait([ended], timeout=1.0)  # for its clean-up; work that ignores cancellation is left behind


def reachable_clients(client: DecisionClient) -> Iterator[DecisionClient]:
    """The client, and every stage and client that a request to it can reach, once each and outermost first."""
    seen: set[int] = set()
    waiting = [client]
    while waiting:
        if id(current := waiting.pop()) not in seen:
            seen.add(id(current))
            yield current
            if isinstance(current, DelegatingDecisionClient):
                waiting += reversed(list(current.clients().values()))
            if (inner := wrapped_client(current)) is not None:
                waiting.append(inner)


def wrapped_client(client: DecisionClient) -> DecisionClient | None:
    """The Minos client inside a stage, a user's own wrapper, or upstream middleware between the two adapters."""
    from ..bridge import OverMinos

    if isinstance(client, DelegatingDecisionClient):
        return client.inner
    adapter = client.get_service(OverMinos)
    return client.get_service(DelegatingDecisionClient) if adapter is None else adapter.inner
