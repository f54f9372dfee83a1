"""`--provider module:name`: a client, a pipeline or a function in the user's own code.

Only that option imports anything. A configuration cannot name code, so one that is lying in a folder runs none.
"""

import ast
import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import suppress
from functools import reduce
from hashlib import sha256
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from ..config import Config
from ..minos import DecisionClient
from ..providers import PROVIDERS
from ..providers.settings import RequestSettings
from ..stages import DecisionClientBuilder
from .failures import own_modules

_INSTALLED = {"site-packages", "dist-packages"}


def is_own_code(provider: str | None, config: Config) -> bool:
    """Whether `--provider` names code. Configured and built-in names win, also before a colon."""
    if provider is None or ":" not in provider or provider in config:
        return False
    module, _, name = provider.partition(":")
    if module in config or module.lower() in PROVIDERS:
        raise ValueError(
            f"{module!r} is a provider, so {provider[:80]!r} is not imported. For a model of that provider, write "
            f"--provider {module} --model {name[:80] or 'ID'}. For your own code, give its module another name."
        )
    if module.endswith(".py") or not all(part.isidentifier() for part in [*module.split("."), *name.split(".")]):
        raise ValueError(
            f"--provider {provider[:80]!r} is neither a provider's name nor module:name, "
            "such as triage:client for `client` in triage.py, or app.models:decide for `decide` in app/models.py."
        )
    return True


def connect_own(provider: str, options: dict[str, Any]) -> DecisionClient:
    """The client that `module:name` stands for. `options` are the command line's arguments of `connect`."""
    from ..integrations.wrapping import wrap

    module_name, _, name = provider.partition(":")
    module = _import(module_name)
    try:
        found: Any = reduce(getattr, name.split("."), module)
    except AttributeError:
        raise ValueError(f"The module {module_name!r} ({module.__file__ or 'a folder'}) has no {name!r}.") from None
    own_modules.add(module_name)
    is_ready = isinstance(found, DecisionClient | DecisionClientBuilder)
    if refused := [option for option in options if is_ready or option not in ("model", "timeout", "max_retries")]:
        raise ValueError(f"--{refused[0].replace('_', '-')} does not apply to {provider}. Set it in that code.")
    if is_ready:
        client: DecisionClient = found.build() if isinstance(found, DecisionClientBuilder) else found
        if client.closed:
            raise ValueError(f"{provider} is a client that is already closed. Do not open it in a `with` block.")
        return client
    try:
        return wrap(found, **options)
    except TypeError as error:
        raise ValueError(f"{provider} cannot answer questions. {error}") from None


def _import(name: str) -> ModuleType:
    if (folder := os.getcwd()) not in sys.path:  # as `python -m` has it, and an installed command does not
        sys.path.insert(0, folder)
    try:
        return import_module(name)
    except (Exception, SystemExit) as error:  # such as that of a script which parses its own arguments
        if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
            raise ValueError(f"There is no module {name!r} in this folder or among the installed ones.") from None
        frames = traceback.extract_tb(error.__traceback__)
        place = "".join([f" at {f.filename}, line {f.lineno}" for f in frames if f.name == "<module>"][:1])
        raise ValueError(f"Importing {name!r} failed{place}: {type(error).__name__}: {error}") from None


def code_version(provider: str) -> str:
    """A digest of the module's `__version__`, or else of its source and that of the user's modules that it imports."""
    module = _import(provider.partition(":")[0])
    if (declared := getattr(module, "__version__", None)) is not None:
        return RequestSettings.of([provider, "version", str(declared)]).digest
    if not module.__file__ or not (file := Path(module.__file__)).is_file():
        raise ValueError(f"{provider} has no source file by which to resume a run. Give its module a __version__.")
    root = file.parents[module.__name__.count(".") + hasattr(module, "__path__")]
    # Among installed packages, only the module's own counts as the user's.
    own = root / module.__name__.partition(".")[0] if root.name in _INSTALLED else root
    sources, waiting = {}, [file]
    while waiting:
        if (name := (path := waiting.pop()).relative_to(root).as_posix()) not in sources:
            source = path.read_bytes()
            sources[name] = sha256(source.replace(b"\r\n", b"\n")).hexdigest()
            waiting += [other for other in _imported_files(source, path, root) if other.is_relative_to(own)]
    return RequestSettings.of([provider, sources]).digest


def _imported_files(source: bytes, path: Path, root: Path) -> Iterator[Path]:
    """The files under `root` that the source imports anywhere, in functions too."""
    package, names = path.relative_to(root).parts[:-1], []
    with suppress(SyntaxError, ValueError):  # a compiled module
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                names += [alias.name.split(".") for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                start = package[: len(package) - node.level + 1] if node.level else ()
                names += [[*start, *filter(None, (node.module or "").split(".")), alias.name] for alias in node.names]
    for parts in (name[:length] for name in [[*package], *names] for length in range(1, len(name) + 1)):
        stem = root.joinpath(*parts)
        yield from filter(os.path.isfile, (stem / "__init__.py", stem.with_name(f"{stem.name}.py")))
