"""A vendor's SDK client as a Minos client: the SDK carries each call, and our HTTP client checks, times and closes it.

Invariants:

1. The user's object is never changed or closed. Calls go through copies of it, made as it was when it was wrapped.
2. Each event loop and process gets a copy with connection pools of its own. A custom transport or model cannot be
   copied that way, so it is kept to one process and, if it is async, to one loop: a shared socket mixes up answers.
3. Every request of a copy passes through `_guard_send`, which bans redirects and learns the keys to mask. An SDK whose
   HTTP client is not where we expect it is refused, never used unguarded.
"""

import asyncio
import os
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable
from contextvars import ContextVar
from functools import cached_property, lru_cache, partial
from math import isfinite
from typing import Any, ClassVar, TypeAlias
from urllib.parse import urlsplit

from pydantic_core import to_jsonable_python

from .._core.checks import check_text, wrong_type
from .._core.jsons import EncodedJson, dumps
from ..minos import (
    DecisionCapabilities,
    DecisionClientMetadata,
    DecisionError,
    DecisionErrorKind,
    DecisionRequest,
    DecisionResponse,
    QuestionFailure,
    fingerprint,
)
from ..providers import ChatOptions, HttpDecisionClient, Preset, RequestSettings
from ..providers.factory import check_model, check_timeout
from ..providers.httpx_transport import PoolCopies, copy_without_closing, library_of, response_parts, socket_path
from ..providers.threads import Workers
from ..providers.transport import HttpResponse
from ..wires import Secrets, Wire
from ..wires.chat import Features
from ..wires.masking import credentials, is_credential

Outcome: TypeAlias = HttpResponse | DecisionResponse | DecisionError
"""What a call gave: the server's response, for the wire to read; or, if the library hides that, the result."""

# The private attributes by which a pydantic-ai model holds its provider, a provider its SDK client, and so on down.
_HOLDERS = ("wrapped", "_provider", "_client", "_http_client", "_api_client", "_async_httpx_client")
_KEPT_KEYS = 1024

http_responses: ContextVar[list[Any]] = ContextVar("minos_http_responses")
"""The httpx responses of the current call, for a library that does not show them."""


class LoopIndependent:
    """Marks a transport or a model that holds nothing which belongs to one event loop or process."""


class Sdk(ABC):
    """What `wrap` needs to know of one library's client."""

    client: Any
    """The user's object."""
    provider: str
    preset: Preset
    wire: Wire
    base_url: str | None
    path: ClassVar[str] = ""
    """Where decisions are posted, under `base_url`."""
    default_model: str
    is_async: bool
    keys: list[str | None]
    """The credentials that can be read off the client. Those that it is seen to send are masked as well."""
    timeout: Any = None
    """The client's own timeout: seconds, an httpx `Timeout` or None."""
    headers: Any = None
    """The headers that the user has added, if any."""
    settings: Any = None
    """Anything else of the user's that could change an answer."""
    parses_state: ClassVar[bool] = True
    """Whether the library takes a JSON state as Python values and writes it anew. If not, it takes the JSON text."""
    has_one_model: ClassVar[bool] = False
    """Whether the client answers only under its default model."""
    has_http_client = True
    """Whether the client must hold an httpx client. Only a model that the user wrote need not."""
    is_opaque = False
    """Whether the client may send by other means than its httpx client's pools."""
    works_on_any_loop = False
    """Whether the client, though async and with no httpx client, has nothing that belongs to one event loop."""
    features: Features | None = None
    """For a language model, the request features that it is assumed to accept until it refuses one."""
    has_loop_state = False
    """Whether the client has connections or locks beside those of its httpx client."""

    def prepare(self, client: Any, http: Any) -> None:  # noqa: B027 (optional)
        """Adjust a new copy of the client, which holds `http`."""

    @abstractmethod
    def decide(self, client: Any, timeout: Any, request: DecisionRequest, state: Any, model: str) -> Any:
        """Make one attempt on a copy of the client. An async client's result is awaited."""

    def list_models(self, client: Any, timeout: Any) -> Any:
        """As `decide`, for a provider that lists its models."""
        raise NotImplementedError

    @abstractmethod
    def outcome(self, result: Any) -> Outcome:
        """The outcome of a call that returned."""

    @abstractmethod
    def failure(self, error: Exception) -> Outcome | None:
        """The outcome of a call that raised, or None if the exception is not one of the library's."""


