"""From a failing status, its headers and its body to a `DecisionError`."""

import re
import time
from collections.abc import Container, Iterable, Mapping
from contextlib import suppress
from math import isfinite
from typing import Any

from .._core.jsons import MAX_DEPTH, freeze, loads
from ..minos import DecisionError, DecisionErrorKind, DecisionRequest, json_form
from .answers import refused
from .masking import Secrets

MAX_DETAIL_BYTES = 64 * 1024
"""The largest error body that is kept as `detail`. The reason is read from a larger one too."""

MAX_RELAYED_BYTES = 4 * 1024 * 1024
"""The largest body whose `minos.error` is read. A thousand refused questions take about 100 KiB."""

MAX_REQUEST_ID_CHARS = 256
"""The longest request-id header that is taken as one."""

REQUEST_ID_HEADERS = ("x-request-id", "x-typesafe-request-id", "request-id")

_KINDS = {
    400: DecisionErrorKind.VALIDATION,
    401: DecisionErrorKind.UNAUTHORIZED,
    403: DecisionErrorKind.UNAUTHORIZED,
    422: DecisionErrorKind.VALIDATION,
    429: DecisionErrorKind.RATE_LIMITED,
    501: DecisionErrorKind.HTTP,  # the server cannot do this at all, as llama.cpp with an image and no projector
    503: DecisionErrorKind.OVERLOADED,
    529: DecisionErrorKind.OVERLOADED,
}
# Sent with a 429, though no wait helps: Cloudflare's daily quota, and OpenAI's limits on credit and spending.
_QUOTA_CODES = (
    4006,
    "insufficient_quota",
    "billing_hard_limit_reached",
    "credit_balance_exhausted",
    "organization_spend_limit_exceeded",
    "project_spend_limit_exceeded",
    "organization_usage_limit_exceeded",
    "usage_limit_reached",
)
_HOLDERS = ("error", "errors", "detail", "message", "msg")
_CODES = ("error_type", "code", "status", "type", "title")
_DEEPEST_REASON, _MOST_REASONS = 8, 5
_DECIMAL = re.compile(r"[0-9]+(\.[0-9]*)?|\.[0-9]+")
_DURATION_PART = re.compile(r"([0-9]{1,9}(?:\.[0-9]{1,12})?)(ms|h|m|s)")
_UNIT_SECONDS = {"h": 3600, "m": 60, "s": 1, "ms": 0.001}
_LONGEST_RESET_SECONDS = 30
_NO_SECRETS = Secrets()


def parse_body(body: bytes) -> Any:
    """The JSON value in a body, or None if there is none. Servers mislabel bodies, so the media type is not asked."""
    try:
        return loads(body.removeprefix(b"\xef\xbb\xbf"))
    except ValueError:
        return None


def status_error(
    status: int,
    headers: Mapping[str, str],
    body: bytes,
    request: DecisionRequest | None = None,
    *,
    secrets: Secrets = _NO_SECRETS,
    id_headers: Iterable[str] = REQUEST_ID_HEADERS,
    transient_statuses: Container[int] = (),
) -> DecisionError:
    """The error for a response that is not a success. `headers` must answer to lower-case names."""
    parsed = parse_body(body)
    with suppress(ValueError):
        if (relayed := relayed_error(parsed, len(body), secrets)) is not None:
            return relayed
    text = reason(parsed)
    if parsed is None and headers.get("content-type", "").lower().startswith("text/plain"):
        text = body.decode(errors="replace")
    redirect = " Redirects are not followed; check the base URL." if 300 <= status < 400 else ""
    wait, is_refusal = retry_after(headers), _is_flagged(status, parsed)
    return DecisionError(
        DecisionErrorKind.REFUSED if is_refusal else _kind(status, headers, parsed, transient_statuses),
        (secrets.message(text, request) or f"The API returned HTTP {status}.") + redirect,
        status_code=status,
        retry_after=_rate_limit_wait(headers, parsed) if wait is None and status == 429 else wait,
        failures=refused(request.questions).failures if is_refusal and request is not None else (),
        detail=detail(parsed, secrets) if len(body) <= MAX_DETAIL_BYTES else None,
        request_id=secrets.mask(request_id(headers, id_headers)),
    )


def _kind(
    status: int, headers: Mapping[str, str], parsed: Any, transient_statuses: Container[int]
) -> DecisionErrorKind:
    """The status's kind, unless the server says more about whether a retry can help. `HTTP` is not retried."""
    kind = _KINDS.get(status, DecisionErrorKind.SERVER if status >= 500 else DecisionErrorKind.HTTP)
    should_retry, is_transient = headers.get("x-should-retry", "").strip().lower(), status == 429 or status >= 500
    if should_retry == "true" and status >= 400:
        return kind if is_transient and status != 501 else DecisionErrorKind.SERVER
    if should_retry == "false":
        return DecisionErrorKind.HTTP if is_transient else kind
    if status == 429:
        for cause in objects(member(parsed, "errors")) or [member(parsed, "error") or parsed]:
            if member(cause, "code") in _QUOTA_CODES or member(cause, "type") in _QUOTA_CODES:
                return DecisionErrorKind.HTTP
    return DecisionErrorKind.SERVER if status in transient_statuses else kind


def _is_flagged(status: int, parsed: Any) -> bool:
    """Whether moderation or a guardrail blocked the input. Azure says so in a 400, and OpenRouter in a 403."""
    if status == 400:
        return bool(member(parsed, "error", "code") == "content_filter")
    metadata = member(parsed, "error", "metadata") if status == 403 else None
    return isinstance(metadata, dict) and (
        not metadata.keys().isdisjoint(("flagged_input", "reasons", "patterns"))
        or metadata.get("error_type") == "content_policy_violation"
    )


