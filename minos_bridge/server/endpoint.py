"""The gateway without I/O: an HTTP request's parts in, a `Reply` out.

A large request can take seconds to decompress, read and answer, so those steps run on one thread, a request at a
time, while the event loop goes on serving. They share no mutable state. A cancelled request's queued step is dropped.
"""

import re
from asyncio import wrap_future
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

from .._core.loops import reset_now_and_after_fork
from ..decision_log import DecisionRecorder
from ..minos import DecisionClient, DecisionError, DecisionErrorKind, DecisionRequest, DecisionResponse
from ..minos.calls import checked_call
from ..minos.json_form import error_to_json, response_to_json
from ..stages import reachable_clients, single_attempt
from ..wires.base import IMAGE_MARKS
from ..wires.served import openai, raw, system_one, vercel
from ..wires.served.call import Call, Parts
from ..wires.served.errors import error_body, status_of
from . import bodies
from .demands import REQUEST_MEMBERS, Demands
from .models import Models, default_model
from .reply import Rejection, Reply, failure, header_safe, json_reply, new_id, shareable

T = TypeVar("T")


class _Dialect(NamedTuple):
    read: Callable[[Mapping[str, bytes], Parts, bool], Call]
    write: Callable[[Call, DecisionResponse, str], dict[str, Any]]
    write_refusal: Callable[[Call, str], dict[str, Any]] | None
    statuses: Mapping[int, int]
    model_header: str | None = None


# OpenRouter's SDK has no exception for 422 or 504. TypeSafe has no refusal, and its SDK drops one in silence.
_OPENROUTER = _Dialect(system_one.read, system_one.write, system_one.write_refusal, {422: 400, 504: 524})
_DIALECTS = {
    "/v1/systemone": _Dialect(system_one.read, system_one.write, None, {}),
    "/v1/decisions": _Dialect(openai.read, openai.write, openai.write_refusal, {}),
    "/api/v1/systemone": _OPENROUTER,
    "/api/alpha/decisions": _OPENROUTER,
    "/v4/ai/decision-model": _Dialect(vercel.read, vercel.write, vercel.write_refusal, {}, "ai-model-id"),
}

HEALTH_PATH = "/health"
_VERCEL_MODELS_PATH = "/v4/ai/config"
_PAGES = ("/v1/models", "/api/v1/models", _VERCEL_MODELS_PATH, HEALTH_PATH)

_OUR_AGENT = "minos-bridge/"
_RETRYING_AGENT = re.compile(rf"{_OUR_AGENT}|speakeasy-sdk/|ai-sdk|\bai/\d")  # ours, OpenRouter's and Vercel's


