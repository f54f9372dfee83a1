"""Every setting of `minos.json`. Each is the argument of the same name to `connect` or to a stage."""

from typing import Any

from .._core.settings import (
    Reader,
    duration,
    listed,
    named,
    number,
    section,
    switch,
    text,
    text_unless_blank,
    whole,
)
from .providers import RETRIES, read_provider


def _stage(*required: str, **readers: Reader) -> Reader:
    """A stage's settings; or true, for its defaults; or false, to leave it out."""
    settings = section(*required, **readers)

    def read(given: Any, place: str) -> Any:
        if isinstance(given, dict):
            return settings(given, place)
        if str(given).strip().lower() not in ("true", "false"):
            raise ValueError(f"{place} must be an object of settings, true or false.")
        return settings({}, place) if switch(given, place) else None

    return read


_STEP = section("Client", Client=text, ExpectedLatency=duration)


def _step(given: Any, place: str) -> Any:
    return _STEP({"Client": given} if isinstance(given, str) else given, place)


_PIPELINE = section(
    "Client",
    Client=text,
    Recording=_stage("Path", Path=text_unless_blank),
    Telemetry=_stage(),
    Logging=_stage(Logger=text),
    Cache=_stage(
        Expiration=duration,
        MaxEntries=whole,
        MaxBytes=whole,
        RedisUrl=text_unless_blank,
        RedisTimeout=duration,
        KeyPrefix=text,
        Scope=text,
    ),
    Escalation=_stage(
        "Target",
        Target=text,
        DefaultThreshold=number,
        Thresholds=named(number),
        ExpectedLatency=duration,
        Budget=duration,
    ),
    Fallback=_stage("Steps", Steps=listed(_step), Budget=duration),
    Retries=_stage(**RETRIES),
)

MINOS = section(Active=text_unless_blank, Providers=named(read_provider), Pipelines=named(_PIPELINE))
"""Reads the file's `Minos` member."""
