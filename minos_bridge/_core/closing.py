"""How a client of either API is closed."""

from typing import Self

from . import loops


class Closeable:
    """Closes once, by `aclose`, `close`, `async with` or `with`. A subclass frees what it holds in `_release`."""

    closed: bool = False
    """Whether the client has been closed."""

    async def _release(self) -> None:
        """Free what the client holds. It runs once."""

    def check_open(self) -> None:
        """Raise `RuntimeError` if the client is closed. Every call starts with this."""
        if self.closed:
            raise RuntimeError(f"This {type(self).__name__} is closed.")

    async def aclose(self) -> None:
        """Close the client. A later call raises `RuntimeError`; closing again does nothing."""
        if not self.closed:
            self.closed = True
            await self._release()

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
