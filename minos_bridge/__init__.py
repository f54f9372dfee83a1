"""An exact bridge between decision-model client APIs. Each name is imported at its first use."""

from importlib import import_module
from typing import TYPE_CHECKING

from ._version import __version__

if TYPE_CHECKING:
    from . import minos, stages, upstream
    from .bridge import MinosDecisionException, OverMinos, OverUpstream
    from .integrations import wrap
    from .providers import connect

__all__ = [
    "MinosDecisionException",
    "OverMinos",
    "OverUpstream",
    "__version__",
    "connect",
    "minos",
    "stages",
    "upstream",
    "wrap",
]

_HOMES = {
    "MinosDecisionException": "bridge",
    "OverMinos": "bridge",
    "OverUpstream": "bridge",
    "connect": "providers",
    "wrap": "integrations",
}

if not TYPE_CHECKING:  # a type checker would take any name from a module that has __getattr__

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module = import_module(f".{_HOMES.get(name, name)}", __name__)
        found = globals()[name] = getattr(module, name) if name in _HOMES else module
        return found

    def __dir__() -> list[str]:
        return list(__all__)
