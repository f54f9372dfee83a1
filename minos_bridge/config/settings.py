"""`Config`: a checked configuration, and the clients that it declares."""

import copy
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any, Self, TypeAlias

from .._core.documents import read_document
from .._core.settings import (
    Reference,
    choices,
    find,
    keyword,
    leaves,
    named,
    overlaid,
    replaced,
    section,
    text_unless_blank,
    variables,
)
from .._core.text import pascal_case
from ..minos import DecisionClient
from ..providers import PROVIDERS, connect
from ..stages.registry import STAGES
from .gateway import app_options, gateway_reader
from .providers import PROVIDER_NAMES, read_provider

Settings: TypeAlias = dict[str, Any]

DEFAULT_FILE = "minos.json"

MAX_PIPELINE_DEPTH = 16
"""How deep declared pipelines may be nested in one another."""

# Errors of `connect` and of the stages name Python arguments, which are respelt as the file's settings.
_ARGUMENT = re.compile(r"(?<![\w'/.-])[a-z]+(?:_[a-z]+)+(?![\w'/-])")

_PIPELINE = section("Client", Client=Reference.read, **{name: stage.read for name, stage in STAGES.items()})
_MINOS = {"Active": text_unless_blank, "Providers": named(read_provider), "Pipelines": named(_PIPELINE)}


