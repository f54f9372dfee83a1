"""The process's limit on open files. It is often 256 or 1,024, and each call in flight holds a socket."""

import sys
from contextlib import suppress

_WANTED = (1 << 20, 65536, 10240)  # macOS reports no hard limit, and refuses one above its own


def raise_open_file_limit() -> int:
    """Raise the limit as far as the system allows, and return it."""
    if sys.platform == "win32":  # sockets do not count against a limit there
        return sys.maxsize
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in _WANTED:
        if 0 <= soft < (allowed := wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)):
            with suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))
                soft = allowed
    return sys.maxsize if soft < 0 else soft
