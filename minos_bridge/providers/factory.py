"""`connect`: from a provider's name and options to a client."""

import os
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

from .._core.checks import check_flag, check_number, check_text, wrong_type
from ..minos import DecisionCapabilities, DecisionClient, DecisionClientMetadata
from ..minos.fingerprint import cache_scope
from ..stages.retry import RetryingDecisionClient
from ..wires import Wire
from .client import HttpDecisionClient
from .network import base_address, is_loopback, relative_path, root
from .presets import PRESETS, PROVIDERS, Preset
from .transport import create_transport

DEFAULT_TIMEOUT = 60.0
"""The seconds that one attempt may take, from connecting to the last byte."""

_HTTP_OPTIONS = ("api_key", "base_url", "timeout", "http_client", "headers", "capabilities", "allow_insecure_http")
_PREFERENCES = {"zero_data_retention": ("zdr", True), "deny_data_collection": ("data_collection", "deny")}
_ACCOUNT_ID = re.compile(r"[\w-]+", re.ASCII)


def connect(
    provider: str,
    *,
    model: str | None = None,
    api_key: str | None = None,
    base_url: str | None = None,
    timeout: float | None = None,
    max_retries: int | None = None,
    initial_backoff: float | None = None,
    max_retry_delay: float | None = None,
    jitter: bool | None = None,
    http_client: object = None,
    headers: Mapping[str, str] | None = None,
    capabilities: DecisionCapabilities | Mapping[str, Any] | None = None,
    allow_insecure_http: bool = False,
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
        api_key: The key, if not from the provider's environment variable.
        base_url: The server, with or without `/v1`.
        timeout: Seconds for one attempt, from connecting to the last byte: 60 by default, `math.inf` for no limit.
        max_retries: Attempts after the first: 2 by default.
        initial_backoff: Seconds before the first retry; each later wait doubles.
        max_retry_delay: The longest wait before a retry.
        jitter: Whether a random share is added to each wait.
        http_client: An httpx or httpx2 client, async or sync, to use in place of aiohttp. It is never closed.
        headers: Further headers for every call.
        capabilities: A `DecisionCapabilities` in place of the provider's, or a mapping of the fields to change.
        allow_insecure_http: Send a key over plain HTTP to a host other than this machine.
        path: A self-hosted server's route under `base_url`, if not `v1/systemone`.
        image_form: How a `systemone` server takes images: parts, items, assets, multipart, data_urls or base64.
        account_id: Cloudflare's account, if not from `CLOUDFLARE_ACCOUNT_ID`.
        zero_data_retention: OpenRouter uses only hosts that keep no data.
        deny_data_collection: OpenRouter uses only hosts that collect no data.
    """
    name = check_text(provider, "provider").lower()
    if name not in PROVIDERS:
        raise ValueError(f"Unknown provider {provider[:40]!r}; choose one of {', '.join(PROVIDERS)}.")
    options = {
        "api_key": api_key,
        "base_url": base_url,
        "timeout": timeout,
        "http_client": http_client,
        "headers": headers,
        "capabilities": capabilities,
        "allow_insecure_http": check_flag(allow_insecure_http, "allow_insecure_http") or None,
        "path": path,
        "image_form": image_form,
        "account_id": account_id,
        "zero_data_retention": check_flag(zero_data_retention, "zero_data_retention") or None,
        "deny_data_collection": check_flag(deny_data_collection, "deny_data_collection") or None,
    }
    given = {option: item for option, item in options.items() if item is not None}
    preset = PRESETS.get(name)
    for option in given:
        if preset is None or option not in _HTTP_OPTIONS + preset.options:
            raise ValueError(f"{option} does not apply to the provider {name}.")
    model = None if model is None else check_model(model)
    return RetryingDecisionClient(
        _local_client(model) if preset is None else _http_client(name, preset, model, given),
        max_retries=max_retries,
        initial_backoff=initial_backoff,
        max_retry_delay=max_retry_delay,
        jitter=jitter,
    )


def check_model(given: object) -> str:
    """The `model` option, checked."""
    if not (model := check_text(given, "model").strip()):
        raise ValueError("model must not be blank.")
    return model


def check_timeout(given: object) -> float:
    """The `timeout` option, checked, or its default for None."""
    if not (timeout := DEFAULT_TIMEOUT if given is None else check_number(given, "timeout")) > 0:
        raise ValueError("timeout must be more than 0 seconds.")
    return timeout


def _local_client(model: str | None) -> DecisionClient:
    from ..bridge import OverUpstream
    from .local import LocalDecisionClient

    return OverUpstream(LocalDecisionClient(model))


def _http_client(name: str, preset: Preset, model: str | None, given: dict[str, Any]) -> HttpDecisionClient:
    url, models_url = _addresses(name, preset, given)
    model = model or _variable(preset.model_variable) or preset.default_model
    if model is None:
        raise ValueError(f"The provider {name} has no default model; name the one that the server runs.")
    timeout = check_timeout(given.get("timeout"))
    wire, scope = _wire(name, preset, url, given)
    wire.headers(model)  # a name that cannot be sent is refused here, not at the first call
    return HttpDecisionClient(
        preset,
        wire,
        create_transport(url, given.get("http_client"), timeout),
        metadata=DecisionClientMetadata(name, wire.url(model), model or None, scope),
        capabilities=_capabilities(name, preset, given),
        models_url=models_url,
        timeout=timeout,
    )


def _variable(name: str | None) -> str:
    return os.environ.get(name, "").strip() if name else ""


def _addresses(name: str, preset: Preset, given: dict[str, Any]) -> tuple[str, str | None]:
    """Where calls go, and where models are listed."""
    if "base_url" in given:
        base = base_address(given["base_url"], "base_url")
    elif found := _variable(preset.base_url_variable):
        base = base_address(found, str(preset.base_url_variable))
    elif preset.base_url is None:
        raise ValueError(f"The provider {name} needs a base_url, such as http://localhost:8000.")
    else:
        base = preset.base_url
    if preset.base_url and preset.base_url.startswith(base + "/"):  # the vendor's host, without its `/api`
        base = preset.base_url
    top = root(base, preset.route)
    if "account_id" in preset.options:
        top = _in_account(top, given.get("account_id"))
    url = f"{base}/{relative_path(given['path'])}" if "path" in given else f"{top}/{preset.route}"
    return url, preset.models_route and f"{top}/{preset.models_route}"


def _in_account(base: str, account_id: object) -> str:
    if "/accounts/" in urlsplit(base).path:
        if account_id is not None:
            raise ValueError("Give either an account_id or a base_url that has the account, not both.")
        return base
    account = _variable("CLOUDFLARE_ACCOUNT_ID") if account_id is None else check_text(account_id, "account_id")
    if not _ACCOUNT_ID.fullmatch(account):
        raise ValueError(
            "Cloudflare needs an account id of letters and digits: set CLOUDFLARE_ACCOUNT_ID or account_id."
        )
    return f"{base}/accounts/{account}"


def _wire(name: str, preset: Preset, url: str, given: dict[str, Any]) -> tuple[Wire, str]:
    """The wire, and a cache scope that stands for whichever of its settings could change an answer."""
    key = check_text(given.get("api_key", ""), "api_key").strip() or next(
        filter(None, map(_variable, preset.key_variables)), None
    )
    extra = given.get("headers", {})
    if not isinstance(extra, Mapping):
        raise wrong_type(extra, "headers", "a mapping")
    named = {str(header).lower() for header in extra}
    if preset.wire.key_header[0].lower() in named and "api_key" not in given:
        key = None
    elif preset.key_variables and not key:
        raise ValueError(f"The provider {name} needs a key: set {preset.key_variables[0]} or pass api_key.")
    found = {header: _variable(each) for header, each in preset.header_variables.items() if header.lower() not in named}
    settings: dict[str, Any] = {}
    if image_form := given.get("image_form", preset.image_form):
        settings["image_form"] = image_form
    if preferences := dict(member for option, member in _PREFERENCES.items() if option in given):
        settings["members"] = {"provider": preferences}
    wire = preset.wire(url, key, headers={**{h: each for h, each in found.items() if each}, **extra}, **settings)
    if (
        wire.has_credentials
        and url.startswith("http:")
        and not (is_loopback(urlsplit(url).hostname or "") or "allow_insecure_http" in given)
    ):
        raise ValueError(
            f"A key is not sent over plain HTTP to {urlsplit(url).hostname}: use https, or set allow_insecure_http."
        )
    scope = [key, found, sorted(extra.items()), preferences, given.get("image_form")]
    return wire, cache_scope(scope, complete="http_client" not in given)


def _capabilities(name: str, preset: Preset, given: dict[str, Any]) -> DecisionCapabilities:
    result = preset.capabilities.replace(supports_images=True) if "image_form" in given else preset.capabilities
    changes = given.get("capabilities", {})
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
