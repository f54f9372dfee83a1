"""The base of the httpx and httpx2 transports that answer from a pipeline, with no socket."""

import asyncio
from collections.abc import Iterable, Mapping
from types import ModuleType
from typing import Any

from .._core import loops
from ..minos import DecisionClient, DecisionClientMetadata
from ..providers import CHAT_PRESETS, PRESETS, ChatOptions
from ..server import Endpoint
from ..stages.base import minos_client
from .sdk import LoopIndependent

BASE_URL = "http://minos-bridge.invalid"
"""The address that ready clients are given. No name under `.invalid` resolves, so a stray call reaches nobody."""

API_KEY = "in-process"
"""The SDKs insist on a key, and would otherwise read the real one from the environment."""


class InProcess(LoopIndependent):
    """Answers each request from a pipeline, whatever its host, with no socket. It never closes the pipeline.

    A request's `model` may name one of `pipelines`. An SDK's default model name means the pipeline's own default,
    unless it is among `models`; any other name is passed on. `pass_members` lists the members of a request, such as
    `user`, that reach the provider.
    """

    _library: ModuleType

    def __init__(
        self,
        pipeline: DecisionClient,
        *,
        pipelines: Mapping[str, DecisionClient] | None = None,
        models: Iterable[str] = (),
        pass_members: Iterable[str] = (),
    ) -> None:
        client = minos_client(pipeline, "pipeline")
        self._endpoint = Endpoint(client, pipelines=pipelines, models=models, pass_members=pass_members, trusted=True)

    def handle_request(self, request: Any) -> Any:
        """Answer a sync client."""
        return loops.run(self._answer(request, request.read()))

    async def handle_async_request(self, request: Any) -> Any:
        """Answer an async client."""
        return await self._answer(request, await request.aread())

    async def _answer(self, request: Any, body: bytes) -> Any:
        library = self._library
        if not isinstance(request, library.Request):
            sender = type(request).__module__.partition(".")[0]
            raise TypeError(f"This client is built on {sender}, so it needs {sender.capitalize()}Transport.")
        # httpx leaves timeouts to the transport. All of the pipeline's work is the wait for the first byte.
        seconds = request.extensions.get("timeout", {}).get("read")
        try:
            async with asyncio.timeout(seconds) as limit:
                reply = await self._endpoint.handle(request.method, request.url.path, request.headers, body)
        except TimeoutError:
            if not limit.expired():
                raise
            raise library.ReadTimeout(f"The pipeline gave no answer in {seconds:g} s.", request=request) from None
        return library.Response(reply.status, headers=reply.headers, content=reply.body)


def vendor_default_models(pipeline: DecisionClient) -> list[str]:
    """The default model of the pipeline's vendor, if it has one. A call that names it is sent to that very model."""
    metadata = minos_client(pipeline, "pipeline").get_service(DecisionClientMetadata)
    presets = PRESETS if pipeline.get_service(ChatOptions) is None else CHAT_PRESETS
    preset = metadata and presets.get(metadata.provider_name)
    return [preset.default_model] if preset and preset.key_variables and preset.default_model else []
