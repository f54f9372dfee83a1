"""`connect`: from a provider's name and options to a client."""

import os
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any
from urllib.parse import urlsplit

from .._core.checks import check_flag, check_number, check_text, wrong_type
from .._core.frozen import same
from ..minos import DecisionCapabilities, DecisionClient, DecisionClientMetadata
from ..minos.fingerprint import cache_scope
from ..stages.retry import RetryingDecisionClient
from ..wires import Wire
from ..wires.base import check_extra_body, merged
from ..wires.chat import ChatWire, Features
from ..wires.errors import member
from .chat import ChatDecisionClient
from .client import HttpDecisionClient
from .network import base_address, is_loopback, listening_address, relative_path, root
from .presets import CHAT_PRESETS, PRESETS, PROVIDERS, Preset
from .settings import ChatOptions, DataPolicy, RequestSettings
from .transport import create_transport

DEFAULT_TIMEOUT = 60.0
"""The seconds that one attempt may take, from connecting to the last byte."""

_HTTP_OPTIONS = (
    *("api_key", "base_url", "timeout", "http_client", "headers", "extra_body", "capabilities"),
    *("allow_insecure_http", "allow_truncation"),
)
_ACCOUNT_ID = re.compile(r"[\w-]+", re.ASCII)
_VERSION_OR_ROUTE = re.compile(r"/v\d+[a-z]*\d*(/|$)|/chat/completions$")


def connect(
    provider: str,
    *,
    model: str | None = None,
    chat: bool | ChatOptions | Mapping[str, Any] | None = None,
    api_key: str | None = None,
    base_url: str | None = None,
    timeout: float | None = None,
    max_retries: int | None = None,
    initial_backoff: float | None = None,
    max_retry_delay: float | None = None,
    jitter: bool | None = None,
    http_client: object = None,
    headers: Mapping[str, str] | None = None,
    extra_body: Mapping[str, Any] | None = None,
    capabilities: DecisionCapabilities | Mapping[str, Any] | None = None,
    allow_insecure_http: bool = False,
    allow_truncation: bool = False,
    path: str | None = None,
    image_form: str | None = None,
    account_id: str | None = None,
    zero_data_retention: bool = False,
    deny_data_collection: bool = False,
) -> DecisionClient:
    """A client for one of `PROVIDERS`, with retries and no other stage. Nothing is sent until the first call.

    An option left as None has its default, and one that the provider does not take is a `ValueError`.

    Args:
        provider: The provider's name, such as "typesafe".
        model: The model for requests that name none.
        chat: Ask the provider's chat model: True, or `ChatOptions` as an instance or a mapping. The provider "chat",
            which is any OpenAI-compatible server, always does.
        api_key: The key, if not from the provider's environment variable.
        base_url: The server, with or without `/v1`.
        timeout: Seconds for one attempt, from connecting to the last byte: 60 by default, `math.inf` for no limit.
        max_retries: Attempts after the first: 2 by default.
        initial_backoff: Seconds before the first retry; each later wait doubles.
        max_retry_delay: The longest wait before a retry.
        jitter: Whether a random share is added to each wait.
        http_client: An httpx or httpx2 client, async or sync, to use in place of aiohttp. It is never closed.
        headers: Further headers for every call.
        extra_body: The vendor's own options, added to every body. They cannot replace the state or the questions.
        capabilities: A `DecisionCapabilities` in place of the provider's, or a mapping of the fields to change.
        allow_insecure_http: Send a key over plain HTTP to a host other than this machine.
        allow_truncation: Take the answers even when the server says that it cut the state.
        path: A self-hosted server's route under `base_url`, if not `v1/systemone` or `v1/chat/completions`.
        image_form: How `systemone` or `vllm` takes images: parts, items, assets, multipart, data_urls or base64.
        account_id: Cloudflare's account, if not from `CLOUDFLARE_ACCOUNT_ID`.
        zero_data_retention: OpenRouter or Vercel uses only hosts that keep no data.
        deny_data_collection: OpenRouter or Vercel uses only hosts that do not train on the data.
    """
    name = check_text(provider, "provider").lower()
    if name not in PROVIDERS:
        raise ValueError(f"Unknown provider {provider[:40]!r}; choose one of {', '.join(PROVIDERS)}.")
    options: dict[str, Any] = {
        "api_key": api_key,
        "base_url": base_url,
        "timeout": timeout,
        "http_client": http_client,
        "headers": headers,
        "extra_body": None if extra_body is None else check_extra_body(extra_body),
        "capabilities": capabilities,
        "allow_insecure_http": check_flag(allow_insecure_http, "allow_insecure_http") or None,
        "allow_truncation": check_flag(allow_truncation, "allow_truncation") or None,
        "path": path,
        "image_form": image_form,
        "account_id": account_id,
        "zero_data_retention": check_flag(zero_data_retention, "zero_data_retention") or None,
        "deny_data_collection": check_flag(deny_data_collection, "deny_data_collection") or None,
    }
    options = {option: item for option, item in options.items() if item is not None}
    chat_options = _chat_options(name, chat)
    preset = (PRESETS if chat_options is None else CHAT_PRESETS).get(name)
    for option in options:
        if preset is None or option not in _HTTP_OPTIONS + preset.options:
            raise ValueError(f"{option} does not apply to the provider {name}.")
    model = None if model is None else check_model(model)
    client = RetryingDecisionClient(
        _local_client(model) if preset is None else _http_client(name, preset, model, options, chat_options),
        max_retries=max_retries,
        initial_backoff=initial_backoff,
        max_retry_delay=max_retry_delay,
        jitter=jitter,
    )
    if preset is None or chat_options is None:
        return client
    own = {*options.get("extra_body", ())}  # what the user sets is not ours to add or to drop
    own |= {"reasoning_effort"} if "reasoning" in own else set()
    return ChatDecisionClient(client, chat_options, Features.of(*preset.chat_members).without(own))