def body_of(kept: object) -> bytes:
    """The body that an exception keeps as parsed JSON, as text, or as None if it was empty."""
    return b"" if kept is None else kept.encode(errors="replace") if isinstance(kept, str) else dumps(kept)


class SdkDecisionClient(HttpDecisionClient):
    """Makes one attempt at each call, through an SDK. `get_service` also gives the SDK's client, by its class."""

    def __init__(
        self,
        sdk: Sdk,
        *,
        model: str | None = None,
        timeout: float | None = None,
        capabilities: DecisionCapabilities | None = None,
        cache_scope: str | None = None,
        allow_truncation: bool = False,
        chat: ChatOptions | None = None,
    ) -> None:
        self._sdk = sdk
        model, seconds = check_model(sdk.default_model if model is None else model), check_timeout(timeout)
        if problem := self._model_problem(model):
            raise ValueError(problem)
        if not isinstance(capabilities, DecisionCapabilities | None):
            raise wrong_type(capabilities, "capabilities", "a DecisionCapabilities")
        # An SDK's own shorter timeout stands, unless the user gave one to replace it. A sync SDK always needs one,
        # since its thread cannot be cancelled.
        needs_no_sdk_timeout = sdk.is_async and sdk.timeout is None and timeout is None
        sdk_timeout = None if needs_no_sdk_timeout else _capped(None if timeout else sdk.timeout, seconds)
        transport = _SdkTransport(sdk, sdk_timeout)
        sdk.wire.secrets, sdk.wire.allow_truncation = transport.secrets, allow_truncation
        endpoint = sdk.base_url and _without_credentials(sdk.base_url) + sdk.path
        capabilities, settings = capabilities or sdk.preset.capabilities, None
        if chat is not None:
            own = {name: item for name, item in sdk.settings.items() if name != "extra_headers"}
            settings = RequestSettings.of({"chat": chat.identity(), "settings": to_jsonable_python(own, fallback=repr)})
        scope = _cache_scope(sdk, transport, cache_scope, settings)
        super().__init__(
            sdk.preset,
            sdk.wire,
            transport,
            metadata=DecisionClientMetadata(sdk.provider, endpoint, model, scope),
            capabilities=capabilities if chat is None else chat.limited(capabilities),
            models_url="" if sdk.preset.capabilities.supports_model_listing else None,
            timeout=seconds,
            services=[sdk.client] if settings is None else [sdk.client, settings],
        )
        self.sends_extra_body = False

    def _model_problem(self, model: str) -> str | None:
        if self._sdk.has_one_model and model != self._sdk.default_model:
            return f"This pydantic-ai model is {self._sdk.default_model!r}; wrap another one to ask {model[:100]!r}."
        return None

    async def _answer(self, request: DecisionRequest, model: str) -> DecisionResponse | DecisionError:
        sdk, encoded = self._sdk, request.encoded_state
        if problem := self._model_problem(model):
            return DecisionError.unsupported([QuestionFailure("modelName", None, problem)])
        state = encoded.value if sdk.parses_state else encoded.text
        if type(state) is not str and encoded.was_parsed and EncodedJson(state) != encoded:
            problem = (
                f"A {type(sdk.client).__name__} would change the state: its JSON text has a repeated name, "
                "or a number with more digits than a float holds."
            )
            return DecisionError.unsupported([QuestionFailure("stateText", None, problem)])
        outcome = await self._send(None, (request, state, model), request)
        if not isinstance(outcome, tuple):
            return DecisionError.disposed() if self.closed and isinstance(outcome, DecisionError) else outcome
        status, headers, body = outcome
        return self._wire.decode(body, headers, request, status)

    def __repr__(self) -> str:
        return f"<SdkDecisionClient over {type(self._sdk.client).__name__} at {self.metadata.endpoint}>"


def _without_credentials(url: str) -> str:
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path.rstrip('/')}" if parts.netloc else url


