"""Starting afresh in a forked child."""

import os
import weakref
from typing import Protocol


class Resettable(Protocol):
    """What holds locks or work that belong to the threads of one process."""

    def _reset(self) -> None:
        """Start as if new."""


_resettable: "weakref.WeakSet[Resettable]" = weakref.WeakSet()


def reset_now_and_after_fork(owner: Resettable) -> None:
    """A forked child has none of its parent's other threads, so what they held would be held for ever."""
    owner._reset()
    _resettable.add(owner)


def _reset_all() -> None:
    for owner in list(_resettable):
        owner._reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_all)
