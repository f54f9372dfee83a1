"""The `Gateway` section of `minos.json`. Each setting is the argument of the same name to `create_app` or `Caller`."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

from .._core.settings import Reader, listed, named, optional, section, text, text_unless_blank
from ..stages.registry import RATE_SETTINGS, SPEND_SETTINGS
from ..stages.shared_limit import limits_server


class _Keys(NamedTuple):
    """A caller's or the owner's key hashes. An unset variable is an error only for the gateway, which needs them."""

    hashes: list[str]
    is_variable_unset: bool


def _one_or_more(reader: Reader) -> Reader:
    return lambda setting, place: listed(reader)(setting if isinstance(setting, dict | list) else [setting], place)


def gateway_reader(environ: Mapping[str, str]) -> Reader:
    """The reader of the section. It takes keys from `environ`, and keeps only their hashes."""

    def with_keys(**others: Reader) -> Reader:
        read = section(KeyHash=_one_or_more(text), KeyVariable=text_unless_blank, **others)

        def read_with_keys(setting: Any, place: str) -> dict[str, Any]:
            options: dict[str, Any] = read(setting, place)
            stored, variable = options.pop("key_hash", []), options.pop("key_variable", None)
            return {**options, "keys": _keys(stored, variable, environ, place)}

        return read_with_keys

    caller = with_keys(
        Pipelines=_one_or_more(text),
        RateLimiting=optional(section(**RATE_SETTINGS)),
        SpendLimit=optional(section(**SPEND_SETTINGS)),
    )
    return section(
        Callers=named(caller),
        Owner=with_keys(),
        RedisUrl=text_unless_blank,
        Prices=SPEND_SETTINGS["Prices"],
        Models=_one_or_more(text),
        Aliases=named(text),
        PassMembers=_one_or_more(text),
    )


def _keys(stored: list[str], variable: str | None, environ: Mapping[str, str], place: str) -> _Keys:
    """No message quotes a setting: it may be a key that was pasted in the wrong place."""
    from ..server.access import HASH_PREFIX, key_hash, split_keys

    if not stored and variable is None:
        raise ValueError(f"{place} needs KeyHash or KeyVariable. 'minos-bridge key NAME' makes a key.")
    if not all(item.lower().startswith(HASH_PREFIX) for item in stored):
        raise ValueError(f"{place}.KeyHash must be a hash that starts with {HASH_PREFIX!r}, never the key itself.")
    keys = [] if variable is None else split_keys(environ.get(variable, ""))
    try:
        hashes = [*map(key_hash, stored + keys)]
    except ValueError as error:
        raise ValueError(f"{place}: {error}") from None
    return _Keys(hashes, variable is not None and not keys)


def app_options(
    settings: Mapping[str, Any],
    spelling: Callable[[str], str],
    faults_in: Callable[[str], AbstractContextManager[None]],
) -> dict[str, Any]:
    """The section as arguments of `create_app`.

    `spelling` gives a pipeline's name as it was declared, and `faults_in` adds a place to the errors of a block.
    """
    from ..server import Caller

    def hashes(keys: _Keys) -> list[str]:
        if keys.is_variable_unset:
            raise ValueError("KeyVariable names a variable that is not set.")
        return keys.hashes

    def caller(name: str, keys: _Keys, pipelines: list[str] | None = None, **limits: Any) -> Caller:
        with faults_in(f"Minos.Gateway.Callers.{name[:80]}"):
            names = None if pipelines is None else [*map(spelling, pipelines)]
            return Caller(name, hashes(keys), pipelines=names, **limits)

    options = dict(settings)
    options["callers"] = [caller(name, **own) for name, own in settings.get("callers", {}).items()]
    options["aliases"] = {alias: spelling(target) for alias, target in settings.get("aliases", {}).items()}
    if "redis_url" in options:
        with faults_in("Minos.Gateway"):
            limits_server(options["redis_url"])  # which checks the URL, and opens nothing
    if "owner" in options:
        with faults_in("Minos.Gateway.Owner"):
            options["owner_keys"] = hashes(options.pop("owner")["keys"])
    return options