def relayed_error(parsed: Any, size: int, secrets: Secrets) -> DecisionError | None:
    """The exact error that a minos-bridge gateway put under `minos.error`. A malformed one is a `ValueError`."""
    members = member(parsed, "minos", "error")
    if members is None:
        return None
    if size > MAX_RELAYED_BYTES:
        raise ValueError(f"The error is larger than {MAX_RELAYED_BYTES // 2**20} MiB.")
    error = json_form.error_from_json(secrets.mask(members))
    return error.replace(message=error.message[:MAX_DETAIL_BYTES])


def member(item: Any, *names: str) -> Any:
    """The value at a path of member names, or None where the path ends early."""
    for name in names:
        item = item.get(name) if isinstance(item, dict) else None
    return item


def objects(item: Any) -> list[dict[str, Any]]:
    """The objects in a member that should be an array of them."""
    return [entry for entry in item if isinstance(entry, dict)] if isinstance(item, list) else []


def detail(parsed: Any, secrets: Secrets) -> Any:
    """The body as an error keeps it: masked, or None when it is too deep or holds a number that is not finite."""
    try:
        return secrets.mask(freeze(parsed, "detail"))
    except ValueError:
        return None


def reason(item: Any, room: int = _DEEPEST_REASON) -> str:
    """What a parsed error body gives as its reason or its code, in any vendor's shape; empty if it gives none."""
    if not room:
        return ""
    if isinstance(item, str):  # a relay passes on the provider's body as JSON text inside its own message
        inner = parse_body(item.encode())
        return reason(inner, room - 1) if isinstance(inner, dict | list) else item.strip()
    if isinstance(item, list):
        return "; ".join(filter(None, (reason(entry, room - 1) for entry in item[:_MOST_REASONS])))
    if not isinstance(item, dict):
        return ""
    text = next(filter(None, (reason(item.get(name), room - 1) for name in _HOLDERS)), "")
    if not text:
        return next((str(item[name]) for name in _CODES if type(item.get(name)) in (str, int) and item[name]), "")
    if routed := reason(member(item, "metadata", "raw"), room - 1):  # OpenRouter's "Provider returned error"
        text = f"{text}: {routed}"
    place = item.get("loc") or item.get("path")
    if isinstance(place, list) and 0 < len(place) <= MAX_DEPTH and all(type(step) in (str, int) for step in place):
        return f"{'.'.join(map(str, place))}: {text}"
    return text


def request_id(headers: Mapping[str, str], names: Iterable[str] = REQUEST_ID_HEADERS) -> str | None:
    """The first of these headers that holds an id."""
    for name in names:
        found = headers.get(name)
        if found and (found := found.strip()) and len(found) <= MAX_REQUEST_ID_CHARS and found.isprintable():
            return found
    return None


def retry_after(headers: Mapping[str, str]) -> float | None:
    """The wait that the server asks for, in seconds: `retry-after-ms`, else `Retry-After` as a number or a date."""
    for name, per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        value = headers.get(name, "").strip()
        if _DECIMAL.fullmatch(value) and isfinite(wait := float(value) / per_second):
            return wait
    if not value:
        return None
    from email.utils import mktime_tz, parsedate_tz

    try:
        date = parsedate_tz(value)
        return None if date is None else max(0.0, mktime_tz(date) - time.time())
    except (ValueError, OverflowError, IndexError):
        return None


def _rate_limit_wait(headers: Mapping[str, str], parsed: Any) -> float | None:
    """The wait that a 429 without `Retry-After` gives in a vendor's own way. Of several, the longest counts."""
    waits = [_openai_wait(headers, "requests"), _openai_wait(headers, "tokens")]
    # Google: a `google.rpc.RetryInfo` among the error's details.
    waits += [_duration(entry.get("retryDelay")) for entry in objects(member(parsed, "error", "details"))]
    # OpenRouter: milliseconds since 1970, in a header or in the body's copy of the headers.
    reset = headers.get("x-ratelimit-reset") or member(parsed, "error", "metadata", "headers", "X-RateLimit-Reset")
    if isinstance(reset, str | int) and re.fullmatch("[0-9]{13}", str(reset)):
        waits.append(int(reset) / 1000 - time.time())
    return max(0.0, *waits) or None


def _openai_wait(headers: Mapping[str, str], unit: str) -> float:
    """OpenAI's reset is the time until a limit is whole again, which is about a minute for a spent one.

    The limit refills steadily, so a long reset overstates the wait, and would end the call. One request's share of it
    is used instead. A call's share of tokens is not known.
    """
    if headers.get(f"x-ratelimit-remaining-{unit}", "0").strip() != "0":
        return 0.0
    reset, limit = _duration(headers.get(f"x-ratelimit-reset-{unit}")), headers.get(f"x-ratelimit-limit-{unit}", "")
    if reset <= _LONGEST_RESET_SECONDS:
        return reset
    return reset / int(limit) if unit == "requests" and re.fullmatch("[1-9][0-9]{0,11}", limit) else 0.0


def _duration(text: object) -> float:
    """The seconds in a duration as Go and protobuf write it, such as `6m0s` or `1.5s`. Anything else is 0."""
    if not isinstance(text, str) or len(text) > 64 or _DURATION_PART.sub("", text).strip():
        return 0.0
    return sum(float(number) * _UNIT_SECONDS[unit] for number, unit in _DURATION_PART.findall(text))
