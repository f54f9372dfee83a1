"""Stacks stages around a client."""

import inspect
from collections.abc import Awaitable, Callable
from typing import Concatenate, ParamSpec, Self, TypeAlias, cast

from .._core.checks import wrong_type
from ..minos import DecisionClient, DecisionError, DecisionRequest, DecisionResponse
from .caching import CachingDecisionClient
from .delegating import DelegatingDecisionClient, minos_client
from .escalation import EscalatingDecisionClient
from .fallback import FallbackDecisionClient
from .logs import LoggingDecisionClient
from .recording import RecordingDecisionClient
from .retry import RetryingDecisionClient
from .telemetry import OpenTelemetryDecisionClient

P = ParamSpec("P")

Factory: TypeAlias = Callable[[DecisionClient], DecisionClient]
Middleware: TypeAlias = Callable[[DecisionRequest, DecisionClient], Awaitable[DecisionResponse | DecisionError]]


def _adds(
    stage: Callable[Concatenate[DecisionClient, P], DecisionClient],
) -> Callable[Concatenate["DecisionClientBuilder", P], "DecisionClientBuilder"]:
    """The builder method for a stage: it takes the stage's own arguments, with their types, but for `inner`."""

    def method(self: "DecisionClientBuilder", /, *args: P.args, **options: P.kwargs) -> "DecisionClientBuilder":
        return self.use(lambda inner: stage(inner, *args, **options))

    inner, *others = inspect.signature(stage).parameters.values()
    method.__signature__ = inspect.Signature([inner.replace(name="self", annotation=inner.empty), *others])  # type: ignore[attr-defined]
    method.__doc__ = f"Add a `{stage.__name__}`.\n\n{inspect.getdoc(stage)}"
    return method


class DecisionClientBuilder:
    """Builds a pipeline around a client. The first stage added is the outermost."""

    def __init__(self, client: DecisionClient) -> None:
        self._client = minos_client(client, "client")
        self._factories: list[Factory] = []

    def use(self, factory: Factory | Middleware) -> Self:
        """Add a stage: a function from the inner client to a new one, or an `async def` of `(request, inner)`."""
        if not callable(factory):
            raise wrong_type(factory, "factory", "a function or a stage class")
        if inspect.iscoroutinefunction(factory):
            self._factories.append(lambda inner: _FunctionStage(inner, factory))
        else:
            self._factories.append(cast(Factory, factory))
        return self

    use_recording = _adds(RecordingDecisionClient)
    use_open_telemetry = _adds(OpenTelemetryDecisionClient)
    use_logging = _adds(LoggingDecisionClient)
    use_caching = _adds(CachingDecisionClient)
    use_escalation = _adds(EscalatingDecisionClient)
    use_fallback = _adds(FallbackDecisionClient)
    use_retries = _adds(RetryingDecisionClient)

    def build(self) -> DecisionClient:
        """New stages around the same client. Closing the result closes that client."""
        client = self._client
        for factory in reversed(self._factories):
            client = minos_client(factory(client), "What a stage factory returns")
        return client


class _FunctionStage(DelegatingDecisionClient):
    def __init__(self, inner: DecisionClient, function: Middleware) -> None:
        super().__init__(inner)
        self._function = function

    async def evaluate(self, request: DecisionRequest) -> DecisionResponse | DecisionError:
        self.check_open()
        return await self._function(request, self.inner)
