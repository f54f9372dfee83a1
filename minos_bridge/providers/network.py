"""The proxy and the certificates that the environment names, read once when a client is built."""

import os
import ssl
from functools import cache
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

from .address import is_loopback
from .transport import Connections

_BUNDLE_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_DIR")


def proxy_for(url: str) -> str | None:
    """The proxy in `HTTPS_PROXY`, `HTTP_PROXY` or `ALL_PROXY`, unless `NO_PROXY` has the host."""
    parts = urlsplit(url)
    if is_loopback(url):  # a proxy has a loopback of its own, and would see a key that is sent in the clear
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


class DefaultTransport:
    """aiohttp, which is imported at the first call, with the environment's settings for one server."""

    def __init__(self, url: str) -> None:
        self._proxy = proxy_for(url)
        self._context = (
            ssl_context() if "https" in (urlsplit(each or "").scheme for each in (url, self._proxy)) else None
        )

    def target(self, url: str, headers: dict[str, str]) -> object:
        """The URL and the headers as aiohttp takes them."""
        from . import over_aiohttp

        return over_aiohttp.target(url, headers)

    def open(self) -> Connections:
        """A session for the running loop."""
        from . import over_aiohttp

        return over_aiohttp.AiohttpConnections(self._proxy, self._context)