def _cache_scope(sdk: Sdk, transport: "_SdkTransport", name: str | None, chat: RequestSettings | None) -> str:
    """A hash of all that could change an answer, other than the endpoint and the model. Stored cache keys hold it."""
    if name is not None:
        name = check_text(name, "cache_scope")
    elif transport.custom_parts:  # the URL may then be a placeholder, the same for any number of backends
        name = os.urandom(16).hex()
    kind = type(sdk.client)
    parts = [name, kind.__module__, kind.__qualname__, sdk.base_url, sdk.keys, dict(sdk.headers or {}), sdk.settings]
    if (http := transport.http) is not None and not sdk.is_opaque:
        parts += [dict(http.headers), str(http.params), socket_path(http)]
    if sdk.wire.allow_truncation:
        parts.append("allow_truncation")
    if chat is not None:
        parts.append(chat.digest)
    return fingerprint.cache_scope(to_jsonable_python(parts, fallback=repr))


def _capped(timeout: Any, limit: float) -> Any:
    """An SDK's timeout with no phase longer than `limit`, so that an abandoned call ends too. None for no limit."""

    def cap(seconds: float | None) -> float | None:
        seconds = limit if seconds is None else min(seconds, limit)
        return seconds if isfinite(seconds) else None

    if library_of(timeout, "Timeout"):
        return type(timeout)(**{phase: cap(seconds) for phase, seconds in timeout.as_dict().items()})
    return cap(timeout)


@lru_cache(256)
def _is_credential_header(name: bytes) -> bool:
    return is_credential(name.decode("latin-1"))


class _SentSecrets(Secrets):
    """The credentials to mask. One from a function or a token service is known only once it has been sent."""

    def __init__(self, known: list[str | None]) -> None:
        super().__init__()
        self._known = known
        self._sent: deque[str] = deque(maxlen=_KEPT_KEYS)
        self._last_headers: list[tuple[bytes, bytes]] = []

    def learn(self, request: Any) -> None:
        headers = [(name, value) for name, value in request.headers.raw if _is_credential_header(name)]
        if headers == self._last_headers:
            return
        for secret in credentials(request.headers):
            if secret not in self._known and secret not in self._sent.copy():  # other threads append
                self._sent.append(secret)
        self._last_headers = headers

    def mask(self, item: Any) -> Any:
        return Secrets([*self._known, *self._sent.copy()]).mask(item)


class _SdkTransport:
    """Keeps the SDK client as it was when it was wrapped, and copies it for each event loop."""

    def __init__(self, sdk: Sdk, timeout: Any) -> None:
        self._sdk, self._timeout, self._process = sdk, timeout, os.getpid()
        self._name = type(sdk.client).__name__
        self._first_loop: dict[str, asyncio.AbstractEventLoop] = {}
        self._snapshot = sdk.client
        self._path = _path_to_http(sdk.client, len(_HOLDERS))
        self.http: Any = None
        """A copy of the client's httpx client, if it has one."""
        self.custom_parts: list[Any] = [sdk.client]
        """The transports or models that decide by themselves where a call goes."""
        if self._path is not None:
            http = sdk.client
            for name in self._path:
                http = vars(http)[name]
            if http.is_closed:
                raise ValueError(f"This {self._name} is closed.")
            self.http, shared = PoolCopies(http).copy_client()
            self.http.event_hooks = {event: list(hooks) for event, hooks in http.event_hooks.items()}
            self.custom_parts = self.custom_parts if sdk.is_opaque else shared
            self._snapshot = _copy_with(sdk.client, self._path, self.http)
        elif sdk.has_http_client:
            raise AttributeError(f"This {self._name} has no httpx client where one is expected")
        http_headers = {} if self.http is None else self.http.headers
        self.secrets = _SentSecrets([*sdk.keys, *credentials(sdk.headers or {}), *credentials(http_headers)])
        self._shares_connections = sdk.has_loop_state or not all(
            isinstance(part, LoopIndependent) or library_of(part, "MockTransport") for part in self.custom_parts
        )

    def target(self, url: str, headers: dict[str, str]) -> None:
        """The SDK knows the URL and writes the headers."""

    def open(self) -> "_SdkConnections":
        """The client's copy for the running loop."""
        if self._shares_connections:
            self._check_same_loop_and_process()
        client, pools = self._snapshot, None
        if self._path is not None:
            http = (pools := PoolCopies(self.http)).copy_client()[0]
            _guard_send(http, self.secrets.learn)
            self._sdk.prepare(client := _copy_with(client, self._path, http), http)
        return _SdkConnections(self._sdk, client, pools, self._timeout)

    def _check_same_loop_and_process(self) -> None:
        loop = asyncio.get_running_loop()
        if os.getpid() != self._process:
            raise RuntimeError(
                f"This {self._name} may share its connections with the parent process. "
                "Build and wrap another after the fork."
            )
        if (
            self._sdk.is_async
            and not self._sdk.works_on_any_loop
            and self._first_loop.setdefault("loop", loop) is not loop
        ):
            raise RuntimeError(
                f"This {self._name} was first used on another event loop, and its connections may belong to that one. "
                "Build and wrap one for each loop: each asyncio.run has its own, and blocking calls have theirs."
            )


