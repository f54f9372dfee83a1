"""The gateway without I/O: an HTTP request's parts in, a `Reply` out.

A large request can take seconds to decompress, read and answer, so those steps run on one thread, a step at a time
and callers in turns, while the event loop goes on serving. They share no mutable state. A cancelled request's queued
step is dropped.
"""

import re
from asyncio import wrap_future
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

from .._core.loops import ThreadPool
from ..decision_log import DecisionRecorder
from ..minos import DecisionClient, DecisionError, DecisionErrorKind, DecisionRequest, DecisionResponse
from ..minos.calls import Result, checked_call
from ..minos.json_form import error_to_json, response_to_json
from ..stages import WaitQueue, context, is_over_spend_limit, reachable_clients, single_attempt
from ..stages.waiting import NotSent
from ..wires.base import IMAGE_MARKS, REQUEST_MEMBERS
from ..wires.served import openai, raw, system_one, vercel
from ..wires.served.call import Call, Parts
from ..wires.served.errors import PAYMENT_REQUIRED, error_body, status_of
from . import bodies
from .demands import Demands
from .models import Models, Selection, default_model
from .reply import Rejection, Reply, failure, header_safe, json_reply, new_id, shareable

T = TypeVar("T")


class _Dialect(NamedTuple):
    read: Callable[[Mapping[str, bytes], Parts, bool, str | None], Call]
    write: Callable[[Call, DecisionResponse, str], dict[str, Any]]
    write_refusal: Callable[[Call, str], dict[str, Any]] | None
    statuses: Mapping[int, int]
    model_header: str | None = None


class _Read(NamedTuple):
    """A request that has been read. `memory` is the bytes that its parsed questions take."""

    selection: Selection
    call: Call
    request: DecisionRequest
    memory: int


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

DECISION_ID = "minos.decisionId"
"""The response extension with the decision's id. It would make a response differ, so a caller has to ask for it."""
_ID_AS_EXTENSION = "minos-decision-id"

_thread, _turns = ThreadPool(1, "minos-bridge-large-requests"), WaitQueue(1)


