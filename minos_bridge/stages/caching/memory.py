"""The entries that one process keeps."""

import threading
import time
from collections import OrderedDict

from ..._core.loops import reset_now_and_after_fork
from .entry import Entry


class MemoryCache:
    """Entries by fingerprint. Past either bound, the least recently used go."""

    def __init__(self, max_entries: int, max_bytes: int) -> None:
        self._max_entries = max_entries
        self._max_bytes = max_bytes
        self._entries: OrderedDict[bytes, Entry] = OrderedDict()
        reset_now_and_after_fork(self)

    def _reset(self) -> None:
        """A forked child keeps the entries, but another thread may have been halfway through counting one."""
        self._lock = threading.Lock()
        self._size = sum(entry.size for entry in self._entries.values())

    def get(self, key: bytes) -> Entry | None:
        """The entry, unless it has expired."""
        entry = self._entries.get(key)
        if entry is None or entry.expires <= time.monotonic():
            return None
        with self._lock:
            if key in self._entries:
                self._entries.move_to_end(key)
        return entry

    def put(self, key: bytes, entry: Entry) -> None:
        """Keep the entry, unless it alone is past a bound."""
        if entry.size > self._max_bytes:
            return
        entries, now = self._entries, time.monotonic()
        with self._lock:
            if (replaced := entries.pop(key, None)) is not None:
                self._size -= replaced.size
            entries[key] = entry
            self._size += entry.size
            while entries and (
                len(entries) > self._max_entries
                or self._size > self._max_bytes
                or entries[next(iter(entries))].expires <= now
            ):
                self._size -= entries.popitem(last=False)[1].size

    def clear(self) -> None:
        """Forget every entry."""
        with self._lock:
            self._entries.clear()
            self._size = 0