def _chat_options(name: str, chat: object) -> ChatOptions | None:
    if chat is None or chat is False:
        if name != "chat":
            return None
        if chat is False:
            raise ValueError("The provider chat has only chat models.")
    if name not in CHAT_PRESETS:
        raise ValueError(f"chat does not apply to the provider {name}; choose one of {', '.join(CHAT_PRESETS)}.")
    options = ChatOptions.of(True if chat is None else chat)
    return replace(options, concurrency=options.concurrency or CHAT_PRESETS[name].chat_concurrency)


def check_model(value: object) -> str:
    """The `model` option, checked."""
    if not (model := check_text(value, "model").strip()):
        raise ValueError("model must not be blank.")
    return model


def check_timeout(value: object) -> float:
    """The `timeout` option, checked, or its default for None."""
    if not (timeout := DEFAULT_TIMEOUT if value is None else check_number(value, "timeout")) > 0:
        raise ValueError("timeout must be more than 0 seconds.")
    return timeout


def _local_client(model: str | None) -> DecisionClient:
    from ..bridge import OverUpstream
    from .local import LocalDecisionClient

    return OverUpstream(LocalDecisionClient(model))


def _http_client(
    name: str, preset: Preset, model: str | None, options: dict[str, Any], chat: ChatOptions | None
) -> HttpDecisionClient:
    url, models_url = _addresses(name, preset, options)
    model = model or _variable(preset.model_variable) or preset.default_model
    if model is None:
        raise ValueError(f"The provider {name} has no default model. Set model to one that the server runs.")
    timeout = check_timeout(options.get("timeout"))
    wire, scope = _wire(name, preset, url, options)
    used = {"extra_body": options.get("extra_body"), "chat": chat and chat.identity()}
    settings = RequestSettings.of({name: item for name, item in used.items() if item}) if any(used.values()) else None
    capabilities = _capabilities(name, preset, options)
    # Stored cache keys hold the hash of `scope`. So its items stay as they are, and a new one is there only if used.
    scope += filter(None, (settings and settings.digest, wire.allow_truncation and "allow_truncation"))
    wire.headers(model)  # a name that cannot be sent is refused here, not at the first call
    return HttpDecisionClient(
        preset,
        wire,
        create_transport(url, options.get("http_client"), timeout),
        metadata=DecisionClientMetadata(
            name, wire.url(model), model or None, cache_scope(scope, complete="http_client" not in options)
        ),
        capabilities=capabilities if chat is None else chat.limited(capabilities),
        models_url=models_url,
        timeout=timeout,
        services=filter(None, (settings, _data_policy(preset, wire))),
    )


def _variable(name: str | None) -> str:
    return os.environ.get(name, "").strip() if name else ""


def _addresses(name: str, preset: Preset, options: dict[str, Any]) -> tuple[str, str | None]:
    """Where calls go, and where models are listed."""
    if "base_url" in options:
        base = base_address(options["base_url"], "base_url")
    elif found := _variable(preset.base_url_variable):
        base = base_address(listening_address(found, preset.base_url or ""), str(preset.base_url_variable))
    elif preset.base_url is None:
        raise ValueError(f"The provider {name} needs a base_url, such as http://localhost:8000.")
    else:
        base = preset.base_url
    if preset.base_url and preset.base_url.startswith(base + "/"):  # the vendor's host, without its `/api`
        base = preset.base_url
    if preset.wire is ChatWire and "path" not in options and _VERSION_OR_ROUTE.search(urlsplit(base).path):
        # The URL is as an OpenAI SDK takes it, such as Gemini's `/v1beta/openai`, or is the whole endpoint.
        top = base.removesuffix("/completions").removesuffix("/chat")
        return f"{top}/chat/completions", f"{top}/models"
    top = root(base, preset.route)
    if preset.account_variable:
        top = _in_account(top, options.get("account_id"), preset.account_variable)
    url = f"{base}/{relative_path(options['path'])}" if "path" in options else f"{top}/{preset.route}"
    return url, preset.models_route and f"{top}/{preset.models_route}"


