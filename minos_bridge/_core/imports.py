"""Imports that wait for first use: optional dependencies, and the names of a package."""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module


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


def lazy_names(
    package: str, homes: Mapping[str, list[str]], libraries: Mapping[str, str] | None = None
) -> tuple[Callable[[str], object], Callable[[], list[str]]]:
    """A package's `__getattr__` and `__dir__`.

    `homes` lists the names that each of its modules holds; a module may list itself. `libraries` gives the
    distribution to install for a module that needs one.
    """
    modules = {name: home for home, names in homes.items() for name in names}

    def find(name: str) -> object:
        if (home := modules.get(name)) is None:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        try:
            module = import_module(f".{home}", package)
        except ModuleNotFoundError as error:
            if (library := (libraries or {}).get(home)) is None:
                raise
            message = f"{name} needs {library} ({error.name} is missing). Run: pip install --upgrade {library}"
            raise ImportError(message) from error
        found = module if name == home else getattr(module, name)
        setattr(sys.modules[package], name, found)
        return found

    return find, lambda: list(sys.modules[package].__all__)
