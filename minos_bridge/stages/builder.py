"""Stacks stages around a client."""

import inspect
from collections.abc import Awaitable, Callable
from typing import Any, Self, TypeAlias, cast

from .._core.checks import wrong_type
from ..minos import DecisionClient, DecisionError, DecisionRequest
from ..minos.calls import Result, check_result
from .base import DelegatingDecisionClient, minos_client
from .registry import StageMethods

Factory: TypeAlias = Callable[[DecisionClient], DecisionClient]
Middleware: TypeAlias = Callable[[DecisionRequest, DecisionClient], Awaitable[Result]]


class DecisionClientBuilder(StageMethods):
    """Builds a pipeline around a client. The first stage added is the outermost."""

    def __init__(self, client: DecisionClient) -> None:
        self._client = minos_client(client, "client")
        self._factories: list[Factory] = []

    def use(self, factory: Factory | Middleware) -> Self:
        """Add a stage: a function from the inner client to a new one, or an `async def` of `(request, inner)`."""
        if not callable(factory):
            raise wrong_type(factory, "factory", "a function or a stage class")
        if inspect.iscoroutinefunction(factory) or inspect.iscoroutinefunction(type(factory).__call__):
            self._factories.append(lambda inner: _FunctionStage(inner, cast(Middleware, factory)))
        else:
            self._factories.append(cast(Factory, factory))
        return self

    def build(self) -> DecisionClient:
        """New stages around the same client. Closing the result closes that client."""
        client = self._client
        for factory in reversed(self._factories):
            client = minos_client(factory(client), "What a stage factory returns")
        return client


class _Checked(DelegatingDecisionClient):
    """A user's client as a stage function gets it: `evaluate` holds it to the rules, and the rest is its own."""

    def __getattr__(self, name: str) -> Any:
        return getattr(self.inner, name)


class _FunctionStage(DelegatingDecisionClient):
    def __init__(self, inner: DecisionClient, function: Middleware) -> None:
        super().__init__(inner)
        self._function = function
        self._keeps_deadlines = False
        self._asked = inner if inner._checks_itself else _Checked(inner)

    async def evaluate(self, request: DecisionRequest) -> Result:
        self.check_open()
        try:
            result = await self._function(request, self._asked)
        except DecisionError as error:
            return error
        except RuntimeError:
            if self.closed:  # and so is the inner client, which the function went on to ask
                return DecisionError.disposed()
            raise
        return check_result(result, request, getattr(self._function, "__name__", type(self._function).__name__))