def _in_account(base: str, account_id: object, variable: str) -> str:
    if "/accounts/" in urlsplit(base).path:
        if account_id is not None:
            raise ValueError("Give either an account_id or a base_url that has the account, not both.")
        return base
    account = _variable(variable) if account_id is None else check_text(account_id, "account_id")
    if not _ACCOUNT_ID.fullmatch(account):
        raise ValueError(f"This provider needs an account id of letters and digits: set {variable} or account_id.")
    return f"{base}/accounts/{account}"


def _wire(name: str, preset: Preset, url: str, options: dict[str, Any]) -> tuple[Wire, list[object]]:
    """The wire, and those of its settings that could change an answer."""
    host = urlsplit(url).hostname or ""
    may_send_key = url.startswith("https:") or is_loopback(host) or "allow_insecure_http" in options
    headers = _headers(preset, options)
    named = {str(header).lower() for header in headers}
    has_key_header = preset.wire.key_header[0].lower() in named and "api_key" not in options
    key = None if has_key_header else _key(name, preset, options, may_send_key)
    found, attribution = (
        {header: _variable(variable) for header, variable in table.items() if header.lower() not in named}
        for table in (preset.header_variables, preset.attribution_variables)
    )
    policy = dict(pair for option, pair in preset.policy_members.items() if option in options)
    wire_options: dict[str, Any] = dict(preset.wire_options)
    wire_options |= {option: options[option] for option in ("image_form", "allow_truncation") if option in options}
    wire = preset.wire(
        url,
        key,
        headers={header: text for header, text in (found | attribution).items() if text} | headers,
        extra_body=_with_policy(options.get("extra_body", {}), preset.policy_path, policy),
        **wire_options,
    )
    if wire.has_credentials and not may_send_key:
        raise ValueError(f"A key is not sent over plain HTTP to {host}: use https, or set allow_insecure_http.")
    return wire, [key, found, sorted(headers.items()), policy, options.get("image_form")]


def _key(name: str, preset: Preset, options: dict[str, Any], may_send_key: bool) -> str | None:
    """The key. An optional one in the environment is not meant for a server that it cannot be sent to safely."""
    variables = *preset.key_variables, preset.optional_key_variable if may_send_key else None
    keys = check_text(options.get("api_key", ""), "api_key").strip(), *map(_variable, variables)
    if preset.key_variables and not any(keys):
        raise ValueError(f"The provider {name} needs a key: set {' or '.join(preset.key_variables)} or pass api_key.")
    return next(filter(None, keys), None)


def _headers(preset: Preset, options: dict[str, Any]) -> dict[str, str]:
    """The `headers` option, on top of the environment's list of headers."""
    headers = options.get("headers", {})
    if not isinstance(headers, Mapping):
        raise wrong_type(headers, "headers", "a mapping")
    taken = {str(name).lower() for name in headers}
    if "api_key" in options:
        taken.add(preset.wire.key_header[0].lower())
    lines = (line.partition(":") for line in _variable(preset.header_list_variable).splitlines())
    listed = {name.strip(): text.strip() for name, colon, text in lines if colon and name.strip().lower() not in taken}
    return {**listed, **headers}


def _with_policy(extra_body: Mapping[str, Any], path: tuple[str, ...], members: dict[str, Any]) -> Mapping[str, Any]:
    """`extra_body`, with the members that ask for a data policy in their place."""
    if not members:
        return extra_body
    for name in reversed(path):
        members = {name: members}
    if (result := merged(extra_body, members)) != merged(members, extra_body):
        raise ValueError("extra_body contradicts zero_data_retention or deny_data_collection.")
    return result


def _data_policy(preset: Preset, wire: Wire) -> DataPolicy | None:
    """What the body asks for, whether an option or `extra_body` put it there."""
    sent = member(wire.extra_body, *preset.policy_path)
    policy = {field: same(member(sent, name), value) for field, (name, value) in preset.policy_members.items()}
    return DataPolicy(**policy) if any(policy.values()) else None


def _capabilities(name: str, preset: Preset, options: dict[str, Any]) -> DecisionCapabilities:
    result = preset.capabilities.replace(supports_images=True) if "image_form" in options else preset.capabilities
    changes = options.get("capabilities", {})
    if isinstance(changes, DecisionCapabilities):
        result = changes
    elif not isinstance(changes, Mapping):
        raise wrong_type(changes, "capabilities", "a DecisionCapabilities or a mapping")
    elif unknown := [field for field in changes if field not in DecisionCapabilities.__annotations__]:
        raise ValueError(f"There is no capability {unknown[0]!r}.")
    else:
        result = result.replace(**changes)
    if not result.question_kinds:
        raise ValueError("capabilities must allow at least one kind of question.")
    if result.supports_model_listing and preset.models_route is None:
        raise ValueError(f"The provider {name} has no list of models.")
    return result
