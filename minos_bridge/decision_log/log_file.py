"""The file of a decision log, which several processes append to and erase from."""

import contextlib
import os
import stat
import sys
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator
from typing import BinaryIO

MAX_LINE_BYTES = 256 * 2**20
"""The longest line that is read. A state of more than half of this is not recorded, and so not asked about."""

_PRIVATE = 0o600

if sys.platform == "win32":
    from filelock import lock_descriptor as _lock
    from filelock import unlock_descriptor as _unlock
else:
    import fcntl

    def _lock(descriptor: int) -> None:
        fcntl.flock(descriptor, fcntl.LOCK_EX)

    def _unlock(descriptor: int) -> None:
        fcntl.flock(descriptor, fcntl.LOCK_UN)


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, _PRIVATE)


def prepare(given: str | os.PathLike[str]) -> str:
    """Create the log if it is missing, make it private, and give the one path that every process knows it by."""
    path = os.path.realpath(given)
    if os.path.exists(path) and not os.path.isfile(path):
        raise ValueError(f"A decision log must be a regular file, and {os.fspath(given)!r} is not one.")
    os.makedirs(os.path.dirname(path), exist_ok=True)
    for each in (path, f"{path}.lock"):
        with open(each, "ab", opener=_private) as file:
            if stat.S_IMODE(os.fstat(file.fileno()).st_mode) != _PRIVATE:
                os.chmod(each, _PRIVATE)
    return path


_lock_descriptors: set[int] = set()


@contextlib.contextmanager
def locked(path: str) -> Iterator[BinaryIO]:
    """Keep other threads and processes from changing the log. Erasure replaces it, so a second file is locked.

    That file is given, for the notes that erasures leave in it.
    """
    process = os.getpid()
    descriptor = _private(f"{path}.lock", os.O_RDWR | os.O_CREAT)
    _lock_descriptors.add(descriptor)
    try:
        _lock(descriptor)
        with open(descriptor, "r+b", buffering=0, closefd=False) as lock:
            yield lock
    finally:
        if process == os.getpid():
            _lock_descriptors.discard(descriptor)
            with contextlib.suppress(OSError):  # closing unlocks too, but not at once on Windows
                _unlock(descriptor)
            os.close(descriptor)


def _close_inherited_locks() -> None:
    """If the parent were killed while it held a lock, a child's copy of the descriptor would hold it for ever."""
    while _lock_descriptors:
        os.close(_lock_descriptors.pop())


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_close_inherited_locks)


def append(path: str, data: bytes) -> None:
    """Add whole lines, all or none, under the caller's lock. Opening the file each time follows its replacement."""
    with open(path, "a+b", buffering=0, opener=_private) as file:
        size = file.seek(0, os.SEEK_END)
        if size:
            file.seek(size - 1)
            if file.read(1) != b"\n":  # a writer was killed in mid-line
                data = b"\n" + data
        try:
            _write_all(file.fileno(), data)
        except OSError:
            file.truncate(size)
            raise


def _write_all(descriptor: int, data: bytes) -> None:
    """Unbuffered, because a forked child would flush its copy of a buffer too."""
    rest = memoryview(data)
    while rest:
        rest = rest[os.write(descriptor, rest) :]


def replace(path: str, lines: Iterable[bytes]) -> None:
    """Make these the log's content in one step, which a crash cannot leave half done. The caller holds the lock."""
    draft, owner = draft_of(path), os.stat(path)
    try:
        with open(draft, "xb", buffering=0, opener=_private) as file:
            if sys.platform != "win32" and os.geteuid() == 0:  # the service must still be able to append
                os.fchown(file.fileno(), owner.st_uid, owner.st_gid)
            for line in lines:
                _write_all(file.fileno(), line)
            os.fsync(file.fileno())
        os.replace(draft, path)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.remove(draft)
    if sys.platform != "win32":  # or a power cut could bring the old content back
        folder = os.open(os.path.dirname(path), os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def draft_of(path: str) -> str:
    """Where the log's next content is put together."""
    return f"{path}.erasing"


def pieces(file: BinaryIO) -> Iterator[tuple[int, int, bytes]]:
    """Each line's number, offset and bytes. A line past the limit comes in several pieces with one number."""
    number, offset = 1, 0
    while piece := file.readline(MAX_LINE_BYTES):
        if offset == 0 and piece.startswith(BOM_UTF8):
            offset, piece = len(BOM_UTF8), piece.removeprefix(BOM_UTF8)
        yield number, offset, piece
        number += piece.endswith(b"\n")
        offset += len(piece)
