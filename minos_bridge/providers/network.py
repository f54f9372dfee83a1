"""How a server is reached: its URL as people write it, and the proxy and certificates that the environment names."""

import os
import re
import ssl
from functools import cache
from ipaddress import ip_address
from urllib.parse import urlsplit

from .._core.checks import check_text

_NOT_IN_A_URL = re.compile(r"[\s\x00-\x1f\x7f\\?#]")
_BUNDLE_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_DIR")


def base_address(value: object, name: str) -> str:
    """The URL without a trailing slash. An error does not quote it, since a password may be why it is refused."""
    url = check_text(value, name).strip()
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
    """The base URL without any first segments of the route that it ends in, or without a needless `/v1`."""
    path, segments = urlsplit(base).path, route.split("/")
    starts = ["/" + "/".join(segments[:count]) for count in range(len(segments), 0, -1)]
    return base.removesuffix(next(filter(path.endswith, [*starts, "/v1"]), ""))


def relative_path(value: object) -> str:
    """A route of the caller's own, which stays under the base URL."""
    path = check_text(value, "path").strip()
    if not path or path.startswith("/") or _NOT_IN_A_URL.search(path) or ".." in path.split("/"):
        raise ValueError("path must be relative, such as v1/systemone, with no query, fragment or '..'.")
    return path


def is_loopback(host: str) -> bool:
    """Whether a host name or an IP address means this machine, whatever DNS says."""
    try:
        address = ip_address(host)
    except ValueError:
        return host.lower() == "localhost"
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def proxy_for(url: str) -> str | None:
    """The proxy in `HTTPS_PROXY`, `HTTP_PROXY` or `ALL_PROXY`, unless `NO_PROXY` has the host."""
    from urllib.request import getproxies, proxy_bypass

    parts = urlsplit(url)
    if is_loopback(parts.hostname or ""):  # a proxy has its own loopback, and would see a key sent in the clear
        return None
    proxies = getproxies()
    proxy = proxies.get(parts.scheme) or proxies.get("all")
    if not proxy or proxy_bypass(parts.netloc):
        return None
    proxy = proxy if "://" in proxy else f"http://{proxy}"
    if not proxy.lower().startswith(("http://", "https://")):
        raise ValueError("The proxy in the environment is not an HTTP proxy. For SOCKS, pass an httpx http_client.")
    return proxy


def ssl_context() -> ssl.SSLContext:
    """Trusts the first CA bundle that the environment names, or else the system's certificates and certifi's."""
    for variable in _BUNDLE_VARIABLES:
        if path := os.environ.get(variable):
            file, folder = (None, path) if os.path.isdir(path) else (path, os.environ.get("SSL_CERT_DIR") or None)
            try:
                return ssl.create_default_context(cafile=file, capath=folder)
            except OSError as error:
                raise ValueError(f"The CA bundle in {variable} cannot be read: {error.strerror}.") from None
    return _default_context()


@cache
def _default_context() -> ssl.SSLContext:
    import certifi

    context = ssl.create_default_context()
    context.load_verify_locations(certifi.where())  # some builds of Python see no system certificates
    return context
