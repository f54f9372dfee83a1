"""An exact bridge between decision-model client APIs. Each name is imported at its first use."""

from typing import TYPE_CHECKING

from ._core.imports import lazy_names
from ._version import __version__

if TYPE_CHECKING:
    from . import evaluation as evaluation  # not in `__all__`, or `import *` would need the `eval` extra
    from . import minos, stages, tables, upstream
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
    "tables",
    "upstream",
    "wrap",
]

_HOMES = {
    "bridge": ["MinosDecisionException", "OverMinos", "OverUpstream"],
    "integrations": ["wrap"],
    "providers": ["connect"],
    **{package: [package] for package in ("evaluation", "minos", "stages", "tables", "upstream")},
}

if not TYPE_CHECKING:  # a type checker would take any name from a module that has __getattr__
    __getattr__, __dir__ = lazy_names(__name__, _HOMES)