class Endpoint:
    """Serves a Minos client on the System One, OpenRouter, OpenAI and Vercel paths. It checks no keys.

    A request's `model` may name one of `pipelines`, or one of `models`, which is passed on to `client`. An SDK's
    default name means `client` with its own model, and any other name is a 404. `aliases` maps further names to
    those. `pass_members` lists the members of a request, such as `user` or `provider.only`, that reach the provider.

    Set `trusted` when the caller is the owner's own code, in the same process: any other model name is then passed
    on, errors go out whole, a provider's 401 as a 401, and the pipeline retries whatever the SDK may do.
    """

    def __init__(
        self,
        client: DecisionClient,
        *,
        pipelines: Mapping[str, DecisionClient] | None = None,
        models: Iterable[str] = (),
        aliases: Mapping[str, str] | None = None,
        pass_members: Iterable[str] = (),
        trusted: bool = False,
    ) -> None:
        self._models = Models(client, pipelines or {}, models, aliases or {}, any_name=trusted)
        self._demands = Demands(pass_members)
        self.pipelines = [client, *(pipelines or {}).values()]
        self._trusted = trusted
        reset_now_and_after_fork(self)

    def _reset(self) -> None:
        self._thread = ThreadPoolExecutor(1, "minos-bridge-large-requests")

    async def handle(
        self,
        method: str,
        path: str,
        headers: Mapping[str, str],
        body: bytes,
        reserve: Callable[[int], None] = lambda _: None,
    ) -> Reply:
        """Answer one request. Header names are in lower case. Only what the pipeline itself raises is raised.

        `reserve` is told how many more bytes than `body` the request holds once unpacked, and may raise a `Rejection`.
        """
        try:
            dialect = _DIALECTS.get(path)
            if dialect is None or method != "POST":
                return self._page(method, path)
            if len(body) > bodies.MAX_BODY_BYTES:
                raise bodies.too_large()
            if "content-encoding" in headers:
                if isinstance(plain := await self._decompressed(body, headers["content-encoding"]), Reply):
                    return plain
                reserve(len(plain) - len(body))
                body = plain
            large, sent = len(body) > bodies.LARGE_BODY_BYTES, (dialect, headers, body)
            read = await self._on_thread(self._read, *sent) if large else self._read(*sent)
            if isinstance(read, Reply):
                return read
            client, call, request, memory = read
            if memory:
                reserve(memory)
        except Rejection as rejection:
            return rejection.reply
        if self._trusted or not _retries_itself(headers):
            result = await checked_call(client, request)
        else:
            with single_attempt():
                result = await checked_call(client, request)
        done = dialect, client, call, request, result
        return await self._on_thread(self._write, *done) if large else self._write(*done)

    async def _on_thread(self, step: Callable[..., T], *args: Any) -> T | Reply:
        """A refusal is returned: raised through a future, its traceback would keep the body in memory."""

        def run() -> T | Reply:
            try:
                return step(*args)
            except Rejection as rejection:
                return rejection.reply

        return run() if self._trusted else await wrap_future(self._thread.submit(run))

    async def _decompressed(self, body: bytes, encoding: str) -> bytes | Reply:
        if len(body) <= bodies.LARGE_BODY_BYTES:
            with suppress(Rejection):  # it may only be large, which the second try finds out
                return bodies.decompressed(body, encoding, bodies.LARGE_BODY_BYTES)
        return await self._on_thread(bodies.decompressed, body, encoding)

    def _read(
        self, dialect: _Dialect, headers: Mapping[str, str], body: bytes
    ) -> tuple[DecisionClient, Call, DecisionRequest, int]:
        try:
            members, parts = bodies.unpack(body, headers.get("content-type", ""))
            name = headers.get(dialect.model_header) if dialect.model_header else None
            name = name or raw.parsed(members.get("model"), "'model'")
            if name is not None and type(name) is not str:
                raise ValueError("'model' must be a string.")
            client, model = self._models.select(name)
            extensions = {} if REQUEST_MEMBERS.issuperset(members) else self._demands.extensions(members, client)
            call = dialect.read(members, parts, headers.get("user-agent", "").startswith(_OUR_AGENT))
            if call.images and call.images.tag:
                extensions[IMAGE_MARKS] = call.images.marks
            retries = headers.get("x-typesafe-retry-count") or headers.get("x-stainless-retry-count")
            attempt = int(retries) if retries and retries.isdecimal() and len(retries) < 10 else 0
            request = DecisionRequest(
                call.state,
                call.questions,
                model=model,
                images=call.images.images if call.images else (),
                retry_attempt=attempt,
                extensions=extensions or None,
            )
        except (TypeError, ValueError) as error:
            raise Rejection(400, str(error)) from None
        except RecursionError:
            raise Rejection(400, "The request is nested too deeply.") from None
        return client, call, request, raw.parsed_size(members["questions"])

    def _write(
        self,
        dialect: _Dialect,
        client: DecisionClient,
        call: Call,
        request: DecisionRequest,
        result: DecisionResponse | DecisionError,
    ) -> Reply:
        if isinstance(result, DecisionError):
            return _failed(dialect, call, result if self._trusted else shareable(result), _model(client, request))
        answer = dialect.write(call, result, result.model or _model(client, request))
        answer["minos"] = {"response": response_to_json(result)}
        return json_reply(200, answer, header_safe(result.id) or new_id())

    def _page(self, method: str, path: str) -> Reply:
        if path in _DIALECTS:
            raise Rejection(405, f"{path} takes POST.", allow="POST")
        if path not in _PAGES:
            raise Rejection(404, f"No such path. This gateway serves {', '.join([*_DIALECTS, *_PAGES])}.")
        if method not in ("GET", "HEAD"):
            raise Rejection(405, f"{path} takes GET.", allow="GET, HEAD")
        if path == HEALTH_PATH:
            return self._health()
        listing = self._models.vercel_listing() if path == _VERCEL_MODELS_PATH else self._models.listing()
        return json_reply(200, listing, new_id())

    def _health(self) -> Reply:
        """Only faults of this process count: a provider that is down is down for every replica."""
        for client in (client for pipeline in self.pipelines for client in reachable_clients(pipeline)):
            if client.closed:
                raise Rejection(503, "A pipeline of this gateway is closed.")
            if (recorder := client.get_service(DecisionRecorder)) is not None and not recorder.is_writable:
                raise Rejection(503, "This gateway cannot write its decision log.")
        return json_reply(200, {"status": "ok"}, new_id())


def _retries_itself(headers: Mapping[str, str]) -> bool:
    """Whether the caller is a client that retries. The pipeline's retries would multiply its attempts."""
    return (
        "x-typesafe-sdk" in headers
        or "x-stainless-retry-count" in headers
        or "x-typesafe-retry-count" in headers
        or _RETRYING_AGENT.search(headers.get("user-agent", "")) is not None
    )


def _model(client: DecisionClient, request: DecisionRequest) -> str:
    """The name to report when the pipeline reports none: every client insists on one."""
    return request.model or default_model(client) or "default"


def _failed(dialect: _Dialect, call: Call, error: DecisionError, model: str) -> Reply:
    exact = {"minos": {"error": error_to_json(error)}}
    if error.kind is DecisionErrorKind.REFUSED and dialect.write_refusal is not None:
        return json_reply(200, dialect.write_refusal(call, model) | exact, header_safe(error.request_id) or new_id())
    status = status_of(error)
    status = dialect.statuses.get(status, status)
    return failure(status, error_body(status, error.message) | exact, header_safe(error.request_id), error.retry_after)