class BaseEndpoint:
    """Reads a request in any dialect, asks the pipeline that it selects, and writes the reply."""

    def __init__(self, models: Models, demands: Demands, *, trusted: bool, other_posts: Iterable[str] = ()) -> None:
        self._models, self._demands, self._trusted = models, demands, trusted
        self._posts = [*_DIALECTS, *other_posts]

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
            large, sent = bodies.is_slow_to_read(body), (dialect, headers, body, context.current_caller())
            read = await self._on_thread(self._read, *sent) if large else self._read(*sent)
            if isinstance(read, Reply):
                return read
            if read.memory:
                reserve(read.memory)
        except Rejection as rejection:
            return rejection.reply
        if self._trusted or not _retries_itself(headers):
            result, decision_id = await self._ask(read.selection, read.request)
        else:
            with single_attempt():
                result, decision_id = await self._ask(read.selection, read.request)
        done = dialect, headers, read, result, decision_id
        return await self._on_thread(self._write, *done) if large else self._write(*done)

    async def _ask(self, selection: Selection, request: DecisionRequest) -> tuple[Result, str | None]:
        """The pipeline's result, and the id under which it was recorded, if the caller may post an outcome to it."""
        return await checked_call(selection.client, request), None

    async def _on_thread(self, step: Callable[..., T], *args: Any) -> T | Reply:
        """A refusal is returned: raised through a future, its traceback would keep the body in memory."""

        def run() -> T | Reply:
            try:
                return step(*args)
            except Rejection as rejection:
                return rejection.reply

        if self._trusted:
            return run()
        async with _turns:
            return await wrap_future(_thread.submit(run))

    async def _decompressed(self, body: bytes, encoding: str) -> bytes | Reply:
        if len(body) <= bodies.LARGE_BODY_BYTES:
            with suppress(Rejection):  # it may only be large, which the second try finds out
                return bodies.decompressed(body, encoding, bodies.LARGE_BODY_BYTES)
        return await self._on_thread(bodies.decompressed, body, encoding)

    def _read(self, dialect: _Dialect, headers: Mapping[str, str], body: bytes, caller: str | None) -> _Read:
        try:
            members, parts = bodies.unpack(body, headers.get("content-type", ""))
            name = headers.get(dialect.model_header) if dialect.model_header else None
            name = name or raw.parsed(members.get("model"), "'model'")
            if name is not None and type(name) is not str:
                raise ValueError("'model' must be a string.")
            selection = self._models.select(name)
            is_plain = REQUEST_MEMBERS.issuperset(members)
            extensions = {} if is_plain else self._demands.extensions(members, selection.client)
            call = dialect.read(members, parts, headers.get("user-agent", "").startswith(_OUR_AGENT), caller)
            if call.images and call.images.tag:
                extensions[IMAGE_MARKS] = call.images.marks
            retries = headers.get("x-typesafe-retry-count") or headers.get("x-stainless-retry-count")
            attempt = int(retries) if retries and retries.isdecimal() and len(retries) < 10 else 0
            request = DecisionRequest(
                call.state,
                call.questions,
                model=selection.model,
                images=call.images.images if call.images else (),
                retry_attempt=attempt,
                extensions=extensions or None,
            )
        except (TypeError, ValueError) as error:
            raise Rejection(400, str(error)) from None
        except RecursionError:
            raise Rejection(400, "The request is nested too deeply.") from None
        return _Read(selection, call, request, raw.parsed_size(members["questions"]))

    def _write(
        self, dialect: _Dialect, headers: Mapping[str, str], read: _Read, result: Result, decision_id: str | None
    ) -> Reply:
        if isinstance(result, DecisionError):
            return _failed(dialect, read, result if self._trusted else shareable(result))
        answer = dialect.write(read.call, result, result.model or _model(read.selection))
        exact = response_to_json(result)
        answer["minos"] = {"response": exact}
        if decision_id is not None:
            answer["minos"]["decisionId"] = decision_id
            if _ID_AS_EXTENSION in headers.get("prefer", ""):
                exact["extensions"] = {**exact.get("extensions", {}), DECISION_ID: decision_id}
        reply = json_reply(200, answer, header_safe(result.id) or new_id())
        if decision_id is not None:
            reply.headers["x-decision-id"] = decision_id
        return reply

    def _page(self, method: str, path: str) -> Reply:
        if path in self._posts:
            raise Rejection(405, f"{path} takes POST.", allow="POST")
        if path not in _PAGES:
            raise Rejection(404, f"No such path. This gateway serves {', '.join([*self._posts, *_PAGES])}.")
        check_get(method, path)
        if path == HEALTH_PATH:
            return health(self._models)
        listing = self._models.vercel_listing() if path == _VERCEL_MODELS_PATH else self._models.listing()
        return json_reply(200, listing, new_id())


class Endpoint(BaseEndpoint):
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
        served = Models(client, pipelines or {}, models, aliases or {}, any_name=trusted)
        super().__init__(served, Demands(pass_members), trusted=trusted)


def check_get(method: str, path: str) -> None:
    """Raise a `Rejection` unless the method reads a page."""
    if method not in ("GET", "HEAD"):
        raise Rejection(405, f"{path} takes GET.", allow="GET, HEAD")


def health(models: Models) -> Reply:
    """Only faults of this process count: a provider that is down is down for every replica."""
    for client in (client for pipeline in models.pipelines.values() for client in reachable_clients(pipeline)):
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


def _model(selection: Selection) -> str:
    """The name to report when the pipeline reports none: every client insists on one."""
    return selection.model or default_model(selection.client) or "default"


def _failed(dialect: _Dialect, read: _Read, error: DecisionError) -> Reply:
    exact, request_id = {"minos": {"error": error_to_json(error)}}, header_safe(error.request_id)
    if error.kind is DecisionErrorKind.REFUSED and dialect.write_refusal is not None:
        return json_reply(200, dialect.write_refusal(read.call, _model(read.selection)) | exact, request_id or new_id())
    # A spent budget is not a 429, which TypeSafe's and OpenRouter's SDKs retry whatever the headers say.
    status = PAYMENT_REQUIRED if is_over_spend_limit(error) else status_of(error)
    status = dialect.statuses.get(status, status)
    retry_after = error.retry_after
    if retry_after is None and status == 429 and isinstance(error.exception, NotSent):
        retry_after = 1.0  # a limit on calls in flight cannot tell when one will end
    return failure(status, error_body(status, error.message) | exact, request_id, retry_after)
