"""From a base URL, as people write it, to the provider's endpoints."""

import re
from ipaddress import ip_address
from urllib.parse import urlsplit

from .._core.checks import check_text

_NOT_IN_A_URL = re.compile(r"[\s\x00-\x1f\x7f\\?#]")


def base_address(given: object, name: str) -> str:
    """The URL without a trailing slash. An error does not quote it, since a password may be why it is refused."""
    url = check_text(given, name).strip()
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and (parts.hostname or "").encode("idna") and parts.port != 0
    except ValueError:
        usable = False
    if not usable:
        raise ValueError(f"{name} must be an absolute http or https URL, such as http://localhost:8000.")
    if _NOT_IN_A_URL.search(url):
        raise ValueError(f"{name} must have no query, fragment, backslash or white space.")
    if "@" in parts.netloc:
        raise ValueError(f"{name} must have no user name or password; give an api_key or an Authorization header.")
    return parts.geturl().rstrip("/")


def root(base: str, route: str) -> str:
    """The base without whatever start of the route it already has, or without a `/v1` added out of habit."""
    path, segments = urlsplit(base).path, route.split("/")
    starts = ["/" + "/".join(segments[:count]) for count in range(len(segments), 0, -1)]
    return base.removesuffix(next(filter(path.endswith, [*starts, "/v1"]), ""))


def relative_path(given: object) -> str:
    """A route of the caller's own, which stays under the base URL."""
    path = check_text(given, "path").strip()
    if not path or path.startswith("/") or _NOT_IN_A_URL.search(path) or ".." in path.split("/"):
        raise ValueError("path must be relative, such as v1/systemone, with no query, fragment or '..'.")
    return path


def is_loopback(url: str) -> bool:
    """Whether the URL names this machine, with no look-up."""
    host = urlsplit(url).hostname or ""
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