def _path_to_http(holder: object, depth: int) -> list[str] | None:
    """The names of the attributes that lead to an httpx client."""
    if library_of(holder, "Client", "AsyncClient"):
        return []
    for name in _HOLDERS if depth else ():
        held = getattr(holder, "__dict__", {}).get(name)
        if held is not None and (rest := _path_to_http(held, depth - 1)) is not None:
            return [name, *rest]
    return None


def _copy_with(holder: Any, path: list[str], http: Any) -> Any:
    """A shallow copy of each holder on the path, with `http` at its end."""
    if not path:
        return http
    duplicate = copy_without_closing(holder)
    members = vars(duplicate)
    for name in list(members):
        if isinstance(getattr(type(holder), name, None), cached_property):  # `client.models` holds the original
            del members[name]
    members[path[0]] = _copy_with(members[path[0]], path[1:], http)
    return duplicate


def _guard_send(http: Any, note_request: Callable[[Any], None]) -> None:
    """Make our copy of an httpx client follow no redirect, whatever the SDK asks for, and note what it exchanges.

    A redirect would take the state, and any key in a custom header, to another host. A request is noted once it has
    been sent, because hooks and auth flows add credentials on the way.
    """
    patched = vars(http).get("send")

    def start(request: Any, options: dict[str, Any]) -> Any:
        options["follow_redirects"] = False
        return patched(request, **options) if patched else type(http).send(http, request, **options)

    def finish(request: Any, response: Any) -> None:
        note_request(request)
        if response is not None:
            http_responses.get([]).append(response)
            if response.request is not request:
                note_request(response.request)

    def send(request: Any, **options: Any) -> Any:
        response = None
        try:
            return (response := start(request, options))
        finally:
            finish(request, response)

    async def send_async(request: Any, **options: Any) -> Any:
        response = None
        try:
            return (response := await start(request, options))
        finally:
            finish(request, response)

    http.send = send_async if library_of(http, "AsyncClient") else send


class _SdkConnections:
    """An SDK client on one event loop."""

    def __init__(self, sdk: Sdk, client: Any, pools: PoolCopies | None, timeout: Any) -> None:
        self._sdk, self._client, self._pools, self._timeout = sdk, client, pools, timeout
        # Even a blocking call uses a thread: on the loop's own, no deadline or close could end the wait.
        self._workers = None if sdk.is_async else Workers()

    async def send(self, target: None, arguments: Any) -> Any:
        """The `Outcome` of `Sdk.decide` with these arguments, or of `Sdk.list_models` without any."""
        sdk = self._sdk
        call = partial(sdk.decide if arguments else sdk.list_models, self._client, self._timeout, *arguments or ())
        outcome: Outcome | None
        token = http_responses.set([])
        try:
            result = await (call() if self._workers is None else self._workers.run(call))
        except Exception as error:
            if (outcome := sdk.failure(error) or _uncaught_failure(error)) is None:
                raise
        else:
            outcome = sdk.outcome(result)
        finally:
            http_responses.reset(token)
        if not isinstance(outcome, DecisionError):
            return outcome
        if outcome.kind is DecisionErrorKind.NETWORK and self._pools is not None:
            await self._pools.close_idle()
        return sdk.wire.secrets.masked_error(outcome, arguments and arguments[0])

    async def aclose(self) -> None:
        """Free the threads and the connections. The user's client stays open."""
        if self._workers is not None:
            self._workers.close()
        if self._pools is not None:
            await self._pools.aclose()


def _uncaught_failure(error: Any) -> Outcome | None:
    """What SDKs let through: TLS and socket faults, and a status that a hook or a retrying transport raised."""
    if isinstance(error, OSError):
        kind = DecisionErrorKind.TIMEOUT if isinstance(error, TimeoutError) else DecisionErrorKind.NETWORK
        return DecisionError(kind, str(error) or type(error).__name__)
    return response_parts(error.response) if library_of(error, "HTTPStatusError") else None
