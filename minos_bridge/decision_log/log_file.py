"""The file of a decision log, which several processes append to, read and erase from.

Invariants:

1. The log changes only under the lock on `<log>.lock`. Its holder appends whole lines or swaps in a rewritten file,
   and does nothing whose time grows with the log.
2. A size that was read under that lock ends at a line's end, and the bytes before it never change. So they can be read
   and copied with no lock.
3. Erasers take turns through a second lock, on the log itself, which writers never ask for. It is taken first.
4. Rotation may rename the log at any time, with no lock. So every append opens the log anew, and a rewrite checks that
   it replaces the file that it copied.
5. A forked child closes its copies of the locked descriptors, or it would keep a killed parent's lock for ever.
"""

import contextlib
import logging
import os
import re
import stat
import sys
from codecs import BOM_UTF8, BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Iterable, Iterator
from typing import BinaryIO

from .._core.loops import reset_now_and_after_fork

LOGGER = logging.getLogger("Minos.Recording")

MAX_LINE_BYTES = 256 * 2**20
"""The longest line that is read. A state of more than half of this is not recorded, and so not asked about."""

_PRIVATE = 0o600
_BINARY = getattr(os, "O_BINARY", 0)
_COPY_BYTES = 2**20
_COMPRESSED = re.compile(rb"\x1f\x8b|BZh\d1AY&SY|\xfd7zXZ|\x28\xb5\x2f\xfd|PK\x03\x04")  # gzip, bzip2, xz, zstd, zip

if sys.platform == "win32":
    from filelock import lock_descriptor as _lock
    from filelock import unlock_descriptor as _unlock
else:
    import fcntl

    def _lock(descriptor: int) -> None:
        fcntl.flock(descriptor, fcntl.LOCK_EX)

    def _unlock(descriptor: int) -> None:
        fcntl.flock(descriptor, fcntl.LOCK_UN)


def _open_private(path: str, flags: int) -> int:
    return os.open(path, flags | _BINARY, _PRIVATE)


def prepare(path: str | os.PathLike[str]) -> str:
    """Create the log if it is missing, make it private, and return the one path that every process knows it by."""
    real_path = os.path.realpath(path)
    if os.path.exists(real_path) and not os.path.isfile(real_path):
        raise ValueError(f"A decision log must be a regular file, and {os.fspath(path)!r} is not one.")
    # A file's mode restricts no reader on Windows. A folder made with 0o700 does, and its files inherit that.
    os.makedirs(os.path.dirname(real_path), 0o700 if sys.platform == "win32" else 0o777, exist_ok=True)
    for file_path in (real_path, f"{real_path}.lock"):
        with open(file_path, "a+b", opener=_open_private) as file:
            if file_path == real_path:  # on Windows, reading a lock file that someone holds is an error
                check_encoding(file, path)
            if stat.S_IMODE(os.fstat(file.fileno()).st_mode) != _PRIVATE:
                os.chmod(file_path, _PRIVATE)
    return real_path


def check_encoding(file: BinaryIO, path: str | os.PathLike[str]) -> None:
    """Refuse a log that was compressed or saved as UTF-16. No line of it could be read, so none would be erased."""
    file.seek(0)
    start = file.read(16)
    if _COMPRESSED.match(start):
        raise ValueError(f"{os.fspath(path)!r} is compressed. Decompress it to use it as a decision log.")
    if start.startswith((BOM_UTF16_LE, BOM_UTF16_BE)):
        raise ValueError(f"{os.fspath(path)!r} is in UTF-16. Save it as UTF-8 to use it as a decision log.")


# Locks


class _LockedDescriptors:
    """The descriptors on which this process holds or awaits a lock."""

    def __init__(self) -> None:
        self.open: set[int] = set()
        reset_now_and_after_fork(self)

    def _reset(self) -> None:
        while self.open:
            os.close(self.open.pop())


_locked_descriptors = _LockedDescriptors()


@contextlib.contextmanager
def exclusive(path: str, *, create: bool = True) -> Iterator[int]:
    """A descriptor of the file, which no other thread or process gets from here until the block ends."""
    descriptor = _open_private(path, os.O_RDWR | (os.O_CREAT if create else 0))
    process = os.getpid()
    _locked_descriptors.open.add(descriptor)
    try:
        _lock(descriptor)
        yield descriptor
    finally:
        if process == os.getpid():
            with contextlib.suppress(OSError):  # closing unlocks too, but not at once on Windows
                _unlock(descriptor)
            _locked_descriptors.open.discard(descriptor)
            os.close(descriptor)


def locked(path: str) -> contextlib.AbstractContextManager[int]:
    """Keep others from changing the log. Gives the lock file's descriptor, for the notes that erasures leave in it."""
    return exclusive(f"{path}.lock")


