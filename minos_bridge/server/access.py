"""Who is calling. The gateway spends its owner's credit, so it is closed to other machines until it has keys.

Only the SHA-256 of each key is kept, and an offered key is looked up by its own. So the time that a check takes
says nothing about any key, and does not grow with their number.
"""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from hashlib import sha256
from ipaddress import ip_address

from .._core.checks import check_sequence_of
from ..providers.network import is_loopback
from .reply import Rejection

HASH_PREFIX = "sha256:"

_HOST = re.compile(r"(?:\[([^\]]+)\]|([^:]+))(?::[0-9]{1,5})?")
_LONGEST_HOST = 64
_PROXY_HEADERS = frozenset({"forwarded", "x-forwarded-for", "x-real-ip"})
_KEY = re.compile("[!-~]+")
_HASH = re.compile(f"{HASH_PREFIX}[0-9a-f]{{64}}")


def key_hash(key: str) -> str:
    """The form in which a key is stored: `sha256:` and 64 hex digits. Text in that form is taken to be a hash."""
    if key.lower().startswith(HASH_PREFIX):
        if not _HASH.fullmatch(key.lower()):
            raise ValueError(f"A key's hash must be {HASH_PREFIX!r} and 64 hex digits.")
        return key.lower()
    if not _KEY.fullmatch(key):
        raise ValueError("A key must be printable ASCII, with no spaces, and not empty.")
    return _hashed(key)


def key_hashes(keys: Iterable[str], name: str) -> tuple[str, ...]:
    """The distinct hashes of the argument `name`, which lists one key or more."""
    if not (listed := check_sequence_of(str, keys, name)):
        raise ValueError(f"The list of {name} is empty.")
    return tuple(dict.fromkeys(map(key_hash, listed)))


def split_keys(text: str) -> list[str]:
    """The keys in an environment variable, which has commas or spaces between them."""
    return text.replace(",", " ").split()


def _hashed(key: str) -> str:
    return HASH_PREFIX + sha256(key.encode()).hexdigest()


class Access:
    """With callers, admits whoever has a key of theirs. With none, only programs on this machine, and no web page.

    `callers` gives each caller's key hashes by name. `allow_anyone` lifts the limit to this machine.
    """

    def __init__(self, callers: Mapping[str, Iterable[str]], owner_hashes: Iterable[str], allow_anyone: bool) -> None:
        self._names: dict[str, str] = {}
        for name, hashes in callers.items():
            for stored in hashes:
                if (other := self._names.setdefault(stored, name)) != name:
                    raise ValueError(f"The callers {other!r} and {name!r} have the same key.")
        self._owner_hashes = frozenset(owner_hashes)
        self._is_local_only = not (callers or allow_anyone)

    def check_origin(self, headers: Mapping[str, str], peer: str | None) -> None:
        """Raise a `Rejection` if the gateway is for this machine alone, and the request may come from elsewhere."""
        if not self._is_local_only:
            return
        host, origin = headers.get("host", ""), headers.get("origin")
        if len(host) > _LONGEST_HOST or not _is_local(host, peer):
            raise Rejection(403, "Without client keys, this gateway answers only on localhost, 127.0.0.1 or [::1].")
        if not _PROXY_HEADERS.isdisjoint(headers):  # a proxy or tunnel on this machine makes anyone a loopback peer
            raise Rejection(403, "Without client keys, this gateway answers nothing that came through a proxy.")
        if origin is not None and origin.partition("://")[2] != host:
            raise Rejection(403, "Without client keys, this gateway answers no page of another origin.")

    def caller(self, headers: Mapping[str, str]) -> str | None:
        """The name of the caller whose key the request has, or None on a gateway without keys."""
        if not self._names:
            return None
        if (name := self._names.get(_offered_hash(headers))) is None:
            message = "The key is missing or wrong. Send 'Authorization: Bearer <a key of this gateway>'."
            raise Rejection(401, message, www_authenticate="Bearer")
        return name

    def check_owner(self, headers: Mapping[str, str]) -> None:
        """Raise a `Rejection` unless the request has the owner's key, or is local to a gateway with no key at all."""
        if self._owner_hashes:
            if _offered_hash(headers) not in self._owner_hashes:
                raise Rejection(401, "This path needs the key of the gateway's owner.", www_authenticate="Bearer")
        elif not self._is_local_only:
            raise Rejection(403, "This path is for the gateway's owner, who has not set an owner's key.")


def _offered_hash(headers: Mapping[str, str]) -> str:
    scheme, _, bearer = headers.get("authorization", "").partition(" ")
    return _hashed(bearer.strip() if scheme.lower() == "bearer" else headers.get("x-api-key", ""))


@lru_cache(64)
def _is_local(host: str, peer: str | None) -> bool:
    """Both must be loopback: a web page can point its own name at 127.0.0.1, and a program can send any Host."""
    if not ((named := _HOST.fullmatch(host)) and is_loopback(named[1] or named[2])):
        return False
    try:
        return is_loopback(str(ip_address(peer or "")))
    except ValueError:  # a Unix socket or a test client has no address
        return True