class Config:
    """The providers and pipelines of a `minos.json`, with the `Minos__` environment variables on top.

    Names and settings are checked when it is read, and a fault is a `ValueError` that names the place. Keys and
    ranges are checked when a client is built, so a provider that is not used needs no key. It pickles.
    """

    active: str | None
    """The provider or pipeline that `connect` builds by default."""

    def __init__(
        self,
        document: Mapping[str, Any],
        *,
        environ: Mapping[str, str] | None = None,
        path: str | os.PathLike[str] | None = None,
    ) -> None:
        """Take a file's parsed JSON. `path` names it in errors, and relative paths start from its folder."""
        environ = os.environ if environ is None else environ
        overrides = variables(environ)
        self._source = os.fspath(path or "The configuration") + (" with its Minos__ variables" if overrides else "")
        self._folder = Path(path).absolute().parent if path else Path.cwd()
        members = document.items() if isinstance(document, Mapping) else ()
        roots = [member for name, member in members if name.lower() == "minos"]
        with self._faults_in():
            if len(roots) != 1:
                raise ValueError('The top level must be an object with one "Minos" member.')
            tree = roots[0]
            for names, setting in overrides:
                tree = overlaid(tree, names[1:], setting)
            settings = section(**_MINOS, Gateway=gateway_reader(environ))(tree, "Minos")
            self._gateway: Settings = replaced(settings.get("gateway", {}), Path, self._folder.joinpath)
            self._providers: dict[str, Settings] = settings.get("providers", {})
            self._pipelines: dict[str, Settings] = settings.get("pipelines", {})
            self._names: dict[str, str] = {}
            for name in (*self._providers, *self._pipelines):
                if name.lower() in self._names:
                    raise ValueError(f"Two providers or pipelines have the name {name!r}.")
                self._names[name.lower()] = name
            self._check_providers(roots[0])
            self._link_pipelines()
            self.active = self._resolve(settings["active"], "Minos.Active") if "active" in settings else None

    @classmethod
    def load(cls, path: str | os.PathLike[str] = DEFAULT_FILE, *, environ: Mapping[str, str] | None = None) -> Self:
        """Read a file, which must exist."""
        return cls(read_document(path), environ=environ, path=path)

    @classmethod
    def find(cls, *, environ: Mapping[str, str] | None = None) -> Self:
        """Read `minos.json` in the current folder if it is there, and else the environment alone."""
        return cls.load(environ=environ) if os.path.exists(DEFAULT_FILE) else cls({"Minos": {}}, environ=environ)

    @property
    def providers(self) -> tuple[str, ...]:
        """The names under `Providers`."""
        return tuple(self._providers)

    @property
    def pipelines(self) -> tuple[str, ...]:
        """The names under `Pipelines`."""
        return tuple(self._pipelines)

    def __contains__(self, name: str) -> bool:
        return name.lower() in self._names

    def __repr__(self) -> str:
        return f"<Config providers={self.providers} pipelines={self.pipelines} active={self.active!r}>"

    def name(self, name: str | None = None) -> str:
        """The declared spelling of a name given in any letter case, or `active` for None."""
        with self._faults_in():
            if name is not None:
                return self._resolve(name, "")
            if self.active is None:
                raise ValueError(f"Minos.Active is not set, and no name was given. {choices('', self._names.values())}")
        return self.active

    def connect_options(self, name: str | None = None) -> dict[str, Any] | None:
        """A provider's arguments for `minos_bridge.connect`, its key among them; None for a pipeline."""
        return copy.deepcopy(self._providers.get(self.name(name)))

    def connect(self, name: str | None = None, **overrides: Any) -> DecisionClient:
        """Build a provider or a pipeline. Closing the client closes everything that was built for it.

        `overrides` are arguments of `minos_bridge.connect`. In a pipeline they go to the provider that is asked
        first, except `http_client`, which every HTTP provider gets.
        """
        return self.connect_all([name], **overrides)[self.name(name)]

    def connect_all(self, names: Iterable[str | None], **overrides: Any) -> dict[str, DecisionClient]:
        """Build several, by their declared names. `overrides` are for the first.

        A provider or pipeline that several of them use is built once, so its limits, pacing and cache are common to
        them. Close them all together.
        """
        http_client = overrides.pop("http_client", None)
        shared: dict[str, DecisionClient] = {}

        def by_name(other: str) -> DecisionClient:
            if other not in shared:
                shared[other] = build(other, {})
            return shared[other]

        def build(own: str, changes: Mapping[str, Any]) -> DecisionClient:
            if own in self._providers:
                options = {**self._providers[own], **changes}
                with self._faults_in(f"Minos.Providers.{own}"):
                    lent = None if options["provider"] == "local" else http_client
                    return unfinished.enter_context(connect(**options, http_client=lent))
            pipeline = dict(self._pipelines[own])
            first = pipeline.pop("client").name
            client = build(first, changes) if changes else by_name(first)
            pipeline = replaced(pipeline, Reference, lambda other: replace(other, client=by_name(other.name)))
            for name, stage in reversed(STAGES.items()):
                if (settings := pipeline.get(keyword(name))) is not None:
                    with self._faults_in(f"Minos.Pipelines.{own}.{name}"):
                        client = unfinished.enter_context(stage.build(client, first, **settings))
            return client

        with ExitStack() as unfinished:
            changes = {option: item for option, item in overrides.items() if item is not None}
            built: dict[str, DecisionClient] = {}
            for name in dict.fromkeys(map(self.name, names)):
                built[name] = build(name, changes) if changes and not built else by_name(name)
            unfinished.pop_all()
        return built

    def gateway_options(self) -> dict[str, Any]:
        """The `Gateway` section as arguments of `minos_bridge.server.create_app`."""
        return app_options(self._gateway, lambda name: self._names.get(name.lower(), name), self._faults_in)

    @contextmanager
    def _faults_in(self, place: str | None = None) -> Iterator[None]:
        try:
            yield
        except ValueError as error:
            message = str(error) if place is None else f"{place}: {_ARGUMENT.sub(_as_setting, str(error))}"
            raise ValueError(f"{self._source}: {message}") from None

    def _resolve(self, name: str, place: str) -> str:
        if name in self:
            return self._names[name.lower()]
        declare = f'Declare it under Providers as {{"Provider": "{name}"}}.'
        hint = declare if name.lower() in PROVIDERS else choices(name, self._names.values())
        raise ValueError(f"No provider or pipeline is named {name[:80]!r}{place and f' ({place})'}. {hint}")

    def _check_providers(self, in_file: Any) -> None:
        declared = _member(in_file, "Providers") or {}
        for name, options in self._providers.items():
            # Minos.NET's default is TypeSafe. It would send TypeSafe the key of a section named for another vendor,
            # and would hide a misspelt name in a variable.
            doubtful = find(name, PROVIDER_NAMES) or name not in declared
            if "provider" not in options and doubtful and name.lower() != "typesafe":
                hint = "" if name in declared else f" The file has no such section. {choices(name, declared)}"
                raise ValueError(f"Minos.Providers.{name} needs Provider.{hint}")
            options.setdefault("provider", "typesafe")

    def _link_pipelines(self) -> None:
        uses: dict[str, list[str]] = {}
        for name, pipeline in self._pipelines.items():
            pipeline = replaced(pipeline, Reference, lambda r: replace(r, name=self._resolve(r.name, r.place)))
            self._pipelines[name] = replaced(pipeline, Path, self._folder.joinpath)
            uses[name] = [leaf.name for leaf in leaves(pipeline) if isinstance(leaf, Reference)]
        depths: dict[str, int] = {}
        try:
            for name in TopologicalSorter(uses).static_order():
                depths[name] = max((depths[used] + 1 for used in uses.get(name, ())), default=0)
                if depths[name] > MAX_PIPELINE_DEPTH:
                    raise ValueError(f"Minos.Pipelines.{name} is nested more than {MAX_PIPELINE_DEPTH} deep.")
        except CycleError as error:
            raise ValueError(f"Pipelines use each other in a cycle: {' > '.join(reversed(error.args[1]))}.") from None


def _member(tree: Any, name: str) -> Any:
    return tree.get(find(name, tree)) if isinstance(tree, dict) else None


def _as_setting(argument: re.Match[str]) -> str:
    return "BaseAddress" if argument[0] == "base_url" else pascal_case(argument[0])
