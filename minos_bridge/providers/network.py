"""How a server is reached: its URL as people write it, and the proxy and certificates that the environment names."""

import os
import re
import ssl
import sys
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import cache
from ipaddress import ip_address, ip_network
from urllib.parse import SplitResult, urlsplit

from .._core.checks import check_text

_NOT_IN_A_URL = re.compile(r"[\s\x00-\x1f\x7f\\?#]")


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


def listening_address(value: str, default_url: str) -> str:
    """The URL for a variable, such as `OLLAMA_HOST`, that also tells a self-hosted server where to listen.

    It may lack the scheme, host or port of `default_url`, or name every interface. A vendor's URL is left alone.
    """
    default = urlsplit(default_url)
    if default.port is None:
        return value
    with suppress(ValueError):  # `base_address` says what is wrong
        parts = urlsplit(value if "://" in value else f"{default.scheme}://{value}")
        netloc = parts.netloc
        if parts.hostname in (None, "0.0.0.0", "::"):
            netloc = f"{default.hostname}:{parts.port}" if parts.port else str(default.hostname)
        if "://" not in value and parts.port is None:
            netloc += f":{default.port}"
        return parts._replace(netloc=netloc).geturl()
    return value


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
    if not proxy or proxy_bypass(parts.netloc) or _matches_pattern(parts, proxies.get("no", "")):
        return None
    proxy = proxy if "://" in proxy else f"http://{proxy}"
    if not proxy.lower().startswith(("http://", "https://")):
        raise ValueError("The proxy in the environment is not an HTTP proxy. For SOCKS, pass an httpx http_client.")
    return proxy


def _matches_pattern(url: SplitResult, no_proxy: str) -> bool:
    """Whether `NO_PROXY` has the host in a form that the SDKs' httpx2 reads and urllib does not.

    These are an address range, a bare IPv6 address, a wildcard, a URL, and a port that our URL leaves implied.
    """
    host, port = url.hostname or "", url.port or (443 if url.scheme == "https" else 80)
    for entry in no_proxy.lower().replace(",", " ").split():
        pattern = entry.removeprefix(f"{url.scheme}://").removeprefix("all://").rstrip("/").removesuffix(f":{port}")
        try:
            if ip_address(host) in ip_network(pattern.replace("[", "").replace("]", ""), strict=False):
                return True
        except ValueError:
            if fnmatchcase(host, pattern) or host.endswith("." + pattern.lstrip(".")):
                return True
    return False


def ssl_context() -> ssl.SSLContext:
    """Trusts what the SDKs trust: `SSL_CERT_FILE` and `SSL_CERT_DIR` if either is set, and else the system's roots.

    To the system's roots it adds a bundle that the environment names for requests or curl.
    """
    for name in ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_DIR"):
        if path := os.environ.get(name):
            entries = path.split(os.pathsep) if name == "SSL_CERT_DIR" else [path]  # OpenSSL takes a list of folders
            names_folders = any(map(os.path.isdir, entries))
            file, folder = (None, path) if names_folders else (path, os.environ.get("SSL_CERT_DIR") or None)
            try:
                if name.startswith("SSL_"):
                    return ssl.create_default_context(cafile=file, capath=folder)
                (context := _system_context()).load_verify_locations(file, folder)
                return context
            except OSError as error:
                raise ValueError(f"The CA bundle in {name} cannot be read: {error.strerror}.") from None
    return _shared_system_context()


def _system_context() -> ssl.SSLContext:
    if sys.platform in ("darwin", "win32"):  # OpenSSL sees neither the Keychain nor roots that Windows fetches on use
        import truststore

        return truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    import certifi

    context = ssl.create_default_context()
    context.load_verify_locations(certifi.where())  # some builds of Python see no system certificates
    return context


_shared_system_context = cache(_system_context)
