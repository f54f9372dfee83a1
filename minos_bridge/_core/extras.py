"""Optional dependencies."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needs_extra(extra: str, purpose: str) -> Iterator[None]:
    """Turn a failed import inside the block into an `ImportError` that gives the install command."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ImportError(
            f"{purpose} needs the '{extra}' extra ({error.name} is missing). "
            f'In the minos-bridge folder, run: pip install ".[{extra}]"'
        ) from error
