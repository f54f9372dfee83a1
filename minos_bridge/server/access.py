"""Who may call. The gateway spends its owner's credit, so it is closed to other machines until it has keys."""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from hmac import compare_digest
from ipaddress import ip_address

from .._core.checks import check_sequence_of
from ..providers.network import is_loopback
from .reply import Rejection

_HOST = re.compile(r"(?:\[([^\]]+)\]|([^:]+))(?::[0-9]{1,5})?")
_LONGEST_HOST = 64
_PROXY_HEADERS = frozenset({"forwarded", "x-forwarded-for", "x-real-ip"})
_KEY = re.compile("[!-~]+")


class Access:
    """With keys, admits whoever has one. With none, admits only programs on this machine, and no web page."""

    def __init__(self, keys: Iterable[str] | None) -> None:
        listed = () if keys is None else check_sequence_of(str, keys, "keys")
        if keys is not None and not listed:
            raise ValueError("The list of client keys is empty.")
        if not all(map(_KEY.fullmatch, listed)):
            raise ValueError("A client key must be printable ASCII, with no spaces, and not empty.")
        self._keys = [key.encode() for key in listed]

    def check(self, headers: Mapping[str, str], peer: str | None, needs_key: bool) -> None:
        """Raise a `Rejection` unless the request may go on."""
        if not self._keys:
            _check_local(headers, peer)
        elif needs_key:
            scheme, _, bearer = headers.get("authorization", "").partition(" ")
            key = bearer.strip() if scheme.lower() == "bearer" else headers.get("x-api-key", "")
            # Every key is compared, and each comparison's time follows the length of its second argument alone.
            offered, matches = key.encode(), 0
            for known in self._keys:
                matches += compare_digest(known, offered)
            if not matches:
                message = "The key is missing or wrong. Send 'Authorization: Bearer <a key of this gateway>'."
                raise Rejection(401, message, www_authenticate="Bearer")


@lru_cache(64)
def _is_local(host: str, peer: str | None) -> bool:
    """Both must be loopback: a web page can point its own name at 127.0.0.1, and a program can send any Host."""
    if not ((named := _HOST.fullmatch(host)) and is_loopback(named[1] or named[2])):
        return False
    try:
        return is_loopback(str(ip_address(peer or "")))
    except ValueError:  # a Unix socket or a test client has no address
        return True


def _check_local(headers: Mapping[str, str], peer: str | None) -> None:
    host, origin = headers.get("host", ""), headers.get("origin")
    if len(host) > _LONGEST_HOST or not _is_local(host, peer):
        raise Rejection(403, "Without client keys, this gateway answers only on localhost, 127.0.0.1 or [::1].")
    if not _PROXY_HEADERS.isdisjoint(headers):  # a proxy or tunnel on this machine makes anyone a loopback peer
        raise Rejection(403, "Without client keys, this gateway answers nothing that came through a proxy.")
    if origin is not None and origin.partition("://")[2] != host:
        raise Rejection(403, "Without client keys, this gateway answers no page of another origin.")
