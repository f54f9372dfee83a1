"""Which texts .NET's `Uri` reads. Upstream holds a provider's address in one, and we hold it as text.

.NET takes almost any text as a relative URI. It fails on one that starts as an absolute URI or a Windows path and
has a bad host, port or root. The rule here errs towards refusing: it takes only hosts and roots of the usual forms.
"""

import re
from ipaddress import IPv6Address
from unicodedata import is_normalized

_START = re.compile(r"(?:(?P<scheme>[a-z][a-z0-9+.-]*):|(?P<drive>[a-z])\|)?(?P<slashes>[/\\]{2})?", re.I | re.A)
_AUTHORITY = re.compile(
    r"(?:[^/\\?#@\[\]]*@)?(?:(?P<name>[\w.-]+)|\[(?P<ipv6>[0-9A-Fa-f:.]+)\])(?::(?P<port>[0-9]{0,5}))?(?=[/?#]|\Z)"
)
_HOST_NAME = re.compile(r"(?:[^\W_][\w-]*+\.?)+")
_LOCAL_FILE = re.compile(r"file:///(?:[a-z]:/|(?![/\\]|.[:|]))", re.I | re.A | re.S)
_NEED_A_HOST = {"http", "https", "ws", "wss", "ftp", "ftps", "sftp", "ssh", "gopher", "nntp", "telnet"}
_WITH_OWN_RULES = {"file", "mailto", "net.pipe", "net.tcp", "vsmacros"}
_LONGEST_SCHEME = 1024
_SPACE = " \t\r\n"


def is_readable_uri(text: str) -> bool:
    """Whether .NET's JSON reader takes this text as a `Uri`."""
    start = _START.match(text := text.lstrip(_SPACE))
    assert start is not None
    scheme, rest = (start["scheme"] or start["drive"] or "").lower(), text[start.end() :].rstrip(_SPACE)
    if len(scheme) == 1:  # a drive letter
        return text[2:3] in ("", "/", "\\")
    if scheme in _WITH_OWN_RULES or len(scheme) > _LONGEST_SCHEME:
        return _LOCAL_FILE.match(text) is not None
    if not start["slashes"]:
        return True
    if not scheme or start["slashes"] != "//":
        return False
    return scheme not in _NEED_A_HOST if rest[:1] in ("", "/") else _starts_with_authority(rest)


def _starts_with_authority(text: str) -> bool:
    if not (found := _AUTHORITY.match(text)) or int(found["port"] or 0) > 65535:
        return False
    try:
        if found["ipv6"]:
            IPv6Address(found["ipv6"])
            return True
        found["name"].encode("idna")  # which refuses an empty or a long label
    except ValueError:
        return False
    return _HOST_NAME.fullmatch(found["name"]) is not None and is_normalized("NFKC", found["name"])