def read_all(descriptor: int) -> bytes:
    """The content of a small locked file."""
    size = os.lseek(descriptor, 0, os.SEEK_END)
    os.lseek(descriptor, 0, os.SEEK_SET)
    return os.read(descriptor, size)


def overwrite(descriptor: int, data: bytes) -> None:
    """Replace the content of a small locked file."""
    os.lseek(descriptor, 0, os.SEEK_SET)
    _write_all(descriptor, data)
    os.ftruncate(descriptor, len(data))


# Appending and reading


def append(path: str, data: bytes) -> None:
    """Add whole lines, all or none. The caller holds the lock."""
    descriptor = _open_private(path, os.O_RDWR | os.O_CREAT | os.O_APPEND)
    try:
        if size := os.lseek(descriptor, 0, os.SEEK_END):
            os.lseek(descriptor, size - 1, os.SEEK_SET)
            if os.read(descriptor, 1) != b"\n":  # a writer was killed in mid-line
                data = b"\n" + data
        else:  # rotation may have made the new file, with any mode
            with contextlib.suppress(OSError):  # one that another user owns must still get its lines
                os.chmod(path, _PRIVATE)
        try:
            _write_all(descriptor, data)
        except OSError:
            os.ftruncate(descriptor, size)
            raise
    finally:
        os.close(descriptor)


def _write_all(descriptor: int, data: bytes) -> None:
    """Unbuffered, because a forked child would flush its copy of a buffer too."""
    rest = memoryview(data)
    while rest:
        rest = rest[os.write(descriptor, rest) :]


def lines(file: BinaryIO) -> Iterator[tuple[int, int, bytes]]:
    """Each line's start and end offsets, and its first `MAX_LINE_BYTES` bytes."""
    file.seek(0)
    start = file.seek(len(BOM_UTF8) if file.read(len(BOM_UTF8)) == BOM_UTF8 else 0)
    while line := file.readline(MAX_LINE_BYTES):
        end, piece = start + len(line), line
        while len(piece) == MAX_LINE_BYTES and not piece.endswith(b"\n"):
            end += len(piece := file.readline(MAX_LINE_BYTES))
        yield start, end, line
        start = end


# Rewriting


@contextlib.contextmanager
def open_for_erasure(path: str) -> Iterator[BinaryIO]:
    """The log for reading, once no other eraser has it. Rotation or another eraser may have replaced it meanwhile."""
    with contextlib.ExitStack() as stack:
        if sys.platform == "win32":  # a lock there would stop readers, and an open file cannot be replaced anyway
            yield stack.enter_context(open(path, "rb"))
        else:
            descriptor = stack.enter_context(exclusive(path, create=False))
            yield stack.enter_context(open(descriptor, "rb", closefd=False))


def is_at(path: str, file: BinaryIO) -> bool:
    """Whether the path still names the open file."""
    try:
        return os.path.samestat(os.stat(path), os.fstat(file.fileno()))
    except FileNotFoundError:
        return False


def remove_draft(path: str) -> None:
    """Remove the unfinished copy of the log that a killed eraser left."""
    with contextlib.suppress(FileNotFoundError):
        os.remove(f"{path}.erasing")


def rewrite(path: str, source: BinaryIO, removed: Iterable[tuple[int, int]]) -> bool:
    """Replace the log with a copy that lacks these byte ranges, in one step that a crash cannot leave half done.

    Writers go on meanwhile. False, with nothing changed, if the log was rotated before the copy was ready.
    """
    draft_path, owner = f"{path}.erasing", os.fstat(source.fileno())
    with open(draft_path, "xb", buffering=0, opener=_open_private) as draft:

        def copy_up_to(end: int) -> None:
            while (left := end - source.tell()) > 0 and (block := source.read(min(left, _COPY_BYTES))):
                _write_all(draft.fileno(), block)

        try:
            if sys.platform != "win32" and os.geteuid() == 0:  # the service must still be able to append
                os.fchown(draft.fileno(), owner.st_uid, owner.st_gid)
            source.seek(0)
            for start, end in removed:
                copy_up_to(start)
                source.seek(end)
            for _ in range(2):  # the second round catches up with what was appended during the first
                with locked(path):
                    size = os.fstat(source.fileno()).st_size
                copy_up_to(size)
                os.fsync(draft.fileno())
            with locked(path):
                size = os.fstat(source.fileno()).st_size
                if not (is_at(path, source) and is_at(draft_path, draft)) or size < max(owner.st_size, source.tell()):
                    return False
                copy_up_to(size)
                source.close()  # Windows renames no open file
                draft.close()
                os.replace(draft_path, path)
        finally:
            if draft.closed or is_at(draft_path, draft):
                draft.close()
                remove_draft(path)
    if sys.platform != "win32":  # or a power cut could bring the old content back
        folder = os.open(os.path.dirname(path), os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
    return True
