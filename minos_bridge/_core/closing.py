"""How a client of either API is closed."""

from asyncio import CancelledError
from typing import Self

from . import loops


class Closeable:
    """Closes once, by `aclose`, `close`, `async with` or `with`. A subclass frees what it holds in `_release`."""

    closed: bool = False
    """Whether the client has been closed."""
    _close_was_cancelled = False

    async def _release(self) -> None:
        """Free what the client holds. It runs once, and again only if it was cancelled."""

    def check_open(self) -> None:
        """Raise `RuntimeError` if the client is closed. Every call starts with this."""
        if self.closed:
            raise RuntimeError(f"This {type(self).__name__} is closed.")

    async def aclose(self) -> None:
        """Close the client. A later call raises `RuntimeError`; closing again only finishes a cancelled close."""
        if not self.closed or self._close_was_cancelled:
            self.closed, self._close_was_cancelled = True, False
            try:
                await self._release()
            except CancelledError:
                self._close_was_cancelled = True
                raise

    def close(self) -> None:
        """Close the client, from blocking code."""
        loops.run(self.aclose())

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
